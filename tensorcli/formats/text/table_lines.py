"""The lines of a table that is written with its labels, spelt as pandas and spreadsheets read them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.decimals import shortest_words
from tensorcli.core.dtypes import is_float, is_number
from tensorcli.core.nodes import TableFacts
from tensorcli.core.regions import Region, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import View
from tensorcli.formats.text.cells import with_guard

# What would end the cell, or make its line a comment, for us or for a spreadsheet that guesses the separator.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n#]|^[\s%]|\s$|/[/*]')
# What a cell takes while its line is put together.
_CELL_BYTES = 160
_TRUTHS = {"0": "False", "0.0": "False", "1": "True", "1.0": "True"}


def text_cell(label: str) -> str:
    label = with_guard(label)
    return '"' + label.replace('"', '""') + '"' if _NEEDS_QUOTES.search(label) else label


class Columns(NamedTuple):
    """One column of a table, or several side by side."""

    names: Sequence[str]
    # With a row for each line. Text of single characters has those on a second axis.
    values: Tensor
    # Spells them, if they are times.
    spell_times: Callable[[HostArray], list[str]] | None = None
    # Of the table that they come from, which says how each was spelt.
    facts: TableFacts = TableFacts()

    def _texts(self, block: HostArray) -> list[str]:
        is_spelt_out = block.dtype == "S1" and block.ndim == 2
        texts = list(map(b"".join, block.tolist())) if is_spelt_out else block.reshape(-1).tolist()
        cells = {
            text: text_cell(text.decode(errors="backslashreplace") if isinstance(text, bytes) else str(text))
            for text in set(texts)
        }
        return list(map(cells.__getitem__, texts))

    def cells(self, block: HostArray, gap: str) -> list[list[str]]:
        """Those of each column."""
        if self.spell_times is not None:
            return [self.spell_times(block)]
        if not is_number(block.dtype):
            return [self._texts(block)]
        flat = block.reshape(-1)
        words = shortest_words(flat)
        if self.values.has_missing and is_float(block.dtype):
            for at in np.flatnonzero(np.isnan(flat) & ~np.signbit(flat)).tolist():
                words[at] = gap
        return [self._as_read(name, words[at :: len(self.names)]) for at, name in enumerate(self.names)]

    def _as_read(self, name: str, words: list[str]) -> list[str]:
        """Restore a column's integers or booleans, which the table's one type turned into floats."""
        if name in self.facts.booleans:
            return list(map(_TRUTHS.get, words, words))
        return [word.removesuffix(".0") for word in words] if name in self.facts.whole_numbers else words


def header_line(names: Sequence[str], separator: str) -> str:
    return separator.join(map(text_cell, names)) + "\n"


class TableLines(View):
    """A line of text for each row. `order` has the columns' numbers from left to right."""

    def __init__(self, parts: Sequence[Columns], order: Sequence[int], separator: str, gap: str) -> None:
        bases = [part.values for part in parts]
        super().__init__(bases, bases[0].shape[:1], np.dtype(object), Grain.of(1))
        self._parts, self._order, self._separator, self._gap = parts, order, separator, gap
        # Text is put together on the host, so its values are worked out there too.
        self.computes = False
        self.element_bytes += _CELL_BYTES * len(order)

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        columns = [
            cells
            for part, base in zip(self._parts, self.bases, strict=True)
            for cells in part.cells(base.read((*region, *whole(base.shape[1:]))), self._gap)
        ]
        rows = zip(*(columns[at] for at in self._order), strict=True)
        return np.array(list(map(self._separator.join, rows)), object)
