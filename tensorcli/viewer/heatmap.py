"""The cursor's slice as a heat map, pooled to fit the screen or zoomed in."""

from collections.abc import Callable, Hashable
from functools import partial

from rich.console import Console

from tensorcli.core.picture_options import HeatOptions
from tensorcli.core.regions import Index, shifted
from tensorcli.kernels.color_scale import ColorScale
from tensorcli.kernels.pooling import PooledCells
from tensorcli.ops.compare.error_map import error_display
from tensorcli.ops.show.heatmap import Box, CellSize, divide_up, pool
from tensorcli.ops.show.search import find_shown
from tensorcli.ops.show.windows import part_of
from tensorcli.render.reports.heat_cells import Painter, rows_per_line
from tensorcli.render.reports.lines import Line, overlaid, spaces, styled
from tensorcli.render.reports.rulers import has_names, margin, ruler
from tensorcli.render.reports.styles import CURSOR, STRONG
from tensorcli.viewer.catalog import OpenedRow
from tensorcli.viewer.cursor import Cursor, scrolled
from tensorcli.viewer.values_view import ValuesView

# The ruler, the cursor's mark below the map, and two lines of legend.
_OTHER_LINES = 4
# The most characters across one cell.
_WIDEST_CELL = 8
# Cells that are nearly square are made square, so that an image keeps its proportions.
_NEARLY_SQUARE = 2
# With fewer rows or columns than this, it is a list and not an image, so they are not merged into cells.
_SMALLEST_PICTURE = 16
_ZERO_MEANS = {"both": "passes", "error": "equal"}


