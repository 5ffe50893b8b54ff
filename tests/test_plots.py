"""Lines in the terminal, figures, and maps with the north up."""

from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tests.data_sets import save, xr


def frame(text):
    """The characters of the first plot, by line."""
    return [line.replace("┤", "│").partition("│")[2] for line in text.splitlines() if {"┤", "│"} & set(line)]


@pytest.mark.parametrize("seed", range(4))
def test_no_peak_is_hidden(small_blocks, seed):
    values = np.zeros(1200)
    high, low, gap = np.random.default_rng(seed).choice(1200, 3, replace=False)
    values[[high, low, gap]] = 7, -7, np.nan
    np.save("x.npy", values)
    shown = small_blocks("print", "x.npy", "--plot").out
    lines = frame(shown)
    for line, at in ((lines[0], high), (lines[-1], low)):
        assert len(line.strip()) <= 2 and len(line) == pytest.approx(at / 1200 * max(map(len, lines)), abs=2)
    assert "7 ┤" in shown and "-7 ┤" in shown and "× 1 NaN" in shown


@pytest.mark.parametrize("values", [np.ones(3), np.full(3, np.nan), [-1e308, 1e308], [1j, 2], [True, False]])
def test_any_line_can_be_drawn(cli, values):
    np.save("x.npy", values)
    assert len(frame(cli("print", "x.npy", "--plot").out)) == 16


def test_rows_or_columns_are_lines(cli):
    for shape in ((3, 20), (20, 1, 3)):
        np.save("x.npy", np.ones(shape))
        assert "row 2" in cli("print", "x.npy", "--plot").out
    np.save("x.npy", np.ones((9, 9)))
    assert "--heatmap" in cli.fails("print", "x.npy", "--plot")


def globe(order=("lat", "lon"), long_name="Heat"):
    """It is hottest in the north, which is stored last."""
    coordinates = {"lat": ("lat", [-40.0, 0, 40], {"units": "degrees_north"}), "lon": [0.0, 90, 180, 270]}
    attrs = {"units": "K", "long_name": long_name}
    data = xr.Dataset({"t": (("lat", "lon"), np.arange(1.0, 4)[:, None] * np.ones(4), attrs)}, coordinates)
    return save(data.transpose(*order), "in") + ":t"


@pytest.mark.parametrize("order", [("lat", "lon"), ("lon", "lat")])
def test_the_north_is_up(cli, order):
    rows = [line.split() for line in cli("print", globe(order), "--heatmap").out.splitlines()]
    assert [row for row in rows if len(row) == 2 and "4" in row[0]] == [["40", "█" * 8], ["-40", "·" * 8]]
    cli("copy", "in.nc:t", "map.png")
    brightness = np.asarray(Image.open("map.png").convert("L"))
    assert brightness[0, 0] == brightness[0, -1] > brightness[-1, 0]


def test_a_figure_has_axes_units_and_a_colour_bar(cli):
    pytest.importorskip("matplotlib")
    address = globe(long_name="<b>$x^$ & co")
    for name, cut in (("map.svg", ()), ("line.svg", ("--sel", "lon=90"))):
        cli("copy", address, name, "--plot", *cut)
        texts = {each.text for each in ElementTree.parse(name).iter("{http://www.w3.org/2000/svg}text")}
        assert {"<b>$x^$ & co (K)", "lat (degrees_north)"} <= texts and ("lon" in texts) == (not cut)
    cli("copy", address, "map.png", "--plot")
    brightness = np.asarray(Image.open("map.png").convert("L"))
    assert brightness[100, 500] > brightness[520, 500]
    assert "exists already" in cli.fails("copy", address, "map.png", "--plot")
    assert ".png" in cli.fails("copy", address, "map.npy", "--plot")
    assert "copy FILE:NAME" in cli.fails("reduce", address, "--axis", "lon", "--plot", "-o", "mean.png")
    np.save("huge.npy", [1e308, -1e308])
    assert "scale them down" in cli.fails("copy", "huge.npy", "huge.svg", "--plot")
