"""The bytes of one zip member as a file of their own, checked against the member's CRC."""

import os
import tempfile
import threading
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import IO, Any, cast
from zipfile import BadZipFile, ZipExtFile, ZipInfo

import deflate

from tensorcli.core import interrupts
from tensorcli.core.disk import SCRATCH_HINT, require_space
from tensorcli.core.errors import TensorError
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.members import read_pieces
from tensorcli.storage.file_array import DataFile

PAGE_BYTES = 1 << 20
_WINDOW_PAGES = 32
# Enough for the commands that make several passes. Reads that need more jump about, and get a spill file.
_INFLATIONS = 3
_LOCK = threading.Lock()


def damaged(what: str) -> TensorError:
    return TensorError(f"the member is damaged: {what}", "Copy or write the file again.")


def crc_of(pieces: Iterable[memoryview]) -> int:
    crc = 0
    for piece in pieces:
        crc = deflate.crc32(piece, crc)
    return crc


class Content(DataFile):
    """Offsets count from the member's first byte, which lies at `start` in the archive."""

    def __init__(self, archive: DataFile, info: ZipInfo, start: int, label: str) -> None:
        self.path, self.label = archive.path, label
        self.archive, self.info, self.start = archive, info, start
        # The array's bytes. Reading all of them checks the whole member.
        self.payload = range(info.file_size)

    @contextmanager
    def opened(self, flags: int = os.O_RDONLY) -> Iterator[int]:
        with self.archive.opened(flags) as descriptor:
            yield descriptor

    def stream(self) -> IO[bytes]:
        """From the first byte on. Read it under `zip_errors`."""
        return cast(IO[bytes], ZipExtFile(cast(IO[bytes], _Cursor(self.archive, self.start)), "r", self.info))

    @contextmanager
    def zip_errors(self) -> Iterator[None]:
        try:
            yield
        except BadZipFile as error:
            raise self.bad_crc() from error
        except (zlib.error, EOFError) as error:
            raise damaged(f"it will not inflate ({str(error) or 'it ends early'})").about(
                self.label
            ) from error

    def bad_crc(self) -> TensorError:
        return damaged("its data fails the CRC check").about(self.label)


class _Cursor:
    """As much of a file object as `ZipExtFile` needs, with no descriptor held between reads."""

    def __init__(self, file: DataFile, offset: int) -> None:
        self._file, self._offset = file, offset

    def read(self, count: int) -> bytes:
        with self._file.opened() as descriptor:
            data = os.pread(descriptor, count, self._offset)
        self._offset += len(data)
        return data


class StoredContent(Content):
    """A slice reads only the slice. Once as many bytes have been read as the array has, the CRC is due."""

    _bytes_read = 0
    _verified = False
    _is_in_worker = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_in_worker=True)

    def read_exactly(self, descriptor: int, buffer: memoryview, offset: int) -> None:
        self.archive.read_exactly(descriptor, buffer, self.start + offset)
        with _LOCK:
            self._bytes_read += len(buffer)
        # A worker sees only its own task's reads, so the one that meets the end checks for all.
        meets_end = self._is_in_worker and offset + len(buffer) == self.payload.stop
        if meets_end or self._bytes_read >= len(self.payload):
            self.verify()

    def actual_crc(self, archive: DataFile) -> int:
        return crc_of(read_pieces(archive, self.start, self.start + self.info.file_size))

    def verify(self) -> None:
        if not self._verified and self.actual_crc(self.archive) != self.info.CRC:
            raise self.bad_crc()
        self._verified = True


class DeflatedContent(Content):
    """Its pickled copies in one process share an inflater, which they find by `token`."""

    def __init__(
        self, archive: DataFile, info: ZipInfo, start: int, label: str, options: ReadOptions
    ) -> None:
        super().__init__(archive, info, start, label)
        self.token = os.urandom(16)
        self.window_pages = max(2, min(_WINDOW_PAGES, options.memory // (8 * PAGE_BYTES)))
        self.scratch = options.scratch

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeflatedContent) and other.token == self.token

    def read_exactly(self, descriptor: int, buffer: memoryview, offset: int) -> None:
        with _LOCK:
            inflater = _inflater(self)
        end = offset + len(buffer)
        # Held for the whole read, so that other threads do not run ahead of it.
        with inflater.lock, self.zip_errors():
            while buffer:
                number, skip = divmod(offset, PAGE_BYTES)
                part = memoryview(inflater.page(number))[skip : skip + len(buffer)]
                buffer[: len(part)] = part
                buffer, offset = buffer[len(part) :], offset + len(part)
            if end == self.payload.stop:
                inflater.page(inflater.page_count - 1)


class _Window:
    """The pages last used, of all members: threads ask for neighbouring blocks in any order."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._pages: OrderedDict[tuple[bytes, int], bytes] = OrderedDict()

    def get(self, key: tuple[bytes, int]) -> bytes | None:
        with _LOCK:
            if key in self._pages:
                self._pages.move_to_end(key)
            return self._pages.get(key)

    def put(self, key: tuple[bytes, int], page: bytes) -> None:
        with _LOCK:
            self._pages[key] = page
            if len(self._pages) > self._size:
                self._pages.popitem(last=False)


class _Inflater:
    """A deflate stream can only be read from its start. This bounds how often that is done."""

    def __init__(self, content: DeflatedContent) -> None:
        self.lock = threading.Lock()
        self.page_count = -(-content.info.file_size // PAGE_BYTES)
        self._content = content
        self._window = _window(content.window_pages)
        self._pages: Iterator[tuple[int, bytes]] = iter(())
        self._last = self.page_count
        self._inflated = 0
        self._spill: IO[bytes] | None = None

    def page(self, number: int) -> bytes:
        token = self._content.token
        if (page := self._window.get((token, number))) is not None:
            return page
        if self._spill is None and number <= self._last and self._inflated >= _INFLATIONS * self.page_count:
            self._spill = self._spilled()
        if self._spill is not None:
            page = os.pread(self._spill.fileno(), PAGE_BYTES, number * PAGE_BYTES)
            self._window.put((token, number), page)
            return page
        if number <= self._last:
            self._pages = self._inflate()
        # Should this fail, the next read starts again and meets the same error.
        self._last = self.page_count
        for at, page in self._pages:
            self._inflated += 1
            self._window.put((token, at), page)
            if at == number:
                self._last = at
                return page
        raise AssertionError(f"page {number} is past the end")

    def _inflate(self) -> Iterator[tuple[int, bytes]]:
        size, stream = self._content.info.file_size, self._content.stream()
        for number in range(self.page_count):
            interrupts.checkpoint()
            page = stream.read(PAGE_BYTES)
            if len(page) < min(PAGE_BYTES, size - number * PAGE_BYTES):
                cause = f"it inflates to {number * PAGE_BYTES + len(page)} bytes, and claims {size}"
                raise damaged(cause).about(self._content.label)
            yield number, page

    def _spilled(self) -> IO[bytes]:
        content = self._content
        folder = content.scratch or tempfile.gettempdir()
        require_space(folder, content.info.file_size, f"inflating {content.label}", SCRATCH_HINT)
        # It has no name, so nothing is left behind.
        spill = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, spill.close)
        spill.writelines(page for _, page in self._inflate())
        spill.flush()
        return spill


_window = cache(_Window)
_inflater = lru_cache(maxsize=64)(_Inflater)
