"""What tensorcli writes, as h5py reads it."""

import json
import os
import resource
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from tensorcli.formats.hdf5.write import slots
from tensorcli.formats.hdf5.write.attributes import write_value
from tests.conftest import snapshot, spawn

DATA = np.random.default_rng(0).integers(0, 50, (10, 70, 90)).astype("f4")


def make(path="a.h5", data=DATA, **options):
    with h5py.File(path, "a") as file:
        file.create_dataset("x", data=data, **options)


def read(path, name="x"):
    with h5py.File(path) as file:
        return file[name][()]


def storage(path, name="x"):
    with h5py.File(path) as file:
        creation = file[name].id.get_create_plist()
        return file[name].chunks, [creation.get_filter(at)[::2] for at in range(creation.get_nfilters())]


@pytest.mark.parametrize("chunks", [(), ("--chunks", "4,64,-1"), ("--chunks", "1,7,9")])
@pytest.mark.parametrize(
    ("codec", "code"), [("none", None), ("gzip:1", 1), ("zstd", 32015), ("lzf", 32000), ("lz4", 32004)]
)
def test_chunks_and_compression(cli, codec, code, chunks):
    np.save("a.npy", DATA.astype(">f4"))
    cli("copy", "a.npy", "b.h5:x", "--compression", codec, *chunks)
    assert read("b.h5").dtype == ">f4"
    assert np.array_equal(read("b.h5"), DATA)
    expected = {"4,64,-1": (4, 64, 90), "1,7,9": (1, 7, 9)}[chunks[1]] if chunks else code and DATA.shape
    stored_chunks, pipeline = storage("b.h5")
    assert (stored_chunks, [step[0] for step in pipeline]) == (expected, [code] if code else [])


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
@pytest.mark.parametrize("options", [(), ("--compression", "gzip")])
def test_empty_and_scalar(cli, shape, options):
    np.save("a.npy", np.full(shape, 5, "i2"))
    cli("copy", "a.npy", "a.h5:x", *options)
    cli("copy", "a.h5:x[...]", "b.h5")
    assert np.array_equal(read("b.h5"), np.load("a.npy"))


def test_chunks_of_another_rank(cli):
    make()
    assert "--chunks has 2 lengths" in cli.fails("copy", "a.h5", "b.h5", "--chunks", "7,9")
    with h5py.File("a.h5", "a") as file:
        file["row"] = np.arange(20)
    cli("copy", "a.h5", "b.h5", "--chunks", "7,9")
    assert (storage("b.h5")[0], storage("b.h5", "row")[0]) == ((1, 7, 9), (9,))


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip", "compression_opts": 2, "shuffle": True, "fletcher32": True},
        {"compression": "szip"},
        {"compression": "lzf"},
        hdf5plugin.Zstd(7),
        hdf5plugin.Bitshuffle(cname="zstd"),
        hdf5plugin.Blosc("zstd"),
        hdf5plugin.Blosc2(),
        hdf5plugin.BZip2(3),
    ],
)
def test_storage_carries_over(cli, options):
    make(chunks=(2, 64, 64), maxshape=(None, 70, 100), fillvalue=9, **options)
    cli("copy", "a.h5:x[1:, 3:]", "b.h5")
    assert np.array_equal(read("b.h5"), DATA[1:, 3:])
    assert storage("b.h5") == storage("a.h5")
    with h5py.File("b.h5") as file:
        assert (file["x"].maxshape, file["x"].fillvalue) == ((None, 67, 100), 9)


def test_chunks_follow_their_axes(cli):
    make(chunks=(2, 64, 32), compression="gzip", fillvalue=9)
    cli("copy", "a.h5:x[3, :10]", "b.h5", "--transpose", "1,0", "--dtype", "int16")
    with h5py.File("b.h5") as file:
        assert (file["x"].chunks, file["x"].compression, file["x"].fillvalue) == ((32, 10), "gzip", 9)
    assert np.array_equal(read("b.h5"), DATA[3, :10].T)


