"""A text file as numbered lines, a few at a time."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.storage.source import ByteSource

LONGEST_LINE = 64 << 20
_PAGE_LETTERS = 1 << 18
# Boards also print \n\r, and a serial driver makes \r\r\n of \r\n. Neither holds a blank line.
_LINE_END = re.compile(r"\r{0,2}\n\r{0,2}|\r")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# What a spreadsheet leaves in a cell that failed, or was too narrow, is no comment: #DIV/0!, #N/A, ####.
_COMMENT_LINE = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])|//|%)")
_COMMENT_WITHIN = re.compile(r"/\*(?:(?!/\*).)*?\*/|(?<=[0-9.,;\[\]{}fn])\s{0,100}(?://|#\s).*")


class Page(NamedTuple):
    """Whole lines."""

    # That of the first, from 1.
    number: int
    text: str
    lines: list[str]


def line_limit(memory: int) -> int:
    """A line is parsed whole, at a cost of up to 32 bytes for each character."""
    return min(LONGEST_LINE, max(1 << 20, memory // 32))


def pages(source: ByteSource, limit: int) -> Iterator[Page]:
    number, last = 1, "\n"
    # Numbers are ASCII. A label in another encoding does no harm, since labels are left out.
    with io.TextIOWrapper(source.stream(), encoding="utf-8-sig", errors="replace", newline="") as stream:
        while text := stream.read(_PAGE_LETTERS):
            interrupts.checkpoint()
            # The page before may have stopped within a line end, so its last character is looked at again.
            text = last + text + stream.readline(limit + 1)
            text, last = (_LINE_END.sub("\n", text) if "\r" in text else text)[1:], text[-1]
            if not text:
                continue
            text = text.removesuffix("\n")
            lines = text.split("\n")
            if len(lines[-1]) > limit:
                raise TensorError(
                    f"line {number + len(lines) - 1} is longer than the limit of {limit:,} characters",
                    "Break it into rows" + (", or raise --memory." if limit < LONGEST_LINE else "."),
                )
            yield Page(number, text, lines)
            number += len(lines)


def without_comments(line: str) -> str | None:
    """None if the line is nothing but a comment. A terminal's colours go too."""
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if _COMMENT_LINE.match(line):
        return None
    if "/" not in line and "#" not in line:
        return line
    line = _COMMENT_WITHIN.sub(" ", line)
    return line if line.strip() else None


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:39]}…")
