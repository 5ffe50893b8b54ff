"""The values of a Zarr array, decoded by the zarr library."""

import asyncio
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from zarr import AsyncArray
from zarr.storage import StorePath

from tensorcli.core import interrupts
from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.chunks import chunk_parts, count_chunks
from tensorcli.core.dtypes import DType, native
from tensorcli.core.errors import TensorError, TransferError, pickled
from tensorcli.core.regions import Region, check_rank, shape_of, shifted, size_of, to_slices, whole
from tensorcli.core.tensor import Source
from tensorcli.formats.zarr.chunk_store import ChunkStore
from tensorcli.formats.zarr.metadata import Document, as_bits, codecs_of
from tensorcli.formats.zarr.read_ahead import ReadAhead
from tensorcli.storage.source import Folder

# Marked as h5py marks it, which is how the other formats know text of any length.
_TEXT: DType = np.dtype(object, metadata={"vlen": str})
_LARGE_CHUNK_BYTES = 1 << 20
_MOST_MEASURED = 1 << 14


class _InlineLoop(asyncio.SelectorEventLoop):
    """An event loop that runs zarr's pool work in the calling thread, so that --threads is obeyed."""

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = self.create_future()
        future.set_result(func(*args))
        return future


def _as_text(value: str | bytes) -> str:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


class ZarrArray(Source):
    def __init__(self, folder: Folder, document: Document, label: str) -> None:
        codecs = [name for name, _ in codecs_of(document)]
        if any("pickle" in name.lower() for name in codecs):
            raise pickled()
        self.path, self.label = folder.path, label
        try:
            document, self._narrow = as_bits(document)
            if document.get("zarr_format") == 2:
                document = {key: part for key, part in document.items() if key != "node_type"}
            store = ChunkStore(folder, document)
            self._array = AsyncArray.from_dict(StorePath(store), {**document, "attributes": {}})
            store.learn(self._array.metadata)
            shape, self.chunks = self._array.shape, self._array.chunks
        # zarr and its codecs raise errors of every kind on metadata that they do not know.
        except Exception as error:
            raise TensorError(f"zarr cannot read its metadata: {type(error).__name__}: {error}") from error
        check_rank(len(shape))
        if any(size < 1 <= length for size, length in zip(self.chunks, shape, strict=True)):
            raise TensorError(f"its metadata is damaged: the chunks are {self.chunks}")
        if math.prod(filter(None, shape)) >= 1 << 63:
            raise TensorError(f"its shape {shape} has more elements than can be counted")
        plain: DType = _TEXT if self._array.dtype.hasobject else self._array.dtype
        self.stored = plain if self._narrow is None else self._narrow
        grain = Grain.of(len(shape), tuple(max(1, size) for size in self.chunks))
        super().__init__(shape, native(self.stored), grain)
        # The stored bytes, and what they decode to.
        self.decode_bytes = 2 * math.prod(self.chunks) * self.stored.itemsize
        self._read_ahead = self._plan_read_ahead(folder) if folder.is_remote and shape else None

    def _plan_read_ahead(self, folder: Folder) -> ReadAhead:
        # A chunk is fetched whole. Of a shard, only some chunks may be wanted.
        size = 0 if self._array.shards else math.prod(self.chunks) * self.stored.itemsize
        files = self._array.shards or self.grain.chunks
        return ReadAhead(folder, self._array.metadata.encode_chunk_key, self.shape, files, size)

    def expect(self, region: Region) -> None:
        if self._read_ahead is not None:
            self._read_ahead.expect(region)

    def measure_strings(self) -> None:
        """Size blocks by the strings of the first chunk, since the type says nothing of their length."""
        # A chunk of very many strings is a block in itself, and too slow to decode for a listing.
        if self.dtype.hasobject and self.size > math.prod(self.chunks) <= _MOST_MEASURED:
            # The read that needs this chunk will give the cause.
            with suppress(TensorError, OSError):
                first = self._decode(whole(tuple(map(min, self.shape, self.chunks))))
                self.element_bytes = max(
                    self.element_bytes, sum(map(sys.getsizeof, first.flat)) // first.size
                )

    def load(self, region: Region) -> HostArray:
        if self._read_ahead is not None and size_of(region):
            self._read_ahead.before_reading(region)
        # zarr decodes several chunks at a time, and the memory budget allows a task only one large one.
        if (
            self.decode_bytes < _LARGE_CHUNK_BYTES
            or not size_of(region)
            or count_chunks(region, self.chunks) == 1
        ):
            return self._decode(region)
        values = np.empty(shape_of(region), self.dtype)
        for corner, place, inside in chunk_parts(region, self.chunks):
            values[place] = self._decode(tuple(map(shifted, inside, corner)))
        return values

    def _decode(self, region: Region) -> HostArray:
        try:
            # A signal raised inside an event loop can be lost there.
            with interrupts.deferred(), asyncio.Runner(loop_factory=_InlineLoop) as runner:
                found = runner.run(self._array.getitem(to_slices(region)))
        except OSError as error:
            if error.errno is None:
                raise self._undecodable(error) from error
            raise
        except (MemoryError, TensorError, TransferError):
            raise
        except Exception as error:
            raise self._undecodable(error) from error
        values = np.asarray(found, object if self.dtype.hasobject else None)
        if self._narrow is not None:
            return values.view(self._narrow)
        if self.dtype.hasobject:
            values = np.array([_as_text(value) for value in values.flat], self.dtype)
        return values.astype(self.dtype, copy=False).reshape(shape_of(region))

    def _undecodable(self, error: Exception) -> TensorError:
        return TensorError(
            f"{self.label} has a chunk that will not decode ({str(error) or type(error).__name__})",
            "Copy or write the store again.",
        )
