"""An ONNX model as a container of its tensors, or a lone TensorProto as a file of one."""

from functools import cached_property

from tensorcli.core.address import normal_name
from tensorcli.core.dtypes import PACKED_TYPES, DType
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Storage, TensorNode
from tensorcli.core.tensor import Source
from tensorcli.formats.base import FlatContainer, OneTensorFile, PlainRoot, ReadContext
from tensorcli.formats.members import addressable_names
from tensorcli.formats.onnx.graph import Graph
from tensorcli.formats.onnx.model import ModelParser
from tensorcli.formats.onnx.tensors import DATA_TYPE, TensorDescription, TensorParser
from tensorcli.formats.onnx.wire import ProtobufReader
from tensorcli.storage.source import ByteSource

# A model with no tensor of these types is not quantized, and its nodes need not be read again.
_CODE_TYPES = (
    "int2",
    "int4",
    "int8",
    "int16",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "float4",
    "float6",
    "float8",
)


def _storage(tensor: TensorDescription) -> Storage:
    encoding = tensor.type_name if tensor.type_name in PACKED_TYPES else None
    return Storage("onnx", stored_bytes=tensor.stored_bytes, remarks=tensor.remarks, encoding=encoding)


class _Tensor(TensorNode):
    container: "Model"

    def __init__(self, container: "Model", name: str, tensor: TensorDescription) -> None:
        super().__init__(container, name)
        self.is_constant = tensor.is_constant
        self._tensor, self.shape, self.type_name = tensor, tensor.shape, tensor.type_name

    @cached_property
    def dtype(self) -> DType | None:  # type: ignore[override]
        try:
            return self.open().dtype
        except TensorError:
            return None

    def storage(self) -> Storage:
        return _storage(self._tensor)

    def open(self) -> Source:
        return self._tensor.open()

    def used_by(self) -> list[str]:
        return self.container.graph.user_names(self._tensor.name)


class Model(FlatContainer):
    def __init__(self, source: ByteSource, parsed: ModelParser) -> None:
        super().__init__(path := source.label)
        self._source, self._node_spans = source, parsed.node_spans
        self.root = PlainRoot(self, parsed.attrs)
        self.listed_names = names = addressable_names(parsed.tensors, path)
        tensors = {name: _Tensor(self, name, parsed.tensors[key]) for key, name in names.items()}
        self.list_tensors(tensors, in_creation_order=True)

    @cached_property
    def graph(self) -> Graph:
        return Graph(ProtobufReader(self._source), self._node_spans, self.listed_names)


class LoneTensor(OneTensorFile):
    """A file of one TensorProto. It is named after the file, and its stored name works too."""

    hides_narrow_floats = False

    def __init__(self, path: str, tensor: TensorDescription) -> None:
        source, self._stored_name = tensor.open(), normal_name(tensor.name)
        named = (f"named {tensor.name}",) if tensor.name else ()
        super().__init__(
            path, source, source.dtype, _storage(tensor._replace(remarks=tensor.remarks + named))
        )
        self.node.type_name = tensor.type_name

    def find(self, name: str) -> TensorNode | None:
        return self.node if name == self._stored_name else super().find(name)


def _with_weights(model: Model, parsed: ModelParser) -> Container:
    if not any(tensor.type_name.startswith(_CODE_TYPES) for tensor in parsed.tensors.values()):
        return model
    from tensorcli.formats.onnx.quantized import find_weights
    from tensorcli.formats.quantized.container import QuantizedFile
    from tensorcli.formats.quantized.parts import Parts

    return QuantizedFile(model, lambda: find_weights(model.graph, Parts(model.tensors)))


def open_container(source: ByteSource, context: ReadContext) -> Container:
    wire = ProtobufReader(source)
    parser = TensorParser(wire, context.caches)
    # Neither has a signature, but every tensor states its type, where a model would have text.
    if any(field.key == DATA_TYPE for field in wire.fields(wire.root)):
        return LoneTensor(source.label, parser.dense(wire.root))
    parsed = ModelParser(wire, parser)
    return _with_weights(Model(source, parsed), parsed)
