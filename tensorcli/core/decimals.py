"""Between decimal text and floats: one rounding on the way in, and the fewest digits on the way out."""

from collections.abc import Callable
from decimal import Decimal

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, bits_dtype, is_extension_float, native
from tensorcli.core.floats import encode_floats

# Powers of ten are exact in float64 up to this one.
_EXACT_POWER = 22
_POWERS = np.array([float(10**power) for power in range(_EXACT_POWER + 1)])


def _bits(values: HostArray, dtype: DType) -> HostArray:
    """The bit patterns of float64 values after rounding them to `dtype`."""
    if is_extension_float(dtype):
        # ml_dtypes would round twice, by way of float32.
        return np.asarray(encode_floats(np, values, dtype))
    with np.errstate(all="ignore"):
        return values.astype(dtype).view(bits_dtype(dtype))


def round_decimals(values: HostArray, dtype: DType, text_at: Callable[[int], str]) -> HostArray:
    """Decimals in a narrow float type. `values` are their nearest float64, and `text_at` spells one exactly.

    The float64 can lie just halfway between two narrow floats when the decimal does not. The text decides.
    """
    bits = _bits(values, dtype)
    # A halfway point has at most 25 significant bits.
    few = np.flatnonzero((values.view(np.uint64) & (1 << 28) - 1 == 0) & np.isfinite(values) & (values != 0))
    below, above = (_bits(np.nextafter(values[few], side), dtype) for side in (-np.inf, np.inf))
    for at in np.flatnonzero(below != above):
        exact, halfway = Decimal(text_at(int(few[at]))), Decimal.from_float(values[few[at]])
        if exact != halfway:
            bits[few[at]] = above[at] if exact > halfway else below[at]
    return bits.view(dtype)


def _times_power_of_ten(digits: HostArray, powers: HostArray) -> HostArray:
    """`digits * 10**power`, rounded once, as reading the text `{digits}e{power}` would round it."""
    scales = _POWERS.take(np.abs(powers), mode="clip")
    values: HostArray = np.where(powers < 0, digits / scales, digits * scales)
    far = np.flatnonzero(np.abs(powers) > _EXACT_POWER)
    values[far] = list(map(float, map("{:.0f}e{}".format, digits[far].tolist(), powers[far].tolist())))
    return values


def _reads_back(decimals: HostArray, bits: HostArray, dtype: DType) -> HostArray:
    """Whether the decimals read back as the same floats, both directly and through float64 as in NumPy."""
    fits: HostArray = _bits(decimals, dtype) == bits
    good = decimals[fits]
    fits[fits] = round_decimals(good, dtype, lambda at: repr(float(good[at]))).view(bits.dtype) == bits[fits]
    return fits


def shortest_decimals(values: HostArray) -> HostArray:
    """For each float, the float64 whose `repr` is the shortest text that reads back as that float."""
    with np.errstate(all="ignore"):
        result = values.astype(np.float64)
    if values.dtype.itemsize == 8:
        return result
    left = np.flatnonzero(np.isfinite(result) & (result != 0))
    exact, bits = result[left], values[left].view(bits_dtype(values.dtype))
    # Start with nine digits, enough for float32, and drop one at a time while the text still reads back.
    powers = np.floor(np.log10(np.abs(exact))).astype(np.int64) - 8
    for _ in range(9):
        scaled = exact * 10.0**-powers
        digits = np.rint(scaled)
        decimals = _times_power_of_ten(digits, powers)
        fits = _reads_back(decimals, bits, values.dtype)
        # A power of two has more room above it than below, so the farther of the two decimals may do.
        retry = np.flatnonzero(~fits & (np.abs(np.frexp(exact)[0]) == 0.5))
        decimals[retry] = _times_power_of_ten(digits[retry] + np.sign(exact[retry]), powers[retry])
        fits[retry] = _reads_back(decimals[retry], bits[retry], values.dtype)
        left, exact, bits, powers = left[fits], exact[fits], bits[fits], powers[fits] + 1
        result[left] = decimals[fits]
    return result


def shortest_words(values: HostArray) -> list[str]:
    """A flat array of any numbers, each in the fewest digits that read back exactly in its own type."""
    values = values.astype(native(values.dtype), copy=False)
    if values.dtype.kind == "c":
        parts = zip(shortest_words(values.real), shortest_words(values.imag), strict=True)
        return [f"{real}{'' if imag[0] == '-' else '+'}{imag}j" for real, imag in parts]
    if values.dtype.kind in "biu":
        return list(map("%d".__mod__, values.tolist()))
    if values.dtype.itemsize > 8:
        return list(map(str, values))
    return list(map(repr, shortest_decimals(values).tolist()))
