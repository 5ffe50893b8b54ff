"""Runs of parsed values, and their conversion to a type."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import Protocol

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.decimals import round_decimals
from tensorcli.core.dtypes import DType, component, integer_range, is_complex, is_inexact
from tensorcli.core.regions import Shape

# From here on, float64 does not hold every integer.
_EXACT_INTEGERS = 2.0**53


def has_only_integers(text: str) -> bool:
    """For text that holds nothing but separators and numbers as Python spells them."""
    return not any(letter in text for letter in ".eEnNj")


class Batch:
    """Values in the order of the file. They are kept as float64, and their text settles what that cannot."""

    def __init__(self, values: HostArray, is_integer: bool, spell: Callable[[], list[str]]) -> None:
        self.values, self.is_integer, self._spell = values, is_integer, spell

    @classmethod
    def of(cls, words: list[str]) -> "Batch":
        """From cells that have been respelt."""
        text = "".join(words)
        values = np.array(list(map(complex if "j" in text else float, words)))
        return cls(values, has_only_integers(text), lambda: words)

    @cached_property
    def words(self) -> list[str]:
        return self._spell()

    def _large(self) -> list[int]:
        return list(np.flatnonzero(np.abs(self.values) >= _EXACT_INTEGERS).tolist())

    def spoilt_by_float64(self) -> str | None:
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
    """One reading of a file. The shape and the notes are known once the batches have all been taken."""

    def batches(self) -> Iterator[Batch]: ...

    def shape(self) -> Shape: ...

    def notes(self) -> list[str]: ...
