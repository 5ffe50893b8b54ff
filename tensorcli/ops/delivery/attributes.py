"""Which attributes of an input still hold for what is computed from it."""

from typing import Any

import numpy as np

from tensorcli.core.axes import without_scale_attrs
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, is_inexact, is_number, native
from tensorcli.core.facts import PACKING_ATTRS, Packing
from tensorcli.core.notes import note
from tensorcli.core.sink import TensorSpec
from tensorcli.ops.compare.attributes import same_attribute
from tensorcli.ops.datasets.decoding import is_unsigned
from tensorcli.ops.datasets.structure import BOUNDS_ATTRS
from tensorcli.ops.datasets.times import TimeUnits
from tensorcli.ops.delivery import Meaning
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.write.attributes import AXIS_NAMES, MARKS, with_attrs

# The least that a result must mean for each attribute to hold. Any other attribute always does.
_NEEDS = {
    "units": Meaning.UNITS,
    **dict.fromkeys(("standard_name", "calendar", *BOUNDS_ATTRS, *PACKING_ATTRS), Meaning.QUANTITY),
    **dict.fromkeys(("flag_values", "flag_masks", "flag_meanings", "dtype"), Meaning.VALUES),
    "actual_range": len(Meaning),
}
_IN_STORED_TYPE = (*MARKS, "valid_range", "valid_min", "valid_max")


def _in_result_type(stated: Any, source: Input, dtype: DType) -> HostArray | None:
    values = np.asarray(stated)
    if not is_number(values.dtype) or not source.is_as_stored or source.encoding:
        return None
    stored = values.astype(source.buffer.dtype)
    is_held = is_inexact(stored.dtype) or np.array_equal(stored, values)
    converted = stored.astype(dtype)
    return converted if is_held and (is_inexact(dtype) or np.array_equal(converted, stored)) else None


def result_spec(spec: TensorSpec, source: Input, meaning: Meaning) -> TensorSpec:
    """With those attributes of the input that still hold, and stored as the input is."""
    assert spec.dtype is not None
    attrs, dtype = without_scale_attrs(source.attrs()), native(spec.dtype)
    is_misread = is_unsigned(Packing.from_attrs(attrs), source.buffer.dtype)
    # An amount means nothing on a scale whose zero is arbitrary, nor in units that have yet to be scaled.
    is_relative = TimeUnits.of(attrs) is not None or not {"scale_factor", "add_offset"}.isdisjoint(attrs)
    if is_misread or (meaning == Meaning.UNITS and is_relative):
        meaning = Meaning.NONE
    changes: dict[str, Any] = {key: None for key in attrs if _NEEDS.get(key, 0) > meaning}
    if dtype != source.buffer.dtype:
        stated = (key for key in _IN_STORED_TYPE if key in attrs and key not in changes)
        changes |= {key: _in_result_type(attrs[key], source, dtype) for key in stated}
    # A mark of NaN says no more than having none.
    lost = [key for key, new in changes.items() if new is None and not same_attribute(attrs[key], np.nan)]
    if lost:
        note(f"these attributes may not hold for the result, and are left out: {', '.join(lost)}")
    known = source.stored_names
    axes = tuple(
        known.index(name) if name and name in known else None for name in spec.facts.axis_names or ()
    )
    spec = spec._replace(origin=source.node, axes=axes or spec.axes, is_variable=True)
    return with_attrs(spec, {key: attrs[key] for key in attrs if key != AXIS_NAMES}, changes)
