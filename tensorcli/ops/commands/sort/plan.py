"""`sort`: choosing what is sorted and how, and sorting lines that fit a block."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorcli.core.axes import Axis, axis_number, named_at
from tensorcli.core.backend import Backend
from tensorcli.core.blocks import LARGE_BLOCK, Grain, Grid, plan_transfer, suits
from tensorcli.core.dtypes import INT64
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.regions import split_range, whole, with_axis
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Transposed, sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.sort_keys import Carried, Order, Positions, Records, Values, order_of
from tensorcli.ops.commands.sort.long_line import LongLine
from tensorcli.ops.commands.sort.long_sort import sort_line
from tensorcli.ops.execute.passes import (
    Computed,
    Emitter,
    Target,
    Unravelled,
    batch_size,
    block_elements,
    emit_tensor,
    read_pass,
)
from tensorcli.ops.execute.staging import flattened, in_c_order, line_of, staged
from tensorcli.ops.variables.conventions import Preserves
from tensorcli.ops.variables.variable import Variable


class SortOptions(NamedTuple):
    # None sorts the flattened tensor.
    axis: Axis | None = -1
    descending: bool = False
    indices: bool = False
    top: int | None = None
    # For a flat sort: the index of each value in the input, along a new last axis.
    coordinates: bool = False


class _Lines(NamedTuple):
    """A sort whose blocks each hold whole lines. The first tensor has the keys."""

    tensors: Sequence[Tensor]
    grid: Grid
    records: Records
    axis: int
    kept: int
    emit: Emitter

    def sort(self, backend: Backend, numbers: range) -> list[Any]:
        xp, payloads = backend.xp, []
        for region in map(self.grid.__getitem__, numbers):
            blocks = (xp.moveaxis(tensor.read(region, backend), self.axis, -1) for tensor in self.tensors)
            lines = xp.moveaxis(self.records.sort_lines(backend, *blocks)[..., : self.kept], -1, self.axis)
            payloads.append(self.emit(backend, with_axis(region, self.axis, range(self.kept)), lines))
        return payloads


def _grid_of_lines(engine: Engine, tensors: Sequence[Tensor], axis: int) -> Grid | None:
    """Blocks of whole lines, if those fit in memory and suit the inputs and a C-ordered output."""
    shape, elements = tensors[0].shape, block_elements(engine, tensors)
    plain = Grain.of(len(shape))
    lines = plain._replace(chunks=tuple(n if at == axis else 1 for at, n in enumerate(shape)))
    grains = [plain, *(tensor.grain for tensor in tensors)]
    grid = plan_transfer(shape, (lines, *grains), elements)
    if grid.block_elements > LARGE_BLOCK * elements or (len(grid) == 1 and shape[axis] > 4 * elements):
        return None
    return grid if all(suits(grid.block, shape, grain, elements) for grain in grains) else None


def _fill(
    engine: Engine, tensors: Sequence[Tensor], records: Records, axis: int, kept: int, target: Target
) -> None:
    grid = _grid_of_lines(engine, tensors, axis)
    if grid is None:
        tensors = [in_c_order(engine, tensor) for tensor in tensors]
        shape, elements = tensors[0].shape, block_elements(engine, tensors)
        if shape[-1] > 4 * elements:
            for index in itertools.product(*whole(shape[:-1])):
                parts = [sliced(tensor, (*index, range(shape[-1]))) for tensor in tensors]
                sort_line(engine, LongLine(parts, records, index, kept, elements, target.emit), target)
            return
        grid = plan_transfer(shape, (Grain.of(len(shape), (1,) * axis + shape[-1:]),), elements)
    batch = batch_size(engine, len(grid))
    sweep = read_pass("sorting", tensors, -(-len(grid) // batch), grid.block_elements)
    lines = _Lines(tensors, grid, records, axis, kept, target.emit)
    target.store(engine.map(lines.sort, split_range(len(grid), batch), sweep))


class _Sorted(Computed):
    """A sorted tensor. Its first base has the keys, and its last has the values."""

    def __init__(
        self, tensors: Sequence[Tensor], order: Order, options: SortOptions, along: int | None
    ) -> None:
        self.lines, self.axis = shape, axis = line_of(tensors[0].shape, along)
        self.order, self.options = order, options
        kept = shape[axis] if options.top is None else min(options.top, shape[axis])
        super().__init__(
            tensors,
            (*shape[:axis], kept, *shape[axis + 1 :]),
            INT64 if options.indices else tensors[-1].dtype,
        )
        self.has_missing = tensors[-1].has_missing and not options.indices

    def fill(self, engine: Engine, target: Target) -> None:
        tensors, axis, last = (
            [flattened(engine, each, self.lines) for each in self.bases],
            self.axis,
            self.ndim - 1,
        )
        if axis != last and _grid_of_lines(engine, tensors, axis) is None:
            # If the lines are not contiguous in storage, sort a transposed copy along its last axis.
            swap = [{axis: last, last: axis}.get(at, at) for at in range(self.ndim)]
            turned = _Sorted([Transposed(tensor, swap) for tensor in tensors], self.order, self.options, last)
            emit_tensor(engine, Transposed(staged(engine, turned), swap), target)
            return
        records: Records = Values(self.order) if len(tensors) == 1 else Carried(self.order, tensors[-1].dtype)
        records = Positions(self.order, self.lines[axis]) if self.options.indices else records
        _fill(engine, tensors, records, axis, self.shape[axis], target)


def sort(options: SortOptions, inputs: Sequence[Variable]) -> Variable:
    """Sort a variable, by a second input's keys if given. Quantized values are sorted and kept as codes."""
    if options.coordinates and options.axis is not None:
        raise TensorError(
            "--coordinates needs --flat", "Add --flat; along one axis, --indices gives the indexes already."
        )
    inputs = [each if each.encoding.keeps_order else each.decoded() for each in inputs]
    source, by, dims = inputs[0], inputs[-1], inputs[0].dims
    along = None if options.axis is None else axis_number(options.axis, dims)
    with concerning(by.label):
        order = order_of(by.stored.dtype, "sort", options.descending)
    if by.shape != source.shape:
        raise TensorError(
            f"{source.label} has the shape {source.shape}, and the keys {by.label} have {by.shape}",
            "--by needs a tensor of the same shape.",
        )
    if by is not source and source.stored.dtype.hasobject and not options.indices:
        raise TensorError("variable-length values cannot be sorted", "Get their order with --indices.")
    positions = _Sorted([by.stored], order, options._replace(indices=True), along)
    places = Unravelled(positions, by.shape) if options.coordinates else None
    kept, moved = ((), range(len(dims))) if along is None or not dims else (dims, [along])
    indexes = (source, range(len(dims))) if options.coordinates else None
    if options.indices:
        result = source.derived(
            places or positions, f"order of {source.label}", kept, along=named_at(dims, moved)
        )
        return result.replace(indexes=indexes)
    values = _Sorted([by.stored] if by is source else [by.stored, source.stored], order, options, along)
    result = source.derived(values, f"sorted {source.label}", kept, Preserves.VALUES, named_at(dims, moved))
    return result.replace(encoding=source.encoding, places=places, indexes=indexes)
