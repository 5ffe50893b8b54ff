"""`scan`: running totals along an axis."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.axes import Axis, axis_number
from tensorcli.core.backend import Array, Backend
from tensorcli.core.blocks import Grid, plan_grid
from tensorcli.core.dtypes import FLOAT32, DType, is_inexact, is_narrow_float
from tensorcli.core.regions import index_in, shifted, split_range
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.kernels.encoding import is_missing, with_missing
from tensorcli.kernels.primitives import as_rows
from tensorcli.kernels.totals import Number, Partial, Total
from tensorcli.ops.execute.passes import Computed, Emitter, Target, batch_size, block_elements, read_pass
from tensorcli.ops.execute.staging import flattened, line_of
from tensorcli.ops.variables.conventions import Preserves
from tensorcli.ops.variables.variable import Variable


class ScanOptions(NamedTuple):
    op: str = "sum"
    # None scans the flattened tensor.
    axis: Axis | None = -1
    exclusive: bool = False
    init: Number | None = None


class _ScanPass(NamedTuple):
    """One pass of a scan. Blocks are numbered along the axis first, so a strip of lines is consecutive
    blocks.
    """

    tensor: Tensor
    grid: Grid
    total: Total
    axis: int
    exclusive: bool
    dtype: DType
    emit: Emitter

    @property
    def shows_order(self) -> bool:
        """Whether scanning blocks out of turn could change the result, by overflow or by float64 rounding."""
        total = self.total
        is_rounded = is_inexact(self.dtype) and not total.ordered
        return is_rounded and (total.op == "prod" or self.dtype == total.dtype)

    @property
    def _may_be_missing(self) -> bool:
        """Whether a total can be missing. It is until the first value, unless it has an initial value."""
        return self.tensor.has_missing and self.total.init is None and not self.exclusive

    def _read(self, backend: Backend, number: int) -> list[Array]:
        """Read the values, with missing ones replaced so that they add nothing.

        If a total can be missing, this also gives numbers whose running total shows where the first value is.
        """
        values, xp = (
            backend.widen(self.tensor.read(self.grid[number], backend), self.tensor.dtype),
            backend.xp,
        )
        if not self.tensor.has_missing:
            return [values]
        gaps, identity = is_missing(xp, values), values.dtype.type(self.total.identity)
        other = values.dtype.type(self.total.identity == 0)
        return [xp.where(gaps, identity, each) for each in (values, other)[: 1 + self._may_be_missing]]

    def _results(self, backend: Backend, running: Partial) -> Array:
        totals = running[0]
        if self.tensor.has_missing:
            is_empty = running[-1] == (self.total.identity if self._may_be_missing else np.nan)
            totals = with_missing(backend.xp, totals, is_empty)
        return backend.narrow(totals, self.dtype)

    def _part(self, partial: Partial, part: slice) -> Partial:
        return tuple(array[(slice(None),) * self.axis + (part,)] for array in partial)

    def totals(self, backend: Backend, numbers: range) -> Partial:
        """The total that some blocks of one strip add to each of its lines."""
        others = tuple(axis for axis in range(self.tensor.ndim) if axis != self.axis)
        merged: Partial = ()
        for number in numbers:
            blocks = self._read(backend, number)
            rows = (as_rows(backend.xp, values, others, (self.axis,)) for values in blocks)
            more = tuple(array for each in rows for array in self.total.of_rows(backend.xp, each))
            merged = self.total.merge(backend.xp, merged, more) if merged else more
        shape = (*blocks[0].shape[: self.axis], 1, *blocks[0].shape[self.axis + 1 :])
        return tuple(array.reshape(shape) for array in merged)

    def scan(self, backend: Backend, item: tuple[range, Partial]) -> tuple[list[Any], Partial]:
        """Scan some blocks, given the total before them in their strip. Also returns the total after them."""
        xp, total, (numbers, carry), payloads = backend.xp, self.total, item, []
        for number in numbers:
            region = self.grid[number]
            running = tuple(array for values in self._read(backend, number) for array in total.lift(values))
            if region[self.axis].start == 0:
                carry = total.start(backend) if self.exclusive or total.init is not None else ()
            head = self._part(running, slice(0, 1))
            for array, first in zip(head, total.merge(xp, carry, head) if carry else (), strict=False):
                array[...] = first
            running = total.running(xp, running, self.axis)
            before, carry = carry, tuple(array.copy() for array in self._part(running, slice(-1, None)))
            if self.exclusive:
                pairs = zip(before, carry, self._part(running, slice(0, -1)), strict=True)
                running = tuple(
                    xp.concatenate([xp.broadcast_to(a, last.shape), b], self.axis) for a, last, b in pairs
                )
            if wrapped := total.first_wrapped(xp, running):
                raise total.overflow(index_in(region, wrapped[0]), wrapped[1])
            payloads.append(self.emit(backend, region, self._results(backend, running)))
        # The total is of no use after the end of a strip.
        return payloads, carry if region[self.axis].stop < self.tensor.shape[self.axis] else ()


def _with_carries(engine: Engine, sweep: _ScanPass, batch: int) -> Iterator[tuple[range, Partial]]:
    """Runs of blocks, each with the total before it. A second pass, a little ahead, works out the totals."""
    grid, total = sweep.grid, sweep.total
    per_strip = grid.counts[sweep.axis]

    def stretches() -> Iterator[range]:
        return (
            shifted(part, start)
            for start in range(0, len(grid), per_strip)
            for part in split_range(per_strip, batch)
        )

    plan = read_pass("adding up", [sweep.tensor], len(grid), grid.block_elements)._replace(total_bytes=0)
    carry: Partial = ()
    for numbers, more in zip(stretches(), engine.map(sweep.totals, stretches(), plan), strict=True):
        if numbers.start % per_strip == 0:
            carry = () if total.init is None else total.start(engine.backend)
        yield numbers, carry
        carry = total.merge(engine.backend.xp, carry, more) if carry else more


def _in_turn(engine: Engine, sweep: _ScanPass, batch: int) -> Iterator[list[Any]]:
    """Scan the blocks one after another, so that each starts from exactly where the last one ended."""
    grid = sweep.grid
    plan = read_pass("scanning", [sweep.tensor], 1, grid.block_elements)
    carry: Partial = ()
    with engine.progress.track(plan.label, plan.total_bytes) as advance:
        for numbers in split_range(len(grid), batch):
            [(payloads, carry)] = engine.map(sweep.scan, [(numbers, carry)], plan._replace(total_bytes=0))
            advance(plan.total_bytes * len(numbers) / len(grid))
            yield payloads


def _fill(engine: Engine, sweep: _ScanPass, target: Target) -> None:
    tensor, grid, axis = sweep.tensor, sweep.grid, sweep.axis
    per_strip, batch = grid.counts[axis], batch_size(engine, len(grid))
    items: Iterator[tuple[range, Partial]]
    if per_strip <= 4 * batch:
        batch = max(1, batch // per_strip) * per_strip
        count, items = -(-len(grid) // batch), ((numbers, ()) for numbers in split_range(len(grid), batch))
    elif sweep.shows_order:
        target.store(_in_turn(engine, sweep, batch))
        return
    else:
        count, items = len(grid) // per_strip * -(-per_strip // batch), _with_carries(engine, sweep, batch)
    scanned = engine.map(sweep.scan, items, read_pass("scanning", [tensor], count, grid.block_elements))
    target.store(payloads for payloads, _ in scanned)


class _Scanned(Computed):
    def __init__(self, engine: Engine, values: Tensor, options: ScanOptions, along: int | None) -> None:
        shape, self.axis = line_of(values.shape, along)
        self.total = Total(options.op, values.dtype, shape[self.axis], options.init)
        dtype = FLOAT32 if is_narrow_float(values.dtype) else values.dtype
        super().__init__([values], shape, dtype if is_inexact(dtype) else self.total.dtype)
        self.exclusive = options.exclusive
        self.block = self._grid(engine, values).block if shape == values.shape else None

    def _grid(self, engine: Engine, tensor: Tensor) -> Grid:
        return plan_grid(tensor.shape, tensor.grain, block_elements(engine, [tensor]), along=(self.axis,))

    def fill(self, engine: Engine, target: Target) -> None:
        tensor = flattened(engine, self.base, self.shape)
        settings = self.total, self.axis, self.exclusive, self.dtype
        _fill(engine, _ScanPass(tensor, self._grid(engine, tensor), *settings, target.emit), target)


def scan(engine: Engine, options: ScanOptions, inputs: Sequence[Variable]) -> Variable:
    [variable] = inputs
    values = _Scanned(
        engine,
        variable.values,
        options,
        None if options.axis is None else axis_number(options.axis, variable.dims),
    )
    preserves = {"sum": Preserves.UNITS, "prod": Preserves.NONE}.get(options.op, Preserves.QUANTITY)
    label = f"running {options.op} of {variable.label}"
    if values.shape == variable.shape:
        return variable.derived(values, label, variable.dims, preserves)
    return variable.derived(values, label, (), preserves, frozenset(filter(None, variable.dims)))
