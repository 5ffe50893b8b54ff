"""Seeded data sets in four formats, through each operation, against xarray's own answer."""

import numpy as np
import pytest

from tests.data_sets import KINDS, assert_opens_as, load, save, unlimited, weather, xr

SUFFIXES = (".nc", ".zarr", ".h5")
CASES = [(seed, KINDS[seed % 4], SUFFIXES[seed % 3]) for seed in range(12)]


def made(seed, kind, part=0):
    data, encoding = weather(seed, part)
    path = save(data, f"in{part}", kind, encoding)
    return path, load(path)


def selection(seed, data):
    """Options, and what xarray makes of the same."""
    random = np.random.default_rng(seed)
    low, high = random.uniform(-70, -20), random.uniform(20, 70)
    is_rising = data.lat[0] < data.lat[-1]
    place, day = random.uniform(-70, 70), data.time.values[random.integers(6)]
    choices = [
        (
            f"--sel=lat={high}..{low}",
            lambda d: d.sel(lat=slice(low, high) if is_rising else slice(high, low)),
        ),
        (f"--sel=lat={place}", lambda d: d.sel(lat=place, method="nearest")),
        ("--isel=lat=::-2", lambda d: d.isel(lat=slice(None, None, -2))),
        ("--sel=time=2020-02", lambda d: d.sel(time=slice("2020-02", "2020-02"))),
        (f"--sel=time={day.isoformat()}", lambda d: d.sel(time=day)),
        ("--sel=time=2020-02-26..2020-02-27", lambda d: d.sel(time=slice("2020-02-26", "2020-02-27"))),
        ("--isel=cell=-1", lambda d: d.isel(cell=-1)),
        ("--isel=cell=1:", lambda d: d.isel(cell=slice(1, None))),
    ]
    picked = [choices[seed // 2 % 3], choices[3 + seed // 4], choices[6 + seed % 2]]
    for _, apply in picked:
        data = apply(data)
    return [word for word, _ in picked], data


@pytest.mark.parametrize(("seed", "kind", "suffix"), CASES)
def test_each_operation_equals_xarrays(cli, small_blocks, seed, kind, suffix):
    run = small_blocks if seed % 2 else cli
    (path, data), (later_path, later) = made(seed, kind), made(seed, kind, 1)

    run("copy", path, f"copy{suffix}")
    assert_opens_as(f"copy{suffix}", data)

    words, expected = selection(seed, data)
    run("copy", path, f"part{suffix}", *words)
    assert_opens_as(f"part{suffix}", expected)

    axes, op = [["time"], ["lat"], ["time", "cell"]][seed // 4], ["mean", "max", "median", "std"][seed // 3]
    run("reduce", path, "--op", op, "--axis", ",".join(axes), "-o", f"less{suffix}")
    # Bounds go with their coordinate, and text cannot be reduced.
    lost = [name for name in ("time_bnds", "phase", "site") if set(axes) & set(data[name].dims)]
    untouched = [name for name in data.data_vars if not set(axes) & set(data[name].dims)]
    expected = getattr(data.drop_vars(lost + untouched), op)(
        [axis for axis in axes if axis in data.dims], keep_attrs=True
    ).assign(data[untouched].data_vars)
    assert_opens_as(f"less{suffix}", expected, rtol=1e-4)

    run("concat", path, later_path, "--axis", "time", "-o", f"both{suffix}")
    expected = xr.concat([data, later], "time", data_vars="minimal", coords="minimal", compat="equals")
    assert_opens_as(f"both{suffix}", expected)
    if suffix == ".nc" and not kind.startswith("zarr"):
        assert unlimited("copy.nc") == unlimited("both.nc") == {"time"}
        assert unlimited("part.nc") == {"time"} & set(load("part.nc").dims)


def unwritten_variables(path):
    with pytest.importorskip("netCDF4").Dataset(path) as file:
        unmarked = [each for each in file.variables.values() if "_FillValue" not in each.ncattrs()]
        return [each.name for each in unmarked if np.ma.is_masked(each[...])]


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_real_files_open_as_their_originals_do(cli, reference_data, suffix):
    paths = sorted(reference_data.rglob("*.nc"))
    assert len(paths) >= 14
    for number, path in enumerate(paths):
        # With a compression the copy is made tensor by tensor, and not as one file.
        cli("copy", path, copy := f"{number}{suffix}", "--compression", "gzip")
        # xarray cannot open a store in which text has a _FillValue, so that mask is left out.
        # A store has to state netCDF's default fill, which xarray then masks, as it does not in the original.
        options = {"drop_variables": ["var6_char", *unwritten_variables(path)] * (suffix == ".zarr")}
        try:
            original = load(path, **options)
        except (ValueError, OverflowError, TypeError):
            original = load(path, **(options := {**options, "decode_times": False}))
        # JSON has no float32, so xarray unpacks a store in float64.
        assert_opens_as(copy, original, rtol=1e-6 * (suffix == ".zarr"), **options)
        assert suffix == ".zarr" or unlimited(copy) == unlimited(path)
