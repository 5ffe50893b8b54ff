"""Pooling a block into the cells of a heat map. A cell keeps both its extremes until the scale is known."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.border import Zone
from tensorcli.core.dtypes import FLOAT64
from tensorcli.kernels.spacing import tiniest_magnitude
from tensorcli.kernels.statistics import real_values

# Up to this many values of a row, stepping through the cells together beats reducing each on its own.
_SHORT_RUN = 16


class CellFlag(IntEnum):
    """What a cell holds apart from finite values. Each is one bit."""

    NAN = 1
    POSINF = 2
    NEGINF = 4
    INVALID = 8
    PADDING = 16


NONFINITE = (CellFlag.NAN, CellFlag.POSINF, CellFlag.NEGINF)


class MapSummary(NamedTuple):
    """What a colour scale and its legend need to know about the finite values in a map."""

    low: float = math.inf
    high: float = -math.inf
    # The least magnitude above zero, if a log scale was asked for.
    tiniest: float = math.inf
    # Values from evenly spaced places, to tell what is typical.
    sample: tuple[float, ...] = ()
    # How many values have each `CellFlag`, in its order.
    counts: tuple[int, ...] = (0,) * len(CellFlag)

    def plus(self, other: "MapSummary") -> "MapSummary":
        return MapSummary(
            min(self.low, other.low),
            max(self.high, other.high),
            min(self.tiniest, other.tiniest),
            self.sample + other.sample,
            tuple(a + b for a, b in zip(self.counts, other.counts, strict=True)),
        )

    @property
    def marks(self) -> dict[CellFlag, int]:
        return {mark: count for mark, count in zip(CellFlag, self.counts, strict=True) if count}


class PooledCells(NamedTuple):
    """The pooled cells of a map, indexed by panel, row and column."""

    # The extremes of each cell's finite values, or its mean twice. NaN where it has none.
    low: HostArray
    high: HostArray
    # The bits of `CellFlag`.
    marks: HostArray
    map_summary: MapSummary


class CellRuns(NamedTuple):
    """How one axis of a block falls into cells."""

    # The number of each cell that it touches, and where in the block that cell starts.
    cells: HostArray
    starts: HostArray

    @classmethod
    def of(cls, places: HostArray, size: int) -> "CellRuns":
        numbers = places // size
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        return cls(numbers[starts], starts)


def _reduce_axis(ufunc: np.ufunc, block: HostArray, axis: int, starts: HostArray) -> HostArray:
    """As `ufunc.reduceat`, which is many times slower across rows and on short runs."""
    length = block.shape[axis]
    if len(starts) == length:
        return block
    lasts = np.append(starts[1:], length) - 1
    longest = int((lasts - starts).max()) + 1
    if math.prod(block.shape[axis + 1 :]) <= _SHORT_RUN < longest:
        return ufunc.reduceat(block, starts, axis)
    if len(starts) <= max(longest, 4 * _SHORT_RUN):
        lines = np.moveaxis(block, axis, 0)
        runs = zip(starts.tolist(), lasts.tolist(), strict=True)
        return np.stack([ufunc.reduce(lines[start : last + 1]) for start, last in runs], axis)
    if ufunc is np.add:
        return ufunc.reduceat(block, starts, axis)
    result = block.take(starts, axis)
    for step in range(1, longest):
        # A short run repeats its last value, which changes no extreme and no bit.
        ufunc(result, block.take(np.minimum(starts + step, lasts), axis), out=result)
    return result


def _reduce(ufunc: np.ufunc, block: HostArray, starts: list[HostArray]) -> HostArray:
    for axis, along in enumerate(starts):
        block = _reduce_axis(ufunc, block, axis, along)
    return block


def drawn_values(block: HostArray) -> HostArray:
    """Floats that NumPy computes on quickly; magnitudes for complex numbers."""
    values: HostArray = real_values(HOST, block, block.dtype)
    if values.dtype.kind == "f":
        return values
    return values.astype(np.float32 if values.itemsize <= 2 else FLOAT64)


class Pooler(NamedTuple):
    """Reduces each cell to two numbers: its least and greatest finite value, or their sum and count."""

    averages: bool
    # The most values in a cell.
    volume: int
    wants_tiniest: bool
    # Whether the padding is what is on show, and the rest is left blank.
    border_only: bool

    @property
    def divisor(self) -> float:
        """A power of two that keeps totals from overflowing."""
        return 2.0 ** (self.volume - 1).bit_length()

    def _marked(
        self, values: HostArray, zones: HostArray | None
    ) -> tuple[HostArray, dict[CellFlag, HostArray]]:
        """Which values count towards a cell's colour, and which have each flag."""
        shown, found = np.isfinite(values), {}
        if not shown.all():
            found = {
                CellFlag.NAN: np.isnan(values),
                CellFlag.POSINF: values == np.inf,
                CellFlag.NEGINF: values == -np.inf,
            }
        if zones is None:
            return shown, found
        padding = zones == Zone.PADDING
        if self.border_only:
            return shown & padding, {mark: where & padding for mark, where in found.items()}
        found |= {CellFlag.INVALID: zones == Zone.INVALID, CellFlag.PADDING: padding}
        return shown & (zones == Zone.VALID), found

    def pool(
        self, values: HostArray, zones: HostArray | None, starts: list[HostArray], sampled: list[HostArray]
    ) -> tuple[HostArray, HostArray, HostArray | int, MapSummary]:
        """Pool a block of three axes: two numbers and the flags for each cell, and a summary without min and
        max.
        """
        shown, found = self._marked(values, zones)
        marks: HostArray | int = 0
        if found or zones is not None:
            bits = np.zeros(values.shape, np.uint8)
            for mark, where in found.items():
                bits |= where * np.uint8(mark)
            marks, values = _reduce(np.bitwise_or, bits, starts), np.where(shown, values, np.nan)
        if self.averages:
            terms = np.where(shown, values, 0).astype(FLOAT64, copy=False) / self.divisor
            first, second = _reduce(np.add, terms, starts), _reduce(np.add, shown.astype(FLOAT64), starts)
        else:
            first, second = _reduce(np.fmin, values, starts), _reduce(np.fmax, values, starts)
        sample = values[np.ix_(*sampled)]
        map_summary = MapSummary(
            tiniest=float(tiniest_magnitude(np, values))
            if self.wants_tiniest and not self.averages
            else math.inf,
            sample=tuple(sample[~np.isnan(sample)].tolist()),
            counts=tuple(int(np.count_nonzero(found.get(mark, 0))) for mark in CellFlag),
        )
        return first, second, marks, map_summary


