"""The file being written. Write errors are hidden from HDF5, which would crash on closing after one."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import h5py
from h5py import h5f, h5fd, h5p

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, reason
from tensorcli.formats.hdf5.paths import Paths
from tensorcli.storage.local import WritableFile, reserve, write_all

_MAX_WITHHELD_BYTES = 64 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Stream:
    """What HDF5 writes through. From the first failure on, writes go to memory and seem to succeed."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.failure: OSError | None = None
        self.is_withholding = False
        self._withheld: list[tuple[int, bytes]] = []
        self._withheld_bytes = 0
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (os.fstat(self.descriptor).st_size if whence == os.SEEK_END else 0)

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> None:
        memory, start = memoryview(buffer).cast("B"), self._position
        count = os.preadv(self.descriptor, [memory], start)
        memory[count:] = bytes(len(memory) - count)
        for offset, data in self._withheld:
            low, high = max(start, offset), min(start + len(memory), offset + len(data))
            if low < high:
                memory[low - start : high - start] = data[low - offset : high - offset]

    def write(self, buffer: Any) -> None:
        memory = memoryview(buffer)
        if not self.is_withholding:
            try:
                write_all(self.descriptor, memory, self._position)
            except OSError as error:
                self._fail(error)
        if self.is_withholding and self._withheld_bytes < _MAX_WITHHELD_BYTES:
            self._withheld.append((self._position, bytes(memory)))
            self._withheld_bytes += len(memory)

    def truncate(self, size: int) -> None:
        if not self.is_withholding:
            try:
                os.ftruncate(self.descriptor, size)
            except OSError as error:
                self._fail(error)

    def flush(self) -> None:
        """Does nothing, since the transaction syncs the file."""

    def _fail(self, error: OSError) -> None:
        # The traceback would keep a view of the library's buffer.
        self.failure, self.is_withholding = error.with_traceback(None), True


def track_order(creation: Id) -> Id:
    """Have a group's or file's creation properties record the order of links and attributes."""
    creation.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    return track_attribute_order(creation)


def track_attribute_order(creation: Id) -> Id:
    creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    # Without times, the same job gives the same bytes.
    creation.set_obj_track_times(False)
    return creation


class Hdf5Draft:
    """An HDF5 file open for writing. It takes no lock, since the transaction holds that."""

    paths: Paths

    def __init__(self, path: str, label: str) -> None:
        self.label = label
        self.data = WritableFile(path, label)
        self.handle: Id = None
        self._held = ExitStack()
        # An exception from a signal handler would be a failed write, so signals wait for checkpoints.
        self._held.enter_context(interrupts.deferred())
        self._stream = _Stream(self._held.enter_context(self.data.opened(os.O_RDWR)))

    def _access(self) -> Id:
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5fd.fileobj_driver, self._stream)
        # 1.8 is the oldest format that holds attributes over 64 KB.
        access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_LATEST)
        return access

    def create(self, user_block: bytes) -> None:
        creation = track_order(h5p.create(h5p.FILE_CREATE))
        creation.set_userblock(len(user_block))
        with self.writing():
            self.handle = h5f.create(os.fsencode(self.data.path), h5f.ACC_TRUNC, creation, self._access())
            self.paths = Paths(self.handle)
            self._stream.seek(0)
            self._stream.write(user_block)

    def open(self, *, in_place: bool) -> None:
        with self.writing():
            self.handle = h5f.open(os.fsencode(self.data.path), h5f.ACC_RDWR, self._access())
            self.paths = Paths(self.handle)
            if in_place:
                # Inputs may be read from this file, so its metadata changes only when it is closed.
                settings = self.handle.get_mdc_config()
                settings.incr_mode = settings.flash_incr_mode = settings.decr_mode = 0
                settings.evictions_enabled = False
                self.handle.set_mdc_config(settings)

    def reserve(self, offset: int, size: int) -> None:
        reserve(self._stream.descriptor, offset, size)

    @contextmanager
    def writing(self, name: str = "") -> Iterator[None]:
        """Wrap every use of the file in this, so that a hidden write error is raised."""
        failure: Exception | None = None
        try:
            yield
        except LIBRARY_ERRORS as error:
            failure = error
        if failure := self._stream.failure or failure:
            if isinstance(failure, OSError) and failure.errno in _NO_ROOM:
                # The transaction says which limit was reached, and what to do about it.
                raise OSError(failure.errno, os.strerror(failure.errno)) from failure
            subject = f"{self.label}:{name}" if name else self.label
            raise TensorError(f"cannot write {subject}: {reason(failure)}") from failure
        interrupts.checkpoint()

    def finish(self) -> None:
        with self.writing():
            self._close_handle()

    def abandon(self) -> None:
        """Let nothing more reach the disk."""
        self._stream.is_withholding = True

    def _close_handle(self) -> None:
        handle, self.handle = self.handle, None
        if handle is not None:
            h5py.File(handle).close()

    def close(self) -> None:
        with self._held, suppress(*LIBRARY_ERRORS):
            self._close_handle()
