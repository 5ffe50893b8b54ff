"""The attributes of the CF conventions: those that give an encoding, and those that describe the values."""

import math
import re
from collections.abc import Set
from contextlib import suppress
from enum import IntEnum
from typing import Any

import numpy as np

from tensorcli.core.axes import as_text, without_scale_attrs
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT64, DType, dtype_name, is_float, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import LIMIT_ATTRS, MARK_ATTRS, NETCDF_FILLS, held_as
from tensorcli.core.nodes import Attrs
from tensorcli.kernels.encoding import Affine, Encoding, Mask, Real
from tensorcli.ops.variables.find_coordinates import BOUNDS_ATTRS


def _numbers(attrs: Attrs, key: str, count: int | None = None) -> HostArray:
    """An attribute's numbers; empty if it is not set. Some writers store numbers as text."""
    values = np.ravel(attrs.get(key, ()))
    if (text := as_text(attrs.get(key))) is not None:
        with suppress(ValueError):
            values = np.array(text.replace(",", " ").split(), FLOAT64)
    are_numbers = is_integer(values.dtype) or is_float(values.dtype)
    if key in attrs and count is not None and not (are_numbers and values.size == count):
        wanted = "one number" if count == 1 else "two numbers"
        raise TensorError(f"its {key} is {text or attrs[key]!r}, not {wanted}")
    return values if are_numbers else np.empty(0)


def _mark(value: Real, dtype: DType, unsigned: bool) -> Real | None:
    """A missing-value marker in the stored type, or None if no stored number can equal it."""
    if unsigned and float(value).is_integer() and np.iinfo(dtype).min <= value < 1 << 8 * dtype.itemsize:
        return int(value) % (1 << 8 * dtype.itemsize)
    held = held_as(value, dtype)
    return None if held is None else held.item()


def _limits(attrs: Attrs, dtype: DType, unsigned: bool, affine: Affine | None) -> list[Real | None]:
    """The valid range, in stored numbers.

    The file gives it in real values if it has the scale's or offset's type.
    """
    parts = [_numbers(attrs, key, 1) for key in ("valid_min", "valid_max")]
    parts = np.split(_numbers(attrs, "valid_range", 2), 2) if "valid_range" in attrs else parts
    real_types = {_numbers(attrs, key).dtype for key in ("scale_factor", "add_offset") if key in attrs}
    limits: list[Real | None] = [None, None]
    for at, part in enumerate(parts):
        if not part.size or (limit := part.item()) != limit:
            continue
        is_real = part.dtype in real_types or (is_float(part.dtype) and is_integer(dtype))
        if affine and isinstance(scale := affine.scale, float) and scale and is_real and part.dtype != dtype:
            # All three may have been rounded to float32, which must not put the last code outside.
            slack = 2.0**-22 * max(abs(limit), abs(affine.offset)) * (1 if at else -1)
            at, limit = at if scale > 0 else 1 - at, (limit + slack - affine.offset) / scale
        elif (held := _mark(limit, dtype, unsigned)) is not None:
            limit = held
        if is_integer(dtype) and math.isfinite(limit):
            limit = math.floor(limit) if at else math.ceil(limit)
        limits[at] = limit
    return limits


def _encoding(attrs: Attrs, dtype: DType, has_default_fill: bool) -> Encoding:
    word = as_text(attrs.get("_Unsigned")) or str(np.ravel(attrs.get("_Unsigned", ""))[:1].tolist()).strip(
        "[]"
    )
    unsigned = dtype.kind == "i" and word.lower() == "true"
    scale, offset = (_numbers(attrs, key, 1).tolist() for key in ("scale_factor", "add_offset"))
    affine: Affine | None = Affine(float(scale[0]) if scale else 1.0, 0, float(offset[0]) if offset else 0.0)
    affine = None if affine == Affine() else affine
    stated = [value for key in MARK_ATTRS for value in _numbers(attrs, key).tolist()]
    marks = [_mark(value, dtype, unsigned) for value in stated if value == value]
    low, high = _limits(attrs, dtype, unsigned, affine)
    # Integers that are plain counts stay integers, and bytes have too few values to spare one.
    is_real = is_float(dtype) or affine or marks or (low, high) != (None, None)
    if has_default_fill and is_real and "_FillValue" not in attrs and dtype.itemsize > 1 and not unsigned:
        fill = NETCDF_FILLS.get(dtype.name)
        if fill is not None and (low is None or low <= fill) and (high is None or fill <= high):
            marks.append(fill)
    marks_nan = is_float(dtype) and any(value != value for value in stated)
    mask = Mask(tuple(dict.fromkeys(mark for mark in marks if mark is not None)), marks_nan, low, high)
    return Encoding(unsigned, None if mask == Mask() else mask, affine, attrs)


def encoding_of(attrs: Attrs, dtype: DType, *, has_default_fill: bool) -> Encoding:
    """The encoding that these attributes, from `ENCODING_ATTRS`, give to integers or floats."""
    try:
        return _encoding(attrs, dtype, has_default_fill)
    except TensorError as error:
        return Encoding(attrs=attrs, fault=error.cause)


