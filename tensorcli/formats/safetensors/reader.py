"""A safetensors file, or all the shards of an index, as one container."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tensorcli.core.dtypes import PACKED_TYPES, DType
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import (
    LAYOUT_KEY,
    LAYOUT_VERSION,
    NO_LAYOUT,
    Layout,
    damaged_layout,
    load_layout,
    versioned_object,
)
from tensorcli.core.nodes import Attrs, Container, Storage, TensorNode
from tensorcli.core.regions import check_rank
from tensorcli.core.urls import plain_path
from tensorcli.formats.base import FlatContainer, PlainRoot, ReadContext
from tensorcli.formats.members import addressable_names
from tensorcli.formats.safetensors.header import (
    read_header,
    stored_dtype,
    type_name,
)
from tensorcli.formats.safetensors.shard_index import read_shards
from tensorcli.formats.signatures import HEAD_BYTES, is_json_object
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.packed_array import PackedArray
from tensorcli.storage.source import ByteSource


class Shard:
    """One file."""

    def __init__(self, source: ByteSource) -> None:
        self.file = source
        self.header = read_header(source)
        self.attrs = {key: text for key, text in self.header.metadata.items() if key != LAYOUT_KEY}

    @cached_property
    def layouts(self) -> dict[str, Any]:
        """By key, as stored."""
        if LAYOUT_KEY not in self.header.metadata:
            return {}
        layouts = versioned_object(self.header.metadata[LAYOUT_KEY]).get("tensors")
        if not isinstance(layouts, dict):
            raise damaged_layout('it has no object "tensors"')
        return layouts


class StoredTensor(TensorNode):
    def __init__(self, container: Container, name: str, shard: Shard, key: str) -> None:
        super().__init__(container, name)
        self.shard, self.key = shard, key
        self.entry = shard.header.entries[key]
        self.offset = shard.header.size + self.entry.start
        self.shape, self.type_name = self.entry.shape, type_name(self.entry.code)

    @property
    def dtype(self) -> DType | None:  # type: ignore[override]
        # Worked out lazily, because the narrow floats need an import.
        return PACKED_TYPES[self.encoding].reads_as if self.encoding else stored_dtype(self.entry.code)

    @property
    def encoding(self) -> str | None:
        # The format does not say in which order the bits of its 6-bit floats lie.
        return self.type_name if self.entry.code == "F4" else None

    def storage(self) -> Storage:
        label = self.shard.file.label
        remarks = () if label == self.container.path else (f"in {os.path.basename(plain_path(label))}",)
        return Storage("safetensors", stored_bytes=self.entry.size, remarks=remarks, encoding=self.encoding)

    def open(self) -> FileArray | PackedArray:
        if self.dtype is None:
            raise TensorError(
                f"its type {self.entry.code} is not one that tensorcli can read",
                "It can only be copied whole to another safetensors file.",
            )
        check_rank(len(self.entry.shape))
        if self.encoding:
            return PackedArray(self.shard.file, self.offset, self.entry.shape, self.encoding)
        return FileArray(self.shard.file, self.offset, self.entry.shape, self.dtype)

    def layout(self) -> Layout:
        if (stored := self.shard.layouts.get(self.key, {})) == {}:
            return NO_LAYOUT
        return load_layout({"version": LAYOUT_VERSION, **stored} if isinstance(stored, dict) else stored)


class SafetensorsFile(FlatContainer):
    """One file, or the shards of an index. `only_shard` is None for an index."""

    def __init__(self, path: str, homes: Mapping[str, Shard], attrs: Attrs, only_shard: Shard | None) -> None:
        super().__init__(path)
        self.root = PlainRoot(self, attrs)
        self.only_shard = only_shard
        self.framework = attrs.get("format")
        names = addressable_names(homes, path)
        tensors = {name: StoredTensor(self, name, homes[key], key) for key, name in names.items()}
        self.list_tensors(tensors, in_creation_order=False)


def _open_index(source: ByteSource) -> SafetensorsFile:
    homes = read_shards(source, "safetensors", Shard, lambda shard: shard.header.entries)
    # The index's own metadata gives the total size of the shards, which would be wrong in a copy.
    first, *others = [shard.attrs for shard in dict.fromkeys(homes.values())] or [{}]
    attrs = {
        key: text for key, text in first.items() if all(other.get(key, text) == text for other in others)
    }
    return SafetensorsFile(source.label, homes, attrs, None)


def open_container(source: ByteSource, context: ReadContext) -> Container:
    if is_json_object(source.read(0, HEAD_BYTES)):
        return _open_index(source)
    shard = Shard(source)
    return SafetensorsFile(source.label, dict.fromkeys(shard.header.entries, shard), shard.attrs, shard)
