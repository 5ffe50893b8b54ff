"""Reducing groups of positions on an axis, and running windows along it."""

import math
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import Grain, Grid, plan_grid, suits
from tensorcli.core.regions import Region, shape_of, split_range, to_slice, with_axis
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Gathered, View
from tensorcli.engines.base import Engine
from tensorcli.kernels.reducers import AxisReducer, State
from tensorcli.ops.execute.passes import Computed, Emitter, Target, block_elements, read_pass, require_memory
from tensorcli.ops.execute.staging import staged

# Each task covers at least this many window widths, so that little is read twice.
_WIDTHS_IN_A_STRETCH = 4


class Grouped(View):
    """One axis as two: the groups, and the members of each. Reducing the second reduces every group.

    `members` has a row of positions for each group, and -1 after the last of a short one. Those places hold
    `filler`, which must change no result; if it is None, they repeat the group's first member.
    """

    def __init__(self, base: Tensor, axis: int, members: HostArray, filler: float | None) -> None:
        shape = (*base.shape[:axis], *members.shape, *base.shape[axis + 1 :])
        order, chunks, phase = base.grain
        # A block takes as many groups as a stored chunk has members of, so as to decode it only once.
        touched = max(1, int(((members >= 0) & (members < chunks[axis])).any(axis=1).sum()))
        grain = Grain(
            tuple(new for old in order for new in ((old, old + 1) if old == axis else (old + (old > axis),))),
            (*chunks[:axis], touched, -(-chunks[axis] // touched), *chunks[axis + 1 :]),
            (*phase[:axis], 0, 0, *phase[axis + 1 :]),
        )
        super().__init__([base], shape, base.dtype, grain)
        self.axis, self.members, self.filler, self.computes = axis, members, filler, True

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        axis, xp, shape = self.axis, backend.xp, shape_of(region)
        groups = self.members[to_slice(region[axis])]
        wanted = groups[:, to_slice(region[axis + 1])]
        is_filler = wanted < 0
        if self.filler is not None and is_filler.all():
            filler = backend.upload(np.array([self.filler], self.dtype))
            return xp.broadcast_to(filler, shape)
        # Any position will do under a filler, and one that is read anyway costs nothing.
        stand_ins = groups[:, :1] if self.filler is None else wanted.max()
        positions = np.where(is_filler, stand_ins, wanted).reshape(-1)
        span, tensor = range(positions[0], positions[-1] + 1), self.base
        if len(span) != len(positions) or (np.diff(positions) != 1).any():
            span, tensor = range(len(positions)), Gathered(self.base, axis, positions)
        block = tensor.read((*region[:axis], span, *region[axis + 2 :]), backend).reshape(shape)
        if self.filler is None or not is_filler.any():
            return block
        mask = backend.upload(is_filler.reshape(*wanted.shape, *[1] * (len(shape) - axis - 2)))
        return xp.where(mask, backend.upload(np.array([self.filler], self.dtype)), block)


def _rows(state: Any, start: int, stop: int) -> Any:
    """Some of the results that a state is for. A count that all of them share stays as it is."""
    if isinstance(state, tuple):
        return tuple(_rows(part, start, stop) for part in state)
    return state if isinstance(state, int) else state[start:stop]


class Windowed(Computed):
    """The reduction of every whole window along the first of the reducer's kept axes.

    The reducer's job has one more axis than the tensor: the window, which is last, and is reduced.
    """

    def __init__(self, base: Tensor, reducer: AxisReducer, keepdims: bool) -> None:
        self.reducer, self.axis, self.width = reducer, reducer.job.kept[0], reducer.job.shape[-1]
        self.shown = [axis for axis in range(base.ndim) if keepdims or axis not in reducer.reduced]
        self.count = base.shape[self.axis] - self.width + 1
        shape = shape_of(self._place(with_axis(tuple(map(range, base.shape)), self.axis, range(self.count))))
        super().__init__([base], shape, reducer.dtype)

    def _place(self, region: Region) -> Region:
        return tuple(range(1) if axis in self.reducer.reduced else region[axis] for axis in self.shown)

    def _slid(self, backend: Backend, steps: State, count: int, rows: int) -> State:
        """The states of `count` windows, merged from single steps by doubling the width each time."""
        merge, done = partial(self.reducer.merge, backend), 0
        total: State | None = None
        length = count + self.width - 1
        for power in (1 << bit for bit in range(self.width.bit_length())):
            if self.width & power:
                part = _rows(steps, done * rows, (done + count) * rows)
                total, done = part if total is None else merge(total, part), done + power
            if 2 * power <= self.width:
                length -= power
                steps = merge(
                    _rows(steps, 0, length * rows), _rows(steps, power * rows, (power + length) * rows)
                )
        assert total is not None
        return total

    def _emit(
        self, tensor: Tensor, grid: Grid, emit: Emitter, backend: Backend, item: tuple[range, range]
    ) -> Any:
        (windows, numbers), reducer, state = item, self.reducer, None
        steps = range(windows.start, windows.stop + self.width - 1)
        for number in numbers:
            region = with_axis(grid[number], self.axis, steps)
            block = tensor.read(region, backend).reshape(*shape_of(region), 1)
            more = reducer.lift(backend, (*region, range(1)), block)
            state = more if state is None else reducer.merge(backend, state, more)
        assert state is not None
        region = with_axis(region, self.axis, windows)
        rows = math.prod(len(region[axis]) for axis in reducer.job.kept[1:])
        results = reducer.finish(backend, self._slid(backend, state, len(windows), rows), region)
        return [emit(backend, self._place(region), results)]

    def fill(self, engine: Engine, target: Target) -> None:
        tensor, axis, elements = self.base, self.axis, 2 * block_elements(engine, [self.base])
        plane = (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
        stretch = min(self.count, max(_WIDTHS_IN_A_STRETCH * self.width, elements // math.prod(plane)))
        steps = stretch + self.width - 1
        require_memory(engine, 64 * steps, f"a window of {self.width:,}")
        others = tuple(each for each in self.reducer.reduced if each < tensor.ndim)
        # Whole stored chunks would make blocks that are far too large.
        grain = Grain.of(tensor.ndim, order=tensor.grain.order)
        grid = plan_grid(plane, grain, max(1, elements // steps), along=others)
        block = (*grid.block[:axis], steps, *grid.block[axis + 1 :])
        if math.prod(tensor.grain.chunks) > 1 and not suits(block, tensor.shape, tensor.grain, tensor.size):
            tensor = staged(engine, tensor, tensor.grain.order)
        tiles = list(split_range(len(grid), math.prod(grid.counts[each] for each in others)))
        items = ((windows, numbers) for windows in split_range(self.count, stretch) for numbers in tiles)
        sweep = read_pass("reducing", [tensor], -(-self.count // stretch) * len(tiles), 2 * math.prod(block))
        target.store(engine.map(partial(self._emit, tensor, grid, target.emit), items, sweep))
