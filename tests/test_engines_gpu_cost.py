"""What the GPU engine asks of a device, counted on the stand-in, and its kernels under CUDA's compiler."""

import gc
import re

import numpy as np
import pytest

from tensorcli.core.compiled import build
from tensorcli.core.compiled.library import KERNELS
from tensorcli.core.disk import Scratch
from tensorcli.core.dtypes import FLOAT_NAMES, named
from tensorcli.core.errors import TensorError
from tensorcli.core.resources import Resources
from tensorcli.engines import gpu
from tensorcli.engines.base import Progress
from tensorcli.engines.gpu_backend import NVRTC_OPTIONS
from tensorcli.engines.registry import EngineOptions
from tests.conftest import Cli

pytest_plugins = ["tests.engine_rigs"]
# That budget makes blocks of 1,024 values.
on_gpu, BLOCK = Cli("--engine", "gpu", "--threads", "1", "--memory", "512K"), 1024


def started(memory):
    return gpu.start(EngineOptions("gpu"), Resources(1, memory, Scratch(None)), Progress())


def save_blocks(count, dtype, kind):
    values = np.random.default_rng(0).normal(1000 * (kind == "offset"), 9, count * BLOCK).astype(dtype)
    if kind == "gaps":
        values[::100] = np.nan
    np.save("x.npy", values)
    np.save("y.npy", values * (1 + 2**-8) if values.dtype.kind == "f" else values + 1)


@pytest.mark.parametrize(
    ("dtype", "kind"), [("f4", "plain"), ("f4", "gaps"), ("f4", "offset"), ("f2", "plain"), ("i8", "offset")]
)
@pytest.mark.parametrize(
    "line",
    [
        "inspect x.npy --stats",
        "check x.npy",
        "check x.npy --finite --min -5 --max 5",
        "check x.npy --sorted",
        "diff x.npy x.npy",
        "diff x.npy y.npy --rtol 0.01",
        "diff x.npy y.npy --ulp 1",
    ],
)
def test_a_block_costs_one_wait(device, line, dtype, kind):
    waits = []
    for count in (32, 64):
        save_blocks(count, dtype, kind)
        device.waits = 0
        assert on_gpu(*line.split(), code=None).code in (0, 1)
        waits.append(device.waits)
    assert 0 < waits[0] <= waits[1] <= waits[0] + 32


@pytest.mark.parametrize(
    ("line", "kernel"),
    [
        ("inspect x.npy --stats", "summarize"),
        ("check x.npy --finite --min -99 --max 99", "check"),
        ("diff x.npy y.npy --rtol 0.01", "screen"),
        ("diff x.npy y.npy --max-rel-l2 0.01", "compare"),
        ("diff x.npy y.npy --ulp 1 --no-hints", "compare"),
    ],
)
def test_a_block_costs_one_launch(device, line, kernel):
    launches = []
    for count in (32, 64):
        save_blocks(count, "f4", "gaps" if kernel != "check" else "plain")
        device.launches.clear()
        on_gpu(*line.split(), code=None)
        # Copies to the device are no launches.
        del device.launches["set pinned"]
        launches.append(device.launches.copy())
    added = launches[1] - launches[0]
    # The quick test of a failing diff gives up after one task, whose size follows the tensor's.
    assert added.pop(kernel) == 32 and set(added) <= {"screen"}


@pytest.mark.parametrize("name", [name for name in (*FLOAT_NAMES, "complex64") if name != "float64"])
def test_widening_is_one_launch_and_no_wait(device, name):
    backend = started(1 << 20).backend
    block = backend.upload(np.ones((3, 4), named(name)))
    launches, waits = device.launches.total(), device.waits
    backend.widen(block, named(name))
    assert (device.launches.total() - launches, device.waits - waits) == (1, 0)


@pytest.mark.parametrize(
    "line",
    [
        "diff x.npy y.npy --rtol 1e-2",
        "inspect x.npy --stats --histogram",
        "check x.npy --min -99 --sorted",
        "reduce x.npy --op std",
        "reduce x.npy --op quantile --q 0.1,0.9",
        "scan x.npy --op prod -o z.npy",
        "sort x.npy --indices -o z.npy",
        "copy x.npy z.npy --dtype e4m3 --saturate",
        "transform x.npy y.npy --expr where(x>y,x//y,x%y)+exp(x)*y -o z.npy",
    ],
)
def test_a_job_keeps_within_the_budget_on_the_device(device, line):
    save_blocks(128, "f4", "plain")
    # Earlier tests may have left arrays in cycles.
    gc.collect()
    before = device.peak = device.used
    assert Cli("--engine=gpu", "--threads=8", "--memory=2M")(*line.split(), code=None).code in (0, 1)
    assert 0 < device.peak - before <= 2 << 20


@pytest.mark.parametrize("mebibytes", [1, 255, 256, 1024, 1 << 20])
def test_blocks_grow_with_the_budget(device, mebibytes):
    engine = started(mebibytes << 20)
    assert engine.work_memory <= min(mebibytes << 20, device.memory * 3 // 4)
    assert engine.work_memory // 1024 < engine.block_elements <= engine.work_memory // 512


@pytest.mark.parametrize("method", ["sort", "argsort"])
def test_a_sort_that_silently_lacks_its_workspace_is_an_error(device, method):
    backend = started(1 << 20).backend
    keys = backend.upload(np.arange(1000)[::-1])
    device.memory = device.used + 19 * keys.nbytes // 10 * (1 + (method == "argsort"))
    with pytest.raises(TensorError, match="a sort failed"):
        getattr(backend, method)(keys)


@pytest.mark.slow
def test_every_kernel_compiles_with_nvrtc():
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    try:
        nvrtc.getVersion()
    except RuntimeError as error:
        pytest.skip(f"NVRTC is not installed: {error}")
    program = nvrtc.createProgram(build.source(), "kernels.cu", [], [])
    try:
        # CuPy adds -ftz. For a real architecture, NVRTC also assembles the PTX, inline instructions and all.
        nvrtc.compileProgram(program, [*NVRTC_OPTIONS, "-ftz=true", "-arch=sm_90"])
        assert nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)
        ptx = nvrtc.getPTX(program).decode()
    finally:
        nvrtc.destroyProgram(program)
    assert set(re.findall(r"\.entry (\w+)", ptx)) == set(KERNELS)
    # The one step that may flush is a subtraction in `small_to_float32`, which never meets a subnormal.
    assert set(re.findall(r"(\w+)[.\w]*\.ftz", ptx)) <= {"sub", "add"}
    assert "fma." not in ptx
