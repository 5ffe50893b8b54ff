"""The part of a tensor, or of two that are compared, that a screen has room for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorcli.core.backend import HostArray
from tensorcli.core.regions import Region, shape_of, shifted, to_slices
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.spots import read_windows


class Window(NamedTuple):
    """Each array has the shape of `region`, whose steps are one."""

    region: Region
    # One for each display.
    sides: tuple[HostArray, ...]
    # A `Zone` for each value; None where all are valid.
    zones: HostArray | None
    # None unless two tensors are compared.
    failing: HostArray | None

    def holds(self, region: Region) -> bool:
        pairs = zip(self.region, region, strict=True)
        return all(own.start <= span.start and span.stop <= own.stop for own, span in pairs)

    def part(self, region: Region) -> "Window":
        inner = tuple(shifted(span, -own.start) for own, span in zip(self.region, region, strict=True))
        cut = (*to_slices(inner), ...)
        zones, failing = (None if each is None else each[cut] for each in (self.zones, self.failing))
        return Window(region, tuple(side[cut] for side in self.sides), zones, failing)


def read_window(
    displays: Sequence[Display], region: Region, judge: Callable[[HostArray, HostArray], HostArray] | None
) -> Window:
    """`judge` marks the values of the first two displays that fail."""
    # Copied, since a reader may reuse its buffer.
    sides = tuple(
        read_windows(display.engine, display.values, [region])[0].reshape(shape_of(region)).copy()
        for display in displays
    )
    zones = displays[0].zones
    return Window(region, sides, zones and zones.read(region), judge and judge(*sides[:2]))
