"""The quick half of `diff`: proving that blocks pass, in their own precision and on any device."""

from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend
from tensorcli.core.dtypes import DType, is_float, is_long_double, is_number
from tensorcli.core.regions import Index, Region
from tensorcli.kernels.figures import Figures
from tensorcli.kernels.fold import Reducer


class Tolerance(NamedTuple):
    """The rule for each value, and the rules for a tensor as a whole."""

    rtol: float = 0.0
    atol: float = 0.0
    ulp: int | None = None
    equal_nan: bool = True
    max_rel_l2: float | None = None
    min_cosine: float | None = None
    # If not, the only values that fail on their own are NaN and infinities.
    judges_values: bool = True

    @classmethod
    def asked(
        cls,
        rtol: float | None,
        atol: float | None,
        ulp: int | None,
        max_rel_l2: float | None,
        min_cosine: float | None,
        *,
        equal_nan: bool,
    ) -> "Tolerance":
        """From options, of which None was not given. Rules on the whole replace the default of equality."""
        judges_values = (rtol, atol, ulp) != (None, None, None) or (max_rel_l2, min_cosine) == (None, None)
        return cls(rtol or 0.0, atol or 0.0, ulp, equal_nan, max_rel_l2, min_cosine, judges_values)

    @property
    def judges_whole(self) -> bool:
        return self.max_rel_l2 is not None or self.min_cosine is not None

    def broken_rules(self, figures: Figures) -> list[str]:
        """In words, the rules on the whole that two unequal tensors with these figures break."""
        broken = []
        if self.max_rel_l2 is not None:
            if figures.rel_l2 is None:
                broken.append("rel_l2 is undefined, since EXPECTED has no size")
            elif figures.rel_l2 > self.max_rel_l2 or not self.max_rel_l2:
                broken.append(f"rel_l2 is above {self.max_rel_l2}")
        if self.min_cosine is not None:
            if figures.cosine is None:
                broken.append("the cosine is undefined, since one side has no size")
            elif figures.cosine < self.min_cosine:
                broken.append(f"the cosine is below {self.min_cosine}")
        return broken

    def __str__(self) -> str:
        parts = [f"{name} {value:g}" for name, value in zip(("rtol", "atol"), self[:2], strict=True) if value]
        parts += [] if self.ulp is None else [f"{self.ulp} ulp"]
        parts += ["exact"] * (self.judges_values and not parts)
        parts += [] if self.max_rel_l2 is None else [f"rel_l2 at most {self.max_rel_l2}"]
        parts += [] if self.min_cosine is None else [f"cosine at least {self.min_cosine}"]
        return ", ".join(parts + ["NaN equals nothing"] * (not self.equal_nan))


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
    # These two are known only of equal values. The second is about the finite ones.
    has_finite: bool = False
    has_nonzero: bool = False
    # The largest |a - e|, in the precision of the values.
    largest: float = 0.0


def _shrunk(tolerance: float) -> float:
    """A tolerance so much smaller that no float32 rounding can make it larger than the true one."""
    return 0.0 if tolerance < 1e-30 else min(tolerance, 1e30) * (1 - 1e-6)


def can_screen(actual: DType, expected: DType) -> bool:
    if is_long_double(actual) or is_long_double(expected):
        return False
    return (actual == expected and is_number(actual)) or (is_float(actual) and is_float(expected))


class Screen(Reducer[Proof]):
    """The host stops at the first test that settles a block. A device does all, to be waited for once."""

    def __init__(self, actual: DType, expected: DType, tolerance: Tolerance) -> None:
        self.dtypes, self.tolerance = (actual, expected), tolerance

    def _close(self, xp: Any, actual: Array, expected: Array) -> tuple[Array, Array]:
        """Which values are surely within the tolerance, and the errors."""
        errors, allowed = actual - expected, xp.abs(expected)
        xp.abs(errors, out=errors)
        allowed *= _shrunk(self.tolerance.rtol)
        if self.tolerance.atol:
            allowed += _shrunk(self.tolerance.atol)
        # Strictly less: an infinite error is then never allowed, nor a subnormal that rounding let in.
        return errors < allowed, errors

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Proof:
        xp, tolerance, dtype = backend.xp, self.tolerance, self.dtypes[0]
        actual, expected = (backend.widen(*pair) for pair in zip(blocks, self.dtypes, strict=True))
        same = actual == expected
        is_settled = not backend.is_device and bool(same.all())
        if is_settled and any(value and np.isfinite(value) for value in actual.flat[:16]):
            return Proof(True, True, True, True)
        close = errors = None
        if is_float(dtype) and (tolerance.rtol or tolerance.atol) and not is_settled:
            close, errors = self._close(xp, actual, expected)
            close |= same
            if not backend.is_device and close.all():
                return Proof(True, largest=float(np.fmax.reduce(errors, axis=None)))
        finite = xp.isfinite(actual)
        if tolerance.equal_nan and is_float(dtype) and not is_settled:
            same |= xp.isnan(actual) & xp.isnan(expected)
        facts = [(same if close is None else close | same).all(), same.all(), finite.any()]
        facts.append((finite & actual.astype(bool)).any())
        facts += [] if errors is None else [xp.where(same, 0, errors).max()]
        return Proof(*(fact.item() for fact in backend.fetch(*facts)))

    def merge(self, backend: Backend, first: Proof, second: Proof) -> Proof:
        return Proof(
            first.passes and second.passes,
            first.equal and second.equal,
            first.has_finite or second.has_finite,
            first.has_nonzero or second.has_nonzero,
            max(first.largest, second.largest),
        )
