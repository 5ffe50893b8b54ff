"""The .npy, .npz, safetensors and Zarr files that other software wrote, against each format's library."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize

from tests.format_samples import listing

KINDS = {"F": "float", "I": "int", "U": "uint"}
SPECIAL_TYPES = {
    "BOOL": bool,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}


def safetensors_arrays(path):
    return {
        name: np.frombuffer(
            t["data"], SPECIAL_TYPES.get(code := t["dtype"]) or KINDS[code[0]] + code[1:]
        ).reshape(t["shape"])
        for name, t in deserialize(path.read_bytes())
    }


def library_arrays(path):
    if path.suffix == ".npy":
        return {path.stem: np.load(path)}
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return dict(arrays)
    if path.suffix == ".zarr":
        return {path.stem: pytest.importorskip("zarr").open(path, mode="r")[...]}
    if path.suffix == ".json":
        homes = json.loads(path.read_text())["weight_map"]
        return {name: safetensors_arrays(path.parent / shard)[name] for name, shard in homes.items()}
    return safetensors_arrays(path)


def check_tensor(cli, tensor, array):
    assert (tensor["shape"], tensor["dtype"]) == (list(array.shape), array.dtype.name)
    is_complex = array.dtype.kind == "c"
    values = np.stack([array.real, array.imag], -1) if is_complex else array
    printed = np.array(cli.json("print", tensor["address"])["values"], np.float64)
    np.testing.assert_array_equal(printed.astype(values.dtype).astype(np.float64), values.astype(np.float64))
    numbers = np.abs(array) if is_complex else array.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    found = [tensor["stats"][key] for key in ("min", "max", "mean", "std")]
    assert found == pytest.approx([finite.min(), finite.max(), finite.mean(), finite.std()])


@pytest.mark.filterwarnings("ignore:Reading .* Python 2")
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".index.json", ".zarr"])
def test_agrees_with_the_formats_library(cli, reference_data, suffix):
    paths = sorted((reference_data / "real-files").rglob(f"*{suffix}"))
    assert paths
    for number, path in enumerate(paths):
        if "objarr" in path.name:
            assert "pickled" in cli.fails("print", path)
            continue
        arrays, tensors = library_arrays(path), listing(cli, path, "--stats", "--attrs")
        assert sorted(tensors) == sorted(arrays)
        for name, array in arrays.items():
            check_tensor(cli, tensors[name], array)
        copy = Path(f"{number}{'.safetensors' if suffix == '.index.json' else suffix}")
        cli("copy", path, copy)
        cli("diff", copy, path)
