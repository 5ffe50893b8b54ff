"""AWQ: 4-bit integers that are packed along the outputs, under the names that GPTQ's parts have."""

from functools import partial

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.parts import FLOATS, Checkpoint, Weight, require_shape
from tensorcli.formats.quantized.schemes.gptq import group_size, module_of
from tensorcli.formats.quantized.sources import Combined, Swapped, Unpacked

# The output that each four bits of a word belong to, from the lowest up.
_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


def _values(file: Checkpoint, module: str) -> Source:
    settings = file.config.settings
    version = str(settings.get("version") or settings.get("format") or "gemm").lower()
    if version != "gemm" or (bits := settings.get("bits", settings.get("w_bit", 4))) != 4:
        packing = f"as {version!r}" if version != "gemm" else f"in {bits!r} bits"
        raise TensorError(
            f"it is packed {packing}, and of AWQ tensorcli reads 'gemm' in 4 bits",
            "Save the model in that version, or read the parts with --stored.",
        )
    words, zero_words = (file.open(module + part, "int32", rank=2) for part in ("qweight", "qzeros"))
    scales = file.open(f"{module}scales", FLOATS, rank=2)
    inputs, (groups, outputs) = words.shape[0], (scales.shape[0], 8 * words.shape[1])
    require_shape(f"{module}qweight", words, (inputs, outputs // 8))
    require_shape(f"{module}scales", scales, (groups, outputs))
    require_shape(f"{module}qzeros", zero_words, (groups, outputs // 8))
    codes, zeros = (Unpacked(each, 4, outputs, order=_ORDER) for each in (words, zero_words))
    block = (group_size(file, inputs, groups), 1)
    return Swapped(Combined(np.multiply, Combined(np.subtract, codes, zeros, block), scales, block))


def recognise(file: Checkpoint, name: str) -> Weight | None:
    if (module := module_of(file, name)) is None:
        return None
    if file.config.method != "awq" and "awq" not in str(file.config.settings.get("packing_format")):
        return None
    parts = file.present(*(module + part for part in ("qweight", "qzeros", "scales")))
    weight = Weight(f"{module}weight", "awq", parts, partial(_values, file, module), needs_config=True)
    return file.in_original_order(weight)