class MapCells:
    """The cells of a whole map, which blocks are added to."""

    def __init__(self, pooler: Pooler, shape: tuple[int, ...]) -> None:
        self.pooler, self.map_summary = pooler, MapSummary()
        self.first, self.second = (np.full(shape, 0.0 if pooler.averages else np.nan) for _ in range(2))
        self.marks = np.zeros(shape, np.uint8)

    def add(
        self,
        cells: list[HostArray],
        first: HostArray,
        second: HostArray,
        marks: HostArray | int,
        map_summary: MapSummary,
    ) -> None:
        # Of the three axes only that of the panels can have gaps.
        at: tuple[Any, ...] = (cells[0], *(slice(numbers[0], numbers[-1] + 1) for numbers in cells[1:]))
        lower, upper = (np.add, np.add) if self.pooler.averages else (np.fmin, np.fmax)
        self.first[at], self.second[at] = lower(self.first[at], first), upper(self.second[at], second)
        self.marks[at] |= marks
        self.map_summary = self.map_summary.plus(map_summary)

    def finished(self) -> PooledCells:
        low, high, map_summary = self.first, self.second, self.map_summary
        if self.pooler.averages:
            with np.errstate(all="ignore"):
                low = high = low / high * self.pooler.divisor
            map_summary = map_summary._replace(tiniest=float(tiniest_magnitude(np, low)))
        map_summary = map_summary._replace(
            low=float(np.fmin.reduce(low, None, initial=np.inf)),
            high=float(np.fmax.reduce(high, None, initial=-np.inf)),
        )
        return PooledCells(low, high, self.marks, map_summary)
