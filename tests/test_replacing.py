"""`--overwrite` in every format, and writing where the file system has no locks."""

import errno
import fcntl
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from tensorcli.core.errors import TensorError
from tensorcli.formats import table
from tensorcli.storage import transaction
from tensorcli.storage.transaction import Transaction
from tests.destinations import tree
from tests.forked import forked, listing_calls, signal_at_call
from tests.format_samples import listing

pytest.importorskip("zarr")
WRITTEN = [each for each in table.FORMATS if each.writer]
HOLDS_MANY = [each.suffixes[0] for each in WRITTEN if each.holds.names and each.reader]


@pytest.fixture(autouse=True)
def inputs(empty_folder):
    np.savez("old.npz", a=np.arange(3), b=np.arange(4))
    np.savez("new.npz", b=np.arange(5), large=[1000])


def shapes(cli, path):
    """Without the dimensions that netCDF needs for each axis."""
    return {name: tensor["shape"] for name, tensor in listing(cli, path).items() if "_dim" not in name}


@pytest.mark.parametrize("suffix", HOLDS_MANY)
def test_only_what_is_written_remains(cli, suffix):
    cli("copy", "old.npz", path := f"x{suffix}")
    cli("copy", "new.npz", path, "--overwrite")
    assert shapes(cli, path) == {"b": [5], "large": [1]}
    cli("copy", f"{path}:b[1:]", path, "--overwrite")
    assert cli.json("print", path)["values"] == [1, 2, 3, 4]
    assert not [name for name in os.listdir() if name.startswith(".") or "replaced" in name]


@pytest.mark.parametrize("suffix", [each.suffixes[0] for each in WRITTEN if each.holds.names or each.reader])
def test_a_failure_leaves_all_of_the_old(cli, suffix):
    cli("copy", "old.npz:a", path := f"x{suffix}")
    before = tree()
    assert "int8" in cli.fails("copy", "new.npz:large", path, "--overwrite", "--dtype", "int8")
    assert tree() == before


@pytest.mark.parametrize(("path", "foreign"), [("x.zarr", "x.zarr/notes/a.txt"), ("x/", "x/g/main.py")])
def test_a_folder_with_other_things_in_it_is_not_replaced(cli, path, foreign):
    cli("copy", "old.npz", path)
    os.mkdir(os.path.dirname(foreign))
    Path(foreign).write_text("mine")
    assert foreign in cli.fails("copy", "new.npz", path, "--overwrite")


def refuse_one_rename(monkeypatch, moment):
    replace, calls = os.replace, iter(range(99))

    def failing(old, new):
        if next(calls) == moment:
            raise OSError(errno.EIO, os.strerror(errno.EIO), old)
        replace(old, new)

    monkeypatch.setattr(os, "replace", failing)


@pytest.mark.parametrize("moment", [0, 1, 2, None])
def test_a_store_is_replaced_where_folders_cannot_be_exchanged(cli, monkeypatch, moment):
    cli("copy", "old.npz", "x.zarr")
    monkeypatch.setattr(transaction, "_exchanged_in_one_step", lambda *paths: False)
    refuse_one_rename(monkeypatch, moment)
    cli("copy", "new.npz", "x.zarr", "--overwrite", code=0 if moment is None else 2)
    assert shapes(cli, "x.zarr") == shapes(cli, "new.npz" if moment is None else "old.npz")
    assert sorted(os.listdir()) == ["new.npz", "old.npz", "x.zarr"]


@pytest.mark.parametrize("moment", range(3))
def test_a_checkpoint_is_never_left_with_shards_of_two_writes(cli, monkeypatch, moment):
    for stem, value in (("zeros", 0), ("ones", 1)):
        np.savez(stem, a=np.full(100, value), b=np.full(100, value))
    cli("copy", "zeros.npz", path := "m/model.safetensors.index.json", "--shard-size", "1K")
    refuse_one_rename(monkeypatch, moment)
    cli.fails("copy", "ones.npz", path, "--shard-size", "1K", "--overwrite")


@pytest.fixture(params=[errno.ENOLCK, 524])
def no_locks(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)


@pytest.mark.parametrize("path", ["x.h5", "x.zarr", "sub/x/"])
def test_without_locks_it_writes_when_told_to(cli, monkeypatch, no_locks, path):
    assert "--no-lock" in cli.fails("copy", "old.npz", path)
    assert sorted(os.listdir()) == ["new.npz", "old.npz"]
    cli("copy", "old.npz", path, "--no-lock")
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    cli("copy", "new.npz", path, "--overwrite")
    cli("diff", "new.npz", path)


def test_without_locks_a_report_is_written(cli, no_locks):
    cli("check", "old.npz", "--junit", "report.xml")
    assert "testcase" in Path("report.xml").read_text()


def test_without_locks_two_writers_do_not_share_a_draft(no_locks):
    changes = [Transaction("x.bin", in_place=False, lock_timeout=0, needs_lock=False) for _ in range(2)]
    for change, text in zip(changes, ("first", "second"), strict=True):
        change.lock()
        Path(change.fresh()).write_text(text)
    changes[0].commit()
    with pytest.raises(TensorError, match="meanwhile"):
        changes[1].commit()
    for change in changes:
        change.close()
    assert Path("x.bin").read_text() == "first"
    assert sorted(os.listdir()) == ["new.npz", "old.npz", "x.bin"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges folders in one step")
def test_a_kill_at_any_moment_leaves_the_old_folder_or_the_new(cli):
    words = ("copy", "new.npz", "x/", "--overwrite", "--threads", "1")
    cli("copy", "old.npz", "x/")
    old = tree("x")
    calls = forked(*words, given=[listing_calls()]).out.split()
    new, left = tree("x"), []
    for moment in range(calls.index("mkdir"), len(calls), 3):
        cli("copy", "old.npz", "x/", "--overwrite")
        assert sorted(os.listdir()) == ["new.npz", "old.npz", "x"]
        forked(*words, given=[signal_at_call(signal.SIGKILL, moment)], code=None)
        left.append(tree("x"))
    assert all(each in (old, new) for each in left) and old in left and new in left
