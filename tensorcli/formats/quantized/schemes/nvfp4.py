"""NVFP4: 4-bit floats, of which each 16 share an 8-bit float, under a second scale for the tensor."""

import numpy as np

from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.parts import FLOATS, Checkpoint, Weight, by_blocks, missing, require_shape
from tensorcli.formats.quantized.schemes.microscaling import float4
from tensorcli.formats.quantized.sources import Combined

_BLOCK = 16


def recognise(file: Checkpoint, name: str) -> Weight | None:
    weight = name.removesuffix("_packed")
    scale = f"{weight}_scale"
    # ModelOpt's second scale multiplies, and that of compressed-tensors divides.
    operations = {f"{weight}_scale_2": np.multiply, f"{weight}_global_scale": np.divide}
    seconds = file.present(*operations)
    if not file.type_of(name).startswith(("uint8", "float4")):
        return None
    if not (seconds or file.type_of(scale) == "float8_e4m3fn"):
        return None

    def values() -> Source:
        codes, scales = float4(file.open(name, rank=1)), file.open(scale, FLOATS)
        require_shape(scale, scales, (*codes.shape[:-1], -(-codes.shape[-1] // _BLOCK)))
        if not seconds:
            raise missing(" or ".join(operations))
        second = seconds[0]
        scales = by_blocks(operations[second], scales, second, file.open(second, FLOATS))
        return Combined(np.multiply, codes, scales, (*[1] * (codes.ndim - 1), _BLOCK))

    return Weight(weight, "nvfp4", file.present(name, scale, *seconds[:1]), values)
