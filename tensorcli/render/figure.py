"""`copy --plot`: a figure with axes and units, drawn by matplotlib."""

import io
from typing import Any

import numpy as np

from tensorcli.core.axes import as_text
from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError, missing_extra
from tensorcli.core.picture_options import PictureOptions
from tensorcli.kernels.color_scale import ColorScale
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.heatmap import Box, CellSize, divide_up, pool
from tensorcli.ops.show.plot import MOST_LINES, lines_of, long_axes, plane_of
from tensorcli.ops.variables.variable import Variable
from tensorcli.render.words import escape

_INCHES, _DOTS_PER_INCH = (8, 4.5), 150
# No more points than there are pixels across the axes, so that the renderer drops no peak.
_POINTS, _CELLS = 1000, (450, 800)
_TICKS = 5
# Names come from files, so a dollar sign in one is no formula.
_SETTINGS = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tensorcli",
}


def _caption(name: str, variable: Variable | None) -> str:
    attrs = variable.attrs if variable else {}
    long_name, units = (as_text(attrs.get(key)) for key in ("long_name", "units"))
    is_plain = units and variable and not variable.origin.times
    return escape(f"{long_name or name} ({units})" if is_plain else long_name or name)


def _laid_out(ruler: Any, plane: Display, axis: int, step: int, variable: Variable) -> HostArray:
    """Label one of the figure's axes, and return where on it every `step`-th position lies."""
    name, line, positions = (
        plane.names[axis],
        plane.coordinates.get(axis),
        range(0, plane.values.shape[axis], step),
    )
    ruler.set_label_text(_caption(name or "index", variable.coordinates.get(name or "")))
    is_scale = line is not None and line.is_number and line.trend().direction != 0
    places = np.array([line[at] if line and is_scale else plane.labels[axis][at] for at in positions], float)
    if line is not None and (line.times or not is_scale):
        count = len(positions) if line.is_text and len(positions) <= 3 * _TICKS else _TICKS
        ticks = np.unique(np.linspace(0, len(positions) - 1, count).round().astype(int))
        ruler.set_ticks(places[ticks], list(map(escape, line.labels([positions[at] for at in ticks]))))
    return places


def _draw_lines(axes: Any, display: Display, variable: Variable, caption: str) -> None:
    lines = lines_of(display, _POINTS)
    places = _laid_out(axes.xaxis, lines.display, lines.axis, lines.step, variable)
    drawn = []
    for low, high in zip(lines.pooled.low[0], lines.pooled.high[0], strict=True):
        gaps = np.pad(np.isnan(low), 1, constant_values=True)
        # A value between two gaps has no line to show it.
        alone = np.flatnonzero(gaps[:-2] & gaps[2:]) * 2
        both = np.stack([low, high], 1).reshape(-1)
        drawn += axes.plot(
            places.repeat(2), both, linewidth=1, marker="." if len(alone) else "", markevery=alone.tolist()
        )
    axes.set_ylabel(caption)
    axes.grid(alpha=0.3)
    if lines.names:
        axes.legend(drawn, [f" {escape(name)}" for name in lines.names], fontsize="small")


def _draw_map(axes: Any, plane: Display, variable: Variable, caption: str, options: PictureOptions) -> None:
    from matplotlib.colors import Normalize, SymLogNorm

    cell = CellSize(1, *map(divide_up, plane.values.shape, _CELLS))
    pooled = pool(plane, Box.all_of(plane), cell, options.heat)
    scale = ColorScale.of(pooled.map_summary, options.heat)
    low, high, floor = scale.spacing
    if scale.diverges and options.heat.value_range[:2] == (None, None):
        # White is zero.
        low, high = -max(-low, high), max(-low, high)
    rows = _laid_out(axes.yaxis, plane, 0, cell.rows, variable)
    columns = _laid_out(axes.xaxis, plane, 1, cell.columns, variable)
    norm = Normalize(low, high) if floor is None else SymLogNorm(floor, vmin=low, vmax=high)
    colors = "RdBu_r" if scale.diverges else "viridis"
    mesh = axes.pcolormesh(
        columns, rows, scale.shown(pooled)[0], shading="nearest", cmap=colors, norm=norm, rasterized=True
    )
    axes.set_facecolor("0.8")
    if 0 not in plane.coordinates:
        # Row 0 goes at the top, as in a matrix.
        axes.invert_yaxis()
    axes.figure.colorbar(mesh, label=caption)


def figure_bytes(display: Display, variable: Variable, kind: str, options: PictureOptions) -> bytes:
    """`kind` is "png" or "svg". A plane is a map if it has latitudes and longitudes, or too many rows."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError as error:
        raise missing_extra("--plot", "plot") from error
    long, shape = long_axes(display), display.values.shape
    if len(long) > 2:
        raise TensorError(
            f"--plot draws lines or one map, and the shape is {shape}", "Take a part with an index or --sel."
        )
    lines = [display.coordinates[axis] for axis in long if axis in display.coordinates]
    is_geographic = (
        len(lines) == 2 and any(each.is_latitude for each in lines) and not any(each.times for each in lines)
    )
    caption = _caption(variable.origin.selected.name, variable)
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(_INCHES, _DOTS_PER_INCH, layout="constrained")
        axes = figure.subplots()
        if len(long) == 2 and (is_geographic or min(shape[axis] for axis in long) > MOST_LINES):
            _draw_map(axes, plane_of(display, long).north_up(), variable, caption, options)
        else:
            _draw_lines(axes, display, variable, caption)
        fixed = [f"{name} = {line.labels([0])[0]}" for name, line in display.fixed.items()]
        axes.set_title(escape(", ".join([variable.origin.node.address, *fixed])), fontsize="medium")
        stream = io.BytesIO()
        try:
            figure.savefig(stream, format=kind, metadata={"Date": None} if kind == "svg" else None)
        except (ValueError, OverflowError, IndexError) as error:
            raise TensorError(
                f"matplotlib cannot lay out an axis for these values: {error}",
                "If they are near the largest float, scale them down with transform.",
            ) from error
    return stream.getvalue()
