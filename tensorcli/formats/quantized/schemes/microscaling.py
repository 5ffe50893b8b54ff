"""MXFP8, MXFP6 and MXFP4: small floats, of which each 32 share a power of two."""

from functools import partial

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT32, named
from tensorcli.core.scaling import powers_of_two
from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.parts import BYTES, Checkpoint, Weight, by_blocks, misfit, require_shape
from tensorcli.formats.quantized.sources import Combined, Swapped, Unpacked, looked_up, reshaped

_BLOCK = 32
_EXPONENTS = ("uint8", "float8_e8m0fnu")


def _values_of(kind: str, bits: int) -> HostArray:
    return np.arange(1 << bits, dtype=np.uint8).view(named(kind)).astype(FLOAT32)


def float4(codes: Source) -> Source:
    """Bytes hold two each, the low half first. A file that knows the type gives the values already."""
    if codes.dtype == FLOAT32:
        return codes
    return Unpacked(codes, 4, 2 * codes.shape[-1], _values_of("float4_e2m1fn", 4))


def _scales(file: Checkpoint, name: str) -> Source:
    exponents = file.open(name, _EXPONENTS)
    return looked_up(reshaped(exponents, exponents.shape or (1,)), powers_of_two())


def _float8(file: Checkpoint, name: str, scale: str) -> Source:
    codes, scales = file.open(name, rank=1), _scales(file, scale)
    is_usual = scales.shape == (*codes.shape[:-1], -(-codes.shape[-1] // _BLOCK))
    return by_blocks(
        np.multiply, codes, scale, scales, (lambda: [(_BLOCK,)]) if is_usual else file.config.blocks
    )


def _packed(file: Checkpoint, name: str, scale: str, bits: int) -> Source:
    codes, scales = file.open(name, rank=1), _scales(file, scale)
    if bits == 6:
        file.config.require("compressed-tensors")
        values: Source = Unpacked(codes, 6, codes.shape[-1] * 8 // 6, _values_of("float6_e2m3fn", 6))
    else:
        values = float4(codes)
    require_shape(scale, scales, (*values.shape[:-1], -(-values.shape[-1] // _BLOCK)))
    return Combined(np.multiply, values, scales, (*[1] * (values.ndim - 1), _BLOCK))


def _in_blocks(file: Checkpoint, blocks: str, scale: str) -> Source:
    codes, scales = file.open(blocks, rank=2), _scales(file, scale)
    *rows, count, size = codes.shape
    if size != _BLOCK // 2:
        raise misfit(f"{blocks} has blocks of {size} bytes")
    require_shape(scale, scales, (*rows, count))
    values = float4(reshaped(codes, (*rows, count * size)))
    values = Combined(np.multiply, values, scales, (*[1] * len(rows), _BLOCK))
    # transformers has the inputs of an expert before its outputs. The original gpt-oss, with dots, does not.
    return Swapped(values) if values.ndim == 3 and blocks.endswith("_blocks") else values


def _bits(file: Checkpoint, name: str, scale: str) -> int:
    codes, scales = (file.tensors[each].shape or (0,) for each in (name, scale))
    return 6 if name.endswith("_packed") and codes[-1] * 8 == scales[-1] * _BLOCK * 6 else 4


def recognise(file: Checkpoint, name: str) -> Weight | None:
    kind = file.type_of(name)
    if name.endswith(("_blocks", ".blocks")) and kind == "uint8":
        scale, shape = f"{name.removesuffix('blocks')}scales", file.tensors[name].shape or ()
        if file.type_of(scale) in _EXPONENTS or shape[3:] == (_BLOCK // 2,):
            values = partial(_in_blocks, file, name, scale)
            return Weight(name[: -len("_blocks")], "mxfp4", file.present(name, scale), values)
    if file.type_of(scale := file.scale_of(name) or "") not in _EXPONENTS:
        return None
    if kind.startswith("float8"):
        return Weight(name, "mxfp8", (name, scale), partial(_float8, file, name, scale))
    if not kind.startswith((*BYTES, "float4")):
        return None
    bits = _bits(file, name, scale)
    values = partial(_packed, file, name, scale, bits)
    return Weight(name.removesuffix("_packed"), f"mxfp{bits}", (name, scale), values, needs_config=bits == 6)
