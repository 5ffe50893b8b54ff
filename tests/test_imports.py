"""Start-up is half of a quick job, so each job may import only the slow modules that it needs."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
import rich.segment

SLOW = {
    *("h5py", "hdf5plugin", "zarr", "ml_dtypes", "deflate", "zstandard", "cupy", "dask", "distributed"),
    *("numpy", "numpy.random", "numpy.ma", "numpy.typing", "typer.main", "rich", "textual", "pydantic"),
    *("asyncio", "logging", "hashlib", "zipfile", "xml.etree.ElementTree"),
}
ALWAYS = {"numpy"}
# Older versions of Rich bring logging.
RICH = {"rich", "logging"} if hasattr(rich.segment, "getLogger") else {"rich"}


def slow_imports(line):
    command = [sys.executable, "-X", "importtime", "-m", "tensorcli", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return SLOW & {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}


@pytest.mark.parametrize(
    "line",
    [
        "inspect x.npy --json",
        "inspect x.npy --stats --json",
        "print x.npy --json",
        "print x.npy --format csv",
        "print x.npy --format plain",
        "copy x.npy y.npy --dtype f16",
        "concat x.npy x.npy -o y.npy",
        "reduce x.npy",
        "sort x.npy -o y.npy",
        "scan x.npy --format plain",
        "transform x.npy --expr 2*x -o y.npy",
        "diff x.npy x.npy --json",
        "check x.npy --json",
    ],
)
def test_a_plain_npy_job(line):
    np.save("x.npy", np.ones((2, 2), np.float32))
    assert slow_imports(line) == ALWAYS


@pytest.mark.parametrize("line", ["inspect x.npy --stats", "print x.npy", "diff x.npy x.npy", "check x.npy"])
def test_a_report_for_people_adds_only_rich(line):
    np.save("x.npy", np.ones((2, 2), np.float32))
    assert slow_imports(line) == ALWAYS | RICH


def test_what_other_jobs_add():
    np.save("large.npy", np.ones(1 << 21, np.float32))
    with h5py.File("x.h5", "w") as file:
        file["t"] = np.ones(3)
    # The pool of threads brings logging.
    assert slow_imports("reduce large.npy --threads 2") == ALWAYS | {"logging"}
    assert slow_imports("print large.npy[:3] --color always") == ALWAYS | RICH
    assert slow_imports("reduce x.h5") - {"logging"} == ALWAYS | {"h5py"}
