"""What a format of pictures is given in place of a tensor: its heat map, or the colours that it is."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.border import ZoneMap
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.notes import note
from tensorcli.core.picturing import PictureOptions
from tensorcli.core.regions import Region, Shape, shape_of, split_range, whole
from tensorcli.core.sizes import format_size
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Transposed, sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.color_scale import MARK_COLORS, ColorScale
from tensorcli.kernels.convert import Dequantize
from tensorcli.kernels.palettes import palette
from tensorcli.kernels.pooling import NONFINITE, Mark, Survey
from tensorcli.ops.execute.passes import Content, Job, Target, mapped
from tensorcli.ops.execute.staging import readable
from tensorcli.ops.show.display import Display, SliceAxes
from tensorcli.ops.show.heatmap import Cell
from tensorcli.ops.show.sheet import Sheet, paint, shrink_colors

_UINT8 = np.dtype(np.uint8)
# A picture is held whole while it is compressed: as an array, and as the library's own image.
_PIXEL_BYTES = 8
_STRIP_ROWS = 64
# So few pixels, in a picture of more than so many, are hard to find by eye.
_FEW_PIXELS, _MANY_PIXELS = 9, 1 << 16
_MARK_WORDS = {
    Mark.NAN: "magenta is NaN",
    Mark.POSINF: "red is +Inf",
    Mark.NEGINF: "bright blue is -Inf",
    Mark.INVALID: "light grey is outside the valid region",
    Mark.PADDING: "dark grey is padding",
}


class Subject(NamedTuple):
    """What is to be drawn."""

    content: Content
    # What is still to be applied or marked.
    layout: Layout
    # Whether to draw the whole of `content`, and not only its valid region.
    with_border: bool

    @property
    def box(self) -> Region:
        return self.layout.geometry.box("full" if self.with_border else "valid", self.content.shape)

    @property
    def is_colors(self) -> bool:
        shape, is_bytes = self.content.shape, self.content.dtype == _UINT8 and not self.layout.quantization
        return is_bytes and len(shape) == 3 and shape[-1] in (3, 4)

    def values(self, engine: Engine) -> Tensor:
        content = self.content
        if affine := self.layout.quantization.affine:
            content = mapped(content, Dequantize(*affine), FLOAT64)
        return sliced(readable(engine, content), self.box)


def _cell_words(cell: Cell, channels: int) -> str:
    sizes = zip((*cell, channels), ("slices", "rows", "columns", "channels"), strict=True)
    return " × ".join(f"{size:,} {noun}" for size, noun in sizes if size > 1)


def _rare_ends(scale: ColorScale, entries: HostArray) -> list[str]:
    """Where an outlier is: an end of the scale whose colour hardly any pixel has."""
    parts = []
    for end in (scale.spacing.low, scale.spacing.high) if entries.size > _MANY_PIXELS else ():
        has_color = entries == scale.levels(np.array(end))
        if 0 < (count := np.count_nonzero(has_color)) <= _FEW_PIXELS:
            y, x = divmod(int(has_color.argmax()), entries.shape[1])
            pixels = "only the pixel" if count == 1 else f"{count} pixels, from"
            parts.append(f"the colour of {end:.6g} is at {pixels} x={x}, y={y}")
    return parts


def _legend(scale: ColorScale, survey: Survey, entries: HostArray) -> str:
    """The picture holds nothing but the map, so this is said beside it."""
    (low, high, floor), parts = scale.spacing, []
    if low < high:
        ends = f"{low:.6g} (blue) through 0 (white) to {high:.6g} (rust)"
        ends = ends if scale.diverges else f"{low:.6g} (indigo) to {high:.6g} (yellow)"
        parts.append(f"the colours run from {ends}{' on a log scale' * (floor is not None)}")
        parts += _rare_ends(scale, entries)
    elif survey.low == survey.high:
        parts.append(f"every finite value is {survey.low:.6g}")
    for mark, count in survey.marks.items():
        parts.append(_MARK_WORDS[mark])
        if mark in NONFINITE:
            # One pixel among millions is hard to find by eye.
            has_mark = entries == MARK_COLORS[mark]
            y, x = divmod(int(has_mark.argmax()), entries.shape[1])
            parts[-1] += f" ({count:,}{f', from the pixel x={x}, y={y}' * bool(has_mark[y, x])})"
    return "; ".join(parts)


def _job(shape: Shape, strips: Callable[[], Callable[[slice], HostArray]]) -> Job:
    """`strips` does the work, and gives a function from some rows to their colours."""

    def fill(target: Target) -> None:
        colors = strips()
        target.store(
            [target.emit(HOST, (rows, *whole(shape[1:])), colors(slice(rows.start, rows.stop)))]
            for rows in split_range(shape[0], _STRIP_ROWS)
        )

    return Job(shape, _UINT8, fill)


def _own_colors(engine: Engine, subject: Subject, sheet: Sheet) -> Job:
    def strips() -> Callable[[slice], HostArray]:
        planes = Display(engine, "", Transposed(subject.values(engine), (2, 0, 1)), "")
        if words := _cell_words(sheet.cell, 1):
            note(f"a pixel is the mean colour of {words}; --size allows a larger picture")
        return shrink_colors(planes, sheet.cell).__getitem__

    return _job((*sheet.shape, subject.content.shape[-1]), strips)


def _heat_map(engine: Engine, subject: Subject, sheet: Sheet, options: PictureOptions) -> Job:
    def strips() -> Callable[[slice], HostArray]:
        geometry, display = subject.layout.geometry, Display(engine, "", subject.values(engine), "")
        display.has_channels = geometry.channels is not None
        if subject.with_border and geometry.crops:
            display.zones = ZoneMap(subject.content.shape, geometry)
        entries, scale, survey = paint(display, sheet, options.heat)
        if legend := _legend(scale, survey, entries):
            note(legend)
        if words := _cell_words(sheet.cell, display.axes.lengths.channels):
            note(f"a pixel is the {'mean' if options.heat.averages else 'most extreme'} of {words}")
        return lambda rows: palette(scale.diverges)[entries[rows]]

    return _job((*sheet.shape, 3), strips)


def _require_room(engine: Engine, sheet: Sheet) -> None:
    """A picture of the usual size is made under any budget."""
    needed, budget = math.prod(sheet.shape) * _PIXEL_BYTES, engine.resources.memory
    if needed > max(budget, PictureOptions().size ** 2 * _PIXEL_BYTES):
        raise TensorError(
            f"a picture of {sheet.shape[1]} × {sheet.shape[0]} pixels takes {format_size(needed)}, "
            f"more than the memory budget of {format_size(budget)}",
            "Lower --size, or raise --memory.",
        )


def picture_of(engine: Engine, subject: Subject, options: PictureOptions) -> Job:
    """Bytes by row, column and channel. Nothing is read until it runs."""
    shape = shape_of(subject.box)
    if not math.prod(shape):
        raise TensorError(f"the shape {shape} has no values to draw", "Check the index and the layout.")
    has_channels = subject.is_colors or subject.layout.geometry.channels is not None
    sheet = Sheet.plan(SliceAxes(shape, has_channels), options.size)
    _require_room(engine, sheet)
    if subject.is_colors:
        if options.heat.is_asked:
            note("these bytes are written as colours, with no scale; --dtype int16 makes a heat map of them")
        return _own_colors(engine, subject, sheet)
    if len(shape) > 2 and shape[-1] in (3, 4) and shape[-2] > 4 * shape[-1] and not has_channels:
        note(
            f"each tile is {shape[-1]} values wide: only uint8 of shape (H, W, 3 or 4) is taken as colours; "
            "copy --transpose can put the channels first"
        )
    return _heat_map(engine, subject, sheet, options)
