"""A lazy tensor: a picklable description whose regions can be read."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Index, Region, Shape, to_slices, whole


class Extent(NamedTuple):
    """The box `region` of `source`, which lies unchanged at `origin` in a view."""

    source: "Source"
    region: Region
    origin: Index


class Tensor(ABC):
    """`dtype` is in the machine's byte order. `read` is safe to call from many threads."""

    # Whether reading does arithmetic. If not, it is a pure move and need not visit a device.
    computes = False
    # Whether a NaN with no sign is a missing value. Any other NaN then has a sign, and is a true NaN.
    has_missing = False

    def __init__(self, shape: Shape, dtype: DType, grain: Grain | None = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.grain = grain or Grain.of(len(shape))
        # What reading one element takes, for sizing blocks. An object is more than its pointer.
        self.element_bytes = dtype.itemsize + 120 * dtype.hasobject

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @abstractmethod
    def read(self, region: Region, backend: Backend = HOST) -> Array:
        """The values of a region that is not empty, in any memory order. Callers must not change them."""

    def is_unwritten(self, region: Region) -> bool:
        """Whether it is cheaply known that nothing is stored there, so that all of it is one fill value."""
        return False

    def cast_at_once(self, dtype: DType, saturate: bool) -> "Tensor | None":
        """The same values in another type, if working them out in that type is better than converting."""
        return None

    def extents(self) -> list[Extent] | None:
        """The stored boxes that make up this tensor, if it only moves them, so a sink can adopt them."""
        return None

    def sources(self) -> list["Source"]:
        """Everything that reading this tensor reads."""
        return []


class Source(Tensor):
    """A tensor that is not a view: its values come into host memory from a file or a generator."""

    # The file that a worker must be able to see.
    path: str | None = None
    # What decoding one stored chunk takes, however little of it is wanted.
    decode_bytes = 0

    @abstractmethod
    def load(self, region: Region) -> HostArray: ...

    def expect(self, region: Region) -> None:
        """Advice that the job may read all of this region, after those that were named before it."""

    def load_into(self, region: Region, out: HostArray) -> None:
        """Fill a C-contiguous array that the caller reuses."""
        out[...] = self.load(region)

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        return backend.load(self, region)

    def extents(self) -> list[Extent]:
        return [Extent(self, whole(self.shape), (0,) * self.ndim)]

    def sources(self) -> list["Source"]:
        return [self]


class InMemory(Source):
    def __init__(self, array: HostArray) -> None:
        super().__init__(array.shape, array.dtype)
        self.array = array

    def load(self, region: Region) -> HostArray:
        return self.array[to_slices(region)] if region else self.array
