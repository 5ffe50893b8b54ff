"""Changing the type of values: casts that never wrap, rounding to codes, and times in other units."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.compiled.library import fits_double, merged
from tensorcli.core.dtypes import (
    FLOAT64,
    DType,
    component,
    dtype_name,
    integer_range,
    is_complex,
    is_float,
    is_inexact,
    is_long_double,
    is_narrow_float,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.floats import float_format, to_float64_for_rounding
from tensorcli.core.regions import Index, Region, index_in
from tensorcli.kernels.primitives import first_at

if TYPE_CHECKING:
    from fractions import Fraction

ROUNDINGS = ("away", "even", "floor", "trunc")
# How xarray and NumPy store a date that is missing.
MISSING_DATE = -(1 << 63)


def does_not_fit(value: Any, index: Index, dtype: DType) -> TensorError:
    return TensorError(
        f"the value {value} at index {list(index)} does not fit {dtype_name(dtype)}",
        "Add --saturate to clamp such values, or choose a --dtype that holds them.",
    )


def refuse_marked(backend: Backend, region: Region, values: Array, bad: Array, dtype: DType) -> None:
    if bool(bad.any()):
        index, value = first_at(backend.xp, bad, region, values)
        raise does_not_fit(backend.download(value)[0], index, dtype)


def _from_long_double(region: Region, values: HostArray, dtype: DType, saturate: bool) -> Array:
    result, form = HOST.narrow(values, dtype), float_format(dtype)
    rounded = HOST.widen(result, dtype)
    bad = np.where(np.isinf(values), np.isnan(rounded), np.isfinite(values) & ~np.isfinite(rounded))
    if not saturate:
        refuse_marked(HOST, region, values, bad, dtype)
    return HOST.narrow(np.where(bad, np.where(values > 0, form.largest, form.lowest), rounded), dtype)


def _to_float(
    backend: Backend, region: Region, values: Array, dtype: DType, saturate: bool, source: DType | None = None
) -> Array:
    """Convert to a float type. `source` is the type of the values, if they are not widened yet."""
    source = values.dtype if source is None else source
    if source == dtype:
        return values
    if is_long_double(dtype) or not (is_float(source) or is_narrow_float(dtype)):
        # The type has room for them all.
        return backend.narrow(backend.widen(values, source), dtype)
    if is_long_double(source):
        return _from_long_double(region, values, dtype, saturate)
    if fits_double(source):
        result, records = backend.convert(values, source, dtype, saturate)
    else:
        result, records = backend.convert(
            to_float64_for_rounding(backend.xp, values), FLOAT64, dtype, saturate
        )
    if not saturate and (lost := merged("convert", *backend.fetch(records))).count:
        value = backend.widen(values.reshape(-1)[lost.first : lost.first + 1], source)
        raise does_not_fit(backend.download(value)[0], index_in(region, lost.first), dtype)
    return result


def _to_complex(backend: Backend, region: Region, values: Array, dtype: DType, saturate: bool) -> Array:
    xp, part = backend.xp, component(dtype)
    real = _to_float(backend, region, values.real if is_complex(values.dtype) else values, part, saturate)
    pairs = xp.zeros((*values.shape, 2), part)
    pairs[..., 0] = real
    if is_complex(values.dtype):
        pairs[..., 1] = _to_float(backend, region, values.imag, part, saturate)
    return pairs.view(dtype).reshape(values.shape)


def _to_integer(backend: Backend, region: Region, values: Array, dtype: DType, saturate: bool) -> Array:
    xp = backend.xp
    low, high = integer_range(dtype)
    if np.can_cast(values.dtype, dtype) or (low - 1 < values.min().item() and values.max().item() < high + 1):
        return values.astype(dtype, copy=False)
    if is_float(values.dtype):
        # One past the top is a power of two, which a float holds exactly.
        whole = xp.trunc(values)
        under, over, missing = whole < float(low), whole >= float(high + 1), xp.isnan(values)
        bad = under | over | missing
    else:
        least, most = integer_range(values.dtype)
        under, over = values < max(low, least), values > min(high, most)
        bad = under | over
    if not saturate:
        refuse_marked(backend, region, values, bad, dtype)
    result = xp.where(bad, 0, values).astype(dtype)
    result[under] = low
    result[over] = high
    return result


def fit(backend: Backend, region: Region, values: Array, dtype: DType, saturate: bool) -> Array:
    """Widened values as a block of `dtype`: floats round to nearest and integers truncate."""
    if dtype.kind == "b":
        return values != 0
    if not is_inexact(dtype):
        return _to_integer(backend, region, values, dtype, saturate)
    return (_to_complex if is_complex(dtype) else _to_float)(backend, region, values, dtype, saturate)


class Convert(NamedTuple):
    source: DType
    target: DType
    saturate: bool = False

    def __call__(self, backend: Backend, region: Region, block: Array) -> Array:
        if is_float(self.source) and is_float(self.target):
            return _to_float(backend, region, block, self.target, self.saturate, self.source)
        return fit(backend, region, backend.widen(block, self.source), self.target, self.saturate)


class SameBits(NamedTuple):
    target: DType

    def __call__(self, backend: Backend, region: Region, block: Array) -> Array:
        return backend.xp.ascontiguousarray(block).view(backend.carrier(self.target))


class PadStrings(NamedTuple):
    """Pads fixed-width strings to a greater width."""

    target: DType

    def __call__(self, backend: Backend, region: Region, block: Array) -> Array:
        return block.astype(self.target, copy=False)


class Rounder(NamedTuple):
    """Rounds to the codes of a type, as the last step of encoding. NaN is an error unless `saturate_nan`."""

    target: DType
    rounding: str
    saturate_nan: bool
    # Whether a value beyond the type's range gets the nearest code, instead of raising an error.
    clamps: bool = True

    def _whole(self, xp: Any, steps: Array) -> Array:
        if self.rounding != "away":
            return {"even": xp.rint, "floor": xp.floor, "trunc": xp.trunc}[self.rounding](steps)
        # Adding a half before truncating would round 0.49999999999999994 up.
        rounded = xp.trunc(steps)
        rounded += xp.copysign((xp.abs(steps - rounded) >= 0.5).astype(FLOAT64), steps)
        return rounded

    def store(self, backend: Backend, region: Region, steps: Array, zero_point: Any) -> Array:
        xp = backend.xp
        if is_float(self.target):
            # Adding a zero point of 0 would turn -0 into 0.
            shifted = xp.where(zero_point == 0, steps, steps + zero_point)
            return _to_float(backend, region, shifted, self.target, self.clamps)
        if not self.saturate_nan:
            refuse_marked(backend, region, steps, xp.isnan(steps), self.target)
        return _to_integer(backend, region, self._whole(xp, steps) + zero_point, self.target, self.clamps)


class ConvertTimes(NamedTuple):
    """Times in other units: `value * factor + offset`, with one rounding where the values are whole."""

    source: DType
    target: DType
    factor: "Fraction"
    offset: "Fraction"

    def __call__(self, backend: Backend, region: Region, block: Array) -> Array:
        xp, values = backend.xp, backend.widen(block, self.source).astype(self.target)
        below = math.lcm(self.factor.denominator, self.offset.denominator)
        factor, offset = self.factor * below, self.offset * below
        if is_float(self.target):
            steps = values * float(factor)
            # An hour is no exact fraction of a day, and must still come out as a whole hour.
            steps = xp.where(
                xp.abs(steps - xp.rint(steps)) <= xp.abs(steps) * 2.0**-51, xp.rint(steps), steps
            )
            return (steps + float(offset)) / float(below)
        dates = xp.where(values == MISSING_DATE, 0, values)
        if float(abs(dates.astype(FLOAT64) * float(factor) + float(offset)).max()) >= 2.0**63:
            raise TensorError("its times do not fit int64 in the units of the first input", "Join fewer.")
        return xp.where(values == MISSING_DATE, values, dates * int(factor) + int(offset))
