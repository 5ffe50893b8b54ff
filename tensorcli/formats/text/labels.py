"""A column of labels. It is kept as text, and read as dates or numbers only when a command asks for it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.disk import Scratch
from tensorcli.core.dtypes import FLOAT64, INT64, DType
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Attrs
from tensorcli.core.regions import Region, split_range, to_slice
from tensorcli.core.tensor import Source
from tensorcli.formats.text.cells import is_plain, without_guard
from tensorcli.formats.text.dates import NO_DATE, DateReader, unknown_order
from tensorcli.formats.text.store import ValueStore

_CODE = re.compile("0[0-9]+|[0-9]{16,}")
_LONGEST_FIXED = 64
_RUN = 1 << 14
_MICROSECONDS = {"days": 86_400_000_000, "seconds": 1_000_000, "microseconds": 1}


def text_type(longest: int) -> DType:
    """More formats hold text of a fixed width, but one long label must not make every other as long."""
    return np.dtype(f"U{max(1, longest)}") if longest <= _LONGEST_FIXED else np.dtypes.StringDType()


class Texts(Source):
    """`letters` has each text in UTF-8 with a zero after it, and `starts` has where each begins."""

    def __init__(self, letters: Source, starts: Source, longest: int) -> None:
        super().__init__((starts.size - 1,), text_type(longest))
        self._letters, self._starts, self.path = letters, starts, letters.path
        self.element_bytes += 120 + 4 * letters.size // starts.size

    def cells(self, span: range) -> list[str]:
        first, last = (int(self._starts.load((range(at, at + 1),))[0]) for at in (span.start, span.stop))
        text = self._letters.load((range(first, last),)).tobytes().decode()
        cells = text.split("\0")[:-1]
        return list(map(without_guard, cells)) if "'" in text else cells

    def load(self, region: Region) -> HostArray:
        [span] = region
        values = np.empty(len(span), self.dtype)
        # A few labels from far apart must not bring all that lie between them into memory at once.
        for part in split_range(len(span), max(1, _RUN // abs(span.step))):
            wanted = span[to_slice(part)]
            ends = wanted[0], wanted[-1]
            values[to_slice(part)] = self.cells(range(min(ends), max(ends) + 1))[:: wanted.step]
        return values

    def runs(self) -> Iterator[list[str]]:
        return map(self.cells, split_range(self.size, _RUN))


class TextStore:
    def __init__(self, scratch: Scratch | None) -> None:
        self._letters, self._starts = ValueStore(np.dtype(np.uint8), scratch), ValueStore(INT64, scratch)
        self._starts.append(np.zeros(1, INT64))
        self._longest = 0

    def append(self, cells: Sequence[str]) -> None:
        letters = np.frombuffer("\0".join([*cells, ""]).encode(), np.uint8)
        ends = np.flatnonzero(letters == 0)
        self._longest = max(self._longest, int(np.diff(ends, prepend=-1).max(initial=1)) - 1)
        self._starts.append(ends + (self._letters.count + 1))
        self._letters.append(letters)

    def source(self) -> Texts:
        return Texts(self._letters.source(), self._starts.source(), self._longest)


class Labels(NamedTuple):
    values: Source
    attrs: Attrs = MappingProxyType({})


def _read(
    texts: Texts, read: Callable[[list[str]], HostArray], dtype: DType, scratch: Scratch | None
) -> Source:
    store = ValueStore(dtype, scratch)
    for cells in texts.runs():
        store.append(read(cells))
    return store.source()


def _blocks(source: Source) -> Iterator[HostArray]:
    return (source.load((span,)) for span in split_range(source.size, 4 * _RUN))


def _as_times(times: Source, has_zone: bool, scratch: Scratch | None) -> Labels | None:
    """Counted in the longest unit that holds them all."""
    known = [int(np.gcd.reduce(b[b != NO_DATE])) for b in _blocks(times) if (b != NO_DATE).any()]
    if not known:
        return None
    unit, length = next(each for each in _MICROSECONDS.items() if all(step % each[1] == 0 for step in known))
    store = ValueStore(INT64, scratch)
    for block in _blocks(times):
        store.append(np.where(block == NO_DATE, NO_DATE, block // length))
    origin = "1970-01-01 00:00:00+00:00" if has_zone else "1970-01-01"
    return Labels(store.source(), {"units": f"{unit} since {origin}", "calendar": "proleptic_gregorian"})


def _dates(texts: Texts, order: str | None, scratch: Scratch | None) -> Labels | None:
    found: list[tuple[Source, DateReader]] = []
    for each in [order] if order else ["dmy", "mdy"]:
        reader = DateReader(is_day_first=each == "dmy")
        with suppress(ValueError):
            found.append((_read(texts, reader.read, INT64, scratch), reader))
            if reader.swappable is None:
                break
        if order and not found and reader.swappable:
            raise TensorError(f"its dates are not all in the order {order}", "Check --date-order.")
    if len(found) > 1:
        raise unknown_order(found[0][1].swappable or "")
    return _as_times(found[0][0], found[0][1].has_zone, scratch) if found else None


def _integers(cells: list[str]) -> HostArray:
    numbers = list(map(int, cells))
    if list(map(str, numbers)) != cells:
        raise ValueError("a code such as 007 is text")
    return np.array(numbers, INT64)


def _floats(cells: list[str]) -> HostArray:
    if not all(map(is_plain, cells)) or any(map(_CODE.fullmatch, cells)):
        raise ValueError("they are words, or codes that a float would change")
    return np.array(cells, FLOAT64)


def typed(texts: Texts, name: str, date_order: str | None, scratch: Scratch | None) -> Labels:
    """As numbers or dates if all are, and else as they are written."""
    for read, dtype in () if name.lower() == "date" else ((_integers, INT64), (_floats, FLOAT64)):
        with suppress(ValueError, OverflowError):
            return Labels(_read(texts, read, dtype, scratch))
    return _dates(texts, date_order, scratch) or Labels(texts)
