"""The groups and arrays of a Zarr store."""

import os
from collections.abc import Iterator
from contextlib import suppress

from tensorcli.core.address import STORE_MARKERS, absolute, join_name, natural_key
from tensorcli.core.dtypes import dtype_name, is_extension_float
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import LAYOUT_KEY, Layout, load_layout
from tensorcli.core.nodes import Attrs, Container, GroupNode, LinkNode, Node, Storage, TensorNode
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.zarr.array import ZarrArray
from tensorcli.formats.zarr.metadata import (
    DTYPE_KEY,
    Document,
    describe_codecs,
    read_document,
    type_key,
)


class ZarrGroup(GroupNode):
    def __init__(self, container: Container, name: str, document: Document) -> None:
        super().__init__(container, name)
        self._attrs: Attrs = document["attributes"]

    def attrs(self) -> Attrs:
        return self._attrs


class ArrayNode(TensorNode):
    def __init__(
        self,
        container: Container,
        name: str,
        folder: str,
        document: Document,
        fault: TensorError | None = None,
    ) -> None:
        super().__init__(container, name)
        self._folder, self.document = folder, document
        self._array: ZarrArray | TensorError
        try:
            self._array = fault or ZarrArray(folder, document, self.address)
        except TensorError as error:
            self._array = error
        if isinstance(self._array, ZarrArray):
            self.shape, self.dtype = self._array.shape, self._array.stored
            self.type_name = "string" if self.dtype.hasobject else dtype_name(self.dtype)
        else:
            self.shape = self.dtype = None
            stated = document.get(type_key(document))
            self.type_name = stated if isinstance(stated, str) else "unknown"

    def _stored_bytes(self) -> int:
        total = 0
        for folder, _, names in os.walk(self._folder):
            for name in set(names) - {*STORE_MARKERS, ".zattrs"}:
                with suppress(OSError):
                    total += os.path.getsize(os.path.join(folder, name))
        return total

    def storage(self) -> Storage:
        chunks = self._array.chunks if isinstance(self._array, ZarrArray) else None
        compression, remarks = describe_codecs(self.document)
        return Storage("zarr", chunks or None, compression, self._stored_bytes(), remarks)

    def open(self) -> ZarrArray:
        if isinstance(self._array, TensorError):
            raise self._array
        return self._array

    def attrs(self) -> Attrs:
        is_narrow = self.dtype is not None and is_extension_float(self.dtype)
        hidden = (LAYOUT_KEY, DTYPE_KEY) if is_narrow else (LAYOUT_KEY,)
        return {key: value for key, value in self.document["attributes"].items() if key not in hidden}

    def layout(self) -> Layout:
        attrs = self.document["attributes"]
        return load_layout(attrs[LAYOUT_KEY]) if LAYOUT_KEY in attrs else Layout()


class Store(Container):
    def __init__(self, path: str, document: Document) -> None:
        super().__init__(path)
        self.has_names = document.get("node_type") == "group"
        stem = os.path.splitext(os.path.basename(absolute(path)))[0]
        self._root = (
            ZarrGroup(self, "", document) if self.has_names else ArrayNode(self, stem, path, document)
        )

    def find(self, name: str) -> GroupNode | TensorNode | None:
        if name in ("", self._root.name):
            return self._root
        if not self.has_names or "\0" in name or ".." in name.split("/"):
            return None
        folder = os.path.join(self.path, name)
        try:
            document = read_document(folder)
        except TensorError as error:
            return ArrayNode(self, name, folder, {"attributes": {}}, error)
        if document is None:
            return None
        is_group = document.get("node_type") == "group"
        return ZarrGroup(self, name, document) if is_group else ArrayNode(self, name, folder, document)

    def walk(self, group: GroupNode) -> Iterator[Node]:
        yield from self._walk(group.name, {}) if self.has_names else [self._root]

    def _walk(self, name: str, above: dict[str, str]) -> Iterator[Node]:
        """`above` has the name of each enclosing group by its real path, to stop at a cycle of symlinks."""
        folder = os.path.join(self.path, name)
        above = {**above, os.path.realpath(folder): name}
        for entry in sorted(os.listdir(folder), key=natural_key):
            node = self.find(join_name(name, entry))
            if not isinstance(node, GroupNode):
                yield from filter(None, [node])
            elif (real := os.path.realpath(os.path.join(folder, entry))) in above:
                yield LinkNode(self, node.name, "soft", f"/{above[real]}")
            else:
                yield node
                yield from self._walk(node.name, above)


def open_container(path: str, options: ReadOptions) -> Container:
    document = read_document(path)
    if document is None:
        raise TensorError("it is a folder, and no Zarr store", "Name a folder with a zarr.json or .zgroup.")
    return Store(path, document)
