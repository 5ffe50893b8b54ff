"""The types in an expression, worked out before any data is read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    component,
    is_complex,
    is_inexact,
    is_narrow_float,
)
from tensorcli.kernels.expression import MATH_FUNCTIONS, Expression, Step

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
TESTS = ("isnan", "isinf", "isfinite")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_FLOAT_ONLY = (*MATH_FUNCTIONS, *TESTS, "true_divide", "arctan2", "hypot")
_REAL_ONLY = (
    *COMPARISONS[:4],
    *(
        "minimum",
        "maximum",
        "clip",
        "floor",
        "ceil",
        "trunc",
        "floor_divide",
        "remainder",
        "arctan2",
        "hypot",
    ),
)


class Type(NamedTuple):
    dtype: DType
    # Made of constants alone, which take on the precision of what they meet, as in NumPy.
    weak: bool = False


class TypedStep(NamedTuple):
    step: Step
    # What the operands are brought to; INT64 stands for exact integers of any size.
    working: DType
    result: DType


def _promoted(types: Sequence[Type]) -> DType:
    if not any(is_inexact(each.dtype) for each in types):
        return BOOL if all(each.dtype == BOOL for each in types) else INT64
    return np.result_type(*(each.dtype.type(0).item() if each.weak else each.dtype for each in types))


def _operation(expression: Expression, step: Step, operands: Sequence[Type]) -> TypedStep:
    action = step.action
    working = _promoted(operands[1:] if action == "where" else operands)
    if action in _BITWISE and is_inexact(working):
        hint = "Put each comparison in parentheses: (x > 0) & (y > 0)."
        raise expression.error(step.place, "& | ~ and xor need integers or comparisons, not floats", hint)
    if action in _REAL_ONLY and is_complex(working):
        raise expression.error(
            step.place, "this needs an order, which complex values lack", "Use abs or real."
        )
    if action in _FLOAT_ONLY and not is_inexact(working):
        working = FLOAT64
    elif working == BOOL and action not in (*_BITWISE, "where"):
        working = INT64
    if action in (*COMPARISONS, *TESTS):
        return TypedStep(step, working, BOOL)
    return TypedStep(step, working, component(working) if action in ("absolute", "real", "imag") else working)


def type_steps(expression: Expression, inputs: Sequence[DType]) -> list[TypedStep]:
    stack: list[Type] = []
    typed = []
    for step in expression.steps:
        operands = [stack.pop() for _ in range(step.arity)][::-1]
        if step.action == "input":
            dtype = inputs[int(step.value.real)]
            typed.append(TypedStep(step, dtype, FLOAT32 if is_narrow_float(dtype) else dtype))
        elif step.action == "constant":
            dtype = np.dtype(type(step.value))
            typed.append(TypedStep(step, dtype, dtype))
        else:
            typed.append(_operation(expression, step, operands))
        stack.append(Type(typed[-1].result, step.action != "input" and all(each.weak for each in operands)))
    return typed


def result_dtype(typed: Sequence[TypedStep], inputs: Sequence[DType]) -> DType:
    """Integers come out as int64, or as uint64 where that is the only way to hold an input."""
    result = typed[-1].result
    if result.kind not in "iu":
        return result
    unsigned = UINT64 in inputs and not any(dtype.kind == "i" for dtype in inputs)
    return UINT64 if unsigned and typed[-1].step.action != "negative" else INT64
