"""Reducing many tensors in one pass. No worker then waits at the end of each, and small ones share a task."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.backend import Array, Backend
from tensorcli.core.blocks import Grain, Grid
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, split_range, whole
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine, Pass
from tensorcli.kernels.fold import Reducer, State
from tensorcli.ops.execute.passes import fold_batch, fold_blocks, fold_grid, fold_work_bytes, read_pass

# Below this many elements, a tensor's time goes to Python, where threads only hinder each other.
SMALL_TENSOR = 1 << 14

# Tensors of one shape, and the reducer to run over them together.
Fold = tuple[Sequence[Tensor], Reducer[State]]


class _Stretch(NamedTuple, Generic[State]):
    """Some blocks of one fold."""

    # Which of the folds it is a part of.
    owner: int
    tensors: Sequence[Tensor]
    reducer: Reducer[State]
    grid: Grid
    numbers: range


class _Bundle(NamedTuple, Generic[State]):
    """Small tensors of one shape, which together are no larger than a block."""

    owners: list[int]
    tensors: list[Tensor]
    reducer: Reducer[State]


Outcome = tuple[int, State | TensorError]


def _fold_stretches(backend: Backend, stretches: Sequence[_Stretch[State]]) -> list[Outcome[State]]:
    outcomes: list[Outcome[State]] = []
    for owner, tensors, reducer, grid, numbers in stretches:
        try:
            outcomes.append((owner, fold_blocks(tensors, grid, reducer, backend, numbers)))
        except TensorError as error:
            outcomes.append((owner, error))
    return outcomes


def _tasks(engine: Engine, stretches: Sequence[_Stretch[State]]) -> list[list[_Stretch[State]]]:
    """Group short runs of blocks into tasks, since each task has the cost of waking the main thread."""
    largest = max((stretch.grid for stretch in stretches), key=lambda grid: grid.block_elements)
    most = fold_batch(engine, largest, sum(len(stretch.numbers) for stretch in stretches) // engine.workers)
    tasks: list[list[_Stretch[State]]] = []
    blocks = most
    for stretch in stretches:
        if (blocks := blocks + len(stretch.numbers)) > most:
            tasks.append([])
            blocks = len(stretch.numbers)
        tasks[-1].append(stretch)
    return tasks


def _fold_bundles(backend: Backend, bundles: Sequence[_Bundle[State]]) -> list[Outcome[State]]:
    outcomes: list[Outcome[State]] = []
    for owners, tensors, reducer in bundles:
        region = whole(tensors[0].shape)
        blocks: dict[int, Array] = {}
        for owner, tensor in zip(owners, tensors, strict=True):
            interrupts.checkpoint()
            try:
                block = tensor.read(region, backend)
                blocks[owner] = block if region else block.reshape(1)
            except TensorError as error:
                outcomes.append((owner, error))
        if blocks:
            outcomes += zip(blocks, reducer.lift_each(backend, region, list(blocks.values())), strict=True)
    return outcomes


def _sweep(engine: Engine, label: str, folds: Sequence[Fold[State]], tasks: int, elements: int) -> Pass:
    """Describe the pass. A task holds `elements` values of only one fold at a time."""
    work_bytes = max(fold_work_bytes(engine, *fold) for fold in folds)
    sweep = read_pass(label, [tensor for group, _ in folds for tensor in group], tasks, elements, work_bytes)
    sizes = [sum(tensor.element_bytes for tensor in group) for group, _ in folds]
    return sweep._replace(task_bytes=sweep.task_bytes - 2 * elements * (sum(sizes) - max(sizes)))


def _outcomes(
    engine: Engine, label: str, folds: Sequence[Fold[State]], computes: bool
) -> Iterator[Outcome[State]]:
    alike: dict[tuple[Reducer[State], *tuple[tuple[Shape, Grain, int, bool], ...]], list[int]] = {}
    for owner, (tensors, reducer) in enumerate(folds):
        forms = [(tensor.shape, tensor.grain, tensor.element_bytes, tensor.computes) for tensor in tensors]
        alike.setdefault((reducer, *forms), []).append(owner)
    bundles: list[_Bundle[State]] = []
    stretches: list[_Stretch[State]] = []
    for owners in alike.values():
        tensors, reducer = folds[owners[0]]
        grid = fold_grid(engine, tensors, reducer, computes=computes)
        if len(tensors) == len(grid) == 1 and tensors[0].size < SMALL_TENSOR:
            for part in split_range(len(owners), max(1, engine.host_elements // 4 // tensors[0].size)):
                some = owners[part.start : part.stop]
                bundles.append(_Bundle(some, [folds[owner][0][0] for owner in some], reducer))
        else:
            parts = list(split_range(len(grid), fold_batch(engine, grid, len(grid))))
            stretches += [_Stretch(owner, *folds[owner], grid, part) for owner in owners for part in parts]
    if bundles:
        groups = [folds[owner] for bundle in bundles for owner in bundle.owners]
        elements = max(len(bundle.tensors) * bundle.tensors[0].size for bundle in bundles)
        sweep = _sweep(engine, label, groups, 1, elements)._replace(computes=computes)
        for outcomes in engine.map(_fold_bundles, [bundles], sweep):
            yield from outcomes
    if stretches:
        # Remote files are prefetched in the order of their tensors, so keep to that order.
        stretches.sort(key=lambda stretch: stretch.owner)
        groups = [folds[owner] for owner in dict.fromkeys(stretch.owner for stretch in stretches)]
        tasks, elements = _tasks(engine, stretches), max(each.grid.block_elements for each in stretches)
        sweep = _sweep(engine, label, groups, len(tasks), elements)._replace(computes=computes)
        for outcomes in engine.map(_fold_stretches, tasks, sweep):
            yield from outcomes


def fold_each(
    engine: Engine, label: str, folds: Sequence[Fold[State]], *, computes: bool = True
) -> list[State | TensorError | None]:
    """For each fold, exactly what `fold` would give, or the error from reading it.

    Small tensors that share one reducer object are computed together.
    """
    states: list[State | TensorError | None] = [None] * len(folds)
    for owner, state in _outcomes(engine, label, folds, computes):
        before = states[owner]
        if before is None or (isinstance(state, TensorError) and not isinstance(before, TensorError)):
            states[owner] = state
        elif not isinstance(before, TensorError) and not isinstance(state, TensorError):
            states[owner] = folds[owner][1].merge(engine.backend, before, state)
    return states
