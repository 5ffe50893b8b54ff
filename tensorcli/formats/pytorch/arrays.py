"""Reading the values of a tensor: any strides, and the steps that torch puts off until loading."""

import math
from collections.abc import Callable

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import FLOAT32, DType, native
from tensorcli.core.regions import Region, Shape, c_strides, shape_of, size_of
from tensorcli.core.spans import halves, plan_strided_spans
from tensorcli.core.tensor import Source
from tensorcli.storage.file_array import GAP_BYTES, SPARSE_READ_BYTES, FileArray, bytes_of
from tensorcli.storage.packed_array import unpack
from tensorcli.storage.source import ByteSource

FLOAT4 = "float4_e2m1fn"


class StridedArray(Source):
    """An array whose elements may lie apart, overlap or repeat. `strides` count elements."""

    def __init__(
        self, file: ByteSource, offset: int, shape: Shape, stored: DType, strides: Shape, order: Shape
    ) -> None:
        super().__init__(shape, native(stored), Grain.of(len(shape), order=order))
        self.file, self.path, self.offset = file, file.path, offset
        self.stored = stored
        self._strides = tuple(strides[axis] for axis in order)

    def _fill(self, region: Region, out: HostArray) -> None:
        """Fill the output from the storage. Both have their axes in the storage's order."""
        itemsize = self.stored.itemsize
        spans = plan_strided_spans(self._strides, region, GAP_BYTES // itemsize)
        count, size = len(spans.starts), spans.length * itemsize
        if count * size > max(SPARSE_READ_BYTES, out.nbytes):
            axis, first, second = halves(region)
            for part, target in zip((first, second), np.split(out, [len(first[axis])], axis), strict=True):
                self._fill(part, target)
            return
        memory = bytes_of(np.empty(count * size, np.uint8))
        self.file.read_ranges(
            (self.offset + start * itemsize, memory[number * size : (number + 1) * size])
            for number, start in enumerate(spans.starts)
        )
        # The step of an axis with one element is never taken, and may be too large for NumPy.
        steps = [step * itemsize if n > 1 else 0 for n, step in zip(spans.shape, spans.strides, strict=True)]
        wanted = np.ndarray((count, *spans.shape), self.stored, memory, strides=[size, *steps])
        out.reshape(wanted.shape)[...] = wanted

    def load(self, region: Region) -> HostArray:
        region = tuple(region[axis] for axis in self.grain.order)
        out = np.empty(shape_of(region), self.dtype)
        if out.size:
            self._fill(region, out)
        return out.transpose(np.argsort(self.grain.order))


def strided_array(file: ByteSource, offset: int, shape: Shape, stored: DType, strides: Shape) -> Source:
    if 0 in shape or _is_dense(shape, strides):
        return FileArray(file, offset, shape, stored)
    order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    if _is_dense(tuple(shape[axis] for axis in order), tuple(strides[axis] for axis in order)):
        return FileArray(file, offset, shape, stored, order)
    return StridedArray(file, offset, shape, stored, strides, order)


def _is_dense(shape: Shape, strides: Shape) -> bool:
    dense = c_strides(shape)
    return strides == dense or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


class MappedSource(Source):
    """The values of `base`, after a function that pickles."""

    def __init__(self, base: Source, change: Callable[[HostArray], HostArray], dtype: DType) -> None:
        super().__init__(base.shape, dtype, base.grain)
        self.base, self.change, self.path = base, change, base.path

    def expect(self, region: Region) -> None:
        self.base.expect(region)

    def load(self, region: Region) -> HostArray:
        return np.asarray(self.change(self.base.load(region)))


def viewed_as(dtype: DType, block: HostArray) -> HostArray:
    return block.view(dtype)


class Float4Pairs(Source):
    """The two 4-bit floats in each byte of `base`, along its last axis."""

    def __init__(self, base: Source) -> None:
        shape = (*base.shape[:-1], 2 * math.prod(base.shape[-1:]))
        super().__init__(shape, FLOAT32, base.grain if base.ndim else None)
        self.base, self.path = base, base.path
        self.element_bytes = 12

    def load(self, region: Region) -> HostArray:
        *leading, last = region
        if not size_of(region):
            return np.empty(shape_of(region), FLOAT32)
        # With an even step, every value lies in the same half of its byte.
        step = 1 if last.step % 2 else last.step // 2
        wanted = (*leading, range(last.start // 2, last[-1] // 2 + 1, step))
        values = unpack(self.base.load(wanted[: self.base.ndim]).reshape(shape_of(wanted)), FLOAT4)
        return values[..., last.start % 2 :: last.step // step][..., : len(last)]


class ChannelDequantized(Source):
    """Integers with a scale and a zero point for each index of one axis, as torch's `dequantize` has them."""

    def __init__(self, base: Source, scales: Source, zero_points: Source, axis: int) -> None:
        super().__init__(base.shape, FLOAT32, base.grain)
        self.base, self.scales, self.zero_points, self.axis = base, scales, zero_points, axis
        self.path = base.path
        self.element_bytes = 16

    def load(self, region: Region) -> HostArray:
        along = (-1, *[1] * (self.ndim - self.axis - 1))
        scales, zero_points = (
            each.load((region[self.axis],)).reshape(along) for each in (self.scales, self.zero_points)
        )
        with np.errstate(all="ignore"):
            steps = self.base.load(region).astype(FLOAT32) - zero_points.astype(FLOAT32)
            real: HostArray = (steps * scales).astype(FLOAT32)
        return real
