"""Attributes as a store's JSON has them, and xarray's ways to keep `_FillValue` there."""

import base64
import math
import re
import struct
from typing import Any

import numpy as np

from tensorcli.core.dtypes import DType, is_extension_float
from tensorcli.core.nodes import Attrs
from tensorcli.core.notes import note
from tensorcli.formats.members import is_unicode
from tensorcli.formats.zarr.metadata import Document

FILL = "_FillValue"
# Version 2 has no place for the names of axes, so xarray keeps them in this attribute.
AXIS_NAMES = "_ARRAY_DIMENSIONS"
# JSON has no such numbers, so Zarr spells them as text.
_WORDS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_NUMBER_ATTRS = (FILL, "missing_value", "valid_range", "valid_min", "valid_max", "actual_range")


def _spelt_number(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_spelt_number, value))
    return float(value) if isinstance(value, str) and value in _WORDS.values() else value


def _stored_fill(stated: Any, dtype: DType) -> Any:
    """The value in the array's own type, or as it is stated if it is no such value."""
    value = stated
    if isinstance(value, str) and re.fullmatch("[A-Za-z0-9+/]{11}=", value):
        [value] = struct.unpack("<d", base64.b64decode(value))
    if isinstance(value, int | float) and dtype.kind == "f":
        return dtype.type(value)
    is_held = (
        type(value) is int and dtype.kind in "iu" and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    )
    return dtype.type(value) if is_held else stated


def meant_attrs(attrs: Attrs, document: Document, dtype: DType | None) -> Attrs:
    """What an array's attributes stand for."""
    meant = dict(attrs)
    if document.get("zarr_format") == 2 and isinstance(meant.get(AXIS_NAMES), list):
        del meant[AXIS_NAMES]
        # Only in xarray's stores does the value of unwritten chunks mark what is missing.
        if document.get("fill_value") is not None and dtype is not None and dtype.kind in "iuf":
            meant[FILL] = document["fill_value"]
    meant |= {key: _spelt_number(meant[key]) for key in _NUMBER_ATTRS if key in meant}
    if FILL in meant and dtype is not None:
        meant[FILL] = _stored_fill(meant[FILL], dtype)
    return meant


def json_value(value: Any) -> Any:
    """An attribute as JSON has it; a ValueError if it has no such thing."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(np.float64).tolist() if is_extension_float(value.dtype) else value.tolist()
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float) and not math.isfinite(value):
        note("JSON has no NaN or infinity, so attributes hold those as text")
        return _WORDS[str(value)]
    if isinstance(value, int | float | None) or (isinstance(value, str) and is_unicode(value)):
        return value
    raise ValueError(value)


def json_attrs(attrs: Attrs) -> Document:
    held = {}
    for key, value in attrs.items():
        try:
            held[json_value(key)] = json_value(value)
        except ValueError:
            continue
    return held


def _one_number(stated: Any) -> Any:
    is_number = isinstance(stated, int | float | np.generic | np.ndarray)
    return np.ravel(stated)[0].item() if is_number and np.size(stated) == 1 else None


def xarray_attrs(attrs: Attrs, dtype: DType) -> Attrs:
    """A variable's attributes as xarray needs them. It refuses a whole store for one odd `_FillValue`."""
    kept, fill, missing = dict(attrs), _one_number(attrs.get(FILL)), _one_number(attrs.get("missing_value"))
    if isinstance(fill, int | float) and dtype.kind == "f":
        kept[FILL] = base64.b64encode(struct.pack("<d", fill)).decode()
    elif isinstance(fill, int | float) and dtype.kind in "iub" and math.isfinite(fill):
        kept[FILL] = int(fill)
    elif FILL in kept and dtype.kind != "c":
        del kept[FILL]
        note(f"xarray reads a {FILL} in Zarr only for numbers, so that of other tensors is left out")
    if missing != missing:
        # It says nothing that the values do not, and as text it would hide `_FillValue` from xarray.
        del kept["missing_value"]
    return kept
