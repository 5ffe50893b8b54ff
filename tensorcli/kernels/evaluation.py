"""Running a typed expression on one block of each input."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend
from tensorcli.core.dtypes import BOOL, FLOAT64, DType, is_complex, is_inexact
from tensorcli.core.regions import Region, index_in
from tensorcli.kernels import exact
from tensorcli.kernels.convert import fit
from tensorcli.kernels.exact import Exact
from tensorcli.kernels.expression import MATH_FUNCTIONS, Expression, Step
from tensorcli.kernels.primitives import first_true
from tensorcli.kernels.promotion import COMPARISONS, TypedStep

_DIVISIONS = ("floor_divide", "remainder")
_COMPLEX_FUNCTIONS = (*MATH_FUNCTIONS, "true_divide", "power", "sign")
_NO_CHANGE_TO_INTEGERS = ("positive", "rint", "floor", "ceil", "trunc", "real", "conjugate")


class Fault(NamedTuple):
    """Elements with no integer result. They are an error only if no `where` leaves them out."""

    mask: Array
    step: Step
    cause: str


class Value(NamedTuple):
    # Integers are Exact; the rest are widened arrays.
    data: Array
    dtype: DType
    faults: tuple[Fault, ...] = ()


class _Evaluator:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.xp = backend, backend.xp

    def rounded(self, values: Array, dtype: DType) -> Array:
        """A device that computes in float64 rounds after each step, and so gets float32's answers."""
        return self.backend.widen(self.backend.narrow(values, dtype), dtype)

    def integers(self, value: Value) -> Exact:
        return value.data if isinstance(value.data, Exact) else Exact.of(value.data)

    def cast(self, value: Value, dtype: DType) -> Array:
        if isinstance(value.data, Exact):
            if dtype == BOOL:
                return self.differs(value.data, 0)
            return self.rounded(exact.as_floats(self.backend, value.data), dtype)
        if dtype == value.dtype:
            return value.data
        return value.data != 0 if dtype == BOOL else self.rounded(value.data, dtype)

    def differs(self, integers: Exact, number: int) -> Array:
        return exact.compare(self.backend, "not_equal", integers, exact.constant(self.backend, number))

    def leaf(self, typed: TypedStep, blocks: Sequence[Array]) -> Value:
        backend, (step, dtype, result) = self.backend, typed
        if step.action == "input":
            values = backend.widen(blocks[int(step.value.real)], dtype)
            return Value(Exact.of(values) if dtype.kind in "iu" else values, result)
        if dtype.kind == "i":
            return Value(exact.constant(backend, int(step.value.real)), dtype)
        return Value(backend.upload(np.array([step.value])), dtype)

    def where(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        condition, chosen, other = operands
        mask = self.cast(condition, BOOL)
        if typed.working.kind == "i":
            data: Array = exact.choose(self.backend, mask, self.integers(chosen), self.integers(other))
        else:
            data = self.xp.where(mask, self.cast(chosen, typed.working), self.cast(other, typed.working))
        live = [fault._replace(mask=fault.mask & mask) for fault in chosen.faults]
        live += [fault._replace(mask=fault.mask & ~mask) for fault in other.faults]
        return Value(data, typed.result, (*condition.faults, *live))

    def divided(self, typed: TypedStep, left: Array, right: Array) -> Array:
        """NumPy's // or % of floats, step by step. CuPy's are floor(x / y), which makes 1 // 0.1 ten."""
        xp, rounded = self.xp, partial(self.rounded, dtype=typed.working)
        rest = xp.fmod(left, right)
        overshot = (rest != 0) & ((rest < 0) != (right < 0))
        if typed.step.action == "remainder":
            return xp.where(rest == 0, xp.copysign(rest, right), xp.where(overshot, rest + right, rest))
        quotient = rounded(rounded(rounded(left - rest) / right) - overshot)
        whole = xp.floor(quotient)
        whole += quotient - whole > 0.5
        plain = left / right
        return xp.where(right == 0, plain, xp.where(quotient == 0, xp.copysign(quotient, plain), whole))

    def on_host(self, typed: TypedStep, arrays: Sequence[Array]) -> Array:
        operands = (self.backend.download(array).astype(typed.working) for array in arrays)
        return self.backend.upload(getattr(np, typed.step.action)(*operands))

    def on_device(self, typed: TypedStep, arrays: Sequence[Array]) -> Array:
        """A function as NumPy has it, where CuPy's own differs by more than rounding."""
        xp, action, has_complex = self.xp, typed.step.action, is_complex(typed.working)
        if action in _DIVISIONS:
            return self.divided(typed, *arrays)
        if has_complex and action == "expm1":
            # CuPy's is exp(x) - 1, which loses every digit of a small x.
            return self.on_host(typed, arrays)
        values = getattr(xp, action)(*arrays)
        if has_complex and action in _COMPLEX_FUNCTIONS:
            # CuPy's formulas give NaN at a zero or an infinity, where NumPy's often have an answer.
            return values if bool(xp.isfinite(values).all()) else self.on_host(typed, arrays)
        # Before CuPy 14.2 the sign of NaN is 0.
        return xp.where(xp.isnan(arrays[0]), np.nan, values) if action == "sign" else values

    def on_floats(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        arrays = [self.cast(operand, typed.working) for operand in operands]
        if typed.step.action == "clip":
            values = self.xp.minimum(self.xp.maximum(arrays[0], arrays[1]), arrays[2])
        elif self.backend.is_device:
            values = self.on_device(typed, arrays)
        else:
            values = getattr(self.xp, typed.step.action)(*arrays)
        return Value(self.rounded(values, typed.result), typed.result)

    def undefined(self, action: str, left: Exact, right: Exact) -> list[tuple[Array, str]]:
        if action != "power":
            divides = action in _DIVISIONS and right.bounds[0] <= 0 <= right.bounds[1]
            return [(~self.differs(right, 0), "integer division by zero")] if divides else []
        base, exponent = (exact.as_floats(self.backend, side).astype(FLOAT64) for side in (left, right))
        huge = self.xp.log2(self.xp.abs(base)) * exponent > exact.MAX_POWER_BITS
        return [(exponent < 0, "an integer to a negative power"), (huge, "a power far beyond 64 bits")]

    def on_integers(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        backend, action = self.backend, typed.step.action
        sides = [self.integers(operand) for operand in operands]
        if action in _NO_CHANGE_TO_INTEGERS:
            return Value(sides[0], typed.result)
        if action == "imag":
            return Value(exact.constant(backend, 0), typed.result)
        if action in COMPARISONS:
            return Value(exact.compare(backend, action, *sides), BOOL)
        if action == "clip":
            action, sides = "minimum", [exact.compute(backend, "maximum", *sides[:2]), sides[2]]
        found = self.undefined(action, *sides) if len(sides) == 2 else []
        faults = tuple(Fault(mask, typed.step, cause) for mask, cause in found if bool(mask.any()))
        for fault in faults:
            sides[1] = exact.choose(backend, fault.mask, exact.constant(backend, 1), sides[1]).tightened()
        return Value(exact.compute(backend, action, *sides), typed.result, faults)

    def apply(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        if typed.step.action == "where":
            return self.where(typed, operands)
        value = (self.on_integers if typed.working.kind == "i" else self.on_floats)(typed, operands)
        return value._replace(faults=sum((operand.faults for operand in operands), ()) + value.faults)


class Evaluate(NamedTuple):
    expression: Expression
    typed: Sequence[TypedStep]
    dtype: DType
    saturate: bool

    def __call__(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        xp, evaluator, shape = backend.xp, _Evaluator(backend), blocks[0].shape
        stack: list[Value] = []
        for typed in self.typed:
            operands = [stack.pop() for _ in range(typed.step.arity)][::-1]
            stack.append(evaluator.apply(typed, operands) if operands else evaluator.leaf(typed, blocks))
        data, dtype, faults = stack.pop()
        for mask, step, cause in faults:
            if bool(mask.any()):
                index = index_in(region, first_true(xp, xp.broadcast_to(mask, shape)))
                hint = "Guard it with where(...), or compute in floats: 1.0 * x."
                raise self.expression.error(step.place, f"{cause} at index {list(index)}", hint)
        if isinstance(data, Exact):
            result = exact.fit_exact(backend, region, data, self.dtype, self.saturate)
        elif is_inexact(dtype) and dtype == self.dtype:
            result = backend.narrow(data, dtype)
        else:
            result = fit(backend, region, data, self.dtype, self.saturate)
        return result if result.shape == shape else xp.broadcast_to(result, shape)
