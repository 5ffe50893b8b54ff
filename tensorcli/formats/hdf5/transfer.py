"""Moving a region between an array and a dataset, through the library."""

from collections.abc import Iterator

import numpy as np
from h5py import h5s

from tensorcli.core.backend import HostArray
from tensorcli.core.chunks import count_chunks
from tensorcli.core.regions import Region, Shape, shape_of, to_slices, with_axis
from tensorcli.formats.hdf5.library import Id
from tensorcli.formats.hdf5.types.elements import Element

# The library takes several KiB for each chunk that one call touches.
_CHUNKS_PER_CALL = 512


def _calls(region: Region, chunks: Shape | None) -> Iterator[Region]:
    if chunks is None or count_chunks(region, chunks) <= _CHUNKS_PER_CALL:
        yield region
        return
    axis = next(
        axis for axis, span in enumerate(region) if span[0] // chunks[axis] < span[-1] // chunks[axis]
    )
    span, size = region[axis], chunks[axis]
    edge = (span[0] // size + span[-1] // size + 1) // 2 * size
    before = len(range(span.start, edge, span.step))
    for part in (span[:before], span[before:]):
        yield from _calls(with_axis(region, axis, part), chunks)


def _spaces(dataset: Id, region: Region, chunks: Shape | None) -> Iterator[tuple[Id, Id]]:
    """The selections in memory and in the file, for each call."""
    stored = dataset.get_space()
    if not region:
        yield stored, stored
        return
    memory = h5s.create_simple(shape_of(region))
    for part in _calls(region, chunks and chunks[: len(region)]):
        counts = shape_of(part)
        place = tuple(span.index(inner.start) for span, inner in zip(region, part, strict=True))
        memory.select_hyperslab(place, counts)
        stored.select_hyperslab(tuple(span.start for span in part), counts, tuple(span.step for span in part))
        yield memory, stored


def read_region(dataset: Id, element: Element, region: Region, chunks: Shape | None) -> HostArray:
    """The values as h5py gives them. `region` and `chunks` end in an array datatype's axes."""
    rank = len(region) - len(element.axes)
    # Zeros, because the library leaves unwritten parts alone where a dataset is never filled.
    values = np.zeros(shape_of(region[:rank]) + element.axes, element.dtype)
    for memory, stored in _spaces(dataset, region[:rank], chunks):
        dataset.read(memory, stored, values, element.incoming)
    return values[(slice(None),) * rank + to_slices(region[rank:])] if element.axes else values


def write_region(
    dataset: Id, element: Element, region: Region, chunks: Shape | None, values: HostArray
) -> None:
    """`region` holds all of an array datatype's axes."""
    for memory, stored in _spaces(dataset, region[: len(region) - len(element.axes)], chunks):
        dataset.write(memory, stored, values, element.outgoing)
