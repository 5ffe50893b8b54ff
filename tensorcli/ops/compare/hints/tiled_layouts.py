"""Hints that ACTUAL is laid out as a kernel keeps it: in tiles, in blocks of channels, or with a pitch."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tensorcli.core.regions import Shape, flat_boxes
from tensorcli.core.views import sliced
from tensorcli.ops.compare.hints.confirming import diff_command
from tensorcli.ops.compare.hints.failing_pair import FailingPair
from tensorcli.ops.compare.hints.moved_values import in_order, in_shape, inverse
from tensorcli.ops.reports.verdicts import Hint
from tensorcli.ops.show.suggestions import number_list
from tensorcli.ops.variables.rearranging import Rearranging

_BLOCKS = (2, 4, 8, 16, 32, 64, 128)
# Rows are padded to a multiple of one of these, or by so many values.
_ALIGNMENTS, _PADDINGS = (4, 8, 16, 32, 64, 128, 256), (1, 2, 4, 8, 16)
# A row and its padding are at most so many times the row.
_MOST_PITCH = 16


class _Layout(NamedTuple):
    # EXPECTED's shape with axes split in two, and the order in which ACTUAL has those.
    split: Shape
    order: tuple[int, ...]
    words: str


def _dividing(length: int) -> list[int]:
    return [block for block in _BLOCKS if block < length and length % block == 0]


def _layouts(shape: Shape) -> Iterator[_Layout]:
    rank = len(shape)
    for axis, length in enumerate(shape[:-1]):
        for block in _dividing(length):
            split = (*shape[:axis], length // block, block, *shape[axis + 1 :])
            order = (*range(axis + 1), *range(axis + 2, rank + 1), axis + 1)
            like = f", like NCHW{block}c" if (rank, axis) == (4, 1) else ""
            yield _Layout(split, order, f"with axis {axis} in blocks of {block} that come last{like}")
    *leading, height, width = shape
    for block in _dividing(width):
        for axis in range(rank - 1):
            split = (*shape[:-1], width // block, block)
            order = (*range(axis), rank - 1, *range(axis, rank - 1), rank)
            yield _Layout(
                split, order, f"with its last axis in blocks of {block}, each whole before the next"
            )
    for down, across in itertools.product(_dividing(height), _dividing(width)):
        split = (*leading, height // down, down, width // across, across)
        order = (*range(rank - 1), rank, rank - 1, rank + 1)
        yield _Layout(split, order, f"in tiles of {down} x {across}")


def _agrees_at(case: FailingPair, *starts: int, count: int = 1) -> bool:
    """Whether values pass from these positions, in C order, of ACTUAL and of EXPECTED."""
    actual, expected = (
        case.read_flat(tensor, list(flat_boxes(tensor.shape, start, start + count)))
        for tensor, start in zip((case.actual, case.expected), starts, strict=True)
    )
    return bool(case.failing(actual, expected).mean() <= (0 if case.fails_by_value else 0.5))


def _tiled_hints(case: FailingPair) -> Iterator[Hint]:
    size = case.expected.size
    # The first and the last value stay where they are in all these layouts.
    if not (_agrees_at(case, 0, 0) and _agrees_at(case, size - 1, size - 1)):
        return
    layouts = list(_layouts(case.expected.shape))
    for split, order, words in layouts:
        predicted = in_order(in_shape(case.expected, split), order)
        shape = predicted.shape
        unmoved = None if case.found is None else in_shape(case.expected, shape)
        if case.explains_by_moving(in_shape(case.actual, shape), predicted, unmoved, math.log2(len(layouts))):
            command = None
            if not any(how.is_asked for how in case.pair.moves):
                moves = Rearranging(), Rearranging(order, case.shape)
                command = diff_command(case.pair, moves=moves, copy=["--reshape", number_list(split)])
            detail = f"It is EXPECTED {words}; its true shape is {shape}."
            yield case.hint("blocked", detail, command, shape=shape, axes=inverse(order))
            return


def _pitches(case: FailingPair, width: int, rows: int) -> list[int]:
    """A buffer that has EXPECTED's size has lost its last rows to the padding."""
    size = case.actual.size
    if size > case.expected.size:
        return [size // rows] if size % rows == 0 and size // rows <= _MOST_PITCH * width else []
    aligned = (-(-width // unit) * unit for unit in _ALIGNMENTS)
    pitches = {*aligned, *(width + more for more in _PADDINGS)}
    return sorted(pitch for pitch in pitches if width < pitch <= size // 3)


def _pitched_hints(case: FailingPair) -> Iterator[Hint]:
    width = case.expected.shape[-1]
    rows, count = case.expected.size // width, min(width, 16)
    if rows < 2 or not _agrees_at(case, 0, 0, count=count):
        return
    for pitch in _pitches(case, width, rows):
        if not _agrees_at(case, pitch, width, count=count):
            continue
        held = min(rows, case.actual.size // pitch)
        line = sliced(in_shape(case.actual, (case.actual.size,)), (range(held * pitch),))
        actual = sliced(in_shape(line, (held, pitch)), (range(held), range(width)))
        predicted = sliced(in_shape(case.expected, (rows, width)), (range(held), range(width)))
        unmoved = None
        if case.found is not None:
            line = sliced(in_shape(case.expected, (case.expected.size,)), (range(held * pitch),))
            unmoved = sliced(in_shape(line, (held, pitch)), (range(held), range(width)))
        if case.explains_by_moving(actual, predicted, unmoved, 4):
            command = None
            if case.shape == (*case.expected.shape[:-1], pitch):
                part = [*[slice(None)] * (len(case.shape) - 1), slice(width)]
                command = diff_command(case.pair, parts=(part, None))
            shape = (*case.expected.shape[:-1], pitch)
            detail = f"It is EXPECTED with a pitch: its rows of {width} values start {pitch} apart."
            yield case.hint(
                "blocked", detail, command, shape=shape, axes=tuple(range(len(shape))), pitch=pitch
            )
            return


def blocked_hints(case: FailingPair) -> list[Hint]:
    if case.expected.ndim < 2:
        return []
    tiled = list(_tiled_hints(case)) if case.actual.size == case.expected.size else []
    return tiled or list(_pitched_hints(case))
