"""Cutting a log into its blocks of numbers, and naming each by its caption."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tensorcli.core.errors import TensorError
from tensorcli.formats.text.cells import (
    are_hex_words,
    is_bare_hex,
    is_plain,
    looks_numeric,
    not_a_number,
    respelt,
)
from tensorcli.formats.text.dialect import CAPTION, SPEAKS_OF_SHAPE, label_form
from tensorcli.formats.text.indexed import IndexedParser, assignments, unread_assignment
from tensorcli.formats.text.lines import Line, Page, without_comments
from tensorcli.formats.text.literals import literal_label

_CELL = re.compile(r'[^\s,;"]+')
_NUMERIC_LETTERS = b"0123456789+-.eE,; \t\n"
# What stands for values that are left out, or goes on with an array that MATLAB shows in parts.
_BREAKS_AN_ARRAY = re.compile(
    r"\s*(\.\.\.$|…|⋮|Columns?(?= \d+( through \d+| and \d+)?:?$)|\w+\(:,:,[0-9,]+\))"
)
_MORE_COLUMNS = re.compile(r" *\[,\d+\]( |$)")
_DECLARED_NAME = re.compile(r"(\w+)\s*(?:\[\w*\])+\s*=")
_SHAPE_AT_END = re.compile(r"\s*[(\[][\d\s,x×\][]+[)\]]$")
# What is left of a caption that only numbers a block's rows, and so is no name for the block.
_NAMES_THE_ROWS = re.compile(r"^\W*(rows?|lines?|r|i|t|step|epoch|iter\w*|sample)?\W*$", re.IGNORECASE)
# More captions in a row than this, which differ only in a number, count the rows of one tensor.
_MOST_NUMBERED_NAMES = 1000
_LINES_ABOVE = 20
_CELLS_JUDGED = 1000


def _without_numbers(caption: str) -> str:
    return re.sub(r"\s*(0x[0-9a-fA-F]+|\+?[0-9]+)", "", caption)


def _counts_rows(caption: str) -> bool:
    """Whether a caption numbers rows, as `row 3:`, `y[3] =` and addresses do. `layer 3:` names a tensor."""
    return bool(_NAMES_THE_ROWS.search(_without_numbers(caption)) or re.search(r"0x|\[ *\d", caption))


@dataclass
class Block:
    kind: Literal["rows", "captioned", "labelled", "literal", "indexed"]
    # Its first line, and the one after its last.
    start: int
    stop: int
    # The nearest lines of words before it.
    above: list[Line]
    # The caption of its first line, if that has one; and how many values its last line has.
    caption: str = ""
    width: int = 0
    lines: int = 1
    first: Line | None = None
    parser: IndexedParser | None = None

    @property
    def is_sure(self) -> bool:
        """Whether it is certainly a block of its own, and not some rows of a table with labels."""
        if self.kind == "captioned":
            return self.width > 1 or (self.lines > 1 and "0" in label_form(self.caption))
        return self.kind != "labelled"

    @property
    def name(self) -> str:
        captions = [line.text for line in self.above[-3:] if line.text.rstrip().endswith((":", "="))]
        stem = _without_numbers(self.caption)
        if self.caption and not (self.kind == "captioned" and self.lines > 1):
            text = self.caption
        elif not captions and _NAMES_THE_ROWS.search(stem) is None:
            text = stem
        else:
            others = [line.text for line in self.above if any(map(str.isalpha, line.text))]
            named = [text for text in others if not SPEAKS_OF_SHAPE.search(text)]
            text = (captions or named or others or [""])[-1]
        if declared := _DECLARED_NAME.search(text[:300]):
            return declared[1]
        text = _SHAPE_AT_END.sub("", text[:200].strip(" \t:=-*<>.,;\"'"))
        return " ".join(text.replace("/", "_").split()).strip("[]")


def _is_number(cell: str) -> bool:
    return bool(is_plain(cell) or respelt(cell))


@dataclass
class Log:
    """Takes the lines of a file in their order."""

    memory: int
    blocks: list[Block] = field(default_factory=list)
    # The last few lines of words since the last block.
    last_words: deque[Line] = field(default_factory=lambda: deque(maxlen=_LINES_ABOVE))
    _open: Block | None = None
    _depth: int = 0
    # How many blocks in a row have had captions that differ only in a number.
    _numbered: int = 0
    # For a name with indexes, a line whose value is no number. It is a fault if the name has numbers too.
    _unread: dict[str, TensorError] = field(default_factory=dict)
    _indexed: dict[str, IndexedParser] = field(default_factory=dict)

    def read(self, pages: Iterable[Page]) -> "Log":
        for page in pages:
            is_in_rows = self._open is not None and self._open.kind == "rows"
            if is_in_rows and page.text.isascii() and _holds_only_rows(page.text):
                assert self._open is not None
                self._open.stop = page.number + len(page.lines)
                continue
            for number, line in enumerate(page.lines, page.number):
                if (text := without_comments(line)) is not None and text.strip():
                    self._take(Line(number, text))
        self._close(None)
        for name in self._indexed:
            if name in self._unread:
                raise self._unread[name]
        return self

    def _close(self, following: Line | None) -> None:
        """A lone line such as `cycles = 9` is words. One just above some rows is judged with those."""
        block, self._open = self._open, None
        if block is None or block.lines > 1 or block.first is None or block.kind in ("rows", "indexed"):
            return
        is_heading = following is not None and following.number == block.stop and block.kind != "literal"
        is_slight = block.kind == "labelled" or (block.kind == "captioned" and block.width == 1)
        if is_heading or is_slight or _gives_a_shape(block):
            self.blocks.pop()
            self.last_words.extend(block.above)
            self._words(block.first)

    def _words(self, line: Line) -> None:
        match = _BREAKS_AN_ARRAY.match(line.text.rstrip())
        # Before any numbers, dots only show that a program is at work.
        if match and (self._open or match[1][0].isalnum()):
            raise not_a_number(line.number, match[1])
        self._close(None)
        self.last_words.append(line)

    def _goes_on(self, block: Block, new: Block) -> bool:
        is_named = not _counts_rows(new.caption) and (
            new.kind == "literal" or max(block.width, new.width) > 1
        )
        return block.caption == new.caption or not is_named or self._numbered > _MOST_NUMBERED_NAMES

    def _joined(self, count: int) -> Block:
        """The last blocks as one."""
        first, *others = self.blocks[-count:]
        self.blocks[-count:], first.lines, self._numbered = [first], first.lines + len(others), count
        return first

    def _add(self, line: Line, new: Block) -> None:
        """The line goes on with the open block if that is of the same kind, and else starts `new`."""
        block = self._open
        is_alike = block and block.kind == new.kind and label_form(block.caption) == label_form(new.caption)
        if block and is_alike and block.caption != new.caption and self._numbered == _MOST_NUMBERED_NAMES:
            block = self._open = self._joined(self._numbered + 1)
        if block and is_alike and self._goes_on(block, new):
            block.stop, block.lines, block.width = new.stop, block.lines + 1, new.width
            return
        self._numbered = self._numbered + 1 if is_alike else 0
        self._close(line if new.kind == "rows" else None)
        new.above, new.first, self._open = list(self.last_words), line, new
        self.last_words.clear()
        self.blocks.append(new)

    def _take_indexed(self, line: Line) -> bool:
        found = assignments(*line)
        if not found and (unread := unread_assignment(*line)):
            name, error = unread
            # With nothing after it, it may be the caption of the rows below, with their shape.
            if name in self._indexed or not line.text.rstrip().endswith((":", "=")):
                self._unread.setdefault(name, error)
        for name, index, words in found:
            self._close(None)
            if name not in self._indexed or self._indexed[name].has(index):
                parser = self._indexed[name] = IndexedParser(name, line.number, self.memory)
                self.blocks.append(Block("indexed", line.number, line.number + 1, [], name, parser=parser))
                self.last_words.clear()
            self._indexed[name].add(line.number, index, words)
        return bool(found)

    def _is_row(self, line: Line, cells: list[str], numbers: list[bool]) -> bool:
        """Whether a line is a row. A damaged row counts, so that its parser reports it instead of skipping
        it.
        """
        if not cells:
            return self._open is not None and self._open.kind == "rows"
        if (len(cells) > 1 or self._open) and are_hex_words(cells):
            return True
        if all(numbers) or all(is_plain(cell) or is_bare_hex(cell) for cell in cells):
            return True
        if line.text.rstrip().endswith((":", "=")):
            return False
        near = [is_number or looks_numeric(cell) for cell, is_number in zip(cells, numbers, strict=True)]
        block = self._open
        if block is None or block.kind != "rows":
            return near[0] and not cells[0].startswith("(") and 2 * sum(near) > len(cells)
        is_as_wide = len(cells) == block.width and (
            2 * sum(near) >= len(cells) or near[0] or cells[0][0].isdigit()
        )
        return (line.number == block.stop and is_as_wide) or 2 * sum(near) > len(cells)

    def _take(self, line: Line) -> None:
        number, text = line
        if _MORE_COLUMNS.match(text):
            raise TensorError(
                f"line {number} starts another part of a matrix that R shows in parts",
                "Write it with write.csv.",
            )
        label = None if self._depth > 0 else literal_label(text)
        if self._depth > 0 or label is not None:
            label = self._open.caption if label is None and self._open else label or ""
            self._add(line, Block("literal", number, number + 1, [], label))
            self._depth = max(0, self._depth + sum(map(text.count, "[{")) - sum(map(text.count, "]}")))
            if self._depth == 0 and self._open and _gives_a_shape(self._open):
                self._close(None)
            return
        if self._take_indexed(line):
            return
        caption = CAPTION.match(text)
        cells = _CELL.findall(text[caption.end() if caption else 0 :][: 20 * _CELLS_JUDGED])
        cells = cells[: min(_CELLS_JUDGED, len(cells) - (len(text) > 20 * _CELLS_JUDGED)) or 1]
        numbers = list(map(_is_number, cells))
        if caption and cells and (all(numbers) or (numbers[0] and 2 * sum(numbers) > len(cells))):
            self._add(line, Block("captioned", number, number + 1, [], caption[0].strip(), len(cells)))
        elif not caption and self._is_row(line, cells, numbers):
            self._add(line, Block("rows", number, number + 1, [], width=len(cells)))
        elif not caption and len(cells) > 2 and all(numbers[1:]):
            self._add(line, Block("labelled", number, number + 1, [], width=len(cells) - 1))
        else:
            self._words(line)


def _gives_a_shape(block: Block) -> bool:
    """As `shape: 2 3` and `torch.Size([2, 3])` do."""
    text = block.first.text if block.first else ""
    is_about_shape = SPEAKS_OF_SHAPE.search(block.caption) or text.startswith("torch.Size(")
    return block.lines == 1 and bool(is_about_shape) and not re.search(r"[0-9]\.|-[0-9]", text)


def _holds_only_rows(text: str) -> bool:
    return not text.encode().translate(None, _NUMERIC_LETTERS) and "--" not in text and "..." not in text
