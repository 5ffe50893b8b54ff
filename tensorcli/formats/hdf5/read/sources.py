"""Reading datasets that are not one contiguous, uncompressed range of the file."""

import math
import os
import sys
import threading
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d, h5p

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.chunks import ChunkPart, chunk_parts, clipped, count_chunks
from tensorcli.core.dtypes import native
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Index, Region, Shape, shape_of, shifted, size_of, to_slices, unravel, whole
from tensorcli.core.tensor import Source
from tensorcli.formats.hdf5.chunks import SMALL_CHUNK_BYTES, ChunkIndex, StoredChunk, can_list_chunks
from tensorcli.formats.hdf5.library import Id, to_path
from tensorcli.formats.hdf5.read.attributes import with_own_objects
from tensorcli.formats.hdf5.read.external_data import RawFiles
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.transfer import read_region
from tensorcli.formats.hdf5.types import codec
from tensorcli.formats.hdf5.types.elements import Element, describe
from tensorcli.formats.hdf5.types.filters import Pipeline, require_filters
from tensorcli.storage.file_array import FileArray

_LIBRARY_CACHE_BYTES = 4 << 20
# Listing one chunk takes about as long as decoding this many bytes.
_LISTING_BYTES = 1 << 10
# The most chunks that an index may hold, and the most in a dataset that counts as sparse.
MAX_INDEXED = 1 << 20
_MAX_SPARSE = 1 << 16
# The most elements, and bytes, that are read to learn how long a dataset's strings are.
_SAMPLES, _SAMPLED_BYTES = 256, 8 << 20
_BULK_VALUES = 1 << 16
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class DatasetLocation(NamedTuple):
    file: InputFile
    name: str
    # What messages call it.
    label: str
    raw_files: RawFiles | None = None


def _held_bytes(value: Any) -> int:
    """The memory of a string, a sequence or a record, with all that is in it."""
    if isinstance(value, np.void) and value.dtype.names:
        return sum(_held_bytes(value[name]) for name in value.dtype.names)
    if isinstance(value, np.ndarray):
        return value.nbytes + (sum(map(_held_bytes, value.flat)) if value.dtype.hasobject else 0)
    return sys.getsizeof(value)


class _Opened:
    """What the copies of one source share within a process."""

    def __init__(self, source: "DatasetSource") -> None:
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_chunk_cache(8191, source.cache_bytes, 0.75)
        if source.raw_files is not None:
            access.set_efile_prefix(os.fsencode(source.raw_files.folder or ""))
        self.dataset = h5d.open(source.file.handle(), to_path(source.name), access)
        self.element = describe(self.dataset.get_type())
        self.lock = threading.Lock()
        # How many chunks have been read so far.
        self.touched = 0
        self.may_list = source.chunks is not None and can_list_chunks(self.dataset)
        self.index: ChunkIndex | None = None
        self.is_unallocated = (
            source.chunks is None and not source.raw_files and not self.dataset.get_storage_size()
        )


