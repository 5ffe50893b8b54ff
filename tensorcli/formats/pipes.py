"""`.npy` streams: stdin and named pipes in, stdout out."""

import io
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO

from tensorcli.core.address import STDIO
from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.disk import SCRATCH_HINT, Scratch
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import TensorNode
from tensorcli.core.regions import Region
from tensorcli.core.sink import Holds, Sink, Slot, Spec, TensorSpec
from tensorcli.formats.base import note_lost_attrs, note_unused_storage_options
from tensorcli.formats.npy_header import (
    MAX_HEADER_BYTES,
    header_bytes,
    npy_refusal,
    read_header,
    refuse_pickle,
)
from tensorcli.storage.file_array import bytes_of, packed


def spool(path: str, scratch: Scratch) -> str:
    """Read a stream to its end into a scratch file, so that it can be read in any order."""
    if path == STDIO:
        return _spool(sys.stdin.buffer, scratch)
    with open(path, "rb") as stream:
        return _spool(stream, scratch)


def _spool(stream: IO[bytes], scratch: Scratch) -> str:
    if stream.isatty():
        raise TensorError("stdin is a terminal, not a .npy stream", "Pipe one in, or name a file.")
    start = stream.read(MAX_HEADER_BYTES + 64)
    if not start:
        raise TensorError("the stream is empty", "Check the command that should write it.")
    # What is no .npy, or has no room, is refused before it fills the disk.
    header = read_header(io.BytesIO(start))
    refuse_pickle(header)
    copy = scratch.new_path(header.end if len(start) > MAX_HEADER_BYTES else 0)
    try:
        with open(copy, "wb") as file:
            file.write(start)
            shutil.copyfileobj(stream, file, 1 << 20)
    except OSError as error:
        raise TensorError(f"cannot keep it as {copy}: {error.strerror}", SCRATCH_HINT) from error
    return copy


def _pack(dtype: DType, region: Region, block: HostArray) -> HostArray:
    return packed(block, dtype)


class StreamSlot(Slot):
    in_order = True

    def __init__(self, rank: int, dtype: DType) -> None:
        super().__init__(Grain.of(rank), partial(_pack, dtype))

    def store(self, payload: HostArray) -> None:
        sys.stdout.buffer.write(bytes_of(payload))


class StdoutSink(Sink):
    format = "a .npy stream"
    holds = Holds()

    def __init__(self) -> None:
        if sys.stdout.isatty():
            raise TensorError("stdout is a terminal, and - writes binary .npy data", "Pipe or redirect it.")

    def refusal(self, spec: TensorSpec) -> str | None:
        return npy_refusal(spec)

    def begin(self, specs: Sequence[Spec]) -> None:
        note_lost_attrs(specs, self.format)
        note_unused_storage_options(specs, self.format)

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        assert spec.shape is not None and spec.dtype is not None
        sys.stdout.buffer.write(header_bytes(spec.shape, spec.dtype))
        yield StreamSlot(len(spec.shape), spec.dtype)

    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        raise TensorError("a stream has no tensor to write into")

    def commit(self) -> None:
        sys.stdout.buffer.flush()

    def close(self) -> None:
        pass
