"""Named axes: missing values, what results keep, bad input, many files and the other engines."""

import h5py
import numpy as np
import pytest

from tests.data_sets import assert_opens_as, load, netCDF4, save, unlimited, weather, xr
from tests.forked import forked, limit

pytest_plugins = ["tests.engine_rigs"]

GAPPY = xr.Dataset({"v": ("x", np.float32([1, np.nan, 3]))})
MARKED = {"v": {"_FillValue": -999}}


def month(number, *, y=(10, 20, 30), units="K", calendar=None, scale=None, **storage):
    """As a model writes them: each from its own origin, and with a record variable that stops early."""
    with netCDF4.Dataset(path := f"m{number}.nc", "w") as file:
        for axis, length in {"time": None, "y": 3, "x": 2, "ends": 2}.items():
            file.createDimension(axis, length)
        file.createVariable("y", "f4", "y")[:] = y
        file.createVariable("x", "f4", "x")[:] = [5, 6]
        file.createVariable("time", "f8", "time")[:] = range(4)
        file["time"].units = f"days since 2020-{number:02}-01"
        if calendar:
            file["time"].calendar = calendar
        temp = file.createVariable("t", "f4", ("time", "y", "x"), **storage)
        temp[:], temp.units = np.arange(24).reshape(4, 3, 2) + 100 * number, units
        if scale:
            temp.scale_factor = scale
        file.createVariable("span", "f4", ("time", "ends"))[:] = np.ones((4, 2))
        file.createVariable("late", "f4", "time", fill_value=-1)[:2] = [1, 2]
    return path


def joined(*paths):
    return xr.concat(list(map(load, paths)), "time", data_vars="minimal", coords="minimal", compat="equals")


@pytest.mark.parametrize("kind", ["netcdf4", "classic", "zarr2", "zarr3"])
def test_fill_values_are_masked_and_survive_every_copy(cli, kind):
    path = save(GAPPY, "gappy", kind, MARKED)
    assert float(cli("reduce", f"{path}:v", "--op", "mean").out) == 2
    for copy in ("o.zarr", "o.nc", "o.h5"):
        cli("copy", path, copy)
        assert_opens_as(copy, GAPPY)
    with h5py.File("o.h5") as file:
        assert file["v"].compression == ("gzip" if kind.startswith("zarr") else None)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_decode_masks_what_netcdf4_masks(cli, form, dtype):
    attrs = {"missing_value": [-99, 50], "valid_range": [0, 9], "valid_min": 2, "valid_max": 3}
    with netCDF4.Dataset("masks.nc", "w", format=form) as file:
        file.createDimension("x", 5)
        for key, value in attrs.items():
            file.createVariable(key, dtype, "x")[:4] = [1, 3, -99, 50]
            file[key].setncattr(key, np.array(value, dtype))
        file.createVariable("unwritten", "f4", "x")[:2] = [1, 3]
        file.createVariable("whole", "i4", "x")[:] = range(5)
    cli("copy", "masks.nc", "out.npz", "--decode")
    with netCDF4.Dataset("masks.nc") as file, np.load("out.npz") as out:
        for name in [*attrs, "unwritten"]:
            np.testing.assert_array_equal(out[name], file[name][:].astype(float).filled(np.nan), name)
            assert float(cli("reduce", f"masks.nc:{name}").out) == file[name][:].sum()
        assert out["whole"].dtype == np.int32


def test_a_result_beside_its_input_has_the_remaining_axes(cli):
    cli("reduce", f"{month(1)}:t", "--op", "mean", "--axis", "1", "-o", "m1.nc:m")
    data = load("m1.nc")
    xr.testing.assert_allclose(data.m, data.t.mean("y"))
    assert cli.json("inspect", "m1.nc:m")["tensors"][0]["axes"] == ["time", "x"]


def test_months_join_along_time_by_its_name_or_number(cli):
    paths = [month(number, compression="zlib") for number in (1, 2)]
    cli("concat", *paths, "-o", "by_number.nc")
    assert_opens_as("by_number.nc", joined(*paths))
    assert not cli("concat", *paths, "--axis", "time", "-o", "all.nc").err
    assert_opens_as("all.nc", joined(*paths))
    assert unlimited("all.nc") == {"time"}
    with h5py.File("all.nc") as both, h5py.File("m2.nc") as second:
        assert both["t"].id.read_direct_chunk((4, 0, 0)) == second["t"].id.read_direct_chunk((0, 0, 0))
    cli("concat", "all.nc", month(3, compression="zlib"), "--axis", "time", "-o", "all.nc", "--append")
    assert_opens_as("all.nc", joined(*paths, "m3.nc"))


def test_transform_leaves_coordinates_alone_and_drops_units(cli):
    assert "units" in cli("transform", month(1), "--expr", "2 * x", "--decode", "-o", "o.nc").err
    assert_opens_as("o.nc", 2 * load("m1.nc"), attrs=False)
    assert "units" not in load("o.nc").t.attrs


