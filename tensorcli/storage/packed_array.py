"""Tensors of values that are narrower than a byte, packed without gaps from the lowest bit up."""

import math
from functools import cache

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import PACKED_TYPES, named
from tensorcli.core.regions import Region, Shape, shape_of
from tensorcli.core.spans import dense_stretch, halves, plan_spans
from tensorcli.core.tensor import Source
from tensorcli.storage.source import ByteSource

# Reading through a hole of this many values costs about as much as another system call.
_GAP_VALUES = 16 << 10
_SPARSE_READ_VALUES = 1 << 20


def packed_bytes(shape: Shape, kind: str) -> int:
    """The bytes that the values take. Rows are not padded; only the last byte may be partly empty."""
    return -(-math.prod(shape) * PACKED_TYPES[kind].bits // 8)


def _run(kind: str) -> tuple[int, int]:
    """The fewest values that fill whole bytes, and how many bytes those are."""
    bits = PACKED_TYPES[kind].bits
    return math.lcm(bits, 8) // bits, math.lcm(bits, 8) // 8


@cache
def _values(kind: str) -> HostArray:
    """The value of each pattern."""
    bits, reads_as = PACKED_TYPES[kind]
    return np.asarray(np.arange(1 << bits, dtype=np.uint8).view(named(kind)), reads_as)


def _patterns(words: HostArray, kind: str) -> HostArray:
    """The patterns in words that each hold one run, along a new last axis."""
    bits = PACKED_TYPES[kind].bits
    shifts = bits * np.arange(_run(kind)[0], dtype=np.uint32)
    return np.asarray((words[..., None] >> shifts) & ((1 << bits) - 1))


def unpack(data: HostArray, kind: str) -> HostArray:
    """The values in an array of uint8, along its last axis, which must hold whole values."""
    if (size := _run(kind)[1]) == 1:
        values = _values(kind)[_patterns(np.arange(256), kind)].take(data, axis=0, mode="wrap")
    else:
        words = sum(data[..., at::size].astype(np.uint32) << 8 * at for at in range(size))
        values = _values(kind).take(_patterns(np.asarray(words), kind), mode="wrap")
    return np.asarray(values.reshape(*data.shape[:-1], data.shape[-1] * 8 // PACKED_TYPES[kind].bits))


class PackedArray(Source):
    """Packed values in C order from `offset`. `kind` is a key of PACKED_TYPES."""

    def __init__(self, file: ByteSource, offset: int, shape: Shape, kind: str) -> None:
        super().__init__(shape, PACKED_TYPES[kind].reads_as)
        self.file, self.path, self.offset, self.kind = file, file.path, offset, kind
        # The indexes into the table, and the values before and after they are picked out.
        self.element_bytes = 4 * _run(kind)[1] + 2 * self.dtype.itemsize

    def expect(self, region: Region) -> None:
        if stretch := dense_stretch(self.shape, region):
            start, stop = (packed_bytes((count,), self.kind) for count in (stretch.start, stretch.stop))
            self.file.expect(self.offset + start, self.offset + stop)

    def load(self, region: Region) -> HostArray:
        if not math.prod(shape_of(region)):
            return np.empty(shape_of(region), self.dtype)
        spans = plan_spans(self.shape, region, _GAP_VALUES)
        count = len(spans.starts)
        if not spans.dense and count * spans.length > _SPARSE_READ_VALUES:
            axis, first, second = halves(region)
            return np.concatenate([self.load(first), self.load(second)], axis)
        run, run_bytes = _run(self.kind)
        # A span is read from the start of its first run, so it may begin with values that are not wanted.
        runs, skips = np.divmod(spans.starts, run)
        data = np.zeros((count, (spans.length // run + 2) * run_bytes), np.uint8)
        self.file.read_ranges(
            [
                (self.offset + first * run_bytes, row[: packed_bytes((skip + spans.length,), self.kind)].data)
                for first, skip, row in zip(runs.tolist(), skips.tolist(), data, strict=True)
            ]
        )
        values = unpack(data, self.kind)
        for skip in set(skips.tolist()) - {0}:
            values[skips == skip, :-skip] = values[skips == skip, skip:]
        strides = (values.strides[0], *(step * values.itemsize for step in spans.strides))
        wanted = np.ndarray((count, *spans.shape), self.dtype, values.data, strides=strides)
        return wanted.reshape(shape_of(region))
