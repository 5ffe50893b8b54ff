"""The variable: what commands take and return."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from tensorcli.core.axes import AxisNames
from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import plan_grid
from tensorcli.core.dtypes import INT64
from tensorcli.core.geometry import Geometry
from tensorcli.core.nodes import Attrs
from tensorcli.core.regions import Index, Shape, c_strides, unravel, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import reshaped, sliced, taken, transposed, with_leading_axes
from tensorcli.engines.base import Engine
from tensorcli.kernels.encoding import PLAIN, Encoding
from tensorcli.ops.execute.staging import flattened
from tensorcli.ops.variables.conventions import Preserves, attrs_that_hold
from tensorcli.ops.variables.coordinates import Coordinate
from tensorcli.ops.variables.origin import Origin

Value = TypeVar("Value")
Pick = int | range | HostArray


class Lazy(Mapping[str, Value]):
    """A mapping that is made when it is first used. Most jobs never read attributes or coordinates."""

    def __init__(self, make: Callable[[], Mapping[str, Value]]) -> None:
        self._make = make

    @cached_property
    def _made(self) -> Mapping[str, Value]:
        return self._make()

    def __getitem__(self, key: str) -> Value:
        return self._made[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._made)

    def __len__(self) -> int:
        return len(self._made)


@dataclass(eq=False)
class Variable:
    """Lazy values with their axes, coordinates, attributes and encoding. It is immutable; see `replace`."""

    # The numbers that `encoding` turns into `values`. Only what moves or writes them needs these.
    stored: Tensor
    # An address, or words such as "sum of x.npy".
    label: str
    # The stored tensor that it is, or that it is computed from.
    origin: Origin
    # A name or None for each axis.
    dims: AxisNames
    encoding: Encoding = PLAIN
    # Without those that state the encoding.
    attrs: Attrs = field(default_factory=dict)
    # An axis's coordinate goes by the name of the axis, and the others by their own.
    coordinates: Mapping[str, "Variable"] = field(default_factory=dict)
    geometry: Geometry = field(default_factory=Geometry)
    # For each axis, the matching axis of the origin's buffer, or None if it is new or reversed.
    origin_axes: tuple[int | None, ...] = ()
    # Maps an index here to the index of the same value in the origin. None if no value has moved.
    unmove: Callable[[Index], Index] | None = None
    is_computed: bool = False
    # The input's axes that it was computed along. Their coordinates no longer apply.
    along: frozenset[str] = frozenset()
    # For a line of K values: the index of each in the input, as K rows of int64.
    places: Tensor | None = None
    # Where it, or `places`, holds indexes along its last axis: the input, and the axis of each.
    indexes: "tuple[Variable, Sequence[int]] | None" = None

    def replace(self, **changes: Any) -> "Variable":
        # Several times as quick as dataclasses.replace, which counts among thousands of small tensors.
        changed = object.__new__(Variable)
        state = changed.__dict__ = self.__dict__ | changes
        state.pop("_values", None)
        state.pop("line", None)
        return changed

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    @property
    def values(self) -> Tensor:
        """The real values."""
        return self.stored if self.encoding is PLAIN else self._values

    @cached_property
    def _values(self) -> Tensor:
        """The real values. Times in int64 need all their digits, so they become floats only if one is
        missing.
        """
        stored, (_, mask, affine, *_) = self.stored, self.encoding
        if mask and not affine and stored.dtype == INT64 and self.origin.times:
            blocks = map(stored.read, plan_grid(stored.shape, stored.grain, 1 << 16))
            if all(map(mask.spares, blocks)):
                return stored
        return self.encoding.decode(stored)

    def holding(self, values: Tensor) -> "Variable":
        """This variable with other real values in the same places."""
        return self.replace(stored=values, encoding=PLAIN)

    def decoded(self) -> "Variable":
        return self if self.encoding is PLAIN else self.holding(self.values)

    @cached_property
    def line(self) -> Coordinate:
        """The values as a coordinate's, in C order."""
        values, origin = self.values, self.origin
        if values.dtype == "S1" and origin.buffer.ndim > 1:
            values = with_leading_axes(values, max(2, values.ndim))
        else:
            values = reshaped(values, (values.size,))
        line = Coordinate(values, origin.node.address, origin.times, origin.is_longitude)
        line.is_latitude = origin.is_latitude
        return line

    def coordinate(self, dim: str | None) -> Coordinate | None:
        """The coordinate of an axis, even of one that was cut to a single position and dropped."""
        found = self.coordinates.get(dim or "")
        is_along = found is not None and found.dims[:1] == (dim,) if dim in self.dims else True
        return found.line if found and is_along and (found.line.is_number or found.line.is_text) else None

    @property
    def has_new_labels(self) -> bool:
        """Whether it has an axis of groups, which cannot be understood without its coordinate."""
        new = {*self.dims} - {None, *self.origin.stored_names} if self.is_computed else ()
        return any(dim in self.coordinates and self.coordinates[dim].is_computed for dim in new if dim)

    def coordinates_off(self, dims: Set[str | None]) -> Mapping[str, "Variable"]:
        """The coordinates that do not lie along these axes, or that were computed anew for them."""
        if not any(dims):
            return self.coordinates
        return Lazy(
            lambda: {
                name: each
                for name, each in self.coordinates.items()
                if each.is_computed or dims.isdisjoint(each.dims)
            }
        )

    def moved(
        self, stored: Tensor, axes: Sequence[int | None], unmove: Callable[[Index], Index]
    ) -> "Variable":
        """This variable with its values rearranged.

        `axes` gives the old axis of each new one, if it has one.
        """
        keeps_last = axes[-1:] in ([self.stored.ndim - 1], (self.stored.ndim - 1,))
        channels = self.geometry.channels if keeps_last and stored.shape[-1] == self.shape[-1] else None
        earlier = self.unmove
        return self.replace(
            stored=stored,
            dims=tuple(None if axis is None else self.dims[axis] for axis in axes),
            origin_axes=tuple(None if axis is None else self.origin_axes[axis] for axis in axes),
            geometry=Geometry(channels=channels),
            unmove=unmove if earlier is None else lambda index: earlier(unmove(index)),
        )

    def arranged(self, axes: Sequence[int | None]) -> "Variable":
        """With its axes in this order, and a new one of length 1 for each None."""
        order = [axis for axis in axes if axis is not None]
        if list(axes) == list(range(self.stored.ndim)):
            return self
        spans = tuple(None if axis is None else range(self.shape[axis]) for axis in axes)
        stored = sliced(transposed(self.stored, order), spans)
        return self.moved(stored, axes, lambda index: tuple(index[axes.index(at)] for at in sorted(order)))

    def reshaped(self, engine: Engine, shape: Shape) -> "Variable":
        """This variable in another shape. It may copy the values to scratch now."""

        def unmove(index: Index) -> Index:
            return unravel(
                sum(at * step for at, step in zip(index, c_strides(shape), strict=True)), self.shape
            )

        channels = self.geometry.channels if shape[-1:] == self.shape[-1:] else None
        moved = self.moved(flattened(engine, self.stored, shape), [None] * len(shape), unmove)
        return moved.replace(
            geometry=Geometry(channels=channels), coordinates=self.coordinates_off({*self.dims})
        )

    def _taken_along(self, axis: int, pick: Pick) -> "Variable":
        def unmove(index: Index) -> Index:
            if isinstance(pick, int):
                return (*index[:axis], pick, *index[axis:])
            return (*index[:axis], int(pick[index[axis]]), *index[axis + 1 :])

        axes = [at for at in range(self.stored.ndim) if at != axis or not isinstance(pick, int)]
        moved = self.moved(taken(self.stored, axis, pick), axes, unmove)
        if not (isinstance(pick, int) or (isinstance(pick, range) and pick.step > 0)):
            moved.origin_axes = (*moved.origin_axes[:axis], None, *moved.origin_axes[axis + 1 :])
        return moved

    def taken(self, picks: Mapping[str, Pick]) -> "Variable":
        """Select these positions on the axes that it has, in its values and in its coordinates."""
        result = self
        for axis, span in reversed(list(enumerate(whole(self.shape)))):
            pick = picks.get(self.dims[axis] or "", span)
            if not (isinstance(pick, range) and pick == span):
                result = result._taken_along(axis, pick)
        if result is not self:
            result.coordinates = Lazy(
                lambda: {key: each.taken(picks) for key, each in self.coordinates.items()}
            )
        return result

    def derived(
        self,
        values: Tensor,
        label: str,
        dims: AxisNames = (),
        preserves: Preserves = Preserves.NONE,
        along: frozenset[str] = frozenset(),
        method: str | None = None,
    ) -> "Variable":
        """A result that is computed from this variable. The coordinates of the axes `along` are dropped."""

        def attrs() -> Attrs:
            # An amount means nothing on a scale whose zero is arbitrary, and codes are in no units.
            are_codes = self.origin.description.stored and self.origin.encoding.affine is not None
            is_void = are_codes or (preserves == Preserves.UNITS and self.origin.times is not None)
            return attrs_that_hold(self.attrs, Preserves.NONE if is_void else preserves, along, method)

        dims, known = dims or (None,) * values.ndim, self.origin.stored_names
        return Variable(
            values,
            label,
            self.origin,
            dims,
            attrs=Lazy(attrs),
            coordinates=self.coordinates_off(along),
            origin_axes=tuple(
                known.index(name) if name and name in known and name not in along else None for name in dims
            ),
            is_computed=True,
            along=along,
        )
