"""A stored tensor, opened as the options describe it: its type, layout, region and index."""

import itertools
from functools import cached_property

from tensorcli.core.axes import AxisNames
from tensorcli.core.border import border
from tensorcli.core.dtypes import (
    FLOAT64,
    DType,
    dtype_name,
    float_in_record,
    is_float,
    is_integer,
    is_number,
    may_be_narrow_float,
    require_number,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import NO_PACKING, PACKING_ATTRS
from tensorcli.core.geometry import RegionName
from tensorcli.core.indexing import Selection, format_selection, parse_index, select, source_axes
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.recast import Reinterpreted, pick_field
from tensorcli.core.regions import check_rank, to_slice, whole
from tensorcli.core.scaling import Scaling
from tensorcli.core.tensor import Source, Tensor
from tensorcli.core.views import Mapped, sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.convert import Dequantize, DequantizeBy
from tensorcli.ops.datasets.cuts import Cutter
from tensorcli.ops.datasets.decoding import conventions_of, unpacking
from tensorcli.ops.datasets.structure import is_axis_coordinate, references
from tensorcli.ops.execute.passes import require_memory
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.select.reading import Description
from tensorcli.ops.select.scales import Scales, is_scalable


def _holds_small_floats(node: TensorNode, dtype: DType) -> bool:
    """Those of 8 bits, or packed ones of fewer, which are read as a wider type."""
    return is_float(dtype) and (is_scalable(dtype) or (node.storage().encoding or "").startswith("float"))


def _scaled(node: TensorNode, stored: Tensor, scales: Scales) -> Tensor:
    if not (is_integer(stored.dtype) or _holds_small_floats(node, stored.dtype)):
        raise TensorError(
            f"--scale and --zero-point describe integers or 8-bit floats, not {dtype_name(stored.dtype)}",
            "Give them to one address with 1=..., or to multiply floats use transform.",
        )
    return Mapped(DequantizeBy(stored.dtype), [stored, *scales.over(stored.shape)], FLOAT64)


class Input:
    """Opening reads no data but the coordinates that `--sel` needs. Any fault is a TensorError."""

    def __init__(
        self,
        engine: Engine,
        selected: Selected,
        description: Description,
        scales: Scales | None,
        cutter: Cutter,
    ) -> None:
        self.node = node = selected.tensor
        self.selected, self._cutter = selected, cutter
        self.description, self.index_text = description, selected.match.index_text
        self.region: RegionName = description.region or "valid"
        self._engine, self.is_one_of_many = engine, selected.is_one_of_many
        if node.is_null:
            raise TensorError(
                "it has a null dataspace: no shape and no values", "Among many, leave it out with --exclude."
            )
        self.source = node.open()
        check_rank(self.source.ndim)
        recast, self._is_recast = self._recast(self.source)
        self._unpack = unpacking(node.packing(), recast.dtype) if description.decode else None
        # The whole tensor, as `--field`, `--view`, `--decode` and scales that are tensors read it.
        self.buffer = self._unpacked(recast)
        self.unscaled_dtype = self.buffer.dtype
        layout = node.layout().overridden_by(description.layout)
        if layout.quantization.affine and _holds_small_floats(node, self.buffer.dtype):
            # A layout describes only integers.
            scales, layout = Scales(Scaling(), *layout.quantization.affine), Layout(layout.geometry)
        self.is_scaled = scales is not None and not description.stored
        if scales is not None and self.is_scaled:
            self.buffer, layout = _scaled(node, self.buffer, scales), Layout(layout.geometry)
        self.layout = layout.fitted(self.buffer.shape, self.buffer.dtype)
        self._cuts = [cut for cut in description.cuts if cut.axis in self.stored_names]
        # Whether an index, `--isel` or `--sel` applies to it.
        self.is_cut = self.index_text is not None or bool(self._cuts)

    @property
    def decoded(self) -> bool:
        return self._unpack is not None

    @property
    def is_as_stored(self) -> bool:
        """Whether `buffer` has the very values and type that the file has."""
        return not (self._is_recast or self.decoded or self.is_scaled)

    def interpreted(self, source: Source) -> Tensor:
        """Other values of the stored type, read in the same way as `buffer`."""
        return self._unpacked(self._recast(source)[0])

    def _unpacked(self, source: Source) -> Tensor:
        return source if self._unpack is None else Mapped(self._unpack, [source], self._unpack.target)

    def _recast(self, source: Source) -> tuple[Source, bool]:
        """After `--field` and `--view`, and whether either applied. Among many, one may not apply."""
        view, field, lenient = self.description.view, self.description.field, self.is_one_of_many
        applied = False
        stored = source.dtype if self.node.dtype is None or field else self.node.dtype
        if field is not None and (source.dtype.names or not lenient):
            source = pick_field(source, field)
            stored, applied = source.dtype, True
        if view is None and (inner := float_in_record(source.dtype)) is not None:
            source, applied = Reinterpreted(source, stored, inner), True
        if view is not None and lenient and view.itemsize != source.dtype.itemsize:
            note(f"--view {dtype_name(view)} is not applied to tensors whose elements have another size")
        elif view is not None:
            source, applied = Reinterpreted(source, stored, view), True
        return source, applied

    @property
    def address(self) -> str:
        return self._cut_address if self.is_cut else self.node.address

    @cached_property
    def _cut_address(self) -> str:
        return self.address_with(format_selection(self.selection) if self._cuts else self.index_text)

    def address_with(self, index_text: str | None) -> str:
        if index_text is None:
            return self.node.address
        # A tensor that is called `t[0]` would win over the first row of `t`.
        while self.node.container.find(f"{self.node.name}[{index_text}]") is not None:
            index_text += " "
        return f"{self.node.address}[{index_text}]"

    @property
    def type_name(self) -> str:
        return dtype_name(self.unscaled_dtype) if self._is_recast or self.decoded else self.node.type_name

    def require_named_type(self) -> None:
        """Refuse bytes that are most likely narrow floats, which must not be passed over as no numbers."""
        if self.node.container.hides_narrow_floats and may_be_narrow_float(self.buffer.dtype):
            require_number(self.buffer.dtype, "it")

    def attrs(self) -> Attrs:
        attrs = self.node.portable_attrs()
        if self.decoded or self.is_scaled:
            return {key: attrs[key] for key in attrs if key not in PACKING_ATTRS}
        return attrs

    def crop(self, buffer: Tensor) -> Tensor:
        """The chosen region of a tensor with the buffer's shape."""
        if self.region == "padding":
            return border(buffer, self.layout.geometry)
        return (
            sliced(buffer, self.layout.geometry.box(self.region, buffer.shape))
            if self.layout.geometry.crops
            else buffer
        )

    @cached_property
    def stored_names(self) -> AxisNames:
        """One for each axis of the buffer, of which a field of records may add some."""
        names, rank = self.node.axis_names() or (), self.buffer.ndim
        return (*names, *[None] * rank)[:rank]

    def _in_buffer(self, axis: int, span: range) -> range:
        box = self.layout.geometry.box(self.region, self.buffer.shape)
        return box[axis][to_slice(span)]

    def _after_cuts(self, axis: int, item: int | range) -> int | range:
        for cut in self._cuts:
            if cut.axis == self.stored_names[axis]:
                if isinstance(item, int):
                    raise TensorError(f"{cut} is for an axis that is gone already", "Select on it once.")
                picked = self._cutter.picked(self.node, cut, self._in_buffer(axis, item))
                item = item[picked if isinstance(picked, int) else to_slice(picked)]
        # A span of one has no direction.
        return range(item[0], item[0] + 1) if isinstance(item, range) and len(item) == 1 else item

    @cached_property
    def selection(self) -> Selection:
        """The index and then the cuts, within the region."""
        shape = self.crop(self.buffer).shape
        indexed = whole(shape) if self.index_text is None else select(parse_index(self.index_text), shape)
        if not self._cuts:
            return indexed
        if self.region == "padding":
            raise TensorError("the padding is a flat list, with no axes to select on", "Use --region full.")
        axes = itertools.count()
        return tuple(None if item is None else self._after_cuts(next(axes), item) for item in indexed)

    @cached_property
    def axis_names(self) -> AxisNames:
        """One for each axis of what is picked."""
        names = () if self.region == "padding" else self.stored_names
        if names and not self.is_cut:
            return names
        return tuple(
            None if axis is None or not names else names[axis] for axis in source_axes(self.selection)
        )

    @property
    def as_variable(self) -> "Input | None":
        """Itself, if it has named axes or is a scalar that names its coordinates."""
        return self if any(self.stored_names) or (not self.buffer.ndim and references(self.node)) else None

    def stored_picks(self) -> dict[str, int | range]:
        """For each named axis, the positions of the buffer that are picked. One alone drops the axis."""
        if self.region == "padding" or not any(self.stored_names):
            return {}
        picks: dict[str, int | range] = {}
        for axis, item in enumerate(item for item in self.selection if item is not None):
            if name := self.stored_names[axis]:
                span = self._in_buffer(axis, range(item, item + 1) if isinstance(item, int) else item)
                picks[name] = span[0] if isinstance(item, int) else span
        return picks

    def pick(self, buffer: Tensor) -> Tensor:
        return sliced(self.crop(buffer), self.selection) if self.is_cut else self.crop(buffer)

    @property
    def picks_everything(self) -> bool:
        """Whether the region and the index leave the buffer as it is."""
        everything = whole(self.buffer.shape)
        return self.layout.geometry.box(self.region, self.buffer.shape) == everything == self.selection

    @property
    def picks_nothing(self) -> bool:
        """Whether the region and the index leave no value, though there are some."""
        return 0 in self.pick(self.buffer).shape and self.buffer.size > 0

    @property
    def is_finer_than_float(self) -> bool:
        """Whether dequantizing to float64 could make two different stored integers equal."""
        return self.encoding is not None and self.buffer.dtype.itemsize == 8

    def prepare_to_read(self, *, is_only_moved: bool = True) -> None:
        source, engine = self.source, self._engine
        if max(source.dtype.itemsize, source.decode_bytes) > engine.resources.memory:
            require_memory(engine, source.dtype.itemsize, f"one element of {self.node.address}")
            require_memory(engine, source.decode_bytes, f"decoding a chunk of {self.node.address}")
        self._offer_decoding(with_default_fill=not is_only_moved)

    def _offer_decoding(self, *, with_default_fill: bool) -> None:
        if self.description.decode or not is_number(self.buffer.dtype):
            return
        if (packing := self.node.packing()) is NO_PACKING:
            return
        # A coordinate has no unwritten values.
        with_default_fill = (
            with_default_fill and packing.has_default_fill and not is_axis_coordinate(self.node)
        )
        if words := conventions_of(packing, self.buffer.dtype, with_default_fill=with_default_fill):
            note(f"values are the stored ones; --decode applies {', '.join(words)}")

    def stored(self) -> Tensor:
        """The region and index, without dequantizing."""
        self.prepare_to_read()
        return self.pick(self.buffer)

    @property
    def encoding(self) -> tuple[float, int] | None:
        """The scale and zero point to apply, if any."""
        return None if self.description.stored else self.layout.quantization.affine

    def values(self) -> Tensor:
        self.prepare_to_read(is_only_moved=False)
        stored = self.pick(self.buffer)
        return stored if self.encoding is None else Mapped(Dequantize(*self.encoding), [stored], FLOAT64)
