"""Weighted reductions. A value travels with its weight as one complex number, so one pass reads both."""

from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import COMPLEX128, DType
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region
from tensorcli.kernels.encoding import is_missing
from tensorcli.kernels.primitives import along_rows
from tensorcli.kernels.reducers import AxisReducer, State

WEIGHTED_OPS = ("mean", "sum", "var", "std")


class WithWeights(NamedTuple):
    """Packs each value with its weight, the product of the other blocks. Values left out get no weight."""

    dtypes: tuple[DType, ...]
    has_missing: bool
    skip_nan: bool

    def _weights(self, backend: Backend, factors: tuple[Array, ...]) -> Array:
        xp, product = backend.xp, None
        for block, dtype in zip(factors, self.dtypes[1:], strict=True):
            # A weight is usually broadcast, so look only at its distinct values.
            own = block[tuple(slice(None if stride else 1) for stride in block.strides)]
            factor = backend.widen(own, dtype).astype(np.float64)
            factor = xp.where(xp.isnan(factor), 0.0, factor)
            if bool(((factor < 0) | xp.isinf(factor)).any()):
                raise TensorError("a weight is negative or infinite", "Check the tensor of --weights.")
            product = factor if product is None else product * factor
        return product

    def __call__(self, backend: Backend, region: Region, block: Array, *factors: Array) -> Array:
        xp, values = backend.xp, backend.widen(block, self.dtypes[0])
        weights, pairs = self._weights(backend, factors), xp.empty(block.shape, COMPLEX128)
        if (self.has_missing or self.skip_nan) and (xp is not np or np.isnan(values).any()):
            left_out = xp.isnan(values) if self.skip_nan else is_missing(xp, values)
            values, weights = xp.where(left_out, 0, values), xp.where(left_out, 0.0, weights)
        pairs.real[...], pairs.imag[...] = values, weights
        return pairs


def _dots(xp: Any, first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second) if xp is np else along_rows(xp, "sum", first * second)


class Weighted(AxisReducer):
    """A weighted reduction. Its state is the total weight, the weighted sum, and any squared deviations."""

    def lift_rows(self, xp: Any, rows: Array, region: Region) -> State:
        values, weights = rows.real, rows.imag
        weight, total = along_rows(xp, "sum", weights), _dots(xp, values, weights)
        if self.job.op in ("mean", "sum"):
            return weight, total
        offsets = values - (total / (weight + (weight == 0)))[:, None]
        return weight, total, _dots(xp, offsets * offsets, weights)

    def merge(self, backend: Backend, first: State, second: State) -> State:
        merged = [a + b for a, b in zip(first, second, strict=True)]
        if len(merged) > 2:
            ours, theirs, both = (each[0] + (each[0] == 0) for each in (first, second, merged))
            merged[2] += (first[1] / ours - second[1] / theirs) ** 2 * (first[0] / both) * second[0]
        return tuple(merged)

    def results(self, backend: Backend, state: State, region: Region) -> Array:
        if self.job.op == "sum":
            return state[1]
        return backend.xp.sqrt(state[2] / state[0]) if self.job.op == "std" else state[-1] / state[0]

    def of_nothing(self) -> HostArray:
        return np.array([0.0 if self.job.op == "sum" else np.nan])
