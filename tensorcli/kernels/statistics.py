"""The figures of `inspect --stats` and `--histogram`, all taken while a block is in cache."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import COMPLEX128, FLOAT64, DType, is_complex, is_long_double
from tensorcli.core.regions import Index, Region, index_in
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import difference, first_true, flat_view, row_squares, row_sums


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


def real_values(backend: Backend, block: Array, dtype: DType) -> Array:
    values = backend.widen(block, dtype)
    if is_complex(dtype):
        values = values.astype(COMPLEX128, copy=False)
        # The magnitude of inf + nan*j is infinite, which would hide the NaN.
        return backend.xp.where(backend.xp.isnan(values), np.nan, backend.xp.abs(values))
    if is_long_double(dtype):
        return values.astype(FLOAT64)
    return (values.view(np.uint8) != 0).view(np.uint8) if dtype.kind == "b" else values


def _moments(xp: Any, values: Array, low: int | float, high: int | float) -> Moments:
    count, largest = values.size, max(-low, high)
    if low == high:
        return Moments(count, low, high, float(low), 0.0, 0.0)
    # Squares of float64 values can overflow or vanish, and a power of two rescales them exactly.
    unit = 1.0 if 1e-140 < largest < 1e140 else 2.0 ** max(-1000, math.frexp(largest)[1] - 1)
    wide = values.astype(FLOAT64, copy=False) if unit == 1 else values / unit
    mean = float(row_sums(xp, wide, FLOAT64)) / count
    mean_square = float(row_squares(xp, wide)) / count
    variance, excess = mean_square - mean * mean, mean - low / unit
    if variance < 1e-3 * mean_square:
        # The one-pass formula has cancelled, so measure from the lowest value.
        exact = values if unit == 1 else wide
        offsets = difference(xp, exact, exact.min(keepdims=True), FLOAT64)
        excess = float(row_sums(xp, offsets, FLOAT64)) / count
        offsets -= excess
        variance = float(row_squares(xp, offsets)) / count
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


class Statistics(Reducer[Summary]):
    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Summary:
        xp, block = backend.xp, real_values(backend, blocks[0], self.dtype)
        values = flat_view(block)
        low, high = values.min().item(), values.max().item()
        zeros = int(xp.count_nonzero(values == 0)) if not (low > 0 or high < 0) else 0
        if math.isfinite(low) and math.isfinite(high):
            return Summary(_moments(xp, values, low, high), zeros)
        finite = xp.isfinite(block)
        masks = (xp.isnan(values), values == np.inf, values == -np.inf)
        nan, posinf, neginf = (int(xp.count_nonzero(mask)) for mask in masks)
        values = values[flat_view(finite)] if block.flags.c_contiguous else block[finite]
        moments = _moments(xp, values, values.min().item(), values.max().item()) if values.size else None
        return Summary(moments, zeros, nan, posinf, neginf, index_in(region, first_true(xp, ~finite)))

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
        )


def bin_edges(low: int | float, high: int | float, bins: int) -> HostArray:
    """Equal bins from `low` to `high`; a few integers, or one value, get a bin each."""
    if low == high or (isinstance(low, int) and high - low < bins):
        return float(low) - 0.5 + np.arange(int(high - low) + 2)
    if math.isfinite(high - low):
        return np.linspace(float(low), float(high), bins + 1)
    return 2 * np.linspace(low / 2, high / 2, bins + 1)


class BinCounts(Reducer[HostArray]):
    """Counts the finite values in each bin. A bin holds its lower edge, and the last one both."""

    def __init__(self, dtype: DType, edges: HostArray) -> None:
        self.dtype, self.edges = dtype, edges

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> HostArray:
        xp = backend.xp
        values = flat_view(real_values(backend, blocks[0], self.dtype)).astype(FLOAT64, copy=False)
        values = xp.sort(values[xp.isfinite(values)])
        inner = backend.download(xp.searchsorted(values, backend.upload(self.edges[1:-1])))
        return np.diff([0, *inner, values.size])

    def merge(self, backend: Backend, first: HostArray, second: HostArray) -> HostArray:
        return first + second
