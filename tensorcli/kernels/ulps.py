"""Errors in ulps: how many steps between neighbouring values of ACTUAL's type it takes to reach EXPECTED."""

import math
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.dtypes import FLOAT64, DType, component, is_complex, is_float, is_inexact, is_long_double
from tensorcli.core.floats import float_format
from tensorcli.kernels.primitives import difference
from tensorcli.kernels.sort_keys import Order

# In an array of uint64, for a value that no number of steps reaches.
NEVER = np.iinfo(np.uint64).max


class UlpScale(NamedTuple):
    """How the C kernel counts the ulps of ACTUAL's type. See `distances` in comparisons.h."""

    # The distance between values that are evenly spaced, and otherwise 0.
    step: float = 0.0
    # Otherwise, a step is a distance of 2 to this power,
    shift: int = 0
    # and this is the largest magnitude that rounds to a finite value.
    reach: float = math.inf

    @classmethod
    def of(cls, dtype: DType, step: float | None) -> "UlpScale":
        if step is not None:
            # Real values are rounded, so a whole number of steps may come out a hair over.
            return cls(max(step * (1 + 1e-9), math.ulp(0)))
        if not is_float(dtype):
            return cls(1.0)
        if dtype == FLOAT64:
            return cls()
        form = float_format(dtype)
        halfway = form.largest + 2.0 ** (math.frexp(form.largest)[1] - form.mantissa_bits - 2)
        tie_rounds_down = form.mantissa_bits and form.overflow_bits % 2
        return cls(0.0, 53 - form.mantissa_bits, halfway if tie_rounds_down else math.nextafter(halfway, 0))

    def distance_beyond(self, steps: int) -> int:
        """The least distance that is more than so many steps."""
        distance = int(np.float64(min(steps, 2**1023)).view(np.uint64)) if self.step else steps << self.shift
        return min(distance + 1, NEVER)

    def steps(self, distance: int) -> int:
        return math.ceil(np.uint64(distance).view(FLOAT64)) if self.step else -(-distance >> self.shift)


def _float_steps(actual: HostArray, expected: HostArray, dtype: DType) -> HostArray:
    if actual.dtype == expected.dtype == dtype:
        start, end = (values.view(f"i{dtype.itemsize}") for values in (actual, expected))
        if (apart := start ^ end).min() >= 0:
            # On one side of zero, the bits themselves count the steps.
            np.subtract(start, end, out=apart)
            return np.asarray(np.abs(apart, out=apart).view(f"u{dtype.itemsize}"))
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
    """Count ulps for the types that the C kernel lacks. The values are finite and widened.

    `step` is the distance between the values of a quantized type.
    """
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
