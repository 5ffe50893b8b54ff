"""Streams: any one file in, through stdin or a named pipe, and a `.npy` out, through stdout."""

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
from tensorcli.formats import recognition, table
from tensorcli.formats.base import RawOptions, note_lost_attrs, note_unused_storage_options
from tensorcli.formats.npy_header import (
    MAX_HEADER_BYTES,
    header_bytes,
    npy_refusal,
    read_header,
    refuse_pickle,
)
from tensorcli.formats.signatures import NPY_MAGIC
from tensorcli.storage.file_array import bytes_of, packed
from tensorcli.storage.local import LocalFile
from tensorcli.storage.source import ByteSource

# Enough to tell any format by, and to hold the longest header of a .npy.
_START_BYTES = MAX_HEADER_BYTES + 64


class _SpooledStream(LocalFile):
    def sibling(self, name: str) -> None:
        raise TensorError(f"it needs the file {name}, and a stream has none beside it", "Name it as a file.")


def stream_format(copy: ByteSource, raw: RawOptions) -> table.Format:
    # A pipe's own name, even `dump.bin`, does not outweigh this signature.
    return table.NPY if copy.read(0, len(NPY_MAGIC)) == NPY_MAGIC else recognition.input_format(copy, raw)


def spool(path: str, raw: RawOptions, scratch: Scratch) -> ByteSource:
    """Read a stream to its end into a scratch file, so that it can be read in any order."""
    if path == STDIO:
        return _spool(sys.stdin.buffer, path, raw, scratch)
    with open(path, "rb") as stream:
        return _spool(stream, path, raw, scratch)


def _spool(stream: IO[bytes], label: str, raw: RawOptions, scratch: Scratch) -> ByteSource:
    if stream.isatty():
        raise TensorError("stdin is a terminal", "Pipe a file in, or name one.")
    if not (start := stream.read(_START_BYTES)):
        raise TensorError("the stream is empty", "Check the command that should write it.")
    copy = scratch.new_path()
    try:
        with open(copy, "wb") as file:
            file.write(start)
            file.flush()
            if len(start) == _START_BYTES:
                _refuse_early(_SpooledStream(copy, label), raw, scratch)
            shutil.copyfileobj(stream, file, 1 << 20)
    except OSError as error:
        raise TensorError(f"cannot keep it as {copy}: {error.strerror}", SCRATCH_HINT) from error
    return _SpooledStream(copy, label)


def _refuse_early(start: ByteSource, raw: RawOptions, scratch: Scratch) -> None:
    """Refuse a stream of no known format, or one too large for the disk, before copying it."""
    if stream_format(start, raw) is table.NPY:
        header = read_header(start.stream())
        refuse_pickle(header)
        scratch.new_path(header.end)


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
        sys.stdout.buffer.write(header_bytes(spec.shape, spec.dtype, is_stream=True))
        yield StreamSlot(len(spec.shape), spec.dtype)

    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        raise TensorError("a stream has no tensor to write into")

    def commit(self) -> None:
        sys.stdout.buffer.flush()

    def close(self) -> None:
        pass
