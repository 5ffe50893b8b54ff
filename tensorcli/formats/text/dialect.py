"""What the first lines of a file tell: its separator, and which of their cells are numbers."""

import csv
import re
from collections.abc import Iterable
from typing import Literal

from tensorcli.core.errors import TensorError
from tensorcli.formats.text.cells import (
    DECIMAL_COMMA,
    GROUPED,
    is_bare_hex,
    is_plain,
    looks_numeric,
    not_a_number,
    respelt,
)
from tensorcli.formats.text.dates import is_date
from tensorcli.formats.text.lines import Line, Page, quoted, without_comments

# Of two that explain the file equally well, the earlier is taken. A space stands for any run of blanks.
_SEPARATORS = ";\t,| "
MOST_LINES_ABOVE = 20_000
_SAMPLE_LETTERS = 1 << 20
_SAMPLE_ROWS = 50
_CELLS_JUDGED = 2048
# It ends in a number, or has a cell that is one.
_LIKE_A_ROW = re.compile(r"[0-9.,;\]}]\"?\s*$|[0-9]\"?[,;|\t]")
_BLANKS = re.compile(r"[ \t]+")
# As in "row 3: 1 2" and "sum = 1.5".
CAPTION = re.compile(r"[^,;\t:=\"]{1,200}(?::(?=\s|$)|=)")
SPEAKS_OF_SHAPE = re.compile("shape|size|dim", re.IGNORECASE)
# Numbers that are grouped by spaces, between tabs.
_SPACED_THOUSANDS = re.compile(r"(?<![0-9.])[0-9]{1,3} [0-9]{3}(?![0-9])")


def first_lines(pages: Iterable[Page], is_tabular: bool = False) -> list[Line]:
    """Enough to reach well into the numbers, without comments and blank lines."""
    lines: list[Line] = []
    rows = letters = 0
    for page in pages:
        for number, whole_line in enumerate(page.lines, page.number):
            if (text := without_comments(whole_line, is_tabular)) is None or not text.strip():
                continue
            lines.append(Line(number, text))
            rows, letters = (rows + 1, letters + len(text)) if _LIKE_A_ROW.search(text[-999:]) else (0, 0)
            is_enough = rows >= _SAMPLE_ROWS or len(lines) > MOST_LINES_ABOVE
            if is_enough or (len(lines) > 2 and max(letters, len(text)) > _SAMPLE_LETTERS):
                return lines
    return lines


def split(text: str, separator: str, is_tabular: bool) -> list[str]:
    """A line's cells. Outside a spreadsheet's file, a caption is the first, with no separator after it."""
    if caption := not is_tabular and (":" in text or "=" in text) and CAPTION.match(text):
        rest = _cells(text[caption.end() :].strip(" \t"), separator)
        # In "k=1,0.5" the label may as well be "k=1".
        if rest[0] and (separator == " " or text[caption.end()].isspace()):
            return [caption[0].strip(), *rest]
    return _cells(text, separator)


