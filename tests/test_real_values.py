"""With no flag, values mean what the file says and pair by what they are. xarray, CDO and NCO judge."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest

import tensorcli
from tests.data_sets import load, netCDF4, save, xr

pytest_plugins = ["tests.engine_rigs"]

PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}
needs_nco_and_cdo = pytest.mark.skipif(
    not all(map(shutil.which, ("ncra", "cdo"))), reason="needs NCO and CDO"
)


def field(start="2020-01-01", seed=0):
    """Some values are missing, and those of one cell on every day."""
    random = np.random.default_rng(seed)
    values = random.normal(280, 9, (3, 4, 6)).round(2)
    values[random.random(values.shape) < 0.15] = values[:, 1, 2] = np.nan
    coordinates = {
        "time": xr.date_range(start, periods=3),
        "lat": ("lat", [-30.0, -10, 10, 30], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(6) * 60.0, {"units": "degrees_east"}),
    }
    return xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coordinates)


def tool(line):
    subprocess.run(line.split(), check=True, capture_output=True)


def made_by(line):
    def make(data):
        save(data, "source", encoding={"t": {"_FillValue": -999.0}, "time": {"dtype": "f8"}})
        tool(f"{line} source.nc in.nc")
        return "in.nc"

    return pytest.param(make, id=line, marks=needs_nco_and_cdo)


VARIANTS = [
    pytest.param(lambda data: save(data, "in", "netcdf4", {"t": PACKED}), id="packed"),
    pytest.param(lambda data: save(data, "in", "classic", {"t": {"_FillValue": 1e20}}), id="masked"),
    pytest.param(lambda data: save(data.isel(lat=[3, 2, 1, 0]), "in", "zarr2", {"t": PACKED}), id="flipped"),
    pytest.param(lambda data: save(data.transpose("lon", "time", "lat"), "in", "zarr3"), id="transposed"),
    made_by("ncpdq -a time,lon,-lat"),
    made_by("ncpdq -P all_new"),
    made_by("cdo -s invertlat"),
    made_by("cdo -s -f nc4 pack"),
    made_by("cdo -s sellonlatbox,-180,180,-90,90"),
]


# Dask is slow on small jobs. Its workers differ only in how they read: each format, and a gathering view.
ON_DASK = ("packed", "masked", "flipped", "cdo -s sellonlatbox,-180,180,-90,90")
CASES = [
    pytest.param(engine, *each.values, id=f"{engine}-{each.id}", marks=each.marks)
    for engine in ("cpu", "dask", "gpu")
    for each in VARIANTS
    if engine != "dask" or each.id in ON_DASK
]


@pytest.fixture
def run(request, cli):
    if request.param == "dask":
        return type(cli)("--engine", "dask", "--scheduler", request.getfixturevalue("cluster").address)
    if request.param == "gpu":
        request.getfixturevalue("device")
    return type(cli)("--engine", request.param, "--memory", "16K")


@pytest.mark.parametrize(("run", "make"), CASES, indirect=["run"])
def test_every_command_agrees_with_xarray(run, make):
    path, plain = make(field()), save(field(), "plain")
    t, address = load(path).t, f"{path}:t"

    def agrees(expected, *words, atol=1e-9):
        outcome = run(*words, "--json")
        assert not outcome.err
        np.testing.assert_allclose(np.array(outcome.json["values"], float), expected, 1e-6, atol)

    agrees(t, "print", address)
    agrees(t.sel(lon=120, lat=10), "print", address, "--sel=lon=120", "--sel=lat=10")
    for op in ("mean", "std", "max", "median"):
        agrees(getattr(t, op)("time"), "reduce", address, "--op", op, "--axis", "time", atol=1e-4)
    agrees(t.sum("time", min_count=1), "reduce", address, "--axis", "time")
    agrees(t.cumsum("time").where(t.notnull().cumsum("time")), "scan", address, "--axis", "time")
    agrees(np.sort(t, None), "sort", address, "--flat")
    agrees(field().t * 0, "transform", f"{plain}:t", address, "-e", "x - y", atol=0.001)
    agrees(field().t, "reduce", f"{plain}:t", address, "--across", "--op", "mean", atol=0.001)

    stats = run.json("inspect", address, "--stats")["tensors"][0]["stats"]
    assert (stats["missing"], stats["nan"]) == (t.isnull().sum(),) * 2
    assert stats["mean"] == pytest.approx(t.mean().item())
    assert "missing" in run("check", address, code=1).out
    run("check", address, "--allow-missing", "--min", 200)
    run("diff", address, f"{plain}:t", "--any-dtype", "--atol", 0.001)
    run("diff", address, save(field() + 10, "warmer") + ":t", "--any-dtype", "--atol", 1, code=1)

    run("copy", address, "t.npy")
    np.testing.assert_allclose(np.load("t.npy"), t, 1e-6)
    run("concat", save(field("2020-01-04", 1), "later"), path, "--axis", "time", "-o", "both.nc")
    both = xr.concat([field(), field("2020-01-04", 1)], "time")
    found = load("both.nc").t.transpose(*both.t.dims)
    np.testing.assert_allclose(found.assign_coords(lon=found.lon % 360).sortby(["lat", "lon"]), both.t, 1e-5)


@needs_nco_and_cdo
@pytest.mark.parametrize(
    "line",
    ["copy in.nc o.nc", "copy in.nc o.nc --decode", "transform in.nc -e x -o o.nc", "copy in.zarr o.nc"],
)
def test_cdo_and_nco_average_what_we_write(cli, line):
    save(field(), "in", "netcdf4", {"t": PACKED})
    save(field(), "in", "zarr3")
    cli(*line.split())
    tool("cdo -s -b F64 timmean o.nc cdo.nc")
    tool("ncwa -a time o.nc nco.nc")
    for judged in ("cdo.nc", "nco.nc"):
        np.testing.assert_allclose(load(judged).t.squeeze(), field().t.mean("time"), atol=0.011)


def test_a_sum_of_nothing_but_missing_values_is_marked_and_described(cli):
    data = field()
    data.t.attrs.update(cell_methods="time: mean", valid_range=[0.0, 400.0])
    cli("reduce", save(data, "in"), "--axis", "time", "-o", "o.nc")
    with netCDF4.Dataset("o.nc") as file:
        t = file["t"]
        assert t[:].mask.sum() == t[:].mask[1, 2] == 1 and np.isfinite(t._FillValue)
        assert (t.cell_methods, "valid_range" in t.ncattrs()) == ("time: sum", False)


def test_a_nan_that_is_not_declared_missing_spreads(cli):
    with h5py.File("a.h5", "w") as file:
        file["t"] = [[1, -9, 3], [1, -9, np.nan]]
        file["t"].attrs["_FillValue"] = -9.0
    assert cli.json("reduce", "a.h5", "--axis", 1)["values"] == [4, "nan"]
    assert cli.json("reduce", "a.h5", "--axis", 1, "--skip-nan")["values"] == [4, 1]
    stats = cli.json("inspect", "a.h5", "--stats")["tensors"][0]["stats"]
    assert (stats["missing"], stats["nan"]) == (2, 3)
    cli("check", "a.h5", "--allow-missing", code=1)


def test_python_gets_real_values():
    path = save(field(), "in", encoding={"t": PACKED})
    np.testing.assert_allclose(tensorcli.load(f"{path}:t"), field().t)
    assert tensorcli.load(f"{path}:t", stored=True).dtype == np.int16


def test_a_copy_or_join_of_packed_files_moves_their_chunks(cli):
    storage = {"t": PACKED | {"zlib": True, "complevel": 9, "chunksizes": (1, 4, 6)}}
    paths = [save(field(f"2020-0{month}-01", month), f"m{month}", encoding=storage) for month in (1, 2)]
    cli("concat", *paths, "--axis", "time", "-o", "both.nc")
    cli("copy", "m2.nc:t", "copy.h5")
    with h5py.File("m2.nc") as source, h5py.File("both.nc") as both, h5py.File("copy.h5") as copy:
        chunk = source["t"].id.read_direct_chunk((0, 0, 0))
        assert both["t"].id.read_direct_chunk((3, 0, 0)) == copy["t"].id.read_direct_chunk((0, 0, 0)) == chunk
        assert both["t"].attrs["scale_factor"] == copy["t"].attrs["scale_factor"] == 0.01


@pytest.mark.parametrize(
    ("dtype", "stored", "attrs", "real"),
    [
        ("u1", [1, 255], {"scale_factor": 0.5}, [0.5, 127.5]),
        (
            "i2",
            [-32648, -31000],
            {"add_offset": np.int32(32768), "valid_range": np.int32([1, 999])},
            [120, "nan"],
        ),
        ("i2", [4, 40], {"scale_factor": 10.0, "valid_range": np.int16([1, 9])}, [40, "nan"]),
        ("i1", [-1, -2], {"_Unsigned": "true", "missing_value": np.int8(-2)}, [255, "nan"]),
    ],
)
def test_what_attributes_mean(cli, dtype, stored, attrs, real):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("v", dtype, "x")[:] = stored
        file["v"].setncatts(attrs)
    assert cli.json("print", "a.nc:v")["values"] == real


def hours(path, origin, values=(0, 6)):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", "time")[:] = values
        file["time"].units = f"hours since {origin}"
        file.createVariable("v", "f4", "time")[:] = [1, 2]


@pytest.mark.parametrize(
    "origin", ["2000-01-03 12", "2000-1-3T12:00Z", "2000-01-03 14:00 +2", "2000-01-03 06:30-05:30"]
)
def test_times_are_instants(cli, origin):
    hours("noon.nc", origin)
    hours("midnight.nc", "2000-01-01")
    hours("same.nc", "2000-01-01", (60, 66))
    cli("diff", "noon.nc", "midnight.nc", code=1)
    cli("diff", "noon.nc", "same.nc")
    cli("concat", "midnight.nc", "noon.nc", "--axis", "time", "-o", "o.nc")
    assert cli.json("print", "o.nc:time")["values"] == [0, 6, 60, 66]


def test_missing_dates_survive_a_join(cli):
    for month in (1, 2):
        launches = np.array([f"2020-0{month}-03", "NaT"], "M8[ns]")
        times = xr.date_range(f"2020-0{month}-01", periods=2)
        save(xr.Dataset({"launch": ("time", launches)}, {"time": times}), f"m{month}")
    cli("concat", "m1.nc", "m2.nc", "--axis", "time", "-o", "o.nc")
    joined = load("o.nc", decode_times=True).launch.values.astype("M8[D]")
    assert list(map(str, joined)) == ["2020-01-03", "NaT", "2020-02-03", "NaT"]


def test_other_places_do_not_pair(cli):
    here, north = save(field(), "here"), save(field().assign_coords(lat=[40.0, 50, 60, 70]), "north")
    for words in (["transform", "-e", "x - y"], ["reduce", "--across"]):
        assert "lat[0] is 40 in north.nc" in cli.fails(*words, f"{here}:t", f"{north}:t")
        cli(*words, f"{here}:t", f"{north}:t", "--by-position")
    assert "lat[0]" in cli("diff", f"{here}:t", f"{north}:t", code=1).out
    cli("diff", f"{here}:t", f"{north}:t", "--by-position")


@pytest.mark.parametrize(
    ("selection", "places", "longitudes"),
    [
        ("300..60", [5, 0, 1], [300, 360, 420]),
        ("-70..70", [5, 0, 1], [-60, 0, 60]),
        ("-180..180", [3, 4, 5, 0, 1, 2], [-180, -120, -60, 0, 60, 120]),
        ("-110", 4, 240),
    ],
)
def test_a_longitude_is_a_circle(cli, selection, places, longitudes):
    cli("copy", save(field(), "in"), "o.nc", f"--sel=lon={selection}")
    assert load("o.nc").lon.values.tolist() == longitudes
    np.testing.assert_array_equal(load("o.nc").t, field().t.isel(lon=places))


def test_a_selection_that_cannot_be_meant_is_refused(cli):
    path = save(field(), "in")
    assert "-30 to 30" in cli.fails("print", f"{path}:t", "--sel", "lat=480")
    assert "lost the axis lat" in cli.fails("reduce", path, "--axis", "lat", "--sel", "lat=10", "-o", "o.nc")


def test_a_verdict_covers_what_links_lead_to_and_every_array(cli):
    with h5py.File("target.h5", "w") as target, h5py.File("linked.h5", "w") as file:
        target["bad"] = file["outside"] = [np.nan]
        file["far/bad"], file["near/bad"] = h5py.ExternalLink("target.h5", "bad"), h5py.SoftLink("/outside")
    with open("two.npy", "wb") as file:
        np.save(file, [1.0])
        np.save(file, [np.nan])
    for address in ("linked.h5:far", "linked.h5:near", "two.npy"):
        assert "is nan" in cli("check", address, code=1).out
    np.save("one.npy", [1.0])
    for tail, code in ((bytes(100), 0), (b"not an array", 2)):
        with open("one.npy", "ab") as file:
            file.write(tail)
        cli("check", "one.npy", code=code)
    cli("diff", "one.npy:0", "two.npy:0")


def test_an_8_bit_float_keeps_its_scale(cli):
    np.save("ones.npy", np.ones(2))
    cli("copy", "ones.npy", "q.safetensors:w", "--dtype", "e4m3", "--to-scale", 0.5)
    assert cli.json("print", "q.safetensors:w")["values"] == [1, 1]


@pytest.mark.parametrize("seed", range(30))
def test_decoding_undoes_encoding(small_blocks, seed):
    """Real values are written into a packed tensor, and read back by us and by netCDF4."""
    random = np.random.default_rng(seed)
    dtype, is_unsigned = random.choice(["i1", "i2", "i4"]), random.random() < 0.4
    scale, offset = random.choice([0.01, -0.5, 3.0]), random.choice([0, 273.15])
    real = random.integers(0 if is_unsigned else -99, 200 if is_unsigned else 100, 50) * scale + offset
    real[random.random(50) < 0.2] = np.nan
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("x", 50)
        packed = file.createVariable("v", dtype, "x", fill_value=-1 if is_unsigned else -128)
        packed.setncatts({"scale_factor": scale, "add_offset": offset, "_Unsigned": str(is_unsigned).lower()})
    np.save("real.npy", real + random.uniform(-0.4, 0.4, 50) * scale)
    small_blocks("copy", "real.npy", "a.nc:v[:]")
    small_blocks("copy", "a.nc:v", "back.npy")
    with netCDF4.Dataset("a.nc") as file:
        for found in (np.load("back.npy"), file["v"][:].filled(np.nan)):
            np.testing.assert_allclose(found, real, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_inputs_pair_whatever_the_order_of_their_axes_and_coordinates(small_blocks, seed):
    random, first, second = np.random.default_rng(seed), field(seed=seed).t, field(seed=seed + 1).t
    if lacks_an_axis := seed % 3 == 0:
        second = second.isel({random.choice(second.dims): 0}, drop=True)
    shuffled = second.isel({dim: random.permutation(length) for dim, length in second.sizes.items()})
    shuffled = shuffled.transpose(*map(str, random.permutation(second.dims)))
    a, b = (f"{save(each.to_dataset(), stem)}:t" for each, stem in ((first, "a"), (shuffled, "b")))
    small_blocks("transform", a, b, "-e", "x - y", "-o", "o.nc")
    xr.testing.assert_equal(load("o.nc", decode_times=True).t, first - second)
    if not lacks_an_axis:
        small_blocks("diff", b, save(second.to_dataset(), "c") + ":t")
