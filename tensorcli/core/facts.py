"""What is known of a tensor apart from its values, in the same terms for every format."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorcli.core.axes import AxisNames
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType
from tensorcli.core.layout import Layout
from tensorcli.core.regions import Shape

# The attribute that states each part of `Packing`.
_PACKING_KEYS = (
    "_FillValue",
    "missing_value",
    "valid_range",
    "valid_min",
    "valid_max",
    "scale_factor",
    "add_offset",
    "_Unsigned",
)
PACKING_ATTRS = frozenset(_PACKING_KEYS)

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


class Packing(NamedTuple):
    """netCDF's conventions for missing and packed values, as the file states them. `--decode` checks them."""

    fill_value: Any = None
    missing_value: Any = None
    valid_range: Any = None
    valid_min: Any = None
    valid_max: Any = None
    scale_factor: Any = None
    add_offset: Any = None
    unsigned: Any = None
    # Whether the type's value in `NETCDF_FILLS` stands in for a `fill_value` that is not stated.
    has_default_fill: bool = False

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any], *, has_default_fill: bool = False) -> "Packing":
        if not (attrs or has_default_fill):
            return NO_PACKING
        return cls._make([*map(attrs.get, _PACKING_KEYS), has_default_fill])

    def fill_as(self, dtype: DType) -> HostArray | None:
        """`fill_value` as a 0-d array of a type of real numbers, if it is one number that this holds."""
        stated = np.asarray(self.fill_value)
        if stated.size != 1 or stated.dtype.kind not in "iuf":
            return None
        with np.errstate(all="ignore"):
            fill = stated.reshape(()).astype(dtype)
        return fill if dtype.kind == "f" or fill.item() == stated.item() else None

    def to_attrs(self) -> dict[str, Any]:
        return {key: part for key, part in zip(_PACKING_KEYS, self, strict=False) if part is not None}


NO_PACKING = Packing()


class Role(NamedTuple):
    """Among a tensor's labels, it says that the values mean something only with those of other tensors."""

    # A categorical's codes or its categories, or one of the arrays of a sparse matrix.
    kind: Literal["codes", "categories", "sparse"]
    # Equal only where equal values mean the same.
    key: str = ""


def role_among(labels: Sequence[object]) -> str | None:
    return next((label.kind for label in labels if isinstance(label, Role)), None)


def label_conflict(first: Sequence[object], second: Sequence[object]) -> str | None:
    """Why equal numbers mean different things in two tensors. One with no labels suits any."""
    if not first or not second or first == second:
        return None
    roles = {role_among(first), role_among(second)}
    if "codes" in roles:
        return "the codes stand for different categories"
    if "sparse" in roles:
        return "the sparse matrices are laid out differently"
    return "the enums name their values differently"


class Facts(NamedTuple):
    """A reader translates its format into these, and a writer translates them back."""

    # None where it cannot be told, or NumPy has no form for it. The dtype has the file's byte order.
    shape: Shape | None
    dtype: DType | None
    layout: Layout = Layout()
    # One for each axis, or None if no axis has a name.
    axis_names: AxisNames | None = None
    packing: Packing = Packing()
    # The names that the type gives to values, as an enum does, and its `Role`. They are only compared.
    labels: tuple[object, ...] = ()
    # The axes that the file lets grow, such as netCDF's record dimension.
    unlimited_axes: tuple[int, ...] = ()
