"""Parsed text as nodes: its tensor, and a table's columns and labels."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from tensorcli.core.address import normal_name
from tensorcli.core.axes import AxisNames
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT64, DType, dtype_name, is_number, native
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import (
    COLUMN,
    ROW,
    Attrs,
    Container,
    GroupNode,
    Node,
    Storage,
    TableFacts,
    TensorNode,
)
from tensorcli.core.regions import Region
from tensorcli.core.tensor import InMemory, Source
from tensorcli.formats.base import FileContainer, RawOptions, file_stem
from tensorcli.formats.text.batches import has_only_integers
from tensorcli.formats.text.dates import is_date
from tensorcli.formats.text.labels import Labels, text_type, typed
from tensorcli.formats.text.lines import quoted
from tensorcli.formats.text.rows import RowParser
from tensorcli.formats.text.values import ParsableText, Parsed
from tensorcli.storage.addresses import format_address

_TRUTHS = ({"true"}, {"false"}, {"true", "false"})


class _Column(Source):
    def __init__(self, table: Source, at: int) -> None:
        super().__init__(table.shape[:1], table.dtype)
        self._table, self._span = table, range(at, at + 1)
        self.path, self.has_missing = table.path, table.has_missing

    def load(self, region: Region) -> HostArray:
        return self._table.load((*region, self._span))[:, 0]


class TextTensor(TensorNode):
    has_guessed_type = True

    def __init__(
        self, container: Container, name: str, values: ParsableText, parsed: Parsed, size: int | None = None
    ) -> None:
        super().__init__(container, name)
        self._values, self._parsed, self._size = values, parsed, size
        self._hold(parsed.values, parsed.spoilt)
        self.axes: AxisNames | None = None
        # For each axis, the names of its labels.
        self.labels_along: dict[str, list[str]] = {}

    def _hold(self, source: Source, spoilt: str | None) -> None:
        self._source, self._spoilt = source, spoilt
        self.shape, self.dtype, self.type_name = source.shape, source.dtype, dtype_name(source.dtype)

    def storage(self) -> Storage:
        return Storage("text", stored_bytes=self._size)

    def open(self) -> Source:
        if self._spoilt is not None:
            hint = "To round it, add --raw-dtype float64."
            if self.table and len(self.axes or ()) == 2 and self.table.header:
                hint += f" Or read one column: {self.container.path}:NAME"
            raise TensorError(
                f"its numbers need float64, which cannot hold {quoted(self._spoilt)} exactly", hint
            )
        return self._source

    def axis_names(self) -> AxisNames | None:
        return self.axes

    def attached_coordinates(self) -> dict[str, list[str]]:
        return self.labels_along

    def read_as(self, dtype: DType) -> "TextTensor | None":
        dtype = native(dtype)
        if dtype == self.dtype and not (self._parsed.are_hexadecimal and dtype.kind == "f"):
            source: Source | None = self._source
        else:
            source = self._values.converted(dtype, self._parsed) if is_number(dtype) else None
        if source is None:
            return None
        node = TextTensor(self.container, self.name, self._values, self._parsed, self._size)
        node.axes, node.labels_along, node.table = self.axes, self.labels_along, self.table
        node._hold(source, None)
        return node

    def as_asked(self, options: RawOptions) -> "TextTensor":
        if options.dtype is None:
            return self
        if (node := self.read_as(options.dtype)) is None:
            raise TensorError(f"its values do not all fit {dtype_name(options.dtype)}", "Check --raw-dtype.")
        node.has_guessed_type = False
        return node


class _LabelNode(TensorNode):
    def __init__(
        self, container: Container, name: str, axis: str, length: int, read: Callable[[], Labels]
    ) -> None:
        super().__init__(container, name)
        self._axis, self.shape, self._error = axis, (length,), None
        try:
            self._labels = read()
            self.dtype = self._labels.values.dtype
            self.type_name = dtype_name(self.dtype)
        except TensorError as error:
            self._error, self.dtype, self.type_name = error, None, "date"

    def storage(self) -> Storage:
        return Storage("text")

    def open(self) -> Source:
        if self._error is not None:
            raise self._error
        return self._labels.values

    def attrs(self) -> Attrs:
        return {} if self._error else self._labels.attrs

    def axis_names(self) -> AxisNames:
        return (self._axis,)


class TextFile(FileContainer):
    """One tensor. Its caption, its columns and its labels can be named too, but are not listed."""

    has_names = False

    def __init__(
        self, path: str, values: ParsableText, parsed: Parsed, size: int, options: RawOptions, caption: str
    ) -> None:
        super().__init__(path)
        self.tensor = TextTensor(self, file_stem(path), values, parsed, size).as_asked(options)
        self._caption = caption

    def find(self, name: str) -> TensorNode | None:
        return self.tensor if name in ("", self.tensor.name, self._caption) else None

    def walk(self, group: GroupNode) -> Iterator[Node]:
        yield self.tensor


class TableFile(TextFile):
    def __init__(
        self,
        path: str,
        values: ParsableText,
        parsed: Parsed,
        size: int,
        options: RawOptions,
        caption: str,
        parser: RowParser,
    ) -> None:
        super().__init__(path, values, parsed, size, options, caption)
        self._values, self._parsed, self._options = values, parsed, options
        self._found: dict[str, TensorNode] = {}
        table, is_matrix = parser.table, parsed.values.ndim == 2
        header = table.names[: parser.width]
        self._columns = [name for at, name in enumerate(header) if at not in parser.labels]
        label_names = _label_names(header, parser.labels)
        self._labels = dict(zip(label_names, parsed.labels, strict=True))
        # The rows take their name from their dates, if they have any, so that --sel can pick those.
        dated = [name for name, texts in self._labels.items() if is_date(texts.cells(range(1))[0])]
        self._axis = next(iter(dated or self._labels), ROW)
        self._whole_numbers = frozenset(
            name
            for at, name in enumerate(header)
            if has_only_integers("".join(row.cells[at] or "." for row in table.rows if at < len(row.cells)))
        )
        tensor = self.tensor
        heading = self._columns[0] if self._columns and not is_matrix else None
        places = tuple(zip(label_names, parser.labels, strict=True))
        booleans = frozenset(
            name
            for at, name in enumerate(header)
            if {row.cells[at].lower() for row in table.rows if at < len(row.cells)} - {"", "na"} in _TRUTHS
        )
        doubts = parser.doubts(parsed)
        tensor.table = TableFacts(tuple(header), heading, self._whole_numbers, doubts, places, booleans)
        tensor.axes = (self._axis, COLUMN) if is_matrix else (self._axis,)
        if self._labels:
            tensor.labels_along = {self._axis: sorted(self._labels, key=lambda name: name != self._axis)}
        if tensor.name in (*self._labels, COLUMN) or (is_matrix and tensor.name in self._columns):
            tensor.name += "_values"

    def address_of(self, name: str) -> str:
        return format_address(self.path, None if name == self.tensor.name else name)

    def find(self, name: str) -> TensorNode | None:
        if name in ("", self.tensor.name):
            return self.tensor
        if name not in self._found and (node := self._part(name)) is not None:
            self._found[name] = node
        return self._found.get(name) or super().find(name)

    def _part(self, name: str) -> TensorNode | None:
        source, options = self._parsed.values, self._options
        if (texts := self._labels.get(name)) is not None:
            scratch = self._values.scratch
            return _LabelNode(
                self, name, self._axis, texts.size, lambda: typed(texts, name, options.date_order, scratch)
            )
        if name == COLUMN and source.ndim == 2 and self._columns:
            names = Labels(InMemory(np.array(self._columns, text_type(max(map(len, self._columns))))))
            return _LabelNode(self, name, COLUMN, len(self._columns), lambda: names)
        if name in self._places:
            return self._column(name, self._places[name]).as_asked(options)
        return None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {normal_name(name): at for at, name in enumerate(self._columns)}

    def _column(self, name: str, at: int) -> TextTensor:
        values, parsed, heading = self._values, self._parsed, self._columns[at]
        if parsed.values.ndim == 2:
            values = values.column(at, len(self._columns))
            # On its own, a column may be integers where the table is not.
            is_as_table = parsed.values.dtype == FLOAT64 and heading not in self._whole_numbers
            if is_as_table and parsed.spoilt is None:
                parsed = parsed._replace(values=_Column(parsed.values, at))
            else:
                parsed = values.parsed()
        node = TextTensor(self, name, values, parsed)
        assert self.tensor.table is not None
        node.axes, node.labels_along = (self._axis,), self.tensor.labels_along
        node.table = self.tensor.table._replace(heading=heading)
        return node


def _label_names(header: list[str], columns: tuple[int, ...]) -> list[str]:
    names: list[str] = []
    for at in columns:
        name = header[at].replace("/", "_") if header else ""
        if not name.strip(".") or name == COLUMN or name in names:
            name = f"{ROW}_{len(names)}" if names or ROW in header else ROW
        names.append(name)
    return names
