"""Reading the attributes of one object."""

from typing import Any

import numpy as np
from h5py import h5, h5a, h5l, h5o, h5p, h5r

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType
from tensorcli.core.nodes import Reference, Unreadable
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, address_of, reason, to_bytes, to_text
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.types.elements import describe, no_form
from tensorcli.formats.hdf5.types.objects import StoredReference, from_library


def names_by_address(item: Id) -> dict[int, str]:
    root = h5o.open(item, b"/")
    names = {address_of(root): ""}

    def record(name: bytes, link: Any) -> None:
        if link.type == h5l.TYPE_HARD:
            names.setdefault(link.u, to_text(name))

    root.links.visit(record, info=True)
    return names


def _follow(reference: Any, item: Id, file: InputFile) -> Reference:
    if not reference:
        return Reference(None)
    # `h5r.get_name` would search the whole file for each reference.
    names = file.kept("hdf5 names", None, lambda: names_by_address(item), 4 << 20)
    try:
        address = address_of(h5r.dereference(reference, item))
        space = h5r.get_region(reference, item) if isinstance(reference, h5r.RegionReference) else None
    except LIBRARY_ERRORS:
        return Reference("(a deleted object)")
    return StoredReference(names.get(address, "(an object with no name)"), (file.path, address), space)


def with_own_objects(values: HostArray, dtype: DType, item: Id, file: InputFile) -> HostArray:
    """Values just read from `item`, with their references followed within its file."""
    return from_library(values, dtype, lambda reference: _follow(reference, item, file))


def attribute_names(item: Id) -> tuple[str, ...]:
    """In creation order where the file records it."""
    count = h5a.get_num_attrs(item)
    names: list[bytes] = []
    if count:
        is_tracked = count > 1 and item.get_create_plist().get_attr_creation_order() & h5p.CRT_ORDER_TRACKED
        h5a.iterate(item, names.append, index_type=h5.INDEX_CRT_ORDER if is_tracked else h5.INDEX_NAME)
    return tuple(map(to_text, names))


def read_array(attribute: Id, file: InputFile) -> HostArray:
    element = describe(attribute.get_type())
    values = np.zeros(attribute.shape + element.axes, element.dtype)
    if values.size:
        attribute.read(values, element.incoming)
    return with_own_objects(values, element.dtype, attribute, file)


def read_attribute(item: Id, name: str, file: InputFile) -> Any:
    try:
        attribute = h5a.open(item, to_bytes(name))
        if attribute.shape is None:
            return None
        element = describe(attribute.get_type())
        return Unreadable(no_form(element)) if element.form is None else read_array(attribute, file)[()]
    except LIBRARY_ERRORS as error:
        return Unreadable(reason(error))
