"""Inputs of many parts, of which one is cut short, unreadable or rewritten. Absent data is never a value."""

import ctypes
import io
import json
import os
import random
import re
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.errors import TensorError
from tests.conftest import Cli, spawn
from tests.destinations import tree
from tests.format_samples import listing
from tests.opening import open_container

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
safetensors = pytest.importorskip("safetensors.numpy")
TENSORS = dict(zip("abc", np.random.default_rng(0).integers(1, 99, (3, 8, 6)).astype("f4"), strict=True))


@contextmanager
def forbidden(path, mode=0):
    """Root heeds the mode too, by laying its capabilities down meanwhile. New threads inherit that."""
    header, held = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    is_root, libc, old = not os.geteuid(), ctypes.CDLL(None), os.stat(path).st_mode
    if is_root and sys.platform != "linux":
        pytest.skip("root reads everything")
    os.chmod(path, mode)
    if is_root:
        assert not libc.capget(header, held)
        assert not libc.capset(header, (ctypes.c_uint32 * 6)(0, held[1], held[2], 0, held[4], held[5]))
    try:
        yield
    finally:
        assert not is_root or not libc.capset(header, held)
        os.chmod(path, old)


def sharding(**options):
    codec = zarr.codecs.ShardingCodec(chunk_shape=(2, 3), **options)
    return {"serializer": codec, "compressors": None}


def make_store():
    root = zarr.create_group("in/x.zarr")
    root.create_array("a", data=TENSORS["a"], chunks=(4, 6))
    options = sharding(index_location="start")
    root.create_array("b", shape=(8, 6), dtype="f4", chunks=(4, 6), **options)[...] = TENSORS["b"]
    root.create_array("g/c", data=TENSORS["c"], chunks=(2, 3), shards=(4, 6))
    return "in/x.zarr", [f"in/x.zarr:{name}" for name in ("a", "b", "g/c")]


def make_old_store():
    root = zarr.create_group("in/x.zarr", zarr_format=2)
    for name, codec in zip("abc", (None, numcodecs.Blosc(), numcodecs.Zlib()), strict=True):
        root.create_array(name, data=TENSORS[name], chunks=(4, 6), compressors=codec)
    return "in/x.zarr", [f"in/x.zarr:{name}" for name in "abc"]


