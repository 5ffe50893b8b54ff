"""Where the chunks of a dataset lie in the file."""

from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from h5py import h5s

from tensorcli.core.regions import Index, Region, Shape, c_strides
from tensorcli.formats.hdf5.library import Id

# Below this size the library's loop over chunks is quicker than Python's.
SMALL_CHUNK_BYTES = 16 << 10


def can_list_chunks(dataset: Id) -> bool:
    """Whether the library lists chunks correctly. HDF5 2.0 may not if only a later axis is unlimited."""
    limits = dataset.get_space().get_simple_extent_dims(maxdims=True)
    return bool(limits.count(h5s.UNLIMITED) != 1 or limits[0] == h5s.UNLIMITED)


class StoredChunk(NamedTuple):
    offset: int
    size: int
    # A bit for each filter that was not applied.
    skipped: int


class ChunkIndex:
    """The written chunks, at 32 bytes each. `shape` and `chunks` may end in an array datatype's axes."""

    def __init__(self, dataset: Id, shape: Shape, chunks: Shape) -> None:
        self._chunks = chunks
        self._strides = c_strides(tuple(-(-n // size) for n, size in zip(shape, chunks, strict=True)))
        rows = array("q")

        def record(chunk: Any) -> None:
            corner, skipped, offset, size = chunk
            if all(map(int.__lt__, corner, shape)):
                rows.extend((self._number(corner), offset, size, skipped))

        dataset.chunk_iter(record)
        table = np.frombuffer(rows, np.int64).reshape(-1, 4)
        order = np.argsort(table[:, 0], kind="stable")
        self._numbers, self._places = table[order, 0], table[order, 1:]

    def _number(self, corner: Index) -> int:
        return sum(map(int.__mul__, map(int.__floordiv__, corner, self._chunks), self._strides))

    def find(self, corner: Index) -> StoredChunk | None:
        number = self._number(corner)
        row = self._numbers.searchsorted(number)
        is_written = row < len(self._numbers) and self._numbers[row] == number
        return StoredChunk(*self._places[row].tolist()) if is_written else None

    def within(self, region: Region) -> Iterator[tuple[Index, StoredChunk]]:
        """The written chunks that the box round a region touches, each with its corner."""
        first, last = (self._number(tuple(span[end] for span in region)) for end in (0, -1))
        for row in range(*self._numbers.searchsorted([first, last + 1])):
            number, corner = int(self._numbers[row]), []
            for stride, size in zip(self._strides, self._chunks, strict=True):
                at, number = divmod(number, stride)
                corner.append(at * size)
            bounds = zip(corner, self._chunks, region, strict=True)
            if all(span[0] - size < at <= span[-1] for at, size, span in bounds):
                yield tuple(corner), StoredChunk(*self._places[row].tolist())
