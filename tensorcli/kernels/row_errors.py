"""The error of each row of two tensors, so that one huge row cannot hide the others.

A block may hold only a part of each of its rows. Such parts wait in the state until the rest arrives. That is
soon, because the blocks along a row come one after another.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.regions import Index, Region, Shape, index_in

LEAST_ROW = 16
# Beyond this many, numbers are only counted by their leading bits, which loses less than 0.4%.
_MOST_EXACT = 1 << 15
_DROPPED_BITS = 44


def row_axes(shape: Shape) -> tuple[int, ...]:
    """Which axes make a row: the last, and those before it until the row is long enough.

    A vector has none.
    """
    if len(shape) < 2:
        return ()
    first = next((at for at in reversed(range(len(shape))) if math.prod(shape[at:]) >= LEAST_ROW), 0)
    return tuple(range(first, len(shape)))


class PartialRows(NamedTuple):
    """What is known of some rows from `length` values of each."""

    length: int
    totals: HostArray


# By the region of the leading axes that the rows have.
Unfinished = Mapping[Region, PartialRows]
NOTHING_UNFINISHED: Unfinished = {}


def join_parts(
    first: Unfinished, second: Unfinished, length: int, join: Callable[[HostArray, HostArray], HostArray]
) -> tuple[Unfinished, list[tuple[Region, HostArray]]]:
    """The rows that still lack some of their `length` values, and those that are now whole."""
    parts = dict(first)
    for rows, part in second.items():
        if earlier := parts.get(rows):
            part = PartialRows(earlier.length + part.length, join(earlier.totals, part.totals))
        parts[rows] = part
    finished = [(rows, part.totals) for rows, part in parts.items() if part.length == length]
    return {rows: part for rows, part in parts.items() if part.length < length}, finished


class Median(NamedTuple):
    """The median of numbers that are not negative, in bounded memory. Their order does not matter."""

    exact: tuple[HostArray, ...] = ()
    # Sorted leading bits, and how many numbers have each.
    counted: tuple[HostArray, ...] = ()

    def _counts(self) -> tuple[HostArray, ...]:
        if not self.exact:
            return self.counted
        keys, counts = np.unique(
            np.concatenate(self.exact).view(np.int64) >> _DROPPED_BITS, return_counts=True
        )
        return _added_counts((keys, counts), self.counted)

    def plus(self, other: "Median") -> "Median":
        both = Median(self.exact + other.exact, _added_counts(self.counted, other.counted))
        if sum(map(len, both.exact)) > _MOST_EXACT:
            return Median((), both._counts())
        return both._replace(exact=(np.concatenate(both.exact),)) if len(both.exact) > 64 else both

    def value(self) -> float:
        if not self.counted and (size := sum(map(len, self.exact))) <= _MOST_EXACT:
            ranks = [(size - 1) // 2, size // 2]
            low, high = np.partition(np.concatenate(self.exact), ranks)[ranks].tolist()
        else:
            keys, counts = self._counts()
            ends = counts.cumsum()
            places = np.searchsorted(ends, [(ends[-1] - 1) // 2, ends[-1] // 2], "right")
            low, high = (keys[places] << _DROPPED_BITS).view(FLOAT64).tolist()
        return float(low / 2 + high / 2)


def _added_counts(first: tuple[HostArray, ...], second: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
    if not (first and second):
        return first or second
    keys, places = np.unique(np.concatenate([first[0], second[0]]), return_inverse=True)
    return keys, np.bincount(places, np.concatenate([first[1], second[1]])).astype(np.int64)


class RowMetrics(NamedTuple):
    """The error metrics of rows. If one side is zero the cosine is 0; if EXPECTED is, the error is inf."""

    median_rel_l2: float = 0.0
    max_rel_l2: float = 0.0
    min_cosine: float = 1.0
    # The index, on the leading axes, of the row with the largest error. None if no row has one.
    worst: Index | None = None
    # Known only where a rule needs it.
    median_cosine: float | None = None


def careful_row_sums(actual: HostArray, expected: HostArray, *, is_extreme: bool) -> HostArray:
    """The C kernel's RowSums, for finite rows of any type. Long doubles hold the square of any double."""
    wide = np.result_type(actual, expected, np.longdouble if is_extreme else FLOAT64)
    a, e = (np.ascontiguousarray(side, wide).view(np.finfo(wide).dtype) for side in (actual, expected))
    products = ((a, a), (e, e), (a, e), (a - e,) * 2)
    return np.stack([np.einsum("ij,ij->i", *pair) for pair in products], axis=1)


