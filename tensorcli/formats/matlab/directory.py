"""What a MATLAB file holds, and where, from the headers alone.

SciPy decodes values, but cannot list a struct or tell a variable's cost without loading it, and it trusts
the sizes and type codes that it meets. So they are all checked here first.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.storage.source import ByteSource

MAX_DEPTH = 100
MAX_ARRAYS = 1_000_000
HEADER_BYTES = 128
_MAX_FIELD_BYTES = 1 << 22
_MATRIX, _COMPRESSED = 14, 15
_CELL, _STRUCT, _CHAR, _OPAQUE = 1, 2, 4, 17
_STORED = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_LETTERS = {1: "u1", 2: "u1", 4: "u2", 16: "u1", 17: "u2", 18: "u4"}
_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_OTHERS = {3: "object", 5: "sparse matrix", 16: "function handle", _OPAQUE: "object"}
_STORED_IN_VERSION_4 = ("f8", "f4", "i4", "i2", "u2", "u1")


class ValueBlock(NamedTuple):
    """The real or imaginary values. MATLAB may store whole numbers in a smaller type than their class."""

    offset: int
    stored: DType


class Array(NamedTuple):
    path: tuple[str, ...]
    # MATLAB's own: text has an axis along its letters.
    shape: Shape
    # U1 for text. None for what has no values to read, which `kind` then names.
    dtype: DType | None
    # Its bytes, header and all: in the file, or in the inflated variable.
    span: range
    parts: tuple[ValueBlock, ...] = ()
    kind: str = ""


class StoredVariable(NamedTuple):
    # In the file.
    span: range
    # None unless it is compressed.
    inflated_bytes: int | None
    arrays: list[Array]


def damaged(what: object) -> TensorError:
    return TensorError(f"it is a damaged MATLAB file: {str(what).rstrip('.')}", "Copy or save it again.")


def inflated(source: ByteSource, span: range) -> Iterator[bytes]:
    """The contents of the compressed variable at `span`, in pieces."""
    inflater = zlib.decompressobj()
    try:
        for offset in range(span.start + 8, span.stop, 1 << 16):
            data = source.read(offset, min(1 << 16, span.stop - offset))
            while not inflater.eof and (piece := inflater.decompress(data, 1 << 16)):
                interrupts.checkpoint()
                data = inflater.unconsumed_tail
                yield piece
    except zlib.error as error:
        raise damaged(error) from error


class _Plain:
    def __init__(self, source: ByteSource) -> None:
        self._stream = source.stream()

    def read(self, offset: int, count: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(count)


class _Inflating:
    """Reads only forward."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._start, self._held = pieces, 0, b""

    def read(self, offset: int, count: int) -> bytes:
        while self._start + len(self._held) < offset + count and (piece := next(self._pieces, b"")):
            passed = min(offset - self._start, len(self._held))
            self._start, self._held = self._start + passed, self._held[passed:] + piece
        return self._held[offset - self._start : offset - self._start + count]


class _Element(NamedTuple):
    code: int
    data: range
    # Where the next one starts.
    end: int


def _with_imaginary_part(dtype: DType) -> DType:
    return np.dtype("c8" if dtype == np.float32 else "c16")


def position(number: int, shape: Shape) -> tuple[str, ...]:
    """The name of an element of a cell or struct array, which are stored with the first axis fastest."""
    if math.prod(shape) == max(shape):
        return (str(number),)
    return tuple(map(str, np.unravel_index(number, shape, order="F")))


