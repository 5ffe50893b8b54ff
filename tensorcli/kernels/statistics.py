"""The figures of `inspect --stats`, all taken while a block is in cache."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import COMPLEX128, FLOAT64, DType, is_complex, is_long_double
from tensorcli.core.regions import Index, Region, index_in
from tensorcli.kernels.encoding import is_missing
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import difference, first_true, flat_view, row_squares

# The squares of values above this can overflow, and those of values below its inverse can vanish.
_LARGE = 1e140


class Moments(NamedTuple):
    """Of finite values. The mean is `low + excess`, so that a large one costs the spread no digits."""

    finite: int
    low: int | float
    high: int | float
    mean: float
    excess: float
    std: float


class Summary(NamedTuple):
    moments: Moments | None = None
    zeros: int = 0
    nan: int = 0
    posinf: int = 0
    neginf: int = 0
    first_nonfinite: Index | None = None
    # Those of the NaNs that have no sign, which are the missing values of a tensor that has such.
    unsigned_nan: int = 0


def real_values(backend: Backend, block: Array, dtype: DType) -> Array:
    values = backend.widen(block, dtype)
    if is_complex(dtype):
        values = values.astype(COMPLEX128, copy=False)
        # The magnitude of inf + nan*j is infinite, which would hide the NaN.
        return backend.xp.where(backend.xp.isnan(values), np.nan, backend.xp.abs(values))
    if is_long_double(dtype):
        return values.astype(FLOAT64)
    return (values.view(np.uint8) != 0).view(np.uint8) if dtype.kind == "b" else values


def _sums(values: HostArray, unit: float = 1.0) -> tuple[Any, Any]:
    """Of the values and of their squares, along the last axis and in multiples of `unit`."""
    wide = values.astype(FLOAT64, order="C", copy=False) if unit == 1 else values / unit
    # The quicker sum is not pairwise, which only values with all the digits of a float64 could tell.
    totals = np.einsum("...i->...", wide) if values.itemsize <= 4 else wide.sum(-1)
    return totals.tolist(), row_squares(np, wide).tolist()


def _moments(
    values: HostArray, low: int | float, high: int | float, with_spread: bool, sums: Sequence[float] = ()
) -> Moments:
    """`sums` is what `_sums` gives, if that is known already."""
    count, largest = values.size, max(-low, high)
    if low == high or not with_spread:
        return Moments(count, low, high, float(low), 0.0, 0.0)
    # A power of two rescales exactly.
    unit = 1.0 if 1 / _LARGE < largest < _LARGE else 2.0 ** max(-1000, math.frexp(largest)[1] - 1)
    total, squares = sums if sums and unit == 1 else _sums(values, unit)
    mean, mean_square = total / count, squares / count
    variance, excess = mean_square - mean * mean, mean - low / unit
    if variance < 1e-3 * mean_square:
        # The one-pass formula has cancelled, so measure from the lowest value.
        exact = values if unit == 1 else values / unit
        offsets = difference(np, exact, exact.min(keepdims=True), FLOAT64)
        excess = float(offsets.sum()) / count
        offsets -= excess
        variance = float(row_squares(np, offsets)) / count
    return Moments(count, low, high, mean * unit, excess * unit, math.sqrt(variance) * unit)


def _merge_moments(first: Moments, second: Moments) -> Moments:
    if second.low < first.low:
        first, second = second, first
    count = first.finite + second.finite
    stay, move = first.finite / count, second.finite / count
    delta = (second.low - first.low) + (second.excess - first.excess)
    # Near the largest float the means can lie further apart than a float can say; their halves cannot.
    half = delta / 2 if math.isfinite(delta) else second.mean / 2 - first.mean / 2
    std = math.hypot(first.std * stay**0.5, second.std * move**0.5, half * (2 * (stay * move) ** 0.5))
    mean = first.mean * stay + second.mean * move
    return Moments(count, first.low, max(first.high, second.high), mean, first.excess + delta * move, std)


def _summary_on_host(region: Region, block: HostArray, with_spread: bool) -> Summary:
    """Each step is taken only if the ones before show that it is needed."""
    values = flat_view(block)
    low, high = np.minimum.reduce(values).item(), np.maximum.reduce(values).item()
    zeros = int(np.count_nonzero(values == 0)) if not (low > 0 or high < 0) else 0
    if math.isfinite(low) and math.isfinite(high):
        return Summary(_moments(values, low, high, with_spread), zeros)
    finite = np.isfinite(block)
    masks = (nans := np.isnan(values), values == np.inf, values == -np.inf, nans & ~np.signbit(values))
    nan, posinf, neginf, unsigned = (int(np.count_nonzero(mask)) for mask in masks)
    values = values[flat_view(finite)] if block.flags.c_contiguous else block[finite]
    moments = _moments(values, values.min().item(), values.max().item(), with_spread) if values.size else None
    return Summary(moments, zeros, nan, posinf, neginf, index_in(region, first_true(np, ~finite)), unsigned)


def _summaries_on_host(region: Region, blocks: Sequence[HostArray], with_spread: bool) -> list[Summary]:
    """Small blocks become the rows of one matrix, since their time goes to calling NumPy."""
    rows = np.concatenate(list(map(flat_view, blocks))).reshape(len(blocks), -1)
    lows, highs, zeros = (each.tolist() for each in (rows.min(1), rows.max(1), (rows == 0).sum(1)))
    return [
        Summary(_moments(row, low, high, with_spread, sums), zero_count)
        if math.isfinite(low) and math.isfinite(high)
        else _summary_on_host(region, block, with_spread)
        for block, row, low, high, zero_count, *sums in zip(
            blocks, rows, lows, highs, zeros, *_sums(rows), strict=True
        )
    ]


def _summary_on_device(
    backend: Backend, region: Region, block: Array, *, may_be_extreme: bool, has_missing: bool
) -> Summary:
    """Every step is taken, since asking a device whether one is needed means waiting for it."""
    xp, values = backend.xp, block.reshape(-1)
    counts, is_float = [xp.count_nonzero(values == 0)], values.dtype.kind == "f"
    if is_float:
        finite = xp.isfinite(values)
        counts += [xp.count_nonzero(mask) for mask in (finite, values == np.inf, values == -np.inf)]
        counts.append(xp.argmin(finite))
        counts += [xp.count_nonzero(is_missing(xp, values))] if has_missing else []
        low, high = xp.where(finite, values, np.inf).min(), xp.where(finite, values, -np.inf).max()
        ends, count, unit = [low, high], counts[1], xp.ones((), FLOAT64)
        if may_be_extreme:
            largest = xp.maximum(-low, high)
            unit = xp.where(largest > _LARGE, 2.0**600, xp.where(largest < 1 / _LARGE, 2.0**-600, unit))
            values, low = values / unit, low / unit
        mean = xp.where(finite, values, 0.0).sum() / count
        offsets = xp.where(finite, values - low, 0.0)
        excess = offsets.sum() / count
        deviations = xp.where(finite, offsets - excess, 0.0)
    else:
        low, high = values.min(), values.max()
        ends, count = [low, high], values.size
        mean, unit = values.sum(dtype=FLOAT64) / count, xp.ones((), FLOAT64)
        offsets = difference(xp, values, low.reshape(1), FLOAT64)
        excess = offsets.sum() / count
        deviations = offsets - excess
    figures = [unit, mean, excess, (deviations * deviations).sum() / count]
    fetched = [each.item() for each in backend.fetch(*ends, *figures, *counts)]
    low, high, unit, mean, excess, variance, zeros, *others = fetched
    count, posinf, neginf, first, *missing = others or (values.size, 0, 0, 0)
    mean = float(low) if low == high else mean * unit
    moments = Moments(count, low, high, mean, excess * unit, math.sqrt(variance) * unit) if count else None
    nonfinite = values.size - count
    first_nonfinite = index_in(region, first) if nonfinite else None
    return Summary(moments, zeros, nonfinite - posinf - neginf, posinf, neginf, first_nonfinite, *missing)


class Statistics(Reducer[Summary]):
    def __init__(self, dtype: DType, has_missing: bool = False, *, with_spread: bool = True) -> None:
        """Without `with_spread`, `mean` and `std` need not be worked out, and mean nothing."""
        self.dtype, self.has_missing, self.with_spread = dtype, has_missing, with_spread

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Summary:
        block = real_values(backend, blocks[0], self.dtype)
        if not backend.is_device:
            return _summary_on_host(region, block, self.with_spread)
        return _summary_on_device(
            backend, region, block, may_be_extreme=self.dtype.itemsize >= 8, has_missing=self.has_missing
        )

    def lift_each(self, backend: Backend, region: Region, blocks: Sequence[Array]) -> list[Summary]:
        if backend.is_device or len(blocks) == 1:
            return super().lift_each(backend, region, blocks)
        values = [real_values(backend, block, self.dtype) for block in blocks]
        return _summaries_on_host(region, values, self.with_spread)

    def merge(self, backend: Backend, first: Summary, second: Summary) -> Summary:
        firsts = [
            summary.first_nonfinite for summary in (first, second) if summary.first_nonfinite is not None
        ]
        return Summary(
            _merge_moments(first.moments, second.moments)
            if first.moments and second.moments
            else first.moments or second.moments,
            first.zeros + second.zeros,
            first.nan + second.nan,
            first.posinf + second.posinf,
            first.neginf + second.neginf,
            min(firsts, default=None),
            first.unsigned_nan + second.unsigned_nan,
        )
