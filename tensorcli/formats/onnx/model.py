"""Finding the tensors of a model: in its graph, its subgraphs and its functions."""

import re
from array import array
from collections.abc import Collection
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from tensorcli.core.address import normal_name
from tensorcli.core.errors import TensorError
from tensorcli.core.notes import note
from tensorcli.formats.onnx.tensors import (
    FLOAT,
    INT64,
    STRING,
    RepeatedField,
    TensorDescription,
    TensorParser,
    zero_scalar,
)
from tensorcli.formats.onnx.wire import (
    DELIMITED,
    VARINT,
    Field,
    ProtobufReader,
    beyond_limit,
    damaged,
    short_content,
)

MAX_TENSORS = 250_000
MAX_NESTING = 64
MAX_PARTS = 250_000
MAX_NAME_LETTERS = 4096

# The fields that matter here, as onnx.proto numbers them. All are delimited unless they are named as varints.
_MODEL_VARINTS = {1: "ir_version", 5: "model_version"}
_MODEL_TEXTS = {2: "producer_name", 3: "producer_version", 4: "domain", 6: "doc_string"}
_MODEL_GRAPH, _MODEL_OPSET, _MODEL_METADATA, _MODEL_TRAINING, _MODEL_FUNCTION = 7, 8, 14, 20, 25
_TRAINING_GRAPHS = {1: "initialization", 2: "algorithm"}
_FUNCTION_NAME, _FUNCTION_NODE = 1, 7
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_SPARSE_INITIALIZER = 1, 5, 15
_NODE_OUTPUT, _NODE_NAME, _NODE_OPERATOR, _NODE_ATTRIBUTE, _NODE_DOMAIN = _NODE_FIELDS = 2, 3, 4, 5, 7
_ATTRIBUTE_NAME, _ATTRIBUTE_TENSOR, _ATTRIBUTE_GRAPH, _ATTRIBUTE_GRAPHS = 1, 5, 6, 11
_ATTRIBUTE_REFERENCE, _ATTRIBUTE_SPARSE = 21, 22
_ATTRIBUTE_FIELDS = (
    _ATTRIBUTE_NAME,
    _ATTRIBUTE_TENSOR,
    _ATTRIBUTE_GRAPH,
    _ATTRIBUTE_GRAPHS,
    _ATTRIBUTE_REFERENCE,
    _ATTRIBUTE_SPARSE,
)
# The attributes by which a Constant gives plain values: their field, their type, and whether they are a list.
_PLAIN_VALUES = {
    "value_float": (2, FLOAT, False),
    "value_int": (3, INT64, False),
    "value_string": (4, STRING, False),
    "value_floats": (7, FLOAT, True),
    "value_ints": (8, INT64, True),
    "value_strings": (9, STRING, True),
}
_ATTRIBUTE_LISTS = {number for number, _, is_list in _PLAIN_VALUES.values() if is_list}
_CONSTANT_NODE = re.compile(rb'(?s).*?"\x08Constant.*')


@cache
def _node_without_tensors() -> re.Pattern[bytes]:
    """A regex for most nodes that hold no tensor. It is many times faster than parsing their fields."""
    content = short_content()
    # The tags of a node's inputs, outputs, name, operator, notes, domain, overload and metadata.
    plain = r'(?!"\x08Constant)[\x0a\x12\x1a"2:BJ]'
    # An attribute has one kind of value, after its name. These tags are of numbers, strings and their lists.
    attribute = rf'\*(?=.\x0a{content}[\x15\x18"=:@BJ])'
    return re.compile(rf"(?>(?:{plain}|{attribute}){content})*+".encode(), re.DOTALL)


def _too_many_tensors() -> TensorError:
    return beyond_limit(f"it has more than the limit of {MAX_TENSORS:,} tensors")


class _Scope(NamedTuple):
    # What the names of its tensors start with.
    prefix: str = ""
    # The prefixes of the graphs around it, from the nearest.
    outer: tuple[str, ...] = ()

    def inner(self, name: str) -> "_Scope":
        if len(self.outer) >= MAX_NESTING:
            raise beyond_limit(f"its graphs nest deeper than the limit of {MAX_NESTING}")
        return _Scope(_short(f"{self.prefix}{normal_name(name)}/"), (self.prefix, *self.outer))


def _short(name: str) -> str:
    if len(name) > MAX_NAME_LETTERS:
        raise beyond_limit(
            f"the name {name[:40]!r}... is longer than the limit of {MAX_NAME_LETTERS} characters"
        )
    return name


