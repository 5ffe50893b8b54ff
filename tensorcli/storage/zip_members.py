"""One member of a zip as a byte source, checked against the member's CRC."""

import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, cast
from zipfile import BadZipFile, ZipExtFile, ZipInfo

import deflate

from tensorcli.core import interrupts
from tensorcli.core.disk import SCRATCH_HINT, require_space
from tensorcli.core.errors import TensorError
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.source import ByteRange, ByteSource

PAGE_BYTES = 1 << 20
_PAGES = "zip pages"
# Enough for the commands that make several passes. Reads that need more jump about, and get a spill file.
_INFLATIONS = 3
_OPEN_INFLATERS = 64
# Shorter ranges are too many to keep a CRC of each, and are read again for the check.
_LEAST_CHECKED_BYTES = 32 << 10
_COUNTING = threading.Lock()


def damaged_member(what: str) -> TensorError:
    return TensorError(f"the member is damaged: {what}", "Copy or write the file again.")


def crc_of(pieces: Iterable[memoryview], crc: int = 0) -> int:
    for piece in pieces:
        crc = deflate.crc32(piece, crc)
    return crc


def _product(a: int, b: int) -> int:
    """Of two polynomials modulo CRC-32's, with the lowest power in the highest bit."""
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ 0xEDB88320 * (b & 1)
    return product


