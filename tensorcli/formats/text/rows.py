"""Text in which each line is a row."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import RowInDoubt
from tensorcli.core.regions import Shape
from tensorcli.formats.base import RawOptions
from tensorcli.formats.text.ambiguities import DecimalMarks, total_or_values, totals_among
from tensorcli.formats.text.batches import Batch, has_only_integers
from tensorcli.formats.text.cells import (
    MISSING,
    are_hex_words,
    is_missing,
    is_plain,
    is_total,
    looks_numeric,
    not_a_number,
    respelt,
)
from tensorcli.formats.text.dialect import Row, filled_width, label_form, split
from tensorcli.formats.text.header import Table
from tensorcli.formats.text.lines import CONTINUED, Line, Page, is_comment, left_out, quoted, without_comments
from tensorcli.formats.text.values import Parsed

_USUAL_GAPS = dict.fromkeys(("", "NA"), MISSING)
_BATCH_VALUES = 1 << 16


class _Blocks:
    """Counts the rows, and the blocks that blank lines cut them into."""

    def __init__(self) -> None:
        self.rows = self.count = self._open = 0
        self.heights: set[int] = set()
        # The first blank line that follows a row, and one that comes before them all.
        self.first_gap = self.leading_gap = 0

    def add(self, rows: int) -> None:
        self.rows += rows
        self._open += rows

    def end(self, number: int) -> None:
        if not self.rows:
            self.leading_gap = number
        if self._open:
            self.heights.add(self._open)
            self.count += 1
            self.first_gap = self.first_gap or number
        self._open = 0


def _filled_columns(pages: Iterator[Page], table: Table, is_tabular: bool) -> tuple[int, tuple[int, ...]]:
    """How many cells of a row count, and which are labels. A column that starts empty may be either.

    Separators that end every row add no column, unless the header names one there.
    """
    first, separator, header = table.rows[0], table.separator, table.header
    width = max(row.filled for row in table.rows if row.width == first.width)
    width, labels = (
        max(width, header.filled if header and header.filled <= first.width else 0),
        {*table.labels},
    )
    unknown = {*range(len(first.cells))} - labels
    unknown -= {at for row in table.rows for at, cell in enumerate(row.cells) if not is_missing(cell)}
    for page in pages if unknown else ():
        ending = separator * (first.width - min(unknown))
        for number, line in enumerate(page.lines, page.number):
            if number <= table.rows[-1].number or line.endswith(ending):
                continue
            cells = split(without_comments(line, is_tabular) or "", separator, is_tabular)
            for at in [at for at in unknown if len(cells) == first.width and not is_missing(cells[at])]:
                row = Row(Line(number, line), separator, is_tabular)
                labels |= {at} if at in row.word_columns and row.kind == "labelled" else set()
                width = max(width, at + 1)
                unknown.remove(at)
        if not unknown:
            break
    return width, tuple(sorted(labels))


class RowParser:
    def __init__(
        self, pages: Callable[[], Iterator[Page]], table: Table, is_tabular: bool, options: RawOptions
    ) -> None:
        self._pages, self.table, self._is_tabular, self._empty_rows = (
            pages,
            table,
            is_tabular,
            options.empty_rows,
        )
        self._first, self._separator, self._decimal = table.rows[0], table.separator, options.decimal
        self.width, self.labels = _filled_columns(pages(), table, is_tabular)
        self._columns = self.width - len(self.labels)
        self._restart()

    def _restart(self) -> None:
        self._marks, self._blocks = DecimalMarks(self._separator, self._decimal), _Blocks()
        self._comments = 0
        # Empty rows count only once a row of values follows them.
        self._waiting = 0
        # The first line of words, which may only be followed by more of them; and a row that is a total.
        self._closing_words: tuple[Line, TensorError] | None = None
        self._total: tuple[int, str] | None = None

    def batches(self) -> Iterator[Batch]:
        self._restart()
        start, header = self._first.number, self.table.header
        if header and self._is_tabular and self.width == 1:
            start = header.number + 1
        for page in self._pages():
            if page.number <= self._first.number:
                for number, line in enumerate(page.between(1, start).lines, page.number):
                    if is_comment(line):
                        self._refuse_row_like_comment(Line(number, line))
                # The first row takes the slow path, which finds the decimal mark for the fast one.
                yield from self._thoroughly(page.between(start, self._first.number + 1))
                page = page.between(self._first.number + 1, page.number + len(page.lines))
            batch = self._quickly(page)
            yield from self._thoroughly(page) if batch is None else [batch]
        if self._empty_rows == "missing":
            yield from self._gap()
        self._blocks.end(0)
        self._marks.check()

    def _plain_values(self, page: Page) -> Batch | None:
        """NumPy's parser, for numbers with no labels and no gaps."""
        separator, rows = self._separator, page.lines
        if "" in rows:
            rows = list(filter(None, rows))
        if ending := separator * (self._first.width - self.width):
            rows = [row.removesuffix(ending) for row in rows]
        text = page.text if rows is page.lines else "\n".join(rows)
        if not (text.isascii() and text.strip() and self._marks.are_known(text, separator)):
            return None
        if separator != "," and "," in text:
            rows = (text := text.replace(",", ".")).split("\n")
        values = np.loadtxt(rows, comments=None, delimiter=separator.strip(" ") or None, ndmin=2)
        if values.shape != (len(rows), self.width):
            return None
        return Batch(
            values.reshape(-1), has_only_integers(text), lambda: text.replace(separator, " ").split()
        )

    def _flat_cells(self, page: Page) -> list[str] | None:
        """The cells of a page, with a zero byte after each row, if all its rows are as wide as the first."""
        separator, text, step = self._separator, page.text, self._first.width + 1
        if separator == " " or "\0" in text or "\x1b" in text or "" in page.lines:
            return None
        if any(mark in text for mark in "#/%") and (
            "#" in text or "//" in text or "/*" in text or any(map(is_comment, page.lines))
        ):
            return None
        if not self._is_tabular and (":" in text or "=" in text):
            return None
        if '"' in text:
            rows = csv.reader(page.lines, delimiter=separator, skipinitialspace=True, strict=True)
            cells = list(chain.from_iterable((*row, "\0") for row in rows))
        else:
            cells = (text.replace("\n", f"{separator}\0{separator}") + f"{separator}\0").split(separator)
        is_even = len(cells) == step * len(page.lines) and set(cells[step - 1 :: step]) == {"\0"}
        return cells if is_even else None

    def _labelled_values(self, page: Page) -> Batch | None:
        if (cells := self._flat_cells(page)) is None:
            return None
        step = self._first.width + 1
        labels = [list(map(str.strip, cells[at::step])) for at in self.labels]
        if any(any(cells[at::step]) for at in range(self.width, step - 1)):
            return None
        for at in reversed((*self.labels, *range(self.width, step))):
            del cells[at::step]
            step -= 1
        text = " ".join(cells)
        if not text.isascii() or "_" in text or not self._marks.are_known(text, " "):
            return None
        # An empty row may be the end of the table, and is for the thorough way to judge.
        if not any(cells[-step:]) or (self._empty_rows == "skip" and "" in cells):
            return None
        if "," in text:
            cells = [cell.replace(",", ".") for cell in cells]
        batch = Batch.of_floats(
            list(map(_USUAL_GAPS.get, cells, cells)) if "" in cells or "NA" in text else cells, text
        )
        batch.labels = labels
        return batch

    def _quickly(self, page: Page) -> Batch | None:
        """The fast path, for a page with nothing unusual. Errors are left for the slow path to explain."""
        has_blanks = "" in page.lines
        if self._waiting or self._closing_words or self._total or self.table.label_form or not page.text:
            return None
        if has_blanks and self.width == 1 and (self._is_tabular or self._empty_rows):
            return None
        batch = None
        with suppress(ValueError):
            batch = None if self.labels else self._plain_values(page)
        with suppress(ValueError, csv.Error):
            batch = batch or self._labelled_values(page)
        if batch is None:
            return None
        if not has_blanks:
            self._blocks.add(len(page.lines))
        for number, line in enumerate(page.lines if has_blanks else (), page.number):
            if line:
                self._blocks.add(1)
            else:
                self._blocks.end(number)
        return batch

    def _batch(self, words: list[str], labels: list[str]) -> Batch:
        batch = Batch.of(words)
        batch.labels = [labels[at :: len(self.labels)] for at in range(len(self.labels))]
        return batch

    def _gap(self) -> Iterator[Batch]:
        while self._waiting:
            rows = min(self._waiting, max(1, _BATCH_VALUES // self.width))
            self._waiting -= rows
            self._blocks.add(rows)
            yield self._batch([MISSING] * (rows * self._columns), [""] * (rows * len(self.labels)))

    def _empty_row(self, number: int, text: str) -> None:
        is_row = bool(text.strip()) or (self._separator == "\t" and text.count("\t") + 1 >= self.width > 1)
        if self._empty_rows == "skip":
            return
        if is_row or (self.width == 1 and self._empty_rows == "missing"):
            self._waiting += 1
        else:
            self._blocks.end(number)

    def _refuse_row_like_comment(self, line: Line) -> None:
        """Labels such as `#1` and `% of all` start as comments do."""
        if 0 not in self.labels or self._separator == " " or line.text.lstrip().startswith("# "):
            return
        row = Row(line, self._separator, self._is_tabular)
        if row.width == self._first.width and row.numbers and row.word_columns <= {*self.labels}:
            raise TensorError(
                f"line {line.number} may be a comment or a row: {quoted(line.text)}",
                "Put its label in double quotes, or start the line with # and a space to leave it out.",
            )

    def _thoroughly(self, page: Page) -> Iterator[Batch]:
        words: list[str] = []
        labels: list[str] = []
        for number, line in enumerate(page.lines, page.number):
            if (text := without_comments(line, self._is_tabular)) is None:
                self._refuse_row_like_comment(Line(number, line))
                self._comments += line != CONTINUED
            elif not any(cells := split(text, self._separator, self._is_tabular)):
                self._empty_row(number, text)
            elif (row := self._row_or_words(Line(number, text), cells)) is not None:
                if self._waiting:
                    yield self._batch(words, labels)
                    yield from self._gap()
                    words, labels = [], []
                words += row
                labels += [cells[at] if at < len(cells) else "" for at in self.labels]
                self._blocks.add(1)
        yield self._batch(words, labels)

    def _row_or_words(self, line: Line, cells: list[str]) -> list[str] | None:
        """None for words that end a log."""
        if self._total:
            raise not_a_number(*self._total)
        try:
            row = self._row(line.number, cells)
        except TensorError as error:
            is_words = any(map(str.isalpha, line.text)) and not any(map(str.isdigit, line.text))
            if self._is_tabular or not is_words or are_hex_words(cells) or any(map(looks_numeric, cells)):
                raise
            self._closing_words = self._closing_words or (line, error)
            return None
        if self._closing_words:
            raise self._closing_words[1]
        return row

    def _row(self, number: int, cells: list[str]) -> list[str]:
        form, filled = self.table.label_form, filled_width(cells)
        if (form and label_form(cells[0]) != form) or (self.labels and len(cells) == 1):
            raise TensorError(
                f"line {number} starts with {quoted(cells[0])}, unlike the row of line {self._first.number}",
                "Start the line with # to leave it out.",
            )
        values = cells[: max(filled, self.width)]
        for at in reversed(self.labels):
            if at < len(values) and "\0" in values.pop(at):
                raise not_a_number(number, "\0")
        values = self._marks.ungrouped(number, values)
        words = [cell if is_plain(cell) else self._word(number, cell) for cell in values]
        if filled != self.width and (filled > self.width or len(cells) != self._first.width):
            raise self._ragged(number, filled if self._first.width > self.width else len(cells))
        self._marks.see(number, values)
        return words

    def _word(self, number: int, cell: str) -> str:
        with_point = cell if self._separator == " " else cell.replace(",", ".")
        if (word := respelt(with_point)) is not None:
            return word
        if self._total or self.width == 1 or not is_total(cell):
            raise not_a_number(number, cell)
        # It stands under a column of numbers, such as years.
        self._total = number, cell
        return MISSING

    def _ragged(self, number: int, width: int) -> TensorError:
        count, hint = width - len(self.labels), "Give every row as many; an empty cell is a missing value."
        if self._separator == ",":
            hint += " A comma within a number splits it."
        values = "1 value" if count == 1 else f"{count} values"
        return TensorError(
            f"line {number} has {values}, and line {self._first.number} has {self._columns}", hint
        )

    def _check_blank_lines(self) -> None:
        blocks = self._blocks
        if self._is_tabular and self.width == 1 and (blocks.count > 1 or blocks.leading_gap):
            raise TensorError(
                f"line {blocks.leading_gap or blocks.first_gap} is blank, "
                "which in a table of one column may be a missing value",
                "Add --empty-rows missing or skip.",
            )
        if not self._is_tabular and len(blocks.heights) > 1:
            raise TensorError(
                f"blank lines, from line {blocks.first_gap} on, cut it into slices of unequal height",
                "To read the rows as one table, add --empty-rows skip.",
            )

    def shape(self) -> Shape:
        blocks, columns = self._blocks, self._columns
        if self._empty_rows is None:
            self._check_blank_lines()
        if not self._is_tabular and blocks.count > 1 and len(blocks.heights) == 1 and not self.is_labelled:
            return blocks.count, blocks.rows // blocks.count, columns
        is_line = columns == 1 or (blocks.rows == 1 and not self.is_labelled)
        return (blocks.rows * columns,) if is_line else (blocks.rows, columns)

    @property
    def is_labelled(self) -> bool:
        """Captions that only number the rows, and the words above a log's numbers, are no labels."""
        if self.table.label_form or (self._blocks.count > 1 and not self._is_tabular and not self.labels):
            return False
        return bool(self.labels or self.table.names)

    def doubts(self, parsed: Parsed) -> tuple[RowInDoubt, ...]:
        found = [self.table.doubt] if self.table.doubt else []
        if self._total:
            found.append(total_or_values(self._total[1], parsed.values.shape[0], 1))
        elif self.labels and self.is_labelled and (total := totals_among(parsed.values, parsed.labels)):
            found.append(total)
        return tuple(found)

    def notes(self) -> list[str]:
        lines = [Line(row.number, row.text) for row in self.table.titles]
        lines += [self._closing_words[0]] if self._closing_words else []
        return left_out(lines, self._comments, self._waiting)
