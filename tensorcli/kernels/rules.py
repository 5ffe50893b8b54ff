"""The rules of `check` on values. Each marks the elements that break it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.dtypes import FLOAT64, DType, integer_range, is_float, is_inexact, is_long_double
from tensorcli.core.regions import Index, Region
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.ordering import Order
from tensorcli.kernels.primitives import first_at

# Takes the backend and the blocks; gives a mask, or None if nothing can break the rule.
Rule = Callable[..., Array | None]


def not_finite(dtype: DType, backend: Backend, block: Array) -> Array | None:
    return ~backend.xp.isfinite(backend.widen(block, dtype)) if is_inexact(dtype) else None


def beyond(dtype: DType, bound: int | float, is_upper: bool, backend: Backend, block: Array) -> Array | None:
    values = backend.widen(block, dtype)
    if is_float(dtype):
        rounded = float(HOST.narrow(np.array([bound], FLOAT64), dtype).astype(FLOAT64)[0])
        if not math.isfinite(rounded) and not is_long_double(dtype):
            # A bound that the type cannot hold must not turn into an infinity that lets infinities by.
            values, rounded = values.astype(FLOAT64), float(bound)
        return ~(values <= rounded if is_upper else values >= rounded)
    low, high = integer_range(dtype)
    if bound >= high if is_upper else bound <= low:
        return None
    if bound < low if is_upper else bound > high:
        return backend.xp.ones(values.shape, bool)
    return values > math.floor(bound) if is_upper else values < math.ceil(bound)


def out_of_order(order: Order, backend: Backend, later: Array, earlier: Array) -> Array:
    return order.keys(backend, later)[0] < order.keys(backend, earlier)[0]


class Breach(NamedTuple):
    total: int
    first: Index
    value: Any


class Breaches(Reducer[list[Breach | None]]):
    """For each rule, how many elements of the first tensor break it, and the first in C order."""

    def __init__(self, dtype: DType, rules: list[Rule]) -> None:
        self.dtype, self.rules = dtype, rules

    def _breach(self, backend: Backend, region: Region, block: Array, bad: Array | None) -> Breach | None:
        if bad is None or not (total := int(backend.xp.count_nonzero(bad))):
            return None
        index, value = first_at(backend.xp, bad, region, block)
        return Breach(total, index, backend.download(value, self.dtype)[0])

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> list[Breach | None]:
        return [self._breach(backend, region, blocks[0], rule(backend, *blocks)) for rule in self.rules]

    def merge(
        self, backend: Backend, first: list[Breach | None], second: list[Breach | None]
    ) -> list[Breach | None]:
        return [
            (a if a.first < b.first else b)._replace(total=a.total + b.total) if a and b else a or b
            for a, b in zip(first, second, strict=True)
        ]
