"""The schemes that are known by the names of their parts. ONNX's are known by its graph."""

from collections.abc import Callable, Sequence

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import TensorNode
from tensorcli.formats.quantized.config import Config
from tensorcli.formats.quantized.container import Found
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

_ACTIVATION_SCALES = frozenset(
    {
        *(f"{side}_{what}" for side in ("input", "output") for what in ("scale", "zero_point")),
        *("input_global_scale", "activation_scale", "scale_input", "qscale_act"),
        *("q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale"),
    }
)


def _has_layout(codes: TensorNode) -> bool:
    """A stored layout, as `--to-scale` writes it, already says what the numbers mean."""
    try:
        return bool(codes.layout().quantization)
    except TensorError:
        # It is then listed as it is stored, with that fault.
        return True


def find_weights(tensors: Sequence[TensorNode], codes: Sequence[str], source: ByteSource) -> Found:
    """`codes` names the tensors whose type may hold codes."""
    file = Checkpoint({node.name: node for node in tensors}, Config(source))
    weights: list[Weight] = []
    taken: set[str] = set()
    for name in codes:
        found = (weight for recognise in SCHEMES if (weight := recognise(file, name)))
        if name not in taken and (weight := next(found, None)) and not _has_layout(file.tensors[name]):
            weights.append(weight)
            taken.update(weight.parts)
    names = file.tensors if weights else ()
    return Found(weights, {name for name in names if split_module(name)[1] in _ACTIVATION_SCALES})
