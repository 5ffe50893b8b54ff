"""Input files, of which only a few are open at a time, so that thousands can be inputs at once."""

import errno
import io
import os
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import h5py
from h5py import h5f, h5fd, h5o, h5p

from tensorcli.core.address import absolute
from tensorcli.core.errors import TensorError
from tensorcli.formats.base import InUseError, ReadOptions
from tensorcli.formats.hdf5.library import DAMAGE_HINT, LIBRARY_ERRORS, Id, reason, to_path
from tensorcli.storage.cache import Cache
from tensorcli.storage.file_array import DataFile

Value = TypeVar("Value")

_MARKED = "already open for write"
_OPEN_FILES = 32
_KEPT_BYTES = 32 << 20

_files: Cache[Id] = Cache()
_kept: dict[str, Cache[Any]] = {"dataset": Cache(), "chunk": Cache(), "names": Cache()}


@cache
def _access(lock: bool) -> Id:
    access = h5p.create(h5p.FILE_ACCESS)
    if not lock:
        access.set_file_locking(False, True)
    return access


def _open_failure(label: str, error: BaseException) -> TensorError:
    cause = reason(error)
    number = getattr(error, "errno", None)
    if number == errno.EAGAIN or _MARKED in cause:
        return InUseError(
            f"{label} is locked by a program that is writing it",
            "Wait until it is closed, or add --no-lock to read it as it is now.",
        )
    if sizes := re.search(
        r"truncated file: eof = (\d+), sblock->base_addr = (\d+), stored_eof = (\d+)", cause
    ):
        size, base, expected = map(int, sizes.groups())
        return TensorError(
            f"{label} is truncated: it has {size + base} bytes, and its header says {expected}",
            "Copy or write it again.",
        )
    if number:
        hint = "Add --no-lock." if "unable to lock" in cause else "Check the file and its permissions."
        return TensorError(f"cannot open {label}: {os.strerror(number)}", hint)
    return TensorError(f"{label} does not open as HDF5: {cause}", DAMAGE_HINT)


class InputFile:
    """A picklable way to an HDF5 file. Hold none of its identifiers for long: each keeps it open."""

    _served = b""

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.label = path
        self.path = absolute(path)
        self.options = options
        self.data = DataFile(path)
        self._key = (self.path, os.stat(path).st_ino, options.command_id)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a worker, which outlives the command, and leaves locking to the process that runs it."""
        vars(self).update(state, options=state["options"]._replace(lock=False))
        if InputFile._served != self.options.command_id:
            InputFile._served = self.options.command_id
            # While any handle on a file is left, the library shares its stale caches with new ones.
            for kept in (_files, *_kept.values()):
                kept.clear()

    def handle(self) -> Id:
        return _files.get(self._key, None, self.open_handle, 1, _OPEN_FILES)

    def open_handle(self) -> Id:
        """A handle of the caller's own, which closes when it is dropped."""
        try:
            handle = self._open()
        except LIBRARY_ERRORS as error:
            raise _open_failure(self.label, error) from error
        with self.data.opened():
            # That checks that the path still is the file that the command began with.
            return handle

    def _open(self) -> Id:
        path = os.fsencode(self.path)
        try:
            return h5f.open(path, h5f.ACC_RDONLY, _access(self.options.lock))
        except OSError as error:
            if not (self.options.while_written and _MARKED in reason(error)):
                raise
        with suppress(OSError):
            return h5f.open(path, h5f.ACC_RDONLY | h5f.ACC_SWMR_READ, _access(False))
        # Only a driver that knows no locks overlooks the mark of a writer that does not use SWMR.
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5fd.fileobj_driver, io.FileIO(self.path))
        return h5f.open(path, h5f.ACC_RDONLY, access)

    def require_other_files(self) -> None:
        """The driver for file objects would read this file in place of any that it points to."""
        if self.handle().get_access_plist().get_driver() == h5fd.fileobj_driver:
            raise TensorError(
                f"{self.label} is open for writing, so its data in other files cannot be reached",
                "Wait until it is closed, or name those files.",
            )

    def object(self, name: str) -> Id:
        return h5o.open(self.handle(), to_path(name))

    def kept(self, kind: str, key: Hashable, make: Callable[[], Value], size: int) -> Value:
        """Something of this file that is worth keeping for a while; all files share each kind's budget."""
        budget = min(_KEPT_BYTES, self.options.memory // 8)
        value: Value = _kept[kind].get(self._key, key, make, size, budget)
        return value

    def close(self) -> None:
        for kept in _kept.values():
            kept.drop(self._key)
        for handle in _files.drop(self._key):
            # This also closes objects that a traceback still holds, and so releases the lock.
            h5py.File(handle).close()
