"""Float formats at the level of bits: exact decoding, and rounding that happens once.

Only integer and float64 operations are used, so the answers hold on a device that flushes float32
subnormals or lacks the type.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from tensorcli.core.dtypes import DType, bits_dtype


class FloatFormat(NamedTuple):
    """`style` is the suffix that ml_dtypes gives the type.

    "fn" has no infinity, and only the top pattern of each sign is NaN. "fnuz" has no infinity either, and
    its one NaN takes the place of negative zero. "fnu" is powers of two, with no sign, no zero and one NaN.
    """

    exponent_bits: int
    mantissa_bits: int
    bias: int
    style: Literal["ieee", "fn", "fnuz", "fnu"] = "ieee"

    @property
    def has_infinity(self) -> bool:
        return self.style == "ieee"

    @property
    def has_one_nan(self) -> bool:
        """Whether each value has a single pattern: there is one NaN, and no negative zero."""
        return self.style in ("fnuz", "fnu")

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal value."""
        return -self.bias if self.style == "fnu" else 1 - self.bias

    @property
    def sign_bit(self) -> int:
        """The mask of the sign bit. In a format with no sign, it is the bit above the highest."""
        return 1 << (self.exponent_bits + self.mantissa_bits)

    @property
    def overflow_bits(self) -> int:
        """The pattern after the largest finite one: infinity, or NaN in a format without it."""
        if self.has_infinity:
            return self.sign_bit - (1 << self.mantissa_bits)
        return self.sign_bit if self.style == "fnuz" else self.sign_bit - 1

    @property
    def nan_bits(self) -> int:
        return self.overflow_bits | (self.has_infinity << self.mantissa_bits >> 1)

    @property
    def largest(self) -> float:
        exponent, mantissa = divmod(self.overflow_bits - 1, 1 << self.mantissa_bits)
        return (1 + mantissa * 2.0**-self.mantissa_bits) * 2.0 ** (exponent - self.bias)

    @property
    def lowest(self) -> float:
        return 2.0**self.min_exponent if self.style == "fnu" else -self.largest


FLOAT_FORMATS = {
    "float64": FloatFormat(11, 52, 1023),
    "float32": FloatFormat(8, 23, 127),
    "float16": FloatFormat(5, 10, 15),
    "bfloat16": FloatFormat(8, 7, 127),
    "float8_e5m2": FloatFormat(5, 2, 15),
    "float8_e4m3": FloatFormat(4, 3, 7),
    "float8_e3m4": FloatFormat(3, 4, 3),
    "float8_e4m3fn": FloatFormat(4, 3, 7, "fn"),
    "float8_e4m3fnuz": FloatFormat(4, 3, 8, "fnuz"),
    "float8_e4m3b11fnuz": FloatFormat(4, 3, 11, "fnuz"),
    "float8_e5m2fnuz": FloatFormat(5, 2, 16, "fnuz"),
    "float8_e8m0fnu": FloatFormat(8, 0, 127, "fnu"),
}


def float_format(dtype: DType) -> FloatFormat:
    return FLOAT_FORMATS[dtype.type.__name__]


def power_of_two(exponent: Any) -> Any:
    return ((exponent + 1023) << 52).view(np.float64)


def decode_floats(xp: Any, bits: Any, dtype: DType) -> Any:
    """The float64 values of the bit patterns of a `dtype` narrower than float64."""
    form = float_format(dtype)
    flat = bits.reshape(-1).astype(np.int64)
    if form.style == "fnu":
        return xp.where(flat == form.nan_bits, np.nan, power_of_two(flat - form.bias)).reshape(bits.shape)
    magnitude = flat & (form.sign_bit - 1)
    binade = xp.maximum(magnitude >> form.mantissa_bits, 1) - 1
    steps = magnitude - (binade << form.mantissa_bits)
    values = steps.astype(np.float64) * power_of_two(binade + (form.min_exponent - form.mantissa_bits))
    values = xp.where(magnitude == form.overflow_bits, np.inf, values)
    values = xp.where(magnitude >= form.overflow_bits + form.has_infinity, np.nan, values)
    values = xp.where(flat >= form.sign_bit, -values, values)
    return (xp.where(flat == form.nan_bits, np.nan, values) if form.has_one_nan else values).reshape(
        bits.shape
    )


def encode_floats(xp: Any, values: Any, dtype: DType) -> Any:
    """The bit patterns of float64 `values`, rounded to the nearest `dtype` with ties to even."""
    form = float_format(dtype)
    flat = xp.ascontiguousarray(values).reshape(-1)
    # The cap keeps infinities and NaN out of the integer arithmetic; it still rounds to overflow.
    magnitude = xp.fmin(xp.abs(flat), 2 * form.largest)
    exponent = xp.maximum((magnitude.view(np.int64) >> 52) - 1023, form.min_exponent)
    steps = xp.rint(magnitude * power_of_two(form.mantissa_bits - exponent)).astype(np.int64)
    bits = ((exponent - form.min_exponent) << form.mantissa_bits) + steps
    if form.style == "fnu":
        # With no zero, the patterns count from the smallest power. Zero and less have no value here.
        bits = xp.where(flat > 0, xp.minimum(xp.maximum(bits - 1, 0), form.nan_bits), form.nan_bits)
    else:
        bits = xp.where(xp.isnan(flat), form.nan_bits, xp.minimum(bits, form.overflow_bits))
        signed = bits | ((flat.view(np.int64) >> 63) & form.sign_bit)
        bits = xp.where(bits == 0, 0, signed) if form.has_one_nan else signed
    return bits.astype(bits_dtype(dtype)).reshape(values.shape)


def to_float64_for_rounding(xp: Any, values: Any) -> Any:
    """`values` as float64, prepared so that rounding on to a narrower float acts as one single rounding."""
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        # Rounding to odd: the bits that float64 cannot keep are folded into the lowest that it can.
        low = values & 0x7FF
        odd = (values - low) | ((low != 0).astype(values.dtype) << 11)
        values = xp.where(xp.abs(values.astype(np.float64)) >= 2.0**53, odd, values)
    return values.astype(np.float64, copy=False)
