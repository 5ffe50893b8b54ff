"""The groups and arrays of a Zarr store."""

import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from tensorcli.core.address import STDIO, absolute, is_pattern, join_name, natural_key
from tensorcli.core.axes import AxisNames
from tensorcli.core.dtypes import dtype_name, is_extension_float
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import LAYOUT_KEY, Layout, load_layout
from tensorcli.core.nodes import Attrs, Container, GroupNode, LinkNode, Node, Storage, TensorNode
from tensorcli.core.urls import plain_path
from tensorcli.formats.base import FileContainer, ReadContext, UnopenedPart, file_stem
from tensorcli.formats.roles import role_labels
from tensorcli.formats.zarr.array import ZarrArray
from tensorcli.formats.zarr.attributes import AXIS_NAMES, meant_attrs
from tensorcli.formats.zarr.metadata import (
    DTYPE_KEY,
    Document,
    consolidated_names,
    describe_codecs,
    read_document,
    type_key,
)
from tensorcli.storage.source import STORE_MARKERS, ByteSource, Folder, together

_CHUNK_KEY = re.compile(r"(c[./])?[0-9]+([./][0-9]+)*|c")


class ZarrGroup(GroupNode):
    def __init__(self, container: Container, name: str, folder: Folder, document: Document) -> None:
        super().__init__(container, name)
        self.folder = folder
        self._attrs: Attrs = document["attributes"]

    def attrs(self) -> Attrs:
        return self._attrs


def _distant_stored_bytes(folder: Folder) -> int | None:
    if (sizes := folder.sizes_below()) is None:
        return None
    return sum(size for name, size in sizes.items() if name not in (*STORE_MARKERS, ".zattrs"))


def _stored_bytes(folder: Folder, above: frozenset[Hashable]) -> int:
    """The size of the chunks. `above` stops a cycle of symlinks."""
    total, above = 0, above | {folder.identity}
    for found in map(folder.find, set(folder.names()) - {*STORE_MARKERS, ".zattrs"}):
        if isinstance(found, ByteSource):
            total += found.size
        elif found is not None and found.identity not in above:
            total += _stored_bytes(found, above)
    return total


class ArrayNode(TensorNode):
    def __init__(self, container: Container, name: str, folder: Folder, document: Document) -> None:
        super().__init__(container, name)
        self._folder, self.document = folder, document
        self._array: ZarrArray | TensorError
        try:
            self._array = ZarrArray(folder, document, self.address)
        except TensorError as error:
            self._array = error
        if isinstance(self._array, ZarrArray):
            self.shape, self.dtype = self._array.shape, self._array.stored
            self.type_name = "string" if self.dtype.hasobject else dtype_name(self.dtype)
        else:
            self.shape = self.dtype = None
            stated = document.get(type_key(document))
            self.type_name = stated if isinstance(stated, str) else "unknown"

    def storage(self) -> Storage:
        chunks = self._array.chunks if isinstance(self._array, ZarrArray) else None
        compression, remarks = describe_codecs(self.document)
        size = None
        # A partial sum would be wrong.
        with suppress(TensorError):
            folder = self._folder
            size = _distant_stored_bytes(folder) if folder.is_remote else _stored_bytes(folder, frozenset())
        return Storage("zarr", chunks or None, compression, size, remarks)

    @property
    def labels(self) -> tuple[object, ...]:  # type: ignore[override]
        return role_labels(self)

    def open(self) -> ZarrArray:
        if isinstance(self._array, TensorError):
            raise self._array
        self._array.measure_strings()
        return self._array

    def attrs(self) -> Attrs:
        is_narrow = self.dtype is not None and is_extension_float(self.dtype)
        hidden = (LAYOUT_KEY, DTYPE_KEY) if is_narrow else (LAYOUT_KEY,)
        return {key: value for key, value in self.document["attributes"].items() if key not in hidden}

    def portable_attrs(self) -> Attrs:
        return meant_attrs(self.attrs(), self.document, self.dtype)

    def axis_names(self) -> AxisNames | None:
        names = self.document.get("dimension_names") or self.document["attributes"].get(AXIS_NAMES)
        if not isinstance(names, list) or len(names) != len(self.shape or ()):
            return None
        return tuple(name if isinstance(name, str) else None for name in names) if any(names) else None

    def layout(self) -> Layout:
        attrs = self.document["attributes"]
        return load_layout(attrs[LAYOUT_KEY]) if LAYOUT_KEY in attrs else Layout()


