"""A weight in each quantization scheme, packed by NumPy. test_quantized_judged.py has the libraries' own."""

import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.models import saved

E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


class Sample(NamedTuple):
    encoding: str
    # By the last parts of their names.
    parts: dict
    values: np.ndarray
    config: dict | None = None
    name: str = "weight"


def spread(small, block, shape):
    for axis, size in enumerate(block):
        small = np.repeat(small, size, axis)
    return small[tuple(map(slice, shape))].astype("f4")


def counts(shape, block):
    return tuple(-(-length // size) for length, size in zip(shape, block, strict=True))


def packed(codes, bits, dtype="i4"):
    """Along the last axis, from the lowest bit up."""
    stream = (codes.astype("u1")[..., None] >> np.arange(bits, dtype="u1") & 1).reshape(*codes.shape[:-1], -1)
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -stream.shape[-1] % (8 * np.dtype(dtype).itemsize))]
    return np.ascontiguousarray(np.packbits(np.pad(stream, padding), -1, bitorder="little")).view(dtype)


def scales_of(random, shape, dtype="f2"):
    return random.uniform(0.01, 0.1, shape).astype(dtype)


def fp8(random, shape, block, scale="weight_scale_inv", stated=False):
    codes = random.normal(0, 40, shape).astype(E4M3)
    block = [length if size == -1 else size for size, length in zip(block, shape, strict=True)]
    scales = scales_of(random, counts(shape, block), "f4")
    config = {"quant_method": "fp8", "weight_block_size": block} if stated else None
    values = codes.astype("f4") * spread(scales, block, shape)
    return Sample(
        "fp8", {"weight": codes, scale: scales.squeeze() if 1 in scales.shape else scales}, values, config
    )


