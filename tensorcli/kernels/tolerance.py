"""The tolerances of `diff`, and its quick check, which proves that blocks pass without measuring them."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend
from tensorcli.core.compiled.library import Struct, element_type, struct
from tensorcli.core.dtypes import DType, is_float, is_long_double, is_number
from tensorcli.core.regions import Index, Region
from tensorcli.kernels.error_metrics import ErrorMetrics
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.logits import LogitMetrics
from tensorcli.kernels.row_errors import RowMetrics
from tensorcli.kernels.ulps import UlpScale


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
    # Whether the rules on the whole hold for every row, and not only for the median one.
    per_row: bool = False
    max_kl: float | None = None
    min_top1: float | None = None

    @classmethod
    def asked(cls, **rules: Any) -> "Tolerance":
        """From options, of which None was not given. Other rules replace the default of equality."""
        given = {key: value for key, value in rules.items() if value is not None}
        tolerance = cls(**given)
        is_replaced = tolerance.judges_whole or tolerance.judges_logits
        return tolerance._replace(
            judges_values=not is_replaced or bool(given.keys() & {"rtol", "atol", "ulp"})
        )

    @property
    def judges_logits(self) -> bool:
        return self.max_kl is not None or self.min_top1 is not None

    @property
    def judges_whole(self) -> bool:
        return self.max_rel_l2 is not None or self.min_cosine is not None

    @property
    def judges_others(self) -> bool:
        """Whether it has a rule that is not about logits."""
        return self.judges_values or self.judges_whole

    @property
    def is_exact(self) -> bool:
        return self.judges_values and not (self.rtol or self.atol or self.ulp)

    @property
    def allowed_share(self) -> float:
        """The relative error that the rules on the whole allow."""
        most, least = self.max_rel_l2, self.min_cosine
        return min(1.0 if most is None else most, 1.0 if least is None else math.sqrt(2 * (1 - least)))

    def broken_by_rows(self, rows: RowMetrics) -> list[str]:
        error, cosine = rows.median_rel_l2, rows.median_cosine
        if self.per_row:
            error, cosine = rows.max_rel_l2, rows.min_cosine
        broken, row = [], "a row" if self.per_row else "the median row"
        if self.max_rel_l2 is not None and error > self.max_rel_l2:
            broken.append(f"rel_l2 of {row} is {error:.3g}, above {self.max_rel_l2}")
        if self.min_cosine is not None and cosine is not None and cosine < self.min_cosine:
            broken.append(f"the cosine of {row} is below {self.min_cosine}")
        return broken

    def broken_rules(self, figures: ErrorMetrics, rows: RowMetrics | None = None) -> list[str]:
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
        return broken or (self.broken_by_rows(rows) if rows else [])

    def broken_by_logits(self, logits: LogitMetrics | None) -> list[str]:
        """Of two unequal tensors."""
        if logits is None:
            return (
                ["it has no scores along its last axis"]
                if self.judges_logits and not self.judges_others
                else []
            )
        broken = []
        if self.max_kl is not None and logits.mean_kl > self.max_kl:
            broken.append(f"the mean KL divergence is {logits.mean_kl:.3g}, above {self.max_kl}")
        if self.min_top1 is not None and logits.top1 < self.min_top1:
            broken.append(f"top-1 agreement is {logits.top1:.4g}, below {self.min_top1}")
        return broken

    def __str__(self) -> str:
        parts = [f"{name} {value:g}" for name, value in zip(("rtol", "atol"), self[:2], strict=True) if value]
        parts += [] if self.ulp is None else [f"{self.ulp} ulp"]
        if self.judges_values and not parts:
            parts.append("exact")
        parts += [] if self.max_rel_l2 is None else [f"rel_l2 at most {self.max_rel_l2}"]
        parts += [] if self.min_cosine is None else [f"cosine at least {self.min_cosine}"]
        parts += ["in every row"] if self.per_row and self.judges_whole else []
        parts += [] if self.max_kl is None else [f"mean KL at most {self.max_kl}"]
        parts += [] if self.min_top1 is None else [f"top-1 at least {self.min_top1}"]
        parts += [] if self.equal_nan else ["NaN equals nothing"]
        return ", ".join(parts)


class Mismatch(NamedTuple):
    at: Index
    # NumPy scalars of the types that were compared, or the objects of a tensor that holds no numbers.
    actual: Any
    expected: Any
    # |actual - expected|; None where that is not a finite number, which ranks worst.
    error: int | float | None


class QuickResult(NamedTuple):
    """What the quick check proved. If `passes` is false the values may still pass, and must be measured."""

    passes: bool
    equal: bool = False
    # These two are known only of equal values. The second is about the finite ones.
    has_finite: bool = False
    has_nonzero: bool = False
    # The largest |a - e|.
    largest: float = 0.0


@lru_cache(64)
def compare_job(dtypes: tuple[DType, DType], tolerance: Tolerance, step: float | None = None) -> Struct:
    """The parameters for the C kernels `screen` and `compare`."""
    ladder = UlpScale.of(dtypes[0], step)
    return struct("CompareJob")(
        *map(element_type, dtypes),
        equal_nan=tolerance.equal_nan,
        judges_values=tolerance.judges_values,
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        passing_distance=0 if tolerance.ulp is None else ladder.distance_beyond(tolerance.ulp),
        step=ladder.step,
        reach=ladder.reach,
        has_masks=all(map(is_float, dtypes)),
        is_exact=tolerance.is_exact,
    )


def can_check_quickly(actual: DType, expected: DType) -> bool:
    if is_long_double(actual) or is_long_double(expected):
        return False
    return (actual == expected and is_number(actual)) or (is_float(actual) and is_float(expected))


class QuickCheck(Reducer[QuickResult]):
    """Checks quickly that floats are within `rtol` and `atol`, or that other numbers are equal."""

    def __init__(self, actual: DType, expected: DType, tolerance: Tolerance) -> None:
        self.dtypes, self.tolerance = (actual, expected), tolerance
        self.is_compiled = is_float(actual)

    def _prove_equal(self, backend: Backend, actual: Array, expected: Array) -> QuickResult:
        xp, same = backend.xp, actual == expected
        # The CPU stops at the first test that settles a block. A GPU runs them all, so that it is waited for
        # once.
        if not backend.is_device and any(each and np.isfinite(each) for each in actual.flat[:16]):
            return QuickResult(equal := bool(same.all()), equal, True, True)
        finite = xp.isfinite(actual)
        facts = backend.fetch(same.all(), finite.any(), (finite & actual.astype(bool)).any())
        equal, has_finite, has_nonzero = map(bool, facts)
        return QuickResult(equal, equal, has_finite, has_nonzero)

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> QuickResult:
        if not self.is_compiled:
            return self._prove_equal(backend, *map(backend.widen, blocks, self.dtypes))
        if all(block.flags.f_contiguous for block in blocks):
            blocks = tuple(block.T for block in blocks)
        job = compare_job(self.dtypes, self.tolerance)
        found = backend.fold("screen", job, *map(backend.packed, blocks, self.dtypes))
        has_finite, has_nonzero = bool(found.has_finite), bool(found.has_nonzero)
        return QuickResult(not found.fails, not found.is_unequal, has_finite, has_nonzero, found.largest)

    def merge(self, backend: Backend, first: QuickResult, second: QuickResult) -> QuickResult:
        return QuickResult(
            first.passes and second.passes,
            first.equal and second.equal,
            first.has_finite or second.has_finite,
            first.has_nonzero or second.has_nonzero,
            max(first.largest, second.largest),
        )