class RowErrors(NamedTuple):
    """The state of a fold. Rows that are zero on both sides do not count."""

    errors: Median = Median()
    # The median of 1 - cosine.
    angles: Median = Median()
    # The largest error and its row. The error is negated, so that `min` picks the first of the worst.
    worst: tuple[float, Index] | None = None
    min_cosine: float = 1.0
    unfinished: Unfinished = NOTHING_UNFINISHED

    def plus(self, other: "RowErrors") -> "RowErrors":
        return RowErrors(
            self.errors.plus(other.errors),
            self.angles.plus(other.angles),
            min(filter(None, (self.worst, other.worst)), default=None),
            min(self.min_cosine, other.min_cosine),
        )

    def figures(self) -> RowMetrics | None:
        if self.worst is None:
            return None
        error, at = self.worst
        cosine = 1 - self.angles.value() if any(self.angles) else None
        return RowMetrics(self.errors.value(), abs(error), self.min_cosine, at if error else None, cosine)


class RowLayout(NamedTuple):
    """The rows of a tensor: how many leading axes number them, and their length."""

    leading: int
    length: int
    needs_median_cosine: bool

    @classmethod
    def of(cls, shape: Shape, *, needs_median_cosine: bool) -> "RowLayout | None":
        axes = row_axes(shape)
        return cls(axes[0], math.prod(shape[axes[0] :]), needs_median_cosine) if axes else None

    def _finished(self, rows: Region, sums: HostArray) -> RowErrors:
        aa, ee, ae, dd = sums.T
        positions = None
        if not (counts := (aa + ee > 0) & (aa + ee < np.inf)).all():
            if not (positions := np.flatnonzero(counts)).size:
                return RowErrors()
            aa, ee, ae, dd = sums[positions].T
        with np.errstate(all="ignore"):
            actual_norms, expected_norms = np.sqrt(aa), np.sqrt(ee)
            errors = (np.sqrt(dd) / expected_norms).astype(FLOAT64, copy=False)
            cosines = (ae / (actual_norms * expected_norms)).astype(FLOAT64, copy=False)
        cosines[dd == 0], cosines[~np.isfinite(cosines)] = 1, 0
        at = int(errors.argmax())
        return RowErrors(
            Median((errors,)),
            Median((np.maximum(1 - cosines, 0),)) if self.needs_median_cosine else Median(),
            (-float(errors[at]), index_in(rows, at if positions is None else int(positions[at]))),
            max(-1.0, min(1.0, float(cosines.min()))),
        )

    def length_in(self, region: Region) -> int:
        return math.prod(map(len, region[self.leading :]))

    def lift(self, region: Region, sums: HostArray) -> RowErrors:
        """`sums` has a*a, e*e, a*e and d*d for the part of each row that lies in the region."""
        rows, length = region[: self.leading], self.length_in(region)
        if length == self.length:
            return self._finished(rows, sums)
        return RowErrors(unfinished={rows: PartialRows(length, sums.copy())})

    def merge(self, first: RowErrors, second: RowErrors) -> RowErrors:
        both = first.plus(second)
        unfinished, finished = join_parts(first.unfinished, second.unfinished, self.length, np.add)
        for rows, sums in finished:
            both = both.plus(self._finished(rows, sums))
        return both._replace(unfinished=unfinished)
