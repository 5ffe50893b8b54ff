"""The bins of `inspect --histogram`. A bin holds its lower edge, and the last one both."""

import math

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensorcli.core.regions import Region
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import flat_view
from tensorcli.kernels.spacing import Spacing, tiniest_magnitude
from tensorcli.kernels.statistics import real_values

# Up to this many edges, comparing every value with each costs less than sorting the values.
_FEW_EDGES = 40


def bin_edges(low: int | float, high: int | float, bins: int) -> HostArray:
    """Equal bins from `low` to `high`; a few integers, or one value, get a bin each."""
    if low == high or (isinstance(low, int) and high - low < bins):
        return float(low) - 0.5 + np.arange(int(high - low) + 2)
    if math.isfinite(high - low):
        return np.linspace(float(low), float(high), bins + 1)
    return 2 * np.linspace(low / 2, high / 2, bins + 1)


def spread_edges(spacing: Spacing, bins: int) -> HostArray:
    """The bins of `--range` and `--log`."""
    if spacing.low == spacing.high:
        return np.array([spacing.low, spacing.high])
    return bin_edges(spacing.low, spacing.high, bins) if spacing.floor is None else spacing.log_edges(bins)


class Tiniest(Reducer[Array]):
    """The least magnitude above zero, where a log scale through zero starts; infinite if there is none."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        values = real_values(backend, blocks[0], self.dtype).astype(FLOAT64, copy=False)
        return tiniest_magnitude(backend.xp, values)

    def merge(self, backend: Backend, first: Array, second: Array) -> Array:
        return backend.xp.minimum(first, second)


def _rounded_up(edges: HostArray, dtype: DType) -> HostArray:
    """The least value of `dtype` that is not below each edge. The same values are below both."""
    nearest: HostArray = (edges if dtype.kind == "f" else np.ceil(edges)).astype(dtype)
    return np.where(nearest < edges, np.nextafter(nearest, np.inf), nearest) if dtype == FLOAT32 else nearest


class CountsBelow(Reducer[Array]):
    """How many values are below each edge, -Inf among them. The edges lie within the finite values."""

    def __init__(self, dtype: DType, edges: HostArray) -> None:
        self.dtype, self.edges = dtype, edges

    def _on_device(self, backend: Backend, values: Array) -> Array:
        xp = backend.xp
        if len(self.edges) <= _FEW_EDGES:
            return xp.stack([xp.count_nonzero(values < edge) for edge in self.edges.tolist()])
        # NaN goes with +Inf, into the last bin, which is below no edge.
        bins = xp.searchsorted(backend.upload(self.edges), xp.fmin(values, np.inf), "right")
        return xp.cumsum(xp.bincount(bins, minlength=len(self.edges) + 1))[:-1]

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        xp = backend.xp
        if not self.edges.size:
            return xp.zeros(0, INT64)
        values = flat_view(real_values(backend, blocks[0], self.dtype))
        if backend.is_device:
            return self._on_device(backend, values.astype(FLOAT64, copy=False))
        if values.itemsize == 8:
            values = values.astype(FLOAT64, copy=False)
        edges = _rounded_up(self.edges, values.dtype)
        if len(edges) > _FEW_EDGES:
            # The stable sort of small integers is a radix sort.
            return np.sort(values, stable=values.itemsize <= 2).searchsorted(edges).astype(INT64)
        return np.array([np.count_nonzero(values < edge) for edge in edges], INT64)

    def merge(self, backend: Backend, first: Array, second: Array) -> Array:
        return first + second
