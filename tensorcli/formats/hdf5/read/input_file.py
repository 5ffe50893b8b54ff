"""Input files, of which only a few are open at a time, so that thousands can be inputs at once."""

import errno
import io
import os
import re
import resource
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import IO, Any, Literal, TypeVar, get_args

import h5py
from h5py import h5f, h5fd, h5p

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region
from tensorcli.formats.base import InUseError, ReadOptions
from tensorcli.formats.hdf5 import matlab
from tensorcli.formats.hdf5.library import DAMAGE_HINT, LIBRARY_ERRORS, Id, failing_as, reason
from tensorcli.formats.hdf5.paths import Paths
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.local import LocalFile, find_local
from tensorcli.storage.source import ByteSource

# A node of the B-tree that indexes a group's names, in the format that h5py writes by default.
_GROUP_NODE = b"TREE\0"
# The number of its children, and the first one's address. Keys and addresses alternate, at 8 bytes each.
_COUNT, _FIRST_CHILD, _ENTRY_BYTES = slice(6, 8), 32, 16
_CHILD_BYTES = 4 << 10


class PrefetchingStream(io.RawIOBase):
    """A stream that prefetches all the children of a B-tree node when the library reads that node.

    The library would request them one by one. A node that is misread costs some requests, but changes no
    result.
    """

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._stream: IO[bytes] = source.stream()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)  # type: ignore[attr-defined]
        if (node := memoryview(buffer).cast("B")[:count])[: len(_GROUP_NODE)] == _GROUP_NODE:
            children = min(int.from_bytes(node[_COUNT], "little"), _CHILD_BYTES // _ENTRY_BYTES)
            places = range(_FIRST_CHILD, count, _ENTRY_BYTES)[:children]
            starts = (int.from_bytes(node[place : place + 8], "little") for place in places)
            self._source.prefetch(range(start, start + _CHILD_BYTES) for start in starts)
        return count


Value = TypeVar("Value")

_MARKED = "already open for write"
# Each open file takes a descriptor, and over half a MiB in the library.
_OPEN_FILES = 32
_HANDLES = "hdf5 handles"
Kind = Literal["hdf5 datasets", "hdf5 chunks", "hdf5 names"]


def _small_cache_access() -> Id:
    """File access settings with a small metadata cache.

    A walk misses the cache at every object, which would grow it to hundreds of MiB for nothing. It still
    grows to hold one large entry, such as the names of a large group.
    """
    access = h5p.create(h5p.FILE_ACCESS)
    settings = access.get_mdc_config()
    settings.incr_mode = 0
    access.set_mdc_config(settings)
    return access


@cache
def _access(lock: bool) -> Id:
    access = _small_cache_access()
    if not lock:
        access.set_file_locking(False, True)
    return access


def _library_always_locks() -> bool:
    """Whether the environment forces locking, which overrides the setting for each file."""
    return os.environ.get("HDF5_USE_FILE_LOCKING") in ("TRUE", "1", "BEST_EFFORT")


def _open_stream(name: bytes, stream: IO[bytes] | io.RawIOBase) -> Id:
    access = _small_cache_access()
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
    if number and "unable to lock" in cause:
        return TensorError(
            f"cannot lock {label}: {os.strerror(number)}",
            "Where the file system has no locks, set HDF5_USE_FILE_LOCKING=FALSE, or add --no-lock.",
        )
    if number:
        hint = "Raise `ulimit -n`." if number == errno.EMFILE else "Check the file and its permissions."
        return TensorError(f"cannot open {label}: {os.strerror(number)}", hint)
    return TensorError(f"{label} does not open as HDF5: {cause}", DAMAGE_HINT)


class InputFile:
    """A picklable handle to an HDF5 file. Hold none of its identifiers for long: each keeps the file open."""

    def __init__(
        self, source: ByteSource, options: ReadOptions, caches: RunCaches, named: "InputFile | None" = None
    ) -> None:
        self.source, self.options, self.caches = source, options, caches
        # The file that the user named, if this is one that it leads to.
        self.named = named
        self.label = source.label
        # The selected region of each chunked dataset, to prefetch once its chunks' offsets are known.
        self.expected: dict[str, Region] = {}
        self._traits: dict[str, bool] = {}
        # The library opens a local file by its path. Any other it reads through a file object.
        self.is_local = isinstance(source, LocalFile)
        self.path = source.path if isinstance(source, LocalFile) else source.label

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker leaves locking to the process that runs the command."""
        vars(self).update(state, options=state["options"]._replace(lock=False), expected={})

    def _paths(self) -> Paths:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = min(
            _OPEN_FILES, self.caches.memory >> 23, descriptors // 8 if descriptors > 0 else _OPEN_FILES
        )
        paths: Paths = self.caches.of(_HANDLES).get(self.source.identity, None, self._open_paths, 1, most)
        return paths

    def _open_paths(self) -> Paths:
        try:
            return Paths(self._open())
        except LIBRARY_ERRORS as error:
            raise _open_failure(self.label, error) from error
        finally:
            self.source.check_unchanged()

    def handle(self) -> Id:
        return self._paths().handle

    def object(self, name: str) -> Id:
        """Open an object, by a name that is made of hard links alone."""
        return self._paths().open(name)

    def comment(self, name: str) -> bytes:
        # `h5o.get_comment` gives freed memory.
        group, last = self._paths().place(name)
        return bytes(group.get_comment(last) or b"")

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Wrap the library's reads. If the file has changed meanwhile, that is the error, even after a
        success.
        """
        try:
            with failing_as(what):
                yield
        finally:
            self.source.check_unchanged()

    @cached_property
    def is_matlab(self) -> bool:
        return self.source.read(0, len(matlab.SIGNATURE)) == matlab.SIGNATURE

    def _open(self) -> Id:
        path = os.fsencode(self.path)
        # The driver for file objects knows no locks.
        if self.source.is_remote:
            return _open_stream(path, PrefetchingStream(self.source))
        if not self.is_local or (_library_always_locks() and not self.options.lock):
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
        # Only a driver without locks can open a file that a non-SWMR writer has marked as open.
        return _open_stream(path, io.FileIO(self.path))

    def on_disk(self, path: str, label: str) -> LocalFile | None:
        """Open a local file that this one refers to."""
        if not isinstance(found := find_local(path, label), LocalFile):
            return None
        found.may_change = self.options.while_written or self._is_destination(found)
        return found

    def _is_destination(self, file: LocalFile) -> bool:
        return self.options.destination is not None and os.path.samefile(file.path, self.options.destination)

    def beside(self, name: str) -> ByteSource | None:
        """Open a file that this non-local one refers to. It is never looked for on the local disk."""
        found = self.source.sibling(os.path.basename(name) if os.path.isabs(name) else name)
        return found if isinstance(found, ByteSource) else None

    def _search(self, name: str, variable: str) -> LocalFile | None:
        """Look where the library looks. A place that cannot be looked in matters only if all others fail."""
        relative = os.path.basename(name) if os.path.isabs(name) else name
        home = os.path.dirname(self.path)
        prefixes = filter(None, os.environ.get(variable, "").replace("${ORIGIN}", home).split(":"))
        paths = [name] if os.path.isabs(name) else []
        paths += [os.path.join(prefix, relative) for prefix in prefixes]
        places = [(path, path) for path in paths]
        places.append((os.path.join(home, relative), os.path.join(os.path.dirname(self.label), relative)))
        failures = []
        for path, label in (*places, (relative, relative), (os.path.join(self._real_folder, relative),) * 2):
            try:
                if found := self.on_disk(path, label):
                    return found
            except TensorError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return None

    @cached_property
    def _real_folder(self) -> str:
        return os.path.dirname(os.path.realpath(self.path))

    def neighbour(self, name: str, variable: str) -> "InputFile | None":
        """The HDF5 file that this one calls `name`. The environment `variable` lists folders to look in."""
        named = self.named or self
        source = self._search(name, variable) if self.is_local else self.beside(name)
        if source is None:
            return None
        options = named.options
        if isinstance(source, LocalFile):
            if named.is_local and os.path.samefile(source.path, named.path):
                return named
            if self._is_destination(source):
                # This job holds the writer's lock already, and would wait for itself.
                options = options._replace(lock=False, while_written=False)
        return InputFile(source, options, self.caches, named)

    def kept(self, kind: Kind, key: Hashable, make: Callable[[], Value], size: int) -> Value:
        """Get or make a cached value that belongs to this file."""
        return self.caches.kept(kind, self.source.identity, key, make, size)

    def trait(self, name: str, find_out: Callable[[], bool]) -> bool:
        """A fact about the whole file, from its attributes. It is worked out once, for all its tensors."""
        if name not in self._traits:
            with self.reading(f"{self.label}: its attributes cannot be read"):
                self._traits[name] = find_out()
        return self._traits[name]

    def close(self) -> None:
        for kind in get_args(Kind):
            self.caches.of(kind).drop(self.source.identity)
        for paths in self.caches.of(_HANDLES).drop(self.source.identity):
            # This also closes objects that a traceback still holds, and so releases the lock.
            h5py.File(paths.handle).close()
