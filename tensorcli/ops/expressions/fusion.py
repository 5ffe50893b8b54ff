"""Many steps of an expression as one tensor, which takes each block through them all.

Steps that work element by element always go together. So does a reduction whose result goes back into the
values that it came from, as in a softmax, if whole rows fit a block. The values are then read only once.
"""

import math
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.blocks import LARGE_BLOCK, Grain, plan_grid, suits
from tensorcli.core.dtypes import DType, is_float
from tensorcli.core.regions import Region, Shape, size_of, to_slice, with_axis
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Kernel, Mapped, View, broadcast, shared_grain
from tensorcli.kernels.encoding import KeepsMissing
from tensorcli.kernels.evaluation import SHARING_ACTIONS, Evaluate, TypedStep
from tensorcli.kernels.expression import Expression
from tensorcli.kernels.promotion import type_steps
from tensorcli.kernels.reducers import AxisReducer


class _Evaluated(Mapped):
    def __init__(self, evaluate: Evaluate, bases: Sequence[Tensor], element_bytes: int) -> None:
        kernel: Kernel = evaluate
        if is_float(evaluate.dtype) and any(base.has_missing for base in bases):
            sources = tuple(base.dtype if base.has_missing else None for base in bases)
            # As in `where(x > 0, x, nan)`.
            masks = any(
                step.action == "constant" and step.value != step.value for step in evaluate.expression.steps
            )
            kernel = KeepsMissing(kernel, sources, evaluate.dtype, masks)
        super().__init__(kernel, bases, evaluate.dtype)
        self.evaluate, self.element_bytes = evaluate, max(self.element_bytes, element_bytes)

    def cast_at_once(self, dtype: DType, saturate: bool) -> Tensor:
        """Compute directly in another type.

        An exact integer too large for 64 bits can then become a float.
        """
        evaluate = self.evaluate._replace(dtype=dtype, saturates_result=saturate)
        return _Evaluated(evaluate, self.bases, self.element_bytes)


def _in_whole_rows(grain: Grain, shape: Shape, axes: Set[int]) -> Grain:
    return grain._replace(
        chunks=tuple(shape[axis] if axis in axes else n for axis, n in enumerate(grain.chunks)),
        phase=tuple(0 if axis in axes else n for axis, n in enumerate(grain.phase)),
    )


class RowWise(View):
    """Steps that need whole rows along some axes.

    It reports those rows as its chunks, so blocks hold them.
    """

    def __init__(self, steps: _Evaluated, axes: Set[int], elements: int) -> None:
        super().__init__(
            steps.bases, steps.shape, steps.dtype, _in_whole_rows(steps.grain, steps.shape, axes)
        )
        self.evaluate, self.axes, self.elements = steps.evaluate, axes, elements
        self.computes, self.element_bytes = True, steps.element_bytes

    def cast_at_once(self, dtype: DType, saturate: bool) -> Tensor:
        steps = _Evaluated(self.evaluate, self.bases, self.element_bytes).cast_at_once(dtype, saturate)
        assert isinstance(steps, _Evaluated)
        return RowWise(steps, self.axes, self.elements)

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        rows = tuple(range(self.shape[at]) if at in self.axes else span for at, span in enumerate(region))
        spare = [axis for axis, span in enumerate(region) if axis not in self.axes and len(span) > 1]
        if spare and size_of(rows) > max(self.elements, size_of(region)):
            # A few values from each of many rows.
            span, middle = region[spare[0]], len(region[spare[0]]) // 2
            halves = (with_axis(region, spare[0], half) for half in (span[:middle], span[middle:]))
            return backend.xp.concatenate([self.read(half, backend) for half in halves], axis=spare[0])
        block = self.evaluate(backend, rows, *(base.read(rows, backend) for base in self.bases))
        if rows == region:
            return block
        return block[
            tuple(to_slice(span) if at in self.axes else slice(None) for at, span in enumerate(region))
        ].copy()


