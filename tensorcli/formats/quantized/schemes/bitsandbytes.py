"""bitsandbytes: 4-bit indexes into a table, in blocks that may span rows; or int8 with a scale per row."""

import json
import math
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT32
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import MAX_AXES, whole
from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.config import as_object, is_count
from tensorcli.formats.quantized.parts import FLOATS, Checkpoint, Weight, misfit, require_shape, split_module
from tensorcli.formats.quantized.sources import Combined, Unpacked, looked_up, reshaped, with_number

_STATE = ".quant_state.bitsandbytes__"
_PARTS = (".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map")
_MOST_STATE_BYTES = 1 << 16


def _state(file: Checkpoint, name: str) -> dict[str, Any]:
    """Read the quantization state, which is JSON in a tensor of bytes."""
    text = file.open(name, "uint8")
    require_shape(name, text, (min(text.size, _MOST_STATE_BYTES),))
    try:
        state = as_object(json.loads(text.load(whole(text.shape)).tobytes()))
    except (ValueError, RecursionError) as error:
        raise misfit(f"{name} is not valid JSON") from error
    shape = state.get("shape")
    if not (isinstance(shape, list) and len(shape) <= MAX_AXES and all(map(is_count, shape))):
        raise misfit(f"{name} states no shape")
    return state


def _table(file: Checkpoint, name: str, length: int) -> HostArray:
    require_shape(name, table := file.open(name, FLOATS), (length,))
    return table.load(whole(table.shape)).astype(FLOAT32)


def _scaled(codes: Source, name: str, scales: Source, size: Any) -> Source:
    if not is_count(size):
        raise misfit(f"the size of the blocks of {name} is {size!r}")
    require_shape(name, scales, (-(-codes.size // size),))
    return Combined(np.multiply, codes, scales, (size,))


def _absmax(file: Checkpoint, name: str, state: dict[str, Any]) -> Source:
    if "nested_blocksize" not in state:
        return file.open(f"{name}.absmax", FLOATS)
    if type(offset := state.get("nested_offset")) is not float:
        raise misfit(f"its nested_offset is {offset!r}")
    codes, nested = file.open(f"{name}.absmax", "uint8", rank=1), f"{name}.nested_absmax"
    codes = looked_up(reshaped(codes, (codes.size,)), _table(file, f"{name}.nested_quant_map", 256))
    return with_number(
        np.add, _scaled(codes, nested, file.open(nested, FLOATS), state["nested_blocksize"]), offset
    )


def _four_bits(file: Checkpoint, name: str, state_name: str) -> Source:
    # The bytes may be stored as any type, so that FSDP can shard them.
    words, state = file.open(name), _state(file, state_name)
    count = math.prod(shape := tuple(state["shape"]))
    if words.nbytes != -(-count // 2):
        raise misfit(f"{name} has {words.nbytes} bytes, and 4 bits for each of {shape} take {-(-count // 2)}")
    table = _table(file, f"{name}.quant_map", 16)
    codes = Unpacked(reshaped(words, (words.size,)), 4, count, table, order=(1, 0))
    return reshaped(
        _scaled(codes, f"{name}.absmax", _absmax(file, name, state), state.get("blocksize")), shape
    )


def _eight_bits(file: Checkpoint, module: str) -> Source:
    codes, largest = file.open(f"{module}weight", "int8", rank=2), file.open(f"{module}SCB", FLOATS)
    require_shape(f"{module}SCB", largest, codes.shape[:1])
    for name in file.present(f"{module}weight_format"):
        if (stated := file.open(name)).size > 1 or np.any(stated.load(whole(stated.shape))):
            raise TensorError(
                "its weight_format says that it is tiled for one kind of GPU",
                "Load and save it with bitsandbytes, which writes rows, or read the parts with --stored.",
            )
    rows = reshaped(largest, (largest.size, *[1] * (codes.ndim - 1)))
    return with_number(np.multiply, Combined(np.multiply, codes, rows, (1, *codes.shape[1:])), 1 / 127)


def recognise(file: Checkpoint, name: str) -> Weight | None:
    weight = name.partition(_STATE)[0].removesuffix(".absmax")
    states = file.present(f"{weight}{_STATE}nf4", f"{weight}{_STATE}fp4")
    if states or file.present(f"{weight}.quant_map"):
        state = states[0] if states else f"{weight}{_STATE}nf4"
        parts = file.present(weight, *(weight + part for part in _PARTS), state)
        encoding = f"bitsandbytes-{state[-3:]}" if states else "bitsandbytes"
        return file.in_original_order(
            Weight(weight, encoding, parts, partial(_four_bits, file, weight, state))
        )
    module, last = split_module(name)
    if last in ("weight", "weight_format") and (
        others := file.present(f"{module}SCB", f"{module}weight_format")
    ):
        parts = (*file.present(f"{module}weight"), *others)
        values = partial(_eight_bits, file, module)
        return file.in_original_order(Weight(f"{module}weight", "bitsandbytes-int8", parts, values))
    return None
