"""GPTQ: integers that are packed along the inputs, with a scale and a zero point for each group of those."""

from functools import partial

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.config import is_count
from tensorcli.formats.quantized.parts import (
    FLOATS,
    Checkpoint,
    Weight,
    misfit,
    missing,
    require_shape,
    split_module,
)
from tensorcli.formats.quantized.sources import Combined, Swapped, Unpacked

# Whether zero points are stored with 1 subtracted. The last three are AutoRound's names.
_IS_LESS_ONE = {
    "gptq": True,
    "gptq_v2": False,
    "auto_round:auto_gptq": True,
    "auto_round:gptqmodel": False,
    "auto_round": False,
}


def module_of(file: Checkpoint, name: str) -> str | None:
    """The layer's prefix, if `name` is one of the packed parts of GPTQ or AWQ."""
    module, last = split_module(name)
    is_packed = last in ("qweight", "qzeros") and file.type_of(name) == "int32"
    return module if is_packed else None


def has_exceptions(file: Checkpoint) -> bool:
    """Whether some layers have other bits or groups than the rest, which their shapes then tell."""
    return bool(file.config.settings.get("dynamic") or file.config.settings.get("extra_config"))


def group_size(file: Checkpoint, inputs: int, groups: int) -> int:
    settings = file.config.settings
    stated = settings.get("group_size", settings.get("q_group_size"))
    size = inputs if stated == -1 else stated
    if is_count(size) and -(-inputs // size) == groups:
        return size
    if has_exceptions(file) and inputs % groups == 0:
        return inputs // groups
    raise misfit(f"{inputs} inputs have {groups} groups of scales, and the group_size is {stated!r}")


def _is_less_one(file: Checkpoint) -> bool:
    settings = file.config.settings
    stated = (settings.get(key) for key in ("packing_format", "checkpoint_format", "format"))
    if (packing := str(next(filter(None, stated), file.config.method)).lower()) not in _IS_LESS_ONE:
        raise TensorError(
            f"it is packed as {packing!r}, which tensorcli does not read",
            "Save the model in the format 'gptq', or read the parts with --stored.",
        )
    return _IS_LESS_ONE[packing]


def _values(file: Checkpoint, module: str) -> Source:
    words, zero_words = (file.open(module + part, "int32", rank=2) for part in ("qweight", "qzeros"))
    scales, settings = file.open(f"{module}scales", FLOATS, rank=2), file.config.settings
    file.config.require("gptq", "auto-round")
    groups, outputs = scales.shape[0], words.shape[-1]
    bits = zero_words.shape[1] * 32 // outputs if has_exceptions(file) else settings.get("bits")
    if not isinstance(bits, int) or not 2 <= bits <= 8 or words.ndim > 2:
        raise misfit(f"{module}qweight has the shape {words.shape}, and the bits are {bits!r}")
    require_shape(f"{module}scales", scales, (groups, outputs))
    require_shape(f"{module}qzeros", zero_words, (groups, -(-outputs * bits // 32)))
    inputs, order = words.shape[0] * 32 // bits, None
    if file.present(f"{module}g_idx"):
        order = (0, file.open(f"{module}g_idx", "int"))
        require_shape(f"{module}g_idx", order[1], (inputs,))
    elif settings.get("desc_act") and not settings.get("static_groups"):
        raise missing(f"{module}g_idx")
    # A zero point of 0 is stored as all ones, so adding the one wraps round.
    table = ((np.arange(1 << bits) + _is_less_one(file)) % (1 << bits)).astype(np.uint8)
    block = (group_size(file, inputs, groups), 1)
    codes = Swapped(Unpacked(Swapped(words), bits, inputs))
    steps = Combined(np.subtract, codes, Unpacked(zero_words, bits, outputs, table), block, order)
    return Swapped(Combined(np.multiply, steps, scales, block, order))


def recognise(file: Checkpoint, name: str) -> Weight | None:
    if (module := module_of(file, name)) is None:
        return None
    parts = file.present(*(module + part for part in ("qweight", "qzeros", "scales", "g_idx")))
    is_gptq = file.config.method in ("gptq", "auto-round") or f"{module}g_idx" in parts
    encoding = "gptq" if is_gptq else "gptq or awq"
    weight = Weight(f"{module}weight", encoding, parts, partial(_values, file, module), needs_config=True)
    return file.in_original_order(weight)
