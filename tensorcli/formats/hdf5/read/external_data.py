"""Datasets whose bytes are in external raw files. The library would read missing bytes as zeros."""

import itertools
import os
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from tensorcli.core.address import absolute
from tensorcli.core.errors import TensorError
from tensorcli.formats.hdf5.library import Id
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.storage.source import ByteRange, ByteSource


class _Segment(NamedTuple):
    file: ByteSource
    offset: int
    size: int


class RawFiles(ByteSource):
    """The stretches of raw files that hold a dataset, end to end. Each is known to be all there."""

    def __init__(self, dataset: Id, home: InputFile) -> None:
        creation = dataset.get_create_plist()
        parts = [creation.get_external(at) for at in range(creation.get_external_count())]
        # Where relative names start from; None for a file that is not on the disk.
        self.folder = _folder(dataset, home, os.fsdecode(parts[0][0])) if home.is_local else None
        self.size = left = dataset.get_space().get_simple_extent_npoints() * dataset.get_type().get_size()
        self._segments: list[_Segment] = []
        for name, offset, size in parts:
            if used := min(size, left):
                self._segments.append(self._segment(home, os.fsdecode(name), offset, used))
            left -= used
        self._starts = [0, *itertools.accumulate(segment.size for segment in self._segments)]
        first = self._segments[0].file if self._segments else home.source
        self.label, self.path = first.label, first.path
        self.identity = tuple((file.identity, offset, size) for file, offset, size in self._segments)

    def _segment(self, home: InputFile, name: str, offset: int, size: int) -> _Segment:
        path = os.path.join(self.folder or "", name)
        file = home.beside(name) if self.folder is None else home.on_disk(path, name)
        if file is None:
            raise TensorError(
                f"its data is in the external raw file {name}, which is missing",
                f"Put it beside {home.label}." if self.folder is None else f"Put it at {path}.",
            )
        if file.size < offset + size:
            raise TensorError(
                f"its external raw file {name} is truncated: it has {file.size} bytes, "
                f"and the data reaches {offset + size}",
                "Copy or write it again.",
            )
        return _Segment(file, offset, size)

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        wanted: dict[int, list[ByteRange]] = {}
        for start, buffer in ranges:
            while buffer:
                number = bisect_right(self._starts, start) - 1
                inside, count = start - self._starts[number], self._starts[number + 1] - start
                wanted.setdefault(number, []).append((self._segments[number].offset + inside, buffer[:count]))
                start, buffer = start + count, buffer[count:]
        for number, parts in wanted.items():
            self._segments[number].file.read_ranges(parts)

    def check_unchanged(self) -> None:
        for segment in self._segments:
            segment.file.check_unchanged()


def _folder(dataset: Id, home: InputFile, first: str) -> str:
    """Where to look for the raw files. The library tries the current folder; people expect the file's own."""
    prefix = os.fsdecode(dataset.get_access_plist().get_efile_prefix())
    return absolute(prefix) if prefix or os.path.exists(first) else os.path.dirname(home.path)
