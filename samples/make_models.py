"""Writes a tiny transformer's files. It needs torch. Run it as: python samples/make_models.py [FOLDER]"""

import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from safetensors.torch import save_file

WIDTH, WORDS, LAYERS = 8, 32, 3
LAYER = {
    "attn.qkv_proj.weight": (3 * WIDTH, WIDTH),
    "attn.o_proj.weight": (WIDTH, WIDTH),
    "norm.weight": (WIDTH,),
}
SHAPES = {
    "model.embed.weight": (WORDS, WIDTH),
    **{f"model.layers.{n}.{part}": shape for n in range(LAYERS) for part, shape in LAYER.items()},
}


def noise(random, shape, size):
    return torch.from_numpy(random.normal(0, size, shape).astype(np.float32))


def trained(weights, random):
    return {name: value + noise(random, value.shape, 0.01) for name, value in weights.items()}


def half_of(weights, rank):
    """As tensor parallelism splits them: each rank has all of a norm, and half of everything else."""
    return {
        name: value if "norm" in name else value.chunk(2, int("o_proj" in name))[rank].contiguous()
        for name, value in weights.items()
    }


def quantized(weights):
    """Each matrix in int8, with a scale for each row."""
    tensors = dict(weights)
    for name, value in weights.items():
        if value.ndim == 2:
            tensors[f"{name}_scale"] = scale = value.abs().amax(1, keepdim=True) / 127
            tensors[name] = (value / scale).round().to(torch.int8)
    return tensors


def in_fp8(weights):
    """Each projection in 8-bit floats, with a scale for each block of 4 by 4."""
    tensors = dict(weights)
    for name, value in weights.items():
        if "proj" in name:
            blocks = value.reshape(-1, 4, WIDTH // 4, 4)
            tensors[f"{name}_scale_inv"] = scale = blocks.abs().amax((1, 3)) / 448
            tensors[name] = (blocks / scale[:, None, :, None]).reshape(value.shape).to(torch.float8_e4m3fn)
    return tensors


def main(folder):
    random = np.random.default_rng(0)
    base = {name: noise(random, shape, 0.2) + ("norm" in name) for name, shape in SHAPES.items()}
    base["model.layers.1.attn.o_proj.weight"][2, 5] = 2.25
    moments = {f"optimizer.{name}": noise(random, (WORDS, WIDTH), 0.01) for name in ("mean", "variance")}
    files = {
        "model": base,
        "tuned": trained(base, random) | {"head.weight": noise(random, (2, WIDTH), 0.2)},
        "ckpt": base | moments,
        "int8": quantized(base),
        "fp8": in_fp8(base),
        **{f"tp_{rank}": half_of(base, rank) for rank in (0, 1)},
    }
    for name, tensors in files.items():
        save_file(tensors, folder / f"{name}.safetensors", {"format": "pt"})
    torch.save({"state_dict": {f"module.{name}": value for name, value in base.items()}}, folder / "ddp.pt")
    for epoch in (1, 2, 3):
        state = trained(base, random) | {"steps": torch.tensor(100 * epoch)}
        torch.save({"epoch": epoch, "state_dict": state}, folder / f"epoch_{epoch}.pt")
    with h5py.File(folder / "acts.h5", "w", track_order=True) as file:
        for name in ("embed", "attn", "out"):
            values = noise(random, (2, 16, WIDTH), 1).numpy()
            values[..., 5] *= 12 if name == "out" else 1
            file[name] = values


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "models")
