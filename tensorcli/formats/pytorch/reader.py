"""A PyTorch file, or all the shards of a checkpoint, as one container."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

from tensorcli.core.address import ancestors, join_name, normal_name
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, Container, GroupNode, Node, Storage, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.tensor import Source
from tensorcli.core.urls import plain_path
from tensorcli.formats.base import FileContainer, ReadContext, file_stem
from tensorcli.formats.pytorch.distributed import read_distributed
from tensorcli.formats.pytorch.parts import Branch, Part, as_group
from tensorcli.formats.pytorch.storages import read_all_saved, read_saved
from tensorcli.formats.pytorch.tensors import TensorDescription
from tensorcli.formats.pytorch.tree import interpreted
from tensorcli.formats.safetensors.shard_index import read_shards
from tensorcli.formats.signatures import HEAD_BYTES, is_distributed_metadata, is_json_object
from tensorcli.storage.source import ByteSource


class _Tensor(TensorNode):
    def __init__(self, container: Container, name: str, described: TensorDescription) -> None:
        super().__init__(container, name)
        self._described = described
        self.shape, self.type_name = described.shape, described.type_name

    @cached_property
    def _source(self) -> Source | TensorError:
        make = self._described.source
        try:
            return make if isinstance(make, TensorError) else make()
        except TensorError as error:
            return error

    @cached_property
    def dtype(self) -> DType | None:  # type: ignore[override]
        return None if isinstance(self._source, TensorError) else self._source.dtype

    def open(self) -> Source:
        if isinstance(self._source, TensorError):
            raise self._source
        return self._source

    def storage(self) -> Storage:
        each = self._described
        return Storage("pytorch", None, each.compression, each.stored_bytes, each.remarks, each.encoding)

    def layout(self) -> Layout:
        return Layout(quantization=self._described.quantization)


class _Group(GroupNode):
    def __init__(self, container: Container, name: str) -> None:
        super().__init__(container, name)
        self.values: dict[str, Any] = {}

    def attrs(self) -> Attrs:
        return self.values


class _PyTorchFile(FileContainer):
    framework = "pt"


class _BareTensor(_PyTorchFile):
    has_names = False

    def __init__(self, path: str, described: TensorDescription) -> None:
        super().__init__(path)
        self._node = _Tensor(self, file_stem(path), described)

    def find(self, name: str) -> TensorNode | None:
        return self._node if name in ("", self._node.name) else None

    def walk(self, group: GroupNode) -> Iterator[Node]:
        yield self._node


class _Checkpoint(_PyTorchFile):
    groups_are_wrappers = True

    def __init__(self, path: str, root: Branch) -> None:
        super().__init__(path)
        self._groups = {"": _Group(self, "")}
        self._tensors: dict[str, _Tensor] = {}
        self._in_order: list[Node] = []
        self._first_names: dict[Hashable, str] = {}
        self._clashes: Counter[str] = Counter()
        self._add(self._groups[""], "", root)

    def _add(self, group: _Group, prefix: str, branch: Branch) -> None:
        for key, part in branch.members:
            value, key = part.value, prefix + key
            if isinstance(value, TensorDescription):
                self._add_tensor(self._name(group, key), value)
            elif not isinstance(value, Branch):
                group.values[self._unused(key, group.values)] = value
            elif value.is_tensor:
                self._add(group, key, value)
            elif branch.is_module and value.is_module:
                self._add(group, f"{key}.", value)
            else:
                self._add(self._group(self._name(group, key)), "", value)

    @staticmethod
    def _name(group: _Group, key: str) -> str:
        return join_name(group.name, normal_name(key) or "_")

    def _unused(self, name: str, taken: dict[str, Any]) -> str:
        """A name that is not taken yet.

        The keys 1 and "1" are spelt alike, and neither may hide the other.
        """
        unused = name
        while unused in taken:
            self._clashes[name] += 1
            unused = f"{name}_{self._clashes[name] + 1}"
        if self._clashes.get(name) == 1 and unused != name:
            note(f"{self.path}: two keys are spelled {name!r}, so the later goes by {unused!r}")
        return unused

    def _group(self, name: str) -> _Group:
        """Find or make a group, and the groups that slashes in its key imply."""
        if name not in self._groups:
            if name.count("/") > 1000:
                raise TensorError(f"the name {name!r:.60} has more than the limit of 1000 slashes")
            for each in (*ancestors(name), name):
                if each not in self._groups:
                    self._groups[each] = _Group(self, each)
                    self._in_order.append(self._groups[each])
        return self._groups[name]

    def _add_tensor(self, name: str, described: TensorDescription) -> None:
        name = self._unused(name, self._tensors)
        self._group(name.rpartition("/")[0])
        if (
            described.view is not None
            and (first := self._first_names.setdefault(described.view, name)) != name
        ):
            described = described._replace(remarks=(*described.remarks, f"tied to {first}"))
        self._tensors[name] = _Tensor(self, name, described)
        self._in_order.append(self._tensors[name])

    def find(self, name: str) -> GroupNode | TensorNode | None:
        return self._tensors.get(name) or self._groups.get(name)

    def walk(self, group: GroupNode) -> Iterator[Node]:
        prefix = f"{group.name}/" if group.name else ""
        return (node for node in self._in_order if node.name.startswith(prefix))

    def records_order(self, group: GroupNode) -> bool:
        return True


def _shard_members(source: ByteSource, context: ReadContext) -> dict[str, Part]:
    root = interpreted(read_saved(source, context.caches)).value
    members = dict(root.members) if isinstance(root, Branch) else {}
    remark = f"in {os.path.basename(plain_path(source.label))}"
    for key, part in members.items():
        if isinstance(part.value, TensorDescription):
            members[key] = part._replace(value=part.value._replace(remarks=(*part.value.remarks, remark)))
    return members


def open_container(source: ByteSource, context: ReadContext) -> Container:
    head = source.read(0, HEAD_BYTES)
    if is_distributed_metadata(head):
        return _Checkpoint(source.label, read_distributed(source, context.caches))
    if is_json_object(head):
        homes = read_shards(source, "PyTorch", lambda shard: _shard_members(shard, context), dict.keys)
        return _Checkpoint(source.label, Branch([(key, shard[key]) for key, shard in homes.items()]))
    saved, error = read_all_saved(source, context.caches)
    parts = list(map(interpreted, saved))
    if error:
        parts.append(Part(TensorDescription(None, "unknown", error)))
    if len(parts) > 1:
        return _Checkpoint(source.label, Branch([(str(number), part) for number, part in enumerate(parts)]))
    if isinstance(parts[0].value, TensorDescription):
        return _BareTensor(source.label, parts[0].value)
    return _Checkpoint(source.label, as_group(parts[0]))
