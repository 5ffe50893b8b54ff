"""The steps from stored parts to real values. A scheme states its encoding by putting them together.

Each reads only what a region needs of its parts, and passes the hints of `expect` on to them.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorcli.core import views
from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import FLOAT32, DType
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, flat_boxes, shape_of, shifted, size_of, to_slice, whole
from tensorcli.core.spans import dense_stretch, halves
from tensorcli.core.tensor import InMemory, Source, Tensor

_UINT8 = np.dtype(np.uint8)
_SPARSE_READ_VALUES = 1 << 17
# With a step of so many values, it is cheaper to read each column than all that lie between.
_FAR_STEP = 1 << 14


class DecodeStep(Source):
    def __init__(
        self, bases: Sequence[Source], shape: Shape, dtype: DType, grain: Grain | None = None
    ) -> None:
        super().__init__(shape, dtype, grain or bases[0].grain)
        self.base, self.bases, self.path = bases[0], tuple(bases), bases[0].path
        self.element_bytes = max(self.element_bytes, self.base.element_bytes)
        self.decode_bytes = max(base.decode_bytes for base in bases)

    def sources(self) -> list[Source]:
        # The parts may lie in several shards, which a worker must all see.
        return [self, *(source for base in self.bases for source in base.sources())]


class Swapped(DecodeStep):
    """Its base with the last two axes swapped."""

    def __init__(self, base: Source) -> None:
        axes = (*range(base.ndim - 2), base.ndim - 1, base.ndim - 2)
        super().__init__([base], tuple(base.shape[axis] for axis in axes), base.dtype, base.grain.pick(axes))

    def expect(self, region: Region) -> None:
        self.base.expect((*region[:-2], region[-1], region[-2]))

    def load(self, region: Region) -> HostArray:
        return self.base.load((*region[:-2], region[-1], region[-2])).swapaxes(-1, -2)


class _Reshaped(DecodeStep):
    def __init__(self, base: Source, shape: Shape) -> None:
        super().__init__([base], shape, base.dtype, Grain.of(len(shape)))
        self._view = views.reshaped(base, shape)

    def expect(self, region: Region) -> None:
        if stretch := dense_stretch(self.shape, region):
            for box in flat_boxes(self.base.shape, stretch.start, stretch.stop):
                self.base.expect(box)

    def load(self, region: Region) -> HostArray:
        if region == whole(self.shape):
            return np.asarray(self.base.load(whole(self.base.shape))).reshape(self.shape)
        return np.asarray(self._view.read(region))


def reshaped(base: Source, shape: Shape) -> Source:
    return base if shape == base.shape else _Reshaped(base, shape)


@cache
def _byte_tables(bits: int, order: tuple[int, ...]) -> list[HostArray]:
    """For each byte of a run of codes, the bits that its 256 values give once each code has a byte."""
    tables = np.zeros((len(order) * bits // 8, 256, len(order)), np.uint8)
    for bit in range(len(order) * bits):
        is_set = np.arange(256, dtype=np.uint8) >> bit % 8 & 1
        tables[bit // 8, :, order[bit // bits]] |= is_set << bit % bits
    return [table.view(f"u{len(order)}").reshape(256) for table in tables]


class Unpacked(DecodeStep):
    """The `length` codes of `bits` each that the words along the last axis hold, from the lowest bit up.

    `order` has the place of each code of a run, if they are shuffled. `table` has the value of each code.
    """

    def __init__(
        self,
        words: Source,
        bits: int,
        length: int,
        table: HostArray | None = None,
        order: tuple[int, ...] = (),
    ) -> None:
        super().__init__([words], (*words.shape[:-1], length), _UINT8 if table is None else table.dtype)
        self._bits, self._table = bits, table
        self._order = order or tuple(range(math.lcm(bits, 8) // bits))
        # The fewest words that hold whole runs, and the codes in them.
        unit_bits = math.lcm(len(self._order) * bits, 8 * words.dtype.itemsize)
        self._unit_words, self._unit = unit_bits // (8 * words.dtype.itemsize), unit_bits // bits

    def _units(self, columns: range) -> range:
        return range(columns[0] // self._unit, columns[-1] // self._unit + 1)

    def _words(self, region: Region) -> Region:
        units, count = self._units(region[-1]), self.base.shape[-1]
        return (
            *region[:-1],
            range(units.start * self._unit_words, min(count, units.stop * self._unit_words)),
        )

    def expect(self, region: Region) -> None:
        self.base.expect(self._words(region))

    def _unpack(self, data: HostArray) -> HostArray:
        first, *others = tables = _byte_tables(self._bits, self._order)
        if self._table is not None and not others:
            values = self._table[first.view(np.uint8).reshape(256, -1)]
            return np.asarray(values.take(data, axis=0, mode="wrap"))
        runs = data.reshape(-1, len(tables))
        spread = first.take(runs[:, 0], mode="wrap")
        for number, table in enumerate(others, 1):
            spread |= table.take(runs[:, number], mode="wrap")
        codes = spread.view(np.uint8)
        return codes if self._table is None else self._table.take(codes, mode="wrap")

    def load(self, region: Region) -> HostArray:
        *rows, columns = region
        units = self._units(columns)
        if len(columns) > 1 and columns.step >= _FAR_STEP:
            return np.concatenate([self.load((*rows, range(at, at + 1))) for at in columns], -1)
        if size_of(tuple(rows)) * len(units) * self._unit > max(2 * size_of(region), _SPARSE_READ_VALUES):
            # Most of these values are not wanted, so they must not all be in memory at once.
            axis, *parts = halves(region)
            return np.concatenate([self.load(part) for part in parts], axis)
        words = self.base.load(self._words(region))
        if lacking := len(units) * self._unit_words - words.shape[-1]:
            words = np.pad(words, [(0, 0)] * len(rows) + [(0, lacking)])
        data = np.ascontiguousarray(words).reshape(-1).view(np.uint8)
        values = self._unpack(data).reshape(*words.shape[:-1], -1)
        return values[..., to_slice(shifted(columns, -units.start * self._unit))]


def looked_up(codes: Source, table: HostArray) -> Source:
    """Decode bytes through `table`, which has the value of each."""
    return Unpacked(codes, 8, codes.shape[-1], table)


class Combined(DecodeStep):
    """`operation(value, operand)` in float32, with one operand for each block of values.

    The last block on an axis may be short. `groups` is an axis, and the operand for each position on it.
    """

    def __init__(
        self,
        operation: np.ufunc,
        values: Source,
        operands: Source,
        block: Shape,
        groups: tuple[int, Source] | None = None,
    ) -> None:
        super().__init__([values, operands, *(groups or ())[1:]], values.shape, FLOAT32)
        self._operation, self._operands, self._block, self._groups = operation, operands, block, groups
        # The codes, the values, and operands that are repeated for each of them.
        self.element_bytes = 3 * FLOAT32.itemsize

    def _covering(self, region: Region) -> list[range]:
        pairs = zip(region, self._block, strict=True)
        return [span if size == 1 else range(span[0] // size, span[-1] // size + 1) for span, size in pairs]

    def expect(self, region: Region) -> None:
        covering = self._covering(region)
        if self._groups:
            axis, groups = self._groups
            groups.expect((region[axis],))
            covering[axis] = range(self._operands.shape[axis])
        self._operands.expect(tuple(covering))
        self.base.expect(region)

    def _scattered(self, axis: int, span: range) -> HostArray | None:
        """The operand of each position, unless those are all of a stretch, in order."""
        size, count = self._block[axis], self._operands.shape[axis]
        if self._groups and self._groups[0] == axis:
            groups, plain = self._groups[1].load((span,)), np.asarray(span) // size
            # compressed-tensors leaves -1 where the groups are in their plain order.
            groups = np.where(groups == -1, plain, groups)
            if (outside := groups[(groups < 0) | (groups >= count)]).size:
                raise TensorError(
                    f"its parts do not fit: its g_idx names the group {outside[0]}, and there are {count}",
                    "Check that they are of one model, or read them with --stored.",
                )
            if not np.array_equal(groups, plain):
                return groups
        return np.asarray(span) // size if 1 < size < span.step else None

    def _operands_for(self, region: Region) -> tuple[HostArray, Shape]:
        """The operands, and the shape in which the region's values broadcast with them."""
        tensor: Tensor = self._operands
        covering, repeated = self._covering(region), []
        for axis, span in enumerate(region):
            if (positions := self._scattered(axis, span)) is not None:
                tensor, covering[axis] = views.Gathered(tensor, axis, positions), range(len(span))
            elif 1 < len(covering[axis]) < len(span):
                repeated.append(axis)
        operands = np.asarray(HOST.widen(tensor.read(tuple(covering)), tensor.dtype), FLOAT32)
        for axis in repeated:
            span, size = region[axis], self._block[axis]
            if span.step == 1 and span.start % size == 0 and len(span) % size == 0:
                continue
            operands = operands.repeat(np.bincount(np.asarray(span) // size - covering[axis].start), axis)
        # Each axis becomes two: the blocks, and the positions within one.
        pairs = list(zip(operands.shape, shape_of(region), strict=True))
        split = tuple(each for count, length in pairs for each in (count, length // count))
        return operands.reshape([each for count, _ in pairs for each in (count, 1)]), split

    def load(self, region: Region) -> HostArray:
        if not size_of(region):
            return np.empty(shape_of(region), FLOAT32)
        stored = np.asarray(self.base.load(region))
        values = HOST.widen(stored, self.base.dtype)
        # What a step gives is new, and may be changed. What a file gives may be cached.
        is_new = values is not stored or isinstance(self.base, Combined | Unpacked)
        operands, split = self._operands_for(region)
        values = np.asarray(values).astype(FLOAT32, order="C", copy=not is_new).reshape(split)
        # A scale may be NaN or infinite, which needs no warning.
        with np.errstate(all="ignore"):
            self._operation(values, operands, out=values)
        return np.asarray(values.reshape(shape_of(region)))


def with_number(operation: np.ufunc, values: Source, number: float) -> Source:
    operand = InMemory(np.full((1,) * values.ndim, number, FLOAT32))
    return Combined(operation, values, operand, values.shape)
