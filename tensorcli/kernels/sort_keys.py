"""Sorting by integer keys. They make the order the same on every device and keep every bit."""

from abc import ABC, abstractmethod
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import INT64, DType, is_float, is_long_double, require_number
from tensorcli.core.errors import TensorError
from tensorcli.core.floats import decode_floats, float_format

# Among so many neighbouring keys, finding the least costs next to nothing for each.
_GROUP = 512


@cache
def _rank_tables(dtype: DType, descending: bool) -> tuple[HostArray, HostArray]:
    """For an 8-bit float with one pattern for each value: the key of each pattern, and the reverse."""
    values = decode_floats(np, np.arange(256), dtype)
    in_order = np.argsort(-values if descending else values)
    return (np.argsort(in_order) - 128).astype(np.int8), np.roll(in_order, 128).astype(np.uint8)


class Order(NamedTuple):
    """Maps values to keys that rise along the order: zeros share one key, and NaNs share the last."""

    dtype: DType
    descending: bool = False

    @property
    def key_dtype(self) -> DType:
        kind = "i" if is_float(self.dtype) or self.dtype.kind == "i" else "u"
        return np.dtype(f"{kind}{self.dtype.itemsize}")

    @property
    def nan_key(self) -> int:
        return (1 << 8 * self.dtype.itemsize - 1) - 1

    def keys_and_nans(self, backend: Backend, block: Array) -> tuple[Array, Array | None]:
        """New keys in C order, and a mask of the NaNs unless there are surely none. Waits for no device."""
        xp = backend.xp
        bits = xp.ascontiguousarray(block).view(self.key_dtype)
        if not is_float(self.dtype):
            return ~bits if self.descending else bits.copy(), None
        form = float_format(self.dtype)
        if form.has_one_nan:
            keys = backend.look_up(_rank_tables(*self)[0], bits)
            return keys, keys == self.nan_key
        keys = bits & self.nan_key
        first_nan = form.overflow_bits + form.has_infinity
        nans = keys >= first_nan if xp is not np or int(keys.max()) >= first_nan else None
        flip = (~bits if self.descending else bits) >> (8 * self.dtype.itemsize - 1)
        keys ^= flip
        keys -= flip
        if backend.is_device:
            return xp.where(nans, self.nan_key, keys), nans
        if nans is not None:
            keys[nans] = self.nan_key
        return keys, nans

    def keys(self, backend: Backend, block: Array) -> tuple[Array, bool]:
        """New keys in C order, and whether `values` would lose a zero's sign or a NaN's bits."""
        block = backend.xp.ascontiguousarray(block)
        keys, nans = self.keys_and_nans(backend, block)
        if not is_float(self.dtype) or float_format(self.dtype).has_one_nan:
            return keys, False
        negative_zero = block.view(self.key_dtype).min() == -float_format(self.dtype).sign_bit
        return keys, bool(negative_zero if nans is None else negative_zero | nans.any())

    def values(self, backend: Backend, keys: Array) -> Array:
        if not is_float(self.dtype):
            return (~keys if self.descending else keys).view(self.dtype)
        if float_format(self.dtype).has_one_nan:
            return backend.look_up(_rank_tables(*self)[1], keys).view(backend.carrier(self.dtype))
        bits = (-keys if self.descending else keys) & ~self.nan_key
        bits |= backend.xp.abs(keys)
        return bits.view(backend.carrier(self.dtype))


def _packed(backend: Backend, keys: Array, start: int) -> Array:
    """Pack each key of up to 32 bits with its position. All then differ, so any sort of them is stable."""
    xp = backend.xp
    packed = keys.astype(INT64)
    if keys.dtype == np.uint32:
        packed -= 1 << 31
    packed <<= 32
    packed |= xp.arange(start, start + keys.shape[-1], dtype=INT64)
    return packed


def stable_order(backend: Backend, keys: Array) -> Array:
    """The positions that sort integer keys along the last axis, equal ones in their own order."""
    # Only the sort of values is vectorized, and it wins except against radix and insertion sorts.
    if keys.dtype.itemsize != 4 or not 8 < keys.shape[-1] <= 1 << 32:
        return backend.argsort(keys)
    packed = _packed(backend, keys, 0)
    backend.sort(packed)
    packed &= 0xFFFFFFFF
    return packed


# Keys, and what travels with them if anything does.
Columns = tuple[Array, ...]


def sorted_columns(backend: Backend, columns: Columns) -> Columns:
    """1-D columns in the stable order of their keys. A lone column is sorted in place."""
    if len(columns) == 1:
        backend.sort(columns[0])
        return columns
    order = stable_order(backend, columns[0])
    return tuple(column[order] for column in columns)


