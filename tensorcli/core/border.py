"""Padding as tensors: a map of which cells are padding, the border alone, and a tensor with padding added."""

import math
from enum import IntEnum

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.geometry import Geometry
from tensorcli.core.regions import Region, Shape, c_strides, overlap, shape_of, whole, with_axis
from tensorcli.core.tensor import InMemory, Source, Tensor
from tensorcli.core.views import Joined, broadcast, reshaped, sliced


class Zone(IntEnum):
    VALID = 0
    INVALID = 1
    PADDING = 2


class ZoneMap(Source):
    """The `Zone` of each element of a buffer."""

    def __init__(self, shape: Shape, geometry: Geometry) -> None:
        super().__init__(shape, np.dtype(np.uint8))
        self.geometry = geometry

    def load(self, region: Region) -> HostArray:
        zones = np.full(shape_of(region), Zone.PADDING, self.dtype)
        inner, valid = self.geometry.box("no-padding", self.shape), self.geometry.box("valid", self.shape)
        for zone, box in ((Zone.INVALID, inner), (Zone.VALID, valid)):
            zones[
                tuple(overlap(span, edge.start, edge.stop) for span, edge in zip(region, box, strict=True))
            ] = zone
        return zones


class PositionMap(Source):
    """Each element's position in the C order of a buffer, so that a view of it tells where values lie."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, np.dtype(np.int64))

    def load(self, region: Region) -> HostArray:
        terms = (at * step for at, step in zip(np.ix_(*region), c_strides(self.shape), strict=True))
        return np.asarray(sum(terms), self.dtype)


def border(buffer: Tensor, geometry: Geometry) -> Tensor:
    """The padding alone, as a flat list in C order."""
    margins = geometry.margins(buffer.shape)

    def flat_from(part: Tensor, axis: int) -> Tensor:
        return reshaped(part, (*part.shape[:axis], math.prod(part.shape[axis:])))

    def ring(part: Tensor, axis: int) -> Tensor:
        """The padding of `axis` and the later ones, flattened into that axis."""
        if axis == part.ndim:
            return sliced(reshaped(part, (*part.shape, 1)), (*whole(part.shape), range(0)))
        span, (low, high) = range(part.shape[axis]), margins[axis]
        cuts = (span[:low], span[low : len(span) - high], span[len(span) - high :])
        before, middle, after = (sliced(part, with_axis(whole(part.shape), axis, cut)) for cut in cuts)
        return Joined([flat_from(side, axis) for side in (before, ring(middle, axis + 1), after)], axis)

    return ring(buffer, 0) if buffer.ndim else reshaped(sliced(reshaped(buffer, (1,)), (range(0),)), (0,))


def padded(tensor: Tensor, margins: list[tuple[int, int]], fill: HostArray) -> Tensor:
    """The tensor with so many elements of `fill` before and after, on each axis."""
    for axis, sides in enumerate(margins):
        if any(sides):
            before, after = (
                broadcast(InMemory(fill), (*tensor.shape[:axis], width, *tensor.shape[axis + 1 :]))
                for width in sides
            )
            tensor = Joined([before, tensor, after], axis)
    return tensor
