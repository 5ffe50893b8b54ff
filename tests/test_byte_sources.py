"""Every format reads the same from a source that is no local file."""

import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.formats import table
from tensorcli.storage import locations
from tensorcli.storage.source import ByteSource, Folder
from tests.opening import open_container

VALUES = np.random.default_rng(0).integers(0, 99, (64, 300)).astype("f4")


def find(files, label):
    if label in files:
        return InMemoryFile(files, label)
    return (
        InMemoryFolder(files, label)
        if any(key.startswith(os.path.join(label, "")) for key in files)
        else None
    )


class InMemoryFile(ByteSource):
    def __init__(self, files, label):
        self.files, self.label, self.identity, self.size = files, label, label, len(files[label])

    def read_ranges(self, ranges):
        for offset, buffer in ranges:
            if offset + len(buffer) > self.size:
                raise self.truncated(self.size, offset + len(buffer))
            buffer[:] = self.files[self.label][offset : offset + len(buffer)]

    def sibling(self, name):
        return find(self.files, f"{os.path.dirname(self.label)}/{name}")


class InMemoryFolder(Folder):
    def __init__(self, files, label):
        self.files, self.label, self.identity = files, label, label

    def find(self, name):
        return find(self.files, os.path.join(self.label, name))

    def names(self):
        prefix = os.path.join(self.label, "")
        return list({key.removeprefix(prefix).split("/")[0] for key in self.files if key.startswith(prefix)})


@pytest.fixture
def move_to_memory(monkeypatch):
    """Takes the folder `far` off the disk, and serves its files under the same names."""
    os.mkdir("far")

    def move():
        files = {str(path): path.read_bytes() for path in Path("far").rglob("*") if path.is_file()}
        shutil.rmtree("far")
        local = locations.locate
        monkeypatch.setattr(locations, "locate", lambda path: find(files, path) or local(path))

    return move


WRITTEN = [
    (each.suffixes[0], compression)
    for each in table.FORMATS
    if each in (table.NPY, table.RAW) or (each.reader and each.writer and each.holds.names)
    for compression in ("none", "gzip")
]


@pytest.mark.parametrize(("suffix", "compression"), WRITTEN)
def test_commands_agree_with_numpy(cli, move_to_memory, suffix, compression):
    if suffix == ".zarr":
        pytest.importorskip("zarr")
    np.save("t.npy", VALUES)
    path, raw = f"far/t{suffix}", ["--raw-dtype", "f32", "--raw-shape", "64,300"]
    cli("copy", "t.npy", path, "--compression", compression)
    listing = cli.json("inspect", path, "--stats", *raw)
    move_to_memory()
    assert cli.json("inspect", path, "--stats", *raw) == listing
    assert cli.json("print", f"{path}[3, ::7]", *raw)["values"] == VALUES[3, ::7].tolist()
    assert cli.json("reduce", path, "--axis", "0", *raw)["values"] == VALUES.sum(0).tolist()
    cli("copy", path, "whole.h5", *raw)
    cli("concat", path, path, "-o", "twice.h5:t", *raw)
    with h5py.File("whole.h5") as whole, h5py.File("twice.h5") as twice:
        np.testing.assert_array_equal(whole["t"], VALUES)
        np.testing.assert_array_equal(twice["t"], np.concatenate([VALUES, VALUES]))
    if suffix not in table.RAW.suffixes:
        source = pickle.loads(pickle.dumps(open_container(path).find("t").open()))
        np.testing.assert_array_equal(source.load((range(2, 5), range(300))), VALUES[2:5])


def test_shards_are_found_beside_their_index(cli, move_to_memory):
    np.save("t.npy", VALUES)
    cli("copy", "t.npy", "far/one.safetensors")
    Path("far/m.safetensors.index.json").write_text('{"weight_map": {"t": "one.safetensors"}}')
    move_to_memory()
    cli("diff", "far/m.safetensors.index.json:t", "t.npy")


def test_hdf5_strings_and_references(cli, move_to_memory):
    with h5py.File("far/x.h5", "w", userblock_size=512) as file:
        file["words"] = ["a", "βγ"]
        file["pointer"] = np.array([file["words"].ref], h5py.ref_dtype)
    move_to_memory()
    cli("copy", "far/x.h5", "y.h5", "--compression", "gzip")
    with h5py.File("y.h5") as file:
        assert file[file["pointer"][0]].asstr()[...].tolist() == ["a", "βγ"]


@pytest.mark.parametrize("name", ["link", "virtual", "raw"])
def test_a_distant_hdf5_file_cannot_reach_the_local_disk(cli, move_to_memory, name):
    with h5py.File("near.h5", "w") as file:
        file["t"] = np.ones(4)
    np.ones(4).tofile("near.bin")
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource(os.path.abspath("near.h5"), "t", (4,))
    with h5py.File("far/x.h5", "w") as file:
        file["t"], file["link"] = np.zeros(4), h5py.ExternalLink(os.path.abspath("near.h5"), "t")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", (4,), "f8", external=[(os.path.abspath("near.bin"), 0, 32)])
    assert cli("reduce", f"far/x.h5:{name}").out == "4.0\n"
    move_to_memory()
    assert "near." in cli.fails("reduce", f"far/x.h5:{name}")
