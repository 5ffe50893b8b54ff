"""One suite for every engine, through the command line, against NumPy."""

from contextlib import contextmanager, nullcontext

import h5py
import numpy as np
import pytest

from tensorcli.cli.self_test import suite
from tensorcli.core.backend import Backend
from tensorcli.engines.gpu_backend import GpuBackend
from tensorcli.storage.file_array import FileArray
from tests.conftest import Cli
from tests.standin import quirks

pytest_plugins = ["tests.engine_rigs"]


class Rig:
    def __init__(self, name, options, work_done=None):
        self.name, self.options, self.work_done = name, options, work_done
        # Blocks of 256 elements, and too little memory to sort the inputs in one piece.
        self.cli = Cli(*options, "--memory", "128K", "--threads", "2")

    @contextmanager
    def computing(self):
        """Fails unless the work inside is done on the engine's device, or in its workers."""
        if self.work_done is None:
            yield
            return
        before = self.work_done()
        with pytest.MonkeyPatch.context() as patch:
            if self.name == "dask":
                patch.setattr(FileArray, "load", refuse_whole_blocks(FileArray.load))
            yield
        assert self.work_done() > before

    def result(self, *words):
        with self.computing():
            self.cli(*words, "-o", "out.npy", "--force")
        return np.load("out.npy")

    def report(self, *words, code=0):
        with self.computing():
            return self.cli.json(*words, code=code)["tensors"][0]


def refuse_whole_blocks(load):
    def load_a_little(array, region):
        assert np.prod([len(span) for span in region]) < 256, "the client read a block itself"
        return load(array, region)

    return load_a_little


