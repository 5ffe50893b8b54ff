"""Writing, copying and removing the attributes of one object."""

import json
from typing import Any

import numpy as np
from h5py import h5a, h5s, h5t

from tensorcli.core.backend import HostArray
from tensorcli.formats.hdf5.library import Id, to_bytes
from tensorcli.formats.hdf5.types.elements import describe, stored_type
from tensorcli.formats.hdf5.types.objects import Relink, to_library


def remove_attribute(item: Id, name: str) -> None:
    if h5a.exists(item, to_bytes(name)):
        h5a.delete(item, to_bytes(name))


def _create(item: Id, name: str, stored: Id, space: Id) -> Id:
    remove_attribute(item, name)
    return h5a.create(item, to_bytes(name), stored, space)


def copy_attribute(attribute: Id, item: Id, name: str, stored: Id) -> None:
    """Copy bit for bit, so that it needs no form in NumPy. It must hold no references."""
    space = attribute.get_space()
    made = _create(item, name, stored, space)
    if count := space.get_simple_extent_npoints():
        memory = attribute.get_type()
        # Variable-length values come as pointers, which h5py frees once it has written them.
        raw = np.zeros(count * memory.get_size(), np.uint8)
        attribute.read(raw, memory)
        made.write(raw, memory)


def write_array(item: Id, name: str, values: HostArray, stored: Id, relink: Relink) -> None:
    element = describe(stored)
    made = _create(item, name, stored, h5s.create_simple(values.shape[: values.ndim - len(element.axes)]))
    if values.size:
        made.write(to_library(values, element.dtype, relink), element.outgoing)


def _as_array(value: Any) -> HostArray | None:
    """A value as an array that HDF5 holds without loss, if there is one."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, bytes):
        return np.array(value)
    cells = np.array(value, object)
    kinds = set(map(type, cells.flat))
    if kinds == {str}:
        return None if any("\0" in text for text in cells.flat) else cells
    if kinds == {bool} or kinds <= {int, float, complex}:
        numbers = np.array(value)
        exact = all(
            new == old or old != old for new, old in zip(numbers.astype(object).flat, cells.flat, strict=True)
        )
        return numbers if exact and not numbers.dtype.hasobject else None
    return None


def write_value(item: Id, name: str, value: Any) -> bool:
    """Store a value of Python or NumPy; False if HDF5 has no type for it, so that it became JSON text."""
    if value is None:
        _create(item, name, h5t.NATIVE_FLOAT, h5s.create(h5s.NULL))
        return True
    values = _as_array(value)
    stored = None if values is None else stored_type(values.dtype)
    if values is None or stored is None:
        write_value(item, name, json.dumps(value, default=str))
        return False
    write_array(item, name, values, stored, lambda reference: None)
    return True
