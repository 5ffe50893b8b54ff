"""Lines such as `C[1][2] = 0.5`, whose values are placed by their indexes."""

import math
import re
from array import array
from collections.abc import Iterator

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import MAX_AXES, Shape, split_range
from tensorcli.formats.text.batches import Batch
from tensorcli.formats.text.cells import MISSING, not_a_number, respelt

_TARGET = re.compile(r"(?<![\w.])([A-Za-z_][\w.]*+) ?((?:\[ *\d{1,18}(?: *, *\d{1,18})* *\])++)\s*[=:]")
_ANY_ASSIGNMENT = re.compile(r"(?<![\w.])([A-Za-z_][\w.]*+) ?((?:\[[-\d, ]+\])++)\s*[=:]\s*([^\s\[{]*)\s*$")
_CELL, _INDEX = re.compile(r"[^\s,;]+"), re.compile(r"\d+")
_BATCH_VALUES = 1 << 16
# What a value takes while it waits for the others: its text, its index and its place in a set.
_BYTES_PER_VALUE = 256

Index = tuple[int, ...]


def assignments(number: int, text: str) -> list[tuple[str, Index, list[str]]]:
    """The name, the index and the values of each on a line, if that is what the line holds."""
    parts = _TARGET.split(text)[1:] if "[" in text else []
    found = []
    for name, index, rest in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        cells = _CELL.findall(rest)
        if not cells or cells[0].startswith(("[", "{")) or "(" in cells[0][-2:]:
            # A caption or a declaration, whose brackets hold a shape.
            return []
        words = list(map(respelt, cells))
        if None in words:
            if not any(map(str.isdigit, rest)):
                return []
            raise not_a_number(number, cells[words.index(None)])
        found.append((name, tuple(map(int, _INDEX.findall(index))), list(filter(None, words))))
    return found


def unread_assignment(number: int, text: str) -> tuple[str, TensorError] | None:
    """The name on a line such as `y[3] = ovf` or `y[-1] = 2`, and what is wrong if that is a tensor's."""
    if "[" not in text or (match := _ANY_ASSIGNMENT.search(text[-1000:])) is None:
        return None
    if match[3] and "-" not in match[2]:
        return match[1], not_a_number(number, match[3])
    lack = "a negative index" if match[3] else "no value"
    return match[1], TensorError(f"line {number} has {lack}", "Start the line with # to leave it out.")


class IndexedParser:
    """The values of one name. A place that no line gives is missing."""

    def __init__(self, name: str, number: int, memory: int) -> None:
        self._name, self._number, self._memory = name, number, memory
        self._seen: set[Index] = set()
        self._indexes, self._words = array("q"), list[str]()
        self._form: tuple[int, int] | None = None

    def has(self, index: Index) -> bool:
        return index in self._seen

    def add(self, number: int, index: Index, words: list[str]) -> None:
        self._form = self._form or (len(index), len(words))
        if self._form != (len(index), len(words)) or len(index) >= MAX_AXES:
            raise TensorError(
                f"line {number} has other counts of indexes or values than line {self._number}",
                "Start the line with # to leave it out.",
            )
        self._seen.add(index)
        self._indexes.extend(index)
        self._words += words
        if len(self._words) * _BYTES_PER_VALUE > self._memory:
            raise self._too_large(f"more than {len(self._words) - 1:,}")

    def _too_large(self, count: str) -> TensorError:
        return TensorError(
            f"{self._name}, from line {self._number} on, has {count} places to put in order",
            "Check its indexes, print it in rows, or raise --memory.",
        )

    def _index_columns(self) -> np.ndarray:
        return np.frombuffer(self._indexes, np.int64).reshape(len(self._seen), -1).T

    def shape(self) -> Shape:
        shape, width = (self._index_columns().max(axis=1) + 1).tolist(), len(self._words) // len(self._seen)
        return (*shape, width) if width > 1 else tuple(shape)

    def batches(self) -> Iterator[Batch]:
        columns, size = self._index_columns(), math.prod(self.shape())
        if size * _BYTES_PER_VALUE > self._memory:
            raise self._too_large(f"{size:,}")
        words = np.empty(size, object)
        words.fill(MISSING)
        given = np.array(self._words, object).reshape(len(self._seen), -1)
        words.reshape(*self.shape()[: len(columns)], -1)[tuple(columns)] = given
        return (Batch.of(words[run.start : run.stop].tolist()) for run in split_range(size, _BATCH_VALUES))

    def notes(self) -> list[str]:
        return []
