"""Updating the references to a tensor that is replaced. A reference holds an address, not a name."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from h5py import h5a, h5d, h5o, h5r, h5s, h5t

from tensorcli.core import interrupts
from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import plan_c_order
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Reference
from tensorcli.core.regions import Region
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, address_of, to_bytes, to_path
from tensorcli.formats.hdf5.read.attributes import names_by_address, read_array
from tensorcli.formats.hdf5.read.container import Hdf5File
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.links import Found, Location
from tensorcli.formats.hdf5.read.nodes import Hdf5Object, Hdf5Tensor
from tensorcli.formats.hdf5.transfer import write_region
from tensorcli.formats.hdf5.types.elements import describe
from tensorcli.formats.hdf5.types.objects import StoredReference, to_library
from tensorcli.formats.hdf5.write.attributes import write_array
from tensorcli.formats.hdf5.write.draft import Hdf5Draft
from tensorcli.formats.hdf5.write.metadata import note_names
from tensorcli.formats.hdf5.write.scales import SCALE_LISTS


def _holds_references(item: Id) -> bool:
    if isinstance(item, h5d.DatasetID) and item.get_type().detect_class(h5t.REFERENCE):
        return True
    attributes = (h5a.open(item, index=at) for at in range(h5a.get_num_attrs(item)))
    return any(attribute.get_type().detect_class(h5t.REFERENCE) for attribute in attributes)


def _objects_with_references(file: InputFile) -> Iterator[Found]:
    """HDF5 has no index of references, so every object is opened, but no more is asked of it than that."""
    for name in names_by_address(file.object("")).values():
        interrupts.checkpoint()
        # What cannot be opened cannot be mended either.
        with suppress(*LIBRARY_ERRORS):
            if _holds_references(item := file.object(name)):
                yield Found(Location(file, name), item)


class Referrers:
    """The objects that refer to replaced tensors. Make this first, and call `mend` after writing."""

    def __init__(self, existing: Hdf5File, names: Iterable[str]) -> None:
        self._replaced: dict[str, Hdf5Tensor] = {}
        self._steps: list[Callable[[Id], None]] = []
        self._dropped: dict[str, None] = {}
        for name in names:
            with suppress(TensorError):
                if isinstance(node := existing.find(name), Hdf5Tensor) and not node.is_elsewhere:
                    self._replaced[name] = node
        self._identities = {node.identity for node in self._replaced.values()}
        for found in _objects_with_references(existing.file) if self._replaced else ():
            if found.location.name not in self._replaced:
                kind = Hdf5Tensor if isinstance(found.item, h5d.DatasetID) else Hdf5Object
                self._search(kind(existing, found.location.name, found, address_of(found.item)))

    def _is_affected(self, values: HostArray, dtype: Any) -> bool:
        found: list[Reference] = []
        to_library(values, dtype, found.append)
        return any(getattr(reference, "identity", None) in self._identities for reference in found)

    def _search(self, node: Hdf5Object) -> None:
        for key in (key for key in node.attribute_names if key not in SCALE_LISTS):
            attribute = h5a.open(node.item(), to_bytes(key))
            element = describe(stored := attribute.get_type())
            if element.has_references and element.form is not None and attribute.shape is not None:
                values = read_array(attribute, node.file)
                if self._is_affected(values, element.dtype):
                    self._steps.append(partial(self._write_attribute, node.name, key, values, stored.copy()))
        if not isinstance(node, Hdf5Tensor) or node.is_null or node.dtype is None:
            return
        if node.element.has_references and not node.lies_outside:
            source = node.open()
            for region in plan_c_order(source.shape, max(1 << 16, math.prod(node.element.axes))):
                if self._is_affected(values := source.load(region), node.element.dtype):
                    self._steps.append(partial(self._write_values, node, region, values))

    def _relink(self, file: Id, reference: Reference) -> Any:
        path = to_path(reference.target or "")
        if not isinstance(reference, StoredReference) or not file.links.exists(path):
            return None
        if reference.space is None:
            return h5r.create(file, path, h5r.OBJECT)
        space = h5s.decode(reference.space)
        if reference.identity in self._identities and h5o.open(file, path).shape != space.shape:
            self._dropped[f"/{reference.target}"] = None
            return None
        return h5r.create(file, path, h5r.DATASET_REGION, space)

    def _write_attribute(self, name: str, key: str, values: HostArray, stored: Id, file: Id) -> None:
        write_array(h5o.open(file, to_path(name)), key, values, stored, partial(self._relink, file))

    def _write_values(self, node: Hdf5Tensor, region: Region, values: HostArray, file: Id) -> None:
        relinked = to_library(values, node.element.dtype, partial(self._relink, file))
        write_region(h5o.open(file, to_path(node.name)), node.element, region, node.chunks, relinked)

    def mend(self, draft: Hdf5Draft) -> None:
        for step in self._steps:
            with draft.writing():
                step(draft.handle)
        note_names("references to regions of tensors that changed shape are now null", list(self._dropped))
