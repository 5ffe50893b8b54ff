"""A tiny model, and its files, for the tests on many tensors."""

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

SHAPES = {
    "embed.weight": (6, 4),
    **{
        f"layers.{n}.{part}": shape
        for n in (0, 1, 10)
        for part, shape in (("fc.weight", (4, 4)), ("norm", (4,)))
    },
}


def model(seed, dtype=np.float32):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape).astype(dtype) for name, shape in SHAPES.items()}


def saved(path, tensors, metadata=None):
    save_file({name: np.array(value, order="C") for name, value in tensors.items()}, path, metadata)
    return tensors


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def assert_holds(path, expected, rtol=0):
    found = dict(np.load(path)) if path.endswith(".npz") else load_file(path)
    assert sorted(found) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=rtol, strict=True, err_msg=name)
