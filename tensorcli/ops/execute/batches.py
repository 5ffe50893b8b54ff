"""Folding many tensors at once, so that no worker waits at the end of each, and small ones share a task."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.backend import Backend
from tensorcli.core.blocks import Grid
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import split_range
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine, Pass
from tensorcli.kernels.fold import Reducer, State
from tensorcli.ops.execute.passes import batch_size, fold_blocks, fold_grid, read_pass

# Below this many elements, a tensor's time goes to Python, where threads only hinder each other.
_SMALL_TENSOR = 1 << 14


class _Stretch(NamedTuple, Generic[State]):
    # Which of the folds it is a part of.
    owner: int
    tensor: Tensor
    reducer: Reducer[State]
    grid: Grid
    numbers: range


def _fold_stretches(backend: Backend, stretches: Sequence[_Stretch[State]]) -> list[State | TensorError]:
    states: list[State | TensorError] = []
    for _, tensor, reducer, grid, numbers in stretches:
        interrupts.checkpoint()
        try:
            states.append(fold_blocks([tensor], grid, reducer, backend, numbers))
        except TensorError as error:
            states.append(error)
    return states


def _sweep(label: str, stretches: Sequence[_Stretch[State]], tasks: int) -> Pass:
    """One tensor is read at a time in each task, so the largest block says what a task takes."""
    tensors = list({stretch.owner: stretch.tensor for stretch in stretches}.values())
    elements = max(stretch.grid.block_elements for stretch in stretches)
    sweep, sizes = read_pass(label, tensors, tasks, elements), [tensor.element_bytes for tensor in tensors]
    return sweep._replace(task_bytes=sweep.task_bytes - 2 * elements * (sum(sizes) - max(sizes)))


def fold_each(
    engine: Engine, label: str, folds: Sequence[tuple[Tensor, Reducer[State]]]
) -> list[State | TensorError | None]:
    """For each tensor, what `fold` gives to the bit, or the error that reading it met."""
    states: list[State | TensorError | None] = [None] * len(folds)
    small: list[_Stretch[State]] = []
    large: list[_Stretch[State]] = []
    for owner, (tensor, reducer) in enumerate(folds):
        grid = fold_grid(engine, [tensor], reducer)
        if (blocks := len(grid)) == 1 and tensor.size < _SMALL_TENSOR:
            small.append(_Stretch(owner, tensor, reducer, grid, range(1)))
        else:
            parts = split_range(blocks, batch_size(engine, blocks))
            large += [_Stretch(owner, tensor, reducer, grid, numbers) for numbers in parts]

    def outcomes() -> Iterator[tuple[_Stretch[State], State | TensorError]]:
        for stretches, tasks in ((small, [small]), (large, [[stretch] for stretch in large])):
            if stretches:
                results = engine.map(_fold_stretches, tasks, _sweep(label, stretches, len(tasks)))
                yield from zip(stretches, (state for result in results for state in result), strict=True)

    for stretch, state in outcomes():
        before = states[stretch.owner]
        if before is None or (isinstance(state, TensorError) and not isinstance(before, TensorError)):
            states[stretch.owner] = state
        elif not isinstance(before, TensorError) and not isinstance(state, TensorError):
            states[stretch.owner] = stretch.reducer.merge(engine.backend, before, state)
    return states
