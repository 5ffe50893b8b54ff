"""The byte ranges of remote files that are in memory or being fetched. The session's lock guards them."""

import mmap
import weakref
from bisect import bisect_right, insort
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from operator import attrgetter
from typing import Any, Protocol

import numpy as np

_START = attrgetter("start")
# However small the budget, a header that is being parsed must stay at hand.
_LEAST_KEPT_BYTES = 4 << 20
_GRAIN_BYTES = 256 << 10
_MOST_IDLE = 6


class Buffers:
    """Memory for fetched bytes. Large buffers are mapped here and reused.

    malloc keeps freed memory for each thread separately, which nearly doubles the peak, and touching fresh
    pages takes as long as the download.
    """

    def __init__(self) -> None:
        self._idle: deque[mmap.mmap] = deque(maxlen=_MOST_IDLE)

    def new(self, size: int) -> memoryview:
        """Its memory comes back by itself, once no view of it is left."""
        if size < _GRAIN_BYTES:
            return memoryview(bytearray(size))
        memory = self._take(-(-size // _GRAIN_BYTES) * _GRAIN_BYTES)
        array = np.frombuffer(memory, np.uint8, size)
        weakref.finalize(array, self._idle.append, memory)
        return array.data

    def _take(self, size: int) -> mmap.mmap:
        # Any thread may add to them meanwhile, so they are not iterated over.
        with suppress(IndexError):
            for _ in range(len(self._idle)):
                if len(memory := self._idle.popleft()) == size:
                    return memory
                self._idle.append(memory)
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


class Fetcher(Protocol):
    identity: Hashable

    def start_fetch(self, offset: int, buffer: memoryview) -> Future[None]: ...


class CachedRange:
    def __init__(self, owner: Hashable, start: int, data: memoryview, arrival: Future[Any] | None) -> None:
        self.owner, self.start, self.stop = owner, start, start + len(data)
        # `data` is valid once `arrival` is done, or at once if that is None.
        self.data, self.arrival = data, arrival
        # How many bytes up to its end were read one after another.
        self.run = len(data)

    @property
    def has_failed(self) -> bool:
        arrival = self.arrival
        return arrival is not None and arrival.done() and arrival.exception() is not None


class _LruRanges:
    """Cached ranges in the order of their last use."""

    def __init__(self, limit: int) -> None:
        self.stretches: OrderedDict[CachedRange, None] = OrderedDict()
        self.limit, self.size = limit, 0


class RangeCache:
    """A cache of byte ranges. No two overlap, so a cached byte is never fetched again."""

    def __init__(self, limit: int) -> None:
        self._by_file: dict[Hashable, list[CachedRange]] = {}
        self._buffers = Buffers()
        # Headers and values have separate shares, so that a pass over values cannot evict the headers.
        self._small = _LruRanges(max(limit, _LEAST_KEPT_BYTES))
        self._spent = _LruRanges(limit // 2)

    def clear(self) -> None:
        self._by_file.clear()
        for shelf in (self._small, self._spent):
            shelf.stretches.clear()

    def split(self, owner: Hashable, start: int, stop: int) -> Iterator[tuple[int, int, CachedRange | None]]:
        """Split a range into parts, each with the cache entry that holds it, or None."""
        held = self._by_file.get(owner, [])
        at = max(0, bisect_right(held, start, key=_START) - 1)
        while start < stop and at < len(held) and (stretch := held[at]).start < stop:
            at += 1
            if stretch.stop > start:
                if stretch.start > start:
                    yield start, stretch.start, None
                yield max(start, stretch.start), min(stop, stretch.stop), stretch
                start = stretch.stop
        if start < stop:
            yield start, stop, None

    def run_before(self, owner: Hashable, offset: int) -> int:
        """How many bytes were read one after another up to exactly there."""
        before = next(self.split(owner, offset - 1, offset))[2]
        return before.run if before is not None and before.stop == offset else 0

    def add(self, stretch: CachedRange) -> CachedRange:
        insort(self._by_file.setdefault(stretch.owner, []), stretch, key=_START)
        return stretch

    def fetch(self, file: Fetcher, start: int, stop: int) -> list[CachedRange]:
        """Request the missing parts of a range. The new entries stay until they are shelved or dropped."""
        gaps = [(low, high) for low, high, stretch in self.split(file.identity, start, stop) if not stretch]
        buffers = ((low, self._buffers.new(high - low)) for low, high in gaps)
        return [
            self.add(CachedRange(file.identity, low, data, file.start_fetch(low, data)))
            for low, data in buffers
        ]

    def shelve(self, stretch: CachedRange, *, is_spent: bool = False) -> None:
        """Keep an entry for as long as there is room."""
        shelf = self._spent if is_spent else self._small
        shelf.stretches[stretch] = None
        shelf.size += len(stretch.data)
        while shelf.size > shelf.limit and len(shelf.stretches) > 1:
            self.drop(next(iter(shelf.stretches)))

    def touch(self, stretch: CachedRange) -> None:
        if stretch in self._small.stretches:
            self._small.stretches.move_to_end(stretch)

    def drop(self, stretch: CachedRange) -> None:
        for shelf in (self._small, self._spent):
            if stretch in shelf.stretches:
                del shelf.stretches[stretch]
                shelf.size -= len(stretch.data)
        held = self._by_file.get(stretch.owner, [])
        if held and held[at := bisect_right(held, stretch.start, key=_START) - 1] is stretch:
            del held[at]
