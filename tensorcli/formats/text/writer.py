"""Writing `.csv`, `.tsv` and `.txt`, and the sink that C headers and hex files share with them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.decimals import shortest_words
from tensorcli.core.dtypes import dtype_name, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import TensorNode
from tensorcli.core.notes import note
from tensorcli.core.regions import Region, Shape, c_strides, split_range
from tensorcli.core.separators import Separator, join_words
from tensorcli.core.sink import Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, note_lost_attrs, note_unused_storage_options
from tensorcli.storage.local import allocate

# So many values are spelt at a time: as strings they take many times their own room.
_RUN = 1 << 14
# Gives the text of a flat run of values, which starts at this position of the tensor's C order.
RunSpeller = Callable[[int, HostArray], str]


def _encode(shape: Shape, spell: RunSpeller, region: Region, block: HostArray) -> list[bytes]:
    start = sum(span.start * stride for span, stride in zip(region, c_strides(shape), strict=True))
    flat = block.reshape(-1)
    return [
        spell(start + run.start, flat[run.start : run.stop]).encode() for run in split_range(flat.size, _RUN)
    ]


class _TextSlot(Slot):
    in_order = True

    def __init__(self, shape: Shape, spell: RunSpeller, append: Callable[[list[bytes]], None]) -> None:
        super().__init__(Grain.of(len(shape)), partial(_encode, shape, spell))
        self._append = append

    def store(self, payload: list[bytes]) -> None:
        self._append(payload)


class TextSink(FileSink):
    """A file of numbers that grows at its end."""

    def refusal(self, spec: TensorSpec) -> str | None:
        if spec.shape is None or spec.dtype is None:
            return "it has no values that can be read"
        return None if is_number(spec.dtype) else f"it holds {dtype_name(spec.dtype)}, not numbers"

    def begin(self, specs: Sequence[Spec]) -> None:
        note_lost_attrs(specs, self.format)
        note_unused_storage_options(specs, self.format)
        self._file, self._end = allocate(self.transaction.fresh(), 0, label=self.path), 0

    def append(self, pieces: list[bytes]) -> None:
        self._end = self._file.write_pieces(self._end, pieces)

    def slot(self, shape: Shape, spell: RunSpeller) -> Slot:
        return _TextSlot(shape, spell, self.append)

    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        raise TensorError(
            f"{self.path} is {self.format}, which cannot be changed in part", "Copy it to a .npy file first."
        )


def _spell_rows(separators: Sequence[Separator], start: int, values: HostArray) -> str:
    return join_words(shortest_words(values), start, separators)


def _spell_lines(start: int, lines: HostArray) -> str:
    return "\n".join(lines.tolist()) + "\n"


class Writer(TextSink):
    @property
    def cell_separator(self) -> str | None:
        return {".csv": ",", ".tsv": "\t"}.get(self.path[-4:].lower())

    def refusal(self, spec: TensorSpec) -> str | None:
        return super().refusal(spec) if spec.table_header is None else None

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        assert spec.shape is not None
        if spec.table_header is not None:
            self.append([spec.table_header.encode()])
            yield self.slot(spec.shape, _spell_lines)
            return
        shape, size, separator = spec.shape, math.prod(spec.shape), self.cell_separator or " "
        columns = shape[-1] if len(shape) > 1 else 1
        separators = [Separator(1, separator), Separator(columns, "\n")]
        if not size:
            note(f"{self.path} is empty: a tensor of shape {shape} has no values")
        else:
            read_back: Shape = (size,) if columns in (1, size) else (size // columns, columns)
            if separator == " " and len(shape) > 2 and (plane := shape[-2] * columns) < size:
                separators += [Separator(plane, "\n\n"), Separator(size, "\n")]
                read_back = (size // plane, *shape[-2:])
            if shape and read_back != shape:
                note(f"{self.path} cannot record the shape {shape}, and reads back as {read_back}")
        yield self.slot(shape, partial(_spell_rows, separators))
