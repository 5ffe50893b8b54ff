"""Hints for values that are right, but in the wrong places."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, whole, with_axis
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Transposed, reshaped, sliced
from tensorcli.ops.compare.hints.confirming import diff_command
from tensorcli.ops.compare.hints.failing_pair import FailingPair, widened
from tensorcli.ops.compare.pairs import squeezed
from tensorcli.ops.reports.verdicts import Hint
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.show.suggestions import number_list
from tensorcli.ops.variables.rearranging import Rearranging
from tensorcli.ops.workspace import Workspace

_MOST_AXES = 6
_FARTHEST_SHIFT = 8
# So many other tensors of the same shape are tried, the nearest in the file first.
_MOST_OTHERS = 64
# Lines are matched by so many of their values. Beyond so many lines, only exact copies are matched.
_MATCHED_VALUES = 48
_MOST_NOISY_LINES = 8192
# What ACTUAL is stored as and what EXPECTED is, for the axes that turn the first into the second.
_LAYOUTS: dict[tuple[int, ...], tuple[str, str]] = {
    (0, 2, 3, 1): ("NCHW", "NHWC"),
    (0, 3, 1, 2): ("NHWC", "NCHW"),
    (1, 2, 0): ("CHW", "HWC"),
    (2, 0, 1): ("HWC", "CHW"),
}


def in_shape(tensor: Tensor, shape: Shape) -> Tensor:
    return InMemory(tensor.array.reshape(shape)) if isinstance(tensor, InMemory) else reshaped(tensor, shape)


def in_order(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    return (
        InMemory(tensor.array.transpose(axes)) if isinstance(tensor, InMemory) else Transposed(tensor, axes)
    )


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(axes.index, range(len(axes))))


def _unmoved(case: FailingPair) -> Tensor | None:
    return None if case.found is None else case.expected


def reshaped_hints(case: FailingPair) -> Iterator[Hint]:
    pair, shape = case.pair, case.expected.shape
    if case.explains_by_moving(case.actual, in_shape(case.expected, case.shape), None, 0):
        moves = pair.moves[0]._replace(reshape=shape), pair.moves[1]
        detail = "It holds the same values in another shape"
        detail += "; --squeeze ignores axes of length 1." if squeezed(shape) == squeezed(case.shape) else "."
        yield case.hint("reshaped", detail, diff_command(pair, moves=moves))


def swapped_hints(case: FailingPair, work: Workspace, tensors: Mapping[str, Selected]) -> Iterator[Hint]:
    """`tensors` has those of EXPECTED, by name."""
    pair, own = case.pair, case.pair.expected.origin.node
    shape = case.pair.actual.origin.node.shape if case.found is None else own.shape
    listed = list(tensors.items())
    place = next((at for at, (_, each) in enumerate(listed) if each.node is own), 0)
    alike = [at for at, (_, each) in enumerate(listed) if each.node is not own and each.tensor.shape == shape]
    for at in sorted(alike, key=lambda at: abs(at - place))[:_MOST_OTHERS]:
        name, selected = listed[at]
        # A tensor that cannot be read says so in its own row.
        with suppress(TensorError):
            other = work.open(selected)
            if other.shape != case.shape or not is_number(other.values.dtype) or pair.expected.unmove:
                continue
            values = (
                pair.options.mask.apply(other).values if pair.options.mask and pair.unmasked else other.values
            )
            if case.explains_by_moving(case.actual, values, _unmoved(case), math.log2(len(alike))):
                unmasked = pair.unmasked and pair.unmasked._replace(expected=other)
                command = diff_command(pair._replace(expected=other, unmasked=unmasked))
                yield case.hint("swapped", f"It is another tensor of EXPECTED: {name}.", command, name=name)
                return


def _orders(actual: Shape, expected: Shape) -> list[tuple[int, ...]]:
    """Each distinct order in which ACTUAL may hold the axes of EXPECTED, as `numpy.transpose` takes it."""

    def oddness(order: tuple[int, ...]) -> tuple[bool, int, int]:
        is_hidden = tuple(expected[axis] for axis in order) != actual
        moved_units = sum(expected[axis] == 1 and axis != at for at, axis in enumerate(order))
        return is_hidden, moved_units, sum(after != axis + 1 for axis, after in itertools.pairwise(order))

    distinct: dict[tuple[int, ...], tuple[int, ...]] = {}
    for order in sorted(itertools.permutations(range(len(expected))), key=oddness):
        distinct.setdefault(tuple(axis for axis in order if expected[axis] > 1), order)
    return [order for moving, order in distinct.items() if list(moving) != sorted(moving)]


def _transposing_command(case: FailingPair, axes: tuple[int, ...], true_shape: Shape) -> str | None:
    """`axes` apply to ACTUAL once it is read in its true shape."""
    pair = case.pair
    actual, (first, second) = pair.actual.origin, pair.moves
    if true_shape == case.shape and first.reshape is None:
        return diff_command(pair, moves=(Rearranging(axes), second))
    is_bare = actual.description.raw.are_given and actual.picks_everything and not actual.layout.geometry
    if is_bare and "--raw-shape" in actual.node.container.needed_flags and not first.is_asked:
        options = {"--raw-shape": number_list(true_shape)}
        return diff_command(pair, moves=(Rearranging(axes), second), options=(options, {}))
    if second.is_asked:
        return None
    undoing = Rearranging(inverse(axes), None if true_shape == case.shape else case.shape)
    return diff_command(pair, moves=(first, undoing))


def transposed_hints(case: FailingPair) -> Iterator[Hint]:
    orders = _orders(case.shape, case.expected.shape) if case.expected.ndim <= _MOST_AXES else []
    for order in orders:
        stored = in_order(case.expected, order)
        predicted = in_shape(stored, case.shape)
        if not case.explains_by_moving(case.actual, predicted, _unmoved(case), math.log2(len(orders))):
            continue
        axes, is_hidden, (earlier, reshape) = (
            inverse(order),
            stored.shape != case.shape,
            case.pair.moves[0][:2],
        )
        if earlier is not None and reshape is None and not is_hidden:
            # The option that is given already is replaced, not added to.
            axes = tuple(int(earlier[axis]) for axis in axes)
        detail = "It holds the same values with the axes in another order"
        if axes in _LAYOUTS:
            detail += ", like {} read as {}".format(*_LAYOUTS[axes])
        detail += f"; its true shape is {stored.shape}." if is_hidden else "."
        facts = {"axes": axes, "shape": stored.shape} if is_hidden else {"axes": axes}
        yield case.hint("transposed", detail, _transposing_command(case, axes, stored.shape), **facts)
        return


def _cut(case: FailingPair, tensor: Tensor, axis: int, part: slice) -> Tensor:
    return sliced(tensor, with_axis(whole(case.shape), axis, range(case.shape[axis])[part]))


def parts_along(case: FailingPair, axis: int, part: slice) -> list[slice]:
    return [part if each == axis else slice(None) for each in range(len(case.shape))]


def _long_axes(case: FailingPair) -> list[int]:
    return [axis for axis, length in enumerate(case.shape) if length > 1]


def reversed_hints(case: FailingPair) -> Iterator[Hint]:
    backwards = slice(None, None, -1)
    for axis in _long_axes(case):
        if case.explains_by_moving(case.actual, _cut(case, case.expected, axis, backwards), case.expected, 2):
            command = diff_command(case.pair, parts=(parts_along(case, axis, backwards), None))
            yield case.hint("reversed", f"It is EXPECTED reversed along axis {axis}.", command, axis=axis)
            return


def shifted_hints(case: FailingPair) -> Iterator[Hint]:
    """Hints that the values are shifted along an axis. Those that come in at the edge may be anything."""
    for distance, axis, sign in itertools.product(range(1, _FARTHEST_SHIFT + 1), _long_axes(case), (1, -1)):
        if 2 * distance >= case.shape[axis]:
            continue
        here, there = (slice(distance, None), slice(None, -distance))[::sign]
        cuts = (case.actual, here), (case.expected, there), (case.expected, here)
        actual, predicted, unmoved = (_cut(case, tensor, axis, part) for tensor, part in cuts)
        if case.explains_by_moving(actual, predicted, unmoved, 6):
            places = f"{distance} place{'s' if distance > 1 else ''} {'later' if sign > 0 else 'earlier'}"
            command = diff_command(case.pair, parts=[parts_along(case, axis, part) for part in (here, there)])
            detail = f"It is EXPECTED shifted along axis {axis}: each value comes {places}."
            yield case.hint("shifted", detail, command, axis=axis, by=sign * distance)
            return


def _lines(block: HostArray, axis: int) -> HostArray:
    """A row for each index of the axis."""
    return np.moveaxis(block, axis, 0).reshape(block.shape[axis], -1)


def _matchings(actual: HostArray, expected: HostArray, *, allows_noise: bool) -> Iterator[HostArray]:
    """Guesses at which row of `expected` each row of `actual` is."""
    columns = np.unique(
        np.linspace(0, actual.shape[1] - 1, max(_MATCHED_VALUES, 4096 // len(actual))).astype(int)
    )
    a, e = (
        np.nan_to_num(widened(rows[:, columns]).real.astype(float), posinf=0, neginf=0)
        for rows in (actual, expected)
    )
    # Rows that are only reordered leave each column with the same values.
    apart, reordered = (np.abs(x - y).sum() for x, y in ((a, e), (np.sort(a, 0), np.sort(e, 0))))
    if not reordered < 0.75 * apart:
        return
    order = np.empty(len(a), int)
    order[np.lexsort(a.T)] = np.lexsort(e.T)
    yield order
    if allows_noise and len(a) <= _MOST_NOISY_LINES:
        middle, unit = e.mean(axis=0), np.abs(e).max() or 1.0
        a, e = (a - middle) / unit, (e - middle) / unit
        half_sizes, nearest = (e * e).sum(axis=1) / 2, []
        for start in range(0, len(a), 64):
            nearest.append((a[start : start + 64] @ e.T - half_sizes).argmax(axis=1))
            if np.unique(order := np.concatenate(nearest)).size < order.size:
                return
        yield order


def _order_text(order: HostArray) -> str:
    if order.tolist() == [2, 1, 0]:
        return "it has 2, 1, 0, like RGB for BGR"
    moved = np.flatnonzero(order != np.arange(order.size))
    if moved.size == 2:
        return f"indexes {moved[0]} and {moved[1]} are swapped"
    start = int(moved[0]) if moved[0] > 4 else 0
    listed = ", ".join(map(str, order[start : start + 8])) + (", …" if order.size > start + 8 else "")
    return f"from index {start} on it has {listed}" if start else f"it has {listed}"


def permuted_hints(case: FailingPair, axes: Sequence[int]) -> Iterator[Hint]:
    for axis in axes:
        if case.shape[axis] < 3 or not (fibres := case.fibres(axis)):
            continue
        actual, expected = (
            np.hstack([_lines(block, axis) for block in case.read(tensor, fibres)])
            for tensor in (case.actual, case.expected)
        )
        choices = math.lgamma(case.shape[axis] + 1) / math.log(2)
        allows_noise = any(case.tolerance[:3]) or case.tolerance.judges_whole
        for order in _matchings(actual, expected, allows_noise=allows_noise):
            if case.explains(
                actual.ravel(), expected[order].ravel(), (actual.ravel(), expected.ravel()), choices
            ):
                detail = f"It is EXPECTED reordered along axis {axis}: {_order_text(order)}."
                yield case.hint("permuted", detail, axis=axis, order=order.tolist())
                return
