"""The header of a classic netCDF file. SciPy's reader would map or load the data along with it."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.axes import Dimension
from tensorcli.core.dtypes import DType, native
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.formats.signatures import refuse_second_file
from tensorcli.storage.source import ByteSource

MAX_HEADER_BYTES = 64 << 20
MAX_ENTRIES = 1_000_000
_MAX_RANK = 1024
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
# By their codes, from 1. Those after the sixth are in CDF-5 only.
_TYPES = ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")


class VariableHeader(NamedTuple):
    name: str
    dimensions: tuple[Dimension, ...]
    attrs: dict[str, Any]
    dtype: DType
    offset: int

    @property
    def shape(self) -> Shape:
        return tuple(dimension.length for dimension in self.dimensions)

    @property
    def has_records(self) -> bool:
        return bool(self.dimensions) and self.dimensions[0].is_unlimited

    @property
    def slab_bytes(self) -> int:
        """The size of one contiguous piece of it: its part of one record, or else all of it."""
        return math.prod(self.shape[self.has_records :]) * self.dtype.itemsize


class Header(NamedTuple):
    version: int
    dimensions: list[Dimension]
    attrs: dict[str, Any]
    variables: list[VariableHeader]
    # A record holds a slab of each variable that has the unlimited dimension.
    record_bytes: int


def _damaged(what: str) -> TensorError:
    return TensorError(f"its netCDF header is damaged: {what}", "Copy or write it again.")


def _padded(size: int) -> int:
    return size + -size % 4


class _Fields:
    """Reads the header's fields, one after another."""

    def __init__(self, source: ByteSource) -> None:
        self._source, self._stream = source, source.stream()
        self.position = self._entries = 0
        self.version = self.take(4)[3]
        self.count_bytes = 8 if self.version == 5 else 4

    def take(self, size: int) -> bytes:
        self.position += _padded(size)
        if self.position > self._source.size:
            raise self._source.truncated(self._source.size, self.position)
        if self.position > MAX_HEADER_BYTES:
            raise _damaged(f"it is longer than the limit of {MAX_HEADER_BYTES >> 20} MiB")
        return self._stream.read(_padded(size))[:size]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")

    def count(self) -> int:
        return self.integer(self.count_bytes)

    def name(self) -> str:
        return self.take(self.count()).rstrip(b"\0").decode(errors="replace")

    def entries(self, tag: int) -> range:
        found, count = self.integer(4), self.count()
        if found != tag and (found or count):
            raise _damaged(f"the list before byte {self.position} has the tag {found}, not {tag}")
        self._entries += count
        if self._entries > MAX_ENTRIES:
            raise _damaged(f"it has {self._entries:,} entries, more than the limit of {MAX_ENTRIES:,}")
        return range(count)

    def dtype(self) -> DType:
        if not 1 <= (code := self.integer(4)) <= (len(_TYPES) if self.version == 5 else 6):
            raise _damaged(f"{code} is not a type of CDF-{self.version}")
        return np.dtype(_TYPES[code - 1])

    def attributes(self) -> dict[str, Any]:
        """As the netCDF4 package gives them: text is a string, and one number is a scalar."""
        attrs: dict[str, Any] = {}
        for _ in self.entries(_ATTRIBUTES):
            name, dtype = self.name(), self.dtype()
            data = self.take(self.count() * dtype.itemsize)
            if dtype.kind != "S":
                values = np.frombuffer(data, dtype).astype(native(dtype))
                attrs[name] = values[0] if values.size == 1 else values
            elif name == "_FillValue":
                attrs[name] = np.bytes_(data)
            else:
                attrs[name] = data.replace(b"\0", b"").decode(errors="replace")
        return attrs

    def variable(self, dimensions: list[Dimension]) -> VariableHeader:
        name, rank = self.name(), self.count()
        if rank > _MAX_RANK:
            raise _damaged(f"{name!r} has {rank} dimensions")
        numbers = [self.count() for _ in range(rank)]
        if any(number >= len(dimensions) for number in numbers):
            raise _damaged(f"{name!r} has a dimension that the file does not define")
        own = tuple(dimensions[number] for number in numbers)
        if any(dimension.is_unlimited for dimension in own[1:]):
            raise _damaged(f"the unlimited dimension of {name!r} is not its first")
        attrs, dtype, stated = self.attributes(), self.dtype(), self.count()
        variable = VariableHeader(name, own, attrs, dtype, self.integer(4 if self.version == 1 else 8))
        # The field is too narrow for a large variable, and SciPy leaves it 0 where there is no record yet.
        size = _padded(variable.slab_bytes)
        if size >= 1 << 63 or (stated and size < 1 << 31 and _padded(stated) != size):
            raise _damaged(f"{name!r} is said to take {stated} bytes, and its shape needs {size}")
        return variable


def _check_places(header: Header, header_bytes: int, source: ByteSource) -> None:
    """Refuse a truncated file. The netCDF library would read the missing part as zeros."""
    end = header_bytes
    for variable in sorted(header.variables, key=lambda each: (each.has_records, each.offset)):
        if 0 in variable.shape:
            continue
        if variable.offset < end:
            raise _damaged(f"the data of {variable.name!r} overlaps what comes before it")
        end = variable.offset + variable.slab_bytes
    if recorded := [each for each in header.variables if each.has_records and each.shape[0]]:
        if end - min(each.offset for each in recorded) > header.record_bytes:
            raise _damaged("its record variables do not fit in one record")
        end += (recorded[0].shape[0] - 1) * header.record_bytes
    if end > source.size:
        raise source.truncated(source.size, end)
    refuse_second_file(source, end)


def read_header(source: ByteSource) -> Header:
    fields = _Fields(source)
    records = fields.count()
    lengths = [(fields.name(), fields.count()) for _ in fields.entries(_DIMENSIONS)]
    dimensions = [Dimension(name, length, not length) for name, length in lengths]
    if sum(dimension.is_unlimited for dimension in dimensions) > 1:
        raise _damaged("more than one dimension is unlimited")
    attrs = fields.attributes()
    variables = [fields.variable(dimensions) for _ in fields.entries(_VARIABLES)]
    if len({variable.name for variable in variables}) < len(variables):
        raise _damaged("two variables have one name")

    recorded = [variable for variable in variables if variable.has_records]
    slabs = [variable.slab_bytes for variable in recorded]
    # The records of a lone variable are not padded.
    record_bytes = slabs[0] if len(slabs) == 1 else sum(map(_padded, slabs))
    if records == (1 << 8 * fields.count_bytes) - 1:
        # A streaming writer never filled in the count of records. A partial record means truncation.
        room = source.size - min((variable.offset for variable in recorded), default=source.size)
        records = max(0, -(-room // max(1, record_bytes)))

    def counted(dimension: Dimension) -> Dimension:
        return dimension._replace(length=records) if dimension.is_unlimited else dimension

    variables = [each._replace(dimensions=tuple(map(counted, each.dimensions))) for each in variables]
    header = Header(fields.version, list(map(counted, dimensions)), attrs, variables, record_bytes)
    _check_places(header, fields.position, source)
    return header
