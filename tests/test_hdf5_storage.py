"""Every way of storing values reads as h5py reads it, and damage is an error."""

import os
import pickle
import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from tensorcli.core.regions import to_slices, whole
from tensorcli.formats.hdf5.read import sources
from tensorcli.formats.hdf5.types import codec
from tests.conftest import spawn
from tests.opening import open_container

SHAPE, CHUNKS = (5, 70, 150), (2, 64, 64)
REGIONS = [
    whole(SHAPE),
    (range(2, 4), range(64), range(64, 128)),
    (range(4, 5), range(64, 70), range(128, 150)),
    (range(1, 2), range(3, 9), range(5, 60, 7)),
    (range(0, 5, 3), range(1, 70, 2), range(0, 150, 149)),
    (range(4), range(64), range(64)),
]
FILTERS = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "gzip-shuffle-checksum": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "zstd": {**hdf5plugin.Zstd(), "shuffle": True},
}


def values_of(dtype, shape=SHAPE):
    return np.random.default_rng(0).integers(0, 120, shape).astype(dtype)


def assert_reads_as_h5py(path, regions=REGIONS):
    with h5py.File(path) as file:
        expected = file["x"][()]
    with closing(open_container(path)) as container:
        source = pickle.loads(pickle.dumps(container.find("x").open()))
        for region in regions:
            block = source.load(region)
            assert block.dtype.isnative
            np.testing.assert_array_equal(block, expected[to_slices(region)])


@pytest.fixture
def without_library(monkeypatch):
    monkeypatch.delattr(sources.DatasetSource, "_load_by_library")


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<i2", ">c8", "<c16", "S19"])
@pytest.mark.parametrize("filters", FILTERS)
def test_chunks_are_decoded_without_the_library(without_library, filters, dtype):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file.create_dataset("x", data=values_of(dtype), chunks=CHUNKS, **FILTERS[filters])
    assert_reads_as_h5py("a.h5")


@pytest.mark.parametrize(
    "maxshape", [None, (None, 70, 150), (5, None, 150), (5, 70, None), (None, None, 200)]
)
@pytest.mark.parametrize("chunks", [CHUNKS, (1, 3, 4)])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_partly_written_chunks_in_every_kind_of_index(cli, libver, chunks, maxshape):
    with h5py.File("a.h5", "w", libver=libver) as file:
        dataset = file.create_dataset(
            "x", SHAPE, "f4", chunks=chunks, maxshape=maxshape, fillvalue=7, shuffle=True
        )
        dataset[2:, 60:, 100:140] = values_of("f4", (3, 10, 40))
    assert_reads_as_h5py("a.h5")
    cli("copy", "a.h5:x", "b.h5:object")
    cli("copy", "a.h5:x[2:]", "b.h5:chunks")
    with h5py.File("a.h5") as old, h5py.File("b.h5") as new:
        assert np.array_equal(new["object"], old["x"])
        assert np.array_equal(new["chunks"], old["x"][2:])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (1, 2, 3)},
        {"chunks": CHUNKS, "compression": "lzf"},
        {"chunks": CHUNKS, "scaleoffset": 0},
        {"chunks": CHUNKS, **hdf5plugin.Bitshuffle()},
        {"external": [("raw", 8, h5py.h5f.UNLIMITED)]},
    ],
)
def test_other_storage(options):
    with h5py.File("a.h5", "w", userblock_size=1024) as file:
        file.create_dataset("x", data=values_of(">i4"), **options)
    assert_reads_as_h5py("a.h5")


def test_unallocated_data_behind_a_user_block_is_the_fill_value():
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file.create_dataset("x", SHAPE, "i4", fillvalue=-3)
    assert_reads_as_h5py("a.h5")


def test_filter_mask_and_a_checksum_before_the_shuffle(without_library):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk(CHUNKS)
    creation.set_fletcher32()
    creation.set_shuffle()
    creation.set_deflate(1)
    with h5py.File("a.h5", "w") as file:
        made = h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F64LE, h5py.h5s.create_simple(SHAPE), creation)
        h5py.Dataset(made)[()] = values_of("f8")
        made.write_direct_chunk((2, 0, 64), -values_of("f8", CHUNKS), filter_mask=0b111)
    assert_reads_as_h5py("a.h5")


@pytest.mark.parametrize("fill", [0, 255, None])
@pytest.mark.parametrize("size", [16385, 20000])
def test_checksums_of_odd_sizes_and_extreme_bytes(without_library, fill, size):
    with h5py.File("a.h5", "w") as file:
        data = values_of("u1", size) if fill is None else np.full(size, fill, "u1")
        file.create_dataset("x", data=data, chunks=(size,), fletcher32=True)
    assert_reads_as_h5py("a.h5", [(range(size),)])


def test_gzip_needs_no_libdeflate(cli, monkeypatch):
    monkeypatch.setattr(codec, "_is_installed", lambda package: False)
    monkeypatch.setitem(sys.modules, "deflate", None)
    np.save("a.npy", values_of("f4"))
    cli("copy", "a.npy", "a.h5:x", "--compression", "gzip")
    assert_reads_as_h5py("a.h5")
    cli("diff", "a.h5:x", "a.npy")


