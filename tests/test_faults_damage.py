"""Truncated files, and chunks that will not decode, in every command."""

import io
import os
import zipfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.destinations import save

TENSOR = np.random.default_rng(0).integers(0, 9, (40, 50)).astype(np.float32)
DECODERS = [
    ("inspect", "{}", "--stats"),
    ("inspect", "{}", "--histogram"),
    ("print", "{}", "--all"),
    ("print", "{}", "--format", "csv"),
    ("print", "{}", "--heatmap"),
    ("print", "{}", "--json"),
    ("copy", "{}", "out.npy"),
    ("copy", "{}", "-"),
    ("copy", "{}", "out.h5:t", "--dtype", "f64"),
    ("copy", "{}", "out.safetensors:t"),
    ("copy", "{}", "good.npy", "--add"),
    ("concat", "good.npy", "{}", "-o", "out.npy"),
    ("reduce", "{}"),
    ("reduce", "{}", "--op", "max", "--axis", "0", "-o", "out.zarr"),
    ("sort", "{}", "--flat", "-o", "out.npz"),
    ("sort", "good.npy", "--by", "{}", "-o", "out.npy"),
    ("scan", "{}", "-o", "out.npy"),
    ("transform", "good.npy", "{}", "--expr", "x + y", "-o", "out.npy"),
    ("diff", "good.npy", "{}"),
    ("diff", "{}", "{}"),
    ("check", "{}"),
]


def assert_all_refuse(cli, address, commands, cause=""):
    np.save("good.npy", TENSOR)
    for words in commands:
        message = cli.fails(*(word.format(address) for word in words))
        assert address.partition(":")[0] in message and cause in message, (words, message)
        assert not [name for name in os.listdir() if "out." in name]


def flip(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset : offset + 4] = bytes(byte ^ 0xFF for byte in data[offset : offset + 4])
    Path(path).write_bytes(data)


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9999])
@pytest.mark.parametrize("suffix", ["npy", "h5", "npz", "safetensors"])
def test_a_truncated_file(cli, suffix, kept):
    path = f"bad.{suffix}"
    save(path, {"t": TENSOR})
    os.truncate(path, int(os.path.getsize(path) * kept))
    address = path + ":t" * (suffix != "npy")
    as_destination = [("copy", "good.npy", "{}", "--add")] + [("copy", "good.npy", "{}2")] * (suffix != "npy")
    assert_all_refuse(cli, address, [("inspect", "{}"), *DECODERS, *as_destination], "truncated")


@pytest.mark.parametrize("kept", [0, 5, 60, -1])
def test_a_short_stream(cli, kept):
    np.save(stream := io.BytesIO(), TENSOR)
    np.save("good.npy", TENSOR)
    for words in DECODERS:
        message = cli.fails(*(word.format("-") for word in words), stdin=stream.getvalue()[:kept])
        assert "stdin" in message and ("truncated" if kept else "empty") in message, words


@pytest.mark.parametrize(
    ("filters", "place"),
    [
        ({"compression": "gzip"}, 0),
        ({"compression": "gzip", "shuffle": True}, 0.5),
        ({"compression": "gzip"}, 1),
        ({"fletcher32": True}, 0.5),
        ({"compression": "gzip", "fletcher32": True}, 1),
        ({"compression": "lzf"}, 0),
        (hdf5plugin.Zstd(), 0),
        (hdf5plugin.Blosc(), 0),
    ],
    ids=["gzip", "shuffled", "gzip's checksum", "fletcher32", "gzip and fletcher32", "lzf", "zstd", "blosc"],
)
def test_a_bad_hdf5_chunk(cli, filters, place):
    with h5py.File("bad.h5", "w") as file:
        chunk = file.create_dataset("t", data=TENSOR, chunks=(10, 50), **filters).id.get_chunk_info(2)
    flip("bad.h5", chunk.byte_offset + int(place * (chunk.size - 4)))
    assert_all_refuse(cli, "bad.h5:t", [*DECODERS, ("copy", "good.npy", "{}", "--add")])
    assert cli.json("print", "bad.h5:t[:20]")["values"] == TENSOR[:20].tolist()


@pytest.mark.parametrize("compressed", [False, True], ids=["stored", "deflated"])
def test_a_bad_npz_member(cli, compressed):
    save("bad.npz", {"t": TENSOR}, compressed=compressed)
    with zipfile.ZipFile("bad.npz") as archive:
        size = archive.getinfo("t.npy").compress_size
    flip("bad.npz", size * 3 // 4)
    assert_all_refuse(cli, "bad.npz:t", [*DECODERS, ("copy", "good.npy", "{}", "--add")])


@pytest.mark.parametrize("damage", ["cut", "flipped", "checksum"])
def test_a_bad_zarr_chunk(cli, damage):
    zarr = pytest.importorskip("zarr")
    codecs = [zarr.codecs.Crc32cCodec()] if damage == "checksum" else "auto"
    zarr.create_array("bad.zarr", name="t", data=TENSOR, chunks=(10, 50), compressors=codecs)
    chunk = "bad.zarr/t/c/2/0"
    if damage == "cut":
        os.truncate(chunk, 20)
    else:
        flip(chunk, 0)
    assert_all_refuse(cli, "bad.zarr:t", DECODERS)
