"""HDF5's selections, as positions on each axis. A mapping pairs the elements of two of them in C order."""

import math
from typing import NamedTuple

import numpy as np
from h5py import h5s

from tensorcli.core.backend import HostArray
from tensorcli.core.regions import Shape, c_strides, overlap, to_slice
from tensorcli.formats.hdf5.library import Id

# Ascending places on one axis. A range wherever they are evenly spaced, since that is read as a slice.
Positions = range | HostArray


def as_array(positions: Positions) -> HostArray:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return positions


def as_index(positions: Positions) -> slice | HostArray:
    return to_slice(positions) if isinstance(positions, range) else positions


def _tidied(positions: HostArray) -> Positions:
    if not len(positions):
        return range(0)
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    even = range(int(positions[0]), int(positions[-1]) + 1, step)
    return even if len(even) == len(positions) and (np.diff(positions) == step).all() else positions


class StridedBlocks(NamedTuple):
    """The first `length` positions of blocks that start `stride` apart."""

    start: int
    stride: int
    block: int
    length: int

    @classmethod
    def of(cls, start: int, stride: int, count: int, block: int) -> "StridedBlocks":
        is_solid = count == 1 or stride == block
        return cls(start, 1, 1, count * block) if is_solid else cls(start, stride, block, count * block)

    @property
    def stop(self) -> int:
        blocks, inside = divmod(self.length - 1, self.block)
        return self.start + blocks * self.stride + inside + 1 if self.length else 0

    def count_below(self, limit: int) -> int:
        blocks, inside = divmod(max(0, limit - self.start), self.stride)
        return min(self.length, blocks * self.block + min(inside, self.block))

    def at(self, ordinals: range) -> Positions:
        if self.block == 1:
            return range(self.start, self.stop, self.stride)[to_slice(ordinals)]
        blocks, inside = np.divmod(as_array(ordinals), self.block)
        return _tidied(self.start + blocks * self.stride + inside)

    def among(self, wanted: Positions) -> tuple[Positions, Positions]:
        """Which of `wanted` are selected, and the ordinal of each of those in the selection."""
        assert isinstance(wanted, range)
        places = range(len(wanted))[overlap(wanted, self.start, self.stop)]
        near = wanted[to_slice(places)]
        offsets = range(near.start - self.start, near.stop - self.start, near.step)
        if self.stride == 1 or not near:
            return places, offsets
        blocks, inside = np.divmod(as_array(offsets), self.stride)
        hits = np.flatnonzero(inside < self.block)
        return _tidied(places.start + hits), _tidied(blocks[hits] * self.block + inside[hits])


class Runs:
    """Stretches of positions that follow no rule. They ascend, and do not overlap."""

    def __init__(self, starts: HostArray, lengths: HostArray) -> None:
        self._starts, self._lengths = starts, lengths
        self._before = np.cumsum(lengths) - lengths
        self.start, self.stop, self.length = int(starts[0]), int(starts[-1] + lengths[-1]), int(lengths.sum())

    def at(self, ordinals: range) -> Positions:
        wanted = as_array(ordinals)
        run = self._before.searchsorted(wanted, "right") - 1
        return _tidied(self._starts[run] + wanted - self._before[run])

    def among(self, wanted: Positions) -> tuple[Positions, Positions]:
        positions = as_array(wanted)
        run = self._starts.searchsorted(positions, "right") - 1
        inside = positions - self._starts[run]
        hits = np.flatnonzero((run >= 0) & (inside < self._lengths[run]))
        return _tidied(hits), _tidied(self._before[run[hits]] + inside[hits])


class Selection(NamedTuple):
    """Every combination of the positions on `axes`, or else any boxes at all."""

    axes: tuple[StridedBlocks | Runs, ...]
    # The first corner of each box and the one past its end, where `axes` only bound them.
    boxes: HostArray | None = None
    # The axis on which it is unlimited.
    endless: int | None = None

    @classmethod
    def whole(cls, shape: Shape) -> "Selection":
        return cls(tuple(StridedBlocks.of(0, 1, 1, length) for length in shape))

    @property
    def shape(self) -> Shape:
        """The shape of the selected values, packed together."""
        if self.boxes is None:
            return tuple(axis.length for axis in self.axes)
        return (int((self.boxes[:, 1] - self.boxes[:, 0]).prod(axis=1).sum()),)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def endless_comb(self) -> StridedBlocks:
        comb = self.axes[self.endless or 0]
        assert self.endless is not None and isinstance(comb, StridedBlocks)
        return comb

    def ending_as(self, comb: StridedBlocks) -> "Selection":
        return Selection(tuple(comb if at == self.endless else axis for at, axis in enumerate(self.axes)))

    def flat_runs(self, shape: Shape) -> Runs:
        """The boxes, as positions in the C order of `shape`."""
        assert self.boxes is not None
        starts, lengths = [], []
        for low, high in self.boxes.tolist():
            rows = flat_positions((*map(range, low[:-1], high[:-1]), range(low[-1], low[-1] + 1)), shape)
            starts.append(rows)
            lengths.append(np.full(len(rows), high[-1] - low[-1]))
        order = np.argsort(unsorted := np.concatenate(starts))
        return Runs(unsorted[order], np.concatenate(lengths)[order])


def flat_positions(region: tuple[range, ...], shape: Shape) -> HostArray:
    flat = np.zeros((), np.int64)
    for span, stride in zip(region, c_strides(shape), strict=True):
        flat = flat[..., None] + as_array(span) * stride
    return flat.reshape(-1)


def _covered(lows: HostArray, highs: HostArray) -> Runs:
    """The union of stretches that may overlap."""
    order = np.argsort(lows)
    lows, highs = lows[order], np.maximum.accumulate(highs[order])
    is_first = np.r_[True, lows[1:] > highs[:-1]]
    return Runs(lows[is_first], highs[np.roll(is_first, -1)] - lows[is_first])


def read_selection(space: Id) -> Selection | None:
    """Read a dataspace's selection. None means all of a dataset, whatever its shape."""
    kind = space.get_select_type()
    if kind == h5s.SEL_ALL:
        return None
    if kind == h5s.SEL_NONE:
        return Selection.whole((0,) * max(1, space.get_simple_extent_ndims()))
    if space.is_regular_hyperslab():
        slabs = list(zip(*space.get_regular_hyperslab(), strict=True))
        endless = next((axis for axis, slab in enumerate(slabs) if h5s.UNLIMITED in slab[2:]), None)
        return Selection(tuple(StridedBlocks.of(*slab) for slab in slabs), endless=endless)
    boxes = space.get_select_hyper_blocklist().astype(np.int64) + np.array([[0], [1]])
    scattered = Selection(tuple(map(_covered, boxes[:, 0].T, boxes[:, 1].T)), boxes)
    product = Selection(scattered.axes)
    return product if product.size == scattered.size else scattered
