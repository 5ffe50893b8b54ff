"""Sums, products, minima and maxima, as `reduce` and `scan` both accumulate them."""

import math
from typing import Any

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.dtypes import (
    FLOAT64,
    DType,
    accumulator,
    dtype_name,
    integer_range,
    is_complex,
    is_inexact,
    is_narrow_float,
    require_number,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Index
from tensorcli.kernels.primitives import accumulate, along_rows, first_true, row_sums

Number = int | float | complex
# The running value and, for integers that could wrap, a float64 estimate of it beside it.
Partial = tuple[Array, ...]

UFUNCS = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}


def scalar_of(value: Number, dtype: DType, option: str) -> Any:
    """A number from the command line as an array of one `dtype`; floats round, and integers must fit."""
    error = TensorError(f"{option} {value} does not fit {dtype_name(dtype)}", "Give a value of that type.")
    if isinstance(value, complex) and not is_complex(dtype):
        raise error
    if is_inexact(dtype):
        with np.errstate(all="ignore"):
            rounded = HOST.narrow(np.array([value], accumulator(dtype)), dtype)
        if (
            np.isfinite(complex(value)) != np.isfinite(rounded[0])
            or (value == value) != (rounded == rounded)[0]
        ):
            raise error
        return rounded
    low, high = integer_range(dtype)
    if not low <= value.real <= high or value != int(value.real):
        raise error
    return np.array([int(value.real)], dtype)


class Total:
    """A running sum, product, minimum or maximum of at most `count` elements, starting from `init`."""

    def __init__(self, op: str, source: DType, count: int, init: Number | None) -> None:
        self.op, self.source, self.ufunc = op, source, UFUNCS[op]
        self.ordered = op in ("min", "max")
        require_number(source, op, ordered=self.ordered)
        self.dtype = source if self.ordered else accumulator(source)
        self.init = None if init is None else scalar_of(init, self.dtype, "--init")
        self.may_wrap = not self.ordered and not is_inexact(source)
        if self.may_wrap and op == "sum":
            self.may_wrap = count * max(map(abs, integer_range(source))) + abs(init or 0) >= 1 << 63

    @property
    def identity(self) -> Number:
        if not self.ordered:
            return int(self.op == "prod")
        low, high = (-math.inf, math.inf) if is_inexact(self.source) else integer_range(self.source)
        bound = high if self.op == "min" else low
        return bool(bound) if self.source.kind == "b" else bound

    def _dtypes(self, values: Array) -> list[DType]:
        return [values.dtype] if self.ordered else [self.dtype, FLOAT64][: 1 + self.may_wrap]

    def lift(self, values: Array) -> Partial:
        """Each widened value as a partial result of its own, in new arrays."""
        return tuple(values.astype(dtype) for dtype in self._dtypes(values))

    def start(self, backend: Backend) -> Partial:
        """The partial result of no elements, in arrays of one."""
        if self.init is not None:
            return self.lift(backend.widen(backend.upload(self.init), self.dtype))
        # A narrow float may have no infinity, but what it widens to has.
        dtype = np.dtype(np.float32) if is_narrow_float(self.dtype) else self.dtype
        return self.lift(backend.widen(backend.upload(np.array([self.identity], dtype)), dtype))

    def of_rows(self, xp: Any, rows: Array) -> Partial:
        if self.ordered:
            return (along_rows(xp, self.op, rows),)
        if self.op == "sum":
            return tuple(row_sums(xp, rows, dtype) for dtype in self._dtypes(rows))
        return tuple(along_rows(xp, self.op, rows, dtype=dtype) for dtype in self._dtypes(rows))

    def merge(self, xp: Any, first: Partial, second: Partial) -> Partial:
        return tuple(getattr(xp, self.ufunc)(a, b) for a, b in zip(first, second, strict=True))

    def running(self, xp: Any, partial: Partial, axis: int) -> Partial:
        return tuple(accumulate(xp, self.ufunc, part, axis) for part in partial)

    def first_wrapped(self, xp: Any, partial: Partial) -> tuple[int, float] | None:
        """The position and size of the first result that 64 bits cannot hold."""
        if not self.may_wrap:
            return None
        # Wrapping moves a value by a multiple of 2^64, far more than the estimate can be off. The
        # estimate is NaN only for infinity times zero, where the wrapped product is rightly zero.
        wrapped, estimate = partial
        bad = xp.abs(estimate - wrapped.astype(FLOAT64)) > 2.0**62
        if not bool(bad.any()):
            return None
        position = first_true(xp, bad)
        return position, float(estimate.reshape(-1)[position])

    def overflow(self, index: Index, estimate: float) -> TensorError:
        where = f" at index {list(index)}" if index else ""
        return TensorError(
            f"the {self.op}{where} is about {estimate:.6g}, which does not fit {dtype_name(self.dtype)}",
            "Convert the input to floats first: copy ADDRESS - --dtype float64 | tensorcli ...",
        )
