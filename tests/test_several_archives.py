"""Files that were saved to more than once, or that have other bytes after their end."""

import io
import zipfile
from pathlib import Path

import gguf
import h5py
import numpy as np
import pytest

from tests.format_samples import assert_same, fetch, listing
from tests.pytorch_files import save

BAD, GOOD = np.array([np.nan, 1]), np.arange(3.0)
each_kind = pytest.mark.parametrize("kind", ["npz", "pt", "legacy.pt"])


def saved(kind, **arrays):
    if kind == "npz":
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()
    save("one.pt", arrays, legacy=kind == "legacy.pt")
    return Path("one.pt").read_bytes()


@each_kind
def test_each_archive_is_a_group(cli, kind):
    Path(name := f"x.{kind}").write_bytes(
        saved(kind, w=BAD) + saved(kind, w=GOOD, b=GOOD) + saved(kind, w=-GOOD)
    )
    assert list(listing(cli, name)) == ["0/w", "1/w", "1/b", "2/w"]
    assert f"{name}:0/w" in cli("check", name, code=1).out
    assert_same(fetch(cli, f"{name}:2/w"), -GOOD)


def test_numpy_saving_twice_to_one_open_file(cli):
    with open("x.npz", "wb") as file:
        np.savez_compressed(file, w=BAD)
        np.savez(file, w=GOOD)
    assert_same(fetch(cli, "x.npz:0/w"), BAD)
    assert_same(fetch(cli, "x.npz:1/w"), GOOD)
    for change in (("copy", "x.npz:1/w", "x.npz:new"), ("remove", "x.npz:0/w")):
        assert "more than one archive" in cli.fails(*change)


@each_kind
@pytest.mark.parametrize("length", [4, 100, -9])
def test_a_later_save_that_was_cut_short_leaves_no_verdict(cli, kind, length):
    Path(name := f"x.{kind}").write_bytes(saved(kind, w=GOOD) + saved(kind, w=BAD)[:length])
    message = cli.fails("check", name)
    if "bytes of its file cannot be read" in message:
        cli("check", name, "--exclude", "1")
        assert_same(fetch(cli, f"{name}:0/w"), GOOD)
    else:
        # The cut is in the record that ends a zip, where zipfile looks no further.
        assert length == -9 and "truncated" in message


@each_kind
def test_padding_is_not_data(cli, kind):
    Path(name := f"x.{kind}").write_bytes(saved(kind, w=GOOD) + bytes(300))
    assert list(listing(cli, name)) == ["w"] and not cli("check", name).err


@pytest.mark.parametrize("kind", ["npz", "pt"])
def test_an_earlier_save_that_was_cut_short_leaves_no_verdict(cli, kind):
    first = saved(kind, w=BAD)[:-30]
    Path(name := f"x.{kind}").write_bytes(first + saved(kind, w=GOOD))
    assert f"leaves out the first {len(first)} bytes" in cli.fails("check", name)


def test_a_zip_that_stands_for_one_thing_must_be_alone(cli):
    with zipfile.ZipFile("one.zip", "w") as archive:
        archive.writestr("zarr.json", '{"zarr_format": 3, "node_type": "group"}')
    Path("x.zarr.zip").write_bytes(Path("one.zip").read_bytes() * 2)
    assert "after the end of its first zip" in cli.fails("inspect", "x.zarr.zip")


@pytest.mark.parametrize("how", [{}, {"libver": "latest"}, {"userblock_size": 512}], ids=str)
def test_hdf5_files_that_were_joined_with_cat(cli, how):
    with h5py.File("one.h5", "w", **how) as file:
        file["w"] = GOOD
    with h5py.File("two.h5", "w") as file:
        file["w"] = BAD
    first = Path("one.h5").read_bytes()
    Path("x.h5").write_bytes(first + Path("two.h5").read_bytes())
    assert f"x.h5: another file starts in it at byte {len(first)}," in cli.fails("check", "x.h5")
    Path("x.h5").write_bytes(first + b"what was in the memory" * 99)
    cli("check", "x.h5")


@pytest.mark.parametrize("length", [None, 3])
@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_netcdf_files_that_were_joined_with_cat(cli, form, length):
    with pytest.importorskip("netCDF4").Dataset("one.nc", "w", format=form) as file:
        file.createDimension("time", length)
        for name in "uv":
            file.createVariable(name, "i1", "time")[:] = [1, 2, 3]
    first = Path("one.nc").read_bytes()
    Path("x.nc").write_bytes(first * 2)
    assert f"x.nc: another file starts in it at byte {len(first)}," in cli.fails("check", "x.nc")
    Path("x.nc").write_bytes(first + b"what was in the memory" * 99)
    cli("check", "x.nc")


def test_bytes_after_the_last_tensor_of_gguf(cli):
    writer = gguf.GGUFWriter("one.gguf", "test")
    writer.add_tensor("w", GOOD)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    first = Path("one.gguf").read_bytes()
    Path("x.gguf").write_bytes(first * 2)
    assert f"x.gguf: it has {len(first)} bytes after its last tensor" in cli.fails("check", "x.gguf")
    Path("x.gguf").write_bytes(first + bytes(300))
    cli("check", "x.gguf")
