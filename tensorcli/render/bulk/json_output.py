"""Strict JSON: no NaN or Infinity, exact integers, and only ASCII."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorcli.core.dtypes import is_complex, is_float, is_opaque
from tensorcli.render.terminal import Terminal


def _from_numpy(value: Any) -> Any:
    dtype = value.dtype
    if value.ndim:
        return value.tolist() if dtype.kind in "biu" else list(value)
    if dtype.names is not None:
        return [value[field] for field in dtype.names]
    if is_opaque(dtype):
        return f"0x{value.tobytes().hex()}"
    if dtype.kind in "mM":
        return str(value)
    return float(value) if is_float(dtype) else complex(value) if is_complex(dtype) else value.item()


def jsonable(value: Any) -> Any:
    """`value` in the types that `json` writes as they are."""
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(_from_numpy(value))
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, complex):
        return [jsonable(value.real), jsonable(value.imag)]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(item) for key, item in value.items()}
    return str(value)


def to_json(value: Any) -> str:
    return json.dumps(jsonable(value), allow_nan=False)


def error_part(message: str | None) -> dict[str, Any]:
    """The keys that are added to the JSON when the command could not do all of its job."""
    return {"error": {"message": message}} if message else {}


def write_json(terminal: Terminal, value: Mapping[str, Any]) -> None:
    terminal.write(to_json({**value, "notes": list(terminal.notes)}) + "\n")