def microscaled(random, shape, kind):
    exponents = random.integers(115, 130, (*shape[:-1], shape[-1] // 32)).astype("u1")
    scales = np.repeat(2.0 ** (exponents.astype(int) - 127), 32, -1).astype("f4")
    if kind == "mxfp8":
        codes = random.normal(0, 40, shape).astype(E4M3)
        return Sample(kind, {"weight": codes, "weight_scale": exponents}, codes.astype("f4") * scales)
    codes = random.integers(0, 16, shape).astype("u1")
    pairs, values = packed(codes, 4, "u1"), codes.view(E2M1).astype("f4") * scales
    if kind == "mxfp4":
        return Sample(kind, {"weight_packed": pairs, "weight_scale": exponents}, values)
    parts = {"up_proj_blocks": pairs[None].reshape(1, shape[0], -1, 16), "up_proj_scales": exponents[None]}
    return Sample("mxfp4", parts, values.T[None], name="up_proj")


def nvfp4(random, shape, second):
    codes = random.integers(0, 16, shape).astype("u1")
    scales, factor = random.uniform(1, 400, (shape[0], shape[1] // 16)).astype(E4M3), np.float32(37.3)
    divides = second == "weight_global_scale"
    real = scales.astype("f4") / factor if divides else scales.astype("f4") * factor
    name = "weight_packed" if divides else "weight"
    parts = {name: packed(codes, 4, "u1"), "weight_scale": scales, second: factor}
    return Sample("nvfp4", parts, codes.view(E2M1).astype("f4") * spread(real, (1, 16), shape))


def group_size(shape):
    return 16 if shape[1] < 4096 else 128


def grouped(random, shape, bits, shuffles):
    """Codes by input and output, and the scale and zero point of each group of inputs."""
    codes, groups = random.integers(0, 1 << bits, shape[::-1]), np.arange(shape[1]) // group_size(shape)
    groups = random.permutation(groups) if shuffles else groups
    scales = scales_of(random, (shape[1] // group_size(shape), shape[0]))
    zeros = random.integers(0, 1 << bits, scales.shape)
    values = ((codes - zeros[groups]).astype("f4") * scales[groups]).T
    return codes, scales, zeros, groups.astype("i4"), values


def gptq(random, shape, bits=4, shuffles=False, version="gptq"):
    codes, scales, zeros, groups, values = grouped(random, shape, bits, shuffles)
    zeros = packed(zeros - (version == "gptq"), bits)
    parts = {"qweight": packed(codes.T, bits).T, "qzeros": zeros, "scales": scales}
    config = {"quant_method": "gptq", "bits": bits, "group_size": group_size(shape), "desc_act": shuffles}
    parts |= {"g_idx": groups} if version == "gptq" else {}
    return Sample("gptq", parts, values, config | {"checkpoint_format": version})


def awq(random, shape):
    codes, scales, zeros, _, values = grouped(random, shape, 4, False)
    order = (np.arange(0, shape[0], 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    parts = {"qweight": packed(codes[:, order], 4), "qzeros": packed(zeros[:, order], 4), "scales": scales}
    return Sample(
        "awq",
        parts,
        values,
        {"quant_method": "awq", "bits": 4, "group_size": group_size(shape), "version": "gemm"},
    )


def compressed(random, shape, bits, shuffles=False, packs=True):
    codes, scales, zeros, groups, values = grouped(random, shape, bits, shuffles)
    if packs:
        parts = {"weight_packed": packed(codes.T, bits), "weight_zero_point": packed(zeros, bits).T}
        parts["weight_shape"] = np.array(shape)
    else:
        parts = {"weight": (codes.T - 128).astype("i1"), "weight_zero_point": (zeros.T - 128).astype("i1")}
    parts |= {"weight_scale": scales.T} | ({"weight_g_idx": groups} if shuffles else {})
    weights = {"num_bits": bits, "type": "int", "symmetric": False, "group_size": group_size(shape)}
    weights["actorder"] = "group" if shuffles else None
    config = {"quant_method": "compressed-tensors", "config_groups": {"all": {"weights": weights}}}
    return Sample("compressed-tensors", parts, values, config)


def four_bits(random, shape, nested):
    codes, table = random.integers(0, 16, shape).ravel(), np.sort(random.uniform(-1, 1, 16)).astype("f4")
    state = {"quant_type": "nf4", "blocksize": 64, "shape": shape}
    parts = {"weight": (codes[::2] << 4 | codes[1::2]).astype("u1")[:, None], "weight.quant_map": table}
    parts["weight.absmax"] = largest = scales_of(random, counts(codes.shape, [64]), "f4")
    if nested:
        state |= {"nested_blocksize": 8, "nested_offset": 0.25}
        parts["weight.absmax"] = steps = random.integers(0, 256, largest.shape).astype("u1")
        parts["weight.nested_quant_map"] = inner = np.linspace(-1, 1, 256, dtype="f4")
        parts["weight.nested_absmax"] = outer = scales_of(random, counts(steps.shape, [8]), "f4")
        largest = inner[steps] * spread(outer, [8], steps.shape) + np.float32(0.25)
    parts["weight.quant_state.bitsandbytes__nf4"] = np.frombuffer(json.dumps(state).encode(), "u1")
    return Sample(
        "bitsandbytes-nf4", parts, (table[codes] * spread(largest, [64], codes.shape)).reshape(shape)
    )


def eight_bits(random, shape):
    codes, largest = random.integers(-127, 128, shape).astype("i1"), scales_of(random, shape[0], "f4")
    parts = {"weight": codes, "SCB": largest, "weight_format": np.uint8(0)}
    return Sample("bitsandbytes-int8", parts, codes * largest[:, None] * np.float32(1 / 127))


SCHEMES = {
    "fp8 tensor": partial(fp8, block=(-1, -1), scale="weight_scale"),
    "fp8 channel": partial(fp8, block=(1, -1), scale="weight_scale"),
    "fp8 block": partial(fp8, block=(8, 16)),
    "fp8 short block": partial(fp8, block=(12, 20), stated=True),
    "mxfp8": partial(microscaled, kind="mxfp8"),
    "mxfp4": partial(microscaled, kind="mxfp4"),
    "mxfp4 experts": partial(microscaled, kind="experts"),
    "nvfp4 times": partial(nvfp4, second="weight_scale_2"),
    "nvfp4 over": partial(nvfp4, second="weight_global_scale"),
    "gptq": gptq,
    "gptq shuffled": partial(gptq, bits=3, shuffles=True),
    "gptq v2": partial(gptq, bits=8, version="gptq_v2"),
    "awq": awq,
    "compressed": partial(compressed, bits=4),
    "compressed shuffled": partial(compressed, bits=5, shuffles=True),
    "compressed int8": partial(compressed, bits=8, packs=False),
    "nf4": partial(four_bits, nested=False),
    "nf4 nested": partial(four_bits, nested=True),
    "int8": eight_bits,
}


def sample(scheme, shape=(32, 96), seed=0, **settings):
    return SCHEMES[scheme](np.random.default_rng(seed), shape, **settings)


def write_config(folder, config):
    Path(folder).mkdir(parents=True, exist_ok=True)
    if config:
        Path(folder, "config.json").write_text(json.dumps({"quantization_config": config}))


def write_model(folder, weight, *, shards=1, others=None):
    """The weight as that of the layer `fc`, with a bias. Gives the stored tensors."""
    write_config(folder, weight.config)
    tensors = {f"fc.{name}": part for name, part in weight.parts.items()}
    tensors |= {"fc.bias": np.arange(3, dtype="f4"), **(others or {})}
    if shards == 1:
        return saved(f"{folder}/model.safetensors", tensors)
    homes = {
        name: f"model-{at % shards + 1:05}-of-{shards:05}.safetensors" for at, name in enumerate(tensors)
    }
    for home in set(homes.values()):
        saved(f"{folder}/{home}", {name: tensors[name] for name in tensors if homes[name] == home})
    Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return tensors


def write_original(folder, weight):
    return write_model(folder, Sample("", {weight.name: weight.values}, weight.values))
