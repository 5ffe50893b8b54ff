"""`--heatmap`: each slice as a panel of cells, with as many side by side as fit."""

from collections.abc import Iterator

from rich.console import Console

from tensorcli.core.dtypes import is_complex
from tensorcli.core.picture_options import HeatOptions
from tensorcli.core.regions import split_range, unravel
from tensorcli.kernels.color_scale import ColorScale
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.heatmap import Box, CellSize, divide_up, pool
from tensorcli.render.reports.heading import axis_labels, heading, slice_title
from tensorcli.render.reports.heat_cells import Painter, rows_per_line
from tensorcli.render.reports.lines import Line, Report, joined, pad_right, spaces, styled, width_of, wrap
from tensorcli.render.reports.rulers import has_names, label_width, margin, ruler
from tensorcli.render.reports.styles import ACCENT, FAINT
from tensorcli.render.words import counted

_PANEL_GAP = "   "
# The most lines and characters of a panel. Many slices use the first size at which they all fit.
_ONE_PANEL = (40, 200)
_MANY_PANELS = ((32, 64), (16, 32), (8, 16), (4, 8))
_LINES = 80
# A ruler, a title and a blank line.
_LINES_ROUND_A_PANEL = 3
# With --all, so many panels share a scale, which bounds the memory.
_PANELS_OF_A_PAGE = 512
# In colour, the cells of a slice up to this wide are doubled, to be large enough to tell apart.
_NARROW = 16


class _Panels:
    def __init__(self, display: Display, console: Console, width: int, every_slice: bool) -> None:
        self.display, self.axes, self.console, self.width = display, display.axes, console, width
        self.margin = 1 if self.axes.row is None else 1 + label_width(display, self.axes.row)
        self.rows_per_line, self.cell, self.cell_width = rows_per_line(console), CellSize(), 1
        slices = self.axes.lengths.slices
        for lines, characters in [_ONE_PANEL] if slices == 1 else _MANY_PANELS[: 2 if every_slice else None]:
            if self._fit(lines, characters) >= slices:
                return
        if not every_slice:
            room = self._fit(*_MANY_PANELS[-1], titles=2)
            self.cell = self.cell._replace(slices=divide_up(slices, room))

    def _fit(self, lines: int, characters: int, titles: int = 1) -> int:
        """Choose the cell size for panels of at most this size. Returns how many panels there is room for."""
        slices, rows, columns, _ = self.axes.lengths
        room = max(1, min(characters, self.width - self.margin))
        is_list = has_names(self.display, self.axes.row) and rows <= lines
        self.rows_per_line = 1 if is_list else rows_per_line(self.console)
        row_step = divide_up(rows, lines * self.rows_per_line)
        # A character is about twice as high as it is wide.
        is_doubled = 2 * columns <= room and row_step == 1 and (self.rows_per_line == 1 or columns <= _NARROW)
        self.cell_width = 1 + is_doubled
        squarely = min(row_step * self.rows_per_line // 2, columns // 8)
        self.cell = CellSize(1, row_step, max(divide_up(columns, room), squarely))
        title_width = titles * (len(self._title(range(slices - 1, slices))) + 3) - 3
        height = divide_up(rows, row_step * self.rows_per_line) + _LINES_ROUND_A_PANEL
        return self._across(title_width) * (_LINES // height)

    def _across(self, title_width: int) -> int:
        cells = divide_up(self.axes.lengths.columns, self.cell.columns) * self.cell_width
        return max(
            1, (self.width - self.margin + len(_PANEL_GAP)) // (max(cells, title_width) + len(_PANEL_GAP))
        )

    def _title(self, slices: range) -> str:
        ends = dict.fromkeys((slices[0], slices[-1]))
        titles = (slice_title(self.display, unravel(at, self.axes.lead)) for at in ends)
        return " … ".join(title.replace(", :", "") for title in titles) if self.axes.lead else ""

    def _labels(self, axis: int | None, step: int) -> list[str]:
        if axis is None:
            return [""]
        return axis_labels(self.display, axis, range(0, self.display.values.shape[axis], step))

    def _remark(self, options: HeatOptions) -> list[Line]:
        sizes = zip(
            (*self.cell, self.axes.lengths.channels), ("slice", "row", "column", "channel"), strict=True
        )
        merged = " × ".join(counted(size, noun) for size, noun in sizes if size > 1)
        magnitudes = is_complex(self.display.values.dtype)
        remark = "A cell is a magnitude." if magnitudes else ""
        if merged:
            what = ("mean" if options.averages else "most extreme") + (" magnitude" if magnitudes else "")
            remark = f"A cell is the {what} of {merged}; any NaN or Inf takes it over."
        if self.cell.slices > 1:
            remark += " --all shows each slice."
        return wrap(styled(remark, FAINT), self.width) if remark else []

    def page(self, slices: range, options: HeatOptions, zero_means: str) -> Iterator[Line]:
        pooled = pool(self.display, Box.all_of(self.display)._replace(slices=slices), self.cell, options)
        painter = Painter(self.console, ColorScale.of(pooled.map_summary, options), self.cell_width)
        pieces, columns = (
            split_range(len(slices), self.cell.slices),
            self._labels(self.axes.column, self.cell.columns),
        )
        above = ruler(columns, self.cell_width, len(columns) * self.cell_width)
        maps = painter.scale.colors(pooled).repeat(rows_per_line(self.console) // self.rows_per_line, axis=1)
        panels = [
            [styled(self._title(slices[piece.start : piece.stop]), ACCENT), above, *painter.lines(colors)]
            for colors, piece in zip(maps, pieces, strict=True)
        ]
        widest = max(width_of(line) for panel in panels for line in panel[:3])
        margins = ["", "", *self._labels(self.axes.row, self.cell.rows * self.rows_per_line)]
        for shelf in split_range(len(panels), self._across(widest)):
            lines = [
                margin(label, self.margin - 1)
                + spaces(1)
                + joined(styled(_PANEL_GAP), (pad_right(part, widest) for part in parts))
                for label, *parts in zip(margins, *panels[shelf.start : shelf.stop], strict=True)
            ]
            yield from [[], *lines[0 if self.axes.lead else 1 :]]
        yield from [[], *painter.legend(pooled.map_summary, self.width, zero_means), *self._remark(options)]


class HeatMap(Report):
    """The heat map of a tensor that is not empty. It reads the values while it is rendered."""

    def __init__(
        self, display: Display, options: HeatOptions, *, every_slice: bool = False, zero_means: str = ""
    ) -> None:
        self.display, self.options = display.north_up(), options
        self.every_slice, self.zero_means = every_slice, zero_means

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        yield from heading(self.display, width)
        panels = _Panels(self.display, console, width, self.every_slice)
        for slices in split_range(self.display.axes.lengths.slices, _PANELS_OF_A_PAGE * panels.cell.slices):
            yield from panels.page(slices, self.options, self.zero_means)