class ModelParser:
    """`tensors` has each graph's initializers first, and then what its nodes hold, in the file's order."""

    def __init__(self, wire: ProtobufReader, parser: TensorParser) -> None:
        self._wire, self._parser = wire, parser
        self.attrs: dict[str, Any] = {}
        self._count = 0
        # Where each node starts and stops, by the prefixes of its graph and of those around that.
        self.node_spans: dict[tuple[str, ...], array[int]] = {}
        self.tensors = self._by_name(self._model())

    def _delimited(self, message: Field, numbers: Collection[int]) -> list[Field]:
        wanted = (
            each for each in self._wire.fields(message) if each.kind == DELIMITED and each.number in numbers
        )
        if len(fields := list(islice(wanted, MAX_PARTS + 1))) > MAX_PARTS:
            raise beyond_limit(f"a node or function has more than the limit of {MAX_PARTS:,} parts")
        return fields

    def _model(self) -> list[TensorDescription]:
        wire, found, graph_ends = self._wire, [], []
        metadata: dict[str, str] = {}
        for field in wire.fields(wire.root):
            if field.kind == VARINT and field.number in _MODEL_VARINTS:
                self.attrs[_MODEL_VARINTS[field.number]] = field.value
            elif field.kind != DELIMITED:
                continue
            elif field.number in _MODEL_TEXTS and field.stop > field.start:
                self.attrs[_MODEL_TEXTS[field.number]] = wire.text(field)
            elif field.number == _MODEL_GRAPH:
                graph_ends.append(field.stop)
                found += self._graph(field, _Scope())
            elif field.number == _MODEL_OPSET:
                self._opset(field)
            elif field.number == _MODEL_METADATA:
                metadata.update([wire.pair(field)])
            elif field.number == _MODEL_TRAINING:
                found += self._training(field)
            elif field.number == _MODEL_FUNCTION:
                found += self._function(field)
        self._check_whole(graph_ends)
        for key, text in metadata.items():
            self.attrs[f"metadata.{key}" if key in self.attrs else key] = text
        return found

    def _check_whole(self, graph_ends: list[int]) -> None:
        """Refuse a truncated model. A message has no end marker, so look for its required fields."""
        if not graph_ends:
            raise TensorError(
                "it has no graph, so it is truncated, or no ONNX model or tensor",
                "If it is TensorFlow's, convert it with tf2onnx.",
            )
        has_opset = any(key.startswith("opset.") for key in self.attrs)
        if graph_ends[-1] == self._wire.file.size and self.attrs.get("ir_version", 0) >= 3 and not has_opset:
            raise damaged("it is truncated after its graph, where its opsets should be")

    def _opset(self, message: Field) -> None:
        domain, version = "", 0
        for field in self._wire.fields(message):
            if field.key == (1, DELIMITED):
                domain = self._wire.text(field)
            elif field.key == (2, VARINT):
                version = field.value
        self.attrs[f"opset.{domain or 'ai.onnx'}"] = version

    def _training(self, message: Field) -> list[TensorDescription]:
        found = []
        for field in self._delimited(message, _TRAINING_GRAPHS):
            found += self._graph(field, _Scope().inner(f"training/{_TRAINING_GRAPHS[field.number]}"))
        return found

    def _function(self, message: Field) -> list[TensorDescription]:
        fields = self._delimited(message, (_FUNCTION_NAME, _FUNCTION_NODE))
        name = next((self._wire.text(field) for field in fields if field.number == _FUNCTION_NAME), "")
        scope = _Scope().inner(f"functions/{name}")
        return [
            each for field in fields if field.number == _FUNCTION_NODE for each in self._node(field, scope)
        ]

    def _in_scope(self, tensor: TensorDescription, scope: _Scope) -> TensorDescription:
        self._count += 1
        if self._count > MAX_TENSORS:
            raise _too_many_tensors()
        return tensor._replace(name=_short(scope.prefix + (tensor.name or "unnamed")))

    def _graph(self, message: Field, scope: _Scope) -> list[TensorDescription]:
        initializers, of_nodes, is_counted = [], [], False
        spans = self.node_spans.setdefault((scope.prefix, *scope.outer), array("q"))
        for field in self._wire.fields(message):
            if field.key == (_GRAPH_NODE, DELIMITED):
                spans.extend((field.start, field.stop))
                of_nodes += self._node(field, scope)
            elif field.key == (_GRAPH_INITIALIZER, DELIMITED):
                initializers.append(self._in_scope(self._parser.dense(field), scope))
            elif field.key == (_GRAPH_SPARSE_INITIALIZER, DELIMITED):
                initializers.append(self._in_scope(self._parser.sparse(field), scope))
            if not is_counted and len(initializers) + len(of_nodes) >= MAX_TENSORS // 10:
                self._count_tensors(message)
                is_counted = True
        return initializers + of_nodes

    def _count_tensors(self, graph: Field) -> None:
        """Count the initializers and constants first, since parsing up to the limit would take seconds."""
        count = sum(
            field.number == _GRAPH_INITIALIZER
            or (field.number == _GRAPH_NODE and self._wire.is_seen_to_be(_CONSTANT_NODE, field))
            for field in self._wire.fields(graph)
        )
        if count > MAX_TENSORS:
            raise _too_many_tensors()

    def _node(self, message: Field, scope: _Scope) -> list[TensorDescription]:
        if self._wire.is_long and self._wire.is_seen_to_be(_node_without_tensors(), message):
            return []
        fields = self._delimited(message, _NODE_FIELDS)
        attributes = [field for field in fields if field.number == _NODE_ATTRIBUTE]
        if not attributes:
            return []
        output, name, operator, domain = (
            next((self._wire.text(field) for field in fields if field.number == number), "")
            for number in (_NODE_OUTPUT, _NODE_NAME, _NODE_OPERATOR, _NODE_DOMAIN)
        )
        if operator == "Constant" and domain in ("", "ai.onnx"):
            constants = (self._constant(attribute, output or name) for attribute in attributes)
            return [self._in_scope(each._replace(is_constant=True), scope) for each in constants if each]
        owner = name or f"{operator}_{normal_name(output)}"
        return [each for attribute in attributes for each in self._subgraphs(attribute, owner, scope)]

    def _attribute(self, message: Field) -> tuple[str, list[Field]]:
        fields = self._delimited(message, _ATTRIBUTE_FIELDS)
        return next((self._wire.text(each) for each in fields if each.number == _ATTRIBUTE_NAME), ""), fields

    def _subgraphs(self, attribute: Field, owner: str, scope: _Scope) -> list[TensorDescription]:
        # An attribute has one kind of value. The lists of a tree ensemble are millions of fields long.
        if any(field.number in _ATTRIBUTE_LISTS for field in islice(self._wire.fields(attribute), 2)):
            return []
        name, fields = self._attribute(attribute)
        graphs = [field for field in fields if field.number in (_ATTRIBUTE_GRAPH, _ATTRIBUTE_GRAPHS)]
        found = []
        for number, graph in enumerate(graphs):
            position = f"/{number}" if graph.number == _ATTRIBUTE_GRAPHS else ""
            found += self._graph(graph, scope.inner(f"{owner}/{name}{position}"))
        return found

    def _constant(self, attribute: Field, output: str) -> TensorDescription | None:
        name, fields = self._attribute(attribute)
        for field in fields:
            if field.number == _ATTRIBUTE_REFERENCE:
                # In a function, whose caller gives the value.
                return None
            if field.number == _ATTRIBUTE_TENSOR:
                return self._parser.dense(field, output)
            if field.number == _ATTRIBUTE_SPARSE:
                return self._parser.sparse(field, output)
        if name not in _PLAIN_VALUES:
            return None
        number, code, is_list = _PLAIN_VALUES[name]
        values, count = RepeatedField(self._wire, are_strings=code == STRING), 0
        for field in self._wire.fields(attribute):
            if field.number == number:
                values.add(field)
                count += self._count_values(field, code)
        if not is_list and not count:
            # Writers that are built on proto3 leave out a value that is zero.
            return zero_scalar(output, code)
        return self._parser.typed(output, (count,) if is_list else (), code, values)

    def _count_values(self, field: Field, code: int) -> int:
        if code == INT64:
            return sum(1 for _ in self._wire.integers(field))
        return 1 if code == STRING else (field.stop - field.start) // 4

    def _by_name(self, found: list[TensorDescription]) -> dict[str, TensorDescription]:
        """Give the tensors distinct names. ONNX lets nodes share a name, and so their subgraphs' tensors."""
        tensors: dict[str, TensorDescription] = {}
        taken, repeats = {each.name for each in found}, 0
        for each in found:
            name = each.name
            while name in tensors or (name != each.name and name in taken):
                repeats += 1
                name = f"{each.name}_{repeats}"
            tensors[name] = each
        if renamed := [name for name, each in tensors.items() if name != each.name]:
            note(f"{self._wire.file.label} repeats names, so later ones get a number, such as {renamed[0]!r}")
        return tensors
