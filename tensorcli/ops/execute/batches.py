"""Folding many tensors at once, so that no worker waits at the end of each, and small ones share a task."""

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
from tensorcli.ops.execute.passes import batch_size, fold_blocks, fold_grid, read_pass

# Below this many elements, a tensor's time goes to Python, where threads only hinder each other.
_SMALL_TENSOR = 1 << 14


class _Stretch(NamedTuple, Generic[State]):
    """Some blocks of one tensor."""

    # Which of the folds it is a part of.
    owner: int
    tensor: Tensor
    reducer: Reducer[State]
    grid: Grid
    numbers: range


class _Bundle(NamedTuple, Generic[State]):
    """Small tensors of one shape, which together are no larger than a block."""

    owners: list[int]
    tensors: list[Tensor]
    reducer: Reducer[State]


Outcome = tuple[int, State | TensorError]


def _fold_stretch(backend: Backend, stretch: _Stretch[State]) -> Outcome[State]:
    owner, tensor, reducer, grid, numbers = stretch
    try:
        return owner, fold_blocks([tensor], grid, reducer, backend, numbers)
    except TensorError as error:
        return owner, error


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


def _sweep(label: str, tensors: Sequence[Tensor], tasks: int, elements: int) -> Pass:
    """A task holds `elements` of one kind of tensor at a time, not of each."""
    sweep, sizes = read_pass(label, tensors, tasks, elements), [tensor.element_bytes for tensor in tensors]
    return sweep._replace(task_bytes=sweep.task_bytes - 2 * elements * (sum(sizes) - max(sizes)))


def _outcomes(
    engine: Engine, label: str, folds: Sequence[tuple[Tensor, Reducer[State]]]
) -> Iterator[Outcome[State]]:
    alike: dict[tuple[Reducer[State], Shape, Grain, int], list[int]] = {}
    for owner, (tensor, reducer) in enumerate(folds):
        alike.setdefault((reducer, tensor.shape, tensor.grain, tensor.element_bytes), []).append(owner)
    bundles: list[_Bundle[State]] = []
    stretches: list[_Stretch[State]] = []
    for owners in alike.values():
        first, reducer = folds[owners[0]]
        grid = fold_grid(engine, [first], reducer)
        if len(grid) == 1 and first.size < _SMALL_TENSOR:
            for part in split_range(len(owners), max(1, engine.host_elements // 4 // first.size)):
                some = owners[part.start : part.stop]
                bundles.append(_Bundle(some, [folds[owner][0] for owner in some], reducer))
        else:
            parts = list(split_range(len(grid), batch_size(engine, len(grid))))
            stretches += [_Stretch(owner, *folds[owner], grid, part) for owner in owners for part in parts]
    if bundles:
        tensors = [tensor for bundle in bundles for tensor in bundle.tensors]
        elements = max(len(bundle.tensors) * bundle.tensors[0].size for bundle in bundles)
        for outcomes in engine.map(_fold_bundles, [bundles], _sweep(label, tensors, 1, elements)):
            yield from outcomes
    if stretches:
        # Distant files are fetched ahead in the order of their tensors.
        stretches.sort(key=lambda stretch: stretch.owner)
        tensors = list({stretch.owner: stretch.tensor for stretch in stretches}.values())
        elements = max(stretch.grid.block_elements for stretch in stretches)
        yield from engine.map(_fold_stretch, stretches, _sweep(label, tensors, len(stretches), elements))


def fold_each(
    engine: Engine, label: str, folds: Sequence[tuple[Tensor, Reducer[State]]]
) -> list[State | TensorError | None]:
    """For each tensor, what `fold` gives to the bit, or the error that reading it met.

    Small tensors that have the very same reducer are computed together.
    """
    states: list[State | TensorError | None] = [None] * len(folds)
    for owner, state in _outcomes(engine, label, folds):
        before = states[owner]
        if before is None or (isinstance(state, TensorError) and not isinstance(before, TensorError)):
            states[owner] = state
        elif not isinstance(before, TensorError) and not isinstance(state, TensorError):
            states[owner] = folds[owner][1].merge(engine.backend, before, state)
    return states
