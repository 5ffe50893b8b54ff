"""A few numbers that stand for a tensor, and finding the nearest among those of many."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.backend import Backend, HostArray
from tensorcli.core.blocks import plan_c_order
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, flat_boxes, split_range, whole
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.passes import read_pass

LENGTH = 24
# Up to this size, one read of everything is quicker than several small ones.
_READ_WHOLE = 1 << 16
# Where a larger tensor's runs of values start. Its ends are avoided, since they are often padding.
_RUN_STARTS = (0.236, 0.528, 0.854)
# Squares of numbers up to this cannot overflow.
_LARGEST = 1e140
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LARGE_PER_TASK = 16
_QUERIES_AT_ONCE = 128

# Gives the same numbers for tensors that hold the same values in C order, whatever their shapes.
Sampler = Callable[[Tensor, int], HostArray]


@lru_cache(256)
def _scattered(shape: Shape) -> tuple[HostArray, ...]:
    """An index in each of LENGTH equal stretches."""
    size = math.prod(shape)
    steps = np.arange(LENGTH)
    positions = (steps + steps * 0.618 % 1) * size // LENGTH if size > LENGTH else steps[:size]
    return np.unravel_index(positions.astype(int), shape)


def some_values(tensor: Tensor, block_elements: int) -> HostArray:
    if tensor.size <= LENGTH:
        return np.ravel(tensor.read(whole(tensor.shape)))
    if tensor.size <= _READ_WHOLE:
        return np.asarray(tensor.read(whole(tensor.shape))[_scattered(tensor.shape)])
    starts = (int(share * tensor.size) for share in _RUN_STARTS)
    length = LENGTH // len(_RUN_STARTS)
    boxes = (box for start in starts for box in flat_boxes(tensor.shape, start, start + length))
    return np.concatenate([tensor.read(box).flatten() for box in boxes])


def _tamed(values: HostArray) -> HostArray:
    """Adding zero makes a negative zero positive."""
    return np.asarray(np.clip(np.where(np.isfinite(values), values, 0), -_LARGEST, _LARGEST) + 0.0)


def _real(values: HostArray) -> HostArray:
    return values.real if values.dtype.kind == "c" else values


def signed_sums(tensor: Tensor, block_elements: int) -> HostArray:
    """Every value is added to one of the sums, with a sign that follows from its position.

    Two tensors' sums are then about as far apart as the tensors are.
    """
    sums, start = np.zeros(LENGTH), 0
    for region in plan_c_order(tensor.shape, block_elements):
        interrupts.checkpoint()
        values = _tamed(_real(np.ravel(tensor.read(region))).astype(FLOAT64))
        mixed = np.arange(start + 1, start + 1 + values.size, dtype=np.uint64) * _GOLDEN
        mixed = ((mixed ^ mixed >> np.uint64(29)) * _GOLDEN >> np.uint64(40)).astype(np.int64)
        halves = np.bincount(mixed % (2 * LENGTH), values, 2 * LENGTH)
        sums, start = sums + halves[:LENGTH] - halves[LENGTH:], start + values.size
    return sums


def _sample_each(sampler: Sampler, elements: int, backend: Backend, tensors: Sequence[Tensor]) -> HostArray:
    samples, is_read = np.zeros((len(tensors), LENGTH)), np.ones((len(tensors), 1), bool)
    for at, tensor in enumerate(tensors):
        interrupts.checkpoint()
        try:
            values = _real(sampler(tensor, elements)) if tensor.size else np.zeros(0)
            samples[at, : values.size] = values
        except TensorError:
            is_read[at] = False
    return np.where(is_read, _tamed(samples), np.nan)


def sample_all(engine: Engine, sampler: Sampler, tensors: Sequence[Tensor]) -> HostArray:
    """A row for each tensor, which is NaN if it cannot be read."""
    # The time of small tensors goes to Python, where threads only hinder each other.
    small = [at for at, tensor in enumerate(tensors) if tensor.size <= _READ_WHOLE]
    large = [at for at, tensor in enumerate(tensors) if tensor.size > _READ_WHOLE]
    tasks = [small, *(large[part.start : part.stop] for part in split_range(len(large), _LARGE_PER_TASK))]
    elements = min(_READ_WHOLE, engine.host_elements)
    sweep = read_pass("pairing", tensors, len(tasks), 0)
    sweep = sweep._replace(task_bytes=sweep.task_bytes + 64 * elements, total_bytes=0, computes=False)
    results = engine.map(
        partial(_sample_each, sampler, elements), ([tensors[at] for at in task] for task in tasks), sweep
    )
    samples = np.empty((len(tensors), LENGTH))
    for task, found in zip(tasks, results, strict=True):
        samples[task] = found
    return samples


def nearest(queries: HostArray, targets: HostArray, radii: HostArray) -> Iterator[tuple[float, int, int]]:
    """The distance, the query and its nearest target, for each query that has one within its radius.

    Both are sorted by the number in which they vary most, so that a query meets only its neighbours.
    """
    column = int(targets.var(axis=0).argmax())
    query_order, target_order = (np.argsort(each[:, column], kind="stable") for each in (queries, targets))
    line, middle = targets[target_order, column], targets.mean(axis=0)
    centered = targets[target_order] - middle
    half_squares = (centered * centered).sum(axis=1) / 2
    for part in split_range(len(queries), _QUERIES_AT_ONCE):
        some = query_order[part.start : part.stop]
        first = np.searchsorted(line, (queries[some, column] - radii[some]).min())
        stop = np.searchsorted(line, (queries[some, column] + radii[some]).max(), "right")
        if first == stop:
            continue
        closeness = (queries[some] - middle) @ centered[first:stop].T - half_squares[first:stop]
        best = target_order[first + closeness.argmax(axis=1)]
        distances = np.linalg.norm(queries[some] - targets[best], axis=1)
        near = distances <= radii[some]
        yield from zip(distances[near].tolist(), some[near].tolist(), best[near].tolist(), strict=True)
