"""Finding the data that lies outside a dataset's file. The library reads what is missing as fill values."""

import os
import re
from collections.abc import Iterator

from h5py import h5d, h5o, h5s

from tensorcli.core.address import absolute
from tensorcli.core.errors import TensorError
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, to_path
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.types.filters import Pipeline, read_pipeline
from tensorcli.storage.local import LocalFile

_MAX_NESTING = 16


def raw_folder(dataset: Id, file: InputFile, *, also_beside: bool = True) -> str:
    """The folder that holds all the files of a dataset's external storage."""
    file.require_local()
    creation = dataset.get_create_plist()
    parts = [creation.get_external(at) for at in range(creation.get_external_count())]
    prefix = os.fsdecode(dataset.get_access_plist().get_efile_prefix())
    folder, first = absolute(prefix), os.fsdecode(parts[0][0])
    if also_beside and not prefix and not os.path.exists(first):
        folder = os.path.dirname(file.home_of(dataset))
    left = dataset.get_space().get_simple_extent_npoints() * dataset.get_type().get_size()
    for stored_name, offset, size in parts:
        name, used = os.fsdecode(stored_name), min(size, left)
        path = os.path.join(folder, name)
        if used and not os.path.isfile(path):
            raise TensorError(
                f"its data is in the external raw file {name}, which is missing", f"Put it at {path}."
            )
        if used and os.path.getsize(path) < offset + used:
            raise TensorError(
                f"its external raw file {name} is truncated: it has {os.path.getsize(path)} bytes, "
                f"and the data reaches {offset + used}",
                "Copy or write it again.",
            )
        left -= used
    return folder


def _block_count(space: Id) -> int:
    """How many numbered sources the stored extent of a mapping needs."""
    starts, strides, counts, _ = space.get_regular_hyperslab()
    axis = counts.index(h5s.UNLIMITED)
    return max(1, len(range(starts[axis], space.shape[axis], strides[axis])))


def _numbered(pattern: str, number: int) -> str:
    return re.sub("%[b%]", lambda found: "%" if found[0] == "%%" else str(number), pattern)


def _mappings(creation: Id) -> Iterator[tuple[str, str]]:
    for at in range(creation.get_virtual_count()):
        file, name = creation.get_virtual_filename(at), creation.get_virtual_dsetname(at)
        is_series = "%b" in f"{file} {name}".replace("%%", "")
        for number in range(_block_count(creation.get_virtual_vspace(at)) if is_series else 1):
            yield _numbered(file, number), _numbered(name, number)


def _locate(name: str, home: str) -> str | None:
    """The source file, looked for where the library looks."""
    if name == ".":
        return home
    beside = os.path.dirname(home)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", beside).split(":")
    folders = [*filter(None, prefixes), beside, "", os.path.dirname(os.path.realpath(home))]
    relative = os.path.basename(name) if os.path.isabs(name) else name
    places = [name] * os.path.isabs(name) + [os.path.join(folder, relative) for folder in folders]
    return next(filter(os.path.isfile, places), None)


def _source_filters(file: InputFile, name: str, depth: int) -> Pipeline:
    try:
        dataset = h5o.open(file.open_handle(), to_path(name))
    except LIBRARY_ERRORS:
        dataset = None
    if not isinstance(dataset, h5d.DatasetID):
        raise TensorError(f"its virtual source {file.label}:{name} is missing", "Restore that dataset.")
    creation = dataset.get_create_plist()
    if creation.get_layout() == h5d.VIRTUAL:
        return virtual_filters(dataset, file, depth + 1)
    if creation.get_external_count():
        raw_folder(dataset, file, also_beside=False)
    return read_pipeline(creation)


def virtual_filters(dataset: Id, file: InputFile, depth: int = 0) -> Pipeline:
    """The filters that a virtual dataset's sources use, once each source is known to be there."""
    if depth > _MAX_NESTING:
        raise TensorError("its virtual sources lead round in a circle")
    home = file.home_of(dataset)
    used: Pipeline = ()
    for file_name, name in dict.fromkeys(_mappings(dataset.get_create_plist())):
        path = _locate(file_name, home)
        if path is None:
            raise TensorError(
                f"its virtual source file {file_name} is missing",
                f"Put it beside {os.path.basename(home)}, or name its folder in HDF5_VDS_PREFIX.",
            )
        used += _source_filters(InputFile(LocalFile(path), file.options, file.caches), name, depth)
    return tuple(dict.fromkeys(used))
