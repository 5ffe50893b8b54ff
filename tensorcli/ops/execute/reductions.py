"""A reduction over some axes, as a lazy tensor. What was never written is reduced without reading it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.blocks import Grid, plan_grid
from tensorcli.core.regions import Region, Shape, flat_boxes, shape_of, shifted, split_range
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import broadcast
from tensorcli.engines.base import Engine
from tensorcli.kernels.reducers import AxisReducer, Reduction, State, reducer_for
from tensorcli.kernels.totals import Number
from tensorcli.ops.execute.passes import (
    Computed,
    Emitter,
    Target,
    batch_size,
    block_elements,
    fold_blocks,
    read_pass,
)


class _Stretch(NamedTuple):
    """Blocks of a grid that one task folds."""

    numbers: range
    is_unwritten: bool


def _boxes(grid: Grid, numbers: range) -> Iterator[Region]:
    """The few regions that these blocks make up."""
    for counts in flat_boxes(tuple(grid.counts[axis] for axis in grid.order), numbers.start, numbers.stop):
        spans = (span for _, span in sorted(zip(grid.order, counts, strict=True)))
        yield tuple(
            range(max(0, span.start * size - phase), min(length, span.stop * size - phase))
            for span, size, phase, length in zip(spans, grid.block, grid.phase, grid.shape, strict=True)
        )


def _stretches(tensor: Tensor, grid: Grid, numbers: range, batch: int) -> Iterator[_Stretch]:
    """Runs of blocks, in order: `batch` blocks where there is data, and any number where none was written."""
    is_unwritten = all(map(tensor.is_unwritten, _boxes(grid, numbers)))
    if is_unwritten or len(numbers) <= batch:
        yield _Stretch(numbers, is_unwritten)
        return
    middle = -(-len(numbers) // (2 * batch)) * batch
    for half in (numbers[:middle], numbers[middle:]):
        yield from _stretches(tensor, grid, half, batch)


def _fold_unwritten(
    tensor: Tensor, grid: Grid, reducer: AxisReducer, backend: Backend, numbers: range
) -> State:
    """Reduce an unwritten part. All its values are equal, so one value's state is merged with itself."""

    def repeated(state: State, count: int) -> State:
        if count == 1:
            return state
        most = repeated(reducer.merge(backend, state, state), count // 2)
        return reducer.merge(backend, most, state) if count % 2 else most

    def fold(box: Region) -> State:
        first = tuple(span[:1] if axis in reducer.reduced else span for axis, span in enumerate(box))
        state = reducer.lift(backend, first, tensor.read(first, backend))
        return repeated(state, math.prod(len(box[axis]) for axis in reducer.reduced))

    return reduce(lambda state, more: reducer.merge(backend, state, more), map(fold, _boxes(grid, numbers)))


def shape_after(lengths: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(lengths) if keepdims or axis not in axes)


class Reduced(Computed):
    """A lazy reduction. The blocks behind each tile of the result are numbered consecutively."""

    def __init__(self, engine: Engine, base: Tensor, reducer: AxisReducer, keepdims: bool) -> None:
        grid = plan_grid(base.shape, base.grain, block_elements(engine, [base]), along=reducer.job.reduced)
        shape, block = (shape_after(each, reducer.reduced, keepdims) for each in (base.shape, grid.block))
        super().__init__([base], shape, reducer.dtype, block)
        self.grid, self.reducer, self.keepdims = grid, reducer, keepdims
        self.blocks_per_tile = math.prod(grid.counts[axis] for axis in reducer.reduced)

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        """Compute a region of the result in this one task, by reducing all the values behind it."""
        axes = [axis for axis in range(self.base.ndim) if self.keepdims or axis not in self.reducer.reduced]
        kept = {
            axis: span for axis, span in zip(axes, region, strict=True) if axis not in self.reducer.reduced
        }
        blocks = [
            tuple(kept.get(axis, span) for axis, span in enumerate(self.grid[number]))
            for number in range(self.blocks_per_tile)
        ]
        state = fold_blocks(self.bases, blocks, self.reducer, backend, range(len(blocks)))
        return self.reducer.finish(backend, state, blocks[0]).reshape(shape_of(region))

    def _tile(self, number: int) -> Region:
        spans = ((axis in self.reducer.reduced, span) for axis, span in enumerate(self._first_block(number)))
        return tuple(range(1) if gone else span for gone, span in spans if self.keepdims or not gone)

    def _first_block(self, tile: int) -> Region:
        return self.grid[tile * self.blocks_per_tile]

    def _emit_tiles(self, emit: Emitter, backend: Backend, numbers: range) -> list[Any]:
        return [emit(backend, tile, self.read(tile, backend)) for tile in map(self._tile, numbers)]

    def _fold_stretch(self, backend: Backend, stretch: _Stretch) -> State:
        if stretch.is_unwritten:
            return _fold_unwritten(self.base, self.grid, self.reducer, backend, stretch.numbers)
        return fold_blocks(self.bases, self.grid, self.reducer, backend, stretch.numbers)

    def fill(self, engine: Engine, target: Target) -> None:
        grid, per_tile, batch = self.grid, self.blocks_per_tile, batch_size(engine, len(self.grid))
        tiles = len(grid) // per_tile
        if per_tile <= batch:
            plan = read_pass("reducing", self.bases, -(-tiles // (batch // per_tile)), grid.block_elements)
            task = partial(self._emit_tiles, target.emit)
            target.store(engine.map(task, split_range(tiles, batch // per_tile), plan))
            return
        planned = [
            list(_stretches(self.base, grid, shifted(range(per_tile), tile * per_tile), batch))
            for tile in range(tiles)
        ]
        plan = read_pass("reducing", self.bases, sum(map(len, planned)), grid.block_elements)
        states = engine.map(self._fold_stretch, itertools.chain.from_iterable(planned), plan)
        for tile, state in enumerate(states):
            for more in itertools.islice(states, len(planned[tile]) - 1):
                state = self.reducer.merge(engine.backend, state, more)
            block = self.reducer.finish(engine.backend, state, self._first_block(tile))
            target.store([[target.emit(engine.backend, self._tile(tile), block)]])


def folded(
    engine: Engine,
    op: str,
    tensor: Tensor,
    axes: Sequence[int],
    keepdims: bool,
    *,
    init: Number | None = None,
    skip_nan: bool = False,
    ddof: float = 0,
) -> Tensor:
    """Any reduction but a quantile. It is a `Reduced` unless there is nothing along the axes."""
    kept = tuple(axis for axis in tensor.grain.order if axis not in axes)
    reduced = tuple(axis for axis in tensor.grain.order if axis in axes)
    job = Reduction(op, tensor.dtype, tensor.shape, kept, reduced, init, skip_nan, ddof, tensor.has_missing)
    reducer = reducer_for(job)
    if not job.length:
        shape = shape_after(tensor.shape, axes, keepdims)
        return broadcast(InMemory(reducer.of_nothing().reshape(())), shape)
    return Reduced(engine, tensor, reducer, keepdims)
