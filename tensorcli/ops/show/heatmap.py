"""Slices pooled into the cells of a heat map. Every value is read, so that no outlier or NaN can hide."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Backend
from tensorcli.core.blocks import plan_grid
from tensorcli.core.dtypes import require_number
from tensorcli.core.picture_options import HeatOptions
from tensorcli.core.regions import Region, c_strides, flat_boxes, size_of
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import sliced
from tensorcli.kernels.pooling import CellRuns, MapCells, PooledCells, Pooler, drawn_values
from tensorcli.ops.execute.passes import read_pass
from tensorcli.ops.show.display import Display, SliceAxes

# About this many values are sampled to find what is typical in a map.
_SAMPLE = 1000


class CellSize(NamedTuple):
    """How many slices, rows and columns one cell takes. It takes all channels."""

    slices: int = 1
    rows: int = 1
    columns: int = 1


class Box(NamedTuple):
    """A range of slices in C order, and a range of rows and of columns in each. No range is empty."""

    slices: range
    rows: range
    columns: range

    @classmethod
    def all_of(cls, display: Display) -> "Box":
        return cls._make(map(range, display.axes.lengths[:3]))

    def cells(self, cell: CellSize) -> tuple[int, ...]:
        return tuple(divide_up(len(span), size) for span, size in zip(self, cell, strict=True))


def divide_up(length: int, parts: int) -> int:
    return -(-length // max(1, parts))


def _sample_steps(lengths: tuple[int, ...]) -> list[int]:
    steps = [1] * len(lengths)
    while math.prod(counts := list(map(divide_up, lengths, steps))) > 2 * _SAMPLE:
        axis = counts.index(max(counts))
        # An odd step avoids sampling the same position in every tile of a tiled tensor.
        steps[axis] = 2 * steps[axis] + 1
    return steps


class _Pooling(NamedTuple):
    values: Tensor
    zones: Tensor | None
    axes: SliceAxes
    box: Box
    cell: CellSize
    pooler: Pooler
    sample_steps: list[int]


def _pool_block(job: _Pooling, backend: Backend, region: Region) -> tuple[Any, ...]:
    """The arguments of `MapCells.add`."""
    lead, rows, columns = job.axes.split(region)
    slices = np.zeros(1, np.int64)
    for span, stride in zip(lead, c_strides(job.axes.lead), strict=True):
        slices = np.add.outer(slices, np.arange(span.start, span.stop) * stride).reshape(-1)
    places = [slices, np.arange(rows.start, rows.stop), np.arange(columns.start, columns.stop)]
    runs = [
        CellRuns.of(at - span.start, size) for at, span, size in zip(places, job.box, job.cell, strict=True)
    ]
    sampled = [
        np.flatnonzero(at % step == step // 2) for at, step in zip(places, job.sample_steps, strict=True)
    ]
    starts = [run.starts for run in runs]
    # Channels lie along the row.
    channels = job.axes.lengths_of(region).channels
    starts[2], sampled[2] = starts[2] * channels, sampled[2] * channels
    shape = (len(slices), len(rows), -1)
    zones = None if job.zones is None else job.zones.read(region).reshape(shape)
    with np.errstate(all="ignore"):
        values = drawn_values(job.values.read(region).reshape(shape))
        return [run.cells for run in runs], *job.pooler.pool(values, zones, starts, sampled)


def pool(
    display: Display, box: Box, cell: CellSize, options: HeatOptions, within: Box | None = None
) -> PooledCells:
    """Pool the values of a box into cells. If the box is a part of a larger map, `within` is that map."""
    values, axes, engine = display.values, display.axes, display.engine
    require_number(values.dtype, "a heat map")
    volume = math.prod(cell) * axes.lengths.channels
    pooler = Pooler(options.averages, volume, options.value_range.log, display.region == "padding")
    job = _Pooling(
        values, display.zones, axes, box, cell, pooler, _sample_steps(tuple(map(len, within or box)))
    )
    pools = MapCells(pooler, box.cells(cell))
    for lead in flat_boxes(axes.lead, box.slices.start, box.slices.stop):
        outer = (*lead, *axes.region((), box.rows, box.columns))
        part = sliced(values, outer)
        grid = plan_grid(part.shape, part.grain, display.block_size)
        regions = (
            tuple(edge[span.start : span.stop] for edge, span in zip(outer, block, strict=True))
            for block in grid
        )
        sweep = read_pass("pooling", [values], len(grid), grid.block_elements)._replace(
            total_bytes=size_of(outer) * values.dtype.itemsize, computes=False
        )
        for found in engine.map(partial(_pool_block, job), regions, sweep):
            pools.add(*found)
    return pools.finished()
