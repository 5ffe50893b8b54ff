"""Saving round trips while the library reads the groups of a file on a server."""

import io
from typing import IO, Any

from tensorcli.storage.source import ByteSource

# A node of the B-tree that indexes a group's names, in the format that h5py writes by default.
_GROUP_NODE = b"TREE\0"
# The number of its children, and the first one's address. Keys and addresses alternate, at 8 bytes each.
_COUNT, _FIRST_CHILD, _ENTRY_BYTES = slice(6, 8), 32, 16
_CHILD_BYTES = 4 << 10


class ForeseeingStream(io.RawIOBase):
    """The library reads a node's children one by one. This asks for all at once, as it sees the node go by.

    That is only advice, so a node that is misread costs some requests and changes no result.
    """

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._stream: IO[bytes] = source.stream()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)  # type: ignore[attr-defined]
        if (node := memoryview(buffer).cast("B")[:count])[: len(_GROUP_NODE)] == _GROUP_NODE:
            children = min(int.from_bytes(node[_COUNT], "little"), _CHILD_BYTES // _ENTRY_BYTES)
            places = range(_FIRST_CHILD, count, _ENTRY_BYTES)[:children]
            starts = (int.from_bytes(node[place : place + 8], "little") for place in places)
            self._source.prefetch(range(start, start + _CHILD_BYTES) for start in starts)
        return count
