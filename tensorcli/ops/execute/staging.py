"""Copying a tensor to memory or scratch space, for work that cannot go straight from input to output."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from tensorcli.core.blocks import LARGE_BLOCK, Grain, best_order, plan_transfer, slab_elements, suits
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Shape, normal_axis
from tensorcli.core.sink import MemorySlot, Slot
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Kernel, Mapped, View, reshaped
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.passes import (
    Computed,
    Emitter,
    Target,
    block_elements,
    copy_to,
    emit_tensor,
    require_memory,
)
from tensorcli.storage.file_array import FileSlot, WritableArray
from tensorcli.storage.local import allocate

AnyView = TypeVar("AnyView", bound=View)
# The scratch files of the innermost `releasing_scratch`.
_staged_files: ContextVar[list[WritableArray] | None] = ContextVar("staged_files", default=None)


def scratch_array(engine: Engine, shape: Shape, dtype: DType, order: Shape | None = None) -> WritableArray:
    size = math.prod(shape) * dtype.itemsize
    file = allocate(engine.resources.scratch.new_path(size), size)
    return WritableArray(file, 0, shape, dtype, order)


def discard(array: WritableArray) -> None:
    os.unlink(array.file.path)


@contextmanager
def releasing_scratch() -> Iterator[None]:
    """Remove what was staged inside the block at its end, so that many results need only the space of one."""
    files: list[WritableArray] = []
    token = _staged_files.set(files)
    try:
        yield
    finally:
        _staged_files.reset(token)
    # After an error, tasks may still be reading them. The run removes them once those have stopped.
    for file in files:
        discard(file)


def _stage(engine: Engine, tensor: Tensor, order: Shape | None) -> tuple[Tensor, Slot]:
    copy: Tensor
    if tensor.nbytes <= 32 * engine.host_elements or tensor.dtype.hasobject:
        require_memory(engine, tensor.nbytes, "rearranging variable-length values")
        copy = InMemory(array := np.empty(tensor.shape, tensor.dtype))
        slot: Slot = MemorySlot(array)
    else:
        copy = file = scratch_array(engine, tensor.shape, tensor.dtype, order)
        slot = FileSlot(file, is_read_again=True)
        if (files := _staged_files.get()) is not None:
            files.append(file)
    copy.has_missing = tensor.has_missing
    return copy, slot


def staged(engine: Engine, tensor: Tensor, order: Shape | None = None) -> Tensor:
    """A copy that is made now, with its axes in C order or `order`: in memory if small, else in scratch."""
    copy, slot = _stage(engine, tensor, order)
    write_tensor(engine, tensor, slot)
    return copy


def _staged_for(engine: Engine, tensor: Tensor, block: Shape) -> Tensor:
    """As `staged`, with the axes in the order that is best for such blocks."""
    copy, slot = _stage(engine, tensor, best_order(block, tensor.shape))
    _write_directly(engine, tensor, slot)
    return copy


class Materialized(Computed):
    """A tensor that is computed once and stored, because its users would otherwise compute it many times."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__([tensor], tensor.shape, tensor.dtype)

    def fill(self, engine: Engine, target: Target) -> None:
        emit_tensor(engine, _suited(engine, self.base, target.slot.grain), target)


def _with_readable_bases(engine: Engine, view: AnyView, done: dict[Tensor, Tensor]) -> AnyView:
    """Make the bases readable. `done` remembers each result, so that a shared base is computed once."""
    for base in view.bases:
        if isinstance(base, View) and base not in done:
            part = _with_readable_bases(engine, base, done)
            done[base] = staged(engine, part) if isinstance(part, Computed) else part
    bases = tuple(done.get(base, base) for base in view.bases)
    return view if bases == view.bases else view.over(bases)


def readable(engine: Engine, tensor: Tensor) -> Tensor:
    """Compute and store every `Computed` tensor inside this one, so that it can be read by region."""
    if _computed_core(tensor)[0] is not None:
        return staged(engine, tensor)
    return _with_readable_bases(engine, tensor, {}) if isinstance(tensor, View) else tensor


def suits_c_order(engine: Engine, tensor: Tensor) -> bool:
    """Whether its storage lets it be read from start to end without waste."""
    slab = min(slab_elements(tensor.shape, tensor.grain), tensor.size)
    # Readers keep the last chunks that they decoded, which covers a slab of a few blocks.
    return slab <= max(8 * block_elements(engine, [tensor], computes=False), math.prod(tensor.grain.chunks))


def in_c_order(engine: Engine, tensor: Tensor) -> Tensor:
    """The tensor, or a copy of it if its storage makes reading it from start to end wasteful."""
    return tensor if suits_c_order(engine, tensor) or tensor.dtype.hasobject else staged(engine, tensor)


def flattened(engine: Engine, tensor: Tensor, shape: Shape | None = None) -> Tensor:
    """The elements in C order, on one axis or in `shape`."""
    shape = (tensor.size,) if shape is None else shape
    return tensor if shape == tensor.shape else reshaped(in_c_order(engine, tensor), shape)


def line_of(shape: Shape, axis: int | None) -> tuple[Shape, int]:
    """The shape to work in, and the axis to work along. An axis of None flattens; a scalar becomes a line."""
    if axis is None or (not shape and axis in (0, -1)):
        return (math.prod(shape),), 0
    return shape, normal_axis(axis, len(shape))


def _suited(engine: Engine, tensor: Tensor, grain: Grain) -> Tensor:
    """The tensor, or a copy of it if reading it in blocks that suit `grain` would be wasteful."""
    shape, elements = tensor.shape, block_elements(engine, [tensor], computes=False)
    for chunks in (tensor.grain.chunks, grain.chunks):
        if 1 < math.prod(chunks) <= LARGE_BLOCK * elements < tensor.size and not tensor.dtype.hasobject:
            grains = (grain, tensor.grain)
            block = plan_transfer(shape, grains, elements).block
            if not all(suits(block, shape, each, elements) for each in grains):
                tensor = _staged_for(engine, tensor, chunks)
    return tensor


def _computed_core(tensor: Tensor) -> tuple[Computed | None, tuple[Kernel, ...]]:
    """The `Computed` tensor under this one, if only element-wise steps follow it. Its tasks can run those."""
    steps: list[Kernel] = []
    while isinstance(tensor, Mapped) and len(tensor.bases) == 1:
        steps.insert(0, tensor.kernel)
        tensor = tensor.base
    return tensor if isinstance(tensor, Computed) else None, tuple(steps)


def _write_directly(engine: Engine, tensor: Tensor, slot: Slot) -> None:
    core, steps = _computed_core(tensor)
    if core is None:
        copy_to(engine, tensor, slot)
    elif tensor.size:
        core = _with_readable_bases(engine, core, {})
        core.fill(engine, Target(slot, Emitter(slot.encoder, tensor.dtype, steps)))


def write_tensor(engine: Engine, tensor: Tensor, slot: Slot) -> None:
    with releasing_scratch():
        if (core := _computed_core(tensor)[0]) is not None:
            grain = slot.grain if slot.any_region else Grain.of(tensor.ndim)
            if core.block is not None and not suits(core.block, tensor.shape, grain, engine.host_elements):
                tensor = _staged_for(engine, tensor, core.block)
            elif slot.any_region:
                _write_directly(engine, tensor, slot)
                return
        tensor = readable(engine, tensor)
        tensor = in_c_order(engine, tensor) if slot.in_order else _suited(engine, tensor, slot.grain)
        copy_to(engine, tensor, slot)
