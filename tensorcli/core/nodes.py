"""What a file holds, in the same terms for every format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tensorcli.core.axes import AxisNames, Dimension
from tensorcli.core.dtypes import DType
from tensorcli.core.layout import NO_LAYOUT, Layout
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Source

# Values are str, bytes, numbers, None, lists, dicts, NumPy arrays and scalars, Reference or Unreadable.
Attrs = Mapping[str, Any]


class Reference:
    """A value that points at another object of its file; `target` is that name, or None if null."""

    def __init__(self, target: str | None, selection: str = "") -> None:
        self.target, self.selection = target, selection

    def __str__(self) -> str:
        return "null" if self.target is None else f"-> /{self.target}{self.selection}"

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class Unreadable:
    """Stands for an attribute's value that has no form in NumPy."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __str__(self) -> str:
        return f"<unreadable: {self.reason}>"


class Storage(NamedTuple):
    format: str
    chunks: Shape | None = None
    # As `--compression` spells it where it can: "gzip:4", "zstd".
    compression: str | None = None
    stored_bytes: int | None = None
    # Anything else worth a word in a listing: "shuffle", "Fortran order", "virtual".
    remarks: tuple[str, ...] = ()
    # How the values are coded, if they are read as another type than is stored: "Q4_K".
    encoding: str | None = None
    # The names of the stored tensors that a quantized weight is made of.
    parts: tuple[str, ...] = ()


# The axes of a table, unless its column of labels gives the rows a name.
ROW, COLUMN = "row", "column"


class RowInDoubt(NamedTuple):
    """Rows that may be no data, and the error for a command that would take them."""

    positions: Sequence[int]
    cause: str
    hint: str


class TableFacts(NamedTuple):
    """What a table of text says beyond its values and their coordinates."""

    # The names of all its columns, those of labels too.
    header: tuple[str, ...] = ()
    # The name of a tensor that is one column.
    heading: str | None = None
    # The columns that start with integers, though the table as a whole may hold floats.
    whole_numbers: frozenset[str] = frozenset()
    doubts: tuple[RowInDoubt, ...] = ()
    # The name of each column of labels, and its position among all the columns.
    label_places: tuple[tuple[str, int], ...] = ()
    # The columns that are written as true and false.
    booleans: frozenset[str] = frozenset()


class Node:
    """A group, tensor or link in a file. `name` has no leading slash, and is empty for the root group."""

    # Set for a file or folder that cannot be looked into, so that any name below it may exist.
    may_hold_others = False

    def __init__(self, container: "Container", name: str) -> None:
        self.container = container
        self.name = name
        # Not a cached_property, which would cost each of many thousands of nodes a dict of its own.
        self._address: str | None = None

    @property
    def address(self) -> str:
        if self._address is None:
            self._address = self.container.address_of(self.name)
        return self._address

    def attrs(self) -> Attrs:
        """The attributes, without the stored layout. One that cannot be read is `Unreadable`."""
        return {}

    def portable_attrs(self) -> Attrs:
        """The attributes in a form that suits any format: `_FillValue` as a number, and none about axes."""
        return self.attrs()

    def as_stored(self) -> "Node":
        """The node under the name that it has in its own file. In a folder it goes by a longer name."""
        return self


class GroupNode(Node):
    def dimensions(self) -> list[Dimension]:
        """The axes that it declares for the tensors in and below it, where the format does that."""
        return []


class LinkNode(Node):
    """`target` is "/name" for hard and soft links (a soft one as stored), "file:/name" for external."""

    def __init__(
        self,
        container: "Container",
        name: str,
        kind: Literal["hard", "soft", "external", "user-defined"],
        target: str,
    ) -> None:
        super().__init__(container, name)
        self.kind = kind
        self.target = target


