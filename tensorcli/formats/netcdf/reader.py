"""The variables of a classic netCDF file, read where they lie."""

from collections.abc import Iterable

import numpy as np

from tensorcli.core.axes import AxisNames, Dimension
from tensorcli.core.nodes import Attrs, Container, Storage
from tensorcli.formats.base import FlatContainer, PlainRoot, PlainTensorNode, ReadContext
from tensorcli.formats.members import addressable_names
from tensorcli.formats.netcdf.header import Header, VariableHeader, read_header
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteRange, ByteSource

# Runs of slabs smaller than this are read together with what lies between them, if that is little.
_SMALL_SLAB_BYTES = 8 << 10


class _Slabs(ByteSource):
    """One variable's part of every record, end to end."""

    def __init__(self, file: ByteSource, variable: VariableHeader, record_bytes: int) -> None:
        self._file, self._slab_bytes, count = file, variable.slab_bytes, variable.shape[0]
        self._records = FileArray(file, variable.offset, (count, record_bytes), np.dtype(np.uint8))
        self.label, self.path, self.size = file.label, file.path, count * self._slab_bytes
        self.identity = (file.identity, variable.offset)

    def read_ranges(self, ranges: Iterable[ByteRange]) -> None:
        slab, parts = self._slab_bytes, []
        for offset, buffer in ranges:
            while buffer:
                record, within = divmod(offset, slab)
                if not within and slab < _SMALL_SLAB_BYTES and (count := len(buffer) // slab) > 1:
                    size = count * slab
                    out = np.frombuffer(buffer[:size], np.uint8).reshape(count, slab)
                    self._records.load_into((range(record, record + count), range(slab)), out)
                else:
                    size = min(len(buffer), slab - within)
                    start = self._records.offset + record * self._records.shape[1] + within
                    parts.append((start, buffer[:size]))
                offset, buffer = offset + size, buffer[size:]
        self._file.read_ranges(parts)


class NetcdfVariable(PlainTensorNode):
    def __init__(
        self, container: "NetcdfFile", name: str, source: ByteSource, variable: VariableHeader
    ) -> None:
        offset, record_bytes = variable.offset, container.header.record_bytes
        if variable.has_records and variable.slab_bytes != record_bytes:
            source, offset = _Slabs(source, variable, record_bytes), 0
        array = FileArray(source, offset, variable.shape, variable.dtype)
        # The format has no choice of byte order, so a copy has no reason to keep it.
        super().__init__(container, name, array, array.dtype, Storage("netcdf", stored_bytes=array.nbytes))
        self._variable = variable
        self.unlimited_axes = (0,) if variable.has_records else ()

    def attrs(self) -> Attrs:
        return self._variable.attrs

    @property
    def has_default_fill(self) -> bool:
        return True

    def axis_names(self) -> AxisNames | None:
        return tuple(dimension.name for dimension in self._variable.dimensions) or None


class _Root(PlainRoot):
    container: "NetcdfFile"

    def dimensions(self) -> list[Dimension]:
        return self.container.header.dimensions


class NetcdfFile(FlatContainer):
    def __init__(self, source: ByteSource, header: Header) -> None:
        super().__init__(source.label)
        self.header = header
        self.root = _Root(self, header.attrs)
        names = addressable_names((variable.name for variable in header.variables), source.label)
        nodes = (NetcdfVariable(self, names[each.name], source, each) for each in header.variables)
        self.list_tensors({node.name: node for node in nodes}, in_creation_order=True)


def open_container(source: ByteSource, context: ReadContext) -> Container:
    return NetcdfFile(source, read_header(source))
