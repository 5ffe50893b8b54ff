"""The integers of compressed-tensors, plain or packed. Its floats are FP8, MX and NVFP4."""

from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.regions import Shape, whole
from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.config import is_count
from tensorcli.formats.quantized.parts import (
    FLOATS,
    Checkpoint,
    Weight,
    by_blocks,
    covered_block,
    misfit,
    missing,
    require_shape,
)
from tensorcli.formats.quantized.sources import Combined, Swapped, Unpacked


def _signed(name: str, words: Source, bits: int, shape: Shape) -> Source:
    require_shape(name, words, (*shape[:-1], -(-shape[-1] * bits // 32)))
    return Unpacked(words, bits, shape[-1], (np.arange(1 << bits) - (1 << bits - 1)).astype(np.int8))


def _unpacked(file: Checkpoint, weight: str, groups: list[dict[str, Any]]) -> tuple[Source, int]:
    """The codes, and their bits: those of the one group of layers that the words fit."""
    words, lengths = file.open(f"{weight}_packed", rank=2), file.open(f"{weight}_shape", "int")
    require_shape(f"{weight}_shape", lengths, (words.ndim,))
    shape = tuple(lengths.load(whole(lengths.shape)).tolist())
    stated = {group["num_bits"] for group in groups}
    fitting = [bits for bits in stated if -(-shape[-1] * bits // 32) == words.shape[-1]]
    if len(fitting) != 1:
        raise misfit(f"{words.shape[-1]} words for {shape[-1]} values, and the bits are {sorted(stated)}")
    return _signed(f"{weight}_packed", words, fitting[0], shape), fitting[0]


def _zero_points(file: Checkpoint, name: str, bits: int, scales: Source) -> Source:
    zeros = file.open(name)
    if file.type_of(name) != "int32" or min(zeros.ndim, scales.ndim) < 2:
        return zeros
    # They are packed along the outputs.
    return Swapped(_signed(name, Swapped(zeros), bits, Swapped(scales).shape))


def _values(file: Checkpoint, name: str) -> Source:
    weight = name.removesuffix("_packed")
    scale, zero_point, order = (f"{weight}_{part}" for part in ("scale", "zero_point", "g_idx"))
    scales = file.open(scale, FLOATS)
    file.config.require("compressed-tensors")
    groups = [
        group
        for group in file.config.groups
        if group.get("type", "int") == "int" and is_count(group.get("num_bits")) and group["num_bits"] <= 8
    ]
    if not groups or "marlin" in str(file.config.settings.get("format")):
        raise misfit("the quantization_config has no group of integer weights in a format that is read")
    codes, bits = (file.open(name), 8) if name == weight else _unpacked(file, weight, groups)
    groups = [group for group in groups if group["num_bits"] == bits] or groups
    steps: list[tuple[np.ufunc, str, Source]] = [(np.multiply, scale, scales)]
    if file.present(zero_point):
        steps.insert(0, (np.subtract, zero_point, _zero_points(file, zero_point, bits, scales)))
    elif all(group.get("symmetric") is False for group in groups):
        raise missing(zero_point)
    is_reordered = bool(file.present(order))
    if not is_reordered and all(group.get("actorder") in ("group", "dynamic", True) for group in groups):
        raise missing(order)
    for operation, part, operands in steps:
        if is_reordered:
            codes = _by_groups(file, operation, codes, part, operands, order)
        else:
            codes = by_blocks(operation, codes, part, operands, file.config.blocks)
    return codes


def _by_groups(
    file: Checkpoint, operation: np.ufunc, codes: Source, name: str, part: Source, order: str
) -> Source:
    block, groups = covered_block(name, codes.shape, part.shape, file.config.blocks), file.open(order, "int")
    require_shape(order, groups, codes.shape[-1:])
    return Combined(operation, codes, part, block, (codes.ndim - 1, groups))


def recognise(file: Checkpoint, name: str) -> Weight | None:
    weight, kind = name.removesuffix("_packed"), file.type_of(name)
    if name.endswith("weight_packed"):
        is_known = kind == "int32"
    else:
        # With no configuration, anyone may have written such a pair, and `--scale` says what it means.
        is_known = kind == "int8" and name.endswith("weight") and bool(file.present(f"{name}_scale"))
        is_known = is_known and bool(file.config.method or file.config.fault)
    if not is_known:
        return None
    parts = file.present(name, *(f"{weight}_{part}" for part in ("scale", "zero_point", "g_idx", "shape")))
    return Weight(weight, "compressed-tensors", parts, partial(_values, file, name), needs_config=True)
