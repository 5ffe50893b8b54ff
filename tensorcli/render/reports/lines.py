"""Renderables that lay out their own lines.

Rich's Table takes seconds for ten thousand rows, and its Text breaks lines inside an index. So listings,
grids and sentences are built as lines of Rich's segments. Text from a file must pass through `escape` first.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style

Line = list[Segment]
GAP = "  "
# A space that is not inside an index or a shape.
_BREAK = re.compile(r" (?![-\d, :]{0,30}[\])])")


def styled(text: str, style: Style | None = None) -> Line:
    return [Segment(text, style)] if text else []


def spaces(count: int) -> Line:
    return styled(" " * count)


def text_width(text: str) -> int:
    """The width of the text in terminal cells."""
    return len(text) if text.isascii() else cell_len(text)


def width_of(line: Line) -> int:
    return text_width("".join([segment.text for segment in line]))


def pad_right(line: Line, width: int) -> Line:
    return line + spaces(width - width_of(line))


def pad_left(line: Line, width: int) -> Line:
    return spaces(width - width_of(line)) + line


def clipped(line: Line, width: int) -> Line:
    if width_of(line) <= width:
        return line
    return Segment.adjust_line_length(line, max(0, width - 1)) + styled("…", line[-1].style)


def folded(line: Line, width: int) -> list[Line]:
    """Cut a line into lines of at most `width`, even inside a word."""
    length, width = width_of(line), max(1, width)
    return [line] if length <= width else list(Segment.divide(line, [*range(width, length, width), length]))


def restyled(line: Line, style: Style) -> Line:
    return list(Segment.apply_style(line, post_style=style))


def overlaid(line: Line, at: int, cover: Line) -> Line:
    """The line with its characters from column `at` on replaced."""
    before, _, *after = Segment.divide(line, [at, at + width_of(cover), width_of(line)])
    return before + cover + [segment for part in after for segment in part]


def joined(gap: Line, parts: Iterable[Line]) -> Line:
    return [segment for part in parts for segment in (*gap, *part)][len(gap) :]


def flow(
    parts: Iterable[Line], width: int, gap: str = GAP, first: Line | None = None, later: Line | None = None
) -> list[Line]:
    """The parts on as few lines as fit, after the indents `first` and `later`. No part is ever split."""
    lines: list[Line] = []
    for part in filter(None, parts):
        if lines and width_of(lines[-1]) + len(gap) + width_of(part) <= width:
            lines[-1] += styled(gap) + part
        else:
            lines.append(((later if lines else first) or []) + part)
    return lines


def wrap(line: Line, width: int, first: Line | None = None, later: Line | None = None) -> list[Line]:
    if width_of(whole := (first or []) + line) <= width:
        return [whole]
    words: list[Line] = [[]]
    for text, style, _ in line:
        start, *others = _BREAK.split(text)
        words[-1] += styled(start, style)
        words += [styled(other, style) for other in others]
    return flow(words, width, " ", first, later)


def _without_trailing_spaces(line: Line) -> Line:
    end = len(line)
    while end and not line[end - 1].text.strip(" "):
        end -= 1
    return line[: end - 1] + styled(line[end - 1].text.rstrip(" "), line[end - 1].style) if end else []


class Report(ABC):
    """A Rich renderable that is made line by line, for the width that it is given."""

    @abstractmethod
    def lines(self, console: Console, width: int) -> Iterable[Line]: ...

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self.lines(console, options.max_width):
            if console.color_system is None:
                # Join the segments, since Rich's time grows with their number.
                yield Segment("".join([segment.text for segment in line]).rstrip(" ") + "\n")
            else:
                yield from _without_trailing_spaces(line)
                yield Segment.line()
