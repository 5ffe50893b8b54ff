"""A destination in each format, made and read by the format's own library, for the tests of faults."""

import shutil
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import safetensors.numpy

OLD, NEW, OTHER = np.random.default_rng(0).random((3, 256, 256), np.float32)
RAW = ("--raw-dtype", "float32", "--raw-shape", "256,256")
CONTAINERS = ("h5", "npz", "safetensors")


def tree(folder="."):
    """Every name under a folder, hidden ones too, with its bytes."""
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def save(path, tensors, *, compressed=False):
    match Path(path).suffix:
        case ".npy":
            np.save(path, tensors["t"])
        case ".bin":
            tensors["t"].tofile(path)
        case ".npz":
            (np.savez_compressed if compressed else np.savez)(path, **tensors)
        case ".safetensors":
            safetensors.numpy.save_file(tensors, path)
        case ".h5":
            with h5py.File(path, "w") as file:
                for name, array in tensors.items():
                    file.create_dataset(name, data=array, compression="gzip" if compressed else None)


def load(path):
    """The bytes of each tensor, or None if there is no file."""
    if not Path(path).exists():
        return None
    match Path(path).suffix:
        case ".npy":
            return {"t": np.load(path).tobytes()}
        case ".bin":
            return {"t": Path(path).read_bytes()}
        case ".npz":
            with np.load(path) as archive:
                return as_bytes(archive)
        case ".safetensors":
            return as_bytes(safetensors.numpy.load_file(path))
        case ".h5":
            with h5py.File(path) as file:
                return as_bytes(file)
    import zarr

    return as_bytes(dict(zarr.open_group(path, mode="r").arrays()))


def as_bytes(tensors):
    return {name: tensor[...].tobytes() for name, tensor in tensors.items()}


class Change(NamedTuple):
    """A write of NEW to the tensor `t` of a file in the folder `disk`."""

    suffix: str
    kind: str
    compressed: bool = False

    def __str__(self):
        return f"{self.kind}-{self.suffix}{'-gzip' * self.compressed}"

    @property
    def path(self):
        return f"disk/out.{self.suffix}"

    @property
    def words(self):
        options = {"replace": ["--force"], "add": ["--add", *RAW * (self.suffix == "bin")]}.get(self.kind, [])
        if self.compressed and self.kind != "add":
            options += ["--compression", "gzip:1"]
        # With no index, --add records a valid region, and a safetensors file is written anew for that.
        index = "[...]" * (self[:2] == ("safetensors", "add"))
        address = self.path + ":t" * self.has_names + index
        # The small budget makes several blocks, so that a write has a middle.
        return ["copy", "t.npy", address, *options, "--memory", "8M", "--threads", 2]

    @property
    def has_names(self):
        return self.suffix not in ("npy", "bin")

    def _tensors(self, tensor):
        others = {"other": OTHER} if self.has_names and self.kind != "new" else {}
        return others if tensor is None else {"t": tensor, **others}

    @property
    def old(self):
        return None if self.kind == "new" else as_bytes(self._tensors(None if self.kind == "join" else OLD))

    @property
    def new(self):
        return as_bytes(self._tensors(OLD + NEW if self.kind == "add" else NEW))

    def arrange(self):
        np.save("t.npy", NEW)
        shutil.rmtree("disk", ignore_errors=True)
        Path("disk").mkdir()
        if self.kind != "new":
            save(self.path, self._tensors(None if self.kind == "join" else OLD), compressed=self.compressed)


_KINDS = ("new", "replace", "add")
CHANGES = [
    *(Change(suffix, kind) for suffix in ("npy", "bin", *CONTAINERS) for kind in _KINDS),
    *(Change(suffix, kind, compressed=True) for suffix in ("h5", "npz") for kind in _KINDS),
    *(Change(suffix, "join") for suffix in CONTAINERS),
    Change("zarr", "new"),
    Change("zarr", "new", compressed=True),
]
