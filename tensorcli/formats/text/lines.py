"""A text file as numbered lines, a few at a time."""

import io
import re
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.storage.source import ByteSource

LONGEST_LINE = 64 << 20
_PAGE_LETTERS = 1 << 18
# Boards also print \n\r, and a serial driver makes \r\r\n of \r\n. Neither holds a blank line.
_LINE_END = re.compile(r"\r{0,2}\n\r{0,2}|\r")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# What Arduino's serial monitor and kernel logs put before each line.
_TIME_STAMP = re.compile(r"[0-9:.]{8,15} ->(?: |$)|\[ *[0-9]+[0-9:]*\.[0-9]+\] (?![\[,])")
_LEVEL = r"(?:INFO|DEBUG|TRACE|WARN(?:ING)?|ERROR)"
# The same of terminal programs, Zephyr, ESP-IDF and Python's logging; and the row numbers of R's matrices.
_LOG_PREFIX = re.compile(
    rf"\[(?:\d{{4}}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d[\d.,]*\] (?:<\w+> [\w.]+: |\[?{_LEVEL}\]?:? )?"
    rf"|[IWEDV] \(\d+\) [\w.-]+: |{_LEVEL}:[\w.]+:|\[{_LEVEL}\] "
    rf"|\d{{4}}-\d\d-\d\d[ T][\d:.,]+ (?:- )?\[?{_LEVEL}\]?:? (?:- )?| *\[\d+,\] | *\[,1\](?: +\[,\d+\])* *$",
    re.IGNORECASE,
)
_OPEN_CELL = re.compile(r'(?:^|[,;|\t])"(?:[^"]|"")*+$')
_MOST_LINES_OF_A_CELL = 100
# Stands for a line that a quoted cell has taken in, so that later lines keep their numbers.
CONTINUED = "#\0"
# What a spreadsheet leaves in a cell that failed, or was too narrow, is no comment: #DIV/0!, #N/A, ####.
is_comment = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?]|#*[,;\t])|//|%)").match
# Quoted cells are matched too, so that nothing in them is taken for a comment.
_COMMENT_WITHIN = re.compile(r"\"[^\"]*\"|/\*(?:(?!/\*).)*?\*/|(?<=[0-9.,;\[\]{}fn])\s{0,100}(?://|#\s).*")
# In a table those marks may be part of a label, so a comment must follow a cell that is a number.
_COMMENT_AFTER_CELLS = re.compile(
    r"\"[^\"]*\"|((?:^[-+\d.eE ]*|[,;\t] *[-+]?[\d.][-+\d.eE]*)(?<=[\d. ])[,;]?)\s{0,100}(?://|#\s).*"
)


class Line(NamedTuple):
    number: int
    text: str


class Page(NamedTuple):
    """Whole lines."""

    # That of the first, from 1.
    number: int
    text: str
    lines: list[str]

    def between(self, start: int, stop: int) -> "Page":
        if start <= self.number and stop >= self.number + len(self.lines):
            return self
        lines = self.lines[max(0, start - self.number) : max(0, stop - self.number)]
        return Page(max(start, self.number), "\n".join(lines), lines)


