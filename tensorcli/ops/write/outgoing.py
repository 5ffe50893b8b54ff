"""A tensor on its way to be written: the region taken, the conversion, and the rearranging."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.border import padded
from tensorcli.core.dtypes import DType, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import source_axes
from tensorcli.core.layout import Layout, Padding
from tensorcli.core.notes import note
from tensorcli.core.regions import Shape, complete_shape, normal_axes
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Transposed
from tensorcli.engines.base import Engine
from tensorcli.kernels.totals import Number, scalar_of
from tensorcli.ops.execute.staging import flattened
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.write.conversion import Conversion


class Rearranging(NamedTuple):
    transpose: Sequence[int] | None = None
    reshape: Shape | None = None
    padding: Padding | None = None
    # A stored value; by default the one that stands for zero.
    fill: Number | None = None

    @property
    def is_asked(self) -> bool:
        return self != Rearranging()


class Outgoing(NamedTuple):
    """A tensor on its way to be written."""

    tensor: Tensor
    layout: Layout
    # For each axis, the stored tensor's axis that it runs along.
    axes: tuple[int | None, ...]


def outgoing_region(source: Input, conversion: Conversion) -> Outgoing:
    """The input's region and index, with what still holds of its layout, converted."""
    tensor, layout, axes = source.stored(), source.layout, source_axes(source.selection)
    if source.layout.crops and source.reading.region is None:
        note("only the valid region is taken, without padding; --region chooses another")
    if source.index_text is not None or source.region == "valid":
        layout = layout.uncropped()
    elif source.region == "no-padding":
        layout = layout._replace(padding=None)
    if axes[-1:] != (source.buffer.ndim - 1,) or tensor.shape[-1] != layout.channels:
        layout = layout._replace(channels=None)
    spans = [item for item in source.selection if not isinstance(item, int)]
    forwards = tuple(axis if span and span.step > 0 else None for axis, span in zip(axes, spans, strict=True))
    return converted(Outgoing(tensor, layout, forwards), conversion)


def converted(outgoing: Outgoing, conversion: Conversion) -> Outgoing:
    tensor, layout = conversion.apply(outgoing.tensor, outgoing.layout)
    assert isinstance(tensor, Tensor)
    return Outgoing(tensor, layout, outgoing.axes)


def _fill_value(fill: Number | None, dtype: DType, layout: Layout) -> np.ndarray:
    if fill is None and (layout.encoding is None or not is_number(dtype)):
        return np.zeros((), dtype)
    if not is_number(dtype):
        raise TensorError("--fill needs a tensor of numbers")
    value: np.ndarray = scalar_of(layout.zero_point or 0 if fill is None else fill, dtype, "--fill")
    return value.reshape(())


def rearranged(engine: Engine, outgoing: Outgoing, how: Rearranging) -> Outgoing:
    tensor, layout, axes = outgoing
    if how.transpose is not None:
        order = normal_axes(how.transpose, tensor.ndim)
        if len(order) != tensor.ndim:
            raise TensorError(
                f"--transpose has {len(order)} axes, and the shape {tensor.shape} has {tensor.ndim}",
                "Give every axis once.",
            )
        channels = layout.channels if order[-1:] == (tensor.ndim - 1,) else None
        tensor, axes = Transposed(tensor, order), tuple(axes[axis] for axis in order)
        layout = layout.uncropped()._replace(channels=channels)
    if how.reshape is not None:
        shape = complete_shape(how.reshape, tensor.size)
        if shape is None:
            raise TensorError(
                f"the {tensor.size} elements of {tensor.shape} do not make the shape {how.reshape}",
                "One -1 in it is worked out.",
            )
        layout = layout.uncropped()._replace(
            channels=layout.channels if shape[-1:] == tensor.shape[-1:] else None
        )
        tensor, axes = flattened(engine, tensor, shape), (None,) * len(shape)
    if how.padding is not None:
        roomy = tuple(length + sum(how.padding) for length in tensor.shape)
        added = Layout(how.padding).fitted(roomy[: layout.spatial_rank(roomy)], tensor.dtype).padding
        margins = layout._replace(padding=added).margins(tensor.shape)
        tensor = padded(tensor, margins, _fill_value(how.fill, tensor.dtype, layout))
        if added is not None:
            top, right, bottom, left = (a + b for a, b in zip(added, layout.padding or (0,) * 4, strict=True))
            layout = layout._replace(padding=(top, right, bottom, left))
    return Outgoing(tensor, layout, axes)
