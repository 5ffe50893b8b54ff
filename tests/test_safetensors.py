import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors import SafetensorError, deserialize, safe_open
from safetensors.numpy import load_file, save_file

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import whole
from tests.format_samples import (
    PADDED,
    PADDED_LAYOUT,
    assert_all_same,
    assert_same,
    every_kind,
    every_pattern,
    fetch,
    listing,
    mutations,
    save_padded,
)
from tests.opening import open_container

FILE = "x.safetensors"
INDEX = "model.safetensors.index.json"


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def raw_tensors(path):
    return {
        name: (t["dtype"], t["shape"], bytes(t["data"])) for name, t in deserialize(Path(path).read_bytes())
    }


def entry(start, stop, shape=None, dtype="U8"):
    return {
        "dtype": dtype,
        "shape": [stop - start] if shape is None else shape,
        "data_offsets": [start, stop],
    }


def assemble(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_every_type_is_read_and_written_aligned(small_blocks):
    arrays = {name: array for name, array in every_kind().items() if name != "complex128"}
    save_file(arrays, "in.safetensors", {"format": "pt", "größe": "ß"})
    small_blocks("copy", "in.safetensors", FILE)
    assert_all_same(load_file(FILE), arrays)
    assert metadata(FILE) == {"format": "pt", "größe": "ß"}
    for node in open_container(FILE).as_stored().tensors.values():
        assert node.offset % node.dtype.itemsize == 0
    assert_same(
        fetch(small_blocks, f"{FILE}:deep/er/tensor[1, ::-1, 2::3]"), arrays["deep/er/tensor"][1, ::-1, 2::3]
    )


@pytest.mark.parametrize(
    ("name", "code"), [("bfloat16", "BF16"), ("float8_e4m3fn", "F8_E4M3"), ("float8_e5m2", "F8_E5M2")]
)
def test_every_bit_pattern_of_a_narrow_float_survives(cli, name, code):
    patterns = every_pattern(name)
    patterns.tofile("x.bin")
    cli("copy", "x.bin", FILE, "--raw-dtype", name, "--raw-shape=-1")
    assert raw_tensors(FILE) == {"x": (code, [patterns.size], patterns.tobytes())}
    np.testing.assert_array_equal(fetch(cli, FILE, "--dtype", "f32"), patterns.astype(np.float32))


def test_other_tensors_do_not_pay_for_the_narrow_floats():
    Path(FILE).write_bytes(assemble({"a": entry(0, 2, [1], "BF16"), "b": entry(2, 3)}, b"123"))
    script = (
        f"import sys; from tensorcli.cli.app import main; main(['print', '{FILE}:b']); print(*sys.modules)"
    )
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "51" in words and "ml_dtypes" not in words


def test_types_that_cannot_be_read_are_listed_and_copied(cli):
    header = {"six": entry(0, 3, [4], "F6_E2M3"), "plain": entry(3, 4)}
    Path(FILE).write_bytes(assemble(header, b"1234"))
    tensors = listing(cli, FILE)
    assert [name for name, tensor in tensors.items() if "error" in tensor] == ["six"]
    assert "F6_E2M3" in cli.fails("print", f"{FILE}:six")
    cli("check", FILE, code=2)
    cli("copy", FILE, "copy.safetensors")
    assert raw_tensors("copy.safetensors") == raw_tensors(FILE)


def test_names_come_in_natural_order(cli):
    save_file({name: np.zeros(1) for name in ("l.10.w", "l.2.w", "emb")}, FILE)
    assert list(listing(cli, FILE)) == ["emb", "l.2.w", "l.10.w"]


def test_from_hdf5_it_is_little_endian_with_the_roots_text_attributes(cli):
    with h5py.File("x.h5", "w") as file:
        file.attrs.update(title="run", fixed=np.bytes_("abc"), steps=3)
        file["w"] = np.arange(3, dtype=">i4")
        file["w"].attrs["units"] = "m"
        file["wide"] = np.zeros(2, np.complex128)
    assert "complex128" in cli.fails("copy", "x.h5", FILE)
    notes = cli("copy", "x.h5", FILE, "--skip-unsupported").err
    assert "steps" in notes and "units" in notes and "title" not in notes
    assert metadata(FILE) == {"title": "run", "fixed": "abc"}
    assert_all_same(load_file(FILE), {"w": np.arange(3, dtype=np.int32)})
    assert "name" in cli.fails("copy", "x.h5:w", f"{FILE}:__metadata__")


def test_a_padded_quantized_tensor_keeps_its_layout_through_other_writes(cli):
    real = save_padded()
    save_file({"old": np.arange(3, dtype=np.uint8)}, FILE, {"format": "pt"})
    cli("copy", "padded.npy", f"{FILE}:q", *PADDED)
    cli("copy", f"{FILE}:q", f"{FILE}:twin")
    cli("copy", f"{FILE}:old", f"{FILE}:q", "--force", "--dtype", "f64")
    stored = metadata(FILE)
    assert json.loads(stored.pop("tensorcli.layout")) == {"version": 1, "tensors": {"twin": PADDED_LAYOUT}}
    assert stored == {"format": "pt"} == cli.json("inspect", FILE, "--attrs")["groups"][0]["attrs"]
    expected = {"old": np.arange(3, dtype=np.uint8), "q": np.arange(3.0), "twin": np.load("padded.npy")}
    assert_all_same(load_file(FILE), expected)
    assert cli.json("print", f"{FILE}:twin")["values"] == real.tolist()


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"version": 1, "tensors": {"x": {"scale": 2}}}, None),
        ({"version": 2, "tensors": {}}, "version 2"),
        ({"version": 1, "tensors": {"x": {"version": 3}}}, "version 3"),
        ({"version": 1, "tensors": {"x": 5}}, "damaged"),
        ({"version": 1}, "damaged"),
    ],
)
def test_stored_layouts_are_checked(cli, stored, cause):
    save_file({"x": np.arange(2)}, FILE, {"tensorcli.layout": json.dumps(stored)})
    if cause is None:
        assert cli.json("print", FILE)["values"] == [0, 2]
    else:
        assert cause in cli.fails("print", FILE)


