"""The byte sources that the data of a tensor can lie in."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.formats.pytorch.pickles import damaged
from tensorcli.storage.source import ByteRange, ByteSource

_PAGE_BYTES = 1 << 16


def _itself(source: ByteSource) -> ByteSource:
    return source


class LazySource(ByteSource):
    """Bytes of `file` whose position takes a read to find.

    That is put off, since a listing does not need it.
    """

    def __init__(
        self,
        file: ByteSource,
        key: str | int,
        size: int,
        find: Callable[[], ByteSource],
        within: range | None = None,
    ) -> None:
        """`within` is a range of the file that has these bytes, uncompressed, and little else."""
        self.label, self.path, self.size = file.label, file.path, size
        self.identity = (file.identity, key)
        self._file, self._find, self._within = file, find, within

    def expect(self, start: int, stop: int) -> None:
        if self._within is not None:
            self._file.expect(self._within.start + start, self._within.stop - (self.size - stop))

    @cached_property
    def _found(self) -> ByteSource:
        try:
            return self._find()
        except TensorError as error:
            raise error.about(self.label) from error

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        self._found.read_ranges(ranges)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets what was found, and so needs no directory of the file.
        return _itself, (self._found,)


class BytesAsText(ByteSource):
    """Bytes as pickle's protocol 2 has them: each is a character, of one or two bytes of UTF-8.

    Making one reads all the text, to learn where each page of it starts.
    """

    def __init__(self, text: ByteSource, size: int) -> None:
        self.label, self.path, self.size = text.label, text.path, size
        self.identity = (text.identity, "as bytes")
        self._text = text
        # Where each page starts in the text, and in the bytes. A page never starts inside a character.
        self._text_starts, self._starts = [0], [0]
        passed = characters = 0
        for piece in text.pieces(0, text.size):
            for at in range(0, len(piece), _PAGE_BYTES):
                codes = np.frombuffer(piece[at : at + _PAGE_BYTES], np.uint8)
                passed += len(codes)
                characters += int(np.count_nonzero(codes & 0xC0 != 0x80))
                self._text_starts.append(min(passed + int(codes[-1] >= 0xC0), text.size))
                self._starts.append(characters)
        if characters != size:
            raise damaged(f"a NumPy array that needs {size} bytes has {characters}")

    def _page(self, number: int) -> bytes:
        start, stop = self._text_starts[number : number + 2]
        try:
            return self._text.read(start, stop - start).decode().encode("latin-1")
        except UnicodeError as error:
            raise damaged("the data of a NumPy array is not bytes").about(self.label) from error

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        page_of = lru_cache(1)(self._page)
        for offset, buffer in ranges:
            while buffer:
                number = bisect_right(self._starts, offset) - 1
                part = memoryview(page_of(number))[offset - self._starts[number] :][: len(buffer)]
                buffer[: len(part)] = part
                buffer, offset = buffer[len(part) :], offset + len(part)
