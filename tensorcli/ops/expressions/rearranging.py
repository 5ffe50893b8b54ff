"""Indexes, `transpose` and `reshape`: the same values in other places."""

import math
from collections.abc import Sequence

from tensorcli.core.axes import Axis, axis_order
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import IndexItem, select, source_axes
from tensorcli.core.regions import Shape, check_rank, complete_shape, normal_axes
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import reshaped, sliced, transposed
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.staging import Materialized, suits_c_order
from tensorcli.ops.variables.conventions import Preserves
from tensorcli.ops.variables.variable import Lazy, Variable

# A terabyte of float32. A larger result is a mistake in broadcasting, unless an input is that large too.
_MOST_VALUES = 1 << 38


def require_sane_size(shape: Shape, largest_input: int) -> None:
    check_rank(len(shape))
    if (size := math.prod(filter(None, shape))) > max(_MOST_VALUES, 16 * largest_input):
        raise TensorError(
            f"this would have the shape {shape}, which is {size:.2e} values",
            "Check how the axes broadcast. To sum over products, use @ or einsum.",
        )


def in_shape(engine: Engine, tensor: Tensor, shape: Shape) -> Tensor:
    if shape == tensor.shape:
        return tensor
    return reshaped(tensor if suits_c_order(engine, tensor) else Materialized(tensor), shape)


def reshape(engine: Engine, variable: Variable, shape: Shape) -> Variable:
    size = variable.values.size
    is_valid = min(shape, default=0) >= -1 and shape.count(-1) <= 1
    if not is_valid or (complete := complete_shape(shape, size)) is None:
        raise TensorError(
            f"the shape {variable.shape} cannot become {shape}",
            f"The lengths must multiply to {size}. One may be -1.",
        )
    require_sane_size(complete, size)
    values = in_shape(engine, variable.values, complete)
    return variable.derived(
        values, variable.label, (), Preserves.VALUES, frozenset(filter(None, variable.dims))
    )


def transpose(variable: Variable, axes: Sequence[Axis] | None) -> Variable:
    rank = len(variable.shape)
    order = range(rank)[::-1] if axes is None else normal_axes(axis_order(axes, variable.dims), rank)
    if len(order) != rank:
        raise TensorError(
            f"transpose is given {len(order)} axes of the shape {variable.shape}",
            "Give all, in the new order.",
        )
    dims = tuple(variable.dims[axis] for axis in order)
    return variable.derived(transposed(variable.values, order), variable.label, dims, Preserves.VALUES)


def index(variable: Variable, items: tuple[IndexItem, ...]) -> Variable:
    """Index a variable. Its coordinates are cut too, so that it still lines up with others."""
    selection, dims = select(items, variable.shape), variable.dims
    picks = zip(dims, (item for item in selection if item is not None), strict=True)
    by_name = {dim: pick for dim, pick in picks if dim}
    left = tuple(None if axis is None else dims[axis] for axis in source_axes(selection))
    coordinates = variable.coordinates_off({dim for dim in by_name if dims.count(dim) > 1})
    return variable.derived(
        sliced(variable.values, selection), variable.label, left, Preserves.VALUES
    ).replace(coordinates=Lazy(lambda: {name: each.taken(by_name) for name, each in coordinates.items()}))
