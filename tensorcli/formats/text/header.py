"""What the first rows tell of a table: where its values start, its header, and its columns of labels."""

import re
from collections import Counter
from itertools import takewhile, zip_longest
from typing import NamedTuple

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import RowInDoubt
from tensorcli.formats.base import RawOptions
from tensorcli.formats.text.ambiguities import (
    are_split_numbers,
    counts_from,
    header_or_values,
    may_be_header,
    refuse_split_numbers,
    rise,
)
from tensorcli.formats.text.cells import (
    are_hex_words,
    is_missing,
    is_scale_factor,
    not_a_number,
    without_guard,
)
from tensorcli.formats.text.dates import is_date
from tensorcli.formats.text.dialect import SPEAKS_OF_SHAPE, Row, cut, fault, label_form, split
from tensorcli.formats.text.lines import Line, quoted

_UNIT = re.compile(r"[(\[].*[)\]]|.*[°%/].*|-|[kmcµunhMG]?(?:m|s|g|K|Pa|V|A|W|Hz|N|J)|deg ?[CF]?|min|h|")
_MOST_LEVELS = 4


class Table(NamedTuple):
    separator: str
    # The first rows of values.
    rows: list[Row]
    # The columns that hold labels.
    labels: tuple[int, ...]
    # What every label must look like, if they are captions that only number or repeat themselves.
    label_form: str | None
    # A name for each column, or none at all. That of an index may be empty.
    names: list[str]
    header: Row | None
    # The lines above the values that are no part of the table.
    titles: list[Row]
    doubt: RowInDoubt | None


def _label_columns(rows: list[Row], among: set[int]) -> set[int]:
    """The columns that hold words. A few words among numbers are errors, and are reported as such."""
    found = set()
    for column in among:
        words = [row.cells[column] for row in rows if column in row.word_columns]
        # A header of numbers must not count against the words below it.
        cells = [
            row.cells[column]
            for row in rows[not rows[0].words and len(rows) > 2 :]
            if column < len(row.cells)
        ]
        numbers = sum(not is_missing(cell) and cell.lower() != "nan" for cell in cells) - len(words)
        if any(map(str.isalnum, "".join(words))) and len(set(words) if column else words) > numbers:
            found.add(column)
    return found


def _values_start(rows: list[Row], first_line: int) -> tuple[int, set[int], str | None]:
    above = sum(row.number < first_line for row in rows)
    start, labels, form = _start_among(rows[above:])
    return above + start, labels, form


def _start_among(rows: list[Row]) -> tuple[int, set[int], str | None]:
    """The first row that has numbers, the columns of labels, and the form of numbered captions."""
    weights: Counter[frozenset[int]] = Counter()
    for row in reversed(rows):
        if row.kind != "other":
            weights[row.word_columns] += row.numbers
    usual = max(weights, key=lambda columns: (weights[columns], not columns))
    alike = [row for row in rows if row.kind != "other" and row.word_columns == usual]
    form, count = Counter(label_form(row.cells[0]) for row in reversed(alike)).most_common(1)[0]
    if 0 in usual and form.endswith((":", "=")) and ("0" in form or count == len(alike)):
        return next(at for at, row in enumerate(rows) if label_form(row.cells[0]) == form), {0}, form
    filled = Counter(row.filled for row in reversed(alike)).most_common(1)[0][0]
    start = rows.index(next(row for row in alike if row.filled == filled or not usual))
    # A column of remarks may be empty in most rows.
    while start and rows[start - 1].kind != "other" and rows[start - 1].width == rows[start].width:
        columns = set(rows[start - 1].word_columns)
        if not columns <= usual | _label_columns(rows[start - 1 :], columns - usual):
            break
        start -= 1
    while start and usual and rows[start - 1].kind == "labelled" and rows[start - 1].word_columns <= usual:
        start -= 1
    below = [row for row in rows[start:] if row.width == rows[start].width]
    return start, _label_columns(below, {at for row in below for at in row.word_columns}), None