@pytest.fixture(params=["cpu", "dask", "stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def engine(request):
    if request.param == "cpu":
        return Rig("cpu", ["--engine", "cpu"])
    if request.param == "dask":
        cluster = request.getfixturevalue("cluster")
        return Rig("dask", ["--scheduler", cluster.address], cluster.tasks_run)
    if request.param == "gpu":
        request.getfixturevalue("real_gpu")
        return Rig("gpu", ["--engine", "gpu"])
    launches = request.getfixturevalue("device").launches
    # Starting the engine runs `arange`, and transfers are not computing.
    return Rig(
        "stand-in",
        ["--engine", "gpu"],
        lambda: launches.total() - launches["arange"] - launches["set pinned"],
    )


@pytest.fixture
def x():
    values = np.random.default_rng(0).standard_normal((12, 20, 50), np.float32)
    np.save("x.npy", values)
    return values


_MOVES = {
    "bool": ["create"],
    "int64": ["create"],
    "float8_e8m0fnu": ["create"],
    "complex128": ["cast from", "cast to"],
    "float64": ["cast to"],
}


@pytest.mark.slow
def test_self_test_passes(engine, monkeypatch):
    if engine.name == "dask":
        # Every task is a round trip, and the workers compute as the CPU engine does.
        monkeypatch.setattr(suite, "NUMBER_NAMES", ("uint64", "bfloat16"))
    elif engine.name == "stand-in":
        # The other 8-bit floats take the same paths as one of these.
        alike = ("float8_e5m2fnuz", "float8_e4m3b11fnuz", "float8_e3m4", "float8_e4m3_ieee")
        monkeypatch.setattr(suite, "NUMBER_NAMES", [name for name in suite.NUMBER_NAMES if name not in alike])
    if engine.name != "gpu":
        monkeypatch.setattr(
            suite, "LARGE_NAMES", {"cpu": ["int16"], "stand-in": ["float32"]}.get(engine.name, [])
        )
    judge = suite._outcome

    def judge_on_the_engine(operation, bench):
        # These only move bytes, which need not visit a device.
        moves = {"copy", "concat", *_MOVES.get(bench.dtype.name, ())}
        stays = engine.name == "stand-in" and operation.name in moves
        with nullcontext() if stays else engine.computing():
            return judge(operation, bench)

    monkeypatch.setattr(suite, "_outcome", judge_on_the_engine)
    outcome = Cli(*engine.options)("engines", "--test")
    assert all(name in outcome.out for name in ("reduce argmax", "sort --by"))


@pytest.mark.parametrize("axis", [(0,), (1,), (0, 2), (0, 1, 2)])
def test_reduce(engine, x, axis):
    words = ("reduce", "x.npy", "--axis", ",".join(map(str, axis)), "--op")
    np.testing.assert_allclose(engine.result(*words, "std"), x.std(axis, np.float64), rtol=1e-12)
    assert np.array_equal(engine.result(*words, "max"), x.max(axis))


def test_reduce_skipping_nan(engine, x):
    x[x > 1] = np.nan
    np.save("x.npy", x)
    for op in ("sum", "mean", "var", "min", "argmax"):
        found = engine.result("reduce", "x.npy", "--op", op, "--axis", "1", "--skip-nan")
        np.testing.assert_allclose(found, getattr(np, f"nan{op}")(x.astype(np.float64), 1), atol=1e-12)


def test_a_product_whose_parts_overflow(engine):
    np.save("x.npy", np.repeat([4.0, 0.25, 3], [3000, 3000, 1]))
    assert engine.result("reduce", "x.npy", "--op", "prod") == 3


def test_integers_are_exact_or_an_error(engine):
    values = np.full(2000, 2**62 + 1) * np.tile([1, -1], 1000) + np.arange(2000)
    np.save("x.npy", values)
    assert engine.result("reduce", "x.npy") == sum(values.tolist())
    assert np.array_equal(engine.result("scan", "x.npy"), values.cumsum())
    for words in (["reduce"], ["reduce", "--op", "prod"], ["scan"], ["transform", "--expr", "x * 4"]):
        assert "int64" in engine.cli.fails(*words, "x.npy[::2]", "-o", "y.npy")


def test_a_cast_that_does_not_fit_names_its_index(engine, x):
    x[7, 3, 5] = x[9, 0, 0] = np.nan
    np.save("x.npy", x)
    with engine.computing():
        assert "7, 3, 5" in engine.cli.fails("copy", "x.npy", "y.npy", "--dtype", "int32")


def test_quantizing_and_back(engine, x):
    with engine.computing():
        engine.cli("copy", "x.npy", "q.h5:q", "--dtype", "int8", "--to-fixed-point", "6")
    stored = np.clip(np.trunc(x.astype(np.float64) * 64 + np.copysign(0.5, x)), -128, 127)
    assert np.array_equal(engine.result("transform", "q.h5:q", "--expr", "x"), stored / 64)


def test_adding_into_a_tensor(engine, x):
    np.save("y.npy", x[::-1])
    with engine.computing():
        engine.cli("copy", "x.npy", "y.npy", "--add")
    assert np.array_equal(np.load("y.npy"), x + x[::-1])


def test_compressed_hdf5_in_and_out(engine, x):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=x, dtype=">f4", chunks=(4, 7, 16), compression="gzip", shuffle=True)
    with engine.computing():
        engine.cli("copy", "x.h5:x", "y.h5:y", "--dtype", "float16", "--transpose", "2,0,1")
    with h5py.File("y.h5") as file:
        assert file["y"].compression == "gzip"
        assert np.array_equal(file["y"], x.astype(np.float16).transpose(2, 0, 1))


@pytest.mark.parametrize(
    "target", ["y.npz", "y.npz --compression gzip", "y.safetensors", "y.zarr --chunks 5,20,50"]
)
def test_other_formats_in_and_out(engine, x, target):
    if "zarr" in target:
        pytest.importorskip("zarr")
    if "npz" in target:
        pytest.importorskip("deflate")
    engine.cli("transform", "x.npy", "--expr", "-x", "-o", *target.split())
    assert np.array_equal(engine.result("transform", target.split()[0], "--expr", "-x"), x)


def test_concat_with_a_cast(engine, x):
    np.save("y.npy", np.asfortranarray(x.astype(np.int16)))
    joined = engine.result("concat", "x.npy", "y.npy", "--axis", "1", "--dtype", "float64")
    assert np.array_equal(joined, np.concatenate([x, x.astype(np.int16)], 1))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_sort_beyond_the_memory(engine, dtype):
    values = np.random.default_rng(0).integers(-300, 300, 40_000).astype(dtype)
    if dtype == "float32":
        values[::7], values[::11], values[::13] = np.nan, -np.nan, -0.0
    np.save("x.npy", values)
    order = np.argsort(values, kind="stable")
    assert engine.result("sort", "x.npy").tobytes() == values[order].tobytes()
    descending = np.argsort(-values, kind="stable")
    assert np.array_equal(engine.result("sort", "x.npy", "--indices", "--descending"), descending)
    assert np.array_equal(engine.result("sort", "x.npy", "--indices", "--top", "9"), order[:9])


def test_sort_along_a_leading_axis(engine, x):
    assert np.array_equal(engine.result("sort", "x.npy", "--axis", "0"), np.sort(x, 0))


def test_scan_across_blocks(engine, x):
    flat = engine.result("scan", "x.npy", "--flat", "--exclusive", "--init", "5")
    np.testing.assert_allclose(
        flat, np.r_[5, x.reshape(-1)].cumsum(dtype=np.float64)[:-1], rtol=1e-6, atol=1e-9
    )
    assert np.array_equal(
        engine.result("scan", "x.npy", "--op", "max", "--axis", "0"), np.maximum.accumulate(x)
    )


def test_transform_rounds_each_step_as_numpy_does(engine, x):
    x[0, 0, :3] = 0.1, 1e30, 1e-30
    np.save("x.npy", x)
    with np.errstate(all="ignore"):
        expected = np.where(x == 0.1, 7, x * x / x + x[0, 0] * 0.3)
    found = engine.result(
        "transform", "x.npy", "x.npy[0, 0]", "--expr", "where(x == 0.1, 7, x * x / x + y * 0.3)"
    )
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floor_division_of_floats_is_numpys(engine, dtype):
    x = np.array([1, -1, 0.1, -0.1, 0, -0.0, 6, -2, 1e30, 1e-30, np.inf, -np.inf, np.nan], dtype)
    np.save("x.npy", x)
    for expression, function in (("x // y", np.floor_divide), ("x % y", np.remainder)):
        found = engine.result("transform", "x.npy[:, None]", "x.npy", "--expr", expression)
        with np.errstate(all="ignore"):
            expected = function(x[:, None], x)
        np.testing.assert_array_equal(found, expected)
        assert np.array_equal(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]))


