"""The quantized weights of a model, which are known by the operators that use them."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.scaling import block_counts
from tensorcli.core.tensor import Source
from tensorcli.formats.onnx.graph import Graph, GraphNode
from tensorcli.formats.quantized.container import FoundWeights
from tensorcli.formats.quantized.parts import FLOATS, Parts, Weight, misfit, refused, require_shape
from tensorcli.formats.quantized.sources import Combined, Swapped, Unpacked, reshaped, with_number

# What ONNX Runtime's quantizers add to a weight's name.
_SUFFIX = re.compile(r"(_quantized|(_DQ)?_Q[248]|_Bnb4)$")
_ZERO_POINT_TYPES = ("int", "uint", *FLOATS)
# MatMulBnb4 has the tables of bitsandbytes built in, and picks one by its `quant_type`.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], np.float32) / 12
_NF4_BELOW_ZERO = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_FROM_ZERO = (0, 0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
_TABLES = {
    "fp4": np.concatenate([_FP4, -_FP4]),
    "nf4": np.array([*_NF4_BELOW_ZERO, *_NF4_FROM_ZERO], np.float32),
}


class _Inputs(NamedTuple):
    """Which inputs of an operator are its codes, scales and zero points."""

    codes: int
    scale: int
    zero_point: int | None
    # The axis along which a list of scales lies.
    axis: int = -1
    # A bias is in the unit of a product, and so has the scales of both factors.
    second_scale: int | None = None


_FIRST, _SECOND = _Inputs(0, 1, 2), _Inputs(3, 4, 5)
_OPERATORS = {
    "QLinearMatMul": (_Inputs(0, 1, 2, -2), _SECOND),
    "QLinearConv": (_FIRST, _Inputs(3, 4, 5, 0), _Inputs(8, 4, None, 0, 1)),
    "QLinearAdd": (_FIRST, _SECOND),
    "QLinearMul": (_FIRST, _SECOND),
    "QLinearWhere": (_Inputs(1, 2, 3), _Inputs(4, 5, 6)),
    "QGemm": (_FIRST, _SECOND, _Inputs(6, 4, None, -1, 1)),
    "DynamicQuantizeMatMul": (_Inputs(1, 2, 3),),
    "MatMulIntegerToFloat": (_Inputs(1, 3, 5),),
    "QAttention": (_Inputs(1, 4, 7),),
}


class _Use(NamedTuple):
    """How one operator decodes some codes. The names are the graph's, and are empty if left out."""

    codes: str
    scales: tuple[str, ...]
    zero_point: str
    # None if the graph does not tell.
    axis: int | None
    block: int = 0
    # For codes that are packed into bytes: their bits, and for a product its inputs, outputs and groups.
    bits: int = 0
    matrix: tuple[int, int] | None = None
    groups: str = ""
    # For codes that stand for the entries of a table: its name.
    table: str = ""

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.codes, *self.scales, self.zero_point, self.groups)))


def _dequantized(graph: Graph, node: GraphNode) -> Iterator[_Use]:
    inputs = codes, scale, zero_point = [node.input(position) for position in range(3)]
    axis, block = node.numbers.get("axis", 1), node.numbers.get("block_size", 0)
    if (gather := graph.maker(codes, "Gather")) is None:
        yield _Use(codes, (scale,), zero_point, axis, block)
        return
    # Rows of a table are picked first, and those of its scales may be too.
    picks = (graph.maker(name, "Gather") for name in inputs)
    codes, scale, zero_point = (
        pick.input(0) if pick and pick.input(1) == gather.input(1) else name
        for pick, name in zip(picks, inputs, strict=True)
    )
    # The axis is one of what was picked, whose rank is not known here.
    yield _Use(
        codes, (scale,), zero_point, -1 if axis == -1 and not gather.numbers.get("axis") else None, block
    )


def _of_integer_product(graph: Graph, node: GraphNode) -> Iterator[_Use]:
    """The product is cast to floats, and then multiplied by the product of both scales."""
    factors = [
        name
        for cast in graph.users(node, "Cast")
        for product in graph.users(cast, "Mul")
        for name in product.inputs
        if name not in cast.outputs
    ]
    axes = (0, 0) if node.operator == "ConvInteger" else (-2, -1)
    for factor in factors:
        both = graph.maker(factor, "Mul")
        scales = [name for name in (both.inputs if both else ()) if name in graph.tensors]
        for side, axis in enumerate(axes):
            # Where both scales are stored, nothing says which is the weight's.
            yield _Use(node.input(side), (scales[0] if len(scales) == 1 else "",), node.input(side + 2), axis)


