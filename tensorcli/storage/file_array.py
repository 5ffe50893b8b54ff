"""An uncompressed array at an offset of a file: the storage under most formats."""

import os
from collections.abc import Iterator

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import DType, native
from tensorcli.core.regions import Region, Shape, c_strides, shape_of, size_of
from tensorcli.core.resources import available_memory
from tensorcli.core.sink import Slot
from tensorcli.core.spans import Spans, dense_stretch, halves, plan_spans
from tensorcli.core.tensor import Source
from tensorcli.storage.local import CAN_ADVISE, WritableFile, write_all
from tensorcli.storage.source import ByteRange, ByteSource

# Reading through a hole of this size costs about as much as another system call.
GAP_BYTES = 8 << 10
SPARSE_READ_BYTES = 2 << 20
# What was written this much earlier has reached the disk.
_WRITE_BEHIND_BYTES = 256 << 20


def bytes_of(array: HostArray) -> memoryview:
    """The memory of a C-contiguous array of any type without objects."""
    return array.reshape(-1).view(np.uint8).data


def packed(block: HostArray, dtype: DType) -> HostArray:
    """The block in C order and the byte order of `dtype`."""
    return block.astype(dtype, order="C", copy=False)


class FileArray(Source):
    """`order` has the axes from the slowest to the fastest, if that is not C order."""

    def __init__(
        self, file: ByteSource, offset: int, shape: Shape, stored: DType, order: tuple[int, ...] | None = None
    ) -> None:
        super().__init__(shape, native(stored), Grain.of(len(shape), None, order))
        self.file = file
        self.path = file.path
        self.offset = offset
        self.stored = stored
        self._is_transposed = order is not None and order != tuple(range(len(shape)))
        self._stored_shape = tuple(shape[axis] for axis in self.grain.order) if self._is_transposed else shape

    def _in_storage_order(self, region: Region) -> Region:
        return tuple(region[axis] for axis in self.grain.order) if self._is_transposed else region

    def _spans(self, region: Region, gap_bytes: int) -> Spans:
        """The runs of the file that hold a region, which is given in the storage's order of axes."""
        if shape_of(region) == self._stored_shape:
            return Spans([0], self.size, self._stored_shape, c_strides(self._stored_shape))
        return plan_spans(self._stored_shape, region, gap_bytes // max(1, self.stored.itemsize))

    def _parts(self, spans: Spans, array: HostArray) -> Iterator[ByteRange]:
        memory, itemsize = bytes_of(array), self.stored.itemsize
        size = spans.length * itemsize
        for number, start in enumerate(spans.starts):
            yield self.offset + start * itemsize, memory[number * size : (number + 1) * size]

    def _read(self, ranges: list[ByteRange]) -> None:
        self.file.read_ranges(ranges)

    def _fill(self, region: Region, out: HostArray) -> None:
        if out.shape == self._stored_shape and self.stored == self.dtype:
            self._read([(self.offset, bytes_of(out))])
            return
        spans = self._spans(region, GAP_BYTES)
        count, itemsize = len(spans.starts), self.stored.itemsize
        if not spans.dense and count * spans.length * itemsize > SPARSE_READ_BYTES:
            axis, first, second = halves(region)
            for part, target in zip((first, second), np.split(out, [len(first[axis])], axis), strict=True):
                self._fill(part, target)
            return
        direct = spans.dense and self.stored == self.dtype
        buffer = out if direct else np.empty(count * spans.length, self.stored)
        self._read(list(self._parts(spans, buffer)))
        if not direct:
            strides = [step * itemsize for step in (spans.length, *spans.strides)]
            wanted = np.ndarray((count, *spans.shape), self.stored, bytes_of(buffer), strides=strides)
            out.reshape(wanted.shape)[...] = wanted

    def expect(self, region: Region) -> None:
        if stretch := dense_stretch(self._stored_shape, self._in_storage_order(region)):
            size = self.stored.itemsize
            self.file.expect(self.offset + stretch.start * size, self.offset + stretch.stop * size)

    def load(self, region: Region) -> HostArray:
        region = self._in_storage_order(region)
        out = np.empty(shape_of(region), self.dtype)
        if out.nbytes:
            self._fill(region, out)
        return out.transpose(np.argsort(self.grain.order)) if self._is_transposed else out

    def load_into(self, region: Region, out: HostArray) -> None:
        if self._is_transposed:
            super().load_into(region, out)
            return
        self._fill(region, out)


class WritableArray(FileArray):
    """An array in a draft or a scratch file."""

    file: WritableFile
    _spares_cache = False

    def prefetch(self, region: Region) -> None:
        """Have the system start reading a region that will be wanted soon."""
        spans, itemsize = self._spans(self._in_storage_order(region), GAP_BYTES), self.stored.itemsize
        with self.file.opened(os.O_RDONLY) as descriptor:
            for start in spans.starts if CAN_ADVISE else ():
                offset = self.offset + start * itemsize
                os.posix_fadvise(descriptor, offset, spans.length * itemsize, os.POSIX_FADV_WILLNEED)

    def spare_the_cache(self) -> None:
        """For a large array that is written or read once: keep it from filling the page cache.

        Linux stalls a writer once a fifth of the memory waits for the disk, and evicts the input meanwhile.
        """
        is_large = self.nbytes > _WRITE_BEHIND_BYTES and self.nbytes > available_memory() // 5
        self._spares_cache = is_large and CAN_ADVISE

    def _release(self, descriptor: int, offset: int, size: int) -> None:
        """Start writing the dirty pages to disk, and drop the others from the page cache."""
        if self._spares_cache and size >= 1 << 18 and offset >= 0:
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)

    def write(self, region: Region, block: HostArray) -> None:
        if not size_of(region) * self.stored.itemsize:
            return
        region, block = self._in_storage_order(region), block.transpose(self.grain.order)
        with self.file.opened(os.O_WRONLY) as descriptor:
            for offset, memory in self._parts(self._spans(region, 0), packed(block, self.stored)):
                write_all(descriptor, memory, offset)
                self._release(descriptor, offset, len(memory))
                self._release(descriptor, offset - _WRITE_BEHIND_BYTES, len(memory))

    def _read(self, ranges: list[ByteRange]) -> None:
        super()._read(ranges)
        if self._spares_cache:
            with self.file.opened(os.O_RDONLY) as descriptor:
                for offset, memory in ranges:
                    self._release(descriptor, offset, len(memory))


class FileSlot(Slot):
    """A slot that workers write straight into the file."""

    any_region = True

    def __init__(self, array: WritableArray, *, is_read_again: bool = False) -> None:
        super().__init__(array.grain, array.write)
        if not is_read_again:
            array.spare_the_cache()