def _cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = _BLANKS.sub(" ", text.strip())
    if '"' not in text:
        cells = text.split(separator)
    else:
        try:
            cells = next(
                csv.reader([text.rstrip(" ")], delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            cells = text.split(separator)
    return list(map(str.strip, cells))


def filled_width(cells: list[str]) -> int:
    """Without the empty cells at the end."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


def label_form(label: str) -> str:
    """The pattern that numbered labels such as "y[3] =" or gdb's "0x20a4 <y+4>:" have in common."""
    return re.sub(r"\s*(?:0x[0-9a-fA-F]+(?: <[^>]*>)?|[0-9]+)", "0", label.strip()[:300])


class Row:
    """A line of the sample, cut at one separator."""

    def __init__(self, line: Line, separator: str, is_tabular: bool, is_grouped: bool = False) -> None:
        self.number, self.text = line
        cells = split(line.text, separator, is_tabular)
        self.width, self.filled, self.cells = len(cells), filled_width(cells), cells[:_CELLS_JUDGED]
        self.word_columns = frozenset(
            at
            for at, cell in enumerate(self.cells)
            if not is_plain(cell)
            and respelt(cell) is None
            and not (separator != " " and DECIMAL_COMMA.fullmatch(cell))
            and not (is_grouped and GROUPED.fullmatch(cell))
        )
        self.words = [self.cells[at] for at in sorted(self.word_columns)]
        self.numbers = sum(map(bool, self.cells)) - len(self.words)
        self.kind: Literal["numbers", "labelled", "other"] = "other"
        if not self.numbers or (
            separator == " " and "\t" in line.text and _SPACED_THOUSANDS.search(line.text)
        ):
            return
        if not self.words:
            self.kind = "numbers"
        elif not any(looks_numeric(word) or "\0" in word for word in self.words) and (
            self.word_columns == {0} or is_tabular or not any(map(is_bare_hex, self.words))
        ):
            self.kind = "labelled"

    def is_spoilt(self, width: int, separator: str) -> bool:
        """Whether a line above a table of `width` cells looks like a damaged row, and not a heading."""
        tokens = re.findall(r"[^\s,;]+", self.text[:1000])
        if self.words and len(tokens) > 1 and all(map(is_plain, tokens)):
            # Numbers alone, with another separator.
            return True
        numbers = self.numbers + sum(map(looks_numeric, self.words))
        if self.cells[0].endswith((":", "=")) or not numbers:
            return False
        starts_with_word = self.cells[0] in self.words and not looks_numeric(self.cells[0])
        if self.width != width:
            return not starts_with_word and 2 * numbers > self.numbers + len(self.words) > 1
        if separator == " " and all(word[-1].isdigit() for word in self.words):
            # Such as the noise of a serial line, before the first value.
            return True
        if separator == " " or (starts_with_word and self.filled < width):
            return 2 * numbers > self.numbers + len(self.words)
        return 2 * numbers >= self.numbers + len(self.words)


def _score(rows: list[Row], separator: str) -> int:
    """How many lines a separator turns into rows. A lone unquoted cell counts only for a space."""
    return sum(
        row.kind != "other" and (row.width > 1 or separator == " " or '"' in row.text)
        for row in rows
        # Any sentence with a number in it has words and numbers between blanks.
        if separator != " " or row.word_columns <= {0} or not re.search("[,;\t]", row.text)
    )


def cut(lines: list[Line], is_tabular: bool, is_grouped: bool, first_line: int) -> tuple[str, list[Row]]:
    """`is_grouped` says that numbers may have thousands separators."""
    present = [each for each in _SEPARATORS if each == " " or any(each in line.text for line in lines)]
    if not is_tabular and all(
        line.text.startswith("\t") for line in lines[-_SAMPLE_ROWS:] if "\t" in line.text
    ):
        # Such tabs indent.
        present = [each for each in present if each != "\t"]
    cuts = {
        separator: [Row(line, separator, is_tabular, is_grouped) for line in lines] for separator in present
    }
    judged = {each: [row for row in rows if row.number >= first_line] for each, rows in cuts.items()}
    separator = max(cuts, key=lambda each: _score(judged[each], each))
    if not _score(judged[separator], separator):
        raise _no_numbers(judged)
    is_one_column = all(
        row.width == 1 for row in judged[" "] if row.kind != "other" and row.word_columns <= {0}
    )
    if (
        separator == " "
        and "," in cuts
        and is_one_column
        and any(row.kind == "numbers" for row in judged[","])
    ):
        # One column, in which a spreadsheet may have quoted a decimal comma.
        separator = ","
    return separator, cuts[separator]


def _no_numbers(cuts: dict[str, list[Row]]) -> TensorError:
    """The error for a file without numbers. It quotes the line that comes nearest to being a row."""

    def likeness(row: Row) -> tuple[int, int]:
        return row.numbers + sum(map(looks_numeric, row.words)), -row.number

    rows = [row for each in cuts.values() for row in each if row.words]
    if binary := next((row for row in rows if "\0" in row.text), None):
        return not_a_number(binary.number, "\0")
    if rows and likeness(row := max(rows, key=likeness))[0]:
        return fault(row)
    where = f"in its first {MOST_LINES_ABOVE:,} lines" if len(cuts[" "]) > MOST_LINES_ABOVE else "in it"
    return TensorError(
        f"it is text, and there is no row of numbers {where}",
        "For bytes with no header, give --raw-dtype and --raw-shape.",
    )


def fault(row: Row, labels: Iterable[int] = ()) -> TensorError:
    # The first word may well be a label, and so may a date.
    words = [word for word in row.words if looks_numeric(word) or "\0" in word]
    others = [row.cells[at] for at in sorted(row.word_columns.difference(labels))]
    words = words or [word for word in others if word != row.cells[0] and not is_date(word)] or row.words
    if words:
        return not_a_number(row.number, words[0])
    return TensorError(
        f"line {row.number} has no label like the rows below it: {quoted(row.text)}",
        "Give it one, or start the line with # to leave it out.",
    )