class _Walker:
    """Goes through one variable of version 5 or later."""

    def __init__(self, content: _Plain | _Inflating, order: str, allowance: int) -> None:
        self._content, self._order, self.allowance = content, order, allowance

    def _bytes(self, span: range) -> bytes:
        if len(span) > _MAX_FIELD_BYTES:
            raise damaged(f"a header has a field of {len(span):,} bytes")
        if len(data := self._content.read(span.start, len(span))) < len(span):
            raise damaged("a variable ends early")
        return data

    def element(self, offset: int, end: int) -> _Element:
        code, size = struct.unpack(f"{self._order}2I", self._bytes(range(offset, offset + 8)))
        if code >> 16:
            # Up to four bytes share the tag.
            found = _Element(code & 0xFFFF, range(offset + 4, offset + 4 + (code >> 16)), offset + 8)
        else:
            found = _Element(code, range(offset + 8, offset + 8 + size), offset + 8 + size + -size % 8)
        if found.data.stop > min(end, found.end):
            raise damaged("a part of a variable reaches beyond its end")
        return found

    def _integers(self, element: _Element, least: int) -> list[int]:
        if element.code not in (5, 6) or len(element.data) % 4 or len(element.data) < 4 * least:
            raise damaged("a header lacks its flags or lengths")
        return list(np.frombuffer(self._bytes(element.data), f"{self._order}i4").tolist())

    def arrays(self, start: int, matrix: _Element, path: tuple[str, ...], depth: int = 0) -> Iterator[Array]:
        self.allowance -= 1
        if depth > MAX_DEPTH or self.allowance < 0:
            raise damaged(f"it has more than {MAX_ARRAYS:,} arrays, or nests them more than {MAX_DEPTH} deep")
        if matrix.code != _MATRIX:
            raise damaged(f"an array has the type {matrix.code}")
        span = range(start, end := matrix.data.stop)
        if not matrix.data and path:
            yield Array(path, (1, 0), np.dtype("f8"), span)
            return
        field = self.element(matrix.data.start, end)
        flags, shape = self._integers(field, 2)[0], tuple[int, ...]()
        if (kind := flags & 0xFF) != _OPAQUE:
            shape = tuple(self._integers(field := self.element(field.end, end), 1))
            if min(shape) < 0 or len(shape) > 32 or math.prod(filter(None, shape)) >= 1 << 56:
                raise damaged(f"an array has the shape {shape[:33]}")
        field = self.element(field.end, end)
        path = path or (self._bytes(field.data).decode("latin1"),)
        if kind in _OTHERS:
            yield Array(path, shape, None, span, kind=_OTHERS[kind])
        elif kind in (_CELL, _STRUCT):
            offset, fields = (field.end, [()]) if kind == _CELL else self._fields(field.end, end)
            for number in range(math.prod(shape) if fields else 0):
                place = () if kind == _STRUCT and max(shape) == 1 else position(number, shape)
                for name in fields:
                    member = self.element(offset, end)
                    yield from self.arrays(offset, member, path + place + name, depth + 1)
                    offset = member.end
        else:
            yield self._values(Array(path, shape, None, span), flags, field.end)

    def _fields(self, offset: int, end: int) -> tuple[int, list[tuple[str, ...]]]:
        width = self._integers(first := self.element(offset, end), 1)[0]
        data = self._bytes((second := self.element(first.end, end)).data)
        if data and (width < 1 or len(data) % width):
            raise damaged("the names of a struct's fields are cut")
        starts = range(0, len(data), max(1, width))
        return second.end, [(data[at : at + width].partition(b"\0")[0].decode("latin1"),) for at in starts]

    def _values(self, array: Array, flags: int, offset: int) -> Array:
        kind, is_complex, count = flags & 0xFF, bool(flags & 0x800), math.prod(array.shape)
        first = self.element(offset, array.span.stop)
        if kind == _CHAR and first.code in _LETTERS:
            if first.data and count * np.dtype(_LETTERS[first.code]).itemsize > len(first.data):
                raise damaged(f"{'/'.join(array.path)} has fewer letters than its shape {array.shape} needs")
            return array._replace(dtype=np.dtype("U1"))
        if kind not in _CLASSES:
            raise damaged(f"{'/'.join(array.path)} has the class {kind} and the type {first.code}")
        elements = [first, self.element(first.end, array.span.stop)] if is_complex else [first]
        for each in elements:
            if each.code not in _STORED or len(each.data) != count * np.dtype(_STORED[each.code]).itemsize:
                raise damaged(f"the data of {'/'.join(array.path)} does not match its shape {array.shape}")
        parts = tuple(
            ValueBlock(each.data.start, np.dtype(self._order + _STORED[each.code])) for each in elements
        )
        dtype: DType = np.dtype(bool if flags & 0x200 else _CLASSES[kind])
        return array._replace(dtype=_with_imaginary_part(dtype) if is_complex else dtype, parts=parts)


def variables_of_version_5(source: ByteSource, order: str) -> Iterator[StoredVariable]:
    plain, offset, allowance = _Plain(source), HEADER_BYTES, MAX_ARRAYS
    while offset < source.size:
        code, size = struct.unpack(f"{order}2I", plain.read(offset, 8).ljust(8, b"\0"))
        span = range(offset, offset + 8 + size)
        if span.stop > source.size:
            raise source.truncated(source.size, span.stop)
        is_compressed = code == _COMPRESSED
        walker = _Walker(_Inflating(inflated(source, span)) if is_compressed else plain, order, allowance)
        start, end = (0, 1 << 33) if is_compressed else (offset, span.stop)
        matrix = walker.element(start, end)
        # The variable with no name holds the insides of objects.
        arrays = [array for array in walker.arrays(start, matrix, ()) if array.path[0]]
        yield StoredVariable(span, matrix.data.stop if is_compressed else None, arrays)
        offset, allowance = span.stop, walker.allowance


def variables_of_version_4(source: ByteSource) -> Iterator[StoredVariable]:
    plain, offset = _Plain(source), 0
    for _ in range(MAX_ARRAYS):
        if offset == source.size:
            return
        if len(head := plain.read(offset, 20)) < 20:
            raise source.truncated(source.size, offset + 20)
        order = "<" if int.from_bytes(head[:4], "little") < 1000 else ">"
        code, rows, columns, is_complex, name_bytes = struct.unpack(f"{order}5I", head)
        precision, kind = divmod(code - 1000 if order == ">" else code, 10)
        if not 0 <= precision <= 5 or kind > 2 or is_complex > 1 or not 0 < name_bytes <= 4096:
            raise damaged(f"there is no matrix of version 4 at byte {offset}")
        stored, start = np.dtype(order + _STORED_IN_VERSION_4[precision]), offset + 20 + name_bytes
        size, count = rows * columns * stored.itemsize, 1 + (is_complex and kind != 2)
        span = range(offset, start + count * size)
        if span.stop > source.size:
            raise source.truncated(source.size, span.stop)
        name = plain.read(offset + 20, name_bytes).strip(b"\0").decode("latin1")
        array = Array((name,), (rows, columns), np.dtype("U1"), span)
        if kind == 0:
            dtype = stored.newbyteorder("=")
            parts = tuple(ValueBlock(start + number * size, stored) for number in range(count))
            array = array._replace(dtype=_with_imaginary_part(dtype) if is_complex else dtype, parts=parts)
        elif kind == 2:
            array = array._replace(dtype=None, kind="sparse matrix")
        yield StoredVariable(span, None, [array])
        offset = span.stop
    raise damaged(f"it has more than {MAX_ARRAYS:,} arrays")
