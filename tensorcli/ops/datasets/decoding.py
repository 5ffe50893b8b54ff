"""netCDF's conventions for packed and missing values, which `--decode` applies as netCDF4 does."""

from typing import Any

import numpy as np

from tensorcli.core.axes import as_text
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT64, DType, bits_dtype, dtype_name, is_float, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import NETCDF_FILLS, Packing
from tensorcli.core.notes import note
from tensorcli.kernels.convert import Unpack

Real = int | float


def _numbers(stated: Any) -> HostArray | None:
    values = np.ravel(stated)
    return values if is_integer(values.dtype) or is_float(values.dtype) else None


def _number(stated: Any, key: str) -> Any:
    if stated is None:
        return None
    if (values := _numbers(stated)) is None or values.size != 1:
        raise TensorError(
            f"its {key} is {as_text(stated) or stated!r}, not one number", "Leave out --decode."
        )
    return values[0].item()


def is_unsigned(packing: Packing, dtype: DType) -> bool:
    word = as_text(packing.unsigned) or str(np.ravel(packing.unsigned)[:1].tolist()).strip("[]")
    return dtype.kind == "i" and word.lower() == "true"


def _as_stored(value: Real, dtype: DType, unsigned: bool) -> Real | None:
    """The value as it is compared: floats are rounded to the type, and signed bits are read as unsigned."""
    if is_float(dtype):
        return float(np.array(value).astype(dtype))
    if not float(value).is_integer():
        return None
    least, span = int(np.iinfo(dtype).min), 1 << 8 * dtype.itemsize
    if not least <= int(value) < (span if unsigned else least + span):
        return None
    return int(value) % span if unsigned else int(value)


def _usable(packing: Packing, key: str, dtype: DType, count: int | None = None) -> list[Any]:
    """The numbers of an attribute, or none if the tensor's type lacks them. Limits may not be rounded."""
    if (stated := getattr(packing, key)) is None:
        return []
    values = _numbers(stated)
    given = [] if values is None else values.tolist()
    held = [_as_stored(value, dtype, is_unsigned(packing, dtype)) for value in given]
    is_rounded = count is not None and is_float(dtype) and held != given
    if values is None or None in held or is_rounded or count not in (None, len(held)):
        note(f"a {key} that does not suit {dtype_name(dtype)} values is not applied, as in netCDF4")
        return []
    return held


def _limits(packing: Packing, dtype: DType) -> list[Real | None]:
    return _usable(packing, "valid_range", dtype, 2) or [
        next(iter(_usable(packing, key, dtype, 1)), None) for key in ("valid_min", "valid_max")
    ]


def unpacking(packing: Packing, dtype: DType) -> Unpack | None:
    """The kernel that decodes a tensor that is packed in this way, or None if that changes nothing."""
    if not (is_integer(dtype) or is_float(dtype)):
        return None
    unsigned, fill = is_unsigned(packing, dtype), _number(packing.fill_value, "_FillValue")
    scale, offset = _number(packing.scale_factor, "scale_factor"), _number(packing.add_offset, "add_offset")
    low, high = _limits(packing, dtype)
    marks = _usable(packing, "missing_value", dtype)
    is_scaled = (scale, offset) != (None, None)
    has_fill = fill is not None and fill == fill
    if is_integer(dtype) and not (is_scaled or has_fill or marks or (low, high) != (None, None)):
        return Unpack(dtype, bits_dtype(dtype), True) if unsigned else None
    if has_fill:
        marks.append(_as_stored(fill, dtype, unsigned))
    elif fill is None and packing.has_default_fill and not unsigned:
        marks.append(NETCDF_FILLS.get(dtype.name))
    missing = tuple(dict.fromkeys(mark for mark in marks if mark is not None and mark == mark))
    if is_float(dtype) and not (is_scaled or missing or (low, high) != (None, None)):
        return None
    target = dtype if is_float(dtype) and not is_scaled else FLOAT64
    return Unpack(dtype, target, unsigned, missing, low, high, scale, offset)


def conventions_of(packing: Packing, dtype: DType, *, with_default_fill: bool) -> list[str]:
    """What `--decode` would apply, for the note that offers it."""
    stated = packing.to_attrs()
    # A mark of NaN is in force already.
    words = sorted(key for key, value in stated.items() if not np.any(np.ravel(value) != np.ravel(value)))
    has_default = packing.has_default_fill and "_FillValue" not in stated and (is_float(dtype) or bool(words))
    return words + ["netCDF's default fill value"] * (has_default and with_default_fill)
