"""Prefetching chunks from a remote store: all those of one read at once, and the ones after it."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tensorcli.core.chunks import chunk_parts, clipped
from tensorcli.core.regions import Index, Region, Shape, c_strides, size_of, unravel
from tensorcli.storage.source import ByteSource, Folder

# Prefetch this many times as much as has been read, so that reading a few corners wastes nothing.
_GROWTH = 16
_MOST_AHEAD = 64
_BULK_VALUES = 1 << 16


class ReadAhead:
    """Prefetches an array's files. `files` is the box of values in one: a chunk, or a shard of many."""

    def __init__(
        self, folder: Folder, key_of: Callable[[Index], str], shape: Shape, files: Shape, size: int
    ) -> None:
        """`size` is that of a chunk, which is fetched whole; or 0 for shards, which are read in parts."""
        self._folder, self._key_of, self._files, self._size = folder, key_of, files, size
        self._shape = shape
        # The numbers, on each axis, of the files that the job has selected.
        self._expected: tuple[range, ...] | None = None
        self._region: Region = ()
        self._lock = threading.Lock()
        self._values_read = 0
        # The files that have been asked for in this pass, by their place in C order among the expected.
        self._asked: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker does not know which of the later chunks will be its own.
        return ReadAhead, (self._folder, self._key_of, self._shape, self._files, self._size)

    def expect(self, region: Region) -> None:
        sides = list(zip(region, self._files, strict=True))
        if all(0 < span.step <= size for span, size in sides):
            self._region = region
            self._expected = tuple(range(span[0] // size, span[-1] // size + 1) for span, size in sides)

    def _files_of(self, region: Region) -> Iterator[Index]:
        for part in chunk_parts(region, self._files):
            yield tuple(map(int.__floordiv__, part.corner, self._files))

    def before_reading(self, region: Region) -> None:
        files = list(self._files_of(region))
        self._folder.prefetch_parts(map(self._key_of, files), self._size)
        if self._expected is not None:
            with self._lock:
                self._values_read += size_of(region)
                self._go_on(self._expected, files)
            if not self._size and size_of(region) >= _BULK_VALUES:
                self._expect_shards(files)

    def _expect_shards(self, files: list[Index]) -> None:
        for file in files:
            corner = tuple(map(int.__mul__, file, self._files))
            sides = zip(corner, clipped(corner, self._files, self._shape), self._region, strict=True)
            is_all_wanted = all(at in span and at + size - 1 in span for at, size, span in sides)
            if is_all_wanted and isinstance(
                shard := self._folder.find_unchanged(self._key_of(file)), ByteSource
            ):
                shard.expect(0, shard.size)

    def _go_on(self, box: tuple[range, ...], files: list[Index]) -> None:
        counts = tuple(map(len, box))
        inside = (file for file in files if all(map(range.__contains__, box, file)))
        own = [sum(map(int.__mul__, map(range.index, box, file), c_strides(counts))) for file in inside]
        if not own:
            return
        if own[0] == 0 and len(self._asked) == math.prod(counts):
            self._asked.clear()
        self._asked.update(own)
        reach = _GROWTH * (self._values_read // math.prod(self._files))
        later = range(own[0] + 1, min(math.prod(counts), own[-1] + 1 + min(reach, _MOST_AHEAD)))
        wanted, started = itertools.tee(number for number in later if number not in self._asked)
        keys = (self._key_of(tuple(map(range.__getitem__, box, unravel(at, counts)))) for at in wanted)
        self._asked.update(list(itertools.islice(started, self._folder.prefetch_parts(keys, self._size))))
