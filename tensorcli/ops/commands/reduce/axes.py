"""`reduce`: one operation over any axes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import Axis, AxisNames, axis_numbers, named_at
from tensorcli.core.dtypes import require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.regions import normal_axes
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Joined, broadcast, with_leading_axes
from tensorcli.engines.base import Engine
from tensorcli.kernels.encoding import in_one_type
from tensorcli.kernels.quantiles import Quantiles, require_fractions
from tensorcli.kernels.totals import UFUNCS, Number
from tensorcli.ops.execute.passes import Unravelled
from tensorcli.ops.execute.quantiles import QuantilesAlong
from tensorcli.ops.execute.radix_select import rankable
from tensorcli.ops.execute.reductions import Reduced, folded, shape_after
from tensorcli.ops.variables.align import shared_coordinates, shared_dims, true_names
from tensorcli.ops.variables.areas import geographic_axes
from tensorcli.ops.variables.conventions import RESULTS, Preserves
from tensorcli.ops.variables.groups import interval_coordinates
from tensorcli.ops.variables.variable import Variable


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
        """Refuse the options that are wrong for any tensor."""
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


def _folded(engine: Engine, options: ReduceOptions, tensor: Tensor, axes: Sequence[int]) -> Tensor:
    init, skip_nan, ddof = options.init, options.skip_nan, options.ddof
    result = folded(
        engine, options.op, tensor, axes, options.keepdims, init=init, skip_nan=skip_nan, ddof=ddof
    )
    return (
        Unravelled(result, tuple(tensor.shape[axis] for axis in sorted(axes)))
        if options.coordinates and isinstance(result, Reduced)
        else result
    )


def _quantiles(engine: Engine, options: ReduceOptions, tensor: Tensor, axes: Sequence[int]) -> Tensor:
    require_number(tensor.dtype, options.op, ordered=True)
    fractions = tuple(map(float, options.q or [0.5]))
    if not tensor.size:
        first_axis = (len(fractions),) if len(fractions) > 1 else ()
        return broadcast(
            InMemory(np.array(np.nan)), (*first_axis, *shape_after(tensor.shape, axes, options.keepdims))
        )
    wanted = Quantiles(fractions, options.skip_nan, options.op == "median", tensor.has_missing)
    return QuantilesAlong(engine, rankable(tensor), tuple(axes), options.keepdims, wanted)


def reduce_tensor(engine: Engine, options: ReduceOptions, tensor: Tensor, axes: Sequence[int]) -> Tensor:
    return (_quantiles if options.op in ("median", "quantile") else _folded)(engine, options, tensor, axes)


def result_dims(options: ReduceOptions, left: Iterable[str | None]) -> AxisNames:
    """The names of the result's axes: those that are left, and those that the operation adds."""
    before = ["quantile"] if len(options.q or ()) > 1 else []
    after = ["index"] if options.coordinates else []
    return (*before, *left, *after)


def _reduced(
    engine: Engine, options: ReduceOptions, variable: Variable, axes: Sequence[int], label: str
) -> Variable:
    dims = result_dims(
        options, (dim for at, dim in enumerate(variable.dims) if options.keepdims or at not in axes)
    )
    preserves, method = RESULTS.get(options.op, (Preserves.NONE, None))
    values = reduce_tensor(engine, options, variable.values, axes)
    return variable.derived(
        values, label, dims if any(variable.dims) else (), preserves, named_at(variable.dims, axes), method
    )


def reduce(engine: Engine, options: ReduceOptions, inputs: Sequence[Variable]) -> Variable:
    """Reduce a variable. Among many tensors, each is reduced along those of the named axes that it has."""
    [variable] = inputs
    axes = reduced_axes(variable, range(variable.stored.ndim) if options.axes is None else options.axes)
    result = _reduced(engine, options, variable, axes, f"{options.op} of {variable.label}")
    result.indexes = (variable, sorted(axes)) if options.coordinates else None
    if options.op == "mean" and any(variable.dims):
        latitudes = [dim for dim, way in geographic_axes(variable).items() if way == "north"]
        if any(variable.dims[axis] in latitudes and variable.shape[axis] > 1 for axis in axes):
            note(f"each {latitudes[0]} counts the same here; --weights area weighs cells by their areas")
    return with_kept_times(result, variable, axes, options.op) if options.keepdims else result


def reduced_axes(variable: Variable, axes: Sequence[Axis]) -> tuple[int, ...]:
    is_alone = not variable.origin.selected.is_one_of_many
    return normal_axes(axis_numbers(axes, variable.dims, must_exist=is_alone), variable.stored.ndim)


def with_coordinates(result: Variable, made: Mapping[str, Variable], op: str) -> Variable:
    """Give a result new coordinates for the reduced axes, and a `cell_methods` that says what was done."""
    attrs, method = dict(result.attrs), RESULTS.get(op, (None, None))[1]
    if method and result.along:
        attrs.setdefault("cell_methods", f"{': '.join(sorted(result.along))}: {method}")
    return result.replace(attrs=attrs, coordinates={**result.coordinates, **made})


def with_kept_times(result: Variable, variable: Variable, axes: Sequence[int], op: str) -> Variable:
    """Give a time axis that `--keepdims` keeps a coordinate for the whole interval."""
    made: dict[str, Variable] = {}
    for axis in axes:
        if (line := variable.coordinate(dim := variable.dims[axis])) is not None and line.times:
            made |= interval_coordinates(variable, dim, np.array([0]), np.array([len(line) - 1]))
    return with_coordinates(result, made, op) if made else result


def reduce_across(engine: Engine, options: ReduceOptions, inputs: Sequence[Variable]) -> Variable:
    """Reduce several inputs element by element, by stacking them and reducing the new axis."""
    first, largest, tensors = inputs[0], max(inputs, key=lambda each: each.stored.size), []
    for variable in inputs:
        with concerning(variable.label):
            require_number(variable.values.dtype, options.op)
        # Only an axis that is known by its name is repeated.
        lengths = zip(true_names(variable), variable.shape, largest.shape, strict=False)
        if variable.stored.ndim != largest.stored.ndim or any(
            n != most and not (dim and n == 1) for dim, n, most in lengths
        ):
            other = largest if variable is first else first
            raise TensorError(
                f"{variable.label} has the shape {variable.shape}, but {other.label} has {other.shape}",
                "--across needs equal shapes.",
            )
        tensors.append(broadcast(variable.values, largest.shape))
    stack = Joined([with_leading_axes(tensor, tensor.ndim + 1) for tensor in in_one_type(tensors)], 0)
    dims = shared_dims(inputs, stack.ndim - 1)
    stacked = first.holding(stack).replace(
        dims=(None, *dims), coordinates=shared_coordinates(inputs, dims, largest.shape)
    )
    return _reduced(
        engine, options, stacked, [0], f"{options.op} across {first.label} and {len(inputs) - 1} more"
    )
