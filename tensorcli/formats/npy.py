"""NumPy's `.npy` files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorcli.core import interrupts
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Container, Storage, TensorNode
from tensorcli.core.regions import Shape
from tensorcli.core.sink import Slot, Spec, TensorSpec
from tensorcli.formats.base import (
    FileSink,
    FlatContainer,
    OneTensorFile,
    PlainTensorNode,
    ReadContext,
    UnreadableTensor,
    note_lost_attrs,
    note_unused_storage_options,
)
from tensorcli.formats.npy_header import check_array, header_bytes, header_of, npy_refusal
from tensorcli.storage.file_array import FileArray, FileSlot, WritableArray
from tensorcli.storage.local import WritableFile, allocate
from tensorcli.storage.source import ByteSource, SubSource, has_more


def _array_at(source: ByteSource, start: int) -> tuple[FileArray, Storage]:
    header = header_of(SubSource(source, start, source.size - start) if start else source)
    check_array(header, source.size - start)
    array = FileArray(source, start + header.size, header.shape, header.dtype, header.order)
    return array, Storage(
        "npy", stored_bytes=array.nbytes, remarks=("Fortran order",) if header.fortran else ()
    )


def _several_arrays(source: ByteSource) -> Container:
    """What `numpy.save` leaves when it is called again and again on one open file."""
    file, nodes, end = FlatContainer(source.label), dict[str, TensorNode](), 0
    file.hides_narrow_floats = True
    while has_more(source, end):
        interrupts.checkpoint()
        name = str(len(nodes))
        try:
            array, storage = _array_at(source, end)
        except TensorError as error:
            cause = (
                f"the {source.size - end} bytes after array {len(nodes) - 1} cannot be read: {error.cause}"
            )
            fault = TensorError(
                cause, f"Name an array, as in {file.address_of('0')}, or add --exclude {name}."
            )
            nodes[name] = UnreadableTensor(file, name, "npy", fault)
            break
        nodes[name], end = (
            PlainTensorNode(file, name, array, array.stored, storage),
            array.offset + array.nbytes,
        )
    file.list_tensors(nodes, in_creation_order=True)
    return file


def open_container(source: ByteSource, context: ReadContext) -> Container:
    array, storage = _array_at(source, 0)
    if has_more(source, array.offset + array.nbytes):
        return _several_arrays(source)
    return OneTensorFile(source.label, array, array.stored, storage)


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