def make_checkpoint():
    for name, values in TENSORS.items():
        safetensors.save_file({name: values}, f"in/{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in TENSORS}}
    Path("in/model.safetensors.index.json").write_text(json.dumps(index))
    return "in", [f"in/model.safetensors.index.json:{name}" for name in "abc"]


def make_pattern():
    for name, values in TENSORS.items():
        os.makedirs(f"in/{name}/step")
        np.save(f"in/{name}/step/{name}.npy", values)
    return "in/*/step/*.npy", [f"in/**/{name}.npy" for name in "abc"]


def make_folder():
    os.mkdir("in/sub")
    np.save("in/a.npy", TENSORS["a"])
    np.savez_compressed("in/sub/b.npz", t=TENSORS["b"])
    safetensors.save_file({"t": TENSORS["c"]}, "in/sub/c.safetensors")
    return "in/", [f"in/:{name}" for name in ("a", "sub/b/t", "sub/c/t")]


ON_ALL = [
    "inspect {} --stats --json",
    "check {} --json",
    "diff {} good.npz --json",
    "transform {} good.npz --expr x-y --common --json",
    "reduce {} --op max --json",
    "copy {} out/old.npz --force",
    "copy {} out/new/",
    "concat {} {} -o out/new.safetensors",
]
ON_ONE = [
    "print {} --json",
    "print {}[5:7,1] --json",
    "reduce {} --json",
    "sort {} --json",
    "scan {} --json",
    "transform {} --expr x+1 -o out/old.npy --force",
    "copy {} out/old.npy --add",
]


def outcome_of(line):
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    np.save("out/old.npy", TENSORS["a"])
    np.savez("out/old.npz", old=[1])
    before = tree("out")
    outcome = Cli("--threads", "1")(*line.split(), code=None)
    assert outcome.code != 2 or tree("out") == before, line
    # A listing rightly gives no stored size where it cannot see every chunk.
    return outcome.code, re.sub(rb'"stored_bytes": \w+', b"", outcome.data), tree("out")


@contextmanager
def damaged(path, random_numbers):
    if path.is_dir() or random_numbers.random() < 0.25:
        with forbidden(path, random_numbers.choice([0, 0o111, 0o444]) if path.is_dir() else 0):
            yield
        return
    data = path.read_bytes()
    path.write_bytes(data[: random_numbers.choice([0, len(data) - 1, random_numbers.randrange(len(data))])])
    yield
    path.write_bytes(data)


@pytest.mark.parametrize("make", [make_store, make_old_store, make_checkpoint, make_pattern, make_folder])
def test_every_command_is_right_or_refuses(cli, make):
    os.mkdir("in")
    everything, singles = make()
    cli("copy", everything, "good.npz")
    assert [each.tolist() for each in np.load("good.npz").values()] == [t.tolist() for t in TENSORS.values()]
    on_all = [line.format(everything, everything) for line in ON_ALL]
    on_all += [f"check {everything}:**/? --json"] * (make is not make_pattern)
    on_one = [[line.format(single) for single in singles] for line in ON_ONE]
    right = {line: outcome_of(line) for line in on_all + [line for lines in on_one for line in lines]}
    assert not [line for line, (code, _, _) in right.items() if code]
    random_numbers, refusals = random.Random(make.__name__), 0
    parts = sorted(Path("in").rglob("*"))
    for part in random_numbers.choices(parts, k=int(os.environ.get("DAMAGE_ROUNDS", 6))):
        with damaged(part, random_numbers):
            for line in on_all + list(map(random_numbers.choice, on_one)):
                outcome = outcome_of(line)
                assert outcome[0] == 2 or outcome == right[line], f"{line}, after damage to {part}"
                refusals += outcome[0] == 2
    assert refusals


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_shard_cut_anywhere(location, has_checksum):
    codecs = [zarr.codecs.BytesCodec(), zarr.codecs.Crc32cCodec()][: 1 + has_checksum]
    values = np.arange(-3, 9, dtype="i2").clip(0).reshape(4, 3)
    options = sharding(index_location=location, index_codecs=codecs)
    zarr.create_array("x.zarr", shape=(4, 3), dtype="i2", chunks=(4, 3), **options)[...] = values
    assert np.array_equal(open_container("x.zarr").find("").open().load((range(4), range(3))), values)
    for size in reversed(range(os.path.getsize("x.zarr/c/0/0"))):
        os.truncate("x.zarr/c/0/0", size)
        source = open_container("x.zarr").find("").open()
        for rows in (range(4), range(2, 4)):
            with pytest.raises(TensorError, match="will not decode"):
                source.load((rows, range(3)))


def restate(path, **changes):
    document = json.loads(Path(path).read_text()) | changes
    Path(path).write_text(json.dumps({key: value for key, value in document.items() if value != "drop"}))


def test_chunks_that_are_not_where_the_metadata_says(cli):
    nested = {"chunks": (4, 3), "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    zarr.create_array("old.zarr", data=TENSORS["a"], zarr_format=2, **nested)
    restate("old.zarr/.zarray", dimension_separator="drop")
    assert cli.json("print", "old.zarr")["values"] == TENSORS["a"].tolist()
    restate("old.zarr/.zarray", dimension_separator=".")
    assert "dimension_separator" in cli.fails("reduce", "old.zarr")
    zarr.create_array("new.zarr", data=TENSORS["a"], **nested)
    restate("new.zarr/zarr.json", chunk_key_encoding={"name": "default"})
    assert "c/0/0" in cli.fails("reduce", "new.zarr")


def test_nodes_without_metadata_are_not_passed_over(cli):
    os.mkdir("in")
    make_store()
    os.remove("in/x.zarr/g/zarr.json")
    os.mkdir("in/x.zarr/notes")
    Path("in/x.zarr/notes/README").write_text("words")
    assert list(listing(cli, "in/x.zarr")) == ["a", "b", "g/c"]
    os.remove("in/x.zarr/a/zarr.json")
    for address in ("in/x.zarr", "in"):
        assert "has chunks, but no zarr.json" in cli.fails("copy", address, "out.npz")


@pytest.mark.parametrize(
    ("address", "part"),
    [
        ("in/*/step/*.npy", "in/b"),
        ("in/*/step/b.npy", "in/b"),
        ("in/**/a.npy", "in/c/step"),
        ("in", "in/c/step"),
        ("in/x.zarr", "in/x.zarr/g"),
        ("in/*.zarr", "in/x.zarr"),
    ],
)
def test_a_folder_that_cannot_be_read_is_named(cli, address, part):
    make_pattern()
    make_store()
    with forbidden(part):
        for words in (["check", address], ["copy", address, "out.npz"]):
            outcome = cli(*words, code=2)
            assert part in outcome.err + outcome.out and "Permission denied" in outcome.err + outcome.out


def test_a_closed_folder_is_not_blamed_on_a_file_that_it_lacks(cli):
    make_pattern()
    with forbidden("in/a"):
        assert "cannot read in/a: Permission denied" in cli("check", "in/", code=2).err


def test_a_pattern_does_not_pass_over_a_broken_link_or_go_round_a_cycle(cli):
    make_pattern()
    os.symlink("..", "in/a/up")
    os.symlink("nowhere", "in/latest")
    assert len(cli.json("check", "in/**/*.npy")["tensors"]) == 3
    os.symlink("nowhere", "in/a/step/lost.npy")
    assert "lost.npy is a symlink" in cli.fails("check", "in/**/*.npy")


def save(path, values):
    if path.endswith(".zarr"):
        zarr.create_array(path, data=values, chunks=(1 << 16,), compressors=None, overwrite=True)
        return
    if path.endswith(".safetensors"):
        data = safetensors.save({"t": values})
    else:
        (np.save if path.endswith(".npy") else np.savez)(stream := io.BytesIO(), values)
        data = stream.getvalue()
    Path(path).write_bytes(data)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".zarr"])
