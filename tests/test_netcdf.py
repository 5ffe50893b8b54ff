"""Classic netCDF, judged by the netCDF4 package and SciPy."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import whole
from tensorcli.formats.netcdf.reader import open_container
from tensorcli.storage.local import LocalFile
from tests.mutations import mutations

netCDF4 = pytest.importorskip("netCDF4")

VERSIONS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def write(version=VERSIONS[0], records=5, types=("i1", "S1", "i2", "i4", "f4", "f8")):
    rng = np.random.default_rng(0)
    with netCDF4.Dataset("a.nc", "w", format=version) as file:
        file.title, file.levels = "Größe", np.array([1, 2], "i2")
        for name, length in (("time", None), ("y", 3), ("x", 7)):
            file.createDimension(name, length)
        for code in types:
            for name, axes, shape in (("fixed", "y x", (3, 7)), ("record", "time y x", (records, 3, 7))):
                variable = file.createVariable(f"{name}_{code}", code, axes.split())
                variable.units, variable.step = "K", np.float32(0.5)
                variable[:] = rng.integers(0, 100, shape).astype(code)
        file.createVariable("scalar", "f8")[...] = 2.5


def assert_same(path):
    ours = open_container(LocalFile(str(path)), None)
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        assert list(ours.tensors) == list(file.variables)
        np.testing.assert_equal(dict(ours.root.attrs()), file.__dict__)
        for name, variable in file.variables.items():
            node = ours.tensors[name]
            source = pickle.loads(pickle.dumps(node.open()))
            np.testing.assert_array_equal(source.load(whole(source.shape)), variable[...], strict=True)
            np.testing.assert_equal(dict(node.attrs()), variable.__dict__)
            assert node.axis_names() == (variable.dimensions or None)
            unlimited = [axis for axis, each in enumerate(variable.get_dims()) if each.isunlimited()]
            assert list(node.unlimited_axes) == unlimited


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("records", [0, 1, 5])
def test_variables_attributes_and_axes(version, records):
    write(version, records)
    assert_same("a.nc")


@pytest.mark.parametrize("code", ["i1", "i2", "u2", "u8"])
def test_a_lone_record_variable_has_no_padding(code):
    write(VERSIONS[2], types=[code])
    assert_same("a.nc")


def test_files_that_scipy_writes(cli):
    scipy_io = pytest.importorskip("scipy.io")
    for records in (0, 4):
        with scipy_io.netcdf_file("s.nc", "w") as file:
            file.createDimension("t", None)
            file.createDimension("x", 3)
            for name, code in (("a", "h"), ("b", "d")):
                variable = file.createVariable(name, code, ("t", "x"))
                for record in range(records):
                    variable[record] = np.arange(3) + record
        expected = np.arange(3) + np.arange(records)[:, None]
        assert cli.json("print", "s.nc:a")["values"] == cli.json("print", "s.nc:b")["values"]
        assert cli.json("print", "s.nc:b")["values"] == expected.tolist()


@pytest.mark.parametrize("index", ["[:]", "[1:4]", "[::2, 1]", "[::-1, :, 2:5]", "[3, 2, 6]", "[..., ::3]"])
def test_slices_of_records(cli, small_blocks, index):
    write()
    with netCDF4.Dataset("a.nc") as file:
        expected = eval(f"values{index}", {"values": file["record_f8"][:]})
    for run in (cli, small_blocks):
        assert run.json("print", f"a.nc:record_f8{index}")["values"] == expected.tolist()


def test_a_slice_reads_about_that_slice(cli, monkeypatch):
    values = np.arange(20 * 50_000, dtype="f4").reshape(20, -1)
    with netCDF4.Dataset("big.nc", "w", format=VERSIONS[1]) as file:
        file.createDimension("t", None)
        file.createDimension("x", values.shape[1])
        for name in "ab":
            file.createVariable(name, "f4", ("t", "x"))[:] = values
    sizes, read_ranges = [], LocalFile.read_ranges

    def counting(self, ranges):
        ranges = list(ranges)
        sizes.extend(len(buffer) for _, buffer in ranges)
        read_ranges(self, ranges)

    monkeypatch.setattr(LocalFile, "read_ranges", counting)
    assert cli.json("print", "big.nc:b[:, 7:9]")["values"] == values[:, 7:9].tolist()
    assert sum(sizes) < 50_000
    cli("copy", "big.nc:b", "b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), values, strict=True)


def test_decode_applies_the_packing(cli):
    with netCDF4.Dataset("p.nc", "w", format=VERSIONS[0]) as file:
        file.createDimension("x", 3)
        variable = file.createVariable("v", "i2", "x", fill_value=-1)
        variable[:] = [2, -1, 4]
        variable.scale_factor = 0.5
    assert cli.json("print", "p.nc:v", "--decode")["values"] == [1, "nan", 2]


@pytest.mark.parametrize("output", ["o.h5", "o.npz"])
def test_a_whole_file_is_copied(cli, output):
    write()
    cli("copy", "a.nc", output)
    cli("diff", output, "a.nc")


def test_a_streamed_file_counts_its_records(cli):
    write()
    data = Path("a.nc").read_bytes()
    Path("streamed.nc").write_bytes(data[:4] + b"\xff" * 4 + data[8:])
    cli("diff", "streamed.nc", "a.nc")


def test_a_cut_file_is_refused(cli):
    write()
    data = Path("a.nc").read_bytes()
    for size in [*range(4, len(data), 251), len(data) - 1]:
        Path("cut.nc").write_bytes(data[:size])
        assert "truncated" in cli.fails("print", "cut.nc:scalar")


def test_damage_gives_values_or_a_message():
    write(types=["i2", "f8"], records=2)
    refused = 0
    for data in mutations(Path("a.nc").read_bytes(), 1000):
        Path("bad.nc").write_bytes(data)
        try:
            for node in open_container(LocalFile("bad.nc"), None).tensors.values():
                assert node.open().load(whole(node.shape)).nbytes <= len(data)
        except TensorError:
            refused += 1
    assert 0 < refused < 1000


def test_files_of_other_software(cli, reference_data):
    paths = sorted((reference_data / "more-formats/netcdf").glob("*.nc"))
    assert paths
    for path in paths:
        assert_same(path)
        cli("inspect", path, "--stats")