def _are_numbered(rows: list[Row]) -> bool:
    firsts = [row.cells[0] for row in rows]
    return len(rows) > 1 and (counts_from(0, firsts) or counts_from(1, firsts))


def _stacked_header(rows: list[Row]) -> tuple[int, list[str]] | None:
    """How many lines pandas' header of several levels takes, and the names with their levels joined.

    Each level has a line. Where the index has names, they follow on a line of their own.
    """
    top = rows[0]
    levels = list(takewhile(lambda row: row.filled == row.width == len(top.cells), rows[:_MOST_LEVELS]))
    if top.cells[0] or not top.words or len(levels) < 2:
        return None
    corner = next(at for at, cell in enumerate(top.cells) if cell)
    after = rows[len(levels)] if len(rows) > len(levels) + 1 else top
    if after.width == top.width and after.filled == corner == len(after.words):
        index, height = after.cells[:corner], len(levels) + 1
    else:
        levels = list(takewhile(lambda row: not any(row.cells[:corner]) and row.words, levels))
        index, height = [""] * corner, len(levels)
    # A line with numbers is a row, unless a name above it repeats, as in a pivot table.
    is_pivot = any(index) and len({*top.cells[corner:]}) < top.width - corner
    if not 1 < len(levels) < len(rows) or (any(row.numbers for row in levels) and not is_pivot):
        return None
    return height, index + [" ".join(row.cells[at] for row in levels) for at in range(corner, top.width)]


def _has_index(header: Row, rows: list[Row], labels: set[int]) -> bool:
    """Whether the header lacks a cell above the row names, as R writes a table and pandas prints one."""
    are_quoted = all(row.text.startswith('"') for row in (header, *rows))
    return header.width + 1 == rows[0].width and (0 in labels or _are_numbered(rows) or are_quoted)


def _is_header(row: Row, rows: list[Row], labels: set[int]) -> bool:
    """Whether a line has a name for most columns of values, which a title or a caption has not."""
    first = rows[0]
    if row.text.rstrip().endswith((":", "=")) or not row.words:
        return False
    if _has_index(row, rows, labels):
        return row.filled == row.width
    columns = [at for at in range(min(max(first.filled, row.filled), len(first.cells))) if at not in labels]
    named = sum(bool(row.cells[at]) for at in columns if at < len(row.cells))
    has_corner = not row.cells[0] and named == len(columns) - 1
    return (
        first.filled <= row.width and row.filled <= first.width and (2 * named > len(columns) or has_corner)
    )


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
    cells = row.cells + first.cells
    # In a spreadsheet, "a1" and "b2" are more likely names.
    are_hexadecimal = not is_tabular and are_hex_words(cells)
    if first.width == row.width and row.words and are_hexadecimal:
        raise not_a_number(row.number, row.words[0])
    is_captioned_row = row.word_columns == {0} and row.numbers > 1 and first.kind == "numbers"
    is_captioned_row &= row.numbers == first.filled or row.cells[0].endswith((":", "="))
    is_second_header = is_tabular and first.width == 1 and len(above) > 1
    if (is_captioned_row and not SPEAKS_OF_SHAPE.search(row.cells[0])) or (
        is_second_header and re.search(r"(?<![\w.])[0-9]+[.][0-9]+(?![0-9.])", row.text[:200])
    ):
        raise TensorError(
            f"line {row.number} may be a heading or the first row: {quoted(row.text.strip())}",
            "Take its words out, or start the line with # to leave it out.",
        )


