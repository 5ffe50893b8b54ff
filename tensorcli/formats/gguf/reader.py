"""A GGUF file, or all the parts of a split model, as one container."""

from collections import Counter
from functools import cached_property

from tensorcli.core.dtypes import FLOAT32, DType, named
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.nodes import Attrs, Container, GroupNode, Storage, TensorNode
from tensorcli.core.tensor import Source
from tensorcli.core.urls import plain_path
from tensorcli.formats.base import FlatContainer, ReadContext
from tensorcli.formats.gguf.header import Entry, Header, damaged
from tensorcli.formats.gguf.parts import PART_NAME
from tensorcli.formats.gguf.sources import BigEndianBfloat16, Dequantized
from tensorcli.formats.gguf.types import PLAIN_TYPES, block_type
from tensorcli.formats.members import addressable_names
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteSource, together


class _Tensor(TensorNode):
    def __init__(self, container: Container, name: str, header: Header, entry: Entry, place: str) -> None:
        super().__init__(container, name)
        self._file, self._order, self._entry, self._place = header.file, header.order, entry, place
        self._blocks = block_type(entry.code)
        self.shape = entry.shape
        if entry.code in PLAIN_TYPES:
            self.type_name = PLAIN_TYPES[entry.code][0]
        else:
            self.type_name = "float32" if self._blocks else "unknown"

    @cached_property
    def dtype(self) -> DType | None:  # type: ignore[override]
        # Worked out lazily, because bfloat16 needs an import.
        if self._entry.code not in PLAIN_TYPES:
            return FLOAT32 if self._blocks else None
        dtype = named(self.type_name)
        return dtype.newbyteorder(">") if self._order == ">" and self.type_name != "bfloat16" else dtype

    def storage(self) -> Storage:
        return Storage(
            "gguf",
            stored_bytes=self._entry.size,
            remarks=(self._place,) if self._place else (),
            encoding=self._blocks.name if self._blocks else None,
        )

    def open(self) -> Source:
        _, shape, code, offset, _ = self._entry
        if self._blocks:
            return Dequantized(self._file, offset, shape, self._blocks, self._order)
        if self.dtype is None:
            raise TensorError(
                f"its type, number {code}, is not one that the gguf package knows",
                "It may be from a fork of llama.cpp, or need a newer package: pip install -U gguf",
            )
        if self._order == ">" and self.type_name == "bfloat16":
            return BigEndianBfloat16(self._file, offset, shape)
        return FileArray(self._file, offset, shape, self.dtype)


class _Root(GroupNode):
    def __init__(self, container: Container, header: Header) -> None:
        super().__init__(container, "")
        self._header = header

    @cached_property
    def _metadata(self) -> Attrs:
        return self._header.metadata()

    def attrs(self) -> Attrs:
        return self._metadata


class Model(FlatContainer):
    """A model in one or more parts. The first part holds the metadata of them all."""

    def __init__(self, path: str, parts: list[Header]) -> None:
        super().__init__(path)
        self.root = _Root(self, parts[0])
        counts = Counter(entry.name for part in parts for entry in part.entries)
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise damaged(f"it has the tensor {repeated[0]!r} twice")
        names = addressable_names(counts, path)
        tensors: dict[str, TensorNode] = {}
        for number, part in enumerate(parts, 1):
            place = f"in part {number}" if len(parts) > 1 else ""
            for entry in part.entries:
                tensors[names[entry.name]] = _Tensor(self, names[entry.name], part, entry, place)
        self.list_tensors(tensors, in_creation_order=True)


def _mixed_parts(what: str) -> TensorError:
    return TensorError(what, "Check that the parts are of one model, and have their own names.")


def _open_part(given: ByteSource, name: str) -> Header:
    source = given.sibling(name)
    if not isinstance(source, ByteSource):
        raise TensorError(f"its part {name} is missing", "Put all the parts of the model in one folder.")
    with concerning(source.label):
        return Header(source)


def _all_parts(given: Header) -> list[Header]:
    # A model that llama.cpp has merged again keeps the key, as 0.
    if (count := given.integer("split.count") or 1) <= 1:
        return [given]
    own = (given.integer("split.no") or 0) + 1
    match = PART_NAME.search(plain_path(given.file.label))
    if match is None or (int(match[2]), int(match[3])) != (own, count) or not 1 <= own <= count:
        raise TensorError(
            f"it is part {own} of {count} of a split model, and its name does not lead to the others",
            f"Name it NAME-{own:05}-of-{count:05}.gguf, with the other parts beside it.",
        )

    def numbered(number: int) -> Header:
        name = f"{match[1]}-{number:05}-of-{count:05}{match[4]}"
        part = given if number == own else _open_part(given.file, name)
        if (part.integer("split.no") or 0, part.integer("split.count")) != (number - 1, count):
            raise _mixed_parts(f"{name} does not say that it is part {number} of {count}")
        return part

    parts = list(together(given.file.is_remote, numbered, range(1, count + 1)))
    found = sum(len(part.entries) for part in parts)
    for stated in (part.integer("split.tensors.count") for part in parts):
        if stated not in (None, found):
            raise _mixed_parts(f"its parts hold {found} tensors, and should hold {stated}")
    return parts


def open_container(source: ByteSource, context: ReadContext) -> Container:
    return Model(source.label, _all_parts(Header(source)))
