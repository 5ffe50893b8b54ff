"""Running the steps of an expression on one block of each tensor that they need."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import BOOL, FLOAT64, DType, is_complex, is_float, is_inexact, is_long_double
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, index_in, shape_of
from tensorcli.kernels import deferred_arithmetic, exact_integers
from tensorcli.kernels.convert import fit
from tensorcli.kernels.deferred_arithmetic import Chain
from tensorcli.kernels.exact_integers import Exact
from tensorcli.kernels.expression import MATH_FUNCTIONS, Expression, Step
from tensorcli.kernels.primitives import first_true
from tensorcli.kernels.promotion import COMPARISONS, SHIFTS
from tensorcli.kernels.reducers import AxisReducer

_DIVISIONS = ("floor_divide", "remainder")
_COMPLEX_FUNCTIONS = (*MATH_FUNCTIONS, "true_divide", "power", "sign")
_NO_CHANGE_TO_INTEGERS = ("positive", "rint", "floor", "ceil", "trunc", "real", "conjugate")
# The steps that may give their operand's own array, or a view of it.
SHARING_ACTIONS = ("as_float", "weak", "cast", "real", "imag")
_LONG_ROW = 256
# erf is tabulated at this many points in each unit, up to where it is 1 in float64.
_ERF_POINTS, _ERF_END = 1024, 6


class TypedStep(NamedTuple):
    number: int
    step: Step
    working: DType
    result: DType
    # The steps whose values nothing needs after this one.
    frees: tuple[int, ...]
    # Those of them whose arrays nothing else shares, so that the result may take their place.
    overwrites: tuple[int, ...]
    # For a reduction, which gets blocks that are whole along its axes.
    reducer: AxisReducer | None = None


class InvalidElements(NamedTuple):
    """Elements with no integer result. They are an error only if no `where` leaves them out."""

    mask: Array
    step: Step
    cause: str


def _merged(faults: Sequence[InvalidElements]) -> tuple[InvalidElements, ...]:
    """One for each step and cause, however many ways lead from it."""
    found: dict[tuple[range, str], InvalidElements] = {}
    for fault in faults:
        earlier = found.get(key := (fault.step.place, fault.cause))
        found[key] = fault if earlier is None else fault._replace(mask=earlier.mask | fault.mask)
    return tuple(found.values())


class Value(NamedTuple):
    # Integers are Exact; the rest are widened arrays, or a Chain that has yet to be computed.
    data: Array
    dtype: DType
    faults: tuple[InvalidElements, ...] = ()


def _settled(value: Value) -> Value:
    return value._replace(data=value.data.computed(FLOAT64)[0]) if isinstance(value.data, Chain) else value


@cache
def _erf_series() -> list[HostArray]:
    """The first coefficients of Taylor's series at each point. The next adds less than 1e-20."""
    points = np.arange(_ERF_END * _ERF_POINTS + 1) / _ERF_POINTS
    series = [np.array([math.erf(point) for point in points]), 2 / math.sqrt(math.pi) * np.exp(-(points**2))]
    for n in range(4):
        # From the equation that erf obeys: f'' = -2 x f'.
        series.append(-2 * (points * (n + 1) * series[n + 1] + n * series[n]) / ((n + 1) * (n + 2)))
    return series


def _erf(backend: Backend, values: Array) -> Array:
    """NumPy has none, and SciPy's would not run on a device."""
    xp = backend.xp
    size = xp.minimum(xp.abs(values).astype(FLOAT64, copy=False), _ERF_END)
    nearest = xp.rint(xp.fmin(size, _ERF_END) * _ERF_POINTS)
    offset, entries = size - nearest / _ERF_POINTS, nearest.astype(np.int16)
    *others, last = _erf_series()
    total = backend.look_up(last, entries)
    for table in reversed(others):
        total *= offset
        total += backend.look_up(table, entries)
    return xp.copysign(total, values)


