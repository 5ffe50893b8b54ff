import io
from fractions import Fraction

import h5py
import numpy as np
import pytest

from tests.matrix import NARROW, STORAGES, assert_same_bits, cases, load_h5, save_h5, seeded, set_attrs


def copied(cli, source, *words):
    cli("copy", source, "out.npy", "--force", *words)
    return np.load("out.npy")


@pytest.mark.parametrize("storage", STORAGES)
def test_slices_transposes_and_reshapes(small_blocks, storage):
    for address, array, random in cases("copy", storage, specials=True):
        assert_same_bits(copied(small_blocks, address), array)
        assert_same_bits(np.load(io.BytesIO(small_blocks("copy", address, "-").data)), array)
        axes = random.permutation(array.ndim).tolist()
        turned = array.transpose(axes)
        small_blocks(
            "copy", address, "out.h5:t", "--force", "--transpose", str(axes), "--compression", "gzip"
        )
        assert_same_bits(load_h5("out.h5", "t"), turned)
        shape = [1, *random.permutation(array.shape).tolist()]
        chunks = ",".join(["2"] * len(shape))
        small_blocks(
            "copy",
            address,
            "out.h5:t",
            "--force",
            "--transpose",
            str(axes),
            "--reshape",
            str(shape),
            "--chunks",
            chunks,
        )
        assert_same_bits(load_h5("out.h5", "t"), turned.reshape(shape))


def test_transposing_a_whole_file_leaves_what_has_fewer_than_two_axes(cli):
    model = {"weight": np.arange(6).reshape(2, 3), "bias": np.arange(3), "steps": np.array(7)}
    np.savez("model.npz", **model)
    cli("copy", "model.npz", "out.npz", "--transpose", "1,0")
    for name, value in model.items():
        assert_same_bits(np.load("out.npz")[name], value.T)
    np.savez("conv.npz", **model, taps=np.zeros((2, 3, 4)))
    for source in ("conv.npz", "model.npz:bias"):
        assert "every axis" in cli("copy", source, "refused.npz", "--transpose", "1,0", code=2).err


def test_sparse_reads_of_a_large_file(cli):
    array = np.arange(3_000_000, dtype=np.int32).reshape(30, 100, 1000)
    np.save("x.npy", array)
    for text, index in [
        (":, :, 7", np.s_[:, :, 7]),
        ("::-7, ::9, ::-3", np.s_[::-7, ::9, ::-3]),
        (":, 5, 1:3", np.s_[:, 5, 1:3]),
    ]:
        assert_same_bits(copied(cli, f"x.npy[{text}]"), array[index])


@pytest.mark.parametrize(
    ("source", "numbers", "dtype", "first_bad", "saturated"),
    [
        ("f8", [1.9, -1.9, np.nan, np.inf], "int32", 2, [1, -1, 0, 2**31 - 1]),
        ("f4", [127.9, -128.9, 128, -129], "int8", 2, [127, -128, 127, -128]),
        ("f8", [-(2.0**63), 2.0**63], "int64", 1, [-(2**63), 2**63 - 1]),
        ("f4", [-0.9, 2.0**64, -1], "uint64", 1, [0, 2**64 - 1, 0]),
        ("f4", [1, 2.0**31], "int32", 1, [1, 2**31 - 1]),
        ("i2", [5, 300, -300], "int8", 1, [5, 127, -128]),
        ("i8", [2**63 - 1, -1], "uint64", 1, [2**63 - 1, 0]),
        ("u8", [2**63 - 1, 2**63], "int64", 1, [2**63 - 1, 2**63 - 1]),
        ("f4", [65519, np.inf, 1e5, -65520], "float16", 2, [65504, np.inf, 65504, -65504]),
        ("i4", [1, 70000], "float16", 1, [1, 65504]),
        ("f4", [464, np.inf, -500], "float8_e4m3fn", 1, [448, 448, -448]),
        ("c16", [1j, 1e300j], "complex64", 1, [1j, float(np.finfo("f4").max) * 1j]),
    ],
)
def test_a_value_that_does_not_fit(cli, source, numbers, dtype, first_bad, saturated):
    np.save("x.npy", np.array(numbers, source))
    assert f"at index [{first_bad}] does not fit" in cli.fails("copy", "x.npy", "out.npy", "--dtype", dtype)
    assert copied(cli, "x.npy", "--dtype", dtype, "--saturate").view(dtype).tolist() == saturated


