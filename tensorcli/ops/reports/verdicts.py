"""What `diff` and `check` found."""

from typing import Any, Literal, NamedTuple

from tensorcli.core.regions import Index
from tensorcli.kernels.closeness import Offender

DiffStatus = Literal["equal", "close", "different", "shape", "dtype", "missing", "extra", "unreadable"]


class Comparison(NamedTuple):
    name: str
    # Addresses; None on the side that lacks the name.
    actual: str | None
    expected: str | None
    status: DiffStatus
    # In words, whatever the numbers below do not say: the two shapes, dtypes or link targets, the
    # attributes that differ, why it cannot be read.
    detail: str | None = None
    count_all: int | None = None
    mismatches: int | None = None
    max_abs: int | float | None = None
    max_rel: float | None = None
    max_ulp: int | None = None
    # The worst first.
    worst: tuple[Offender, ...] = ()
    # The smallest box that holds every mismatch.
    box: tuple[range, ...] | None = None
    cosine: float | None = None
    # Command lines that print the surroundings of the worst value, in ACTUAL and in EXPECTED.
    commands: tuple[str, ...] = ()
    # The index or the region left none of the values.
    is_void: bool = False

    @property
    def ok(self) -> bool:
        return self.status in ("equal", "close")


class DiffReport(NamedTuple):
    actual: str
    expected: str
    # In words: "exact", "rtol 1e-05, atol 1e-08".
    tolerance: str
    comparisons: list[Comparison]

    @property
    def ok(self) -> bool:
        return all(comparison.ok for comparison in self.comparisons)


class Failure(NamedTuple):
    # The option's name, without dashes.
    rule: str
    # In words: "2 of 64 values are NaN or infinite", "the shape is (2, 3), not (2, 4)".
    detail: str
    # None for the rules on shape and dtype.
    count_bad: int | None = None
    first_index: Index | None = None
    first_value: Any = None
    # A command line that prints the surroundings of the first bad value.
    command: str | None = None


class Checked(NamedTuple):
    address: str
    name: str
    failures: tuple[Failure, ...] = ()
    # Why it could not be read: exit 2.
    error: str | None = None

    @property
    def ok(self) -> bool:
        return not self.failures and self.error is None


class CheckReport(NamedTuple):
    # In words, one for each rule: "finite", "min 0".
    rules: list[str]
    tensors: list[Checked]
    # Tensors that no rule applies to.
    skipped: list[str]

    @property
    def ok(self) -> bool:
        return all(tensor.ok for tensor in self.tensors)
