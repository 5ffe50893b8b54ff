"""One member of a zip as a byte source, checked against the member's CRC."""

import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, cast
from zipfile import BadZipFile, ZipExtFile, ZipInfo

import deflate

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.source import ByteRange, ByteSource
from tensorcli.storage.spill import Spill

PAGE_BYTES = 1 << 17
_PAGES = "zip pages"
_CURSORS = "zip cursors"
# What zlib and zipfile hold for a stream, beside a page of input.
_CURSOR_BYTES = 64 << 10
# An inflater itself is a few numbers. Its cursor and its pages are in caches that keep to the budget.
_KNOWN_INFLATERS = 1 << 14
# Enough for the commands that make several passes. Reads that need more jump about, and are spilled.
_INFLATIONS = 3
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
    """The product of two polynomials modulo CRC-32's, with the lowest power in the highest bit."""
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
    """A member of a zip. Offsets count from its first byte, which is at `start` in the archive."""

    def __init__(self, archive: ByteSource, info: ZipInfo, start: int, label: str) -> None:
        self.path, self.label, self.size = archive.path, label, info.file_size
        self.identity, self.is_remote = (archive.identity, start), archive.is_remote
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
    """An uncompressed member. A slice reads only its bytes; the CRC is checked once all have been read."""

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
    """A deflated member. Its pickled copies in one process share an inflater, through the run's caches."""

    def __init__(self, archive: ByteSource, info: ZipInfo, start: int, label: str, caches: RunCaches) -> None:
        super().__init__(archive, info, start, label)
        self.caches = caches

    def expect(self, start: int, stop: int) -> None:
        """Inflating begins at the first byte. Where it will end is known only for the whole."""
        if stop == self.payload.stop:
            self.archive.expect(self.start, self.start + self.info.compress_size)

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        inflaters = self.caches.of("zip inflaters")
        inflater = inflaters.get(self.identity, None, lambda: _Inflater(self), 1, _KNOWN_INFLATERS)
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


class _Cursor:
    """A place in a deflate stream."""

    def __init__(self, member: DeflatedMember) -> None:
        self._member = member
        self.rewind()

    def rewind(self) -> None:
        self._stream, self.next_number = self._member.from_start(), 0

    def next_page(self) -> bytes:
        interrupts.checkpoint()
        number, size = self.next_number, self._member.size
        # Should this fail, the next read starts again and meets the same error.
        self.next_number = size + 1
        page = self._stream.read(PAGE_BYTES)
        if len(page) < min(PAGE_BYTES, size - number * PAGE_BYTES):
            cause = f"it inflates to {number * PAGE_BYTES + len(page)} bytes, and claims {size}"
            raise damaged_member(cause).about(self._member.label)
        self.next_number = number + 1
        return page


class _Inflater:
    """Reads a deflate stream, which can only be read from its start, and limits how often it restarts."""

    def __init__(self, member: DeflatedMember) -> None:
        self.lock = threading.Lock()
        self.page_count = -(-member.size // PAGE_BYTES)
        self._member = member
        # The pages inflated so far, and those of them that only led back to a place in mid-stream.
        self._inflated = self._retraced = 0
        self._spilled: tuple[Spill, int] | None = None

    def page(self, number: int) -> bytes:
        member = self._member
        page: bytes | None = member.caches.of(_PAGES).find(member.identity, number)
        if page is not None:
            return page
        if self._spilled is None and (cursor := self._cursor_before(number)):
            self._inflated += number + 1 - cursor.next_number
            while cursor.next_number < number:
                self._keep(cursor.next_number, cursor.next_page())
            return self._keep(number, cursor.next_page())
        spill, start = self._spilled = self._spilled or self._spill()
        offset = number * PAGE_BYTES
        return self._keep(number, spill.read(start + offset, min(PAGE_BYTES, member.size - offset)))

    def _cursor_before(self, number: int) -> _Cursor | None:
        """The nearest cursor before a page.

        None once reads have gone back so often that spilling is cheaper.
        """
        member, size = self._member, _CURSOR_BYTES + PAGE_BYTES
        cursor = member.caches.kept(_CURSORS, self, None, lambda: _Cursor(member), size)
        if cursor.next_number > number:
            cursor.rewind()
        if cursor.next_number or not self._inflated:
            return cursor
        self._retraced += number
        is_cheap = self._retraced <= self.page_count // 2 and self._inflated < _INFLATIONS * self.page_count
        return cursor if is_cheap else None

    def _keep(self, number: int, page: bytes) -> bytes:
        """Threads ask for neighbouring blocks in any order, so the last few pages stay at hand."""
        return self._member.caches.kept(_PAGES, self._member.identity, number, lambda: page, PAGE_BYTES)

    def _spill(self) -> tuple[Spill, int]:
        member, cursor, spill = self._member, _Cursor(self._member), Spill.of(self._member.caches)
        pages = (memoryview(cursor.next_page()) for _ in range(self.page_count))
        return spill, spill.add(member.label, member.size, pages)
