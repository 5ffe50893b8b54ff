"""A MATLAB 7.3 file as MATLAB shows it, which matches how older versions are read."""

from collections.abc import Iterator

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.address import join_name
from tensorcli.core.axes import as_text
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, dtype_name, native
from tensorcli.core.nodes import Container, GroupNode, LinkNode, Node, Reference, Storage, TensorNode
from tensorcli.core.regions import Region, Shape, shape_of, whole
from tensorcli.core.tensor import Source
from tensorcli.formats.base import FlatContainer
from tensorcli.formats.hdf5 import matlab
from tensorcli.formats.hdf5.read.nodes import Hdf5Object, Hdf5Tensor
from tensorcli.formats.matlab.directory import MAX_ARRAYS, MAX_DEPTH, damaged, position
from tensorcli.formats.matlab.reader import as_strings, unreadable


def _class_of(node: Node) -> str | None:
    return as_text(node.attrs().get(matlab.CLASS))


class _ReversedAxes(Source):
    """MATLAB's first axis is the fastest, so HDF5 has the axes in reverse."""

    def __init__(self, stored: Source, shape: Shape, dtype: DType) -> None:
        axes = range(stored.ndim)[::-1][: len(shape)]
        super().__init__(shape, dtype, stored.grain.pick(axes))
        self._stored, self.path, self.decode_bytes = stored, stored.path, stored.decode_bytes

    def _place(self, region: Region) -> Region:
        return (*region, *whole(self._stored.shape[::-1])[self.ndim :])[::-1]

    def expect(self, region: Region) -> None:
        self._stored.expect(self._place(region))

    def load(self, region: Region) -> HostArray:
        values = self._stored.load(self._place(region)).T
        if self.ndim < values.ndim:
            return np.ascontiguousarray(values, np.uint32).view(self.dtype).reshape(shape_of(region))
        if values.dtype.names == ("real", "imag"):
            return np.asarray(values["real"] + 1j * values["imag"], self.dtype)
        return values.astype(self.dtype, copy=False)


class MatlabArray(TensorNode):
    shape: Shape
    dtype: DType

    def __init__(self, file: Container, name: str, stored: Hdf5Tensor) -> None:
        super().__init__(file, name)
        assert stored.shape is not None and stored.dtype is not None
        self.stored, self.shape, self.dtype, self.labels = (
            stored,
            stored.shape[::-1],
            stored.dtype,
            stored.labels,
        )
        if (kind := _class_of(stored)) == "char" and len(self.shape) > 1:
            self.shape, self.dtype = as_strings(self.shape)
        elif kind == "logical":
            self.dtype = np.dtype(bool)
        elif self.dtype.names == ("real", "imag"):
            self.dtype = np.dtype(np.complex128)
        self.type_name = dtype_name(self.dtype)

    def storage(self) -> Storage:
        storage = self.stored.storage()
        return storage._replace(chunks=storage.chunks and storage.chunks[::-1][: len(self.shape)])

    def open(self) -> Source:
        return _ReversedAxes(self.stored.open(), self.shape, native(self.dtype))


class Matlab73File(FlatContainer):
    def __init__(self, stored: Container) -> None:
        super().__init__(stored.path)
        self._stored, self._allowance, root = stored, MAX_ARRAYS, stored.find("")
        assert isinstance(root, GroupNode)
        self._nodes = {node.name: node for node in stored.walk(root)}
        self._members: dict[str, list[Node]] = {}
        for name, node in self._nodes.items():
            # MATLAB's own groups, such as #refs#, are no variables.
            if not (name.startswith("#") and name.endswith("#")):
                self._members.setdefault(name.rpartition("/")[0], []).append(node)
        self.list_tensors({each.name: each for each in self._arrays(root, "", 0)}, in_creation_order=False)

    def _arrays(self, node: Node | None, name: str, depth: int) -> Iterator[TensorNode]:
        """`node` is a variable, or a field or an element of one, that goes by `name`."""
        interrupts.checkpoint()
        self._allowance -= 1
        if depth > MAX_DEPTH or self._allowance < 0:
            raise damaged(f"it has more than {MAX_ARRAYS:,} arrays, or nests them more than {MAX_DEPTH} deep")
        node = self._stored.find(node.name) if isinstance(node, LinkNode) else node
        if not isinstance(node, Hdf5Object) or "MATLAB_object_decode" in node.attribute_names:
            yield unreadable(self, name, "object")
        elif isinstance(node, GroupNode):
            for member in self._members.get(node.stored_name, ()):
                field = member.name.rpartition("/")[2]
                # A field of an array of structs has a reference for each of them, and no class.
                if isinstance(member, Hdf5Tensor) and member.element.has_references and not _class_of(member):
                    yield from self._elements(member, name, f"/{field}", depth)
                else:
                    yield from self._arrays(member, join_name(name, field), depth + 1)
        elif not isinstance(node, Hdf5Tensor) or node.shape is None or node.dtype is None:
            yield unreadable(self, name, "value of an unknown type")
        elif node.element.has_references:
            yield from self._elements(node, name, "", depth)
        elif not (node.is_matlab_empty and _class_of(node) in ("cell", "struct")):
            yield MatlabArray(self, name, node)

    def _elements(self, cells: Hdf5Tensor, name: str, field: str, depth: int) -> Iterator[TensorNode]:
        source = cells.open()
        if source.size > self._allowance:
            raise damaged(f"it has more than {MAX_ARRAYS:,} arrays")
        for number, each in enumerate(source.load(whole(source.shape)).flat if source.size else ()):
            node = self._nodes.get(each.target or "") if isinstance(each, Reference) else None
            place = "/".join(position(number, source.shape[::-1] or (1,)))
            yield from self._arrays(node, join_name(name, place) + field, depth + 1)

    def as_stored(self) -> Container:
        return self._stored

    def close(self) -> None:
        self._stored.close()
