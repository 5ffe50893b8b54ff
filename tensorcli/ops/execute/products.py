"""The product of two tensors, summed over the axes that they share, as matrix products of their blocks."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.blocks import Grain, Grid, plan_c_order, suits
from tensorcli.core.dtypes import COMPLEX128, FLOAT64, DType, is_complex, is_inexact
from tensorcli.core.regions import Region, Shape, shape_of, split_range, whole
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Gathered, Joined, View, broadcast
from tensorcli.engines.base import Engine
from tensorcli.kernels import exact_integers
from tensorcli.kernels.encoding import is_missing, with_missing
from tensorcli.kernels.exact_integers import Exact
from tensorcli.ops.execute.passes import Computed, Emitter, Target, block_elements, read_pass
from tensorcli.ops.execute.staging import Materialized

# A label for each axis of a tensor, like einsum's letters. Axes that go together have the same label.
Labels = tuple[Hashable, ...]
Spans = Mapping[Hashable, range]
# BLAS needs larger blocks than other kernels do. A tile of the result has this many times the usual size.
_TILE_BLOCKS = 4
# With fewer tiles than this, the sum for each is shared among tasks too.
_FEWEST_TASKS = 8


class _Sum(NamedTuple):
    """Part of a tile's sum, as (batch, rows, columns)."""

    total: Array
    # Where a missing value took part, if one could.
    missing: Array | None

    def plus(self, backend: Backend, more: "_Sum") -> "_Sum":
        """Add another partial sum. This one may be overwritten."""
        total = self.total
        if isinstance(total, Exact):
            total = exact_integers.compute(backend, "add", total, more.total)
        else:
            total += more.total
        return _Sum(total, None if self.missing is None else self.missing | more.missing)


