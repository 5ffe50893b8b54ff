"""Integer arithmetic that is exact.

Each array carries bounds on its values. A step runs in 64 bits when the bounds prove that safe, and
otherwise, which takes values near the limits, on Python's integers on the host.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend
from tensorcli.core.dtypes import FLOAT64, INT64, UINT64, DType, integer_range, is_inexact
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region
from tensorcli.kernels.convert import does_not_fit, fit, refuse_marked
from tensorcli.kernels.primitives import first_at

Bounds = tuple[int, int]
OBJECT = np.dtype(object)
# A power beyond this many bits is refused before it is worked out.
MAX_POWER_BITS = 256


class Exact(NamedTuple):
    """An array of integers, with bounds on its values."""

    values: Array
    bounds: Bounds

    @classmethod
    def of(cls, values: Array) -> "Exact":
        if values.dtype == OBJECT or values.dtype.itemsize == 8:
            return cls(values, (0, 0)).tightened()
        return cls(values, integer_range(values.dtype))

    def tightened(self) -> "Exact":
        return Exact(self.values, (int(self.values.min()), int(self.values.max())))

    def held_as(self, backend: Backend, dtype: DType) -> Array:
        """The values as `dtype` on the backend, or as objects on the host."""
        if self.values.dtype == OBJECT:
            return self.values if dtype == OBJECT else backend.upload(self.values.astype(dtype))
        if dtype == OBJECT:
            host = backend.download(self.values)
            return (host.view(np.uint8) if host.dtype.kind == "b" else host).astype(OBJECT)
        return self.values.astype(dtype, copy=False)


def constant(backend: Backend, value: int) -> Exact:
    held = Exact(np.array([value], OBJECT), (value, value))
    return Exact(held.held_as(backend, _holder([held.bounds])), held.bounds)


def _magnitude(bounds: Bounds) -> int:
    return max(map(abs, bounds))


def _corners(function: Callable[..., int]) -> Callable[..., Bounds]:
    def bounds(*operands: Bounds) -> Bounds:
        results = [function(*corner) for corner in itertools.product(*operands)]
        return min(results), max(results)

    return bounds


def _up_to(limit: int, *operands: Bounds) -> Bounds:
    return -limit if any(low < 0 for low, _ in operands) else 0, limit


def _bitwise(left: Bounds, right: Bounds) -> Bounds:
    top = 1 << max((~bound if bound < 0 else bound).bit_length() for bound in (*left, *right))
    return -top if min(left[0], right[0]) < 0 else 0, top - 1


def _power(base: Bounds, exponent: Bounds) -> Bounds:
    return _up_to(max(1, _magnitude(base)) ** max(0, min(exponent[1], MAX_POWER_BITS)), base)


_BOUNDS: dict[str, Callable[..., Bounds]] = {
    "add": _corners(operator.add),
    "subtract": _corners(operator.sub),
    "multiply": _corners(operator.mul),
    "negative": _corners(operator.neg),
    "invert": _corners(operator.invert),
    "minimum": _corners(min),
    "maximum": _corners(max),
    "absolute": lambda operand: (0, _magnitude(operand)),
    "sign": lambda operand: _up_to(1, operand),
    "floor_divide": lambda left, right: _up_to(_magnitude(left), left, right),
    "remainder": lambda left, right: _up_to(_magnitude(right), right),
    "power": _power,
    "bitwise_and": _bitwise,
    "bitwise_or": _bitwise,
    "bitwise_xor": _bitwise,
}


def _holder(bounds: list[Bounds]) -> DType:
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    for dtype in (INT64, UINT64):
        least, most = integer_range(dtype)
        if least <= low and high <= most:
            return dtype
    return OBJECT


def _aligned(backend: Backend, operands: list[Exact], *more: Bounds) -> tuple[Any, list[Array]]:
    """The array library to use, and the operands in one type that also holds `more`."""
    dtype = _holder([*more, *(operand.bounds for operand in operands)])
    return np if dtype == OBJECT else backend.xp, [operand.held_as(backend, dtype) for operand in operands]


def compute(backend: Backend, ufunc: str, *operands: Exact) -> Exact:
    """A ufunc's exact result. Divisors must not be zero, nor exponents negative or huge."""
    known = list(operands)
    bounds = _BOUNDS[ufunc](*(operand.bounds for operand in known))
    if _holder([bounds, *(operand.bounds for operand in known)]) == OBJECT:
        known = [operand.tightened() for operand in known]
        bounds = _BOUNDS[ufunc](*(operand.bounds for operand in known))
    xp, arrays = _aligned(backend, known, bounds)
    values = getattr(xp, ufunc)(*arrays)
    return Exact.of(values) if values.dtype == OBJECT else Exact(values, bounds)


