"""The messages that hold one tensor, and the several ways in which they store its values."""

import math
import posixpath
import re
from array import array
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from tensorcli.core.dtypes import PACKED_TYPES, named
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import MAX_AXES, Shape
from tensorcli.core.tensor import InMemory, Source
from tensorcli.formats.members import is_possible_shape
from tensorcli.formats.onnx.sources import InMemoryBytes, SixBitFloats, Sparse, Strings, Varints
from tensorcli.formats.onnx.wire import DELIMITED, LONGEST_VARINT, VARINT, Field, ProtobufReader, damaged
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.packed_array import PackedArray
from tensorcli.storage.source import ByteSource

# The fields of a TensorProto. Those of values are the typed ones, and raw_data.
_FLOATS, _INT32S, _STRINGS, _INT64S, _RAW, _DOUBLES, _UINT64S = 4, 5, 6, 7, 9, 10, 11
_DIMS, _SEGMENT, _EXTERNAL_DATA, _NAME = 1, (3, DELIMITED), (13, DELIMITED), (8, DELIMITED)
DATA_TYPE, _DATA_LOCATION = (2, VARINT), (14, VARINT)


class _Type(NamedTuple):
    name: str
    bits: int
    # The typed field that holds its values.
    field: int = _INT32S


FLOAT, INT64, STRING = 1, 7, 8
_TYPES = {
    FLOAT: _Type("float32", 32, _FLOATS),
    2: _Type("uint8", 8),
    3: _Type("int8", 8),
    4: _Type("uint16", 16),
    5: _Type("int16", 16),
    6: _Type("int32", 32),
    INT64: _Type("int64", 64, _INT64S),
    STRING: _Type("string", 0, _STRINGS),
    9: _Type("bool", 8),
    10: _Type("float16", 16),
    11: _Type("float64", 64, _DOUBLES),
    12: _Type("uint32", 32, _UINT64S),
    13: _Type("uint64", 64, _UINT64S),
    14: _Type("complex64", 64, _FLOATS),
    15: _Type("complex128", 128, _DOUBLES),
    16: _Type("bfloat16", 16),
    17: _Type("float8_e4m3fn", 8),
    18: _Type("float8_e4m3fnuz", 8),
    19: _Type("float8_e5m2", 8),
    20: _Type("float8_e5m2fnuz", 8),
    21: _Type("uint4", 4),
    22: _Type("int4", 4),
    23: _Type("float4_e2m1fn", 4),
    24: _Type("float8_e8m0fnu", 8),
    25: _Type("uint2", 2),
    26: _Type("int2", 2),
    27: _Type("float6_e2m3fn", 6),
    28: _Type("float6_e3m2fn", 6),
}


class TensorDescription(NamedTuple):
    name: str
    shape: Shape
    type_name: str
    # Gives the values, or raises why they cannot be read. It is lazy, because narrow floats need an import.
    open: Callable[[], Source]
    stored_bytes: int | None = None
    remarks: tuple[str, ...] = ()
    # Whether a Constant node holds it.
    is_constant: bool = False


class RepeatedField:
    """The occurrences of one repeated field. Usually there is one packed run, which stays in the file."""

    def __init__(self, wire: ProtobufReader, *, are_strings: bool = False) -> None:
        self._wire, self._are_strings = wire, are_strings
        self.occurrences = self.size = 0
        self._first = Field(0, DELIMITED, 0, 0)
        self._gathered = bytearray()
        self.string_spans = array("q")

    def add(self, field: Field) -> None:
        self.occurrences += 1
        self.size += field.stop - field.start
        if self._are_strings:
            self.string_spans.extend((field.start, field.stop))
        elif self.occurrences == 1:
            self._first = field
        else:
            if self.occurrences == 2:
                self._gathered += self._wire.content(self._first)
            self._gathered += self._wire.content(field)

    def place(self) -> tuple[ByteSource, int]:
        """The source and offset at which they lie packed."""
        if self.occurrences > 1:
            return InMemoryBytes(self._wire.file, self._first.start, bytes(self._gathered)), 0
        return self._wire.file, self._first.start


