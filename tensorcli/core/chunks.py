"""Which chunks a region touches, and which part of each."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tensorcli.core.regions import Index, Region, Shape, overlap, shifted


class ChunkPart(NamedTuple):
    """The part of a region that lies in one chunk."""

    # The chunk's first element.
    corner: Index
    # Where the part is in the region, and in the chunk.
    place: tuple[slice, ...]
    inside: Region


def _corners(span: range, size: int) -> range | list[int]:
    if span.step <= size:
        return range(span[0] // size * size, span[-1] + 1, size)
    return [at // size * size for at in span]


def count_chunks(region: Region, chunks: Shape) -> int:
    """How many chunks a region that is not empty touches."""
    return math.prod(
        min(len(span), span[-1] // size - span[0] // size + 1)
        for span, size in zip(region, chunks, strict=True)
    )


def chunk_parts(region: Region, chunks: Shape) -> Iterator[ChunkPart]:
    axes = []
    for span, size in zip(region, chunks, strict=True):
        places = ((corner, overlap(span, corner, corner + size)) for corner in _corners(span, size))
        axes.append([(corner, place, shifted(span[place], -corner)) for corner, place in places])
    for parts in itertools.product(*axes):
        yield ChunkPart(*zip(*parts, strict=True))


def clipped(corner: Index, chunks: Shape, shape: Shape) -> Shape:
    """The shape of the part of a chunk that lies within the dataset."""
    return tuple(min(size, length - at) for at, size, length in zip(corner, chunks, shape, strict=True))
