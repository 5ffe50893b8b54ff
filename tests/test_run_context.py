"""A run context keeps to itself: it touches neither another one nor the program that made it."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from tensorcli.core.errors import TensorError
from tensorcli.core.interrupts import Interrupted
from tensorcli.core.notes import note
from tensorcli.engines.base import Pass
from tensorcli.formats.base import ReadOptions
from tensorcli.ops.commands.inspect import InspectOptions, inspect
from tensorcli.ops.context import RunContext, RunSettings
from tensorcli.ops.select.reading import InputOptions, ReadSettings


def stats(work, address):
    inspection = inspect(work, [address], InspectOptions(stats=True))
    assert not inspection.errors
    return inspection.entries[0].stats


def test_two_contexts_on_two_threads():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("t", data=np.arange(50_000), chunks=(5000,), compression="gzip")
        file["t"].attrs["scale_factor"] = 2.0
    both = threading.Barrier(2, timeout=60)

    def job(settings, decode, lock):
        notes, found = [], []
        with RunContext(settings, on_note=notes.append) as run:
            for _ in range(5):
                with run.workspace(
                    ReadSettings(InputOptions(stored=not decode)), ReadOptions(lock=lock)
                ) as work:
                    work.files.open("x.h5")
                    both.wait()
                    found.append(stats(work, "x.h5:t").max)
                    # One closes the file while the other still reads it.
                    if decode:
                        found.append(stats(work, "x.h5:t[::-1]").max)
            return set(found), len(set(notes)), run.engine.workers

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(job, RunSettings(threads=3, memory=1 << 20), True, True)
        second = pool.submit(job, RunSettings(threads=1), False, False)
    assert first.result() == ({99_998}, 0, 3)
    assert second.result() == ({49_999}, 0, 1)


def test_a_note_from_a_task_reaches_its_own_run():
    notes = []
    with RunContext(RunSettings(threads=2), on_note=notes.append) as run, run.workspace() as work:
        list(work.engine.map(lambda backend, text: note(text), "ab", Pass("noting", 0, 2, 0)))
    note("nobody listens")
    assert sorted(notes) == ["a", "b"]


def test_cancelling_one_leaves_the_other():
    np.save("x.npy", np.arange(5))
    with RunContext() as cancelled, RunContext() as other:
        cancelled.cancellation.cancel()
        with pytest.raises(Interrupted), cancelled.workspace() as work:
            stats(work, "x.npy")
        with other.workspace() as work:
            assert stats(work, "x.npy").max == 4


def save_h5(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("t", data=values, compression="gzip")


SAVERS = {
    "x.npy": np.save,
    "x.npz": lambda path, values: np.savez_compressed(path, t=values),
    "x.h5": save_h5,
    "x.safetensors": lambda path, values: pytest.importorskip("safetensors.numpy").save_file(
        {"t": values}, path
    ),
}


@pytest.mark.parametrize("path", SAVERS)
def test_a_file_that_is_saved_again_is_read_afresh(path):
    with RunContext() as run:
        for values in (np.arange(4), np.arange(4) + 1, np.arange(12.0).reshape(3, 4)):
            SAVERS[path](path, values)
            # Not even the time of the file gives the change away.
            os.utime(path, (1, 1))
            with run.workspace() as work:
                source = work.one(path).values
                np.testing.assert_array_equal(source.read(tuple(map(range, source.shape))), values)


def test_a_file_that_changes_during_a_job_is_an_error():
    np.save("x.npy", np.arange(4))
    os.utime("x.npy", (1, 1))
    with RunContext() as run, run.workspace() as work:
        source = work.one("x.npy").values
        np.save("x.npy", np.arange(4) + 1)
        with pytest.raises(TensorError, match="changed while it was being read"):
            source.read((range(4),))


_HOST = """
import copy, logging, os, signal, warnings
import h5py, numpy as np, zarr

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    libraries = copy.deepcopy(zarr.config.config), np.geterr(), np.get_printoptions()
    return handlers, libraries, list(warnings.filters), dict(os.environ), logging.root.manager.disable

zarr.create_array("x.zarr", data=np.array([1e308, 1e308, np.nan]), chunks=(1,))
before = state()
from tensorcli.ops.commands.copy.new import copy as copy_tensors
from tensorcli.ops.commands.inspect import InspectOptions, inspect
from tensorcli.ops.context import RunContext
from tensorcli.ops.write.destination import WriteSettings
from tensorcli.ops.variables.rearranging import Rearranging
with RunContext() as run:
    for source, output in (("x.zarr", "y.h5"), ("y.h5", "z.npy"), ("z.npy", "w.zarr")):
        with run.workspace() as work:
            copy_tensors(work, source, output, Rearranging(), WriteSettings())
    with run.workspace() as work:
        print(inspect(work, ["w.zarr:z"], InspectOptions(stats=True)).entries[0].stats.nan)
assert state() == before
"""


def test_the_host_keeps_its_settings():
    pytest.importorskip("zarr")
    done = subprocess.run([sys.executable, "-c", _HOST], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1\n", "")
