"""Tensors made of other tensors. Each reads only the parts of its bases that a region needs."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Sequence
from copy import copy
from typing import Any, Protocol, Self

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import Grain, plan_c_order, plan_transfer, slab_elements
from tensorcli.core.dtypes import DType, is_float
from tensorcli.core.indexing import Selection, selected_spans, source_axes
from tensorcli.core.regions import (
    Region,
    Shape,
    flat_boxes,
    overlap,
    shape_of,
    shifted,
    size_of,
    to_slice,
    whole,
    with_axis,
)
from tensorcli.core.spans import halves, plan_spans
from tensorcli.core.tensor import Extent, Source, Tensor


class Kernel(Protocol):
    """A function on blocks. It takes the backend, the region being read, and one block of each base."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Array: ...


class View(Tensor):
    def __init__(self, bases: Sequence[Tensor], shape: Shape, dtype: DType, grain: Grain) -> None:
        super().__init__(shape, dtype, grain)
        self.bases = tuple(bases)
        self.computes = any(base.computes for base in bases)
        self.has_missing = any(base.has_missing for base in bases) and is_float(dtype)
        self.element_bytes = max(self.element_bytes, *(base.element_bytes for base in bases))

    @property
    def base(self) -> Tensor:
        return self.bases[0]

    def over(self, bases: Sequence[Tensor]) -> Self:
        """The same view over other bases, which must have the same shapes and types."""
        view = copy(self)
        view.bases = tuple(bases)
        return view

    def sources(self) -> list[Source]:
        return [source for part in parts_of(self) if not isinstance(part, View) for source in part.sources()]


def parts_of(tensor: Tensor) -> list[Tensor]:
    """The tensor and all that it is made of. Each comes once, however many views share it."""
    found: dict[Tensor, None] = {}
    pending = [tensor]
    while pending:
        if (part := pending.pop()) not in found:
            found[part] = None
            pending += reversed(part.bases) if isinstance(part, View) else ()
    return list(found)


def _join(backend: Backend, blocks: Sequence[Array], axis: int) -> Array:
    return blocks[0] if len(blocks) == 1 else backend.xp.concatenate(blocks, axis=axis)


