"""The parts of a grid, as model output has them: areas, hybrid levels, bounds, and axes in any order."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.data_sets import load, save, xr

needs_nco_and_cdo = pytest.mark.skipif(
    not all(map(shutil.which, ("ncwa", "cdo"))), reason="needs NCO and CDO"
)


def model(first_day=0):
    """The latitudes fall, and yet each cell's bounds rise. One cell is always missing."""
    days, lat, lon = first_day + np.arange(4) * 20.0, np.array([60.0, 20, -20, -60]), [170.0, 178, -174, -166]
    values = np.random.default_rng(first_day).normal(280, 9, (4, 4, 4))
    values[:, 0, 0] = np.nan
    return xr.Dataset(
        {
            "t": (("time", "lat", "lon"), values, {"units": "K"}),
            "time_bnds": (("time", "ends"), days[:, None] + [-10, 10]),
            "lat_bnds": (("lat", "ends"), lat[:, None] + [-20, 20]),
            "lon_bnds": (("lon", "ends"), [[166.0, 174], [174, -178], [-178, -170], [-170, -162]]),
        },
        {
            "time": ("time", days, {"units": "days since 2000-01-11", "bounds": "time_bnds"}),
            "lat": ("lat", lat, {"units": "degrees_north", "bounds": "lat_bnds"}),
            "lon": ("lon", lon, {"units": "degrees_east", "bounds": "lon_bnds"}),
        },
    )


def with_areas(data, factor=1):
    data["areas"] = ("lat", "lon"), factor * np.arange(1.0, 17).reshape(4, 4)
    data.t.attrs["cell_measures"] = "area: areas volume: elsewhere"
    return data


def raw(path="o.nc"):
    return load(path, decode_times=False, decode_coords=False)


def tool(line):
    return subprocess.run(line.split(), check=True, capture_output=True, text=True).stdout


def test_areas_are_part_of_the_grid(cli):
    data = with_areas(model())
    path, other = save(data, "in"), save(with_areas(model(), 1.001), "other")
    for line in (f"transform {path} -e x-273", f"transform {path} {other} -e x-y", f"copy {path}:t"):
        cli(*line.split(), *(["o.nc"] if "copy" in line else ["-o", "o.nc"]), "--overwrite")
        np.testing.assert_array_equal(raw().areas, data.areas)
    for options in ("--weights area", "--resample lat=2"):
        cli("reduce", path, "--op", "mean", *options.split(), "-o", "o.nc", "--overwrite")
        assert "areas" not in raw() and raw().t.cell_measures == "volume: elsewhere"


@pytest.mark.parametrize("name", ["areas", "lat"])
def test_a_part_of_the_grid_can_be_an_input(cli, name):
    data = with_areas(model())
    cli("transform", path := save(data, "in"), f"{path}:{name}", "-e", "x * y", "-o", "o.nc")
    np.testing.assert_array_equal(raw().t, data.t * data[name])


def test_the_coefficients_of_hybrid_levels_are_part_of_the_grid(cli):
    terms = {"formula_terms": "a: a p0: p0 ps: ps"}
    tensors = {
        "t": (("lev", "x"), np.ones((2, 3))),
        "a": ("lev", [1.0, 2]),
        "p0": 9.0,
        "ps": ("x", np.ones(3)),
    }
    path = save(xr.Dataset(tensors, {"lev": ("lev", [1.0, 2], terms)}), "in")
    cli("transform", path, "-e", "2 * x", "-o", "o.nc")
    assert [raw()[name].values.max() for name in tensors] == [2, 2, 9, 2]
    cli("copy", f"{path}:t", "t.nc", "--isel", "lev=1:")
    assert raw("t.nc").a.values.tolist() == [2]


def test_no_attribute_names_what_is_left_behind(cli):
    data = model().assign(flag=lambda data: data.t > 280)
    data.t.attrs["ancillary_variables"] = "flag"
    cli("copy", save(data, "in") + ":t", "o.nc")
    assert "ancillary_variables" not in raw().t.attrs


