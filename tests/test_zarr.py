import json
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.core.dtypes import EXTENSION_FLOATS, named
from tensorcli.core.errors import TensorError
from tensorcli.formats import table
from tests.conftest import spawn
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
    noise,
    save_padded,
)
from tests.opening import open_container

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
pytestmark = pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification")
both_versions = pytest.mark.parametrize("version", [2, 3])


def load(path):
    members = zarr.open_group(path, mode="r", zarr_format=3).members(max_depth=None)
    return {name: member[...] for name, member in members if isinstance(member, zarr.Array)}


def edit_metadata(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.mark.parametrize("compression", ["none", "gzip:1", "zstd", "lz4"])
def test_what_is_written_opens_in_zarr(small_blocks, compression):
    arrays = every_kind() | {
        "big_endian": noise(">i4"),
        "text": np.array(["a", "βγ"]),
        "bytes": np.array([b"ab", b"c"]),
        "times": np.array(["2020-01-01", "NaT"], "M8[s]"),
        "records": np.array([(1, 2.5)], [("a", "i1"), ("b", "f4")]),
    }
    np.savez("x.npz", **arrays)
    small_blocks("copy", "x.npz", "x.zarr", "--compression", compression, "--chunks", "2,3")
    assert_all_same(load("x.zarr"), arrays)
    storage = listing(small_blocks, "x.zarr")["deep/er/tensor"]["storage"]
    assert (storage["chunks"], storage["compression"] or "none") == ([1, 2, 3], compression)


@both_versions
def test_reads_what_zarr_wrote(cli, version):
    arrays = every_kind() | {"big_endian": noise(">i4")}
    root = zarr.create_group("x.zarr", zarr_format=version, attributes={"title": {"nested": [1, None]}})
    for name, array in arrays.items():
        options = {"chunks": (2,) * array.ndim, "config": {"write_empty_chunks": True}}
        root.create_array(name, data=array, attributes={"n": 1}, **options)
    cli("copy", "x.zarr", "x.npz")
    with np.load("x.npz") as copied:
        assert_all_same(copied, arrays)
    assert cli("copy", "x.zarr", "y.zarr").err == ""
    assert zarr.open("y.zarr").attrs.asdict() == {"title": {"nested": [1, None]}}
    assert zarr.open("y.zarr/int8").attrs.asdict() == {"n": 1}
    assert [name for name in listing(cli, "x.zarr") if name[0] == "i"] == ["int8", "int16", "int32", "int64"]


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc()},
        {
            "zarr_format": 2,
            "filters": numcodecs.Delta("i4"),
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        },
        {"shards": (4, 6)},
        {"filters": {"name": "transpose", "configuration": {"order": (1, 0)}}},
    ],
    ids=["fortran", "delta", "sharded", "transposed"],
)
def test_a_root_array_with_unwritten_chunks(small_blocks, options):
    array = zarr.create_array("x.zarr", shape=(9, 11), dtype="i4", chunks=(2, 3), fill_value=-7, **options)
    array[:5, :7] = np.arange(35).reshape(5, 7)
    assert_same(fetch(small_blocks, "x.zarr"), array[...])
    assert_same(fetch(small_blocks, "x.zarr/[7:0:-3, 1::4]"), array[...][7:0:-3, 1::4])
    assert listing(small_blocks, "x.zarr")["x"]["address"] == "x.zarr"
    source = pickle.loads(pickle.dumps(open_container("x.zarr").find("").open()))
    assert_same(source.load((range(1, 4), range(2, 9))), array[1:4, 2:9])


def test_threads_can_make_the_first_read_at_once():
    zarr.create_array("x.zarr", data=np.arange(8), chunks=(1,))
    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            source = open_container("x.zarr").find("").open()
            blocks = pool.map(source.load, [(range(at, at + 1),) for at in range(8)])
            assert_same(np.concatenate(list(blocks)), np.arange(8))


def test_a_store_that_is_removed_does_not_read_as_fill_values():
    zarr.create_array("x.zarr", data=np.arange(8))
    source = open_container("x.zarr").find("").open()
    os.rename("x.zarr", "y.zarr")
    with pytest.raises(TensorError, match="is gone"):
        source.load((range(8),))