@pytest.mark.parametrize("options", [(), ("--in-place",)])
def test_region_writes_change_nothing_else(small_blocks, options):
    arrays = {"a": np.arange(3, dtype=np.int8), "x": np.arange(60.0).reshape(6, 10)}
    save_file(arrays, FILE, {"format": "pt"})
    inode = os.stat(FILE).st_ino
    small_blocks("copy", f"{FILE}:x[:5, :6]", f"{FILE}:x[1:, 2:8]", "--add", *options)
    arrays["x"][1:, 2:8] += arrays["x"][:5, :6].copy()
    assert_all_same(load_file(FILE), arrays)
    assert (os.stat(FILE).st_ino == inode) == bool(options)
    # This one records a valid region, so the header grows and the data moves.
    np.save("corner.npy", np.ones((2, 3)))
    small_blocks("copy", "corner.npy", f"{FILE}:x", "--into", *options)
    arrays["x"][:2, :3] = 1
    assert_all_same(load_file(FILE), arrays)
    assert listing(small_blocks, FILE)["x"]["shape"] == [2, 3]
    assert metadata(FILE)["format"] == "pt"


LIES = {
    "needs 16 bytes": assemble({"x": entry(0, 4, [4], "F32")}, bytes(4)),
    "overlaps": assemble({"x": entry(0, 4), "y": entry(2, 6)}, bytes(6)),
    "hole of 2 bytes": assemble({"x": entry(2, 4)}, bytes(4)),
    "its tensors need 1099511": assemble({"x": entry(0, 1 << 40)}, bytes(4)),
    "its tensors end at": assemble({"x": entry(0, 4)}, bytes(5)),
    "data_offsets of 'x'": assemble({"x": entry(4, 0, [4])}, bytes(4)),
    "shape of 'x' is [-4]": assemble({"x": entry(0, 4, [-4])}, bytes(4)),
    "too large": assemble({"x": entry(0, 0, [1 << 62, 1 << 62, 0])}),
    "'x' comes twice": assemble(
        json.dumps({"x": entry(0, 1), "y": entry(1, 2)}).replace('y"', 'x"'), bytes(2)
    ),
    "other than strings": assemble({"__metadata__": {"steps": 3}}),
    "not JSON": assemble('{"x":' + "[" * 99_999),
    "limit of 100 MB": (100_000_001).to_bytes(8, "little") + b"{}",
    "its header needs 1008": (1000).to_bytes(8, "little") + b"{}",
    "it has 3 bytes": b"\x08\0\0",
}


