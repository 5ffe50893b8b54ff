"""`transform`: an expression of tensors."""

from collections.abc import Sequence

from tensorcli.core.dtypes import require_number
from tensorcli.core.errors import concerning
from tensorcli.core.notes import note
from tensorcli.core.urls import conceal
from tensorcli.engines.base import Engine
from tensorcli.kernels.expression import Expression
from tensorcli.ops.expressions.graph import computed
from tensorcli.ops.variables.variable import Variable


def note_unused_inputs(expression: Expression, addresses: Sequence[str]) -> None:
    used = {step.value for step in expression.steps if step.action == "input"}
    for number, (name, address) in enumerate(zip(expression.names, addresses, strict=True)):
        if number not in used and number:
            note(f"the expression does not use {name}, which is {conceal(address)}")


def transform(
    engine: Engine, expression: Expression, inputs: Sequence[Variable], *, by_position: bool, saturate: bool
) -> Variable:
    for variable in inputs:
        with concerning(variable.label):
            require_number(variable.values.dtype, "transform")
    return computed(engine, expression, inputs, by_position=by_position, saturate=saturate)
