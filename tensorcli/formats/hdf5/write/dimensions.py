"""Storing named axes as netCDF-4's dimensions: a scale for each, attached to every tensor that has it."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import h5py
import numpy as np
from h5py import h5a, h5d, h5ds, h5p, h5s, h5t

from tensorcli.core.address import ancestors, join_name
from tensorcli.core.axes import NOT_A_COORDINATE, without_scale_attrs
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Node
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, Spec, TensorSpec
from tensorcli.formats.base import tensor_specs
from tensorcli.formats.hdf5.library import Id, to_bytes
from tensorcli.formats.hdf5.read.dimensions import LABELS, NETCDF_ID, NETCDF_IDS, PLACEHOLDER_TITLE, SCALES
from tensorcli.formats.hdf5.read.nodes import Hdf5Group, Hdf5Tensor
from tensorcli.formats.hdf5.write.attributes import write_value
from tensorcli.formats.hdf5.write.draft import Hdf5Draft, track_attribute_order
from tensorcli.formats.hdf5.write.netcdf_types import Described, in_netcdf_type, with_netcdf_attrs
from tensorcli.formats.hdf5.write.plan import hdf5_origin

AnySpec = TypeVar("AnySpec", bound=Spec)


@dataclass(eq=False)
class _Dimension:
    # The name of its scale in the file.
    name: str
    length: int
    is_unlimited: bool = False
    # Whether it is in the file already, and so cannot change.
    is_old: bool = False
    # Whether its scale has to be made, since no coordinate is that.
    needs_placeholder: bool = False


def _scopes(name: str) -> list[str]:
    """The groups whose dimensions a tensor of this name can have, the innermost first."""
    return list(dict.fromkeys([*reversed(ancestors(name)), ""]))


def _is_coordinate(spec: TensorSpec) -> bool:
    return (spec.facts.axis_names or [None])[0] == spec.name.rpartition("/")[2]


def _carries_scales(spec: TensorSpec) -> bool:
    """Whether its scales are copied as they are. Plain HDF5 allows many on an axis, with any names."""
    return hdf5_origin(spec) is not None and (SCALES in spec.attrs or "CLASS" in spec.attrs)


def _make_placeholder(draft: Hdf5Draft, dimension: _Dimension) -> None:
    creation = track_attribute_order(h5p.create(h5p.DATASET_CREATE))
    if dimension.is_unlimited:
        creation.set_chunk((1024,))
    space = h5s.create_simple((dimension.length,), (h5s.UNLIMITED,) if dimension.is_unlimited else None)
    scale = h5d.create(*draft.paths.place(dimension.name), h5t.IEEE_F32BE, space, creation)
    h5ds.set_scale(scale, f"{PLACEHOLDER_TITLE}{dimension.length:10d}".encode())


def _next_number(draft: Hdf5Draft) -> int:
    numbers = [-1]

    def record(name: str, item: Any) -> None:
        numbers.extend(np.ravel(item.attrs.get(NETCDF_ID, ())).tolist())

    h5py.File(draft.handle).visititems(record)
    return int(max(numbers)) + 1


class Dimensions:
    """Decides, before anything is written, which dimension each axis is.

    In a `.nc` file every axis becomes a dimension. Elsewhere only those of a data set do, and any other
    tensor has its names as labels.
    """

    def __init__(self, specs: Sequence[Spec], existing: Container | None, *, is_netcdf: bool) -> None:
        self._existing, self._is_netcdf = existing, is_netcdf
        root = self._old("")
        self._shares_all = is_netcdf or (isinstance(root, Hdf5Group) and root.is_in_netcdf)
        self._tensors = {spec.name: self._prepared(spec) for spec in tensor_specs(specs)}
        self._groups = {spec.name: spec for spec in specs if isinstance(spec, GroupSpec)}
        self._taken = {name for spec in specs for name in (spec.name, *ancestors(spec.name))}
        self._dimensions: dict[str, _Dimension] = {}
        # By a group and an axis's name: the dimension that the tensors of that group mean by it.
        self._in_scope: dict[str, _Dimension] = {}
        self._bound: dict[str, list[_Dimension]] = {}
        self._displaced: set[str] = set()
        self._bind_all()
        self._suited = {name: self._final_tensor(spec) for name, spec in self._tensors.items()}

    def _old(self, name: str) -> Node | None:
        with suppress(TensorError):
            return None if self._existing is None else self._existing.find(name)
        return None

    def _prepared(self, spec: TensorSpec) -> TensorSpec:
        if not self._is_netcdf or spec.shape is None:
            return spec
        old, facts = self._old(spec.name), spec.facts
        if not facts.axis_names and isinstance(old, Hdf5Tensor) and old.shape == spec.shape:
            facts = facts._replace(axis_names=old.axis_names())
        spec = spec._replace(facts=facts, attrs=without_scale_attrs(spec.attrs), is_variable=True)
        # What is added to a file keeps its type, as any tensor in HDF5 does.
        spec = in_netcdf_type(spec) if self._existing is None else spec
        names, last = spec.facts.axis_names or [None] * len(spec.shape or ()), spec.name.rpartition("/")[2]
        complete = tuple(name or f"{last}_dim{axis}" for axis, name in enumerate(names))
        return spec._replace(facts=spec.facts._replace(axis_names=complete or None))

    def _bind_all(self) -> None:
        named = [spec for spec in self._tensors.values() if spec.shape and all(spec.facts.axis_names or [0])]
        sharing = [spec for spec in named if spec.is_variable or self._shares_all]
        for spec in filter(_is_coordinate, sharing):
            assert spec.shape is not None
            self._dimensions[spec.name] = _Dimension(spec.name, spec.shape[0])
        for spec in sharing:
            if not _carries_scales(spec):
                self._bind(spec)
        for group in self._groups.values() if self._bound or self._is_netcdf else ():
            for last, length, is_unlimited in group.dimensions:
                if (name := join_name(group.name, last)) not in self._dimensions and self._is_free(name):
                    self._dimensions[name] = _Dimension(name, length, is_unlimited, needs_placeholder=True)

    def _is_free(self, name: str) -> bool:
        return name not in self._taken and self._old(name) is None

    def _at(self, name: str) -> _Dimension | None:
        if name not in self._dimensions and name not in self._tensors:
            old, last = self._old(name), name.rpartition("/")[2]
            if isinstance(old, Hdf5Tensor) and old.shape and name in old.attached_coordinates().get(last, ()):
                self._dimensions[name] = _Dimension(name, old.shape[0], 0 in old.unlimited_axes, is_old=True)
        return self._dimensions.get(name)

    def _declares(self, group: str, axis: str) -> bool:
        return group in self._groups and any(each.name == axis for each in self._groups[group].dimensions)

    def _dimension(self, tensor: str, axis: str, length: int) -> _Dimension | None:
        """Find or make the dimension of this name for a tensor. None if one exists and does not fit."""
        scopes = _scopes(tensor)
        if seen := self._in_scope.get(join_name(scopes[0], axis)):
            return seen if seen.length == length else None
        home = next(
            (scope for scope in scopes if self._at(join_name(scope, axis)) or self._declares(scope, axis)),
            scopes[0],
        )
        found = self._at(name := join_name(home, axis))
        if found is not None and found.length != length:
            found = self._at(name := join_name(scopes[0], axis))
        if found is None and (self._is_free(name) or (self._is_netcdf and name in self._tensors)):
            self._displaced.add(name)
            found = self._dimensions[name] = _Dimension(name, length, needs_placeholder=True)
        if found is None or found.length != length:
            return None
        return self._in_scope.setdefault(join_name(scopes[0], axis), found)

    def _stand_ins(self, axis: str) -> Iterator[str]:
        return (f"{axis}_{number}" for number in (itertools.count(2) if self._is_netcdf else ()))

    def _bind(self, spec: TensorSpec) -> None:
        assert spec.shape is not None and spec.facts.axis_names is not None
        found = []
        for name, length in zip(spec.facts.axis_names, spec.shape, strict=True):
            axis = str(name).replace("/", "_")
            tried = (
                self._dimension(spec.name, each, length)
                for each in itertools.chain([axis], self._stand_ins(axis))
            )
            if (dimension := next(filter(None, tried), None)) is None:
                note(f"the axis {axis} does not fit the dimension of that name, so it is only a label")
                return
            if (last := dimension.name.rpartition("/")[2]) != axis:
                note(f"the file has another {axis}, so the axis of length {length} is called {last}")
            found.append(dimension)
        self._bound[spec.name] = found
        for at, dimension in enumerate(found):
            # netCDF has no fixed dimension of length 0.
            if not dimension.is_old and (at in spec.facts.unlimited_axes or not dimension.length):
                dimension.is_unlimited = True

    def _with_attrs_converted(self, spec: Described) -> Described:
        if self._is_netcdf or (self._bound and not isinstance(spec.origin, Hdf5Group | Hdf5Tensor)):
            return with_netcdf_attrs(spec, text_as_characters=self._is_netcdf)
        return spec

    def suited(self, spec: AnySpec) -> AnySpec:
        """The spec of one of the given tensors, adjusted for how it must be stored."""
        suited: Any = spec
        if isinstance(spec, TensorSpec):
            suited = self._suited[spec.name]
        elif isinstance(spec, GroupSpec):
            attrs = without_scale_attrs(spec.attrs) if self._is_netcdf else spec.attrs
            suited = self._with_attrs_converted(spec._replace(attrs=attrs))
        return cast(AnySpec, suited)

    def _final_tensor(self, spec: TensorSpec) -> TensorSpec:
        dimensions = self._bound.get(spec.name)
        if dimensions is not None:
            unlimited = tuple(at for at, dimension in enumerate(dimensions) if dimension.is_unlimited)
            spec = spec._replace(
                facts=spec.facts._replace(unlimited_axes=unlimited),
                verbatim=spec.verbatim and unlimited == spec.facts.unlimited_axes,
            )
            if spec.dtype == np.dtype(bool):
                # h5py's booleans are an enum, which xarray reads as integers unless it is told.
                spec = spec._replace(attrs={**spec.attrs, "dtype": "bool"})
        spec = spec._replace(name=self._stored_name(spec.name), is_variable=bool(dimensions))
        return self._with_attrs_converted(spec)

    def _stored_name(self, name: str) -> str:
        group, _, last = name.rpartition("/")
        return join_name(group, NOT_A_COORDINATE + last) if name in self._displaced else name

    def _in_order(self) -> list[_Dimension]:
        """The dimensions in order. Declared ones keep theirs, since netCDF's programs list them so."""
        declared = (
            join_name(group.name, each.name) for group in self._groups.values() for each in group.dimensions
        )
        used = {dimension.name for dimensions in self._bound.values() for dimension in dimensions}
        found = filter(None, map(self._dimensions.get, dict.fromkeys([*declared, *self._dimensions])))
        return [dimension for dimension in found if dimension.name in used or dimension.needs_placeholder]

    def _number(self, draft: Hdf5Draft) -> dict[str, int]:
        """Make each dimension's scale, and give the number that netCDF knows it by."""
        numbers, dimensions = {}, self._in_order()
        with draft.writing():
            unused = itertools.count(_next_number(draft) if dimensions else 0)
        for dimension in dimensions:
            with draft.writing(dimension.name):
                if dimension.needs_placeholder:
                    _make_placeholder(draft, dimension)
                scale = draft.paths.open(dimension.name)
                if not h5ds.is_scale(scale):
                    h5ds.set_scale(scale, to_bytes(dimension.name.rpartition("/")[2]))
                if not h5a.exists(scale, NETCDF_ID.encode()):
                    write_value(scale, NETCDF_ID, np.int32(next(unused)))
                numbers[dimension.name] = int(np.ravel(h5py.Dataset(scale).attrs[NETCDF_ID])[0])
        return numbers

    def _label(self, dataset: Id, spec: TensorSpec) -> None:
        is_stated = any(h5a.exists(dataset, key.encode()) for key in (SCALES, LABELS))
        if not (is_stated or h5ds.is_scale(dataset)):
            for axis, name in enumerate((spec.facts.axis_names or ())[: dataset.rank]):
                if name:
                    h5ds.set_label(dataset, axis, to_bytes(name))

    def write(self, draft: Hdf5Draft) -> None:
        """Write the dimensions. Call this once every tensor is in the file."""
        numbers = self._number(draft)
        for name, spec in self._tensors.items():
            if not spec.facts.axis_names:
                continue
            with draft.writing(name):
                dataset = draft.paths.open(self._stored_name(name))
                if (dimensions := self._bound.get(name)) is None:
                    self._label(dataset, spec)
                    continue
                write_value(dataset, NETCDF_IDS, np.array([numbers[each.name] for each in dimensions], "i4"))
                for axis, dimension in enumerate(() if _is_coordinate(spec) else dimensions):
                    h5ds.attach_scale(dataset, draft.paths.open(dimension.name), axis)
        if self._existing is None and (self._is_netcdf or self._bound):
            with draft.writing():
                properties = f"version=2,hdf5={h5py.version.hdf5_version}"
                write_value(draft.paths.open(""), "_NCProperties", properties.encode())
