"""CuPy as a backend: transfers through pinned memory, and floats that come out as NumPy's do."""

from collections import deque
from functools import cache
from typing import Any

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray, Loadable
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
from tensorcli.core.floats import decode_floats, encode_floats, to_float64_for_rounding
from tensorcli.core.regions import Region, shape_of, size_of

_SMALLEST_NORMAL = 2.0**-126
_SMALLEST_SUBNORMAL = 2.0**-149


@cache
def _float64_table(dtype: DType) -> HostArray:
    table: HostArray = decode_floats(np, np.arange(1 << 8 * dtype.itemsize), dtype)
    return table


class Staging:
    """A pinned buffer that grows on need, and the event of the last copy out of it."""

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
    computing is done in float64, and the casts to and from float32 are mended here.
    """

    def __init__(self, cupy: Any, cupyx: Any, pinned_bytes: int) -> None:
        self.xp = cupy
        self._cupyx = cupyx
        self._pinned_bytes = pinned_bytes
        # One is being read into while the other is on its way to the device.
        self._staging = deque(Staging(cupy, cupyx) for _ in range(2))
        self._tables: dict[int, tuple[HostArray, Array]] = {}

    def carrier(self, dtype: DType) -> DType:
        if not is_number(dtype) or is_long_double(dtype):
            raise TensorError(f"the GPU has no type for {dtype_name(dtype)}", "Use --engine cpu.")
        # Going by the code drops what h5py attaches to an enum.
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

    def look_up(self, table: HostArray, block: Array) -> Array:
        if id(table) not in self._tables:
            # Holding the table keeps its id from being given to another.
            self._tables[id(table)] = table, self.upload(table)
        return self._tables[id(table)][1].take(block.view(bits_dtype(block.dtype)))

    def widen(self, block: Array, dtype: DType) -> Array:
        if is_narrow_float(dtype):
            return self.look_up(_float64_table(dtype), block)
        if component(dtype) != FLOAT32:
            return block
        if is_complex(dtype):
            return self.widen(self._parts(block), FLOAT32).view(COMPLEX128).reshape(block.shape)
        flushed = block.astype(FLOAT64)
        subnormal = (block.view(np.uint32) & 0x7FFFFF) * _SMALLEST_SUBNORMAL
        return self.xp.where(flushed == 0, self.xp.copysign(subnormal, flushed), flushed)

    def narrow(self, values: Array, dtype: DType) -> Array:
        xp, carrier = self.xp, self.carrier(dtype)
        if values.dtype == dtype:
            return values
        values = self.widen(values, values.dtype)
        if is_narrow_float(dtype):
            # CuPy's own cast to float16 goes through float32, and so rounds twice.
            return encode_floats(xp, to_float64_for_rounding(xp, values), dtype).view(carrier)
        if component(dtype) != FLOAT32 or values.dtype.kind in "biu":
            return values.astype(carrier, copy=False)
        if is_complex(dtype):
            parts = self._parts(values.astype(COMPLEX128, copy=False))
            return self.narrow(parts, FLOAT32).view(carrier).reshape(values.shape)
        flushed = values.astype(FLOAT32).view(np.uint32)
        magnitude = xp.abs(values)
        subnormal = xp.rint(magnitude / _SMALLEST_SUBNORMAL).astype(np.uint32) | (flushed & 0x80000000)
        return xp.where(magnitude < _SMALLEST_NORMAL, subnormal, flushed).view(FLOAT32)

    def _parts(self, block: Array) -> Array:
        """The real and imaginary parts of complex values, in turn."""
        return self.xp.ascontiguousarray(block).reshape(-1).view(component(block.dtype))

    def sort(self, keys: Array) -> None:
        if not keys.size:
            return
        if keys.flags.c_contiguous:
            keys.sort()
        else:
            keys[...] = self.xp.sort(keys)

    def argsort(self, keys: Array) -> Array:
        # CuPy's sorts are always stable.
        return keys.argsort() if keys.size else self.xp.empty(keys.shape, np.int64)
