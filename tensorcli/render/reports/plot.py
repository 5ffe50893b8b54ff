"""`--plot`: lines of braille dots, two across and four down in each character."""

from collections.abc import Iterator, Sequence

import numpy as np
from rich.console import Console
from rich.style import Style

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import is_complex
from tensorcli.kernels.pooling import CellFlag
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.plot import Lines, lines_of
from tensorcli.render.reports.heading import axis_labels, heading
from tensorcli.render.reports.lines import GAP, Line, Report, flow, pad_left, spaces, styled, text_width, wrap
from tensorcli.render.reports.styles import BAD, FAINT
from tensorcli.render.words import escape

_HEIGHT, _HEIGHT_AMONG_MANY, _WIDEST, _MARGIN = 16, 6, 160, 12
_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
_COLORS = [
    Style(color=name) for name in ("cyan", "yellow", "green", "magenta", "blue", "red", "white", "color(208)")
]
_ODD = {CellFlag.NAN: "NaN or missing", CellFlag.POSINF: "+Inf", CellFlag.NEGINF: "-Inf"}


def _dots(low: HostArray, high: HostArray, places: HostArray, shape: tuple[int, int]) -> HostArray:
    """Each point is a stroke from `low` to `high`, counted in dots from the top, joined to its neighbours."""
    dots, known = np.zeros(shape, bool), np.flatnonzero(np.isfinite(low))
    for at in known:
        dots[round(high[at]) : round(low[at]) + 1, places[at]] = True
    for at in known[:-1][np.diff(known) == 1]:
        start = np.clip((low[at + 1] + high[at + 1]) / 2, high[at], low[at])
        end = np.clip(start, high[at + 1], low[at + 1])
        count = max(places[at + 1] - places[at], int(abs(end - start)) + 1) + 1
        path = np.linspace((start, places[at]), (end, places[at + 1]), count).round().astype(int)
        dots[path[:, 0], path[:, 1]] = True
    return dots


def _figures(low: float, high: float, count: int) -> list[str]:
    """The labels of the vertical axis from the top, with enough digits to tell them apart."""
    values = [high * (1 - share) + low * share for share in np.linspace(0, 1, count)]
    texts = ([f"{value:.{digits}g}" for value in values] for digits in range(4, 18))
    return next(
        (each for each in texts if len(set(each)) == len(set(values))), [str(value) for value in values]
    )


class _Canvas:
    def __init__(self, lines: Lines, room: int, height: int) -> None:
        self.lines, self.room, self.height, map_summary = lines, room, height, lines.pooled.map_summary
        self.low, self.high = (
            (float(map_summary.low), float(map_summary.high))
            if map_summary.low <= map_summary.high
            else (0.0, 0.0)
        )
        self.places = np.linspace(0, 2 * room - 1, lines.pooled.low.shape[-1]).round().astype(int)
        self.figures = (
            _figures(self.low, self.high, height) if self.low < self.high else [f"{self.low:.6g}"] * height
        )

    def _depths(self, values: HostArray) -> HostArray:
        # Halves, so that the span of the largest floats does not overflow.
        span = self.high / 2 - self.low / 2
        shares = (self.high / 2 - values / 2) / span if span else values * 0 + 0.5
        return np.asarray(shares * (4 * self.height - 1))

    def rows(self, numbers: Sequence[int]) -> Iterator[Line]:
        """Draw these lines in one frame. Where they cross, a character has the later line's colour."""
        shape, pooled = (self.height, self.room), self.lines.pooled
        bits, owners = np.zeros(shape, int), np.zeros(shape, int)
        for number in numbers:
            low, high = (self._depths(side[0, number].astype(float)) for side in (pooled.low, pooled.high))
            dots = _dots(low, high, self.places, (4 * self.height, 2 * self.room))
            own = np.einsum("ywxv,wv->yx", dots.reshape(self.height, 4, self.room, 2), _DOTS)
            bits, owners = bits | own, np.where(own > 0, number, owners)
        for y, figure in enumerate(self.figures):
            is_marked = y % 5 == 0 if self.low < self.high else y == self.height // 2
            label = pad_left(styled(figure if is_marked else "", FAINT), self.margin - 2)
            cells = (
                styled(chr(0x2800 + bit) if bit else " ", _COLORS[owner])
                for bit, owner in zip(bits[y], owners[y], strict=True)
            )
            yield (
                label + styled(" ┤" if is_marked else " │", FAINT) + [part for cell in cells for part in cell]
            )

    @property
    def margin(self) -> int:
        return 2 + max(map(len, self.figures[::5]))

    def base(self, numbers: Sequence[int]) -> Iterator[Line]:
        """The axis, with a cross where a value is not finite, and its labels."""
        lines, marks = self.lines, self.lines.pooled.marks[0, list(numbers)].any(axis=0)
        points = np.unique(np.linspace(0, len(self.places) - 1, self.room).round().astype(int))
        labels, text, ticks = (
            axis_labels(lines.display, lines.axis, (points * lines.step).tolist()),
            "",
            set(),
        )
        for x, label in zip(self.places[points] // 2, labels, strict=True):
            if (not text or x >= text_width(text) + 3 * len(GAP)) and x + text_width(label) <= self.room:
                text += " " * (x - text_width(text)) + label
                ticks.add(x)
        odd = set(self.places[marks] // 2)
        axis = (
            styled("×", BAD) if x in odd else styled("┬" if x in ticks else "─", FAINT)
            for x in range(self.room)
        )
        yield spaces(self.margin - 1) + styled("└", FAINT) + [part for cell in axis for part in cell]
        yield spaces(self.margin) + styled(text, FAINT)


class Plot(Report):
    """A line plot, which reads the values while it is rendered.

    Without colour, each line has its own frame.
    """

    def __init__(self, display: Display) -> None:
        self.display = display

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        room = max(10, min(width, _WIDEST) - _MARGIN)
        lines = lines_of(self.display, 2 * room)
        names, count = list(map(escape, lines.names)), max(1, len(lines.names))
        is_apart = count > 1 and console.color_system is None
        canvas = _Canvas(lines, room, _HEIGHT_AMONG_MANY if is_apart else _HEIGHT)
        yield from heading(self.display, width)
        for numbers in [[number] for number in range(count)] if is_apart else [list(range(count))]:
            yield from [[], styled(names[numbers[0]])] if is_apart else [[]]
            yield from canvas.rows(numbers)
            yield from canvas.base(numbers)
        legend = (
            []
            if is_apart
            else [styled("━ ", color) + styled(name) for name, color in zip(names, _COLORS, strict=False)]
        )
        odd = [
            f"{total:,} {_ODD[mark]}"
            for mark, total in lines.pooled.map_summary.marks.items()
            if mark in _ODD
        ]
        yield from flow([*legend, styled("× ", BAD) + styled(", ".join(odd)) if odd else []], width, GAP * 2)
        remarks = (
            [f"A dot's column spans the least to the greatest of {lines.step:,} values."]
            if lines.step > 1
            else []
        )
        remarks += ["The values are magnitudes."] if is_complex(self.display.values.dtype) else []
        yield from wrap(styled(" ".join(remarks), FAINT), width) if remarks else ()