def test_chunks_compression_and_dimension_names_follow_their_axes(cli):
    options = {"chunks": (2, 5), "compressors": zarr.codecs.GzipCodec(level=7), "dimension_names": ("y", "x")}
    zarr.create_array("x.zarr", data=noise("int16", (6, 20)), **options)
    cli("copy", "x.zarr", "y.zarr", "--transpose", "1,0")
    copy = zarr.open("y.zarr/x")
    assert (copy.chunks, copy.compressors[0].level, copy.metadata.dimension_names) == ((5, 2), 7, ("x", "y"))
    assert_same(copy[...], noise("int16", (6, 20)).T)
    cli("copy", "x.zarr", "z.zarr", "--chunks=-1,4", "--compression", "none")
    assert (zarr.open("z.zarr/x").chunks, zarr.open("z.zarr/x").compressors) == ((6, 4), ())
    assert "--chunks" in cli.fails("copy", "x.zarr", "w.zarr", "--chunks", "4")
    assert "lzf" in cli.fails("copy", "x.zarr", "w.zarr", "--compression", "lzf")


def test_strings_and_attributes_go_between_hdf5_and_zarr(cli):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("words", data=["a", "βγ", ""], chunks=(2,), compression="lzf")
        file.create_group("bare").attrs.update(grid=np.eye(2, dtype="f4"), name=np.bytes_("n"), wave=1j)
    notes = cli("copy", "x.h5", "x.zarr").err
    assert "wave" in notes and "zstd" in notes
    assert load("x.zarr")["words"].tolist() == ["a", "βγ", ""]
    assert zarr.open("x.zarr/bare").attrs.asdict() == {"grid": [[1, 0], [0, 1]], "name": "n"}
    cli("diff", "x.zarr:words", "x.h5:words")
    cli("copy", "x.zarr", "back.h5")
    with h5py.File("back.h5") as file:
        assert file["words"].asstr()[...].tolist() == ["a", "βγ", ""]


def test_byte_strings_are_read_as_hdf5s_are(cli):
    words = np.array([b"a", b"\xff"], object)
    zarr.create_array("x.zarr", shape=(2,), dtype=zarr.dtype.VariableLengthBytes())[:] = words
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=words, dtype=h5py.string_dtype("ascii"))
    cli("diff", "x.zarr", "x.h5:x")
    assert "UTF-8" in cli.fails("copy", "x.h5", "y.zarr")


def test_long_strings_make_blocks_small():
    zarr.create_array("x.zarr", shape=(4,), chunks=(2,), dtype=str)[:] = ["x" * 10_000] * 4
    assert open_container("x.zarr").find("").open().element_bytes >= 10_000


def test_a_padded_quantized_round_trip(cli):
    real = save_padded()
    cli("copy", "padded.npy", "x.zarr:q", *PADDED)
    cli("copy", "x.zarr", "y.zarr")
    assert zarr.open("y.zarr/q").attrs.asdict() == {"tensorcli.layout": PADDED_LAYOUT}
    assert_same(load("y.zarr")["q"], np.load("padded.npy"))
    assert cli.json("print", "y.zarr:q")["values"] == real.tolist()
    zarr.open("y.zarr/q").attrs["tensorcli.layout"] = {"version": 2}
    assert "version 2" in cli.fails("print", "y.zarr:q")


@pytest.mark.parametrize("name", EXTENSION_FLOATS)
def test_every_bit_pattern_of_a_narrow_float_survives(cli, name):
    patterns = every_pattern(name)
    patterns.tofile("x.bin")
    assert "bits" in cli("copy", "x.bin", "x.zarr", "--raw-dtype", name, "--raw-shape=-1").err
    assert_same(load("x.zarr")["x"], patterns.view(f"u{patterns.itemsize}"))
    tensor = listing(cli, "x.zarr", "--attrs")["x"]
    assert (tensor["dtype"], tensor["attrs"]) == (name, {})
    cli("copy", "x.zarr", "back.bin")
    assert Path("back.bin").read_bytes() == patterns.tobytes()


@pytest.mark.parametrize(("fill", "value"), [(1.5, 1.5), ("-Infinity", -np.inf), ("0x4000", 2)])
def test_reads_the_bfloat16_of_other_writers(cli, fill, value):
    array = zarr.create_array("x.zarr", shape=(3,), chunks=(2,), dtype="u2")
    array[:2] = np.array([0.5, -3], named("bfloat16")).view("u2")
    edit_metadata("x.zarr/zarr.json", data_type="bfloat16", fill_value=fill)
    assert fetch(cli, "x.zarr", "--dtype", "f32").tolist() == [0.5, -3, value]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compressors": None},
        {"shards": (4,)},
        {"compressors": zarr.codecs.BloscCodec()},
        {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    ],
)
def test_a_chunk_that_will_not_decode_names_the_store(cli, options):
    zarr.create_array("x.zarr", data=np.arange(1, 9), chunks=(2,), **options)
    chunk = next(Path("x.zarr").rglob("1"))
    os.truncate(chunk, chunk.stat().st_size - 3)
    message = cli.fails("copy", "x.zarr", "y.zarr")
    assert "x.zarr" in message and "will not decode" in message
    assert os.listdir() == ["x.zarr"]