@pytest.mark.parametrize("dtype", [np.float16, *NARROW])
def test_floats_round_once_to_nearest_even(cli, dtype):
    """Halfway between all neighbours, and a hair to either side that float32 would lose."""
    bits = np.arange(1 << (8 * np.dtype(dtype).itemsize - 1)).astype(f"u{np.dtype(dtype).itemsize}")
    with np.errstate(invalid="ignore"):
        exact = bits.view(dtype).astype(np.float64)
    exact = exact[np.isfinite(exact)]
    middle, lower = (exact[:-1] + exact[1:]) / 2, bits[: len(exact) - 1]
    np.save("x.npy", [np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    actual = copied(cli, "x.npy", "--dtype", np.dtype(dtype).name).view(bits.dtype)
    np.testing.assert_array_equal(actual, [lower, lower + lower % 2, lower + 1])


def test_wide_integers_round_once(cli):
    np.save("x.npy", np.array([2**60 + 2**52 + 1]))
    assert Fraction(float(copied(cli, "x.npy", "--dtype", "bf16").view(NARROW[0])[0])) == 2**60 + 2**53


def test_byte_order_is_kept_unless_asked(cli):
    np.save("x.npy", np.arange(4, dtype=">i4"))
    assert copied(cli, "x.npy[1:]").dtype.str == ">i4"
    assert copied(cli, "x.npy", "--dtype", "<i4").dtype.str == "<i4"
    assert copied(cli, "x.npy", "--dtype", ">f8").tobytes() == np.arange(4, dtype=">f8").tobytes()


@pytest.fixture
def model():
    save_h5("m.h5", enc__w=np.ones((2, 2)), enc__steps=np.arange(3), dec__w=np.zeros(2), note="text")
    set_attrs("m.h5", "enc", depth=3)


def names(cli, path):
    return {tensor["name"]: tensor["dtype"] for tensor in cli.json("inspect", path)["tensors"]}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["m.h5:enc", "o.h5"], ["enc/w", "enc/steps"]),
        (["m.h5:enc", "o.h5:a/b"], ["a/b/w", "a/b/steps"]),
        (["m.h5:enc/w", "o.h5"], ["enc/w"]),
        (["m.h5:enc/w", "o.h5:g/"], ["g/w"]),
        (["m.h5:*/w", "o.h5"], ["enc/w", "dec/w"]),
        (["m.h5:enc/*", "o.h5:new"], ["new/w", "new/steps"]),
        (["m.h5", "o.h5", "--exclude", "enc", "--exclude", "n*"], ["dec/w"]),
        (["m.h5", "o.h5:old", "--exclude", "**/w"], ["old/enc/steps", "old/note"]),
    ],
)
def test_names(cli, model, words, expected):
    assert sorted(cli.json("copy", *words)["written"]) == sorted(f"o.h5:{name}" for name in expected)
    assert sorted(names(cli, "o.h5")) == sorted(expected)


def test_a_float_dtype_leaves_other_tensors_alone(cli, model):
    cli("copy", "m.h5", "o.h5", "--dtype", "half")
    assert names(cli, "o.h5") == {**names(cli, "m.h5"), "enc/w": "float16", "dec/w": "float16"}
    with h5py.File("o.h5") as file:
        assert file["enc"].attrs["depth"] == 3


def test_files_and_pipes_name_their_tensors(cli):
    for stem in ("a1", "a2"):
        np.save(f"{stem}.npy", [1])
    assert cli.json("copy", "a?.npy", "o.h5:in")["written"] == ["o.h5:in/a1", "o.h5:in/a2"]
    stream = cli("copy", "a1.npy", "-").data
    assert cli.json("copy", "-", "o.h5", stdin=stream)["written"] == ["o.h5:stdin"]
    assert cli("print", "/dev/stdin[0]", "--format", "csv", stdin=stream).out == "1\n"
    assert "truncated" in cli.fails("copy", "-", "o.npy", stdin=stream[:-1])


def test_force_replaces_one_tensor_only(cli, model):
    np.save("x.npy", [7])
    assert "--force" in cli.fails("copy", "x.npy", "m.h5:enc/w")
    assert "is a group" in cli.fails("copy", "x.npy", "m.h5:enc", "--force")
    assert "is a tensor" in cli.fails("copy", "x.npy", "m.h5:enc/w/inner", "--force")
    cli("copy", "x.npy", "m.h5:enc/w", "--force")
    assert (load_h5("m.h5", "enc/w").tolist(), load_h5("m.h5", "enc/steps").tolist()) == ([7], [0, 1, 2])


