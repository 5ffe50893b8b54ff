"""Making one dataset in a draft: as a copy of a stored object, or empty and with a slot for its values."""

import json

from h5py import h5o, h5p

from tensorcli.core.layout import LAYOUT_KEY, Layout, layout_object
from tensorcli.core.sink import Slot, TensorSpec
from tensorcli.formats.hdf5.library import Id
from tensorcli.formats.hdf5.read.nodes import Hdf5Tensor
from tensorcli.formats.hdf5.types.elements import describe, stored_type
from tensorcli.formats.hdf5.write import matlab_variables
from tensorcli.formats.hdf5.write.attributes import remove_attribute, write_value
from tensorcli.formats.hdf5.write.creation import create_dataset, without_array
from tensorcli.formats.hdf5.write.draft import Hdf5Draft
from tensorcli.formats.hdf5.write.metadata import MetadataCopier
from tensorcli.formats.hdf5.write.plan import StoragePlan, hdf5_origin, is_partly_written
from tensorcli.formats.hdf5.write.slots import DatasetSlot, stretch_slot


def _copy_object(draft: Hdf5Draft, origin: Hdf5Tensor, name: str, links: Id) -> Id:
    options = h5p.create(h5p.OBJECT_COPY)
    options.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
    try:
        h5o.copy(origin.item(), b".", *draft.paths.place(name), options, links)
    finally:
        origin.file.source.check_unchanged()
    return draft.paths.open(name)


def new_dataset(
    draft: Hdf5Draft,
    metadata: MetadataCopier,
    spec: TensorSpec,
    plan: StoragePlan,
    links: Id,
    *,
    in_matlab_file: bool,
) -> tuple[Id, Slot | None]:
    """Make a dataset. Also returns the slot for its values, unless it has them already or needs none."""
    if (origin := hdf5_origin(spec)) is not None and plan.as_is:
        return _copy_object(draft, origin, spec.name, links), None
    group, last = draft.paths.place(spec.name)
    if in_matlab_file and matlab_variables.is_empty_variable(spec):
        return matlab_variables.create_empty(group, last, spec, links), None
    if origin is not None and plan.keeps_type:
        stored = metadata.datatype(origin.item().get_type(), origin)
        stored = stored if plan.element_axes else without_array(stored)
    else:
        assert spec.dtype is not None
        is_special = in_matlab_file and spec.dtype.kind == "c"
        stored = matlab_variables.complex_type(spec.dtype) if is_special else stored_type(spec.dtype)
    element = describe(stored)
    is_stretch = plan.chunks is None and plan.size > 0 and element.plain
    dataset = create_dataset(group, last, spec, plan, stored, links, is_stretch=is_stretch)
    if is_stretch:
        return dataset, stretch_slot(draft, dataset, element)
    is_sparse = origin is not None and is_partly_written(origin)
    postpone = metadata.postpone
    return dataset, DatasetSlot(draft, spec.name, dataset, postpone, is_new=True, is_sparse=is_sparse)


def write_layout(dataset: Id, layout: Layout) -> None:
    remove_attribute(dataset, LAYOUT_KEY)
    if layout:
        write_value(dataset, LAYOUT_KEY, json.dumps(layout_object(layout)))
