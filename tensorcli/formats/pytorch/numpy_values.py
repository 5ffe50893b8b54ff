"""Recognising the calls that would rebuild a NumPy array or scalar. Their data lies in the pickle."""

import math
import re
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.dtypes import ML_DTYPES_FLOATS, DType, dtype_name, named, native
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, check_rank
from tensorcli.core.tensor import InMemory, Source
from tensorcli.formats.pytorch.pickles import Global, Instance, LongString, damaged
from tensorcli.formats.pytorch.sources import BytesAsText, LazySource
from tensorcli.formats.pytorch.tensors import TensorDescription, counts, shape_from
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteSource, SubSource

_TYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9][0-9]{0,5}")
_TIME_UNIT = re.compile(r"[YMWDhms]|[munpfa]s")


def _numpy_name(call: Instance) -> str | None:
    """The function's own name, since its module differs between versions of NumPy."""
    return call.maker.rpartition(".")[2] if call.maker.startswith("numpy.") else None


def stored_bytes(value: Any) -> bytes | LongString | None:
    """The bytes that a value stands for. Before protocol 3 they are pickled as text."""
    match value:
        case Instance("builtins.bytearray", (Instance() as inner,)):
            value = inner
    match value:
        case Instance("builtins.bytes" | "builtins.bytearray", ()):
            return b""
        case Instance("_codecs.encode" | "builtins.bytearray", (text, "latin1" | "latin-1")):
            value = text
        case Instance("builtins.bytearray", (data,)):
            value = data
    if isinstance(value, str):
        return value.encode("latin-1") if max(value, default="") <= "\xff" else None
    return value if isinstance(value, bytes | LongString) else None


def _dtype(value: Any) -> DType | None:
    """The dtype that a pickled call describes. None for records, objects and other packages' types."""
    match value:
        case Instance("numpy.dtype", (str(code), *_), state=(_, "<" | ">" | "|" | "=" as order, *rest)):
            if _TYPE_CODE.fullmatch(code):
                return np.dtype(f"{order}{code}")
            match code, rest:
                case "M8" | "m8", [*_, (_, (stored_unit, 1, *_))]:
                    unit = stored_bytes(stored_unit)
                    if isinstance(unit, bytes) and _TIME_UNIT.fullmatch(text := unit.decode("latin-1")):
                        return np.dtype(f"{order}{code}[{text}]")
        case Instance("numpy.dtype", (Global(name), *_), state=(_, "<" | "|" | "=", *_)):
            if (name := name.removeprefix("ml_dtypes.")) in ML_DTYPES_FLOATS:
                return named(name)
    return None


def _source(data: bytes | LongString, size: int, shape: Shape, dtype: DType, order: Shape) -> Source:
    check_rank(len(shape))
    if isinstance(data, bytes):
        stored = np.frombuffer(data, dtype).astype(native(dtype)).reshape([shape[axis] for axis in order])
        return InMemory(stored.transpose(np.argsort(order)))
    file: ByteSource = SubSource(data.source, data.offset, data.size)
    if data.encoding == "utf-8":
        file = LazySource(data.source, data.offset, size, partial(BytesAsText, file, size))
    return FileArray(file, 0, shape, dtype, order)


def _array(shape: Shape, stored_type: Any, stored: Any, order: Shape) -> TensorDescription:
    dtype, data = _dtype(stored_type), stored_bytes(stored)
    if dtype is None:
        cause = "it is a NumPy array of records or of an unusual type, which is not read from a pickle"
        return TensorDescription(shape, "unknown", TensorError(cause, "In Python, save it with numpy.save."))
    if data is None:
        raise damaged("a NumPy array has no data")
    size, length = math.prod(shape) * dtype.itemsize, len(data) if isinstance(data, bytes) else data.size
    is_text = isinstance(data, LongString) and data.encoding == "utf-8"
    if not size <= length <= size * (1 + is_text):
        raise damaged(f"a NumPy array that needs {size} bytes has {length}")
    source = partial(_source, data, size, shape, dtype, order)
    return TensorDescription(shape, dtype_name(dtype), source, length, remarks=("NumPy array",))


def _order(shape: Shape, is_fortran: bool) -> Shape:
    return tuple(range(len(shape)))[:: -1 if is_fortran else 1]


def described_array(call: Instance) -> TensorDescription | list[Any] | None:
    """Describe a pickled array, or return None. An array of objects becomes a list."""
    match _numpy_name(call), call.args, call.state:
        case "_reconstruct", _, (*_, list(objects)):
            return objects
        case "_reconstruct", _, (*_, size, dtype, is_fortran, data):
            shape = shape_from(size)
            return _array(shape, dtype, data, _order(shape, bool(is_fortran)))
        case "_mareconstruct", (_, _, _, _), (_, size, *_):
            cause = "it is a masked array, which is not read from a pickle"
            return TensorDescription(
                shape_from(size), "unknown", TensorError(cause, "In Python, save its filled().")
            )
        case "_frombuffer", (data, dtype, size, "K", tuple(axes)), _:
            # The shape is that of the stored bytes, and the array is their transpose.
            stored, axes = shape_from(size), counts(axes)
            if sorted(axes) == list(range(len(stored))):
                order = tuple(map(axes.index, range(len(axes))))
                return _array(tuple(stored[axis] for axis in axes), dtype, data, order)
        case "_frombuffer", (data, dtype, size, order, *_), _:
            shape = shape_from(size)
            return _array(shape, dtype, data, _order(shape, order == "F"))
    if _numpy_name(call) in ("_reconstruct", "_frombuffer"):
        raise damaged("a NumPy array lacks its shape, type or data")
    return None


def numpy_scalar(call: Instance) -> Any:
    """The value of a scalar, or the name of a dtype; None for anything else."""
    match _numpy_name(call), call.args:
        case "scalar", (stored_type, stored):
            dtype, data = _dtype(stored_type), stored_bytes(stored)
            if dtype is not None and isinstance(data, bytes) and len(data) == dtype.itemsize:
                if dtype.kind == "U":
                    codec = "utf-32-be" if dtype.str[0] == ">" else "utf-32-le"
                    return data.decode(codec, "replace").rstrip("\0")
                return np.frombuffer(data, dtype)[0]
        case "dtype", _:
            return None if (dtype := _dtype(call)) is None else dtype_name(dtype)
    return None
