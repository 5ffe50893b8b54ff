"""The 8-bit floats, packed types and C's names, with ml_dtypes as the judge."""

import json
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest

from tensorcli.core.dtypes import EXTENSION_FLOATS, PACKED_TYPES, named
from tests.format_samples import every_pattern, fetch

EIGHT_BIT = [name for name in EXTENSION_FLOATS if name.startswith("float8")]
CODES = {"float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ", "float8_e8m0fnu": "F8_E8M0"}


def save_safetensors(path, **tensors):
    header, data = {}, b""
    for name, (code, shape, stored) in tensors.items():
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def result(cli, *words):
    cli(*words, "-o", "out.npy", "--force")
    return np.load("out.npy")


def test_every_8_bit_float_of_ml_dtypes_is_known():
    theirs = {name for name in dir(ml_dtypes) if name.startswith("float8")}
    assert {named(name).name for name in EIGHT_BIT} == theirs


@pytest.mark.parametrize("name", EIGHT_BIT)
def test_casts_round_to_the_nearest_and_saturate(cli, name):
    np.save("x.npy", every_pattern(name).view("u1"))
    wide = every_pattern(name).astype("f8")
    np.testing.assert_array_equal(fetch(cli, "x.npy", "--view", name, "--dtype", "f64"), wide)
    exact = np.unique(wide[np.isfinite(wide)])
    low, high = exact[:-1], exact[1:]
    for source in ("f4", "f8"):
        np.save("wide.npy", np.array([low, 0.6 * low + 0.4 * high, 0.4 * low + 0.6 * high, high], source))
        found = fetch(cli, "wide.npy", "--dtype", name).view(named(name)).astype("f8")
        np.testing.assert_array_equal(found, [low, low, high, high])
        ties = ((low + high) / 2).astype(source)
        np.save("wide.npy", ties)
        assert fetch(cli, "wide.npy", "--dtype", name).tobytes() == ties.astype(named(name)).tobytes()
    np.save("wide.npy", [-1e300, 1e300, np.nan])
    assert "--saturate" in cli.fails("copy", "wide.npy", "y.npy", "--dtype", name)
    found = fetch(cli, "wide.npy", "--dtype", name, "--saturate").view(named(name)).astype("f8")
    np.testing.assert_array_equal(found, [exact[0], exact[-1], np.nan])


def test_zero_does_not_fit_a_power_of_two(cli):
    np.save("x.npy", [1.0, 0.0])
    assert "0.0 at index [1] does not fit" in cli.fails("copy", "x.npy", "y.npy", "--dtype", "e8m0")


@pytest.mark.parametrize("name", EIGHT_BIT)
@pytest.mark.parametrize("descending", [False, True])
def test_every_pattern_sorts_beyond_memory(small_blocks, name, descending):
    values = np.random.default_rng(0).permutation(every_pattern(name))
    np.save("x.npy", values.view("u1"))
    found = result(small_blocks, "sort", "x.npy", "--view", name, *["--descending"] * descending)
    order = np.argsort(values.astype("f8") * (-1 if descending else 1), kind="stable")
    assert found.tobytes() == values[order].tobytes()


@pytest.mark.parametrize("name", EIGHT_BIT)
def test_neighbours_are_one_ulp_apart(cli, name):
    values = every_pattern(name)
    values = values[np.isfinite(values.astype("f8"))]
    ordered = values[np.unique(values.astype("f8"), return_index=True)[1]]
    np.save("x.npy", ordered.view("u1"))
    (found,) = cli.json("diff", "x.npy[1:]", "x.npy[:-1]", "--view", name, "--ulp", "1")["tensors"]
    assert found["max_ulp"] == 1


@pytest.mark.parametrize("name", EIGHT_BIT)
@pytest.mark.parametrize("suffix", ["h5", "zarr", "safetensors"])
def test_formats_that_name_the_type_give_it_back(cli, name, suffix):
    np.save("x.npy", every_pattern(name).view("u1"))
    words = ("copy", "x.npy", f"y.{suffix}:x", "--view", name)
    if suffix == "safetensors" and name not in (*CODES, "float8_e4m3fn", "float8_e5m2"):
        assert f"no type for {name}" in cli.fails(*words)
        return
    cli(*words)
    assert cli.json("inspect", f"y.{suffix}")["tensors"][0]["dtype"] == name
    assert fetch(cli, f"y.{suffix}:x").tobytes() == bytes(range(256))
    (checked,) = cli.json("check", f"y.{suffix}", code=1)["tensors"]
    assert checked["failures"][0]["count"] == (~np.isfinite(every_pattern(name).astype("f8"))).sum()


