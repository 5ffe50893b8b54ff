"""The rules of `check` on values. Each marks the elements that break it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.dtypes import FLOAT64, DType, integer_range, is_float, is_inexact, is_long_double
from tensorcli.core.regions import Index, Region, index_in
from tensorcli.kernels.encoding import is_missing
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.ordering import Order

# Takes the backend and the blocks; gives a mask, or None if nothing can break the rule.
Rule = Callable[..., Array | None]


def not_finite(dtype: DType, backend: Backend, block: Array) -> Array | None:
    return ~backend.xp.isfinite(backend.widen(block, dtype)) if is_inexact(dtype) else None


def missing(dtype: DType, backend: Backend, block: Array) -> Array:
    return is_missing(backend.xp, backend.widen(block, dtype))


def unless_missing(rule: Rule, dtype: DType, backend: Backend, *blocks: Array) -> Array | None:
    bad = rule(backend, *blocks)
    for block in () if bad is None else blocks:
        bad = bad & ~missing(dtype, backend, block)
    return bad


def holds_floats(dtype: DType) -> bool:
    """Whether there are floats inside its records, or its sequences of varying length."""
    if dtype.names is not None:
        return any(holds_floats(dtype[field].base) or is_inexact(dtype[field].base) for field in dtype.names)
    items = dtype.metadata and dtype.metadata.get("vlen")
    return isinstance(items, np.dtype) and (is_inexact(items) or holds_floats(items))


def _not_finite_inside(values: HostArray) -> HostArray:
    bad = np.zeros(values.shape, bool)
    for field in values.dtype.names or ():
        inner = _not_finite_inside(values[field])
        bad |= inner.any(axis=tuple(range(values.ndim, inner.ndim)))
    if values.dtype.kind == "O":
        bad.flat[:] = [
            isinstance(item, np.ndarray) and _not_finite_inside(item).any() for item in values.flat
        ]
    return ~np.isfinite(HOST.widen(values, values.dtype)) if is_inexact(values.dtype) else bad


def not_finite_inside(backend: Backend, block: HostArray) -> HostArray:
    """For the types that `holds_floats`, which only the host has."""
    return _not_finite_inside(block)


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
    return order.keys_and_nans(backend, later)[0] < order.keys_and_nans(backend, earlier)[0]


class Breach(NamedTuple):
    total: int
    first: Index


class Breaches(Reducer[list[Breach | None]]):
    """For each rule, how many elements break it, and the first in C order."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> list[Breach | None]:
        xp, figures = backend.xp, {}
        for number, rule in enumerate(self.rules):
            bad = rule(backend, *blocks)
            if bad is not None and (backend.is_device or bad.any()):
                figures[number] = xp.count_nonzero(bad), xp.argmax(bad.reshape(-1))
        found: list[Breach | None] = [None] * len(self.rules)
        fetched = backend.fetch(*(figure for pair in figures.values() for figure in pair)) if figures else []
        for number, total, first in zip(figures, fetched[::2], fetched[1::2], strict=True):
            found[number] = Breach(int(total), index_in(region, int(first))) if total else None
        return found

    def merge(
        self, backend: Backend, first: list[Breach | None], second: list[Breach | None]
    ) -> list[Breach | None]:
        return [
            (a if a.first < b.first else b)._replace(total=a.total + b.total) if a and b else a or b
            for a, b in zip(first, second, strict=True)
        ]
