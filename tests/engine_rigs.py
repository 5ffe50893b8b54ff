"""What the engine tests run on: a real Dask cluster on loopback, and the stand-in for CuPy.

It is both a plugin and imported, so pytest is told not to try rewriting it: PYTEST_DONT_REWRITE
"""

import json
import os
import subprocess
import sys
import time

import pytest

from tensorcli.core.disk import Scratch
from tensorcli.core.resources import Resources
from tensorcli.engines.registry import EngineOptions, engine_status
from tests import standin
from tests.conftest import NO_HUB, ROOT

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


class Cluster:
    """A scheduler and workers, each a process started as a user would start it."""

    def __init__(self, folder):
        self.distributed = pytest.importorskip("distributed")
        self.folder = folder
        self.processes = []
        self.client = None

    def __enter__(self):
        file = self.folder / "scheduler.json"
        try:
            self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
            wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            self.client = self.distributed.Client(self.address, set_as_default=False)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        if self.client is not None:
            self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()

    def _start(self, role, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *options]
        settings = (
            os.environ | NO_HUB | {"PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        )
        self.processes.append(
            subprocess.Popen(command, cwd=self.folder, env=settings, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]

    def add_workers(self, count):
        wanted = len(self.client.nthreads()) + count
        workers = [self._start("worker", self.address, "--no-nanny", "--nthreads", "1") for _ in range(count)]
        self.client.wait_for_workers(wanted, timeout=60)
        return workers

    def tasks_run(self):
        return sum(self.client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.add_workers(2)
        yield running


@pytest.fixture
def device(monkeypatch):
    """The stand-in's device. A test fails if it leaves a fault there."""
    gpu = standin.install(monkeypatch)
    yield gpu
    assert not gpu.faults, gpu.faults


@pytest.fixture(params=["dask", "gpu"])
def other_engine(request):
    """The options that choose it."""
    if request.param == "dask":
        return "--engine", "dask", "--scheduler", request.getfixturevalue("cluster").address
    request.getfixturevalue("device")
    return "--engine", "gpu"


@pytest.fixture
def real_gpu():
    status = engine_status("gpu", EngineOptions("gpu"), Resources(1, 1 << 30, Scratch(None)))
    if not status.available:
        pytest.skip(status.detail)
