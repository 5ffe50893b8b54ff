"""The array library that a task computes with. This class is NumPy's; a device's derives from it."""

from functools import cache
from typing import Any, Protocol

import numpy as np

from tensorcli.core.dtypes import FLOAT32, DType, bits_dtype, is_extension_float, is_narrow_float
from tensorcli.core.floats import decode_floats, encode_floats, float_format, to_float64_for_rounding
from tensorcli.core.regions import Region, split_range

HostArray = np.ndarray[Any, DType]
# An array of some backend's `xp`.
Array = Any


class Loadable(Protocol):
    dtype: DType

    def load(self, region: Region) -> HostArray: ...

    def load_into(self, region: Region, out: HostArray) -> None: ...


@cache
def _float32_table(dtype: DType) -> HostArray:
    table: HostArray = decode_floats(np, np.arange(1 << 8 * dtype.itemsize), dtype).astype(FLOAT32)
    return table


def _counting_sort(keys: HostArray) -> None:
    lowest, bits = np.iinfo(keys.dtype).min, keys.view(bits_dtype(keys.dtype))
    counts = np.zeros(1 << 8 * keys.itemsize, np.int64)
    for piece in split_range(keys.size, 1 << 18):
        counts += np.bincount(bits[piece.start : piece.stop], minlength=len(counts))
    start = 0
    for key, count in enumerate(np.roll(counts, -lowest).tolist(), lowest):
        keys[start : start + count] = key
        start += count


class Backend:
    """Holds blocks in a *carrier* type, which is their own unless the library lacks it.

    Kernels may move and view a block as it comes, but compute only on what `widen` makes of it, and
    give results back through `narrow`. That is what keeps the answers equal on every device.
    """

    xp: Any = np
    # On a device, `bool`, `int`, `float`, `item`, `download` and indexing by a mask each wait for all the
    # work before them. A kernel therefore computes whatever it may need of a block, and calls `fetch` once.
    is_device = False

    def carrier(self, dtype: DType) -> DType:
        return dtype

    def load(self, source: Loadable, region: Region) -> Array:
        return source.load(region)

    def upload(self, block: HostArray) -> Array:
        return block

    def download(self, block: Array, dtype: DType | None = None) -> HostArray:
        """The block on the host, as `dtype` if it was only carried. Valid for as long as it is held."""
        return np.asarray(block)

    def fetch(self, *arrays: Array) -> list[HostArray]:
        """Small arrays on the host, for one wait in all. Each keeps its shape and its carrier type."""
        return [np.asarray(array) for array in arrays]

    def widen(self, block: Array, dtype: DType) -> Array:
        """The exact values of a block of `dtype`, in a type that this library computes on rightly."""
        if not is_narrow_float(dtype):
            return block
        if dtype.type.__name__ == "bfloat16":
            return block.astype(FLOAT32)
        # A table is twice as fast as NumPy's own cast of float16, and more for the 8-bit floats.
        return self.look_up(_float32_table(dtype), block)

    def look_up(self, table: HostArray, block: Array) -> Array:
        """The entries of a table at the bit patterns of a block. A device keeps its copy of the table."""
        return np.asarray(table.take(block.view(bits_dtype(block.dtype)), mode="wrap"))

    def narrow(self, values: Array, dtype: DType) -> Array:
        """Computed values as a block of `dtype`, rounded once. Integers must fit already."""
        values = np.asarray(values)
        if is_extension_float(dtype) and (values.dtype != FLOAT32 or float_format(dtype).style == "fnu"):
            # ml_dtypes would go through float32, and so round twice. It also rounds float32's subnormals
            # up, not to the nearest power of two.
            return encode_floats(np, to_float64_for_rounding(np, values), dtype).view(dtype)
        return values.astype(dtype, copy=False)

    def sort(self, keys: Array) -> None:
        """Sort integers in place along the last axis."""
        if keys.itemsize > 2 or keys.shape[-1] <= 64:
            keys.sort()
        elif keys.ndim == 1 and keys.size > 1 << 20:
            _counting_sort(keys)
        else:
            # For these sizes it is a radix sort, which takes a copy of the line.
            keys.sort(kind="stable")

    def nth_smallest(self, keys: Array, rank: int) -> Array:
        """The integer that sorting a 1-D array would put at `rank`."""
        return np.partition(keys, rank)[rank]

    def argsort(self, keys: Array) -> Array:
        """The stable order of integers along the last axis."""
        return np.argsort(keys, kind="stable")


HOST = Backend()
