"""Calendar groups, windows and weights, against CDO and xarray."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.data_sets import load, save, xr

pytest_plugins = ["tests.engine_rigs"]

CALENDARS = ("standard", "noleap", "360_day")
ORDERS = (("time", "lat", "lon"), ("lon", "time", "lat"), ("lat", "lon", "time"))
needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def series(calendar="standard", steps=150, hours=120, *, with_bounds=False):
    """Two years, with gaps. One cell has no value in its first spring."""
    random = np.random.default_rng(len(calendar))
    edges = xr.date_range(
        "2019-11-20", periods=steps + 1, freq=f"{hours}h", calendar=calendar, use_cftime=True
    )
    values = random.normal(280, 9, (steps, 6, 4)).round(2)
    values[random.random(values.shape) < 0.1] = values[15:45, 2, 1] = np.nan
    lat = np.linspace(-25, 75, 6)
    coordinates = {
        "time": edges[:-1],
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", [0.0, 1, 2, 4], {"units": "degrees_east"}),
    }
    data = xr.Dataset({"t": (ORDERS[0], values, {"units": "K"})}, coordinates)
    if with_bounds:
        data["time_bnds"] = ("time", "ends"), np.stack([edges[:-1], edges[1:]], 1)
        data["lat_bnds"] = ("lat", "ends"), np.stack([lat - 10, lat + np.arange(5, 11)], 1)
        data["lon_bnds"] = ("lon", "ends"), [[-0.5, 0.5], [0.5, 1.5], [1.5, 3], [3, 5]]
        for name in ORDERS[0]:
            data[name].attrs["bounds"] = f"{name}_bnds"
    return data


def saved(data, stem="in", chunks=None, kind="netcdf4"):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}
    times = {"units": "hours since 2019-01-01", "dtype": "f8"}
    storage = {"chunksizes": chunks, "zlib": True} if chunks else {}
    return save(data, stem, kind, {"t": packing | storage, "time": times})


def cdo(line):
    return subprocess.run(
        ["cdo", "-s", "-b", "F64", *line.split()], check=True, capture_output=True, text=True
    ).stdout


def assert_same(path, expected, atol=1e-8):
    found = load(path).t
    np.testing.assert_allclose(found.transpose(*expected.dims), expected, atol=atol)


@needs_cdo
@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize(
    ("options", "operator"),
    [
        ("--op mean --resample time=month", "monmean"),
        ("--op sum --resample time=season", "seassum"),
        ("--op max --resample time=year", "yearmax"),
        ("--op std --resample time=7", "timselstd,7"),
        ("--op mean --group-by time.month", "ymonmean"),
        ("--op min --group-by time.season", "yseasmin"),
        ("--op mean --window time=7", "runmean,7"),
        ("--op mean --axis time --keepdims", "timmean"),
        ("--op mean --weights area", "fldmean"),
        ("--op std --weights area", "fldstd"),
    ],
)
@pytest.mark.slow
def test_it_agrees_with_cdo(cli, number, options, operator):
    data = series(CALENDARS[number], with_bounds=number > 0)
    cdo(f"{operator} {saved(data, 'plain')} cdo.nc")
    path = saved(data.transpose(*ORDERS[number], ...))
    assert not cli("reduce", path, *options.split(), "-o", "o.nc").err
    # CDO makes up dates for its groups, of which not all exist.
    ours, theirs = load("o.nc"), load("cdo.nc", **({"decode_times": False} if "group" in options else {}))
    first = next(dim for dim in ("time", "month", "season") if dim in ours.t.dims)
    found = ours.t.transpose(first, "lat", "lon", missing_dims="ignore").values.reshape(theirs.t.shape)
    # CDO's cells have great circles for edges, and ours have parallels.
    np.testing.assert_allclose(found, theirs.t, atol=0.002 if "fld" in operator else 1e-6)
    if first == "time" and "fld" not in operator:
        np.testing.assert_array_equal(ours.time_bnds, theirs.time_bnds)
        starts, ends = ours.time_bnds.values.T
        np.testing.assert_array_equal(ours.time, starts + (ends - starts) / 2)
        assert ours.t.cell_methods.startswith("time: ")


@needs_cdo
@pytest.mark.parametrize("calendar", CALENDARS)
def test_cdo_reads_our_dates_and_grid(cli, calendar):
    path = saved(series(calendar, with_bounds=True))
    cli("reduce", path, "--op", "mean", "--resample", "time=month", "-o", "o.nc")
    assert cdo("showtimestamp o.nc").split() == [each.isoformat() for each in load("o.nc").time.values]
    assert cdo("griddes o.nc") == cdo(f"griddes {path}")


@needs_cdo
@pytest.mark.parametrize("number", range(3))
def test_anomalies_agree_with_cdo(cli, number):
    data = series(CALENDARS[number])
    plain, path = saved(data, "plain"), saved(data.transpose(*ORDERS[number]))
    cdo(f"ymonmean {plain} theirs.nc")
    cdo(f"ymonsub {plain} theirs.nc cdo.nc")
    cli("reduce", path, "--op", "mean", "--group-by", "time.month", "-o", "ours.nc")
    for climatology in ("ours.nc", "theirs.nc"):
        cli(
            "transform",
            path,
            climatology,
            "-e",
            "x - y",
            "--group-by",
            "time.month",
            "-o",
            "o.nc",
            "--overwrite",
        )
        assert_same("o.nc", load("cdo.nc").t, atol=1e-6)
        assert set(load("o.nc").variables) == {"t", "time", "lat", "lon"}


def test_the_area_of_the_globe(cli):
    coordinates = {"lat": [-90.0, -45, 0, 45, 90], "lon": [0.0, 120, 240]}
    path = save(xr.Dataset({"t": (("lat", "lon"), np.ones((5, 3)))}, coordinates), "in")
    assert float(cli("reduce", f"{path}:t", "--weights", "area").out) == pytest.approx(4 * np.pi * 6371e3**2)
    assert "--weights area" in cli("reduce", f"{path}:t", "--op", "mean").err


def test_areas_that_the_file_states(cli):
    values, areas = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2) + 1
    data = xr.Dataset({"t": (("y", "x"), values, {"cell_measures": "area: a"}), "a": (("x", "y"), areas)})
    found = cli("reduce", save(data, "in") + ":t", "--op", "mean", "--weights", "area", "--isel", "x=1:").out
    assert float(found) == pytest.approx(np.average(values[:, 1:], weights=areas.T[:, 1:]))


def against_xarray(run, seed):
    random = np.random.default_rng(seed)
    data = series(CALENDARS[seed % 3], 48, random.choice([6, 120, 300])).transpose(*ORDERS[seed // 3 % 3])
    path = saved(data, chunks=[int(random.integers(1, n + 1)) for n in data.t.shape] if seed % 2 else None)
    t, op, width = load(path).t, ["mean", "max", "std", "median", "sum"][seed % 5], int(random.integers(1, 9))
    counts = {"min_count": 1} if op == "sum" else {}
    period, frequency = [("month", "MS"), ("season", "QS-DEC"), ("year", "YS")][seed // 2 % 3]
    part = ["hour", "dayofyear", "month", "year"][seed % 4]
    windows = t.rolling(time=width).construct("window").isel(time=slice(width - 1, None))
    blocks = t.coarsen(lat=4, lon=2, boundary="pad").construct(lat=("lat", "a"), lon=("lon", "b"))
    for options, groups, axes in (
        (f"--resample time={period}", t.resample(time=frequency), ["time"]),
        (f"--group-by time.{part} --axis lon", t.groupby(f"time.{part}"), ["time", "lon"]),
        (f"--window time={width}", windows, ["window"]),
        (f"--window time={width} --axis lat", windows, ["window", "lat"]),
        ("--resample lat=4 --resample lon=2", blocks, ["a", "b"]),
    ):
        run("reduce", path, "--op", op, *options.split(), "-o", "o.nc", "--overwrite")
        assert_same("o.nc", getattr(groups, op)(axes, **counts))
    assert load("o.nc").lat.values.tolist() == [5, 65]

    weights = xr.DataArray(random.random((4, 6)), {"lon": t.lon, "lat": t.lat}, name="w")
    op = ["mean", "var", "std"][seed % 3]
    address = save(weights.isel(lat=slice(None, None, -1)).to_dataset(), "w") + ":w"
    run("reduce", path, "--op", op, "--weights", address, "-o", "o.nc", "--overwrite")
    assert_same("o.nc", getattr(t.weighted(weights), op)(["lat", "lon"]))
    run(
        "reduce",
        path,
        "--op",
        op,
        "--weights",
        address,
        f"--window=time={width}",
        "-o",
        "o.nc",
        "--overwrite",
    )
    assert_same("o.nc", getattr(windows.weighted(weights), op)(["lat", "lon", "window"]))
    run("reduce", path, "--op", op, "--weights", address, "--resample=time=7", "-o", "o.nc", "--overwrite")
    weeks = t.coarsen(time=7, boundary="pad").construct(time=("time", "day")).drop_vars("time")
    assert_same("o.nc", getattr(weeks.weighted(weights), op)(["lat", "lon", "day"]))


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_xarray(cli, seed):
    against_xarray(type(cli)("--memory", "32K") if seed % 4 < 2 else cli, seed)


def test_on_the_other_engines(cli, other_engine):
    against_xarray(type(cli)(*other_engine, "--memory", "128K"), 2)


def test_labels_and_plain_arrays(small_blocks):
    values, labels = np.arange(40).reshape(4, 10) ** 2, np.array(list("abcabbbcab"))
    np.save("x.npy", values)
    np.save("kind.npy", labels)
    np.save("w.npy", np.arange(4))

    def reduced(options):
        return small_blocks.json("reduce", "x.npy", *options.split())

    for op in ("sum", "min", "mean", "median", "argmax"):
        expected = np.stack([getattr(np, op)(values[:, labels == label], 1) for label in "abc"], 1)
        found = reduced(f"--op {op} --group-by kind.npy --axis 1")
        assert (found["dtype"], found["values"]) == (expected.dtype.name, expected.tolist())
    windows = np.lib.stride_tricks.sliding_window_view(values, 3, 1)
    assert reduced("--window 1=3")["values"] == windows.sum(-1).tolist()
    quartiles = reduced("--window 1=3 --op quantile --q 0.25,0.75 --axis 0 --keepdims")["values"]
    assert quartiles == np.quantile(windows, [0.25, 0.75], (0, 2))[:, None].tolist()
    expected = np.average(values, 0, np.arange(4))
    np.testing.assert_allclose(reduced("--op mean --weights w.npy --axis 0")["values"], expected)


def test_a_nan_that_is_not_missing_spreads_in_its_own_group(cli):
    np.save("x.npy", [1, np.nan, 3, 4, 5])
    for options, expected in (
        ("--resample 0=2", ["nan", 3.5, 5]),
        ("--window 0=2", ["nan", "nan", 3.5, 4.5]),
    ):
        assert cli.json("reduce", "x.npy", "--op", "mean", *options.split())["values"] == expected
    assert cli.json("reduce", "x.npy", "--op", "mean", "--resample", "0=2", "--skip-nan")["values"] == [
        1,
        3.5,
        5,
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reduce in.nc --resample lat=month", "lat is no axis of time"),
        ("reduce in.nc --group-by lon.month", "lon is no axis of time"),
        ("reduce in.nc --window time=151", "has 150 steps, too few"),
        ("reduce in.nc --resample time=week", "The periods are"),
        ("reduce in.nc --group-by time.week", "neither a part of a date"),
        ("reduce in.nc --op max --weights area", "--weights is for"),
        ("reduce curved.nc --op mean --weights area", "areas are not known"),
        ("reduce in.nc --op mean --weights minus.npy", "negative"),
        ("reduce in.nc --group-by minus.npy", "150 labels"),
        ("transform in.nc spring.nc -e x-y --group-by time.month", "has no month 1"),
    ],
)
def test_what_cannot_be_known_is_refused(cli, line, cause):
    saved(series())
    save(xr.Dataset({"t": (("y", "x"), np.eye(2))}, {"lat": (("y", "x"), np.eye(2))}), "curved")
    save(series().groupby("time.month").mean().sel(month=[3, 4]), "spring")
    np.save("minus.npy", [1, -1, 1, 1])
    assert cause in cli.fails(*line.split(), "-o", "o.nc")