def test_what_a_format_cannot_hold(cli, model):
    assert "--skip-unsupported" in cli.fails("copy", "m.h5", "o.npz")
    notes = cli("copy", "m.h5", "o.npz", "--skip-unsupported").err
    assert "m.h5:note" in notes
    assert "depth" in notes
    assert sorted(np.load("o.npz")) == ["dec/w", "enc/steps", "enc/w"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["none.npy", "o.npy"], "none.npy: no such file"),
        (["m.h5:enc/ww", "o.npy"], "Did you mean enc/w"),
        (["m.h5:z*", "o.h5"], "matches"),
        (["m.h5:enc/w[2]", "o.npy"], "index 2 is out of range"),
        (["m.h5:enc/w[0,0,0]", "o.npy"], "3 entries"),
        (["m.h5:enc", "o.npy"], "holds one tensor"),
        (["m.h5:enc/w", "o.xyz"], "suffix"),
        (["m.h5:enc/w", "no/o.npy"], "folder"),
        (["m.h5:enc/w", "o.npy", "--reshape", "3,-1"], "4 elements"),
        (["m.h5:enc/w", "o.npy", "--transpose", "0"], "every axis"),
        (["m.h5:note", "o.h5", "--dtype", "f32"], "needs numbers"),
    ],
)
def test_refusals(cli, model, words, cause):
    assert cause in cli.fails("copy", *words)


def test_field_and_view(small_blocks):
    records = np.zeros(40, [("id", ">u2"), ("at", [("xy", "f4", (2,))]), ("tag", "S3")])
    records["id"], records["at"]["xy"] = np.arange(40) + 0x3C00, seeded().normal(size=(40, 2))
    np.save("x.npy", records)
    assert_same_bits(copied(small_blocks, "x.npy[::-3, 1]", "--field", "at.xy"), records["at"]["xy"][::-3, 1])
    assert_same_bits(
        copied(small_blocks, "x.npy", "--field", "id", "--view", "f16"), records["id"].astype("u2").view("f2")
    )
    assert copied(small_blocks, "x.npy").tobytes() == records.tobytes()
    assert "id, at, tag" in small_blocks.fails("reduce", "x.npy", "--field", "nope")
    assert "--field" in small_blocks.fails("reduce", "x.npy")
    assert "4 bytes" in small_blocks.fails("print", "x.npy", "--field", "id", "--view", "f32")


def test_view_of_big_endian_bits(cli):
    np.save("x.npy", np.array([1.5], ">f4").view(">u4"))
    assert copied(cli, "x.npy", "--view", "float32").tolist() == [1.5]


@pytest.mark.parametrize("command", [["print"], ["reduce"], ["inspect", "--stats"], ["check"]])
def test_unnamed_narrow_floats_ask_for_view(cli, command):
    np.save("x.npy", np.ones(3, NARROW[0]))
    assert "--view bfloat16" in cli.fails(command[0], "x.npy", *command[1:])


def test_decode(cli):
    save_h5("n.h5", t=np.array([-1, -2, 4], np.int16))
    set_attrs(
        "n.h5", "t", _FillValue=np.int16([-1]), _Unsigned="true", scale_factor=0.5, add_offset=10.0, units="K"
    )
    assert cli("reduce", "n.h5:t", "--stored")[1:] == (b"1\n", "")
    assert cli("reduce", "n.h5:t")[1:] == (b"32789.0\n", "")
    cli("copy", "n.h5", "o.h5", "--decode")
    assert_same_bits(load_h5("o.h5", "t"), [np.nan, 65534 * 0.5 + 10, 12])
    assert cli.json("inspect", "o.h5:t")["tensors"][0]["attrs"] == {"units": "K", "_FillValue": "nan"}


def test_a_pattern_that_matches_one_file_names_it_as_it_would_many(cli):
    np.save("s1.npy", [1])
    assert cli.json("copy", "s*.npy", "o.h5:g")["written"] == ["o.h5:g/s1"]
    assert "leaves nothing" in cli.fails("copy", "o.h5", "p.h5", "--exclude", "*")
