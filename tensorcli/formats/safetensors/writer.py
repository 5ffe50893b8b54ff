"""Writing a safetensors file. The header places every tensor first, so workers fill them in any order."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tensorcli.core.dtypes import dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import LAYOUT_KEY, LAYOUT_VERSION, Layout, layout_object
from tensorcli.core.nodes import Container, TensorNode
from tensorcli.core.sink import GroupSpec, Holds, Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, note_lost_attrs, note_unused_storage_options, tensor_specs
from tensorcli.formats.members import is_unicode, plain_bytes
from tensorcli.formats.safetensors.header import METADATA_KEY, Entry, header_bytes, stored_dtype, type_code
from tensorcli.formats.safetensors.reader import Checkpoint, StoredTensor
from tensorcli.storage.file_array import FileSlot, WritableArray
from tensorcli.storage.local import WritableFile, allocate
from tensorcli.storage.transaction import Transaction


def _as_stored(spec: TensorSpec) -> StoredTensor | None:
    """The origin, if it has a type that cannot be written, so that only its bytes can be taken."""
    origin = spec.origin
    if not (spec.verbatim and isinstance(origin, StoredTensor)):
        return None
    return origin if stored_dtype(origin.entry.code) is None else None


def _entry(spec: TensorSpec) -> Entry:
    if origin := _as_stored(spec):
        return origin.entry
    assert spec.shape is not None and spec.dtype is not None
    code = type_code(spec.dtype)
    assert code is not None
    return Entry(code, spec.shape, 0, plain_bytes(spec))


def _metadata(specs: Sequence[Spec]) -> dict[str, str]:
    """The root's attributes that are text."""
    attrs = next((spec.attrs for spec in specs if isinstance(spec, GroupSpec) and not spec.name), {})
    texts = {
        key: value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)
        for key, value in attrs.items()
        if isinstance(value, str | bytes)
    }
    return {key: text for key, text in texts.items() if is_unicode(key + text)}


class Writer(FileSink):
    def __init__(
        self, title: str, holds: Holds, transaction: Transaction, existing: Container | None
    ) -> None:
        super().__init__(title, holds, transaction, existing)
        assert existing is None or isinstance(existing, Checkpoint)
        if existing is not None and existing.only_shard is None:
            raise TensorError(
                f"{self.path} is the index of a sharded checkpoint, which cannot be written to",
                "Name the shard that holds the tensor, or a new .safetensors file.",
            )
        self._shard = existing.only_shard if existing else None
        nodes = existing.tensors.values() if existing else ()
        self._old = {node.name: node for node in nodes if isinstance(node, StoredTensor)}
        self._file: WritableFile
        # By name, counted from the start of the file.
        self._placed: dict[str, Entry] = {}

    def refusal(self, spec: TensorSpec) -> str | None:
        if spec.name == METADATA_KEY or not is_unicode(spec.name):
            return "no tensor in it can have that name"
        if _as_stored(spec):
            return None
        if spec.shape is None or spec.dtype is None:
            return "it has no shape or type that safetensors knows"
        return None if type_code(spec.dtype) else f"the format has no type for {dtype_name(spec.dtype)}"

    def begin(self, specs: Sequence[Spec]) -> None:
        metadata, tensors = _metadata(specs), tensor_specs(specs)
        note_lost_attrs(specs, self.format, lambda spec, key: not spec.name and key in metadata)
        note_unused_storage_options(specs, self.format)
        entries = {spec.name: _entry(spec) for spec in tensors}
        self._start_draft(entries, {spec.name: spec.facts.layout for spec in tensors}, metadata)

    def _key(self, name: str) -> str:
        return self._old[name].key if name in self._old else name

    def _all_metadata(self, layouts: Mapping[str, Layout], added: Mapping[str, str]) -> dict[str, str]:
        try:
            stored: dict[str, Any] = dict(self._shard.layouts) if self._shard else {}
        except TensorError as error:
            raise error.about(self.path) from error
        for name, layout in layouts.items():
            stored.pop(self._key(name), None)
            if layout:
                stored[self._key(name)] = layout_object(layout)
        metadata = {**(self._shard.attrs if self._shard else {}), **added}
        if stored:
            metadata[LAYOUT_KEY] = json.dumps({"version": LAYOUT_VERSION, "tensors": stored})
        return metadata

    def _start_draft(
        self, new: Mapping[str, Entry], layouts: Mapping[str, Layout], metadata: Mapping[str, str]
    ) -> None:
        """Make the draft, with its header and the data of the tensors that `new` does not replace."""
        entries = {name: node.entry for name, node in self._old.items()} | dict(new)
        end = 0
        # No holes are allowed, so only with the widest types first is every tensor aligned.
        for name, entry in sorted(entries.items(), key=lambda item: -item[1].alignment):
            entries[name] = entry._replace(start=end)
            end += entry.size
        keyed = {self._key(name): entry for name, entry in entries.items()}
        header = header_bytes(keyed, self._all_metadata(layouts, metadata))
        size = len(header) + end
        self._file = allocate(self.transaction.fresh(size), size, header, self.path)
        self._placed = {
            name: entry._replace(start=len(header) + entry.start) for name, entry in entries.items()
        }
        for name, node in self._old.items():
            if name not in new:
                self._take_bytes(name, node)

    def _take_bytes(self, name: str, node: StoredTensor) -> None:
        pieces = node.shard.file.pieces(node.offset, node.offset + node.entry.size)
        self._file.write_pieces(self._placed[name].start, pieces)

    def _slot(self, name: str) -> Slot:
        code, shape, offset, _ = self._placed[name]
        dtype = stored_dtype(code)
        assert dtype is not None
        return FileSlot(WritableArray(self._file, offset, shape, dtype))

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot | None]:
        if origin := _as_stored(spec):
            self._take_bytes(spec.name, origin)
        yield None if origin else self._slot(spec.name)

    @contextmanager
    def modify(self, node: TensorNode, layout: Layout | None) -> Iterator[Slot]:
        assert isinstance(node, StoredTensor)
        if layout is None or layout == node.layout():
            self._file = WritableFile(self.transaction.clone(), self.path)
            self._placed[node.name] = node.entry._replace(start=node.offset)
        else:
            self._start_draft({}, {node.name: layout}, {})
        yield self._slot(node.name)
