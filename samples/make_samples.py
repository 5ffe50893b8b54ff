"""Writes the sample files. Run it as: python samples/make_samples.py [FOLDER]"""

import json
import runpy
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np


def activations(folder, random):
    """A forward pass that gets one NaN in layer 2, which the next convolution spreads."""
    with h5py.File(folder / "activations.h5", "w", track_order=True) as file:
        file.attrs["model"] = "tiny-convnet"
        file.attrs["step"] = 1200
        file["input"] = random.random((2, 3, 8, 8), dtype=np.float32)
        for layer in range(4):
            out = np.maximum(random.normal(0.4, 1 + layer, (2, 4, 8, 8)), 0).astype(np.float32)
            if layer == 2:
                out[1, 2, 3, 5] = np.nan
            if layer == 3:
                out[1, :, 2:5, 4:7] = np.nan
            file.create_dataset(f"layers/{layer}/out", data=out, chunks=(1, 4, 8, 8), compression="gzip")
        file["output"] = h5py.SoftLink("/layers/3/out")


def weights(folder, random):
    np.save(folder / "weights.npy", random.normal(0, 0.25, (8, 16)).astype(np.float32))


def shards(folder, random):
    """Three stretches of days from the same five weather stations."""
    for number, days in enumerate((4, 4, 3), 1):
        with h5py.File(folder / f"shard_{number}.h5", "w") as file:
            file["station"] = np.array([101, 102, 205, 310, 311], np.int32)
            file["temp"] = random.normal(12, 4, (days, 5)).round(1).astype(np.float32)
            file["temp"].attrs["units"] = "degC"
            file["rain"] = random.poisson(2, (days, 5)).astype(np.int16)
            file["rain"].attrs["units"] = "mm"


def months(folder, random):
    """Daily temperatures, packed and with gaps. Each month counts its days from its own first."""
    for month, days in enumerate((31, 29, 31), 1):
        axes = {"time": np.arange(days), "lat": np.arange(60, -61, -20), "lon": np.arange(0, 360, 90)}
        with netCDF4.Dataset(folder / f"month_{month}.nc", "w", format="NETCDF3_CLASSIC") as file:
            for name, values in axes.items():
                file.createDimension(name, None if name == "time" else len(values))
                file.createVariable(name, "f4", name)[:] = values
            file["time"].units = f"days since 2020-{month:02}-01"
            file["lat"].units, file["lon"].units = "degrees_north", "degrees_east"
            temp = file.createVariable("temp", "i2", tuple(axes), fill_value=-9999)
            temp.units, temp.scale_factor = "degC", 0.1
            values = random.normal(28 - np.abs(axes["lat"])[:, None] / 2, 2, temp.shape)
            temp[:] = np.ma.masked_where(random.random(temp.shape) < 0.05, values)


def kernel_buffers(folder):
    """A 3 x 3 blur whose loop runs one column too far in one row, and its fixed-point taps."""
    taps = np.outer([1, 2, 1], [1, 2, 1])
    image = np.pad(np.add.outer(12 * np.arange(6), 20 * np.arange(8)) + 30, 1)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3))
    blurred = np.pad((windows * taps).sum((2, 3)) // 16, 1)
    blurred[3, -1] = 47
    with h5py.File(folder / "kernel.h5", "w", track_order=True) as file:
        for name, values, layout in (
            ("image", image.astype(np.uint8), {"padding": [1, 1, 1, 1]}),
            ("taps", (taps * 16).astype(np.int16), {"fixed_point": 8}),
            ("blurred", blurred.astype(np.uint8), {"padding": [1, 1, 1, 1], "valid": [[1, 5], [1, 7]]}),
        ):
            file[name] = values
            file[name].attrs["tensorcli.layout"] = json.dumps({"version": 1, **layout})


def golden_and_near_miss(folder, random):
    """An output with rounding noise everywhere, and three values in one row that are off by more."""
    golden = random.normal(0, 1, (6, 8)).astype(np.float32)
    output = (golden * (1 + random.normal(0, 1e-7, golden.shape))).astype(np.float32)
    output[4, 2:5] *= np.float32([1.0004, 0.9993, 1.0002])
    np.save(folder / "golden.npy", golden)
    np.save(folder / "output.npy", output)


def training_checkpoint(folder, random):
    """Two layers after three epochs of SGD. The tests' writer stands in for torch.save."""
    save = runpy.run_path(str(Path(__file__).parent.parent / "tests/pytorch_files.py"))["save"]
    shapes = {"fc.weight": (16, 32), "fc.bias": (16,), "head.weight": (4, 16)}
    state = {name: random.normal(0, 0.25, shape).astype(np.float32) for name, shape in shapes.items()}
    momentum = {"momentum_buffer": random.normal(0, 0.01, (4, 16)).astype(np.float32)}
    optimizer = {"state": {0: momentum}, "param_groups": [{"lr": 0.01, "params": [0]}]}
    save(folder / "epoch_3.ckpt", {"epoch": 3, "state_dict": state, "optimizer": optimizer})


def reference_and_port(folder, random):
    """Each layer's output in float32, and from a float16 port that forgets to transpose one weight."""
    start, weights = random.normal(size=(4, 16)), random.normal(0, 0.25, (6, 16, 16))
    for name, dtype in (("reference", np.float32), ("port", np.float16)):
        values = start.astype(dtype)
        with h5py.File(folder / f"{name}.h5", "w", track_order=True) as file:
            for layer, weight in enumerate(weights):
                applied = (weight if (name, layer) == ("port", 3) else weight.T).astype(dtype)
                values = (values + np.tanh(values.astype(float) @ applied) / 4).astype(dtype)
                file[f"block{layer}"] = values


def main(folder):
    for seed, make in enumerate((activations, weights, shards, golden_and_near_miss)):
        make(folder, np.random.default_rng(seed))
    kernel_buffers(folder)
    months(folder, np.random.default_rng(5))
    reference_and_port(folder, np.random.default_rng(4))
    training_checkpoint(folder, np.random.default_rng(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
