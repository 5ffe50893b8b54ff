"""A text file as one tensor. Its shape and type show only at its end, so it is parsed when it is opened."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.disk import SCRATCH_HINT, Scratch
from tensorcli.core.dtypes import COMPLEX128, FLOAT64, INT64, UINT64, DType, is_complex, is_number, native
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Storage, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import InMemory, Source
from tensorcli.core.urls import plain_path
from tensorcli.formats.base import OneTensorFile, PlainTensorNode, ReadContext
from tensorcli.formats.text.batches import Batch, Parser
from tensorcli.formats.text.dialect import find_dialect, first_lines
from tensorcli.formats.text.lines import line_limit, pages, quoted
from tensorcli.formats.text.literals import LiteralParser, literal_start
from tensorcli.formats.text.rows import RowParser
from tensorcli.storage.file_array import FileArray, bytes_of
from tensorcli.storage.local import LocalFile
from tensorcli.storage.source import ByteSource

_HELD_BYTES = 1 << 20


class _Values:
    """Parsed values of one type: in memory while they are few, and then in a scratch file."""

    def __init__(self, dtype: DType, scratch: Scratch) -> None:
        self.dtype, self._scratch = dtype, scratch
        self._held: list[memoryview] = []
        self._held_bytes = 0
        self._path: str | None = None

    def append(self, values: HostArray) -> None:
        self._held.append(bytes_of(values))
        self._held_bytes += values.nbytes
        if self._held_bytes > _HELD_BYTES:
            self._spill()

    def _spill(self) -> str:
        self._path = self._path or self._scratch.new_path()
        try:
            with open(self._path, "ab") as file:
                file.writelines(self._held)
        except OSError as error:
            raise TensorError(
                f"cannot keep its values as {self._path}: {error.strerror}", SCRATCH_HINT
            ) from error
        self._held, self._held_bytes = [], 0
        return self._path

    def source(self, shape: Shape) -> Source:
        if self._path is None:
            return InMemory(np.frombuffer(bytearray().join(self._held), self.dtype).reshape(shape))
        return FileArray(LocalFile(self._spill()), 0, shape, self.dtype)


def _wider_type(dtype: DType, batch: Batch) -> DType:
    if is_complex(batch.values.dtype):
        return COMPLEX128
    fits_unsigned = dtype == INT64 and batch.is_integer and batch.converted(UINT64) is not None
    return UINT64 if fits_unsigned else FLOAT64


def _read_guessing(
    new_parser: Callable[[], Parser], scratch: Scratch, dtype: DType
) -> tuple[Source, list[str]]:
    """The values and the notes. A value that `dtype` cannot hold starts the reading again."""
    parser, values, spoilt = new_parser(), _Values(dtype, scratch), None
    for batch in parser.batches():
        converted = batch.converted(dtype) if batch.is_integer or dtype.kind in "fc" else None
        if converted is None:
            return _read_guessing(new_parser, scratch, _wider_type(dtype, batch))
        values.append(converted)
        if dtype == FLOAT64:
            spoilt = spoilt or batch.spoilt_by_float64()
    lost = [f"it is read as float64, which cannot hold {quoted(spoilt)} exactly"] if spoilt else []
    return values.source(parser.shape()), parser.notes() + lost


class TextTensor(PlainTensorNode):
    has_guessed_type = True

    def __init__(self, plain: PlainTensorNode, new_parser: Callable[[], Parser], scratch: Scratch) -> None:
        source = plain.open()
        super().__init__(plain.container, plain.name, source, source.dtype, plain.storage())
        self._new_parser, self._scratch = new_parser, scratch

    def read_as(self, dtype: DType) -> TensorNode | None:
        if (dtype := native(dtype)) == self.dtype:
            return self
        if not is_number(dtype):
            return None
        parser, values = self._new_parser(), _Values(dtype, self._scratch)
        for batch in parser.batches():
            if (converted := batch.converted(dtype)) is None:
                return None
            values.append(converted)
        return PlainTensorNode(
            self.container, self.name, values.source(parser.shape()), dtype, self.storage()
        )


def _parser_for(source: ByteSource, memory: int) -> Callable[[], Parser]:
    read_pages = partial(pages, source, line_limit(memory))
    lines = first_lines(read_pages())
    if (at := literal_start(lines)) is not None:
        return partial(LiteralParser, read_pages, lines[at], lines[at - 1] if at else None)
    is_tabular = plain_path(source.label).lower().endswith((".csv", ".tsv"))
    return partial(RowParser, read_pages, find_dialect(lines, is_tabular), is_tabular)


def open_container(source: ByteSource, context: ReadContext) -> Container:
    new_parser = _parser_for(source, context.caches.memory)
    values, notes = _read_guessing(new_parser, context.scratch, INT64)
    for text in notes:
        note(f"{'stdin' if source.label == '-' else source.label}: {text}")
    file = OneTensorFile(source.label, values, values.dtype, Storage("text", stored_bytes=source.size))
    file.node = TextTensor(file.node, new_parser, context.scratch)
    return file