def test_an_input_that_is_rewritten_while_a_slow_reader_waits(suffix):
    save(path := f"x{suffix}", np.ones(1 << 20, "f4"))
    with spawn("copy", path, "-", "--memory", "1M", "--threads", "1") as command:
        command.stdout.read(1 << 16)
        save(path, np.full(1 << 20, 2, "f4"))
        data, message = command.communicate()
    assert command.returncode == 2 and path.encode() in message
    assert np.float32(2).tobytes() not in data


@pytest.mark.parametrize("change", ["written", "removed", "swapped"])
def test_a_store_that_changes_after_it_is_opened(change):
    array = zarr.create_array("x.zarr", data=np.arange(1, 9), chunks=(2,))
    zarr.create_array("y.zarr", data=-np.arange(1, 9), chunks=(2,))
    source = open_container("x.zarr").find("").open()
    # The times of files go by a clock that ticks a hundred times a second, at the least.
    time.sleep(0.02)
    if change == "swapped":
        os.rename("x.zarr", "old.zarr")
        os.rename("y.zarr", "x.zarr")
    else:
        array[6:] = 7 if change == "written" else array.fill_value
    with pytest.raises(TensorError, match="changed while"):
        source.load((range(8),))


def test_a_store_from_the_future_is_read(cli):
    zarr.create_array("x.zarr", data=np.arange(8), chunks=(1,))
    for path in Path("x.zarr").rglob("*"):
        os.utime(path, (time.time() + 3600,) * 2)
    assert cli("reduce", "x.zarr").out == "28\n"
