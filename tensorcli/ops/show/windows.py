"""The part of a tensor, or of two that are compared, that a screen has room for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.indexing import Selection
from tensorcli.core.regions import Index, Region, Shape, shape_of, shifted, size_of, to_slices
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import sliced
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.passes import fetch, read_pass
from tensorcli.ops.show.display import Display


def region_around(
    index: Index, shape: Shape, *, rows: int, columns: int, has_channels: bool = False
) -> Region:
    """So many rows and columns with `index` in their middle, as far as the edges allow."""
    region = [range(at, at + 1) for at in index]
    last = len(shape) - 1 - has_channels
    for axis, count in ((last, columns), (last - 1, rows)):
        if axis >= 0:
            start = max(0, min(index[axis] - count // 2, shape[axis] - count))
            region[axis] = range(start, min(start + count, shape[axis]))
    return tuple(region)


def read_windows(engine: Engine, tensor: Tensor, regions: Sequence[Region]) -> list[HostArray]:
    """The values of a few small regions, read where the engine's tasks run and computed with NumPy."""
    sweep = read_pass("reading", [tensor], len(regions), max(map(size_of, regions)))
    return list(engine.map(partial(fetch, tensor), regions, sweep._replace(total_bytes=0, computes=False)))


def marked(index: Index, region: Region) -> HostArray:
    """A mask of the region that is true at the tensor's `index` alone."""
    mask = np.zeros(shape_of(region), bool)
    mask[tuple(span.index(at) for span, at in zip(region, index, strict=True))] = True
    return mask


class Window(NamedTuple):
    """The values to show in one region. Each array has the shape of `region`, whose steps are one."""

    region: Region
    # By the names of the displays.
    sides: dict[str, HostArray]
    # A `Zone` for each value; None where all are valid.
    zones: HostArray | None
    # None unless two tensors are compared.
    failing: HostArray | None

    def part(self, region: Region) -> "Window":
        inner = tuple(shifted(span, -own.start) for own, span in zip(self.region, region, strict=True))
        cut: tuple[slice | EllipsisType, ...] = (*to_slices(inner), ...)
        zones, failing = (None if each is None else each[cut] for each in (self.zones, self.failing))
        return Window(region, {name: side[cut] for name, side in self.sides.items()}, zones, failing)


def read_window(
    displays: Mapping[str, Display], region: Region, judge: Callable[[HostArray, HostArray], HostArray] | None
) -> Window:
    """Read one region of the displays. `judge` marks where the first two differ too much."""
    # Copied, since a reader may reuse its buffer.
    sides = {
        name: read_windows(display.engine, display.values, [region])[0].reshape(shape_of(region)).copy()
        for name, display in displays.items()
    }
    zones = next(iter(displays.values())).zones
    failing = None if judge is None else judge(*list(sides.values())[:2])
    return Window(region, sides, None if zones is None else zones.read(region), failing)


def part_of(display: Display, selection: Selection) -> Display:
    """The values and zones of a part, for a heat map whose labels are drawn apart."""
    part = Display(display.engine, display.title, sliced(display.values, selection), display.type_name)
    part.zones = display.zones and sliced(display.zones, selection)
    return part
