"""`reduce --op median|quantile|absmax`, and `--coordinates`."""

import tracemalloc
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorcli.core.tensor import InMemory
from tensorcli.core.views import Joined, with_leading_axes
from tensorcli.kernels.reducers import OPS
from tensorcli.ops.commands.reduce.axes import ReduceOptions, reduce, reduce_tensor
from tensorcli.ops.commands.sort.plan import SortOptions, sort
from tensorcli.ops.context import RunContext, RunSettings
from tensorcli.ops.execute.staging import readable, releasing_scratch
from tests.conftest import Cli
from tests.matrix import DTYPES, NARROW, STORAGES, assert_same_bits, cases, result, seeded, store

pytest_plugins = ["tests.engine_rigs"]

ODD_FLOATS = [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e3m4]
REAL = [dtype for dtype in DTYPES if not dtype.startswith("complex")]
SHAPES = [(1,), (2,), (700,), (3, 300), (300, 3), (13, 14), (2, 600), (5, 4, 30), (2, 3, 4, 5)]


def numpy_quantiles(array, fractions, axes, skip_nan=False, keepdims=False):
    """No fractions stand for the median."""
    function = getattr(np, "nan" * skip_nan + ("quantile" if fractions else "median"))
    wanted = [fractions if len(fractions) > 1 else fractions[0]] if fractions else []
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(function(array.astype("f8"), *wanted, axis=tuple(axes), keepdims=keepdims))


def op_words(fractions):
    return ["--op", "quantile", "--q", ",".join(map(repr, fractions))] if fractions else ["--op", "median"]


def random_values(random, shape, dtype):
    """Spread over the whole type, crowded into a few last bits, or nearly all ties."""
    dtype, kind = np.dtype(dtype), random.choice(["wide", "crowded", "ties"])
    if dtype.kind == "b" or kind == "ties":
        array = random.integers(-1 * (dtype.kind not in "bu"), 2, shape).astype(dtype)
    elif dtype.kind in "iu":
        info = np.iinfo(dtype)
        low = info.min if kind == "wide" else info.max - 100
        array = random.integers(low, info.max, shape, dtype, endpoint=True)
    else:
        noise = random.normal(size=shape)
        step = float(ml_dtypes.finfo(dtype).eps)
        array = (noise * 5 if kind == "wide" else -3 + noise * 30 * step).clip(-15, 15).astype(dtype)
    if dtype.kind not in "biu":
        array[random.random(shape) < 0.05] = -0.0
        array[random.random(shape) < random.choice([0, 0.003, 0.6])] = random.choice([np.nan, -np.nan])
    return array


def check_random_case(random, dtype, *engine):
    array = random_values(random, SHAPES[random.integers(len(SHAPES))], dtype)
    if dtype not in REAL:
        address, view = store(array.view(f"u{array.itemsize}"), "c")[0], ["--view", array.dtype.name]
    else:
        (address, array), view = store(array, random.choice(STORAGES)), []
    axes = random.permutation(array.ndim)[: random.integers(1, array.ndim + 1)].tolist()
    fractions = random.choice(
        [0, 1, 0.5, 0.999, *random.random(12)], random.choice([0, 1, 2, 3, 12])
    ).tolist()
    skip_nan, keepdims = (bool(random.integers(2)) for _ in "ab")
    words = ["reduce", address, *view, *op_words(fractions), "--axis", ",".join(map(str, axes))]
    words += ["--skip-nan"] * skip_nan + ["--keepdims"] * keepdims
    actual = result(Cli("--memory", random.choice(["8K", "32K", "1G"]), *engine), *words)
    expected = numpy_quantiles(array, fractions, axes, skip_nan, keepdims)
    np.testing.assert_array_equal(actual, expected, strict=True, err_msg=str(words))


@pytest.mark.parametrize("dtype", [*REAL, *NARROW, *ODD_FLOATS])
def test_quantiles_equal_numpys(dtype):
    random = seeded("quantiles", np.dtype(dtype).name)
    for _ in range(8):
        check_random_case(random, dtype, "--threads", "1")


