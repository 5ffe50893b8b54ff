"""The chunks of one array, offered to the zarr library from a Folder.

zarr fills in whatever comes back empty. Only a chunk that was never written may read so, and so
everything else that is absent or short is refused here.
"""

import math
import re
from typing import Any

import numpy as np
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.formats.zarr.metadata import Document, codecs_of
from tensorcli.storage.source import ByteSource, Folder

_UNWRITTEN = 2**64 - 1


def _span(request: Any, size: int) -> range:
    if isinstance(request, RangeByteRequest):
        return range(request.start, request.end)
    if isinstance(request, OffsetByteRequest):
        return range(request.offset, size)
    return range(size - request.suffix if isinstance(request, SuffixByteRequest) else 0, size)


def _other_spellings(key: str) -> list[str]:
    """The keys that the same chunk has under the other encodings."""
    numbers = re.findall("[0-9]+", key)
    keys = (separator.join([*prefix, *numbers]) for prefix in ([], ["c"]) for separator in "/.")
    return [other for other in dict.fromkeys(keys) if other not in (key, "")]


class _ShardIndex:
    """The table of a shard: an offset and a length for each chunk. Its checksum is optional."""

    def __init__(self, metadata: Any) -> None:
        sharding = metadata.codecs[-1].to_dict()["configuration"]
        sides = zip(metadata.chunk_grid.chunk_shape, sharding["chunk_shape"], strict=True)
        self._count = math.prod(shard // max(1, chunk) for shard, chunk in sides)
        codecs = {codec["name"]: codec.get("configuration", {}) for codec in sharding["index_codecs"]}
        self._is_plain = codecs.keys() <= {"bytes", "crc32c"}
        self._dtype = ">u8" if codecs.get("bytes", {}).get("endian") == "big" else "<u8"
        self._size = 16 * self._count + (4 if "crc32c" in codecs else 0)
        self._is_first = sharding["index_location"] == "start"

    def fits(self, data: HostArray, span: range, size: int) -> bool:
        """Whether its chunks lie in a shard of `size` bytes, as far as the bytes of `span` tell."""
        start = 0 if self._is_first else size - self._size
        if size < self._size:
            return False
        if not self._is_plain or start < span.start or start + self._size > span.stop:
            return True
        table = data[start - span.start :][: 16 * self._count].view(self._dtype).reshape(-1, 2)
        offsets, lengths = table[(table != _UNWRITTEN).any(axis=1)].T
        end = size if self._is_first else start
        return bool(np.all((offsets < end) & (lengths > 0) & (lengths <= end) & (offsets + lengths <= end)))


class ChunkStore(Store):
    """A store for the zarr library, which only ever asks it for chunks by their keys."""

    supports_writes = supports_deletes = supports_listing = supports_partial_writes = False

    def __init__(self, folder: Folder, document: Document) -> None:
        super().__init__(read_only=True)
        self._folder = folder
        codecs = [name for name, _ in codecs_of(document)]
        # The chunks of a shard are no files, and its index has their lengths.
        self._is_blosc = codecs[-1:] == ["blosc"] and "sharding_indexed" not in codecs
        self._index: _ShardIndex | None = None
        # Early writers of version 2 put chunks in folders without saying so.
        self._may_be_nested = document.get("zarr_format") == 2 and not document.get("dimension_separator")
        self._has_met_a_chunk = False

    def learn(self, metadata: Any) -> None:
        """Take the settings that zarr has parsed from the array's metadata."""
        if any(
            codec.to_dict()["name"] == "sharding_indexed" for codec in getattr(metadata, "codecs", ())[-1:]
        ):
            self._index = _ShardIndex(metadata)

    def __eq__(self, other: object) -> bool:
        return self is other

    def _find(self, key: str) -> ByteSource | None:
        found = self._folder.find_unchanged(key)
        if found is None and self._may_be_nested and "." in key:
            found = self._folder.find_unchanged(key.replace(".", "/"))
        if isinstance(found, Folder):
            raise ValueError(f"{key} is a folder")
        if found is not None:
            self._has_met_a_chunk = True
        elif not self._has_met_a_chunk:
            for other in _other_spellings(key):
                if isinstance(self._folder.find_unchanged(other), ByteSource):
                    raise TensorError(
                        f"{self._folder.label} has the chunk {other}, which its metadata would call {key}",
                        "Fix the dimension_separator or chunk_key_encoding in its metadata.",
                    )
        return found

    def _is_whole(self, data: HostArray, span: range, size: int) -> bool:
        if self._index is not None:
            return self._index.fits(data, span, size)
        # Blosc trusts the length in a chunk's header, and would make up the end of a truncated one.
        return not self._is_blosc or size >= max(16, int.from_bytes(data[12:16].tobytes(), "little"))

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (file := self._find(key)) is None:
            return None
        span = _span(byte_range, file.size)
        if 0 <= span.start < span.stop <= file.size:
            data = np.empty(len(span), np.uint8)
            file.read_ranges([(span.start, data.data)])
            if self._is_whole(data, span, file.size):
                return prototype.buffer.from_array_like(data)
        raise ValueError(f"{key} is truncated or damaged: it has {file.size} bytes")

    def _unused(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("chunks are only read")

    get_partial_values = exists = set = set_partial_values = delete = list = list_prefix = list_dir = _unused
