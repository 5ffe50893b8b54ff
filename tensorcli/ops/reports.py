"""What `inspect`, `diff` and `check` found, as data for the renderers."""

from typing import Any, Literal, NamedTuple

from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, Storage
from tensorcli.core.regions import Index, Shape
from tensorcli.kernels.closeness import Offender


class Stats(NamedTuple):
    """Over the finite values, so `min` to `std` are None where there is none."""

    count_all: int
    min: int | float | None
    max: int | float | None
    mean: float | None
    std: float | None
    zeros: int
    nan: int
    posinf: int
    neginf: int
    first_nonfinite: Index | None


class Histogram(NamedTuple):
    edges: list[float]
    counts: list[int]


class TensorInfo(NamedTuple):
    address: str
    name: str
    # Of what the command reads; None for a null dataspace, or where it cannot be told.
    shape: Shape | None
    nbytes: int | None
    # The stored type and shape.
    dtype: str
    buffer_shape: Shape | None
    attrs: Attrs
    layout: Layout
    storage: Storage
    error: str | None = None
    # None if they were not asked for, or the tensor holds no numbers.
    stats: Stats | None = None
    histogram: Histogram | None = None


class GroupInfo(NamedTuple):
    address: str
    name: str
    attrs: Attrs


class LinkInfo(NamedTuple):
    address: str
    name: str
    kind: str
    target: str


class FileListing(NamedTuple):
    """One file's part of an address: `entries` are in listing order, each group before its contents."""

    path: str
    has_names: bool
    entries: list[TensorInfo | GroupInfo | LinkInfo]


class Inspection(NamedTuple):
    files: list[FileListing]
    # Files that would not open, and numbers that were asked for and could not be read: exit 2.
    errors: list[str]

    @property
    def entries(self) -> list[TensorInfo | GroupInfo | LinkInfo]:
        return [entry for listing in self.files for entry in listing.entries]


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


class SelfTest(NamedTuple):
    engine: str
    operations: list[str]
    dtypes: list[str]
    # For (operation, dtype): None if it agrees with NumPy, else how not. Absent if it does not apply.
    outcomes: dict[tuple[str, str], str | None]

    @property
    def ok(self) -> bool:
        return not any(self.outcomes.values())
