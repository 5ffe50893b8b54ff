"""`print --heatmap`: slices as panels of coloured cells, or of shades where there is no colour."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.style import Style

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import is_complex
from tensorcli.core.regions import split_range, unravel
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.heatmap import Bin, Heat, Plane, measure_heat
from tensorcli.render.options import PrintOptions
from tensorcli.render.reports.heading import heading, slice_title
from tensorcli.render.reports.lines import (
    Line,
    Report,
    flow,
    joined,
    pad_right,
    spaces,
    styled,
    width_of,
    wrap,
)
from tensorcli.render.reports.styles import ACCENT, FAINT
from tensorcli.render.words import counted, word

# Viridis in the 256 colours of xterm. It has no red, which is kept for NaN and Inf.
_COLORS = (53, 54, 60, 61, 25, 31, 30, 36, 35, 71, 77, 113, 149, 184, 226)
_SHADES = "·░▒▓█"
_ALARM = Style.parse("bold color(231) on color(160)")
# A cell that holds several of these shows the first.
_SIGNS = {
    Plane.NAN: ("N", "NaN"),
    Plane.POSINF: ("+", "+Inf"),
    Plane.NEGINF: ("-", "-Inf"),
    Plane.INVALID: ("?", "outside the valid region"),
    Plane.PADDING: ("/", "padding"),
}
_NONFINITE = (Plane.NAN, Plane.POSINF, Plane.NEGINF)
_BOTH_INFINITIES = "±"
_PANEL_GAP = "   "
# The most rows and columns of a panel, by whether there are others.
_ONE_PANEL = (40, 200)
_MANY_PANELS = (16, 32)
_LINES = 80
# With --all, so many panels share a scale, which bounds the memory.
_PANELS_OF_A_PAGE = 512


def _divide_up(length: int, parts: int) -> int:
    return -(-length // max(1, parts))


class _Scale(NamedTuple):
    low: float
    high: float
    steps: list[Line]

    @classmethod
    def of(cls, means: HostArray, cell: int, has_color: bool) -> "_Scale":
        finite = means[np.isfinite(means)]
        colored = [styled("█" * cell, Style.parse(f"color({color}) on color({color})")) for color in _COLORS]
        steps = colored if has_color else [styled(shade * cell) for shade in _SHADES]
        return cls(float(finite.min()), float(finite.max()), steps) if finite.size else cls(0, 0, [])

    def step(self, mean: float) -> Line:
        # Halves, since the whole difference could overflow.
        span = self.high / 2 - self.low / 2
        share = (mean / 2 - self.low / 2) / span if span else 0.5
        return self.steps[min(len(self.steps) - 1, int(share * len(self.steps)))]

    @property
    def legend(self) -> Line:
        if not self.steps:
            return []
        if self.low == self.high:
            return self.step(self.low) + styled(f" {word(self.low)}")
        return styled(f"{word(self.low)} ") + joined([], self.steps) + styled(f" {word(self.high)}")


class _Panels:
    def __init__(self, display: Display, width: int, every_slice: bool) -> None:
        self.display, self.axes, self.width = display, display.axes, width
        slices, rows, columns, _ = self.axes.lengths
        self.row_labels = [""] if self.axes.row is None else display.labels[self.axes.row]
        self.margin = max(len(str(self.row_labels[end])) for end in (0, -1)) + 1
        most_rows, most_columns = _ONE_PANEL if slices == 1 else _MANY_PANELS
        room = max(1, min(most_columns, width - self.margin))
        row_step = _divide_up(rows, most_rows)
        # A cell is about twice as high as it is wide, so two of them make a square.
        self.cell = 2 if 2 * columns <= room and row_step == 1 else 1
        column_step = max(_divide_up(columns, room), min(row_step // 2, columns // 8))
        self.size = Bin(1, row_step, column_step)
        if not every_slice:
            # A title that names two slices is the longest.
            across = self._across(2 * len(self._title(range(slices - 1, slices))) + 3)
            down = _LINES // (_divide_up(rows, row_step) + 3)
            self.size = self.size._replace(slices=_divide_up(slices, across * down))

    def _across(self, title_width: int) -> int:
        cells = _divide_up(self.axes.lengths.columns, self.size.columns) * self.cell
        return max(
            1, (self.width - self.margin + len(_PANEL_GAP)) // (max(cells, title_width) + len(_PANEL_GAP))
        )

    def _title(self, slices: range) -> str:
        ends = dict.fromkeys((slices[0], slices[-1]))
        titles = (slice_title(self.display, unravel(at, self.axes.lead)) for at in ends)
        return " … ".join(title.replace(", :", "") for title in titles) if self.axes.lead else ""

    def _ruler(self, cells: int) -> str:
        """Column numbers at round distances, each starting over its cell."""
        if self.axes.column is None:
            return ""
        labels = self.display.labels[self.axes.column][:: self.size.columns]
        needed = max(len(str(labels[0])), len(str(labels[-1]))) + 2
        every = next(step for step in (2, 4, 8, 16, 32) if step * self.cell >= needed)
        ruler = "".join(str(label).ljust(every * self.cell) for label in labels[::every]).rstrip()
        return ruler if len(ruler) <= cells * self.cell else ruler.rpartition(" ")[0].rstrip()

    def _sign(self, plane: Plane) -> Line:
        return styled(_SIGNS[plane][0] * self.cell, _ALARM if plane in _NONFINITE else FAINT)

    def _cell(self, scale: _Scale, mean: float, counts: list[float]) -> Line:
        if counts[Plane.POSINF] and counts[Plane.NEGINF] and not counts[Plane.NAN]:
            return styled(_BOTH_INFINITIES * self.cell, _ALARM)
        for plane in _NONFINITE if counts[Plane.FINITE] else _SIGNS:
            if counts[plane]:
                return self._sign(plane)
        return scale.step(mean) if counts[Plane.FINITE] else spaces(self.cell)

    def _panel(self, heat: Heat, scale: _Scale, number: int, slices: range) -> list[Line]:
        means, counts = heat.means[number].tolist(), np.moveaxis(heat.counts[:, number], 0, -1).tolist()
        rows = [
            joined([], (self._cell(scale, *cell) for cell in zip(*row, strict=True)))
            for row in zip(means, counts, strict=True)
        ]
        return [styled(self._title(slices), ACCENT), styled(self._ruler(len(means[0])), FAINT), *rows]

    def _legend(self, heat: Heat, scale: _Scale) -> list[Line]:
        parts = [scale.legend]
        for plane, (_, meaning) in _SIGNS.items():
            if count := int(heat.counts[plane].sum()):
                parts.append(
                    self._sign(plane) + styled(f" {f'{count:,} ' if plane in _NONFINITE else ''}{meaning}")
                )
        if (heat.counts[Plane.POSINF] * heat.counts[Plane.NEGINF]).any():
            parts.append(styled(_BOTH_INFINITIES * self.cell, _ALARM) + styled(" both infinities"))
        sizes = zip(
            (*self.size, self.axes.lengths.channels), ("slice", "row", "column", "channel"), strict=True
        )
        merged = " × ".join(counted(size, noun) for size, noun in sizes if size > 1)
        magnitudes = is_complex(self.display.values.dtype)
        remark = "A cell is a magnitude." if magnitudes else ""
        if merged:
            remark = (
                f"A cell is the mean{' magnitude' * magnitudes} of {merged}; any NaN or Inf takes it over."
            )
        if self.size.slices > 1:
            remark += " --all shows each slice."
        remarks = wrap(styled(remark, FAINT), self.width) if remark else []
        return flow(parts, self.width, "   ") + remarks

    def page(self, slices: range, has_color: bool) -> Iterator[Line]:
        heat = measure_heat(self.display, slices, self.size)
        scale = _Scale.of(heat.means, self.cell, has_color)
        panels = [
            self._panel(heat, scale, number, slices[piece.start : piece.stop])
            for number, piece in enumerate(split_range(len(slices), self.size.slices))
        ]
        widest = max(width_of(line) for panel in panels for line in panel[:3])
        margins = ["", "", *map(str, self.row_labels[:: self.size.rows])]
        for shelf in split_range(len(panels), self._across(widest)):
            lines = [
                styled(f"{margin:>{self.margin - 1}} ", FAINT)
                + joined(styled(_PANEL_GAP), (pad_right(part, widest) for part in parts))
                for margin, *parts in zip(margins, *panels[shelf.start : shelf.stop], strict=True)
            ]
            yield from [[], *lines[0 if self.axes.lead else 1 :]]
        yield from [[], *self._legend(heat, scale)]


class HeatMap(Report):
    """Of a tensor that is not empty. It reads the values while it is rendered."""

    def __init__(self, display: Display, options: PrintOptions) -> None:
        self.display, self.options = display, options

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        yield from heading(self.display, width)
        panels = _Panels(self.display, width, self.options.all)
        for slices in split_range(self.display.axes.lengths.slices, _PANELS_OF_A_PAGE * panels.size.slices):
            yield from panels.page(slices, console.color_system is not None)