def test_a_name_works_wherever_an_axis_does(cli):
    temp = load(month(1)).t
    jobs = {
        ("copy", "m1.nc:t", "o.nc", "--transpose", "x,y,time"): temp.transpose("x", "y", "time"),
        ("scan", "m1.nc:t", "--axis", "time", "-o", "o.nc"): temp.cumsum("time"),
        ("reduce", "m1.nc:t", "--op", "argmax", "--axis", "y", "-o", "o.nc"): temp.argmax("y"),
        ("sort", "m1.nc:t", "--axis", "y", "--descending", "-o", "o.nc"): temp[:, ::-1],
    }
    for words, expected in jobs.items():
        cli(*words, "--overwrite")
        xr.testing.assert_equal(load("o.nc").t.variable, expected.variable)
    # Sorted values no longer lie at their coordinates.
    assert "y" not in load("o.nc").coords


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("reduce m1.nc --axis tiem", ["'tiem'", "time, ", "ends"]),
        ("concat m1.nc m1.nc --axis tiem -o o.nc", ["'tiem'", "time, "]),
        ("copy m1.nc o.nc --sel z=1", ["'z'", "y, x"]),
        ("copy m1.nc o.nc --sel y=40..50", ["selects nothing", "from 10 to 30"]),
        ("copy m1.nc o.nc --sel time=2021-03", ["selects nothing", "2020-01-01 to 2020-01-04"]),
        ("concat m1.nc m2.nc --axis time --sel time=2021 -o o.nc", ["selects nothing", "2020-01-01"]),
        ("copy m2.nc o.nc --sel y=15..25", ["in order", "from 10 to 30", "--isel"]),
        ("copy m1.nc o.nc --sel ends=1", ["no coordinate", "--isel"]),
        ("copy m1.nc o.nc --sel time=2020-02-30", ["no date 2020-02-30"]),
        ("copy m1.nc o.nc --sel y=north", ["'north' is not a number"]),
        ("copy m1.nc o.nc --isel time=4", ["out of range", "0 to 3"]),
        ("copy m1.nc o.nc --isel time=3:1", ["selects nothing"]),
        ("copy m1.nc o.nc --sel time", ["such as lat=-30..30"]),
    ],
)
def test_a_bad_axis_or_selection_says_what_there_is(cli, words, parts):
    month(1)
    month(2, y=(10, 30, 20) if words.startswith("copy") else (10, 20, 30))
    message = cli.fails(*words.split())
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        ({"y": (10, 20, 31)}, ["m2.nc:y"]),
        ({"calendar": "noleap"}, ["m2.nc:time", "noleap", "standard"]),
        ({"units": "degC"}, ["m2.nc:t", "degC", "K"]),
    ],
)
def test_files_that_do_not_belong_together_are_refused(cli, change, parts):
    paths = month(1), month(2, **change)
    for name in ("", ":t"):
        message = cli.fails("concat", *(path + name for path in paths), "--axis", "time", "-o", "o.nc")
        assert all(part in message for part in parts), message


def test_files_that_are_packed_each_in_its_own_way_join_decoded(cli):
    paths = month(1, scale=0.25), month(2, scale=0.5)
    cli("concat", *paths, "--axis", "time", "-o", "o.nc")
    assert_opens_as("o.nc", joined(*paths))


def test_months_are_put_in_order_and_may_not_overlap(cli):
    cli("concat", month(2), month(1), "--axis", "time", "-o", "o.nc")
    assert_opens_as("o.nc", joined("m1.nc", "m2.nc"))
    twice = ("concat", "m1.nc", "m1.nc", "--axis", "time", "-o", "twice.nc")
    assert "m1.nc starts at 2020-01-01" in cli.fails(*twice)
    cli(*twice, "--keep-order")
    assert_opens_as("twice.nc", joined("m1.nc", "m1.nc"))


def test_a_selection_says_what_it_took_and_labels_what_is_shown(cli):
    shown = cli("print", f"{month(1)}:t", "--sel", "y=22", "--sel", "time=2020-01-02..")
    assert "--sel y=22 takes 20" in shown.err
    rows = [line.split() for line in shown.out.splitlines()[-4:]]
    assert rows[:2] == [["5", "6"], ["2020-01-02", "│", "108", "109"]]


def test_more_files_than_descriptors_join():
    for day in range(40):
        data = xr.Dataset({"v": (("time", "x"), np.full((1, 2), day))}, {"time": [day], "x": [5, 6]})
        save(data, f"day_{day}")
    forked("concat", "day_*.nc", "--axis", "time", "-o", "all.nc", given=[limit("NOFILE", 32)])
    assert_opens_as("all.nc", joined(*(f"day_{day}.nc" for day in range(40))))


def test_the_other_engines_write_the_same(cli, other_engine):
    paths = [save(data, f"in{part}", "netcdf4", how) for part in (0, 1) for data, how in [weather(1, part)]]
    jobs = [
        ("concat", *paths, "--axis", "time", "-o"),
        ("reduce", paths[0], "--op", "mean", "--axis", "time", "--decode", "--skip-nan", "-o"),
        ("copy", "--sel", "lat=-20..70", "--isel", "time=1", "--decode", paths[0]),
    ]
    for words in jobs:
        cli(*words, "here.nc", "--overwrite")
        cli(*words, "there.nc", "--overwrite", *other_engine)
        assert_opens_as("there.nc", load("here.nc"), rtol=1e-12)


def test_times_that_differ_only_in_their_origin_do_not_pair(cli):
    words = ("--expr", "x - y", "-o", "change.nc", "--force")
    assert "time[0] is 2020-02-01 in m2.nc:time" in cli.fails("transform", month(1), month(2), *words)
    cli("transform", "m1.nc", "m2.nc", *words, "--by-position")
    np.testing.assert_allclose(load("change.nc").t, load("m1.nc").t.values - load("m2.nc").t.values)