class HeatView(ValuesView[PooledCells]):
    """The heat map of one slice. Pairs of numbers here are (rows, columns). A vector is one row."""

    def __init__(self, opened: OpenedRow, side: str, place: Cursor, console: Console) -> None:
        super().__init__(opened, side, place)
        # When both sides are shown, the map is of the errors of the values that fail.
        pair = opened.pair if side == "both" else None
        self._drawn = error_display(self.display.engine, pair) if pair else opened.displays[side]
        self.console, self.options = console, HeatOptions()
        self.zoom = 0
        self._per_line = rows_per_line(console)
        # The values in a cell, the cells on show, and how often each cell is repeated to enlarge it.
        self.cell, self._cells, self._repeats = (1, 1), (range(1), range(1)), (1, 1)
        self._margin = 0

    @property
    def _lengths(self) -> tuple[int, ...]:
        return (1, 1, *(self.place.shape[axis] for axis in self.place.plane))[-2:]

    @property
    def _cursor(self) -> tuple[int, ...]:
        """The cell that the cursor is in."""
        at = (0, 0, *(self.place.at[axis] for axis in self.place.plane))[-2:]
        return at[0] // self.cell[0], at[1] // self.cell[1]

    @property
    def _has_named_rows(self) -> bool:
        return len(self.place.plane) == 2 and has_names(self.display, self.place.plane[0])

    @property
    def _upright(self) -> int:
        """1 if the rows are drawn in their order, and -1 if that would put the south at the top."""
        return -1 if len(self.place.plane) == 2 and self.place.plane[0] in self.display.northward else 1

    def _spans(self, cells: tuple[range, ...]) -> tuple[range, ...]:
        parts = zip(self._lengths, cells, self.cell, strict=True)
        spans = tuple(range(length)[span.start * size : span.stop * size] for length, span, size in parts)
        return spans[2 - len(self.place.plane) :]

    def _row_label(self, cell: int) -> str:
        return self.label(self.place.plane[0], cell * self.cell[0]) if len(self.place.plane) == 2 else ""

    def _choose_cell(self, room: tuple[int, int]) -> None:
        rows, columns = map(divide_up, self._lengths, room)
        # Without colour a cell takes a whole line, and so is twice as high as it is wide.
        high = 2 // self._per_line
        is_picture = max(rows, columns) > 1 and min(self._lengths) >= _SMALLEST_PICTURE
        if (
            is_picture
            and not self._has_named_rows
            and 1 / _NEARLY_SQUARE <= rows / (high * columns) <= _NEARLY_SQUARE
        ):
            rows = max(rows, high * columns if columns > 1 else 1)
            columns = max(columns, rows // high)
        self.zoom = max(0, min(self.zoom, (max(rows, columns) - 1).bit_length()))
        self.cell = divide_up(rows, 1 << self.zoom), divide_up(columns, 1 << self.zoom)

    def _choose_repeats(self, room: tuple[int, int]) -> None:
        rows, columns = map(len, self._cells)
        down, across = room[0] // rows, room[1] // columns
        lines = min(down // self._per_line, across // 2, _WIDEST_CELL // 2)
        # A row with a name gets a line for it, however narrow the cells are.
        named = min(down, self._per_line) if self._has_named_rows else 0
        # A map that is only a few cells thick is stretched until it can be seen.
        self._repeats = (
            max(1, named, lines * self._per_line, min(down, 2 * self._per_line // rows)),
            max(1, lines * 2, min(across, _WIDEST_CELL // columns)),
        )

    def plan(self, width: int, height: int) -> tuple[Hashable, Callable[[], PooledCells]]:
        widths = self.opened.label_widths[self.labelling_side]
        self._margin = 2 + (min(widths[self.place.plane[0]], width // 3) if len(self.place.plane) == 2 else 0)
        room = max(1, height - _OTHER_LINES) * self._per_line, max(1, width - self._margin - 1)
        before = self.cell
        self._choose_cell(room)
        self._cells = tuple(  # type: ignore[assignment]
            scrolled(span.start if self.cell == before else at - size // 2, at, size, divide_up(length, step))
            for span, at, size, length, step in zip(
                self._cells, self._cursor, room, self._lengths, self.cell, strict=True
            )
        )
        self._choose_repeats(room)
        self.spans, self.page = self._spans(self._cells), len(self._cells[0])
        self.labelled = tuple(
            span[::size] for span, size in zip(self.spans, self.cell[2 - len(self.spans) :], strict=True)
        )
        if self.side in _ZERO_MEANS:
            self.options = self.options._replace(zero_apart=True)
        selection = self.place.selection(*self.spans)
        part, cell = part_of(self._drawn, selection), CellSize(1, *self.cell)
        return (selection, cell, self.options), partial(pool, part, Box.all_of(part), cell, self.options)

    def _ruler(self, width: int) -> Line:
        labels = [self.label(self.place.plane[-1], at) for at in self.labelled[-1]] if self.labelled else []
        return spaces(self._margin) + ruler(labels, self._repeats[1], width - self._margin)

    def draw(self, data: PooledCells, width: int) -> list[Line]:
        scale, (down, across), (rows, columns) = (
            ColorScale.of(data.map_summary, self.options),
            self._repeats,
            self._cells,
        )
        painter, rows = Painter(self.console, scale, across), rows[:: self._upright]
        painted = painter.lines(scale.colors(data)[0, :: self._upright].repeat(down, axis=0))
        y = (rows.index(self._cursor[0]) * down + (down - 1) // 2) // self._per_line
        x = (self._cursor[1] - columns.start) * across + (across - 1) // 2
        if across > 1:
            # In a smaller cell the mark would hide the very value that it points at.
            painted[y] = overlaid(painted[y], x, styled("◆", CURSOR))
        lines, labelled = [self._ruler(width)], None
        for number, line in enumerate(painted):
            row = rows[number * self._per_line // down]
            has_label = row != labelled and (number % 2 == 0 or down >= self._per_line)
            label = self._row_label(row) if has_label else ""
            left, right = ("▶", "◀") if number == y else (" ", "")
            lines.append(
                margin(label, self._margin - 2) + styled(f" {left}", STRONG) + line + styled(right, STRONG)
            )
            labelled = row
        legend = Painter(self.console, scale).legend(data.map_summary, width, _ZERO_MEANS.get(self.side, ""))
        return [*lines, spaces(self._margin + x) + styled("▲", STRONG), *legend]

    def move(self, down: int, right: int) -> None:
        for axis, by, size in zip(
            self.place.plane[::-1], (right, down * self._upright), self.cell[::-1], strict=False
        ):
            self.place.move(axis, by * size)

    def point(self, x: int, y: int) -> None:
        row, column = (y - 1) * self._per_line // self._repeats[0], (x - self._margin) // self._repeats[1]
        if 0 <= row < len(self._cells[0]) and 0 <= column < len(self._cells[1]):
            down = (self._cells[0][:: self._upright][row] - self._cursor[0]) * self._upright
            self.move(down, self._cells[1][column] - self._cursor[1])

    def finder(self, data: PooledCells) -> Callable[[], Index]:
        """The job that finds the value which gives the cursor's cell its colour."""
        cell = (0, *(at - span.start for at, span in zip(self._cursor, self._cells, strict=True)))
        is_high = ColorScale.of(data.map_summary, self.options).shown(data)[cell] == data.high[cell]
        region = self.place.region(*self._spans(tuple(shifted(range(1), at) for at in self._cursor)))
        return partial(find_shown, self._drawn, region, largest=bool(is_high))
