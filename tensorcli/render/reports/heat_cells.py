"""The cells of a heat map as characters, and their legend: half blocks in colour, or shades without."""

from functools import lru_cache
from itertools import groupby

import numpy as np
from rich.color import Color
from rich.console import Console
from rich.segment import Segment
from rich.style import Style

from tensorcli.core.backend import HostArray
from tensorcli.kernels import palettes
from tensorcli.kernels.color_scale import MARK_COLORS, ColorScale
from tensorcli.kernels.palettes import BLANK, LEVELS
from tensorcli.kernels.pooling import NONFINITE, CellFlag, MapSummary
from tensorcli.render.reports.lines import Line, flow, styled
from tensorcli.render.reports.styles import FAINT
from tensorcli.render.words import word

_SHADES = "·░▒▓█"
_NEGATIVE_SHADES = "·~oO@"
_LETTERS = {
    palettes.NAN: "N",
    palettes.POSINF: "+",
    palettes.NEGINF: "-",
    palettes.BOTH_INFINITIES: "±",
    palettes.INVALID: "?",
    palettes.PADDING: "/",
    BLANK: " ",
}
_MEANINGS = {
    CellFlag.NAN: "NaN",
    CellFlag.POSINF: "+Inf",
    CellFlag.NEGINF: "-Inf",
    CellFlag.INVALID: "outside the valid region",
    CellFlag.PADDING: "padding",
}
_ON_ALARM, _ON_GREY = Style.parse("bold color(231)"), Style.parse("color(250)")
_MIDDLE = LEVELS // 2
# The characters of the legend's bar.
_BAR = 24


def rows_per_line(console: Console) -> int:
    return 1 if console.color_system is None else 2


def _shade(entry: int, diverges: bool) -> str:
    if entry >= LEVELS:
        return _LETTERS[entry]
    if not diverges:
        return _SHADES[entry * len(_SHADES) // LEVELS]
    shades = _NEGATIVE_SHADES if entry < _MIDDLE else _SHADES
    return shades[round(abs(entry - _MIDDLE) / _MIDDLE * (len(shades) - 1))]


@lru_cache(1 << 14)
def _character(upper: int, lower: int, diverges: bool, is_true_color: bool) -> tuple[str, Style | None]:
    def color(entry: int) -> Color:
        if is_true_color:
            return Color.from_rgb(*palettes.palette(diverges)[entry].tolist())
        return Color.from_ansi(palettes.terminal_palette(diverges)[entry])

    if upper == lower == BLANK:
        return " ", None
    if upper == lower >= LEVELS:
        ink = _ON_GREY if upper in (palettes.INVALID, palettes.PADDING) else _ON_ALARM
        return _LETTERS[upper], ink + Style(bgcolor=color(upper))
    if upper == BLANK:
        return "▄", Style(color=color(lower))
    return "▀", Style(color=color(upper), bgcolor=None if lower == BLANK else color(lower))


class Painter:
    """Draws with one scale, in the colours that a console has. A cell is `cell_width` characters wide."""

    def __init__(self, console: Console, scale: ColorScale, cell_width: int = 1) -> None:
        self.scale, self.cell_width, self.system = scale, cell_width, console.color_system

    def _line(self, upper: list[int], lower: list[int], repeat: int) -> Line:
        if self.system is None:
            return styled("".join(_shade(entry, self.scale.diverges) * repeat for entry in upper))
        line = []
        for pair, run in groupby(zip(upper, lower, strict=True)):
            letter, style = _character(*pair, self.scale.diverges, self.system == "truecolor")
            line.append(Segment(letter * repeat * len(list(run)), style))
        return line

    def lines(self, colors: HostArray) -> list[Line]:
        """One panel of `ColorScale.colors`, with `rows_per_line` rows on each line."""
        rows = colors.tolist()
        if self.system is None:
            return [self._line(row, row, self.cell_width) for row in rows]
        rows.append([BLANK] * colors.shape[1])
        return [self._line(*pair, self.cell_width) for pair in zip(rows[::2], rows[1::2], strict=False)]

    def swatch(self, entry: int) -> Line:
        return self._line([entry], [entry], self.cell_width if self.system is None else 2)

    def _bar(self, first: int, last: int) -> Line:
        if self.system is None:
            shades = dict.fromkeys(_shade(level, self.scale.diverges) for level in range(first, last + 1))
            return styled("".join(shade * self.cell_width for shade in shades))
        levels = np.rint(np.linspace(first, last, 2 + (_BAR - 2) * (last - first) // LEVELS)).astype(int)
        return self._line(levels.tolist(), levels.tolist(), 1)

    def _ramp(self, map_summary: MapSummary) -> Line:
        scale, (low, high, _) = self.scale, self.scale.spacing
        digits = next((count for count in (4, 6, 9) if word(low, count) != word(high, count)), 17)
        left = f"{'≤ ' if map_summary.low < low else ''}{word(low, digits if low < high else None)}"
        right = f"{'≥ ' if map_summary.high > high else ''}{word(high, digits)}"
        first, last = scale.levels(np.array([low, high])).tolist()
        if low == high:
            return [] if scale.zero_apart and not low else self.swatch(first) + styled(f" {left}")
        if not (scale.diverges and low <= 0 <= high):
            return styled(f"{left} ") + self._bar(first, last) + styled(f" {right}")
        below, above = scale.levels(np.nextafter(0.0, np.array([-1.0, 1.0]))).tolist()
        negative = styled(f"{left} ") + self._bar(first, below) + styled(" ") if low else []
        positive = styled(" ") + self._bar(above, last) + styled(f" {right}") if high else []
        return negative + styled("0") + positive

    def legend(self, map_summary: MapSummary, width: int, zero_means: str = "") -> list[Line]:
        parts = [self._ramp(map_summary)] if map_summary.low <= map_summary.high else []
        if parts and (floor := self.scale.spacing.floor) is not None:
            holds_zero = self.scale.spacing.low <= 0 <= self.scale.spacing.high
            parts.append(styled(f"log scale from {word(floor, 4)}" if holds_zero else "log scale", FAINT))
        if zero_means:
            parts.append(self.swatch(_MIDDLE) + styled(f" {zero_means}"))
        for mark, count in map_summary.marks.items():
            number = f"{count:,} " if mark in NONFINITE else ""
            parts.append(self.swatch(MARK_COLORS[mark]) + styled(f" {number}{_MEANINGS[mark]}"))
        if CellFlag.POSINF in map_summary.marks and CellFlag.NEGINF in map_summary.marks:
            parts.append(self.swatch(palettes.BOTH_INFINITIES) + styled(" both"))
        return flow(parts, width, "   ")