class TensorNode(Node, ABC):
    """A stored tensor. Making the node succeeds even if the tensor is damaged; `open` raises the error."""

    # None for a null dataspace, or where the shape cannot be told.
    shape: Shape | None
    # With the file's byte order; None where NumPy has no form for the type.
    dtype: DType | None
    # What listings call the type.
    type_name: str
    # A tensor with a type but no elements and no shape.
    is_null = False
    # Whether the file states no type, as text does not, so that the reader had to choose one.
    has_guessed_type = False
    table: TableFacts | None = None
    # The names that its type gives to values. It is only compared.
    labels: tuple[object, ...] = ()
    # The axes that the file lets grow, such as netCDF's record dimension.
    unlimited_axes: tuple[int, ...] = ()
    # Whether it only stands for an axis that has no coordinate, and holds no data.
    is_placeholder = False
    # Whether it is a constant in a model's graph, such as a shape or an exponent, and so maybe no weight.
    is_constant = False
    # Whether it is a scale or zero point of a quantized model's activations, which the original lacks.
    scales_activations = False
    # Whether its parts would mean nothing without the configuration beside their file.
    needs_config = False

    @abstractmethod
    def storage(self) -> Storage: ...

    @abstractmethod
    def open(self) -> Source:
        """The whole buffer, or a TensorError with the reason. Reads no data."""

    def read_as(self, dtype: DType) -> "TensorNode | None":
        """With `has_guessed_type`: the same values, each rounded once to `dtype`. None if they do not fit."""
        return None

    def parts_named_for(self, name: str) -> "dict[str, TensorNode] | None":
        """A quantized weight's parts, renamed for a weight called `name`, if that is possible."""
        return None

    def used_by(self) -> Sequence[str] | None:
        """The names of the operations that take it, if its file has a graph."""
        return None

    def layout(self) -> Layout:
        """The stored layout, not yet fitted; a TensorError if it is damaged."""
        return NO_LAYOUT

    def axis_names(self) -> AxisNames | None:
        return None

    def attached_coordinates(self) -> dict[str, list[str]]:
        """For each named axis, the tensors that the file itself ties to it, whatever they are called."""
        return {}

    @property
    def has_default_fill(self) -> bool:
        """Whether netCDF's fill value for its type marks what was never written."""
        return False

    def check_layout(self) -> None:
        """A TensorError if the stored layout is damaged, or does not fit the tensor."""
        layout = self.layout()
        if self.shape is not None and self.dtype is not None:
            layout.fitted(self.shape, self.dtype)

    def some_attrs(self, names: frozenset[str]) -> Attrs:
        """Those of the attributes `names` that are set. Formats override this to skip reading the rest."""
        return {name: value for name, value in self.portable_attrs().items() if name in names}


class Container(ABC):
    """An opened input file. Thousands may be open at once, so it must not keep a descriptor."""

    # False where the file is one tensor, which `find("")` gives, named after the file's stem.
    has_names = True
    # Whether the format stores the floats that NumPy lacks as opaque bytes.
    hides_narrow_floats = False
    # Whether a group only wraps its tensors, as `state_dict` does, so that a copy of it drops its name.
    groups_are_wrappers = False
    # The framework that wrote it, spelt as `format` is in safetensors metadata: "pt" for PyTorch.
    framework: str | None = None
    # Whether it is made of a Python program's arrays, which no address can name.
    is_in_memory = False
    # The options without which the file cannot be read, to repeat in the commands that reports suggest.
    needed_flags: tuple[str, ...] = ()
    # For a folder that is read as its checkpoint: the other tensor files in it, which are not read.
    unread: Sequence[str] = ()

    def __init__(self, path: str) -> None:
        # As the user typed it, for addresses and messages.
        self.path = path

    @abstractmethod
    def address_of(self, name: str) -> str:
        """The address that reads back as the object of this name."""

    @abstractmethod
    def find(self, name: str) -> GroupNode | TensorNode | None:
        """The object at a normal name, through links; a TensorError if a link leads nowhere."""

    @abstractmethod
    def walk(self, group: GroupNode) -> Iterator[Node]:
        """Everything under a group, each group before its contents, links listed and not followed.

        The order is that of creation where the file records it, else natural. An object's second and
        later names are hard links.
        """

    def names(self, group: GroupNode) -> list[str]:
        """The names that `walk` gives, in any order. Formats override it where nodes are slow to make."""
        return [node.name for node in self.walk(group)]

    def records_order(self, group: GroupNode) -> bool:
        """Whether `walk` gives this group's own contents in the order of their creation, not by name."""
        return False

    def as_stored(self) -> "Container":
        """The file's stored objects, for a container that shows them decoded or regrouped."""
        return self

    def as_parts(self) -> "Container":
        """This container with each quantized weight replaced by its stored parts."""
        return self

    def close(self) -> None:  # noqa: B027
        """Release what is held open."""
