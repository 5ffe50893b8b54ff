"""netCDF's conventions for packed and missing values, which `--decode` applies."""

import binascii
import re
from typing import Any

import numpy as np

from tensorcli.core.dtypes import FLOAT64, DType, bits_dtype, is_float, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import PACKING_ATTRS, Packing
from tensorcli.kernels.convert import Unpack

# These are in stored units, so decoding outdates them too.
OUTDATED_BY_DECODING = PACKING_ATTRS | {"valid_range", "valid_min", "valid_max"}
_TRUE = (["true"], [b"true"], ["True"], [b"True"], ["TRUE"], [b"TRUE"], [True])


def _number(stated: Any, key: str) -> Any:
    if stated is None:
        return None
    value = np.asarray(stated)
    if isinstance(stated, str) and re.fullmatch("[A-Za-z0-9+/]{11}=", stated):
        # How xarray writes a float's fill value in Zarr's JSON.
        value = np.frombuffer(binascii.a2b_base64(stated), "<f8")
    if value.size != 1 or not (is_integer(value.dtype) or is_float(value.dtype)):
        raise TensorError(f"its {key} is {stated!r}, not one number", "Leave out --decode.")
    return value.reshape(-1)[0].item()


def is_unsigned(packing: Packing, dtype: DType) -> bool:
    word = np.asarray(packing.unsigned).reshape(-1)[:1].tolist()
    return dtype.kind == "i" and word in _TRUE


def unpacking(packing: Packing, dtype: DType) -> Unpack | None:
    """The kernel that decodes a tensor that is packed in this way, or None if that changes nothing."""
    if not (is_integer(dtype) or is_float(dtype)):
        return None
    unsigned = is_unsigned(packing, dtype)
    fill = _number(packing.missing_value, "_FillValue")
    scale, offset = _number(packing.scale_factor, "scale_factor"), _number(packing.add_offset, "add_offset")
    if fill is not None and is_float(dtype):
        fill = float(np.array(fill).astype(dtype))
    elif unsigned and fill is not None and fill > np.iinfo(dtype).max:
        fill -= 1 << 8 * dtype.itemsize
    fill = None if fill != fill else fill
    if (fill, scale, offset) == (None, None, None):
        return Unpack(dtype, bits_dtype(dtype), True, None, None, None) if unsigned else None
    keeps_type = is_float(dtype) and (scale, offset) == (None, None)
    return Unpack(dtype, dtype if keeps_type else FLOAT64, unsigned, fill, scale, offset)
