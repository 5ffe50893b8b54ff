"""The operations of `reduce`. Each lifts a block to a state with one entry for each result.

A state starts with the count of the values that were not left out: one number, or one for each result.
"""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    DType,
    bits_dtype,
    is_complex,
    is_inexact,
    require_number,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, c_strides, index_in
from tensorcli.kernels.encoding import with_missing
from tensorcli.kernels.float_products import join_float, multiplied, row_products, split_float
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import (
    along_rows,
    are_long_float32_rows,
    as_rows,
    compiled_sums,
    difference,
    first_true,
    row_squares,
    row_sums,
)
from tensorcli.kernels.totals import UFUNCS, Number, Total

OPS = (
    "sum",
    "prod",
    "min",
    "max",
    "absmax",
    "mean",
    "median",
    "quantile",
    "var",
    "std",
    "norm",
    "argmin",
    "argmax",
    "any",
    "all",
    "count-nonzero",
)

State = tuple[Any, ...]


class Reduction(NamedTuple):
    op: str
    source: DType
    shape: Shape
    # Both in the order of storage, so that making rows of a block seldom copies it.
    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    init: Number | None = None
    skip_nan: bool = False
    ddof: float = 0
    has_missing: bool = False

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.reduced)


def _may_hold_any(xp: Any, mask: Array) -> bool:
    """Whether a mask may have a true element. A GPU is not asked, since waiting costs more than it saves."""
    return xp is not np or bool(mask.any())


class AxisReducer(Reducer[State]):
    dtype: DType = FLOAT64

    def __init__(self, job: Reduction) -> None:
        require_number(job.source, job.op)
        self.job = job
        self.reduced = job.reduced
        self.skips = (job.skip_nan or job.has_missing) and is_inexact(job.source)
        self.wide = COMPLEX128 if is_complex(job.source) else FLOAT64

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> State:
        rows = as_rows(backend.xp, backend.widen(blocks[0], self.job.source), self.job.kept, self.reduced)
        return self.lift_rows(backend.xp, rows, region)

    @abstractmethod
    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State: ...

    @abstractmethod
    def results(self, backend: Backend, state: State, region: Region) -> Array:
        """A value for each row."""

    def of_nothing(self) -> HostArray:
        """The result of reducing no elements, in an array of one."""
        raise TensorError(f"{self.job.op} of no elements has no answer", "Check the index and --axis.")

    def finish(self, backend: Backend, state: State, region: Region) -> Array:
        """The results for a block's kept axes, with those in their own order."""
        kept = self.job.kept
        values = self.results(backend, state, region)
        if self.job.has_missing and is_inexact(self.dtype):
            values = with_missing(backend.xp, values, backend.xp.asarray(state[0]) <= self.job.ddof)
        block = backend.narrow(values, self.dtype).reshape([len(region[axis]) for axis in kept])
        return block.transpose(sorted(range(len(kept)), key=kept.__getitem__))

    def left_out(self, xp: Any, rows: Array, nans: Array) -> Array:
        return nans if self.job.skip_nan else nans & ~xp.signbit(rows)

    def without_nan(self, xp: Any, rows: Array, neutral: Number) -> tuple[Array, Any]:
        """The rows with what is left out replaced, and how many values each has left."""
        if self.skips and _may_hold_any(xp, nans := xp.isnan(rows)):
            missing = self.left_out(xp, rows, nans)
            return xp.where(missing, neutral, rows), rows.shape[-1] - along_rows(xp, "sum", missing)
        return rows, rows.shape[-1]

    def result_index(self, region: Region, row: int) -> tuple[int, ...]:
        index = index_in(tuple(region[axis] for axis in self.job.kept), row)
        return tuple(at for _, at in sorted(zip(self.job.kept, index, strict=True)))


class TotalReducer(AxisReducer):
    def __init__(self, job: Reduction) -> None:
        super().__init__(job)
        self.total = Total(job.op, job.source, job.length, job.init)
        self.dtype = self.total.dtype

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        rows, count = self.without_nan(xp, rows, self.total.identity)
        return count, self.total.of_rows(xp, rows)

    def merge(self, backend: Backend, first: State, second: State) -> State:
        return first[0] + second[0], self.total.merge(backend.xp, first[1], second[1])

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        xp, total = backend.xp, self.total
        count, partial = state
        if total.init is not None:
            partial = total.merge(xp, total.start(backend), partial)
        elif total.ordered and not isinstance(count, int):
            return xp.where(count == 0, np.nan, partial[0])
        if wrapped := total.first_wrapped(xp, partial):
            raise total.overflow(self.result_index(region, wrapped[0]), wrapped[1])
        return partial[0]

    def of_nothing(self) -> HostArray:
        if self.total.init is None and self.total.ordered:
            raise TensorError(f"{self.job.op} of no elements has no answer", "Give a start with --init.")
        return np.array([self.total.identity], self.dtype) if self.total.init is None else self.total.init


