"""Files and folders on this machine, as sources of bytes and as places to write."""

import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from tensorcli.core.address import absolute, ancestors
from tensorcli.core.errors import TensorError
from tensorcli.storage.source import ByteRange, ByteSource, Folder

# macOS lacks these calls.
CAN_ADVISE = hasattr(os, "posix_fadvise") and hasattr(os, "posix_fallocate")


class LocalFile(ByteSource):
    """A file on this machine. It is opened for each use, so it pickles, and thousands can be inputs."""

    path: str

    def __init__(self, path: str, label: str | None = None, status: os.stat_result | None = None) -> None:
        self.path, self.label = absolute(path), label or path
        status = status or os.stat(path)
        self.size, self._inode, self.modified = status.st_size, status.st_ino, status.st_mtime_ns
        self.identity = (self.path, self._inode, self.size, self.modified)
        # Set for a file that is known to be written meanwhile, by this run or with the user's consent.
        self.may_change = False

    def _labelled(self, error: OSError) -> OSError:
        return OSError(error.errno, error.strerror, self.label)

    def _check_same_file(self, status: os.stat_result) -> None:
        if status.st_ino != self._inode:
            raise TensorError(f"{self.label} was replaced while in use", "Run the command again.")

    def _check(self, status: os.stat_result) -> None:
        self._check_same_file(status)
        if not self.may_change and (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            how = "was truncated" if status.st_size < self.size else "changed"
            raise TensorError(
                f"{self.label} {how} while it was being read",
                "Run the command again when its writer is done.",
            )

    def check_unchanged(self) -> None:
        self._read_and_check(())

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        self._read_and_check(ranges)

    def _read_and_check(self, ranges: Iterable[ByteRange]) -> None:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                for offset, buffer in ranges:
                    while (count := os.preadv(descriptor, [buffer], offset)) < len(buffer):
                        if not count:
                            self._check_same_file(status := os.fstat(descriptor))
                            raise self.truncated(status.st_size, offset + len(buffer))
                        buffer, offset = buffer[count:], offset + count
                # Checked after reading, so that a change during the read shows too.
                self._check(os.fstat(descriptor))
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._labelled(error) from error

    def sibling(self, name: str) -> "LocalFile | LocalFolder | None":
        # Look beside the file's given path first: in a Hugging Face cache each file is a symlink to
        # elsewhere.
        folders = (os.path.dirname(self.path), os.path.dirname(self.label))
        return find_local(*(os.path.join(folder, name) for folder in folders))


class LocalFolder(Folder):
    path: str
    identity: tuple[int, int]

    def __init__(self, path: str, label: str, status: os.stat_result) -> None:
        self.path, self.label = absolute(path), label
        self.identity = (status.st_dev, status.st_ino)
        # As for a file. What is found in it has the same.
        self.may_change = False
        self._opened = time.time_ns()

    def find(self, name: str) -> "LocalFile | LocalFolder | None":
        try:
            found = find_local(os.path.join(self.path, name), os.path.join(self.label, name))
        except TensorError:
            # If the folder itself cannot be read, report that, and not the name within it.
            find_local(os.path.join(self.path, "."), self.label)
            raise
        if found is not None:
            found.may_change = self.may_change
        elif not os.path.isdir(self.path):
            # A missing chunk reads as fill values, so a store that has vanished must be an error.
            raise TensorError(f"the folder {self.label} is gone", "Run the command again.")
        return found

    def find_unchanged(self, name: str) -> "LocalFile | LocalFolder | None":
        found = self.find(name)
        if self.may_change:
            return found
        status = os.stat(self.path)
        # A worker on another machine has its own numbers for devices, but the same for inodes.
        is_replaced = status.st_ino != self.identity[1]
        modified = found.modified if isinstance(found, LocalFile) else self._last_removal_near(name)
        # A time in the future only means that a clock is wrong.
        if is_replaced or self._opened < modified <= time.time_ns():
            raise TensorError(
                f"{self.label} changed while it was being read",
                "Run the command again when its writer is done.",
            )
        return found

    def _last_removal_near(self, name: str) -> int:
        """When a file here may last have been removed: the modification time of the nearest folder left."""
        for parent in reversed(ancestors(name)):
            with suppress(FileNotFoundError):
                return os.stat(os.path.join(self.path, parent)).st_mtime_ns
        return os.stat(self.path).st_mtime_ns

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except OSError as error:
            raise TensorError(
                f"cannot list the folder {self.label}: {error.strerror}", "Check its permissions."
            ) from error


def find_local(path: str, label: str) -> LocalFile | LocalFolder | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        if os.path.islink(path):
            cause = f"{label} is a symlink to {os.readlink(path)}, which is missing"
            raise TensorError(cause, "Fix the link.") from None
        return None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return None
        raise TensorError(
            f"cannot read {label}: {error.strerror}", "Check the path, and the permissions of its folders."
        ) from error
    return (LocalFolder if stat.S_ISDIR(status.st_mode) else LocalFile)(path, label, status)


class WritableFile(LocalFile):
    """A draft or a scratch file, which many threads and processes fill at once."""

    def __init__(self, path: str, label: str | None = None) -> None:
        super().__init__(path, label)
        self.may_change = True

    @contextmanager
    def opened(self, flags: int) -> Iterator[int]:
        try:
            descriptor = os.open(self.path, flags)
            try:
                self._check_same_file(os.fstat(descriptor))
                yield descriptor
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._labelled(error) from error

    def write_pieces(self, offset: int, pieces: Iterable[bytes | memoryview]) -> int:
        """Write from `offset` on, and give the offset after the last piece."""
        with self.opened(os.O_WRONLY) as descriptor:
            for piece in pieces:
                write_all(descriptor, memoryview(piece), offset)
                offset += len(piece)
        return offset


def write_all(descriptor: int, buffer: memoryview, offset: int) -> None:
    while (count := os.pwrite(descriptor, buffer, offset)) < len(buffer):
        buffer, offset = buffer[count:], offset + count


def reserve(descriptor: int, offset: int, size: int) -> None:
    """Claim room, so that a full disk shows at once and scattered writes do not fragment the file."""
    if size >= 1 << 20 and CAN_ADVISE:
        os.posix_fallocate(descriptor, offset, size)


def allocate(path: str, size: int, header: bytes = b"", label: str | None = None) -> WritableFile:
    """Make `path` a file of `size` bytes that starts with `header`."""
    with open(path, "wb") as stream:
        stream.write(header)
        stream.truncate(size)
        reserve(stream.fileno(), 0, size)
    return WritableFile(path, label)
