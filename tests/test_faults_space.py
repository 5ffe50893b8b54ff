"""A full disk, in the destination and in scratch space, and the limits that are refused at once."""

import os
import shutil
import struct
import subprocess
import zipfile
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.destinations import CHANGES, CONTAINERS, NEW, Change, load, tree
from tests.forked import forked, limit, memory_cap, redirect, small_disk

pytestmark = pytest.mark.slow

NO_ROOM = ("No space left", "free", "too large")


@cache
def can_mount():
    probe = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "."]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


@pytest.fixture(params=["small disk", "file size limit"])
def room_for(request):
    """Gives the preparation that leaves so many bytes of room in a folder."""
    if request.param == "file size limit":
        return lambda folder, room: limit("FSIZE", room)
    if not can_mount():
        pytest.skip("this system allows no private mounts")
    return small_disk


def assert_no_room(message, place):
    assert any(cause in message for cause in NO_ROOM) and place in message, message
    assert "draft" not in message and ". " in message


@pytest.mark.parametrize("change", CHANGES, ids=str)
def test_a_full_destination(change, room_for):
    change.arrange()
    before = tree("disk")
    assert_no_room(forked(*change.words, given=[room_for("disk", 100 << 10)], code=2).err, change.path)
    assert tree("disk") == before


@pytest.mark.parametrize("change", [change for change in CHANGES if change.compressed], ids=str)
def test_a_disk_that_fills_at_the_last_moment(change, room_for):
    """The size of compressed data shows only as it is written."""
    change.arrange()
    forked(*change.words)
    sizes = [len(data) for data in tree("disk").values() if data]
    change.arrange()
    before = tree("disk")
    assert_no_room(
        forked(*change.words, given=[room_for("disk", max(sizes) - 5000)], code=2).err, change.path
    )
    assert tree("disk") == before
    forked(*change.words, given=[room_for("disk", 2 * sum(sizes))])
    assert load(change.path) == change.new


@pytest.mark.parametrize(
    "words",
    [
        ("sort", "t.npy", "--flat", "--memory", "128K", "-o", "out.h5"),
        ("sort", "t.npy", "--flat", "--memory", "128K", "--indices", "--top", "60000"),
        ("copy", "-", "out.npy"),
    ],
    ids=" ".join,
)
def test_full_scratch_space(words, room_for):
    np.save("t.npy", NEW)
    os.mkdir("disk")
    before = tree()
    given = [redirect(0, "t.npy"), room_for("disk", 100 << 10)]
    message = forked(*words, "--scratch", "disk", "--compression", "lzf", given=given, code=2).err
    assert_no_room(message, "--scratch")
    assert tree() == before


@pytest.mark.parametrize("suffix", ["npy", "h5", "safetensors"])
def test_in_place_needs_no_room_for_a_copy(suffix):
    if not can_mount():
        pytest.skip("this system allows no private mounts")
    change = Change(suffix, "add")
    change.arrange()
    forked(*change.words, "--in-place", given=[small_disk("disk", 16 << 10)])
    assert load(change.path) == change.new


def refusal(*words, given=()):
    """The message of a command that may use little memory, time and disk, and must change nothing."""
    before = set(Path().rglob("*"))
    caps = [memory_cap(80 << 20), limit("CPU", 10), limit("FSIZE", 2 << 20)]
    message = forked(*words, "--threads", 1, given=[*given, *caps], code=2).err
    assert set(Path().rglob("*")) == before
    return message


def npy_start(shape, descr="<f4"):
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode() + b"\n"
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def sparse_file(path, start, size):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(len(start) + size)


ONES = ",".join("1" * 33)