class Contraction:
    """The labels and lengths of a product.

    Each label is on at least two of the two operands and the result.
    """

    def __init__(
        self, labels: Sequence[Labels], lengths: Mapping[Hashable, int], dtype: DType, elements: int
    ) -> None:
        self.left, self.right, self.result = labels
        self.lengths, self.dtype = lengths, dtype
        # The most values in a tile, and in the block of each operand.
        self.elements = _TILE_BLOCKS * elements
        self.batch = tuple(each for each in self.result if each in self.left and each in self.right)
        self.rows = tuple(each for each in self.result if each not in self.right)
        self.columns = tuple(each for each in self.result if each not in self.left)
        self.summed = tuple(each for each in self.left if each not in self.result)

    def shape(self, labels: Labels) -> Shape:
        return tuple(self.lengths[each] for each in labels)

    def _line(self, block: Shape) -> int:
        """How many values of the larger operand a block of the result takes for each term of its sums."""
        sizes = dict(zip(self.result, block, strict=True))
        batch, rows, columns = (
            math.prod(sizes[each] for each in group) for group in (self.batch, self.rows, self.columns)
        )
        return batch * max(rows, columns)

    def is_cheap_in(self, block: Shape) -> bool:
        """Whether such a block of the result reads only a few times as much as it holds."""
        return self._line(block) * math.prod(self.shape(self.summed)) <= _TILE_BLOCKS * math.prod(block)

    def terms(self, block: Shape) -> Grid:
        """The parts into which the sums for a block of the result are cut."""
        return plan_c_order(self.shape(self.summed), max(1, self.elements // self._line(block)))

    def tile(self) -> Shape:
        """The shape of a result tile: wide, since files go by rows, yet tall enough to reuse each value
        often.
        """
        groups = self.batch, self.rows, self.columns, self.summed
        _, rows, columns, terms = (math.prod(self.shape(group)) for group in groups)
        columns = min(columns, math.isqrt(2 * self.elements))
        terms = min(terms, self.elements // max(columns, min(rows, math.isqrt(self.elements // 8))))
        rows = min(rows, self.elements // max(columns, terms))
        batch = self.elements // max(rows * columns, rows * terms, terms * columns)
        sizes: dict[Hashable, int] = {}
        for group, count in zip(groups, (batch, rows, columns), strict=False):
            sizes.update(zip(group, plan_c_order(self.shape(group), count).block, strict=True))
        return tuple(sizes[each] for each in self.result)

    def _matrices(
        self, backend: Backend, tensor: Tensor, labels: Labels, spans: Spans, groups: Sequence[Labels]
    ) -> Array:
        block = backend.widen(tensor.read(tuple(spans[each] for each in labels), backend), tensor.dtype)
        if labels:
            block = block.transpose([labels.index(each) for group in groups for each in group])
        block = block.reshape([math.prod(len(spans[each]) for each in group) for group in groups])
        # BLAS takes a matrix by rows or by columns, but with no other strides.
        is_dense = block.flags.c_contiguous or block.swapaxes(1, 2).flags.c_contiguous
        return block if is_dense else backend.xp.ascontiguousarray(block)

    def _multiplied(self, backend: Backend, operands: Sequence[Tensor], spans: Spans) -> _Sum:
        xp, (first, second) = backend.xp, operands
        left = self._matrices(backend, first, self.left, spans, (self.batch, self.rows, self.summed))
        right = self._matrices(backend, second, self.right, spans, (self.batch, self.summed, self.columns))
        if not is_inexact(self.dtype):
            return _Sum(exact_integers.matmul(backend, Exact.of(left), Exact.of(right)), None)
        total = xp.matmul(left.astype(self.dtype, copy=False), right.astype(self.dtype, copy=False))
        gaps = [
            is_missing(xp, matrices).any(axis=axis, keepdims=True)
            for tensor, matrices, axis in ((first, left, 2), (second, right, 1))
            if tensor.has_missing and not is_complex(self.dtype)
        ]
        return _Sum(total, gaps[0] | gaps[-1] if gaps else None)

    def add_up(
        self, operands: Sequence[Tensor], terms: Grid, backend: Backend, item: tuple[Region, range]
    ) -> _Sum:
        """Some of the terms for a region of the result."""
        region, numbers = item

        def part(number: int) -> _Sum:
            interrupts.checkpoint()
            spans = dict(zip((*self.result, *self.summed), (*region, *terms[number]), strict=True))
            return self._multiplied(backend, operands, spans)

        return reduce(lambda total, more: total.plus(backend, more), map(part, numbers))

    def finish(self, backend: Backend, region: Region, whole_sum: _Sum) -> Array:
        order = (*self.batch, *self.rows, *self.columns)
        shape = [len(region[self.result.index(each)]) for each in order] or [1]
        axes = [order.index(each) for each in self.result] or [0]
        total, missing = whole_sum
        if isinstance(total, Exact):
            total = total._replace(values=total.values.reshape(shape).transpose(axes))
            block = exact_integers.fit_operand(backend, region, total, self.dtype)
        else:
            total = total if missing is None else with_missing(backend.xp, total, missing)
            block = total.reshape(shape).transpose(axes)
        return block.reshape(shape_of(region))

    def block(self, operands: Sequence[Tensor], backend: Backend, region: Region) -> Array:
        terms = self.terms(shape_of(region))
        return self.finish(
            backend, region, self.add_up(operands, terms, backend, (region, range(len(terms))))
        )


class Product(View):
    """A product with short sums, such as a low-rank update. It is computed wherever it is read."""

    def __init__(self, contraction: Contraction, operands: Sequence[Tensor]) -> None:
        shape = contraction.shape(contraction.result)
        super().__init__(operands, shape, contraction.dtype, Grain.of(len(shape)))
        self.contraction, self.computes = contraction, True

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        return self.contraction.block(self.bases, backend, region)


class _TiledProduct(Computed):
    def __init__(self, contraction: Contraction, operands: Sequence[Tensor], tile: Shape) -> None:
        super().__init__(operands, contraction.shape(contraction.result), contraction.dtype, tile)
        self.contraction, self.tiles = contraction, Grid(self.shape, tile, range(self.ndim))

    def _emit_tile(self, emit: Emitter, backend: Backend, region: Region) -> list[Any]:
        return [emit(backend, region, self.contraction.block(self.bases, backend, region))]

    def fill(self, engine: Engine, target: Target) -> None:
        contraction, tiles = self.contraction, self.tiles
        terms = contraction.terms(tiles.block)
        shares = min(len(terms), _FEWEST_TASKS // len(tiles))
        stretches = list(split_range(len(terms), -(-len(terms) // max(1, shares))))
        plan = read_pass("multiplying", self.bases, len(tiles) * len(stretches), contraction.elements)
        if len(stretches) == 1:
            target.store(engine.map(partial(self._emit_tile, target.emit), tiles, plan))
            return
        task = partial(contraction.add_up, self.bases, terms)
        sums = engine.map(task, itertools.product(tiles, stretches), plan)
        for region in tiles:
            total = reduce(lambda a, b: a.plus(engine.backend, b), itertools.islice(sums, len(stretches)))
            block = contraction.finish(engine.backend, region, total)
            target.store([[target.emit(engine.backend, region, block)]])
        # This ends the pass.
        next(sums, None)


def product(engine: Engine, operands: Sequence[Tensor], labels: Sequence[Labels], integers: DType) -> Tensor:
    """`labels` are those of the two operands and of the result. Floats are summed in float64, and integers
    exactly, as `integers`."""
    dtypes = [each.dtype for each in operands]
    dtype = (
        COMPLEX128 if any(map(is_complex, dtypes)) else FLOAT64 if any(map(is_inexact, dtypes)) else integers
    )
    lengths = dict(zip((*labels[0], *labels[1]), (*operands[0].shape, *operands[1].shape), strict=True))
    elements = block_elements(engine, operands)
    contraction = Contraction(labels, lengths, dtype, elements)
    shape = contraction.shape(contraction.result)
    if 0 in lengths.values():
        return broadcast(InMemory(np.zeros((), dtype)), shape)
    if contraction.is_cheap_in(plan_c_order(shape, elements).block):
        return Product(contraction, operands)
    tile = contraction.tile()
    sizes = dict(
        zip((*contraction.result, *contraction.summed), tile + contraction.terms(tile).block, strict=True)
    )

    def suited(tensor: Tensor, own: Labels) -> Tensor:
        """Copy an operand to scratch if blocks would cut its chunks into many pieces, and decode them for
        each.
        """
        block = tuple(sizes[each] for each in own)
        is_cut = math.prod(tensor.grain.chunks) > 1 and not suits(block, tensor.shape, tensor.grain, elements)
        return Materialized(tensor) if is_cut else tensor

    return _TiledProduct(contraction, list(map(suited, operands, labels)), tile)


class ConvolutionAxis(NamedTuple):
    """How a convolution's kernel moves along one axis."""

    size: int
    stride: int
    dilation: int
    # The zeros before and after.
    padding: tuple[int, int]

    def count(self, length: int) -> int:
        return (length + sum(self.padding) - self.dilation * (self.size - 1) - 1) // self.stride + 1


class ConvolutionWindows(View):
    """A convolution's windows. Each of the last axes becomes two: which window, and where in it."""

    def __init__(self, base: Tensor, slides: Sequence[ConvolutionAxis]) -> None:
        self.first, self.slides = base.ndim - len(slides), slides
        shape = base.shape[: self.first]
        for axis, slide in enumerate(slides, self.first):
            shape += slide.count(base.shape[axis]), slide.size
            before, after = (
                broadcast(
                    InMemory(np.zeros((), base.dtype)), (*base.shape[:axis], n, *base.shape[axis + 1 :])
                )
                for n in slide.padding
            )
            base = Joined([before, base, after], axis) if any(slide.padding) else base
        super().__init__([base], shape, base.dtype, Grain.of(len(shape)))
        self.computes = True

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        tensor, spans = self.base, iter(region[self.first :])
        # The last axis is the slowest to gather along, so it comes while the block is still small.
        for axis, slide, places, taps in reversed(
            list(zip(itertools.count(self.first), self.slides, spans, spans))
        ):
            positions = np.add.outer(np.array(places) * slide.stride, np.array(taps) * slide.dilation)
            tensor = Gathered(tensor, axis, positions.reshape(-1))
        block = tensor.read((*region[: self.first], *whole(tensor.shape[self.first :])), backend)
        return block.reshape(shape_of(region))
