"""Quantiles of all the values of a tensor of any size, in a few passes and with no scratch space.

Values become integer keys that rise with them. A pass counts the keys by their leading bits, which tells
in what bucket each wanted rank lies. Further passes count the next bits within those buckets only, until
no bits are left, or so few keys are that they can be gathered and sorted.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.dtypes import FLOAT64, DType, is_complex, is_float, is_long_double
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped
from tensorcli.engines.base import Engine
from tensorcli.kernels.fold import Reducer, State
from tensorcli.kernels.quantiles import Neighbours, Quantiles, values_of
from tensorcli.kernels.radix_select import Buckets, DigitCounts, LeadingCounts, Members
from tensorcli.kernels.sort_keys import Order
from tensorcli.kernels.statistics import real_values
from tensorcli.ops.execute.passes import block_elements, fold


def _as_real(dtype: DType, backend: Backend, region: Region, block: Array) -> Array:
    return real_values(backend, block, dtype)


def rankable(tensor: Tensor) -> Tensor:
    """The tensor in a type that has sort keys: long doubles become float64, and complex values magnitudes."""
    if is_complex(tensor.dtype) or is_long_double(tensor.dtype):
        return Mapped(partial(_as_real, tensor.dtype), [tensor], FLOAT64)
    return tensor


class _Target(NamedTuple):
    """A wanted key, as far as it is known: the bucket that it is in, and its rank there."""

    prefix: int
    bucket_size: int
    rank: int


def _narrowed(counts: HostArray, first_prefix: int, rank: int) -> _Target:
    ends = np.cumsum(counts)
    at = int(np.searchsorted(ends, rank, "right"))
    return _Target(first_prefix + at, int(counts[at]), rank - int(ends[at] - counts[at]))


def _require_unchanged(counted_now: int, counted_before: int) -> None:
    if counted_now != counted_before:
        raise TensorError(
            "its values changed between two passes", "Run the command again once it is written."
        )


class Ranking:
    """The order of the values of a tensor that is not empty, with NaN last. Making it takes one pass."""

    def __init__(self, engine: Engine, label: str, tensor: Tensor) -> None:
        self._engine, self._label, self._tensor = engine, label, tensor
        self._order = order = Order(tensor.dtype)
        elements = block_elements(engine, [tensor])
        self._most_gathered = 4 * elements
        # Each block makes a table of counts, which must stay small beside the block.
        self._width = min(16, max(4, elements.bit_length() - 2), 8 * order.key_dtype.itemsize)
        self._all_keys: HostArray | None = None
        if tensor.size <= 1 << self._width:
            self._all_keys = keys = engine.backend.download(self._gather(None))
            self.nans = int(np.count_nonzero(keys == order.nan_key)) if is_float(tensor.dtype) else 0
        else:
            self._leading = LeadingCounts(order, self._width)
            self._counts = engine.backend.download(self._fold(self._leading))
            self.nans = int(self._counts[-1])

    def _fold(self, reducer: Reducer[State]) -> State:
        state = fold(self._engine, self._label, [self._tensor], reducer)
        assert state is not None
        return state

    def _gather(self, buckets: Buckets | None, expected: int | None = None) -> Array:
        backend, parts = self._engine.backend, self._fold(Members(self._order, buckets))
        _require_unchanged(sum(part.size for part in parts), expected or self._tensor.size)
        keys = backend.xp.concatenate(parts)
        backend.sort(keys)
        return keys

    def _keys_at(self, ranks: Sequence[int]) -> HostArray:
        if self._all_keys is not None:
            return self._all_keys[list(ranks)]
        backend, shift = self._engine.backend, self._leading.shift
        counts, first_prefix = self._leading.ascending(self._counts)
        targets = [_narrowed(counts, first_prefix, rank) for rank in ranks]
        while shift:
            sizes = dict(sorted((target.prefix, target.bucket_size) for target in targets))
            buckets, total = Buckets(tuple(sizes), shift), sum(sizes.values())
            if total <= self._most_gathered:
                starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
                keys = backend.download(self._gather(buckets, total))
                return keys[[starts[target.prefix] + target.rank for target in targets]]
            # The more buckets there are, the fewer counts each gets.
            width = min(shift, self._width, max(2, self._width + 2 - len(sizes).bit_length()))
            table = backend.download(self._fold(DigitCounts(self._order, buckets, width)))
            rows = dict(zip(sizes, table.reshape(len(sizes), -1), strict=True))
            for prefix, size in sizes.items():
                _require_unchanged(int(rows[prefix].sum()), size)
            targets = [_narrowed(rows[each.prefix], each.prefix << width, each.rank) for each in targets]
            shift -= width
        return np.array([target.prefix for target in targets], self._order.key_dtype)

    def quantiles(self, wanted: Quantiles, ranks: range) -> HostArray:
        """The quantiles of the values that have these ranks, or NaN if there are no such values."""
        if not ranks:
            return np.full(len(wanted.fractions), np.nan)
        places = [Neighbours.among(len(ranks), fraction) for fraction in wanted.fractions]
        keys = self._keys_at([ranks[rank] for place in places for rank in (place.lower, place.upper)])
        with np.errstate(all="ignore"):
            values = values_of(HOST, self._order, keys)
            weights = np.array([place.weight for place in places])
            found: HostArray = wanted.between(np, values[::2], values[1::2], weights)
        return found