class Records(ABC):
    """How a sort turns its elements into columns of keys and data, and sorted columns into the result."""

    # The types of the columns.
    dtypes: tuple[DType, ...]

    def __init__(self, order: Order) -> None:
        self.order = order

    @abstractmethod
    def columns(self, backend: Backend, start: int, *blocks: Array) -> tuple[Columns, bool]:
        """The columns for the piece of a line from `start`, and whether the keys lost bits (see
        `Order.keys`).
        """

    @abstractmethod
    def result(self, backend: Backend, columns: Columns) -> Array: ...

    @abstractmethod
    def sort_lines(self, backend: Backend, *blocks: Array) -> Array:
        """The result for blocks that hold whole lines on their last axis."""


class Values(Records):
    """Sorts only the keys, and gets the values back from them. Zeros and NaNs are restored afterwards."""

    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self.dtypes = (order.key_dtype,)

    def columns(self, backend: Backend, start: int, *blocks: Array) -> tuple[Columns, bool]:
        keys, lossy = self.order.keys(backend, blocks[0])
        return (keys,), lossy

    def result(self, backend: Backend, columns: Columns) -> Array:
        return self.order.values(backend, columns[0])

    def sort_lines(self, backend: Backend, *blocks: Array) -> Array:
        keys, lossy = self.order.keys(backend, blocks[0])
        tied = [(key, blocks[0][keys == key]) for key in (0, self.order.nan_key)] if lossy else []
        backend.sort(keys)
        values = self.order.values(backend, keys)
        for key, originals in tied:
            # Each line has as many of them as before, so they fall back into their own lines.
            values[keys == key] = originals
        return values


class Positions(Records):
    """Sorts the keys with their positions, for `argsort`."""

    def __init__(self, order: Order, length: int) -> None:
        super().__init__(order)
        packs = order.dtype.itemsize <= 4 and length <= 1 << 32
        self.dtypes = (INT64,) if packs else (order.key_dtype, INT64)

    def columns(self, backend: Backend, start: int, *blocks: Array) -> tuple[Columns, bool]:
        keys, _ = self.order.keys_and_nans(backend, blocks[0])
        if len(self.dtypes) == 1:
            return (_packed(backend, keys, start),), False
        return (keys, backend.xp.arange(start, start + keys.size, dtype=INT64)), False

    def result(self, backend: Backend, columns: Columns) -> Array:
        return columns[0] & 0xFFFFFFFF if len(columns) == 1 else columns[1]

    def sort_lines(self, backend: Backend, *blocks: Array) -> Array:
        return stable_order(backend, self.order.keys_and_nans(backend, blocks[0])[0])


class Carried(Records):
    """Sorts the values of a second tensor by the keys of the first."""

    def __init__(self, order: Order, carried: DType) -> None:
        super().__init__(order)
        self.dtypes = (order.key_dtype, carried)

    def columns(self, backend: Backend, start: int, *blocks: Array) -> tuple[Columns, bool]:
        return (self.order.keys_and_nans(backend, blocks[0])[0], blocks[1]), False

    def result(self, backend: Backend, columns: Columns) -> Array:
        return columns[1]

    def sort_lines(self, backend: Backend, *blocks: Array) -> Array:
        order = stable_order(backend, self.order.keys_and_nans(backend, blocks[0])[0])
        return backend.xp.take_along_axis(blocks[1], order, -1)


def keep_first(backend: Backend, best: Columns | None, later: Columns, count: int) -> Columns:
    """The first `count` elements of the sorted `best` and `later` together. `best` wins ties."""
    xp = backend.xp
    keys, contending = later[0], None
    if best is not None and best[0].size == count:
        contending = keys < best[0][-1]
    if (groups := keys.size // _GROUP) >= count and (contending is None or bool(contending[::_GROUP].any())):
        # So many groups each hold a key up to this one. In sorted data, that spares a partition of them all.
        bound = backend.nth_smallest(keys[: groups * _GROUP].reshape(groups, -1).min(axis=1), count - 1)
        contending = keys <= bound if contending is None else contending & (keys <= bound)
    if contending is not None:
        later = tuple(column[contending] for column in later)
    if later[0].size > 2 * count:
        contending = later[0] <= backend.nth_smallest(later[0], count - 1)
        later = tuple(column[contending] for column in later)
    if best is not None:
        later = tuple(xp.concatenate(pair) for pair in zip(best, later, strict=True))
    return tuple(column[:count] for column in sorted_columns(backend, later))


def order_of(dtype: DType, job: str, descending: bool) -> Order:
    require_number(dtype, job, ordered=True)
    if is_long_double(dtype):
        raise TensorError(f"{job} does not take {dtype.name}", "Convert it first: copy --dtype float64")
    return Order(dtype, descending)
