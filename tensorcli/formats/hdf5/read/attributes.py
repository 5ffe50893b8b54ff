"""Reading the attributes of one object."""

from typing import Any

import numpy as np
from h5py import h5, h5a, h5p

from tensorcli.core.backend import HostArray
from tensorcli.core.nodes import Unreadable
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, reason, to_bytes, to_text
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.references import with_own_objects
from tensorcli.formats.hdf5.types.elements import describe, no_form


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
