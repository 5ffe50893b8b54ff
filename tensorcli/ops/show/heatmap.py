"""Slices reduced to bins for a heatmap. Every value is read, so that no NaN or Inf can hide."""

import math
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Backend, HostArray
from tensorcli.core.blocks import plan_grid
from tensorcli.core.border import Zone
from tensorcli.core.dtypes import FLOAT64, is_complex, require_number
from tensorcli.core.regions import Region, c_strides, flat_boxes, size_of, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import sliced
from tensorcli.ops.execute.passes import read_pass
from tensorcli.ops.show.display import Display, SliceAxes


class Bin(NamedTuple):
    """How many slices, rows and columns one bin takes. It takes all channels."""

    slices: int
    rows: int
    columns: int


class Plane(IntEnum):
    """What is added up in each bin."""

    # The finite values that set the colour, and their number.
    TOTAL = 0
    FINITE = 1
    NAN = 2
    POSINF = 3
    NEGINF = 4
    INVALID = 5
    PADDING = 6


class Heat(NamedTuple):
    # By panel, row and column; NaN where a bin has no finite value to show.
    means: HostArray
    # By `Plane`, then as the means.
    counts: HostArray


class _HeatPass(NamedTuple):
    values: Tensor
    zones: Tensor | None
    border_only: bool
    axes: SliceAxes
    size: Bin
    first_slice: int

    @property
    def divisor(self) -> float:
        """A power of two that keeps the totals of float64 from overflowing."""
        count = math.prod(self.size) * self.axes.lengths.channels
        return 2.0 ** (count - 1).bit_length()


def _planes(heat_pass: _HeatPass, region: Region) -> dict[Plane, HostArray]:
    block = heat_pass.values.read(region)
    values = (np.abs(block) if is_complex(block.dtype) else block).astype(FLOAT64)
    shown = np.isfinite(values)
    planes = {}
    if not shown.all():
        planes = {
            Plane.NAN: np.isnan(values),
            Plane.POSINF: values == np.inf,
            Plane.NEGINF: values == -np.inf,
        }
    if heat_pass.zones is not None:
        zones = heat_pass.zones.read(region)
        if heat_pass.border_only:
            planes = {plane: found & (zones == Zone.PADDING) for plane, found in planes.items()}
            shown = shown & (zones == Zone.PADDING)
        else:
            planes |= {Plane.INVALID: zones == Zone.INVALID, Plane.PADDING: zones == Zone.PADDING}
            shown = shown & (zones == Zone.VALID)
    return planes | {Plane.TOTAL: np.where(shown, values / heat_pass.divisor, 0), Plane.FINITE: shown}


def _bin_block(heat_pass: _HeatPass, backend: Backend, region: Region) -> tuple[list[HostArray], HostArray]:
    """The bins that a block touches on each of the three axes, and its sums for them."""
    lead, rows, columns = heat_pass.axes.split(region)
    slices = np.array([-heat_pass.first_slice])
    for span, stride in zip(lead, c_strides(heat_pass.axes.lead), strict=True):
        slices = np.add.outer(slices, np.array(span) * stride).reshape(-1)
    positions = (slices, np.arange(rows.start, rows.stop), np.arange(columns.start, columns.stop))
    bins = [places // size for places, size in zip(positions, heat_pass.size, strict=True)]
    starts = [np.flatnonzero(np.diff(numbers, prepend=-1)) for numbers in bins]
    channels = heat_pass.axes.lengths_of(region).channels
    sums = np.zeros((len(Plane), *map(len, starts)))
    for plane, block in _planes(heat_pass, region).items():
        part = np.add.reduceat(block.reshape(len(slices), len(rows), -1), starts[2] * channels, 2, FLOAT64)
        sums[plane] = np.add.reduceat(np.add.reduceat(part, starts[1], 1), starts[0], 0)
    return [numbers[first] for numbers, first in zip(bins, starts, strict=True)], sums


def measure_heat(display: Display, slices: range, size: Bin) -> Heat:
    """Bins for some consecutive slices, counted in C order."""
    values, axes, engine = display.values, display.axes, display.engine
    require_number(values.dtype, "--heatmap")
    heat_pass = _HeatPass(values, display.zones, display.region == "padding", axes, size, slices.start)
    lengths = (len(slices), axes.lengths.rows, axes.lengths.columns)
    totals = np.zeros((len(Plane), *(-(-length // step) for length, step in zip(lengths, size, strict=True))))
    for lead in flat_boxes(axes.lead, slices.start, slices.stop):
        box = (*lead, *whole(values.shape[len(lead) :]))
        part = sliced(values, box)
        grid = plan_grid(part.shape, part.grain, display.block_size)
        regions = (
            tuple(outer[span.start : span.stop] for outer, span in zip(box, block, strict=True))
            for block in grid
        )
        sweep = read_pass("binning", [values], len(grid), grid.block_elements)._replace(
            total_bytes=size_of(box) * values.dtype.itemsize, computes=False
        )
        for bins, sums in engine.map(partial(_bin_block, heat_pass), regions, sweep):
            totals[np.ix_(np.arange(len(Plane)), *bins)] += sums
    with np.errstate(all="ignore"):
        return Heat(totals[Plane.TOTAL] / totals[Plane.FINITE] * heat_pass.divisor, totals)
