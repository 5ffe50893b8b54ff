"""The quick half of `diff`: proving that blocks pass, in their own precision and on any device."""

from typing import Any, NamedTuple

from tensorcli.core.backend import Array, Backend
from tensorcli.core.dtypes import DType, is_float, is_inexact
from tensorcli.core.regions import Index, Region
from tensorcli.kernels.fold import Reducer


class Tolerance(NamedTuple):
    rtol: float = 0.0
    atol: float = 0.0
    ulp: int | None = None
    equal_nan: bool = True

    def __str__(self) -> str:
        parts = [f"{name} {value:g}" for name, value in zip(("rtol", "atol"), self[:2], strict=True) if value]
        parts += [] if self.ulp is None else [f"{self.ulp} ulp"]
        return ", ".join([*(parts or ["exact"]), *([] if self.equal_nan else ["NaN equals nothing"])])


class Offender(NamedTuple):
    at: Index
    # NumPy scalars of the types that were compared, or the objects of a tensor that holds no numbers.
    actual: Any
    expected: Any
    # |actual - expected|; None where that is not a finite number, which ranks worst.
    error: int | float | None


class Proof(NamedTuple):
    """What is certain. Where `passes` is false the values may still pass, and must be measured."""

    passes: bool
    equal: bool = False
    has_finite: bool = False


def _shrunk(tolerance: float) -> float:
    """A tolerance so much smaller that no float32 rounding can make it larger than the true one."""
    return 0.0 if tolerance < 1e-30 else min(tolerance, 1e30) * (1 - 1e-6)


class Screen(Reducer[Proof]):
    """For two tensors of numbers of one dtype."""

    def __init__(self, dtype: DType, tolerance: Tolerance) -> None:
        self.dtype, self.tolerance = dtype, tolerance

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Proof:
        xp, (rtol, atol, _, equal_nan) = backend.xp, self.tolerance
        actual, expected = (backend.widen(block, self.dtype) for block in blocks)
        passing = actual == expected
        if bool(passing.all()):
            corner = actual[(0,) * actual.ndim]
            finite = (
                not is_inexact(self.dtype) or bool(xp.isfinite(corner)) or bool(xp.isfinite(actual).any())
            )
            return Proof(True, True, finite)
        if not is_float(self.dtype):
            return Proof(False)
        close = None
        if rtol or atol:
            error, allowed = actual - expected, xp.abs(expected)
            xp.abs(error, out=error)
            allowed *= _shrunk(rtol)
            if atol:
                allowed += _shrunk(atol)
            # Strictly less: an infinite error is then never allowed, nor a subnormal that rounding let in.
            close = error < allowed
            close |= passing
            if bool(close.all()):
                return Proof(True)
        if not equal_nan:
            return Proof(False)
        both_nan = xp.isnan(actual) & xp.isnan(expected)
        if bool((passing | both_nan).all()):
            return Proof(True, True, bool(xp.isfinite(actual).any()))
        return Proof(close is not None and bool((close | both_nan).all()))

    def merge(self, backend: Backend, first: Proof, second: Proof) -> Proof:
        return Proof(
            first.passes and second.passes,
            first.equal and second.equal,
            first.has_finite or second.has_finite,
        )
