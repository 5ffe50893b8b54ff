"""`sort`: choosing what is sorted and how, and sorting lines that fit a block."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from tensorcli.core.axes import Axis, axis_number
from tensorcli.core.backend import Backend
from tensorcli.core.blocks import LARGE_BLOCK, Grain, Grid, plan_transfer, suits
from tensorcli.core.dtypes import INT64, DType
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.layout import Layout
from tensorcli.core.regions import split_range, whole, with_axis
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Transposed, sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.ordering import Carried, Order, Positions, Records, Values, order_of
from tensorcli.ops.commands.sort.long_line import LongLine
from tensorcli.ops.commands.sort.long_sort import sort_line
from tensorcli.ops.delivery import Meaning, Result, named_at
from tensorcli.ops.execute.coordinates import as_coordinates
from tensorcli.ops.execute.passes import Content, Emitter, Job, Target, batch_size, block_elements, read_pass
from tensorcli.ops.execute.staging import deferred, flattened, in_c_order, line_of, staged
from tensorcli.ops.select.inputs import Input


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


def _result_dtype(records: Records, tensors: Sequence[Tensor]) -> DType:
    return INT64 if isinstance(records, Positions) else tensors[-1].dtype


def _sorted(engine: Engine, tensors: Sequence[Tensor], records: Records, axis: int, kept: int) -> Content:
    first, last = tensors[0], tensors[0].ndim - 1
    if axis != last and _grid_of_lines(engine, tensors, axis) is None:
        # Lines that run across the storage are sorted along the last axis of a transposed copy.
        swap = [{axis: last, last: axis}.get(at, at) for at in range(first.ndim)]
        turned = _sorted(engine, [Transposed(tensor, swap) for tensor in tensors], records, last, kept)
        return Transposed(staged(engine, turned), swap)
    shape = (*first.shape[:axis], kept, *first.shape[axis + 1 :])
    return Job(shape, _result_dtype(records, tensors), partial(_fill, engine, tensors, records, axis, kept))


def _planned(
    engine: Engine, tensors: Sequence[Tensor], order: Order, options: SortOptions, along: int | None
) -> Job:
    """The first tensor has the keys, and the last the values. Nothing is read until the job runs."""
    shape, axis = line_of(tensors[0].shape, along)
    records: Records = Values(order) if len(tensors) == 1 else Carried(order, tensors[-1].dtype)
    if options.indices:
        records = Positions(order, shape[axis])
    kept = shape[axis] if options.top is None else min(options.top, shape[axis])
    result_shape = (*shape[:axis], kept, *shape[axis + 1 :])

    def plan() -> Content:
        return _sorted(engine, [flattened(engine, each, shape) for each in tensors], records, axis, kept)

    return deferred(engine, result_shape, _result_dtype(records, tensors), plan)


def sort(engine: Engine, options: SortOptions, inputs: Sequence[Input]) -> Result:
    """A second input holds the keys. Scales are positive, so stored integers have their real order."""
    if options.coordinates and options.axis is not None:
        raise TensorError(
            "--coordinates needs --flat", "Add --flat; along one axis, --indices gives the indexes already."
        )
    source, by = inputs[0], inputs[-1]
    values, names = source.stored(), source.axis_names
    along = None if options.axis is None else axis_number(options.axis, names)
    with concerning(by.address):
        keys = by.stored()
        order = order_of(keys.dtype, "sort", options.descending)
    if keys.shape != values.shape:
        raise TensorError(
            f"{source.address} has the shape {values.shape}, and the keys {by.address} have {keys.shape}",
            "--by needs a tensor of the same shape.",
        )
    unaligned = [keys] if options.indices or by is source else [keys, values]
    if len(unaligned) == 2 and values.dtype.hasobject:
        raise TensorError("variable-length values cannot be sorted", "Get their order with --indices.")

    def planned(tensors: Sequence[Tensor], *, indices: bool) -> Job:
        return _planned(engine, tensors, order, options._replace(indices=indices), along)

    places = as_coordinates(planned([keys], indices=True), keys.shape) if options.coordinates else None
    if options.indices:
        result = Result(places or planned([keys], indices=True), f"order of {source.address}")
    else:
        layout, title = Layout(quantization=source.layout.quantization), f"sorted {source.address}"
        result = Result(planned(unaligned, indices=False), title, layout, places, meaning=Meaning.VALUES)
    if along is None or not names:
        return result._replace(altered=named_at(names, range(len(names))))
    return result._replace(names=names, altered=named_at(names, [along]))
