"""A tensor as the pixels of a picture: the heat map of each slice as a tile, or its own colours."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.picture_options import HeatOptions
from tensorcli.core.regions import Shape, split_range
from tensorcli.kernels.color_scale import ColorScale
from tensorcli.kernels.palettes import BLANK
from tensorcli.kernels.pooling import MapSummary, PooledCells
from tensorcli.ops.show.display import Display, SliceAxes
from tensorcli.ops.show.heatmap import Box, CellSize, divide_up, pool

# The pixels between tiles.
_GAP = 1
# The share of the memory budget that one cell is given: about twice what pooling it takes.
_CELL_BYTES = 96
# However small the budget, so many cells are pooled together.
_LEAST_BAND = 1 << 12
# The last leading axis runs across the sheet, unless that makes one side this many times the other.
_LONGEST_ASPECT = 4


class Tiling(NamedTuple):
    """How slices are tiled in a picture: in C order, `across` to a row, each of `tile` pixels."""

    cell: CellSize
    tile: tuple[int, int]
    down: int
    across: int

    @classmethod
    def plan(cls, axes: SliceAxes, size: int) -> "Tiling":
        """Choose the tiling that pools least, and then the squarest, within `size` pixels a side."""
        slices, rows, columns, _ = axes.lengths
        most = (size + _GAP) // (1 + _GAP)
        merged = divide_up(slices, most * most)
        tiles = divide_up(slices, merged)

        def laid_out(across: int) -> Tiling:
            down = divide_up(tiles, across)
            height, width = ((size + _GAP) // count - _GAP for count in (down, across))
            cell = CellSize(merged, divide_up(rows, height), divide_up(columns, width))
            return cls(cell, (divide_up(rows, cell.rows), divide_up(columns, cell.columns)), down, across)

        def cost(sheet: Tiling) -> tuple[int, bool, int]:
            is_natural = len(axes.lead) > 1 and merged == 1 and sheet.across == axes.lead[-1]
            is_natural &= max(sheet.shape) <= _LONGEST_ASPECT * min(sheet.shape)
            return math.prod(sheet.cell), not is_natural, sum(sheet.shape) + max(sheet.shape)

        return min(map(laid_out, range(min(tiles, most), divide_up(tiles, most) - 1, -1)), key=cost)

    @property
    def shape(self) -> Shape:
        counts = self.down, self.across
        return tuple(count * (side + _GAP) - _GAP for count, side in zip(counts, self.tile, strict=True))


def _bands(display: Display, cell: CellSize) -> list[Box]:
    """Parts of the map that fit the memory budget: runs of whole tiles, or of the rows of one."""
    box = Box.all_of(display)
    _, height, width = box.cells(cell)
    most = max(_LEAST_BAND, display.engine.resources.memory // _CELL_BYTES)
    return [
        Box(slices, rows, box.columns)
        for slices in split_range(len(box.slices), cell.slices * max(1, most // (height * width)))
        for rows in split_range(len(box.rows), cell.rows * max(1, most // width))
    ]


def _place(band: Box, cell: CellSize) -> tuple[range, slice]:
    """The tiles of a band, and the rows that it has of each."""
    tile, row = band.slices.start // cell.slices, band.rows.start // cell.rows
    tiles, rows, _ = band.cells(cell)
    return range(tile, tile + tiles), slice(row, row + rows)


def paint(display: Display, sheet: Tiling, options: HeatOptions) -> tuple[HostArray, ColorScale, MapSummary]:
    """The palette's entry for each pixel. If the cells exceed the budget, the tensor is read twice."""
    bands, whole = _bands(display, sheet.cell), Box.all_of(display)

    def sweep() -> Iterator[PooledCells]:
        return (pool(display, band, sheet.cell, options, whole) for band in bands)

    held, map_summary = list(sweep()) if len(bands) == 1 else None, MapSummary()
    for pooled in held or sweep():
        map_summary = map_summary.plus(pooled.map_summary)
    scale, (height, width) = ColorScale.of(map_summary, options), sheet.tile
    entries = np.full((sheet.down, height + _GAP, sheet.across, width + _GAP), BLANK, np.uint8)
    for band, pooled in zip(bands, held or sweep(), strict=True):
        tiles, rows = _place(band, sheet.cell)
        down, across = np.divmod(np.array(tiles), sheet.across)
        entries[down, rows, across, :width] = scale.colors(pooled)
    return entries.reshape(sheet.down * (height + _GAP), -1)[:-_GAP, :-_GAP], scale, map_summary


def shrink_colors(planes: Display, cell: CellSize) -> HostArray:
    """The mean colour of each cell, by row, column and channel. `planes` has a slice for each channel."""
    means = np.empty(Box.all_of(planes).cells(cell), np.uint8)
    for band in _bands(planes, cell):
        channels, rows = _place(band, cell)
        means[channels, rows] = np.rint(pool(planes, band, cell, HeatOptions(averages=True)).low)
    return np.moveaxis(means, 0, -1)
