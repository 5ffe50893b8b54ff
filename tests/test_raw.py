from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.dtypes import EXTENSION_FLOATS
from tests.format_samples import PADDED, assert_same, every_pattern, fetch, noise, save_padded


@pytest.mark.parametrize("dtype", ["bool", "int8", "<u2", ">i4", ">f8", "complex64"])
def test_reads_after_an_offset_and_works_out_one_length(cli, dtype):
    array = noise(dtype, (4, 6))
    Path("x.bin").write_bytes(b"abc" + array.tobytes())
    described = ("--raw-dtype", dtype, "--raw-shape=-1,6", "--raw-offset", "3")
    assert_same(fetch(cli, "x.bin", *described), array)
    assert_same(fetch(cli, "x.bin[1:, ::-2]", *described), array[1:, ::-2])


def test_the_description_wins_over_content_only_with_a_raw_suffix(cli):
    np.save("x.npy", np.arange(3, dtype=np.uint8))
    data = Path("x.npy").read_bytes()
    Path("x.RAW").write_bytes(data)
    Path("dump").write_bytes(data[1:])
    described = ("--raw-dtype", "uint8", "--raw-shape=-1")
    assert fetch(cli, "x.RAW", *described).tobytes() == data
    assert fetch(cli, "dump", *described).tobytes() == data[1:]
    assert fetch(cli, "x.npy", *described).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), ["--raw-dtype", "--raw-shape"]),
        (("--raw-dtype", "f32"), ["--raw-shape"]),
        (("--raw-dtype", "f32", "--raw-shape", "2,2"), ["24 bytes", "needs 16"]),
        (("--raw-dtype", "f32", "--raw-shape", "7"), ["24 bytes", "needs 28"]),
        (("--raw-dtype", "f32", "--raw-shape", "4,-1"), ["a multiple of 16"]),
        (("--raw-dtype", "f32", "--raw-shape=-1", "--raw-offset", "2"), ["22 bytes after the offset 2"]),
        (("--raw-dtype", "f32", "--raw-shape=-1", "--raw-offset", "25"), ["past its end"]),
    ],
)
def test_a_description_that_does_not_fit_is_refused(cli, options, words):
    Path("x.bin").write_bytes(bytes(24))
    message = cli.fails("inspect", "x.bin", *options)
    assert all(word in message for word in ["x.bin", *words])


@pytest.mark.parametrize("name", EXTENSION_FLOATS)
def test_every_bit_pattern_of_a_narrow_float_survives(cli, name):
    every_pattern(name).tofile("x.bin")
    cli("copy", "x.bin", "y.raw", "--raw-dtype", name, "--raw-shape=-1")
    assert Path("y.raw").read_bytes() == every_pattern(name).tobytes()


def test_is_written_in_c_order_and_replaced_only_with_force(cli):
    array = np.asfortranarray(noise("int16"))
    np.save("x.npy", array)
    Path("x.bin").write_bytes(b"old")
    assert "--force" in cli.fails("copy", "x.npy", "x.bin")
    cli("copy", "x.npy", "x.bin", "--force")
    assert Path("x.bin").read_bytes() == array.tobytes(order="C")


def test_a_region_write_keeps_the_bytes_around_it(cli):
    Path("x.bin").write_bytes(b"head" + bytes(6))
    np.save("part.npy", np.array([7, 8], np.uint8))
    cli("copy", "part.npy", "x.bin[:, 1]", "--raw-dtype", "uint8", "--raw-shape", "2,3", "--raw-offset", "4")
    assert Path("x.bin").read_bytes() == b"head\0\x07\0\0\x08\0"


def test_refuses_to_lose_a_layout(cli):
    real = save_padded()
    assert "--region" in cli.fails("copy", "padded.npy", "x.bin", *PADDED)
    cli("copy", "padded.npy", "x.bin", *PADDED, "--region", "valid", "--dtype", "float64")
    assert Path("x.bin").read_bytes() == real.tobytes()


def test_a_length_leaves_out_what_follows(cli):
    Path("x.bin").write_bytes(b"hd" + np.arange(6, dtype="<i2").tobytes() + b"crc")
    described = ("x.bin", "--raw-dtype", "int16", "--raw-shape=-1,3", "--raw-offset", "2")
    assert "--raw-length" in cli.fails("print", *described)
    assert fetch(cli, *described, "--raw-length", "12").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert fetch(cli, *described, "--raw-length", "6").tolist() == [[0, 1, 2]]
    assert "reaches byte 20, and it has 17" in cli.fails("print", *described, "--raw-length", "18")
    np.save("row.npy", np.array([7, 8, 9], "i2"))
    cli("copy", "row.npy", "x.bin[1]", *described[1:], "--raw-length", "12")
    assert Path("x.bin").read_bytes() == b"hd" + np.array([0, 1, 2, 7, 8, 9], "<i2").tobytes() + b"crc"


def test_each_address_can_have_a_description_of_its_own(cli):
    values = np.arange(6)
    Path("a.bin").write_bytes(b"head" + values.astype("f2").tobytes())
    Path("b.bin").write_bytes(values.astype("i1").tobytes() + b"end")
    own = ("--raw-dtype=1=f16", "--raw-offset=1=4", "--raw-dtype=2=int8_t", "--raw-length=2=6")
    words = ("diff", "a.bin", "b.bin", "--any-dtype", "--raw-shape=2,3", *own)
    cli(*words)
    cli(*words, "--raw-shape=2=3,2", code=1)
    Path("b.bin").write_bytes(bytes(9))
    suggested = cli(*words, code=1).out
    assert "--raw-offset 4" in " ".join(suggested.split())
    assert "b.bin" in cli.fails("diff", "a.bin", "b.bin", "--raw-shape=6", *own[:2])


@pytest.mark.parametrize(("word", "dtype"), [("float", "float64"), ("int", "int64"), ("long", "int64")])
def test_names_that_c_and_numpy_disagree_on_are_refused_for_raw_bytes(cli, word, dtype):
    np.arange(2, dtype=dtype).tofile("x.bin")
    np.save("x.npy", np.arange(2))
    assert f"is {dtype} in NumPy, but in C" in cli.fails(
        "inspect", "x.bin", "--raw-dtype", word, "--raw-shape", "-1"
    )
    assert not cli("copy", "x.npy", "y.npy", "--dtype", word).err
