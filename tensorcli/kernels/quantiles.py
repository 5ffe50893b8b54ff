"""Quantiles by NumPy's default method: where they lie in the order, and those of rows that fit in memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend
from tensorcli.core.dtypes import FLOAT64, INT64
from tensorcli.core.errors import TensorError
from tensorcli.kernels.encoding import is_missing, with_missing
from tensorcli.kernels.sort_keys import Order

# NumPy's sort pays a price for each row. Up to this length, exchanging whole columns costs less.
_SHORT_ROW = 12
# From this length, partitioning a row once for each of a few quantiles costs less than sorting it.
_LONG_ROW = 512
_FEW_QUANTILES = 3


def require_fractions(fractions: Sequence[float], option: str) -> None:
    for fraction in fractions:
        if not 0 <= fraction <= 1:
            example = f"{fraction / 100:.12g} for {fraction:.12g}%" if 1 < fraction <= 100 else "0.5,0.999"
            raise TensorError(
                f"{option} {fraction:.12g} is not between 0 and 1", f"Give fractions, such as {example}."
            )


def values_of(backend: Backend, order: Order, keys: Array) -> Array:
    """The float64 values that have these keys."""
    values = order.values(backend, backend.xp.ascontiguousarray(keys))
    return backend.widen(values, order.dtype).astype(FLOAT64, copy=False)


class Neighbours(NamedTuple):
    """A quantile lies between the values of two ranks, `weight` of the way up. Numbers or arrays."""

    lower: Any
    upper: Any
    weight: Any

    @classmethod
    def among(cls, count: int, fraction: float) -> "Neighbours":
        place = (count - 1) * fraction
        return cls(math.floor(place), math.ceil(place), place - math.floor(place))

    @classmethod
    def among_each(cls, xp: Any, counts: Array, fraction: float) -> "Neighbours":
        place = xp.maximum(counts - 1, 0) * fraction
        return cls(xp.floor(place).astype(INT64), xp.ceil(place).astype(INT64), place - xp.floor(place))


def _sorted_columns(xp: Any, keys: Array) -> list[Array]:
    """The columns after sorting each row, by rounds of exchanges between neighbours."""
    columns = [keys[:, at] for at in range(keys.shape[1])]
    for round_number in range(len(columns)):
        for at in range(round_number % 2, len(columns) - 1, 2):
            left, right = columns[at : at + 2]
            columns[at : at + 2] = xp.minimum(left, right), xp.maximum(left, right)
    return columns


def _partitioned_columns(keys: Array, places: Sequence[Neighbours]) -> dict[int, Array]:
    """The wanted columns of the sorted rows. NumPy vectorizes a partition only at a single rank."""
    columns, done = {}, 0
    for rank in sorted({rank for place in places for rank in place[:2]}, reverse=True):
        below = keys[:, : done or None]
        if rank == below.shape[1] - 1:
            columns[rank] = below.max(axis=1)
        else:
            below.partition(rank)
            columns[rank], done = below[:, rank].copy(), rank
    return columns


class Quantiles(NamedTuple):
    fractions: tuple[float, ...]
    skip_nan: bool = False
    # NumPy's median is the mean of two values, which may differ from its quantile 0.5 in the last bit.
    is_median: bool = False
    # Whether some NaNs are missing values, which are always left out.
    has_missing: bool = False

    def between(self, xp: Any, lower: Array, upper: Array, weight: Any) -> Array:
        if self.is_median:
            found = (lower + upper) / 2
        elif isinstance(weight, float):
            gap = upper - lower
            found = lower + gap * weight if weight < 0.5 else upper - gap * (1 - weight)
        else:
            gap = upper - lower
            found = xp.where(weight < 0.5, lower + gap * weight, upper - gap * (1 - weight))
        finite = xp.isfinite(found)
        if xp is np and finite.all():
            return found
        # Those formulas overflow near the largest floats, and make NaN of a neighbour that is infinite.
        careful = xp.where(lower == upper, lower, lower * (1 - weight) + upper * weight)
        return xp.where(finite, found, careful)

    def of_rows(self, backend: Backend, order: Order, rows: Array) -> Array:
        """The quantiles of each row of stored values. The result has a row for each fraction."""
        xp, length = backend.xp, rows.shape[1]
        # Short rows are worked on by column, so their keys are laid out that way.
        by_column = length <= _SHORT_ROW
        keys, mask = order.keys_and_nans(backend, rows.T if by_column else rows)
        keys = keys.T if by_column else keys
        if mask is None:
            return self._of_even_rows(backend, order, keys)
        nans = mask.sum(axis=0 if by_column else 1)
        if not (self.skip_nan or self.has_missing):
            return xp.where(nans > 0, np.nan, self._of_even_rows(backend, order, keys))
        found = self._of_uneven_rows(backend, order, xp.ascontiguousarray(keys), length - nans)
        if self.skip_nan:
            return with_missing(xp, found, nans == length)
        missing = is_missing(xp, backend.widen(rows, order.dtype)).sum(axis=1)
        return with_missing(xp, xp.where(nans > missing, np.nan, found), missing == length)

    def _of_even_rows(self, backend: Backend, order: Order, keys: Array) -> Array:
        xp, length = backend.xp, keys.shape[1]
        places = [Neighbours.among(length, fraction) for fraction in self.fractions]
        columns: Any
        if length <= _SHORT_ROW:
            columns = _sorted_columns(xp, keys)
        elif xp is np and length >= _LONG_ROW and len(places) <= _FEW_QUANTILES:
            columns = _partitioned_columns(keys, places)
        else:
            backend.sort(keys)
            columns = keys.T
        found = []
        for lower, upper, weight in places:
            values = values_of(backend, order, columns[lower])
            if upper != lower:
                values = self.between(xp, values, values_of(backend, order, columns[upper]), weight)
            found.append(values)
        return xp.stack(found)

    def _of_uneven_rows(self, backend: Backend, order: Order, keys: Array, counts: Array) -> Array:
        """For rows with values left out. NaN sorts last, so each row's own values come first."""
        xp, found = backend.xp, []
        backend.sort(keys)
        for fraction in self.fractions:
            *ranks, weight = Neighbours.among_each(xp, counts, fraction)
            lower, upper = (
                values_of(backend, order, xp.take_along_axis(keys, rank[:, None], 1)[:, 0]) for rank in ranks
            )
            found.append(self.between(xp, lower, upper, weight))
        return xp.stack(found)
