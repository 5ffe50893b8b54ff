"""Attributes that speak of a tensor's values or axes, kept true when those change."""

from collections.abc import Sequence

import numpy as np

from tensorcli.core.axes import AxisNames
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import is_complex, is_number, native
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import Packing
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs
from tensorcli.core.notes import note
from tensorcli.core.regions import whole
from tensorcli.core.sink import TensorSpec
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.ops.datasets.decoding import is_unsigned
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.destination import Writing
from tensorcli.ops.write.outgoing import Outgoing

# The attributes whose value marks an element as missing.
MARKS = ("_FillValue", "missing_value")
# xarray's names for the axes of a Zarr array.
AXIS_NAMES = "_ARRAY_DIMENSIONS"


def _converted_mark(mark: HostArray, source: Input, spec: TensorSpec) -> HostArray | None:
    """What a stored value becomes in the output, or None if it has no counterpart there."""
    assert spec.dtype is not None
    stored = mark.reshape(-1).astype(source.source.dtype)
    try:
        result, _ = Conversion(spec.dtype).apply(source.interpreted(InMemory(stored)), Layout())
        assert isinstance(result, Tensor)
        converted: HostArray = result.read(whole(result.shape)).reshape(mark.shape)
    except TensorError:
        return None
    return converted if spec.facts.layout.quantization.affine == source.layout.quantization.affine else None


def _new_marks(attrs: Attrs, source: Input, spec: TensorSpec) -> Attrs:
    assert spec.dtype is not None
    stored, read, written = source.source.dtype, source.buffer.dtype, native(spec.dtype)
    if not is_number(stored) or is_complex(stored) or (source.is_as_stored and stored == written):
        return {}
    if is_unsigned(Packing.from_attrs(attrs), read) and read != written:
        raise TensorError(f"{source.address} has _Unsigned, which --dtype would make untrue", "Add --decode.")
    marks = {key: np.asarray(attrs[key]) for key in MARKS if key in attrs}
    new = {key: _converted_mark(mark, source, spec) for key, mark in marks.items() if is_number(mark.dtype)}
    if lost := [key for key, mark in new.items() if mark is None]:
        note(f"{' and '.join(lost)} does not fit the new type, and is left out; --decode reads it as NaN")
    return new


def _new_axis_names(attrs: Attrs, source: Input, spec: TensorSpec) -> Attrs:
    names, rank = attrs.get(AXIS_NAMES), source.buffer.ndim
    if not isinstance(names, list | np.ndarray) or len(names) != rank or spec.axes == tuple(range(rank)):
        return {}
    kept = [str(names[axis]) for axis in spec.axes if axis is not None]
    if len(kept) < len(spec.axes):
        note(f"{AXIS_NAMES} does not name the new axes, and is left out")
    return {AXIS_NAMES: kept if len(kept) == len(spec.axes) else None}


def with_axes(spec: TensorSpec, names: AxisNames, sources: Sequence[Input]) -> TensorSpec:
    """With these names for its axes, of which those that could grow in an input still can."""
    if not any(names):
        return spec
    growing = {source.stored_names[axis] for source in sources for axis in source.node.unlimited_axes}
    unlimited = tuple(axis for axis, name in enumerate(names) if name and name in growing)
    return spec._replace(facts=spec.facts._replace(axis_names=names, unlimited_axes=unlimited))


def with_attrs(spec: TensorSpec, attrs: Attrs, changes: Attrs) -> TensorSpec:
    """A change to None leaves an attribute out."""
    kept = {
        key: changes.get(key, value) for key, value in attrs.items() if changes.get(key, True) is not None
    }
    facts = spec.facts._replace(packing=Packing.from_attrs(kept))
    return spec._replace(facts=facts, attrs=kept, changed_attrs=frozenset(changes))


def carried_spec(
    name: str, outgoing: Outgoing, writing: Writing, source: Input, attrs: Attrs, *, keeps_labels: bool = True
) -> TensorSpec:
    """How to store a tensor that is made from `source`, with `attrs`, which are some or all of its own."""
    node = source.node
    spec = writing.spec(name, outgoing.tensor, outgoing.layout, node)
    spec = spec._replace(
        facts=spec.facts._replace(labels=node.labels if keeps_labels else ()),
        axes=outgoing.axes,
        verbatim=outgoing.verbatim and spec.dtype == node.dtype,
        is_variable=source.selected.match.kind != "tensor",
    )
    changes = {**_new_marks(attrs, source, spec), **_new_axis_names(attrs, source, spec)} if attrs else {}
    if "actual_range" in attrs and any(outgoing.names) and not source.picks_everything:
        note("actual_range may not hold for a part, and is left out")
        changes["actual_range"] = None
    return with_axes(with_attrs(spec, attrs, changes), outgoing.names, [source]).made_from(node)
