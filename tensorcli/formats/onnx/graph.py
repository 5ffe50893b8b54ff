"""The nodes of a model, with what each takes and gives. They are read only when needed."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from tensorcli.formats.onnx.wire import DELIMITED, VARINT, Field, ProtobufReader

_INPUT, _OUTPUT, _NAME, _OPERATOR, _ATTRIBUTE = ((number, DELIMITED) for number in range(1, 6))
_ATTRIBUTE_NAME, _ATTRIBUTE_INTEGER = (1, DELIMITED), (3, VARINT)
# An attribute of one number has no more fields. One of a list may have millions.
_NUMBER_FIELDS = 4


class GraphNode(NamedTuple):
    operator: str
    # A value of a subgraph has that graph's prefix, as its tensors do. An input that is left out is empty.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The attributes that are one integer.
    numbers: Mapping[str, int]
    # It need not have one.
    name: str = ""

    def input(self, position: int | None) -> str:
        return self.inputs[position] if position is not None and position < len(self.inputs) else ""


def _operation(wire: ProtobufReader, message: Field) -> GraphNode:
    name, operator, inputs, outputs, numbers = "", "", [], [], {}
    for field in wire.fields(message):
        if field.key == _INPUT:
            inputs.append(wire.text(field))
        elif field.key == _OUTPUT:
            outputs.append(wire.text(field))
        elif field.key == _NAME:
            name = wire.text(field)
        elif field.key == _OPERATOR:
            operator = wire.text(field)
        elif field.key == _ATTRIBUTE:
            fields = {each.key: each for each in islice(wire.fields(field), _NUMBER_FIELDS)}
            if _ATTRIBUTE_NAME in fields and _ATTRIBUTE_INTEGER in fields:
                numbers[wire.text(fields[_ATTRIBUTE_NAME])] = fields[_ATTRIBUTE_INTEGER].value
    return GraphNode(operator, tuple(inputs), tuple(outputs), numbers, name)


def _operations(wire: ProtobufReader, spans: Sequence[int]) -> Iterator[GraphNode]:
    for start, stop in zip(spans[::2], spans[1::2], strict=True):
        yield _operation(wire, Field(0, DELIMITED, start, stop))


class Graph:
    """A model's graph and its subgraphs as one. `tensors` has the listed name of each stored one."""

    def __init__(
        self,
        wire: ProtobufReader,
        node_spans: Mapping[tuple[str, ...], Sequence[int]],
        tensors: Mapping[str, str],
    ) -> None:
        self.tensors = tensors
        scopes = {prefixes: list(_operations(wire, spans)) for prefixes, spans in node_spans.items()}
        known = {*tensors}
        for prefixes, operations in scopes.items():
            known.update(prefixes[0] + name for each in operations for name in each.outputs)

        def full(names: tuple[str, ...], prefixes: tuple[str, ...]) -> tuple[str, ...]:
            """A subgraph may use the values of those around it."""
            return tuple(
                name and next((prefix + name for prefix in prefixes if prefix + name in known), name)
                for name in names
            )

        self.operations = [
            each._replace(inputs=full(each.inputs, prefixes), outputs=full(each.outputs, prefixes))
            for prefixes, operations in scopes.items()
            for each in operations
        ]
        self._makers = {name: each for each in self.operations for name in each.outputs}
        self._users: dict[str, list[GraphNode]] = {}
        for each in self.operations:
            for name in each.inputs:
                self._users.setdefault(name, []).append(each)

    def user_names(self, value: str) -> list[str]:
        """A node with no name goes by its operator and its first output."""
        users = self._users.get(value, ())
        return list(
            dict.fromkeys(each.name or "_".join((each.operator, *each.outputs[:1])) for each in users)
        )

    def maker(self, value: str, operator: str) -> GraphNode | None:
        found = self._makers.get(value) if value else None
        return found if found and found.operator == operator else None

    def users(self, operation: GraphNode, operator: str) -> list[GraphNode]:
        users = (user for name in operation.outputs[:1] for user in self._users.get(name, ()))
        return [user for user in users if user.operator == operator]
