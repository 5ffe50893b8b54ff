"""Text that can be read in two ways: commas and points in numbers, and rows that may be headers or totals."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import RowInDoubt
from tensorcli.core.regions import split_range, whole
from tensorcli.core.tensor import Source
from tensorcli.formats.text.cells import GROUPED, is_plain, is_total
from tensorcli.formats.text.dialect import Row
from tensorcli.formats.text.labels import Texts
from tensorcli.formats.text.lines import quoted

# A mark that cannot be separating thousands, by what follows it or what comes before.
_SURELY_DECIMAL = {
    mark: re.compile(rf"[{mark}](?![0-9]{{3}}(?![0-9eE]))|(?<![0-9])0?[{mark}]|[0-9]{{4}}[{mark}]")
    for mark in ".,"
}
_ONE_NUMBER = re.compile(r"-?[0-9]+,[0-9]+|-?[1-9][0-9]{0,2}(?:,[0-9]{3})+")
_FRACTION = re.compile(r"[.,][0-9]")
_MOST_CLOSING_ROWS = 20
_BLOCK_VALUES = 1 << 16


class DecimalMarks:
    """The points and commas within the numbers of a file. Only one of the two can be the decimal mark."""

    def __init__(self, separator: str, decimal: str | None) -> None:
        self._separator = separator
        self._decimal = {"point": ".", "comma": ",", None: ""}[decimal]
        # The line and the cell where each was first met.
        self._first: dict[str, tuple[int, str]] = {}
        self._sure: set[str] = set()

    def ungrouped(self, number: int, cells: list[str]) -> list[str]:
        """A cell without its thousands separators, once --decimal has said which mark is the decimal one."""
        return [self._ungrouped(number, cell) for cell in cells] if self._decimal else cells

    def _ungrouped(self, number: int, cell: str) -> str:
        if (match := GROUPED.fullmatch(cell)) and match[1] != self._decimal:
            cell = cell.replace(match[1], "")
        if (other := "," if self._decimal == "." else ".") in cell:
            raise TensorError(
                f"line {number}: the {other!r} in {quoted(cell)} does not separate thousands",
                "Check --decimal.",
            )
        return cell

    def are_known(self, text: str, separator: str) -> bool:
        """Whether numbers have no mark that is new. If so, they count as seen."""
        marks = [mark for mark in ".," if mark != separator and mark in text]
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
                "If the other separates thousands, add --decimal point or comma.",
            )

    def check(self) -> None:
        """Check the marks after the whole file. By custom, semicolons go with a decimal comma."""
        mark, word = (".", "point") if self._separator == ";" else (",", "comma")
        if mark in self._first and mark not in self._sure and not self._decimal:
            number, cell = self._first[mark]
            raise TensorError(
                f"line {number}: the {word} in {quoted(cell)} may be decimal, or a thousands separator",
                "Add --decimal point or comma.",
            )


def refuse_split_numbers(rows: list[Row], above: Row | None, is_title: bool) -> None:
    """Refuse a CSV that may be one column of 1,5 or 1,000, which looks just like columns of integers."""
    if not are_split_numbers(rows) or (above is not None and above.width == rows[0].width):
        return
    padded = next((row for row in rows if re.search(r",0[0-9]|^\s*-0,", row.text)), None)
    if not is_title and (padded or (above is not None and above.width == 1)):
        row = padded or rows[0]
        raise TensorError(
            f"line {row.number}: {quoted(row.text)} may be one number or {row.width}",
            "For one, add --decimal comma, or save it with no thousands separator. "
            f"For {row.width}, add --no-header.",
        )


def are_split_numbers(rows: list[Row]) -> bool:
    return all(_ONE_NUMBER.fullmatch(row.text.strip()) for row in rows)


def counts_from(start: int, cells: list[str]) -> bool:
    return cells == [str(number) for number in range(start, start + len(cells))]


def rise(cells: list[str]) -> bool:
    numbers = [float(cell) for cell in cells if is_plain(cell)]
    return len(numbers) == len(cells) > 1 and all(a < b for a, b in pairwise(numbers))


def may_be_header(rows: list[Row], labels: tuple[int, ...], is_bare_dump: bool = False) -> bool:
    """Whether a first row of numbers may name the columns, as years, wavelengths and pandas' 0,1,2 do.

    Numbers between blanks seldom have a header, so there it must be 0 1 2 above fractions.
    """
    first, *others = (
        [cell for at, cell in enumerate(row.cells[: rows[0].filled]) if at not in labels] for row in rows
    )
    if not (first and others and all(re.fullmatch("[0-9]{1,9}", cell) for cell in first)):
        return False
    # The first of several columns often counts the rows.
    below = [cell for cells in others for cell in cells[len(first) > 2 :] if cell]
    stands_out = any(map(_FRACTION.search, below)) and not any(cell.lstrip("-").isdigit() for cell in below)
    if is_bare_dump:
        return len(first) > 1 and counts_from(0, first) and stands_out
    if counts_from(0, rows[0].cells[: rows[0].filled]):
        goes_on = others[0][:1] == [str(rows[0].filled)] and not stands_out
        return stands_out or (rows[0].filled > 1 and not goes_on)
    are_years = all(1900 <= int(year) <= 2100 for year in first) and not (others[0] or [""])[0].startswith(
        first[0][:2]
    )
    return rise(first) and (stands_out or are_years)


def header_or_values(row: Row) -> RowInDoubt:
    return RowInDoubt(
        [0],
        f"line {row.number} may name the columns or be values: {quoted(row.text.strip())}",
        "Add --header or --no-header.",
    )


def total_or_values(label: str, rows: int, from_end: int, earlier: Sequence[int] = ()) -> RowInDoubt:
    """For the last `from_end` rows, and those at the rising positions `earlier`."""
    row = f"the row {quoted(label)}" if label else "a row with no label"
    place = "at its end" if not earlier else "among its rows" if earlier[0] else "at its start"
    hint = f"Leave it out with the index [{len(earlier) or ''}:{-from_end or ''}], or keep it with [0:]."
    if earlier and earlier[-1] >= len(earlier):
        hint = "Start each such line with # and a space to leave it out, or keep them with the index [0:]."
    cause = f"{row}, {place}, may sum up the others or be values"
    return RowInDoubt([*earlier, *range(rows - from_end, rows)], cause, hint)


def _sums_up(values: Source, at: int) -> bool:
    """Whether a row holds the sums of those above it, to the digits that a spreadsheet shows."""
    across = whole(values.shape[1:])
    spans = split_range(at, max(1, _BLOCK_VALUES * values.shape[0] // values.size))
    sums = sum(np.nansum(values.load((span, *across)), axis=0) for span in spans)
    row = values.load((range(at, at + 1), *across))[0]
    return at > 1 and bool(np.all(np.isclose(row, sums, rtol=1e-3) | np.isnan(row)))


def _closing_total(values: Source, labels: list[Texts]) -> tuple[int, str]:
    """Where the totals that end a table start. Rows with no values, such as a footnote, may follow."""
    rows = values.shape[0]
    found = rows, ""
    for at in reversed(range(max(1, rows - _MOST_CLOSING_ROWS), rows)):
        span = range(at, at + 1)
        if np.isnan(values.load((span, *whole(values.shape[1:])))).all():
            continue
        words = [column.cells(span)[0] for column in labels]
        totals = list(filter(is_total, words))
        if not totals and (any(words) or not _sums_up(values, at)):
            break
        found = at, totals[0] if totals else ""
    return found


def _named_totals(column: Texts) -> Iterator[tuple[int, str]]:
    """Below the first row, `sum`, `mean` and `all` are as likely to be names like any other."""
    start = 0
    for cells in column.runs():
        if not start and is_total(cells[0]):
            yield 0, cells[0]
        if "total" in "".join(cells).lower():
            numbered = enumerate(cells, start)
            yield from ((at, cell) for at, cell in numbered if "total" in cell.lower() and is_total(cell))
        start += len(cells)


def totals_among(values: Source, labels: list[Texts]) -> RowInDoubt | None:
    rows, (end, label) = values.shape[0], _closing_total(values, labels)
    named = {at: cell for column in labels for at, cell in _named_totals(column) if at < end}
    if not named and end == rows:
        return None
    return total_or_values(named[min(named)] if named else label, rows, rows - end, sorted(named))
