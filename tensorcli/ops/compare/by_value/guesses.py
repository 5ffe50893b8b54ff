"""The ways in which a tensor may hold another: as it is, with its axes in another order, or as a slice."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from tensorcli.core.regions import Shape, whole, with_axis
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import sliced, transposed
from tensorcli.ops.compare.pairs import squeezed
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.variables.variable import Variable

_MOST_AXES = 5
# A fused tensor is tried with parts of so many lengths, none of which goes into it more often than this.
_MOST_LENGTHS, _MOST_PARTS = 16, 1024


class Slice(NamedTuple):
    axis: int
    span: range

    def __str__(self) -> str:
        """As an index."""
        return ":, " * self.axis + f"{self.span.start}:{self.span.stop}"


class Unpaired:
    """A tensor that its name did not pair."""

    def __init__(self, name: str, side: int, selected: Selected, variable: Variable) -> None:
        self.name, self.side, self.selected, self.variable = name, side, selected, variable
        self.values, self.shape = variable.values, variable.values.shape
        # What of it has been paired: slices along one axis, or None for all of it.
        self.taken: list[Slice | None] = []

    def is_free(self, cut: Slice | None) -> bool:
        return all(
            cut and other and cut.axis == other.axis and not _overlap(cut.span, other.span)
            for other in self.taken
        )

    def gaps(self) -> list[Slice]:
        """What its slices have left of it."""
        cuts = sorted(filter(None, self.taken), key=lambda cut: cut.span.start)
        if not cuts:
            return []
        axis = cuts[0].axis
        edges = [0, *(edge for _, span in cuts for edge in (span.start, span.stop)), self.shape[axis]]
        return [Slice(axis, span) for span in map(range, edges[::2], edges[1::2]) if span]


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


class Guess(NamedTuple):
    """A view of a tensor that may hold, in C order, the values of one on the other side."""

    owner: Unpaired
    # What that one must have, such as a shape.
    key: Hashable
    axes: tuple[int, ...] | None = None
    # Before the axes are moved.
    cut: Slice | None = None

    def values(self) -> Tensor:
        values = self.owner.values
        if self.cut:
            values = sliced(values, with_axis(whole(values.shape), *self.cut))
        return transposed(values, self.axes) if self.axes else values


@cache
def _orders(shape: Shape, wanted: Shape) -> list[tuple[int, ...] | None]:
    """Each order of the axes that gives `wanted`, but for axes of length 1. None leaves them as they are."""
    long = [axis for axis, length in enumerate(shape) if length != 1]
    orders: list[tuple[int, ...] | None] = []
    for order in itertools.permutations(long) if len(long) <= _MOST_AXES else [tuple(long)]:
        if tuple(shape[axis] for axis in order) != squeezed(wanted):
            continue
        moved, units = iter(order), iter(sorted({*range(len(shape))} - {*long}))
        axes = [*(next(units if length == 1 else moved, None) for length in wanted), *units]
        orders.append(None if list(order) == long else tuple(axis for axis in axes if axis is not None))
    return orders


def _lengths(shape: Iterable[int]) -> Shape:
    return tuple(sorted(length for length in shape if length != 1))


def transposings(tensors: Iterable[Unpaired], shapes: Iterable[Shape]) -> Iterator[Guess]:
    """Those that give one of the shapes."""
    by_lengths = defaultdict(list)
    for shape in shapes:
        by_lengths[_lengths(shape)].append(shape)
    for tensor in tensors:
        for shape in by_lengths.get(_lengths(tensor.shape), ()):
            yield from (Guess(tensor, shape, axes) for axes in _orders(tensor.shape, shape) if axes)


def _starts(tensor: Unpaired, axis: int, length: int) -> set[int]:
    """A tensor is tried only at its ends until a part is found. Unrelated ones then cost little."""
    if not tensor.taken:
        return {0, tensor.shape[axis] - length}
    gaps = [gap.span for gap in tensor.gaps() if gap.axis == axis and len(gap.span) >= length]
    return {
        at for gap in gaps for at in (*range(gap.start, gap.stop - length + 1, length), gap.stop - length)
    }


def slicings(tensors: Iterable[Unpaired], shapes: Iterable[Shape]) -> Iterator[Guess]:
    """The slices that have one of the shapes, with their axes in any order."""
    # By the lengths across the slice's axis, and then by its length along that.
    parts: dict[Shape, dict[int, list[Shape]]] = defaultdict(lambda: defaultdict(list))
    for shape in shapes:
        lengths = _lengths(shape)
        if lengths and 0 not in lengths:
            parts[lengths][1].append(shape)
            for length, at in {length: at for at, length in enumerate(lengths)}.items():
                parts[lengths[:at] + lengths[at + 1 :]][length].append(shape)

    @cache
    def fitting(across: Shape, total: int) -> list[int]:
        lengths = (length for length in parts.get(across, ()) if length < total <= length * _MOST_PARTS)
        return sorted(lengths, key=lambda length: (total % length > 0, -length))[:_MOST_LENGTHS]

    for tensor in tensors:
        for axis, total in enumerate(tensor.shape):
            before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
            across = _lengths(before + after)
            for length in fitting(across, total):
                for start, shape in itertools.product(
                    sorted(_starts(tensor, axis, length)), parts[across][length]
                ):
                    cut = Slice(axis, range(start, start + length))
                    orders = _orders((*before, length, *after), shape)
                    yield from (Guess(tensor, shape, axes, cut) for axes in orders)