def test_stats_and_histogram(engine, x):
    found = engine.report("inspect", "x.npy", "--stats", "--histogram")
    assert found["stats"]["std"] == pytest.approx(x.std(dtype=np.float64), rel=1e-12)
    assert (
        found["histogram"]["counts"]
        == np.histogram(x.astype(np.float64), found["histogram"]["edges"])[0].tolist()
    )


def test_diff_with_tolerances(engine, x):
    y = np.nextafter(x, np.float32(np.inf))
    y[5, 6, 7] += 1
    np.save("y.npy", y)
    for tolerance in (["--rtol", "1e-6"], ["--ulp", "1"]):
        found = engine.report("diff", "y.npy", "x.npy", *tolerance, code=1)
        assert (found["mismatches"], found["worst_index"]) == (1, [5, 6, 7])


def test_check_sorted(engine):
    values = np.arange(5000, dtype=np.float32) * np.float32(1e-44)
    values[4096] = 0
    np.save("x.npy", values)
    failures = engine.report("check", "x.npy", "--sorted", code=1)["failures"]
    assert [(failure["count"], failure["first_index"]) for failure in failures] == [(1, [4096])]


def test_one_seed_gives_one_tensor(engine, cli):
    for runner, name in ((cli, "a.npy"), (engine.cli, "b.npy")):
        runner("create", name, "--shape", "70,90", "--fill", "gaussian", "--seed", "3", "--dtype", "float16")
    assert np.load("a.npy").tobytes() == np.load("b.npy").tobytes()


