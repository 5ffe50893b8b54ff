"""The GPU engine's own code, on the stand-in: buffers, streams, casts, and what it refuses."""

import sys

import numpy as np
import pytest

from tensorcli.core.backend import HOST
from tensorcli.core.disk import Scratch
from tensorcli.core.dtypes import FLOAT_NAMES, bits_dtype, named
from tensorcli.core.resources import Resources
from tensorcli.engines import gpu
from tensorcli.engines.base import Progress
from tensorcli.engines.registry import EngineOptions
from tests.conftest import Cli

pytest_plugins = ["tests.engine_rigs"]
on_gpu = Cli("--engine", "gpu", "--threads", "2")


@pytest.fixture(params=["device", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def backend(request):
    request.getfixturevalue(request.param)
    return gpu.start(EngineOptions("gpu"), Resources(1, 1 << 20, Scratch(None)), Progress()).backend


@pytest.fixture
def values():
    values = np.random.default_rng(0).standard_normal(1 << 16, np.float32)
    np.save("x.npy", values)
    return values


def patterns(dtype):
    """Every value of a narrow type. Of float32: a sample, with the subnormals' two ends."""
    if dtype.itemsize < 4:
        return np.arange(1 << 8 * dtype.itemsize).astype(bits_dtype(dtype)).view(dtype)
    edges = np.r_[0:64, (1 << 23) - 64 : (1 << 23) + 64, 0x7F7FFFFF, 0x7F800000]
    sample = np.random.default_rng(0).integers(0, 1 << 32, 1 << 15)
    return np.r_[edges, edges | 1 << 31, sample].astype(np.uint32).view(dtype)


def assert_same_floats(actual, expected):
    assert actual.dtype == expected.dtype
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.isnan(actual), ~numbers)
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


@pytest.mark.parametrize("name", [name for name in FLOAT_NAMES if name != "float64"])
@np.errstate(all="ignore")
def test_widening_is_exact_and_narrowing_rounds_once(backend, name):
    dtype = named(name)
    stored = patterns(dtype)
    wide = stored.astype(np.float64)
    assert_same_floats(backend.download(backend.widen(backend.upload(stored), dtype)), wide)
    ties = (wide + (stored.view(bits_dtype(dtype)) + 1).view(dtype).astype(np.float64)) / 2
    exact = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    narrowed = backend.download(backend.narrow(backend.upload(exact), dtype), dtype)
    assert_same_floats(narrowed, HOST.narrow(exact, dtype))


def test_complex_subnormals_survive_the_round_trip(backend):
    stored = np.array([[1e-40 - 1e-45j, 2], [-0.0, 3e-39j]], np.complex64)
    wide = backend.widen(backend.upload(stored).T, stored.dtype)
    assert backend.download(wide).tobytes() == stored.T.astype(np.complex128).tobytes()
    assert backend.download(backend.narrow(wide, stored.dtype)).tobytes() == stored.T.tobytes()


def test_a_download_stays_valid_while_it_is_held(backend):
    held = [backend.download(backend.upload(np.full(1000, number))) for number in range(5)]
    assert [set(block.tolist()) for block in held] == [{0}, {1}, {2}, {3}, {4}]


def test_blocks_stream_through_a_few_pinned_buffers(device, values):
    total = on_gpu("reduce", "x.npy", "--memory", "512K").out
    assert float(total) == pytest.approx(values.sum(dtype=np.float64), rel=1e-12)
    assert device.launches["set pinned"] >= 64
    assert device.launches["set"] == 0
    assert device.pinned_allocations <= 8
    assert len(device.streams_used) > 1


def test_pure_moves_stay_on_the_host(device, values):
    on_gpu("copy", "x.npy[::-1]", "y.npy")
    assert np.array_equal(np.load("y.npy"), values[::-1])
    assert device.launches["set pinned"] == 0


@pytest.mark.parametrize("options", [[], ["--indices"], ["--descending", "--top", "40000"]])
def test_sorts_more_than_the_device_holds(device, values, options):
    device.memory = device.used + values.nbytes * 3 // 4
    on_gpu("sort", "x.npy", *options, "-o", "y.npy")
    order = np.argsort(-values if "--descending" in options else values, kind="stable")
    expected = order if "--indices" in options else values[order][: 40000 if options else None]
    assert np.array_equal(np.load("y.npy"), expected)
    assert device.launches["sort"] + device.launches["argsort"] > 1


def test_every_thread_uses_the_chosen_device(device, values):
    device.devices = 2
    on_gpu("inspect", "x.npy", "--stats", "--device", "1", "--memory", "4M")
    assert device.devices_used == {1}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"status": 35}, ["driver", "pip install '.[cuda12]'"]),
        ({"status": 100}, ["no CUDA device"]),
        ({"devices": 1}, ["no GPU 1", "--device"]),
        ({"memory": 0}, ["no memory left"]),
    ],
)
def test_a_gpu_that_cannot_run_is_an_error_unless_auto(cli, device, values, fault, words):
    vars(device).update({"devices": 2, **fault})
    command = ("scan", "x.npy", "-o", "y.npy", "--device", "1", "--engine")
    message = cli.fails(*command, "gpu")
    assert all(word in message for word in words)
    cli(*command, "auto")
    assert np.load("y.npy").shape == values.shape


def test_auto_takes_a_gpu_that_works(cli, device, values):
    cli("reduce", "x.npy", "--engine", "auto")
    assert device.launches["cub sum"]


def test_missing_cupy_gives_the_install_command(cli, monkeypatch, values):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "pip install '.[cuda12]'" in on_gpu.fails("sort", "x.npy", "-o", "y.npy")
    listed = {engine["name"]: engine for engine in cli.json("engines")["engines"]}
    assert (listed["cpu"]["available"], listed["gpu"]["available"]) == (True, False)
    assert "CuPy" in listed["gpu"]["detail"]


@pytest.mark.parametrize("command", ["scan", "sort"])
def test_running_out_of_memory_in_mid_job_writes_nothing(device, values, monkeypatch, command):
    started = gpu.start

    def start_and_lose_the_memory(*arguments):
        engine = started(*arguments)
        device.memory = device.used + 1000
        return engine

    monkeypatch.setattr(gpu, "start", start_and_lose_the_memory)
    assert "GPU 0 has no memory left" in on_gpu.fails(command, "x.npy", "-o", "y.npy")


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="long double is float64 here")
def test_long_double_is_refused_by_name(device):
    np.save("x.npy", np.ones(3, np.longdouble))
    assert f"no type for {np.dtype(np.longdouble).name}" in on_gpu.fails("reduce", "x.npy")