@pytest.mark.parametrize("options", [hdf5plugin.Zfp(rate=4), {"scaleoffset": 1}])
def test_a_lossy_filter_is_never_run_again(cli, options):
    make(data=DATA / 7, chunks=(4, 32, 32), **options)
    assert "gzip takes its place" in cli("copy", "a.h5:x[1:, 1:]", "b.h5").err
    assert np.array_equal(read("b.h5"), read("a.h5")[1:, 1:])
    cli("copy", "a.h5:x", "c.h5")
    assert storage("c.h5") == storage("a.h5")
    assert "could change values" in cli.fails("copy", "a.h5:x[0]", "a.h5:x[1]")


@pytest.mark.parametrize("options", [{"compression": "gzip", "shuffle": True}, hdf5plugin.Blosc(), {}])
def test_aligned_chunks_are_moved_as_they_are(cli, monkeypatch, options):
    make("a.h5", chunks=(2, 64, 64), **options)
    make("b.h5", -DATA[:5], chunks=(2, 64, 64), **options)
    monkeypatch.delattr(slots.DatasetSlot, "store")
    cli("concat", "a.h5:x[4:]", "b.h5:x", "-o", "c.h5")
    assert np.array_equal(read("c.h5"), np.concatenate([DATA[4:], -DATA[:5]]))


@pytest.mark.parametrize(
    ("first", "other"),
    [
        (9, {}),
        (10, {"shuffle": True}),
        (10, {"dtype": ">f4"}),
        (10, {"fillvalue": 3}),
        (10, {"chunks": (2, 64, 32)}),
    ],
)
def test_chunks_that_differ_are_encoded_again(cli, first, other):
    options = {"chunks": (2, 64, 64), "compression": "gzip", "dtype": "<f4"}
    make("a.h5", DATA[:first], **options)
    with h5py.File("b.h5", "w") as file:
        file.create_dataset("x", DATA.shape, **{**options, **other})[:4] = DATA[:4]
    cli("concat", "a.h5:x", "b.h5:x", "-o", "c.h5")
    assert np.array_equal(read("c.h5"), np.concatenate([read("a.h5"), read("b.h5")]))


@pytest.mark.parametrize("options", [("--compression", "gzip"), ("--dtype", "int16"), ()])
def test_unwritten_chunks_stay_unwritten(cli, options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (1 << 23,), "i1", chunks=(1024,), fillvalue=1)[5000:5002] = 7
    cli("copy", "a.h5:x[1024:]", "b.h5", *options)
    with h5py.File("b.h5") as file:
        assert file["x"].id.get_num_chunks() == 1
        assert file["x"][3975:3979].tolist() == [1, 7, 7, 1]


@pytest.mark.parametrize("in_place", [(), ("--in-place",)])
@pytest.mark.parametrize(
    "options",
    [
        {"data": DATA},
        {"shape": DATA.shape, "dtype": "f4", "fillvalue": 4},
        {"data": DATA, "chunks": (2, 35, 90), "compression": "gzip", "fletcher32": True},
        {"data": DATA, "chunks": (3, 64, 64), "compression": "lzf"},
    ],
)
def test_writing_into_a_tensor(cli, options, in_place):
    with h5py.File("a.h5", "w") as file:
        expected = file.create_dataset("x", **options)[()]
    expected[1:5, 30:50] += expected[2:6, 40:60].copy()
    cli("copy", "a.h5:x[2:6, 40:60]", "a.h5:x[1:5, 30:50]", "--add", *in_place)
    assert np.array_equal(read("a.h5"), expected)


@pytest.mark.parametrize("in_place", [(), ("--in-place",)])
@pytest.mark.parametrize("options", [{}, {"chunks": (1, 70, 90), "compression": "gzip"}])
def test_a_tensor_replaces_its_own_source(cli, options, in_place):
    make(**options)
    with h5py.File("a.h5", "a") as file:
        file["other"] = [1]
    cli("copy", "a.h5:x[::-1]", "a.h5:x", "--force", "--memory", "4M", *in_place)
    assert np.array_equal(read("a.h5"), DATA[::-1])
    assert read("a.h5", "other") == [1]


