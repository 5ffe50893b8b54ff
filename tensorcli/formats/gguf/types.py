"""The types of GGUF tensors, as tables, so that a listing need not import the `gguf` package."""

from typing import NamedTuple

# The types that are stored value by value: the dtype and its size, by code.
PLAIN_TYPES = {
    0: ("float32", 4),
    1: ("float16", 2),
    24: ("int8", 1),
    25: ("int16", 2),
    26: ("int32", 4),
    27: ("int64", 8),
    28: ("float64", 8),
    30: ("bfloat16", 2),
}


class BlockType(NamedTuple):
    """A quantized type, which codes each run of `values` along a row in `size` bytes."""

    code: int
    name: str
    values: int
    size: int
    # Where a block has the float16 scales that a big-endian file swaps. None if llama.cpp's converter of
    # byte order refuses the type, which leaves its big-endian form unsettled.
    swapped_at: tuple[int, ...] | None = None


BLOCK_TYPES = {
    each.code: each
    for each in (
        BlockType(2, "Q4_0", 32, 18, (0,)),
        BlockType(3, "Q4_1", 32, 20),
        BlockType(6, "Q5_0", 32, 22),
        BlockType(7, "Q5_1", 32, 24),
        BlockType(8, "Q8_0", 32, 34, (0,)),
        BlockType(10, "Q2_K", 256, 84),
        BlockType(11, "Q3_K", 256, 110),
        BlockType(12, "Q4_K", 256, 144, (0, 2)),
        BlockType(13, "Q5_K", 256, 176),
        BlockType(14, "Q6_K", 256, 210, (208,)),
        BlockType(16, "IQ2_XXS", 256, 66),
        BlockType(17, "IQ2_XS", 256, 74),
        BlockType(18, "IQ3_XXS", 256, 98),
        BlockType(19, "IQ1_S", 256, 50),
        BlockType(20, "IQ4_NL", 32, 18),
        BlockType(21, "IQ3_S", 256, 110),
        BlockType(22, "IQ2_S", 256, 82),
        BlockType(23, "IQ4_XS", 256, 136),
        BlockType(29, "IQ1_M", 256, 56),
        BlockType(34, "TQ1_0", 256, 54),
        BlockType(35, "TQ2_0", 256, 66),
        BlockType(39, "MXFP4", 32, 17, ()),
        BlockType(40, "NVFP4", 64, 36, ()),
    )
}


def block_type(code: int) -> BlockType | None:
    """None for a plain or unknown type. The installed `gguf` may know types that are newer than the table."""
    if code in BLOCK_TYPES or code in PLAIN_TYPES:
        return BLOCK_TYPES.get(code)
    from gguf.constants import GGML_QUANT_SIZES

    known = (BlockType(code, kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items() if kind == code)
    return next(known, None)
