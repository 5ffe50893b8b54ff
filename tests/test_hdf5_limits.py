"""HDF5 files that change, cannot be locked or written, or are far larger in shape than in content."""

import errno
import os
import tracemalloc
from contextlib import closing

import h5py
import numpy as np
import pytest

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import whole
from tensorcli.formats.hdf5 import paths
from tensorcli.formats.hdf5.read import input_file, sources
from tensorcli.formats.hdf5.write import writer
from tests.conftest import Cli, spawn
from tests.forked import forked, limit
from tests.opening import open_container

STORAGE = {
    "contiguous": {},
    "decoded here": {"compression": "gzip", "chunks": (5000,)},
    "decoded by the library": {"compression": "lzf"},
    "raw": {"external": [("data.raw", 0, 8000), ("more.raw", 4, 80_000)]},
    "raw strings": {"external": [("more.raw", 0, 80_000)], "dtype": "S4"},
}


def touch(path):
    os.utime(path, ns=(0, os.stat(path).st_mtime_ns + 10**9))


@pytest.mark.parametrize("address", ["data.h5:t", "front.h5:linked", "front.h5:virtual"])
@pytest.mark.parametrize("storage", STORAGE)
def test_a_file_that_changes_while_it_is_read(storage, address):
    options = {"dtype": "i4", **STORAGE[storage]}
    values = np.arange(10_000).astype(options["dtype"])
    with h5py.File("data.h5", "w") as file:
        if storage == "raw strings":
            # Such strings are converted, so they go through the library.
            options["dtype"] = h5py.Datatype(h5py.h5t.C_S1.copy())
            options["dtype"].id.set_size(5)
        file.create_dataset("t", values.shape, **options)[:] = values
    with h5py.File("front.h5", "w") as file:
        file["linked"], layout = (
            h5py.ExternalLink("data.h5", "t"),
            h5py.VirtualLayout(values.shape, values.dtype),
        )
        layout[:] = h5py.VirtualSource("data.h5", "t", values.shape)
        file.create_virtual_dataset("virtual", layout)
    path, name = address.split(":")
    with closing(open_container(path)) as container:
        source = container.find(name).open()
        assert source.load(whole(source.shape)).tolist() == values.tolist()
        touch(changed := "more.raw" if "raw" in storage else "data.h5")
        with pytest.raises(TensorError, match=f"{changed} changed while it was being read"):
            source.load(whole(source.shape))


def test_a_file_that_changes_while_the_library_copies_it(cli, monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file["t"] = [1, 2]
    copy = writer.h5o.copy
    monkeypatch.setattr(writer.h5o, "copy", lambda *arguments: touch("a.h5") or copy(*arguments))
    assert "a.h5 changed while it was being read" in cli.fails("copy", "a.h5:t", "b.h5:t")


def test_forced_locking_does_not_block_the_writer_itself(monkeypatch):
    with h5py.File("b.h5", "w") as file:
        file["t"] = [5]
    with h5py.File("a.h5", "w") as file:
        file["t"], file["linked"] = [1], h5py.ExternalLink("b.h5", "t")
    # The library reads this as it starts.
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "TRUE")
    job = spawn("concat", "a.h5:t", "a.h5:linked", "-o", "a.h5:both")
    assert (job.communicate()[1], job.returncode) == (b"", 0)
    with h5py.File("a.h5") as file:
        assert file["both"][()].tolist() == [1, 5]


@pytest.mark.parametrize("number", [errno.ENOLCK, 524])
def test_a_file_system_without_locks_says_what_to_do(cli, monkeypatch, number):
    h5py.File("a.h5", "w").close()

    def refuse(*arguments):
        raise OSError(number, f"Unable to synchronously open file (unable to lock file, errno = {number})")

    monkeypatch.setattr(input_file.h5f, "open", refuse)
    assert "HDF5_USE_FILE_LOCKING=FALSE" in cli.fails("inspect", "a.h5")