def test_coarser_cells_cover_those_that_they_replace(cli):
    path = save(model(), "in")
    cli("reduce", path, "--op", "mean", "--resample", "lat=2", "--resample", "lon=3", "-o", "o.nc")
    assert raw().lat_bnds.values.tolist() == [[0, 80], [-80, 0]]
    assert raw().lon_bnds.values.tolist() == [[166, 190], [190, 198]]
    assert raw().lon.values.tolist() == [178, 194]


@pytest.mark.parametrize(
    ("order", "options", "bounds"),
    [
        ([3, 2, 1, 0], "--resample time=month", [[50, 70], [30, 50], [-10, 30]]),
        ([3, 2, 1, 0], "--axis time --keepdims", [[-10, 70]]),
        ([1, 3, 0, 2], "--axis time --keepdims", [[-10, 70]]),
        ([1, 3, 2, 0], "--window time=3", [[10, 70], [-10, 70]]),
    ],
)
def test_intervals_of_times_in_another_order(cli, order, options, bounds):
    cli("reduce", save(model().isel(time=order), "in"), *options.split(), "-o", "o.nc")
    assert raw().time_bnds.values.tolist() == bounds
    assert raw().time.values.tolist() == np.mean(bounds, 1).tolist()


def test_the_digits_of_dates_are_not_averaged(cli):
    times = ("time", [20000131.0, 20000201], {"units": "day as %Y%m%d.%f"})
    path = save(xr.Dataset({"t": ("time", [1.0, 2])}, {"time": times}), "in")
    assert "cdo -r" in cli.fails("reduce", path, "--window", "time=2", "-o", "o.nc")


def test_hours_in_float32_fall_in_their_own_group(cli):
    times = ("time", np.float32(40000 + np.arange(48) / 24), {"units": "days since 1900-01-01"})
    path = save(xr.Dataset({"t": ("time", np.arange(48))}, {"time": times}), "in")
    assert cli.json("reduce", f"{path}:t", "--op", "min", "--group-by", "time.hour")["values"] == [*range(24)]


@pytest.mark.parametrize("output", ["o.h5", "o.nc"])
@pytest.mark.parametrize("labels", [[7, 3, 7, 3], [True, False, True, False], ["b", "a", "b", "a"]])
def test_groups_of_a_plain_array_keep_their_labels(cli, output, labels):
    np.save("loss.npy", [1.0, 2, 3, 8])
    np.save("kind.npy", labels)
    cli("reduce", "loss.npy", "--op", "mean", "--group-by", "kind.npy", "-o", output)
    found = cli.json("transform", "loss.npy", f"{output}:loss", "-e", "x - y", "--group-by", "kind.npy")
    assert found["values"] == [-1, -3, 1, 3]


def test_a_file_with_a_scalar_coordinate_is_one_table(cli):
    path = save(model().assign_coords(height=2.0), "in")
    cli("reduce", path, "--op", "mean", "--weights", "area", "-o", "o.csv")
    assert Path("o.csv").read_text().startswith("time,height,t\n2000-01-11,2.0,2")


def test_areas_need_latitudes(cli):
    data, words = model().drop_vars("lat_bnds"), ("--op", "mean", "--weights", "area")
    radians = data.assign_coords(lat=("lat", np.radians(data.lat.values), {"units": "radians"}))
    for stem, each in (("radians", radians), ("none", data.drop_vars("lat"))):
        assert "no latitudes" in cli.fails("reduce", save(each, stem) + ":t", *words, "--axis", "lat,lon")
    found = cli.json("reduce", save(data, "in") + ":t", *words, "--sel", "lat=20")["values"]
    np.testing.assert_allclose(found, data.t.sel(lat=20).mean("lon"))


def test_one_time_meets_its_own_group(cli):
    path = save(data := model(), "in")
    cli("reduce", path, "--op", "mean", "--group-by", "time.month", "-o", "months.nc")
    words = ("-e", "x - y", "--group-by", "time.month", "-o", "o.nc")
    assert "Give the series first" in cli.fails("transform", "months.nc", path, *words)
    cli("transform", path, "months.nc", *words, "--sel", "time=2000-01-31")
    np.testing.assert_allclose(raw().t, data.t[1] - data.t[:2].mean("time"))


