"""`--isel` and `--sel`: turning what the user asks for into positions along an axis."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import Cut
from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import parse_index, select
from tensorcli.core.notes import note
from tensorcli.ops.variables.coordinates import Coordinate, Trend
from tensorcli.ops.variables.times import Period

# March is a tenth longer than February, but must still count as one step of monthly data.
_COARSER = 1.15


class ScatteredPositions(NamedTuple):
    """A selection that is no slice: scattered positions, or longitudes that wrap round."""

    positions: HostArray
    # The multiple of 360 degrees to add to each longitude.
    turns: HostArray

    def among(self, other: "Picked", cut: Cut) -> "ScatteredPositions":
        wanted = np.isin(self.positions, other.positions if isinstance(other, ScatteredPositions) else other)
        if not wanted.any():
            raise TensorError(f"{cut} selects none of the rows that the other --sel does", "Check both.")
        return ScatteredPositions(self.positions[wanted], self.turns[wanted])


Picked = int | range | ScatteredPositions


def by_position(cut: Cut, length: int) -> int | range:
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


def _where(coordinate: Coordinate, test: Callable[[HostArray], HostArray]) -> HostArray:
    found = [start + np.flatnonzero(test(block)) for start, block in coordinate.blocks()]
    return np.concatenate([np.empty(0, int), *found])


def _scattered(positions: HostArray) -> range | ScatteredPositions:
    span = range(positions[0], positions[-1] + 1)
    return span if len(span) == len(positions) else ScatteredPositions(positions, np.zeros(len(positions)))


def _by_label(cut: Cut, coordinate: Coordinate) -> Picked:
    def position(label: str, default: int) -> int:
        found: list[int] = _where(coordinate, lambda block: block == label).tolist()
        if label and len(found) != 1:
            some = ", ".join(coordinate.labels(range(min(8, len(coordinate)))))
            if len(coordinate) > 8:
                some += ", ..."
            raise TensorError(
                f"{cut}: {coordinate.address} has '{label}' {len(found)} times",
                "Select by position with --isel." if found else f"It has: {some}",
            )
        return found[0] if label else default

    first, dots, last = (part.strip() for part in cut.text.partition(".."))
    if not dots:
        rows = _where(coordinate, lambda block: block == first)
        return _scattered(rows) if len(rows) > 1 else position(first, 0)
    low, high = sorted((position(first, 0), position(last, len(coordinate) - 1)))
    return range(low, high + 1)


class _Search:
    """Finds values in a coordinate of numbers, by their rank in ascending order."""

    def __init__(self, cut: Cut, coordinate: Coordinate, trend: Trend) -> None:
        self.cut, self.coordinate, self.trend = cut, coordinate, trend
        self.positions = range(len(coordinate))[:: trend.direction or 1]

    def _extent(self) -> str:
        if self.trend.least is None:
            return f"{self.coordinate.address} has no values"
        ends = self.coordinate.spelt([self.trend.least, self.trend.greatest])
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
        """The ranks of the values that lie in a period, or equal a number."""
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
        step = self.trend.step
        return period.is_longer_than_a_day if step is None else period.end - period.start > _COARSER * step

    def _nearest(self, place: Period | int | float, inside: range) -> int:
        """The nearest value. In a tie it is the greater one, as in xarray."""
        if not self.positions:
            raise TensorError(f"{self.cut} selects nothing: {self._extent()}")
        wanted = place.start if isinstance(place, Period) else place
        around = self.positions[max(0, inside.start - (not inside)) : inside.start + 1]
        position = min(reversed(around), key=lambda at: abs(self._value(at) - wanted))
        if not (inside or self.trend.least <= wanted <= self.trend.greatest):
            self._require_near(position, abs(self._value(position) - wanted))
        return self._taking(position)

    def _taking(self, position: int) -> int:
        if (label := self.coordinate.labels([position])[0]) != self.cut.text.strip():
            note(f"{self.cut} takes {label}")
        return position

    def _require_near(self, position: int, distance: float) -> None:
        """Refuse a value more than one step beyond the end at `position`.

        A single position must match exactly.
        """
        neighbours = range(len(self.coordinate))[max(0, position - 1) : position + 2]
        steps = [abs(self._value(at) - self._value(position)) for at in neighbours if at != position]
        if distance > min(steps, default=0):
            raise TensorError(f"{self.cut} is out of range: {self._extent()}", "Give a value within it.")

    def _on_circle(self, west: float, east: float | None) -> Picked:
        """The longitude that is nearest to `west`, or those from there eastward to `east`."""
        values = self.coordinate.whole().astype(np.float64)
        # A longitude that is a whole circle from an end must meet it, however each was rounded.
        slack = 360 * (2.0**-23 if self.coordinate.dtype.itemsize < 8 else 2.0**-48)
        turns = -np.floor((values - west + slack) / 360)
        eastward = values + 360 * turns - west
        if east is None:
            distances = np.minimum(np.abs(eastward), 360 - eastward)
            position = int(np.lexsort((np.abs(values - west), eastward, distances))[0])
            is_within = (west - self.trend.least) % 360 <= self.trend.greatest - self.trend.least
            if not (is_within and self.trend.direction):
                self._require_near(position, distances[position] - slack)
            return self._taking(position)
        width = 360 if east - west >= 360 else (east - west) % 360
        inside = np.flatnonzero(eastward <= width + slack)
        as_it_lies = np.flatnonzero((values >= west) & (values <= west + width))
        if self.trend.direction and np.isin(eastward[inside], eastward[as_it_lies]).all():
            return range(as_it_lies[0], as_it_lies[-1] + 1) if len(as_it_lies) else self._span(range(0))
        # A grid may repeat its first meridian at its end.
        inside = inside[np.unique(eastward[inside], return_index=True)[1]]
        return ScatteredPositions(inside, turns[inside]) if len(inside) else self._span(range(0))

    def _in_periods(self, first: str, last: str) -> HostArray | None:
        """The positions from one date to another, which need no order. None unless both ends are dates."""
        ends = [
            self._place(text) if text else Period(far, far, True)
            for text, far in ((first, -math.inf), (last, math.inf))
        ]
        if not (first or last) or not isinstance(ends[0], Period) or not isinstance(ends[1], Period):
            return None
        start, end = min(ends[0].start, ends[1].start), max(ends[0].end, ends[1].end)
        return _where(self.coordinate, lambda block: (block >= start) & (block < end))

    def picked(self) -> Picked:
        first, dots, last = (part.strip() for part in self.cut.text.partition(".."))
        if self.coordinate.is_longitude and self.trend.least is not None and first and (last or not dots):
            west, east = self._place(first), self._place(last or first)
            if not isinstance(west, Period) and not isinstance(east, Period) and math.isfinite(west + east):
                return self._on_circle(west, east if dots else None)
        if (
            not self.trend.direction
            and (rows := self._in_periods(first, last if dots else first)) is not None
        ):
            return _scattered(rows) if len(rows) else self._span(range(0))
        if not self.trend.direction:
            raise TensorError(
                f"{self.cut} needs a coordinate that is in order: {self._extent()}, but not in one direction",
                "Select by position with --isel.",
            )
        if dots:
            ends = [self._ranks(self._place(end)) for end in (first or "-inf", last or "inf")]
            return self._span(range(min(end.start for end in ends), max(end.stop for end in ends)))
        inside = self._ranks(place := self._place(first))
        if isinstance(place, Period) and self._is_range(place, inside):
            return self._span(inside)
        return self._nearest(place, inside)


def by_coordinate(cut: Cut, coordinate: Coordinate) -> Picked:
    if coordinate.is_number:
        return _Search(cut, coordinate, coordinate.trend()).picked()
    if coordinate.is_text:
        return _by_label(cut, coordinate)
    raise TensorError(
        f"{coordinate.address} is not a line of numbers or text", "Select by position with --isel."
    )