def _listed_inputs(node: GraphNode) -> tuple[_Inputs, ...]:
    if node.operator == "QLinearConcat":
        return tuple(_Inputs(at, at + 1, at + 2) for at in range(2, len(node.inputs), 3))
    if node.operator == "QGemm" and node.numbers.get("transB"):
        return _FIRST, _SECOND._replace(axis=0), _OPERATORS["QGemm"][2]
    return _OPERATORS.get(node.operator, (_FIRST,) if node.operator.startswith("QLinear") else ())


def _uses(graph: Graph, node: GraphNode) -> Iterator[_Use]:
    numbers, block = node.numbers, node.numbers.get("block_size", 128)
    if node.operator == "DequantizeLinear":
        yield from _dequantized(graph, node)
    elif node.operator in ("MatMulInteger", "ConvInteger"):
        yield from _of_integer_product(graph, node)
    elif node.operator == "MatMulNBits":
        matrix, bits = (numbers.get("K", 0), numbers.get("N", 0)), numbers.get("bits", 4)
        yield _Use(node.input(1), (node.input(2),), node.input(3), 1, block, bits, matrix, node.input(4))
    elif node.operator == "MatMulBnb4":
        matrix, table = (numbers.get("K", 0), numbers.get("N", 0)), numbers.get("quant_type", 0)
        yield _Use(node.input(1), (node.input(2),), "", 1, block, 4, matrix, table="nf4" if table else "fp4")
    elif node.operator == "GatherBlockQuantized":
        axis, bits = numbers.get("quantize_axis", 1), numbers.get("bits", 4)
        yield _Use(node.input(0), (node.input(2),), node.input(3), axis, block, bits)
    for codes, scale, zero_point, axis, second in _listed_inputs(node):
        scales = (node.input(scale),) if second is None else (node.input(scale), node.input(second))
        yield _Use(node.input(codes), scales, node.input(zero_point), axis)


def _unsettled(why: str) -> TensorError:
    return TensorError(
        f"the graph does not settle what its codes mean: {why}",
        "Name the scales with --scale and --zero-point, or read the codes with --stored.",
    )


def _applied(operation: np.ufunc, values: Source, name: str, part: Source, use: _Use) -> Source:
    shape, rank = values.shape, values.ndim
    if part.size == 1:
        return Combined(operation, values, reshaped(part, (1,) * rank), shape)
    if use.axis is None:
        raise _unsettled(f"the axis of {name} is one of a Gather's output")
    if not -rank <= use.axis < rank or use.block < 0:
        raise misfit(f"the axis is {use.axis} and the block_size {use.block}, for the shape {shape}")
    block = [1 if use.block else length for length in shape]
    block[use.axis] = use.block or 1
    counts = block_counts(shape, tuple(block))
    # Without blocks it is a list, to which a graph may give further axes of length 1.
    if use.block or sorted(part.shape)[-1:] != [part.size] or part.size != shape[use.axis]:
        require_shape(name, part, counts)
    return Combined(operation, values, reshaped(part, counts), tuple(block))


def _rows(name: str, part: Source, rows: int, length: int) -> Source:
    """ONNX Runtime takes these parts in any shape."""
    if part.size != rows * length:
        raise misfit(f"{name} has the shape {part.shape}, and {(rows, length)} is needed")
    return reshaped(part, (rows, length))