@lru_cache(1024)
def _shift(size: int) -> int:
    """The factor by which a CRC enters that of the same bytes with `size` more after them."""
    if size < 2:
        return 1 << 31 >> 8 * size
    return _product(_shift(size // 2), _shift(size - size // 2))


class ZipMember(ByteSource):
    """Offsets count from the member's first byte, which lies at `start` in the archive."""

    def __init__(self, archive: ByteSource, info: ZipInfo, start: int, label: str) -> None:
        self.path, self.label, self.size = archive.path, label, info.file_size
        self.identity, self.is_distant = (archive.identity, start), archive.is_distant
        self.archive, self.info, self.start = archive, info, start
        # The bytes that readers want. Reading all of them checks the whole member.
        self.payload = range(info.file_size)

    def from_start(self) -> IO[bytes]:
        """A forward-only stream, which inflates no more than is read. Use it under `zip_errors`."""
        return cast(IO[bytes], ZipExtFile(self.archive.stream(self.start), "r", self.info))

    @contextmanager
    def zip_errors(self) -> Iterator[None]:
        try:
            yield
        except BadZipFile as error:
            raise self.bad_crc() from error
        except (zlib.error, EOFError) as error:
            raise damaged_member(f"it will not inflate ({str(error) or 'it ends early'})").about(
                self.label
            ) from error

    def bad_crc(self) -> TensorError:
        return damaged_member("its data fails the CRC check").about(self.label)


class StoredMember(ZipMember):
    """A slice reads only the slice. Once as many bytes have been read as the payload has, the CRC is due."""

    _bytes_read = 0
    _verified = False
    _is_in_worker = False

    def __init__(self, archive: ByteSource, info: ZipInfo, start: int, label: str) -> None:
        super().__init__(archive, info, start, label)
        # The size and the CRC of ranges that were read, by offset, so that the check need not read them.
        self._checked: dict[int, tuple[int, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_checked": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_in_worker=True)

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        wanted = list(ranges)
        self.archive.read_ranges((self.start + offset, buffer) for offset, buffer in wanted)
        least = min(_LEAST_CHECKED_BYTES, self.size)
        unchecked = () if self._verified else wanted
        checked = {at: (len(part), deflate.crc32(part)) for at, part in unchecked if len(part) >= least}
        with _COUNTING:
            self._checked.update(checked)
            self._bytes_read += sum(len(buffer) for _, buffer in wanted)
        # A worker sees only its own task's reads, so the one that meets the end checks for all.
        ends = (offset + len(buffer) for offset, buffer in wanted)
        meets_end = self._is_in_worker and self.payload.stop in ends
        if meets_end or self._bytes_read >= len(self.payload):
            self.verify()

    def expect(self, start: int, stop: int) -> None:
        self.archive.expect(self.start + start, self.start + stop)

    def actual_crc(self, archive: ByteSource) -> int:
        return crc_of(archive.pieces(self.start, self.start + self.info.file_size))

    def _crc_from_ranges(self) -> int:
        with _COUNTING:
            checked = sorted(self._checked.items())
        crc = end = 0
        for offset, (size, part) in [*checked, (self.size, (0, 0))]:
            if offset >= end:
                crc = crc_of(self.archive.pieces(self.start + end, self.start + offset), crc)
                crc, end = _product(crc, _shift(size)) ^ part, offset + size
        return crc

    def verify(self) -> None:
        if not self._verified and self._crc_from_ranges() != self.info.CRC:
            raise self.bad_crc()
        self._verified = True


class DeflatedMember(ZipMember):
    """Its pickled copies in one process share an inflater, which they find in the run's caches."""

    def __init__(self, archive: ByteSource, info: ZipInfo, start: int, label: str, caches: RunCaches) -> None:
        super().__init__(archive, info, start, label)
        self.caches = caches

    def expect(self, start: int, stop: int) -> None:
        """Inflating begins at the first byte. Where it will end is known only for the whole."""
        if stop == self.payload.stop:
            self.archive.expect(self.start, self.start + self.info.compress_size)

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        inflaters = self.caches.of("zip inflaters")
        inflater = inflaters.get(self.identity, None, lambda: _Inflater(self), 1, _OPEN_INFLATERS)
        for offset, buffer in ranges:
            self._fill(inflater, offset, buffer)

    def _fill(self, inflater: "_Inflater", offset: int, buffer: memoryview) -> None:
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


class _Inflater:
    """A deflate stream can only be read from its start. This bounds how often that is done."""

    def __init__(self, member: DeflatedMember) -> None:
        self.lock = threading.Lock()
        self.page_count = -(-member.info.file_size // PAGE_BYTES)
        self._member = member
        self._pages: Iterator[tuple[int, bytes]] = iter(())
        self._last = self.page_count
        self._inflated = 0
        self._spill: IO[bytes] | None = None

    def page(self, number: int) -> bytes:
        page: bytes | None = self._member.caches.of(_PAGES).find(self._member.identity, number)
        if page is not None:
            return page
        if self._spill is None and number <= self._last and self._inflated >= _INFLATIONS * self.page_count:
            self._spill = self._spilled()
        if self._spill is not None:
            page = os.pread(self._spill.fileno(), PAGE_BYTES, number * PAGE_BYTES)
            self._keep(number, page)
            return page
        if number <= self._last:
            self._pages = self._inflate()
        # Should this fail, the next read starts again and meets the same error.
        self._last = self.page_count
        for at, page in self._pages:
            self._inflated += 1
            self._keep(at, page)
            if at == number:
                self._last = at
                return page
        raise AssertionError(f"page {number} is past the end")

    def _keep(self, number: int, page: bytes) -> None:
        """Threads ask for neighbouring blocks in any order, so the last few pages stay at hand."""
        self._member.caches.kept(_PAGES, self._member.identity, number, lambda: page, PAGE_BYTES)

    def _inflate(self) -> Iterator[tuple[int, bytes]]:
        size, stream = self._member.info.file_size, self._member.from_start()
        for number in range(self.page_count):
            interrupts.checkpoint()
            page = stream.read(PAGE_BYTES)
            if len(page) < min(PAGE_BYTES, size - number * PAGE_BYTES):
                cause = f"it inflates to {number * PAGE_BYTES + len(page)} bytes, and claims {size}"
                raise damaged_member(cause).about(self._member.label)
            yield number, page

    def _spilled(self) -> IO[bytes]:
        member = self._member
        folder = member.caches.spill_folder or tempfile.gettempdir()
        require_space(folder, member.info.file_size, f"inflating {member.label}", SCRATCH_HINT)
        # It has no name, so nothing is left behind.
        spill = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, spill.close)
        spill.writelines(page for _, page in self._inflate())
        spill.flush()
        return spill
