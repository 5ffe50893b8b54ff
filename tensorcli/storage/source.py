"""Where bytes come from. Readers see only these two classes, so a format works wherever its file lies."""

import errno
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import copy_context
from typing import IO, Any, TypeVar

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError

# An offset, and the buffer to fill from there.
ByteRange = tuple[int, memoryview]
Item = TypeVar("Item")
Result = TypeVar("Result")

# A folder with one of these is a Zarr store.
STORE_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_PIECE_BYTES = 1 << 20
_OPENED_TOGETHER = 32
_MOST_PADDING = 64 << 10


class ByteSource(ABC):
    """A file's bytes. It pickles, is safe on many threads, and holds nothing open between reads."""

    # What messages and addresses call it.
    label: str
    size: int
    # Equal only for the same contents in the same place, so that it can be a cache key.
    identity: Hashable
    # The file on disk that reading needs, and that a worker must therefore see.
    path: str | None = None
    # Whether each request takes a round trip over a network.
    is_remote = False
    stream_buffer_bytes = io.DEFAULT_BUFFER_SIZE

    @abstractmethod
    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        """Fill every buffer, or raise. It is an error if the contents have changed since they were opened.

        Pass all the known ranges in one call, so that a remote source can fetch them together.
        """

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the contents have changed. For readers whose library reads the file by itself."""

    def expect(self, start: int, stop: int) -> None:  # noqa: B027
        """A hint that the job may read all of these ranges.

        A remote source prefetches once reading starts.
        """

    def prefetch(self, spans: Iterable[range]) -> None:  # noqa: B027
        """A hint that these short ranges are about to be read. A remote source fetches them together."""

    def sibling(self, name: str) -> "ByteSource | Folder | None":
        """The file or folder with this relative name beside the file, or None."""
        return None

    def read(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes: fewer only at the end."""
        buffer = bytearray(max(0, min(count, self.size - offset)))
        if buffer:
            self.read_ranges([(offset, memoryview(buffer))])
        return bytes(buffer)

    def pieces(self, start: int, stop: int) -> Iterator[memoryview]:
        """A long range, in little memory. Each piece is valid until the next."""
        buffer = memoryview(bytearray(min(_PIECE_BYTES, stop - start)))
        for offset in range(start, stop, _PIECE_BYTES):
            interrupts.checkpoint()
            piece = buffer[: stop - offset]
            self.read_ranges([(offset, piece)])
            yield piece

    def stream(self, offset: int = 0) -> IO[bytes]:
        """A buffered, seekable file object, for parsers and libraries that want one."""
        return io.BufferedReader(_Cursor(self, offset), self.stream_buffer_bytes)

    def truncated(self, size: int, needed: int) -> TensorError:
        return TensorError(
            f"{self.label} is truncated: it has {size} bytes, and its data reaches {needed}",
            "Copy or write it again.",
        )


class Folder(ABC):
    """Sources by name, for formats that are many files. It pickles."""

    label: str
    # Equal for two paths to the same folder, which is how a cycle of links is detected.
    identity: Hashable
    path: str | None = None
    is_remote = False
    # Without a listing `names` is an error, and what is in it can only be found by name.
    can_list = True

    @abstractmethod
    def find(self, name: str) -> "ByteSource | Folder | None":
        """The file or folder with this relative name, or None. A failure to look raises an error."""

    def find_unchanged(self, name: str) -> "ByteSource | Folder | None":
        """As `find`, but raise if that part was written or removed since the folder was opened.

        It is for the chunks of one tensor, which are found as they are read and must all be of one version.
        """
        return self.find(name)

    @abstractmethod
    def names(self) -> list[str]:
        """The names of the files and folders directly in it, in any order."""

    def sizes_below(self) -> dict[str, int] | None:
        """For a remote folder: the size of each file in and below it, if a few requests can tell."""
        return None

    def prefetch_parts(self, names: Iterable[str], size: int) -> int:
        """A hint that `find_unchanged` will be asked for these, and that about `size` bytes of each are read.

        Returns how many of them, from the first, there was room to fetch.
        """
        return 0


def has_more(source: ByteSource, end: int) -> bool:
    """Whether anything lies after `end` but the few zeros or blanks that transfers and editors add."""
    rest = source.size - end
    return rest > _MOST_PADDING or (rest > 0 and bool(source.read(end, rest).strip(b"\0\x1a \t\r\n")))


def together(is_remote: bool, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, for opening many files. Remote ones are opened in parallel, to overlap their round trips."""
    if not is_remote:
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    threads = ThreadPoolExecutor(_OPENED_TOGETHER, "tensorcli-open")
    try:
        with interrupts.deferred():
            futures = [threads.submit(copy_context().run, work, item) for item in items]
        yield from (future.result() for future in futures)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


class _Cursor(io.RawIOBase):
    def __init__(self, source: ByteSource, offset: int) -> None:
        self._source, self._offset = source, offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        offset += {os.SEEK_SET: 0, os.SEEK_CUR: self._offset, os.SEEK_END: self._source.size}[whence]
        if offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self._source.label)
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        memory = memoryview(buffer).cast("B")[: max(0, self._source.size - self._offset)]
        if memory:
            self._source.read_ranges([(self._offset, memory)])
        self._offset += len(memory)
        return len(memory)


class SubSource(ByteSource):
    """A range of another source's bytes."""

    def __init__(self, base: ByteSource, start: int, size: int) -> None:
        self.label, self.path, self.size = base.label, base.path, size
        self.identity = (base.identity, start, size)
        self.is_remote, self.stream_buffer_bytes = base.is_remote, base.stream_buffer_bytes
        self._base, self._start = base, start

    def expect(self, start: int, stop: int) -> None:
        self._base.expect(self._start + start, self._start + stop)

    def prefetch(self, spans: Iterable[range]) -> None:
        self._base.prefetch(range(self._start + span.start, self._start + span.stop) for span in spans)

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        self._base.read_ranges([(self._start + offset, buffer) for offset, buffer in ranges])