@pytest.mark.parametrize(("name", "code"), CODES.items())
def test_a_nan_is_found_in_safetensors_and_in_records_that_name_the_type(cli, name, code):
    data = np.array([2, np.nan]).astype(named(name)).tobytes()
    save_safetensors("x.safetensors", good=("F32", [1], bytes(4)), bad=(code, [2], data))
    records = np.frombuffer(data, [(name, "u1")])
    np.savez("x.npz", good=np.zeros(1, "f4"), bad=records)
    with h5py.File("x.h5", "w") as file:
        file.update(np.load("x.npz"))
    for path in ("x.safetensors", "x.npz", "x.h5"):
        tensors = {each["name"]: each for each in cli.json("check", path, code=1)["tensors"]}
        assert tensors["bad"]["failures"][0]["first_index"] == [1]
        assert fetch(cli, f"{path}:bad", "--field", name).tobytes() == data
        cli("copy", path, f"{path}.safetensors")
        cli("diff", f"{path}.safetensors", "x.safetensors")


def pack(patterns, bits):
    return np.packbits(np.unpackbits(patterns.reshape(-1, 1), 1, bits, "little"), bitorder="little").tobytes()


@pytest.mark.parametrize("kind", PACKED_TYPES)
def test_any_part_of_a_packed_tensor_is_read(cli, monkeypatch, kind):
    monkeypatch.setattr("tensorcli.storage.packed_array._GAP_VALUES", 3)
    monkeypatch.setattr("tensorcli.storage.packed_array._SPARSE_READ_VALUES", 20)
    (bits, reads_as), random = PACKED_TYPES[kind], np.random.default_rng(1)
    patterns = random.integers(0, 1 << bits, (3, 5, 7), np.uint8)
    values = patterns.view(getattr(ml_dtypes, kind)).astype(reads_as)
    Path("x.bin").write_bytes(b"h" + pack(patterns, bits))
    described = ("--raw-dtype", kind, "--raw-shape=-1,5,7", "--raw-offset", "1")
    for index in [":", "2, 4, 6", "1:, 1::2, 1:6", ":, :, ::3", "::-1, 3", ":, :, 5", "1:1"]:
        found = fetch(cli, f"x.bin[{index}]", *described)
        assert (
            found.dtype == reads_as
            and found.tobytes() == eval(f"values[{index}]", {"values": values}).tobytes()
        )
    (listed,) = cli.json("inspect", "x.bin", *described)["tensors"]
    assert listed["storage"]["encoding"] == kind
    assert f"{kind}, read as {reads_as}" in cli("inspect", "x.bin", *described).out
    assert f"--raw-dtype {kind}" in " ".join(
        cli("check", "x.bin", *described, "--max", "0", code=1).out.split()
    )


def test_the_low_half_of_a_byte_comes_first(cli):
    Path("x.bin").write_bytes(b"\xf1\x78")
    assert fetch(cli, "x.bin", "--raw-dtype", "int4", "--raw-shape=-1").tolist() == [1, -1, -8, 7]
    assert fetch(cli, "x.bin", "--raw-dtype", "uint4", "--raw-shape=3").tolist() == [1, 15, 8]
    assert fetch(cli, "x.bin", "--raw-dtype", "uint4", "--raw-shape=()", "--raw-length=1").tolist() == 1
    assert "needs 3" in cli.fails("print", "x.bin", "--raw-dtype", "int4", "--raw-shape=5")
    np.save("one.npy", np.int8(1))
    assert "only read" in cli.fails("copy", "one.npy", "x.bin[0]", "--raw-dtype", "int4", "--raw-shape=4")
    assert "int8" in cli.fails("copy", "one.npy", "y.npy", "--dtype", "int4")


def test_4_bit_floats_of_safetensors_compute_and_are_copied_as_they_are(cli):
    save_safetensors("x.safetensors", w=("F4", [2, 2], b"\x21\xf7"))
    assert fetch(cli, "x.safetensors:w").tolist() == [[0.5, 1], [6, -6]]
    cli("check", "x.safetensors", "--max", "4", code=1)
    for words, dtype in (
        ((), "float4_e2m1fn"),
        (("--dtype", "f32"), "float32"),
        (("--dtype", "bf16"), "bfloat16"),
    ):
        cli("copy", "x.safetensors", "y.safetensors", "--force", *words)
        assert cli.json("inspect", "y.safetensors")["tensors"][0]["dtype"] == dtype
        cli("diff", "x.safetensors", "y.safetensors", "--any-dtype")


@pytest.mark.parametrize(
    ("word", "name"),
    [
        *(
            ("int8_t", "int8"),
            ("std::uint64_t", "uint64"),
            ("unsigned char", "uint8"),
            ("_Float16", "float16"),
        ),
        *(("e4m3", "float8_e4m3fn"), ("F8_E8M0", "float8_e8m0fnu")),
        *(("ml_dtypes.float8_e4m3", "float8_e4m3_ieee"), ("torch.float8_e5m2fnuz", "float8_e5m2fnuz")),
    ],
)
def test_other_names(cli, word, name):
    cli("create", "x.h5:x", "--shape", "1", "--fill", "ones", "--dtype", word)
    assert cli.json("inspect", "x.h5")["tensors"][0]["dtype"] == name


def test_a_name_of_two_types_is_refused(cli):
    message = cli.fails("create", "x.h5:x", "--shape", "1", "--dtype", "float8_e4m3")
    assert "float8_e4m3fn" in message and "float8_e4m3_ieee" in message
