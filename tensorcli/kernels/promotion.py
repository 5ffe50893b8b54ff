"""The types in an expression, worked out before any data is read."""

from collections.abc import Mapping, Sequence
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
from tensorcli.core.errors import TensorError
from tensorcli.kernels.exact_integers import MAX_POWER_BITS
from tensorcli.kernels.expression import MATH_FUNCTIONS, Expression, Step

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
TESTS = ("isnan", "isinf", "isfinite")
SHIFTS = ("left_shift", "right_shift")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_FLOAT_ONLY = (*MATH_FUNCTIONS, *TESTS, "true_divide", "arctan2", "hypot", "erf", "as_float")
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
# Steps that square each other double the size of an exact integer each time.
_MOST_BITS = 1 << 16


class Type(NamedTuple):
    # The type that the operands are converted to. INT64 stands for exact integers of any size.
    working: DType
    result: DType
    # Whether it takes on the precision of the other operand, as a Python number does in NumPy.
    weak: bool = False
    # For an integer, the most bits that it can have.
    bits: int = 64


def _of_block(dtype: DType) -> Type:
    return Type(dtype, FLOAT32 if is_narrow_float(dtype) else dtype)


def _promoted(types: Sequence[Type]) -> DType:
    if not any(is_inexact(each.result) for each in types):
        return BOOL if all(each.result == BOOL for each in types) else INT64
    return np.result_type(*(each.result.type(0).item() if each.weak else each.result for each in types))


def _bits(action: str, operands: Sequence[Type]) -> int:
    bits = [each.bits for each in operands]
    if action in ("power", "left_shift"):
        return MAX_POWER_BITS + (bits[0] if action == "left_shift" else 1)
    return sum(bits) if action == "multiply" else max(bits) + 1


def _check(action: str, working: DType) -> None:
    if action in _BITWISE and is_inexact(working):
        hint = "Put each comparison in parentheses: (x > 0) & (y > 0)."
        raise TensorError("& | ~ and xor need integers or comparisons, not floats", hint)
    if action in SHIFTS and is_inexact(working):
        raise TensorError("<< and >> need integers, not floats", "Multiply or divide by a power of two.")
    if action in _REAL_ONLY and is_complex(working):
        raise TensorError("this needs an order, which complex values lack", "Use abs or real.")
    if action == "erf" and is_complex(working):
        raise TensorError("erf takes no complex values", "Use abs or real.")


def _operation(step: Step, operands: Sequence[Type]) -> Type:
    action = step.action
    if action == "cast":
        if is_complex(operands[0].result) and not is_complex(step.value["dtype"]):
            raise TensorError("this would lose a part of complex values", "Choose it with real, imag or abs.")
        return _of_block(step.value["dtype"])
    working = _promoted(operands[1:] if action == "where" else operands)
    _check(action, working)
    if action == "as_float" and step.value and step.value["wide"]:
        working = np.result_type(working, FLOAT64)
    elif action in _FLOAT_ONLY and not is_inexact(working):
        working = FLOAT64
    elif working == BOOL and action not in (*_BITWISE, "where"):
        working = INT64
    weak = action == "weak" or all(each.weak for each in operands)
    if action in (*COMPARISONS, *TESTS):
        return Type(working, BOOL, weak)
    if working != INT64:
        return Type(working, component(working) if action in ("absolute", "real", "imag") else working, weak)
    if (bits := _bits(action, operands)) > _MOST_BITS:
        raise TensorError(f"this integer could have {bits:,} bits", "Compute in floats: 1.0 * x.")
    return Type(working, working, weak, bits)


def type_steps(
    expression: Expression, numbers: Sequence[int], blocks: Mapping[int, DType]
) -> dict[int, Type]:
    """The types of some steps, in order. `blocks` has those of the steps that are not element by element."""
    types: dict[int, Type] = {}
    for number in numbers:
        step = expression.steps[number]
        if number in blocks:
            types[number] = _of_block(blocks[number])
        elif step.action == "constant":
            dtype = np.dtype(type(step.value))
            types[number] = Type(dtype, dtype, True, step.value.bit_length() if dtype.kind == "i" else 64)
        else:
            with expression.at(step.place):
                types[number] = _operation(step, [types[each] for each in step.operands])
    return types


def integer_dtype(sources: Sequence[DType]) -> DType:
    """Integers come out as int64, or as uint64 where that is the only way to hold an input."""
    return UINT64 if UINT64 in sources and not any(dtype.kind == "i" for dtype in sources) else INT64
