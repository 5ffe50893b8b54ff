"""The objects of an HDF5 file. Each is described once, while it is open, and keeps no identifier."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np
from h5py import h5d

from tensorcli.core.axes import AxisNames, Dimension, as_text
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import MARK_ATTRS, NETCDF_FILLS
from tensorcli.core.layout import LAYOUT_KEY, NO_LAYOUT, Layout, load_layout
from tensorcli.core.nodes import Attrs, Container, GroupNode, LinkNode, Node, Storage, TensorNode
from tensorcli.core.regions import MAX_AXES, Shape, check_rank, whole
from tensorcli.core.tensor import InMemory, Source
from tensorcli.formats.hdf5 import matlab
from tensorcli.formats.hdf5.library import Id, address_of
from tensorcli.formats.hdf5.read import dimensions
from tensorcli.formats.hdf5.read.attributes import attribute_names, read_attribute
from tensorcli.formats.hdf5.read.external_data import RawFiles
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.links import LINK_FOLDERS, Found
from tensorcli.formats.hdf5.read.sources import ChunkedSource, DatasetLocation, DatasetSource
from tensorcli.formats.hdf5.read.virtual.mappings import Mappings, can_grow, stored_space
from tensorcli.formats.hdf5.read.virtual.source import VirtualSource, fill_value
from tensorcli.formats.hdf5.transfer import read_region
from tensorcli.formats.hdf5.types import codec
from tensorcli.formats.hdf5.types.elements import describe, no_form
from tensorcli.formats.hdf5.types.filters import Pipeline, compression_text, read_pipeline, require_filters
from tensorcli.formats.hdf5.types.objects import Identity
from tensorcli.formats.roles import role_labels
from tensorcli.storage.file_array import FileArray

# How many virtual datasets may be made of each other.
_MAX_NESTING = 16
Placement = Literal["contiguous", "compact", "chunked", "virtual", "external"]
_PLACEMENTS: dict[int, Placement] = {
    h5d.CONTIGUOUS: "contiguous",
    h5d.COMPACT: "compact",
    h5d.CHUNKED: "chunked",
    h5d.VIRTUAL: "virtual",
}


class Hdf5Object(Node):
    """A group, a dataset or a committed datatype."""

    def __init__(self, container: Container, name: str, found: Found, address: int) -> None:
        super().__init__(container, name)
        # Where it is stored, which links may have led to.
        self.file, self.stored_name = found.location
        self.identity: Identity = (self.file.path, address)
        self.attribute_names = attribute_names(found.item)

    @property
    def is_elsewhere(self) -> bool:
        """Whether an external link led to it."""
        return self.file.named is not None

    def item(self) -> Id:
        return self.file.object(self.stored_name)

    def _read_attrs(self, names: Iterable[str]) -> Attrs:
        if not (names := list(names)):
            return {}
        with self.file.reading(f"{self.address}: its attributes cannot be read"):
            item = self.item()
            return {name: read_attribute(item, name, self.file) for name in names}

    def attrs(self) -> Attrs:
        return self._read_attrs(name for name in self.attribute_names if name != LAYOUT_KEY)

    @property
    def has_scale_attrs(self) -> bool:
        return dimensions.SCALES in self.attribute_names or "CLASS" in self.attribute_names

    @property
    def is_in_netcdf(self) -> bool:
        return dimensions.is_netcdf(self.file, has_scales=self.has_scale_attrs)

    def portable_attrs(self) -> Attrs:
        return self._netcdf_attrs if self.attribute_names and self.is_in_netcdf else self.attrs()

    @cached_property
    def _netcdf_attrs(self) -> Attrs:
        """The netCDF attributes. They are cached, since `concat` would otherwise reopen each file often."""
        unread = (LAYOUT_KEY, *dimensions.AXIS_ATTRS)
        return dimensions.netcdf_attrs(
            self._read_attrs(key for key in self.attribute_names if key not in unread)
        )


class Hdf5Group(Hdf5Object, GroupNode):
    @cached_property
    def datatypes(self) -> dict[str, Hdf5Object]:
        """The committed datatypes in it, by their last name, once it has been walked."""
        return {}

    def dimensions(self) -> list[Dimension]:
        with self.file.reading(f"{self.address} cannot be listed"):
            return dimensions.dimensions_in(self.stored_name, self.file) if self.is_in_netcdf else []


class ExternalLink(LinkNode):
    def __init__(self, container: Container, name: str, home: InputFile, file_name: str, path: str) -> None:
        super().__init__(container, name, "external", f"{file_name}:/{path.lstrip('/')}")
        self.home, self.file_name, self.path = home, file_name, path

    def target_file(self) -> InputFile | None:
        with suppress(TensorError):
            return self.home.neighbour(self.file_name, LINK_FOLDERS)
        return None


class Hdf5Tensor(Hdf5Object, TensorNode):
    placement: Placement = "contiguous"
    chunks: Shape | None = None
    pipeline: Pipeline = ()
    # Where the values start in the file, if they are one plain stretch of it.
    offset: int | None = None
    # MATLAB stores an empty array as its shape. `shape` and `dtype` are the array's, the rest is as stored.
    is_matlab_empty = False
    # The dataset whose description it shares, if their headers are alike.
    _like: "Hdf5Tensor | None" = None

    def __init__(
        self, container: Container, name: str, found: Found, address: int, within: tuple[Identity, ...] = ()
    ) -> None:
        """`within` lists the virtual datasets that this one is a source of."""
        super().__init__(container, name, found, address)
        self._within, item = within, found.item
        stored, offset = item.get_type(), item.get_offset()
        self.element = element = describe(stored)
        self.has_committed_type = bool(stored.committed())
        self.type_name = element.name
        self.dtype = None if element.form is None else element.dtype
        # Only a contiguous dataset has an offset. The properties that say so too are slow to fetch.
        if offset is None:
            self._read_placement(item.get_create_plist())
        extent = self._virtual_extent(item) if self.placement == "virtual" else item.shape
        self.is_null = extent is None
        self.shape = None if extent is None else extent + element.axes
        if self.placement != "chunked":
            self.stored_bytes = item.get_storage_size()
        if self.placement == "contiguous" and element.plain and extent is not None:
            is_allocated = self.stored_bytes >= max(1, math.prod(extent) * stored.get_size())
            self.offset = offset if is_allocated else None
        if matlab.EMPTY in self.attribute_names:
            self._read_matlab_shape(item)
        # A netCDF variable may be longer than it is stored.
        self.stored_shape = self.shape
        self.is_placeholder = "NAME" in self.attribute_names and dimensions.is_placeholder(item, self.file)
        if self.chunks is not None:
            self.unlimited_axes = dimensions.unlimited_axes(item)
        if self.unlimited_axes and self.has_scale_attrs and not within and self._is_netcdf_variable:
            self.shape = dimensions.record_shape(item, self._stored_axes(item), self.file) + element.axes

    def copy_for(self, name: str, stored_name: str, address: int, offset: int) -> "Hdf5Tensor":
        """Another dataset of the file, whose header differs only in the offset of its values."""
        copy_for = object.__new__(Hdf5Tensor)
        copy_for.__dict__ = vars(self).copy()
        Node.__init__(copy_for, self.container, name)
        copy_for.stored_name, copy_for.identity, copy_for.offset = (
            stored_name,
            (self.file.path, address),
            offset,
        )
        copy_for._like = self._like or self
        return copy_for

    def _read_placement(self, creation: Id) -> None:
        self.placement = "external" if creation.get_external_count() else _PLACEMENTS[creation.get_layout()]
        if self.placement == "chunked":
            self.chunks, self.pipeline = creation.get_chunk() + self.element.axes, read_pipeline(creation)

    @cached_property
    def has_fill_value(self) -> bool:
        if self._like is not None:
            return self._like.has_fill_value
        with self.file.reading(f"{self.address}: its fill value cannot be read"):
            return bool(self.item().get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED)

    @property
    def _is_netcdf_variable(self) -> bool:
        names = self.attribute_names
        return dimensions.NETCDF_ID in names or dimensions.NETCDF_IDS in names or self.is_in_netcdf

    def _virtual_extent(self, item: Id) -> Shape | None:
        creation = item.get_create_plist()
        if can_grow(item, creation):
            # `open` gives the cause.
            with suppress(TensorError):
                return self._mappings.shape
        extent: Shape | None = stored_space(item, creation).shape
        return extent

    @cached_property
    def _mappings(self) -> Mappings:
        if self.identity in self._within or len(self._within) > _MAX_NESTING:
            raise TensorError("its virtual sources lead round in a circle")

        def source(found: Found) -> Hdf5Tensor:
            within = (*self._within, self.identity)
            return Hdf5Tensor(self.container, found.location.name, found, address_of(found.item), within)

        item = self.item()
        creation = item.get_create_plist()
        return Mappings(creation, stored_space(item, creation).shape, self.file, source)

    def _read_matlab_shape(self, item: Id) -> None:
        is_list = self.shape is not None and len(self.shape) == 1 and 0 < self.shape[0] <= MAX_AXES
        if not is_list or self.dtype is None or self.dtype.kind != "u" or self.lies_outside:
            return
        lengths = read_region(item, self.element, whole(item.shape), None).tolist()
        if 0 in lengths and np.all(read_attribute(item, matlab.EMPTY, self.file)):
            self.shape, self.is_matlab_empty = tuple(reversed(lengths)), True
            self.dtype = matlab.dtype_of(read_attribute(item, matlab.CLASS, self.file))
            self.type_name, self.chunks, self.pipeline = dtype_name(self.dtype), None, ()

    @cached_property
    def labels(self) -> tuple[object, ...]:  # type: ignore[override]
        return self.element.labels + role_labels(self)

    @property
    def lies_outside(self) -> bool:
        return self.placement in ("virtual", "external")

    @cached_property
    def stored_bytes(self) -> int:
        # For chunks this walks the whole index, so it is not asked before it is needed.
        with self.file.reading(f"{self.address}: its chunks cannot be listed"):
            return int(self.item().get_storage_size())

    def storage(self) -> Storage:
        if self.placement == "contiguous":
            return Storage("hdf5", stored_bytes=self.stored_bytes)
        remarks = [step.name for step in self.pipeline if not step.compresses]
        if self.placement != "chunked":
            remarks.append(self.placement)
        return Storage(
            "hdf5", self.chunks, compression_text(self.pipeline), self.stored_bytes, tuple(remarks)
        )

    def some_attrs(self, names: frozenset[str]) -> Attrs:
        if not (wanted := [name for name in self.attribute_names if name in names]):
            return {}
        kept = vars(self).get("_netcdf_attrs", {})
        if all(name in kept for name in wanted):
            return {name: kept[name] for name in wanted}
        return self._read_attrs(wanted)

    def _stored_axes(self, item: Id) -> list[dimensions.StoredAxis]:
        self._axes = dimensions.stored_axes(item, self.stored_name, self.file, len(self.shape or ()))
        return self._axes

    @cached_property
    def _axes(self) -> list[dimensions.StoredAxis]:
        if not (self.shape and (self.has_scale_attrs or dimensions.LABELS in self.attribute_names)):
            return []
        with self.file.reading(f"{self.address}: its attributes cannot be read"):
            return self._stored_axes(self.item())

    def axis_names(self) -> AxisNames | None:
        if not self.attribute_names:
            return None
        return names if any(names := tuple(axis.name for axis in self._axes)) else None

    def attached_coordinates(self) -> dict[str, list[str]]:
        return {} if self.is_elsewhere else {axis.name: axis.scales for axis in self._axes if axis.name}

    @property
    def has_default_fill(self) -> bool:
        return self._is_netcdf_variable

    def layout(self) -> Layout:
        if LAYOUT_KEY not in self.attribute_names:
            return NO_LAYOUT
        return load_layout(self._read_attrs([LAYOUT_KEY])[LAYOUT_KEY])

    def open(self) -> Source:
        stored = self._open_stored()
        if self.shape is None or self.shape == self.stored_shape:
            return stored
        with self.file.reading("its fill value cannot be read"):
            return dimensions.WithUnwrittenRecords(stored, self.shape, self._unwritten_value(stored.dtype))

    def _unwritten_value(self, dtype: DType) -> HostArray:
        if dtype.hasobject:
            return np.array(as_text(self.some_attrs(frozenset(MARK_ATTRS)).get("_FillValue")) or "", dtype)
        if not self.has_fill_value and dtype.name in NETCDF_FILLS:
            return np.array(NETCDF_FILLS[dtype.name], dtype)
        return fill_value(self.item(), self.element)

    def _open_stored(self) -> Source:
        if self.is_matlab_empty:
            return InMemory(np.empty(self.shape or (), self.dtype))
        if self.dtype is None:
            raise TensorError(no_form(self.element), "It can be listed, and copied to HDF5 as it is.")
        if self.shape is None:
            raise TensorError("it has a null dataspace, and so no shape and no values")
        check_rank(len(self.shape))
        if self.offset is not None:
            return FileArray(self.file.source, self.offset, self.shape, self.dtype)
        label = f"{self.file.label}:{self.stored_name}" if self._within else self.address
        place = DatasetLocation(self.file, self.stored_name, label)
        if self.lies_outside:
            with self.file.reading("its storage cannot be traced"):
                return self._open_virtual(label) if self.placement == "virtual" else self._open_raw(place)
        if not codec.supports(self.pipeline):
            require_filters(self.pipeline)
        if self.chunks is None:
            source = DatasetSource(place, self.shape, self.element)
        else:
            source = ChunkedSource(place, self.stored_shape or (), self.element, self.pipeline, self.chunks)
        source.measure_objects()
        return source

    def _open_virtual(self, label: str) -> Source:
        if self._mappings.shape + self.element.axes != self.shape:
            raise TensorError(
                "its virtual sources changed while they were being read", "Run the command again."
            )
        if (lagging := self._mappings.lagging) and not self.file.options.while_written:
            raise TensorError(
                f"its source {lagging[0]} ends before the others do",
                "Add --no-lock to read fill values in the rest of its place.",
            )
        return VirtualSource(label, self._mappings, self.element, fill_value(self.item(), self.element))

    def _open_raw(self, place: DatasetLocation) -> Source:
        assert self.shape is not None
        files = RawFiles(self.item(), self.file)
        if self.element.plain:
            return FileArray(files, 0, self.shape, self.element.dtype)
        if files.folder is None:
            raise TensorError(
                f"its raw files hold {self.type_name}, which can be read only on the disk",
                f"Copy them and {self.file.label} there.",
            )
        return DatasetSource(place._replace(raw_files=files), self.shape, self.element)
