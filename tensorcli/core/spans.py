"""Turning a region of C-ordered storage into few contiguous spans."""

import math
from typing import NamedTuple

from tensorcli.core.regions import Region, Shape, c_strides, shape_of, with_axis


class Spans(NamedTuple):
    """Equally long runs of storage that hold a region in C order. All numbers count elements."""

    starts: list[int]
    length: int
    # The part of the region in one span, and its steps there.
    shape: Shape
    strides: Shape

    @property
    def dense(self) -> bool:
        return self.length == math.prod(self.shape)


def plan_spans(shape: Shape, region: Region, gap: int) -> Spans:
    """Cover a region that is not empty, reading through holes of up to `gap` elements."""
    return plan_strided_spans(c_strides(shape), region, gap)


def plan_strided_spans(storage: Shape, region: Region, gap: int) -> Spans:
    """As `plan_spans`, for any strides in descending order. Ignore `dense` if elements overlap."""
    steps = tuple(stride * span.step for stride, span in zip(storage, region, strict=True))
    counts = shape_of(region)
    split, length = len(region), 1
    while split and (counts[split - 1] == 1 or steps[split - 1] - length <= gap):
        split -= 1
        length += (counts[split] - 1) * steps[split]
    starts = [sum(stride * span.start for stride, span in zip(storage, region, strict=True))]
    for count, step in zip(counts[:split], steps, strict=False):
        starts = [at for start in starts for at in range(start, start + count * step, step)]
    return Spans(starts, length, counts[split:], steps[split:])


def dense_stretch(shape: Shape, region: Region) -> range | None:
    """The run of storage from a region's first element to its last, if the region nearly fills it."""
    strides = c_strides(shape)
    first, last = (sum(map(int.__mul__, strides, map(end, region))) for end in (_lowest, _highest))
    return range(first, last + 1) if 8 * math.prod(shape_of(region)) >= 7 * (last + 1 - first) else None


def _lowest(span: range) -> int:
    return min(span[0], span[-1])


def _highest(span: range) -> int:
    return max(span[0], span[-1])


def halves(region: Region) -> tuple[int, Region, Region]:
    """Cut a region of several elements in two across its slowest axis. Returns that axis and the halves."""
    axis = next(axis for axis, span in enumerate(region) if len(span) > 1)
    middle = len(region[axis]) // 2
    return (
        axis,
        with_axis(region, axis, region[axis][:middle]),
        with_axis(region, axis, region[axis][middle:]),
    )
