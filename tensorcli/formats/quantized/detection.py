"""A quick test of whether a checkpoint may be quantized. Only then are the schemes imported."""

from collections.abc import Iterable

from tensorcli.core.nodes import Container, GroupNode, Node, TensorNode
from tensorcli.formats.base import FlatContainer
from tensorcli.storage.source import ByteSource

# Every scheme has a part of such a type.
_CODE_TYPES = ("int8", "uint8", "int32", "uint32", "float8", "float4")


def _nodes(file: Container) -> Iterable[Node]:
    if isinstance(file, FlatContainer):
        return file.tensors.values()
    return file.walk(root) if isinstance(root := file.find(""), GroupNode) else ()


def has_weights(file: Container) -> bool:
    return any(isinstance(node, TensorNode) and node.storage().parts for node in _nodes(file))


def with_weights(file: Container, source: ByteSource) -> Container:
    """A checkpoint in which the parts of each quantized weight read as that weight."""
    tensors = [node for node in _nodes(file) if isinstance(node, TensorNode)]
    if not (codes := [node.name for node in tensors if node.type_name.startswith(_CODE_TYPES)]):
        return file
    from tensorcli.formats.quantized.container import QuantizedFile
    from tensorcli.formats.quantized.table import find_weights

    return QuantizedFile(file, lambda: find_weights(tensors, codes, source))
