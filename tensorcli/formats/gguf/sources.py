"""The values of GGUF tensors that are not plain arrays in the file."""

import math
from typing import Any

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT32, named
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, shape_of, shifted, size_of, split_range, to_slice
from tensorcli.core.spans import halves
from tensorcli.core.tensor import Source
from tensorcli.formats.gguf.types import BLOCK_TYPES, BlockType
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteSource

# Dequantizing makes several temporaries, so a region that is larger than the usual block goes in pieces.
_PIECE_VALUES = 1 << 19
_SPARSE_READ_VALUES = 1 << 17
# With a step of so many blocks, it is cheaper to read each column's blocks than all that lie between.
_FAR_STEP_BLOCKS = 256


def _codec(kind: BlockType) -> Any:
    """The package's class for a type. Its `dequantize` calls the same, but row by row, and then copies."""
    from gguf import quants

    if (codec := getattr(quants, kind.name, None)) is None:
        raise TensorError(
            f"the gguf package cannot dequantize {kind.name}", "A newer one may: pip install -U gguf"
        )
    codec.init_grid()
    return codec


def _dequantize(blocks: HostArray, kind: BlockType) -> HostArray:
    """The values of blocks that are given as rows of bytes."""
    # Damaged scales give NaN, which needs no warning.
    with np.errstate(all="ignore"):
        return np.asarray(_codec(kind).dequantize_blocks(blocks), FLOAT32)


def _check_readable(kind: BlockType, is_big_endian: bool) -> None:
    if is_big_endian and kind.swapped_at is None:
        raise TensorError(f"{kind.name} has no settled big-endian form", "Use the little-endian model.")
    if kind.code not in BLOCK_TYPES:
        _codec(kind)


class Dequantized(Source):
    """A block-quantized tensor, as float32. Only the blocks that a region touches are read."""

    def __init__(self, file: ByteSource, offset: int, shape: Shape, kind: BlockType, order: str) -> None:
        super().__init__(shape, FLOAT32)
        _check_readable(kind, order == ">")
        self.path, self.kind = file.path, kind
        self._swapped_at = (kind.swapped_at or ()) if order == ">" else ()
        in_blocks = (*shape[:-1], shape[-1] // kind.values)
        self._blocks = FileArray(file, offset, in_blocks, np.dtype(f"V{kind.size}"))

    def expect(self, region: Region) -> None:
        *rows, columns = region
        first, last = sorted(at // self.kind.values for at in (columns[0], columns[-1]))
        self._blocks.expect((*rows, range(first, last + 1)))

    def _decode(self, blocks: Region) -> HostArray:
        stored = self._blocks.load(blocks).reshape(-1, 1).view(np.uint8)
        for at in self._swapped_at:
            stored[:, [at, at + 1]] = stored[:, [at + 1, at]]
        if len(stored) <= (piece_blocks := _PIECE_VALUES // self.kind.values):
            values = _dequantize(stored, self.kind)
        else:
            values = np.empty((len(stored), self.kind.values), FLOAT32)
            for piece in map(to_slice, split_range(len(stored), piece_blocks)):
                values[piece] = _dequantize(stored[piece], self.kind)
        return values.reshape(*shape_of(blocks[:-1]), -1)

    def load(self, region: Region) -> HostArray:
        if not size_of(region):
            return np.empty(shape_of(region), FLOAT32)
        *rows, columns = region
        width = self.kind.values
        if len(columns) > 1 and columns.step >= _FAR_STEP_BLOCKS * width:
            return np.concatenate([self.load((*rows, range(at, at + 1))) for at in columns], -1)
        blocks = range(columns[0] // width, columns[-1] // width + 1)
        if math.prod(map(len, rows)) * len(blocks) * width > max(2 * size_of(region), _SPARSE_READ_VALUES):
            # Most of these values are not wanted, so they must not all be in memory at once.
            axis, *parts = halves(region)
            return np.concatenate([self.load(part) for part in parts], axis)
        values = self._decode((*rows, blocks))
        return np.ascontiguousarray(values[..., to_slice(shifted(columns, -blocks.start * width))])


class BigEndianBfloat16(Source):
    """bfloat16 has no dtype of the other byte order, so its bits are swapped as integers."""

    def __init__(self, file: ByteSource, offset: int, shape: Shape) -> None:
        super().__init__(shape, named("bfloat16"))
        self.path = file.path
        self._bits = FileArray(file, offset, shape, np.dtype(">u2"))

    def load(self, region: Region) -> HostArray:
        return self._bits.load(region).view(self.dtype)