class FloatProduct(TotalReducer):
    """A product of floats. It is kept as a fraction and an exponent, since one block alone may overflow."""

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        rows, count = self.without_nan(xp, rows, 1)
        return count, row_products(xp, rows, self.dtype)

    def merge(self, backend: Backend, first: State, second: State) -> State:
        return first[0] + second[0], multiplied(backend.xp, first[1], second[1])

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        start = split_float(backend.xp, self.total.start(backend)[0])
        return join_float(backend.xp, *multiplied(backend.xp, start, state[1]))


class LargestMagnitude(AxisReducer):
    """`absmax`. Signed integers give the unsigned type of their size, so that abs(-128) fits."""

    def __init__(self, job: Reduction) -> None:
        super().__init__(job)
        source = job.source
        self.dtype = FLOAT64 if is_complex(source) else bits_dtype(source) if source.kind == "i" else source

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        rows, count = self.without_nan(xp, rows, 0)
        if is_complex(self.job.source):
            rows = xp.abs(rows.astype(COMPLEX128, copy=False))
        if rows.dtype.kind in "bu":
            return count, along_rows(xp, "max", rows)
        ends = [xp.abs(along_rows(xp, end, rows)) for end in ("min", "max")]
        return count, xp.maximum(*(end.view(self.dtype) if end.dtype.kind == "i" else end for end in ends))

    def merge(self, backend: Backend, first: State, second: State) -> State:
        return first[0] + second[0], backend.xp.maximum(first[1], second[1])

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        count, largest = state
        return largest if isinstance(count, int) else backend.xp.where(count == 0, np.nan, largest)

    def of_nothing(self) -> HostArray:
        return np.zeros(1, self.dtype)


class SumReducer(AxisReducer):
    def merge(self, backend: Backend, first: State, second: State) -> State:
        return tuple(a + b for a, b in zip(first, second, strict=True))


class Mean(SumReducer):
    def __init__(self, job: Reduction) -> None:
        super().__init__(job)
        self.dtype = self.wide

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        rows, count = self.without_nan(xp, rows, 0)
        return count, row_sums(xp, rows, self.wide)

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        return state[1] / state[0]

    def of_nothing(self) -> HostArray:
        return np.array([np.nan], self.dtype)


class Norm(SumReducer):
    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        rows, count = self.without_nan(xp, rows, 0)
        return count, row_squares(xp, rows.astype(self.wide, copy=False))

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        return backend.xp.sqrt(state[1])

    def of_nothing(self) -> HostArray:
        return np.zeros(1)


class NonzeroCount(SumReducer):
    """`any`, `all` and `count-nonzero`; `all` looks for zeros, and the others for the rest."""

    def __init__(self, job: Reduction) -> None:
        super().__init__(job)
        self.dtype = INT64 if job.op == "count-nonzero" else BOOL

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        found = rows == 0 if self.job.op == "all" else self.without_nan(xp, rows, 0)[0] != 0
        if self.dtype == BOOL:
            return rows.shape[-1], along_rows(xp, "any", found)
        if len(found) == 1:
            return rows.shape[-1], xp.asarray(xp.count_nonzero(found), INT64).reshape(1)
        return rows.shape[-1], found.sum(axis=-1, dtype=np.int32).astype(INT64)

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        return ~state[1] if self.job.op == "all" else state[1]

    def of_nothing(self) -> HostArray:
        return np.array([self.job.op == "all"], self.dtype)


