"""The rules of `check` on values: a compiled kernel, and NumPy for the types and rules that it lacks."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.compiled.library import element_type, fits_double, struct
from tensorcli.core.dtypes import FLOAT64, DType, integer_range, is_float, is_inexact, is_number
from tensorcli.core.regions import Index, Region, index_in
from tensorcli.kernels.encoding import is_missing
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import flat_view
from tensorcli.kernels.sort_keys import Order

# Takes the backend and the blocks; gives a mask, or None if nothing can break the rule.
Rule = Callable[..., Array | None]


def _unbroken(backend: Backend, block: Array) -> None:
    return None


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


def _not_finite(dtype: DType, backend: Backend, block: Array) -> Array | None:
    if not is_number(dtype):
        # Only the host has the types that `holds_floats`.
        return _not_finite_inside(block)
    return ~backend.xp.isfinite(backend.widen(block, dtype)) if is_inexact(dtype) else None


def _rounded_bound(dtype: DType, bound: int | float) -> float:
    """A bound rounded to the tensor's float type, so that `--max 0.1` accepts that type's 0.1."""
    if not is_float(dtype):
        return float(bound)
    with np.errstate(over="ignore"):
        rounded = float(HOST.widen(HOST.narrow(np.array([bound], FLOAT64), dtype), dtype)[0])
    # A bound that the type cannot hold must not turn into an infinity that lets infinities by.
    return rounded if math.isfinite(rounded) else float(bound)


def _beyond(
    dtype: DType, bound: int | float, is_upper: bool, backend: Backend, values: Array
) -> Array | None:
    """Which values are out of bounds, for long doubles and 64-bit integers."""
    if is_float(dtype):
        return ~(values <= float(bound) if is_upper else values >= float(bound))
    low, high = integer_range(dtype)
    if bound >= high if is_upper else bound <= low:
        return None
    if bound < low if is_upper else bound > high:
        return backend.xp.ones(values.shape, bool)
    return values > math.floor(bound) if is_upper else values < math.ceil(bound)


def out_of_order(order: Order, backend: Backend, later: Array, earlier: Array) -> Array:
    return order.keys_and_nans(backend, later)[0] < order.keys_and_nans(backend, earlier)[0]


class Violation(NamedTuple):
    total: int
    first: Index


class Violations(Reducer[list[Violation | None]]):
    """For each rule, how many elements break it, and the first in C order."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> list[Violation | None]:
        xp, figures = backend.xp, {}
        for number, rule in enumerate(self.rules):
            bad = rule(backend, *blocks)
            if bad is not None and (backend.is_device or bad.any()):
                figures[number] = xp.count_nonzero(bad), xp.argmax(bad.reshape(-1))
        found: list[Violation | None] = [None] * len(self.rules)
        fetched = backend.fetch(*(figure for pair in figures.values() for figure in pair)) if figures else []
        for number, total, first in zip(figures, fetched[::2], fetched[1::2], strict=True):
            found[number] = Violation(int(total), index_in(region, int(first))) if total else None
        return found

    def merge(
        self, backend: Backend, first: list[Violation | None], second: list[Violation | None]
    ) -> list[Violation | None]:
        return [
            (a if a.first < b.first else b)._replace(total=a.total + b.total) if a and b else a or b
            for a, b in zip(first, second, strict=True)
        ]


class Bounds(Violations):
    """Checks four rules at once: finite, at least `low`, at most `high`, and not missing.

    Ignore the results of rules that were not asked for. A missing value breaks only the last rule.
    """

    def __init__(
        self, dtype: DType, has_missing: bool, low: int | float | None, high: int | float | None
    ) -> None:
        self.dtype, self.is_compiled = dtype, fits_double(dtype)
        if self.is_compiled:
            super().__init__([])
            self.settings = (
                has_missing,
                (low, high) != (None, None),
                -math.inf if low is None else _rounded_bound(dtype, low),
                math.inf if high is None else _rounded_bound(dtype, high),
            )
            return
        rules: list[Rule] = [
            partial(_not_finite, dtype),
            _unbroken if low is None else partial(_beyond, dtype, low, False),
            _unbroken if high is None else partial(_beyond, dtype, high, True),
        ]
        if has_missing:
            rules = [partial(unless_missing, rule, dtype) for rule in rules]
        super().__init__([*rules, partial(missing, dtype) if has_missing else _unbroken])

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> list[Violation | None]:
        if not self.is_compiled:
            return super().lift(backend, region, *blocks)
        job, block = struct("BoundsJob")(element_type(self.dtype), *self.settings), blocks[0]
        found = backend.fold("check", job, backend.packed(flat_view(block), self.dtype))
        if any(bytes(found)) and not block.flags.c_contiguous:
            # The first violation is wanted in C order, not in memory order.
            found = backend.fold("check", job, backend.packed(block, self.dtype))
        return [
            Violation(tally.count, index_in(region, tally.first)) if tally.count else None
            for tally in (found.nonfinite, found.below, found.above, found.missing)
        ]