class Fusion(NamedTuple):
    """Steps, by their numbers, that can run on one block."""

    shape: Shape
    # The tensors that it reads, which broadcast to its shape.
    given: Mapping[int, Tensor]
    elementwise: Set[int] = frozenset()
    reducers: Mapping[int, AxisReducer] = {}

    @property
    def _axes(self) -> Set[int]:
        return {axis for reducer in self.reducers.values() for axis in reducer.reduced}

    def _bases(self) -> list[Tensor]:
        """With constants alone, there must still be something to take the shape from."""
        return [broadcast(each, self.shape) for each in self.given.values() or [InMemory(np.array(False))]]

    def _fits(self, elements: int) -> bool:
        """Whether blocks of whole rows are small enough, and suit the storage."""
        stored = shared_grain(self._bases())
        grain = _in_whole_rows(stored, self.shape, self._axes)
        chunk, own = (math.prod(map(min, each.chunks, self.shape)) for each in (grain, stored))
        if chunk > max(elements, min(own, LARGE_BLOCK * elements)):
            return False
        return suits(plan_grid(self.shape, grain, elements).block, self.shape, stored, elements)

    def absorbing(self, number: int, other: "Fusion", elements: int) -> "Fusion":
        """This fusion with one of its inputs computed in it too, by the steps of `other`, if that is
        possible.
        """
        given = {at: tensor for at, tensor in self.given.items() if at != number}
        ours, theirs = ({*each.elementwise, *each.reducers} for each in (self, other))
        agrees = (
            other.shape == self.shape
            and ours.isdisjoint(other.given)
            and theirs.isdisjoint(given)
            and all(given.get(at, tensor) is tensor for at, tensor in other.given.items())
        )
        given |= other.given
        # Telling a missing value from a NaN takes a step of its own before each reduction.
        if not agrees or any(tensor.has_missing for tensor in given.values()):
            return self
        both = Fusion(
            self.shape, given, {*self.elementwise, *other.elementwise}, {**self.reducers, **other.reducers}
        )
        return both if both._fits(elements) else self

    def tensor(
        self, expression: Expression, elements: int, integers: DType, *, saturate: bool, is_result: bool
    ) -> Tensor:
        """The values of the last step. `elements` is the usual size of a block."""
        numbers = sorted({*self.given, *self.elementwise, *self.reducers})
        blocks = {at: tensor.dtype for at, tensor in self.given.items()}
        blocks |= {at: reducer.dtype for at, reducer in self.reducers.items()}
        types, steps = type_steps(expression, numbers, blocks), expression.steps
        last_use = {each: at for at in numbers if at not in self.given for each in steps[at].operands}
        shared = {*blocks}
        for at in (at for at in self.elementwise if steps[at].action in SHARING_ACTIONS):
            shared.update((at, *steps[at].operands))
        program, held, most = [], 0, 0
        for at in numbers:
            frees = tuple({each for each in steps[at].operands if last_use.get(each) == at})
            overwrites = tuple(each for each in frees if each not in shared)
            working, result, *_ = types[at]
            program.append(
                TypedStep(at, steps[at], working, result, frees, overwrites, self.reducers.get(at))
            )
            held += max(8, types[at].bits // 8) - sum(max(8, types[each].bits // 8) for each in frees)
            most = max(most, held)
        action, dtype = program[-1].step.action, program[-1].result
        if action == "cast":
            dtype = program[-1].working
        elif dtype.kind in "iu":
            dtype = np.dtype(np.int64) if action == "negative" else integers
        shapes = {at: tensor.shape for at, tensor in self.given.items()}
        evaluate = Evaluate(expression, program, shapes, dtype, saturate if is_result else None, saturate)
        # Blocks leave room for a few temporaries of each element; more than that makes them smaller.
        fused = _Evaluated(
            evaluate, self._bases(), (most + sum(each.itemsize for each in blocks.values())) // 6
        )
        return RowWise(fused, self._axes, elements) if self.reducers else fused
