"""What is known of a tensor apart from its values, in the same terms for every format."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorcli.core.axes import AxisNames
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, is_float, is_integer
from tensorcli.core.layout import Layout
from tensorcli.core.regions import Shape

# The attributes that give the marker for missing values, and those that give the valid range.
MARK_ATTRS = ("_FillValue", "missing_value")
LIMIT_ATTRS = ("valid_range", "valid_min", "valid_max")
# All the CF attributes that say what stored numbers mean.
ENCODING_ATTRS = frozenset({*MARK_ATTRS, *LIMIT_ATTRS, "scale_factor", "add_offset", "_Unsigned"})
# What netCDF reads where nothing was written, in a variable with no `_FillValue`.
NETCDF_FILLS: Mapping[str, int | float] = {
    "int8": -127,
    "uint8": 255,
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}


def held_as(stated: Any, dtype: DType) -> HostArray | None:
    """An attribute's numbers converted to a real type, or None if they do not fit. Floats may be rounded."""
    numbers = np.asarray(stated)
    if not (is_integer(numbers.dtype) or is_float(numbers.dtype)):
        return None
    with np.errstate(all="ignore"):
        held = numbers.astype(dtype)
    is_held = np.isfinite(held) == np.isfinite(numbers) if is_float(dtype) else held == numbers
    return held if np.all(is_held) else None


def fill_as(attrs: Mapping[str, Any], dtype: DType) -> HostArray | None:
    """`_FillValue` as a 0-d array, if it is one number that this type holds."""
    fill = held_as(attrs.get("_FillValue"), dtype)
    return fill.reshape(()) if fill is not None and fill.size == 1 else None


class Role(NamedTuple):
    """Marks a tensor whose values only make sense together with other tensors. It goes in `labels`."""

    # A categorical's codes or its categories, or one of the arrays of a sparse matrix.
    kind: Literal["codes", "categories", "sparse"]
    # Two roles have equal keys only if equal values mean the same in both tensors.
    key: str = ""


def role_among(labels: Sequence[object]) -> str | None:
    return next((label.kind for label in labels if isinstance(label, Role)), None)


def label_conflict(first: Sequence[object], second: Sequence[object]) -> str | None:
    """Why equal numbers mean different things in two tensors, if they do. Having no labels is no conflict."""
    if not first or not second or first == second:
        return None
    roles = {role_among(first), role_among(second)}
    if "codes" in roles:
        return "the codes stand for different categories"
    if "sparse" in roles:
        return "the sparse matrices are laid out differently"
    return "the enums name their values differently"


class Facts(NamedTuple):
    """A tensor's metadata. Readers translate their format into this, and writers translate it back."""

    # None where it cannot be told, or NumPy has no form for it. The dtype has the file's byte order.
    shape: Shape | None
    dtype: DType | None
    layout: Layout = Layout()
    # One for each axis, or None if no axis has a name.
    axis_names: AxisNames | None = None
    # The names that the type gives to values, as an enum does, and its `Role`. They are only compared.
    labels: tuple[object, ...] = ()
    # The axes that the file lets grow, such as netCDF's record dimension.
    unlimited_axes: tuple[int, ...] = ()
