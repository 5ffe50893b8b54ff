"""Finding and walking the objects of an HDF5 file."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from h5py import h5d, h5g, h5l, h5o, h5p

from tensorcli.core import interrupts
from tensorcli.core.address import join_name, natural_key
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, GroupNode, LinkNode, Node, TensorNode
from tensorcli.formats.base import FileContainer, ReadContext, UnopenedPart
from tensorcli.formats.hdf5.library import (
    DAMAGE_HINT,
    LIBRARY_ERRORS,
    Id,
    address_of,
    reason,
    to_bytes,
    to_text,
)
from tensorcli.formats.hdf5.read.header_cache import HeaderCache, ObjectHeader
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.links import DanglingError, Found, Location, root_of, step
from tensorcli.formats.hdf5.read.nodes import ExternalLink, Hdf5Group, Hdf5Object, Hdf5Tensor
from tensorcli.formats.signatures import Sample, hdf5_start, refuse_second_file
from tensorcli.storage.source import ByteSource

_HEADERS_AT_ONCE, _HEADER_BYTES = 512, 4 << 10


class _Link(NamedTuple):
    name: str
    kind: int
    # Of the object, for a hard link.
    address: int
    created: int | None


def _links(group: Id) -> list[_Link]:
    links = []

    def record(name: bytes, link: Any) -> None:
        links.append(_Link(to_text(name), link.type, link.u, link.corder if link.corder_valid else None))

    group.links.iterate(record, info=True)
    if all(link.created is not None for link in links):
        return sorted(links, key=lambda link: link.created or 0)
    return sorted(links, key=lambda link: natural_key(link.name))


def _members(
    group: Id, file: InputFile, header_cache: HeaderCache
) -> Iterator[tuple[_Link, ObjectHeader | None]]:
    """The links of a group, with the headers of their objects. Those are read many at a time."""
    links = _links(group)

    def with_headers(first: int) -> list[tuple[_Link, ObjectHeader | None]]:
        batch, headers = links[first : first + _HEADERS_AT_ONCE], {}
        addresses = [link.address for link in batch if link.kind == h5l.TYPE_HARD]
        if file.source.is_remote:
            # The library will ask for them one by one.
            starts = (header_cache.base + address for address in addresses)
            file.source.prefetch(range(start, start + _HEADER_BYTES) for start in starts)
        else:
            headers = header_cache.headers(addresses)
        return [(link, headers.get(link.address) if link.kind == h5l.TYPE_HARD else None) for link in batch]

    return chain.from_iterable(map(with_headers, range(0, len(links), _HEADERS_AT_ONCE)))


class Hdf5File(FileContainer):
    def __init__(self, source: ByteSource, context: ReadContext) -> None:
        super().__init__(source.label)
        self.file = InputFile(source, context.options, context.caches)
        self.file.handle()

    def _node(self, name: str, found: Found, address: int) -> Hdf5Object:
        kind = Hdf5Tensor if isinstance(found.item, h5d.DatasetID) else Hdf5Object
        return (Hdf5Group if isinstance(found.item, h5g.GroupID) else kind)(self, name, found, address)

    def _link_node(self, group: Id, name: str, home: InputFile) -> LinkNode:
        last = to_bytes(name.rpartition("/")[2])
        kind = group.links.get_info(last).type
        if kind == h5l.TYPE_SOFT:
            return LinkNode(self, name, "soft", to_text(group.links.get_val(last)))
        if kind == h5l.TYPE_EXTERNAL:
            return ExternalLink(self, name, home, *map(to_text, group.links.get_val(last)))
        return LinkNode(self, name, "user-defined", f"link class {kind}")

    def _step(self, group: Found, name: str) -> Found | None:
        try:
            return step(group, name.rpartition("/")[2])
        except DanglingError as error:
            link = self._link_node(group.item, name, group.location.file)
            raise TensorError(
                f"{link.address} is a dangling {link.kind} link to {link.target}: {error.cause}",
                f"See the file's links with: tensorcli inspect {self.path}",
            ) from error

    def find(self, name: str) -> GroupNode | TensorNode | None:
        what = f"{self.path}:{name} cannot be opened"
        with self.file.reading(what):
            found, reached = root_of(self.file), ""
            for part in filter(None, name.split("/")):
                reached = join_name(reached, part)
                if (inner := self._step(found, reached)) is None:
                    return None
                found = inner
        with found.location.file.reading(what):
            node = self._node(name, found, address_of(found.item))
        if isinstance(node, GroupNode | TensorNode):
            return node
        raise TensorError(
            f"{node.address} is a committed datatype, not a tensor", "Name a dataset or a group."
        )

    def walk(self, group: GroupNode) -> Iterator[Node]:
        assert isinstance(group, Hdf5Group)
        home = group.file
        seen: dict[int, Hdf5Object] = {group.identity[1]: group}
        with home.reading(f"{group.address} cannot be listed"):
            item, header_cache = group.item(), HeaderCache(home)
            # A stack, because groups can nest more deeply than Python recurses.
            stack = [(group, item, _members(item, home, header_cache))]
        while stack:
            interrupts.checkpoint()
            parent, holder, links = stack[-1]
            link, header = next(links, (None, None))
            if link is None:
                stack.pop()
                continue
            name = join_name(parent.name, link.name)
            node: Node
            try:
                if link.kind != h5l.TYPE_HARD:
                    node = self._link_node(holder, name, home)
                elif first := seen.get(link.address):
                    is_datatype = type(first) is Hdf5Object
                    node = first if is_datatype else LinkNode(self, name, "hard", f"/{first.name}")
                else:
                    is_direct = parent.stored_name == parent.name
                    stored_name = name if is_direct else join_name(parent.stored_name, link.name)
                    if header and (like := header_cache.first_like(header)):
                        node = like.copy_for(name, stored_name, link.address, header.offset)
                    else:
                        item = h5o.open(holder, to_bytes(link.name))
                        node = self._node(name, Found(Location(home, stored_name), item), link.address)
                        header_cache.remember(header, node)
                    if isinstance(node, Hdf5Group):
                        stack.append((node, item, _members(item, home, header_cache)))
                    seen[link.address] = node
            except LIBRARY_ERRORS as error:
                home.source.check_unchanged()
                fault = TensorError(f"HDF5 cannot open it: {reason(error)}", DAMAGE_HINT)
                node = UnopenedPart(self, name, "hdf5", fault, "unreadable")
            if type(node) is Hdf5Object:
                parent.datatypes[link.name] = node
            else:
                yield node
        home.source.check_unchanged()

    def names(self, group: GroupNode) -> list[str]:
        assert isinstance(group, Hdf5Group)
        names: list[str] = []

        def is_too_deep(stored: bytes) -> bool | None:
            names.append(join_name(group.name, to_text(stored)))
            return stored.count(b"/") > 100 or None

        # Unlike `walk`, the library's visit recurses without a limit, and stops at a damaged object.
        with suppress(*LIBRARY_ERRORS):
            item = group.item()
            if not item.links.visit(is_too_deep):
                return names
        return super().names(group)

    def records_order(self, group: GroupNode) -> bool:
        assert isinstance(group, Hdf5Group)
        with group.file.reading(f"{group.address} cannot be listed"):
            return bool(group.item().get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED)

    def close(self) -> None:
        self.file.close()


def _stated_end(source: ByteSource) -> int:
    """From the superblock, since the library tells only the size of the file."""
    start = hdf5_start(Sample(source))
    if start is None or len(block := source.read(start, 128)) < 128:
        return source.size
    # By its version: where it has the width of an address, and its first address. The end is the third.
    width_at, first = {0: (13, 24), 1: (13, 28)}.get(block[8], (9, 12))
    width = block[width_at]
    return int.from_bytes(block[first + 2 * width : first + 3 * width], "little")


def open_container(source: ByteSource, context: ReadContext) -> Container:
    refuse_second_file(source, _stated_end(source))
    stored = Hdf5File(source, context)
    if not stored.file.is_matlab:
        return stored
    from tensorcli.formats.hdf5.read.matlab_file import Matlab73File

    return Matlab73File(stored)
