"""The part of a tensor, or of two that are compared, that a screen has room for."""

from collections.abc import Callable, Mapping
from types import EllipsisType
from typing import NamedTuple

from tensorcli.core.backend import HostArray
from tensorcli.core.indexing import Selection
from tensorcli.core.regions import Region, shape_of, shifted, to_slices
from tensorcli.core.views import sliced
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.spots import read_windows


class Window(NamedTuple):
    """Each array has the shape of `region`, whose steps are one."""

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
    """`judge` marks the values of the first two displays that fail."""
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