def restated(encoding: Encoding, dtype: DType) -> Encoding:
    """The encoding, with its attributes rewritten for the same stored numbers in another type."""
    attrs = dict(encoding.attrs)
    if encoding.mask and encoding.mask.marks and attrs.keys().isdisjoint(MARK_ATTRS):
        # The new type has a different default fill value, so state the old one.
        attrs["_FillValue"] = encoding.mask.marks[0]
    for key in attrs.keys() & {*MARK_ATTRS, "_Unsigned"}:
        attrs[key] = held_as(attrs[key], dtype)
        if attrs[key] is None:
            raise TensorError(f"its {key} would not hold for {dtype_name(dtype)}", "Add --decode.")
    if encoding.applies and encoding.mask:
        attrs = {key: value for key, value in attrs.items() if key not in LIMIT_ATTRS}
        limits = zip(("valid_min", "valid_max"), encoding.mask[2:], strict=True)
        attrs |= {key: held for key, limit in limits if (held := held_as(limit, dtype)) is not None}
    return encoding._replace(attrs=attrs)


def marking(mark: Real, dtype: DType) -> Encoding:
    """The encoding that stores missing values as this number."""
    return encoding_of({"_FillValue": np.array(mark, dtype)[()]}, dtype, has_default_fill=False)


def is_longitude(attrs: Attrs) -> bool:
    units, name = ((as_text(attrs.get(key)) or "").strip().lower() for key in ("units", "standard_name"))
    return bool(re.fullmatch(r"degrees?[_ ]?e(ast)?", units)) or (name == "longitude" and "rad" not in units)


def direction_of(name: str, attrs: Attrs) -> str | None:
    """Which way a coordinate of latitude or longitude counts, on a rotated grid too: north or east."""
    units, standard = ((as_text(attrs.get(key)) or "").strip().lower() for key in ("units", "standard_name"))
    if stated := re.fullmatch(r"degrees?[_ ]?(n|e)(orth|ast)?", units):
        return "north" if stated[1] == "n" else "east"
    named = re.fullmatch(r"(?:grid_)?(lat|lon)(itude|gitude)?", standard or name.lower())
    if not named or units not in ("", "degree", "degrees"):
        return None
    return "north" if named[1] == "lat" else "east"


class Preserves(IntEnum):
    """What a result keeps of its input's meaning. This decides which attributes still hold for it."""

    NONE = 0
    # The same units, as for a sum or a standard deviation.
    UNITS = 1
    # The same quantity, between the input's least and greatest values, as for an average.
    QUANTITY = 2
    # Some of the input's own values.
    VALUES = 3


# What the result of each operation keeps, and the operation's name in CF's `cell_methods`.
RESULTS: dict[str, tuple[Preserves, str | None]] = {
    "min": (Preserves.VALUES, "minimum"),
    "max": (Preserves.VALUES, "maximum"),
    "mean": (Preserves.QUANTITY, "mean"),
    "median": (Preserves.QUANTITY, "median"),
    "quantile": (Preserves.QUANTITY, None),
    "sum": (Preserves.UNITS, "sum"),
    "std": (Preserves.UNITS, "standard_deviation"),
    "norm": (Preserves.UNITS, None),
    "absmax": (Preserves.UNITS, "maximum_absolute_value"),
    "var": (Preserves.NONE, "variance"),
}
# What a result must keep for each of these attributes to hold. Other attributes always hold.
_NEEDS = {
    "units": Preserves.UNITS,
    **dict.fromkeys(("standard_name", "calendar", "cell_methods", *BOUNDS_ATTRS), Preserves.QUANTITY),
    **dict.fromkeys(("flag_values", "flag_masks", "flag_meanings", "dtype"), Preserves.VALUES),
    "actual_range": len(Preserves),
}


def _cell_methods(stated: str, axes: Set[str], method: str) -> str:
    """The new `cell_methods`: the old entries for the other axes, then what was done along these."""
    kept = []
    for entry in re.finditer(r"((?:[\w.-]+:\s*)+)((?:\([^)]*\)|(?![\w.-]+:)[^\s(]+|\s)*)", stated):
        if names := [name for name in entry[1].replace(":", " ").split() if name not in axes]:
            kept.append(f"{': '.join(names)}: {entry[2].strip()}")
    return " ".join([*kept, f"{': '.join(sorted(axes))}: {method}"])


def attrs_that_hold(attrs: Attrs, preserves: Preserves, axes: Set[str], method: str | None) -> dict[str, Any]:
    """The input's attributes that still hold for a result.

    `method` is CF's word for the operation, if any.
    """
    kept = {
        key: value for key, value in without_scale_attrs(attrs).items() if _NEEDS.get(key, 0) <= preserves
    }
    if axes and (stated := as_text(attrs.get("cell_methods"))) is not None:
        kept.pop("cell_methods", None)
        kept |= {"cell_methods": _cell_methods(stated, axes, method)} if method else {}
    return kept