def line_limit(memory: int) -> int:
    """The longest line allowed. A line is parsed whole, at up to 32 bytes for each character."""
    return min(LONGEST_LINE, max(1 << 20, memory // 32))


def _join_quoted_cells(lines: list[str]) -> None:
    """A spreadsheet quotes a cell that has a line break."""
    for at, line in enumerate(lines):
        if line.count('"') % 2 and _OPEN_CELL.search(line):
            following = range(at + 1, min(len(lines), at + _MOST_LINES_OF_A_CELL))
            if last := next((each for each in following if lines[each].count('"') % 2), None):
                lines[at : last + 1] = ["\n".join(lines[at : last + 1]), *[CONTINUED] * (last - at)]


class PagedText:
    """A text file in pages. It remembers where each starts, to find a block of a long log at once."""

    def __init__(self, source: ByteSource, limit: int, is_tabular: bool) -> None:
        self._source, self._limit, self.is_tabular = source, limit, is_tabular
        # For each page: its first line's number, its place in the stream, and the character before it.
        self._starts = [(1, 0, "\n")]
        self._last_page = Page(0, "", [])

    def pages(self, start: int = 1, stop: int = sys.maxsize) -> Iterator[Page]:
        """Those of the lines from `start` up to `stop`."""
        page = self._last_page
        if page.number <= start and stop <= page.number + len(page.lines):
            yield page.between(start, stop)
            return
        for page in self._pages_from(bisect_right(self._starts, start, key=lambda each: each[0]) - 1):
            self._last_page = page
            if page.number + len(page.lines) > start:
                yield page.between(start, stop)
            if page.number + len(page.lines) >= stop:
                break

    def _rest_of_row(self, stream: io.TextIOWrapper, text: str) -> str:
        text += stream.readline(self._limit + 1)
        is_open = self.is_tabular and '"' in text and text.count('"') % 2
        for _ in range(_MOST_LINES_OF_A_CELL if is_open else 0):
            text += (line := stream.readline(_PAGE_LETTERS + 1000))
            if line.count('"') % 2 or not line.endswith(("\n", "\r")):
                return text if line.endswith(("\n", "\r")) else text + stream.readline(self._limit + 1)
        return text

    def _pages_from(self, at: int) -> Iterator[Page]:
        (number, place, last), limit = self._starts[at], self._limit
        # A byte that is not UTF-8 shows as its code, so that different labels stay different.
        with io.TextIOWrapper(self._source.stream(), "utf-8-sig", "backslashreplace", newline="") as stream:
            if place:
                stream.seek(place)
            while text := stream.read(_PAGE_LETTERS):
                interrupts.checkpoint()
                text = self._rest_of_row(stream, text)
                before, last = last, text[-1]
                if before == "\r" or "\r" in text:
                    # The page before may have stopped within a line end, so its last letter is seen again.
                    text = _LINE_END.sub("\n", before + text)[1:]
                if not text:
                    continue
                text = text.removesuffix("\n")
                lines = text.split("\n")
                if len(lines[-1]) > limit:
                    raise TensorError(
                        f"line {number + len(lines) - 1} is longer than the limit of {limit:,} characters",
                        "Break it into rows" + (", or raise --memory." if limit < LONGEST_LINE else "."),
                    )
                if self.is_tabular and '"' in text:
                    _join_quoted_cells(lines)
                    text = "\n".join(lines)
                page, number = Page(number, text, lines), number + len(lines)
                if not self.is_tabular and number > self._starts[-1][0]:
                    self._starts.append((number, stream.tell(), last))
                yield page


def without_comments(line: str, is_tabular: bool = False) -> str | None:
    """A line without comments, colour codes or time stamps. None if it is nothing but a comment."""
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if stamp := _TIME_STAMP.match(line) or (not is_tabular and _LOG_PREFIX.match(line)):
        line = line[stamp.end() :]
    if is_comment(line):
        return None
    if "/" not in line and "#" not in line:
        return line
    if is_tabular:
        return _COMMENT_AFTER_CELLS.sub(lambda match: match[1] or match[0], line)
    line = _COMMENT_WITHIN.sub(lambda match: match[0] if match[0].startswith('"') else " ", line)
    return line if line.strip() else None


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:39]}…")


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def left_out(lines: Sequence[Line], comments: int = 0, empty_rows: int = 0) -> list[str]:
    """Give one note for all the lines that were skipped."""
    parts = []
    if lines:
        parts.append(f"line {lines[-1].number} ({quoted(lines[-1].text.strip())})")
    if len(lines) > 1:
        parts.append("the words above it")
    if comments:
        parts.append(_counted(comments, "comment line"))
    if empty_rows:
        parts.append(f"{_counted(empty_rows, 'empty row')} at the end")
    return [f"left out {', and '.join(parts)}"] if parts else []
