"""Values and attributes in the few types that netCDF has."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import dtype_name, is_float, is_number, native
from tensorcli.core.facts import NETCDF_FILLS, fill_as
from tensorcli.core.nodes import Reference, Unreadable
from tensorcli.core.notes import note
from tensorcli.core.regions import Region
from tensorcli.core.sink import ConvertingSlot, Encoder, GroupSpec, Slot, TensorSpec
from tensorcli.formats.hdf5.read.nodes import Hdf5Object
from tensorcli.formats.hdf5.write.metadata import note_names
from tensorcli.formats.hdf5.write.plan import hdf5_origin

Described = TypeVar("Described", TensorSpec, GroupSpec)


def _is_from_netcdf(spec: TensorSpec | GroupSpec) -> bool:
    return isinstance(spec.origin, Hdf5Object) and spec.origin.is_in_netcdf


def type_refusal(spec: TensorSpec) -> str | None:
    dtype, origin = spec.dtype, hdf5_origin(spec)
    if origin is not None and _is_from_netcdf(spec) and origin.dtype == dtype:
        return None
    if dtype is None or spec.shape is None:
        return "it has no shape or type that netCDF knows"
    metadata: Mapping[str, Any] = dtype.metadata or {}
    is_text = dtype.kind in "SUT" or (dtype.kind == "O" and metadata.get("vlen") in (str, bytes))
    if is_text or dtype.kind == "b" or dtype.name in NETCDF_FILLS:
        return None
    return f"netCDF has no {dtype_name(dtype)}" + ("; --dtype float32 converts it" if is_float(dtype) else "")


def in_netcdf_type(spec: TensorSpec) -> TensorSpec:
    """As xarray stores them: booleans as marked bytes, and fixed-width bytes as rows of characters."""
    facts, dtype, shape = spec.facts, spec.dtype, spec.shape
    if dtype is None or shape is None:
        return spec
    if dtype.kind == "b":
        facts, attrs = facts._replace(dtype=np.dtype(np.int8)), {**spec.attrs, "dtype": "bool"}
        return spec._replace(facts=facts, attrs=attrs, verbatim=False, changed_attrs=frozenset(attrs))
    if dtype.kind == "S" and (width := dtype.itemsize) > 1:
        names = (*(facts.axis_names or [None] * len(shape)), f"string{width}")
        facts = facts._replace(shape=(*shape, width), dtype=np.dtype("S1"), axis_names=names)
        chunks = spec.chunks and (*spec.chunks, -1)
        return spec._replace(facts=facts, chunks=chunks, axes=(*spec.axes, None), verbatim=False)
    origin = hdf5_origin(spec)
    if origin is not None and origin.element.labels and not _is_from_netcdf(spec):
        note("netCDF cannot read the enums of plain HDF5, so they are stored as their integers")
        return spec._replace(facts=facts._replace(labels=()), verbatim=False)
    return spec


def _as_characters(encoder: Encoder, width: int, region: Region, block: HostArray) -> Any:
    characters = np.ascontiguousarray(block).reshape(-1).view("S1").reshape(*block.shape, width)
    return encoder((*region, range(width)), characters)


def _as_bytes(encoder: Encoder, region: Region, block: HostArray) -> Any:
    return encoder(region, block.astype(np.int8))


def slot_for(given: TensorSpec, stored: TensorSpec, slot: Slot) -> Slot:
    """A slot that takes the values in the type that they had before `in_netcdf_type`."""
    if given.dtype is None or given.shape is None or stored.dtype == given.dtype:
        return slot
    if given.dtype.kind == "b":
        return ConvertingSlot(slot, slot.grain, partial(_as_bytes, slot.encoder))
    grain = slot.grain.pick(range(len(given.shape)))
    return ConvertingSlot(slot, grain, partial(_as_characters, slot.encoder, given.dtype.itemsize))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _attribute(value: Any) -> Any:
    """Text, or numbers on at most one axis. None for anything else."""
    if isinstance(value, str | bytes):
        return value
    cells = value if isinstance(value, np.ndarray) else np.array(value, object)
    if cells.ndim > 1 or value is None:
        return None
    if cells.size and all(isinstance(cell, str | bytes) for cell in cells.flat):
        return [
            cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells.flat
        ]
    if cells.dtype.hasobject and not all(isinstance(cell, int | float | np.generic) for cell in cells.flat):
        return None
    numbers = np.asarray(value)
    if numbers.dtype.kind == "b":
        return numbers.astype(np.int8)
    if numbers.dtype.name in NETCDF_FILLS:
        return numbers.astype(numbers.dtype.name)
    return numbers.astype(np.float64) if is_float(numbers.dtype) else None


def _fill_attribute(spec: TensorSpec) -> Any:
    """netCDF insists on one value of the variable's own type."""
    assert spec.dtype is not None
    if not is_number(spec.dtype):
        return spec.attrs["_FillValue"]
    fill = fill_as(spec.attrs, native(spec.dtype))
    if fill is None:
        note(f"the _FillValue of {spec.name} is no {dtype_name(spec.dtype)}, and is left out")
    return None if fill is None else fill.reshape(1)


def with_netcdf_attrs(spec: Described, *, text_as_characters: bool) -> Described:
    """`text_as_characters` stores text as every netCDF program reads it, where h5py then gives bytes."""
    attrs, changed, as_json = dict(spec.attrs), set(spec.changed_attrs), []
    for key in changed.intersection(attrs) if _is_from_netcdf(spec) else list(attrs):
        value = attrs[key]
        changed.add(key)
        if key == "_FillValue" and isinstance(spec, TensorSpec) and spec.dtype is not None:
            value = _fill_attribute(spec)
        elif isinstance(value, Reference | Unreadable):
            note_names("netCDF cannot hold these attributes, so they are left out", [key])
            value = None
        elif (value := _attribute(value)) is None:
            as_json.append(key)
            value = json.dumps(attrs[key], default=_plain)
        if value is None:
            del attrs[key]
        elif isinstance(value, str) and text_as_characters and key != "_FillValue":
            attrs[key] = np.bytes_(value.encode(errors="surrogateescape"))
        else:
            attrs[key] = value
    note_names("netCDF has no type for these attributes, so they are stored as JSON text", as_json)
    return spec._replace(attrs=attrs, changed_attrs=frozenset(changed))
