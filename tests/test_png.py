"""`.png` as a destination. Pillow reads the pictures back, and NumPy says what they should show."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from tensorcli.kernels import palettes
from tensorcli.kernels.palettes import LEVELS, palette
from tests.test_heatmap import rows_of

pytest_plugins = ["tests.engine_rigs"]

MAGENTA = (255, 0, 255)


def pixels(path="x.png"):
    with Image.open(path) as image:
        return np.asarray(image)


def picture(cli, values, *options):
    np.save("x.npy", values)
    cli("copy", "x.npy", "x.png", "--force", *options)
    return pixels()


def signed_colors(values):
    return palette(True)[np.rint((0.5 + values / np.abs(values).max() / 2) * (LEVELS - 1)).astype(int)]


def places_of(found, color):
    return np.argwhere((found == color).all(-1)).tolist()


def test_a_pixel_for_each_value(cli):
    values = np.arange(35.0).reshape(5, 7)
    levels = np.rint(values / 34 * (LEVELS - 1)).astype(int)
    np.testing.assert_array_equal(picture(cli, values), palette(False)[levels])
    np.testing.assert_array_equal(picture(cli, values - 11), signed_colors(values - 11))
    assert picture(cli, values[0]).shape == (1, 7, 3) and picture(cli, 1.0).shape == (1, 1, 3)


@pytest.mark.parametrize("seed", range(12))
def test_pooling_agrees_with_numpy(cli, seed):
    rng = np.random.default_rng(seed)
    size, averages = int(rng.choice([3, 20, 100])), seed % 3 == 0
    values = rng.normal(size=rng.integers(101, 400, 2))
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("t", data=values, chunks=(37, 23))
    np.save("x.npy", np.asarray(values, order="CF"[seed % 2]))
    options = ["--size", size, "--memory", rng.choice(["200K", "1G"]), *["--pool", "mean"] * averages]
    cli("copy", rng.choice(["x.h5:t", "x.npy"]), "x.png", *options)
    steps = [-(-length // size) for length in values.shape]
    padded = np.pad(
        values, [(0, -n % step) for n, step in zip(values.shape, steps, strict=True)], constant_values=np.nan
    )
    cells = padded.reshape(-1, steps[0], padded.shape[1] // steps[1], steps[1])
    low, high = np.nanmin(cells, (1, 3)), np.nanmax(cells, (1, 3))
    wanted = np.nanmean(cells, (1, 3)) if averages else np.where(high >= -low, high, low)
    np.testing.assert_array_equal(pixels(), signed_colors(wanted))


@pytest.mark.parametrize("memory", ["8K", "1G"])
def test_leading_axes_make_a_sheet_of_tiles(cli, memory):
    values = np.random.default_rng(0).normal(size=(2, 3, 30, 31))
    found, wanted = picture(cli, np.asfortranarray(values), "--memory", memory), signed_colors(values)
    assert found.shape == (61, 95, 3) and not found[30].any() and not found[:, 31].any()
    for down, across in np.ndindex(2, 3):
        np.testing.assert_array_equal(found[31 * down :, 32 * across :][:30, :31], wanted[down, across])


@pytest.mark.parametrize("shape", [(5000, 2, 2), (7, 300, 5), (3, 4, 5, 1, 90), (100_000,), (9000, 1)])
@pytest.mark.parametrize("size", [1, 2, 33])
def test_any_shape_fits_the_size_and_keeps_its_nan(cli, shape, size):
    values = np.zeros(shape, np.float32)
    values.flat[values.size * 2 // 3] = np.nan
    found = picture(cli, values, "--size", size)
    assert max(found.shape[:2]) <= size and len(places_of(found, MAGENTA)) == 1


def test_one_nan_and_one_outlier_among_a_hundred_million(cli):
    values = np.lib.format.open_memmap("x.npy", "w+", np.float32, (10_000, 10_000))
    values[1234, 5678], values[9001, 17] = np.nan, 1e-3
    values.flush()
    legend = cli("copy", "x.npy", "x.png").err
    assert "NaN (1, from the pixel x=1135, y=246)" in legend
    assert "(yellow); the colour of 0.001 is at only the pixel x=3, y=1800; magenta" in legend
    assert places_of(found := pixels(), MAGENTA) == [[1234 // 5, 5678 // 5]]
    assert places_of(found, palette(False)[LEVELS - 1]) == [[9001 // 5, 17 // 5]]
    assert "".join(rows_of(cli("print", "x.npy", "--heatmap").out)).replace("·", "") == "N█"


def test_the_legend_finds_outliers_of_both_signs(cli):
    values = np.random.default_rng(0).standard_normal((300, 400))
    values[7, 390], values[200, 5], values[250, 1] = -80, 100, 100
    np.save("x.npy", values)
    legend = cli("copy", "x.npy", "x.png").err
    assert (
        "of -80 is at only the pixel x=390, y=7; the colour of 100 is at 2 pixels, from x=5, y=200" in legend
    )


@pytest.mark.parametrize("channels", [3, 4])
def test_bytes_of_three_or_four_channels_are_colours(cli, small_blocks, channels):
    values = np.random.default_rng(0).integers(0, 256, (70, 12, channels), np.uint8)
    np.testing.assert_array_equal(picture(small_blocks, values), values)
    halved = np.rint(values.reshape(35, 2, 12, channels).mean(1))
    np.testing.assert_array_equal(picture(cli, values, "--size", 35), halved)


def test_layouts_look_as_they_do_in_print(cli):
    values = np.pad(np.int8([[-3, 1, 5], [9, 2, 0]]), 1, constant_values=100)
    np.save("x.npy", values)
    cli("copy", "x.npy", "x.h5:t", "--padding", 1, "--valid", "0:2,0:2", "--scale", 0.5, "--zero-point", 1)
    assert "from -2 (blue) through 0 (white) to 4" in cli("copy", "x.h5:t", "valid.png").err
    np.testing.assert_array_equal(pixels("valid.png"), signed_colors(values[1:3, 1:3] - 1.0))
    cli("copy", "x.h5:t", "stored.png", "--stored")
    np.testing.assert_array_equal(pixels("stored.png"), signed_colors(values[1:3, 1:3] - 0.0))
    cli("copy", "x.h5:t", "x.png", "--region", "full")
    np.testing.assert_array_equal(pixels()[1:3, 1:3], pixels("valid.png"))
    assert places_of(pixels(), palette(True)[palettes.INVALID]) == [[1, 3], [2, 3]]
    assert len(places_of(pixels(), palette(True)[palettes.PADDING])) == 14


def test_results_are_drawn_with_a_range_and_a_log_scale(cli):
    np.save("x.npy", [[1e9, 1.0, 100.0, 10.0, 1e-9]])
    cli("sort", "x.npy", "-o", "x.png", "--log", "--range", "1,100")
    np.testing.assert_array_equal(pixels()[0], palette(False)[[0, 0, LEVELS // 2, LEVELS - 1, LEVELS - 1]])


def test_what_cannot_be_drawn_leaves_the_old_picture(cli):
    np.savez("x.npz", a=[1.0], words=["a"], none=np.zeros((0, 3)), b=[1000])
    cli("copy", "x.npz:a", "x.png")
    assert "--force" in cli.fails("copy", "x.npz:a", "x.png")
    for name, cause in {"words": "not numbers", "none": "no values", "?": "one tensor"}.items():
        assert cause in cli.fails("copy", f"x.npz:{name}", "x.png", "--force")
    assert "int8" in cli.fails("copy", "x.npz:b", "x.png", "--force", "--dtype", "int8")
    assert "only writes" in cli.fails("print", "x.png")
    np.lib.format.open_memmap("large.npy", "w+", np.int8, (3000, 3000))
    assert "--size" in cli("copy", "large.npy", "y.png", "--size", 3000, "--memory", "16M", code=2).err
    assert not Path("y.png").exists()


def test_options_for_pictures_are_not_silently_dropped(cli):
    np.save("x.npy", [1.0])
    assert "no picture" in cli("copy", "x.npy", "y.npy", "--log").err


@pytest.mark.parametrize("name", ["dask", "gpu"])
def test_every_engine_draws_the_same(cli, request, name):
    rig = request.getfixturevalue("cluster" if name == "dask" else "device")
    engine = ["--engine", name, *(["--scheduler", rig.address] if name == "dask" else []), "--memory", "8M"]
    values = np.random.default_rng(0).normal(size=(3, 40, 50)).astype(np.float16)
    values[1, 2, 3] = np.nan
    np.save("x.npy", values)
    np.save("y.npy", values.round(1))
    for path, options in (("here.png", []), ("there.png", engine)):
        cli("transform", "x.npy", "--expr", "2 * x", "-o", path, "--size", 40, "--log", *options)
    np.testing.assert_array_equal(pixels("there.png"), pixels("here.png"))
    for line in ("inspect x.npy --log --range -1,2", "diff x.npy y.npy --atol 0.04 --heatmap"):
        assert cli(*line.split(), *engine, code=None).out == cli(*line.split(), code=None).out != ""
