"""Text in which each line is a row."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.formats.text.batches import Batch, has_only_integers
from tensorcli.formats.text.cells import is_plain, not_a_number, respelt
from tensorcli.formats.text.dialect import Dialect, filled_width, label_form, split
from tensorcli.formats.text.doubts import Marks, dialect_notes, last_row_notes
from tensorcli.formats.text.lines import Page, quoted, without_comments


class _Blocks:
    """Counts the rows, and the blocks that blank lines cut them into."""

    def __init__(self) -> None:
        self.rows = self.count = self._open = 0
        self.heights: set[int] = set()

    def add(self, rows: int) -> None:
        self.rows += rows
        self._open += rows

    def end(self) -> None:
        if self._open:
            self.heights.add(self._open)
            self.count += 1
        self._open = 0


class RowParser:
    def __init__(self, pages: Callable[[], Iterator[Page]], dialect: Dialect, is_tabular: bool) -> None:
        self._pages, self._dialect, self._is_tabular = pages, dialect, is_tabular
        self._first, separator = dialect.rows[0], dialect.separator
        self._doubts = dialect_notes(dialect)
        self._marks, self._blocks, self._comments = Marks(dialect, is_tabular), _Blocks(), 0
        self._label = re.compile(rf'(?:"[^"]*"|(?![\s#/%])[^"\x1b{separator}]*){separator}')
        self._last_line = ""
        # The cells of a row that count, its label among them.
        self._width = self._filled_width()

    def _filled_width(self) -> int:
        """Separators that end every row add no column, unless the header names one there."""
        first, header = self._first, self._dialect.header
        width = max(first.filled, header.filled if header and header.filled <= first.width else 0)
        ending = self._dialect.separator * (first.width - width)
        for page in self._pages() if width < first.width else ():
            for number, line in enumerate(page.lines, page.number):
                if number > first.number and not line.endswith(ending):
                    cells = split(without_comments(line) or "", self._dialect.separator, self._is_tabular)
                    width = max(width, filled_width(cells) if len(cells) == first.width else 0)
            if width == first.width:
                break
        return width

    def batches(self) -> Iterator[Batch]:
        start = self._first.number
        for page in self._pages():
            if page.number <= start:
                # The first row goes the thorough way, which shows the decimal mark to the quick one.
                above = start - page.number
                if above >= len(page.lines):
                    continue
                yield self._thoroughly(Page(start, "", page.lines[above : above + 1]))
                lines = page.lines[above + 1 :]
                page = Page(start + 1, "\n".join(lines), lines)
            yield self._quickly(page) or self._thoroughly(page)
            self._last_line = next(filter(str.strip, reversed(page.lines)), self._last_line)
        self._blocks.end()
        self._marks.check()

    def _bare_rows(self, page: Page) -> tuple[list[str], str] | None:
        """The rows without labels, blank lines and trailing separators, and their text."""
        separator, rows = self._dialect.separator, page.lines
        if "" in rows:
            rows = list(filter(None, rows))
        if ending := separator * (self._first.width - self._width):
            rows = [row.removesuffix(ending) for row in rows]
        if self._dialect.has_labels:
            labels = list(filter(None, map(self._label.match, rows)))
            may_have_captions = not self._is_tabular and (":" in page.text or "=" in page.text)
            if len(labels) < len(rows) or separator == " " or may_have_captions or self._dialect.label_form:
                return None
            rows = [label.string[label.end() :] for label in labels]
        text = page.text if rows is page.lines else "\n".join(rows)
        if not (text.isascii() and text.strip() and self._marks.are_known(text)):
            return None
        if separator != "," and "," in text:
            rows = (text := text.replace(",", ".")).split("\n")
        return rows, text

    def _quickly(self, page: Page) -> Batch | None:
        """NumPy's parser, for a page with nothing unusual on it. It is left to the other to name a fault."""
        if (bare := self._bare_rows(page)) is None:
            return None
        (rows, text), separator, values = bare, self._dialect.separator, None
        with suppress(ValueError):
            values = np.loadtxt(rows, comments=None, delimiter=separator.strip(" ") or None, ndmin=2)
        if values is None or values.shape != (len(rows), self._width - self._dialect.has_labels):
            return None
        if len(rows) == len(page.lines):
            self._blocks.add(len(rows))
        else:
            for line in page.lines:
                if line:
                    self._blocks.add(1)
                else:
                    self._blocks.end()
        return Batch(
            values.reshape(-1), has_only_integers(text), lambda: text.replace(separator, " ").split()
        )

    def _thoroughly(self, page: Page) -> Batch:
        words: list[str] = []
        for number, line in enumerate(page.lines, page.number):
            if (text := without_comments(line)) is None:
                self._comments += 1
            elif any(cells := split(text, self._dialect.separator, self._is_tabular)):
                words += self._row(number, cells)
                self._blocks.add(1)
            elif not text.strip() or self._is_tabular:
                self._blocks.end()
        return Batch.of(words)

    def _row(self, number: int, cells: list[str]) -> list[str]:
        has_labels, form, filled = self._dialect.has_labels, self._dialect.label_form, filled_width(cells)
        if (form and label_form(cells[0]) != form) or (has_labels and len(cells) == 1):
            raise TensorError(
                f"line {number} starts with {quoted(cells[0])}, unlike the row of line {self._first.number}",
                "Start the line with # to leave it out.",
            )
        values = cells[has_labels : max(filled, self._width)]
        words = [cell if is_plain(cell) else self._word(number, cell) for cell in values]
        if filled != self._width and (filled > self._width or len(cells) != self._first.width):
            raise self._ragged(number, filled if self._first.width > self._width else len(cells))
        self._marks.see(number, values)
        return words

    def _word(self, number: int, cell: str) -> str:
        with_point = cell if self._dialect.separator == " " else cell.replace(",", ".")
        if (word := respelt(with_point)) is None:
            raise not_a_number(number, cell)
        return word

    def _ragged(self, number: int, width: int) -> TensorError:
        count, usual = (each - self._dialect.has_labels for each in (width, self._width))
        hint = "Give every row as many; an empty cell or nan stands for a missing one."
        if self._dialect.separator == ",":
            hint += " A comma within a number splits it."
        return TensorError(
            f"line {number} has {count} value{'s' * (count != 1)}, and line {self._first.number} has {usual}",
            hint,
        )

    def shape(self) -> Shape:
        blocks, columns = self._blocks, self._width - self._dialect.has_labels
        if not self._is_tabular and blocks.count > 1 and len(blocks.heights) == 1:
            return blocks.count, blocks.rows // blocks.count, columns
        return (blocks.rows * columns,) if 1 in (blocks.rows, columns) else (blocks.rows, columns)

    def notes(self) -> list[str]:
        header, first = self._dialect.header, self._first
        label = f"the first column, of labels ({quoted(first.cells[0])}, …)"
        notes = left_out(
            first.number, header.text if header else None, self._comments, label * self._dialect.has_labels
        )
        if self._dialect.has_labels:
            notes += last_row_notes(split(self._last_line, self._dialect.separator, self._is_tabular)[0])
        has_gaps = self._blocks.count > 1 or (header is not None and header.number + 1 < first.number)
        if has_gaps and self._is_tabular and self._width == 1:
            notes.append("empty rows of its one column are passed over; write nan for a missing value")
        elif len(self._blocks.heights) > 1 and not self._is_tabular:
            notes.append("blank lines cut the rows into blocks of unequal height, so they are passed over")
        return notes + self._doubts + self._marks.notes()


def left_out(start: int, heading: str | None, comments: int, labels: str = "") -> list[str]:
    """One note for all that is passed over, in a file whose numbers start at line `start`."""
    above = ("line 1" if start == 2 else f"lines 1 to {start - 1}") * (start > 1)
    if heading:
        above += f" ({'' if start == 2 else '… '}{quoted(heading.strip())})"
    parts = [above, f"{comments:,} comment line{'s' * (comments > 1)}" * bool(comments), labels]
    return [f"left out {', and '.join(filter(None, parts))}"] if any(parts) else []