def _from_table(file: Parts, use: _Use, inputs: int, outputs: int) -> Source:
    """MatMulBnb4 stores a row for each output, and its blocks run over the rows' ends."""
    count = inputs * outputs
    words = _rows(use.codes, file.open(use.codes, "uint8"), 1, -(-count // 2))
    scales = _rows(use.scales[0], file.open(use.scales[0], FLOATS), 1, -(-count // use.block))
    codes = Unpacked(words, 4, count, _TABLES[use.table], order=(1, 0))
    return Swapped(reshaped(Combined(np.multiply, codes, scales, (1, use.block)), (outputs, inputs)))


def _matrix(file: Parts, use: _Use, inputs: int, outputs: int) -> Source:
    """MatMulNBits stores a row of whole blocks for each output."""
    if min(inputs, outputs, use.block) < 1 or use.bits not in (2, 4, 8):
        raise misfit(f"K is {inputs}, N is {outputs}, the bits are {use.bits} and the block_size {use.block}")
    if use.table:
        return _from_table(file, use, inputs, outputs)
    count, block, order = -(-inputs // use.block), (1, use.block), None
    if use.groups:
        order = (1, file.open(use.groups, "int"))
        # It may be as long as whole blocks are.
        require_shape(use.groups, order[1], (max(inputs, order[1].size),))
    words = _rows(use.codes, file.open(use.codes, "uint8"), outputs, count * use.block * use.bits // 8)
    codes = Unpacked(words, use.bits, inputs)
    if not use.zero_point:
        steps = with_number(np.subtract, codes, 1 << use.bits - 1)
    else:
        zeros = file.open(use.zero_point, ("uint8", *FLOATS))
        if zeros.dtype == np.uint8:
            zeros = Unpacked(
                _rows(use.zero_point, zeros, outputs, -(-count * use.bits // 8)), use.bits, count
            )
        steps = Combined(np.subtract, codes, _rows(use.zero_point, zeros, outputs, count), block, order)
    scales = _rows(use.scales[0], file.open(use.scales[0], FLOATS), outputs, count)
    return Swapped(Combined(np.multiply, steps, scales, block, order))


def _values(file: Parts, uses: list[_Use]) -> Source:
    use, *others = uses
    if others:
        raise _unsettled("two operators give them different scales")
    if not all(file.present(name) for name in (*use.scales, *use.parts)):
        raise _unsettled("its scale or zero point is not one stored tensor")
    if use.matrix:
        return _matrix(file, use, *use.matrix)
    values = file.open(use.codes)
    zeros = file.open(use.zero_point, _ZERO_POINT_TYPES) if use.zero_point else None
    if use.bits and file.type_of(use.codes) == "uint8":
        if use.bits not in (2, 4, 8) or not values.ndim:
            raise misfit(f"the bits are {use.bits}, for the shape {values.shape}")
        values = Unpacked(values, use.bits, values.shape[-1] * 8 // use.bits)
        if zeros is None:
            values = with_number(np.subtract, values, 1 << use.bits - 1)
        else:
            count = file.open(use.scales[0], rank=1).shape[-1]
            words = (*values.shape[:-1], -(-count * use.bits // 8))
            require_shape(use.zero_point, zeros := file.open(use.zero_point, "uint8"), words)
            zeros = Unpacked(zeros, use.bits, count)
    if zeros is not None:
        values = _applied(np.subtract, values, use.zero_point, zeros, use)
    for name in use.scales:
        values = _applied(np.multiply, values, name, file.open(name, FLOATS), use)
    return values


def _in_listed_names(graph: Graph, file: Parts, use: _Use) -> _Use:
    def listed(name: str) -> str:
        # No listed name starts with a slash, so a value that is computed is never taken for a tensor.
        return graph.tensors.get(name) or (name and f"/{name}")

    use = use._replace(
        codes=listed(use.codes),
        scales=tuple(map(listed, use.scales)),
        zero_point=listed(use.zero_point),
        groups=listed(use.groups),
    )
    # The axis of one scale means nothing, so two operators need not agree on it.
    is_one = all(file.present(name) and file.tensors[name].shape in ((), (1,)) for name in use.scales)
    return use._replace(axis=0) if is_one else use


def _activation_scales(graph: Graph) -> set[str]:
    """The scales of activations. Those of weights are included, but are recognised as parts."""
    names: set[str] = set()
    for node in graph.operations:
        if node.operator in ("QuantizeLinear", "DequantizeLinear"):
            names.update(node.inputs[1:])
        elif node.operator.startswith(("QLinear", "QGemm")):
            names.update(node.inputs)
    return {graph.tensors[name] for name in names if name in graph.tensors}


def _unused(file: Parts, codes: str) -> Weight | None:
    """Codes that have a quantizer's names, but go to an operator that is not known here."""
    name = _SUFFIX.sub("", codes)
    if name == codes or not (scales := file.present(f"{name}_scale", f"{name}_scales")):
        return None
    error = _unsettled("no operator that tensorcli knows uses them")
    parts = (codes, *scales, *file.present(f"{name}_zero_point", f"{name}_zero_points"))
    return refused(name.rstrip("/") or codes, f"onnx-{file.type_of(codes)}", parts, error)


def find_weights(graph: Graph, file: Parts) -> FoundWeights:
    by_codes: dict[str, dict[_Use, None]] = {}
    for node in graph.operations:
        for use in _uses(graph, node):
            if use.codes in graph.tensors:
                use = _in_listed_names(graph, file, use)
                by_codes.setdefault(use.codes, {})[use] = None
    weights = []
    for codes, uses in by_codes.items():
        first, kind = next(iter(uses)), file.type_of(codes)
        encoding = "onnx-" + (
            first.table or (f"uint{first.bits}" if first.bits and kind == "uint8" else kind)
        )
        parts = tuple(dict.fromkeys(file.present(*first.parts)))
        name = _SUFFIX.sub("", codes).rstrip("/") or codes
        weights.append(Weight(name, encoding, parts, partial(_values, file, list(uses))))
    weights += (
        weight for codes in file.tensors if codes not in by_codes and (weight := _unused(file, codes))
    )
    return FoundWeights(weights, _activation_scales(graph), are_known_by_name=False)
