"""What `diff` and `check` found."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from tensorcli.core.backend import HostArray
from tensorcli.core.regions import Index, Region, Shape
from tensorcli.kernels.error_metrics import ErrorMetrics
from tensorcli.kernels.logits import LogitMetrics
from tensorcli.kernels.row_errors import RowMetrics
from tensorcli.kernels.tolerance import Mismatch

DiffStatus = Literal["equal", "close", "different", "shape", "dtype", "missing", "extra", "unreadable"]
# Whether tensors come in the order in which they were written, or only in that of their names.
Order = Literal["recorded", "name"]


class Hint(NamedTuple):
    """An explanation that was tested on the data."""

    kind: str
    # A sentence.
    detail: str
    # What it found, under the keys that JSON has for its kind.
    facts: Mapping[str, Any]
    # A command line that passes because the explanation is right.
    command: str | None = None
    # Whether only a part of a large tensor was tested.
    is_sampled: bool = False


class Neighbourhood(NamedTuple):
    """A few values around one that fails."""

    at: Index
    region: Region
    # The values in that region, of one tensor or of ACTUAL and EXPECTED.
    sides: tuple[HostArray, ...]
    failing: HostArray
    # A `Zone` for each value; None where all are valid.
    zones: HostArray | None = None


class ShapeAndType(NamedTuple):
    """The shape and type of one side."""

    # None for a null dataspace.
    shape: Shape | None
    type_name: str


class Matched(NamedTuple):
    """How `--match values` paired a tensor."""

    expected_name: str
    # "same", "transposed", "reshaped" or "slice".
    how: str = "same"
    # Where the slice lies in the fused tensor.
    slice: str | None = None


class Comparison(NamedTuple):
    name: str
    # Addresses; None on the side that lacks the name.
    actual: str | None
    expected: str | None
    status: DiffStatus
    # In words, whatever the numbers below do not say: the two shapes, dtypes or link targets, the
    # attributes that differ, a rule on the whole that is broken, why it cannot be read.
    detail: str | None = None
    # Of ACTUAL and EXPECTED; None for a side that is no tensor.
    forms: tuple[ShapeAndType | None, ...] = (None, None)
    count_all: int | None = None
    mismatches: int | None = None
    max_abs: int | float | None = None
    max_rel: float | None = None
    max_ulp: int | None = None
    figures: ErrorMetrics = ErrorMetrics()
    # None for a tensor of fewer than two axes, or of zeros alone, and where rows were not measured.
    rows: RowMetrics | None = None
    logits: LogitMetrics | None = None
    matched: Matched | None = None
    # The relative error that rounding to the coarser of the two types makes; None unless one is a float.
    rounding: float | None = None
    # The worst first.
    worst: tuple[Mismatch, ...] = ()
    # The smallest box that holds every mismatch.
    box: tuple[range, ...] | None = None
    # Command lines that print the surroundings of the worst value, in ACTUAL and in EXPECTED.
    commands: tuple[str, ...] = ()
    spot: Neighbourhood | None = None
    # The simplest first. None where they were not looked for, though the tensor fails.
    hints: tuple[Hint, ...] | None = ()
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
    order: Order = "recorded"
    # About the names, not about one tensor.
    hints: tuple[Hint, ...] = ()
    # How many failing tensors were not searched for hints, because earlier ones used up the limit.
    unexplained: int = 0
    # The position of the comparison at which the error first leaps.
    leap: int | None = None
    # Whether `--logits` and `--match values` were given.
    has_logits: bool = False
    matches_values: bool = False

    @property
    def ok(self) -> bool:
        return all(comparison.ok for comparison in self.comparisons)

    @property
    def is_mostly_unpaired(self) -> bool:
        """Whether most names of each side are missing from the other."""
        statuses = Counter(each.status for each in self.comparisons)
        paired = len(self.comparisons) - statuses["missing"] - statuses["extra"]
        return min(statuses["missing"], statuses["extra"]) > paired

    @property
    def errors(self) -> list[str]:
        """What could not be read, which leaves no verdict."""
        return [str(each.detail) for each in self.comparisons if each.status == "unreadable"]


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
    # Where that value lies in the whole buffer, padding included.
    buffer_index: Index | None = None
    # For a value in the padding, whose own index only counts along the border.
    spot: Neighbourhood | None = None


class Checked(NamedTuple):
    address: str
    name: str
    failures: tuple[Failure, ...] = ()
    # Why it could not be read: exit 2.
    error: str | None = None
    # Whether it has no values, and so passes any rule about values.
    is_empty: bool = False

    @property
    def ok(self) -> bool:
        return not self.failures and self.error is None


class Skipped(NamedTuple):
    """A tensor that no rule applies to."""

    address: str
    # Words that follow a count: "without numbers".
    reason: str


class CheckReport(NamedTuple):
    # In words, one for each rule: "finite", "min 0".
    rules: list[str]
    tensors: list[Checked]
    skipped: list[Skipped]
    order: Order = "recorded"

    @property
    def ok(self) -> bool:
        return all(tensor.ok for tensor in self.tensors)

    @property
    def errors(self) -> list[str]:
        return [each.error for each in self.tensors if each.error]


class SelfTest(NamedTuple):
    engine: str
    operations: list[str]
    dtypes: list[str]
    # For (operation, dtype): None if it agrees with NumPy, else how not. Absent if it does not apply.
    outcomes: dict[tuple[str, str], str | None]

    @property
    def ok(self) -> bool:
        return not any(self.outcomes.values())
