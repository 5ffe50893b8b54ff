"""An object on a server as a byte source."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from tensorcli.core.errors import TensorError, TransferError
from tensorcli.storage.remote.range_cache import CachedRange
from tensorcli.storage.remote.session import Session
from tensorcli.storage.remote.site import Site
from tensorcli.storage.remote.transfers import FirstReply, Version, changed, fetch_range, lost, open_object
from tensorcli.storage.source import ByteRange, ByteSource, Folder

# Most formats describe themselves at their start, and zips at their end.
_HEAD_BYTES = _TAIL_BYTES = 64 << 10
_LEAST_REQUEST_BYTES = 4 << 10
# Shorter reads are kept for a while. Longer ones go straight into the reader's buffer, in parts of this size.
_KEPT_BYTES, _PART_BYTES = 1 << 20, 4 << 20
# With more ranges than this at once, those that lie near each other share a request.
_FEW_RANGES = 32
_GAP_BYTES, _SHARED_BYTES = 32 << 10, 512 << 10


def opening(session: Session, site: Site, key: str) -> Future[FirstReply]:
    """The first request for a file, which is made once in a job."""

    def first_request() -> FirstReply:
        opened = open_object(session, site, key, _HEAD_BYTES)
        if not opened.has_ranges or len(opened.head) <= _LEAST_REQUEST_BYTES:
            # It stays for the whole job: it is tiny, or could not be fetched again in parts.
            return opened
        with session.lock:
            stretch = CachedRange((session.token, site.label(key)), 0, memoryview(opened.head), None)
            if not any(held for *_, held in session.held.split(stretch.owner, 0, stretch.stop)):
                session.held.shelve(session.held.add(stretch))
        return opened._replace(head=b"")

    return session.learning(("file", site.label(key)), first_request)


def _neighbours(ranges: list[ByteRange]) -> Iterator[tuple[int, int, list[ByteRange]]]:
    """Ranges in groups that are worth one request, each group with its start and its stop."""
    group: list[ByteRange] = []
    start = stop = 0
    for offset, buffer in sorted(ranges, key=lambda each: each[0]):
        if group and (offset - stop > _GAP_BYTES or offset + len(buffer) - start > _SHARED_BYTES):
            yield start, stop, group
            group = []
        start, stop = (start, max(stop, offset + len(buffer))) if group else (offset, offset + len(buffer))
        group.append((offset, buffer))
    if group:
        yield start, stop, group


class RemoteFile(ByteSource):
    """A file on a server. If it came from a listing, it makes no request until it is used."""

    is_remote = True
    stream_buffer_bytes = 1 << 10

    def __init__(
        self,
        session: Session,
        site: Site,
        key: str,
        find_beside: Callable[[str], "ByteSource | Folder | None"],
        opened: FirstReply | None = None,
    ) -> None:
        self._session, self._site, self._key, self._find_beside = session, site, key, find_beside
        self._known = opened
        self.label = site.label(key)
        # Every reply must have the first one's version, so the contents cannot change within a session.
        self.identity = (session.token, self.label)

    def __getstate__(self) -> dict[str, Any]:
        opened = self._opened
        is_whole = len(opened.head) == self.size
        return {**vars(self), "_known": opened if is_whole else opened._replace(head=b"")}

    @property
    def _opened(self) -> FirstReply:
        if self._known is None:
            self._known = self._session.result(opening(self._session, self._site, self._key))
        return self._known

    @property
    def version(self) -> Version:
        if (version := self._opened.version) is None:
            if self._opened.is_web_page:
                raise TensorError(f"{self.label} is a web page, not a tensor file", "Name another file.")
            raise lost(self.label) if self._opened.dead_end else changed(self.label)
        return version

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.version.size

    @property
    def path(self) -> str | None:  # type: ignore[override]
        return None if self._opened.copy is None else self._opened.copy.path

    def sibling(self, name: str) -> ByteSource | Folder | None:
        if (inside := posixpath.normpath(name)).startswith("/") or inside.split("/")[0] == "..":
            raise TensorError(
                f"{self.label} refers to {name}, which is outside its folder",
                "A remote file may only refer to what lies beside it. Download both, if you trust it.",
            )
        return self._find_beside(inside)

    def check_unchanged(self) -> None:
        """Raise a failure that a library has swallowed. The version was checked as each reply came."""
        if (failure := self._session.failures.pop(self.identity, None)) is not None:
            raise failure

    def start_fetch(self, offset: int, buffer: memoryview) -> Future[None]:
        return self._session.start(self._fetch, self.version, offset, buffer)

    def _fetch(self, version: Version, offset: int, buffer: memoryview) -> None:
        fetch_range(self._session, self._site, self._key, version, offset, buffer)

    def _fetch_shared(self, version: Version, start: int, stop: int, ranges: list[ByteRange]) -> None:
        self._fetch(version, start, data := memoryview(bytearray(stop - start)))
        for offset, buffer in ranges:
            buffer[:] = data[offset - start :][: len(buffer)]

    @property
    def _is_at_hand(self) -> bool:
        return self._opened.copy is not None or len(self._opened.head) == self.size

    def expect(self, start: int, stop: int) -> None:
        if not self._is_at_hand:
            with self._session.lock:
                self._session.prefetcher.add(self, max(start, len(self._opened.head)), min(stop, self.size))

    def prefetch(self, spans: Iterable[range]) -> None:
        if self._is_at_hand:
            return
        merged: list[range] = []
        for span in sorted(spans, key=lambda span: span.start):
            if merged and span.start <= merged[-1].stop and len(merged[-1]) < _SHARED_BYTES:
                span = range((last := merged.pop()).start, max(last.stop, span.stop))
            merged.append(span)
        with self._session.lock:
            for span in merged:
                for stretch in self._session.held.fetch(self, max(0, span.start), min(span.stop, self.size)):
                    self._session.held.shelve(stretch)

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        size, head, wanted = self.size, memoryview(self._opened.head), []
        if self._opened.copy is not None:
            self._opened.copy.read_ranges(ranges)
            return
        for offset, buffer in ranges:
            buffer = buffer.cast("B") if buffer else buffer
            if offset + len(buffer) > size:
                raise self.truncated(size, offset + len(buffer))
            if known := head[offset : offset + len(buffer)]:
                buffer[: len(known)] = known
            if len(known) < len(buffer):
                wanted.append((offset + len(known), buffer[len(known) :]))
        try:
            self._read(wanted)
        except TransferError as error:
            self._session.failures[self.identity] = error
            raise

    def _read(self, ranges: list[ByteRange]) -> None:
        session = self._session
        with session.lock:
            shares = [
                share
                for offset, buffer in ranges
                for share in session.prefetcher.before_reading(self.identity, offset, offset + len(buffer))
            ]
            held, missing = self._sorted_out(ranges)
            if len(missing) <= _FEW_RANGES:
                # Each is taken at once, because the next may push it out.
                for offset, buffer in (each for each in missing if len(each[1]) <= _KEPT_BYTES):
                    held += self._kept(offset, buffer, is_value=bool(shares))
                missing = [each for each in missing if len(each[1]) > _KEPT_BYTES]
            requests = list(self._requests(missing))
            session.prefetcher.after_reading(shares)
        try:
            if arrivals := [each.arrival for each, *_ in held if each.arrival is not None] + requests:
                session.wait(arrivals)
        except BaseException:
            with session.lock:
                # A job that goes on after an error, such as the viewer's, may ask again.
                for stretch in (each for each, *_ in held if each.has_failed):
                    session.held.drop(stretch)
            for request in requests:
                request.cancel()
            raise
        for stretch, offset, buffer in held:
            stretch.arrival = None
            buffer[:] = stretch.data[offset - stretch.start :][: len(buffer)]

    def _sorted_out(
        self, ranges: list[ByteRange]
    ) -> tuple[list[tuple[CachedRange, int, memoryview]], list[ByteRange]]:
        """Split ranges into the parts that are cached, each with its cache entry, and those that are not."""
        held, missing = [], []
        for offset, buffer in ranges:
            for start, stop, stretch in self._session.held.split(self.identity, offset, offset + len(buffer)):
                part = buffer[start - offset : stop - offset]
                if stretch is None:
                    missing.append((start, part))
                else:
                    self._session.held.touch(stretch)
                    held.append((stretch, start, part))
        return held, missing

    def _kept(
        self, offset: int, buffer: memoryview, *, is_value: bool
    ) -> list[tuple[CachedRange, int, memoryview]]:
        """Fetch a short range and some bytes after it. The longer the sequential run, the more is fetched."""
        held, start, stop = self._session.held, offset, offset + len(buffer)
        if any(stretch is None for *_, stretch in held.split(self.identity, start, stop)):
            run = 0 if is_value else held.run_before(self.identity, start)
            ahead = min(run, max(_KEPT_BYTES, min(run // 8, _KEPT_BYTES * 2)))
            if not is_value and start >= self.size - _TAIL_BYTES:
                start, ahead = max(0, self.size - _TAIL_BYTES), _TAIL_BYTES
            fresh = held.fetch(self, start, min(self.size, max(stop + ahead, start + _LEAST_REQUEST_BYTES)))
        else:
            run, fresh = 0, []
        parts, _ = self._sorted_out([(offset, buffer)])
        for stretch in fresh:
            stretch.run += run
            held.shelve(stretch)
        return parts

    def _requests(self, ranges: list[ByteRange]) -> Iterator[Future[None]]:
        for start, stop, group in _neighbours(ranges):
            if len(group) > 1:
                yield self._session.start(self._fetch_shared, self.version, start, stop, group)
            else:
                for at in range(0, stop - start, _PART_BYTES):
                    yield self.start_fetch(start + at, group[0][1][at : at + _PART_BYTES])
