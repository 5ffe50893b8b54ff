"""Array literals of NumPy, PyTorch, JSON and C. Their brackets give the shape, wherever the lines break."""

import re
from collections.abc import Callable, Iterator

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import MAX_AXES, Shape
from tensorcli.formats.text.batches import Batch
from tensorcli.formats.text.cells import is_plain, not_a_number, respelt
from tensorcli.formats.text.dialect import SPEAKS_OF_SHAPE, label_form
from tensorcli.formats.text.lines import Line, Page, left_out, quoted, without_comments

_BRACKET = re.compile(r"([\[\]{}])")
# What may come before a literal: "float x[2] =", "output:", "tensor(".
_OPENING = re.compile(r"\s*+(?P<label>[^=:{\"]{1,200}[=:]\s*+)?(?:[A-Za-z][\w.]{0,40}\()?(?=[\[{])")
# And after it: ";", or ", dtype=float32)".
_CLOSING = re.compile(r"[\s,;)]*+(?:(?:dtype|device|grad_fn|requires_grad|shape)=[^\[\]{}]*)?")
_MAY_BE_HEADING = re.compile(r"[\]}]$|^torch\.Size\(")
_EMPTY_CELL = re.compile(r",\s*,")
# NumPy pads the real part of a complex number: "1. +2.j".
_PADDED_COMPLEX = re.compile(r"(?<=[0-9.nf]) {1,40}(?=[-+][0-9.e+-]{0,40}(?:nan|inf)?j)")
_BATCH_VALUES = 1 << 16


def _cells(text: str) -> list[str]:
    if "j" in text:
        text = _PADDED_COMPLEX.sub("", text)
    cells = text.replace(",", " ").split()
    return [cell.strip('"') or cell for cell in cells] if '"' in text else cells


def _starts_a_literal(text: str) -> bool:
    if (opening := _OPENING.match(text)) is None:
        return False
    depth, parts = 0, _BRACKET.split(text[opening.end() : opening.end() + 1000])
    for bracket, after in zip(parts[1::2], parts[2::2], strict=True):
        depth += 1 if bracket in "[{" else -1
        if depth <= 0:
            # A log's "[12.5] started" is none.
            return len(text) > 1000 or _CLOSING.fullmatch(after) is not None
        if (cells := _cells(after)) and respelt(cells[0]) is None:
            return False
    return True


def literal_label(text: str) -> str | None:
    """The caption before the literal that a line starts, which may be empty. None if it starts none."""
    if ("[" not in text and "{" not in text) or not _starts_a_literal(text):
        return None
    opening = _OPENING.match(text)
    return (opening and opening["label"]) or ""


def literal_start(lines: list[Line]) -> int | None:
    """Which of the first lines opens the literal, if the numbers are in one."""
    start = None
    for at, line in enumerate(lines):
        if _starts_a_literal(line.text):
            start = at if start is None else start
            if line.text.startswith(("[", "{")) or not _MAY_BE_HEADING.search(line.text.rstrip()[-200:]):
                # Unlike "shape: [2, 3]", it cannot be a mere heading. What looks like one may be.
                return at if SPEAKS_OF_SHAPE.search(lines[start].text[:200]) else start
        elif (cells := _cells(line.text[:1000].replace(";", " "))) and all(
            map(is_plain, cells[:-1] or cells)
        ):
            return start if start is not None and _is_open(lines[start].text) else None
    return start


def _is_open(text: str) -> bool:
    return text.count("[") + text.count("{") > text.count("]") + text.count("}")


def _matlab_rows(number: int) -> TensorError:
    return TensorError(
        f"line {number} has rows within one pair of brackets, as in MATLAB",
        "Take the brackets away, and put each row on a line.",
    )