def test_seasons_are_words_that_cdo_can_pass_over(cli):
    path = save(model(), "in")
    cli("reduce", path, "--op", "mean", "--group-by", "time.season", "-o", "o.nc")
    assert raw().season.values.tolist() == ["DJF", "MAM"]
    anomalies = cli.json("transform", f"{path}:t", "o.nc:t", "-e", "x - y", "--group-by", "time.season")
    assert anomalies["values"][3][1] == [0] * 4
    cli("reduce", f"{path}:t", "--op", "max", "--group-by", "time.season", "-o", "o.nc:most")
    assert raw().most.dims == raw().t.dims
    if shutil.which("cdo"):
        assert tool("cdo -s showname o.nc").split() == ["t", "most"]


def test_values_in_other_units_are_not_reduced_together(cli):
    celsius = model()
    celsius.t.attrs["units"] = "degC"
    words = ("reduce", save(model(), "kelvin"), save(celsius, "celsius"), "--across", "-o", "o.nc")
    assert "units is degC in celsius.nc:t, but K" in cli.fails(*words)
    cli(*words, "--by-position")


@needs_nco_and_cdo
def test_the_time_that_ncwa_leaves_is_a_coordinate(cli):
    for day in (0, 80):
        tool(f"ncwa -a time {save(model(day), 'in')} {day}.nc")
    cli("concat", "80.nc", "0.nc", "--axis", "time", "-o", "o.nc")
    assert raw().time.values.tolist() == [30, 110]
    cli("transform", "0.nc", "-e", "x - 273", "-o", "celsius.nc")
    assert raw("celsius.nc").time == 30


def test_a_scalar_that_becomes_the_coordinate_orders_the_inputs(cli):
    paths = [save(xr.Dataset({"t": ("x", [step]), "step": step}), f"s{step}") for step in (2, 1)]
    cli("concat", *paths, "--axis", "step", "-o", "o.nc")
    assert raw().t.values.tolist() == [[1], [2]]


def test_a_coordinate_in_no_order_may_not_overlap(cli):
    a, b, c = (
        save(xr.Dataset({"t": ("site", sites)}, {"site": sites}), stem)
        for stem, sites in (("a", [5, 1, 9]), ("b", [2, 7]), ("c", [9, 11]))
    )
    assert "both a.nc and c.nc have 9" in cli.fails("concat", a, b, c, "--axis", "site", "-o", "o.nc")
    cli("concat", a, b, "--axis", "site", "-o", "o.nc")
    assert raw().t.values.tolist() == [5, 1, 9, 2, 7]


def test_bounds_that_cdo_has_turned_round_are_the_same_cells(cli):
    later, path = model(80), save(model(), "in")
    turned = later.assign(lat_bnds=later.lat_bnds[:, ::-1]).isel(lat=slice(None, None, -1))
    cli("diff", save(turned, "turned"), save(later, "later"))
    cli("concat", path, "turned.nc", "--axis", "time", "-o", "o.nc")
    np.testing.assert_array_equal(raw().lat_bnds, later.lat_bnds)


def test_an_expression_can_mask(cli):
    data = model()
    cli("transform", save(data, "in"), "-e", "where(x > 280, x, nan)", "-o", "o.nc")
    assert float(cli("reduce", "o.nc:t", "--op", "max").out) == data.t.max()
    assert not np.isnan(load("o.nc", mask_and_scale=False).t).any()


def test_a_running_total_is_missing_until_its_first_value(small_blocks):
    values = np.random.default_rng(0).choice([0, 1, -1, 2, np.nan], (3, 400))
    values[0], values[1, :250], values[1, 250] = np.nan, np.nan, 0
    for dtype in ("f4", "f8"):
        address = save(xr.Dataset({"t": (("y", "x"), values.astype(dtype))}), dtype) + ":t"
        for op, expected in (("sum", np.nancumsum(values, 1)), ("prod", np.nancumprod(values, 1))):
            expected[np.isnan(values).cumprod(1) == 1] = np.nan
            small_blocks("scan", address, "--op", op, "-o", "o.nc", "--overwrite")
            np.testing.assert_array_equal(raw().t, expected)
    assert small_blocks.json("scan", f"{address}[0, :2]", "--init", 5)["values"] == [5, 5]
