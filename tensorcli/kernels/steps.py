"""Errors in ulps: how many representable steps of ACTUAL's type lead to EXPECTED, or past it."""

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.dtypes import FLOAT64, DType, component, is_complex, is_inexact, is_long_double
from tensorcli.core.floats import float_format
from tensorcli.kernels.ordering import Order
from tensorcli.kernels.primitives import difference

# In an array of uint64, for a value that no number of steps reaches.
NEVER = np.iinfo(np.uint64).max


def _places(values: HostArray, dtype: DType) -> HostArray:
    """Where each value lies on the ladder of a narrower `dtype`, with the rungs a power of two apart.

    The factor makes that type's subnormals float64's own, so that the bits count steps everywhere.
    """
    places: HostArray = np.multiply(values, 2.0 ** (-1022 - float_format(dtype).min_exponent), dtype=FLOAT64)
    places = places.view(np.int64)
    signs = places >> 63
    places &= np.iinfo(np.int64).max
    places ^= signs
    places -= signs
    return places


def _steps_within_range(actual: HostArray, expected: HostArray, dtype: DType) -> HostArray:
    spare_bits = 52 - float_format(dtype).mantissa_bits
    steps = _places(actual, dtype)
    steps -= _places(expected, dtype)
    np.abs(steps, out=steps)
    steps += (1 << spare_bits) - 1
    steps >>= spare_bits
    return steps.view(np.uint64)


def _float_steps(actual: HostArray, expected: HostArray, dtype: DType) -> HostArray:
    if actual.dtype == expected.dtype == dtype:
        start, end = (values.view(f"i{dtype.itemsize}") for values in (actual, expected))
        if (apart := start ^ end).min() >= 0:
            # On one side of zero, the bits themselves count the steps.
            np.subtract(start, end, out=apart)
            return np.asarray(np.abs(apart, out=apart).view(f"u{dtype.itemsize}"))
    is_narrower = dtype.itemsize < expected.dtype.itemsize <= 8 and expected.dtype.kind == "f"
    if is_narrower and float(np.abs(expected).max()) <= float_format(dtype).largest:
        # Many times quicker than rounding EXPECTED. What vanished below the first rung is still one step.
        return np.asarray(np.maximum(_steps_within_range(actual, expected, dtype), actual != expected))
    nearest = HOST.narrow(expected, dtype)
    start, end = (Order(dtype).keys_and_nans(HOST, each)[0] for each in (HOST.narrow(actual, dtype), nearest))
    distances = np.maximum(start, end) - np.minimum(start, end)
    steps: HostArray = distances.view(f"u{distances.itemsize}").astype(np.uint64, copy=False)
    if expected.dtype != dtype:
        rounded = HOST.widen(nearest, dtype)
        rest = difference(np, expected, rounded, np.result_type(expected, FLOAT64))
        steps += (rest != 0) & ((steps == 0) | ((rest > 0) == (end > start)))
        steps[~np.isfinite(rounded)] = NEVER
    return steps


def count_steps(
    actual: HostArray, expected: HostArray, errors: HostArray, dtype: DType, step: float | None
) -> HostArray:
    """Of finite, widened values, unsigned or as floats. `step` is a quantized type's even distance."""
    if step is not None:
        # Real values are rounded, so a whole number of steps may come out a hair over.
        return np.asarray(np.ceil(errors / step * (1 - 1e-9)))
    if not is_inexact(dtype):
        return np.asarray(np.ceil(errors))
    if is_complex(expected.dtype) and not is_complex(dtype):
        return np.where(errors > 0, np.inf, 0.0)
    if is_long_double(dtype):
        # From zero, the count would have thousands of digits.
        return np.asarray(np.ceil(errors / np.spacing(np.abs(actual))), FLOAT64)
    if is_complex(dtype):
        parts = ((actual.real, expected.real), (actual.imag, expected.imag))
        return np.asarray(np.maximum(*(_float_steps(a, e, component(dtype)) for a, e in parts)))
    return _float_steps(actual, expected, dtype)
