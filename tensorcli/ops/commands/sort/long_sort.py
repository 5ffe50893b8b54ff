"""Sorting one line that is longer than a block, with all workers."""

from functools import partial
from typing import Any

from tensorcli.core.backend import Backend
from tensorcli.core.regions import split_range
from tensorcli.engines.base import Engine
from tensorcli.kernels.sort_keys import Columns, keep_first
from tensorcli.ops.commands.sort.long_line import LongLine
from tensorcli.ops.commands.sort.spilled_sort import sort_through_scratch
from tensorcli.ops.execute.passes import Target, batch_size


def _first_of(line: LongLine, backend: Backend, span: range) -> tuple[Columns | None, bool]:
    best, lossy = None, False
    for piece in line.pieces(span):
        columns, lost = line.read(backend, piece)
        best, lossy = keep_first(backend, best, columns, line.kept), lossy or lost
    return best, lossy


def _select_first(engine: Engine, line: LongLine, step: int, target: Target) -> bool:
    best, lossy = None, False
    sweep = line.sweep("selecting", line.length, step)
    for columns, lost in engine.map(partial(_first_of, line), split_range(line.length, step), sweep):
        assert columns is not None
        best, lossy = keep_first(engine.backend, best, columns, line.kept), lossy or lost
    assert best is not None
    target.store([line.put_sorted(best, 0, engine.backend, range(line.kept))])
    return lossy


def _sort_in_memory(engine: Engine, line: LongLine, step: int, target: Target) -> bool:
    columns = line.new_columns(engine.backend, line.length)
    sweep = line.sweep("reading", line.length, step)
    losses = list(engine.map(partial(line.read_into, columns, 0), split_range(line.length, step), sweep))
    engine.sort_shared(columns[0])
    sweep = line.sweep("writing", line.kept, step)
    target.store(engine.map(partial(line.put_sorted, columns, 0), split_range(line.kept, step), sweep))
    return any(losses)


def _count_ties(line: LongLine, backend: Backend, span: range) -> list[int]:
    """How many values come before zero, are zero, and are NaN."""
    counts = [0, 0, 0]
    for piece in line.pieces(span):
        (keys,), _ = line.read(backend, piece)
        for at, mask in enumerate((keys < 0, keys == 0, keys == line.records.order.nan_key)):
            counts[at] += int(backend.xp.count_nonzero(mask))
    return counts


def _put_ties(line: LongLine, backend: Backend, item: tuple[range, tuple[int, int]]) -> list[Any]:
    span, starts = item[0], list(item[1])
    order, payloads = line.records.order, []
    for piece in line.pieces(span):
        values = line.tensors[0].read((piece,), backend)
        keys, _ = order.keys(backend, values)
        for at, key in enumerate((0, order.nan_key)):
            tied = values[keys == key]
            payloads.append(line.put(backend, starts[at], tied))
            starts[at] += tied.size
    return payloads


def _restore_ties(engine: Engine, line: LongLine, step: int, target: Target) -> None:
    """Write the zeros and NaNs again from the input, which has their signs, bits and order."""
    sweep = line.sweep("placing zeros and NaNs", line.length, step)
    counts = list(engine.map(partial(_count_ties, line), split_range(line.length, step), sweep))
    zero_at, nan_at = sum(each[0] for each in counts), line.length - sum(each[2] for each in counts)
    items = []
    for span, (_, zeros, nans) in zip(split_range(line.length, step), counts, strict=True):
        if (zeros and zero_at < line.kept) or (nans and nan_at < line.kept):
            items.append((span, (zero_at, nan_at)))
        zero_at, nan_at = zero_at + zeros, nan_at + nans
    target.store(engine.map(partial(_put_ties, line), items, sweep._replace(count_items=len(items))))


def sort_line(engine: Engine, line: LongLine, target: Target) -> None:
    step = line.piece_elements * batch_size(engine, line.length // line.piece_elements)
    sweep = line.sweep("", line.length, step)
    # The process has room beside the budget for the pieces of a few tasks, but not of many.
    spare = engine.work_memory - max(0, engine.workers - 4) * sweep.task_bytes
    fits = line.length * line.record_bytes * engine.sort_overhead <= spare
    if line.kept <= line.piece_elements:
        lossy = _select_first(engine, line, step, target)
    elif engine.shares_memory and fits and len(line.records.dtypes) == 1:
        lossy = _sort_in_memory(engine, line, step, target)
    else:
        lossy = sort_through_scratch(engine, line, target)
    if lossy:
        _restore_ties(engine, line, step, target)
