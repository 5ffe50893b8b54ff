"""netCDF's conventions for packed and missing values, which `--decode` applies."""

from typing import Any

import numpy as np

from tensorcli.core.dtypes import FLOAT64, DType, bits_dtype, is_float, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Attrs
from tensorcli.kernels.convert import Unpack

PACKING_ATTRS = frozenset({"_FillValue", "_Unsigned", "scale_factor", "add_offset"})
# These are in stored units, so decoding outdates them too.
OUTDATED_BY_DECODING = PACKING_ATTRS | {"valid_range", "valid_min", "valid_max"}


def _number(attrs: Attrs, key: str) -> Any:
    if key not in attrs:
        return None
    value = np.asarray(attrs[key])
    if value.size != 1 or not (is_integer(value.dtype) or is_float(value.dtype)):
        raise TensorError(f"its {key} is {attrs[key]!r}, not one number", "Leave out --decode.")
    return value.reshape(-1)[0].item()


def _is_true(value: Any) -> bool:
    word = np.asarray(value).reshape(-1)[:1].tolist()
    return word in (["true"], [b"true"], ["True"], [b"True"], ["TRUE"], [b"TRUE"], [True])


def unpacking(attrs: Attrs, dtype: DType) -> Unpack | None:
    """The kernel that decodes a tensor with these attributes, or None if that changes nothing."""
    if not attrs or not (is_integer(dtype) or is_float(dtype)):
        return None
    unsigned = dtype.kind == "i" and _is_true(attrs.get("_Unsigned", False))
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