def _halves(backend: Backend, whole: Exact) -> tuple[Exact, Exact, Exact]:
    """Split integers: a power of two, and the high and low parts such that whole = high * power + low."""
    power = constant(backend, 1 << _magnitude(whole.bounds).bit_length() // 2)
    high, low = (compute(backend, ufunc, whole, power).tightened() for ufunc in ("floor_divide", "remainder"))
    return power, high, low


def matmul(backend: Backend, left: Exact, right: Exact) -> Exact:
    """An exact matrix product through BLAS, whose floats are exact up to 2^53. Larger integers are split."""
    most = left.values.shape[-1] * _magnitude(left.bounds) * _magnitude(right.bounds)
    if most <= 1 << 53:
        product = backend.xp.matmul(left.held_as(backend, FLOAT64), right.held_as(backend, FLOAT64))
        return Exact(product.astype(INT64), (-most, most))
    if _magnitude(left.bounds) > _magnitude(right.bounds):
        power, *parts = _halves(backend, left)
        high, low = (matmul(backend, part, right) for part in parts)
    else:
        power, *parts = _halves(backend, right)
        high, low = (matmul(backend, left, part) for part in parts)
    return compute(backend, "add", compute(backend, "multiply", high, power), low)


def compare(backend: Backend, ufunc: str, left: Exact, right: Exact) -> Array:
    xp, arrays = _aligned(backend, [left, right])
    mask = getattr(xp, ufunc)(*arrays)
    return backend.upload(mask) if arrays[0].dtype == OBJECT else mask


def choose(backend: Backend, mask: Array, chosen: Exact, other: Exact) -> Exact:
    xp, arrays = _aligned(backend, [chosen, other])
    bounds = min(chosen.bounds[0], other.bounds[0]), max(chosen.bounds[1], other.bounds[1])
    return Exact(xp.where(backend.download(mask) if arrays[0].dtype == OBJECT else mask, *arrays), bounds)


def as_floats(backend: Backend, exact: Exact) -> Array:
    if exact.values.dtype != OBJECT:
        return exact.values
    limit = int(np.finfo(FLOAT64).max)
    huge = np.where(exact.values > 0, np.inf, -np.inf)
    return backend.upload(np.where(np.abs(exact.values) > limit, huge, exact.values).astype(FLOAT64))


def fit_exact(backend: Backend, region: Region, exact: Exact, dtype: DType, saturate: bool) -> Array:
    """The integers as a block of `dtype`, or an error with the first that does not fit."""
    if exact.values.dtype != OBJECT or is_inexact(dtype) or dtype.kind == "b":
        return fit(backend, region, as_floats(backend, exact), dtype, saturate)
    clamped = np.clip(exact.values, *(np.array(bound, OBJECT) for bound in integer_range(dtype)))
    bad = clamped != exact.values
    if bad.any() and not saturate:
        index, (value,) = first_at(np, bad, region, exact.values)
        text = value if value.bit_length() < 1000 else f"of {value.bit_length()} bits"
        raise does_not_fit(text, index, dtype)
    return backend.upload(clamped.astype(dtype))


def fit_operand(backend: Backend, region: Region, exact: Exact, dtype: DType) -> Array:
    """As `fit_exact`, for values that may be computed on further, and so must never be clamped."""
    try:
        return fit_exact(backend, region, exact, dtype, False)
    except TensorError as error:
        raise TensorError(error.cause, "Compute in floats: 1.0 * x.") from error


class Add(NamedTuple):
    """Adds two blocks of one type. Quantized blocks share a `zero_point`, which must be counted only once."""

    dtype: DType
    zero_point: int
    saturate: bool

    def _float_sum(self, backend: Backend, region: Region, left: Array, right: Array) -> Array:
        """Add floats, and tell a new overflow from an infinity that was in the inputs."""
        xp, total = backend.xp, left + right
        if bool(xp.isfinite(total).all()):
            return total
        total = left.astype(np.result_type(left.dtype, FLOAT64)) + right
        overflowed = xp.isfinite(left) & xp.isfinite(right) & ~xp.isfinite(total)
        if self.saturate:
            return xp.where(overflowed, backend.upload(np.nan_to_num(backend.download(total))), total)
        refuse_marked(backend, region, total, overflowed, self.dtype)
        return total

    def __call__(self, backend: Backend, region: Region, left: Array, right: Array) -> Array:
        if self.dtype.kind == "b":
            return left | right
        if is_inexact(self.dtype):
            left, right = backend.widen(left, self.dtype), backend.widen(right, self.dtype)
            return fit(
                backend, region, self._float_sum(backend, region, left, right), self.dtype, self.saturate
            )
        exact = compute(backend, "add", Exact.of(left), Exact.of(right))
        if self.zero_point:
            exact = compute(backend, "subtract", exact, constant(backend, self.zero_point))
        return fit_exact(backend, region, exact, self.dtype, self.saturate)
