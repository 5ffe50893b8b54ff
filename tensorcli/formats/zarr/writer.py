"""Writing a new Zarr store, version 3.

Workers encode chunks with zarr's codecs and write the files themselves. zarr's own writer would do that
on threads that outlive an error, and takes milliseconds for each small array.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import numcodecs
import numpy as np
from zarr.dtype import VariableLengthUTF8, data_type_registry

from tensorcli.core import interrupts
from tensorcli.core.address import ancestors
from tensorcli.core.axes import without_scale_attrs
from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain, Grid
from tensorcli.core.dtypes import DType, bits_dtype, dtype_name, is_extension_float
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import fill_as
from tensorcli.core.layout import LAYOUT_KEY, Layout, layout_object
from tensorcli.core.nodes import Attrs, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.regions import Region, Shape, shape_of, to_slices, whole
from tensorcli.core.sink import GroupSpec, Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, note_lost_attrs, tensor_specs
from tensorcli.formats.chunking import asked_chunks, carried_chunks, default_chunks, wanted_compression
from tensorcli.formats.members import is_unicode, least_room
from tensorcli.formats.zarr.attributes import json_attrs, json_value, xarray_attrs
from tensorcli.formats.zarr.metadata import DTYPE_KEY, Document, read_document
from tensorcli.formats.zarr.reader import ArrayNode
from tensorcli.storage.file_array import bytes_of, packed
from tensorcli.storage.locations import locate
from tensorcli.storage.source import STORE_MARKERS, Folder

_METADATA_FILES = {*STORE_MARKERS, ".zattrs", ".zmetadata", ".DS_Store"}


def _name_fault(name: str) -> str | None:
    for part in name.split("/") if name else ():
        if not is_unicode(part) or "\0" in part or "\\" in part or len(part.encode()) > 255:
            return f"{part!r:.80} cannot be the name of a folder in a store"
        if not part.strip(".") or part.startswith("__") or part in (*STORE_MARKERS, ".zattrs"):
            return f"the name {part!r} is reserved in a store"
    return None


def _zarr_type(dtype: DType) -> Any:
    """zarr's description of the type that stores `dtype`, or None."""
    if dtype.hasobject:
        return VariableLengthUTF8() if dtype.metadata and dtype.metadata.get("vlen") in (str, bytes) else None
    return _fixed_size_type(bits_dtype(dtype) if is_extension_float(dtype) else dtype.newbyteorder("<"))


@cache
def _fixed_size_type(stored: DType) -> Any:
    try:
        found = data_type_registry.match_dtype(stored)
    except ValueError:
        return None
    # zarr drops the gaps in a record, and makes opaque bytes of a field that is an array.
    return found if found.to_native_dtype() == stored else None


def _attrs_to_store(spec: TensorSpec | GroupSpec) -> Attrs:
    if isinstance(spec, GroupSpec) or spec.dtype is None:
        return spec.attrs
    if spec.facts.axis_names or (spec.is_variable and not spec.shape):
        return xarray_attrs(without_scale_attrs(spec.attrs), spec.dtype)
    return spec.attrs


def _chunks(spec: TensorSpec, shape: Shape, itemsize: int, *, is_alone: bool) -> Shape:
    if spec.chunks:
        return asked_chunks(spec.chunks, shape, is_alone=is_alone)
    carried = carried_chunks(spec.origin.storage().chunks, spec.axes, shape) if spec.origin else None
    # Every chunk is stored whole, so none should be longer than its axis.
    return asked_chunks(carried, shape, is_alone=True) if carried else default_chunks(shape, itemsize)


