"""The chunks of one array, offered to the zarr library from a Folder."""

from typing import Any

import numpy as np
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest

from tensorcli.storage.source import ByteSource, Folder


def _span(request: Any, size: int) -> range:
    if isinstance(request, RangeByteRequest):
        return range(request.start, request.end)
    if isinstance(request, OffsetByteRequest):
        return range(request.offset, size)
    return range(max(0, size - request.suffix) if isinstance(request, SuffixByteRequest) else 0, size)


class ChunkStore(Store):
    """zarr only ever asks it for chunks by their keys."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, folder: Folder, codecs: list[str]) -> None:
        super().__init__(read_only=True)
        self._folder = folder
        # The chunks of a shard are no files, and its index has a checksum.
        self._is_blosc = codecs[-1:] == ["blosc"] and "sharding_indexed" not in codecs

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if not isinstance(file := self._folder.find(key), ByteSource):
            return None
        span = _span(byte_range, file.size)
        data = np.empty(len(range(span.start, min(span.stop, file.size))), np.uint8)
        file.read_ranges([(span.start, data.data)])
        # Blosc trusts the length in a chunk's header, and would make up the end of a truncated one.
        if self._is_blosc and 0 < len(data) < max(16, int.from_bytes(data[12:16].tobytes(), "little")):
            raise ValueError(f"{key} is truncated")
        return prototype.buffer.from_array_like(data)

    def _unused(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("chunks are only read")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unused
