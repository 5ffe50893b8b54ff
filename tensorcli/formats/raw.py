"""Raw buffers: bytes with no header, described on the command line."""

import math

from tensorcli.core.dtypes import PACKED_TYPES, DType, dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Storage
from tensorcli.core.regions import Shape, complete_shape
from tensorcli.formats import npy
from tensorcli.formats.base import OneTensorFile, ReadContext
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.packed_array import PackedArray
from tensorcli.storage.source import ByteSource


def _shape_that_fills(asked: Shape, size: int, bits: int) -> Shape | None:
    """Packed values may leave part of the last byte empty. With a -1, the most that fit are taken."""
    counts = range(8 * size // bits, max(-1, 8 * (size - 1) // bits), -1)
    return next((shape for count in counts if (shape := complete_shape(asked, count)) is not None), None)


def open_container(source: ByteSource, context: ReadContext) -> Container:
    (dtype, asked, offset, wanted, *_), length = context.raw, source.size
    if dtype is None or asked is None:
        raise TensorError(
            "a raw file does not say what it holds",
            "Give --raw-dtype and --raw-shape; one -1 in the shape is worked out.",
        )
    if offset > length:
        raise TensorError(f"--raw-offset {offset} is past its end, at {length} bytes", "Check the offset.")
    if wanted is not None and offset + wanted > length:
        raise TensorError(
            f"--raw-length {wanted} reaches byte {offset + wanted}, and it has {length}", "Check the length."
        )
    length = length if wanted is None else offset + wanted
    packed = dtype.name if dtype.name in PACKED_TYPES else None
    bits = PACKED_TYPES[packed].bits if packed else 8 * dtype.itemsize
    shape = _shape_that_fills(asked, length - offset, bits)
    if shape is None:
        whole, spare = divmod(abs(math.prod(asked)) * bits, 8)
        needed = (
            f"a multiple of {whole + spare / 8 if spare else whole}" if -1 in asked else whole + bool(spare)
        )
        after = f" after the offset {offset}" if offset else ""
        raise TensorError(
            f"it has {length - offset} bytes{after}, and {dtype_name(dtype)} {asked} needs {needed}",
            "Check --raw-dtype, --raw-shape and --raw-offset; --raw-length ignores what follows.",
        )
    storage = Storage("raw", stored_bytes=length - offset, encoding=packed)
    array = PackedArray(source, offset, shape, packed) if packed else FileArray(source, offset, shape, dtype)
    file = OneTensorFile(source.label, array, array.dtype if packed else dtype, storage)
    file.node.type_name = dtype_name(dtype)
    file.needed_flags = context.raw.flags
    return file


class Writer(npy.Writer):
    def header(self, shape: Shape, dtype: DType) -> bytes:
        return b""
