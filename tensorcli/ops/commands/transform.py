"""`transform`: an expression, element by element."""

from collections.abc import Sequence

import numpy as np

from tensorcli.core.dtypes import DType, native, require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped, broadcast
from tensorcli.kernels.evaluation import Evaluate
from tensorcli.kernels.expression import INPUT_NAMES, Expression
from tensorcli.kernels.promotion import result_dtype, type_steps
from tensorcli.ops.delivery import Result
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.write.conversion import Conversion, require_castable


def transform(expression: Expression, inputs: Sequence[Input], *, saturate: bool) -> Result:
    tensors = []
    used = {step.value for step in expression.steps if step.action == "input"}
    for number, source in enumerate(inputs):
        with concerning(source.address):
            tensors.append(source.values())
            require_number(tensors[-1].dtype, "transform")
        if number not in used and number:
            note(f"the expression does not use {INPUT_NAMES[number]}, which is {source.address}")
    try:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError as error:
        shapes = ", ".join(
            f"{each.address} is {tensor.shape}" for each, tensor in zip(inputs, tensors, strict=True)
        )
        raise TensorError(
            f"the shapes do not broadcast: {shapes}", "Add an axis with None in an index."
        ) from error
    dtypes = [tensor.dtype for tensor in tensors]
    typed = type_steps(expression, dtypes)
    dtype = result_dtype(typed, dtypes)

    def evaluated(target: DType, saturate: bool) -> Tensor:
        kernel = Evaluate(expression, typed, target, saturate)
        result = Mapped(kernel, [broadcast(tensor, shape) for tensor in tensors], target)
        # Blocks leave room for a few temporaries of each element; more than that makes them smaller.
        result.element_bytes = max(result.element_bytes, expression.held_bytes // 4)
        return result

    def in_type(conversion: Conversion) -> Tensor:
        """Converting at once lets an exact integer that 64 bits cannot hold become a float."""
        assert conversion.dtype is not None
        require_castable(dtype, conversion.dtype)
        return evaluated(native(conversion.dtype), conversion.saturate)

    return Result(evaluated(dtype, saturate), expression.text, in_type=in_type)
