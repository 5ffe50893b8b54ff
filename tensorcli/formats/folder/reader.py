"""A folder as one container: its checkpoint, or else every tensor file in and below it."""

import os
import re
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property

from tensorcli.core.address import join_name, natural_key
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, GroupNode, LinkNode, Node, TensorNode
from tensorcli.core.notes import note
from tensorcli.formats import recognition, table
from tensorcli.formats.base import FileContainer, ReadContext, UnopenedPart
from tensorcli.formats.folder.contents import Contents, Entry, checkpoint_name, contents_of, shard_names
from tensorcli.formats.folder.mounts import Mount
from tensorcli.storage.source import Folder, together

# Files that hold the same model again, for another framework.
_SAME_MODEL = re.compile(r"((pytorch|tf)_model|model|consolidated)\b.*|.*\.(onnx|gguf)")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


class _UnopenedFile(FileContainer):
    """Stands for a file or subfolder that cannot be read, so that no command silently skips it."""

    has_names = False

    def __init__(self, path: str, format_name: str, error: TensorError) -> None:
        super().__init__(path)
        self._node = UnopenedPart(self, "", format_name, error)

    def find(self, name: str) -> TensorNode:
        return self._node

    def walk(self, group: GroupNode) -> Iterator[Node]:
        yield self._node


class _Subfolder(GroupNode):
    def __init__(
        self, container: "TensorFolder", name: str, folder: Folder, above: dict[Hashable, str]
    ) -> None:
        super().__init__(container, name)
        self.folder, self._owner = folder, container
        # The name of this and each enclosing group by its folder, to stop at a cycle of symlinks.
        self._above = {**above, folder.identity: name}
        self._children: dict[str, Node] = {}

    @cached_property
    def contents(self) -> Contents:
        return contents_of(self.folder, self._owner.context.raw)

    def child(self, last: str) -> Node | None:
        """Open one entry. Each is opened only when needed, so naming one does not depend on the others."""
        if last not in self._children and (entry := self.contents.entries.get(last)):
            name = join_name(self.name, last)
            try:
                self._children[last] = self._open(name, entry)
            except (TensorError, OSError) as error:
                cause = error if isinstance(error, TensorError) else recognition.unreadable(error)
                path, named = os.path.join(self.folder.label, entry.filename), table.by_suffix(entry.filename)
                format_name = named.title.lstrip(".").lower() if named else "unknown"
                self._children[last] = self._owner.mount(_UnopenedFile(path, format_name, cause), name)
        return self._children.get(last)

    def _open(self, name: str, entry: Entry) -> Node:
        if isinstance(found := entry.found, TensorError):
            raise found
        if not (entry.is_subfolder and isinstance(found, Folder)):
            return self._owner.mount(self._owner.context.open(found), name)
        if found.identity in self._above:
            return LinkNode(self._owner, name, "soft", f"/{self._above[found.identity]}")
        subfolder = _Subfolder(self._owner, name, found, self._above)
        subfolder.contents  # noqa: B018 - one that cannot be listed must fail here
        return subfolder


class TensorFolder(FileContainer):
    def __init__(self, folder: Folder, context: ReadContext) -> None:
        super().__init__(folder.label)
        self.context = context
        self._mounts: list[Mount] = []
        self._views: dict[str, TensorFolder] = {}
        self._root = _Subfolder(self, "", folder, {})
        self._root.contents  # noqa: B018 - one that cannot be listed must fail here

    def mount(self, file: Container, name: str) -> Node:
        self._mounts.append(mount := Mount(file, name, self))
        root = mount.find(name)
        assert root is not None
        return root

    def find(self, name: str) -> GroupNode | TensorNode | None:
        node: Node | None = self._root
        parts = name.split("/") if name else []
        while parts and isinstance(node, _Subfolder):
            node = node.child(parts.pop(0))
        if isinstance(node, LinkNode):
            return self.find(join_name(node.target[1:], "/".join(parts)))
        if parts and isinstance(node, TensorNode) and node.may_hold_others:
            # The name may be in it, so the true cause is that it cannot be read.
            return node
        if parts and node is not None:
            return node.container.find(name)
        return node if isinstance(node, GroupNode | TensorNode) else None

    def walk(self, group: GroupNode) -> Iterator[Node]:
        if not isinstance(group, _Subfolder):
            yield from group.container.walk(group)
            return
        passed_over: list[str] = []
        nodes = self._walk(group, passed_over)
        if (first := next(nodes, None)) is None:
            pattern = os.path.join(group.folder.label, "*")
            raise TensorError(
                f"there is no tensor file in or below {group.folder.label}",
                f"Text files are read only when they are named, as by '{pattern}'.",
            )
        yield first
        yield from nodes
        if passed_over:
            note(f"these are skipped in {self.path}, as they are not tensor files: {_some(passed_over)}")

    def _walk(self, group: _Subfolder, passed_over: list[str]) -> Iterator[Node]:
        passed_over += [join_name(group.name, filename) for filename in group.contents.passed_over]
        for node in filter(None, together(group.folder.is_remote, group.child, group.contents.entries)):
            if isinstance(node, _Subfolder):
                inside = self._walk(node, passed_over)
                # A subfolder with no tensor file below it is no group.
                if (first := next(inside, None)) is not None:
                    yield from (node, first)
                    yield from inside
            else:
                yield node
                if isinstance(node, GroupNode):
                    yield from node.container.walk(node)

    def records_order(self, group: GroupNode) -> bool:
        return not isinstance(group, _Subfolder) and group.container.records_order(group)

    def _with_files(self, key: str, view: Callable[[Container], Container]) -> Container:
        """The same folder, with another view of each file."""
        if key not in self._views:
            context = self.context._replace(opener=lambda source, raw: view(self.context.opener(source, raw)))
            self._views[key] = TensorFolder(self._root.folder, context)
        return self._views[key]

    def as_stored(self) -> Container:
        return self._with_files("stored", lambda file: file.as_stored())

    def as_parts(self) -> Container:
        return self._with_files("parts", lambda file: file.as_parts())

    def close(self) -> None:
        for each in (*self._mounts, *self._views.values()):
            each.close()


def open_container(folder: Folder, context: ReadContext) -> Container:
    if (name := checkpoint_name(folder)) is None or (file := folder.find(name)) is None:
        return TensorFolder(folder, context)
    try:
        checkpoint = context.open(file)
    except TensorError as error:
        raise error.about(file.label) from error
    others = set(folder.names()) - {name, *shard_names(file)} if folder.can_list else set()
    unread = sorted(filter(recognition.is_named_as_tensors, others), key=natural_key)
    if name.removesuffix(".index.json") in unread:
        raise TensorError(f"it holds both {name} and {name.removesuffix('.index.json')}", "Name one of them.")
    if unread:
        note(f"{folder.label} is read as its checkpoint, {name}, and so without {_some(unread)}")
    checkpoint.unread = [each for each in unread if not _SAME_MODEL.fullmatch(each)]
    return checkpoint