@pytest.mark.parametrize("options", [[], ["--compression", "gzip"], ["--chunks", "100"]])
def test_a_write_past_the_limit_on_file_size(options):
    np.save("a.npy", np.random.default_rng(0).random(300_000))
    message = forked("copy", "a.npy", "a.h5", *options, given=[limit("FSIZE", 100_000)], code=2).err
    assert "ulimit -f" in message and "Free some space" not in message
    assert os.listdir() == ["a.npy"]


@pytest.mark.parametrize("kind", ["strings", "sequences"])
def test_long_elements_keep_to_the_budget(kind):
    with h5py.File("a.h5", "w") as file:
        if kind == "strings":
            file["t"] = ["x" * 100_000] * 200
        else:
            dataset = file.create_dataset("t", (200,), h5py.vlen_dtype("u1"))
            for number in range(200):
                dataset[number] = np.zeros(100_000, "u1")
    cli = Cli("--memory", "16M", "--threads", "1")
    cli("diff", "a.h5:t[:1]", "a.h5:t[:1]")
    tracemalloc.start()
    try:
        cli("diff", "a.h5", "a.h5")
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_deep_groups_are_not_reached_from_the_root_each_time(cli, monkeypatch):
    with h5py.File("a.h5", "w") as file:
        group = file
        for depth in range(100):
            group = group.create_group("g")
            group["t"], group.attrs["depth"] = [depth], depth
    steps, open_object = [], paths.h5o.open
    monkeypatch.setattr(paths.h5o, "open", lambda *a: steps.append(a[1].count(b"/") + 1) or open_object(*a))
    cli("copy", "a.h5:g", "b.h5:h")
    assert sum(steps) < 30 * 100
    cli("diff", "a.h5:g", "b.h5:h", "--attrs")


@pytest.mark.parametrize("chunks", [None, (1000, 1000), (10, 10)])
def test_what_was_never_written_is_not_read(cli, monkeypatch, chunks):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("t", (10**6, 10**6), "i2", chunks=chunks, fillvalue=3)
        if chunks:
            dataset[123_456, 654_321] = 10
    reads, load = [], sources.DatasetSource.load
    monkeypatch.setattr(sources.DatasetSource, "load", lambda *a: reads.append(1) or load(*a))
    assert int(cli("reduce", "a.h5").out) == 3 * 10**12 + 7 * bool(chunks)
    assert int(cli("reduce", "a.h5:t[::-2]").out) == 3 * 10**12 // 2
    assert len(reads) < 200


OPS = "sum prod min max absmax mean var norm argmin argmax any all count-nonzero"


@pytest.mark.parametrize("op", OPS.split())
@pytest.mark.parametrize(("fill", "options"), [(-1, []), (np.nan, ["--skip-nan"]), (0.5, ["--axis", "0"])])
def test_unwritten_parts_reduce_as_if_they_were_stored(op, fill, options):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("t", (1101, 7), "f4", chunks=(2, 3), fillvalue=fill)
        dataset[700:703, 2:4] = [[2, -3], [0.25, 5], [1, 1]]
        np.save("a.npy", dataset[()])
    for name in ("h5", "npy"):
        memory = "64K" if name == "h5" else "1G"
        Cli("--memory", memory)("reduce", f"a.{name}", "--op", op, *options, "-o", f"{name}.npy")
    np.testing.assert_allclose(np.load("h5.npy"), np.load("npy.npy"), rtol=1e-12)


def test_a_pattern_does_not_pass_over_a_damaged_group(cli):
    with h5py.File("a.h5", "w") as file:
        file["good/w"], file["bad/w"] = [1.0], [np.nan]
        address = h5py.h5o.get_info(file["bad"].id).addr
    with open("a.h5", "r+b") as stream:
        stream.seek(address)
        stream.write(b"\xff" * 8)
    outcome = cli("check", "a.h5:*/w", code=None)
    assert outcome.code and "bad" in outcome.out + outcome.err
