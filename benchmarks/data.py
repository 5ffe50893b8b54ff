"""Makes the benchmark's files that are missing: python data.py NAME..."""

import os
import sys
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np

SHAPE = (256, 64, 128, 128)


def a():
    make("a.npy")
    return np.load("a.npy", mmap_mode="r")


def quarter():
    return np.array(a()[:64])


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
        for number, values in enumerate(gaussian((10_000, 8, 8))):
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


GZIP = {"compression": "gzip", "shuffle": True}
RECIPES = {
    "a.npy": npy(lambda: gaussian(SHAPE)),
    "b.npy": npy(b),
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
