"""A tensor as a few lines. Each point has the least and the greatest of its values, so no peak is hidden."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from tensorcli.core.dtypes import require_number
from tensorcli.core.errors import TensorError
from tensorcli.core.picture_options import HeatOptions
from tensorcli.core.views import sliced, transposed
from tensorcli.kernels.pooling import PooledCells
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.heatmap import Box, CellSize, divide_up, pool

MOST_LINES = 8


def long_axes(display: Display) -> list[int]:
    return [axis for axis, length in enumerate(display.values.shape) if length > 1]


def plane_of(display: Display, axes: Sequence[int]) -> Display:
    """The display with only these axes, in this order. The others must have length 1."""
    plane, shape = copy(display), display.values.shape
    selection = tuple(range(length) if axis in axes else 0 for axis, length in enumerate(shape))
    plane.values = transposed(sliced(display.values, selection), [sorted(axes).index(axis) for axis in axes])
    plane.labels, plane.names = [display.labels[at] for at in axes], tuple(display.names[at] for at in axes)
    plane.coordinates = {axes.index(at): line for at, line in display.coordinates.items() if at in axes}
    plane.has_channels, plane.zones = False, None
    return plane


class Lines(NamedTuple):
    """`display` has a row for each line, or is one line."""

    display: Display
    # How many values make a point.
    step: int
    pooled: PooledCells

    @property
    def axis(self) -> int:
        return self.display.values.ndim - 1

    @property
    def names(self) -> list[str]:
        """The name of each line, or None if there is only one line."""
        if not self.axis:
            return []
        labels = self.display.label_texts(0, range(self.display.values.shape[0]))
        return [f"{self.display.names[0] or 'row'} {label}" for label in labels]


def lines_of(display: Display, points: int) -> Lines:
    """The lines to plot: the rows, unless only the columns are few enough, or the rows are times."""
    require_number(display.values.dtype, "--plot")
    axes, shape = long_axes(display), display.values.shape
    if (
        not display.values.size
        or not 1 <= len(axes) <= 2
        or (axes[1:] and min(shape[at] for at in axes) > MOST_LINES)
    ):
        raise TensorError(
            f"--plot draws one line or up to {MOST_LINES} rows, and the shape is {shape}",
            "Take a part with an index or --sel, or draw it with --heatmap.",
        )
    is_time = axes[0] in display.coordinates and display.coordinates[axes[0]].times is not None
    if axes[1:] and shape[axes[1]] <= MOST_LINES and (is_time or shape[axes[0]] > MOST_LINES):
        axes.reverse()
    plane = plane_of(display, axes)
    step = divide_up(plane.values.shape[-1], points)
    return Lines(plane, step, pool(plane, Box.all_of(plane), CellSize(1, 1, step), HeatOptions()))
