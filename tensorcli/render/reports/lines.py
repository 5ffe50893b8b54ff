"""Laying out lines that may be painted. Rich's tables take too long for thousands of rows."""

import re
from collections.abc import Iterable, Sequence

from tensorcli.core.layout import Layout
from tensorcli.render.terminal import width_of

GAP = "  "
# The width of a file or a pipe, where a report keeps each item on one line for grep.
UNLIMITED = 1 << 16
# A space that is not inside an index or a shape.
_BREAK = re.compile(r" (?![-\d, :]{0,30}[\])])")


def pad_right(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def pad_left(text: str, width: int) -> str:
    return " " * (width - width_of(text)) + text


def flow(parts: Iterable[str], width: int, gap: str = GAP, first: str = "", later: str = "") -> list[str]:
    """The parts on as few lines as fit, after the indents `first` and `later`. No part is ever split."""
    lines: list[str] = []
    for part in filter(None, parts):
        if lines and width_of(lines[-1]) + len(gap) + width_of(part) <= width:
            lines[-1] += gap + part
        else:
            lines.append((later if lines else first) + part)
    return lines


def wrap(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    if width_of(first + text) <= width:
        return [first + text]
    return flow(_BREAK.split(text), width, " ", first, later)


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """A small table; `sides` has a "<" or ">" for each column."""
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    pads = [pad_left if side == ">" else pad_right for side in sides]
    return [
        GAP.join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows
    ]


def layout_phrases(layout: Layout) -> list[str]:
    """The parts of a layout, spelt as their options take them."""
    phrases = []
    for name, part in layout.parts().items():
        if name == "padding":
            part = ",".join(map(str, part))
        elif name == "valid":
            part = ",".join(f"{start}:{stop}" for start, stop in part)
        phrases.append(f"{name.replace('_', '-')} {part}")
    return phrases
