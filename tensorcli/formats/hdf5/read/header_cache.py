"""Recognising datasets that differ from an earlier one only in where their values lie.

The library takes ten times as long to open and describe a dataset as its header takes to read, and a file of
thousands of datasets mostly has a few kinds. So the library describes the first of each kind, and the others
take that description. Any header that is not understood here is left to the library.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from tensorcli.formats.hdf5 import matlab
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.nodes import Hdf5Object, Hdf5Tensor

_HEADER_BYTES = 512
_MOST_KINDS = 1024
# Version 1 of the object header: the version, and the size of its messages. Each has a type and a size.
_PREFIX, _MESSAGE = struct.Struct("<B7xI4x"), struct.Struct("<HH4x")
_LAYOUT, _CONTINUATION = 0x08, 0x10
# Spare room, and the time of the last change.
_IRRELEVANT = (0x00, 0x12)
# How a layout message starts if the values are one stretch. Their address follows.
_CONTIGUOUS, _ADDRESS_BYTES = b"\x03\x01", 8


class ObjectHeader(NamedTuple):
    # The whole header, except for the offset of the values in the file.
    kind: bytes
    offset: int


def _understood(stored: bytes, base: int) -> ObjectHeader | None:
    if len(stored) < _PREFIX.size:
        return None
    version, size = _PREFIX.unpack_from(stored)
    at, end, offset = _PREFIX.size, _PREFIX.size + size, None
    parts: list[bytes] = []
    if version != 1 or end > len(stored):
        return None
    while at + _MESSAGE.size <= end:
        code, size = _MESSAGE.unpack_from(stored, at)
        start, at = at, at + _MESSAGE.size + size
        if code == _CONTINUATION:
            return None
        if code == _LAYOUT and stored.startswith(_CONTIGUOUS, start + _MESSAGE.size):
            first = start + _MESSAGE.size + len(_CONTIGUOUS)
            offset = base + int.from_bytes(stored[first : first + _ADDRESS_BYTES], "little")
            parts += stored[start:first], stored[first + _ADDRESS_BYTES : at]
        elif code not in _IRRELEVANT:
            parts.append(stored[start:at])
    return None if offset is None or at != end else ObjectHeader(b"".join(parts), offset)


class HeaderCache:
    """The first dataset with each kind of header, for one walk through a file."""

    def __init__(self, file: InputFile) -> None:
        self._source = file.source
        # Addresses are counted from here.
        self.base: int = file.handle().get_create_plist().get_userblock()
        self._firsts: dict[bytes, Hdf5Tensor] = {}

    def headers(self, addresses: Iterable[int]) -> dict[int, ObjectHeader | None]:
        size = self._source.size
        buffers = {
            address: bytearray(min(_HEADER_BYTES, size - self.base - address))
            for address in addresses
            if self.base + address < size
        }
        self._source.read_ranges([(self.base + at, memoryview(buffer)) for at, buffer in buffers.items()])
        return {at: _understood(bytes(buffer), self.base) for at, buffer in buffers.items()}

    def first_like(self, header: ObjectHeader) -> Hdf5Tensor | None:
        """An earlier dataset with the same header, or None.

        Truncated data is left to the library to report.
        """
        first = self._firsts.get(header.kind)
        return first if first and header.offset + first.stored_bytes <= self._source.size else None

    def remember(self, header: ObjectHeader | None, node: Hdf5Object) -> None:
        """Remember a newly described node, if the library agrees with the header as it was read here."""
        if header is None or not isinstance(node, Hdf5Tensor) or len(self._firsts) == _MOST_KINDS:
            return
        # The values of an empty MATLAB array are its shape, so its header does not say all.
        if node.offset == header.offset and matlab.EMPTY not in node.attribute_names:
            # A copy, since the node itself will keep what is found out about it later.
            first = node.copy_for(node.name, node.stored_name, node.identity[1], header.offset)
            self._firsts[header.kind] = first
