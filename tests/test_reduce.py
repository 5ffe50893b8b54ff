import warnings
from fractions import Fraction

import numpy as np
import pytest

from tests.conftest import Cli
from tests.matrix import (
    NARROW,
    STORAGES,
    assert_close,
    assert_same_bits,
    cases,
    load_h5,
    result,
    seeded,
    store,
)

ORDERED = ("min", "max", "argmin", "argmax")
OPS = ("sum", "prod", "mean", "var", "std", "norm", "any", "all", "count-nonzero", *ORDERED)


def numpy_reduce(op, array, axes, skip_nan=False, **keywords):
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    length = int(np.prod([array.shape[axis] for axis in axes]))
    rows = array.transpose([*kept, *sorted(axes)]).reshape([*(array.shape[axis] for axis in kept), length])
    if op not in ("min", "max") and (array.dtype.kind in "fc" or op in ("mean", "var", "std", "norm")):
        rows = rows.astype(np.result_type(rows, np.float64))
    if op == "norm":
        return np.sqrt((np.nansum if skip_nan else np.sum)(np.abs(rows) ** 2, axis=-1))
    if op in ("any", "all", "count-nonzero"):
        rows = np.where(np.isnan(rows), op == "all", rows) if skip_nan else rows
        return np.asarray(getattr(np, op.replace("-", "_"))(rows, axis=-1), np.int64 if "-" in op else bool)
    with warnings.catch_warnings(action="ignore"):
        return getattr(np, "nan" * skip_nan + op)(rows, axis=-1, **keywords)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("op", OPS)
def test_agrees_with_numpy(small_blocks, op, storage):
    dtypes = {"dtypes": ["float16", "float32", "float64", "complex128"]} if op == "prod" else {}
    for address, array, random in cases(
        op, storage, specials=storage in ("c", "chunked") and op != "prod", **dtypes
    ):
        axes = [int(axis) for axis in random.permutation(array.ndim)[: random.integers(0, array.ndim + 1)]]
        keepdims = bool(random.integers(2))
        words = ["reduce", address, "--op", op, *["--keepdims"] * keepdims]
        words += ["--axis", ",".join(str(axis - array.ndim * (axis % 2)) for axis in axes)] if axes else []
        axes = axes or list(range(array.ndim))
        if op in ORDERED and (array.dtype.kind == "c" or 0 in [array.shape[axis] for axis in axes]):
            assert op in small_blocks.fails(*words)
            continue
        expected = numpy_reduce(op, array, axes)
        assert_close(result(small_blocks, *words), np.expand_dims(expected, axes) if keepdims else expected)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_skips_nan(small_blocks, op, axes):
    random = seeded(op)
    array = random.normal(1, 0.5, (40, 37)).astype(np.float32)
    array[random.random(array.shape) < 0.4] = np.nan
    array[:20, 3] = np.nan
    if not op.startswith("arg"):
        array[7] = array[:, 9] = np.nan
    np.save("x.npy", array)
    actual = result(
        small_blocks, "reduce", "x.npy", "--op", op, "--skip-nan", "--axis", ",".join(map(str, axes))
    )
    assert_close(actual, numpy_reduce(op, array, axes, skip_nan=True))


def test_a_position_among_only_nan_is_refused(cli):
    np.save("x.npy", [[1, np.inf], [np.nan, np.nan], [np.nan, np.inf]])
    assert "index [1]" in cli.fails("reduce", "x.npy", "--op", "argmin", "--axis", 1, "--skip-nan")
    assert cli("reduce", "x.npy[2]", "--op", "argmin", "--skip-nan").out == "1\n"


@pytest.mark.parametrize(("op", "expected"), [("sum", 28), ("prod", 1560), ("min", 1), ("max", 13)])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_init_is_folded_in_once(small_blocks, op, expected, dtype):
    neutral = {"sum": 0, "prod": 1}.get(op, 3)
    np.save("x.npy", np.array([1, 2, 3, *[neutral] * 200, 4, 5], dtype))
    assert small_blocks.json("reduce", "x.npy", "--op", op, "--init", 13)["values"] == expected
    assert small_blocks.json("reduce", "x.npy[:0]", "--op", op, "--init", 13)["values"] == 13


@pytest.mark.parametrize("ddof", [1, 5, 9])
def test_ddof(small_blocks, ddof):
    array = seeded().normal(size=(5, 30))
    np.save("x.npy", array)
    actual = result(small_blocks, "reduce", "x.npy", "--op", "var", "--axis", 0, "--ddof", ddof)
    assert_close(actual, numpy_reduce("var", array, [0], ddof=ddof))


