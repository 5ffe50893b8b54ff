"""A stored tensor as the command line describes it: its type, layout, region and index."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from tensorcli.core.border import border
from tensorcli.core.dtypes import FLOAT64, DType, dtype_name, is_number, may_be_narrow_float, require_number
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import Selection, parse_index, select
from tensorcli.core.layout import Layout, RegionName
from tensorcli.core.nodes import Attrs, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.recast import Reinterpreted, pick_field
from tensorcli.core.regions import check_rank, whole
from tensorcli.core.tensor import Source, Tensor
from tensorcli.core.views import Mapped, sliced
from tensorcli.engines.base import Engine
from tensorcli.formats.files import Files
from tensorcli.kernels.convert import Dequantize
from tensorcli.ops.execute.passes import require_memory
from tensorcli.ops.select.decoding import OUTDATED_BY_DECODING, PACKING_ATTRS, unpacking
from tensorcli.ops.select.matching import Match, match_address, only_tensor


class Description(NamedTuple):
    """What the options say of one address."""

    layout: Layout = Layout()
    view: DType | None = None
    field: str | None = None


class Reading(NamedTuple):
    everywhere: Description = Description()
    # What `N=` gives to one address, counted from 0.
    numbered: Mapping[int, Description] = MappingProxyType({})
    # None if it was not given.
    region: RegionName | None = None
    stored: bool = False
    decode: bool = False
    exclude: Sequence[str] = ()

    def describe(self, number: int, *, is_input: bool = True) -> Description:
        base, own = self.everywhere if is_input else Description(), self.numbered.get(number)
        if own is None:
            return base
        view = base.view if own.view is None else own.view
        return Description(base.layout.overridden_by(own.layout), view, own.field or base.field)


@contextmanager
def concerning(address: str) -> Iterator[None]:
    """Makes errors name the tensor that they are about."""
    try:
        yield
    except TensorError as error:
        raise error.about(address) from error


class Input:
    """Opening reads no data, and raises a TensorError if the tensor or its description is at fault."""

    def __init__(self, work: "Workspace", match: Match, node: TensorNode, description: Description) -> None:
        self.node, self.description, self.reading = node, description, work.reading
        self.index_text = match.index_text
        self.region: RegionName = work.reading.region or "valid"
        self._engine = work.engine
        if node.is_null:
            raise TensorError(
                "it has a null dataspace: no shape and no values", "Among many, leave it out with --exclude."
            )
        self.source = node.open()
        check_rank(self.source.ndim)
        self._is_one_of_many = match.kind != "tensor" and len(match.nodes) > 2
        self.buffer = self.interpreted(self.source)
        self.layout = (
            node.layout().overridden_by(description.layout).fitted(self.buffer.shape, self.buffer.dtype)
        )

    @property
    def decoded(self) -> bool:
        return isinstance(self.buffer, Mapped)

    def interpreted(self, source: Source) -> Tensor:
        """Stored values as `--field`, `--view` and `--decode` read them."""
        recast = self._recast(source, self._is_one_of_many)
        if self.reading.decode and (unpack := unpacking(self.node.some_attrs(PACKING_ATTRS), recast.dtype)):
            return Mapped(unpack, [recast], unpack.target)
        return recast

    def _recast(self, source: Source, lenient: bool) -> Source:
        """Among many tensors, `--field` and `--view` pass over those that they cannot describe."""
        _, view, field = self.description
        stored = source.dtype if self.node.dtype is None or field else self.node.dtype
        if field is not None and (source.dtype.names or not lenient):
            source = pick_field(source, field)
            stored = source.dtype
        if view is not None and lenient and view.itemsize != source.dtype.itemsize:
            note(f"--view {dtype_name(view)} is not applied to tensors whose elements have another size")
        elif view is not None:
            source = Reinterpreted(source, stored, view)
        return source

    @cached_property
    def address(self) -> str:
        return self.address_with(self.index_text)

    def address_with(self, index_text: str | None) -> str:
        if index_text is None:
            return self.node.address
        # A tensor that is called `t[0]` would win over the first row of `t`.
        while self.node.container.find(f"{self.node.name}[{index_text}]") is not None:
            index_text += " "
        return f"{self.node.address}[{index_text}]"

    @property
    def type_name(self) -> str:
        return self.node.type_name if self.buffer is self.source else dtype_name(self.buffer.dtype)

    def require_named_type(self) -> None:
        """Refuse bytes that are most likely narrow floats, which must not be passed over as no numbers."""
        if self.node.container.hides_narrow_floats and may_be_narrow_float(self.buffer.dtype):
            require_number(self.buffer.dtype, "it")

    def attrs(self) -> Attrs:
        attrs = self.node.attrs()
        return (
            {key: attrs[key] for key in attrs if key not in OUTDATED_BY_DECODING} if self.decoded else attrs
        )

    def crop(self, buffer: Tensor) -> Tensor:
        """The chosen region of a tensor with the buffer's shape."""
        if self.region == "padding":
            return border(buffer, self.layout)
        return sliced(buffer, self.layout.box(self.region, buffer.shape)) if self.layout.crops else buffer

    @cached_property
    def selection(self) -> Selection:
        """The index, within the region."""
        shape = self.crop(self.buffer).shape
        return whole(shape) if self.index_text is None else select(parse_index(self.index_text), shape)

    def pick(self, buffer: Tensor) -> Tensor:
        return self.crop(buffer) if self.index_text is None else sliced(self.crop(buffer), self.selection)

    @property
    def picks_nothing(self) -> bool:
        """Whether the region and the index leave no value, though there are some."""
        return self.buffer.size > 0 and self.pick(self.buffer).size == 0

    @property
    def is_finer_than_float(self) -> bool:
        """Whether different stored integers can have one real value in float64."""
        return self.encoding is not None and self.buffer.dtype.itemsize == 8

    def prepare_to_read(self) -> None:
        address = self.node.address
        require_memory(self._engine, self.source.dtype.itemsize, f"one element of {address}")
        require_memory(self._engine, self.source.decode_bytes, f"decoding a chunk of {address}")
        if not self.reading.decode and is_number(self.buffer.dtype):
            packing = self.node.some_attrs(PACKING_ATTRS)
            if packing:
                note(f"values are the stored ones; --decode applies {', '.join(sorted(packing))}")

    def stored(self) -> Tensor:
        """The region and index, without dequantizing."""
        self.prepare_to_read()
        return self.pick(self.buffer)

    @property
    def encoding(self) -> tuple[float, int] | None:
        """The quantization to apply."""
        return None if self.reading.stored else self.layout.encoding

    def values(self) -> Tensor:
        stored = self.stored()
        return stored if self.encoding is None else Mapped(Dequantize(*self.encoding), [stored], FLOAT64)


class Workspace(NamedTuple):
    """What every operation is given."""

    engine: Engine
    files: Files
    reading: Reading

    def match(self, text: str) -> list[Match]:
        return match_address(self.files, text, self.reading.exclude)

    def open(self, match: Match, node: TensorNode, number: int) -> Input:
        """`number` is the address's place on the command line."""
        with concerning(node.address):
            opened = Input(self, match, node, self.reading.describe(number))
            opened.selection  # noqa: B018 - a wrong index is an error of opening
            return opened

    def one(self, text: str, number: int = 0) -> Input:
        return self.open(*only_tensor(text, self.match(text)), number)
