"""Holding a tensor in scratch space, for work that cannot go straight from input to output."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from tensorcli.core.blocks import LARGE_BLOCK, Grain, best_order, plan_transfer, slab_elements, suits
from tensorcli.core.dtypes import DType
from tensorcli.core.regions import Shape, normal_axis
from tensorcli.core.sink import MemorySlot, Slot
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import reshaped
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.passes import (
    Content,
    Job,
    Target,
    block_elements,
    copy_to,
    emit_tensor,
    require_memory,
)
from tensorcli.storage.file_array import FileSlot, WritableArray
from tensorcli.storage.local import allocate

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
    """What is staged inside is removed at the end, so that many results need only the space of one."""
    files: list[WritableArray] = []
    token = _staged_files.set(files)
    try:
        yield
    finally:
        _staged_files.reset(token)
    # After an error, tasks may still be reading them. The run removes them once those have stopped.
    for file in files:
        discard(file)


def _stage(engine: Engine, content: Content, order: Shape | None = None) -> tuple[Tensor, Slot]:
    size = math.prod(content.shape) * content.dtype.itemsize
    if size <= 32 * engine.host_elements or content.dtype.hasobject:
        require_memory(engine, size, "rearranging variable-length values")
        return InMemory(array := np.empty(content.shape, content.dtype)), MemorySlot(array)
    file = scratch_array(engine, content.shape, content.dtype, order)
    if (files := _staged_files.get()) is not None:
        files.append(file)
    return file, FileSlot(file, is_read_again=True)


def staged(engine: Engine, content: Content) -> Tensor:
    """The content, worked out now and kept in C order: in memory if small, else in a scratch file."""
    tensor, slot = _stage(engine, content)
    write_content(engine, content, slot)
    return tensor


def _staged_for(engine: Engine, content: Content, block: Shape) -> Tensor:
    """As `staged`, with the axes in the order that is best for such blocks."""
    tensor, slot = _stage(engine, content, best_order(block, content.shape))
    if isinstance(content, Job):
        content.run(slot)
    else:
        copy_to(engine, content, slot)
    return tensor


def rearranged(engine: Engine, tensor: Tensor, order: Shape) -> Tensor:
    """A copy without chunks, whose axes lie in `order`."""
    copy, slot = _stage(engine, tensor, order)
    write_content(engine, tensor, slot)
    return copy


def readable(engine: Engine, content: Content) -> Tensor:
    return staged(engine, content) if isinstance(content, Job) else content


def in_c_order(engine: Engine, tensor: Tensor) -> Tensor:
    """The tensor, or a copy of it if its storage makes reading it from start to end wasteful."""
    slab = min(slab_elements(tensor.shape, tensor.grain), tensor.size)
    # Readers keep the last chunks that they decoded, which covers a slab of a few blocks.
    small = slab <= max(8 * block_elements(engine, [tensor], computes=False), math.prod(tensor.grain.chunks))
    return tensor if small or tensor.dtype.hasobject else staged(engine, tensor)


def flattened(engine: Engine, tensor: Tensor, shape: Shape | None = None) -> Tensor:
    """The elements in C order, on one axis or in `shape`."""
    shape = (tensor.size,) if shape is None else shape
    return tensor if shape == tensor.shape else reshaped(in_c_order(engine, tensor), shape)


def line_of(shape: Shape, axis: int | None) -> tuple[Shape, int]:
    """The shape to work in, and the axis to work along. None flattens, and a 0-d tensor is a line of one."""
    if axis is None or (not shape and axis in (0, -1)):
        return (math.prod(shape),), 0
    return shape, normal_axis(axis, len(shape))


def lined_up(engine: Engine, tensor: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The tensor as `line_of` shapes it, which may stage it now."""
    shape, along = line_of(tensor.shape, axis)
    return flattened(engine, tensor, shape), along


def _suited(engine: Engine, tensor: Tensor, grain: Grain) -> Tensor:
    """The tensor, or a copy of it if its chunks and those of `grain` lie across the other's storage."""
    shape, elements = tensor.shape, block_elements(engine, [tensor], computes=False)
    for chunks in (tensor.grain.chunks, grain.chunks):
        if 1 < math.prod(chunks) <= LARGE_BLOCK * elements < tensor.size and not tensor.dtype.hasobject:
            grains = (grain, tensor.grain)
            block = plan_transfer(shape, grains, elements).block
            if not all(suits(block, shape, each, elements) for each in grains):
                tensor = _staged_for(engine, tensor, chunks)
    return tensor


def deferred(engine: Engine, shape: Shape, dtype: DType, plan: Callable[[], Content]) -> Job:
    """Content whose planning stages data, and so must wait until the result is wanted."""

    def fill(target: Target) -> None:
        content = plan()
        if isinstance(content, Job):
            conversions = (*content.conversions, *target.emit.conversions)
            content.fill(Target(target.slot, target.emit._replace(conversions=conversions)))
        else:
            emit_tensor(engine, content, target)

    return Job(shape, dtype, fill)


def write_content(engine: Engine, content: Content, slot: Slot) -> None:
    with releasing_scratch():
        _write_content(engine, content, slot)


def _write_content(engine: Engine, content: Content, slot: Slot) -> None:
    if isinstance(content, Job) and content.block is not None:
        grain = slot.grain if slot.any_region else Grain.of(len(content.shape))
        if not suits(content.block, content.shape, grain, engine.host_elements):
            content = _staged_for(engine, content, content.block)
    if isinstance(content, Job) and slot.any_region:
        content.run(slot)
        return
    tensor = readable(engine, content)
    copy_to(
        engine, in_c_order(engine, tensor) if slot.in_order else _suited(engine, tensor, slot.grain), slot
    )
