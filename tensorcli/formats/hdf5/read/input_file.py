"""Input files, of which only a few are open at a time, so that thousands can be inputs at once."""

import errno
import io
import os
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import IO, Any, Literal, TypeVar, get_args

import h5py
from h5py import h5f, h5fd, h5o, h5p

from tensorcli.core.address import absolute
from tensorcli.core.errors import TensorError
from tensorcli.formats.base import InUseError, ReadOptions
from tensorcli.formats.hdf5.library import DAMAGE_HINT, LIBRARY_ERRORS, Id, reason, to_path
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.local import LocalFile
from tensorcli.storage.source import ByteSource

Value = TypeVar("Value")

_MARKED = "already open for write"
_OPEN_FILES = 32
_HANDLES = "hdf5 handles"
Kind = Literal["hdf5 datasets", "hdf5 chunks", "hdf5 names"]


@cache
def _access(lock: bool) -> Id:
    access = h5p.create(h5p.FILE_ACCESS)
    if not lock:
        access.set_file_locking(False, True)
    return access


def _open_stream(name: bytes, stream: IO[bytes]) -> Id:
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5fd.fileobj_driver, stream)
    return h5f.open(name, h5f.ACC_RDONLY, access)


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

    def __init__(self, source: ByteSource, options: ReadOptions, caches: RunCaches) -> None:
        self.source, self.options, self.caches = source, options, caches
        self.label = source.label
        # The library opens a local file by its path. Any other it reads through a file object.
        self.is_local = isinstance(source, LocalFile)
        self.path = source.path if isinstance(source, LocalFile) else source.label

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker leaves locking to the process that runs the command."""
        vars(self).update(state, options=state["options"]._replace(lock=False))

    def handle(self) -> Id:
        return self.caches.of(_HANDLES).get(self.source.identity, None, self.open_handle, 1, _OPEN_FILES)

    def open_handle(self) -> Id:
        """A handle of the caller's own, which closes when it is dropped."""
        try:
            handle = self._open()
        except LIBRARY_ERRORS as error:
            raise _open_failure(self.label, error) from error
        self.source.check_unchanged()
        return handle

    def _open(self) -> Id:
        path = os.fsencode(self.path)
        if not self.is_local:
            return _open_stream(path, self.source.stream())
        try:
            return h5f.open(path, h5f.ACC_RDONLY, _access(self.options.lock))
        except OSError as error:
            if "file locking" in reason(error) and "match" in reason(error):
                # Another part of this process has the file open, and the library makes all share its setting.
                return h5f.open(path, h5f.ACC_RDONLY, _access(not self.options.lock))
            if not (self.options.while_written and _MARKED in reason(error)):
                raise
        with suppress(OSError):
            return h5f.open(path, h5f.ACC_RDONLY | h5f.ACC_SWMR_READ, _access(False))
        # Only a driver that knows no locks overlooks the mark of a writer that does not use SWMR.
        return _open_stream(path, io.FileIO(self.path))

    def home_of(self, item: Id) -> str:
        """The path of the file that holds an object, which an external link may have led to."""
        return absolute(os.fsdecode(h5f.get_name(item))) if self.is_local else self.path

    def require_local(self) -> None:
        if not self.is_local:
            raise TensorError(
                f"{self.label} is no local file, so its data in other files cannot be reached",
                "Copy it and those files to the disk.",
            )

    def require_other_files(self) -> None:
        """The driver for file objects would read this file in place of any that it points to."""
        self.require_local()
        if self.handle().get_access_plist().get_driver() == h5fd.fileobj_driver:
            raise TensorError(
                f"{self.label} is open for writing, so its data in other files cannot be reached",
                "Wait until it is closed, or name those files.",
            )

    def object(self, name: str) -> Id:
        return h5o.open(self.handle(), to_path(name))

    def kept(self, kind: Kind, key: Hashable, make: Callable[[], Value], size: int) -> Value:
        """Something of this file that is worth keeping for a while."""
        return self.caches.kept(kind, self.source.identity, key, make, size)

    def close(self) -> None:
        for kind in get_args(Kind):
            self.caches.of(kind).drop(self.source.identity)
        for handle in self.caches.of(_HANDLES).drop(self.source.identity):
            # This also closes objects that a traceback still holds, and so releases the lock.
            h5py.File(handle).close()
