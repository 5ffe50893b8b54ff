"""The header of a `.npy` file or stream, versions 1 to 3."""

import ast
import io
import math
import re
import struct
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as numpy_format

from tensorcli.core.dtypes import EXTENSION_FLOATS, DType, dtype_name, is_extension_float, named
from tensorcli.core.errors import TensorError, pickled
from tensorcli.core.notes import note
from tensorcli.core.regions import Shape, check_rank
from tensorcli.core.sink import TensorSpec
from tensorcli.formats.signatures import NPY_MAGIC
from tensorcli.storage.source import ByteSource

MAX_HEADER_BYTES = 1 << 20
# Nearly every header is shorter than this.
_USUAL_HEADER_BYTES = 512
# NumPy ignores a comment after the header, which is a Python literal. Ours names a type that NumPy lacks.
_TYPE_COMMENT = " # tensorcli.dtype: "


class NpyHeader(NamedTuple):
    shape: Shape
    dtype: DType
    fortran: bool
    # Where the data starts.
    size: int

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape)))[:: -1 if self.fortran else 1]

    @property
    def end(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize


def _damaged(what: str) -> TensorError:
    return TensorError(f"the .npy header is damaged: {what}", "Copy or write the file again.")


def _take(stream: IO[bytes], count: int, before: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise TensorError(
            f"it is truncated: it has {before + len(data)} bytes, and its header needs {before + count}",
            "Copy or write it again.",
        )
    return data


@lru_cache(16)
def _fields(text: str) -> tuple[Any, Any, DType]:
    # Python 2 wrote long integers with an L; quoted field names are matched only to be left alone.
    text = re.sub(r"""('[^']*'|"[^"]*")|(?<=\d)L""", lambda match: match[1] or "", text)
    try:
        fields = ast.literal_eval(text.strip())
        # ml_dtypes saves float8_e5m2 under a code that NumPy itself cannot load.
        descr: Any = "|V1" if fields["descr"] in ("<f1", "|f1") else fields["descr"]
        return fields["shape"], fields["fortran_order"], numpy_format.descr_to_dtype(descr)
    except (
        ValueError,
        SyntaxError,
        TypeError,
        LookupError,
        RecursionError,
        MemoryError,
        OverflowError,
    ) as error:
        raise _damaged(f"cannot make sense of {text.strip()[:80]!r}") from error


def read_header(stream: IO[bytes]) -> NpyHeader:
    """Read up to the first byte of data. Errors do not name the file; pickles are left to the caller."""
    start = stream.read(8)
    if not NPY_MAGIC.startswith(start[:6]):
        raise TensorError("it is not .npy data", "Write it with numpy.save, or with - as tensorcli's output.")
    start += _take(stream, 8 - len(start), len(start))
    if start[6] not in (1, 2, 3):
        raise TensorError(f"it is .npy version {start[6]}.{start[7]}, and tensorcli reads 1 to 3")
    width = 2 if start[6] == 1 else 4
    length = int.from_bytes(_take(stream, width, 8), "little")
    if length > MAX_HEADER_BYTES:
        raise TensorError(
            f"its header claims {length} bytes, more than the limit of 1 MiB", "Copy or write it again."
        )
    text = _take(stream, length, 8 + width).decode("utf-8" if start[6] == 3 else "latin-1", "replace")
    shape, fortran, dtype = _fields(text)
    name = text.rpartition(_TYPE_COMMENT)[2].strip()
    if name in EXTENSION_FLOATS and dtype == _plain(named(name)):
        dtype = named(name)
    if not isinstance(shape, tuple) or not all(type(n) is int and 0 <= n < 1 << 63 for n in shape):
        raise _damaged(f"the shape is {shape!r}")
    if math.prod(filter(None, shape)) * max(1, dtype.itemsize) >= 1 << 63:
        raise _damaged(f"the shape {shape} is larger than any array")
    if not isinstance(fortran, bool) or (dtype.shape and fortran):
        raise _damaged(f"fortran_order is {fortran!r}")
    check_rank(len(shape) + len(dtype.shape))
    return NpyHeader(shape + dtype.shape, dtype.base, fortran, 8 + width + length)


@lru_cache(16)
def _parsed(header: bytes) -> NpyHeader:
    return read_header(io.BytesIO(header))


def header_of(source: ByteSource) -> NpyHeader:
    """Parse a header, with a cache, since thousands of files often have the same one."""
    head = source.read(0, _USUAL_HEADER_BYTES)
    end = 10 + int.from_bytes(head[8:10], "little")
    return _parsed(head[:end]) if head[6:7] == b"\1" and end <= len(head) else read_header(source.stream())


def refuse_pickle(header: NpyHeader) -> None:
    if header.dtype.hasobject:
        raise pickled()


def check_array(header: NpyHeader, length: int) -> None:
    """Check the header against the `length` of its file or member, before the data is read."""
    refuse_pickle(header)
    if length < header.end:
        raise TensorError(
            f"it is truncated: it has {length} bytes, and {dtype_name(header.dtype)} {header.shape} "
            f"needs {header.end} ({length - header.size} of {header.end - header.size} bytes of data)",
            "Copy or write it again.",
        )


def npy_refusal(spec: TensorSpec) -> str | None:
    """Why a headered or raw array of bytes cannot hold the tensor, if it cannot."""
    if spec.shape is None or spec.dtype is None:
        return "it has no shape or type that NumPy knows"
    if spec.dtype.hasobject:
        return "variable-length values and references have no fixed size"
    return None


def _plain(dtype: DType) -> DType:
    """The type without h5py's metadata, and with opaque bytes for the floats that `.npy` cannot name."""
    if is_extension_float(dtype):
        return np.dtype(f"V{dtype.itemsize}")
    return numpy_format.drop_metadata(dtype)


def header_bytes(shape: Shape, dtype: DType, *, is_stream: bool = False) -> bytes:
    """The header's bytes. A file gets no type comment, since readers in other languages may reject it."""
    comment = ""
    if is_extension_float(dtype) and is_stream:
        comment = _TYPE_COMMENT + dtype_name(dtype)
    elif is_extension_float(dtype):
        note(
            f".npy cannot name {dtype_name(dtype)}, so it is stored as V{dtype.itemsize}: "
            f"read it with --view {dtype_name(dtype)}"
        )
    text = repr({"descr": numpy_format.dtype_to_descr(_plain(dtype)), "fortran_order": False, "shape": shape})
    body = (text + comment).encode()
    version = 3 if not text.isascii() else 1 if len(body) < 65_000 else 2
    length = struct.Struct("<H" if version == 1 else "<I")
    body += b" " * (-(len(NPY_MAGIC) + 2 + length.size + len(body) + 1) % 64) + b"\n"
    return NPY_MAGIC + bytes([version, 0]) + length.pack(len(body)) + body
