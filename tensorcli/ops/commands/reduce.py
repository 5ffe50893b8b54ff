"""`reduce`: one operation over any axes."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.axes import Axis, AxisNames, axis_numbers
from tensorcli.core.backend import Backend
from tensorcli.core.blocks import Grid, plan_grid
from tensorcli.core.dtypes import FLOAT64, INT64, DType, is_inexact, require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.regions import Region, Shape, normal_axes, shifted, split_range
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Joined, Mapped, broadcast, with_leading_axes
from tensorcli.engines.base import Engine
from tensorcli.kernels.convert import Convert
from tensorcli.kernels.quantiles import Quantiles, require_fractions
from tensorcli.kernels.reducers import AxisReducer, Reduction, State, reducer_for
from tensorcli.kernels.totals import UFUNCS, Number
from tensorcli.ops.compare.attributes import differing
from tensorcli.ops.delivery import Meaning, Result, named_at
from tensorcli.ops.execute.coordinates import as_coordinates
from tensorcli.ops.execute.passes import (
    Content,
    Emitter,
    Job,
    Target,
    batch_size,
    block_elements,
    fold_blocks,
    read_pass,
)
from tensorcli.ops.execute.quantiles import quantiles_along
from tensorcli.ops.execute.selection import rankable
from tensorcli.ops.execute.unwritten import Stretch, fold_unwritten, stretches
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.named_axes import shared_names

_MEANINGS = {
    **dict.fromkeys(("min", "max"), Meaning.VALUES),
    **dict.fromkeys(("mean", "median", "quantile"), Meaning.QUANTITY),
    **dict.fromkeys(("sum", "std", "norm", "absmax"), Meaning.UNITS),
}


class ReduceOptions(NamedTuple):
    op: str = "sum"
    axes: Sequence[Axis] | None = None
    keepdims: bool = False
    init: Number | None = None
    skip_nan: bool = False
    ddof: float = 0
    # For `quantile`: the fractions, from 0 to 1. Several give the result a first axis.
    q: Sequence[float] | None = None
    # For `argmin` and `argmax`: indexes along a new last axis, in place of flat positions.
    coordinates: bool = False

    def check(self) -> None:
        """Refuse what is wrong whatever the tensor is."""
        for option, is_given, ops in (
            ("--init", self.init is not None, tuple(UFUNCS)),
            ("--ddof", self.ddof, ("var", "std")),
            ("--q", self.q is not None, ("quantile",)),
            ("--coordinates", self.coordinates, ("argmin", "argmax")),
        ):
            if is_given and self.op not in ops:
                raise TensorError(
                    f"{option} does not apply to {self.op}", f"It is for --op {', '.join(ops)}."
                )
        if self.op == "quantile" and not self.q:
            raise TensorError("quantile needs --q", "Give fractions, such as --q 0.5,0.999.")
        require_fractions(self.q or (), "--q")


class _ReducePass(NamedTuple):
    """The grid counts fastest on the reduced axes, so each tile of the result is a stretch of blocks."""

    tensor: Tensor
    grid: Grid
    reducer: AxisReducer
    keepdims: bool
    emit: Emitter

    @property
    def blocks_per_tile(self) -> int:
        return math.prod(self.grid.counts[axis] for axis in self.reducer.reduced)

    def fold(self, backend: Backend, numbers: range) -> State:
        return fold_blocks([self.tensor], self.grid, self.reducer, backend, numbers)

    def fold_stretch(self, backend: Backend, stretch: Stretch) -> State:
        if stretch.is_unwritten:
            return fold_unwritten(self.tensor, self.grid, self.reducer, backend, stretch.numbers)
        return self.fold(backend, stretch.numbers)

    def finish(self, backend: Backend, tile: int, state: State) -> Any:
        region, reduced = self.grid[tile * self.blocks_per_tile], self.reducer.reduced
        spans = ((axis in reduced, span) for axis, span in enumerate(region))
        place: Region = tuple(range(1) if gone else span for gone, span in spans if self.keepdims or not gone)
        return self.emit(backend, place, self.reducer.finish(backend, state, region))

    def whole_tiles(self, backend: Backend, tiles: range) -> list[Any]:
        count = self.blocks_per_tile
        return [
            self.finish(backend, tile, self.fold(backend, shifted(range(count), tile * count)))
            for tile in tiles
        ]


def _fill(
    engine: Engine, tensor: Tensor, grid: Grid, reducer: AxisReducer, keepdims: bool, target: Target
) -> None:
    sweep = _ReducePass(tensor, grid, reducer, keepdims, target.emit)
    per_tile, batch = sweep.blocks_per_tile, batch_size(engine, len(grid))
    tiles = len(grid) // per_tile
    if per_tile <= batch:
        plan = read_pass("reducing", [tensor], -(-tiles // (batch // per_tile)), grid.block_elements)
        target.store(engine.map(sweep.whole_tiles, split_range(tiles, batch // per_tile), plan))
        return
    planned = [
        list(stretches(tensor, grid, shifted(range(per_tile), tile * per_tile), batch))
        for tile in range(tiles)
    ]
    plan = read_pass("reducing", [tensor], sum(map(len, planned)), grid.block_elements)
    states = engine.map(sweep.fold_stretch, itertools.chain.from_iterable(planned), plan)
    for tile, state in enumerate(states):
        for more in itertools.islice(states, len(planned[tile]) - 1):
            state = reducer.merge(engine.backend, state, more)
        target.store([[sweep.finish(engine.backend, tile, state)]])


def _shape_after(lengths: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(lengths) if keepdims or axis not in axes)


def _folded(engine: Engine, options: ReduceOptions, tensor: Tensor, axes: Sequence[int]) -> Content:
    shape = _shape_after(tensor.shape, axes, options.keepdims)
    kept = tuple(axis for axis in tensor.grain.order if axis not in axes)
    reduced = tuple(axis for axis in tensor.grain.order if axis in axes)
    job = Reduction(
        options.op, tensor.dtype, tensor.shape, kept, reduced, options.init, options.skip_nan, options.ddof
    )
    reducer = reducer_for(job)
    if not job.length:
        return broadcast(InMemory(reducer.of_nothing().reshape(())), shape)
    grid = plan_grid(tensor.shape, tensor.grain, block_elements(engine, [tensor]), along=reduced)
    fill = partial(_fill, engine, tensor, grid, reducer, options.keepdims)
    result = Job(shape, reducer.dtype, fill, _shape_after(grid.block, axes, options.keepdims))
    if options.coordinates:
        return as_coordinates(result, tuple(tensor.shape[axis] for axis in sorted(axes)))
    return result


def _quantiles(engine: Engine, options: ReduceOptions, tensor: Tensor, axes: Sequence[int]) -> Content:
    require_number(tensor.dtype, options.op, ordered=True)
    wanted = Quantiles(tuple(map(float, options.q or [0.5])), options.skip_nan, options.op == "median")
    if not tensor.size:
        first_axis = (len(wanted.fractions),) if len(wanted.fractions) > 1 else ()
        shape = (*first_axis, *_shape_after(tensor.shape, axes, options.keepdims))
        return broadcast(InMemory(np.array(np.nan)), shape)
    return quantiles_along(engine, rankable(tensor), tuple(axes), options.keepdims, wanted)


def _axes_of(options: ReduceOptions, rank: int, names: AxisNames) -> tuple[int, ...]:
    """Among many tensors, each is reduced along those of the named axes that it has."""
    if options.axes is None:
        return tuple(range(rank))
    return normal_axes(axis_numbers(options.axes, names, must_exist=False), rank)


def reduce_tensor(engine: Engine, options: ReduceOptions, tensor: Tensor, names: AxisNames = ()) -> Content:
    """Checks the options against the tensor, and reads nothing until the result is written or read."""
    options.check()
    axes = _axes_of(options, tensor.ndim, names)
    return (_quantiles if options.op in ("median", "quantile") else _folded)(engine, options, tensor, axes)


def _reduced(engine: Engine, options: ReduceOptions, tensor: Tensor, names: AxisNames, title: str) -> Result:
    content, axes = reduce_tensor(engine, options, tensor, names), _axes_of(options, tensor.ndim, names)
    left = tuple(name for axis, name in enumerate(names) if options.keepdims or axis not in axes)
    first, last = ("quantile",) * (len(options.q or ()) > 1), ("index",) * options.coordinates
    return Result(
        content,
        title,
        names=(*first, *left, *last) if any(names) else (),
        altered=named_at(names, axes),
        meaning=_MEANINGS.get(options.op, Meaning.NONE),
    )


def reduce(engine: Engine, options: ReduceOptions, inputs: Sequence[Input]) -> Result:
    [source] = inputs
    axis_numbers(options.axes or (), source.axis_names, must_exist=not source.is_one_of_many)
    return _reduced(engine, options, source.values(), source.axis_names, f"{options.op} of {source.address}")


def _common_dtype(dtypes: set[DType]) -> DType:
    if any(map(is_inexact, dtypes)):
        return np.result_type(
            FLOAT64, *(dtype for dtype in dtypes if dtype.kind in "fc" and dtype.itemsize > 2)
        )
    # NumPy would take a float for signed and unsigned 64-bit integers, and lose digits.
    return widest if (widest := np.result_type(*dtypes)).kind != "f" else INT64


def reduce_across(engine: Engine, options: ReduceOptions, inputs: Sequence[Input]) -> Result:
    """Element by element: a reduction along the new first axis of the inputs, stacked."""
    tensors = []
    for source in inputs:
        with concerning(source.address):
            tensors.append(tensor := source.values())
            require_number(tensor.dtype, options.op)
        if tensor.shape != tensors[0].shape:
            raise TensorError(
                f"{source.address} has the shape {tensor.shape}, "
                f"but {inputs[0].address} has {tensors[0].shape}",
                "--across needs equal shapes.",
            )
    if len(dtypes := {tensor.dtype for tensor in tensors}) > 1:
        dtype = _common_dtype(dtypes)
        tensors = [Mapped(Convert(tensor.dtype, dtype), [tensor], dtype) for tensor in tensors]
    stack = Joined([with_leading_axes(tensor, tensor.ndim + 1) for tensor in tensors], 0)
    title = f"{options.op} across {inputs[0].address} and {len(inputs) - 1} more"
    names = shared_names(inputs, stack.ndim - 1)
    result = _reduced(engine, options._replace(axes=(0,)), stack, (None, *names), title)
    # Stored values that are packed in different ways have no packing in common.
    packings = [source.node.packing().to_attrs() for source in inputs if not source.decoded]
    return result._replace(meaning=Meaning.NONE) if packings and differing(packings) else result
