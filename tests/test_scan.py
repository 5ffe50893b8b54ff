import numpy as np
import pytest

from tests.matrix import STORAGES, assert_close, cases, result, seeded

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def numpy_scan(op, array, axis, init, exclusive):
    kind, ordered = array.dtype.kind, op in ("min", "max")
    if kind in "fc":
        wide, dtype = np.result_type(array, np.float64), np.result_type(array, np.float32)
    else:
        wide = dtype = array.dtype if ordered else np.dtype(np.uint64 if kind == "u" else np.int64)
    if init is None:
        low, high = (
            (-np.inf, np.inf)
            if kind in "fc"
            else (0, 1)
            if kind == "b"
            else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        init = {"sum": 0, "prod": 1, "min": high, "max": low}[op]
    lines = np.moveaxis(array, axis, 0).astype(wide)
    with np.errstate(all="ignore"):
        totals = UFUNCS[op].accumulate(np.concatenate([np.full((1, *lines.shape[1:]), init, wide), lines]))
        return np.moveaxis(totals[:-1] if exclusive else totals[1:], 0, axis).astype(dtype)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("op", UFUNCS)
def test_agrees_with_numpy(small_blocks, op, storage):
    dtypes = {"dtypes": ["bool", "float16", "float64"]} if op == "prod" else {}
    for address, array, random in cases(op, storage, specials=storage == "c" and op != "prod", **dtypes):
        axis = int(random.integers(array.ndim)) if array.ndim and random.random() < 0.7 else None
        init, exclusive = random.choice([None, 1]), bool(random.integers(2))
        words = ["scan", address, "--op", op, *(["--flat"] if axis is None else ["--axis", axis])]
        words += ["--exclusive"] * exclusive + ["--init", init] * (init is not None)
        if array.dtype.kind == "c" and op in ("min", "max"):
            assert "needs an order" in small_blocks.fails(*words)
            continue
        expected = numpy_scan(op, array.reshape(-1) if axis is None else array, axis or 0, init, exclusive)
        assert_close(
            result(small_blocks, *words),
            expected,
            rtol=1e-6 if expected.dtype.name in ("float32", "complex64") else 1e-11,
        )


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((3000,), 0), ((2, 1500), 1), ((1500, 2), 0), ((40, 600), 0)])
def test_totals_carry_across_tasks(small_blocks, cli, shape, axis, exclusive):
    array = seeded().integers(-1000, 1000, shape, np.int32)
    np.save("x.npy", array)
    for run in (cli, small_blocks):
        actual = result(run, "scan", "x.npy", "--axis", axis, "--init", 13, *["--exclusive"] * exclusive)
        assert_close(actual, numpy_scan("sum", array, axis, 13, exclusive))


def test_float32_accumulates_in_float64(cli):
    np.save("x.npy", np.array([2**24, 1, 1, 1, 1], np.float32))
    assert result(cli, "scan", "x.npy")[-1] == 2**24 + 4


def test_overflow_is_an_error_with_its_index(small_blocks):
    array = np.zeros(900, np.int64)
    array[[5, 899]] = 2**62
    np.save("x.npy", array)
    assert "index [899]" in small_blocks.fails("scan", "x.npy", "-o", "out.npy")
    assert result(small_blocks, "scan", "x.npy", "--exclusive")[-1] == 2**62


@pytest.mark.parametrize("shape", [(4000,), (2, 3000)])
def test_long_float64_scans_are_numpys_to_the_bit(small_blocks, shape):
    line = np.random.default_rng(0).uniform(1, 1e6, shape)
    line[..., 0] = 0
    np.save("x.npy", line)
    assert np.array_equal(result(small_blocks, "scan", "x.npy"), line.cumsum(-1))
    assert not result(small_blocks, "scan", "x.npy", "--op", "prod").any()
