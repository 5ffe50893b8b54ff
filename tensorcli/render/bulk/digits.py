"""`%g` for a whole block at once, several times quicker than formatting value by value.

A value's text is the sum of a template for its form (sign, exponent and count of digits), such as
"  -0.0000", and its digits. The few values that float64 cannot round for certain go through `%g` itself.
"""

from functools import cache

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, is_float, is_long_double
from tensorcli.render.words import as_float64, number_words

# With more, the rounding errors of scaling in float64 could reach the last digit.
_MOST_DIGITS = 10
# Exponents of two digits.
_EXPONENTS = range(-99, 100)
_SCALES = 10.0 ** np.arange(-110, 111)
_POWERS = 10 ** np.arange(19)
# This byte never occurs in UTF-8, so it can mark the bytes to drop.
FILLER = 0xFF


@cache
def _tables() -> tuple[HostArray, HostArray]:
    """For each number below 10,000: its four digits as bytes of 0 to 9, and how many zeros end it."""
    digits = np.indices((10,) * 4, np.uint8).reshape(4, -1).T.copy()
    return digits.view(np.uint32).reshape(-1), (digits[:, ::-1] == 0).cumprod(axis=1).sum(axis=1)


def _without_trailing_zeros(number: HostArray, digits: int) -> tuple[HostArray, HostArray]:
    """The numbers, and how many zeros each lost."""
    zeros = np.zeros_like(number)
    for _ in range(0, digits - 1, 4):
        more = _tables()[1].take(number - number // 10_000 * 10_000)
        number = (number / _POWERS.take(more)).astype(np.int64)
        zeros += more
    return number, np.minimum(zeros, digits - 1)


class BlockFormat:
    """`%.{digits}g`, right-aligned in `width` bytes."""

    def __init__(self, digits: int) -> None:
        self.digits = digits
        self.width = -(-(digits + 7) // 4) * 4
        self._known = np.zeros(len(_EXPONENTS) * digits * 2, bool)
        self._templates = np.zeros((self._known.size, self.width), np.uint8)
        # For each form: its length, and the powers of ten that open a gap for the point and shift left.
        self._lengths, self._gaps, self._shifts = np.ones((3, self._known.size), np.int64)

    @classmethod
    def for_type(cls, dtype: DType, digits: int) -> "BlockFormat | None":
        if dtype.kind in "biu" and dtype.itemsize <= 4:
            return cls(_MOST_DIGITS)
        supported = is_float(dtype) and not is_long_double(dtype) and digits <= _MOST_DIGITS
        return cls(digits) if supported else None

    def _learn(self, form: int) -> None:
        rest, negative = divmod(form, 2)
        at, zeros = divmod(rest, self.digits)
        ones = self.digits - zeros
        sign = "-" if negative else ""
        text = format(float(f"{sign}.{'1' * ones}e{_EXPONENTS[at] + 1}"), f".{self.digits}g")
        mantissa, letter, exponent = text.partition("e")
        template = f"{mantissa.replace('1', '0')}{letter}{exponent}".rjust(self.width)
        self._templates[form] = np.frombuffer(template.encode(), np.uint8)
        self._lengths[form] = len(text)
        self._gaps[form] = 10 ** (len(mantissa.partition(".")[2]) or self.digits)
        self._shifts[form] = 10 ** (len(text) - len(mantissa.rstrip("0")))
        self._known[form] = True

    def _split(self, values: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        """For each value: its form, its digits as an integer, and whether those may be rounded wrongly."""
        values = as_float64(values)
        with np.errstate(all="ignore"):
            size = np.abs(values)
            usual = (size > 1e-98) & (size < 1e99)
            size[~usual] = 1
        exponent = np.floor(np.log10(size)).astype(np.int64)
        scaled = size * _SCALES.take(_SCALES.size // 2 + self.digits - 1 - exponent)
        rounded = np.rint(scaled)
        unsure = np.abs(scaled - rounded) > 0.4999
        unsure |= (rounded < 10 ** (self.digits - 1)) | (rounded >= 10**self.digits)
        unsure |= ~usual & (values != 0)
        number, zeros = _without_trailing_zeros(rounded.astype(np.int64), self.digits)
        # Zero has the form of one.
        number *= usual
        forms = ((exponent - _EXPONENTS.start) * self.digits + zeros) * 2 + np.signbit(values)
        for form in np.flatnonzero(np.bincount(forms[~self._known.take(forms)])):
            self._learn(int(form))
        return forms, number, unsure

    def lengths(self, values: HostArray) -> HostArray:
        forms, _, unsure = self._split(values)
        lengths: HostArray = self._lengths.take(forms)
        lengths[unsure] = list(map(len, number_words(values[unsure], self.digits)))
        return lengths

    def cells(self, values: HostArray) -> tuple[HostArray, HostArray]:
        """A row of `width` bytes for each value, and the length of the text at the end of each row."""
        forms, number, unsure = self._split(values)
        gaps = self._gaps.take(forms)
        number = (number + (number / gaps).astype(np.int64) * gaps * 9) * self._shifts.take(forms)
        cells, lengths = self._templates.take(forms, axis=0), self._lengths.take(forms)
        for column in reversed(cells.view(np.uint32).T):
            higher = number // 10_000
            column += _tables()[0].take(number - higher * 10_000)
            number = higher
        words = number_words(values[unsure], self.digits)
        exact = "".join(text.rjust(self.width) for text in words).encode()
        cells[unsure] = np.frombuffer(exact, np.uint8).reshape(-1, self.width)
        lengths[unsure] = list(map(len, words))
        return cells, lengths
