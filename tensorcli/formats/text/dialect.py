"""What the first lines of a file tell: its separator, its labels, and where its numbers start."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

from tensorcli.core.errors import TensorError
from tensorcli.formats.text.cells import (
    DECIMAL_COMMA,
    is_bare_hex,
    is_plain,
    is_scale_factor,
    looks_numeric,
    not_a_number,
    respelt,
)
from tensorcli.formats.text.lines import Page, quoted, without_comments

# Of two that explain the file equally well, the earlier is taken. A space stands for any run of blanks.
_SEPARATORS = ";\t, "
MOST_LINES_ABOVE = 20_000
_SAMPLE_LETTERS = 1 << 20
_SAMPLE_ROWS = 50
_CELLS_JUDGED = 32
_ENDS_LIKE_A_ROW = re.compile(r"[0-9.,;\]}]\"?\s*$")
_BLANKS = re.compile(r"[ \t]+")
# As in "row 3: 1 2", "y[3] = 1.5", and the "12:01:02.123 -> 1.5" of Arduino's serial monitor.
_CAPTION = re.compile(r"[0-9:.]{8,15} ->(?= )|[^,;\t:=\"]{1,200}(?::(?=\s)|=)")
SPEAKS_OF_SHAPE = re.compile("shape|size|dim", re.IGNORECASE)
# Numbers that are grouped by spaces, between tabs.
_SPACED_THOUSANDS = re.compile(r"(?<![0-9.])[0-9]{1,3} [0-9]{3}(?![0-9])")


class Line(NamedTuple):
    number: int
    text: str


def first_lines(pages: Iterable[Page]) -> list[Line]:
    """Enough to reach well into the numbers, without comments and blank lines."""
    lines: list[Line] = []
    rows = letters = 0
    for page in pages:
        for number, whole_line in enumerate(page.lines, page.number):
            if (text := without_comments(whole_line)) is None or not text.strip():
                continue
            lines.append(Line(number, text))
            rows, letters = (rows + 1, letters + len(text)) if _ENDS_LIKE_A_ROW.search(text[-99:]) else (0, 0)
            is_enough = rows >= _SAMPLE_ROWS or len(lines) > MOST_LINES_ABOVE
            if is_enough or (len(lines) > 2 and max(letters, len(text)) > _SAMPLE_LETTERS):
                return lines
    return lines


def split(text: str, separator: str, is_tabular: bool) -> list[str]:
    """A line's cells. Outside a spreadsheet's file, a caption is the first, with no separator after it."""
    if caption := not is_tabular and (":" in text or "=" in text) and _CAPTION.match(text):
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
    """What numbered labels such as "y[3] =" or gdb's "0x20a4 <y+4>:" have in common."""
    return re.sub(r"\s*(?:0x[0-9a-fA-F]+(?: <[^>]*>)?|[0-9]+)", "0", label.strip()[:300])


class Row:
    """A line of the sample, cut at one separator."""

    def __init__(self, line: Line, separator: str, is_tabular: bool) -> None:
        self.number, self.text = line
        cells = split(line.text, separator, is_tabular)
        self.width, self.filled, self.cells = len(cells), filled_width(cells), cells[:_CELLS_JUDGED]
        self.words = [
            cell
            for cell in self.cells
            if not is_plain(cell)
            and respelt(cell) is None
            and not (separator != " " and DECIMAL_COMMA.fullmatch(cell))
        ]
        self.numbers = sum(map(bool, self.cells)) - len(self.words)
        self.kind: Literal["numbers", "labelled", "other"] = "other"
        if not self.numbers or (
            separator == " " and "\t" in line.text and _SPACED_THOUSANDS.search(line.text)
        ):
            return
        if not self.words:
            self.kind = "numbers"
        elif self.words == cells[:1] and not looks_numeric(cells[0]) and "\0" not in cells[0]:
            self.kind = "labelled"

    def is_spoilt(self, width: int, separator: str) -> bool:
        """Whether a line above a table of `width` cells seems to be a row with a fault, and not a heading."""
        tokens = re.findall(r"[^\s,;]+", self.text[:1000])[:_CELLS_JUDGED]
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


class Dialect(NamedTuple):
    separator: str
    # The first rows of numbers.
    rows: list[Row]
    # The nearest line above them that has any cell.
    header: Row | None
    has_labels: bool
    # What every label must look like, if they are numbered captions. Other lines of a log are then no rows.
    label_form: str | None = None


def _score(rows: list[Row], separator: str) -> int:
    """How many lines it makes rows of. One that it does not cut counts for blanks, unless it is quoted."""
    return sum(row.kind != "other" and (row.width > 1 or separator == " " or '"' in row.text) for row in rows)


def _cut(lines: list[Line], is_tabular: bool) -> tuple[str, list[Row]]:
    present = [each for each in _SEPARATORS if each == " " or any(each in line.text for line in lines)]
    if not is_tabular and all(
        line.text.startswith("\t") for line in lines[-_SAMPLE_ROWS:] if "\t" in line.text
    ):
        # Such tabs indent.
        present = [each for each in present if each != "\t"]
    cuts = {separator: [Row(line, separator, is_tabular) for line in lines] for separator in present}
    if not any(_score(rows, separator) for separator, rows in cuts.items()):
        raise _no_numbers(cuts)
    separator = max(cuts, key=lambda each: _score(cuts[each], each))
    if separator == " " and "," in cuts and all(row.width == 1 for row in cuts[" "] if row.kind != "other"):
        # One column, in which a spreadsheet may have quoted a decimal comma.
        separator = ","
    return separator, [row for row in cuts[separator] if row.filled]