def test_a_piped_input_and_a_printed_result(engine, x):
    with open("x.npy", "rb") as file:
        assert engine.cli.json("reduce", "-", "--op", "argmin", stdin=file.read())["values"] == x.argmin()


def test_text_can_be_printed_and_compared(engine):
    np.save("x.npy", np.array(["north", "south"]))
    assert "south" in engine.cli("print", "x.npy").out
    engine.cli("diff", "x.npy", "x.npy[::-1]", code=1)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(engine, shape):
    values = np.full(shape, 3, np.float16)
    np.save("x.npy", values)
    assert engine.cli.json("reduce", "x.npy")["values"] == values.sum()
    assert engine.cli.json("transform", "x.npy", "--expr", "-x")["values"] == (-values).tolist()
    assert engine.cli.json("sort", "x.npy", "--flat")["values"] == values.reshape(-1).tolist()
    assert engine.cli.json("scan", "x.npy", "--flat")["values"] == values.reshape(-1).tolist()


def test_self_test_catches_an_engine_that_flushes_subnormals(device, monkeypatch):
    monkeypatch.setattr(suite, "NUMBER_NAMES", ("int32", "float32"))
    monkeypatch.setattr(suite, "LARGE_NAMES", ())
    monkeypatch.setattr(GpuBackend, "widen", Backend.widen)
    outcome = Cli()("engines", "--test", "--engine", "gpu", code=1)
    assert "where NumPy has" in outcome.out


def test_self_test_catches_a_fault_in_the_kernels_of_large_blocks(device, monkeypatch):
    for names in ("NUMBER_NAMES", "LARGE_NAMES"):
        monkeypatch.setattr(suite, names, ("int16",))
    sums = [operation for operation in suite.cases.operations() if operation.name == "reduce sum"]
    monkeypatch.setattr(suite.cases, "operations", lambda: sums)
    monkeypatch.setattr(suite.model_cases, "operations", list)
    sound = quirks.kernel

    def with_a_broken_sum(*arguments):
        name, function = sound(*arguments)
        return name, (
            lambda *words, **keywords: function(*words, **keywords) + 1
        ) if name == "cub sum" else function

    monkeypatch.setattr(quirks, "kernel", with_a_broken_sum)
    assert "in large blocks" in Cli()("engines", "--test", "--engine", "gpu", code=1).out


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("op", "line"),
    [
        ("prod", [0, *[1e200] * 7]),
        ("prod", [1e-200, 1e200, 1e200, 1e-200] * 2),
        ("prod", [1e200, 1e-200, 1e-200, 1e200] * 2),
        ("prod", [1e200, 1e200, 1e-200, 1e-200] * 2),
        ("sum", [-1e308, 1e308, 1e308, -1e308] * 2),
    ],
)
def test_a_scan_whose_parts_overflow_or_vanish(engine, op, line, dtype):
    values = np.array([line, [1] * 8], dtype)
    np.save("x.npy", values)
    with np.errstate(all="ignore"):
        expected = (np.cumprod if op == "prod" else np.cumsum)(values, axis=1)
    np.testing.assert_allclose(engine.result("scan", "x.npy", "--op", op), expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
def test_functions_at_zeros_infinities_and_nan(engine, dtype):
    x = np.array([0, 1, -2, 1e-20, np.inf, np.nan, *[1e-20j, 3 - 4j] * (dtype != "float32")], dtype)
    np.save("x.npy", x)
    functions = {"x / y": np.divide, "x ** y": np.power, "sign(x)": np.sign, "expm1(x)": np.expm1}
    for expression, function in functions.items():
        inputs = ("x.npy[:, None]", "x.npy")[: function.nin]
        engine.cli("transform", *inputs, "--expr", expression, "-o", "y.npy", "--force")
        found = np.load("y.npy")
        with np.errstate(all="ignore"):
            expected = function(*(x[:, None], x)[: function.nin])
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(found), part(expected), rtol=1e-6, err_msg=expression)
