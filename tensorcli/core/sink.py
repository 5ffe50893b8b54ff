"""Sinks: outputs that appear whole or not at all. Workers encode the values, and one process commits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any, NamedTuple

from tensorcli.core.axes import Dimension
from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import Facts
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, Container, GroupNode, LinkNode, Node, TensorNode
from tensorcli.core.regions import Region, Shape, to_slices
from tensorcli.core.tensor import Tensor

# Encodes one region. It must pickle, since it runs in workers, and may run twice for a region. It gets a
# region of step 1 and its values, in the machine's byte order and any memory order. What it returns, unless
# None, goes to `Slot.store`.
Encoder = Callable[[Region, HostArray], Any]


class Compression(NamedTuple):
    # One of "none", "gzip", "lzf", "zstd" and "lz4".
    codec: str
    level: int | None = None


class TensorSpec(NamedTuple):
    """A tensor about to be written."""

    name: str
    # Its shape and dtype are None only with `verbatim`, when the origin could not be opened.
    facts: Facts
    attrs: Attrs = MappingProxyType({})
    # What the user asked for. None carries over the origin's.
    chunks: Shape | None = None
    compression: Compression | None = None
    # The stored tensor that `attrs`, and the default chunks and compression, come from.
    origin: TensorNode | None = None
    # For each axis, the matching axis of the origin, or None if it is new or reversed.
    axes: tuple[int | None, ...] = ()
    # Whether the values are exactly the origin's, so that the stored object may be copied as it is.
    verbatim: bool = False
    # The attributes whose values are not the origin's.
    changed_attrs: frozenset[str] = frozenset()
    # The `Container.framework` of the file that the values are copied or computed from.
    framework: str | None = None
    # Whether it is a variable of a data set, whose axes are shared with others of the same name.
    is_variable: bool = False
    # The name of the quantized weight that it is a part of.
    part_of: str | None = None
    # Whether its NaNs with no sign are missing values.
    has_missing: bool = False
    # Whether the user named its dtype.
    is_dtype_asked: bool = False
    # If its values are the lines of a table: the text above them, which may be empty.
    table_header: str | None = None

    def made_from(self, node: TensorNode) -> "TensorSpec":
        return self._replace(framework=node.as_stored().container.framework)

    @property
    def shape(self) -> Shape | None:
        return self.facts.shape

    @property
    def dtype(self) -> DType | None:
        """The type, in the byte order to store if the format has a choice."""
        return self.facts.dtype


class GroupSpec(NamedTuple):
    name: str
    attrs: Attrs
    origin: GroupNode
    # The axes that the group declares, even if no tensor has them. A tensor's own length takes precedence.
    dimensions: Sequence[Dimension] = ()
    changed_attrs: frozenset[str] = frozenset()


class LinkSpec(NamedTuple):
    """`target` is in the output's names where the link's own target is copied too."""

    name: str
    target: str
    origin: LinkNode


Spec = TensorSpec | GroupSpec | LinkSpec


class Slot:
    """The place in an output where one tensor is written.

    Unless `any_region` is set, each region must come once and be made of whole chunks of `grain` (cut at the
    tensor's edge).
    """

    # Regions may have any bounds, come in any order, and be written again.
    any_region = False
    # Regions must follow each other in C order.
    in_order = False

    def __init__(self, grain: Grain, encoder: Encoder) -> None:
        self.grain = grain
        self.encoder = encoder

    def store(self, payload: Any) -> None:
        """Take what the encoder returned, in the committing process and in the order of the regions."""
        raise NotImplementedError

    def adopt(self, tensor: Tensor) -> bool:
        """Copy all of `tensor` as it is stored, without decoding it, if that is possible."""
        return False


class ConvertingSlot(Slot):
    """A slot that converts values before it passes them to the slot `inner`."""

    def __init__(self, inner: Slot, grain: Grain, encoder: Encoder) -> None:
        super().__init__(grain, encoder)
        self._inner, self.any_region = inner, inner.any_region

    def store(self, payload: Any) -> None:
        self._inner.store(payload)


def _hand_back(region: Region, block: HostArray) -> tuple[Region, HostArray]:
    return region, block


class MemorySlot(Slot):
    any_region = True

    def __init__(self, array: HostArray) -> None:
        super().__init__(Grain.of(array.ndim), _hand_back)
        self.array = array

    def store(self, payload: Any) -> None:
        region, block = payload
        self.array[to_slices(region) or ...] = block


class Holds(NamedTuple):
    """What a format can hold beyond the values of one tensor."""

    # Many tensors, each with a name.
    names: bool = False
    layouts: bool = False
    links: bool = False
    # Whether it holds only colours (uint8 by row, column and channel), so that tensors must be drawn first.
    pictures: bool = False
    # The names of axes.
    axes: bool = False
    # Whether its attributes can only be text.
    only_text: bool = False
    # Quantized weights, as parts that are known by their names.
    parts: bool = False


class Sink(ABC):
    """An output file or folder. Its methods are called in this order:

    To write new tensors: `refusal` for each, `begin`, `write` for each in order, `commit`. To change a part
    of one tensor: `modify`, `commit`. `close` always comes last, and undoes whatever was not committed.
    """

    # What messages call the format.
    format: str
    holds: Holds
    # The destination as it is now, if it exists and is of this format.
    existing: Container | None = None
    # Whether every tensor in it is a variable of a data set, so that even a lone one brings its coordinates.
    is_data_set = False

    @property
    def cell_separator(self) -> str | None:
        """The separator of cells, if the sink writes variables and their coordinates as one table."""
        return None

    def refusal(self, spec: TensorSpec) -> str | None:
        """Why this format cannot hold the tensor, if it cannot."""
        return None

    def clone(self, container: Container) -> bool:
        """Instead of `begin`: become a copy of a whole file, if that loses nothing."""
        return False

    @abstractmethod
    def begin(self, specs: Sequence[Spec]) -> None:
        """Announce everything that will be written, in order. It may replace objects of the same names."""

    @abstractmethod
    def write(self, spec: TensorSpec) -> AbstractContextManager[Slot | None]:
        """The slot to fill, or None if the sink has copied the origin itself."""

    @abstractmethod
    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        """A slot over a tensor of `existing`, which keeps what is not written; `layout` replaces its own."""

    def edit_attrs(self, node: Node, values: Attrs, deleted: Sequence[str]) -> None:
        """Instead of `begin`, once for each object of `existing` to change: set and delete attributes."""
        raise TensorError(f"{self.format} has no attributes to change", "Copy it to HDF5 first.")

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
