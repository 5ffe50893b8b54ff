import atexit
import io
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from tensorcli.core.compiled import build

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "tensorcli"]
# A port that this process holds and never listens on, so that whoever is sent there is refused.
_closed_port = socket.socket()
_closed_port.bind(("127.0.0.1", 0))
atexit.register(_closed_port.close)
NOWHERE = f"http://127.0.0.1:{_closed_port.getsockname()[1]}"
NO_CLOUD = {
    "AWS_ENDPOINT_URL": NOWHERE,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
}
NO_HUB = {"HF_ENDPOINT": NOWHERE, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_TOKEN_PATH": os.devnull}


def _refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


class Outcome(NamedTuple):
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse_constant)


class Cli:
    """Runs the command line in this process, which is many times quicker than starting one."""

    def __init__(self, *options):
        self.options = options

    def __call__(self, *arguments, code=0, stdin=b""):
        from tensorcli.cli.app import main

        out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8") for _ in range(2))
        words = [str(word) for word in (*arguments[:1], *self.options, *arguments[1:])]
        with (
            redirect_stdout(out),
            redirect_stderr(err),
            mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        ):
            status = main(words)
        out.flush()
        err.flush()
        outcome = Outcome(status, out.buffer.getvalue(), err.buffer.getvalue().decode())
        assert "internal error" not in outcome.err, f"{words}: {outcome.err}"
        assert code is None or status == code, f"{words} gave {status}: {outcome.err}{outcome.data[:2000]}"
        return outcome

    def json(self, *arguments, **keywords):
        """Without the notes, which every answer has."""
        answer = self(*arguments, "--json", **keywords).json
        assert isinstance(answer.pop("notes"), list)
        return answer

    def fails(self, *arguments, **keywords):
        """Expects exit 2 and that no file changed; gives the message."""
        before = snapshot()
        message = self(*arguments, code=2, **keywords).err
        assert snapshot() == before
        return message


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def spawn(*arguments, **keywords):
    """Starts the command line as a process, for signals, pipes, locks and limits."""
    keywords = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **keywords}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **keywords)


def pytest_configure():
    """Before any client is imported or any process started, since both read these only once."""
    build.build()
    # A background job, or one under nohup, ignores these, and its children would too.
    for number, usual in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
        signal.signal(number, usual)
    # Importing netCDF4 would point it at filters that are built for its own HDF5 library, not for h5py's.
    os.environ.setdefault("HDF5_PLUGIN_PATH", str(ROOT / "samples"))
    # A proxy would take the requests that are meant for loopback elsewhere.
    os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy")]))
    wants_models = os.environ.get("TENSORCLI_REFERENCE_MODELS") == "1"
    os.environ.update(NO_CLOUD if wants_models else NO_CLOUD | NO_HUB)


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` must run where the packages that other tests import are missing."""
    name = collection_path.name
    if config.option.markexpr == "gpu" and name.startswith("test_") and not name.startswith("test_engines"):
        return True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever runs on Dask waits seconds for its workers to start."""
    for item in items:
        if "cluster" in item.fixturenames or "dask" in item.name:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Every test runs in a folder of its own, and sees no settings from outside."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        is_setting = name.startswith("TENSORCLI_") and not name.startswith("TENSORCLI_REFERENCE")
        if is_setting or name in ("NO_COLOR", "FORCE_COLOR", "COLORTERM", "COLUMNS", "LINES"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def cli():
    return Cli()


@pytest.fixture
def small_blocks():
    """A budget that makes blocks of 16 elements, so that every merge path runs on small tensors."""
    return Cli("--memory", "8K", "--threads", "2")


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("TENSORCLI_REFERENCE_DATA")
    if not folder:
        pytest.skip("TENSORCLI_REFERENCE_DATA is not set")
    return Path(folder)
