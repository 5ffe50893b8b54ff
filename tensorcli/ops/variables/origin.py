"""Where a variable's numbers are stored, and what they mean according to the file and the options."""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tensorcli.core.axes import AxisNames, Cut
from tensorcli.core.backend import HostArray
from tensorcli.core.border import border
from tensorcli.core.dtypes import (
    INT64,
    DType,
    dtype_name,
    float_in_record,
    is_float,
    is_integer,
    may_be_narrow_float,
    require_number,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import ENCODING_ATTRS, MARK_ATTRS, held_as
from tensorcli.core.geometry import Geometry, RegionName
from tensorcli.core.indexing import Selection, format_selection, parse_index, select, source_axes
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, TensorNode
from tensorcli.core.quantization import is_scalable
from tensorcli.core.recast import Reinterpreted, pick_field
from tensorcli.core.regions import check_rank, to_slice, whole
from tensorcli.core.tensor import Source, Tensor
from tensorcli.core.views import Gathered, sliced
from tensorcli.kernels.convert import MISSING_DATE
from tensorcli.kernels.encoding import PLAIN, Affine, Encoding, Mask
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.variables.conventions import direction_of, encoding_of, is_longitude
from tensorcli.ops.variables.cuts import Picked, ScatteredPositions
from tensorcli.ops.variables.find_coordinates import (
    axis_meant,
    bounded_by,
    is_axis_coordinate,
    refuse_rows_in_doubt,
)
from tensorcli.ops.variables.scales import Scales
from tensorcli.ops.variables.times import TimeUnits

# Given some positions on an axis of a tensor, finds which of them a `--sel` or `--isel` selects.
Find = Callable[[TensorNode, Cut, range], Picked]
# xarray marks a missing date in this way, and says so in no attribute.
DATES = Encoding(mask=Mask((MISSING_DATE,)))
_UNIT_ATTRS = frozenset({"units", "calendar", "standard_name"})


class Origin:
    """The stored tensor behind a variable. Making one reads only the coordinates that `--sel` needs."""

    # As `encoding` found them.
    file_encoding_attrs: Attrs = {}  # noqa: RUF012

    def __init__(
        self, selected: Selected, description: InputOptions, scales: Scales | None, find: Find
    ) -> None:
        self.node = node = selected.tensor
        self.selected, self.description, self._scales, self._find = selected, description, scales, find
        self.index_text = selected.match.index_text
        self.region: RegionName = description.region or "valid"
        if node.is_null:
            raise TensorError(
                "it has a null dataspace: no shape and no values", "Among many, leave it out with --exclude."
            )
        self.source = node.open()
        check_rank(self.source.ndim)
        # The whole tensor, as `--field` and `--view` read it.
        self.buffer = self._recast(self.source)
        # The attributes that belong to the encoding. Text and records have none.
        is_real = is_float(self.buffer.dtype) or is_integer(self.buffer.dtype)
        self.stating_attrs = ENCODING_ATTRS if is_real else frozenset()
        # One for each axis of the buffer, of which a field of records may add some.
        rank = self.buffer.ndim
        self.stored_names: AxisNames = (*(node.axis_names() or ()), *[None] * rank)[:rank]
        layout = node.layout().overridden_by(description.layout)
        self.layout = self._fitted(Layout(layout.geometry) if scales else layout)
        self._cuts = [cut for cut in description.cuts if axis_meant(node, cut.axis) in self.stored_names]
        # Whether an index, `--isel` or `--sel` applies to it.
        self.is_cut = self.index_text is not None or bool(self._cuts)
        # The selections that are no slices, by axis name. Their positions count within the range in
        # `selection`.
        self.scattered_axes: dict[str, ScatteredPositions] = {}
        self.selection = self._selection()
        refuse_rows_in_doubt(node, self.index_text, self._cuts, self.selection, self.scattered_axes)
        # One for each axis of what is picked.
        self.dims = names = self.stored_names
        if self.is_cut or self.region == "padding":
            axes = source_axes(self.selection)
            self.dims = tuple(
                None if axis is None or self.region == "padding" else names[axis] for axis in axes
            )

    def _recast(self, source: Source) -> Source:
        """Apply `--field` and `--view`. Among many tensors, they apply only where they fit."""
        view, field, lenient = self.description.view, self.description.field, self.selected.is_one_of_many
        stored = source.dtype if self.node.dtype is None or field else self.node.dtype
        if field is not None and (source.dtype.names or not lenient):
            source = pick_field(source, field)
            stored = source.dtype
        if view is None:
            view = float_in_record(source.dtype)
        elif lenient and view.itemsize != source.dtype.itemsize:
            view = None
        return source if view is None else Reinterpreted(source, stored, view)

    def _fitted(self, layout: Layout) -> Layout:
        dtype = self.buffer.dtype
        # Floats of fewer than 8 bits are read as a wider type.
        if (layout.quantization or self._scales) and (self.node.storage().encoding or "").startswith("float"):
            dtype = INT64
        if self._scales and not is_scalable(dtype):
            raise TensorError(
                f"--scale and --zero-point describe integers or 8-bit floats, not {dtype_name(dtype)}",
                "Give them to one address with 1=..., or to multiply floats use transform.",
            )
        return layout.fitted(self.buffer.shape, dtype)

    @cached_property
    def attrs(self) -> Attrs:
        return self.node.portable_attrs()

    def _unit_attrs(self) -> Attrs:
        own = self.node.some_attrs(_UNIT_ATTRS)
        parent = None if "calendar" in own or not any(self.stored_names) else bounded_by(self.node)
        return {**parent.some_attrs(_UNIT_ATTRS), **own} if parent else own

    @cached_property
    def times(self) -> TimeUnits | None:
        return TimeUnits.of(attrs) if self.stating_attrs and (attrs := self._unit_attrs()) else None

    @property
    def is_longitude(self) -> bool:
        return is_longitude(self._unit_attrs())

    @property
    def is_latitude(self) -> bool:
        return direction_of(self.node.name.rpartition("/")[2], self._unit_attrs()) == "north"

    def _stated_in_attrs(self) -> Encoding:
        node, dtype, stored = self.node, self.buffer.dtype, self.source.dtype
        if not self.stating_attrs:
            return PLAIN
        attrs = self.file_encoding_attrs = node.some_attrs(ENCODING_ATTRS)
        has_default_fill = node.has_default_fill
        if self.description.view is not None and dtype != stored and not stored.names:
            # The bits are reinterpreted, so reinterpret the missing-value markers too, and do not apply them.
            marks = {key: held_as(attrs.get(key), stored) for key in MARK_ATTRS}
            attrs = {**attrs, **{key: mark.view(dtype) for key, mark in marks.items() if mark is not None}}
            if not self.description.decode:
                return Encoding(attrs=attrs)
        if not (attrs or has_default_fill):
            return DATES if dtype == INT64 and self.times else PLAIN
        # A coordinate has no unwritten values.
        found = encoding_of(attrs, dtype, has_default_fill=has_default_fill and not is_axis_coordinate(node))
        return DATES._replace(attrs=attrs) if dtype == INT64 and not found.applies and self.times else found

    @cached_property
    def encoding(self) -> Encoding:
        """The buffer's encoding, even with `--stored`. Scales that the options give replace the file's."""
        encoding, quantization = self._stated_in_attrs(), self.layout.quantization
        if not (self._scales or quantization):
            return encoding
        attrs = {
            key: value for key, value in encoding.attrs.items() if key not in ("scale_factor", "add_offset")
        }
        shape, dtype = self.buffer.shape, self.buffer.dtype
        affine = self._scales.over(shape, dtype) if self._scales else Affine(*quantization.affine or ())
        return encoding._replace(affine=affine, attrs=attrs, quantization=quantization)

    @property
    def dtype(self) -> DType:
        """The stored type or, with `--decode`, that of the values that attributes encode."""
        is_decoded = self.description.decode and self.encoding.attrs and not self.times
        return self.encoding.real_dtype(self.buffer.dtype) if is_decoded else self.buffer.dtype

    @property
    def type_name(self) -> str:
        is_own = self.buffer is self.source and self.dtype == self.buffer.dtype
        return self.node.type_name if is_own else dtype_name(self.dtype)

    def require_named_type(self) -> None:
        """Refuse opaque bytes that are probably narrow floats, which would otherwise be skipped."""
        if self.node.container.hides_narrow_floats and may_be_narrow_float(self.buffer.dtype):
            require_number(self.buffer.dtype, "it")

    @cached_property
    def address(self) -> str:
        by_cuts = self._cuts and not self.scattered_axes
        return self.address_with(format_selection(self.selection) if by_cuts else self.index_text)

    def address_with(self, index_text: str | None) -> str:
        if index_text is None:
            return self.node.address
        # A tensor that is called `t[0]` would win over the first row of `t`.
        while self.node.container.find(f"{self.node.name}[{index_text}]") is not None:
            index_text += " "
        return f"{self.node.address}[{index_text}]"

    def _crop(self, buffer: Tensor) -> Tensor:
        geometry = self.layout.geometry
        if self.region == "padding":
            return border(buffer, geometry)
        return sliced(buffer, geometry.box(self.region, buffer.shape)) if geometry.crops else buffer

    def _in_buffer(self, axis: int, span: range) -> range:
        return self.layout.geometry.box(self.region, self.buffer.shape)[axis][to_slice(span)]

    def _after_cuts(self, axis: int, item: int | range) -> int | range:
        scattered = None
        for cut in (cut for cut in self._cuts if axis_meant(self.node, cut.axis) == self.stored_names[axis]):
            if scattered is not None and cut.is_by_coordinate and self.node.table and isinstance(item, range):
                scattered = scattered.among(self._find(self.node, cut, self._in_buffer(axis, item)), cut)
                continue
            if isinstance(item, int) or (scattered is not None and cut.is_by_coordinate):
                raise TensorError(f"{cut} is for an axis that is gone or cut already", "Select on it once.")
            picked = self._find(
                self.node, cut, range(len(scattered.positions)) if scattered else self._in_buffer(axis, item)
            )
            if isinstance(picked, ScatteredPositions):
                scattered = picked
            elif scattered is None:
                item = item[picked if isinstance(picked, int) else to_slice(picked)]
            elif isinstance(picked, int):
                item, scattered = item[scattered.positions[picked]], None
            else:
                scattered = ScatteredPositions(*(part[to_slice(picked)] for part in scattered))
        if scattered is not None:
            self.scattered_axes[self.stored_names[axis] or ""] = scattered
        # A span of one has no direction.
        return range(item[0], item[0] + 1) if isinstance(item, range) and len(item) == 1 else item

    def _selection(self) -> Selection:
        """The selection within the region: first the index, then `--sel` and `--isel`."""
        shape = self._crop(self.buffer).shape
        indexed = whole(shape) if self.index_text is None else select(parse_index(self.index_text), shape)
        if not self._cuts:
            return indexed
        if self.region == "padding":
            raise TensorError("the padding is a flat list, with no axes to select on", "Use --region full.")
        axes = itertools.count()
        return tuple(None if item is None else self._after_cuts(next(axes), item) for item in indexed)

    def pick(self, buffer: Tensor) -> Tensor:
        """Apply the region, the index and the cuts to any tensor that has the buffer's shape."""
        picked = sliced(self._crop(buffer), self.selection) if self.is_cut else self._crop(buffer)
        for axis, name in enumerate(self.dims if self.scattered_axes else ()):
            picked = (
                Gathered(picked, axis, self.scattered_axes[name].positions)
                if name in self.scattered_axes
                else picked
            )
        return picked

    def picks(self) -> dict[str, int | range | HostArray]:
        """For each named axis, the positions of the buffer that are picked. One alone drops the axis."""
        picks: dict[str, int | range | HostArray] = {}
        for axis, item in enumerate(item for item in self.selection if item is not None):
            if self.region != "padding" and (name := self.stored_names[axis]):
                span = self._in_buffer(axis, range(item, item + 1) if isinstance(item, int) else item)
                picks[name] = span[0] if isinstance(item, int) else span
                if name in self.scattered_axes:
                    picks[name] = np.asarray(span)[self.scattered_axes[name].positions]
        return picks

    def geometry(self) -> Geometry:
        """The part of the buffer's geometry that still holds for the selected values."""
        geometry, axes = self.layout.geometry, source_axes(self.selection)
        if self.is_cut or self.region in ("valid", "padding"):
            geometry = geometry.uncropped()
        elif self.region == "no-padding":
            geometry = geometry._replace(padding=None)
        is_last = axes[-1:] == (self.buffer.ndim - 1,) and self.region != "padding"
        return (
            geometry if is_last and self.shape[-1] == geometry.channels else geometry._replace(channels=None)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pick(self.buffer).shape

    @property
    def picks_everything(self) -> bool:
        return self.pick(self.buffer) is self.buffer

    @property
    def picks_nothing(self) -> bool:
        """Whether the region and the index select nothing from a tensor that is not empty."""
        return 0 in self.shape and self.buffer.size > 0
