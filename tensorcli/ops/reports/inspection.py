"""What `inspect` found."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.core.axes import AxisNames
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, Storage
from tensorcli.core.regions import Index, Shape


class Stats(NamedTuple):
    """Statistics of the finite values. `min` to `std` are None if there are no finite values."""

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
    # How many of the NaNs the file declares as missing.
    missing: int = 0


def pooled(parts: Sequence[Stats]) -> Stats:
    """The statistics of several tensors taken together. They have no indexes."""
    size, zeros, nan, posinf, neginf, missing = (
        sum(getattr(part, name) for part in parts)
        for name in ("count_all", "zeros", "nan", "posinf", "neginf", "missing")
    )
    finite = size - nan - posinf - neginf
    shares = [
        ((part.count_all - part.nan - part.posinf - part.neginf) / finite, part.mean, part.std)
        for part in parts
        if part.mean is not None and part.std is not None
    ]
    mean = sum(share * own for share, own, _ in shares)
    std = math.hypot(*(math.sqrt(share) * math.hypot(own - mean, std) for share, own, std in shares))
    low = min((part.min for part in parts if part.min is not None), default=None)
    high = max((part.max for part in parts if part.max is not None), default=None)
    moments = (mean, std) if finite else (None, None)
    return Stats._make((size, low, high, *moments, zeros, nan, posinf, neginf, None, missing))


class Histogram(NamedTuple):
    edges: list[float]
    counts: list[int]
    # With `--range`: how many finite values lie below the bins, and above.
    outside: tuple[int, int] | None = None


class TensorInfo(NamedTuple):
    address: str
    name: str
    # The shape that the command reads. None for a null dataspace, or if it is unknown.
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
    # Each fraction that was asked for, with that quantile of the finite values if there are any.
    quantiles: Sequence[tuple[float, float | None]] = ()
    # One for each axis of `shape`, or None if no axis has a name.
    axes: AxisNames | None = None
    units: str | None = None
    long_name: str | None = None
    # For the coordinate of an axis: its first and last values, and times as dates.
    ends: Sequence[str] | None = None
    # The names in a table's header, by which its columns are addressed.
    columns: Sequence[str] = ()
    # The operations that take it, where the file has a graph.
    used_by: Sequence[str] | None = None
    is_constant: bool = False

    @property
    def values(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def listed_type(self) -> str:
        return self.storage.encoding or self.dtype

    @property
    def listed_bytes(self) -> int | None:
        """The size that goes with `listed_type`: an encoded tensor's is that of its share of the file."""
        stored = self.storage.stored_bytes
        if self.storage.encoding and stored and self.buffer_shape is not None:
            return stored * self.values // max(1, math.prod(self.buffer_shape))
        return self.nbytes


class GroupInfo(NamedTuple):
    address: str
    name: str
    attrs: Attrs


class LinkInfo(NamedTuple):
    address: str
    name: str
    kind: str
    target: str


Entry = TensorInfo | GroupInfo | LinkInfo


class FileListing(NamedTuple):
    """One file's part of an address: `entries` are in listing order, each group before its contents."""

    path: str
    has_names: bool
    entries: list[Entry]
    # The group that the address names, if it names one, and that group's address.
    group: str = ""
    address: str = ""
    # Whether its groups are a program's dicts and lists, most of which hold settings and no tensor.
    groups_are_wrappers: bool = False


class Inspection(NamedTuple):
    files: list[FileListing]
    # Files that would not open, and numbers that were asked for and could not be read: exit 2.
    errors: list[str]

    @property
    def entries(self) -> list[Entry]:
        return [entry for listing in self.files for entry in listing.entries]

    @property
    def tensors(self) -> list[TensorInfo]:
        return [entry for entry in self.entries if isinstance(entry, TensorInfo)]
