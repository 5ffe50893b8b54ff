"""CuPy as a backend: transfers through pinned memory, and floats that come out as NumPy's do."""

from collections import deque
from typing import Any

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray, Loadable
from tensorcli.core.compiled import build
from tensorcli.core.compiled.library import Struct, record_size
from tensorcli.core.dtypes import (
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    DType,
    bits_dtype,
    component,
    dtype_name,
    is_complex,
    is_extension_float,
    is_long_double,
    is_narrow_float,
    is_number,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, shape_of, size_of

# Each thread of a kernel leaves a record for the host to merge. So many bytes of those are quick to fetch.
_MOST_RECORD_BYTES = 2 << 20
_THREADS_PER_GROUP = 128
# Fusing a product and a sum would round otherwise than the CPU does.
NVRTC_OPTIONS = ("--fmad=false",)


class PinnedBuffer:
    """A pinned buffer that grows as needed, and the CUDA event of the last copy out of it."""

    def __init__(self, cupy: Any, cupyx: Any) -> None:
        self._cupyx = cupyx
        self._bytes: HostArray = np.empty(0, np.uint8)
        self.copied = cupy.cuda.Event(block=True, disable_timing=True)

    def take(self, count: int, dtype: DType) -> HostArray:
        self.copied.synchronize()
        size = count * dtype.itemsize
        if size > self._bytes.size:
            self._bytes = self._cupyx.empty_pinned(size, np.uint8)
        return self._bytes[:size].view(dtype)


class GpuBackend(Backend):
    """For one thread at a time. It works on that thread's current stream.

    CuPy's kernels flush float32 subnormals to zero, though not when they only move them. So all
    computing is done in float64, and the casts to and from float32 are kernels of our own.
    """

    is_device = True

    def __init__(self, cupy: Any, cupyx: Any, pinned_bytes: int) -> None:
        self.xp = cupy
        self._cupyx = cupyx
        self._pinned_bytes = pinned_bytes
        # One is being read into while the other is on its way to the device.
        self._staging = deque(PinnedBuffer(cupy, cupyx) for _ in range(2))
        self._module = cupy.RawModule(code=build.source(), options=NVRTC_OPTIONS)
        # Before 14.1, CuPy silently gives a wrong sort when it cannot allocate its workspace.
        self._checks_sorts = cupy.__version__.startswith("14.0")
        self._tables: dict[int, tuple[HostArray, Array]] = {}

    def carrier(self, dtype: DType) -> DType:
        if not is_number(dtype) or is_long_double(dtype):
            raise TensorError(f"the GPU has no type for {dtype_name(dtype)}", "Use --engine cpu.")
        # Making the type again from its code drops the metadata that h5py attaches to an enum.
        return bits_dtype(dtype) if is_extension_float(dtype) else np.dtype(dtype.char)

    def _stage(self, count: int, dtype: DType) -> HostArray:
        self._staging.rotate()
        return self._staging[0].take(count, dtype)

    def _send(self, staged: HostArray, target: Array) -> None:
        target.set(staged.view(target.dtype))
        self._staging[0].copied.record()

    def load(self, source: Loadable, region: Region) -> Array:
        carrier, count = self.carrier(source.dtype), size_of(region)
        if not 0 < count * carrier.itemsize <= self._pinned_bytes:
            return self.upload(source.load(region))
        staged = self._stage(count, source.dtype)
        source.load_into(region, staged.reshape(shape_of(region)))
        block = self.xp.empty(count, carrier)
        self._send(staged, block)
        return block.reshape(shape_of(region))

    def upload(self, block: HostArray) -> Array:
        target = self.xp.empty(block.size, self.carrier(block.dtype))
        values = np.asarray(block).reshape(-1)
        step = self._pinned_bytes // block.itemsize
        for start in range(0, block.size, step):
            part = values[start : start + step]
            staged = self._stage(part.size, block.dtype.newbyteorder("="))
            staged[...] = part
            self._send(staged, target[start : start + step])
        return target.reshape(block.shape)

    def download(self, block: Array, dtype: DType | None = None) -> HostArray:
        # CuPy's pool of pinned memory takes the buffer back for reuse once nobody holds it.
        pinned = self._pinned_bytes // 256 < block.nbytes <= self._pinned_bytes
        host: HostArray = block.get(
            out=self._cupyx.empty_pinned(block.shape, block.dtype) if pinned else None
        )
        return host.view(dtype) if dtype is not None and is_extension_float(dtype) else host

    def fetch(self, *arrays: Array) -> list[HostArray]:
        # Copies into pinned memory queue up on the stream, as kernels do.
        copies = [
            array.get(out=self._cupyx.empty_pinned(array.shape, array.dtype), blocking=False)
            if isinstance(array, self.xp.ndarray)
            else array
            for array in arrays
        ]
        self.xp.cuda.get_current_stream().synchronize()
        # A state that is kept for long must not hold pinned memory.
        return [np.array(copy) for copy in copies]

    def packed(self, block: Array, dtype: DType) -> Array:
        assert block.itemsize == dtype.itemsize, f"a block of {block.dtype} was given as {dtype}"
        return self.xp.ascontiguousarray(block).reshape(-1)

    def launch(
        self, kernel: str, job: Struct, first: Array, second: Array = None, out: Array = None
    ) -> Array:
        size = record_size(kernel)
        threads = min(first.size // size + 1, _MOST_RECORD_BYTES // size)
        records = self.xp.empty((threads, size), np.uint8)
        # CuPy passes a NumPy array of one element by value. A null pointer must be a zero, not None.
        by_value = np.frombuffer(words := bytes(job), [("words", np.uint64, len(words) // 8)])
        pointers = [np.uint64(0) if array is None else array for array in (first, second, out, records)]
        self._module.get_function(kernel)(
            (-(-threads // _THREADS_PER_GROUP),),
            (_THREADS_PER_GROUP,),
            (by_value, *pointers, np.int64(threads), np.int64(first.size)),
        )
        return records

    def look_up(self, table: HostArray, block: Array) -> Array:
        if id(table) not in self._tables:
            # Holding the table keeps its id from being given to another.
            self._tables[id(table)] = table, self.upload(table)
        return self._tables[id(table)][1].take(block.view(bits_dtype(block.dtype)))

    def widen(self, block: Array, dtype: DType) -> Array:
        if not is_narrow_float(dtype) and component(dtype) != FLOAT32:
            return block
        if is_complex(dtype):
            return self.widen(self._parts(block), FLOAT32).view(COMPLEX128).reshape(block.shape)
        return self._cast(block, dtype, FLOAT64)

    def narrow(self, values: Array, dtype: DType) -> Array:
        carrier = self.carrier(dtype)
        if values.dtype == dtype or is_narrow_float(dtype):
            return super().narrow(values, dtype)
        values = self.widen(values, values.dtype)
        if component(dtype) != FLOAT32 or values.dtype.kind in "biu":
            return values.astype(carrier, copy=False)
        if is_complex(dtype):
            parts = self._parts(values.astype(COMPLEX128, copy=False))
            return self.narrow(parts, FLOAT32).view(carrier).reshape(values.shape)
        return self._cast(values, FLOAT64, FLOAT32)

    def _parts(self, block: Array) -> Array:
        """The real and imaginary parts of complex values, in turn."""
        return self.xp.ascontiguousarray(block).reshape(-1).view(component(block.dtype))

    def _require_sorted(self, keys: Array, *also: Array) -> None:
        if not all(self.fetch((keys[..., :-1] <= keys[..., 1:]).all(), *also)):
            raise TensorError(
                "a sort failed, most likely because the GPU has no memory left",
                "Free some, set a smaller --memory, or use --engine cpu.",
            )

    def sort(self, keys: Array) -> None:
        if not keys.size:
            return
        checksum = keys.sum() if self._checks_sorts else None
        if keys.flags.c_contiguous:
            keys.sort()
        else:
            keys[...] = self.xp.sort(keys)
        if self._checks_sorts:
            self._require_sorted(keys, keys.sum() == checksum)

    def nth_smallest(self, keys: Array, rank: int) -> Array:
        # CuPy's partition is a sort for all but the first ranks, and would go unchecked.
        self.sort(keys := keys.copy())
        return keys[rank]

    def argsort(self, keys: Array) -> Array:
        if not keys.size:
            return self.xp.empty(keys.shape, np.int64)
        # CuPy's sorts are always stable.
        order = keys.argsort()
        if self._checks_sorts:
            self._require_sorted(self.xp.take_along_axis(keys, order, -1))
        return order
