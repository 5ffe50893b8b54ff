"""The statistics of `inspect --stats`, all taken while a block is in cache."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend
from tensorcli.core.compiled.library import (
    Struct,
    element_type,
    fits_double,
    merged,
    record_type,
    run_rows,
    struct,
)
from tensorcli.core.dtypes import COMPLEX128, FLOAT64, DType, is_complex, is_long_double
from tensorcli.core.regions import Index, Region, index_in
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import difference, flat_view

# The squares of values above this can overflow, and those of values below its inverse can vanish.
_LARGE = 1e140


class Moments(NamedTuple):
    """The moments of finite values. The mean is `low + excess`, so that a large mean costs no precision."""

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
    # How many NaNs have no sign. In a tensor that has missing values, these are they.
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


def real_block(backend: Backend, block: Array, dtype: DType) -> tuple[Array, DType]:
    """A block for the compiled kernels, with its type. Complex values become their magnitudes."""
    if dtype.itemsize > 8 or is_complex(dtype):
        return real_values(backend, block, dtype), FLOAT64
    return block, dtype


@lru_cache(64)
def _job(dtype: DType, scale: float = 1.0) -> Struct:
    return struct("SummaryJob")(element_type(dtype), scale)


def _moments(found: Struct, dtype: DType, unit: float = 1.0) -> Moments:
    """The sums of `found` are in multiples of `unit`."""
    count, low, high = found.finite, found.low, found.high
    mean = low if low == high else found.total / count * unit
    excess, std = (found.center - low / unit + found.excess) * unit, math.sqrt(found.squares / count) * unit
    if dtype.kind in "biu":
        low, high = int(low), int(high)
    return Moments(count, low, high, mean, excess, std)


def _summary(backend: Backend, region: Region, values: Array, dtype: DType, found: Struct) -> Summary:
    """The summary of packed values, from the C kernel's record."""
    largest, moments = max(-found.low, found.high), None
    if largest and not 1 / _LARGE < largest < _LARGE:
        # A power of two rescales exactly, but for values that vanish beside the largest.
        unit = 2.0 ** max(-1000, math.frexp(largest)[1] - 1)
        rescaled = backend.fold("summarize", _job(dtype, 1 / unit), values)
        moments = _moments(rescaled, dtype, unit)
    elif found.finite:
        moments = _moments(found, dtype)
    if not (nonfinite := found.nonfinite.count):
        return Summary(moments, found.zeros)
    nan, first = nonfinite - found.posinf - found.neginf, index_in(region, found.nonfinite.first)
    return Summary(moments, found.zeros, nan, found.posinf, found.neginf, first, found.unsigned_nan)


def _summary_of_wide_integers(backend: Backend, values: Array) -> Summary:
    """For 64-bit integers, which doubles would round. The kernel gets their distances from the least."""
    xp, least = backend.xp, values.min()
    offsets = difference(xp, values, least.reshape(1), FLOAT64)
    records = backend.launch("summarize", _job(FLOAT64), offsets)
    records, *figures = backend.fetch(
        records, least, values.max(), values.sum(dtype=FLOAT64), xp.count_nonzero(values == 0)
    )
    low, high, total, zeros = (figure.item() for figure in figures)
    mean = float(low) if low == high else total / values.size
    return Summary(
        _moments(merged("summarize", records), FLOAT64)._replace(low=low, high=high, mean=mean), zeros
    )


def _merge_moments(first: Moments, second: Moments) -> Moments:
    if second.low < first.low:
        first, second = second, first
    count = first.finite + second.finite
    stay, move = first.finite / count, second.finite / count
    delta = (second.low - first.low) + (second.excess - first.excess)
    # Near the largest float the means can lie further apart than a float can say; their halves cannot.
    half = delta / 2 if math.isfinite(delta) else second.mean / 2 - first.mean / 2
    std = math.hypot(first.std * stay**0.5, second.std * move**0.5, half * (2 * (stay * move) ** 0.5))
    # Sums of integers stay exact this way, where shares of the means would be rounded.
    mean = (first.mean * first.finite + second.mean * second.finite) / count
    if first.mean == second.mean:
        mean = first.mean
    elif not math.isfinite(mean):
        mean = first.mean * stay + second.mean * move
    return Moments(count, first.low, max(first.high, second.high), mean, first.excess + delta * move, std)


class Statistics(Reducer[Summary]):
    def __init__(self, dtype: DType) -> None:
        self.dtype, self.is_compiled = dtype, fits_double(dtype)

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Summary:
        block, dtype = real_block(backend, blocks[0], self.dtype)
        values = backend.packed(flat_view(block), dtype)
        if dtype.kind in "iu" and not self.is_compiled:
            return _summary_of_wide_integers(backend, values)
        found = backend.fold("summarize", _job(dtype), values)
        if found.nonfinite.count and not block.flags.c_contiguous:
            # The first of them is wanted in C order, not in that of the memory.
            found.nonfinite = backend.fold("summarize", _job(dtype), backend.packed(block, dtype)).nonfinite
        return _summary(backend, region, values, dtype, found)

    def lift_each(self, backend: Backend, region: Region, blocks: Sequence[Array]) -> list[Summary]:
        """Summarize small blocks as the rows of one matrix, to save calls of the kernel."""
        dtype = self.dtype
        if backend.is_device or not self.is_compiled or not all(each.flags.c_contiguous for each in blocks):
            return super().lift_each(backend, region, blocks)
        rows = np.concatenate(blocks, dtype=dtype).reshape(len(blocks), -1)
        records = run_rows("summarize", _job(dtype), backend.packed(rows, dtype), None, None, len(rows))
        found = (record_type("summarize") * len(rows)).from_buffer(records)
        return [_summary(backend, region, row, dtype, each) for row, each in zip(rows, found, strict=True)]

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
