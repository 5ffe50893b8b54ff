"""netCDF's conventions for packed and missing values, which `--decode` applies."""

import binascii
import re
from typing import Any

import numpy as np

from tensorcli.core.dtypes import FLOAT64, DType, bits_dtype, is_float, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Attrs
from tensorcli.kernels.convert import Unpack

PACKING_ATTRS = frozenset({"_FillValue", "_Unsigned", "scale_factor", "add_offset"})
# These are in stored units, so decoding outdates them too.
OUTDATED_BY_DECODING = PACKING_ATTRS | {"valid_range", "valid_min", "valid_max"}
_TRUE = (["true"], [b"true"], ["True"], [b"True"], ["TRUE"], [b"TRUE"], [True])


def _number(attrs: Attrs, key: str) -> Any:
    if key not in attrs:
        return None
    value = np.asarray(attrs[key])
    if isinstance(attrs[key], str) and re.fullmatch("[A-Za-z0-9+/]{11}=", attrs[key]):
        # How xarray writes a float's fill value in Zarr's JSON.
        value = np.frombuffer(binascii.a2b_base64(attrs[key]), "<f8")
    if value.size != 1 or not (is_integer(value.dtype) or is_float(value.dtype)):
        raise TensorError(f"its {key} is {attrs[key]!r}, not one number", "Leave out --decode.")
    return value.reshape(-1)[0].item()


def is_unsigned(attrs: Attrs, dtype: DType) -> bool:
    word = np.asarray(attrs.get("_Unsigned", False)).reshape(-1)[:1].tolist()
    return dtype.kind == "i" and word in _TRUE


def unpacking(attrs: Attrs, dtype: DType) -> Unpack | None:
    """The kernel that decodes a tensor with these attributes, or None if that changes nothing."""
    if not attrs or not (is_integer(dtype) or is_float(dtype)):
        return None
    unsigned = is_unsigned(attrs, dtype)
    fill, scale, offset = (_number(attrs, key) for key in ("_FillValue", "scale_factor", "add_offset"))
    if fill is not None and is_float(dtype):
        fill = float(np.array(fill).astype(dtype))
    elif unsigned and fill is not None and fill > np.iinfo(dtype).max:
        fill -= 1 << 8 * dtype.itemsize
    fill = None if fill != fill else fill
    if (fill, scale, offset) == (None, None, None):
        return Unpack(dtype, bits_dtype(dtype), True, None, None, None) if unsigned else None
    keeps_type = is_float(dtype) and (scale, offset) == (None, None)
    return Unpack(dtype, dtype if keeps_type else FLOAT64, unsigned, fill, scale, offset)