class _Stated:
    """The fields of a TensorProto, which may come in any order."""

    def __init__(self, wire: ProtobufReader, message: Field) -> None:
        self.name, self.code, self.is_external = "", 0, False
        self.lengths: list[int] = []
        self.external: dict[str, str] = {}
        self.values: dict[int, RepeatedField] = {}
        for field in wire.fields(message):
            if field.number == _DIMS and len(self.lengths) <= MAX_AXES:
                self.lengths += islice(wire.integers(field), MAX_AXES + 1)
            elif field.key == DATA_TYPE:
                self.code = field.value
            elif field.key == _NAME:
                self.name = wire.text(field)
            elif field.key == _SEGMENT:
                raise damaged("it holds a sequence, or a segment of a tensor, where a whole tensor should be")
            elif field.key == _EXTERNAL_DATA:
                self.external.update([wire.pair(field)])
            elif field.key == _DATA_LOCATION:
                self.is_external = field.value == 1
            elif field.number in (_FLOATS, _INT32S, _STRINGS, _INT64S, _RAW, _DOUBLES, _UINT64S):
                # raw_data is not repeated, so a later one replaces an earlier.
                if field.number == _RAW or field.number not in self.values:
                    self.values[field.number] = RepeatedField(wire, are_strings=field.number == _STRINGS)
                self.values[field.number].add(field)


def _shape(name: str, lengths: Iterable[int]) -> Shape:
    shape = tuple(islice(lengths, MAX_AXES + 1))
    if len(shape) > MAX_AXES:
        raise damaged(f"{name!r} has more than the limit of {MAX_AXES} axes")
    if not is_possible_shape(shape):
        raise damaged(f"{name!r} has the impossible shape {shape}")
    return shape


def _refuse(cause: str, hint: str) -> Source:
    raise TensorError(cause, hint)


def _open_array(file: ByteSource, offset: int, shape: Shape, type_name: str) -> Source:
    if type_name in PACKED_TYPES:
        return PackedArray(file, offset, shape, type_name)
    return FileArray(file, offset, shape, named(type_name))


def zero_scalar(name: str, code: int) -> TensorDescription:
    type_name = _TYPES[code].name
    zero = np.array("", object) if code == STRING else np.zeros((), type_name)
    return TensorDescription(name, (), type_name, partial(InMemory, zero), 0)


def _byte_count(name: str, entries: dict[str, str], key: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text := entries.get(key) or "0"):
        raise damaged(f"the external data of {name!r} has the {key} {text!r}")
    return int(text)


