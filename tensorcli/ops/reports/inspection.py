"""What `inspect` found."""

from typing import NamedTuple

from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, Storage
from tensorcli.core.regions import Index, Shape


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
