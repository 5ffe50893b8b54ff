"""The array library that a task computes with. `Backend` is NumPy; the GPU's backend derives from it."""

from typing import Any, Protocol

import numpy as np

from tensorcli.core.compiled.library import HostArray as HostArray
from tensorcli.core.compiled.library import Struct, element_type, fits_double, merged, run_rows, struct
from tensorcli.core.dtypes import FLOAT32, DType, bits_dtype, is_narrow_float
from tensorcli.core.floats import to_float64_for_rounding
from tensorcli.core.regions import Region, split_range

# An array of some backend's `xp`.
Array = Any


class Loadable(Protocol):
    dtype: DType

    def load(self, region: Region) -> HostArray: ...

    def load_into(self, region: Region, out: HostArray) -> None: ...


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
    """An array library. It holds a type that it lacks in a stand-in type, the *carrier*.

    Kernels may move and view a block as it comes. To compute on it they call `widen` first, and `narrow` on
    the result. That keeps the answers equal on every device.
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
        """The block in host memory, with the type `dtype` again if it was held in a carrier type."""
        return np.asarray(block)

    def fetch(self, *arrays: Array) -> list[HostArray]:
        """Copy several small arrays to the host, waiting only once. Each keeps its shape and carrier type."""
        return [np.asarray(array) for array in arrays]

    def packed(self, block: Array, dtype: DType) -> Array:
        """A block of `dtype` as the compiled kernels read it: flat, in C order, and with no gaps."""
        assert block.itemsize == dtype.itemsize, f"a block of {block.dtype} was given as {dtype}"
        return (block if block.flags.c_contiguous and block.flags.aligned else block.copy()).reshape(-1)

    def launch(
        self, kernel: str, job: Struct, first: Array, second: Array = None, out: Array = None
    ) -> Array:
        """Start a compiled kernel on packed values.

        Pass the records that it gives to `fetch`, then `merged`.
        """
        return run_rows(kernel, job, first, second, out, 1)

    def fold(self, kernel: str, job: Struct, first: Array, second: Array = None) -> Struct:
        """Run a compiled kernel on packed values, wait for it, and return its merged record."""
        return merged(kernel, *self.fetch(self.launch(kernel, job, first, second)))

    def convert(
        self, block: Array, source: DType, target: DType, saturates: bool = False
    ) -> tuple[Array, Array]:
        """A block as floats of another type, and the records of the values that this cannot hold."""
        job = struct("ConvertJob")(element_type(source), element_type(target), saturates)
        result = self.xp.empty(block.shape, self.carrier(target))
        return result, self.launch("convert", job, self.packed(block, source), out=result)

    def _cast(self, block: Array, source: DType, target: DType) -> Array:
        """Cast the block. It keeps Fortran order, which saves a transpose."""
        if block.ndim > 1 and block.flags.f_contiguous and not block.flags.c_contiguous:
            return self.convert(block.T, source, target)[0].T
        return self.convert(block, source, target)[0]

    def widen(self, block: Array, dtype: DType) -> Array:
        """The exact values of a block of `dtype`, in a type that this library computes on correctly."""
        return self._cast(np.asarray(block), dtype, FLOAT32) if is_narrow_float(dtype) else block

    def look_up(self, table: HostArray, block: Array) -> Array:
        """The entries of a table at the bit patterns of a block. A device keeps its copy of the table."""
        return np.asarray(table.take(block.view(bits_dtype(block.dtype)), mode="wrap"))

    def narrow(self, values: Array, dtype: DType) -> Array:
        """Computed values as a block of `dtype`, rounded once. Integers must fit already."""
        values = self.xp.asarray(values)
        if values.dtype == dtype or not is_narrow_float(dtype):
            return values.astype(dtype, copy=False)
        values = values if fits_double(values.dtype) else to_float64_for_rounding(self.xp, values)
        return self._cast(values, values.dtype, dtype)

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
