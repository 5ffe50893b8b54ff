"""MATLAB 7.3's conventions on top of HDF5."""

import numpy as np

from tensorcli.core.dtypes import DType, native

SIGNATURE = b"MATLAB 7.3"
CLASS, EMPTY, DECODE = "MATLAB_class", "MATLAB_empty", "MATLAB_int_decode"

_NUMBERS: dict[str, DType] = {
    "double": np.dtype("f8"),
    "single": np.dtype("f4"),
    **{name: np.dtype(name) for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
}
_STORED_AS: dict[str, DType] = {**_NUMBERS, "logical": np.dtype("u1"), "char": np.dtype("u2")}


def dtype_of(matlab_class: object) -> DType:
    """The type of an empty array. One of cells or structs has none, and reads as MATLAB's default."""
    name = matlab_class.decode(errors="replace") if isinstance(matlab_class, bytes) else str(matlab_class)
    return _STORED_AS.get(name, _NUMBERS["double"])


def class_of(dtype: DType) -> str | None:
    if dtype.kind == "b":
        return "logical"
    part = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else native(dtype)
    return next((name for name, each in _NUMBERS.items() if each == part), None)
