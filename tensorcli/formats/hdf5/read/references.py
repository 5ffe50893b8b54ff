"""Following stored references to the names of their objects."""

from typing import Any

from h5py import h5l, h5o, h5r

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType
from tensorcli.core.nodes import Reference
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, address_of, to_text
from tensorcli.formats.hdf5.read.input_file import InputFile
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
