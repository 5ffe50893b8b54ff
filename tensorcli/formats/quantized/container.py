"""A file in which the parts of each quantized weight are listed as that weight."""

from collections.abc import Callable, Iterator, Sequence, Set
from copy import copy
from functools import cached_property
from typing import NamedTuple

from tensorcli.core.dtypes import FLOAT32
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, GroupNode, Node, Storage, TensorNode
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Source
from tensorcli.core.urls import is_url
from tensorcli.formats.quantized.parts import Weight, may_be_conv1d, split_module
from tensorcli.storage.source import together


class FoundWeights(NamedTuple):
    weights: Sequence[Weight]
    activation_scales: Set[str]
    # Whether the parts are recognised by their names. If not, they would form no weight in another file.
    are_known_by_name: bool = True


class WeightNode(TensorNode):
    dtype, type_name = FLOAT32, "float32"

    def __init__(self, file: Container, name: str, weight: Weight, is_known_by_name: bool) -> None:
        super().__init__(file, name)
        self._weight, self._is_known_by_name = weight, is_known_by_name
        self.needs_config = weight.needs_config

    @cached_property
    def _source(self) -> Source | TensorError:
        try:
            return self._weight.open()
        except TensorError as error:
            return error

    @property
    def shape(self) -> Shape | None:  # type: ignore[override]
        return None if isinstance(self._source, TensorError) else self._source.shape

    def open(self) -> Source:
        if isinstance(self._source, TensorError):
            raise self._source
        return self._source

    def _parts(self) -> list[TensorNode]:
        found = map(self.container.as_parts().find, self._weight.parts)
        return [node for node in found if isinstance(node, TensorNode)]

    def storage(self) -> Storage:
        storages = [part.storage() for part in self._parts()]
        return storages[0]._replace(
            stored_bytes=sum(each.stored_bytes or 0 for each in storages),
            encoding=self._weight.encoding,
            parts=self._weight.parts,
        )

    def used_by(self) -> Sequence[str] | None:
        return self._parts()[0].used_by()

    def parts_named_for(self, name: str) -> dict[str, TensorNode] | None:
        (old_module, old_last), (module, last) = split_module(self.name), split_module(name)
        # Under some names the same parts would be read with their axes swapped.
        if not self._is_known_by_name or last != old_last or may_be_conv1d(name) != may_be_conv1d(self.name):
            return None
        return {module + part.name.removeprefix(old_module): part for part in self._parts()}


class _Index(NamedTuple):
    # What stands in place of the stored tensor of that name, or is new.
    nodes: dict[str, TensorNode]
    # For each part, the weights that are listed in its place. Only the part with the codes has any.
    listed: dict[str, list[WeightNode]]


class QuantizedFile(Container):
    """Lists weights in place of their parts. A part can still be named, unless its weight has that name."""

    def __init__(self, stored: Container, find_weights: Callable[[], FoundWeights]) -> None:
        super().__init__(stored.path)
        self._stored, self._find_weights = stored, find_weights
        self.framework, self.groups_are_wrappers = stored.framework, stored.groups_are_wrappers

    @property
    def unread(self) -> Sequence[str]:
        return self._stored.unread

    @unread.setter
    def unread(self, filenames: Sequence[str]) -> None:
        self._stored.unread = filenames

    @cached_property
    def _index(self) -> _Index:
        """Find the weights. This is lazy, so that `--stored` needs no configuration."""
        found, index = self._find_weights(), _Index({}, {})
        for weight in found.weights:
            is_taken = weight.name in index.nodes or (
                weight.name not in weight.parts and self._stored.find(weight.name) is not None
            )
            name = weight.parts[0] if is_taken else weight.name
            index.nodes[name] = node = WeightNode(self, name, weight, found.are_known_by_name)
            for part in weight.parts:
                index.listed.setdefault(part, [])
            index.listed[weight.parts[0]].append(node)
        for name in found.activation_scales - index.listed.keys():
            if isinstance(scale := copy(self._stored.find(name)), TensorNode):
                scale.scales_activations, index.nodes[name] = True, scale
        return index

    def address_of(self, name: str) -> str:
        return self._stored.address_of(name)

    def find(self, name: str) -> GroupNode | TensorNode | None:
        return self._index.nodes.get(name) or self._stored.find(name)

    def _listing(self, group: GroupNode) -> Iterator[Node]:
        nodes, listed = self._index
        for node in self._stored.walk(group):
            yield from listed[node.name] if node.name in listed else [nodes.get(node.name, node)]

    def walk(self, group: GroupNode) -> Iterator[Node]:
        nodes = list(self._listing(group))
        if is_url(self.path):
            # Some schemes state each shape in a tensor of its own, which costs a round trip.
            weights = [node for node in nodes if isinstance(node, WeightNode)]
            list(together(True, lambda weight: weight.shape, weights))
        return iter(nodes)

    def names(self, group: GroupNode) -> list[str]:
        return [node.name for node in self._listing(group)]

    def records_order(self, group: GroupNode) -> bool:
        return self._stored.records_order(group)

    def as_stored(self) -> Container:
        return self._stored

    def as_parts(self) -> Container:
        return self._stored

    def close(self) -> None:
        self._stored.close()
