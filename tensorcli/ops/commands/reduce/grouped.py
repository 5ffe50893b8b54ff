"""`reduce` with `--resample`, `--group-by`, `--window` or `--weights`."""

import math
from collections.abc import Sequence

import numpy as np

from tensorcli.core.axes import Axis, named_at
from tensorcli.core.dtypes import COMPLEX128, FLOAT64, is_complex, require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Mapped, broadcast, reshaped
from tensorcli.kernels.convert import Convert
from tensorcli.kernels.encoding import Encoding, Mask
from tensorcli.kernels.reducers import AxisReducer, Reduction, reducer_for
from tensorcli.kernels.weighted import WEIGHTED_OPS, Weighted, WithWeights
from tensorcli.ops.commands.reduce.axes import (
    ReduceOptions,
    reduce_tensor,
    reduced_axes,
    result_dims,
    with_coordinates,
    with_kept_times,
)
from tensorcli.ops.execute.groups import Grouped, Windowed
from tensorcli.ops.execute.reductions import Reduced, shape_after
from tensorcli.ops.select.operands import alone
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.variables.align import align, true_names
from tensorcli.ops.variables.areas import area_factors
from tensorcli.ops.variables.conventions import RESULTS, Preserves
from tensorcli.ops.variables.find_coordinates import coordinates_among, key_of, stated_areas
from tensorcli.ops.variables.groups import Grouping, Groups, axis_of, groups_of
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace

# The value that pads a short group without changing the result. Other operations pad with a missing value.
_FILLERS: dict[str, float | None] = {
    **dict.fromkeys(("min", "max", "absmax", "any", "all", "argmin", "argmax")),
    **dict.fromkeys(("sum", "norm", "count-nonzero"), 0),
    "prod": 1,
}
# These need a whole window at once. The other operations merge the states of single steps.
_NO_SLIDING = ("median", "quantile", "argmin", "argmax")