def _no_numbers(cuts: dict[str, list[Row]]) -> TensorError:
    """Blames the line that comes nearest to being a row."""

    def likeness(row: Row) -> tuple[int, int]:
        return row.numbers + sum(map(looks_numeric, row.words)), -row.number

    rows = [row for each in cuts.values() for row in each if row.words]
    if binary := next((row for row in rows if "\0" in row.text), None):
        return not_a_number(binary.number, "\0")
    if rows and likeness(row := max(rows, key=likeness))[0]:
        return _fault(row)
    where = f"in its first {MOST_LINES_ABOVE:,} lines" if len(cuts[" "]) > MOST_LINES_ABOVE else "in it"
    return TensorError(
        f"it is text, and there is no row of numbers {where}",
        "For bytes with no header, give --raw-dtype and --raw-shape.",
    )


def _fault(row: Row) -> TensorError:
    # The first word may well be a label.
    words = [word for word in row.words if word != row.cells[0] or looks_numeric(word)] or row.words
    if words:
        return not_a_number(row.number, words[0])
    return TensorError(
        f"line {row.number} has no label like the rows below it: {quoted(row.text)}",
        "Give it one, or start the line with # to leave it out.",
    )


def _labelled_start(rows: list[Row]) -> tuple[int, str | None] | None:
    """Where the rows start and the form of their labels, if labelled rows hold most of the numbers."""
    runs = [list(run) for kind, run in groupby(rows, lambda row: row.kind) if kind == "labelled"]
    run = max(runs, key=lambda run: sum(row.numbers for row in run), default=[])
    if sum(row.numbers for row in run) <= sum(row.numbers for row in rows if row.kind == "numbers"):
        return None
    form = Counter(label_form(row.cells[0]) for row in reversed(run)).most_common(1)[0][0]
    if "0" in form and form.endswith((":", "=")):
        return next(at for at, row in enumerate(rows) if label_form(row.cells[0]) == form), form
    filled = Counter(row.filled for row in reversed(run)).most_common(1)[0][0]
    start = next(at for at, row in enumerate(rows) if row.kind == "labelled" and row.filled == filled)
    while start and rows[start - 1].kind == "labelled":
        start -= 1
    return start, None


def _counts_from_zero(cells: list[str]) -> bool:
    return cells == [str(number) for number in range(len(cells))]


def _are_hexadecimal(cells: list[str], is_tabular: bool) -> bool:
    """In a spreadsheet, "a1" and "b2" are more likely names."""
    return not is_tabular and all(map(is_bare_hex, cells)) and len(set(map(len, cells))) == 1


def _check_nearest_heading(above: list[Row], first: Row, is_tabular: bool) -> None:
    """The line just above the numbers may be their first row, with a word that got into it."""
    row = above[-1]
    if is_scale_factor(row.text):
        raise TensorError(
            f"line {row.number}: {quoted(row.text.strip())} scales the rounded values below it",
            "Print each value in full, as MATLAB's writematrix and format longG do.",
        )
    if row.number + 1 < first.number:
        return
    if first.width == row.width and row.words and _are_hexadecimal(row.cells + first.cells, is_tabular):
        raise not_a_number(row.number, row.words[0])
    is_captioned_row = row.kind == "labelled" and row.numbers == first.filled > 1 and first.kind == "numbers"
    is_second_header = is_tabular and first.width == 1 and len(above) > 1
    if (is_captioned_row and not SPEAKS_OF_SHAPE.search(row.cells[0])) or (
        is_second_header and re.search(r"(?<![\w.])[0-9]+[.][0-9]+(?![0-9.])", row.text[:200])
    ):
        raise TensorError(
            f"line {row.number} may be a heading or the first row: {quoted(row.text.strip())}",
            "Take its words out, or start the line with # to leave it out.",
        )


def find_dialect(lines: list[Line], is_tabular: bool) -> Dialect:
    separator, rows = _cut(lines, is_tabular)
    labelled = _labelled_start(rows)
    start, form = labelled or (next(at for at, row in enumerate(rows) if row.kind == "numbers"), None)
    first, following = rows[start], rows[start + 1 :]
    # What pandas writes by default: the columns' numbers, after an empty cell above the rows' numbers.
    if not first.cells[0] and _counts_from_zero(first.cells[1:]) and following and following[0].cells[0]:
        start += 1
    header, first = rows[start - 1] if start else None, rows[start]
    # An empty corner is how pandas, R and spreadsheets mark a column of labels, which may be numbers.
    has_corner = bool(
        header
        and not header.cells[0]
        and header.width == first.width
        and all(header.cells[1 : header.filled])
    )
    for row in rows[:start]:
        is_heading = row is header and has_corner and row.words in ([], [cell for cell in row.cells if cell])
        if not is_heading and row.is_spoilt(first.width, separator):
            raise _fault(row)
    if header is not None:
        _check_nearest_heading(rows[:start], first, is_tabular)
    has_corner = has_corner and first.filled > 1
    return Dialect(separator, rows[start:], header, bool(labelled) or has_corner, form)