def _compressor(spec: TensorSpec, itemsize: int) -> tuple[Any, list[Document]]:
    """The codec, or None, and how the metadata says it."""
    codec, level = wanted_compression(spec)
    if codec == "none":
        return None, []
    if codec not in ("gzip", "zstd", "lz4"):
        if spec.compression is not None:
            raise TensorError(
                f"Zarr has no {codec} compression", "Use --compression zstd, gzip, lz4 or none."
            )
        note(f"Zarr has no {codec} compression, so zstd takes its place")
        codec, level = "zstd", None
    settings: Document
    if codec == "gzip":
        settings = {"level": 4 if level is None else level}
        return numcodecs.GZip(**settings), [{"name": codec, "configuration": settings}]
    if codec == "zstd":
        settings = {"level": level if level and level <= 22 else 3, "checksum": True}
        return numcodecs.Zstd(**settings), [{"name": codec, "configuration": settings}]
    # The specification has LZ4 only inside Blosc.
    settings = {
        "cname": "lz4",
        "clevel": 5,
        "blocksize": 0,
        "typesize": itemsize if 0 < itemsize < 256 else 1,
    }
    return numcodecs.Blosc(**settings), [
        {"name": "blosc", "configuration": {**settings, "shuffle": "shuffle"}}
    ]


