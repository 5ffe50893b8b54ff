"""Files inside something else: a zip of a store, a Keras archive, a stream."""

import io
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.formats import table
from tests.format_samples import listing
from tests.opening import open_container

VALUES = np.random.default_rng(0).integers(0, 99, (12, 10)).astype("f4")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("version", [2, 3])
def test_a_store_that_zarr_zipped(small_blocks, version):
    zarr = pytest.importorskip("zarr")
    with zarr.storage.ZipStore("x.zip", mode="w") as store:
        root = zarr.create_group(store, zarr_format=version)
        shards = (6, 10) if version == 3 else None
        array = root.create_array("g/t", shape=(18, 10), dtype="f4", chunks=(3, 5), shards=shards)
        array[:12] = VALUES + 1
        array[:12] = VALUES
        array.attrs["units"] = "m"
        expected = array[...]
    tensor = listing(small_blocks, "x.zip", "--attrs")["g/t"]
    assert (tensor["address"], tensor["attrs"]) == ("x.zip:g/t", {"units": "m"})
    assert small_blocks.json("print", "x.zip:g/t")["values"] == expected.tolist()
    source = pickle.loads(pickle.dumps(open_container("x.zip").find("g/t").open()))
    assert np.array_equal(source.load((range(2, 5), range(10))), VALUES[2:5])


def test_a_store_that_was_zipped_with_its_folder(cli):
    zarr = pytest.importorskip("zarr")
    zarr.create_array("data/x.zarr", data=VALUES, chunks=(5, 5))
    shutil.make_archive("x.zarr", "zip", ".", "data")
    assert list(listing(cli, "x.zarr.zip")) == ["x"]
    cli("diff", "x.zarr.zip", "data/x.zarr")
    assert "does not write" in cli.fails("copy", "data/x.zarr", "y.zarr.zip")
    shutil.copytree("data/x.zarr", "data/y.zarr")
    shutil.make_archive("two", "zip", "data")
    assert "not of one Zarr store" in cli.fails("inspect", "two.zip")


def test_damage_inside_a_zipped_store(cli):
    zarr = pytest.importorskip("zarr")
    with zarr.storage.ZipStore("x.zip", mode="w") as store:
        zarr.create_array(store, data=VALUES, compressors=None)
    data = Path("x.zip").read_bytes()
    Path("x.zip").write_bytes(data.replace(VALUES[3].tobytes(), VALUES[4].tobytes()))
    assert "CRC" in cli.fails("reduce", "x.zip")
    Path("x.zip").write_bytes(data[:-30])
    assert "truncated" in cli.fails("reduce", "x.zip")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_the_weights_of_a_keras_file(cli, method, suffix):
    name = "layers/dense/vars/0"
    np.savez("weights.npz", **{name: VALUES})
    with h5py.File("weights.h5", "w") as file:
        file[name] = VALUES
    with zipfile.ZipFile("model.keras", "w", method) as archive:
        archive.writestr("metadata.json", "{}")
        archive.writestr("config.json", "{}")
        archive.write(f"weights.{suffix}", f"model.weights.{suffix}")
    assert listing(cli, "model.keras")[name]["address"] == f"model.keras:{name}"
    cli("copy", "model.keras", "out.h5")
    with h5py.File("out.h5") as file:
        assert np.array_equal(file[name], VALUES)
    assert "does not write" in cli.fails("copy", "out.h5", "model.keras:more")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".safetensors", *table.TEXT.suffixes])
def test_stdin_is_told_by_its_content(cli, suffix):
    np.save("t.npy", VALUES)
    cli("copy", "t.npy", f"x{suffix}")
    data = Path(f"x{suffix}").read_bytes()
    assert cli.json("print", "-", stdin=data)["values"] == VALUES.tolist()
    (tensor,) = cli.json("inspect", "-", stdin=data)["tensors"]
    assert tensor["name"] in ("t", "stdin")
    assert cli.json("reduce", tensor["address"], stdin=data)["values"] == VALUES.sum()


def test_raw_bytes_on_stdin(cli):
    raw = ["--raw-dtype", "f32", "--raw-shape=-1,10"]
    assert cli.json("print", "-", *raw, stdin=VALUES.tobytes())["values"] == VALUES.tolist()
    assert "--raw-dtype" in cli.fails("print", "-", stdin=VALUES.tobytes())
    np.save(stream := io.BytesIO(), VALUES[0])
    assert cli.json("print", "-", *raw, stdin=stream.getvalue())["values"] == VALUES[0].tolist()


@pytest.mark.skipif(not os.path.exists("/dev/zero"), reason="there is no /dev/zero")
def test_an_endless_stream_of_no_format_is_refused_at_once():
    from tests.forked import forked, limit, redirect

    given = [redirect(0, "/dev/zero"), limit("FSIZE", 4 << 20)]
    assert "no format" in forked("inspect", "-", given=given, code=2).err


def test_a_stream_has_no_files_beside_it(cli):
    np.save("t.npy", VALUES)
    cli("copy", "t.npy", "one.safetensors")
    assert "stream" in cli.fails("inspect", "-", stdin=b'{"weight_map": {"t": "one.safetensors"}}')