class Variance(AxisReducer):
    """`var` and `std`, by Chan's merge of (count, pivot, mean - pivot, sum of squared deviations).

    The pivot is one of the values. Subtracting it first keeps a large mean from cancelling the digits.
    """

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        filled, count = self.without_nan(xp, rows, 0)
        if isinstance(count, int):
            pivot = rows[:, 0].copy()
            if are_long_float32_rows(rows):
                total, from_pivot = compiled_sums(rows, pivot)
            else:
                offsets = difference(xp, rows, pivot[:, None], self.wide)
                total, from_pivot = row_sums(xp, offsets, self.wide), row_squares(xp, offsets)
            mean = total / count
            squares = from_pivot - count * xp.abs(mean) ** 2
            # The one-pass formula loses at most six bits, unless the pivot is an outlier.
            if not bool((64 * squares >= from_pivot).all()):
                offsets = difference(xp, rows, pivot[:, None], self.wide)
                offsets -= mean[:, None]
                squares = row_squares(xp, offsets)
            return count, pivot, mean, squares
        present = ~self.left_out(xp, rows, xp.isnan(rows))
        pivot = filled[xp.arange(len(rows)), along_rows(xp, "argmax", present)]
        offsets = xp.where(present, difference(xp, filled, pivot[:, None], self.wide), 0)
        mean = row_sums(xp, offsets, self.wide) / xp.maximum(count, 1)
        return count, pivot, mean, row_squares(xp, xp.where(present, offsets - mean[:, None], 0))

    def merge(self, backend: Backend, first: State, second: State) -> State:
        xp = backend.xp
        (count, pivot, mean, squares), (more, other_pivot, other_mean, other_squares) = first, second
        if not isinstance(count, int):
            pivot = xp.where(count == 0, other_pivot, pivot)
        total = count + more
        share = more / (total + (total == 0))
        delta = difference(xp, other_pivot, pivot, self.wide) + (other_mean - mean)
        between = xp.abs(delta * (count * share) ** 0.5) ** 2
        return total, pivot, mean + delta * share, squares + other_squares + between

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        xp, freedom = backend.xp, state[0] - self.job.ddof
        variance = state[3] / (freedom * (freedom > 0) + 0.0)
        if self.skips:
            variance = xp.where(xp.asarray(freedom) > 0, variance, np.nan)
        return xp.sqrt(variance) if self.job.op == "std" else variance

    def of_nothing(self) -> HostArray:
        return np.array([np.nan])


class ArgExtreme(AxisReducer):
    """`argmin` and `argmax`, as (count, best value, its first position). A NaN that counts is best."""

    dtype = INT64

    def __init__(self, job: Reduction) -> None:
        super().__init__(job)
        require_number(job.source, job.op, ordered=True)
        self.reduced = tuple(sorted(job.reduced))
        self.lowest = job.op == "argmin"

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        candidates, count = self.without_nan(xp, rows, math.inf if self.lowest else -math.inf)
        best = along_rows(xp, "min" if self.lowest else "max", candidates)
        # Searching a mask finds the first of equals, and the first NaN, on every device.
        hits = rows == best[:, None]
        if is_inexact(self.job.source) and _may_hold_any(xp, xp.isnan(best)):
            hits |= xp.isnan(candidates)
        return count, best, self._positions(along_rows(xp, "argmax", hits), region)

    def _positions(self, within: Array, region: Region) -> Array:
        strides = c_strides(tuple(self.job.shape[axis] for axis in self.reduced))
        spans = [(region[axis], stride) for axis, stride in zip(self.reduced, strides, strict=True)]
        positions = sum(span.start * stride for span, stride in spans)
        for span, stride in reversed(spans[1:]):
            within, positions = within // len(span), positions + within % len(span) * stride
        return positions + within * (spans[0][1] if spans else 1)

    def merge(self, backend: Backend, first: State, second: State) -> State:
        xp = backend.xp
        (count, best, position), (more, other, other_position) = first, second
        better, tied = other < best if self.lowest else other > best, other == best
        if is_inexact(self.job.source):
            was_nan, is_nan = xp.isnan(best), xp.isnan(other)
            better |= is_nan & ~was_nan
            tied |= was_nan & is_nan
        take = better | (tied & (other_position < position))
        if self.skips:
            take = (take | (count == 0)) & (more > 0)
        return count + more, xp.where(take, other, best), xp.where(take, other_position, position)

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        if not isinstance(state[0], int) and bool((empty := state[0] == 0).any()):
            index = self.result_index(region, first_true(backend.xp, empty))
            where = f" at index {list(index)}" if index else ""
            raise TensorError(
                f"{self.job.op}{where} has only NaN or missing values to choose from",
                "Select a part that has values, or fill the gaps with: transform -e 'where(isnan(x), 0, x)'",
            )
        return state[2]


_REDUCERS: dict[str, type[AxisReducer]] = {
    **dict.fromkeys(UFUNCS, TotalReducer),
    **dict.fromkeys(("var", "std"), Variance),
    **dict.fromkeys(("argmin", "argmax"), ArgExtreme),
    **dict.fromkeys(("any", "all", "count-nonzero"), NonzeroCount),
    "absmax": LargestMagnitude,
    "mean": Mean,
    "norm": Norm,
}


def reducer_for(job: Reduction) -> AxisReducer:
    """The reducer for an operation. `median` and `quantile` have none."""
    return (FloatProduct if job.op == "prod" and is_inexact(job.source) else _REDUCERS[job.op])(job)
