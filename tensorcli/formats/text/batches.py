"""Runs of parsed values, and their conversion to a type."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import Protocol

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.decimals import round_decimals
from tensorcli.core.dtypes import DType, bits_dtype, component, integer_range, is_complex, is_inexact
from tensorcli.core.regions import Shape
from tensorcli.formats.text.cells import MISSING, HexInteger

# From here on, float64 does not hold every integer.
_EXACT_INTEGERS = 2.0**53


def has_only_integers(text: str) -> bool:
    """For text that holds nothing but separators and numbers as Python spells them."""
    return not any(letter in text for letter in ".eEnNj")


class Batch:
    """Some values, in the order of the file.

    They are kept as float64, with their text for exact conversion.
    """

    def __init__(self, values: HostArray, is_integer: bool, spell: Callable[[], list[str]]) -> None:
        self.values, self.is_integer, self._spell = values, is_integer, spell
        # Which values are missing, if any are; and the cells of each column of labels.
        self.missing: HostArray | None = None
        self.labels: list[list[str]] = []
        self.is_hexadecimal = False

    @classmethod
    def of(cls, words: list[str]) -> "Batch":
        """Parse cells that are in Python's spelling already."""
        text = "".join(words)
        if "j" in text:
            return cls(np.array(list(map(complex, words))), False, lambda: words)
        batch = cls.of_floats(words, text)
        # printf's %#x writes a zero with no 0x.
        batch.is_hexadecimal = all(isinstance(word, HexInteger) or word == "0" for word in words) and any(
            isinstance(word, HexInteger) for word in words
        )
        return batch

    @classmethod
    def of_floats(cls, words: list[str], text: str) -> "Batch":
        """`text` has all their letters. A ValueError if one is no number."""
        values = np.fromiter(map(float, words), np.float64, len(words))
        gaps = [at for at in np.flatnonzero(np.isnan(values)).tolist() if words[at] is MISSING]
        batch = cls(values, has_only_integers(text) and not gaps, lambda: words)
        batch.missing = np.array(gaps) if gaps else None
        return batch

    def with_signed_nans(self) -> "Batch":
        """Where some values are missing, those are the NaNs with no sign, and all other NaNs have one."""
        if self.values.dtype.kind == "f":
            self.values[np.isnan(self.values)] = -np.nan
            if self.missing is not None:
                self.values[self.missing] = np.nan
        return self

    def as_bits(self, dtype: DType) -> HostArray | None:
        """Integers as the bit patterns of `dtype`, or None if one is too wide."""
        if dtype.kind in "bc" or dtype.itemsize > 8:
            return self.converted(dtype)
        bits = self._integers(bits_dtype(dtype))
        return None if bits is None else bits.view(dtype)

    @cached_property
    def words(self) -> list[str]:
        return self._spell()

    @cached_property
    def _greatest(self) -> float:
        """The greatest magnitude, or NaN if a value is NaN. With it, most batches need no closer look."""
        values = self.values.view(np.float64)
        return float(np.maximum(values.max(initial=0), -values.min(initial=0)))

    @property
    def has_nan(self) -> bool:
        return math.isnan(self._greatest)

    def _large(self) -> list[int]:
        if self._greatest < _EXACT_INTEGERS:
            return []
        return list(np.flatnonzero(np.abs(self.values) >= _EXACT_INTEGERS).tolist())

    def inexact_in_float64(self) -> str | None:
        """An integer that float64 rounds, or a number beyond its range."""
        for at in self._large() if self.values.dtype.kind == "f" else ():
            word, value = self.words[at], float(self.values[at])
            if (np.isinf(value) and "n" not in word.lower()) or (
                has_only_integers(word) and Decimal(word) != Decimal.from_float(value)
            ):
                return word
        return None

    def converted(self, dtype: DType) -> HostArray | None:
        """Each value rounded once to `dtype`, or None if one does not fit."""
        if is_complex(self.values.dtype) and not is_complex(dtype):
            return None
        return self._floats(dtype) if is_inexact(dtype) else self._integers(dtype)

    def _floats(self, dtype: DType) -> HostArray | None:
        values, part = self.values, component(dtype)
        if part.itemsize == 8:
            return values.astype(dtype, copy=False)
        with np.errstate(all="ignore"):
            if is_complex(values.dtype):
                result = values.astype(dtype)
            elif part.itemsize > 8:
                result = np.array(self.words, part).astype(dtype)
            else:
                result = round_decimals(values, part, lambda at: self.words[at]).astype(dtype, copy=False)
            is_lost = (np.isfinite(values) & ~np.isfinite(result)) | (np.isnan(values) != np.isnan(result))
        return None if is_lost.any() else result

    def _integers(self, dtype: DType) -> HostArray | None:
        values, (low, high) = self.values, integer_range(dtype)
        if not ((values >= float(low)) & (values <= float(high)) & (values == np.rint(values))).all():
            return None
        with np.errstate(invalid="ignore"):
            result = values.astype(dtype)
        for at in self._large():
            exact = Decimal(self.words[at])
            if exact != int(exact) or not low <= exact <= high:
                return None
            result[at] = int(exact)
        return result


class Parser(Protocol):
    """Reads a tensor's text. The shape and the notes are known once the batches have all been taken."""

    def batches(self) -> Iterator[Batch]: ...

    def shape(self) -> Shape: ...

    def notes(self) -> list[str]: ...
