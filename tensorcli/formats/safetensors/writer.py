"""Writing a safetensors file. The header places every tensor first, so workers fill them in any order."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tensorcli.core.dtypes import dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import LAYOUT_KEY, LAYOUT_VERSION, Layout, layout_object
from tensorcli.core.nodes import Attrs, Container, Node, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, Holds, Slot, Spec, TensorSpec
from tensorcli.formats.base import (
    FileSink,
    WriteOptions,
    note_lost_attrs,
    note_unused_storage_options,
    tensor_specs,
)
from tensorcli.formats.members import is_unicode, plain_bytes
from tensorcli.formats.safetensors.header import METADATA_KEY, Entry, header_bytes, stored_dtype, type_code
from tensorcli.formats.safetensors.reader import SafetensorsFile, StoredTensor
from tensorcli.storage.file_array import FileSlot, WritableArray
from tensorcli.storage.local import WritableFile, allocate
from tensorcli.storage.transaction import Transaction


def _as_stored(spec: TensorSpec) -> StoredTensor | None:
    """The origin, if it has a type that cannot be written, so that only its bytes can be taken."""
    origin = spec.origin
    if not (spec.verbatim and isinstance(origin, StoredTensor)):
        return None
    return origin if stored_dtype(origin.entry.code) is None else None


def entry_for(spec: TensorSpec) -> Entry:
    if origin := _as_stored(spec):
        return origin.entry
    assert spec.shape is not None and spec.dtype is not None
    code = type_code(spec.dtype)
    assert code is not None
    return Entry(code, spec.shape, 0, plain_bytes(spec))


def refusal(spec: TensorSpec) -> str | None:
    if spec.name == METADATA_KEY or not is_unicode(spec.name):
        return "no tensor in it can have that name"
    if _as_stored(spec):
        return None
    if spec.shape is None or spec.dtype is None:
        return "it has no shape or type that safetensors knows"
    return None if type_code(spec.dtype) else f"the format has no type for {dtype_name(spec.dtype)}"


def _framework(specs: Sequence[Spec]) -> dict[str, str]:
    """The metadata that loaders look for, which goes with any part of a file."""
    stated = list({spec.framework for spec in tensor_specs(specs) if spec.framework is not None})
    return {"format": stated[0]} if len(stated) == 1 else {}


def carried_metadata(specs: Sequence[Spec], title: str) -> dict[str, str]:
    """The metadata to write: the root's text attributes, and the framework. Notes say what is left out."""
    attrs = next((spec.attrs for spec in specs if isinstance(spec, GroupSpec) and not spec.name), {})
    texts = {
        key: value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)
        for key, value in attrs.items()
        if isinstance(value, str | bytes)
    }
    metadata = {key: text for key, text in texts.items() if is_unicode(key + text)} | _framework(specs)
    held = {key for key, text in texts.items() if metadata.get(key) == text}
    note_lost_attrs(specs, title, lambda spec, key: not spec.name and key in held)
    note_unused_storage_options(specs, title)
    return metadata


