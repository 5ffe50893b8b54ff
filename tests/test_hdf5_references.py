"""References and dimension scales point at the copies, or are dropped with a note."""

import h5py
import numpy as np
import pytest


@pytest.fixture
def pointers():
    with h5py.File("a.h5", "w") as file:
        file["g/z"] = np.arange(6)
        file["other"] = [1]
        links = [file["g/z"].ref, file["other"].ref, file["g"].ref, h5py.Reference()]
        file.create_dataset("g/links", data=links, dtype=h5py.ref_dtype)
        file["g"].attrs["part"] = file["g/z"].regionref[2:4]


def targets(file, name):
    return [file[link].name if link else None for link in file[name]]


def test_references_follow_a_renamed_group(cli, pointers):
    assert "/other" in cli.fails("copy", "a.h5:g", "b.h5:new")
    cli("copy", "a.h5:g", "b.h5:new", "--skip-unsupported")
    with h5py.File("b.h5") as file:
        assert targets(file, "new/links") == ["/new/z", None, "/new", None]
        part = file["new"].attrs["part"]
        assert file[part][part].tolist() == [2, 3]


def test_references_within_one_file_stay(cli, pointers):
    assert not cli("copy", "a.h5:g/links", "a.h5:again").err
    with h5py.File("a.h5") as file:
        assert targets(file, "again") == ["/g/z", "/other", "/g", None]


def make_grid(path, start=0):
    with h5py.File(path, "w") as file:
        file["time"], file["x"], file["v"] = np.arange(2) + start, np.arange(3), np.ones((2, 3))
        for axis, name in enumerate(["time", "x"]):
            file[name].make_scale(name)
            file[name].attrs["_Netcdf4Dimid"] = np.int32(axis)
            file["v"].dims[axis].attach_scale(file[name])
            file["v"].dims[axis].label = name
        file["v"].attrs["_Netcdf4Coordinates"] = np.array([0, 1], "i4")


def scales(path, name="v"):
    with h5py.File(path) as file:
        found = [(axis, scale) for axis, dim in enumerate(file[name].dims) for scale in dim.values()]
        assert all(h5py.h5ds.is_attached(file[name].id, scale.id, axis) for axis, scale in found)
        return {axis: scale.name for axis, scale in found}, "_Netcdf4Coordinates" in file[name].attrs


def test_scales_survive_a_rewrite(cli):
    make_grid("a.h5")
    assert not cli("copy", "a.h5", "b.h5", "--compression", "gzip").err
    assert scales("b.h5") == ({0: "/time", 1: "/x"}, True)
    cli("diff", "b.h5", "a.h5", "--attrs")


def test_scales_grow_with_a_concat(cli):
    make_grid("a.h5")
    make_grid("b.h5", 2)
    cli("concat", "a.h5", "b.h5", "--once", "x", "-o", "c.h5")
    assert scales("c.h5") == ({0: "/time", 1: "/x"}, True)
    cli("concat", "a.h5", "b.h5", "-o", "e.h5")
    cli("diff", "e.h5", "c.h5", "--attrs")
    assert "dimension scales" in cli("concat", "a.h5", "b.h5", "-o", "d.h5", "--by-position").err
    assert scales("d.h5") == ({}, False)


def test_scales_that_are_left_behind_are_dropped(cli):
    make_grid("a.h5")
    assert "dimension scales" in cli("copy", "a.h5:v", "b.h5", "--transpose", "1,0").err
    assert scales("b.h5") == ({}, False)
    cli("copy", "a.h5:x", "b.h5")
    with h5py.File("b.h5") as file:
        assert [dim.label for dim in file["v"].dims] == ["x", "time"]
        assert "REFERENCE_LIST" not in file["x"].attrs


@pytest.mark.parametrize("options", [(), ("--in-place",)])
@pytest.mark.parametrize("length", [6, 7])
def test_references_follow_a_replacement(cli, pointers, options, length):
    np.save("new.npy", -np.arange(length))
    said = cli("copy", "new.npy", "a.h5:g/z", "--force", "--compression", "gzip", *options).err
    with h5py.File("a.h5") as file:
        assert targets(file, "g/links") == ["/g/z", "/other", "/g", None]
        assert np.array_equal(file[file["g/links"][0]], -np.arange(length))
        part = file["g"].attrs["part"]
        assert file[part][part].tolist() == [-2, -3] if length == 6 else not part and "now null" in said


@pytest.fixture
def coordinates():
    """As netCDF writes v(y, x)."""
    with h5py.File("n.h5", "w") as file:
        file["v"] = np.arange(6.0).reshape(2, 3)
        file["v"].attrs["_Netcdf4Coordinates"] = [0, 1]
        for axis, name in enumerate("yx"):
            file[name] = np.arange(axis + 2.0)
            file[name].make_scale(name)
            file[name].attrs["_Netcdf4Dimid"] = axis
            file["v"].dims[axis].attach_scale(file[name])


@pytest.mark.parametrize("source", ["x.npy", "n.h5:x"])
def test_a_replaced_scale_stays_attached(cli, coordinates, source):
    np.save("x.npy", np.arange(3.0))
    cli("copy", source, "n.h5:x", "--force", "--dtype", "f32")
    with h5py.File("n.h5") as file:
        assert [axis[0].name for axis in file["v"].dims] == ["/y", "/x"]
        assert file["v"].dims[1]["x"].dtype == np.float32 and file["x"].attrs["_Netcdf4Dimid"] == 1


def test_a_replaced_scale_whose_name_is_variable_length_text(cli, coordinates):
    with h5py.File("n.h5", "a") as file:
        file["x"].attrs["NAME"] = "east"
    np.save("x.npy", np.ones(3))
    cli("copy", "x.npy", "n.h5:x", "--force")
    with h5py.File("n.h5") as file:
        assert file["v"].dims[1]["east"][...].tolist() == [1, 1, 1]


def test_a_replacement_that_does_not_fit_takes_all_of_netcdfs_scales_off(cli, coordinates):
    np.save("x.npy", np.arange(4.0))
    assert "no longer fits" in cli("copy", "x.npy", "n.h5:x", "--force").err
    with h5py.File("n.h5") as file:
        assert list(file["v"].attrs) == []


def test_scales_come_back_from_a_store(cli, coordinates):
    pytest.importorskip("zarr")
    cli("copy", "n.h5", "n.zarr")
    cli("copy", "n.zarr", "back.h5")
    assert [list(each["attrs"]) for each in cli.json("inspect", "n.zarr")["tensors"]] == [
        ["_FillValue"],
        [],
        [],
    ]
    assert scales("back.h5") == ({0: "/y", 1: "/x"}, True)


def test_a_soft_link_out_of_the_copy_is_followed(cli, pointers):
    with h5py.File("a.h5", "a") as file:
        file["g/up"] = h5py.SoftLink("/other")
    cli("copy", "a.h5:g", "b.h5", "--skip-unsupported")
    cli("diff", "b.h5:g/up", "a.h5:other")