def _files_below(folder: Folder, above: frozenset[Hashable], inside: str = "") -> Iterator[str]:
    """Relative paths, each folder's metadata first."""
    names = folder.names()
    yield from (join_name(inside, name) for name in names if name in STORE_MARKERS)
    for name in names:
        if name.startswith("."):
            continue
        if not isinstance(found := folder.find(name), Folder):
            yield join_name(inside, name)
        elif found.identity not in above:
            yield from _files_below(found, above | {folder.identity}, join_name(inside, name))


def _implied_document(folder: Folder) -> Document | None:
    """A folder without metadata is a group if it has nodes below it, as some writers leave them."""
    has_chunks = False
    for path in _files_below(folder, frozenset()):
        if path.rpartition("/")[2] in STORE_MARKERS:
            return {"node_type": "group", "attributes": {}}
        has_chunks = has_chunks or _CHUNK_KEY.fullmatch(path) is not None
    if has_chunks:
        raise TensorError(
            f"{folder.label} has chunks, but no zarr.json or .zarray", "Copy or write the store again."
        )
    return None


class ZarrStore(FileContainer):
    def __init__(self, folder: Folder, context: ReadContext, path: str | None = None) -> None:
        super().__init__(path or folder.label)
        if (document := read_document(folder) or _implied_document(folder)) is None:
            raise TensorError(
                "it is no Zarr store: it has no zarr.json, .zarray or .zgroup", "Copy or write it again."
            )
        self._folder, self._document = folder, document
        self.has_names = document.get("node_type") == "group"
        stem = file_stem(
            self.path if self.path == STDIO else absolute(plain_path(self.path)).removesuffix(".zip")
        )
        self._root = self._node("" if self.has_names else stem, folder, document)

    def _node(self, name: str, folder: Folder, document: Document) -> ZarrGroup | ArrayNode:
        return (ZarrGroup if document.get("node_type") == "group" else ArrayNode)(
            self, name, folder, document
        )

    def find(self, name: str) -> GroupNode | TensorNode | None:
        if name in ("", self._root.name):
            return self._root
        if not self.has_names or "\0" in name or ".." in name.split("/"):
            return None
        if (name.endswith("]") or is_pattern(name)) and not self._folder.can_list:
            # It is an index or a pattern, and a server may refuse an absent name in place of denying it.
            return None
        try:
            folder = self._folder.find(name)
            if not isinstance(folder, Folder):
                return None
            if (document := read_document(folder)) is None and self._may_be_implied(name):
                document = _implied_document(folder)
            if document is not None:
                return self._node(name, folder, document)
        except TensorError as error:
            return UnopenedPart(self, name, "zarr", error)
        return None

    def _may_be_implied(self, name: str) -> bool:
        """Whether a folder without metadata may be a group. Hidden folders and an array's own may not."""
        parent, _, last = name.rpartition("/")
        return self._folder.can_list and not last.startswith(".") and isinstance(self.find(parent), GroupNode)

    @cached_property
    def _consolidated(self) -> dict[str, set[str]] | None:
        return None if self._folder.can_list else consolidated_names(self._folder, self._document)

    def _members(self, group: ZarrGroup) -> Iterable[str]:
        return group.folder.names() if self._consolidated is None else self._consolidated.get(group.name, ())

    def _member(self, name: str) -> GroupNode | TensorNode | None:
        if (node := self.find(name)) is not None or self._consolidated is None:
            return node
        error = TensorError(
            f"the consolidated metadata of {self.path} lists {name}, but the server does not have it",
            "Upload it again, or consolidate the store again.",
        )
        return UnopenedPart(self, name, "zarr", error)

    def walk(self, group: GroupNode) -> Iterator[Node]:
        yield from self._walk(group, {}) if isinstance(group, ZarrGroup) else [self._root]

    def _walk(self, group: ZarrGroup, above: dict[Hashable, str]) -> Iterator[Node]:
        """`above` has the name of each enclosing group by its folder, to stop at a cycle of symlinks."""
        above = {**above, group.folder.identity: group.name}
        names = [join_name(group.name, entry) for entry in sorted(self._members(group), key=natural_key)]
        for node in together(self._folder.is_remote, self._member, names):
            if not isinstance(node, ZarrGroup):
                yield from filter(None, [node])
            elif node.folder.identity in above:
                yield LinkNode(self, node.name, "soft", f"/{above[node.folder.identity]}")
            else:
                yield node
                yield from self._walk(node, above)


open_container = ZarrStore
