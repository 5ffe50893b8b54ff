"""The values around the cursor, in the same grid that `print` shows."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.regions import Region
from tensorcli.ops.show.heatmap import divide_up
from tensorcli.ops.show.windows import Window, read_window
from tensorcli.render.options import PrintOptions
from tensorcli.render.reports.grid import (
    FAILING,
    Cell,
    CellMaker,
    Column,
    Frame,
    gap_column,
    legend,
    make_column,
)
from tensorcli.render.reports.lines import GAP, Line, flow, restyled
from tensorcli.render.reports.styles import CURSOR, RESTING_CURSOR
from tensorcli.render.words import DEFAULT_DIGITS, Precision, speller
from tensorcli.viewer.catalog import OpenedRow
from tensorcli.viewer.cursor import Cursor, scrolled
from tensorcli.viewer.values_view import ValuesView

# Reads start and end at multiples of this, so that most steps of the cursor need none.
_READ_STEP = 16
# The header and the legend.
_OTHER_LINES = 2
_NARROWEST_COLUMN = 1 + len(GAP)
_USUAL_COLUMN = 13
# Enough for any float64.
MOST_DIGITS = 17


def _rounded_out(span: range, length: int) -> range:
    return range(
        span.start // _READ_STEP * _READ_STEP, min(length, divide_up(span.stop, _READ_STEP) * _READ_STEP)
    )


def _telling_digits(window: Window, names: Sequence[str]) -> Precision:
    """Enough digits to show how each failing value differs from the expected one."""
    if window.failing is None or len(names) < 2 or not window.failing.any():
        return None
    sides = [window.sides[name][window.failing] for name in names]
    for digits in range(DEFAULT_DIGITS, MOST_DIGITS):
        if all(map(str.__ne__, *(speller(side.dtype, digits)(side) for side in sides))):
            return digits
    return "full"


class GridView(ValuesView[Window]):
    """The grid of values. A vector is wrapped into rows.

    In a comparison, each row has a line for each side.
    """

    def __init__(self, opened: OpenedRow, side: str, place: Cursor) -> None:
        super().__init__(opened, side, place)
        self.precision: Precision = None
        self.has_focus = True
        self._names = ["actual", "expected"] if side == "both" else [side]
        self._is_vector = len(place.plane) == 1
        # A vector with a coordinate gets a row for each value, so that each can have its label.
        self._is_listed = self._is_vector and place.plane[0] in self.display.coordinates
        self._fold = 1
        # The rows and columns that are read. Only drawing tells how many of those columns fit.
        self._rows, self._columns = range(1), range(1)
        self._leftmost = 0
        # Where each column that was drawn ends.
        self._edges: list[int] = []

    @property
    def _lengths(self) -> tuple[int, int]:
        *_, rows, columns = 1, 1, *(self.place.shape[axis] for axis in self.place.plane)
        return (
            (divide_up(columns, self._fold), min(columns, self._fold)) if self._is_vector else (rows, columns)
        )

    @property
    def _cursor(self) -> tuple[int, int]:
        *_, row, column = 0, 0, *(self.place.at[axis] for axis in self.place.plane)
        return divmod(column, self._fold) if self._is_vector else (row, column)

    def _spans(self, rows: range, columns: range) -> tuple[range, ...]:
        if not self._is_vector:
            return (rows, columns)[: len(self.place.plane)]
        return (
            range(self.place.shape[self.place.plane[0]])[rows.start * self._fold : rows.stop * self._fold],
        )

    def plan(self, width: int, height: int) -> tuple[Hashable, Callable[[], Window]]:
        folds = () if self._is_listed else (10, 5, 4, 2)
        self._fold = next((count for count in folds if count * _USUAL_COLUMN + 6 <= width), 1)
        (rows, columns), (row, column) = self._lengths, self._cursor
        self.page = max(1, (height - _OTHER_LINES) // len(self._names))
        self._rows = scrolled(self._rows.start, row, self.page, rows)
        most, left = max(1, width // _NARROWEST_COLUMN), self._columns.start
        if not left - 1 <= column <= left + len(self._edges):
            # After a jump, show what lies on both sides of the cursor.
            left = max(0, column - width // _USUAL_COLUMN // 2)
        left = max(min(left, column), column - most + 1)
        self._columns = range(columns)[left : left + most]
        self.spans = self._spans(self._rows, self._columns)
        # At the right edge, earlier columns may fill the room that is left.
        self._leftmost = max(0, min(left, columns - most))
        across = range(self._leftmost, self._columns.stop)
        self.labelled = self._spans(_rounded_out(self._rows, rows), _rounded_out(across, columns))
        region = self.place.region(*self.labelled)
        return region, partial(read_window, self.displays, region, self.opened.judge)

    def _cells(self, window: Window, region: Region, longest: int) -> HostArray:
        """The cells, indexed by line and channel."""
        part, sides = window.part(region), []
        options = PrintOptions(precision=self.precision or _telling_digits(part, self._names))
        for name in self._names:
            values = part.sides[name]
            maker = CellMaker(values.dtype, options, border_only=False, longest=longest)
            sides.append(maker.cells(values, part.zones).reshape(-1))
        for at in () if part.failing is None else np.flatnonzero(part.failing):
            sides[0][at] = sides[0][at].marked(FAILING)
        cells = np.stack(sides, axis=1).reshape(-1)
        # The last row of a vector may be short.
        blank = np.fromiter([Cell("")] * (len(self._rows) * len(sides) - len(cells)), object)
        return np.append(cells, blank)[:, None]

    def _column(self, window: Window, column: int, longest: int) -> Column:
        spans, header = self._spans(self._rows, range(column, column + 1)), ""
        if self._is_vector and not self._is_listed:
            step = self.display.labels[self.place.plane[0]].step
            spans = (spans[0][column :: self._fold],)
            header = f"{column * step:+}" if self._lengths[0] > 1 else self.label(self.place.plane[0], column)
        elif len(spans) == 2:
            header = self.label(self.place.plane[1], column)
        return make_column(header, self._cells(window, self.place.region(*spans), longest))

    def _row_labels(self) -> Iterator[str]:
        for row in self._rows:
            is_numbered = len(self.place.plane) == 2 or self._lengths[0] > 1 or self._is_listed
            at = row * self._fold if self._is_vector else row
            label = self.label(self.place.plane[0], at) if is_numbered else ""
            yield from (f"{label} actual  ".lstrip(), "expected") if len(self._names) > 1 else (label,)

    def _fitting(self, window: Window, frame: Frame, width: int) -> list[Column]:
        """The columns that fit, including the cursor's, and a mark if more follow."""
        columns: list[Column] = []
        first, last, gap = self._columns.start, self._lengths[1] - 1, gap_column(len(frame.labels))
        column_at = partial(self._column, window, longest=max(8, (width - 14) // min(2, last + 1)))
        for at in self._columns:
            columns.append(column_at(at))
            while len(columns) > 1 and not frame.fits(columns + ([gap] if at < last else [])):
                if at > self._cursor[1]:
                    self._columns = range(first, at)
                    return [*columns[:-1], gap]
                del columns[0]
                first += 1
        while self._columns[-1] == last and first > self._leftmost:
            if not frame.fits(more := [column_at(first - 1), *columns]):
                break
            columns, first = more, first - 1
        self._columns = range(first, self._columns.stop)
        return columns + ([gap] if self._columns[-1] < last else [])

    def draw(self, data: Window, width: int) -> list[Line]:
        frame = Frame(list(self._row_labels()), 1, width)
        columns, (row, column) = self._fitting(data, frame, width), self._cursor
        self.spans = self._spans(self._rows, self._columns)
        widths = (each.width + len(GAP) for each in columns[: len(self._columns)])
        self._edges = list(accumulate(widths, initial=width - frame.room - 1))[1:]
        lines, first = (
            columns[column - self._columns.start].lines,
            (row - self._rows.start) * len(self._names),
        )
        for line in range(first, first + len(self._names)):
            lines[line] = restyled(lines[line], CURSOR if self.has_focus else RESTING_CURSOR)
        marks = legend({mark for each in columns for mark in each.marks})
        rows = (frame.row(columns, line, line) for line in range(len(frame.labels)))
        return [frame.header(columns), *rows, *flow(marks, width, "   ")[:1]]

    def move(self, down: int, right: int) -> None:
        if self._is_vector:
            self.place.move(self.place.plane[0], down * self._fold + right)
        else:
            for axis, by in zip(self.place.plane, (down, right), strict=False):
                self.place.move(axis, by)

    def point(self, x: int, y: int) -> None:
        row, column = (y - 1) // len(self._names), sum(edge <= x for edge in self._edges)
        if 0 <= row < len(self._rows) and column < len(self._edges):
            self.move(self._rows[row] - self._cursor[0], self._columns[column] - self._cursor[1])
