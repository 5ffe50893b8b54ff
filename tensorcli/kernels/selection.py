"""The folds that find the values of given ranks without sorting: counting keys by their leading bits."""

from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import INT64, bits_dtype
from tensorcli.core.regions import Region
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.ordering import Order
from tensorcli.kernels.primitives import flat_view

# Up to this many, comparing with each prefix costs less than one look-up in a table.
_FEW_PREFIXES = 8
_TABLE_MASK = 0xFFFF


class Buckets(NamedTuple):
    """The keys that equal one of the ascending `prefixes` once their last `shift` bits are dropped."""

    prefixes: tuple[int, ...]
    shift: int

    def holds(self, backend: Backend, keys: Array) -> Array:
        heads = keys >> self.shift
        if len(self.prefixes) > _FEW_PREFIXES:
            return (
                backend.upload(np.array(self.prefixes, keys.dtype)).take(self.numbers(backend, keys)) == heads
            )
        inside = heads == self.prefixes[0]
        for prefix in self.prefixes[1:]:
            inside |= heads == prefix
        return inside

    def members(self, backend: Backend, keys: Array) -> Array:
        if len(self.prefixes) > _FEW_PREFIXES and not backend.is_device:
            # A table of the prefixes' last bits turns most keys away before the slower search.
            table = np.zeros(_TABLE_MASK + 1, bool)
            table[[prefix & _TABLE_MASK for prefix in self.prefixes]] = True
            keys = keys.take(np.flatnonzero(table.take((keys >> self.shift).astype(INT64) & _TABLE_MASK)))
        # Quicker than indexing with the mask, when many values are ties.
        return keys.take(backend.xp.flatnonzero(self.holds(backend, keys)))

    def numbers(self, backend: Backend, keys: Array) -> Array:
        """Which bucket each member is in."""
        later = backend.upload(np.array(self.prefixes[1:], keys.dtype))
        return backend.xp.searchsorted(later, keys >> self.shift, "right")


def _counted(backend: Backend, digits: Array, length: int) -> Array:
    if not digits.size:
        return backend.xp.zeros(length, INT64)
    return backend.xp.bincount(digits.astype(INT64, copy=False), minlength=length)


class LeadingCounts(Reducer[tuple[Array, Array]]):
    """How many keys begin with each pattern of `width` bits, and how many are of NaN."""

    def __init__(self, order: Order, width: int) -> None:
        self.order, self.width = order, width
        self.shift = 8 * order.key_dtype.itemsize - width

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> tuple[Array, Array]:
        keys, nans = self.order.keys_and_nans(backend, flat_view(blocks[0]))
        digits = keys.view(bits_dtype(keys.dtype))
        digits >>= self.shift
        counts = _counted(backend, digits, 1 << self.width)
        return counts, 0 if nans is None else backend.xp.count_nonzero(nans)

    def merge(
        self, backend: Backend, first: tuple[Array, Array], second: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        return first[0] + second[0], first[1] + second[1]

    def ascending(self, counts: HostArray) -> tuple[HostArray, int]:
        """The counts in the order of the keys, and the prefix of the first. Negative keys came last."""
        negative = len(counts) // 2 if self.order.key_dtype.kind == "i" else 0
        return np.roll(counts, negative), -negative


class DigitCounts(Reducer[Array]):
    """For each bucket in turn, how many of its keys go on with each pattern of `width` bits."""

    def __init__(self, order: Order, buckets: Buckets, width: int) -> None:
        self.order, self.buckets, self.width = order, buckets, width

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        buckets, length = self.buckets, len(self.buckets.prefixes) << self.width
        keys, _ = self.order.keys_and_nans(backend, flat_view(blocks[0]))
        keys = keys if backend.is_device else buckets.members(backend, keys)
        digits = (keys >> (buckets.shift - self.width)).astype(INT64)
        digits &= (1 << self.width) - 1
        if len(buckets.prefixes) > 1 and keys.size:
            digits |= buckets.numbers(backend, keys) << self.width
        if backend.is_device:
            # Picking the members out would be a wait of its own, so the others get a spare count.
            digits = backend.xp.where(buckets.holds(backend, keys), digits, length)
        return _counted(backend, digits, length + 1)[:length]

    def merge(self, backend: Backend, first: Array, second: Array) -> Array:
        return first + second


class Members(Reducer[list[Array]]):
    """The keys in some buckets, or all keys, in no order."""

    def __init__(self, order: Order, buckets: Buckets | None) -> None:
        self.order, self.buckets = order, buckets

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> list[Array]:
        keys, _ = self.order.keys_and_nans(backend, flat_view(blocks[0]))
        keys = keys if self.buckets is None else self.buckets.members(backend, keys)
        return [keys] if keys.size else []

    def merge(self, backend: Backend, first: list[Array], second: list[Array]) -> list[Array]:
        return first + second