@pytest.mark.parametrize("cause", LIES)
def test_a_header_that_lies_is_refused_with_the_cause(cli, cause):
    Path(FILE).write_bytes(LIES[cause])
    message = cli.fails("inspect", FILE)
    assert FILE in message and cause in message


def test_any_damage_gives_the_librarys_answer_or_a_clean_error():
    save_file({"a": np.arange(5), "b": np.ones((2, 3), np.float16)}, FILE, {"k": "v"})
    agreed = 0
    for data in mutations(Path(FILE).read_bytes(), 800):
        Path(FILE).write_bytes(data)
        try:
            expected = raw_tensors(FILE)
        except SafetensorError:
            expected = None
        try:
            nodes = open_container(FILE).as_stored().tensors.values()
            found = {
                n.key: (n.entry.code, list(n.shape), n.open().load(whole(n.shape)).tobytes()) for n in nodes
            }
        except TensorError:
            found = None
        assert found == expected
        agreed += found is not None
    assert agreed > 50


@pytest.fixture
def sharded():
    """As in a Hugging Face cache: the index is a symlink, with nothing beside its target."""
    arrays = {"l.10": np.arange(3), "l.2": np.ones((2, 2), np.float32), "head": np.array([True])}
    homes = {"l.10": "one.safetensors", "l.2": "two.safetensors", "head": "one.safetensors"}
    for shard in set(homes.values()):
        save_file({name: arrays[name] for name in arrays if homes[name] == shard}, shard, {"format": "pt"})
    os.mkdir("blobs")
    Path("blobs/1f").write_text(json.dumps({"metadata": {"total_size": 41}, "weight_map": homes}))
    os.symlink("blobs/1f", INDEX)
    return arrays


def test_an_index_opens_as_one_file_and_is_no_destination(cli, sharded):
    assert list(listing(cli, INDEX)) == ["head", "l.2", "l.10"]
    cli("copy", INDEX, FILE)
    assert_all_same(load_file(FILE), sharded)
    assert metadata(FILE) == {"format": "pt"}
    assert "index" in cli.fails("copy", f"{FILE}:head", f"{INDEX}:new").replace(INDEX, "")
    assert "index" in cli.fails("copy", f"{FILE}:head", f"{INDEX}:head[:]").replace(INDEX, "")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: os.remove("two.safetensors"), "two.safetensors is missing"),
        (lambda: os.truncate("two.safetensors", 20), "two.safetensors: it is truncated"),
        (lambda: save_file({"z": np.ones(1)}, "two.safetensors"), "'l.2' in the shard two.safetensors"),
        (lambda: Path(INDEX).write_text('{"weight_map": {"head": "../a"}}'), "outside its folder"),
        (lambda: Path(INDEX).write_text('{"weight_map": []}'), "no weight_map"),
        (lambda: Path(INDEX).write_text('{"weight_map": {'), "not JSON"),
    ],
)
def test_a_broken_checkpoint_is_refused_at_once(cli, sharded, damage, cause):
    damage()
    assert cause in cli.fails("print", f"{INDEX}:head")
