"""How many bytes and round trips a remote job takes. benchmarks/remote.py has the same at full size."""

import json
import os
import random
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorcli.core.disk import Scratch
from tensorcli.storage.locations import locate
from tensorcli.storage.network import Network
from tests import pytorch_files

pytest_plugins = ["tests.remote_rigs"]
MIB = 1 << 20


def tensors(count, size):
    return {f"t{number}": np.full((size // 1024, 256), number, np.float32) for number in range(count)}


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def save_zarr(path, arrays, **options):
    zarr = pytest.importorskip("zarr")
    group = zarr.open_group(path, mode="w")
    for name, array in arrays.items():
        group.create_array(name, data=array + 1, chunks=(128, 256), compressors=None, **options)


SAVERS = {
    "m.safetensors": lambda path, arrays: save_file(arrays, path),
    "m.pt": pytorch_files.save,
    "legacy.pt": lambda path, arrays: pytorch_files.save(path, arrays, legacy=True),
    "m.npz": lambda path, arrays: np.savez(path, **arrays),
    "m.h5": save_hdf5,
    "chunked.h5": lambda path, arrays: save_hdf5(path, arrays, chunks=(64, 256), shuffle=True),
}


@pytest.mark.parametrize("name", SAVERS)
def test_statistics_fetch_each_byte_once(cli, web, name):
    SAVERS[name](f"site/{name}", tensors(12, MIB // 2) | {"large": np.ones((9 << 10, 256), np.float32)})
    found = cli.json("inspect", f"{web.url}/{name}", "--stats", "--threads", "3")["tensors"]
    assert {each["name"]: each["stats"]["max"] for each in found} == {f"t{n}": n for n in range(12)} | {
        "large": 1
    }
    assert web.bytes_sent <= os.path.getsize(f"site/{name}")


@pytest.mark.parametrize("name", SAVERS)
def test_only_what_is_selected_is_fetched(cli, web, name):
    SAVERS[name](f"site/{name}", tensors(3, 6 * MIB))
    for address, needed in (("t1", 6 * MIB), ("t1[1024:4096]", 3 * MIB), ("t1[7:10]", 0)):
        web.forget()
        assert float(cli("reduce", f"{web.url}/{name}:{address}", "--op", "mean").out) == 1
        assert web.bytes_sent < needed + MIB // 2, address
    web.forget()
    cli("print", f"{web.url}/{name}:t1")
    assert web.bytes_sent < MIB // 2


@pytest.mark.parametrize("name", ["m.safetensors", "m.pt", "m.npz"])
def test_a_listing_takes_few_round_trips(cli, web, name):
    SAVERS[name](f"site/{name}", tensors(40, 128 << 10))
    web.quiet = 0.2
    assert len(cli.json("inspect", f"{web.url}/{name}")["tensors"]) == 40
    assert web.round_trips <= 4 and web.bytes_sent < MIB // 2


def test_the_names_of_an_hdf5_group_are_fetched_together(cli, web):
    with h5py.File("site/m.h5", "w") as file:
        file.update(tensors(120, 64 << 10))
    web.quiet = 0.1
    assert len(cli.json("inspect", f"{web.url}/m.h5")["tensors"]) == 120
    assert web.round_trips <= 12


def test_tensors_are_fetched_ahead_of_their_turn(cli, web):
    save_file(tensors(40, 128 << 10), "site/m.safetensors")
    web.quiet = 0.1
    cli("check", f"{web.url}/m.safetensors")
    assert web.round_trips < 10


def test_shards_are_opened_together(cli, web):
    homes = {name: f"{name}.safetensors" for name in tensors(20, 0)}
    for name, array in tensors(20, 1024).items():
        save_file({name: array}, f"site/{homes[name]}")
    Path("site/model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    web.quiet = 0.2
    assert len(cli.json("inspect", f"{web.url}/")["tensors"]) == 20
    assert web.round_trips <= 6


@pytest.mark.parametrize("shards", [None, (2048, 256), (6144, 256)])
def test_chunks_are_fetched_together_and_once(cli, web, shards):
    save_zarr("site/m.zarr", tensors(1, 8 * MIB), shards=shards)
    web.quiet = 0.1
    assert float(cli("reduce", f"{web.url}/m.zarr/t0[:6144]", "--op", "mean").out) == 1
    assert web.round_trips < 12 and web.bytes_sent < 6.1 * MIB
    web.forget()
    cli("print", f"{web.url}/m.zarr/t0[3000:3003]")
    assert web.bytes_sent < MIB // 4


def test_connections_are_kept_alive(cli, web):
    onnx = pytest.importorskip("onnx")
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in tensors(30, 64 << 10).items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], weights)), "site/m.onnx")
    cli("inspect", f"{web.url}/m.onnx")
    assert len(web.requests) > 20 and len({request.client_port for request in web.requests}) <= 3


@pytest.mark.parametrize("seed", range(4))
def test_any_reads_give_the_right_bytes_whatever_was_advised(web, seed):
    draw = random.Random(seed)
    Path("site/x").write_bytes(data := draw.randbytes(6 * MIB))

    def span():
        return range(
            start := draw.randrange(len(data)), min(len(data), start + int(2 ** draw.uniform(0, 21)))
        )

    network = Network(draw.choice([1 << 13, 8 * MIB, 1 << 30]), Scratch(None), lambda count: None)
    with closing(network), network.active():
        source = locate(f"{web.url}/x")
        for _ in range(25):
            advised = span()
            source.expect(advised.start, advised.stop)
            source.prefetch(span()[:5000] for _ in range(draw.choice([0, 3])))
            spans = [advised, span()] if draw.random() < 0.9 else [span()[:900] for _ in range(50)]
            buffers = [bytearray(len(each)) for each in spans]
            source.read_ranges(
                (each.start, memoryview(buffer)) for each, buffer in zip(spans, buffers, strict=True)
            )
            assert buffers == [data[each.start : each.stop] for each in spans]