def with_layouts(
    metadata: Mapping[str, str], layouts: Mapping[str, Layout], stored: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """Metadata with the layouts of a file's tensors: these, and the `stored` ones of its other keys."""
    tensors = {key: each for key, each in (stored or {}).items() if key not in layouts}
    tensors |= {key: layout_object(layout) for key, layout in layouts.items() if layout}
    text = json.dumps({"version": LAYOUT_VERSION, "tensors": tensors})
    return {**metadata, LAYOUT_KEY: text} if tensors else dict(metadata)


class SafetensorsDraft:
    """A file with its header written. `places` are by key, and count from the start of the file."""

    def __init__(self, file: WritableFile, places: Mapping[str, Entry]) -> None:
        self.file, self._places = file, places

    @classmethod
    def allocated(
        cls,
        path_for: Callable[[int], str],
        label: str,
        entries: Mapping[str, Entry],
        metadata: Mapping[str, str],
    ) -> "SafetensorsDraft":
        """`path_for` gives the path at which to write a file of some size."""
        placed, end = dict(entries), 0
        # No holes are allowed, so only with the widest types first is every tensor aligned.
        for key, entry in sorted(entries.items(), key=lambda item: -item[1].alignment):
            placed[key] = entry._replace(start=end)
            end += entry.size
        header = header_bytes(placed, metadata)
        size = len(header) + end
        places = {key: entry._replace(start=len(header) + entry.start) for key, entry in placed.items()}
        return cls(allocate(path_for(size), size, header, label), places)

    def take_bytes(self, key: str, node: StoredTensor) -> None:
        pieces = node.shard.file.pieces(node.offset, node.offset + node.entry.size)
        self.file.write_pieces(self._places[key].start, pieces)

    def slot(self, key: str) -> Slot:
        code, shape, offset, _ = self._places[key]
        dtype = stored_dtype(code)
        assert dtype is not None
        return FileSlot(WritableArray(self.file, offset, shape, dtype))

    @contextmanager
    def write(self, key: str, spec: TensorSpec) -> Iterator[Slot | None]:
        if origin := _as_stored(spec):
            self.take_bytes(key, origin)
        yield None if origin else self.slot(key)


class Writer(FileSink):
    def __init__(
        self, title: str, holds: Holds, transaction: Transaction, existing: Container | None
    ) -> None:
        super().__init__(title, holds, transaction, existing)
        existing = existing and existing.as_parts()
        assert existing is None or isinstance(existing, SafetensorsFile)
        if existing is not None and existing.only_shard is None:
            raise TensorError(
                f"{self.path} is the index of a sharded checkpoint, which cannot be written to",
                "Name the shard that holds the tensor, or a new .safetensors file.",
            )
        self._shard = existing.only_shard if existing else None
        nodes = existing.tensors.values() if existing else ()
        self._old = {node.name: node for node in nodes if isinstance(node, StoredTensor)}
        # The name in the file, which differs where that could not be part of an address.
        self._keys = {name: node.key for name, node in self._old.items()}
        self._draft: SafetensorsDraft
        # The keys of the metadata that are to go.
        self._deleted: Sequence[str] = ()

    def refusal(self, spec: TensorSpec) -> str | None:
        return refusal(spec)

    def _refuse_listed_shard(self) -> None:
        shard = re.fullmatch(r"(.*)-\d+-of-\d+\.safetensors", self.path)
        if shard and os.path.exists(index := f"{shard[1]}.safetensors.index.json"):
            raise TensorError(
                f"{self.path} is a shard, and {index} would still list what is removed",
                f"Write the rest with: tensorcli copy {index} {index} --overwrite --exclude NAME",
            )

    def _drop_replaced_weights(self, tensors: Sequence[TensorSpec]) -> None:
        """Drop all the parts of a replaced weight, since an old scale would apply to the new values."""
        if self.existing is None or self.options.names_parts:
            return
        written = {spec.name for spec in tensors}
        for name in {spec.part_of or spec.name for spec in tensors}:
            if isinstance(old := self.existing.find(name), TensorNode):
                for stale in {name, *old.storage().parts} - written:
                    self._old.pop(stale, None)

    def begin(self, specs: Sequence[Spec]) -> None:
        if self.options.is_removing:
            self._refuse_listed_shard()
            origins = (spec.origin for spec in specs)
            self._keys = {node.name: node.key for node in origins if isinstance(node, StoredTensor)}
        metadata, tensors = carried_metadata(specs, self.format), tensor_specs(specs)
        if self.options.shard_size != WriteOptions().shard_size:
            note("--shard-size does nothing for one file; end the name in .safetensors.index.json")
        is_asked = any(
            "format" in spec.attrs for spec in specs if isinstance(spec, GroupSpec) and not spec.name
        )
        if self._shard and "format" in self._shard.attrs and not is_asked:
            metadata.pop("format", None)
        self._drop_replaced_weights(tensors)
        entries = {spec.name: entry_for(spec) for spec in tensors}
        self._start_draft(entries, {spec.name: spec.facts.layout for spec in tensors}, metadata)

    def edit_attrs(self, node: Node, values: Attrs, deleted: Sequence[str]) -> None:
        if node.name or LAYOUT_KEY in (*values, *deleted):
            cause = (
                f"{LAYOUT_KEY} changes only in a copy" if not node.name else "its tensors have no attributes"
            )
            raise TensorError(f"in safetensors, {cause}", f"The metadata is that of the file: {self.path}")
        self._deleted = deleted
        self._start_draft({}, {}, values)

    def _key(self, name: str) -> str:
        return self._keys.get(name, name)

    def _all_metadata(self, layouts: Mapping[str, Layout], added: Mapping[str, str]) -> dict[str, str]:
        try:
            attrs, stored = (self._shard.attrs, self._shard.layouts) if self._shard else ({}, {})
        except TensorError as error:
            raise error.about(self.path) from error
        attrs = {key: value for key, value in attrs.items() if key not in self._deleted}
        return with_layouts({**attrs, **added}, {self._key(name): layouts[name] for name in layouts}, stored)

    def _start_draft(
        self, new: Mapping[str, Entry], layouts: Mapping[str, Layout], metadata: Mapping[str, str]
    ) -> None:
        """Make the draft, with its header and the data of the tensors that `new` does not replace."""
        entries = {name: node.entry for name, node in self._old.items()} | dict(new)
        keyed = {self._key(name): entry for name, entry in entries.items()}
        metadata = self._all_metadata(layouts, metadata)
        self._draft = SafetensorsDraft.allocated(self.transaction.fresh, self.path, keyed, metadata)
        for name, node in self._old.items():
            if name not in new:
                self._draft.take_bytes(node.key, node)

    def write(self, spec: TensorSpec) -> AbstractContextManager[Slot | None]:
        return self._draft.write(self._key(spec.name), spec)

    @contextmanager
    def modify(self, node: TensorNode, layout: Layout | None) -> Iterator[Slot]:
        assert isinstance(node, StoredTensor)
        if layout is None or layout == node.layout():
            file = WritableFile(self.transaction.clone(), self.path)
            self._draft = SafetensorsDraft(file, {node.key: node.entry._replace(start=node.offset)})
        else:
            self._start_draft({}, {node.name: layout}, {})
        yield self._draft.slot(node.key)
