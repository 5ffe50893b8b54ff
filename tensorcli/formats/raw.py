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
    (dtype, asked, offset, wanted), length = context.raw, source.size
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
    count, spare = divmod(length - offset, dtype.itemsize)
    shape = None if spare else complete_shape(asked, count)
    if shape is None:
        needed = f"{'a multiple of ' * (-1 in asked)}{abs(math.prod(asked)) * dtype.itemsize}"
        raise TensorError(
            f"it has {length - offset} bytes{f' after the offset {offset}' * bool(offset)}, "
            f"and {dtype_name(dtype)} {asked} needs {needed}",
            "Check --raw-dtype, --raw-shape and --raw-offset; --raw-length ignores what follows.",
        )
    array = FileArray(source, offset, shape, dtype)
    file = OneTensorFile(source.label, array, dtype, Storage("raw", stored_bytes=array.nbytes))
    file.needed_flags = ("--raw-dtype", dtype_text(dtype), "--raw-shape", ",".join(map(str, asked)) or "()")
    file.needed_flags += ("--raw-offset", str(offset)) * bool(offset)
    file.needed_flags += () if wanted is None else ("--raw-length", str(wanted))
    return file


class Writer(npy.Writer):
    def header(self, shape: Shape, dtype: DType) -> bytes:
        return b""