def test_a_failure_in_place_keeps_what_was_to_be_replaced(cli):
    make(data=np.array([1.0, np.nan]))
    cli("copy", "a.h5:x", "a.h5:x", "--force", "--in-place", "--dtype", "int8", code=2)
    assert read("a.h5")[0] == 1


def test_a_rewrite_loses_nothing(cli):
    with h5py.File("a.h5", "w", userblock_size=512, track_order=True, libver="v108") as file:
        file["kind"] = h5py.enum_dtype({"OFF": 0, "ON": 3}, "u1")
        file["kind"].attrs["about"] = "switches"
        file.create_dataset("z", data=[0, 3], dtype=file["kind"])
        group = file.create_group("m")
        file["a"] = h5py.Empty("f4")
        group.attrs.update(large=np.arange(20_000), empty=h5py.Empty("i2"), fixed=np.bytes_("ab"))
        group.attrs.create("state", 3, dtype=file["kind"])
        h5py.h5o.set_comment(group.id, b"a comment")
    with open("a.h5", "r+b") as stream:
        stream.write(b"a user block")
    cli("copy", "a.h5", "same.h5")
    assert Path("same.h5").read_bytes() == Path("a.h5").read_bytes()
    cli("copy", "a.h5", "b.h5", "--compression", "gzip")
    assert Path("b.h5").read_bytes()[:512] == Path("a.h5").read_bytes()[:512]
    with h5py.File("b.h5") as file:
        attrs = file["m"].attrs
        assert list(file) == ["kind", "z", "m", "a"]
        assert file["z"].id.get_type().committed() and attrs.get_id("state").get_type().committed()
        assert (file["z"].compression, file["a"].shape, file["kind"].attrs["about"]) == (
            "gzip",
            None,
            "switches",
        )
        assert (attrs["large"].sum(), attrs["empty"], attrs["fixed"]) == (
            199_990_000,
            h5py.Empty("i2"),
            b"ab",
        )
        assert file.id.get_comment(b"m") == b"a comment"


def test_the_layout_is_stored_and_replaced(cli):
    make()
    cli("copy", "a.h5", "b.h5", "--padding", "1")
    cli("copy", "b.h5", "c.h5", "--padding", "2")
    with h5py.File("c.h5") as file:
        assert json.loads(file["x"].attrs["tensorcli.layout"]) == {"version": 1, "padding": [2, 2, 2, 2]}


@pytest.mark.parametrize(
    ("value", "is_held"),
    [
        *[(value, True) for value in ("é", 3, 2**63, 0.5, True, [[1, 2.5]], ["a", "b"], [], b"ab")],
        *[
            (value, False)
            for value in ({"a": 1}, [1, "a"], [[1], [1, 2]], 2**70, [2**53 + 1, 0.5], "a\0", [None])
        ],
    ],
)
def test_attribute_values_from_other_formats(value, is_held):
    with h5py.File("a.h5", "w") as file:
        assert write_value(file["/"].id, "key", value) == is_held
        stored = file.attrs["key"]
    assert (np.asarray(stored).tolist() if is_held else json.loads(stored)) == value


def test_numpy_types_that_hdf5_lacks(cli):
    arrays = {
        "text": np.array(["é", "abc"]),
        "dates": np.array(["2020-01-02"], "M8[D]"),
        "record": np.array([(1, "x")], "i2,U2"),
    }
    np.savez("a.npz", **arrays)
    cli("copy", "a.npz", "a.h5")
    with h5py.File("a.h5") as file:
        assert file["text"].asstr()[()].tolist() == ["é", "abc"]
        assert (file["dates"][0], file["record"][0].tolist()) == (arrays["dates"][0], (1, b"x"))


@pytest.mark.parametrize("limit", [1000, 30_000])
@pytest.mark.parametrize("options", [(), ("--compression", "gzip"), ("--compression", "lzf")])
def test_a_full_disk(options, limit):
    np.save("a.npy", DATA)
    before = snapshot()
    cap = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))  # noqa: E731
    job = spawn(
        "copy", "a.npy", "b.h5", *options, preexec_fn=cap, env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    )
    message = job.communicate()[1].decode()
    assert (job.returncode, snapshot()) == (2, before)
    assert "b.h5" in message and "File too large" in message and "Traceback" not in message
