"""Where in a block a value lies: the first of a kind, the smallest or the largest."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.dtypes import DType, is_inexact
from tensorcli.core.regions import Index, Region, index_in, shape_of
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.statistics import real_values


def is_nan(values: HostArray) -> HostArray:
    return np.asarray(np.isnan(HOST.widen(values, values.dtype)))


def is_infinite(values: HostArray) -> HostArray:
    return np.asarray(np.isinf(HOST.widen(values, values.dtype)) & ~is_nan(values))


def count_before(region: Region, index: Index) -> int:
    """How many elements of a region with steps of one come before `index` in the tensor's C order."""
    count, shape = 0, shape_of(region)
    for axis, (span, at) in enumerate(zip(region, index, strict=True)):
        count += min(max(0, at - span.start), len(span)) * math.prod(shape[axis + 1 :])
        if at not in span:
            break
    return count


def first_marked(mask: HostArray, region: Region, start: Index) -> Index | None:
    """The first true element of a block that is not before `start`."""
    skipped = count_before(region, start)
    rest = mask.reshape(-1)[skipped:]
    return index_in(region, skipped + int(rest.argmax())) if rest.any() else None


class Located(NamedTuple):
    value: Any
    at: Index


class Extreme(Reducer[Located | None]):
    """The first of the smallest, or of the largest, finite values. Complex ones count by their magnitude."""

    def __init__(self, dtype: DType, *, largest: bool) -> None:
        self.dtype, self.largest = dtype, largest

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Located | None:
        values = real_values(HOST, backend.download(blocks[0], self.dtype), self.dtype).reshape(-1)
        pick = np.argmax if self.largest else np.argmin
        position = int(pick(values))
        if is_inexact(self.dtype) and not np.isfinite(values[position]):
            finite = np.isfinite(values)
            if not finite.any():
                return None
            position = int(pick(np.where(finite, values, -np.inf if self.largest else np.inf)))
        return Located(values[position].item(), index_in(region, position))

    def merge(self, backend: Backend, first: Located | None, second: Located | None) -> Located | None:
        if first is None or second is None:
            return first or second
        if first.value == second.value:
            return min(first, second)
        return max(first, second) if self.largest else min(first, second)
