"""Sending a task to a Dask worker, and its result back.

Dask sees only bytes and `pickle.loads`. So the scheduler needs no tensorcli, and Dask neither searches the
arguments for tasks of its own nor changes the types of a result.
"""

import os
import pickle
import socket
import uuid
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensorcli import __version__
from tensorcli.core.address import absolute
from tensorcli.core.backend import HOST
from tensorcli.core.errors import TensorError, TransferError
from tensorcli.engines.base import Task
from tensorcli.engines.threads import keep_freed_blocks


def _dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def version_error(worker: str, found: str, wanted: str) -> TensorError:
    return TensorError(
        f"the Dask worker {worker} has tensorcli {found}, and this is {wanted}",
        "Install one version everywhere, and restart the workers.",
    )


def _unseen(path: str) -> TensorError:
    return TensorError(
        f"the Dask worker on {socket.gethostname()} cannot see {path}",
        "Keep inputs, outputs and --scratch on a file system that all workers mount at the same path.",
    )


@lru_cache(maxsize=8)
def _admit(conditions: bytes) -> None:
    """Check, once for each pass, that this worker can take part. It may have joined at any time."""
    _, version, inodes = pickle.loads(conditions)
    if version != __version__:
        raise version_error(f"on {socket.gethostname()}", __version__, version)
    for path, inode in inodes.items():
        # Another file by the same name would give a wrong answer.
        if _inode(path) != inode:
            raise _unseen(path)
    keep_freed_blocks()
    # Zarr warns programmers of codecs that its specification lacks, and a local worker shares our stderr.
    warnings.filterwarnings("ignore", module=r"(zarr|numcodecs|tensorcli)\b")


def _run(conditions: bytes, task: bytes, item: bytes) -> bytes:
    try:
        _admit(conditions)
        with np.errstate(all="ignore"):
            return _dumps((pickle.loads(task)(HOST, pickle.loads(item)), None))
    except FileNotFoundError as error:
        # The caller made every output before the pass began.
        return _dumps((None, _unseen(error.filename) if error.filename else error))
    except (TensorError, TransferError, OSError) as error:
        # These are answers for the user, which Dask would log as crashes.
        return _dumps((None, error))


class _Call:
    def __init__(self, *arguments: bytes) -> None:
        self.arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _run, self.arguments


class PickledTask:
    """The task of one pass, pickled once. It is sent with every item, so it survives a worker's death."""

    def __init__(self, task: Task[Any, Any], paths: Sequence[str]) -> None:
        inodes = {absolute(path): _inode(path) for path in paths}
        self._conditions = _dumps((uuid.uuid4().hex, __version__, inodes))
        self._task = _dumps(task)

    def call(self, item: object) -> bytes:
        """The bytes for one item. Calling `pickle.loads` on them runs the task and gives its reply."""
        return _dumps(_Call(self._conditions, self._task, _dumps(item)))


def open_reply(reply: bytes) -> Any:
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result
