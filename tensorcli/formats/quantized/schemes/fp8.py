"""8-bit floats with a scale for the tensor, for each output channel, or for each block."""

import numpy as np

from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.parts import FLOATS, Checkpoint, Weight, by_blocks


def recognise(file: Checkpoint, name: str) -> Weight | None:
    if not file.type_of(name).startswith("float8") or (scale := file.scale_of(name)) is None:
        return None
    zero_point = f"{name}_zero_point"

    def values() -> Source:
        codes = file.open(name)
        if file.present(zero_point):
            codes = by_blocks(np.subtract, codes, zero_point, file.open(zero_point), file.config.blocks)
        return by_blocks(np.multiply, codes, scale, file.open(scale, FLOATS), file.config.blocks)

    return Weight(name, "fp8", file.present(name, scale, zero_point), values)
