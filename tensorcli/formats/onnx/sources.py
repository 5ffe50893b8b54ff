"""The values of ONNX tensors that are not plain arrays in the file: varints, strings and sparse ones."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT32, INT64
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, c_strides, shape_of, size_of, to_slices, whole
from tensorcli.core.tensor import Source
from tensorcli.formats.onnx.wire import LONGEST_VARINT, damaged
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteRange, ByteSource

_PAGE_BYTES = 64 << 10
_PAGE_ENTRIES = 32 << 10
# What a page costs in an index.
_INDEX_BYTES = 80


class InMemoryBytes(ByteSource):
    """Values that the file has in scattered fields, gathered in memory."""

    def __init__(self, file: ByteSource, offset: int, data: bytes) -> None:
        self.label, self.size, self.identity = file.label, len(data), (file.identity, offset)
        self._data = data

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        for offset, buffer in ranges:
            buffer[:] = self._data[offset : offset + len(buffer)]


def _decode_varints(data: HostArray) -> HostArray:
    ends = np.flatnonzero(data < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.max() > LONGEST_VARINT:
        raise damaged("one of a tensor's numbers does not end")
    starts = ends - lengths
    values = (data[starts] & 0x7F).astype(np.uint64)
    for place in range(1, lengths.max()):
        longer = np.flatnonzero(lengths > place)
        values[longer] |= (data[starts[longer] + place] & 0x7F).astype(np.uint64) << np.uint64(7 * place)
    return values


class Varints(ByteSource):
    """A run of `count` varints, as the bytes that they would be at `width` bytes each.

    They differ in length, so the first read scans them all, to learn which values each page holds.
    """

    def __init__(
        self, file: ByteSource, span: range, count: int, width: int, name: str, caches: RunCaches
    ) -> None:
        self.label, self.path, self.size = file.label, file.path, count * width
        self.identity = (file.identity, span, width)
        self._file, self._span, self._width, self._name, self._caches = file, span, width, name, caches

    def _bytes(self, start: int, stop: int) -> HostArray:
        return np.frombuffer(self._file.read(start, stop - start), np.uint8)

    def _scan(self) -> tuple[list[int], list[int]]:
        """Where pages start and end, in the file and in the decoded bytes."""
        stored, decoded = [self._span.start], [0]
        while (at := stored[-1]) < self._span.stop:
            interrupts.checkpoint()
            ends = np.flatnonzero(self._bytes(at, min(at + _PAGE_BYTES, self._span.stop)) < 0x80)
            if not ends.size:
                raise damaged(f"a number in {self._name!r} does not end").about(self.label)
            stored.append(at + int(ends[-1]) + 1)
            decoded.append(decoded[-1] + ends.size * self._width)
        if decoded[-1] != self.size:
            found, needed = decoded[-1] // self._width, self.size // self._width
            raise damaged(f"{self._name!r} has {found} values, and its shape needs {needed}").about(
                self.label
            )
        return stored, decoded

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        cost = _INDEX_BYTES * (len(self._span) // _PAGE_BYTES + 4)
        stored, decoded = self._caches.kept("onnx", self.identity, self.size, self._scan, cost)
        current, values = -1, memoryview(b"")
        for offset, buffer in ranges:
            while buffer:
                if (page := bisect_right(decoded, offset) - 1) != current:
                    try:
                        numbers = _decode_varints(self._bytes(stored[page], stored[page + 1]))
                    except TensorError as error:
                        raise error.about(self.label) from error
                    # The low bits are the value, whether it is a signed integer or the bits of a float.
                    current, values = page, numbers.astype(f"<u{self._width}").view(np.uint8).data
                part = values[offset - decoded[page] :][: len(buffer)]
                buffer[: len(part)] = part
                buffer, offset = buffer[len(part) :], offset + len(part)


class SixBitFloats(Source):
    """6-bit floats stored one to a byte, as in a typed field. raw_data packs them."""

    def __init__(self, file: ByteSource, offset: int, shape: Shape, type_name: str) -> None:
        super().__init__(shape, FLOAT32)
        self.path, self._type_name = file.path, type_name
        self._bytes = FileArray(file, offset, shape, np.dtype(np.uint8))

    def load(self, region: Region) -> HostArray:
        import ml_dtypes

        bits = np.asarray(self._bytes.load(region) & 0x3F)
        return np.asarray(bits.view(getattr(ml_dtypes, self._type_name)), FLOAT32)


class Strings(Source):
    """`spans` has the start and the end of each string in the file, along its last axis."""

    def __init__(self, file: ByteSource, spans: HostArray) -> None:
        super().__init__(spans.shape[:-1], np.dtype(object))
        self.file, self.path, self._spans = file, file.path, spans
        self.element_bytes += 2 * int(np.diff(spans).sum()) // max(1, self.size)

    def load(self, region: Region) -> HostArray:
        spans = self._spans[to_slices(region)].reshape(-1, 2)
        # Strings that follow each other, but for a tag and a length, are read as one.
        gaps = np.flatnonzero(spans[1:, 0] - spans[:-1, 1] > 2 * LONGEST_VARINT) + 1
        runs = [run.tolist() for run in np.split(spans, gaps) if len(run)]
        ranges = [(run[0][0], memoryview(bytearray(run[-1][1] - run[0][0]))) for run in runs]
        self.file.read_ranges([each for each in ranges if each[1]])
        texts = [
            str(data[start - offset : stop - offset], "utf-8", "surrogateescape")
            for run, (offset, data) in zip(runs, ranges, strict=True)
            for start, stop in run
        ]
        return np.array(texts, object).reshape(shape_of(region))


class Sparse(Source):
    """Values at ascending positions, with zeros between. `indices` are flat, or have a column an axis.

    The first read checks all the indices, and notes where each page of them starts.
    """

    def __init__(
        self,
        file: ByteSource,
        offset: int,
        name: str,
        shape: Shape,
        values: Source,
        indices: Source,
        caches: RunCaches,
    ) -> None:
        super().__init__(shape, values.dtype)
        self.path, self._file, self._name, self._caches = file.path, file, name, caches
        self._offset, self._values, self._indices = offset, values, indices

    def _entries(self, page: int) -> range:
        return range(self._values.size)[page * _PAGE_ENTRIES :][:_PAGE_ENTRIES]

    def _unsound(self, what: str) -> TensorError:
        return damaged(f"the indices of {self._name!r} {what}").about(self._file.label)

    def _positions(self, page: int) -> HostArray:
        indices = self._indices.load((self._entries(page), *whole(self._indices.shape[1:]))).astype(INT64)
        is_flat = indices.ndim == 1
        if ((indices < 0) | (indices >= np.array(self.size if is_flat else self.shape))).any():
            raise self._unsound("lie outside its shape")
        return indices if is_flat else indices @ np.array(c_strides(self.shape), INT64)

    def _scan(self) -> Sequence[int]:
        firsts, last = [], -1
        for page in range(math.ceil(self._values.size / _PAGE_ENTRIES)):
            interrupts.checkpoint()
            positions = self._positions(page)
            if (np.diff(positions, prepend=last) <= 0).any():
                raise self._unsound("do not ascend")
            firsts.append(int(positions[0]))
            last = int(positions[-1])
        return [*firsts, last + 1]

    def load(self, region: Region) -> HostArray:
        box, shape = region or (range(1),), self.shape or (1,)
        out = (
            np.full(shape_of(box), "", object)
            if self.dtype.hasobject
            else np.zeros(shape_of(box), self.dtype)
        )
        if not size_of(box):
            return out
        cost = _INDEX_BYTES * (self._values.size // _PAGE_ENTRIES + 4)
        bounds = self._caches.kept("onnx", self._file.identity, self._offset, self._scan, cost)
        low, high = (int(np.ravel_multi_index([span[end] for span in box], shape)) for end in (0, -1))
        for page, (first, beyond) in enumerate(pairwise(bounds)):
            if first <= high and low < beyond:
                self._scatter(page, box, shape, out)
        return out.reshape(shape_of(region))

    def _scatter(self, page: int, box: Region, shape: Shape, out: HostArray) -> None:
        places, is_inside = [], np.ones(len(self._entries(page)), bool)
        for index, span in zip(np.unravel_index(self._positions(page), shape), box, strict=True):
            place, between = np.divmod(index - span.start, span.step)
            is_inside &= (between == 0) & (place >= 0) & (place < len(span))
            places.append(place)
        values = self._values.load((self._entries(page),))
        out[tuple(place[is_inside] for place in places)] = values[is_inside]
