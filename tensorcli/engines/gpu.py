"""The GPU engine: CuPy, with a stream and pinned buffers for each running task.

Arrays pass between tasks and the calling thread, and CuPy's pool hands a freed array's memory straight
back to the stream that made it. Two rules make that safe. A task waits for its stream before it returns.
The calling thread computes on the legacy default stream, which CUDA orders against the tasks' streams.
"""

import os
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST
from tensorcli.core.disk import format_size
from tensorcli.core.errors import TensorError
from tensorcli.core.resources import Resources
from tensorcli.engines.base import Item, Pass, Progress, Result, Task
from tensorcli.engines.gpu_backend import GpuBackend
from tensorcli.engines.registry import EngineOptions
from tensorcli.engines.threads import ThreadedEngine

# A float32 block of this size takes longer to cross PCIe than Python takes to launch its kernels.
DEVICE_ELEMENTS = 1 << 23
# The device memory to have for each element of a block: a few tasks, each with float64 temporaries.
_ROOM_PER_ELEMENT = 512
# The extra bytes for each element on the device, where floats are widened to float64.
_WIDENING_BYTES = 64
_LEAST_FREE_MEMORY = 32 << 10

_INSTALL = "In a clone of tensorcli, run: pip install '.[cuda12]' (or '.[cuda13]' for CUDA 13, never both)"
_OUT_OF_MEMORY = 2
_INSUFFICIENT_DRIVER = 35


class Device(NamedTuple):
    cupy: Any
    cupyx: Any
    number: int
    name: str
    free_bytes: int


class WorkerStream(NamedTuple):
    stream: Any
    backend: GpuBackend


def _no_memory(number: int, detail: object) -> TensorError:
    return TensorError(
        f"GPU {number} has no memory left: {str(detail).rstrip('.')}",
        "Free some, choose another --device, set a smaller --memory, or use --engine cpu.",
    )


class GpuEngine(ThreadedEngine):
    name = "gpu"
    blocks_per_task = 4
    sort_overhead = 3

    def __init__(self, device: Device, resources: Resources, progress: Progress) -> None:
        super().__init__(resources, progress)
        self._device = device
        # The rest is for the pool's fragments, and for kernels as they are loaded.
        self.work_memory = min(device.free_bytes * 3 // 4, resources.memory)
        # A power of two, so that a little more or less free memory does not change the order of summation.
        fitting = 1 << max(2, self.work_memory // _ROOM_PER_ELEMENT).bit_length() - 1
        self.block_elements = min(DEVICE_ELEMENTS, fitting)
        self.backend = self._new_backend()
        self._idle: list[WorkerStream] = []

    def _new_backend(self) -> GpuBackend:
        return GpuBackend(self._device.cupy, self._device.cupyx, 8 * self.block_elements)

    def _borrow_lane(self) -> WorkerStream:
        try:
            return self._idle.pop()
        except IndexError:
            return WorkerStream(self._device.cupy.cuda.Stream(non_blocking=False), self._new_backend())

    def _map(
        self, task: Task[Item, Result], items: Iterable[Item], sweep: Pass
    ) -> Generator[Result, None, None]:
        extra = _WIDENING_BYTES * self.block_elements if sweep.computes else 0
        return super()._map(task, items, sweep._replace(task_bytes=sweep.task_bytes + extra))

    def _run(self, task: Task[Item, Result], item: Item, sweep: Pass) -> Result:
        with np.errstate(all="ignore"):
            if not sweep.computes:
                return task(HOST, item)
            self._device.cupy.cuda.Device(self._device.number).use()
            lane = self._borrow_lane()
            try:
                with lane.stream:
                    return task(lane.backend, item)
            finally:
                lane.stream.synchronize()
                self._idle.append(lane)

    def explain(self, error: Exception) -> TensorError | None:
        cuda, number = self._device.cupy.cuda, self._device.number
        if isinstance(error, cuda.memory.OutOfMemoryError):
            return _no_memory(number, error)
        if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
            if error.status == _OUT_OF_MEMORY:
                return _no_memory(number, error)
            return TensorError(
                f"GPU {number} failed: {error}", "Check it with nvidia-smi, or use --engine cpu."
            )
        return None


def _import_cupy() -> tuple[Any, Any]:
    # The engine relies on the order that the legacy default stream gives.
    os.environ.pop("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", None)
    try:
        import cupy
        import cupyx
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        why = "is not installed" if absent else f"does not load: {' '.join(str(error).split())}"
        raise TensorError(f"the GPU engine needs CuPy, which {why}", _INSTALL) from error
    return cupy, cupyx


def _count_devices(cupy: Any) -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise TensorError(
                f"there is no NVIDIA driver, or it is too old for this CuPy ({error})",
                f"Use --engine cpu, or install the driver and the CuPy that matches it. {_INSTALL}",
            ) from error
        raise TensorError(
            f"no CUDA device can be used ({error})", "Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        ) from error


def _device_name(cupy: Any, number: int) -> str:
    return str(cupy.cuda.runtime.getDeviceProperties(number)["name"].decode())


def _open_device(number: int) -> Device:
    cupy, cupyx = _import_cupy()
    count = _count_devices(cupy)
    if not 0 <= number < count:
        raise TensorError(
            f"there is no GPU {number}: CUDA sees {count}", f"Use a --device from 0 to {count - 1}."
        )
    try:
        cupy.cuda.Device(number).use()
        # Run one kernel to check that CuPy can compile, while `auto` can still fall back to the CPU.
        cupy.arange(2).get()
        free_bytes = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "status", None) == _OUT_OF_MEMORY:
            raise _no_memory(number, error) from error
        raise TensorError(f"CuPy cannot run a kernel on GPU {number}: {error}", _INSTALL) from error
    if free_bytes < _LEAST_FREE_MEMORY:
        raise _no_memory(number, f"{format_size(free_bytes)} is free")
    return Device(cupy, cupyx, number, _device_name(cupy, number), free_bytes)


def start(options: EngineOptions, resources: Resources, progress: Progress) -> GpuEngine:
    return GpuEngine(_open_device(options.device), resources, progress)


def describe(options: EngineOptions, resources: Resources) -> str:
    cupy, _, chosen, name, free_bytes = _open_device(options.device)
    others = (f"; device {n}: {_device_name(cupy, n)}" for n in range(_count_devices(cupy)) if n != chosen)
    return (
        f"CuPy {cupy.__version__}, device {chosen}: {name}, {format_size(free_bytes)} free{''.join(others)}"
    )
