"""Two inputs made ready to compare: in the types that count, and with their axes lined up."""

import math
from typing import NamedTuple

from tensorcli.core.axes import Axis, axis_order
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.regions import Index, Shape, c_strides, complete_shape, normal_axes, unravel
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Transposed
from tensorcli.engines.base import Engine
from tensorcli.kernels.closeness import Tolerance
from tensorcli.ops.execute.staging import flattened
from tensorcli.ops.select.inputs import Input


class Lining(NamedTuple):
    """What is done to the axes of one side, in this order."""

    transpose: tuple[Axis, ...] | None = None
    reshape: Shape | None = None

    @property
    def is_asked(self) -> bool:
        return self != Lining()


class DiffOptions(NamedTuple):
    tolerance: Tolerance = Tolerance()
    any_dtype: bool = False
    attrs: bool = False
    # Whether every figure is wanted of tensors that pass, which takes longer.
    measure: bool = False
    # Whether the report is to have a row for every tensor.
    table: bool = False
    # For ACTUAL and for EXPECTED.
    linings: tuple[Lining, Lining] = (Lining(), Lining())
    squeeze: bool = False
    common: bool = False
    hints: bool = True
    # Whether to follow EXPECTED's order where only it records one.
    reorders: bool = True


class Side(NamedTuple):
    source: Input
    # As they are compared.
    values: Tensor
    # What was done to get there, with no negative axis or length.
    lining: Lining = Lining()

    def source_index(self, index: Index) -> Index:
        """Where a compared value lies before lining up."""
        shape = self.source.pick(self.source.buffer).shape
        order = None if self.lining.transpose is None else tuple(map(int, self.lining.transpose))
        if self.lining.reshape is not None:
            position = sum(at * step for at, step in zip(index, c_strides(self.values.shape), strict=True))
            index = unravel(position, shape if order is None else [shape[axis] for axis in order])
        return index if order is None else tuple(index[order.index(axis)] for axis in range(len(shape)))


class Pair(NamedTuple):
    actual: Side
    expected: Side
    options: DiffOptions
    # The distance between neighbouring values of ACTUAL, if it is quantized.
    step: float | None

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.actual, self.expected

    @property
    def types_differ(self) -> bool:
        """Text states no type, so it cannot have the wrong one."""
        first, second = (side.source for side in self.sides)
        is_stated = not (first.node.has_guessed_type or second.node.has_guessed_type)
        return is_stated and first.type_name != second.type_name


def _misfit(lining: Lining, shape: Shape) -> TensorError | None:
    if lining.transpose is not None and len(lining.transpose) != len(shape):
        cause = f"--transpose has {len(lining.transpose)} axes, and the shape {shape} has {len(shape)}"
        return TensorError(cause, "Give every axis once.")
    if lining.reshape is not None and complete_shape(lining.reshape, math.prod(shape)) is None:
        cause = f"the {math.prod(shape)} elements of {shape} do not make the shape {lining.reshape}"
        return TensorError(cause, "One -1 in it is worked out.")
    return None


def lined_up(engine: Engine, source: Input, values: Tensor, lining: Lining) -> Side:
    order = None
    if lining.transpose is not None:
        with concerning(source.address):
            order = axis_order(lining.transpose, source.axis_names, must_exist=not source.is_one_of_many)
    if (error := _misfit(lining._replace(transpose=order), values.shape)) is not None:
        if not source.is_one_of_many:
            raise error.about(source.address)
        note("--transpose and --reshape leave the tensors that they do not fit as they are")
        return Side(source, values)
    shape = lining.reshape
    if order is not None:
        values = Transposed(values, order := normal_axes(order, values.ndim))
    if shape is not None:
        values = flattened(engine, values, shape := complete_shape(shape, values.size))
    return Side(source, values, Lining(order, shape))


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def paired(engine: Engine, actual: Input, expected: Input, options: DiffOptions) -> Pair:
    tolerance = options.tolerance
    if actual.is_scaled and tolerance.ulp is not None:
        raise TensorError(
            f"{actual.address} has scales that are a tensor, so --ulp has no one step to count",
            "Use --atol or --max-rel-l2, or compare the stored values with --stored.",
        )
    is_exact = not (tolerance.rtol or tolerance.atol or tolerance.judges_whole)
    as_stored = is_exact and actual.is_finer_than_float and actual.encoding == expected.encoding
    left, right = (
        lined_up(engine, source, source.stored() if as_stored else source.values(), lining)
        for source, lining in zip((actual, expected), options.linings, strict=True)
    )
    shape = right.values.shape
    if options.squeeze and left.values.shape != shape and squeezed(left.values.shape) == squeezed(shape):
        left = Side(actual, flattened(engine, left.values, shape), left.lining._replace(reshape=shape))
    return Pair(left, right, options, None if as_stored or actual.encoding is None else actual.encoding[0])
