"""Listing and changing attributes, and what listings say of units and coordinates."""

import shutil

import h5py
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from tests.conftest import ROOT
from tests.data_sets import assert_well_formed, netCDF4


@pytest.fixture
def months():
    for number in (1, 2):
        shutil.copy(ROOT / "samples" / f"month_{number}.nc", f"classic_{number}.nc")
        with netCDF4.Dataset(f"m{number}.nc", "w") as file:
            file.createDimension("x", 2)
            file.createVariable("t", "i2", "x", fill_value=-9)[:] = [1, number]
            file["t"].setncatts({"units": "degC", "gain": np.float32(2), "code": "007"})


def test_each_value_gets_the_type_that_is_meant(cli, months):
    settings = (
        "units=1",
        "gain=3",
        "code=8",
        "valid_range=0,99",
        "levels=[1.5, 2]",
        "note=a b",
        "scale_factor=2",
    )
    cli("attr", "m?.nc:t", *settings)
    cli("attr", "m1.nc", "title=Größe")
    assert_well_formed("m1.nc")
    with netCDF4.Dataset("m2.nc") as file:
        t = file["t"]
        assert (t.units, t.code, t.note, t.levels.tolist(), t[:].tolist()) == (
            "1",
            "8",
            "a b",
            [1.5, 2],
            [2, 4],
        )
        assert (repr(t.gain), t.valid_range.dtype) == (repr(np.float32(3)), np.int16)
    assert cli.json("attr", "m1.nc")["objects"][0]["attrs"] == {"title": "Größe"}
    cli("attr", "m1.nc:t", "gain=high", "--delete", "gain", "--delete", "note")
    listed = cli("attr", "m1.nc:t").out
    assert '@gain = "high"' in listed and "note" not in listed


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m?.nc:t units=K gain=high", "float32"),
        ("m1.nc:t _FillValue=1e9", "int16"),
        ("m1.nc:t valid_range=1", "two numbers"),
        ("m1.nc:t --delete unit", "units"),
        ("m1.nc:t --delete DIMENSION_LIST", "structure"),
        ("m1.nc:t actual_range=1", "two numbers"),
        ("m1.nc:t a/b=1", "cannot name"),
        ("m1.nc:t units", "KEY=VALUE"),
        ("m1.nc:t[0] units=K", "index"),
        ("*1.nc units=K", "classic netCDF"),
    ],
)
def test_nothing_changes_after_an_error(cli, months, line, cause):
    assert cause in cli.fails("attr", *line.split())


def test_plain_hdf5_and_safetensors(cli):
    with h5py.File("a.h5", "w") as file:
        file["g/x"] = [1]
        file["g"].attrs["done"] = False
    cli("attr", "a.h5:g", "done=true", "step=3")
    with h5py.File("a.h5") as file:
        assert repr(dict(file["g"].attrs)) == repr({"done": np.True_, "step": np.int64(3)})
    save_file({"w": np.arange(3)}, "m.safetensors", {"format": "pt", "old": "1"})
    cli("attr", "m.safetensors", "step=3", "--delete", "old")
    with safe_open("m.safetensors", "np") as file:
        assert (file.metadata(), file.get_tensor("w").tolist()) == ({"format": "pt", "step": "3"}, [0, 1, 2])
    assert "no attributes" in cli.fails("attr", "m.safetensors:w", "units=K")


def test_diff_leaves_attributes_out(cli, months):
    shutil.copy("m1.nc", "later.nc")
    cli("attr", "later.nc", "history=today")
    cli("attr", "later.nc:t", "history_2=today")
    cli("diff", "later.nc", "m1.nc", "--attrs", "--exclude-attr", "history", code=1)
    cli("diff", "later.nc", "m1.nc", "--attrs", "--exclude-attr", "history*")


def test_a_listing_has_units_and_the_ends_of_coordinates(cli, months):
    listed = cli("inspect", "classic_1.nc").out
    assert all(text in listed for text in ("2020-01-01 … 2020-01-31", "60 … -60 degrees_north", "degC"))
    time = cli.json("inspect", "classic_1.nc:time[1:3]")["tensors"][0]
    assert time["ends"] == ["2020-01-02", "2020-01-03"]


def test_indexes_come_with_their_coordinates(cli, months):
    with netCDF4.Dataset("classic_1.nc") as file:
        day, row, column = np.unravel_index(file["temp"][:].argmax(), file["temp"].shape)
        place = {
            "time": f"2020-01-{day + 1:02}",
            "lat": f"{file['lat'][row]:g}",
            "lon": f"{file['lon'][column]:g}",
        }
    for words in ("reduce --op argmax", "sort --flat --descending --top 1"):
        line = (*words.split(), "classic_1.nc:temp", "--coordinates")
        assert cli.json(*line)["coordinate_values"] == [place]
        assert f"time = {place['time']}  lat = {place['lat']}" in cli(*line).out