def test_a_few_reads_build_no_index(cli, monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (40_000, 4096), "f4", chunks=(1, 4096), compression="gzip")[0] = 5
    monkeypatch.delattr(sources, "ChunkIndex")
    assert "5" in cli("print", "a.h5:x").out


@pytest.mark.parametrize("chunk", [100, 10_000])
@pytest.mark.parametrize("filters", [FILTERS["gzip"], FILTERS["zstd"], {"fletcher32": True}])
def test_a_damaged_chunk_names_the_tensor(cli, filters, chunk):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=values_of("f4", 20_000), chunks=(chunk,), **filters)
        offset = dataset.id.get_chunk_info(1).byte_offset
    with open("a.h5", "r+b") as stream:
        stream.seek(offset)
        stream.write(b"\xff" * 12)
    assert "a.h5:x" in cli.fails("reduce", "a.h5:x")


def test_a_truncated_file_gives_both_sizes(cli):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file["x"] = np.arange(1000)
    size = os.path.getsize("a.h5")
    os.truncate("a.h5", 4000)
    assert f"a.h5 is truncated: it has 4000 bytes, and its header says {size}" in cli.fails("inspect", "a.h5")


def test_a_missing_filter_is_named_and_survives_a_copy(cli):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset(
            "x", (4,), "u1", chunks=(4,), compression=405, allow_unknown_filter=True
        )
        dataset.id.write_direct_chunk((0,), b"secret")
    assert "405" in cli.fails("print", "a.h5:x")
    cli("copy", "a.h5:x", "b.h5:y")
    with h5py.File("b.h5") as file:
        assert file["y"].id.read_direct_chunk((0,)) == (0, b"secret")


@pytest.fixture
def virtual():
    os.mkdir("data")
    layout = h5py.VirtualLayout((2, 3), "i4")
    for row in range(2):
        with h5py.File(f"data/part{row}.h5", "w") as file:
            file.create_dataset("x", data=np.arange(3) + 10 * row, **hdf5plugin.LZ4())
        layout[row] = h5py.VirtualSource(f"part{row}.h5", "x", (3,))
    with h5py.File("data/all.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)
    return "data/all.h5"


def test_a_virtual_dataset_becomes_a_real_one(virtual):
    # In a process of its own, where nothing has loaded the sources' filter.
    assert spawn("copy", virtual, "b.h5").wait() == 0
    with h5py.File("b.h5") as file:
        assert not file["x"].is_virtual
        assert (file["x"][()].tolist(), file["x"].fillvalue) == ([[0, 1, 2], [10, 11, 12]], -1)


def test_missing_virtual_sources_are_named(cli, virtual):
    with h5py.File("data/part1.h5", "w"):
        pass
    assert "part1.h5:x is missing" in cli.fails("reduce", virtual)
    os.remove("data/part0.h5")
    assert "part0.h5 is missing" in cli.fails("copy", virtual, "b.h5")


def test_a_gap_in_numbered_virtual_sources_does_not_shrink_the_tensor(cli):
    space = h5py.h5s.create_simple((6,), (h5py.h5s.UNLIMITED,))
    space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (2,), (2,))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(space, b"part%b.h5", b"x", h5py.h5s.create_simple((2,)))
    for number in range(3):
        with h5py.File(f"part{number}.h5", "w") as file:
            file["x"] = [number, number]
    with h5py.File("all.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I64LE, space, creation)
    assert cli.json("print", "all.h5")["values"] == [0, 0, 1, 1, 2, 2]
    os.remove("part1.h5")
    assert "part1.h5 is missing" in cli.fails("print", "all.h5")


def test_external_raw_files(cli):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(4), external=[("x.raw", 0, 32)])
    os.renames("a.h5", "data/a.h5")
    os.rename("x.raw", "data/x.raw")
    assert cli.json("print", "data/a.h5")["values"] == [0, 1, 2, 3]
    assert "lies elsewhere" in cli.fails("copy", "data/a.h5", "data/a.h5:x", "--add")
    os.truncate("data/x.raw", 20)
    assert "x.raw is truncated" in cli.fails("print", "data/a.h5")
    os.remove("data/x.raw")
    assert "x.raw, which is missing" in cli.fails("print", "data/a.h5")


def test_a_file_that_is_being_written_needs_no_lock(cli):
    script = "import h5py; f = h5py.File('a.h5', 'w'); f['x'] = [4]; f.flush(); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        assert "--no-lock" in cli.fails("print", "a.h5")
        assert cli.json("print", "a.h5", "--no-lock")["values"] == [4]
        writer.communicate(b"\n")


def test_more_files_than_descriptors():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=[1, 2], compression="gzip")
    for number in range(150):
        Path(f"part{number}.h5").write_bytes(Path("a.h5").read_bytes())
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))  # noqa: E731
    job = spawn("concat", "part*.h5:x", "-o", "all.npy", preexec_fn=limit)
    assert (job.communicate()[1], job.returncode) == (b"", 0)
    assert np.load("all.npy").tolist() == [1, 2] * 150