def test_one_odd_array_does_not_hide_the_rest_and_no_pickle_runs(cli):
    root = zarr.create_group("x.zarr", zarr_format=2)
    for name in ("broken", "foreign", "good", "pickled"):
        root.create_array(name, data=np.arange(3), compressors=None)
    Path("x.zarr/broken/.zarray").write_text("{")
    edit_metadata("x.zarr/foreign/.zarray", compressor={"id": "homemade"})
    edit_metadata("x.zarr/pickled/.zarray", filters=[{"id": "pickle"}])
    Path("x.zarr/pickled/0").write_bytes(pickle.dumps(np.arange(3)))
    os.symlink(".", "x.zarr/loop")
    errors = {name: tensor.get("error") for name, tensor in listing(cli, "x.zarr").items()}
    assert list(errors) == ["broken", "foreign", "good", "pickled"] and errors["good"] is None
    assert "not JSON" in errors["broken"] and "homemade" in errors["foreign"]
    assert "never loads" in cli.fails("print", "x.zarr:pickled")


@pytest.mark.parametrize("name", ["../out", "a/zarr.json", "__a", "a\\b", "n" * 256])
def test_names_that_a_store_cannot_hold_are_refused(cli, name):
    np.savez("x.npz", **{name: 1, "fine": 2})
    assert "--skip-unsupported" in cli.fails("copy", "x.npz", "x.zarr")
    cli("copy", "x.npz", "x.zarr", "--skip-unsupported")
    assert load("x.zarr") == {"fine": 2}
    assert sorted(os.listdir()) == ["x.npz", "x.zarr"]


def test_a_tensor_cannot_be_a_group_too(cli):
    np.savez("x.npz", **{"a": 1, "a/b": 2})
    assert "both a tensor and a group" in cli.fails("copy", "x.npz", "x.zarr")


def test_only_new_stores_are_written(cli):
    cli("create", "x.zarr:a", "--shape", "3")
    Path("file.zarr").write_bytes(b"old")
    for destination in ("x.zarr:b", "x.zarr:a[:]", "file.zarr"):
        assert "only as a new store" in cli.fails("copy", "x.zarr:a", destination, "--force")
    assert "free" in cli.fails("create", "y.zarr:x", "--shape", "1000000,1000000,1000")


def test_a_signal_leaves_no_draft():
    with spawn(
        "create", "x.zarr:a", "--shape", "4000,4000", "--chunks", "16,16", "--threads", "4"
    ) as process:
        while process.poll() is None and not any(Path().glob(".*/a/c/1")):
            time.sleep(0.005)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert os.listdir() == []


def test_zarrs_warnings_stay_off_stderr():
    with pytest.warns(UserWarning):
        zarr.create_array(
            "x.zarr", data=np.arange(3), compressors={"name": "numcodecs.bz2", "configuration": {}}
        )
    assert spawn("reduce", "x.zarr").communicate() == (b"3\n", b"")


def test_without_the_extra_it_says_how_to_install_it(cli, monkeypatch):
    zarr.create_array("x.zarr", data=np.arange(3))
    np.save("x.npy", np.arange(3))
    for name in [name for name in sys.modules if name.startswith("tensorcli.formats.zarr")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "zarr", None)
    monkeypatch.setattr(table, "_module", table._module.__wrapped__)
    assert "[zarr]" in cli.fails("inspect", "x.zarr")
    assert "[zarr]" in cli.fails("copy", "x.npy", "y.zarr")


@both_versions
def test_any_damage_to_the_metadata_gives_a_result_or_a_clean_error(version):
    zarr.create_array("x.zarr", data=noise("int16"), chunks=(2, 2), zarr_format=version)
    path = Path("x.zarr", "zarr.json" if version == 3 else ".zarray")
    for data in mutations(path.read_bytes().replace(b" ", b""), 300):
        path.write_bytes(data)
        try:
            node = open_container("x.zarr").find("")
            node.storage()
            source = node.open()
            region = tuple(range(min(2, length)) for length in source.shape)
            assert source.load(region).shape == tuple(map(len, region))
        except TensorError:
            continue
