"""Turning a tensor into pixels for a picture format: as a heat map, or directly if it holds colours."""

import math
from collections.abc import Callable

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.border import ZoneMap
from tensorcli.core.disk import format_size
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import Geometry
from tensorcli.core.notes import note
from tensorcli.core.picture_options import HeatOptions, PictureOptions
from tensorcli.core.regions import Region, shape_of, split_range, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Transposed, sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.color_scale import MARK_COLORS, ColorScale
from tensorcli.kernels.palettes import palette
from tensorcli.kernels.pooling import NONFINITE, CellFlag, MapSummary
from tensorcli.ops.execute.passes import Computed, Target
from tensorcli.ops.show.display import Display, SliceAxes
from tensorcli.ops.show.heatmap import CellSize
from tensorcli.ops.show.tiling import Tiling, paint, shrink_colors

_UINT8 = np.dtype(np.uint8)
# A picture is held whole while it is compressed: as an array, and as the library's own image.
_PIXEL_BYTES = 8
_STRIP_ROWS = 64
# So few pixels, in a picture of more than so many, are hard to find by eye.
_FEW_PIXELS, _MANY_PIXELS = 9, 1 << 16
_MARK_WORDS = {
    CellFlag.NAN: "magenta is NaN",
    CellFlag.POSINF: "red is +Inf",
    CellFlag.NEGINF: "bright blue is -Inf",
    CellFlag.INVALID: "light grey is outside the valid region",
    CellFlag.PADDING: "dark grey is padding",
}


def _cell_words(cell: CellSize, channels: int) -> str:
    sizes = zip((*cell, channels), ("slices", "rows", "columns", "channels"), strict=True)
    return " × ".join(f"{size:,} {noun}" for size, noun in sizes if size > 1)


def _rare_ends(scale: ColorScale, entries: HostArray) -> list[str]:
    """Where the outliers are: the pixels at an end of the colour scale, if hardly any have that colour."""
    parts = []
    for end in (scale.spacing.low, scale.spacing.high) if entries.size > _MANY_PIXELS else ():
        has_color = entries == scale.levels(np.array(end))
        if 0 < (count := np.count_nonzero(has_color)) <= _FEW_PIXELS:
            y, x = divmod(int(has_color.argmax()), entries.shape[1])
            pixels = "only the pixel" if count == 1 else f"{count} pixels, from"
            parts.append(f"the colour of {end:.6g} is at {pixels} x={x}, y={y}")
    return parts


def _legend(scale: ColorScale, map_summary: MapSummary, entries: HostArray) -> str:
    """The legend, as text for a note, since the picture holds only the map."""
    (low, high, floor), parts = scale.spacing, []
    if low < high:
        ends = f"{low:.6g} (blue) through 0 (white) to {high:.6g} (rust)"
        ends = ends if scale.diverges else f"{low:.6g} (indigo) to {high:.6g} (yellow)"
        parts.append(f"the colours run from {ends}{'' if floor is None else ' on a log scale'}")
        parts += _rare_ends(scale, entries)
    elif map_summary.low == map_summary.high:
        parts.append(f"every finite value is {map_summary.low:.6g}")
    for mark, count in map_summary.marks.items():
        parts.append(_MARK_WORDS[mark])
        if mark in NONFINITE:
            # One pixel among millions is hard to find by eye.
            has_mark = entries == MARK_COLORS[mark]
            y, x = divmod(int(has_mark.argmax()), entries.shape[1])
            first = f", from the pixel x={x}, y={y}" if has_mark[y, x] else ""
            parts[-1] += f" ({count:,}{first})"
    return "; ".join(parts)


class _Picture(Computed):
    """Pixels as bytes by row, column and channel: a heat map of the box, or the tensor's own colours."""

    def __init__(
        self, values: Tensor, geometry: Geometry, box: Region, sheet: Tiling, heat: HeatOptions
    ) -> None:
        super().__init__([values], (*sheet.shape, values.shape[-1] if _is_colors(values) else 3), _UINT8)
        self.geometry, self.box, self.sheet, self.heat = geometry, box, sheet, heat

    def _own_colors(self, engine: Engine) -> Callable[[slice], HostArray]:
        planes = Display(engine, "", Transposed(sliced(self.base, self.box), (2, 0, 1)), "")
        if words := _cell_words(self.sheet.cell, 1):
            note(f"a pixel is the mean colour of {words}; --size allows a larger picture")
        return shrink_colors(planes, self.sheet.cell).__getitem__

    def _heat_map(self, engine: Engine) -> Callable[[slice], HostArray]:
        display = Display(engine, "", sliced(self.base, self.box), "")
        display.has_channels = self.geometry.channels is not None
        if self.box == whole(self.base.shape) and self.geometry.crops:
            display.zones = ZoneMap(self.base.shape, self.geometry)
        entries, scale, map_summary = paint(display, self.sheet, self.heat)
        if legend := _legend(scale, map_summary, entries):
            note(legend)
        if words := _cell_words(self.sheet.cell, display.axes.lengths.channels):
            note(f"a pixel is the {'mean' if self.heat.averages else 'most extreme'} of {words}")
        return lambda rows: palette(scale.diverges)[entries[rows]]

    def fill(self, engine: Engine, target: Target) -> None:
        colors = self._own_colors(engine) if _is_colors(self.base) else self._heat_map(engine)
        target.store(
            [target.emit(HOST, (rows, *whole(self.shape[1:])), colors(slice(rows.start, rows.stop)))]
            for rows in split_range(self.shape[0], _STRIP_ROWS)
        )


def _is_colors(values: Tensor) -> bool:
    return values.dtype == _UINT8 and values.ndim == 3 and values.shape[-1] in (3, 4)


def _require_room(engine: Engine, sheet: Tiling) -> None:
    """Refuse a picture that exceeds the memory budget. One of the default size is always allowed."""
    needed, budget = math.prod(sheet.shape) * _PIXEL_BYTES, engine.resources.memory
    if needed > max(budget, PictureOptions().size ** 2 * _PIXEL_BYTES):
        raise TensorError(
            f"a picture of {sheet.shape[1]} × {sheet.shape[0]} pixels takes {format_size(needed)}, "
            f"more than the memory budget of {format_size(budget)}",
            "Lower --size, or raise --memory.",
        )


def picture_of(
    engine: Engine, values: Tensor, geometry: Geometry, with_border: bool, options: PictureOptions
) -> Tensor:
    """The picture of all the values, or of their valid region only."""
    shape = shape_of(box := geometry.box("full" if with_border else "valid", values.shape))
    if not math.prod(shape):
        raise TensorError(f"the shape {shape} has no values to draw", "Check the index and the layout.")
    has_channels = _is_colors(values) or geometry.channels is not None
    sheet = Tiling.plan(SliceAxes(shape, has_channels), options.size)
    _require_room(engine, sheet)
    if _is_colors(values):
        if options.heat.is_asked:
            note("these bytes are written as colours, with no scale; --dtype int16 makes a heat map of them")
    elif len(shape) > 2 and shape[-1] in (3, 4) and shape[-2] > 4 * shape[-1] and not has_channels:
        note(
            f"each tile is {shape[-1]} values wide: only uint8 of shape (H, W, 3 or 4) is taken as colours; "
            "copy --transpose can put the channels first"
        )
    return _Picture(values, geometry, box, sheet, options.heat)