def test_quantiles_on_the_gpu_stand_in(device):
    for dtype in [*REAL, *NARROW, *ODD_FLOATS]:
        check_random_case(seeded("gpu", np.dtype(dtype).name), dtype, "--engine", "gpu")
    assert device.launches["sort"] and device.launches["count_leading"]


@pytest.mark.parametrize("op", OPS)
def test_a_device_skips_nan_as_the_cpu_does(device, op):
    random = seeded("skipped")
    np.save("x.npy", np.where(random.random((3, 30)) < 0.2, np.nan, random.normal(size=(3, 30))))
    words = ["reduce", "x.npy", "--op", op, "--axis", "1", "--skip-nan", *["--q", "0.3"] * (op == "quantile")]
    found, expected = (result(Cli("--engine", name, "--memory", "8K"), *words) for name in ("gpu", "cpu"))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_quantiles_and_coordinates_on_dask(cluster):
    array = seeded("dask").normal(size=(3, 700)).astype("f4")
    np.save("x.npy", array)
    cli = Cli("--engine", "dask", "--scheduler", cluster.address, "--memory", "256K")
    for axes in ([0], [0, 1]):
        found = result(cli, "reduce", "x.npy", *op_words([0.1, 0.5]), "--axis", ",".join(map(str, axes)))
        assert_same_bits(found, numpy_quantiles(array, [0.1, 0.5], axes))
    found = result(cli, "reduce", "x.npy", "--op", "argmax", "--coordinates")
    assert tuple(found) == np.unravel_index(array.argmax(), array.shape)


def test_quantiles_of_slices_and_of_nothing(small_blocks):
    for address, array, _ in cases("sliced", "chunked", REAL):
        found = result(small_blocks, "reduce", address, *op_words([0.25, 1.0]))
        expected = np.quantile(array.astype("f8"), [0.25, 1]) if array.size else np.full(2, np.nan)
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize(
    ("values", "fractions", "expected"),
    [
        ([-np.inf, 1, 2, np.inf], [0, 0.1, 0.5, 0.9, 1], [-np.inf, -np.inf, 1.5, np.inf, np.inf]),
        ([-1.7e308, 1.7e308], [0, 0.5, 1], [-1.7e308, 0, 1.7e308]),
        ([1.7e308, 1.7e308], [], 1.7e308),
    ],
)
def test_where_numpys_formula_gives_nan_or_overflows(small_blocks, values, fractions, expected, repeats):
    np.save("x.npy", np.repeat(values, repeats))
    assert result(small_blocks, "reduce", "x.npy", *op_words(fractions)).tolist() == expected


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_quantiles_keep_to_the_budget(cli, axes):
    array = seeded("budget").random((1 << 10, 1 << 11), "f4")
    np.save("x.npy", array)
    words = ["reduce", "x.npy", *op_words([0.5, 0.999]), "--axis", ",".join(map(str, axes)), "--memory", "4M"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorcli.engines.threads.keep_freed_blocks", lambda: None)
        cli("reduce", "x.npy[0]", "--op", "median", "-o", "warm.npy")
        tracemalloc.start()
        found = result(cli, *words)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 << 20
    assert_same_bits(found, numpy_quantiles(array, [0.5, 0.999], axes))


def test_the_median_of_a_tall_stack():
    arrays = seeded("stack").normal(size=(500, 4, 9)).astype("f4")
    stack = Joined([with_leading_axes(InMemory(array), 3) for array in arrays], 0)
    with RunContext(RunSettings(memory=1 << 20)) as run, run.workspace() as work:
        median = readable(work.engine, reduce_tensor(work.engine, ReduceOptions("median"), stack, (0,)))
        assert_same_bits(median.read((range(4), range(9))), np.median(arrays.astype("f8"), axis=0))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("reduce x.npy --op quantile", "needs --q"),
        ("reduce x.npy --op quantile --q 99.9", "0.999 for 99.9%"),
        ("reduce x.npy --op quantile --q 0.5,half", "a list of fractions"),
        ("reduce x.npy --op quantile --q nan", "a list of fractions"),
        ("reduce x.npy --q 0.5", "--op quantile"),
        ("reduce x.npy --op median --init 1", "does not apply"),
        ("reduce x.npy --op max --coordinates", "argmin, argmax"),
        ("reduce c.npy --op median", "complex"),
        ("sort x.npy --coordinates", "--flat"),
        ("sort x.npy --flat --coordinates -o y.npy", "--indices"),
    ],
)
def test_refusals(cli, words, message):
    np.save("x.npy", np.ones((2, 2)))
    np.save("c.npy", [1j])
    assert message in cli.fails(*words.split())