class DatasetSource(Source):
    """Any dataset that NumPy has a form for, read by the library."""

    chunks: Shape | None = None
    pipeline: Pipeline = ()

    def __init__(self, place: DatasetLocation, shape: Shape, element: Element) -> None:
        super().__init__(shape, native(element.dtype))
        self.file, self.name, self.label, self.raw_files = place
        self.path = self.file.source.path
        if element.axes:
            self.grain = Grain.of(len(shape), (1,) * (len(shape) - len(element.axes)) + element.axes)
        self.decode_bytes = math.prod(element.axes) * self.dtype.itemsize

    def measure_objects(self) -> None:
        """Size blocks by sampling strings or sequences, since the type does not give their size."""
        if not self.dtype.hasobject or self.size < 2:
            return
        seen = 0
        # A small file cannot hold much. Steps of the golden ratio cover all of a tensor from the start.
        for number in range(min(_SAMPLES, self.size, self.file.source.size >> 18)):
            index = unravel(int(number * _GOLDEN_RATIO % 1 * self.size), self.shape)
            try:
                size = _held_bytes(self.load(tuple(range(at, at + 1) for at in index)))
            except TensorError:
                # The read that needs this element will give the cause.
                return
            self.element_bytes, seen = max(self.element_bytes, size), seen + size
            if seen > _SAMPLED_BYTES:
                return

    @property
    def cache_bytes(self) -> int:
        return max(_LIBRARY_CACHE_BYTES, self.decode_bytes)

    def opened(self) -> _Opened:
        return self.file.kept("hdf5 datasets", self.name, lambda: _Opened(self), self.cache_bytes)

    def _load_by_library(self, region: Region) -> HostArray:
        require_filters(self.pipeline)
        opened = self.opened()
        values = read_region(opened.dataset, opened.element, region, self.chunks)
        if self.raw_files is not None:
            self.raw_files.check_unchanged()
        return with_own_objects(values, opened.element.dtype, opened.dataset, self.file)

    def load(self, region: Region) -> HostArray:
        if not size_of(region):
            return np.empty(shape_of(region), self.dtype)
        with self.file.reading(f"{self.label}: its data cannot be read"):
            return self._load(region)

    def _load(self, region: Region) -> HostArray:
        return self._load_by_library(region)

    def is_unwritten(self, region: Region) -> bool:
        # The parts of an array datatype may each have a fill value of their own.
        with self.file.reading(f"{self.label}: its storage cannot be read"):
            return not self.opened().element.axes and self._is_unwritten(region)

    def _is_unwritten(self, region: Region) -> bool:
        return self.opened().is_unallocated


