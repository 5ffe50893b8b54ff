"""NumPy's `.npy` files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorcli.core.dtypes import DType
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Container, Storage, TensorNode
from tensorcli.core.regions import Shape
from tensorcli.core.sink import Slot, Spec, TensorSpec
from tensorcli.formats.base import (
    FileSink,
    OneTensorFile,
    ReadContext,
    note_lost_attrs,
    note_unused_storage_options,
)
from tensorcli.formats.npy_header import check_array, header_bytes, header_of, npy_refusal
from tensorcli.storage.file_array import FileArray, FileSlot, WritableArray
from tensorcli.storage.local import WritableFile, allocate
from tensorcli.storage.source import ByteSource


def open_container(source: ByteSource, context: ReadContext) -> Container:
    header = header_of(source)
    check_array(header, source.size, source.label)
    array = FileArray(source, header.size, header.shape, header.dtype, header.order)
    storage = Storage("npy", stored_bytes=array.nbytes, remarks=("Fortran order",) * header.fortran)
    return OneTensorFile(source.label, array, header.dtype, storage)


class Writer(FileSink):
    def refusal(self, spec: TensorSpec) -> str | None:
        return npy_refusal(spec)

    def header(self, shape: Shape, dtype: DType) -> bytes:
        return header_bytes(shape, dtype)

    def begin(self, specs: Sequence[Spec]) -> None:
        note_lost_attrs(specs, self.format)
        note_unused_storage_options(specs, self.format)

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        assert spec.shape is not None and spec.dtype is not None
        header = self.header(spec.shape, spec.dtype)
        size = len(header) + math.prod(spec.shape) * spec.dtype.itemsize
        file = allocate(self.transaction.fresh(size), size, header, self.path)
        yield FileSlot(WritableArray(file, len(header), spec.shape, spec.dtype))

    @contextmanager
    def modify(self, node: TensorNode, layout: Layout | None) -> Iterator[Slot]:
        old = node.open()
        assert isinstance(old, FileArray)
        file = WritableFile(self.transaction.clone(), self.path)
        yield FileSlot(WritableArray(file, old.offset, old.shape, old.stored, old.grain.order))
