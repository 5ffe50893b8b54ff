"""The objects of an HDF5 file. Each is described once, while it is open, and keeps no identifier."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import numpy as np
from h5py import h5d

from tensorcli.core.errors import TensorError
from tensorcli.core.facts import AxisNames
from tensorcli.core.layout import LAYOUT_KEY, Layout, load_layout
from tensorcli.core.nodes import Attrs, Container, GroupNode, LinkNode, Node, Storage, TensorNode
from tensorcli.core.regions import Shape, check_rank
from tensorcli.core.tensor import Source
from tensorcli.formats.hdf5.library import Id, failing_as
from tensorcli.formats.hdf5.read.attributes import attribute_names, read_attribute
from tensorcli.formats.hdf5.read.external_data import raw_folder, virtual_filters
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.sources import ChunkedSource, DatasetSource, Place
from tensorcli.formats.hdf5.types import codec
from tensorcli.formats.hdf5.types.elements import describe, no_form
from tensorcli.formats.hdf5.types.filters import Pipeline, compression_text, read_pipeline, require_filters
from tensorcli.formats.hdf5.types.objects import Identity, StoredReference
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.local import LocalFile
from tensorcli.storage.source import ByteSource

Placement = Literal["contiguous", "compact", "chunked", "virtual", "external"]
_PLACEMENTS: dict[int, Placement] = {
    h5d.CONTIGUOUS: "contiguous",
    h5d.COMPACT: "compact",
    h5d.CHUNKED: "chunked",
    h5d.VIRTUAL: "virtual",
}


class Hdf5Object(Node):
    """A group, a dataset or a committed datatype."""

    def __init__(
        self, container: Container, name: str, file: InputFile, item: Id, identity: Identity
    ) -> None:
        super().__init__(container, name)
        self.file = file
        self.identity = identity
        self.attribute_names = attribute_names(item)

    @property
    def is_elsewhere(self) -> bool:
        """Whether an external link led to it."""
        return self.identity[0] != self.file.path

    def item(self) -> Id:
        return self.file.object(self.name)

    def _read_attrs(self, names: Iterable[str]) -> Attrs:
        if not (names := list(names)):
            return {}
        with failing_as(f"{self.address}: its attributes cannot be read"):
            item = self.item()
            return {name: read_attribute(item, name, self.file) for name in names}

    def attrs(self) -> Attrs:
        return self._read_attrs(name for name in self.attribute_names if name != LAYOUT_KEY)


class Hdf5Group(Hdf5Object, GroupNode):
    @cached_property
    def datatypes(self) -> dict[str, Hdf5Object]:
        """The committed datatypes in it, by their last name, once it has been walked."""
        return {}


class ExternalLink(LinkNode):
    def __init__(self, container: Container, name: str, file_name: str, path: str) -> None:
        super().__init__(container, name, "external", f"{file_name}:/{path.lstrip('/')}")
        self.file_name, self.path = file_name, path


class Hdf5Tensor(Hdf5Object, TensorNode):
    def __init__(
        self, container: Container, name: str, file: InputFile, item: Id, identity: Identity
    ) -> None:
        super().__init__(container, name, file, item, identity)
        stored = item.get_type()
        self.element = element = describe(stored)
        self.has_committed_type = bool(stored.committed())
        self.type_name, self.labels = element.name, element.labels
        self.dtype = None if element.form is None else element.dtype
        extent = item.shape
        self.is_null = extent is None
        self.shape = None if extent is None else extent + element.axes
        creation = item.get_create_plist()
        self.placement = "external" if creation.get_external_count() else _PLACEMENTS[creation.get_layout()]
        self.has_fill_value = creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
        self.chunks: Shape | None = None
        self.pipeline: Pipeline = ()
        # Where the values start in the file, if they are one plain stretch of it.
        self.offset: int | None = None
        if self.placement == "chunked":
            self.chunks = creation.get_chunk() + element.axes
            self.pipeline = read_pipeline(creation)
            return
        self.stored_bytes = item.get_storage_size()
        if self.placement == "contiguous" and element.plain and extent is not None:
            is_allocated = self.stored_bytes >= max(1, math.prod(extent) * stored.get_size())
            self.offset = item.get_offset() if is_allocated else None

    @property
    def lies_outside(self) -> bool:
        return self.placement in ("virtual", "external")

    @cached_property
    def stored_bytes(self) -> int:
        # For chunks this walks the whole index, so it is not asked before it is needed.
        with failing_as(f"{self.address}: its chunks cannot be listed"):
            return int(self.item().get_storage_size())

    def storage(self) -> Storage:
        remarks = [step.name for step in self.pipeline if not step.compresses]
        if self.placement not in ("contiguous", "chunked"):
            remarks.append(self.placement)
        return Storage(
            "hdf5", self.chunks, compression_text(self.pipeline), self.stored_bytes, tuple(remarks)
        )

    def some_attrs(self, names: frozenset[str]) -> Attrs:
        return self._read_attrs(name for name in self.attribute_names if name in names)

    def axis_names(self) -> AxisNames | None:
        """An axis is called by its label, or else after the first dimension scale that is attached to it."""
        attrs = self.some_attrs(frozenset({"DIMENSION_LABELS", "DIMENSION_LIST"}))
        if not attrs:
            return None
        labels, scales = (
            dict(enumerate(np.ravel(attrs.get(key, [])))) for key in ("DIMENSION_LABELS", "DIMENSION_LIST")
        )

        def name(axis: int) -> str | None:
            if isinstance(label := labels.get(axis), str) and label:
                return label
            attached = (each for each in np.ravel(scales.get(axis, [])) if isinstance(each, StoredReference))
            return next((str(scale.target).rpartition("/")[2] for scale in attached), None)

        return tuple(map(name, range(len(self.shape or ()))))

    def layout(self) -> Layout:
        if LAYOUT_KEY not in self.attribute_names:
            return Layout()
        return load_layout(self._read_attrs([LAYOUT_KEY])[LAYOUT_KEY])

    def open(self) -> Source:
        if self.dtype is None:
            raise TensorError(no_form(self.element), "It can be listed, and copied to HDF5 as it is.")
        if self.shape is None:
            raise TensorError("it has a null dataspace, and so no shape and no values")
        check_rank(len(self.shape))
        if self.offset is not None:
            return FileArray(self._data_file(), self.offset, self.shape, self.dtype)
        place, pipeline = Place(self.file, self.name, self.address), self.pipeline
        with failing_as("its storage cannot be traced"):
            if self.placement == "virtual":
                self.file.require_other_files()
                pipeline = virtual_filters(self.item(), self.file)
            elif self.placement == "external":
                place = place._replace(raw_folder=raw_folder(self.item(), self.file))
        if not codec.supports(pipeline):
            require_filters(pipeline)
        if self.chunks is None:
            return DatasetSource(place, self.shape, self.element, pipeline)
        return ChunkedSource(place, self.shape, self.element, pipeline, self.chunks, self._data_file())

    def _data_file(self) -> ByteSource:
        if not self.is_elsewhere:
            return self.file.source
        other = LocalFile(self.identity[0])
        # An external link may lead to the very file that this job writes in place.
        other.may_change = True
        return other
