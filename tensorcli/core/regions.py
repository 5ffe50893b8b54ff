"""Boxes of a tensor. A region has one ascending `range` for each axis."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tensorcli.core.errors import TensorError

Shape = tuple[int, ...]
Index = tuple[int, ...]
Region = tuple[range, ...]

MAX_AXES = 32


def check_rank(rank: int) -> None:
    if rank > MAX_AXES:
        raise TensorError(f"{rank} axes are more than the limit of {MAX_AXES}")


def whole(shape: Sequence[int]) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def size_of(region: Region) -> int:
    return math.prod(map(len, region))


def to_slice(span: range) -> slice:
    if not span:
        return slice(0, 0)
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step)


def to_slices(region: Region) -> tuple[slice, ...]:
    return tuple(map(to_slice, region))


def with_axis(region: Region, axis: int, span: range) -> Region:
    return (*region[:axis], span, *region[axis + 1 :])


def shifted(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by, span.step)


def overlap(span: range, low: int, high: int) -> slice:
    """The positions within the ascending `span` whose values lie in [low, high)."""
    first, last = (min(len(span), max(0, -((span.start - bound) // span.step))) for bound in (low, high))
    return slice(first, max(first, last))


def split_range(length: int, size: int) -> Iterator[range]:
    """`range(length)` as consecutive ranges of at most `size`."""
    return (range(start, min(start + size, length)) for start in range(0, length, size))


def unravel(position: int, shape: Sequence[int]) -> Index:
    index = []
    for length in reversed(shape):
        position, remainder = divmod(position, length)
        index.append(remainder)
    return tuple(reversed(index))


def index_in(region: Region, position: int) -> Index:
    """The tensor's index of the element that comes at `position` in the region's C order."""
    return tuple(span[at] for span, at in zip(region, unravel(position, shape_of(region)), strict=True))


@lru_cache(64)
def c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flat_boxes(shape: Shape, start: int, stop: int) -> Iterator[Region]:
    """The fewest boxes that hold the C-order positions from `start` to `stop`, in order."""
    strides = c_strides(shape)
    if not shape and start < stop:
        yield ()
        return
    while start < stop:
        index = unravel(start, shape)
        axis = next(axis for axis, step in enumerate(strides) if start % step == 0 and step <= stop - start)
        count = min((stop - start) // strides[axis], shape[axis] - index[axis])
        leading = (range(at, at + 1) for at in index[:axis])
        yield (*leading, range(index[axis], index[axis] + count), *whole(shape[axis + 1 :]))
        start += count * strides[axis]


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        hint = f"Use an axis from {-rank} to {rank - 1}." if rank else "A 0-d tensor has no axes."
        raise TensorError(f"axis {axis} is out of range for a {rank}-d tensor", hint)
    return axis % rank


def normal_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    normal = tuple(normal_axis(axis, rank) for axis in axes)
    if len(set(normal)) < len(normal):
        raise TensorError(f"the axes {','.join(map(str, axes))} name one axis twice", "Give each axis once.")
    return normal


def complete_shape(shape: Shape, size: int) -> Shape | None:
    """`shape` with its one -1 worked out, or None if it cannot hold exactly `size` elements."""
    known = math.prod(length for length in shape if length != -1)
    if -1 in shape and known:
        shape = tuple(size // known if length == -1 else length for length in shape)
    return shape if -1 not in shape and math.prod(shape) == size else None
