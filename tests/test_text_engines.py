"""Text, C headers, classic netCDF, MATLAB, zips and folders give the same results on every engine."""

import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

pytest_plugins = ["tests.engine_rigs"]

scipy_io = pytest.importorskip("scipy.io")


def test_reading_and_writing(cli, other_engine, monkeypatch):
    monkeypatch.setattr("tensorcli.formats.text.store._HELD_BYTES", 100)
    values = np.arange(60.0).reshape(6, 10) / 4
    np.savetxt("a.csv", values, delimiter=",")
    scipy_io.savemat("plain.mat", {"v": values})
    scipy_io.savemat("packed.mat", {"s": {"v": values}}, do_compression=True)
    with scipy_io.netcdf_file("a.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 10)
        for name in "uv":
            file.createVariable(name, "d", ("t", "x"))[:] = values
    for address in ("a.csv", "plain.mat:v", "packed.mat:s/v", "a.nc:v"):
        cli("transform", address, "--expr", "2*x", "-o", "o.csv", "--force", "--memory=16K", *other_engine)
        np.testing.assert_array_equal(np.loadtxt("o.csv", delimiter=","), 2 * values)
    cli("copy", "a.csv", "here.h")
    cli("copy", "a.csv", "there.h", "--memory", "16K", *other_engine)
    assert Path("there.h").read_text() == Path("here.h").read_text().replace("HERE", "THERE")


def test_zips_folders_and_shards(cli, other_engine):
    zarr = pytest.importorskip("zarr")
    values = np.arange(60.0).reshape(6, 10)
    zarr.create_array("a.zarr", data=values, chunks=(2, 5))
    Path("in").mkdir()
    shutil.make_archive("in/store.zarr", "zip", "a.zarr")
    with h5py.File("model.weights.h5", "w") as file:
        file["v"] = values
    with zipfile.ZipFile("in/model.keras", "w") as archive:
        archive.write("model.weights.h5")
    np.save("in/plain.npy", values)
    index = "shards/model.safetensors.index.json"
    cli("transform", "in/", "--expr", "2 * x", "-o", index, "--shard-size=1K", "--memory=16K", *other_engine)
    cli("transform", index, "--expr", "x + 1", "-o", "out/", "--memory", "16K", *other_engine)
    for name in ("store", "model/v", "plain"):
        np.testing.assert_array_equal(np.load(f"out/{name}.npy"), 2 * values + 1)
