"""The thorough half of `diff`: which values fail, and by how much. It runs on the host."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.dtypes import (
    FLOAT64,
    DType,
    component,
    is_complex,
    is_inexact,
    is_long_double,
    is_number,
)
from tensorcli.core.regions import Index, Region, index_in
from tensorcli.kernels.closeness import Offender, Tolerance
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.ordering import Order
from tensorcli.kernels.primitives import difference

WORST_KEPT = 5
_NEVER = np.iinfo(np.uint64).max


class Findings(NamedTuple):
    unequal: int
    mismatches: int
    worst: list[Offender]
    box: Region | None
    max_abs: int | float | None = None
    max_rel: float | None = None
    max_ulp: int | None = None
    # Over the finite pairs: a.e, a.a and e.e.
    products: tuple[float, ...] = (0.0, 0.0, 0.0)

    @property
    def cosine(self) -> float | None:
        mixed, actual, expected = self.products
        norms = math.sqrt(actual) * math.sqrt(expected)
        return max(-1.0, min(1.0, mixed / norms)) if 0 < norms < math.inf else None


def _same_object(actual: Any, expected: Any, equal_nan: bool) -> bool:
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        return actual.shape == expected.shape and bool(same_values(actual, expected, equal_nan).all())
    if isinstance(actual, np.ndarray) or isinstance(expected, np.ndarray):
        return False
    return bool(actual == expected) or (equal_nan and bool(actual != actual and expected != expected))


def _comparable(values: HostArray) -> HostArray:
    """Text as text, whether it was stored as bytes, code points or objects."""
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "surrogateescape")
    return values.astype(object)


def same_values(actual: HostArray, expected: HostArray, equal_nan: bool = True) -> HostArray:
    """Which elements of two arrays of one shape and any types are exactly equal."""
    fields, shape = actual.dtype.names, actual.shape
    if fields != expected.dtype.names or is_number(actual.dtype) != is_number(expected.dtype):
        return np.zeros(shape, bool)
    if fields is not None:
        same = np.ones(shape, bool)
        for a, e in ((actual[field], expected[field]) for field in fields):
            same &= a.shape == e.shape and same_values(a, e, equal_nan).all(tuple(range(len(shape), a.ndim)))
        return same
    if is_complex(actual.dtype) or is_complex(expected.dtype):
        return same_values(actual.real, expected.real, equal_nan) & same_values(
            actual.imag, expected.imag, equal_nan
        )
    kinds = {actual.dtype.kind, expected.dtype.kind}
    if not kinds.isdisjoint("Mm"):
        # NumPy converts between units, which Python's objects would lose.
        if len(kinds) > 1:
            return np.zeros(shape, bool)
    elif not is_number(actual.dtype) and (actual.dtype != expected.dtype or actual.dtype.hasobject):
        pairwise = np.frompyfunc(_same_object, 3, 1)
        return np.asarray(pairwise(_comparable(actual), _comparable(expected), equal_nan), bool)
    equal = np.asarray(actual == expected)
    if is_number(actual.dtype) and is_inexact(actual.dtype) != is_inexact(expected.dtype):
        equal &= difference(np, actual, expected, FLOAT64) == 0
    return equal | ((actual != actual) & (expected != expected)) if equal_nan else equal


def _float_steps(actual: HostArray, expected: HostArray, dtype: DType) -> HostArray:
    """How many steps of `dtype` lead from `actual`, which is of it, to `expected` or past it."""
    nearest = HOST.narrow(expected, dtype)
    start, end = (
        Order(dtype).keys(HOST, block)[0].astype(np.int64) for block in (HOST.narrow(actual, dtype), nearest)
    )
    steps: HostArray = (np.maximum(start, end) - np.minimum(start, end)).view(np.uint64)
    if expected.dtype != dtype:
        rounded = HOST.widen(nearest, dtype)
        rest = difference(np, expected, rounded, np.result_type(expected, FLOAT64))
        steps += (rest != 0) & ((steps == 0) | ((rest > 0) == (end > start)))
        steps[~np.isfinite(rounded)] = _NEVER
    return steps


def _rank(offender: Offender) -> tuple[bool, int | float, Index]:
    return offender.error is not None, -(offender.error or 0), offender.at


def _largest(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else max(first, second)


class Differences(Reducer[Findings]):
    """`step` is the distance between neighbouring values of ACTUAL, where that is even: a scale."""

    shrink = 4

    def __init__(
        self, actual: DType, expected: DType, tolerance: Tolerance, step: float | None = None
    ) -> None:
        self.dtypes, self.tolerance, self.step = (actual, expected), tolerance, step
        self.numbers = is_number(actual) and is_number(expected)
        self.integers = self.numbers and not (is_inexact(actual) or is_inexact(expected))

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Findings:
        actual, expected = (
            backend.download(*pair).reshape(-1) for pair in zip(blocks, self.dtypes, strict=True)
        )
        if self.numbers:
            findings, failing, errors = self._measure(
                HOST.widen(actual, actual.dtype), HOST.widen(expected, expected.dtype)
            )
        else:
            failing = ~same_values(actual, expected, self.tolerance.equal_nan)
            findings, errors = Findings(int(failing.sum()), 0, [], None), np.full(failing.shape, np.inf)
        if not (count := int(np.count_nonzero(failing))):
            return findings
        worst = []
        for position in self._worst_positions(np.where(failing, errors, -1), min(count, WORST_KEPT)):
            pair, error = (actual[position], expected[position]), float(errors[position])
            exact = abs(int(pair[0]) - int(pair[1])) if self.integers else error
            worst.append(Offender(index_in(region, position), *pair, exact if math.isfinite(error) else None))
        mask = failing.reshape(blocks[0].shape)
        hits = (
            np.flatnonzero(np.moveaxis(mask, axis, 0).any(tuple(range(1, mask.ndim))))
            for axis in range(len(region))
        )
        box = tuple(span[hit[0] : hit[-1] + 1] for span, hit in zip(region, hits, strict=True))
        return findings._replace(mismatches=count, worst=sorted(worst, key=_rank), box=box)

    @staticmethod
    def _worst_positions(errors: HostArray, count: int) -> list[int]:
        positions = []
        for _ in range(count):
            positions.append(int(errors.argmax()))
            errors[positions[-1]] = -1
        return positions

    def _measure(self, actual: HostArray, expected: HostArray) -> tuple[Findings, HostArray, HostArray]:
        """The figures, which elements fail, and each one's error: infinite where either is not finite."""
        same = same_values(actual, expected, self.tolerance.equal_nan)
        findings = Findings(same.size - int(np.count_nonzero(same)), 0, [], None)
        finite = np.isfinite(actual) & np.isfinite(expected)
        if finite.all():
            findings, passing, errors = self._measure_finite(findings, actual, expected)
            return findings, ~passing, errors
        errors = np.full(same.shape, np.inf)
        if finite.any():
            findings, same[finite], errors[finite] = self._measure_finite(
                findings, actual[finite], expected[finite]
            )
        return findings, ~same, errors

    def _measure_finite(
        self, findings: Findings, actual: HostArray, expected: HostArray
    ) -> tuple[Findings, HostArray, HostArray]:
        rtol, atol, ulp, _ = self.tolerance
        wide = np.result_type(actual, expected, FLOAT64)
        a, e = actual.astype(wide, copy=False), expected.astype(wide, copy=False)
        errors, sizes = np.abs(difference(np, actual, expected, wide)), np.abs(e)
        allowed = atol + rtol * sizes
        passing = (errors <= allowed) & np.isfinite(errors)
        largest: int | float = float(errors.max())
        if rtol and float(sizes.min()) < 1e-290:
            # The product is subnormal here, and may have been rounded up.
            tiny = sizes < 1e-290
            passing[tiny] &= errors[tiny] * 2.0**200 <= atol * 2.0**200 + rtol * (sizes[tiny] * 2.0**200)
        if not math.isfinite(largest + float(sizes.max())):
            # A difference or a magnitude may have overflowed, which its quarter cannot.
            huge = ~np.isfinite(errors + sizes)
            passing[huge] = np.abs(a[huge] / 4 - e[huge] / 4) <= atol / 4 + rtol * np.abs(e[huge] / 4)
        steps = self._steps(actual, expected, errors)
        if self.integers:
            if largest >= 2.0**53:
                # Rounded errors cannot settle a near tie, so these go through Python's integers.
                steps = np.abs(actual.astype(object) - expected.astype(object))
                passing = steps <= allowed.astype(object)
            largest = int(steps.max())
        known = steps != _NEVER if steps.dtype == np.uint64 else steps < math.inf
        if ulp is not None:
            passing |= known & (steps <= ulp)
        figures = findings._replace(
            max_abs=largest,
            max_rel=float(np.fmax.reduce(errors / sizes, initial=0.0)),
            max_ulp=int(steps.max(initial=0, where=known)) if known.any() else None,
            products=tuple(float(np.vdot(x, y).real) for x, y in ((a, e), (a, a), (e, e))),
        )
        return figures, passing, errors

    def _steps(self, actual: HostArray, expected: HostArray, errors: HostArray) -> HostArray:
        dtype = self.dtypes[0]
        if self.step is not None:
            # Real values are rounded, so a whole number of steps may come out a hair over.
            return np.asarray(np.ceil(errors / self.step * (1 - 1e-9)))
        if not is_inexact(dtype) or (is_complex(expected.dtype) and not is_complex(dtype)):
            return np.where(is_inexact(dtype) & (errors > 0), np.inf, np.ceil(errors))
        if is_long_double(dtype):
            return np.asarray(np.ceil(errors / np.spacing(np.abs(actual))))
        if is_complex(dtype):
            parts = ((actual.real, expected.real), (actual.imag, expected.imag))
            return np.asarray(np.maximum(*(_float_steps(a, e, component(dtype)) for a, e in parts)))
        return _float_steps(actual, expected, dtype)

    def merge(self, backend: Backend, first: Findings, second: Findings) -> Findings:
        box = first.box if second.box is None else second.box
        if first.box and second.box:
            box = tuple(
                range(min(a.start, b.start), max(a.stop, b.stop))
                for a, b in zip(first.box, second.box, strict=True)
            )
        return Findings(
            first.unequal + second.unequal,
            first.mismatches + second.mismatches,
            sorted(first.worst + second.worst, key=_rank)[:WORST_KEPT],
            box,
            _largest(first.max_abs, second.max_abs),
            _largest(first.max_rel, second.max_rel),
            _largest(first.max_ulp, second.max_ulp),
            tuple(a + b for a, b in zip(first.products, second.products, strict=True)),
        )