class Sliced(View):
    def __init__(self, base: Tensor, selection: Selection) -> None:
        spans = selected_spans(selection)
        grain = base.grain.pick(source_axes(selection))
        chunks, phase = [], []
        for span, size, offset in zip(spans, grain.chunks, grain.phase, strict=True):
            into = (span.start + offset) % size
            chunks.append(-(-size // abs(span.step)))
            phase.append((into if span.step > 0 else size - 1 - into) // abs(span.step))
        super().__init__([base], shape_of(spans), base.dtype, Grain(grain.order, tuple(chunks), tuple(phase)))
        self.selection = selection

    def _base_spans(self, region: Region) -> list[range]:
        wanted = iter(region)
        spans = []
        for item in self.selection:
            if isinstance(item, int):
                spans.append(range(item, item + 1))
            elif item is None:
                next(wanted)
            else:
                spans.append(item[to_slice(next(wanted))])
        return spans

    def is_unwritten(self, region: Region) -> bool:
        return self.base.is_unwritten(tuple(s if s.step > 0 else s[::-1] for s in self._base_spans(region)))

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        spans = self._base_spans(region)
        block = self.base.read(tuple(span if span.step > 0 else span[::-1] for span in spans), backend)
        if any(span.step < 0 for span in spans):
            block = block[tuple(slice(None, None, 1 if span.step > 0 else -1) for span in spans)]
        return block.reshape(shape_of(region))

    def extents(self) -> list[Extent] | None:
        box = [item for item in self.selection if isinstance(item, range) and item.step == 1]
        found = self.base.extents() if len(box) == len(self.selection) else None
        if found is None:
            return None
        cropped = []
        for source, region, origin in found:
            placed = [range(at, at + len(span)) for at, span in zip(origin, region, strict=True)]
            kept = [overlap(span, edge.start, edge.stop) for span, edge in zip(placed, box, strict=True)]
            part = tuple(span[keep] for span, keep in zip(region, kept, strict=True))
            if size_of(part):
                corner = tuple(max(0, at - edge.start) for at, edge in zip(origin, box, strict=True))
                cropped.append(Extent(source, part, corner))
        return cropped


def sliced(base: Tensor, selection: Selection) -> Tensor:
    return base if selection == whole(base.shape) else Sliced(base, selection)


class Transposed(View):
    def __init__(self, base: Tensor, axes: Sequence[int]) -> None:
        super().__init__([base], tuple(base.shape[axis] for axis in axes), base.dtype, base.grain.pick(axes))
        self.axes = tuple(axes)

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        source = tuple(region[self.axes.index(axis)] for axis in range(self.ndim))
        return self.base.read(source, backend).transpose(self.axes)


def transposed(base: Tensor, axes: Sequence[int]) -> Tensor:
    return base if list(axes) == sorted(axes) else Transposed(base, axes)


class Gathered(View):
    """Any list of positions on one axis. Positions that lie close together are read in one piece."""

    _MOST_WITH_GAPS = 1 << 21

    def __init__(self, base: Tensor, axis: int, positions: HostArray) -> None:
        shape = (*base.shape[:axis], len(positions), *base.shape[axis + 1 :])
        super().__init__([base], shape, base.dtype, base.grain)
        self.axis, self.positions = axis, positions

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        wanted, places = np.unique(self.positions[to_slice(region[self.axis])], return_inverse=True)
        # A large region reads no gaps, which would multiply the memory that it takes.
        gap = max(1, self._MOST_WITH_GAPS // size_of(region))
        blocks = []
        for stretch in np.split(wanted, np.flatnonzero(np.diff(wanted) > gap) + 1):
            span = range(int(stretch[0]), int(stretch[-1]) + 1)
            block = self.base.read(with_axis(region, self.axis, span), backend)
            blocks.append(backend.xp.take(block, backend.upload(stretch - span.start), axis=self.axis))
        return backend.xp.take(_join(backend, blocks, self.axis), backend.upload(places), axis=self.axis)


def taken(base: Tensor, axis: int, pick: int | range | HostArray) -> Tensor:
    """Select on one axis: one position (which drops the axis), a range, or any list of positions."""
    if isinstance(pick, np.ndarray):
        return Gathered(base, axis, pick)
    everything = whole(base.shape)
    return sliced(base, (*everything[:axis], pick, *everything[axis + 1 :]))


class Reshaped(View):
    """The same elements in C order. It is cheap only where the base is cheap to read in that order."""

    def __init__(self, base: Tensor, shape: Shape) -> None:
        chunks = plan_c_order(shape, slab_elements(base.shape, base.grain)).block
        super().__init__([base], shape, base.dtype, Grain.of(len(shape), chunks))

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        spans = plan_spans(self.shape, region, gap=1 << 12)
        if len(spans.starts) * spans.length > max(1 << 20, 2 * size_of(region)):
            axis, *parts = halves(region)
            return _join(backend, [self.read(part, backend) for part in parts], axis)
        boxes = (
            box for start in spans.starts for box in flat_boxes(self.base.shape, start, start + spans.length)
        )
        flat = _join(backend, [self.base.read(box, backend).reshape(-1) for box in boxes], 0)
        if not spans.dense:
            xp = backend.xp
            positions = xp.arange(len(spans.starts)) * spans.length
            for count, step in zip(spans.shape, spans.strides, strict=True):
                positions = positions[..., None] + xp.arange(count) * step
            flat = flat[positions]
        return flat.reshape(shape_of(region))


def reshaped(base: Tensor, shape: Shape) -> Tensor:
    return base if shape == base.shape else Reshaped(base, shape)


class Joined(View):
    """Tensors of one dtype, end to end along `axis`."""

    def __init__(self, parts: Sequence[Tensor], axis: int) -> None:
        self.axis = axis
        self.edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
        largest = max(parts, key=lambda part: part.size)
        shape = (*largest.shape[:axis], self.edges[-1], *largest.shape[axis + 1 :])
        grain = largest.grain
        if len(parts) > 8 and axis in grain.order[1:]:
            # A block that crossed every part would read a sliver of each file.
            chunks = (*grain.chunks[:axis], max(1, largest.shape[axis]), *grain.chunks[axis + 1 :])
            grain = Grain((axis, *(other for other in grain.order if other != axis)), chunks, grain.phase)
        super().__init__(parts, shape, largest.dtype, grain)

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        span = region[self.axis]
        blocks = []
        for number in range(bisect_right(self.edges, span[0]) - 1, bisect_right(self.edges, span[-1])):
            low, high = self.edges[number : number + 2]
            if inside := span[overlap(span, low, high)]:
                blocks.append(
                    self.bases[number].read(with_axis(region, self.axis, shifted(inside, -low)), backend)
                )
        return _join(backend, blocks, self.axis)

    def extents(self) -> list[Extent] | None:
        joined = []
        for part, edge in zip(self.bases, self.edges, strict=False):
            found = part.extents()
            if found is None:
                return None
            for source, region, origin in found if part.size else ():
                moved = tuple(at + edge if axis == self.axis else at for axis, at in enumerate(origin))
                joined.append(Extent(source, region, moved))
        return joined


class Broadcast(View):
    """A tensor repeated along its axes of length one; it has as many axes as `shape`."""

    def __init__(self, base: Tensor, shape: Shape) -> None:
        super().__init__([base], shape, base.dtype, base.grain)

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        source = tuple(range(1) if n == 1 else span for n, span in zip(self.base.shape, region, strict=True))
        return backend.xp.broadcast_to(self.base.read(source, backend), shape_of(region))


class Stretched(Broadcast):
    """Each value of the base repeated over a block. The last block on an axis may be short."""

    def __init__(self, base: Tensor, shape: Shape, block: Shape) -> None:
        super().__init__(base, shape)
        self.block = block
        # Picking values out needs the backend's own indexing.
        self.computes = True

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        xp = backend.xp
        source = tuple(
            span if size == 1 else range(span[0] // size, span[-1] // size + 1)
            for span, size in zip(region, self.block, strict=True)
        )
        values = self.base.read(source, backend)
        for axis, (span, size) in enumerate(zip(region, self.block, strict=True)):
            if size > 1 and len(source[axis]) > 1:
                places = xp.arange(span.start, span.stop, span.step) // size - source[axis].start
                values = xp.take(values, places, axis=axis)
        return xp.broadcast_to(values, shape_of(region))


def with_leading_axes(base: Tensor, rank: int) -> Tensor:
    return sliced(base, (*[None] * (rank - base.ndim), *whole(base.shape)))


def broadcast(base: Tensor, shape: Shape) -> Tensor:
    return base if base.shape == shape else Broadcast(with_leading_axes(base, len(shape)), shape)


def shared_grain(tensors: Sequence[Tensor]) -> Grain:
    """A grain for reading tensors of one shape together."""
    if len(tensors) == 1:
        return tensors[0].grain
    grains = [tensor.grain for tensor in tensors if not isinstance(tensor, Broadcast)] or [tensors[0].grain]
    if len(set(grains)) == 1:
        return grains[0]
    grains.sort(key=lambda grain: -math.prod(grain.chunks))
    grid = plan_transfer(tensors[0].shape, tuple(grains), 1 << 16)
    return Grain(grid.order, grid.block, grid.phase)


class Mapped(View):
    """A picklable kernel applied, element by element, to tensors of one shape."""

    def __init__(self, kernel: Kernel, bases: Sequence[Tensor], dtype: DType) -> None:
        super().__init__(bases, bases[0].shape, dtype, shared_grain(bases))
        self.kernel = kernel
        self.computes = True

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        # Libraries turn 0-d results into scalars, so kernels always get an axis.
        shape = shape_of(region)
        blocks = [base.read(region, backend).reshape(shape or (1,)) for base in self.bases]
        return self.kernel(backend, region, *blocks).reshape(shape)


class Patched(View):
    """`base` with the region `place` replaced by `patch`."""

    def __init__(self, base: Tensor, place: Region, patch: Tensor) -> None:
        super().__init__([base, patch], base.shape, base.dtype, base.grain)
        self.place = place

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        """Read a region whose steps are all one."""
        parts = [overlap(span, edge.start, edge.stop) for span, edge in zip(self.place, region, strict=True)]
        wanted = tuple(range(part.start, part.stop) for part in parts)
        if not size_of(wanted):
            return self.base.read(region, backend)
        patch = self.bases[1].read(wanted, backend)
        if size_of(wanted) == size_of(region):
            return patch
        block = self.base.read(region, backend).copy()
        spans = zip(self.place, parts, region, strict=True)
        block[tuple(to_slice(shifted(span[part], -edge.start)) for span, part, edge in spans)] = patch
        return block
