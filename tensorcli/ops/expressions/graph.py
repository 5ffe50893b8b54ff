"""Turning the steps of an expression into variables. Shapes and types are settled here; nothing is read."""

import math
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from tensorcli.core.axes import axis_numbers, named_at
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, normal_axes
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import View
from tensorcli.engines.base import Engine
from tensorcli.kernels.expression import INPUT_NAMES, REDUCTIONS, Expression
from tensorcli.kernels.promotion import integer_dtype
from tensorcli.ops.execute.passes import Computed
from tensorcli.ops.execute.reductions import Reduced, folded
from tensorcli.ops.execute.staging import Materialized
from tensorcli.ops.expressions import rearranging
from tensorcli.ops.expressions.fusion import Fusion
from tensorcli.ops.expressions.products import Products
from tensorcli.ops.expressions.rearranging import require_sane_size
from tensorcli.ops.variables.align import Misaligned, align, in_order_of, shared_coordinates, shared_dims
from tensorcli.ops.variables.conventions import RESULTS, Preserves
from tensorcli.ops.variables.variable import Variable

# An operand that takes more reads than this for each value is computed once and kept. Steps that each use the
# last one twice, such as `b = a + a.T`, would otherwise double the work every time.
_MOST_READS = 32
_NEED_A_VALUE = ("min", "max", "argmin", "argmax")


def _reads(tensor: Tensor) -> int:
    return (
        sum(map(_reads, tensor.bases)) if isinstance(tensor, View) and not isinstance(tensor, Computed) else 1
    )


def _several(given: Any) -> Any:
    return given if given is None or isinstance(given, tuple) else (given,)


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    """Broadcast shapes. NumPy's own function would refuse a very large shape with a confusing message."""
    if len({*shapes}) == 1:
        return shapes[0]
    rank = max(map(len, shapes), default=0)
    columns = [
        {*column} - {1} or {1} for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    ]
    if any(len(column) > 1 for column in columns):
        raise TensorError(
            f"the shapes {' and '.join(map(str, shapes))} do not broadcast",
            "Add an axis with None in an index, or keep one with keepdims=True.",
        )
    return tuple(column.pop() for column in columns)


