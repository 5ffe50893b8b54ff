"""Converting strings, sequences and references between h5py's objects and tensorcli's."""

from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
from h5py import h5s

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, native
from tensorcli.core.nodes import Reference
from tensorcli.formats.hdf5.library import Id, to_bytes, to_text

# The file that holds an object, and its address there.
Identity = tuple[str, int]
# Gives the h5py reference that stands for one of ours in the file being written, or None for null.
Relink = Callable[[Reference], Any]


class StoredReference(Reference):
    """A reference that knows enough to be made again in another file."""

    def __init__(self, target: str, identity: Identity, space: Id | None) -> None:
        super().__init__(target, "" if space is None else _selection_text(space))
        self.identity = identity
        self.space: bytes | None = None if space is None else space.encode()


def _selection_text(space: Id) -> str:
    kind = space.get_select_type()
    if kind == h5s.SEL_POINTS:
        return "".join(str(point) for point in space.get_select_elem_pointlist().tolist())
    if kind == h5s.SEL_HYPERSLABS:
        return "".join(
            "[" + ", ".join(f"{low}:{high + 1}" for low, high in zip(*corners, strict=True)) + "]"
            for corners in space.get_select_hyper_blocklist().tolist()
        )
    return "[...]" if kind == h5s.SEL_ALL else "[]"


def _change_objects(array: HostArray, dtype: DType, change: Callable[[Any, DType], Any]) -> None:
    """Replace each object in a C-contiguous array, or a field of one; `dtype` says what they are."""
    if dtype.names is not None:
        for name in dtype.names:
            if dtype[name].hasobject:
                _change_objects(array[name], dtype[name].base, change)
    elif dtype.hasobject:
        changed = np.fromiter((change(value, dtype) for value in array.flat), object, array.size)
        array[...] = changed.reshape(array.shape)


def from_library(array: HostArray, dtype: DType, follow: Callable[[Any], Reference]) -> HostArray:
    """Values as h5py read them, in the machine's byte order and with tensorcli's objects."""

    def change(value: Any, kind: DType) -> Any:
        if h5py.check_string_dtype(kind):
            return to_text(value or b"")
        if h5py.check_ref_dtype(kind):
            return follow(value)
        base = h5py.check_vlen_dtype(kind)
        if value is None:
            value = np.empty(0, base)
        elif base.kind in "iufc" and value.dtype != base:
            # h5py labels big-endian items as the machine's without swapping them.
            value = value.view(base)
        return from_library(value, base.base, follow)

    _change_objects(array, dtype, change)
    return array.astype(native(dtype), copy=False)


def to_library(values: HostArray, dtype: DType, relink: Relink) -> HostArray:
    """Values as h5py writes them: C-contiguous, of `dtype`, and with its own objects."""

    def change(value: Any, kind: DType) -> Any:
        if h5py.check_string_dtype(kind):
            return to_bytes(value) if isinstance(value, str) else value
        if null := h5py.check_ref_dtype(kind):
            return relink(value) or null()
        return to_library(value, h5py.check_vlen_dtype(kind).base, relink)

    array = values.astype(dtype, order="C", copy=dtype.hasobject)
    _change_objects(array, dtype, change)
    return array.view(dtype)