class GroupedReduction:
    """The operation for `Computation`. `weights` is "area", a tensor, or None."""

    def __init__(
        self,
        work: Workspace,
        address: str,
        options: ReduceOptions,
        groupings: Sequence[Grouping],
        weights: str | Variable | None,
    ) -> None:
        if weights is not None and (
            options.op not in WEIGHTED_OPS or options.ddof or options.init is not None
        ):
            raise TensorError(
                f"--weights is for --op {', '.join(WEIGHTED_OPS)}, with no --ddof or --init", "Leave one out."
            )
        if groupings and options.coordinates:
            raise TensorError(f"--coordinates does not go with {groupings[0].option}", "Leave it out.")
        if len(groupings) > 1 and any(each.option == "--window" for each in groupings):
            raise TensorError(
                "--window cannot be combined with another grouping", "Chain two reductions through a file."
            )
        self.work, self.options, self.groupings, self.weights = work, options, groupings, weights
        self._groups: dict[object, Groups] = {}
        # The axes to reduce whole. None is all of them.
        self.axes: Sequence[Axis] | None = options.axes
        if self.axes is None and (groupings or weights is not None):
            self.axes = self._axes_of_weights(address) or (() if groupings else None)

    def _axes_of_weights(self, address: str) -> list[str]:
        if self.weights is None or isinstance(self.weights, Variable):
            return [] if self.weights is None else list(filter(None, true_names(self.weights)))
        tensors, names, errors = self.work.select(address).tensors(), dict[str, None](), []
        coordinates = coordinates_among(each.node for each in tensors)
        for each in (each for each in tensors if key_of(each.node) not in coordinates):
            try:
                variable = self.work.open(each)
                names |= {dim: None for factor in self._areas(variable) for dim in factor.dims if dim}
            except TensorError as error:
                errors.append(error.about(each.node.address))
        if errors and not names:
            raise errors[0]
        return list(names)

    def _areas(self, variable: Variable) -> list[Variable]:
        if (stated := stated_areas(variable.origin.node)) is None:
            return area_factors(variable, are_relative=self.options.op != "sum")
        areas = self.work.open(alone(stated), InputOptions())
        return [areas.taken(variable.origin.picks()).replace(coordinates={})]

    def _laid_over(self, weights: Variable, variable: Variable, axes: Sequence[int]) -> Tensor:
        with concerning(weights.label):
            require_number(weights.values.dtype, "--weights", ordered=True)
        tensor = align(self.work.engine, [variable, weights])[1].values
        if tensor.ndim == 1 == len(axes) and not any(true_names(weights)):
            tensor = reshaped(tensor, (tensor.size, *[1] * (variable.stored.ndim - 1 - axes[0])))
        lengths = zip(tensor.shape[::-1], variable.shape[::-1], strict=False)
        if tensor.ndim > variable.stored.ndim or any(own not in (1, length) for own, length in lengths):
            raise TensorError(
                f"the weights {weights.label} have the shape {weights.shape}, "
                f"which does not broadcast to {variable.shape}",
                "Add an axis with None in an index.",
            )
        return broadcast(tensor, variable.shape)

    def _with_weights(
        self, variable: Variable, axes: Sequence[int], whole_axes: Sequence[int]
    ) -> Tensor | None:
        """The weights for a variable. None if there are none, or it is one of many and lacks their axes."""
        if self.weights is None or (self.axes and not whole_axes and variable.origin.selected.is_one_of_many):
            return None
        require_number(variable.values.dtype, "--weights", ordered=True)
        factors = [self.weights] if isinstance(self.weights, Variable) else self._areas(variable)
        bases = [variable.values, *(self._laid_over(each, variable, axes) for each in factors)]
        kernel = WithWeights(tuple(each.dtype for each in bases), bases[0].has_missing, self.options.skip_nan)
        pairs = Mapped(kernel, bases, COMPLEX128)
        pairs.grain = bases[0].grain
        return pairs

    def _groups_of(self, variable: Variable, axis: int, grouping: Grouping) -> Groups:
        """The groups of a variable. They are cached for a data set, since working with dates is slow."""
        if (coordinate := variable.coordinates.get(variable.dims[axis] or "")) is None:
            return groups_of(self.work.engine, variable, axis, grouping)
        if (
            key := (
                key_of(coordinate.origin.node),
                repr(variable.origin.picks().get(coordinate.dims[0] or "")),
            )
        ) not in self._groups:
            self._groups[key] = groups_of(self.work.engine, variable, axis, grouping)
        return self._groups[key]

    def _reducer(self, tensor: Tensor, job: Reduction, is_weighted: bool) -> AxisReducer:
        if is_weighted:
            # Where nothing has any weight, the result is missing.
            return Weighted(job._replace(has_missing=True))
        init, skip_nan, ddof = self.options.init, self.options.skip_nan, self.options.ddof
        return reducer_for(
            job._replace(init=init, skip_nan=skip_nan, ddof=ddof, has_missing=tensor.has_missing)
        )

    def _slid(self, tensor: Tensor, axis: int, width: int, axes: Sequence[int], is_weighted: bool) -> Tensor:
        kept = (axis, *(each for each in tensor.grain.order if each not in (axis, *axes)))
        reduced = (*(each for each in tensor.grain.order if each in axes), tensor.ndim)
        job = Reduction(self.options.op, tensor.dtype, (*tensor.shape, width), kept, reduced)
        return Windowed(tensor, self._reducer(tensor, job, is_weighted), self.options.keepdims)

    def _grouped(self, tensor: Tensor, axis: int, groups: Groups, is_weighted: bool) -> Tensor:
        filler = 0 if is_weighted else _FILLERS.get(self.options.op, math.nan)
        if filler is not None and not is_weighted and (tensor.has_missing or self.options.skip_nan):
            filler = math.nan if tensor.dtype.kind not in "biu" else filler
        if filler != filler and (groups.members[:, -1] < 0).any():
            if is_complex(tensor.dtype):
                raise TensorError(
                    "groups of complex values must be of one size", "Take real(x) and imag(x) apart."
                )
            tensor = tensor if tensor.has_missing else _able_to_miss(tensor)
        return Grouped(tensor, axis, groups.members, filler)

    def _folded(
        self, tensor: Tensor, groups: dict[int, Groups], axes: Sequence[int], is_weighted: bool
    ) -> Tensor:
        """Split each grouped axis into groups and members, and reduce the members along with `axes`."""
        for axis in sorted(groups, reverse=True):
            tensor = self._grouped(tensor, axis, groups[axis], is_weighted)
        moved = {axis: axis + sum(each < axis for each in groups) for axis in (*axes, *groups)}
        along = sorted([*(moved[axis] for axis in axes), *(moved[axis] + 1 for axis in groups)])
        if not is_weighted:
            return reduce_tensor(self.work.engine, self.options._replace(keepdims=False), tensor, along)
        kept = tuple(axis for axis in tensor.grain.order if axis not in along)
        reduced = tuple(axis for axis in tensor.grain.order if axis in along)
        reducer = self._reducer(
            tensor, Reduction(self.options.op, tensor.dtype, tensor.shape, kept, reduced), True
        )
        if not reducer.job.length:
            return broadcast(
                InMemory(reducer.of_nothing().reshape(())), shape_after(tensor.shape, along, False)
            )
        return Reduced(self.work.engine, tensor, reducer, False)

    def _values(
        self, variable: Variable, groups: dict[int, Groups], axes: Sequence[int]
    ) -> tuple[Tensor, bool]:
        """The reduced values, and whether they are weighted."""
        pairs, options = self._with_weights(variable, axes or list(groups), axes), self.options
        tensor, is_weighted = variable.values if pairs is None else pairs, pairs is not None
        if (
            groups
            and self.groupings[0].option == "--window"
            and options.op not in _NO_SLIDING
            and tensor.size
        ):
            [(axis, windows)] = groups.items()
            values = self._slid(tensor, axis, windows.members.shape[1], axes, is_weighted)
        else:
            values = self._folded(tensor, groups, axes, is_weighted)
        values.has_missing |= is_weighted
        lengths = [len(groups[at].members) if at in groups else n for at, n in enumerate(variable.shape)]
        shape = shape_after(tuple(lengths), axes, options.keepdims)
        return reshaped(values, (*values.shape[: len(options.q or ()) > 1], *shape)), is_weighted

    def __call__(self, inputs: Sequence[Variable]) -> Variable:
        [variable], options, groups = inputs, self.options, dict[int, Groups]()
        for each in self.groupings:
            if (
                isinstance(each.axis, int)
                or each.axis in variable.dims
                or not variable.origin.selected.is_one_of_many
            ):
                if (axis := axis_of(variable, each)) in groups:
                    raise TensorError(f"the axis {each.axis} is grouped twice", "Group it once.")
                groups[axis] = self._groups_of(variable, axis, each)
        asked = range(variable.stored.ndim) if self.axes is None else self.axes
        axes = [axis for axis in reduced_axes(variable, asked) if axis not in groups]
        values, is_weighted = self._values(variable, groups, axes)
        names = [groups[at].name if at in groups else dim for at, dim in enumerate(variable.dims)]
        dims = result_dims(
            options, (dim for at, dim in enumerate(names) if options.keepdims or at not in axes)
        )
        preserves, method = RESULTS.get(options.op, (Preserves.NONE, None))
        result = variable.derived(
            values,
            f"{options.op} of {variable.label}",
            dims if any(names) else (),
            # A weighted sum is in the units of the values times those of the weights.
            Preserves.NONE if is_weighted and options.op == "sum" else preserves,
            named_at(variable.dims, [*axes, *groups]),
            method,
        )
        made = {name: each for found in groups.values() for name, each in found.coordinates.items()}
        result = with_coordinates(result, made, options.op)
        return with_kept_times(result, variable, axes, options.op) if options.keepdims else result


def _able_to_miss(tensor: Tensor) -> Tensor:
    if tensor.dtype == np.bool_:
        tensor = Mapped(Convert(tensor.dtype, FLOAT64), [tensor], FLOAT64)
    return Encoding(mask=Mask()).decode(tensor)