class TensorParser:
    """Describes the tensors of one file, and checks each against the size of its data."""

    def __init__(self, wire: ProtobufReader, caches: RunCaches) -> None:
        self._wire, self._caches = wire, caches
        self._side_files: dict[str, ByteSource] = {}

    def dense(self, message: Field, given_name: str = "") -> TensorDescription:
        """A TensorProto. `given_name` is for one that is named by the node that holds it."""
        stated = _Stated(self._wire, message)
        name, code, fields = given_name or stated.name, stated.code, stated.values
        shape, kind = _shape(name, stated.lengths), _TYPES.get(code)
        if not code:
            raise damaged(f"{name!r} has no type")
        if kind is None:
            cause = f"its type, number {code}, is not one that tensorcli reads"
            refusal = partial(_refuse, cause, "Convert it with the onnx package.")
            return TensorDescription(name, shape, "unknown", refusal)
        if stated.is_external and code != STRING:
            return self._external(name, shape, kind, stated.external)
        if _RAW in fields and code != STRING:
            return self._packed(name, shape, kind, fields[_RAW])
        return self.typed(name, shape, code, fields.get(kind.field) or RepeatedField(self._wire))

    def typed(self, name: str, shape: Shape, code: int, values: RepeatedField) -> TensorDescription:
        """Values in the field of their type, or in an attribute, which stores them alike."""
        kind, count = _TYPES[code], math.prod(shape)
        if code == STRING:
            if values.occurrences != count:
                raise damaged(f"{name!r} has {values.occurrences} strings, and its shape needs {count}")
            spans = np.array(values.string_spans, np.int64).reshape(*shape, 2)
            return TensorDescription(
                name, shape, kind.name, partial(Strings, self._wire.file, spans), values.size
            )
        if kind.field in (_FLOATS, _DOUBLES):
            return self._packed(name, shape, kind, values)
        # Each varint holds one value, or one byte of 2-bit or 4-bit ones.
        count = _packed_size(shape, kind) if kind.bits in (2, 4) else count
        if not count <= values.size <= count * LONGEST_VARINT:
            raise damaged(f"{name!r} has {values.size} bytes of data, which cannot be {count} numbers")
        file, offset = values.place()
        span = range(offset, offset + values.size)
        decoded = Varints(file, span, count, max(1, kind.bits // 8), name, self._caches)
        opener = partial(SixBitFloats if kind.bits == 6 else _open_array, decoded, 0, shape, kind.name)
        return TensorDescription(name, shape, kind.name, opener, values.size)

    def _packed(self, name: str, shape: Shape, kind: _Type, values: RepeatedField) -> TensorDescription:
        _check_size(name, shape, kind, values.size)
        opener = partial(_open_array, *values.place(), shape, kind.name)
        return TensorDescription(name, shape, kind.name, opener, values.size)

    def _side_file(self, name: str, location: str) -> ByteSource:
        # Only the name must stay inside the folder. The file may be a symlink, as in a Hugging Face cache.
        path = posixpath.normpath(location.replace("\\", "/"))
        if not location:
            raise damaged(f"{name!r} has external data, and no location for it")
        if re.match(r"/|\.\.(/|$)|[A-Za-z][\w+.-]*:/", path):
            raise TensorError(
                f"the external data of {name!r}, {location!r}, lies outside the model's folder",
                "If you trust the model, save it again with its data beside it.",
            )
        if path not in self._side_files:
            if not isinstance(file := self._wire.file.sibling(path), ByteSource):
                raise TensorError(f"its external data {location!r} is missing", "Put it beside the model.")
            self._side_files[path] = file
        return self._side_files[path]

    def _external(self, name: str, shape: Shape, kind: _Type, entries: dict[str, str]) -> TensorDescription:
        file = self._side_file(name, location := entries.get("location", ""))
        offset = _byte_count(name, entries, "offset")
        size = _byte_count(name, entries, "length") or _packed_size(shape, kind)
        _check_size(name, shape, kind, size)
        if offset + size > file.size:
            raise file.truncated(file.size, offset + size)
        opener = partial(_open_array, file, offset, shape, kind.name)
        return TensorDescription(name, shape, kind.name, opener, size, (f"in {location}",))

    def sparse(self, message: Field, given_name: str = "") -> TensorDescription:
        """A SparseTensorProto, which reads as the dense tensor."""
        parts: dict[int, TensorDescription] = {}
        lengths: list[int] = []
        for field in self._wire.fields(message):
            if field.number == 3 and len(lengths) <= MAX_AXES:
                lengths += islice(self._wire.integers(field), MAX_AXES + 1)
            elif field.key in ((1, DELIMITED), (2, DELIMITED)):
                parts[field.number] = self.dense(field, given_name)
        if (values := parts.get(1)) is None or len(values.shape) != 1:
            raise damaged("a sparse tensor has no list of values")
        name, shape = values.name, _shape(values.name, lengths)
        indices = parts.get(2) or self.typed(name, (0,), INT64, RepeatedField(self._wire))
        are_integers = indices.type_name.startswith("int")
        if not are_integers or indices.shape not in (values.shape, (*values.shape, len(shape))):
            raise damaged(f"the indices of {name!r} do not fit its values")
        file, caches = self._wire.file, self._caches

        def open_sparse() -> Source:
            return Sparse(file, message.start, name, shape, values.open(), indices.open(), caches)

        stored = (values.stored_bytes or 0) + (indices.stored_bytes or 0)
        return TensorDescription(name, shape, values.type_name, open_sparse, stored, ("sparse",))


def _packed_size(shape: Shape, kind: _Type) -> int:
    return (math.prod(shape) * kind.bits + 7) // 8


def _check_size(name: str, shape: Shape, kind: _Type, size: int) -> None:
    if size != (needed := _packed_size(shape, kind)):
        raise damaged(f"{name!r} has {size} bytes of data, and {kind.name} of shape {shape} takes {needed}")