@pytest.mark.parametrize(
    "words",
    [
        ("print", "33.npy"),
        ("print", "33.npz:t"),
        ("print", "33.safetensors:t"),
        ("print", "32.npy[None]"),
        ("print", "t.bin", "--raw-dtype", "f32", "--raw-shape", ONES),
        ("create", "out.h5:t", "--shape", ONES),
        ("copy", "32.npy", "out.npy", "--reshape", ONES),
        ("concat", "32.npy", "32.npy", "--stack", "-o", "out.npy"),
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_33_axes(cli, words):
    np.save("32.npy", np.ones((1,) * 32, np.float32))
    np.save("33.npy", tensor := np.ones((1,) * 33, np.float32))
    np.savez("33.npz", t=tensor)
    tensor.tofile("t.bin")
    header = b'{"t": {"dtype": "F32", "shape": [%s], "data_offsets": [0, 4]}}' % ONES.encode()
    Path("33.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + tensor.tobytes())
    assert "limit of 32" in refusal(*words)
    assert cli.json("reduce", "32.npy")["values"] == 1


@pytest.mark.parametrize("length", [(1 << 20) + 1, 1 << 30])
@pytest.mark.parametrize("address", ["big.npy", "-", "big.npz:t"])
def test_a_huge_npy_header(address, length):
    start = b"\x93NUMPY\2\0" + struct.pack("<I", length)
    sparse_file("big.npy", start, length)
    with zipfile.ZipFile("big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.npy", start + bytes(2 << 20))
    assert "limit of 1 MiB" in refusal("print", address, given=[redirect(0, "big.npy")])


def test_an_endless_stream_of_something_else():
    assert "stdin: it is in no format" in refusal("print", "-", given=[redirect(0, "/dev/zero")])


def test_a_stream_larger_than_the_scratch_space():
    sparse_file("big.npy", npy_start((1 << 55,)), 4 << 20)
    assert "--scratch" in refusal("reduce", "-", given=[redirect(0, "big.npy")])


@pytest.mark.parametrize("length", [100_000_001, 1 << 30])
def test_a_huge_safetensors_header(length):
    sparse_file("big.safetensors", struct.pack("<Q", length) + b"{", length)
    assert "100 MB" in refusal("inspect", "big.safetensors")


def test_a_long_expression(cli):
    np.save("t.npy", [1])
    longest = "x" + "+1" * 2047 + " "
    assert cli.json("transform", "t.npy", "--expr", longest)["values"] == [2048]
    assert "limit of 4,096" in refusal("transform", "t.npy", "--expr", longest + "1")


@pytest.mark.parametrize("expression", ["9**9**9**9", "x**9**9", "(" * 2000 + "x" + ")" * 2000, "9" * 4000])
def test_a_short_expression_with_a_huge_meaning(expression):
    np.save("t.npy", [3])
    assert "out of memory" not in refusal("transform", "t.npy", "--expr", expression)


READERS = [
    ("print", "{}"),
    ("inspect", "{}", "--stats"),
    ("reduce", "{}"),
    ("sort", "{}", "--top", "1"),
    ("check", "{}"),
    ("diff", "{}", "{}"),
    ("copy", "{}[:5]", "out.npy"),
]


@pytest.mark.parametrize("words", READERS, ids=lambda words: words[0])
@pytest.mark.parametrize("path", ["big.h5", "big.zarr"])
def test_a_stored_chunk_beyond_the_budget(words, path):
    if path == "big.h5":
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("t", (1 << 28,), "f4", chunks=(1 << 28,), compression="gzip")
            dataset.id.write_direct_chunk((0,), b"never read")
    else:
        pytest.importorskip("zarr").create_array(path, name="t", shape=1 << 28, chunks=(1 << 28,), dtype="f4")
    message = refusal(*(word.format(f"{path}:t") for word in words), "--memory", "64M")
    assert path in message and "1 GiB" in message.replace("2 GiB", "1 GiB") and "--memory" in message


@pytest.mark.parametrize("words", [READERS[0], *READERS[-2:]], ids=lambda words: words[0])
def test_an_element_beyond_the_budget(words):
    sparse_file("big.npy", npy_start((1,), f"|S{1 << 30}"), 1 << 30)
    message = refusal(*(word.format("big.npy") for word in words), "--memory", "64M")
    assert "big.npy" in message and "--memory" in message


@pytest.mark.parametrize("suffix", ["npy", "bin", *CONTAINERS, "zarr"])
@pytest.mark.parametrize("shape", ["1e7,1e7", "1e15,1e15"])
def test_an_output_beyond_the_free_space(suffix, shape):
    path = f"out.{suffix}"
    message = refusal("create", path + ":t" * (suffix not in ("npy", "bin")), "--shape", shape, "--fill", 1)
    assert "free" in message and (path in message or "larger than any" in message)


@pytest.mark.parametrize("output", [("-o", "out.npy"), ()])
@pytest.mark.parametrize("command", ["sort", "scan"])
def test_a_small_file_that_stands_for_a_huge_result(command, output):
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("t", (10**7, 10**7), "f4", chunks=(100, 100))
    assert "free" in refusal(command, "huge.h5", *output)
