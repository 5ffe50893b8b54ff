"""One value as text."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, component, is_complex, is_float, is_long_double, is_number, is_opaque

Precision = int | Literal["full", "shortest"] | None
# Turns each value of a flat array into text.
Speller = Callable[[HostArray], list[str]]

DEFAULT_DIGITS = 6
# More digits than any float has; `%g` drops the zeros that would follow.
_MOST_DIGITS = 20_000
_LONG_DOUBLE_DIGITS = math.ceil((np.finfo(np.longdouble).nmant + 1) * math.log10(2)) + 1


def escape(text: str) -> str:
    """Text from a file or a user, with its control characters and lone surrogates escaped."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def significant_digits(precision: Precision, dtype: DType) -> int:
    """How many significant digits to show. For "shortest", it is the most that the type can need."""
    if precision is None:
        return DEFAULT_DIGITS
    if isinstance(precision, int):
        return min(max(1, precision), _MOST_DIGITS)
    size = component(dtype).itemsize
    return 9 if size <= 4 else 17 if size == 8 else _LONG_DOUBLE_DIGITS


def as_float64(values: HostArray) -> HostArray:
    # Casting a signalling NaN would warn.
    with np.errstate(all="ignore"):
        return values.astype(np.float64)


def _long_double_word(value: np.longdouble, digits: int) -> str:
    """C's `%Lg`; Python's `%g` would round to float64 first."""
    if not np.isfinite(value):
        return str(value)
    mantissa, exponent = np.format_float_scientific(value, digits - 1, unique=False).split("e")
    if -4 <= int(exponent) < digits:
        fixed = np.format_float_positional(value, digits - 1 - int(exponent), unique=False)
        return fixed.rstrip("0").rstrip(".")
    return f"{mantissa.rstrip('0').rstrip('.')}e{exponent}"


def _float_words(values: HostArray, digits: int | None) -> list[str]:
    if is_long_double(values.dtype):
        return [str(value) if digits is None else _long_double_word(value, digits) for value in values]
    spell = repr if digits is None else f"%.{digits}g".__mod__
    return list(map(spell, as_float64(values).tolist()))


def number_words(values: HostArray, digits: int | None) -> list[str]:
    """Floats as `%.{digits}g`, or with no `digits` as the shortest text that reads back exactly."""
    if is_complex(values.dtype):
        parts = zip(_float_words(values.real, digits), _float_words(values.imag, digits), strict=True)
        return [f"{real}{'' if imag[0] == '-' else '+'}{imag}j" for real, imag in parts]
    if is_float(values.dtype):
        return _float_words(values, digits)
    return list(map("%d".__mod__, values.tolist()))


def hex_words(values: HostArray) -> list[str]:
    """The bits of numbers, and the bytes of anything else that has some of its own."""
    dtype = values.dtype
    if is_complex(dtype):
        return list(map("{}:{}".format, hex_words(values.real), hex_words(values.imag)))
    if dtype.hasobject:
        return [_object_bits(value) for value in values]
    data, size = values.tobytes(), dtype.itemsize
    step = -1 if is_number(dtype) and np.little_endian else 1
    return [f"0x{data[at * size : (at + 1) * size][::step].hex()}" for at in range(len(values))]


def _object_bits(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(hex_words(value.reshape(-1)))}]"
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return f"0x{value.hex()}" if isinstance(value, bytes) else word(value)


def word(value: Any, precision: Precision = None, *, quoted: bool = True) -> str:
    """Any value of a tensor or an attribute, escaped. Strings within a record or a list are always quoted."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return f'"{escape(value)}"' if quoted else escape(value)
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return f"[{', '.join(word(item, precision) for item in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{word(key)}: {word(item, precision)}" for key, item in value.items()) + "}"
    if isinstance(value, np.ndarray):
        return word(value[()], precision, quoted=quoted)
    if isinstance(value, float | complex | np.generic):
        return _scalar_word(np.asarray(value), precision)
    return escape(str(value))


def _scalar_word(value: HostArray, precision: Precision) -> str:
    dtype = value.dtype
    if dtype.names is not None:
        return f"({', '.join(word(value[field], precision) for field in dtype.names)})"
    if is_opaque(dtype):
        return hex_words(value.reshape(1))[0]
    if is_number(dtype):
        return speller(dtype, precision)(value.reshape(1))[0]
    return escape(str(value))


def speller(dtype: DType, precision: Precision, *, bits: bool = False, quoted: bool = False) -> Speller:
    if bits:
        return hex_words
    if is_number(dtype) and precision == "shortest":
        # Imported here to spare every other output its start-up time.
        from tensorcli.core.decimals import shortest_words

        return shortest_words
    if is_number(dtype):
        return partial(number_words, digits=significant_digits(precision, dtype))
    return lambda values: [word(value, precision, quoted=quoted) for value in values]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def index_text(index: tuple[int, ...]) -> str:
    """An index as an address takes it."""
    return str(list(index)) if index else "[()]"
