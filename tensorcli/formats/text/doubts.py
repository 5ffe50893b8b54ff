"""What can be read in two ways: commas and points within numbers, and rows that may be headers or totals."""

import re
from itertools import pairwise

from tensorcli.core.errors import TensorError
from tensorcli.formats.text.dialect import Dialect, Row
from tensorcli.formats.text.lines import quoted

# A mark that cannot be separating thousands, by what follows it or what comes before.
_SURELY_DECIMAL = {
    mark: re.compile(rf"[{mark}](?![0-9]{{3}}(?![0-9eE]))|(?<![0-9])0?[{mark}]|[0-9]{{4}}[{mark}]")
    for mark in ".,"
}
_ONE_NUMBER = re.compile(r"-?[0-9]+,[0-9]+|-?[1-9][0-9]{0,2}(?:,[0-9]{3})+")


class Marks:
    """The points and commas within the numbers of a file. Only one of the two can be the decimal mark."""

    def __init__(self, dialect: Dialect, is_tabular: bool) -> None:
        self._separator = dialect.separator
        # A program that writes three decimals writes them for every value, and a spreadsheet does not.
        cells = (cell for row in dialect.rows for cell in row.cells[dialect.has_labels :])
        self._may_group_by_points = (
            is_tabular and dialect.separator == ";" and any(cell.lstrip("-").isdigit() for cell in cells)
        )
        # The line and the cell where each was first met.
        self._first: dict[str, tuple[int, str]] = {}
        self._sure: set[str] = set()

    def are_known(self, text: str) -> bool:
        """Whether lines of numbers have no mark that is new. If so, they count as seen."""
        marks = [mark for mark in ".," if mark != self._separator and mark in text]
        if not all(mark in self._first for mark in marks):
            return False
        self._sure.update(mark for mark in set(marks) - self._sure if _SURELY_DECIMAL[mark].search(text))
        return True

    def see(self, number: int, cells: list[str]) -> None:
        text = " ".join(cells)
        for mark in ".,":
            if mark in text and mark not in self._sure:
                self._first.setdefault(mark, (number, next(cell for cell in cells if mark in cell)))
                if _SURELY_DECIMAL[mark].search(text):
                    self._sure.add(mark)
        if len(self._first) > 1:
            places = " and ".join(f"line {at} has {quoted(cell)}" for at, cell in self._first.values())
            raise TensorError(
                f"{places}, so either the point or the comma is no decimal mark",
                "Save the numbers with one decimal mark and no thousands separator.",
            )

    def _point_is_doubtful(self) -> bool:
        return "." in self._first and "." not in self._sure and self._separator == ";"

    def check(self) -> None:
        """At the end of the file. Between semicolons a comma is decimal by custom."""
        if self._point_is_doubtful() and self._may_group_by_points:
            number, cell = self._first["."]
            raise TensorError(
                f"line {number}: the point in {quoted(cell)} may be decimal, or a thousands separator",
                "Save it with no thousands separators, or with commas between decimal points.",
            )
        if "," in self._first and "," not in self._sure and self._separator != ";":
            number, cell = self._first[","]
            raise TensorError(
                f"line {number}: the comma in {quoted(cell)} may be decimal, or a thousands separator",
                "Save it with no thousands separators, or with semicolons between decimal commas.",
            )

    def notes(self) -> list[str]:
        if not self._point_is_doubtful():
            return []
        number, cell = self._first["."]
        return [f"the point in {quoted(cell)} (line {number}) is read as decimal, not as marking thousands"]


def _split_number_notes(dialect: Dialect) -> list[str]:
    """One column of 1,5 or 1,000 looks just like several columns of integers."""
    rows, header = dialect.rows, dialect.header
    if dialect.separator != "," or not all(_ONE_NUMBER.fullmatch(row.text.strip()) for row in rows):
        return []
    if header is not None and header.width == rows[0].width:
        return []
    hint = "If it is one number, save it with a decimal point and no thousands separator"
    if padded := next((row for row in rows if re.search(r",0[0-9]|^\s*-0,", row.text)), None):
        raise TensorError(
            f"line {padded.number}: {quoted(padded.text)} may be one number or {padded.width}",
            f"{hint}; if not, add a header that names each column.",
        )
    if header is not None and header.width == 1:
        return [f"{quoted(rows[0].text)} is read as {rows[0].width} numbers, under a header of one. {hint}"]
    return []


def _numeric_header_notes(dialect: Dialect) -> list[str]:
    """Years, wavelengths, or pandas' own 0,1,2 can name the columns."""
    if dialect.header is not None or dialect.separator == " " or len(dialect.rows) < 2:
        return []
    first, *others = (row.cells[dialect.has_labels : row.filled] for row in dialect.rows)
    if len(first) < 2 or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in first):
        return []
    numbers = list(map(int, first))
    counts = numbers == list(range(len(first))) and others[0][:1] != [str(dialect.rows[0].filled)]
    stands_out = not any(cell.lstrip("-").isdigit() for cells in others for cell in cells[1:])
    are_years = all(1900 <= year == numbers[0] + at <= 2100 for at, year in enumerate(numbers))
    if are_years or (counts and len(first) > 2) or (stands_out and all(a < b for a, b in pairwise(numbers))):
        return [
            f"line {dialect.rows[0].number} is read as values; "
            "if it names the columns, leave it out with the index [1:]"
        ]
    return []


def _are_numbered(rows: list[Row]) -> bool:
    firsts = [row.cells[0] for row in rows]
    return len(rows) > 1 and any(firsts == list(map(str, range(at, at + len(rows)))) for at in (0, 1))


def _narrow_header_notes(dialect: Dialect) -> list[str]:
    header, first = dialect.header, dialect.rows[0]
    if header is None:
        return []
    if header.width + 1 == first.filled and not dialect.has_labels and _are_numbered(dialect.rows):
        # As pandas and R print a table.
        return ["the first column is read as values; if it numbers the rows, leave it out with [:, 1:]"]
    if dialect.separator != "," or not 1 < header.width < first.filled - dialect.has_labels:
        return []
    return [
        f"line {header.number} has {header.width} cells, and the rows have {first.filled}; "
        "a comma within a number splits it"
    ]


def last_row_notes(label: str) -> list[str]:
    if re.fullmatch(r"(?i)(grand )?totals?:?|sum|mean|average", label):
        return [f"the last row, {quoted(label)}, is read as values; the index [:-1] leaves it out"]
    return []


def dialect_notes(dialect: Dialect) -> list[str]:
    """Or an error, where the reading that would be taken is the less likely one."""
    return _split_number_notes(dialect) + _narrow_header_notes(dialect) + _numeric_header_notes(dialect)
