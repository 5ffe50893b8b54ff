"""`transform`: an expression, element by element."""

import itertools
from collections.abc import Sequence

import numpy as np

from tensorcli.core.axes import AxisNames
from tensorcli.core.dtypes import DType, native, require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped, Transposed, broadcast, sliced
from tensorcli.kernels.evaluation import Evaluate
from tensorcli.kernels.expression import INPUT_NAMES, Expression
from tensorcli.kernels.promotion import result_dtype, type_steps
from tensorcli.ops.delivery import Result
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.named_axes import shared_names
from tensorcli.ops.write.conversion import Conversion, require_castable


def _broadcasts(tensors: Sequence[Tensor]) -> bool:
    columns = itertools.zip_longest(*(tensor.shape[::-1] for tensor in tensors), fillvalue=1)
    return all(len(set(lengths) - {1}) <= 1 for lengths in columns)


def _names_to_align(inputs: Sequence[Input], tensors: Sequence[Tensor]) -> AxisNames | None:
    """The axes of the input that has them all, if the others are to be lined up with it by name.

    Lone tensors that broadcast as they are keep NumPy's rule.
    """
    each = [source.axis_names for source in inputs]
    names = max(each, key=len)
    if not all(None not in own and len(set(own)) == len(own) and set(own) <= set(names) for own in each):
        return None
    return names if any(source.is_one_of_many for source in inputs) or not _broadcasts(tensors) else None


def _aligned(tensor: Tensor, own: AxisNames, names: AxisNames) -> Tensor:
    order = [own.index(name) for name in names if name in own]
    tensor = tensor if order == sorted(order) else Transposed(tensor, order)
    lengths = iter(tensor.shape)
    return sliced(tensor, tuple(range(next(lengths)) if name in own else None for name in names))


def transform(expression: Expression, inputs: Sequence[Input], *, saturate: bool) -> Result:
    tensors = []
    used = {step.value for step in expression.steps if step.action == "input"}
    for number, source in enumerate(inputs):
        with concerning(source.address):
            tensors.append(source.values())
            require_number(tensors[-1].dtype, "transform")
        if number not in used and number:
            note(f"the expression does not use {INPUT_NAMES[number]}, which is {source.address}")
    if (names := _names_to_align(inputs, tensors)) is not None:
        tensors = [_aligned(t, source.axis_names, names) for t, source in zip(tensors, inputs, strict=True)]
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

    names = shared_names(inputs, len(shape)) if names is None else names
    return Result(evaluated(dtype, saturate), expression.text, in_type=in_type, names=names)