class ChunkedSource(DatasetSource):
    """A chunked dataset. Once reading enough to pay for an index of chunks, it decodes them itself."""

    chunks: Shape

    def __init__(
        self, place: DatasetLocation, shape: Shape, element: Element, pipeline: Pipeline, chunks: Shape
    ) -> None:
        super().__init__(place, shape, element)
        self.data, self.stored, self.pipeline, self.chunks = self.file.source, element.dtype, pipeline, chunks
        self.grain = Grain.of(self.ndim, chunks)
        self.chunk_bytes = math.prod(chunks) * self.stored.itemsize
        if pipeline:
            self.decode_bytes = self.chunk_bytes
        self.chunk_count = count_chunks(whole(self.shape), chunks) if self.size else 0
        # Whether the chunks can be read and decoded here, without the library.
        self.is_direct = (
            element.plain
            and self.chunk_bytes >= SMALL_CHUNK_BYTES
            and self.chunk_count <= MAX_INDEXED
            and codec.supports(pipeline)
        )

    def _has_read_enough(self, touched: int) -> bool:
        """Whether reading `touched` chunks has cost about as much as listing all of them would."""
        if self.is_direct:
            return touched * self.chunk_bytes >= self.chunk_count * _LISTING_BYTES
        return touched >= max(1024, min(self.chunk_count // 64, _MAX_SPARSE))

    def _is_sparse(self, dataset: Id) -> bool:
        """Whether so few chunks are written that an index pays just by skipping the others."""
        return bool(dataset.get_num_chunks() <= min(self.chunk_count // 8, _MAX_SPARSE))

    def _index(self, region: Region) -> ChunkIndex | None:
        opened = self.opened()
        with opened.lock:
            opened.touched += count_chunks(region, self.chunks)
            if opened.may_list and self._has_read_enough(opened.touched):
                if self.is_direct or self._is_sparse(opened.dataset):
                    opened.index = ChunkIndex(opened.dataset, self.shape, self.chunks)
                opened.may_list = False
            return opened.index

    def expect(self, region: Region) -> None:
        if all(0 < span.step <= size for span, size in zip(region, self.chunks, strict=True)):
            self.file.expected[self.name] = region

    def _expect_chunks(self, index: ChunkIndex) -> None:
        if (region := self.file.expected.pop(self.name, None)) is None:
            return
        for corner, chunk in index.within(region):
            # Of a chunk that has no filters, only the wanted part is read.
            edges = zip(corner, clipped(corner, self.chunks, self.shape), region, strict=True)
            if self.pipeline or all(at in span and at + size - 1 in span for at, size, span in edges):
                self.data.expect(chunk.offset, chunk.offset + chunk.size)

    def _is_unwritten(self, region: Region) -> bool:
        index = self._index(region)
        return index is not None and not any(index.within(region))

    def fill_value(self, unwritten: Index) -> HostArray:
        """What a chunk that was never written holds, in a shape that broadcasts."""
        rank = self.ndim - len(self.opened().element.axes)
        corner = tuple(range(at, at + 1) for at in unwritten[:rank])
        return self._load_by_library(corner + whole(self.shape[rank:]))

    def _filled(self, region: Region) -> HostArray:
        rank = self.ndim - len(self.opened().element.axes)
        value = self.fill_value(tuple(span.start for span in region))
        return np.broadcast_to(value[(slice(None),) * rank + to_slices(region[rank:])], shape_of(region))

    def may_be_unfiltered(self, corner: Index, chunk: StoredChunk) -> bool:
        """Edge chunks can be stored without their filters, by an option that h5py does not show."""
        is_suspect = bool(self.pipeline) and chunk.size == self.chunk_bytes
        return is_suspect and clipped(corner, self.chunks, self.shape) != self.chunks

    def _load(self, region: Region) -> HostArray:
        index = self._index(region)
        if index is None or not self.is_direct:
            is_written = index is None or any(index.within(region))
            return self._load_by_library(region) if is_written else self._filled(region).copy()
        # Reading a few corners touches whole chunks too, but is no reason to prefetch the others.
        if self.file.expected and size_of(region) >= min(math.prod(self.chunks), _BULK_VALUES):
            self._expect_chunks(index)
        if count_chunks(region, self.chunks) == 1:
            values = self._load_part(index, next(chunk_parts(region, self.chunks)), None)
            return values.astype(self.dtype, copy=False)
        out = np.empty(shape_of(region), self.dtype)
        for chunk_part in chunk_parts(region, self.chunks):
            part = out[chunk_part.place]
            values = self._load_part(index, chunk_part, part)
            if not np.may_share_memory(values, part):
                part[...] = values
        return out

    def _load_part(self, index: ChunkIndex, part: ChunkPart, out: HostArray | None) -> HostArray:
        """The values of one chunk's part, in `out` where that saves a copy."""
        corner, _, inside = part
        chunk = index.find(corner)
        if chunk is None or self.may_be_unfiltered(corner, chunk):
            region = tuple(map(shifted, inside, corner))
            return self._filled(region).copy() if chunk is None else self._load_by_library(region)
        shape = shape_of(inside)
        if shape == self.chunks:
            fits = out is not None and out.flags.c_contiguous and self.stored == self.dtype
            return self._decode(corner, chunk, out if fits else None)
        if not self.pipeline:
            return FileArray(self.data, chunk.offset, self.chunks, self.stored).load(inside)
        if shape == clipped(corner, self.chunks, self.shape):
            return self._decode(corner, chunk, None)[to_slices(inside)]
        values = self.file.kept(
            "hdf5 chunks",
            (self.name, corner),
            lambda: self._decode(corner, chunk, None),
            self.chunk_bytes,
        )
        # A view that outlived the cache's hold would keep all of the chunk in memory.
        return values[to_slices(inside)].copy() if out is None else values[to_slices(inside)]

    def stored_bytes(self, chunk: StoredChunk) -> HostArray:
        data = np.empty(chunk.size, np.uint8)
        self.data.read_ranges([(chunk.offset, data.data)])
        return data

    def _decode(self, corner: Index, chunk: StoredChunk, out: HostArray | None) -> HostArray:
        data = self.stored_bytes(chunk)
        room = None if out is None else out.reshape(-1).view(np.uint8)
        try:
            data = codec.decode(data, self.pipeline, chunk.skipped, self.chunk_bytes, room)
        except TensorError as error:
            raise TensorError(
                f"{self.label}: the chunk at {list(corner)} {error.cause}", error.hint
            ) from error
        return data.view(self.stored).reshape(self.chunks)