class LiteralParser:
    """Several literals, one after another, are the rows or slices of one tensor."""

    def __init__(self, pages: Callable[[], Iterator[Page]], start: Line, above: list[Line]) -> None:
        self._pages, self._start, self._above = pages, start, above
        self._restart()

    def _restart(self) -> None:
        # For each bracket that is open: its letter, its line, and how many items it has so far.
        self._brackets: list[tuple[str, int]] = []
        self._counts = [0]
        # For each depth: how many items a bracket has there, and the line of the first such.
        self._lengths: dict[int, tuple[int, int]] = {}
        # The depth at which the numbers are.
        self._rank: int | None = None
        self._label: str | None = None
        self._comments = 0
        # Whether the numbers go on to a new line within one "[", and whether commas separate them.
        self._is_wrapped = self._has_commas = False

    def batches(self) -> Iterator[Batch]:
        self._restart()
        words: list[str] = []
        for page in self._pages():
            for number, line in enumerate(page.lines, page.number):
                if number < self._start.number:
                    continue
                if (text := without_comments(line)) is None:
                    self._comments += 1
                    continue
                for part in _BRACKET.split(self._without_opening(number, text)):
                    words += self._part(number, part)
                    if len(words) >= _BATCH_VALUES:
                        yield Batch.of(words)
                        words = []
        if self._brackets:
            letter, number = self._brackets[-1]
            raise TensorError(f"the {letter} of line {number} is never closed", "Copy or write it again.")
        yield Batch.of(words)

    def _without_opening(self, number: int, text: str) -> str:
        if self._brackets or (opening := _OPENING.match(text)) is None:
            return text
        label = label_form(opening["label"] or "")
        if self._label not in (None, label):
            raise TensorError(
                f"line {number} starts another array than line {self._start.number}: {quoted(text.strip())}",
                "Keep one array in a file, or start the other's lines with #.",
            )
        self._label = label
        return text[opening.end() :]

    def _part(self, number: int, text: str) -> list[str]:
        """Takes a bracket, or what lies between two, and gives its numbers."""
        if text in ("[", "{"):
            self._open(number, text)
        elif text in ("]", "}"):
            self._close(number, text)
        elif not self._brackets:
            if not _CLOSING.fullmatch(text):
                raise TensorError(
                    f"line {number}: {quoted(text.strip())} is outside the brackets",
                    "Take it out, or start its line with #.",
                )
            # NumPy wraps a long row in the same way, but ends it with no semicolon.
            if ";" in text and self._is_wrapped and not self._has_commas:
                raise _matlab_rows(self._start.number)
        elif cells := _cells(text):
            return self._numbers(number, text, cells)
        return []

    def _numbers(self, number: int, text: str, cells: list[str]) -> list[str]:
        words = [cell if is_plain(cell) else respelt(cell) or "" for cell in cells]
        if "" in words:
            raise _matlab_rows(number) if ";" in text else not_a_number(number, cells[words.index("")])
        if _EMPTY_CELL.search(text):
            raise TensorError(f"line {number} has two commas with no value between", "Write nan there.")
        self._reach_numbers(number)
        self._counts[-1] += len(words)
        letter, opened = self._brackets[0]
        self._is_wrapped = self._rank == 1 and letter == "[" and opened < number
        self._has_commas |= "," in text
        return words

    def _reach_numbers(self, number: int) -> None:
        if self._rank not in (None, len(self._brackets)):
            raise self._uneven(number)
        self._rank = len(self._brackets)

    def _uneven(self, number: int) -> TensorError:
        return TensorError(
            f"line {number} nests its brackets unlike the values before it, which are {self._rank} deep",
            "Put every value at one depth.",
        )

    def _open(self, number: int, letter: str) -> None:
        if len(self._brackets) == self._rank:
            raise self._uneven(number)
        if len(self._brackets) == MAX_AXES:
            raise TensorError(f"line {number} nests brackets deeper than the limit of {MAX_AXES} axes")
        self._counts[-1] += 1
        self._brackets.append((letter, number))
        self._counts.append(0)

    def _close(self, number: int, letter: str) -> None:
        if not self._brackets or self._brackets[-1][0] + letter not in ("[]", "{}"):
            raise TensorError(f"line {number} has a {letter} that closes nothing", "Correct the brackets.")
        count, opened = self._counts[-1], self._brackets[-1][1]
        if not count and self._rank is None:
            self._reach_numbers(number)
        usual, first = self._lengths.setdefault(len(self._brackets), (count, opened))
        if count != usual:
            raise TensorError(
                f"line {opened} starts a list of {count}, and the first, on line {first}, has {usual}",
                "Give every row as many values; nan stands for a missing one.",
            )
        self._brackets.pop()
        self._counts.pop()

    def shape(self) -> Shape:
        shape = tuple(self._lengths[depth][0] for depth in sorted(self._lengths))
        return shape if self._counts[0] == 1 else (self._counts[0], *shape)

    def notes(self) -> list[str]:
        return left_out(self._above, self._comments)