class _Graph:
    def __init__(
        self,
        engine: Engine,
        expression: Expression,
        inputs: Sequence[Variable],
        by_position: bool,
        saturate: bool,
    ) -> None:
        self.engine, self.expression, self.steps = engine, expression, expression.steps
        self.inputs, self.by_position, self.saturate = inputs, by_position, saturate
        self.largest = max(each.stored.size for each in inputs)
        self.integers = integer_dtype([each.values.dtype for each in inputs])
        # By the number of the step: its variable, if one is needed; how to compute it within a block, if it
        # can be; and the first input that it comes from, which decides whose order of axes wins.
        self.variables: dict[int, Variable] = {}
        self.fusions: dict[int, Fusion] = {}
        self.first_inputs: list[float] = []
        # The named axes of which an index leaves only a part.
        self.cut: set[str] = set()

    def build(self) -> Variable:
        last = len(self.steps) - 1
        wanted = {last, *(each for step in self.steps if not step.is_elementwise for each in step.operands)}
        for number, step in enumerate(self.steps):
            is_input = step.action == "input"
            sources = (self.first_inputs[each] for each in step.operands)
            self.first_inputs.append(step.value if is_input else min(sources, default=math.inf))
            if is_input:
                self.variables[number] = self.inputs[step.value]
            elif not step.is_elementwise:
                with self.expression.at(step.place):
                    self.variables[number] = self._operation(number)
            if number in wanted and (step.is_elementwise or (is_input and number == last)):
                self.variables[number] = self._elementwise(number)
        return self.variables[last]

    def _operand(self, number: int) -> Variable:
        variable = self.variables[number]
        if _reads(variable.values) > _MOST_READS:
            variable = self.variables[number] = variable.holding(Materialized(variable.values))
        return variable

    def _operation(self, number: int) -> Variable:
        action, numbers, _, options = self.steps[number]
        operands = [self._operand(each) for each in numbers]
        if action in REDUCTIONS:
            return self._reduction(number, operands[0], options)
        if action == "index":
            return self._index(operands[0], options)
        if action == "transpose":
            return rearranging.transpose(operands[0], _several(options["axes"]))
        if action == "reshape":
            return rearranging.reshape(self.engine, operands[0], _several(options["shape"]))
        products = Products(self.engine, self.by_position, self.integers, self.largest)
        if action == "einsum":
            return products.einsum(options["subscripts"], operands)
        left, right = operands
        return products.conv(left, right, options) if action == "conv" else products.matmul(left, right)

    def _index(self, variable: Variable, options: Mapping[str, Any]) -> Variable:
        result = rearranging.index(variable, options["items"])
        for dim in filter(None, result.dims):
            before, after = variable.coordinates.get(dim), result.coordinates.get(dim)
            if before is not after:
                self.cut.add(dim)
        return result

    def _reduction(self, number: int, variable: Variable, options: Mapping[str, Any]) -> Variable:
        step, values, keepdims = self.steps[number], variable.values, bool(options["keepdims"])
        given = _several(options["axis"])
        axes = normal_axes(
            range(values.ndim) if given is None else axis_numbers(given, variable.dims), values.ndim
        )
        start, ddof = options.get("init"), options.get("ddof", 0)
        if step.action in _NEED_A_VALUE and start is None and not all(values.shape[axis] for axis in axes):
            raise TensorError(f"{step.action} of no elements has no answer", "Check the index and the axis.")
        result = folded(self.engine, step.action, values, axes, keepdims, init=start, ddof=ddof)
        if keepdims and isinstance(result, Reduced) and values.ndim and values.size:
            [operand] = step.operands
            is_fused = self.steps[operand].is_elementwise
            fusion = self.fusions[operand] if is_fused else Fusion(values.shape, {operand: values})
            self.fusions[number] = fusion._replace(reducers={**fusion.reducers, number: result.reducer})
        dims = tuple(dim for axis, dim in enumerate(variable.dims) if keepdims or axis not in axes)
        preserves, method = RESULTS.get(step.action, (Preserves.NONE, None))
        return variable.derived(
            result, self._text(number), dims, preserves, named_at(variable.dims, axes), method
        )

    def _text(self, number: int) -> str:
        place = self.steps[number].place
        return self.expression.text[place.start : place.stop]

    def _members(self, root: int) -> tuple[Set[int], list[int]]:
        """The steps that lead to this one element by element, and the others that they start from."""
        found, pending = set(), [root]
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                pending += self.steps[number].operands if self.steps[number].is_elementwise else ()
        starts = sorted(number for number in found if not self.steps[number].is_elementwise)
        return found - {*starts}, sorted(starts, key=self.first_inputs.__getitem__)

    def _shape(self, members: Set[int], given: Mapping[int, Tensor]) -> Shape:
        """Broadcast step by step, so that an error points at the step whose operands do not fit."""
        shapes = {number: tensor.shape for number, tensor in given.items()}
        for number in sorted(members):
            with self.expression.at(self.steps[number].place):
                shapes[number] = _broadcast([shapes[each] for each in self.steps[number].operands])
                require_sane_size(shapes[number], self.largest)
        return shapes[max(shapes)]

    def _elementwise(self, root: int) -> Variable:
        members, starts = self._members(root)
        operands = {number: self._operand(number) for number in starts}
        if all(step.is_elementwise or step.action == "input" for step in self.steps):
            # Then x, y and z give the result its shape whether they are used or not, as in `-e 0`.
            numbers = {self.steps[number].value: number for number in starts}
            named = (
                at for at, name in enumerate(self.expression.names) if name in INPUT_NAMES or at in numbers
            )
            operands = {numbers.get(at, -1 - at): self.inputs[at] for at in named}
        with self.expression.at(self.steps[root].place):
            variables = list(operands.values())
            variables = variables if self.by_position else align(self.engine, variables)
        given = {number: each.values for number, each in zip(operands, variables, strict=True) if number >= 0}
        shape = self._shape(members, given)
        with self.expression.at(self.steps[root].place):
            shape = _broadcast([*(each.shape for each in variables), shape])
            require_sane_size(shape, self.largest)
        fusion, elements = Fusion(shape, given, members), self.engine.block_elements
        for number in sorted(self.fusions.keys() & given.keys()):
            if given[number] is self.variables[number].values:
                fusion = fusion.absorbing(number, self.fusions[number], elements)
        self.fusions[root] = fusion
        is_result = root == len(self.steps) - 1
        values = fusion.tensor(
            self.expression, elements, self.integers, saturate=self.saturate, is_result=is_result
        )
        if not variables:
            return self.inputs[0].derived(values, self._text(root)).replace(coordinates={})
        dims = shared_dims(variables, len(shape))
        result = variables[0].derived(values, self._text(root), dims)
        return result.replace(coordinates=shared_coordinates(variables, dims, shape))


def _in_one_order(engine: Engine, inputs: Sequence[Variable]) -> list[Variable]:
    """Put the inputs' coordinates in one order, so that `y[0]` is the same place as `x[0]`."""
    found: list[Variable] = []
    for variable in inputs:
        for dim in filter(None, variable.dims):
            if leader := next((each for each in found if dim in each.dims), None):
                # Other differences count only in a step where the two meet, since an index may come first.
                with suppress(Misaligned):
                    variable = in_order_of(engine, leader, variable, dim)
        found.append(variable)
    return found


def computed(
    engine: Engine, expression: Expression, inputs: Sequence[Variable], *, by_position: bool, saturate: bool
) -> Variable:
    """The inputs come as they were opened. Each step lines up the axes of those that meet in it."""
    inputs = inputs if by_position else _in_one_order(engine, inputs)
    graph, first = _Graph(engine, expression, inputs, by_position, saturate), inputs[0]
    result = graph.build()
    if (cut := graph.cut.intersection(result.dims)) and first.origin.selected.is_one_of_many:
        raise TensorError(
            f"the expression cuts the axis {min(cut)}, which the other tensors of the data set share",
            f"Cut them all with --isel, or name this one: {first.origin.node.address}",
        )
    if first.origin.selected.is_one_of_many and len(inputs) > 1 and not by_position:
        # The data set has one coordinate for each axis, which must hold for what comes from `y` alone too.
        for dim in filter(None, result.dims):
            result = in_order_of(engine, first, result, dim)
    lengths = dict(zip(result.dims, result.shape, strict=True))
    own = zip(first.dims, first.shape, strict=True)
    lost = (dim for dim, n in own if dim and n != 1 and lengths.get(dim, 1) == 1 and dim not in graph.cut)
    along = frozenset((*lost, *graph.cut.difference(result.dims)))
    named = first.derived(result.values, expression.text, result.dims, along=along)
    is_of_first = all(step.value == 0 for step in expression.steps if step.action == "input")
    return named.replace(coordinates=result.coordinates, attrs=(result if is_of_first else named).attrs)
