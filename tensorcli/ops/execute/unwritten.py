"""Reducing what was never written without reading it, so that the cost follows what is stored."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from tensorcli.core.backend import Backend
from tensorcli.core.blocks import Grid
from tensorcli.core.regions import Region, flat_boxes
from tensorcli.core.tensor import Tensor
from tensorcli.kernels.reducers import AxisReducer, State


class Stretch(NamedTuple):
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


def stretches(tensor: Tensor, grid: Grid, numbers: range, batch: int) -> Iterator[Stretch]:
    """The blocks in order: `batch` at a time where there are values, and any number where there are none."""
    is_unwritten = all(map(tensor.is_unwritten, _boxes(grid, numbers)))
    if is_unwritten or len(numbers) <= batch:
        yield Stretch(numbers, is_unwritten)
        return
    middle = -(-len(numbers) // (2 * batch)) * batch
    for half in (numbers[:middle], numbers[middle:]):
        yield from stretches(tensor, grid, half, batch)


def fold_unwritten(
    tensor: Tensor, grid: Grid, reducer: AxisReducer, backend: Backend, numbers: range
) -> State:
    """Every value is the same, so the state of the first is doubled until it stands for all of them."""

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
