"""The bins of `inspect --histogram`. A bin includes its lower edge, and the last bin its upper edge too."""

import math

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.compiled.library import element_type, fits_double, struct
from tensorcli.core.dtypes import FLOAT64, INT64, DType
from tensorcli.core.regions import Region
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import flat_view
from tensorcli.kernels.spacing import Spacing, tiniest_magnitude
from tensorcli.kernels.statistics import real_block, real_values

# Up to so many edges, a table with a count for each pair of bins stays in the nearest cache.
_FEW_EDGES = 48


def bin_edges(low: int | float, high: int | float, bins: int) -> HostArray:
    """Equal bins from `low` to `high`; a few integers, or one value, get a bin each."""
    if low == high or (isinstance(low, int) and high - low < bins):
        return float(low) - 0.5 + np.arange(int(high - low) + 2)
    if math.isfinite(high - low):
        return np.linspace(float(low), float(high), bins + 1)
    return 2 * np.linspace(low / 2, high / 2, bins + 1)


def range_edges(spacing: Spacing, bins: int) -> HostArray:
    """The bins of `--range` and `--log`."""
    if spacing.low == spacing.high:
        return np.array([spacing.low, spacing.high])
    return bin_edges(spacing.low, spacing.high, bins) if spacing.floor is None else spacing.log_edges(bins)


class SmallestMagnitude(Reducer[Array]):
    """The least magnitude above zero, where a log scale through zero starts; infinite if there is none."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        values = real_values(backend, blocks[0], self.dtype).astype(FLOAT64, copy=False)
        return tiniest_magnitude(backend.xp, values)

    def merge(self, backend: Backend, first: Array, second: Array) -> Array:
        return backend.xp.minimum(first, second)


def _guessing(edges: HostArray) -> tuple[int, int, float, float] | tuple[()]:
    """The last four numbers of a BinJob, if the edges are even enough to guess a value's bin."""
    count, fraction_bits = len(edges), 30 - len(edges).bit_length()
    with np.errstate(all="ignore"):
        width = (edges[-1] - edges[0]) / (count - 1) if count > 1 else np.maximum(abs(edges[0]), 1)
        origin, scale = edges[0] - width, 2.0**fraction_bits / width
        # The guessed bin never falls as the value rises, so its error is largest at the edges.
        doubt = np.abs((edges - origin) * scale - np.arange(1, count + 1) * 2.0**fraction_bits).max() + 2
    return (fraction_bits, int(doubt), origin, scale) if doubt < 2.0**fraction_bits / 16 else ()


class CountsBelow(Reducer[Array]):
    """How many values are below each edge, -Inf among them. The edges lie within the finite values."""

    def __init__(self, dtype: DType, edges: HostArray) -> None:
        self.dtype, self.edges = dtype, np.ascontiguousarray(edges, FLOAT64)
        self.is_compiled = fits_double(dtype)
        self.guessing = _guessing(edges) if edges.size else ()

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        xp, edges = backend.xp, len(self.edges)
        if not edges:
            return xp.zeros(0, INT64)
        block, dtype = real_block(backend, blocks[0], self.dtype)
        in_pairs = edges <= _FEW_EDGES
        job = struct("BinJob")(element_type(dtype), edges, in_pairs, *self.guessing)
        counts = xp.zeros((edges + 1,) * (2 if in_pairs else 1), INT64)
        values = backend.packed(flat_view(block), dtype)
        backend.launch("bin", job, values, backend.upload(self.edges), counts)
        return xp.cumsum((counts.sum(axis=0) + counts.sum(axis=1) if in_pairs else counts)[:-1])

    def merge(self, backend: Backend, first: Array, second: Array) -> Array:
        return first + second
