"""The schemes that are known by the names of their parts. ONNX's are known by its graph."""

import re
from collections.abc import Callable, Sequence

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import TensorNode
from tensorcli.formats.quantized.config import Config
from tensorcli.formats.quantized.container import FoundWeights
from tensorcli.formats.quantized.parts import Checkpoint, Weight, split_module
from tensorcli.formats.quantized.schemes import (
    awq,
    bitsandbytes,
    compressed_tensors,
    fp8,
    gptq,
    microscaling,
    nvfp4,
    unknown,
)
from tensorcli.storage.source import ByteSource

# They are asked in this order, and the first that knows a tensor has it.
SCHEMES: tuple[Callable[[Checkpoint, str], Weight | None], ...] = (
    bitsandbytes.recognise,
    awq.recognise,
    gptq.recognise,
    nvfp4.recognise,
    microscaling.recognise,
    fp8.recognise,
    compressed_tensors.recognise,
    unknown.recognise,
)

# What follows the name of a quantized layer, or of the weight of a mixture's experts.
_LAYER_SCALES = re.compile(
    r"(.*)[._]((input|output)_(global_scale|scale|zero_point)"
    r"|activation_scale|scale_input|qscale_act|[kv]_scale)"
)
_ATTENTION_SCALES = re.compile(r"(q|k|v|kv|prob)_(scale|zero_point)")


def _activation_scales(file: Checkpoint, weights: Sequence[Weight]) -> set[str]:
    """The scales of activations. Ordinary parameters may have such names too, and must be kept."""
    if not weights:
        return set()
    layers = {name for weight in weights for name in (weight.name, split_module(weight.name)[0][:-1])}
    return {
        name
        for name, node in file.tensors.items()
        if ((found := _LAYER_SCALES.fullmatch(name)) and found[1] in layers)
        or (_ATTENTION_SCALES.fullmatch(split_module(name)[1]) and node.shape in ((), (1,)))
    }


def _has_layout(codes: TensorNode) -> bool:
    """A stored layout, as `--to-scale` writes it, already says what the numbers mean."""
    try:
        return bool(codes.layout().quantization)
    except TensorError:
        # It is then listed as it is stored, with that fault.
        return True


def find_weights(tensors: Sequence[TensorNode], codes: Sequence[str], source: ByteSource) -> FoundWeights:
    """`codes` names the tensors whose type may hold codes."""
    file = Checkpoint({node.name: node for node in tensors}, Config(source))
    weights: list[Weight] = []
    taken: set[str] = set()
    for name in codes:
        found = (weight for recognise in SCHEMES if (weight := recognise(file, name)))
        if name not in taken and (weight := next(found, None)) and not _has_layout(file.tensors[name]):
            weights.append(weight)
            taken.update(weight.parts)
    return FoundWeights(weights, _activation_scales(file, weights))
