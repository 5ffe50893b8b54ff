"""Dimension scales, which are attributes that point both ways, and netCDF-4's additions to them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5ds, h5g, h5r

from tensorcli.core.backend import HostArray
from tensorcli.core.regions import Shape
from tensorcli.core.sink import TensorSpec
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, to_bytes, to_text
from tensorcli.formats.hdf5.read.dimensions import LABELS, NETCDF_ID, NETCDF_IDS, SCALES, USERS
from tensorcli.formats.hdf5.read.nodes import Hdf5Tensor
from tensorcli.formats.hdf5.types.objects import Identity
from tensorcli.formats.hdf5.write.attributes import remove_attribute
from tensorcli.formats.hdf5.write.metadata import note_names
from tensorcli.formats.hdf5.write.plan import hdf5_origin, origin_axes

_ALL = frozenset({SCALES, USERS, LABELS, NETCDF_ID, NETCDF_IDS, "CLASS"})
SCALE_LISTS = frozenset({SCALES, USERS})


class _Copy:
    """A dataset that takes part, and what becomes of it."""

    def __init__(self, spec: TensorSpec, origin: Hdf5Tensor) -> None:
        self.name = spec.name
        self.old_shape: Shape = origin.shape or ()
        self.shape = self.old_shape if spec.shape is None else spec.shape
        self.axes = origin_axes(spec)
        self.keeps_axes = self.axes == tuple(range(len(self.old_shape)))
        self.attrs = origin.some_attrs(_ALL.intersection(spec.attrs))
        kind = self.attrs.get("CLASS")
        self.is_scale = isinstance(kind, bytes) and kind == b"DIMENSION_SCALE"

    def array(self, key: str) -> HostArray | None:
        value = self.attrs.get(key)
        return value if isinstance(value, np.ndarray) and value.ndim == 1 else None


class DimensionScales:
    """Works out which scales still fit their datasets, before anything is written."""

    def __init__(self, specs: Sequence[TensorSpec], *, is_new_file: bool) -> None:
        # By tensor and attribute: the value in place of the origin's, or None to leave it out.
        self.changes: dict[str, dict[str, HostArray | None]] = defaultdict(dict)
        self._copies = {
            origin.identity: _Copy(spec, origin)
            for spec in specs
            if (origin := hdf5_origin(spec)) and not _ALL.isdisjoint(spec.attrs)
        }
        for spec in specs:
            if hdf5_origin(spec) is None and not _ALL.isdisjoint(spec.attrs):
                # Without the lists, which no other format holds, netCDF would take the wrong dimensions.
                was_scale = str(spec.attrs.get("CLASS")) == "DIMENSION_SCALE"
                stale = (NETCDF_ID, NETCDF_IDS, *(("CLASS", "NAME") if was_scale else ()))
                self.changes[spec.name] = dict.fromkeys(stale)
        # The new axis, by the dataset, its old axis, and the scale.
        self._attached: dict[tuple[Identity, int, Identity], int] = {}
        lost = [copy.name for identity, copy in self._copies.items() if not self._attach(identity, copy)]
        ids = {
            int(number)
            for copy in self._copies.values()
            if is_new_file and copy.is_scale and copy.keeps_axes
            for number in np.ravel(copy.attrs.get(NETCDF_ID, ()))
        }
        for identity, copy in self._copies.items():
            self._list_users(identity, copy)
            self._drop_stale(copy, ids if copy.name not in lost else set())
        note_names("dimension scales that are not copied, or no longer fit, are dropped from", lost)

    def _fits(self, reference: Any, copy: _Copy, old_axis: int, axis: int) -> bool:
        scale = self._copies.get(getattr(reference, "identity", ("", 0)))
        if scale is None or not scale.keeps_axes:
            return False
        # An unlimited netCDF dimension need not be as long as its variables.
        return scale.shape[:1] == (copy.shape[axis],) or scale.old_shape[:1] != (copy.old_shape[old_axis],)

    def _attach(self, identity: Identity, copy: _Copy) -> bool:
        """Whether the dataset keeps all its scales."""
        old = copy.array(SCALES)
        if old is None or not all(isinstance(scales, np.ndarray) for scales in old):
            return True
        if len(old) > len(copy.old_shape) or not len(old):
            return True
        # An array datatype's axes have no scales.
        axes = copy.axes[: len(old)] if copy.shape == copy.old_shape and copy.keeps_axes else copy.axes
        new, attached = np.empty(len(axes), old.dtype), {}
        for axis, old_axis in enumerate(axes):
            new[axis] = old[0][:0]
            if old_axis is not None and old_axis < len(old):
                new[axis] = old[old_axis][
                    [self._fits(scale, copy, old_axis, axis) for scale in old[old_axis]]
                ]
                attached.update({(identity, old_axis, scale.identity): axis for scale in new[axis]})
        # netCDF cannot open a variable that has scales on only some of its axes.
        if not {NETCDF_ID, NETCDF_IDS}.isdisjoint(copy.attrs) and not all(map(len, new)):
            attached = {}
        self._attached.update(attached)
        is_whole = len(attached) == sum(map(len, old))
        self.changes[copy.name][SCALES] = new if attached or (is_whole and len(new)) else None
        return is_whole

    def _list_users(self, identity: Identity, copy: _Copy) -> None:
        users = copy.array(USERS)
        if users is None or len(fields := users.dtype.names or ()) != 2:
            return
        keys = [(getattr(user, "identity", ("", 0)), int(axis), identity) for user, axis in users]
        kept = users[[key in self._attached for key in keys]]
        kept[fields[1]] = [self._attached[key] for key in keys if key in self._attached]
        self.changes[copy.name][USERS] = kept if len(kept) else None

    def _drop_stale(self, copy: _Copy, ids: set[int]) -> None:
        changes = self.changes[copy.name]
        if (labels := copy.array(LABELS)) is not None and not copy.keeps_axes:
            moved = ["" if axis is None or axis >= len(labels) else labels[axis] for axis in copy.axes]
            changes[LABELS] = np.array(moved, labels.dtype) if any(moved) else None
        if copy.is_scale and not copy.keeps_axes:
            changes.update(CLASS=None, NAME=None)
        for key in (NETCDF_ID, NETCDF_IDS):
            if key in copy.attrs and not (
                copy.keeps_axes and ids.issuperset(np.ravel(copy.attrs[key]).tolist())
            ):
                changes[key] = None


def _detach_all(dataset: Any) -> None:
    for axis, scales in enumerate(dataset.attrs.get(SCALES, ())):
        for scale in scales:
            h5ds.detach_scale(dataset.id, h5r.dereference(scale, dataset.id), axis)


class Replacement:
    """A dataset that is being replaced. If it is a scale, the new one is attached to the same datasets."""

    def __init__(self, item: Id, name: str) -> None:
        self._name = name
        self._users: list[tuple[str, int]] = []
        if not isinstance(item, h5d.DatasetID) or h5g.get_objinfo(item).nlink > 1:
            return
        dataset = h5py.Dataset(item)
        # Lists that are damaged already must not stop the replacement.
        with suppress(*LIBRARY_ERRORS):
            self._shape, self._netcdf_id = dataset.shape, dataset.attrs.get(NETCDF_ID)
            title = dataset.attrs.get("NAME", b"")
            self._title = to_bytes(title) if isinstance(title, str) else bytes(title)
            _detach_all(dataset)
            for reference, axis in dataset.attrs.get(USERS, ()):
                h5ds.detach_scale(user := h5r.dereference(reference, item), item, axis)
                self._users.append((to_text(h5r.get_name(reference, user)).lstrip("/"), int(axis)))

    def hand_over(self, file: Id, rewritten: Collection[str]) -> None:
        users = [(name, axis) for name, axis in self._users if name not in rewritten]
        if not users:
            return
        root = h5py.File(file)
        scale = root.get(to_bytes(self._name))
        if isinstance(scale, h5py.Dataset) and scale.shape == self._shape and SCALES not in scale.attrs:
            # With this title, netCDF would take it for a dimension that has no values.
            is_bare = self._title.startswith(b"This is a netCDF dimension but not")
            h5ds.set_scale(scale.id, to_bytes(self._name) if is_bare else self._title)
            if self._netcdf_id is not None:
                scale.attrs[NETCDF_ID] = self._netcdf_id
            for name, axis in users:
                h5ds.attach_scale(root[to_bytes(name)].id, scale.id, axis)
            return
        for name, _ in users if self._netcdf_id is not None else ():
            # netCDF cannot open a variable that has scales on only some of its axes.
            _detach_all(user := root[to_bytes(name)])
            remove_attribute(user.id, NETCDF_IDS)
        note_names(f"{self._name} no longer fits as a dimension scale of", [name for name, _ in users])
