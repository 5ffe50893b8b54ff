"""The axes of datasets, as given by dimension scales and by netCDF-4's additions to them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5l, h5o, h5r, h5s

from tensorcli.core.address import ancestors, join_name
from tensorcli.core.axes import Dimension, as_text, without_scale_attrs
from tensorcli.core.backend import HostArray
from tensorcli.core.nodes import Attrs
from tensorcli.core.regions import Region, Shape, overlap, shape_of, size_of
from tensorcli.core.tensor import Source
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, to_bytes, to_text
from tensorcli.formats.hdf5.read.attributes import read_attribute
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.types.objects import StoredReference

SCALES, USERS, LABELS = "DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS"
NETCDF_ID, NETCDF_IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
AXIS_ATTRS = (SCALES, USERS, LABELS, NETCDF_ID, NETCDF_IDS)
# How the NAME of a scale starts if the dimension has no coordinate.
PLACEHOLDER_TITLE = "This is a netCDF dimension but not a netCDF variable."


class StoredAxis(NamedTuple):
    name: str | None
    # The names of the dimension scales that are attached to it.
    scales: list[str]


def _attribute(item: Id, name: str, file: InputFile) -> Any:
    return read_attribute(item, name, file) if h5a.exists(item, to_bytes(name)) else None


def is_scale(item: Id, file: InputFile) -> bool:
    return as_text(_attribute(item, "CLASS", file)) == "DIMENSION_SCALE"


def is_placeholder(item: Id, file: InputFile) -> bool:
    return (as_text(_attribute(item, "NAME", file)) or "").startswith(PLACEHOLDER_TITLE)


def unlimited_axes(item: Id) -> tuple[int, ...]:
    limits = item.get_space().get_simple_extent_dims(maxdims=True)
    return tuple(axis for axis, limit in enumerate(limits) if limit == h5s.UNLIMITED)


def scales_in(group: Id, file: InputFile) -> Iterator[tuple[str, Id]]:
    for name in group:
        # What cannot be opened is reported where it is read.
        with suppress(*LIBRARY_ERRORS):
            if group.links.get_info(name).type == h5l.TYPE_HARD:
                item = h5o.open(group, name)
                if isinstance(item, h5d.DatasetID) and item.shape and is_scale(item, file):
                    yield to_text(name), item


def is_netcdf(file: InputFile, *, has_scales: bool) -> bool:
    """Whether it is a netCDF file. Before 4.4.1 the only sign of that is a placeholder dimension."""

    def is_marked() -> bool:
        return any(h5a.exists(file.object(""), name) for name in (b"_NCProperties", b"_nc3_strict"))

    def has_placeholder() -> bool:
        return any(is_placeholder(item, file) for _, item in scales_in(file.object(""), file))

    return file.trait("is marked", is_marked) or (
        has_scales and file.trait("has placeholder", has_placeholder)
    )


def _users(scale: Id) -> Iterator[tuple[Id, int]]:
    for reference, axis in h5py.Dataset(scale).attrs.get(USERS, ()):
        with suppress(*LIBRARY_ERRORS):
            user = h5r.dereference(reference, scale)
            if isinstance(user, h5d.DatasetID) and 0 <= axis < user.rank:
                yield user, int(axis)


def dimension_length(name: str, file: InputFile) -> int:
    """An unlimited dimension is as long as its longest variable."""

    def length() -> int:
        if 0 not in unlimited_axes(scale := file.object(name)):
            return int(scale.shape[0])
        own = 0 if is_placeholder(scale, file) else scale.shape[0]
        return int(max([own, *(user.shape[axis] for user, axis in _users(scale))]))

    return file.kept("hdf5 names", ("length", name), length, 64)


def record_shape(item: Id, axes: Sequence[StoredAxis], file: InputFile) -> Shape:
    """The shape of a netCDF variable, of which the last records may never have been written."""
    shape = list(item.shape)
    # Lists that are damaged leave the dataset as long as it is stored.
    with suppress(*LIBRARY_ERRORS, IndexError):
        for axis in unlimited_axes(item):
            shape[axis] = max(shape[axis], dimension_length(axes[axis].scales[0], file))
    return tuple(shape)


def dimensions_in(group: str, file: InputFile) -> list[Dimension]:
    """The dimensions of a group, in the order in which netCDF numbers them."""
    scales = sorted(
        scales_in(file.object(group), file),
        key=lambda scale: int(np.ravel(_attribute(scale[1], NETCDF_ID, file) or 0)[0]),
    )
    return [
        Dimension(name, dimension_length(join_name(group, name), file), 0 in unlimited_axes(item))
        for name, item in scales
    ]


def _names_by_number(stored_name: str, file: InputFile) -> dict[int, str]:
    """The netCDF dimensions that a variable of this name can have."""
    return {
        int(np.ravel(number)[0]): name
        for group in dict.fromkeys(("", *ancestors(stored_name)))
        for name, item in scales_in(file.object(group), file)
        if (number := _attribute(item, NETCDF_ID, file)) is not None
    }


def _served_axis(scale: Id, file: InputFile) -> str | None:
    """What the first user of a scale calls the axis that the scale is attached to."""
    for user, axis in _users(scale):
        with suppress(*LIBRARY_ERRORS, IndexError, AttributeError):
            labels = _attribute(user, LABELS, file)
            if labels is not None and (label := as_text(labels[axis])):
                return label
            return str(_attribute(user, SCALES, file)[axis][0].target).rpartition("/")[2]
    return None


def _own_axes(scale: Id, stored_name: str, file: InputFile, rank: int) -> list[StoredAxis]:
    """The axes of a scale. It cannot have scales itself, so netCDF lists its further axes by number."""
    last = stored_name.rpartition("/")[2]
    if h5a.exists(scale, to_bytes(NETCDF_ID)):
        numbers = np.ravel(_attribute(scale, NETCDF_IDS, file)).tolist() if rank > 1 else []
        known = _names_by_number(stored_name, file) if len(numbers) == rank else None
        others = [known and known.get(numbers[axis]) for axis in range(1, rank)]
        return [StoredAxis(last, [stored_name]), *(StoredAxis(name or None, []) for name in others)]
    return [StoredAxis(_served_axis(scale, file) or last, [stored_name])] if rank == 1 else []


def stored_axes(item: Id, stored_name: str, file: InputFile, rank: int) -> list[StoredAxis]:
    """An axis is called by its label, or else after the first dimension scale that is attached to it."""
    if is_scale(item, file) and (own := _own_axes(item, stored_name, file, rank)):
        return own
    labels, lists = (dict(enumerate(np.ravel(_attribute(item, key, file)))) for key in (LABELS, SCALES))
    axes = []
    for axis in range(rank):
        scales = [
            str(each.target) for each in np.ravel(lists.get(axis, ())) if isinstance(each, StoredReference)
        ]
        name = as_text(labels.get(axis)) or next((scale.rpartition("/")[2] for scale in scales), None)
        axes.append(StoredAxis(name, scales))
    return axes


def _netcdf_value(key: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.shape == (1,):
        value = value[0]
    if isinstance(value, bytes) and key != "_FillValue":
        return value.replace(b"\0", b"").decode(errors="replace")
    return "" if value is None else value


def netcdf_attrs(attrs: Attrs) -> Attrs:
    """As the netCDF4 package gives them: text is a string, and one number is a scalar."""
    return {key: _netcdf_value(key, value) for key, value in without_scale_attrs(attrs).items()}


class WithUnwrittenRecords(Source):
    """A record variable that is stored shorter than its dimension. The rest is its fill value."""

    def __init__(self, stored: Source, shape: Shape, fill: HostArray) -> None:
        super().__init__(shape, stored.dtype, stored.grain)
        self._stored, self._fill = stored, fill
        self.path, self.decode_bytes = stored.path, stored.decode_bytes
        self.element_bytes = stored.element_bytes

    def _written(self, region: Region) -> tuple[tuple[slice, ...], Region]:
        places = tuple(overlap(span, 0, n) for span, n in zip(region, self._stored.shape, strict=True))
        return places, tuple(span[place] for span, place in zip(region, places, strict=True))

    def expect(self, region: Region) -> None:
        if size_of(written := self._written(region)[1]):
            self._stored.expect(written)

    def load(self, region: Region) -> HostArray:
        places, written = self._written(region)
        if shape_of(written) == shape_of(region):
            return self._stored.load(region)
        values = np.empty(shape_of(region), self.dtype)
        values[...] = self._fill
        if size_of(written):
            values[places] = self._stored.load(written)
        return values
