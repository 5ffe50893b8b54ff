"""Making the dataset that a plan describes."""

import numpy as np
from h5py import h5d, h5p, h5s, h5t, h5z

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType
from tensorcli.core.facts import NETCDF_FILLS, fill_as
from tensorcli.core.regions import Shape
from tensorcli.core.sink import TensorSpec
from tensorcli.formats.hdf5.library import Id
from tensorcli.formats.hdf5.read.nodes import Hdf5Tensor
from tensorcli.formats.hdf5.read.virtual.mappings import stored_space
from tensorcli.formats.hdf5.types.filters import FLETCHER32, require_filters
from tensorcli.formats.hdf5.write.draft import track_attribute_order
from tensorcli.formats.hdf5.write.plan import StoragePlan, hdf5_origin, origin_axes


def without_array(stored: Id) -> Id:
    return without_array(stored.get_super()) if stored.get_class() == h5t.ARRAY else stored


def _max_shape(spec: TensorSpec, shape: Shape) -> Shape:
    """The maximum shape: an axis that was unlimited stays so."""
    unlimited = spec.facts.unlimited_axes
    shape = tuple(h5s.UNLIMITED if axis in unlimited else length for axis, length in enumerate(shape))
    if (origin := hdf5_origin(spec)) is None or origin.is_matlab_empty or spec.is_variable:
        return shape
    space = stored_space(item := origin.item(), item.get_create_plist())
    limits = dict(enumerate(space.get_simple_extent_dims(maxdims=True)))
    growing = {axis: limit for axis, limit in limits.items() if limit > space.shape[axis]}
    axes = zip(origin_axes(spec), shape, strict=False)
    return tuple(length if axis is None else max(length, growing.get(axis, 0)) for axis, length in axes)


def _carry_number(old: Id, origin_dtype: DType, creation: Id, dtype: DType) -> None:
    if origin_dtype.kind in "iuf" and dtype.kind in "iuf":
        value = np.zeros((), origin_dtype)
        old.get_fill_value(value)
        with np.errstate(all="ignore"):
            converted = value.astype(dtype)
        if converted.item() == value.item() or (dtype.kind == "f" and np.isnan(value)):
            creation.set_fill_value(converted)


def _with_fill_value(origin: Hdf5Tensor | None, plan: StoragePlan, dtype: DType) -> Id:
    """Creation properties with the origin's fill value, if the new type holds it."""
    creation = h5p.create(h5p.DATASET_CREATE)
    if origin is None or not origin.has_fill_value or origin.element.has_references:
        return creation
    old = origin.item().get_create_plist()
    if plan.keeps_type and plan.element_axes == origin.element.axes and origin.placement != "external":
        # Only the origin's own list can hold a fill value of any type.
        if origin.pipeline:
            old.remove_filter(h5z.FILTER_ALL)
        old.set_layout(h5d.CONTIGUOUS)
        return old
    if not origin.element.axes:
        _carry_number(old, origin.element.dtype, creation, dtype)
    return creation


def _netcdf_fill(spec: TensorSpec, plan: StoragePlan, dtype: DType) -> HostArray | None:
    """Set the fill value, so that records which are added later and not written read as missing."""
    if not spec.is_variable or dtype.name not in NETCDF_FILLS or (plan.keeps_type and spec.facts.labels):
        return None
    fill = fill_as(spec.attrs, dtype)
    if fill is None and dtype.itemsize > 1 and (spec.facts.unlimited_axes or not spec.verbatim):
        return np.array(NETCDF_FILLS[dtype.name], dtype)
    return fill


def create_dataset(
    group: Id, last: bytes, spec: TensorSpec, plan: StoragePlan, stored: Id, links: Id, *, is_stretch: bool
) -> Id:
    assert spec.shape is not None and spec.dtype is not None
    shape = limits = spec.shape[: len(spec.shape) - len(plan.element_axes)]
    creation = _with_fill_value(hdf5_origin(spec), plan, spec.dtype)
    if (fill := _netcdf_fill(spec, plan, spec.dtype)) is not None:
        creation.set_fill_value(fill)
    if plan.chunks is not None:
        limits = _max_shape(spec, shape)
        creation.set_chunk(tuple(max(1, min(pair)) for pair in zip(plan.chunks, limits, strict=False)))
        require_filters(plan.pipeline)
        for code, values, _ in plan.pipeline:
            creation.set_filter(code, h5z.FLAG_MANDATORY if code == FLETCHER32 else h5z.FLAG_OPTIONAL, values)
    # Workers write all of a plain stretch, so it needs a place at once and no filling.
    creation.set_alloc_time(h5d.ALLOC_TIME_EARLY if is_stretch else h5d.ALLOC_TIME_DEFAULT)
    creation.set_fill_time(h5d.FILL_TIME_NEVER if is_stretch else h5d.FILL_TIME_IFSET)
    return h5d.create(
        group, last, stored, h5s.create_simple(shape, limits), track_attribute_order(creation), links
    )