class _Evaluator:
    def __init__(self, expression: Expression, backend: Backend, region: Region, saturate: bool) -> None:
        self.expression, self.region, self.saturate = expression, region, saturate
        self.backend, self.xp = backend, backend.xp
        # Kernels always get an axis.
        self.shape = shape_of(region) or (1,)
        # The arrays that a chain has yet to read, and which must not be overwritten.
        self.lent: list[Array] = []

    def rounded(self, values: Array, dtype: DType) -> Array:
        """A device that computes in float64 rounds after each step, and so gets float32's answers."""
        return self.backend.widen(self.backend.narrow(values, dtype), dtype)

    def integers(self, value: Value) -> Exact:
        return value.data if isinstance(value.data, Exact) else Exact.of(value.data)

    def cast(self, value: Value, dtype: DType) -> Array:
        if isinstance(value.data, Exact):
            if dtype == BOOL:
                return self.differs(value.data, 0)
            return self.rounded(exact_integers.as_floats(self.backend, value.data), dtype)
        if dtype == value.dtype:
            return value.data
        return value.data != 0 if dtype == BOOL else self.rounded(value.data, dtype)

    def differs(self, integers: Exact, number: int) -> Array:
        return exact_integers.compare(
            self.backend, "not_equal", integers, exact_integers.constant(self.backend, number)
        )

    def of_block(self, typed: TypedStep, block: Array) -> Value:
        values = self.backend.widen(block, typed.working)
        return Value(Exact.of(values) if typed.working.kind in "iu" else values, typed.result)

    def constant(self, typed: TypedStep) -> Value:
        if typed.result.kind == "i":
            return Value(exact_integers.constant(self.backend, typed.step.value), typed.result)
        return Value(self.backend.upload(np.array([typed.step.value])), typed.result)

    def fitted(self, value: Value, dtype: DType, saturate: bool | None) -> Array:
        """As a block of `dtype`. Where it is repeated along an axis, it still has the length 1 there."""
        if isinstance(value.data, Chain) and is_float(dtype) and not is_long_double(dtype):
            block, is_beyond = value.data.computed(dtype)
            if not is_beyond:
                return block
        data = _settled(value).data
        lengths = (1,) * len(self.region) + (data.values if isinstance(data, Exact) else data).shape
        region = tuple(span[:n] for span, n in zip(self.region[::-1], lengths[::-1], strict=False))[::-1]
        if isinstance(data, Exact):
            if saturate is None:
                return exact_integers.fit_operand(self.backend, region, data, dtype)
            return exact_integers.fit_exact(self.backend, region, data, dtype, saturate)
        if is_inexact(dtype) and dtype == value.dtype:
            return self.backend.narrow(data, dtype)
        return fit(self.backend, region, data, dtype, bool(saturate))

    def finished(self, value: Value, dtype: DType, saturate: bool | None) -> Array:
        """As a whole block, every element of which counts."""
        xp = self.xp
        for mask, step, cause in value.faults:
            if bool(mask.any()):
                index = index_in(self.region, first_true(xp, xp.broadcast_to(mask, self.shape)))
                hint = "Guard it with where(...), or compute in floats: 1.0 * x."
                raise self.expression.error(step.place, f"{cause} at index {list(index)}", hint)
        block = self.fitted(value, dtype, saturate)
        return block if block.shape == self.shape else xp.broadcast_to(block, self.shape)

    def reduced(self, typed: TypedStep, reducer: AxisReducer, operand: Value) -> Value:
        state = reducer.lift(self.backend, self.region, self.finished(operand, reducer.job.source, None))
        kept = [1 if axis in reducer.reduced else n for axis, n in enumerate(self.shape)]
        return self.of_block(typed, reducer.finish(self.backend, state, self.region).reshape(kept))

    def converted(self, typed: TypedStep, operand: Value) -> Value:
        try:
            return self.of_block(typed, self.fitted(operand, typed.working, self.saturate))
        except TensorError as error:
            hint = "Add --saturate to clamp such values, or clip them first."
            raise self.expression.error(typed.step.place, error.cause, hint) from error

    def where(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        condition, chosen, other = operands
        mask = self.cast(condition, BOOL)
        if typed.working.kind == "i":
            data: Array = exact_integers.choose(
                self.backend, mask, self.integers(chosen), self.integers(other)
            )
        else:
            data = self.xp.where(mask, self.cast(chosen, typed.working), self.cast(other, typed.working))
        live = [fault._replace(mask=fault.mask & mask) for fault in chosen.faults]
        live += [fault._replace(mask=fault.mask & ~mask) for fault in other.faults]
        return Value(data, typed.result, _merged([*condition.faults, *live]))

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

    def spare(self, typed: TypedStep, operands: Sequence[Value], arrays: Sequence[Array]) -> Array | None:
        """An operand's array that can hold the result. It is in the cache already, unlike a new one."""
        for number, operand, array in zip(typed.step.operands, operands, arrays, strict=True):
            is_free = number in typed.overwrites or array is not operand.data
            is_free = is_free and not any(array is each for each in self.lent)
            if is_free and (array.shape, array.dtype) == (self.shape, typed.result):
                return None if typed.step.action in SHARING_ACTIONS else array
        return None

    def on_floats(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        arrays = [self.cast(operand, typed.working) for operand in operands]
        if typed.step.action in ("as_float", "weak"):
            return Value(arrays[0], typed.result)
        if typed.step.action == "erf":
            values = _erf(self.backend, arrays[0])
        elif typed.step.action == "clip":
            values = self.xp.minimum(self.xp.maximum(arrays[0], arrays[1]), arrays[2])
        elif self.backend.is_device:
            values = self.on_device(typed, arrays)
        elif (spare := self.spare(typed, operands, arrays)) is not None:
            values = getattr(np, typed.step.action)(*arrays, out=spare)
        else:
            values = getattr(np, typed.step.action)(*arrays)
        return Value(self.rounded(values, typed.result), typed.result)

    def undefined(self, action: str, left: Exact, right: Exact) -> list[tuple[Array, str]]:
        if action in SHIFTS:
            count = exact_integers.as_floats(self.backend, right).astype(FLOAT64)
            huge = count > exact_integers.MAX_POWER_BITS
            return [(count < 0, "a shift by a negative count"), (huge, "a shift far beyond 64 bits")]
        if action != "power":
            divides = action in _DIVISIONS and right.bounds[0] <= 0 <= right.bounds[1]
            return [(~self.differs(right, 0), "integer division by zero")] if divides else []
        base, exponent = (
            exact_integers.as_floats(self.backend, side).astype(FLOAT64) for side in (left, right)
        )
        huge = self.xp.log2(self.xp.abs(base)) * exponent > exact_integers.MAX_POWER_BITS
        return [(exponent < 0, "an integer to a negative power"), (huge, "a power far beyond 64 bits")]

    def on_integers(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        backend, action = self.backend, typed.step.action
        sides = [self.integers(operand) for operand in operands]
        if action in _NO_CHANGE_TO_INTEGERS:
            return Value(sides[0], typed.result)
        if action == "imag":
            return Value(exact_integers.constant(backend, 0), typed.result)
        if action in COMPARISONS:
            return Value(exact_integers.compare(backend, action, *sides), BOOL)
        if action == "clip":
            action, sides = "minimum", [exact_integers.compute(backend, "maximum", *sides[:2]), sides[2]]
        found = self.undefined(action, *sides) if len(sides) == 2 else []
        faults = tuple(InvalidElements(mask, typed.step, cause) for mask, cause in found if bool(mask.any()))
        for fault in faults:
            sides[1] = exact_integers.choose(
                backend, fault.mask, exact_integers.constant(backend, 1), sides[1]
            ).tightened()
        if action in SHIFTS:
            sides[1] = exact_integers.compute(
                backend, "power", exact_integers.constant(backend, 2), sides[1].tightened()
            )
            action = "multiply" if action == "left_shift" else "floor_divide"
        return Value(exact_integers.compute(backend, action, *sides), typed.result, faults)

    def chained(self, typed: TypedStep, operands: Sequence[Value]) -> Value | None:
        """The step as one more link of a chain, if it can be."""
        action = typed.step.action
        if self.backend.is_device or typed.working != FLOAT64 or action not in deferred_arithmetic.ACTIONS:
            return None
        for left, right in (operands, operands[::-1])[: 2 if action in ("add", "multiply") else 1]:
            chain = left.data if isinstance(left.data, Chain) else Chain.of(left.data)
            if chain is None or chain.block.shape != self.shape or isinstance(right.data, Chain):
                continue
            if longer := chain.then(
                action, self.cast(right, FLOAT64) if isinstance(right.data, Exact) else right.data
            ):
                self.lent += [] if chain.links else [chain.block]
                return Value(longer, FLOAT64, _merged([*left.faults, *right.faults]))
        return None

    def apply(self, typed: TypedStep, operands: Sequence[Value]) -> Value:
        if typed.reducer is not None:
            return self.reduced(typed, typed.reducer, operands[0])
        if typed.step.action == "constant":
            return self.constant(typed)
        if typed.step.action == "where":
            return self.where(typed, operands)
        if typed.step.action == "cast":
            value = self.converted(typed, operands[0])
        else:
            value = (self.on_integers if typed.working.kind == "i" else self.on_floats)(typed, operands)
        return value._replace(faults=_merged([fault for each in (*operands, value) for fault in each.faults]))


class Evaluate(NamedTuple):
    expression: Expression
    program: Sequence[TypedStep]
    # The steps that come as blocks, in their order, each with the shape that it had before it was broadcast.
    given: Mapping[int, Shape]
    dtype: DType
    # Whether values that do not fit are clamped. None if the result is only the operand of a later step.
    saturates_result: bool | None
    saturates_casts: bool

    def __call__(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        # Leaving `errstate` restores the size of the buffers.
        with np.errstate():
            if region and len(region[-1]) >= _LONG_ROW:
                # To broadcast along rows shorter than its buffer, NumPy copies them, at thrice the cost.
                np.setbufsize(_LONG_ROW)
            return self._run(backend, region, blocks)

    def _run(self, backend: Backend, region: Region, blocks: Sequence[Array]) -> Array:
        evaluator = _Evaluator(self.expression, backend, region, self.saturates_casts)
        # What is repeated along an axis is computed on only once.
        given = {
            number: block[
                (..., *(slice(1 if n == 1 else None) for n in (1,) * (block.ndim - len(shape)) + shape))
            ]
            for (number, shape), block in zip(self.given.items(), blocks, strict=False)
        }
        values: dict[int, Value] = {}
        for typed in self.program:
            if typed.number in given:
                values[typed.number] = evaluator.of_block(typed, given[typed.number])
            elif chained := evaluator.chained(typed, [values[each] for each in typed.step.operands]):
                values[typed.number] = chained
            else:
                values |= {each: _settled(values[each]) for each in {*typed.step.operands}}
                values[typed.number] = evaluator.apply(typed, [values[each] for each in typed.step.operands])
            for number in typed.frees:
                del values[number]
        return evaluator.finished(values[self.program[-1].number], self.dtype, self.saturates_result)
