"""Cutting a shape into blocks. Their size depends on the shape and chunks, not on the number of workers."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tensorcli.core.regions import Region, Shape, whole

# A block may grow to this many times the usual size when storage makes small ones wasteful.
LARGE_BLOCK = 8
# With so many values for each result, merging a block's results costs little beside computing them.
_STEPS_ALONG = 16


class Grain(NamedTuple):
    """The axis order and chunk shape in which some storage is quickest to read or write."""

    # The axes from the slowest to the fastest.
    order: tuple[int, ...]
    # The shape of a chunk, which is decoded or encoded as a whole. All ones if there are no chunks.
    chunks: Shape
    # How far into a chunk the first element lies, on each axis.
    phase: Shape

    @staticmethod
    @lru_cache(64)
    def of(rank: int, chunks: Shape | None = None, order: tuple[int, ...] | None = None) -> "Grain":
        return Grain(order or tuple(range(rank)), chunks or (1,) * rank, (0,) * rank)

    def pick(self, axes: Sequence[int | None]) -> "Grain":
        """The grain of a view that has these axes. None stands for a new axis."""
        rank = {axis: at for at, axis in enumerate(self.order)}
        order = sorted(range(len(axes)), key=lambda at: -1 if (axis := axes[at]) is None else rank[axis])
        return Grain(
            tuple(order),
            tuple(1 if axis is None else self.chunks[axis] for axis in axes),
            tuple(0 if axis is None else self.phase[axis] for axis in axes),
        )


class Grid:
    """The blocks of one size that tile a shape, numbered with the last axis of `order` fastest."""

    def __init__(self, shape: Shape, block: Shape, order: Sequence[int], phase: Shape | None = None) -> None:
        self.shape, self.block, self.order = shape, block, tuple(order)
        offsets = zip(phase or (0,) * len(shape), block, shape, strict=True)
        self.phase = tuple(offset % size if size < length else 0 for offset, size, length in offsets)
        self.counts = tuple(
            -(-(length + offset) // size)
            for length, offset, size in zip(shape, self.phase, block, strict=True)
        )
        self._count, self.block_elements = math.prod(self.counts), math.prod(block)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Region:
        if self.block == self.shape:
            return whole(self.shape)
        region = [range(0)] * len(self.shape)
        for axis in reversed(self.order):
            number, at = divmod(number, self.counts[axis])
            start = at * self.block[axis] - self.phase[axis]
            region[axis] = range(max(start, 0), min(start + self.block[axis], self.shape[axis]))
        return tuple(region)

    def __iter__(self) -> Iterator[Region]:
        return map(self.__getitem__, range(len(self)))


def _clipped(block: Sequence[int], shape: Shape) -> list[int]:
    return [max(1, min(size, length)) for size, length in zip(block, shape, strict=True)]


def _grow(block: list[int], shape: Shape, unit: Shape, axes: Sequence[int], limit: int) -> None:
    """Extend `block` by whole units, from the last of `axes` on, to at most `limit` elements."""
    for axis in reversed(axes):
        room = limit // (math.prod(block) // block[axis])
        if room < shape[axis]:
            block[axis] = max(block[axis], room // unit[axis] * unit[axis])
            return
        block[axis] = max(1, shape[axis])


def _shrink(block: list[int], unit: Shape, axes: Sequence[int], limit: int) -> None:
    """Halve the one of `axes` that has most units, until `block` has at most `limit` elements."""
    while math.prod(block) > limit and (spare := [axis for axis in axes if block[axis] > unit[axis]]):
        axis = max(spare, key=lambda axis: block[axis] / unit[axis])
        block[axis] = -(-block[axis] // (2 * unit[axis])) * unit[axis]


def run_length(block: Sequence[int], shape: Shape, order: Sequence[int]) -> int:
    """How many elements of a block lie next to each other in unchunked storage."""
    run = 1
    for axis in reversed(order):
        run *= block[axis]
        if block[axis] < shape[axis]:
            break
    return run


@lru_cache(64)
def plan_grid(shape: Shape, grain: Grain, elements: int, *, along: tuple[int, ...] = ()) -> Grid:
    """Blocks of about `elements` values that suit storage of this grain.

    They are several positions long on the axes `along`, and are numbered along those axes first.
    """
    block = _clipped(grain.chunks, shape)
    _shrink(block, (1,) * len(shape), grain.order, LARGE_BLOCK * elements)
    favoured = [axis for axis in grain.order if axis in along]
    if favoured:
        _grow(block, shape, grain.chunks, grain.order, elements // _STEPS_ALONG)
        if math.prod(block[axis] for axis in favoured) < _STEPS_ALONG:
            _grow(block, shape, grain.chunks, favoured, elements)
    _grow(block, shape, grain.chunks, grain.order, elements)
    others = [axis for axis in grain.order if axis not in along]
    return Grid(shape, tuple(block), others + favoured, grain.phase)


def plan_c_order(shape: Shape, elements: int) -> Grid:
    """Blocks that follow each other in C order, as a stream needs."""
    return plan_grid(shape, Grain.of(len(shape)), elements)


@lru_cache(64)
def plan_transfer(shape: Shape, grains: tuple[Grain, ...], elements: int) -> Grid:
    """Blocks that suit several storages at once, and never split a chunk of the first."""
    lead, limit = grains[0], LARGE_BLOCK * elements
    spans = [max(grain.chunks[axis] for grain in grains) for axis in range(len(shape))]
    block = _clipped([-(-span // size) * size for span, size in zip(spans, lead.chunks, strict=True)], shape)
    _shrink(block, lead.chunks, lead.order, 2 * limit)
    unit = tuple(block)
    # Unchunked storage costs a system call for each run, so lengthen the shortest run first.
    orders = [grain.order for grain in grains if math.prod(grain.chunks) < elements // 256]
    wanted = min(elements // 16, math.prod(shape))
    while orders and 2 * math.prod(block) <= limit:
        order = min(orders, key=lambda order: run_length(block, shape, order))
        if run_length(block, shape, order) >= wanted:
            break
        axis = next(axis for axis in reversed(order) if block[axis] < shape[axis])
        block[axis] = min(shape[axis], 2 * block[axis])
    _grow(block, shape, unit, lead.order, elements)
    chunked = next((grain for grain in grains if math.prod(grain.chunks) > 1), lead)
    return Grid(shape, tuple(block), lead.order, chunked.phase)


def suits(block: Shape, shape: Shape, grain: Grain, elements: int) -> bool:
    """Whether such blocks are cheap to read: few decodings of each chunk, and no tiny system calls."""
    if (chunk := math.prod(grain.chunks)) == 1:
        return run_length(block, shape, grain.order) >= min(elements // 1024, math.prod(block))
    cuts = (
        -(-min(size, length) // step) for size, length, step in zip(grain.chunks, shape, block, strict=True)
    )
    # No block can hold a larger chunk, so readers keep the last that they decoded.
    return math.prod(cuts) <= 2 or chunk > LARGE_BLOCK * elements


def best_order(block: Shape, shape: Shape) -> tuple[int, ...]:
    """The order of axes in which unchunked storage gives such blocks their longest runs."""
    return tuple(sorted(range(len(shape)), key=lambda axis: (block[axis] >= shape[axis], block[axis])))


def slab_elements(shape: Shape, grain: Grain) -> int:
    """The fewest elements in C order that can be read at a time without wasted reading."""
    order = [axis for axis in grain.order if shape[axis] > 1]
    for axis in sorted(order):
        if grain.chunks[axis] > 1:
            return min(grain.chunks[axis], shape[axis]) * math.prod(shape[axis + 1 :])
        if order.pop(0) != axis:
            # If the storage is contiguous along this axis, take enough of the axis to make a read worth its
            # cost.
            return min(4096, shape[axis]) * math.prod(shape[axis + 1 :])
    return 1
