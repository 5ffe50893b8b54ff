"""Tables of computed values: a row for each tensor, or for each value with its place."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from rich.console import Console

from tensorcli.render.reports.lines import GAP, Line, Report, joined, pad_left, pad_right, styled, text_width
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, STRONG
from tensorcli.render.words import escape, index_text

_NOT_FINITE = ("nan", "inf", "-inf")


def _number(word: str, width: int) -> Line:
    return pad_left(styled(word, BAD if word in _NOT_FINITE else None), width)


class ResultTable(Report):
    """A table of results. Each row is a name, escaped already, and its values."""

    def __init__(self, title: str, rows: Sequence[Sequence[str]]) -> None:
        self.title, self.rows = escape(title), rows

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        _, *widths = (max(map(text_width, column)) for column in zip_longest(*self.rows, fillvalue=""))
        values_width = sum(widths) + len(GAP) * (len(widths) - 1)
        if widths:
            widths[0] += max(0, text_width(self.title) - values_width)
        values_width = max(values_width, text_width(self.title))
        room = width - values_width - len(GAP)
        name_width = max(
            len("name"), *(text_width(row[0]) for row in self.rows if text_width(row[0]) <= room), 0
        )
        title = pad_left(styled(self.title, FAINT), values_width)
        yield joined(styled(GAP), [pad_right(styled("name", FAINT), name_width), title])
        for name, *words in self.rows:
            label = styled(name)
            if text_width(name) > name_width:
                # A name is never cut, so that it can be copied.
                yield label
                label = []
            yield joined(styled(GAP), [pad_right(label, name_width), *map(_number, words, widths)])


def _places(indexes: Sequence[Sequence[int]], coordinates: Sequence[Mapping[str, str]]) -> Iterator[Line]:
    texts = [index_text(tuple(index)) for index in indexes]
    widest = max(map(len, texts), default=0)
    for text, found in zip(texts, coordinates, strict=True):
        named = (styled(escape(f"{name} = {value}"), ACCENT) for name, value in found.items())
        yield joined(styled(GAP), [styled(text.ljust(widest)), *named])


class PlacedValues(Report):
    def __init__(
        self,
        title: str | None,
        words: Sequence[str],
        indexes: Sequence[Sequence[int]],
        coordinates: Sequence[Mapping[str, str]],
    ) -> None:
        self.title, self.words, self.indexes, self.coordinates = title, words, indexes, coordinates

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        value_width = max(len("value"), *map(text_width, self.words))
        if self.title is not None:
            yield styled(escape(self.title), STRONG)
            yield styled(f"{'value':>{value_width}}{GAP}at", FAINT)
        for word, place in zip(self.words, _places(self.indexes, self.coordinates), strict=True):
            yield _number(word, value_width) + styled(GAP) + place


class IndexCoordinates(Report):
    def __init__(self, indexes: Sequence[Sequence[int]], coordinates: Sequence[Mapping[str, str]]) -> None:
        self.indexes, self.coordinates = indexes, coordinates

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        return _places(self.indexes, self.coordinates)
