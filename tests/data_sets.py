"""Data sets made by xarray, and xarray as the judge of what is written."""

import json
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

xr = pytest.importorskip("xarray")
netCDF4 = pytest.importorskip("netCDF4")

KINDS = ("netcdf4", "classic", "zarr2", "zarr3")
CALENDARS = ("standard", "noleap", "360_day", "julian", "all_leap", "proleptic_gregorian")


def save(data, stem, kind="netcdf4", encoding=None):
    """Gives the path."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if kind.startswith("zarr"):
            pytest.importorskip("zarr")
            data.to_zarr(f"{stem}.zarr", zarr_format=int(kind[-1]), encoding=encoding, consolidated=False)
            return f"{stem}.zarr"
        # The classic format's unlimited axis must come first in every variable.
        form = "NETCDF4" if kind == "netcdf4" else "NETCDF3_64BIT"
        unlimited = ["time"] * ("time" in data.dims)
        data.to_netcdf(
            f"{stem}.nc", format=form, engine="netcdf4", encoding=encoding, unlimited_dims=unlimited
        )
    return f"{stem}.nc"


def load(path, **options):
    options = {
        "decode_times": xr.coders.CFDatetimeCoder(use_cftime=True),
        "decode_timedelta": False,
        **options,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if str(path).endswith(".zarr"):
            return xr.load_dataset(path, engine="zarr", consolidated=False, **options)
        return xr.load_dataset(path, engine="netcdf4", **options)


def _refuse(word):
    raise AssertionError(f"{word} is not JSON")


def assert_well_formed(path):
    """A store has strict JSON, and netCDF's own program reads all of a file."""
    for document in Path(path).rglob("zarr.json") if Path(path).is_dir() else ():
        json.loads(document.read_text(), parse_constant=_refuse)
    if str(path).endswith(".nc") and shutil.which("ncdump"):
        subprocess.run(["ncdump", str(path)], check=True, stdout=subprocess.DEVNULL)


def _same_attrs(actual, expected, where):
    # xarray hides these in a store.
    actual, expected = (
        {k: v for k, v in each.items() if k[:3].lower() != "_nc"} for each in (actual, expected)
    )
    assert actual.keys() == expected.keys(), where
    for key, value in expected.items():
        # Strict JSON has to spell it.
        found = np.nan if isinstance(actual[key], str) and actual[key] == "NaN" != value else actual[key]
        np.testing.assert_array_equal(np.ravel(found), np.ravel(value), f"{where}: {key}")


def assert_opens_as(path, expected, *, rtol=0.0, attrs=True, **options):
    """The same axes, coordinates, values, missing values and attributes."""
    assert_well_formed(path)
    actual = load(path, **options)
    assert (set(actual.coords), set(actual.data_vars)) == (set(expected.coords), set(expected.data_vars))
    for name, wanted in expected.variables.items():
        found = actual.variables[name]
        assert (found.dims, found.shape) == (wanted.dims, wanted.shape), name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found.values, wanted.values, rtol=rtol, atol=rtol, err_msg=name)
        else:
            assert repr(found.values.tolist()) == repr(wanted.values.tolist()), name
        if attrs:
            _same_attrs(found.attrs, wanted.attrs, name)
    if attrs:
        _same_attrs(actual.attrs, expected.attrs, path)


def unlimited(path):
    with netCDF4.Dataset(path) as file:
        return {name for name, axis in file.dimensions.items() if axis.isunlimited()}


def weather(seed, part=0):
    """A data set and its encoding. The parts of a seed follow each other in time, each from its origin."""
    shared, own = np.random.default_rng(seed), np.random.default_rng([seed, part])
    calendar, step = CALENDARS[seed % len(CALENDARS)], shared.choice([12, 24])
    lat = np.linspace(-60, 60, shared.integers(3, 6), dtype=shared.choice(["f4", "f8"]))[
        :: shared.choice([1, -1])
    ]
    days = xr.date_range("2020-02-25", periods=19, freq=f"{step}h", calendar=calendar, use_cftime=True).values
    edges = days[6 * part : 6 * part + 7]
    shape = (6, len(lat), 3)

    def gappy(values):
        return np.where(own.random(values.shape) < 0.2, np.nan, values)

    data = xr.Dataset(
        {
            "temp": (("time", "lat", "cell"), gappy(own.normal(280, 9, shape)).astype("f4"), {"units": "K"}),
            "rain": (
                ("time", "lat"),
                gappy(own.integers(0, 99, shape[:2]) / 4),
                {"long_name": "Regen, größer"},
            ),
            "count": (("time", "cell"), own.integers(-9, 9, (6, 3), "i4"), {"levels": np.int32([1, 2])}),
            "is_wet": ("time", own.random(6) < 0.5),
            "phase": ("time", own.choice(["new", "waxing", "füll"][: part + 2], 6).astype(object)),
            "time_bnds": (("time", "ends"), np.stack([edges[:-1], edges[1:]], 1)),
            "height": (("lat", "cell"), shared.random(shape[1:])),
            "site": ("cell", np.array(["Oslo", "Tromsø", ""], object)),
            "gravity": ((), 9.81, {"units": "m s-2"}),
        },
        {
            "time": ("time", edges[:-1], {"bounds": "time_bnds"}),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "area": (("lat", "cell"), shared.random(shape[1:])),
            "level": ((), 2.0, {"units": "m"}),
        },
        {"title": "weather", "version": np.int32(3)},
    )
    unit = own.choice(["hours", "days"])
    times = {"units": f"{unit} since 2020-0{part + 1}-01", "dtype": "f8" if unit == "days" else "i4"}
    marks = {shared.choice(["_FillValue", "missing_value"]): -999.0}
    encoding = {
        "temp": {"_FillValue": None, **marks},
        "rain": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 5.0, "_FillValue": -32000},
        "time": times,
        "time_bnds": dict(times),
    }
    return data, encoding
