"""`--isel` and `--sel`: from what the user asks of an axis to positions along it."""

import math
from bisect import bisect_left, bisect_right

import numpy as np

from tensorcli.core.axes import Cut
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import parse_index, select
from tensorcli.core.nodes import TensorNode
from tensorcli.core.notes import note
from tensorcli.ops.datasets.coordinates import Coordinate, Course
from tensorcli.ops.datasets.structure import Key, coordinate_of, key_of
from tensorcli.ops.datasets.times import Period

# March is a tenth longer than February, and yet no coarser than the step of monthly data.
_COARSER = 1.15


def _by_position(cut: Cut, length: int) -> int | range:
    try:
        items = parse_index(cut.text)
    except TensorError:
        items = ()
    if len(items) != 1 or not isinstance(items[0], int | slice):
        raise TensorError(f"{cut} is not a position or a slice", "Give one such as 3, -1 or 0:10:2.")
    hint = f"{cut.axis} has the positions 0 to {length - 1}." if length else f"{cut.axis} is empty."
    if isinstance(items[0], int) and not -length <= items[0] < length:
        raise TensorError(f"{cut} is out of range", hint)
    [picked] = select(items, (length,))
    assert picked is not None
    if picked == range(0) and not cut.is_of_a_part:
        raise TensorError(f"{cut} selects nothing", hint)
    return picked


def _by_label(cut: Cut, coordinate: Coordinate) -> int | range:
    def position(label: str, default: int) -> int:
        found = [at + int(i) for at, block in coordinate.blocks() for i in np.flatnonzero(block == label)]
        if label and len(found) != 1:
            some = ", ".join(coordinate.labels(range(min(8, len(coordinate))))) + ", ..." * (
                len(coordinate) > 8
            )
            raise TensorError(
                f"{cut}: {coordinate.address} has '{label}' {len(found)} times",
                "Select by position with --isel." if found else f"It has: {some}",
            )
        return found[0] if label else default

    first, dots, last = (part.strip() for part in cut.text.partition(".."))
    if not dots:
        return position(first, 0)
    low, high = sorted((position(first, 0), position(last, len(coordinate) - 1)))
    return range(low, high + 1)


class _Search:
    """Finds values in a coordinate of numbers, by their rank in ascending order."""

    def __init__(self, cut: Cut, coordinate: Coordinate, course: Course) -> None:
        self.cut, self.coordinate, self.course = cut, coordinate, course
        self.positions = range(len(coordinate))[:: course.direction or 1]

    def _extent(self) -> str:
        if self.course.least is None:
            return f"{self.coordinate.address} has no values"
        ends = self.coordinate.spelt([self.course.least, self.course.greatest])
        return f"{self.coordinate.address} runs from {ends[0]} to {ends[1]}"

    def _value(self, position: int) -> int | float:
        value: int | float = self.coordinate[position].item()
        return value

    def _place(self, text: str) -> Period | int | float:
        times, text = self.coordinate.times, text.replace("−", "-")
        if times is not None and (period := times.period(text)) is not None:
            start, end = map(self.coordinate.as_held, period[:2])
            return period._replace(start=start, end=end)
        for read in (int, float):
            try:
                if not math.isnan(number := read(text)):
                    return self.coordinate.as_held(number)
            except (ValueError, OverflowError):
                continue
        wanted = "a number" if times is None else "an ISO date, such as 2020-03-15T12:00"
        raise TensorError(
            f"{self.cut}: '{text}' is not {wanted}", f"{self._extent()}; a range is written LOW..HIGH."
        )

    def _ranks(self, place: Period | int | float) -> range:
        """Those of the values that lie in a period, or equal a number."""
        if isinstance(place, Period):
            return range(*(bisect_left(self.positions, end, key=self._value) for end in place[:2]))
        return range(*(find(self.positions, place, key=self._value) for find in (bisect_left, bisect_right)))

    def _span(self, ranks: range) -> range:
        if not ranks and not self.cut.is_of_a_part:
            raise TensorError(f"{self.cut} selects nothing: {self._extent()}", "Give a range that meets it.")
        span = self.positions[ranks.start : ranks.stop]
        return range(min(span[0], span[-1]), max(span[0], span[-1]) + 1) if span else range(0)

    def _is_range(self, period: Period, inside: range) -> bool:
        if len(inside) > 1 or self.cut.is_of_a_part:
            return True
        step = self.course.step
        return period.is_longer_than_a_day if step is None else period.end - period.start > _COARSER * step

    def _nearest(self, place: Period | int | float, inside: range) -> int:
        """Of two that are as near, the greater, as in xarray."""
        if not self.positions:
            raise TensorError(f"{self.cut} selects nothing: {self._extent()}")
        wanted = place.start if isinstance(place, Period) else place
        around = self.positions[max(0, inside.start - (not inside)) : inside.start + 1]
        position = min(reversed(around), key=lambda at: abs(self._value(at) - wanted))
        note(f"{self.cut} takes {self.coordinate.labels([position])[0]}")
        return position

    def picked(self) -> int | range:
        if not self.course.direction:
            raise TensorError(
                f"{self.cut} needs a coordinate that is in order: {self._extent()}, but not in one direction",
                "Select by position with --isel.",
            )
        first, dots, last = (part.strip() for part in self.cut.text.partition(".."))
        if dots:
            ends = [self._ranks(self._place(end)) for end in (first or "-inf", last or "inf")]
            return self._span(range(min(end.start for end in ends), max(end.stop for end in ends)))
        inside = self._ranks(place := self._place(first))
        if isinstance(place, Period) and self._is_range(place, inside):
            return self._span(inside)
        return self._nearest(place, inside)


def by_coordinate(cut: Cut, coordinate: Coordinate) -> int | range:
    if coordinate.is_number:
        return _Search(cut, coordinate, coordinate.course()).picked()
    if coordinate.is_text:
        return _by_label(cut, coordinate)
    raise TensorError(
        f"{coordinate.address} is not a line of numbers or text", "Select by position with --isel."
    )


class Cutter:
    """Works out each selection once in a job, however many tensors share the axis."""

    def __init__(self) -> None:
        self._known: dict[tuple[Key, Cut, range], int | range] = {}

    def picked(self, node: TensorNode, cut: Cut, span: range) -> int | range:
        """Which of the stored positions `span` are selected, counted within `span`."""
        if not cut.is_by_coordinate:
            return _by_position(cut, len(span))
        if (found := coordinate_of(node, cut.axis)) is None:
            raise TensorError(
                f"the axis {cut.axis} has no coordinate for {cut}", "Select by position with --isel."
            )
        if (key := (key_of(found), cut, span)) not in self._known:
            self._known[key] = by_coordinate(cut, Coordinate(found, span))
        return self._known[key]
