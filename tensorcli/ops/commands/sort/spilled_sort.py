"""Sorting a line that does not fit in memory.

Workers sort runs into scratch files. Samples of the runs then split the order into buckets that fit in
memory, and each bucket gathers its part of every run and is sorted on its own. A splitter is a key
together with its place, so that equal keys split too and stay in their order.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Backend
from tensorcli.core.regions import shifted, split_range
from tensorcli.engines.base import Engine, Pass
from tensorcli.kernels.sort_keys import Columns, sorted_columns
from tensorcli.ops.commands.sort.long_line import LongLine
from tensorcli.ops.execute.passes import Target
from tensorcli.ops.execute.staging import discard, scratch_array
from tensorcli.storage.file_array import WritableArray

# Each bucket reads from each run, so more runs than this are merged in several rounds.
_MAX_RUNS = 256
_MAX_RUN_ELEMENTS = 1 << 28


class _Edge(NamedTuple):
    """A splitter: its key, its place in the scratch file, and for each run a window with the cut in it."""

    key: Any
    place: int
    windows: Sequence[range]


class _Bucket(NamedTuple):
    runs: Sequence[range]
    low: _Edge | None
    high: _Edge | None


def _save(
    line: LongLine,
    files: Sequence[WritableArray],
    columns: Columns,
    origin: int,
    backend: Backend,
    span: range,
) -> list[Any]:
    for file, column in zip(files, columns, strict=True):
        for piece in line.pieces(span):
            file.write(
                (piece,), backend.download(column[piece.start - origin : piece.stop - origin], file.dtype)
            )
    return []


def _sort_run(line: LongLine, files: Sequence[WritableArray], backend: Backend, run: range) -> bool:
    columns = line.new_columns(backend, len(run))
    lossy = line.read_into(columns, run.start, backend, run)
    _save(line, files, sorted_columns(backend, columns), run.start, backend, run)
    return lossy


def _cuts(keys: WritableArray, runs: Sequence[range], edge: _Edge) -> Iterator[int]:
    for run, window in zip(runs, edge.windows, strict=True):
        if edge.place in run:
            yield edge.place
        else:
            before = np.searchsorted(
                keys.load((window,)), edge.key, "right" if run.start < edge.place else "left"
            )
            yield window.start + int(before)


def _merge_bucket(
    line: LongLine,
    files: Sequence[WritableArray],
    deliver: Callable[..., list[Any]],
    backend: Backend,
    bucket: _Bucket,
) -> list[Any]:
    runs, low, high = bucket
    starts = [run.start for run in runs] if low is None else list(_cuts(files[0], runs, low))
    stops = [run.stop for run in runs] if high is None else list(_cuts(files[0], runs, high))
    origin = runs[0].start + sum(starts) - sum(run.start for run in runs)
    columns, filled = line.new_columns(backend, sum(stops) - sum(starts)), 0
    spans = list(filter(None, map(range, starts, stops)))
    for file, span in itertools.product(files, spans):
        file.prefetch((span,))
    for piece in (piece for span in spans for piece in line.pieces(span)):
        for file, column in zip(files, columns, strict=True):
            column[filled : filled + len(piece)] = file.read((piece,), backend)
        filled += len(piece)
    return deliver(sorted_columns(backend, columns), origin, backend, range(origin, origin + filled))


def _buckets(keys: WritableArray, runs: Sequence[range], capacity: int) -> Iterator[_Bucket]:
    """Split the order into buckets of at most `capacity`. The samples fill three quarters, to leave slack."""
    stride = max(1, capacity // (4 * len(runs)))
    sampled = [run[stride - 1 :: stride] for run in runs]
    samples = np.concatenate([keys.load((places,)) for places in sampled])
    owners = np.repeat(np.arange(len(runs)), [len(places) for places in sampled])
    order = np.argsort(samples, kind="stable")
    per_bucket = max(1, 3 * capacity // (4 * stride))
    passed, low = np.zeros(len(runs), np.int64), None
    for at in range(per_bucket, len(order), per_bucket):
        passed += np.bincount(owners[order[at - per_bucket : at]], minlength=len(runs))
        windows = [
            run[count * stride : (count + 1) * stride]
            for run, count in zip(runs, passed.tolist(), strict=True)
        ]
        owner = owners[order[at]]
        high = _Edge(samples[order[at]], sampled[owner][passed[owner]], windows)
        yield _Bucket(runs, low, high)
        low = high
    yield _Bucket(runs, low, None)


def sort_through_scratch(engine: Engine, line: LongLine, target: Target) -> bool:
    """Sort one line through scratch files. Returns True if the keys lost bits of zeros or NaNs."""
    # Carried values need the order, and a second copy of everything to gather into.
    cost = (
        line.record_bytes * engine.sort_overhead
        if len(line.records.dtypes) == 1
        else 2 * line.record_bytes + 24 * engine.sort_overhead
    )
    reading = line.sweep("sorting runs", line.length, line.piece_elements)
    lanes = max(1, min(engine.workers, engine.work_memory // (4 * reading.task_bytes)))
    share = (engine.work_memory // lanes - reading.task_bytes) // cost
    capacity = max(line.piece_elements, min(share, -(-line.length // lanes), _MAX_RUN_ELEMENTS))

    def new_files() -> list[WritableArray]:
        made = [scratch_array(engine, (line.length,), dtype) for dtype in line.records.dtypes]
        for file in made:
            file.spare_the_cache()
        return made

    def sweep(label: str, count: int) -> Pass:
        paths = [*reading.paths, *(file.file.path for file in files)]
        return Pass(label, reading.total_bytes, count, capacity * cost + reading.task_bytes, paths=paths)

    files, run_length = new_files(), capacity
    runs = sweep("sorting runs", -(-line.length // capacity))
    losses = list(engine.map(partial(_sort_run, line, files), split_range(line.length, capacity), runs))
    fan_in = max(2, min(_MAX_RUNS, capacity // 16))
    while files:
        merged = new_files() if run_length * fan_in < line.length else []
        buckets = (
            bucket
            for group in split_range(line.length, run_length * fan_in)
            for bucket in _buckets(
                files[0], [shifted(run, group.start) for run in split_range(len(group), run_length)], capacity
            )
        )
        task = partial(
            _merge_bucket, line, files, partial(_save, line, merged) if merged else line.put_sorted
        )
        target.store(engine.map(task, buckets, sweep("merging", 1 + 4 * line.length // (3 * capacity))))
        for file in files:
            discard(file)
        files, run_length = merged, run_length * fan_in
    return any(losses)
