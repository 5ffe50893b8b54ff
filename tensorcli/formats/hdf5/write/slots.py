"""The ways that values get into a dataset."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from h5py import h5d

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.chunks import chunk_parts
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Index, Region, Shape, shape_of, to_slices, whole
from tensorcli.core.sink import Slot
from tensorcli.core.tensor import Extent, Tensor
from tensorcli.formats.hdf5.chunks import SMALL_CHUNK_BYTES, ChunkIndex, can_list_chunks
from tensorcli.formats.hdf5.library import Id
from tensorcli.formats.hdf5.read.sources import MAX_INDEXED, ChunkedSource
from tensorcli.formats.hdf5.transfer import read_region, write_region
from tensorcli.formats.hdf5.types import codec
from tensorcli.formats.hdf5.types.elements import Element, describe
from tensorcli.formats.hdf5.types.filters import Pipeline, read_pipeline, require_filters
from tensorcli.formats.hdf5.types.objects import Relink, to_library
from tensorcli.formats.hdf5.write.draft import Hdf5Draft
from tensorcli.storage.file_array import FileSlot, WritableArray, packed

# Runs a step once every object has been written.
Postpone = Callable[[Callable[[Relink], None]], None]


def _bytes(values: HostArray) -> HostArray:
    return values.reshape(-1).view(np.uint8)


def _is_all(values: HostArray, fill: HostArray) -> bool:
    """Whether C-contiguous values are `fill` over and over, bit for bit."""
    data, width = _bytes(values), fill.nbytes
    return bool(np.array_equal(data[:width], _bytes(fill)) and np.array_equal(data[width:], data[:-width]))


class _Encoded(NamedTuple):
    """Whole chunks as they are stored, by their corners, or values for the library to encode."""

    region: Region
    chunks: list[tuple[Index, bytes]] | None = None
    values: HostArray | None = None


class _Encoder(NamedTuple):
    stored: DType
    # None leaves the encoding to the library.
    chunks: Shape | None
    pipeline: Pipeline
    # What lies beyond the edge in a chunk, and whether chunks of nothing else are left unwritten.
    fill: HostArray | None
    is_sparse: bool

    def _is_needless(self, values: HostArray) -> bool:
        return self.is_sparse and self.fill is not None and _is_all(values, self.fill)

    def encode(self, region: Region, block: HostArray) -> _Encoded | None:
        if self.is_sparse and self._is_needless(packed(block, self.stored)):
            return None
        if self.chunks is None:
            return _Encoded(region, values=block)
        chunks = []
        for corner, place, inside in chunk_parts(region, self.chunks):
            if shape_of(inside) == self.chunks:
                values = packed(block[place], self.stored)
            else:
                values = np.empty(self.chunks, self.stored)
                values[...] = self.fill
                values[to_slices(inside)] = block[place]
            if not self._is_needless(values):
                chunks.append((corner, codec.encode(_bytes(values), self.pipeline)))
        return _Encoded(region, chunks)


class DatasetSlot(Slot):
    """A dataset that the committing process writes, through the library."""

    def __init__(
        self, draft: Hdf5Draft, name: str, dataset: Id, postpone: Postpone, *, is_new: bool, is_sparse: bool
    ) -> None:
        self.draft, self.name, self.dataset, self.postpone = draft, name, dataset, postpone
        self.element = element = describe(dataset.get_type())
        self.rank = dataset.rank
        self.shape = dataset.shape + element.axes
        creation = dataset.get_create_plist()
        self.chunks = creation.get_chunk() + element.axes if creation.get_layout() == h5d.CHUNKED else None
        self.pipeline = read_pipeline(creation)
        require_filters(self.pipeline)
        self.any_region = self.chunks is None and not element.axes
        self.fill: HostArray | None = None
        if is_new and self.chunks and math.prod(self.shape) and not element.dtype.hasobject:
            self.fill = read_region(dataset, element, whole((1,) * self.rank + element.axes), None)
        chunks = self.chunks if self._encodes_chunks(is_new, is_sparse) else None
        super().__init__(
            Grain.of(len(self.shape), self.chunks or (1,) * self.rank + element.axes),
            _Encoder(
                element.dtype, chunks, self.pipeline, self.fill, is_sparse and self.fill is not None
            ).encode,
        )

    def _encodes_chunks(self, is_new: bool, is_sparse: bool) -> bool:
        if self.chunks is None or not self.element.plain or not codec.supports(self.pipeline):
            return False
        # An old dataset may store its edge chunks without filters, which h5py does not show.
        if not is_new and any(length % size for length, size in zip(self.shape, self.chunks, strict=True)):
            return False
        # The library starts a compressor slowly, so it wins only on smaller chunks then.
        least = SMALL_CHUNK_BYTES // (16 if any(step.compresses for step in self.pipeline) else 1)
        return is_sparse or math.prod(self.chunks) * self.element.dtype.itemsize >= least

    def store(self, payload: _Encoded) -> None:
        region, chunks, values = payload
        with self.draft.writing(self.name):
            for corner, data in chunks or ():
                self.dataset.write_direct_chunk(corner[: self.rank], data)
            if values is not None and self.element.has_references:
                self.postpone(lambda relink: self._write(self._reopened(), region, values, relink))
            elif values is not None:
                self._write(self.dataset, region, values, lambda reference: None)

    def _reopened(self) -> Id:
        return self.draft.paths.open(self.name)

    def _write(self, dataset: Id, region: Region, values: HostArray, relink: Relink) -> None:
        write_region(
            dataset, self.element, region, self.chunks, to_library(values, self.element.dtype, relink)
        )

    def adopt(self, tensor: Tensor) -> bool:
        extents = None if self.fill is None else tensor.extents()
        # Chunks that were moved before one turns out not to fit are simply written again.
        return extents is not None and all(map(self._lines_up, extents)) and all(map(self._move, extents))

    def _lines_up(self, extent: Extent) -> bool:
        source, region, origin = extent
        if not isinstance(source, ChunkedSource) or source.chunks != self.chunks:
            return False
        if [step[:2] for step in source.pipeline] != [step[:2] for step in self.pipeline]:
            return False
        for axis, (span, at, size) in enumerate(zip(region, origin, source.chunks, strict=True)):
            ends_both = span.stop == source.shape[axis] and at + len(span) == self.shape[axis]
            if span.step != 1 or span.start % size or at % size or (len(span) % size and not ends_both):
                return False
        return True

    def _move(self, extent: Extent) -> bool:
        source, region, origin = extent
        assert isinstance(source, ChunkedSource) and self.fill is not None
        with source.file.reading(f"{source.label}: its chunks cannot be listed"):
            stored = source.opened().dataset
            count = stored.get_num_chunks()
            is_same_type = stored.get_type().equal(self.dataset.get_type())
            if not is_same_type or count > 4 * MAX_INDEXED or not can_list_chunks(stored):
                return False
            index = ChunkIndex(stored, source.shape, source.chunks)
            if count < source.chunk_count:
                corners = (part.corner for part in chunk_parts(region, source.chunks))
                unwritten = next((corner for corner in corners if index.find(corner) is None), None)
                if unwritten and not _is_all(
                    packed(source.fill_value(unwritten), self.fill.dtype), self.fill
                ):
                    return False
        shift = [at - span.start for at, span in zip(origin, region, strict=True)][: self.rank]
        for corner, chunk in index.within(region):
            if source.may_be_unfiltered(corner, chunk):
                return False
            data = source.stored_bytes(chunk)
            with self.draft.writing(self.name):
                self.dataset.write_direct_chunk(tuple(map(int.__add__, shift, corner)), data, chunk.skipped)
        return True


def stretch_slot(draft: Hdf5Draft, dataset: Id, element: Element) -> FileSlot:
    """For a contiguous dataset of a plain type that has its place in the file."""
    array = WritableArray(draft.data, dataset.get_offset(), dataset.shape + element.axes, element.dtype)
    draft.reserve(array.offset, array.nbytes)
    return FileSlot(array)
