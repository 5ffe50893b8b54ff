"""Reading a virtual dataset: each region is filled from the mappings that touch it."""

import io
import math
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5s, h5z

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain, plan_grid
from tensorcli.core.dtypes import native
from tensorcli.core.errors import concerning
from tensorcli.core.nodes import Reference
from tensorcli.core.regions import Region, Shape, shape_of, size_of, to_slices, whole
from tensorcli.core.tensor import Source, Tensor
from tensorcli.formats.hdf5.library import Id, failing_as
from tensorcli.formats.hdf5.read.virtual.mappings import Mappings
from tensorcli.formats.hdf5.read.virtual.members import mapped_values, take
from tensorcli.formats.hdf5.read.virtual.selections import (
    Positions,
    Runs,
    Selection,
    as_array,
    as_index,
    flat_positions,
)
from tensorcli.formats.hdf5.transfer import read_region
from tensorcli.formats.hdf5.types.elements import Element
from tensorcli.formats.hdf5.types.objects import from_library

_USUAL_BLOCK = 1 << 19
# A source that gives a block fewer values than this costs more to reach than to read.
_SLIVER = 1 << 14


def fill_value(dataset: Id, element: Element) -> HostArray:
    """The fill value. h5py gives it for only some types, so it is read from an unwritten dataset."""
    creation = dataset.get_create_plist()
    if creation.get_nfilters():
        creation.remove_filter(h5z.FILTER_ALL)
    creation.set_layout(h5d.CONTIGUOUS)
    with h5py.File(io.BytesIO(), "w") as file:
        empty = h5d.create(file.id, b"fill", dataset.get_type().copy(), h5s.create(h5s.SCALAR), creation)
        value = read_region(empty, element, whole(element.axes), None)
    return from_library(value, element.dtype, lambda reference: Reference(None))


class _Piece(NamedTuple):
    place: Selection
    # For a place that is made of any boxes: its positions in the dataset's C order.
    runs: Runs | None
    values: Tensor

    def within(self, region: Region, shape: Shape) -> list[tuple[Positions, Positions]]:
        """On each axis: the places in the region that it fills, and where those are in `values`."""
        if self.runs is not None:
            return [self.runs.among(flat_positions(region, shape))]
        return [axis.among(span) for axis, span in zip(self.place.axes, region, strict=True)]


def _grain(shape: Shape, piece: _Piece) -> Grain:
    """The piece's own, as it lies in the dataset."""
    own, rank = piece.values.grain, len(piece.place.axes)
    chunks, phase = list(own.chunks), list(own.phase)
    for at, axis in enumerate(piece.place.axes):
        spread = round((axis.stop - axis.start) / axis.length) if min(chunks[at], axis.length) > 1 else 1
        chunks[at] = min(chunks[at], axis.length + phase[at]) * spread
        phase[at] = (phase[at] * spread - axis.start) % chunks[at]
    chunks[rank:] = shape[rank:]
    grain = Grain(tuple(range(len(shape))), tuple(chunks), tuple(phase))
    share = math.prod(map(min, plan_grid(shape, grain, _USUAL_BLOCK).block, piece.values.shape))
    if 4 * share > min(piece.values.size, 4 * _SLIVER):
        return grain
    # Blocks in C order would cross a great many sources, so they go through one source at a time.
    narrow = [at for at, axis in enumerate(piece.place.axes) if 2 * (axis.stop - axis.start) <= shape[at]]
    for at in narrow:
        chunks[at] = piece.place.axes[at].stop - piece.place.axes[at].start
        phase[at] = -piece.place.axes[at].start % chunks[at]
    return Grain((*narrow, *(at for at in grain.order if at not in narrow)), tuple(chunks), tuple(phase))


class VirtualSource(Source):
    """A virtual dataset. What no mapping covers is the fill value. Of overlapping mappings the later wins."""

    def __init__(self, label: str, mappings: Mappings, element: Element, fill: HostArray) -> None:
        super().__init__(mappings.shape + element.axes, native(element.dtype))
        self.label, self.fill, self.rank = label, fill, len(mappings.shape)
        self._pieces = [
            _Piece(
                each.place,
                None if each.place.boxes is None else each.place.flat_runs(mappings.shape),
                mapped_values(each, element),
            )
            for each in mappings.all
            if each.place.size
        ]
        bounds = [[(axis.start, axis.stop) for axis in piece.place.axes] for piece in self._pieces]
        self._bounds = np.array(bounds, np.int64).reshape(len(bounds), self.rank, 2)
        members = [each.member.values for each in mappings.all]
        self.path = next((member.path for member in members), None)
        self.decode_bytes = max((member.decode_bytes for member in members), default=0)
        self.element_bytes = max([self.element_bytes, *(member.element_bytes for member in members)])
        if regular := [piece for piece in self._pieces if piece.runs is None]:
            self.grain = _grain(self.shape, max(regular, key=lambda piece: piece.values.size))

    def _near(self, region: Region) -> list[_Piece]:
        first, last = ([span[end] for span in region[: self.rank]] for end in (0, -1))
        is_near = (self._bounds[..., 0] <= last) & (self._bounds[..., 1] > first)
        return [self._pieces[number] for number in np.flatnonzero(is_near.all(axis=1))]

    def is_unwritten(self, region: Region) -> bool:
        return not self.fill.ndim and not self._near(region)

    def load(self, region: Region) -> HostArray:
        if not size_of(region):
            return np.empty(shape_of(region), self.dtype)
        with concerning(self.label), failing_as("its data cannot be read"):
            values = self._load_elements(region[: self.rank])
        return (
            values[(slice(None),) * self.rank + to_slices(region[self.rank :])] if self.fill.ndim else values
        )

    def _load_elements(self, region: Region) -> HostArray:
        inner = self.fill.shape
        shape = shape_of(region) + inner
        parts: list[tuple[_Piece, list[Positions], list[Positions]]] = []
        for piece in reversed(self._near(region)):
            found = piece.within(region, self.shape[: self.rank])
            places, wanted = [each[0] for each in found], [*(each[1] for each in found), *whole(inner)]
            count = math.prod(map(len, places))
            if count == size_of(region) and not parts:
                return take(piece.values, wanted).reshape(shape)
            if count:
                parts.append((piece, places, wanted))
        out = np.empty(shape, self.dtype)
        out[...] = self.fill
        for piece, places, wanted in reversed(parts):
            target = out if piece.runs is None else out.reshape(-1, *inner)
            is_mesh = sum(not isinstance(each, range) for each in places) > 1
            index = np.ix_(*map(as_array, places)) if is_mesh else tuple(map(as_index, places))
            target[index] = take(piece.values, wanted)
        return out
