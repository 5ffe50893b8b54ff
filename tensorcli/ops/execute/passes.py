"""The kinds of pass that operations are built from: reducing blocks, streaming them, and writing them."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import Grain, Grid, plan_c_order, plan_grid, plan_transfer
from tensorcli.core.disk import format_size
from tensorcli.core.dtypes import INT64, DType
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, shape_of, shifted, split_range
from tensorcli.core.sink import Encoder, Slot
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Kernel, View, shared_grain
from tensorcli.engines.base import Engine, Pass
from tensorcli.kernels.fold import Reducer, State

# A kernel's temporaries, for each element: about five float64 arrays.
_WORK_BYTES = 40
# Those of a compiled fold: at most a packed copy of its input, or the keys that it gathers.
_COMPILED_WORK_BYTES = 8
# The blocks of a compiled fold take up to this many bytes for each element of a usual block.
_COMPILED_BLOCK_BYTES = 12


def block_elements(engine: Engine, tensors: Sequence[Tensor], *, computes: bool = True) -> int:
    elements = engine.block_elements if computes else engine.host_elements
    return max(1, elements * 8 // max(8, *[tensor.element_bytes for tensor in tensors]))


def require_memory(engine: Engine, size: int, what: str) -> None:
    if size > (budget := engine.resources.memory):
        raise TensorError(
            f"{what} takes {format_size(size)}, more than the memory budget of {format_size(budget)}",
            "Raise --memory.",
        )


def read_pass(
    label: str, tensors: Sequence[Tensor], count: int, elements: int, work_bytes: int = _WORK_BYTES
) -> Pass:
    """A sweep over `tensors` in `count` tasks, each holding `elements` of them at a time."""
    sources = [source for tensor in tensors for source in tensor.sources()]
    decoding = max((source.decode_bytes for source in sources), default=0)
    task_bytes = elements * (work_bytes + 2 * sum(tensor.element_bytes for tensor in tensors)) + decoding
    paths = list(dict.fromkeys(source.path for source in sources if source.path))
    return Pass(label, sum(tensor.nbytes for tensor in tensors), count, task_bytes, paths=paths)


def batch_size(engine: Engine, blocks: int) -> int:
    """How many blocks go in one task: enough to be worth a task, but few enough to leave several tasks."""
    return max(1, min(engine.blocks_per_task, blocks // 8))


def fetch(tensor: Tensor, backend: Backend, region: Region) -> HostArray:
    return backend.download(tensor.read(region, backend), tensor.dtype)


def stream_blocks(engine: Engine, tensor: Tensor) -> Iterator[tuple[Region, HostArray]]:
    """The tensor as blocks that follow each other in C order."""
    grid = plan_c_order(tensor.shape, block_elements(engine, [tensor], computes=False))
    sweep = read_pass("reading", [tensor], len(grid), grid.block_elements)._replace(computes=tensor.computes)
    return zip(grid, engine.map(partial(fetch, tensor), grid, sweep), strict=True)


def _moved(region: Region, box: Region) -> Region:
    return tuple(shifted(span, edge.start) for span, edge in zip(region, box, strict=True))


def fold_blocks(
    tensors: Sequence[Tensor],
    grid: Grid | list[Region],
    reducer: Reducer[State],
    backend: Backend,
    numbers: range,
) -> State:
    """The merged state of some blocks of a grid."""

    def lift(region: Region) -> State:
        blocks = [tensor.read(region, backend) for tensor in tensors]
        return reducer.lift(backend, region, *(blocks if region else [block.reshape(1) for block in blocks]))

    state = lift(grid[numbers[0]])
    for number in numbers[1:]:
        state = reducer.merge(backend, state, lift(grid[number]))
    return state


def _needs_no_room(engine: Engine, tensors: Sequence[Tensor], reducer: Reducer[State]) -> bool:
    """Whether values go straight from storage into a compiled kernel on the host."""
    return reducer.is_compiled and not (engine.backend.is_device or any(each.computes for each in tensors))


def fold_work_bytes(engine: Engine, tensors: Sequence[Tensor], reducer: Reducer[State]) -> int:
    return _COMPILED_WORK_BYTES if _needs_no_room(engine, tensors, reducer) else _WORK_BYTES


def fold_grid(
    engine: Engine, tensors: Sequence[Tensor], reducer: Reducer[State], *, computes: bool = True
) -> Grid:
    elements = max(1, block_elements(engine, tensors, computes=computes) // reducer.shrink)
    if _needs_no_room(engine, tensors, reducer):
        elements *= max(1, _COMPILED_BLOCK_BYTES // max(2, sum(each.element_bytes for each in tensors)))
    return plan_grid(tensors[0].shape, shared_grain(tensors), elements, along=reducer.along)


def fold_batch(engine: Engine, grid: Grid, blocks: int) -> int:
    """As `batch_size`, but fewer where the blocks of the grid are large."""
    fitting = engine.blocks_per_task * engine.block_elements // max(1, grid.block_elements)
    return max(1, min(batch_size(engine, blocks), fitting))


def partial_states(
    engine: Engine, label: str, tensors: Sequence[Tensor], reducer: Reducer[State], *, computes: bool = True
) -> Iterator[State]:
    """The states of successive stretches of tensors of one shape."""
    grid = fold_grid(engine, tensors, reducer, computes=computes)
    batch, work_bytes = fold_batch(engine, grid, len(grid)), fold_work_bytes(engine, tensors, reducer)
    sweep = read_pass(label, tensors, -(-len(grid) // batch), grid.block_elements, work_bytes)
    task = partial(fold_blocks, tensors, grid, reducer)
    return engine.map(task, split_range(len(grid), batch), sweep._replace(computes=computes))


def fold(
    engine: Engine, label: str, tensors: Sequence[Tensor], reducer: Reducer[State], *, computes: bool = True
) -> State | None:
    """The state of whole tensors, or None if they are empty."""
    state = None
    for more in partial_states(engine, label, tensors, reducer, computes=computes):
        state = more if state is None else reducer.merge(engine.backend, state, more)
    return state


class Emitter(NamedTuple):
    """Where a task puts a block of results. The task returns what this returns, for `Target.store`."""

    encoder: Encoder
    dtype: DType
    # Applied first, in order; the last one gives `dtype`.
    conversions: tuple[Kernel, ...] = ()

    def __call__(self, backend: Backend, region: Region, block: Array) -> Any:
        for convert in self.conversions:
            block = convert(backend, region, block.reshape(shape_of(region) or (1,)))
        return self.encoder(region, backend.download(block, self.dtype).reshape(shape_of(region)))


class Target(NamedTuple):
    slot: Slot
    emit: Emitter

    def store(self, results: Iterable[Iterable[Any]]) -> None:
        """Drive a pass whose tasks each return a list of what `emit` gave them."""
        for payloads in results:
            for payload in payloads:
                if payload is not None:
                    self.slot.store(payload)


class Computed(View):
    """A tensor that takes whole passes to compute, such as the result of a sort or a reduction.

    `fill` computes all its blocks, in any order, with all workers. To build a view on it, pass it to
    `staging.readable`, which stores the values so that they can be read by region.
    """

    def __init__(
        self, bases: Sequence[Tensor], shape: Shape, dtype: DType, block: Shape | None = None
    ) -> None:
        super().__init__(bases, shape, dtype, Grain.of(len(shape)))
        # The shape of the blocks that it emits, unless they are planned to suit C order.
        self.block = block

    @abstractmethod
    def fill(self, engine: Engine, target: Target) -> None:
        """Compute all values into the target. Called only if there are values, and the bases are readable."""

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        raise AssertionError(f"a {type(self).__name__} is read through staging.readable")


def _emit_indexes(emit: Emitter, shape: Shape, region: Region, positions: HostArray) -> Any:
    indexes = np.stack(np.unravel_index(positions.reshape(-1), shape), axis=-1).astype(INT64, copy=False)
    return emit(HOST, (*region, range(len(shape))), indexes)


class Unravelled(Computed):
    """Turns flat positions in the shape `within` into indexes, along a new last axis."""

    def __init__(self, positions: Computed, within: Shape) -> None:
        block = positions.block and (*positions.block, len(within))
        super().__init__(positions.bases, (*positions.shape, len(within)), INT64, block or None)
        self.positions, self.within = positions, within

    def fill(self, engine: Engine, target: Target) -> None:
        emit = Emitter(partial(_emit_indexes, target.emit, self.within), INT64)
        self.positions.over(self.bases).fill(engine, Target(target.slot, emit))


def _copy_blocks(
    tensor: Tensor, grid: Grid, emit: Emitter, box: Region | None, backend: Backend, numbers: range
) -> list[Any]:
    regions = (grid[number] for number in numbers)
    return [
        emit(backend, region if box is None else _moved(region, box), tensor.read(region, backend))
        for region in regions
    ]


def copy_to(engine: Engine, tensor: Tensor, slot: Slot, box: Region | None = None) -> None:
    """Write a tensor to a slot, or to a `box` of it that has this shape and starts on a chunk's edge."""
    if not tensor.size or (box is None and slot.adopt(tensor)):
        return
    require_memory(engine, math.prod(slot.grain.chunks) * tensor.dtype.itemsize, "a chunk of the output")
    emit_tensor(engine, tensor, Target(slot, Emitter(slot.encoder, tensor.dtype)), box)


def emit_tensor(engine: Engine, tensor: Tensor, target: Target, box: Region | None = None) -> None:
    """Give a target all of a tensor that is not empty, in blocks that suit both."""
    slot, computes = target.slot, tensor.computes or bool(target.emit.conversions)
    elements = block_elements(engine, [tensor], computes=computes)
    if slot.in_order:
        grid = plan_c_order(tensor.shape, elements)
    else:
        grid = plan_transfer(tensor.shape, (slot.grain, tensor.grain), elements)
    # Results that workers cannot write themselves wait in memory, so keep those tasks small.
    batch = batch_size(engine, len(grid)) if slot.any_region and grid.block_elements <= elements else 1
    sweep = read_pass("writing", [tensor], -(-len(grid) // batch), grid.block_elements)
    task = partial(_copy_blocks, tensor, grid, target.emit, box)
    target.store(engine.map(task, split_range(len(grid), batch), sweep._replace(computes=computes)))
