"""One line of a sort that is longer than a block: reading its pieces, and emitting sorted ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorcli.core.backend import Array, Backend
from tensorcli.core.regions import Index, shifted, split_range
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Pass
from tensorcli.kernels.sort_keys import Columns, Records
from tensorcli.ops.execute.passes import Emitter, read_pass


class LongLine(NamedTuple):
    # 1-D; the first has the keys.
    tensors: Sequence[Tensor]
    records: Records
    # Where the line lies in the result, whose last axis it runs along.
    place: Index
    # How many of the sorted values are wanted.
    kept: int
    piece_elements: int
    emit: Emitter

    @property
    def length(self) -> int:
        return self.tensors[0].size

    @property
    def record_bytes(self) -> int:
        return sum(dtype.itemsize for dtype in self.records.dtypes)

    def sweep(self, label: str, length: int, task_elements: int) -> Pass:
        return read_pass(label, self.tensors, -(-length // task_elements), self.piece_elements)

    def pieces(self, span: range) -> list[range]:
        return [shifted(piece, span.start) for piece in split_range(len(span), self.piece_elements)]

    def new_columns(self, backend: Backend, length: int) -> Columns:
        return tuple(backend.xp.empty(length, backend.carrier(dtype)) for dtype in self.records.dtypes)

    def read(self, backend: Backend, piece: range) -> tuple[Columns, bool]:
        return self.records.columns(
            backend, piece.start, *(each.read((piece,), backend) for each in self.tensors)
        )

    def read_into(self, columns: Columns, origin: int, backend: Backend, span: range) -> bool:
        """Read the part `span` into columns that begin at `origin`.

        True if the keys lost bits of zeros or NaNs.
        """
        lossy = False
        for piece in self.pieces(span):
            parts, lost = self.read(backend, piece)
            lossy |= lost
            for column, part in zip(columns, parts, strict=True):
                column[piece.start - origin : piece.stop - origin] = part
        return lossy

    def put(self, backend: Backend, start: int, values: Array) -> Any:
        """Emit results from the position `start` on, as far as they are wanted."""
        span = range(start, min(start + values.size, self.kept))
        if not span:
            return None
        return self.emit(backend, (*(range(at, at + 1) for at in self.place), span), values[: len(span)])

    def put_sorted(self, columns: Columns, origin: int, backend: Backend, span: range) -> list[Any]:
        """Emit the part `span` of sorted columns that begin at `origin`."""
        payloads = []
        for piece in self.pieces(range(span.start, min(span.stop, self.kept))):
            parts = tuple(column[piece.start - origin : piece.stop - origin] for column in columns)
            payloads.append(self.put(backend, piece.start, self.records.result(backend, parts)))
        return payloads
