"""Raw buffers: bytes with no header, described on the command line."""

import math

from tensorcli.core.dtypes import DType, dtype_name, dtype_text
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Storage
from tensorcli.core.regions import Shape, complete_shape
from tensorcli.formats import npy
from tensorcli.formats.base import OneTensorFile, ReadContext
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteSource


def open_container(source: ByteSource, context: ReadContext) -> Container:
    options, length = context.options, source.size
    dtype, asked, offset = options.raw_dtype, options.raw_shape, options.raw_offset
    if dtype is None or asked is None:
        raise TensorError(
            "a raw file does not say what it holds",
            "Give --raw-dtype and --raw-shape; one -1 in the shape is worked out.",
        )
    if offset > length:
        raise TensorError(f"--raw-offset {offset} is past its end, at {length} bytes", "Check the offset.")
    count, spare = divmod(length - offset, dtype.itemsize)
    shape = None if spare else complete_shape(asked, count)
    if shape is None:
        needed = f"{'a multiple of ' * (-1 in asked)}{abs(math.prod(asked)) * dtype.itemsize}"
        raise TensorError(
            f"it has {length - offset} bytes{f' after the offset {offset}' * bool(offset)}, "
            f"and {dtype_name(dtype)} {asked} needs {needed}",
            "Check --raw-dtype, --raw-shape and --raw-offset.",
        )
    array = FileArray(source, offset, shape, dtype)
    file = OneTensorFile(source.label, array, dtype, Storage("raw", stored_bytes=array.nbytes))
    file.needed_flags = ("--raw-dtype", dtype_text(dtype), "--raw-shape", ",".join(map(str, asked)) or "()")
    file.needed_flags += ("--raw-offset", str(offset)) * bool(offset)
    return file


class Writer(npy.Writer):
    def header(self, shape: Shape, dtype: DType) -> bytes:
        return b""
