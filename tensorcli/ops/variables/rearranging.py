"""`--transpose`, `--reshape` and `--to-padding`, for what is written or compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import Axis, axis_order
from tensorcli.core.backend import HostArray
from tensorcli.core.border import padded
from tensorcli.core.dtypes import is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import Geometry, Padding
from tensorcli.core.regions import Shape, complete_shape, normal_axes
from tensorcli.engines.base import Engine
from tensorcli.kernels.totals import Number, scalar_of
from tensorcli.ops.variables.variable import Variable


class Rearranging(NamedTuple):
    """The changes to a tensor's axes. They apply in the order of these fields."""

    transpose: Sequence[Axis] | None = None
    reshape: Shape | None = None
    padding: Padding | None = None
    # A stored value; by default the one that stands for zero.
    fill: Number | None = None

    @property
    def is_asked(self) -> bool:
        return self != Rearranging()

    def fitted(self, variable: Variable) -> "Rearranging":
        """Resolve every axis number and length for this variable, or raise an error if they do not fit it."""
        shape, size, order, lengths = variable.shape, variable.stored.size, None, None
        if self.transpose is not None:
            order = axis_order(
                self.transpose, variable.dims, must_exist=not variable.origin.selected.is_one_of_many
            )
            if len(order) != len(shape):
                cause = f"--transpose has {len(order)} axes, and the shape {shape} has {len(shape)}"
                raise TensorError(cause, "Give every axis once.")
            order = normal_axes(order, len(shape))
        if self.reshape is not None and (lengths := complete_shape(self.reshape, size)) is None:
            cause = f"the {size} elements of {shape} do not make the shape {self.reshape}"
            raise TensorError(cause, "One -1 in it is worked out.")
        return self._replace(transpose=order, reshape=lengths)

    def _fill_value(self, variable: Variable) -> HostArray:
        dtype, affine = variable.stored.dtype, variable.encoding.affine
        if not is_number(dtype):
            if self.fill is not None:
                raise TensorError("--fill needs a tensor of numbers")
            return np.zeros((), dtype)
        zero = (
            round(-affine.offset / affine.scale)
            if affine and affine.offset and isinstance(affine.scale, float)
            else 0
        )
        fill = variable.encoding.quantization.zero_point or zero if self.fill is None else self.fill
        value: HostArray = (
            np.zeros((), dtype) if self.fill is None and not fill else scalar_of(fill, dtype, "--fill")
        )
        return value.reshape(())

    def _padded(self, variable: Variable, padding: Padding) -> Variable:
        roomy, geometry = tuple(length + sum(padding) for length in variable.shape), variable.geometry
        added = Geometry(padding).fitted(roomy[: geometry.spatial_rank(roomy)]).padding
        margins = geometry._replace(padding=added).margins(variable.shape)
        stored = padded(variable.stored, margins, self._fill_value(variable))
        if added is not None:
            top, right, bottom, left = (
                a + b for a, b in zip(added, geometry.padding or (0,) * 4, strict=True)
            )
            geometry = geometry._replace(padding=(top, right, bottom, left))
        grown = {dim for dim, sides in zip(variable.dims, margins, strict=True) if any(sides)}
        return variable.replace(stored=stored, geometry=geometry, coordinates=variable.coordinates_off(grown))

    def apply(self, engine: Engine, variable: Variable) -> Variable:
        # A bias or a coordinate has no axes to reorder, and must not stop a whole file from being transposed.
        is_exempt = len(variable.shape) < 2 and variable.origin.selected.is_one_of_many
        how = self._replace(transpose=None) if is_exempt else self
        order, shape, padding, _ = how.fitted(variable)
        if order is not None:
            variable = variable.arranged(list(map(int, order)))
        if shape is not None:
            variable = variable.reshaped(engine, shape)
        return variable if padding is None else self._padded(variable, padding)
