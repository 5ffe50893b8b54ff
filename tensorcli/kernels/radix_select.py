"""Radix select: finding the values of given ranks without sorting, by counting keys by their leading bits."""

from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.compiled.library import Struct, element_type, struct
from tensorcli.core.dtypes import INT64, UINT64, is_float
from tensorcli.core.floats import float_format
from tensorcli.core.regions import Region
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import flat_view
from tensorcli.kernels.sort_keys import Order

# As FILTER in counts.h.
_FILTER_BYTES = 4096


class Buckets(NamedTuple):
    """The keys that equal one of the ascending `prefixes` once their last `shift` bits are dropped."""

    prefixes: tuple[int, ...]
    shift: int

    def table(self, order: Order) -> HostArray:
        """For the kernel: the prefixes of its own keys, and then its filter."""
        lowered = (1 << 63) >> self.shift if order.key_dtype == UINT64 else 0
        prefixes = np.array([prefix - lowered for prefix in self.prefixes], INT64)
        endings = np.zeros(_FILTER_BYTES, np.uint8)
        endings[prefixes % _FILTER_BYTES] = 1
        return np.concatenate([prefixes, endings.view(INT64)])


def _job_and_values(backend: Backend, order: Order, block: Array, *settings: int) -> tuple[Struct, Array]:
    """`settings` are the numbers of a KeyJob. The order must be ascending."""
    values, dtype = flat_view(block), order.dtype
    if is_float(dtype) and float_format(dtype).has_one_nan:
        # The keys of these come from a table.
        values, dtype = order.keys_and_nans(backend, values)[0], order.key_dtype
    return struct("KeyJob")(element_type(dtype), *settings), backend.packed(values, dtype)


class LeadingCounts(Reducer[Array]):
    """How many keys begin with each pattern of `width` bits, and last how many are of NaN."""

    is_compiled = True

    def __init__(self, order: Order, width: int) -> None:
        self.order, self.width = order, width
        self.shift = 8 * order.key_dtype.itemsize - width

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        job, values = _job_and_values(backend, self.order, blocks[0], 0, self.shift, self.width)
        counts = backend.xp.zeros((1 << self.width) + 1, INT64)
        backend.launch("count_leading", job, values, out=counts)
        if is_float(self.order.dtype) and float_format(self.order.dtype).has_one_nan:
            counts[-1] = backend.xp.count_nonzero(values == self.order.nan_key)
        return counts

    def merge(self, backend: Backend, first: Array, second: Array) -> Array:
        return first + second

    def ascending(self, counts: HostArray) -> tuple[HostArray, int]:
        """The counts of the patterns in the order of the keys, and the prefix of the first."""
        half, key_dtype = 1 << self.width - 1, self.order.key_dtype
        # Negative keys came last, and the kernel makes the lower half of uint64 negative.
        in_order = np.roll(counts[:-1], half if key_dtype.kind == "i" or key_dtype == UINT64 else 0)
        return in_order, -half if key_dtype.kind == "i" else 0


class DigitCounts(Reducer[Array]):
    """For each bucket in turn, how many of its keys go on with each pattern of `width` bits."""

    is_compiled = True

    def __init__(self, order: Order, buckets: Buckets, width: int) -> None:
        self.order, self.buckets, self.width, self.table = order, buckets, width, buckets.table(order)

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        prefixes, shift = self.buckets
        job, values = _job_and_values(backend, self.order, blocks[0], len(prefixes), shift, self.width)
        counts = backend.xp.zeros(len(prefixes) << self.width, INT64)
        backend.launch("search_buckets", job, values, backend.upload(self.table), counts)
        return counts

    def merge(self, backend: Backend, first: Array, second: Array) -> Array:
        return first + second


class Members(Reducer[list[Array]]):
    """The keys in some buckets, or all keys, in no order."""

    is_compiled = True

    def __init__(self, order: Order, buckets: Buckets | None) -> None:
        self.order, self.buckets = order, buckets
        self.table = buckets and buckets.table(order)

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> list[Array]:
        if not (self.buckets and self.table is not None):
            return [self.order.keys_and_nans(backend, flat_view(blocks[0]))[0]]
        prefixes, shift = self.buckets
        job, values = _job_and_values(backend, self.order, blocks[0], len(prefixes), shift, 0)
        found = backend.xp.empty(1 + values.size, INT64)
        found[0] = 0
        backend.launch("search_buckets", job, values, backend.upload(self.table), found)
        if not (count := int(found[0])):
            return []
        keys, key_dtype = found[1 : 1 + count], self.order.key_dtype
        return [keys.view(UINT64) ^ (1 << 63) if key_dtype == UINT64 else keys.astype(key_dtype)]

    def merge(self, backend: Backend, first: list[Array], second: list[Array]) -> list[Array]:
        return first + second