def _names(cells: list[str]) -> list[str]:
    """The column names, made distinct as pandas does. Only an index, in the first column, has none."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for at, cell in enumerate(map(without_guard, cells)):
        name = base = cell or (f"Unnamed: {at}" if at else "")
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)


class _Finder:
    def __init__(self, lines: list[Line], is_tabular: bool, options: RawOptions, first_line: int) -> None:
        self.is_tabular, self.options = is_tabular, options
        self.separator, self.rows = cut(lines, is_tabular, options.decimal is not None, first_line)
        self.start, self.labels, self.form = _values_start(self.rows, first_line)
        with_commas = [row for row in self.values if "," in row.text]
        if self.separator == "," and options.decimal == "comma" and are_split_numbers(with_commas):
            self.separator, self.rows = ";", [Row(line, ";", is_tabular, True) for line in lines]
            self.start, self.labels, self.form = _values_start(self.rows, first_line)

    @property
    def values(self) -> list[Row]:
        return [row for row in self.rows[self.start :] if row.filled]

    def _lacks_values(self, row: Row) -> bool:
        is_as_wide = row.width == self.rows[self.start].width
        return is_as_wide and all(at in self.labels or is_missing(cell) for at, cell in enumerate(row.cells))

    def _fits(self, row: Row) -> bool:
        """Whether it is a row of values, though with fewer labels than most."""
        is_as_wide = row.width == self.rows[self.start].width
        return is_as_wide and row.kind == "labelled" and row.word_columns < self.labels

    def _header_of_words(self) -> int | None:
        """Rows with no value may lie between it and the first numbers, and are then part of the table."""
        top, rows = self.start, self.rows
        while top and (
            self._lacks_values(rows[top - 1]) or (1 < top < self.start and self._fits(rows[top - 1]))
        ):
            top -= 1
        if (
            self.form
            or self.options.header is False
            or not top
            or not _is_header(rows[top - 1], self.values, self.labels)
        ):
            while self.start > top and (
                self.options.header is False or any(map(is_date, rows[self.start - 1].words))
            ):
                self.start -= 1
            return None
        self.start = top
        has_units = top > 1 and rows[top - 1].width > 1 and all(map(_UNIT.fullmatch, rows[top - 1].cells))
        return top - 2 if has_units and _is_header(rows[top - 2], self.values, self.labels) else top - 1

    def _header_of_numbers(self) -> int | None:
        first, *others = self.values
        if not others or self.options.header is False:
            return None
        # pandas leaves the cell above its index empty in a file, and prints none there.
        has_corner = not first.cells[0] and all(row.cells[0] for row in others)
        is_marked = has_corner and (
            (first.filled > 1 and counts_from(0, first.cells[1:]))
            or (first.filled > 1 and _are_numbered(others))
            or (0 in self.labels and may_be_header(self.values, (*self.labels,)))
        )
        is_printed = counts_from(0, first.cells) and _has_index(first, others, self.labels)
        if not (self.options.header or is_marked or is_printed):
            return None
        self.start += 1
        return self.start - 1

    def _follows_a_header(self, row: Row, above: list[Row]) -> bool:
        """Whether a header is above. If so, a row labelled by a number or date is a damaged first row of
        values.
        """
        has_values = row.numbers or any(is_date(row.cells[at]) for at in self.labels if at < len(row.cells))
        return bool(has_values) and any(
            each.filled >= row.filled > 1 and _is_header(each, self.values, self.labels)
            for each in above[-2:-1]
        )

    def _check_above(self, header: Row | None) -> None:
        above, first = [row for row in self.rows[: self.start] if row.filled], self.values[0]
        if self.separator == ",":
            refuse_split_numbers(self.values, above[-1] if above else None, self.options.header is False)
        for row in above:
            is_header = row is header and (self.options.header or not row.cells[0] or not row.words)
            is_second = row is header and self._follows_a_header(row, above)
            if not is_header and (is_second or row.is_spoilt(first.width, self.separator)):
                error = fault(row, self.labels)
                if row is header and not is_second:
                    raise TensorError(error.cause, f"If it names the columns, add --header. {error.hint}")
                raise error
        if not above or (header and (self.options.header or not header.words)):
            return
        _check_nearest_heading(above, first, self.is_tabular)
        row, is_open = above[-1], header is None and self.options.header is None and self.is_tabular
        if (
            is_open
            and self.separator == ","
            and 1 < row.filled == row.width < first.filled
            and row.number + 1 == first.number
        ):
            raise TensorError(
                f"line {row.number} has {row.width} cells, and the rows have {first.filled}",
                "If it is a title, add --no-header. If a comma splits a number, save it with semicolons.",
            )

    def _upper_levels(self, at: int) -> list[Row]:
        """The lines above a header that name every column too, as pandas writes them with no index."""
        header, levels = self.rows[at], self.rows[:at]
        if self.separator == " " or not 0 < at < _MOST_LEVELS or not header.width == len(header.cells) > 1:
            return []
        are_names = all(row.words and not row.numbers and row.width == header.width for row in levels)
        are_names &= all(levels[0].cells) and levels[0].number + at == header.number
        # Two different words are as likely a key and its value, such as `Station,Oslo`.
        is_level = header.width > 2 or any(len({*row.cells} - {""}) < 2 for row in (*levels, header))
        return levels if are_names and is_level else []

    def _names(self, header: Row, levels: list[Row]) -> list[str]:
        cells, values = split(header.text, self.separator, self.is_tabular), self.values
        if _has_index(header, values, self.labels):
            cells.insert(0, "")
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
        if not cells[0] and len(cells) > 1:
            # An empty corner is how pandas, R and spreadsheets mark a column of labels, which may be numbers.
            self.labels.add(0)
        if levels:
            stacks = zip_longest(*(row.cells for row in levels), cells)
            cells = [" ".join(filter(None, stack)) for stack in stacks]
        for at, name in enumerate(cells[: len(values[0].cells)]):
            days = (row.cells[at] for row in values if at < len(row.cells))
            if (
                name.lower() == "date"
                and len(cells) > 1
                and all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", day) for day in days)
            ):
                self.labels.add(at)
        return _names(cells + [""] * (values[0].width - len(cells)))[: max(len(cells), values[0].width)]

    def _under_stacked_header(self, height: int, names: list[str]) -> Table:
        header, rows = self.rows[height - 1], self.rows[height:]
        index = range(next(at for at, cell in enumerate(self.rows[0].cells) if cell))
        labels = {*index} | _label_columns(rows, {at for row in rows for at in row.word_columns})
        return Table(self.separator, rows, tuple(sorted(labels)), None, _names(names), header, [], None)

    def _doubt(self, labels: tuple[int, ...], titles: list[Row]) -> RowInDoubt | None:
        """For a table with no header. Under a caption such as `C =`, there is none."""
        first, *others = self.values
        is_captioned = self.form or (titles and titles[-1].text.rstrip().endswith((":", "=")))
        if self.options.header is not None or (is_captioned and not self.is_tabular):
            return None
        has_corner = not first.cells[0] and others and all(row.cells[0] for row in others)
        if (has_corner and (0 in labels or rise(first.cells[1:]))) or may_be_header(
            self.values, labels, self.separator == " " and not self.is_tabular
        ):
            return header_or_values(first)
        return None

    def table(self) -> Table:
        if self.options.header is not False and (stacked := _stacked_header(self.rows)):
            return self._under_stacked_header(*stacked)
        at = self._header_of_words()
        at = self._header_of_numbers() if at is None else at
        header = None if at is None else self.rows[at]
        self._check_above(header)
        levels = self._upper_levels(at or 0)
        names, labels = self._names(header, levels) if header else [], tuple(sorted(self.labels))
        titles = [row for row in self.rows[len(levels) : self.start] if row.filled and row is not header]
        doubt = self._doubt(labels, titles) if header is None else None
        if header and len({*header.words}) < len(header.words) and may_be_header(self.values, labels):
            # Under names that repeat, as in a pivot table, it may be the header's lower level.
            hint = "Leave it out with the index [1:], or keep it with [0:]."
            doubt = header_or_values(self.values[0])._replace(hint=hint)
        return Table(self.separator, self.rows[self.start :], labels, self.form, names, header, titles, doubt)


def find_table(lines: list[Line], is_tabular: bool, options: RawOptions, first_line: int = 1) -> Table:
    """The lines before `first_line` are known to be words."""
    return _Finder(lines, is_tabular, options, first_line).table()