@pytest.mark.parametrize("skip_nan", [False, True])
def test_absmax(small_blocks, skip_nan):
    for address, array, _ in cases("absmax", "fortran", specials=True):
        axis = -1 if array.ndim > 1 else None
        words = ["--axis", "-1"] * (array.ndim > 1) + ["--skip-nan"] * skip_nan
        found = result(small_blocks, "reduce", address, "--op", "absmax", *words)
        magnitudes = np.abs(array.astype(complex))
        magnitudes = np.where(np.isnan(array), np.nan, magnitudes) if skip_nan else magnitudes
        with warnings.catch_warnings(action="ignore"):
            largest = np.nanmax if skip_nan else np.max
            expected = largest(magnitudes, axis) if array.size else np.zeros(array.shape[:-1] if axis else ())
        np.testing.assert_array_equal(found.astype("f8"), expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_absmax_of_the_lowest_integer(cli, dtype):
    np.save("x.npy", np.array([5, np.iinfo(dtype).min], dtype))
    assert int(cli("reduce", "x.npy", "--op", "absmax").out) == -np.iinfo(dtype).min


@pytest.mark.parametrize("storage", ["c", "fortran", "chunked"])
def test_coordinates_index_the_values(small_blocks, storage):
    address, array = store(seeded("places").integers(0, 40, (4, 5, 6)), storage)
    found = result(small_blocks, "reduce", address, "--op", "argmax", "--coordinates")
    assert_same_bits(found, np.unravel_index(array.argmax(), array.shape))
    found = result(small_blocks, "reduce", address, "--op", "argmin", "--axis", "2,0", "--coordinates")
    assert_same_bits(found, [np.unravel_index(array[:, at].argmin(), (4, 6)) for at in range(5)])
    order = np.stack(np.unravel_index(np.argsort(-array, None, stable=True), array.shape), axis=-1)
    for top in (0, 3, 100, 1000):
        words = ["--flat", "--descending", "--indices", "--coordinates", "--top", top]
        assert_same_bits(result(small_blocks, "sort", address, *words), order[:top])


def test_a_scalar_has_no_coordinates(cli):
    np.save("x.npy", 3.0)
    assert result(cli, "reduce", "x.npy", "--op", "argmax", "--coordinates").shape == (0,)
    assert result(cli, "sort", "x.npy", "--flat", "--indices", "--coordinates").shape == (1, 0)


@pytest.mark.parametrize(
    ("operation", "options", "judge"),
    [
        (sort, SortOptions(None, coordinates=True), lambda array: np.sort(array, None)),
        (sort, SortOptions(0), lambda array: np.sort(array, 0)),
        (reduce, ReduceOptions("median", [0]), lambda array: np.median(array, 0)),
    ],
)
def test_planning_computes_nothing_and_scratch_is_given_back(monkeypatch, operation, options, judge):
    address, array = store(seeded("lazy").normal(size=(150, 40)), "chunked")
    Path("scratch").mkdir()
    with RunContext(RunSettings(memory=8 << 10, scratch="scratch")) as run, run.workspace() as work:
        with monkeypatch.context() as patch:
            patch.setattr(work.engine, "map", None)
            planned = operation(*[work.engine] * (operation is reduce), options, [work.one(address)])
        with releasing_scratch():
            values = readable(work.engine, planned.stored)
            assert_same_bits(values.read(tuple(map(range, values.shape))), judge(array))
            if planned.places is not None:
                places = readable(work.engine, planned.places).read((range(array.size), range(2)))
                assert_same_bits(array[tuple(places.T)], judge(array))
        assert [path.is_dir() for path in Path("scratch").rglob("*")] == [True]
