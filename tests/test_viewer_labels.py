"""Coordinates, axes and names in the viewer and in heat maps. xarray says what lies where."""

import os
import re

import numpy as np
import pytest
from rich.text import Text

from tensorcli.kernels.palettes import LEVELS, palette
from tests.test_heatmap import half_blocks
from tests.test_viewer import driven, words
from tools.headless_viewer import viewing

xr = pytest.importorskip("xarray")

STATIONS = ["Oslo", "東京", "[red]x", "a\x1b[2Jb", *(f"s{number}" for number in range(16))]
SHOWN = [name.replace("\x1b", "\\x1b") for name in STATIONS]


@pytest.fixture
def weather():
    times = np.datetime64("2020-01-01", "ns") + np.arange(6) * np.timedelta64(12, "h")
    rain = np.zeros((len(STATIONS), 200))
    rain[1] = 1
    data = xr.Dataset(
        {
            "temp": (("time", "lat", "lon"), np.arange(120.0).reshape(6, 5, 4)),
            "rain": (("station", "day"), rain),
        },
        {"time": times, "lat": [60, 30, 0, -30, -60], "lon": [0.5, 90.5, 180.5, 270.5], "station": STATIONS},
    )
    data.to_netcdf("w.nc")
    return data


async def go_to(viewer, text):
    await viewer.press("g", *text, "enter")
    return words(viewer, "status")


@driven
async def test_the_grid_and_the_map_are_labelled_with_coordinates(weather):
    async with viewing("w.nc:temp") as viewer:
        await viewer.press("]", "down", "right")
        assert "time = 2020-01-01T12:00 lat ↓ lon → 0.5 90.5 180.5 270.5 60 20 21 22 23 30 24" in words(
            viewer, "main"
        )
        assert words(viewer, "status") == "[1, 1, 1] = 25.0 lat = 30 lon = 90.5"
        await viewer.press("m")
        assert re.findall(r"^ *(-?\d+) [ ▶]▀", viewer.text("main"), re.M) == ["60", "30", "0", "-30", "-60"]
        await viewer.press("x")
        assert "lat = 30 time ↓ lon →" in words(viewer, "main")
        assert words(viewer, "status") == "[1, 1, 1] = 25.0 time = 2020-01-01T12:00 lon = 90.5"


@driven
@pytest.mark.slow
async def test_going_to_coordinates(weather):
    value = weather.temp.sel(time="2020-01-02T12", lat=-30, lon=180.5).item()
    async with viewing("w.nc:temp", "--isel", "lat=1:") as viewer:
        there = f"[3, 3, 2] = {value}"
        assert await go_to(viewer, "time=2020-01-02T12, lat=-28 lon=180") == f"{there} lat = -30 lon = 180.5"
        assert await go_to(viewer, "depth=1") == f"{there} no axis is called depth; there are time, lat, lon"
        assert "selects nothing" in await go_to(viewer, "time=1999")
        assert (await go_to(viewer, "time=2020-01-03")).startswith("[4, 3, 2]")
    async with viewing("w.nc:rain") as viewer:
        assert await go_to(viewer, "station=Oslo, day=150") == "[0, 150] = 0.0 station = Oslo"


@driven
async def test_one_or_two_numbers_stay_within_the_slice():
    np.save("x.npy", np.arange(210).reshape(5, 6, 7, 1))
    async with viewing("x.npy") as viewer:
        assert await go_to(viewer, "2,3") == "[0, 2, 3, 0] = 17"
        await viewer.press("x")
        assert await go_to(viewer, "4,-1") == "[4, 2, 6, 0] = 188"
        await viewer.press("x")
        assert await go_to(viewer, "5") == "[4, 5, 6, 0] = 209"


@pytest.mark.parametrize(("dtype", "first"), [("uint8", "[:, :, 0] slice 1 of 3"), ("int16", "[0, :, :]")])
@driven
async def test_an_image_opens_on_its_rows_and_columns(dtype, first):
    np.save("x.npy", np.zeros((20, 30, 3), dtype))
    async with viewing("x.npy", "--heatmap") as viewer:
        assert first in words(viewer, "main")


@pytest.mark.parametrize("color", [True, False])
@driven
async def test_every_named_row_of_the_viewers_map_has_its_name(weather, color):
    async with viewing("w.nc:rain", "--heatmap", size=(160, 50), color=color) as viewer:
        assert re.findall(r"^ *(\S+) [ ▶][▀·█]{9}", viewer.text("main"), re.M) == SHOWN


def test_every_named_row_of_a_printed_map_has_its_name(cli, weather, monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    lines = cli("print", "w.nc:rain", "--heatmap", "--color", "always").out.splitlines()[3:23]
    assert [Text.from_ansi(line).plain.split()[0] for line in lines] == SHOWN
    for line, level in zip(lines, (0, LEVELS - 1, 0), strict=False):
        colors = {tuple(color.triplet) for pair in half_blocks(line) for color in pair}
        assert colors == {tuple(palette(False)[level])}


def test_a_printed_map_is_labelled_with_coordinates(cli, weather):
    lines = cli("print", "w.nc:temp[3:4, ::2]", "--heatmap").out.splitlines()
    assert lines[2].split() == ["[3]", "time", "=", "2020-01-02T12:00"]
    assert [line.split()[0] for line in lines[3:7]] == ["0.5", "60", "0", "-60"]


@driven
async def test_long_names_keep_the_end_that_tells_them_apart():
    for number in (1, 2):
        np.savez(f"the_run_of_last_tuesday_with_a_new_kernel_{number}.npz", a=[1], **{"層" * 30 + "_q": [2]})
    async with viewing("the_run_*.npz") as viewer:
        tree = words(viewer, "tree")
        assert re.findall(r"the_\S*…\S*_(\d)\.npz", tree) == ["1", "2"] and tree.count("層_q ✓") == 2


@driven
async def test_a_failed_read_is_told_once():
    np.savez("x.npz", a=[1], b=np.zeros((300, 300)))
    async with viewing("x.npz") as viewer:
        os.truncate("x.npz", 1000)
        await viewer.press("down")
        assert words(viewer, "main").count("is truncated") == 1 and "r reads the file" in words(
            viewer, "main"
        )


@driven
async def test_a_map_has_the_north_at_the_top():
    data = xr.Dataset({"t": (("lat", "lon"), np.eye(3))}, {"lat": [-40.0, 0, 40], "lon": [0.0, 1, 2]})
    data.to_netcdf("globe.nc")
    async with viewing("globe.nc:t", "--heatmap") as viewer:
        assert re.findall(r"^ *(-?\d+) [ ▶]▀", viewer.text("main"), re.M) == ["40", "0", "-40"]
        await viewer.press("up", "up")
        assert "[2, 0]" in words(viewer, "status")
