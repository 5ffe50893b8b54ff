"""A tensor on its way to be written: the region taken, the conversion, and the rearranging."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import Axis, AxisNames, axis_order
from tensorcli.core.border import padded
from tensorcli.core.dtypes import DType, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import Geometry, Padding
from tensorcli.core.indexing import source_axes
from tensorcli.core.layout import Layout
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
    transpose: Sequence[Axis] | None = None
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
    # Whether it is all of the stored tensor, untouched.
    verbatim: bool = False
    # One for each axis. Unlike `axes`, a name holds for an axis that is reversed too.
    names: AxisNames = ()


def outgoing_buffer(source: Input, conversion: Conversion) -> Outgoing:
    """The input's whole buffer and its layout, converted."""
    source.prepare_to_read()
    axes = tuple(range(source.buffer.ndim))
    outgoing = Outgoing(source.buffer, source.layout, axes, source.is_as_stored, source.stored_names)
    return _converted(outgoing, source, conversion)


def outgoing_region(source: Input, conversion: Conversion) -> Outgoing:
    """The input's region and index, with what still holds of its layout, converted."""
    if not (source.is_cut or source.layout.geometry or source.region == "padding"):
        return outgoing_buffer(source, conversion)
    tensor, geometry, axes = source.stored(), source.layout.geometry, source_axes(source.selection)
    if geometry.crops and source.description.region is None:
        note("only the valid region is taken, without padding; --region chooses another")
    if source.is_cut or source.region == "valid":
        geometry = geometry.uncropped()
    elif source.region == "no-padding":
        geometry = geometry._replace(padding=None)
    if axes[-1:] != (source.buffer.ndim - 1,) or tensor.shape[-1] != geometry.channels:
        geometry = geometry._replace(channels=None)
    spans = [item for item in source.selection if not isinstance(item, int)]
    forwards = tuple(axis if span and span.step > 0 else None for axis, span in zip(axes, spans, strict=True))
    layout, verbatim = (
        Layout(geometry, source.layout.quantization),
        source.is_as_stored and source.picks_everything,
    )
    return _converted(Outgoing(tensor, layout, forwards, verbatim, source.axis_names), source, conversion)


def _converted(outgoing: Outgoing, source: Input, conversion: Conversion) -> Outgoing:
    tensor, layout = conversion.apply(outgoing.tensor, outgoing.layout, stored=source.description.stored)
    assert isinstance(tensor, Tensor)
    # Asking for the type that packed values read as is asking to unpack them.
    unpacks = conversion.dtype is not None and source.node.storage().encoding is not None
    verbatim = outgoing.verbatim and not (unpacks or conversion.changes(outgoing.tensor.dtype))
    return outgoing._replace(tensor=tensor, layout=layout, verbatim=verbatim)


def _fill_value(fill: Number | None, dtype: DType, layout: Layout) -> np.ndarray:
    if fill is None and (not layout.quantization or not is_number(dtype)):
        return np.zeros((), dtype)
    if not is_number(dtype):
        raise TensorError("--fill needs a tensor of numbers")
    value: np.ndarray = scalar_of(
        layout.quantization.zero_point or 0 if fill is None else fill, dtype, "--fill"
    )
    return value.reshape(())


def rearranged(
    engine: Engine, outgoing: Outgoing, how: Rearranging, *, is_one_of_many: bool = False
) -> Outgoing:
    tensor, layout, axes, verbatim, names = outgoing
    geometry = layout.geometry
    if how.transpose is not None:
        order = normal_axes(axis_order(how.transpose, names, must_exist=not is_one_of_many), tensor.ndim)
        if len(order) != tensor.ndim:
            raise TensorError(
                f"--transpose has {len(order)} axes, and the shape {tensor.shape} has {tensor.ndim}",
                "Give every axis once.",
            )
        channels = geometry.channels if order[-1:] == (tensor.ndim - 1,) else None
        tensor, axes = Transposed(tensor, order), tuple(axes[axis] for axis in order)
        names = tuple(names[axis] for axis in order)
        geometry = geometry.uncropped()._replace(channels=channels)
    if how.reshape is not None:
        shape = complete_shape(how.reshape, tensor.size)
        if shape is None:
            raise TensorError(
                f"the {tensor.size} elements of {tensor.shape} do not make the shape {how.reshape}",
                "One -1 in it is worked out.",
            )
        geometry = geometry.uncropped()._replace(
            channels=geometry.channels if shape[-1:] == tensor.shape[-1:] else None
        )
        tensor, axes, names = flattened(engine, tensor, shape), (None,) * len(shape), (None,) * len(shape)
    if how.padding is not None:
        roomy = tuple(length + sum(how.padding) for length in tensor.shape)
        added = Geometry(how.padding).fitted(roomy[: geometry.spatial_rank(roomy)]).padding
        margins = geometry._replace(padding=added).margins(tensor.shape)
        tensor = padded(tensor, margins, _fill_value(how.fill, tensor.dtype, layout))
        if added is not None:
            top, right, bottom, left = (
                a + b for a, b in zip(added, geometry.padding or (0,) * 4, strict=True)
            )
            geometry = geometry._replace(padding=(top, right, bottom, left))
    verbatim = verbatim and how.transpose is None and tensor.shape == outgoing.tensor.shape
    return Outgoing(tensor, Layout(geometry, layout.quantization), axes, verbatim, names)
