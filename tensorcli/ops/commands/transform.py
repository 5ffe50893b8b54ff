"""`transform`: an expression, element by element."""

from collections.abc import Sequence

import numpy as np

from tensorcli.core.dtypes import DType, is_float, require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Kernel, Mapped, broadcast
from tensorcli.kernels.encoding import KeepsMissing
from tensorcli.kernels.evaluation import Evaluate
from tensorcli.kernels.expression import INPUT_NAMES, Expression
from tensorcli.kernels.promotion import result_dtype, type_steps
from tensorcli.ops.variables.align import shared_coordinates, shared_dims
from tensorcli.ops.variables.variable import Variable


class _Evaluated(Mapped):
    def __init__(
        self, expression: Expression, bases: Sequence[Tensor], dtype: DType | None, saturate: bool
    ) -> None:
        dtypes = [base.dtype for base in bases]
        typed = type_steps(expression, dtypes)
        dtype = result_dtype(typed, dtypes) if dtype is None else dtype
        kernel: Kernel = Evaluate(expression, typed, dtype, saturate)
        if is_float(dtype) and any(base.has_missing for base in bases):
            kernel = KeepsMissing(
                kernel, tuple(base.dtype if base.has_missing else None for base in bases), dtype
            )
        super().__init__(kernel, bases, dtype)
        self.expression = expression
        # Blocks leave room for a few temporaries of each element; more than that makes them smaller.
        self.element_bytes = max(self.element_bytes, expression.held_bytes // 4)

    def cast_at_once(self, dtype: DType, saturate: bool) -> Tensor:
        """That lets an exact integer which 64 bits cannot hold become a float."""
        return _Evaluated(self.expression, self.bases, dtype, saturate)


def transform(expression: Expression, inputs: Sequence[Variable], *, saturate: bool) -> Variable:
    used = {step.value for step in expression.steps if step.action == "input"}
    for number, variable in enumerate(inputs):
        with concerning(variable.label):
            require_number(variable.values.dtype, "transform")
        if number not in used and number:
            note(f"the expression does not use {INPUT_NAMES[number]}, which is {variable.label}")
    try:
        shape = np.broadcast_shapes(*(variable.shape for variable in inputs))
    except ValueError as error:
        shapes = ", ".join(f"{each.label} is {each.shape}" for each in inputs)
        raise TensorError(
            f"the shapes do not broadcast: {shapes}", "Add an axis with None in an index."
        ) from error
    values = _Evaluated(
        expression, [broadcast(variable.values, shape) for variable in inputs], None, saturate
    )
    dims = shared_dims(inputs, len(shape))
    return (
        inputs[0]
        .derived(values, expression.text, dims)
        .replace(coordinates=shared_coordinates(inputs, dims, shape))
    )
