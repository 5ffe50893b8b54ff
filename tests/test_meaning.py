"""What attributes and types say about values stays true in a copy or a join."""

import base64
import struct

import h5py
import numpy as np
import pytest

from tests.matrix import load_h5, save_h5, set_attrs


def decoded(cli, address):
    return cli.json("print", address, "--decode")["values"]


def attrs_of(path, name):
    with h5py.File(path) as file:
        return dict(file[name].attrs)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.array([1, 1e20]), ["--dtype", "f32"], np.float32(1e20)),
        (np.int16([1, -999]), ["--dtype", "f64"], np.float64(-999)),
        (np.int16([1, -999]), ["--view", "u16"], np.uint16(64537)),
    ],
)
@pytest.mark.parametrize("command", ["copy a.h5:t b.h5", "concat a.h5:t -o b.h5"])
def test_a_fill_value_is_converted_with_the_values(cli, values, options, expected, command):
    save_h5("a.h5", t=values)
    set_attrs("a.h5", "t", _FillValue=values[1])
    cli(*command.split(), *options)
    fill = attrs_of("b.h5", "t")["_FillValue"]
    assert (fill, fill.dtype) == (expected, expected.dtype)
    assert decoded(cli, "b.h5") == [1, "nan"]


def test_a_fill_value_that_does_not_fit_is_replaced(cli):
    save_h5("a.h5", t=np.int16([0, -1]))
    set_attrs("a.h5", "t", _FillValue=np.int16(-1))
    cli("copy", "a.h5", "b.h5", "--dtype", "uint8", "--saturate")
    assert (attrs_of("b.h5", "t"), decoded(cli, "b.h5")) == ({"_FillValue": 255}, [0, "nan"])


def test_decoding_masks_the_missing_value(cli):
    save_h5("a.h5", t=np.int16([4, -2]))
    set_attrs("a.h5", "t", scale_factor=0.5, missing_value=np.int16(-2))
    cli("copy", "a.h5", "b.h5", "--decode")
    np.testing.assert_equal(attrs_of("b.h5", "t"), {"_FillValue": np.nan})
    np.testing.assert_array_equal(load_h5("b.h5", "t"), [2, np.nan])


def test_unsigned_bytes_are_not_widened_as_signed(cli):
    save_h5("a.h5", t=np.int8([1, -1]))
    set_attrs("a.h5", "t", _Unsigned="true")
    cli("copy", "a.h5", "b.h5", "--dtype", "i32")
    assert decoded(cli, "b.h5") == [1, 255]


def test_shards_with_different_fill_values(cli):
    for name, fill in (("a.h5", -999.0), ("b.h5", -1.0), ("c.h5", np.nan)):
        save_h5(name, t=np.array([1, fill]))
        set_attrs(name, "t", _FillValue=fill)
    cli("concat", "a.h5", "b.h5", "-o", "out.h5")
    assert decoded(cli, "out.h5") == [1, "nan", 1, "nan"]
    cli("concat", "c.h5", "out.h5", "-o", "more.h5")


@pytest.mark.parametrize("other", [h5py.enum_dtype({"GREEN": 0, "RED": 1}, "i1"), np.int8])
def test_enums_that_differ(cli, other):
    save_h5("a.h5", t=np.array([0, 1], h5py.enum_dtype({"RED": 0, "GREEN": 1}, "i1")))
    save_h5("b.h5", t=np.array([0, 1], other))
    assert "not the same enum" in cli.fails("concat", "a.h5", "b.h5", "-o", "out.h5")
    cli("concat", "a.h5", "b.h5", "-o", "out.h5", "--drop-conflicts")
    cli("concat", "a.h5", "a.h5", "-o", "same.h5")
    assert h5py.check_enum_dtype(load_h5("out.h5", "t").dtype) is None
    assert h5py.check_enum_dtype(load_h5("same.h5", "t").dtype) == {"RED": 0, "GREEN": 1}


def test_a_group_keeps_its_attributes_without_force(cli):
    for name in "ab":
        save_h5(f"{name}.h5", **{name: [1]})
        set_attrs(f"{name}.h5", "/", title=name, **{f"only_{name}": 1})
    assert "keeps its own title" in cli("copy", "a.h5", "b.h5").err
    assert attrs_of("b.h5", "/") == {"title": "b", "only_a": 1, "only_b": 1}
    cli("copy", "a.h5", "b.h5", "--force")
    assert attrs_of("b.h5", "/")["title"] == "a"


def test_strings_with_a_fill_value(cli):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("t", (3,), h5py.string_dtype(), fillvalue="?")[:2] = ["a", "b"]
    cli("copy", "a.h5:t", "b.h5:u")
    with h5py.File("b.h5") as file:
        assert (file["u"][...].tolist(), file["u"].fillvalue) == ([b"a", b"b", b"?"], b"?")


def test_what_xarray_keeps_in_zarr(cli):
    zarr = pytest.importorskip("zarr")
    array = zarr.open_group("a.zarr", mode="w").create_array("t", shape=(1, 2), dtype="f4", fill_value=-999)
    array[0, 0] = 1
    fill = base64.b64encode(struct.pack("<d", -999)).decode()
    array.attrs.update(_ARRAY_DIMENSIONS=["time", "x"], _FillValue=fill)
    cli("copy", "a.zarr", "b.zarr", "--transpose", "1,0")
    copied = zarr.open("b.zarr")["t"]
    assert (copied.attrs["_ARRAY_DIMENSIONS"], copied.fill_value) == (["x", "time"], -999)
    assert decoded(cli, "b.zarr") == [[1], ["nan"]]


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5"])
def test_a_big_endian_array_in_a_record(cli, suffix):
    records = np.array([([2.5, 3, 1],), ([0.25, -1, 7],)], [("a", ">f4", (3,))])
    np.save("r.npy", records)
    np.savez("r.npz", r=records)
    save_h5("r.h5", r=records)
    assert cli.json("sort", f"r.{suffix}", "--field", "a")["values"] == [[1, 2.5, 3], [-1, 0.25, 7]]


@pytest.mark.parametrize("words", ["inspect --stats", "print", "check"])
def test_unnamed_narrow_floats_in_an_archive(cli, words):
    np.savez("a.npz", t=np.zeros(2, "V2"))
    assert "--view bfloat16" in cli.fails(*words.split(), "a.npz")


def test_any_byte_that_is_not_zero_is_true(cli):
    np.save("a.npy", np.uint8([0, 2, 160, 0]))
    stats = cli.json("inspect", "a.npy", "--view", "bool", "--stats")["tensors"][0]["stats"]
    assert (stats["max"], stats["mean"]) == (1, 0.5)
