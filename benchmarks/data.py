"""Makes the benchmark's files that are missing: python data.py NAME..."""

import os
import sys
from functools import partial
from pathlib import Path

import gguf
import h5py
import ml_dtypes
import netCDF4
import numpy as np
from safetensors.numpy import save_file

SHAPE = (256, 64, 128, 128)


def a():
    make("a.npy")
    return np.load("a.npy", mmap_mode="r")


def quarter():
    return np.array(a()[:64])


def dated_table(path):
    import pandas as pd

    frame = pd.DataFrame(gaussian((1_000_000, 4)).astype(np.float64).round(4), columns=list("abcd"))
    frame.insert(0, "date", pd.date_range("2000-01-01", periods=len(frame), freq="min"))
    frame.to_csv(path, index=False)


def b():
    return (a().astype(np.float64) * (1 + 1e-7)).astype(np.float32)


def square():
    return quarter().reshape(8192, 8192)


def gaussian(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def npy(array):
    def write(path):
        with open(path, "wb") as file:
            np.save(file, array())

    return write


def h5(array, **options):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("t", data=array(), **options)

    return write


def many_tensors(path):
    with h5py.File(path, "w") as file:
        for number, values in enumerate(gaussian((10_000, 16, 16))):
            file[f"t{number}"] = values


def many_files(path):
    os.mkdir(path)
    for number, values in enumerate(gaussian((2000, 16, 16))):
        np.save(f"{path}/f{number}.npy", values)


def ten_times(path):
    """`a` ten times over, each time at another scale so that the sort has no more ties."""
    part = a()
    whole = np.lib.format.open_memmap(path, "w+", np.float32, (10 * SHAPE[0], *SHAPE[1:]))
    for number in range(10):
        np.multiply(part, 1 + number / 97, out=whole[number * SHAPE[0] : (number + 1) * SHAPE[0]])


def model(seed, dtype=np.float32):
    values = gaussian((128, 1024, 2048), seed)
    return {f"layers.{number:03}.weight": each.astype(dtype) for number, each in enumerate(values)}


def safetensors(tensors):
    return lambda path: save_file(tensors(), path)


def small_tensors(count):
    return safetensors(
        lambda: {f"layers.{n}.weight": each for n, each in enumerate(gaussian((count, 16, 16)))}
    )


def pytorch(path):
    import torch

    with open(path, "wb") as file:
        torch.save({name: torch.from_numpy(values) for name, values in model(0).items()}, file)


def q4_k(words):
    """The gguf package cannot quantize to Q4_K, so the blocks are random bits with sane scales."""

    def write(path):
        random, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
        if words:
            writer.add_token_list([f"token{number}" for number in range(words)])
            writer.add_token_scores([-float(number) for number in range(words)])
        for number in range(128):
            blocks = random.integers(0, 256, (1024, 8, 144), np.uint8)
            blocks[..., :4] = (random.random((1024, 8, 2)) / 500).astype(np.float16).view(np.uint8)
            writer.add_tensor(
                f"blk.{number}.weight", blocks.reshape(1024, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_K
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    return write


def days(first, count):
    def write(path):
        with netCDF4.Dataset(path, "w") as file:
            axes = {
                "time": np.arange(first, first + count),
                "lat": np.arange(360) / 2 - 89.75,
                "lon": np.arange(720) / 2,
            }
            for name, values in axes.items():
                file.createDimension(name, None if name == "time" else len(values))
                file.createVariable(name, "f8", name)[:] = values
            file["lat"].units, file["lon"].units = "degrees_north", "degrees_east"
            file["time"].setncatts({"units": "days since 2020-01-01", "calendar": "360_day"})
            variable = file.createVariable("temp", "f4", tuple(axes), zlib=True, chunksizes=(1, 360, 720))
            for day in range(count):
                variable[day] = (280 + 10 * gaussian((360, 720), first + day)).round(2)

    return write


GZIP = {"compression": "gzip", "shuffle": True}
RECIPES = {
    "a.npy": npy(lambda: gaussian(SHAPE)),
    "b.npy": npy(b),
    "scaled.npy": npy(lambda: a() * np.float32(1.01)),
    "a16.npy": npy(lambda: a().astype(np.float16)),
    "a.h5": h5(a),
    "b.h5": h5(b),
    "z.h5": h5(lambda: a()[:128].round(2), chunks=(1, 16, 128, 128), **GZIP),
    "m.npy": npy(lambda: gaussian((2048, 1024))),
    "m.h5": h5(lambda: gaussian((2048, 1024))),
    "ten.npy": ten_times,
    "q.npy": npy(quarter),
    "tall.npy": npy(lambda: a().reshape(-1, 2)[:100_000_000]),
    "wide.npy": npy(lambda: a().reshape(2, -1)[:, :100_000_000]),
    "square.npy": npy(square),
    "fortran.npy": npy(lambda: np.asfortranarray(quarter())),
    "big.npy": npy(lambda: quarter().astype(">f4")),
    "rows.npy": npy(lambda: quarter().reshape(-1, 8)),
    "logits.npy": npy(lambda: gaussian((65536, 4096))),
    "left.npy": npy(lambda: gaussian((4096, 4096))),
    "right.npy": npy(lambda: gaussian((4096, 4096), 1)),
    "sorted.npy": npy(lambda: np.sort(quarter(), None)),
    "constant.npy": npy(lambda: np.ones(1 << 26, np.float32)),
    "few.npy": npy(lambda: quarter().round().reshape(-1)),
    "int8.npy": npy(lambda: (quarter() * 20).astype(np.int8)),
    "float64.npy": npy(lambda: quarter().astype(np.float64)),
    "bfloat16.npy": npy(lambda: quarter().astype(ml_dtypes.bfloat16)),
    "columns.h5": h5(lambda: square()[:4096].round(2), chunks=(4096, 16), **GZIP),
    "planes.h5": h5(lambda: quarter().reshape(1024, 1024, 64).round(2), chunks=(1024, 1024, 1), **GZIP),
    "planes.npy": npy(lambda: quarter().reshape(1024, 1024, 64)),
    "tiny.h5": h5(lambda: square()[:1024], chunks=(8, 8)),
    "tiny-gzip.h5": h5(lambda: square()[:1024].round(2), chunks=(8, 8), **GZIP),
    "small-z.h5": h5(lambda: a()[:16].round(2), chunks=(1, 16, 128, 128), **GZIP),
    "many.h5": many_tensors,
    "many": many_files,
    "near.npy": npy(lambda: quarter() * (1 + np.float32(1e-3) * (1 + abs(gaussian((64, *SHAPE[1:]), 1))))),
    "channels.npy": npy(lambda: 0.02 + abs(gaussian(64)) / 50),
    "blocks.npy": npy(lambda: abs(gaussian((64, 64, 128, 4)))),
    **{f"m{seed}.safetensors": safetensors(partial(model, seed)) for seed in range(3)},
    "half.safetensors": safetensors(partial(model, 0, ml_dtypes.bfloat16)),
    "few.safetensors": small_tensors(2000),
    "many.safetensors": small_tensors(20_000),
    "m0.pt": pytorch,
    "q4.gguf": q4_k(0),
    "vocabulary.gguf": q4_k(150_000),
    "t.csv": lambda path: np.savetxt(path, gaussian((100_000, 100)), "%.8g", ","),
    "dated.csv": dated_table,
    "year.nc": days(0, 360),
    "years.nc": days(0, 1080),
    "season.nc": days(0, 108),
    **{f"month_{number + 1}.nc": days(30 * number, 30) for number in range(12)},
}


def make(name):
    if not Path(name).exists():
        print(f"making {name}", file=sys.stderr)
        RECIPES[name](f"{name}.partial")
        os.rename(f"{name}.partial", name)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if name in RECIPES:
            make(name)
    os.sync()
