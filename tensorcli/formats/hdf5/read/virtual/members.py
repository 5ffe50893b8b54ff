"""What one mapping takes from its source, as a tensor of the shape and type of the place that it fills."""

import math
from collections.abc import Sequence

import numpy as np
from h5py import h5t

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import native
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, shape_of
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import View, reshaped, sliced
from tensorcli.formats.hdf5.read.virtual.mappings import Mapping, Member, require_rank
from tensorcli.formats.hdf5.read.virtual.selections import Positions, Runs, Selection, StridedBlocks
from tensorcli.formats.hdf5.types.elements import Element

# Reading this many values to use a few of them costs no more than another read.
_CHEAP_ELEMENTS = 1 << 14


def take(tensor: Tensor, wanted: Sequence[Positions]) -> HostArray:
    """The values at every combination of positions, read as boxes that are not mostly waste."""
    box = tuple(
        each if isinstance(each, range) else range(int(each[0]), int(each[-1]) + 1) for each in wanted
    )
    if math.prod(map(len, box)) > max(_CHEAP_ELEMENTS, 4 * math.prod(map(len, wanted))):
        axis = max(range(len(box)), key=lambda axis: len(box[axis]) / len(wanted[axis]))
        middle = len(wanted[axis]) // 2
        halves = (wanted[axis][:middle], wanted[axis][middle:])
        return np.concatenate([take(tensor, [*wanted[:axis], h, *wanted[axis + 1 :]]) for h in halves], axis)
    values: HostArray = tensor.read(box)
    for axis, positions in enumerate(wanted):
        if not isinstance(positions, range):
            values = values.take(positions - positions[0], axis)
    return values


def _short(member: Member, needed: Shape) -> TensorError:
    return TensorError(
        f"its virtual source {member.label} is shorter than its mapping: "
        f"it has the shape {member.shape}, and the mapping reaches {needed}",
        "Wait until it is all written, or read the part that is there with an index.",
    )


class _Picked(View):
    """Some positions on each axis. Those past the end are an error once they are read."""

    def __init__(self, base: Tensor, axes: Sequence[StridedBlocks | Runs], member: Member) -> None:
        self.axes = (*axes, *Selection.whole(base.shape[len(axes) :]).axes)
        chunks, phase = [], []
        for axis, size, offset in zip(self.axes, base.grain.chunks, base.grain.phase, strict=True):
            spread = (axis.stop - axis.start) / axis.length
            chunks.append(math.ceil(size / spread))
            phase.append(int((axis.start + offset) % size / spread))
        grain = Grain(base.grain.order, tuple(chunks), tuple(phase))
        super().__init__([base], tuple(axis.length for axis in self.axes), base.dtype, grain)
        self.if_short = _short(member, tuple(axis.stop for axis in axes))

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        wanted = [axis.at(span) for axis, span in zip(self.axes, region, strict=True)]
        if any(each[-1] >= length for each, length in zip(wanted, self.base.shape, strict=True)):
            raise TensorError(self.if_short.cause, self.if_short.hint)
        return take(self.base, wanted)


class _Converted(View):
    """Elements of another type, converted by the library's own rules."""

    def __init__(self, base: Tensor, old: Element, new: Element) -> None:
        super().__init__([base], base.shape, native(new.dtype), base.grain)
        self.old, self.new = old, new

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        old, new, shape = self.old, self.new, shape_of(region)
        size = math.prod(shape)
        room = np.zeros(size * max(old.dtype.itemsize, new.dtype.itemsize), np.uint8)
        np.ndarray(shape, old.dtype, room.data)[...] = self.base.read(region)
        background = np.zeros_like(room) if new.dtype.names or new.dtype.kind == "c" else None
        h5t.convert(old.incoming, new.incoming, size // math.prod(new.axes), room, background)
        return np.ndarray(shape, new.dtype, room.data).astype(self.dtype, copy=False)


def _with_type(values: Tensor, member: Member, new: Element) -> Tensor:
    old = member.element
    is_same = (native(old.dtype), old.name, old.labels) == (native(new.dtype), new.name, new.labels)
    if is_same and old.axes == new.axes:
        return values
    if (
        old.axes != new.axes
        or old.dtype.hasobject
        or new.dtype.hasobject
        or not set(new.dtype.names or ()) <= set(old.dtype.names or ())
        or h5t.find(old.incoming, new.incoming) is None
    ):
        raise TensorError(
            f"its virtual source {member.label} is {old.name}, which does not convert to {new.name}",
            "Restore that dataset.",
        )
    return _Converted(values, old, new)


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _with_shape(values: Tensor, shape: Shape) -> Tensor:
    if values.shape == shape or _squeezed(values.shape) != _squeezed(shape):
        return reshaped(values, shape)
    # Dropping and adding axes of length one keeps the source's chunks in view, which reshaping does not.
    squeezed = sliced(values, tuple(0 if length == 1 else range(length) for length in values.shape))
    return sliced(squeezed, tuple(None if length == 1 else range(length) for length in shape))


def _all_as_mapped(member: Member, place: Selection) -> Selection:
    """The source in the shape that "all" had when mapped. Only a change to its first axis can be undone."""
    shape = member.shape
    if math.prod(shape) != place.size:
        shape = (place.size // max(1, math.prod(shape[1:])), *shape[1:])
        if not member.shape or _squeezed(shape) != _squeezed(place.shape):
            raise TensorError(
                f"its virtual source {member.label} has the shape {member.shape}, "
                f"and its mapping needs {place.shape}",
                "Restore that dataset.",
            )
    return Selection.whole(shape)


def mapped_values(mapping: Mapping, element: Element) -> Tensor:
    """Its shape is that of the mapping's place, and then the axes of an array datatype."""
    place, member, taken = mapping
    taken = taken or _all_as_mapped(member, place)
    require_rank(member, taken)
    values: Tensor = member.values
    if taken.boxes is not None:
        needed = tuple(axis.stop for axis in taken.axes)
        if any(map(int.__gt__, needed, member.shape)):
            raise _short(member, needed)
        flat = reshaped(values, (math.prod(member.shape), *member.element.axes))
        values = _Picked(flat, [taken.flat_runs(member.shape)], member)
    elif taken != Selection.whole(member.shape):
        values = _Picked(values, taken.axes, member)
    return _with_type(_with_shape(values, place.shape + member.element.axes), member, element)
