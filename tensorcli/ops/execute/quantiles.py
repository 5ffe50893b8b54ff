"""Quantiles over any axes. The values behind one result are its *row*, and must all be seen together."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.blocks import Grain, Grid, plan_grid, run_length, suits
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.regions import Region, Shape, shape_of, split_range, to_slices, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.check_rules import Violations, missing
from tensorcli.kernels.encoding import with_missing
from tensorcli.kernels.quantiles import Quantiles
from tensorcli.kernels.sort_keys import Order
from tensorcli.ops.execute.passes import (
    Computed,
    Emitter,
    Target,
    batch_size,
    block_elements,
    fold,
    read_pass,
)
from tensorcli.ops.execute.radix_select import Ranking
from tensorcli.ops.execute.staging import staged

# Counted in blocks. A longer row is never held in memory, but ranked in passes of its own.
_LONGEST_HELD_ROW = 4
# Counted in blocks. Tiles are large so that reads stay long even if rows are not contiguous in storage.
_LARGEST_TILE = 32


class _Rows(NamedTuple):
    """The quantiles that are wanted, and along which axes."""

    shape: Shape
    reduced: tuple[int, ...]
    keepdims: bool
    wanted: Quantiles
    elements: int

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.reduced)

    @property
    def are_held(self) -> bool:
        return self.length <= _LONGEST_HELD_ROW * self.elements

    @property
    def width(self) -> int:
        """The memory that a row and its results take, in elements."""
        return self.length + 4 * len(self.wanted.fractions)

    def place(self, tile: Region) -> Region:
        """Where the results of a tile go."""
        spans = [
            range(1) if axis in self.reduced else span
            for axis, span in enumerate(tile)
            if self.keepdims or axis not in self.reduced
        ]
        count = len(self.wanted.fractions)
        return (range(count), *spans) if count > 1 else tuple(spans)

    def tiles(self, grain: Grain, most_rows: int) -> Grid:
        """Boxes of whole rows, as large as a block, or larger if the storage needs that."""
        across = tuple(1 if axis in self.reduced else n for axis, n in enumerate(self.shape))
        chunk_rows = math.prod(map(min, grain.chunks, across))
        planned = grain if chunk_rows <= most_rows else Grain.of(len(across), order=grain.order)
        count = min(most_rows, max(1, self.elements // self.width, chunk_rows))
        while True:
            grid = plan_grid(across, planned, count)
            tile = tuple(self.shape[at] if at in self.reduced else n for at, n in enumerate(grid.block))
            run = max(math.prod(grain.chunks), run_length(tile, self.shape, grain.order))
            if run >= self.elements // 16 or count >= min(most_rows, math.prod(across)):
                return Grid(self.shape, tile, grid.order, grid.phase)
            count = min(2 * count, most_rows)


class _TilePass(NamedTuple):
    tensor: Tensor
    rows: _Rows
    tiles: Grid
    emit: Emitter

    def _matrix(self, backend: Backend, tile: Region) -> Array:
        """The tile with a row for each result, in C order of the results. It is read a block at a time."""
        part, reduced = sliced(self.tensor, tile), self.rows.reduced
        order = [axis for axis in part.grain.order if part.shape[axis] > 1]
        kept = [axis for axis in range(part.ndim) if axis not in reduced]
        along = [axis for axis in part.grain.order if axis in reduced]
        # Whichever axes storage runs along go last, so that filling the matrix moves whole runs.
        is_across = bool(order) and order[-1] in kept
        axes = along + kept if is_across else kept + along
        held = backend.xp.empty([part.shape[axis] for axis in axes], backend.carrier(part.dtype))
        target = held.transpose([axes.index(axis) for axis in range(part.ndim)])
        for block in plan_grid(part.shape, part.grain, self.rows.elements):
            target[to_slices(block) or ...] = part.read(block, backend)
        return held.reshape(self.rows.length, -1).T if is_across else held.reshape(-1, self.rows.length)

    def run(self, backend: Backend, numbers: range) -> list[Any]:
        rows, order, payloads = self.rows, Order(self.tensor.dtype), []
        for tile in map(self.tiles.__getitem__, numbers):
            matrix = self._matrix(backend, tile)
            found = backend.xp.empty((len(rows.wanted.fractions), len(matrix)), FLOAT64)
            # A quarter of a block, with its keys and results, stays in the processor's cache.
            for span in split_range(len(matrix), max(1, rows.elements // 4 // rows.length)):
                some = slice(span.start, span.stop)
                found[:, some] = rows.wanted.of_rows(backend, order, matrix[some])
            del matrix
            payloads.append(self.emit(backend, rows.place(tile), found))
        return payloads


def _fill_by_tiles(engine: Engine, tensor: Tensor, rows: _Rows, tiles: Grid, target: Target) -> None:
    batch = max(1, batch_size(engine, len(tiles)) * rows.elements // max(rows.elements, tiles.block_elements))
    sweep = read_pass("selecting", [tensor], -(-len(tiles) // batch), min(rows.elements, tensor.size))
    result_bytes = 8 * len(rows.wanted.fractions) * (tiles.block_elements // rows.length)
    held = tiles.block_elements * tensor.dtype.itemsize + batch * result_bytes
    task = _TilePass(tensor, rows, tiles, target.emit).run
    sweep = sweep._replace(task_bytes=sweep.task_bytes + held)
    target.store(engine.map(task, split_range(len(tiles), batch), sweep))


def _fill_by_ranking(engine: Engine, tensor: Tensor, rows: _Rows, tiles: Grid, target: Target) -> None:
    for tile in tiles:
        ranking = Ranking(engine, "selecting", part := sliced(tensor, tile))
        left_out = ranking.nans if rows.wanted.skip_nan else 0
        if ranking.nans and not left_out and part.has_missing:
            [breach] = fold(engine, "selecting", [part], Violations([partial(missing, part.dtype)])) or [None]
            left_out = breach.total if breach else 0
        found = ranking.quantiles(
            rows.wanted, range(rows.length - left_out if left_out == ranking.nans else 0)
        )
        target.store(
            [[target.emit(HOST, rows.place(tile), with_missing(np, found, left_out == rows.length))]]
        )


def _reads_well(tiles: Grid, grain: Grain, elements: int) -> bool:
    # `suits` allows cutting a huge chunk, since readers cache one. A tile may cross too many to cache.
    chunk = math.prod(grain.chunks)
    return suits(tiles.block, tiles.shape, grain, elements if chunk == 1 else max(elements, chunk))


class QuantilesAlong(Computed):
    """The quantiles of a tensor that is not empty. If its rows are costly to read, it is first copied."""

    def __init__(
        self, engine: Engine, tensor: Tensor, reduced: tuple[int, ...], keepdims: bool, wanted: Quantiles
    ) -> None:
        elements = block_elements(engine, [tensor])
        rows = _Rows(tensor.shape, reduced, keepdims, wanted, elements)
        room = min(_LARGEST_TILE * elements, engine.work_memory // (4 * tensor.dtype.itemsize))
        most_rows = max(1, room // rows.width) if rows.are_held else 1
        stored = tensor.grain.order
        for order in (None, stored, tuple(sorted(stored, key=reduced.__contains__))):
            grain = tensor.grain if order is None else Grain.of(tensor.ndim, order=order)
            tiles = rows.tiles(grain, most_rows)
            if _reads_well(tiles, grain, elements):
                break
        shape, block = (shape_of(rows.place(whole(each))) for each in (tensor.shape, tiles.block))
        super().__init__([tensor], shape, FLOAT64, block)
        self.rows, self.tiles, self.order = rows, tiles, order

    def fill(self, engine: Engine, target: Target) -> None:
        tensor = self.base if self.order is None else staged(engine, self.base, self.order)
        fill = _fill_by_tiles if self.rows.are_held else _fill_by_ranking
        fill(engine, tensor, self.rows, self.tiles, target)
