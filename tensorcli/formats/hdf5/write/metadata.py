"""Copying everything but the values: attributes, comments, committed datatypes and references."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from h5py import h5a, h5o, h5r, h5s

from tensorcli.core.backend import HostArray
from tensorcli.core.nodes import Attrs, Node, Reference
from tensorcli.core.notes import note
from tensorcli.formats.hdf5.library import Id, address_of, to_bytes, to_path
from tensorcli.formats.hdf5.read.attributes import read_array
from tensorcli.formats.hdf5.read.nodes import Hdf5Object
from tensorcli.formats.hdf5.types.elements import describe
from tensorcli.formats.hdf5.types.objects import Identity, Relink, StoredReference
from tensorcli.formats.hdf5.write.attributes import copy_attribute, write_array, write_value
from tensorcli.formats.hdf5.write.draft import Hdf5Draft


def note_names(text: str, names: Sequence[str]) -> None:
    if names:
        note(f"{text}: {', '.join(names[:4])}" + (f" and {len(names) - 4} more" if len(names) > 4 else ""))


class MetadataCopier:
    def __init__(self, draft: Hdf5Draft, own_path: str | None) -> None:
        self.draft = draft
        # The file that the draft is a copy of: its objects are where they were, unless replaced.
        self._own_path = own_path
        # The new names of the objects that are copied, and those whose shape has changed.
        self.names: dict[Identity, str] = {}
        self.reshaped: set[Identity] = set()
        self._postponed: list[Callable[[Relink], None]] = []
        # The targets of references that become null: in attributes, and in values.
        self._dropped: dict[str, None] = {}
        self.dropped_values: dict[str, None] = {}
        self._unreadable: dict[str, None] = {}
        self._as_text: dict[str, None] = {}

    def postpone(self, step: Callable[[Relink], None]) -> None:
        self._postponed.append(step)

    def _open(self, name: str) -> Id:
        return self.draft.paths.open(name)

    def datatype(self, stored: Id, origin: Hdf5Object) -> Id:
        """The type for the new file: the copy of a committed one, where that was made."""
        if not stored.committed():
            return stored
        name = self.names.get((origin.identity[0], address_of(stored)))
        return stored.copy() if name is None else self._open(name)

    def commit_datatype(self, name: str, origin: Hdf5Object, links: Id) -> None:
        if first := self.names.get(origin.identity):
            self.draft.handle.links.create_hard(to_path(name), self.draft.handle, to_path(first), links)
            return
        origin.item().copy().commit(self.draft.handle, to_path(name), links)
        self.names[origin.identity] = name
        self.postpone(lambda relink: self.describe(name, dict.fromkeys(origin.attribute_names), origin, {}))

    def describe(
        self,
        name: str,
        attrs: Attrs,
        origin: Node | None,
        changes: Mapping[str, HostArray | None],
        own: frozenset[str] = frozenset(),
    ) -> None:
        """Give an object its attributes. Those of an HDF5 origin keep their exact types, but for `own`."""
        stored = origin if isinstance(origin, Hdf5Object) else None
        if stored is not None and (comment := stored.file.comment(stored.stored_name)):
            h5o.set_comment(self._open(name), comment)
        if not attrs:
            return
        item, source = self._open(name), None if stored is None else stored.item()
        for key in attrs:
            if key in changes and changes[key] is None:
                continue
            if stored is not None and key in stored.attribute_names and key not in own:
                self._copy(h5a.open(source, to_bytes(key)), stored, item, name, key, changes.get(key))
            elif not key or "\0" in key:
                self._unreadable[repr(key)] = None
            elif not write_value(item, key, attrs[key]):
                self._as_text[key] = None

    def _copy(
        self, attribute: Id, origin: Hdf5Object, item: Id, name: str, key: str, changed: HostArray | None
    ) -> None:
        element = describe(attribute.get_type())
        stored = self.datatype(attribute.get_type(), origin)
        if changed is None and (not element.has_references or attribute.shape is None):
            copy_attribute(attribute, item, key, stored)
        elif element.form is None:
            self._unreadable[key] = None
        else:
            values = read_array(attribute, origin.file) if changed is None else changed
            self.postpone(partial(self._write_later, name, key, values, stored))

    def _write_later(self, name: str, key: str, values: HostArray, stored: Id, relink: Relink) -> None:
        write_array(self._open(name), key, values, stored, partial(self._relink, self._dropped))

    def _new_name(self, reference: StoredReference) -> str | None:
        if reference.identity in self.names:
            is_moved = reference.space is not None and reference.identity in self.reshaped
            return None if is_moved else self.names[reference.identity]
        home, address = reference.identity
        name = reference.target or ""
        is_here = home == self._own_path and self.draft.handle.links.exists(to_path(name))
        return name if is_here and address_of(self._open(name)) == address else None

    def _relink(self, dropped: dict[str, None], reference: Reference) -> Any:
        if reference.target is None:
            return None
        if not isinstance(reference, StoredReference) or (name := self._new_name(reference)) is None:
            dropped[f"/{reference.target}"] = None
            return None
        if reference.space is None:
            return h5r.create(self.draft.handle, to_path(name), h5r.OBJECT)
        return h5r.create(self.draft.handle, to_path(name), h5r.DATASET_REGION, h5s.decode(reference.space))

    def finish(self) -> None:
        """Write what had to wait until every object was there, and say what was lost."""
        # A step may add others.
        for step in self._postponed:
            with self.draft.writing():
                step(partial(self._relink, self.dropped_values))
        for names, text in (
            (self._dropped, "references to objects that are not copied whole are dropped, and now null"),
            (self._unreadable, "these attributes cannot be carried over, so they are left out"),
            (self._as_text, "HDF5 has no type for these attributes, so they are stored as JSON text"),
        ):
            note_names(text, list(names))
