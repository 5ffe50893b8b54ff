"""A lazy tensor: a picklable description whose regions can be read."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Index, Region, Shape, to_slices, whole


class Extent(NamedTuple):
    """A part of a view that is an unchanged copy of `region` of `source`.

    It starts at `origin` in the view.
    """

    source: "Source"
    region: Region
    origin: Index


class Tensor(ABC):
    """A lazy array. `dtype` is in the machine's byte order, and `read` is safe to call from many threads."""

    # Whether reading does arithmetic. If not, it only moves bytes, and never needs the GPU.
    computes = False
    # Whether a NaN with no sign is a missing value. Any other NaN then has a sign, and is a true NaN.
    has_missing = False

    def __init__(self, shape: Shape, dtype: DType, grain: Grain | None = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.grain = grain or Grain.of(len(shape))
        # The bytes of memory that reading one element takes, for sizing blocks. Objects take more than a
        # pointer.
        self.element_bytes = dtype.itemsize + (120 if dtype.hasobject else 0)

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
        """Whether the region is known to have no stored data, and so is all one fill value.

        It must be cheap.
        """
        return False

    def cast_at_once(self, dtype: DType, saturate: bool) -> "Tensor | None":
        """The values computed directly in another type, if that is better than converting them afterwards."""
        return None

    def extents(self) -> list[Extent] | None:
        """If this tensor only moves stored values: the stored boxes that it is made of, for `Slot.adopt`."""
        return None

    def sources(self) -> list["Source"]:
        """All the sources that reading this tensor would read."""
        return []


class Source(Tensor):
    """A tensor that is not a view: its values come into host memory from a file or a generator."""

    # The file that a worker must be able to see.
    path: str | None = None
    # The memory that decoding one stored chunk takes, however little of the chunk is wanted.
    decode_bytes = 0

    @abstractmethod
    def load(self, region: Region) -> HostArray: ...

    def expect(self, region: Region) -> None:
        """A hint for prefetching: the job may read all of this region, after the regions that were hinted
        before.
        """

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
