"""One slice as a grid: numbered rows and columns, with the decimal points in line."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rich.segment import Segment
from rich.style import Style

from tensorcli.core.backend import HostArray
from tensorcli.core.border import Zone
from tensorcli.core.dtypes import DType, is_inexact, is_number
from tensorcli.render.options import PrintOptions
from tensorcli.render.reports.lines import GAP, Line, joined, spaces, styled, text_width, width_of
from tensorcli.render.reports.styles import BAD, FAINT, WARN
from tensorcli.render.words import speller

# What stands left of the decimal point; of "nan" and "inf", the first letter.
_WHOLE_PART = re.compile(r"-?(?:\d+|[ni])")
_NUMERIC_HEADER = re.compile(r"([-+]?\d+)((?:\.\d+)?(?:e[-+]\d+)?)")


class Highlight(NamedTuple):
    """How a kind of value stands out, with colour and without."""

    before: str
    after: str
    style: Style | None
    meaning: str

    @property
    def legend(self) -> Line:
        return styled(f"{self.before}x{self.after}", self.style) + styled(f" {self.meaning}")


_PADDING = Highlight("(", ")", FAINT, "padding")
_INVALID = Highlight("", "?", WARN, "outside the valid region")
_NONFINITE = Highlight("*", "*", BAD, "NaN or infinite")
_CUT = Highlight("", "…", None, "cut short, whole with --all")
FAILING = Highlight(">", "<", BAD, "fails")
_MARKS = (FAILING, _PADDING, _INVALID, _NONFINITE, _CUT)
_ZONE_MARKS = {Zone.PADDING: _PADDING, Zone.INVALID: _INVALID}


class Cell(NamedTuple):
    """A value's text, split at the decimal point or whatever else lines up in a column."""

    left: str
    right: str = ""
    marks: tuple[Highlight, ...] = ()

    def marked(self, mark: Highlight) -> "Cell":
        return Cell(mark.before + self.left, self.right + mark.after, (*self.marks, mark))


class CellMaker:
    def __init__(self, dtype: DType, options: PrintOptions, *, border_only: bool, longest: int) -> None:
        self.spell = speller(dtype, options.precision, bits=options.hex, quoted=True)
        self.has_points = is_number(dtype) and not options.hex
        self.longest = None if options.all or is_number(dtype) else longest
        self.border_only = border_only

    def _cell(self, text: str, finite: bool, zone: Zone) -> Cell:
        if self.border_only and zone != Zone.PADDING:
            return Cell("·")
        split = found.end() if self.has_points and (found := _WHOLE_PART.match(text)) else 0
        cell = Cell(text[:split], text[split:])
        if self.longest is not None and text_width(text) > self.longest:
            cell = Cell("", text[: self.longest * len(text) // text_width(text) - 1]).marked(_CUT)
        if not finite:
            cell = cell.marked(_NONFINITE)
        return cell if zone == Zone.VALID or self.border_only else cell.marked(_ZONE_MARKS[zone])

    def cells(self, values: HostArray, zones: HostArray | None) -> HostArray:
        """An array of `Cell` with the shape of the values."""
        flat = values.reshape(-1)
        with np.errstate(all="ignore"):
            finite = np.isfinite(flat).tolist() if is_inexact(flat.dtype) else [True] * flat.size
        kinds = [Zone.VALID] * flat.size if zones is None else zones.reshape(-1).tolist()
        return np.fromiter(map(self._cell, self.spell(flat), finite, kinds), object).reshape(values.shape)


class Column(NamedTuple):
    """A header and a line for each row, all `width` wide."""

    width: int
    header: Line
    lines: list[Line]
    marks: frozenset[Highlight] = frozenset()


def _channel_lines(header: str, cells: Sequence[Cell]) -> list[Line]:
    # A number lines up with the numbers below it. Any other header starts where the column does.
    number = _NUMERIC_HEADER.fullmatch(header) if any(cell.left for cell in cells) else None
    head = Cell(number[1], number[2]) if number else Cell("", header)
    left = max(len(cell.left) for cell in (head, *cells))
    if not number:
        head = Cell(header[:left].ljust(left), header[left:])
    right = max(text_width(cell.left + cell.right) - len(cell.left) for cell in (head, *cells))
    lines = []
    for at, cell in enumerate((head, *cells)):
        style = BAD if _NONFINITE in cell.marks else cell.marks[-1].style if cell.marks else None
        text = cell.left.rjust(left) + cell.right
        lines.append([Segment(text + " " * (left + right - text_width(text)), style if at else FAINT)])
    return lines


def make_column(header: str, cells: HostArray) -> Column:
    """Make a column from cells that are indexed by row and channel."""
    channels = [_channel_lines("" if at else header, cells[:, at].tolist()) for at in range(cells.shape[1])]
    head, *lines = (
        channels[0] if len(channels) == 1 else (joined(spaces(1), row) for row in zip(*channels, strict=True))
    )
    marks = frozenset(mark for cell in cells.flat for mark in cell.marks)
    return Column(width_of(head), head, lines, marks)


def gap_column(rows: int) -> Column:
    dots = styled("…", FAINT)
    return Column(1, dots, [dots] * rows)


def legend(marks: set[Highlight]) -> list[Line]:
    return [mark.legend for mark in _MARKS if mark in marks]


class Frame:
    """The row numbers, and the room that they leave for columns."""

    def __init__(self, labels: Sequence[str], channels: int, width: int) -> None:
        self.margin = max(map(text_width, labels))
        self.labels = labels
        self.rule = " │ " if self.margin else "  "
        self.gap = styled(" │ ", FAINT) if channels > 1 else styled(GAP)
        self.room = width - self.margin - len(self.rule)

    def fits(self, columns: Sequence[Column]) -> bool:
        return sum(column.width for column in columns) + width_of(self.gap) * (len(columns) - 1) <= self.room

    def bands(self, columns: Sequence[Column]) -> Iterator[list[Column]]:
        band: list[Column] = []
        for column in columns:
            if band and not self.fits([*band, column]):
                yield band
                band = []
            band.append(column)
        yield band

    def header(self, columns: Sequence[Column]) -> Line:
        headers = joined(spaces(width_of(self.gap)), (column.header for column in columns))
        return spaces(self.margin + len(self.rule)) + headers

    def row(self, columns: Sequence[Column], label: int, line: int) -> Line:
        text = self.labels[label]
        start = styled(" " * (self.margin - text_width(text)) + text + self.rule, FAINT)
        return start + joined(self.gap, [column.lines[line] for column in columns])

    def row_gap(self) -> Line:
        return styled("⋮".rjust(self.margin) + self.rule, FAINT)