@pytest.mark.parametrize(("base", "dtype"), [(1e15, "float64"), (2**62, "int64"), (2**64 - 200, "uint64")])
def test_variance_does_not_cancel_on_a_large_mean(small_blocks, base, dtype):
    offsets = seeded().integers(0, 100, 500)
    np.save("x.npy", np.array(base, dtype) + offsets.astype(dtype))
    assert float(small_blocks("reduce", "x.npy", "--op", "var").out) == pytest.approx(
        offsets.var(), rel=1e-12
    )
    stats = small_blocks.json("inspect", "x.npy", "--stats")["tensors"][0]["stats"]
    assert stats["std"] == pytest.approx(offsets.std(), rel=1e-12)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_integers_are_exact_or_an_error(small_blocks, op, dtype):
    random, info = seeded(op, dtype), np.iinfo(dtype)
    edges = [
        info.max,
        info.max - 1,
        info.min,
        2**62,
        2**32,
        2**31,
        0,
        1,
        2,
        3,
        *[-1, -2, -(2**62)] * (dtype == "int64"),
    ]
    outcomes = set()
    for _ in range(60):
        numbers = [edges[at] for at in random.integers(0, len(edges), random.integers(1, 5))]
        padded = np.full(70, op == "prod", dtype)
        padded[random.permutation(70)[: len(numbers)]] = np.array(numbers, dtype)
        np.save("x.npy", padded)
        exact = getattr(np, op)(np.array(numbers, object))
        outcomes.add(fits := info.min <= exact <= info.max)
        if fits:
            assert small_blocks("reduce", "x.npy", "--op", op).out == f"{exact}\n"
        else:
            assert f"does not fit {dtype}" in small_blocks.fails("reduce", "x.npy", "--op", op)
    assert outcomes == {True, False}


@pytest.mark.parametrize("dtype", [np.float16, *NARROW])
def test_narrow_floats_neither_overflow_nor_stall(cli, dtype):
    np.save("x.npy", np.full(70_000, 96, dtype))
    view = ["--view", np.dtype(dtype).name]
    assert float(cli("reduce", "x.npy", *view).out) == 96 * 70_000
    assert cli.json("reduce", "x.npy", "--op", "max", *view) == {"shape": [], "dtype": view[1], "values": 96}


def test_a_bare_result_reads_back_exactly(cli):
    np.save("x.npy", np.array([0.1, 0.2], np.float32))
    assert Fraction(float(cli("reduce", "x.npy").out)) == Fraction(float(np.float32(0.1))) + Fraction(
        float(np.float32(0.2))
    )


@pytest.mark.parametrize("words", [("reduce", "--op", "std"), ("reduce", "--axis", 0), ("scan", "--flat")])
def test_results_depend_on_neither_threads_nor_memory(words):
    address, _ = store(seeded().normal(size=(70, 50_000)), "c")
    settings = [("--threads", 1, "--memory", "256M"), ("--threads", 5, "--memory", "8G")]
    assert_same_bits(*(result(Cli(*setting), words[0], address, *words[1:]) for setting in settings))


def test_writes_chunked_and_converted(small_blocks):
    array = seeded().integers(0, 9, (9, 30, 4))
    np.save("x.npy", array)
    small_blocks("reduce", "x.npy", "--axis", 0, "-o", "out.h5", "--dtype", "i16", "--chunks", "7,3")
    assert_same_bits(load_h5("out.h5", "x"), array.sum(0).astype(np.int16))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--axis", "2"], "axis 2 is out of range"),
        (["--axis", "0,-2"], "twice"),
        (["--op", "mode"], "not one of"),
        (["--op", "mean", "--init", "1"], "--init does not apply"),
        (["--init", "0.5"], "does not fit int64"),
        (["--dtype", "int8"], "--saturate"),
    ],
)
def test_refusals(cli, words, cause):
    np.save("x.npy", np.full((2, 3), 100, np.int16))
    assert cause in cli.fails("reduce", "x.npy", *words, "-o", "out.npy")


def test_caffe_sample(cli, reference_data):
    path = reference_data / "real-files/caffe/sample_data_2_gzip.h5"
    assert float(cli("reduce", f"{path}:data").out) == load_h5(path, "data").sum(dtype=np.float64)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_part_of_a_product_may_leave_the_range(small_blocks, dtype):
    for line, expected in [
        (np.arange(2000.0), 0),
        (np.r_[np.full(40, 2.0**-25), np.full(64, 2.0**25), np.full(24, 2.0**-25), 3], 3),
        (np.r_[np.full(100, 2.0**-1060), np.full(106, 2.0**1000), -5], -5),
        (np.full(2000, 2.0**-20), 0),
    ]:
        np.save("x.npy", line.astype(dtype))
        assert result(small_blocks, "reduce", "x.npy", "--op", "prod") == expected
        assert result(Cli(), "reduce", "x.npy", "--op", "prod") == expected


def test_products_that_are_not_finite(small_blocks):
    rows = np.full((4, 2000), 8.0)
    rows[1, 7], rows[2, [7, 1900]], rows[3, 9] = -1, (0, np.inf), np.nan
    np.save("x.npy", rows)
    found = result(small_blocks, "reduce", "x.npy", "--op", "prod", "--axis", "1")
    np.testing.assert_array_equal(found, [np.inf, -np.inf, np.nan, np.nan])