class _ChunkWriter:
    """The encoder of one array."""

    def __init__(self, folder: str, chunks: Shape, stored: DType, compressor: Any, label: str) -> None:
        self.folder, self.chunks, self.stored = folder, chunks, stored
        self.compressor, self.label = compressor, label

    def __call__(self, region: Region, block: HostArray) -> None:
        if is_extension_float(block.dtype):
            block = block.view(bits_dtype(block.dtype))
        for part in Grid(shape_of(region), self.chunks, range(len(region))):
            corner = zip(region, part, self.chunks, strict=True)
            key = [str((span.start + within.start) // size) for span, within, size in corner]
            data = self._bytes(block[to_slices(part)] if part else block)
            self._save(
                os.path.join(self.folder, "c", *key),
                self.compressor.encode(data) if self.compressor else data,
            )

    def _bytes(self, values: HostArray) -> Any:
        if values.shape != self.chunks:
            padded = (
                np.full(self.chunks, "", object)
                if self.stored.hasobject
                else np.zeros(self.chunks, self.stored)
            )
            padded[to_slices(whole(values.shape))] = values
            values = padded
        if not self.stored.hasobject:
            return bytes_of(packed(values, self.stored))
        try:
            texts = [json_value(text) for text in values.flat]
        except ValueError as error:
            raise TensorError(f"{self.label}: a string is not UTF-8, which those of Zarr must be") from error
        return numcodecs.VLenUTF8().encode(np.array(texts, object))

    def _save(self, path: str, data: Any) -> None:
        try:
            # A worker that does not share the file system must not make the store on a disk of its own.
            os.stat(self.folder)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as stream:
                stream.write(data)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.label) from error


class Writer(FileSink):
    def refusal(self, spec: TensorSpec) -> str | None:
        if spec.shape is None or spec.dtype is None:
            return "it has no shape or type that Zarr knows"
        if _zarr_type(spec.dtype) is None:
            return f"the format has no type for {dtype_name(spec.dtype)}"
        return _name_fault(spec.name)

    def begin(self, specs: Sequence[Spec]) -> None:
        if self.transaction.existed:
            self._require_only_nodes(self.path)
        tensors = tensor_specs(specs)
        self._is_alone = len(tensors) == 1
        described = [
            spec._replace(attrs=_attrs_to_store(spec))
            for spec in specs
            if isinstance(spec, TensorSpec | GroupSpec)
        ]
        self._attrs = {spec.name: json_attrs(spec.attrs) for spec in described}
        note_lost_attrs(described, self.format, lambda spec, key: key in self._attrs[spec.name])
        groups = self._groups(specs)
        self._folder = self.transaction.fresh_folder(least_room(tensors))
        for name in groups:
            self._describe(name, {"node_type": "group", "attributes": self._attrs.get(name, {})})

    def _require_only_nodes(self, group: str) -> None:
        """Refuse to replace a store that has other files in its groups."""
        folder = locate(group)
        if isinstance(folder, Folder) and (read_document(folder) or {}).get("node_type") != "array":
            for name in sorted(set(folder.names()) - _METADATA_FILES):
                if not os.path.isdir(path := os.path.join(group, name)):
                    raise self.would_lose(path)
                # Only the link goes, and not what it leads to.
                if not os.path.islink(path):
                    self._require_only_nodes(path)

    def _groups(self, specs: Sequence[Spec]) -> list[str]:
        """The groups to make, each before those in it."""
        arrays = {spec.name for spec in tensor_specs(specs)}
        groups = {"", *(group for name in arrays for group in ancestors(name))}
        for spec in specs:
            if isinstance(spec, GroupSpec) and (fault := _name_fault(spec.name)):
                note(f"the group {spec.name} is left out: {fault}")
            elif isinstance(spec, GroupSpec):
                groups.update([spec.name, *ancestors(spec.name)])
        if both := groups & arrays:
            raise TensorError(
                f"{self.path}: {min(both)} would be both a tensor and a group, which Zarr cannot hold",
                "Leave one of them out with --exclude.",
            )
        return sorted(groups)

    def _describe(self, name: str, document: Document) -> str:
        interrupts.checkpoint()
        folder = os.path.join(self._folder, name)
        if name:
            # Fails where the file system takes two names for one.
            os.mkdir(folder)
        with open(os.path.join(folder, "zarr.json"), "w", encoding="utf-8") as stream:
            stream.write(json.dumps({"zarr_format": 3, **document}, indent=2))
        return folder

    def _array_attrs(self, spec: TensorSpec, dtype: DType) -> Document:
        attrs = {key: value for key, value in self._attrs[spec.name].items() if key != DTYPE_KEY}
        if spec.facts.layout:
            attrs[LAYOUT_KEY] = layout_object(spec.facts.layout)
        if is_extension_float(dtype):
            attrs[DTYPE_KEY] = dtype.name
            note(
                f"zarr has no {dtype_name(dtype)}, so its bits are stored as {bits_dtype(dtype).name}; "
                f"tensorcli knows them by the attribute {DTYPE_KEY}"
            )
        return attrs

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        shape, dtype = spec.shape, spec.dtype
        assert shape is not None and dtype is not None
        chunks = _chunks(spec, shape, dtype.itemsize, is_alone=self._is_alone)
        kind = _zarr_type(dtype)
        compressor, compression = _compressor(spec, dtype.itemsize)
        serializer: Document = {"name": "bytes", "configuration": {"endian": "little"}}
        document = {
            "node_type": "array",
            "shape": shape,
            "data_type": kind.to_json(zarr_format=3),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": kind.to_json_scalar(kind.default_scalar(), zarr_format=3),
            "codecs": [
                {"name": "vlen-utf8", "configuration": {}} if dtype.hasobject else serializer,
                *compression,
            ],
            "attributes": self._array_attrs(spec, dtype),
        }
        old = spec.origin.document if isinstance(spec.origin, ArrayNode) else {}
        has_same_type = (
            spec.origin is not None and spec.origin.dtype == dtype and not is_extension_float(dtype)
        )
        if has_same_type and dtype.kind in "iuf" and old.get("fill_value") is not None:
            document["fill_value"] = old["fill_value"]
        elif dtype.kind in "iuf" and (fill := fill_as(spec.attrs, dtype)) is not None:
            # What another program adds to the array, and does not write, is then missing and not zero.
            document["fill_value"] = kind.to_json_scalar(fill[()], zarr_format=3)
        if spec.facts.axis_names:
            document["dimension_names"] = spec.facts.axis_names
        folder, label = self._describe(spec.name, document), f"{self.path}:{spec.name}"
        yield Slot(
            Grain.of(len(shape), chunks),
            _ChunkWriter(folder, chunks, kind.to_native_dtype(), compressor, label),
        )

    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        raise TensorError(
            f"{self.path} exists, and Zarr is written only as a new store", "Write to another format."
        )
