"""A failing pair under examination: the values that hints are tested on, and what counts as evidence.

A hint predicts ACTUAL from EXPECTED. It is given only if the prediction passes, if it removes most of the
error where the values failed without spoiling the rest, and if unrelated values would hardly ever agree
so well.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.regions import (
    Index,
    Region,
    Shape,
    c_strides,
    shape_of,
    size_of,
    unravel,
    whole,
    with_axis,
)
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.engines.base import Engine
from tensorcli.kernels.differences import LONGEST_RECORDED_AXIS, Differences, Findings, is_mask, same_values
from tensorcli.kernels.error_metrics import careful_sums
from tensorcli.kernels.primitives import difference
from tensorcli.kernels.row_errors import row_axes
from tensorcli.kernels.tolerance import Tolerance
from tensorcli.ops.compare.pairs import Pair
from tensorcli.ops.reports.verdicts import Hint
from tensorcli.ops.show.windows import read_windows

# A coincidence must be rarer than one in two to this power.
EVIDENCE_BITS = 20
# An explanation must account for this many failing values, and divide their error by this factor.
_LEAST_EXPLAINED = 4
_LEAST_GAIN = 4
# The values in one window of a sample, and the most that it takes along an axis while others have room.
_WINDOW, _WINDOW_SIDE = 1 << 14, 128
# Most candidates are ruled out on so few values.
_PROBE, _PROBE_SIDE = 256, 16
# With a whole-tensor tolerance, a value counts as failing at this many times the allowed error.
_GROSS = 4


def widened(values: HostArray) -> HostArray:
    return np.asarray(HOST.widen(values, values.dtype))


def errors_of(actual: HostArray, expected: HostArray) -> HostArray:
    """|a - e|, which is infinite where NaN or an infinity meets another value."""
    actual, expected = widened(actual), widened(expected)
    errors: HostArray = np.abs(difference(np, actual, expected, np.result_type(actual, expected, FLOAT64)))
    if not (finite := np.isfinite(errors)).all():
        errors[~finite] = np.where(same_values(actual[~finite], expected[~finite]), 0, np.inf)
    return errors


def typical(values: HostArray) -> float:
    """The median, without the averaging that two infinities would spoil."""
    return float(np.partition(values, values.size // 2)[values.size // 2])


def rms(values: HostArray) -> float:
    """Of the finite values."""
    values = widened(values)
    values = values[np.isfinite(values)]
    return careful_sums(values, values).expected_rms if values.size else 0.0


def _tile(shape: Shape, order: Sequence[int], index: Index, count: int, side: int) -> Region:
    """The box that holds `index`, of those of about `count` values that tile the shape."""
    lengths = [1] * len(shape)
    for most in (side, count):
        for axis in reversed(order):
            lengths[axis] = min(shape[axis], most, count // (math.prod(lengths) // lengths[axis]))
    starts = (at - at % length for at, length in zip(index, lengths, strict=True))
    return tuple(
        range(start, min(start + length, end))
        for start, length, end in zip(starts, lengths, shape, strict=True)
    )


class FailingPair:
    """Two tensors that differ, with samples to test hints on. `found` is None if their shapes differ."""

    def __init__(self, engine: Engine, pair: Pair, found: Findings | None) -> None:
        self.pair, self.found, self.tolerance = pair, found, pair.options.tolerance
        self.engine = engine
        self.most_values = max(_WINDOW, engine.host_elements)
        self.is_sampled = pair.actual.values.size > self.most_values
        self.actual, self.expected = (
            side.values
            if self.is_sampled
            else InMemory(self.read(side.values, [whole(side.values.shape)])[0])
            for side in pair.sides
        )
        self.shape = self.actual.shape
        self.focus = found.worst[0].at if found and found.worst else tuple(n // 2 for n in self.shape)

    def read(self, tensor: Tensor, regions: Sequence[Region]) -> list[HostArray]:
        if all(isinstance(source, InMemory) for source in tensor.sources()):
            return [tensor.read(region) for region in regions]
        return read_windows(self.engine, tensor, regions)

    def read_flat(self, tensor: Tensor, regions: Sequence[Region]) -> HostArray:
        return np.concatenate([block.reshape(-1) for block in self.read(tensor, regions)])

    def hint(self, kind: str, detail: str, command: str | None = None, **facts: object) -> Hint:
        if self.is_sampled:
            detail += " This was tested on a sample."
        return Hint(kind, detail, facts, command, self.is_sampled)

    def _inside(self, index: Index, shape: Shape) -> Index:
        """The nearest index in a part. In a view with other axes, it is the same place in C order."""
        if len(shape) != len(index) or any(map(operator.gt, shape, self.shape)):
            position = sum(map(operator.mul, index, c_strides(self.shape)))
            return unravel(min(position, math.prod(shape) - 1), shape)
        return tuple(min(at, length - 1) for at, length in zip(index, shape, strict=True))

    def _order(self, shape: Shape) -> Sequence[int]:
        return self.actual.grain.order if len(shape) == len(self.shape) else range(len(shape))

    @cached_property
    def _places(self) -> list[Index]:
        """Where to sample: the worst value, the failing box's ends, random places, and passing ones."""
        random, everywhere = np.random.default_rng(0), whole(self.shape)
        box = (self.found and self.found.box) or everywhere
        spread = [tuple(span[random.integers(len(span))] for span in part) for part in (everywhere, box) * 3]
        ends = tuple(span[0] for span in box), tuple(span[-1] for span in box)
        return [self.focus, *spread, *ends, *self._passing_places()]

    def _passing_places(self) -> Iterator[Index]:
        """For each axis, an index at which nothing fails. A wrong hint about all values would fail there."""
        for axis, hits in enumerate(self.found.hits if self.found else ()):
            if self.shape[axis] <= LONGEST_RECORDED_AXIS and (clear := ~hits & ((1 << self.shape[axis]) - 1)):
                yield (*self.focus[:axis], clear.bit_length() - 1, *self.focus[axis + 1 :])

    def windows(self, shape: Shape) -> list[Region]:
        """The regions to test, in ACTUAL or in a part of it with this shape. No two overlap."""
        if not self.is_sampled:
            return [whole(shape)]
        order = self._order(shape)
        tiles = (_tile(shape, order, self._inside(at, shape), _WINDOW, _WINDOW_SIDE) for at in self._places)
        return list(dict.fromkeys(tiles))

    def fibres(self, axis: int) -> list[Region]:
        """Regions that span a whole axis, the worst value's first.

        There are none if they are costly to read.
        """
        if not self.is_sampled:
            return [whole(self.shape)]
        length, across = self.shape[axis], shape_of(with_axis(whole(self.shape), axis, range(1)))
        count, order = min(_WINDOW, self.most_values // 2 // length), self.actual.grain.order
        if not count:
            return []
        tiles = (
            _tile(across, order, self._inside(at, across), count, _WINDOW_SIDE) for at in self._places[:2]
        )
        regions = [with_axis(tile, axis, range(length)) for tile in dict.fromkeys(tiles)]
        decoded = (
            math.prod(map(max, shape_of(regions[0]), tensor.grain.chunks))
            for tensor in (self.actual, self.expected)
        )
        return regions if max(decoded) <= max(self.actual.size // 16, 32 * self.most_values) else []

    @cached_property
    def sample(self) -> tuple[HostArray, HostArray]:
        """The values of ACTUAL and EXPECTED in the windows, flat."""
        windows = self.windows(self.shape)
        return self.read_flat(self.actual, windows), self.read_flat(self.expected, windows)

    def probe(self, shape: Shape) -> Region:
        """A few values round the worst one, in ACTUAL or a view of it with this shape."""
        return _tile(shape, self._order(shape), self._inside(self.focus, shape), _PROBE, _PROBE_SIDE)

    def left_out(self, actual: HostArray, expected: HostArray) -> HostArray:
        """The pairs that an attention mask or `--mask` may have taken out."""
        actual, expected = widened(actual), widened(expected)
        masked = is_mask(actual, expected)
        return masked | ((actual == 0) & (expected == 0)) if self.pair.left_out else masked

    def indexes_along(self, axis: int, regions: Sequence[Region] = ()) -> HostArray:
        """The index on that axis of each value of the regions, or else of the sample."""
        trailing = (1,) * (len(self.shape) - 1 - axis)
        lines = ((np.array(region[axis]), shape_of(region)) for region in regions or self.windows(self.shape))
        return np.concatenate([np.broadcast_to(at.reshape(-1, *trailing), box).ravel() for at, box in lines])

    @property
    def fails_by_value(self) -> bool:
        """Whether the per-value tolerance is what separates wrong values from right ones."""
        return self.tolerance.judges_values and (self.found is None or self.found.mismatches > 0)

    @cached_property
    def _row_length(self) -> int:
        """Of the rows as the sample has them."""
        lengths = shape_of(self.windows(self.shape)[0])
        return math.prod(lengths[axis] for axis in row_axes(self.shape) or range(len(lengths)))

    def _as_rows(self, values: HostArray) -> HostArray:
        """Flat values as whole rows. A shorter rest is dropped."""
        length = min(self._row_length, values.size)
        return values[: values.size // length * length].reshape(-1, length)

    def _median_row_rms(self) -> float:
        """A huge row makes the size of the whole far more than that of a typical value."""
        sizes = np.abs(widened(self.sample[1])).astype(FLOAT64)
        sizes[~np.isfinite(sizes) | self.left_out(*self.sample)] = 0
        unit = sizes.max() or 1.0
        squares = np.square(self._as_rows(sizes) / unit).mean(axis=1)
        return (
            unit * math.sqrt(typical(squares[squares > 0]))
            if len(squares) > 1 and squares.any()
            else math.inf
        )

    @cached_property
    def _allowed(self) -> tuple[float, float]:
        """The relative and absolute error that the whole-tensor tolerances allow a typical value."""
        share = self.tolerance.allowed_share
        if self.found is not None:
            return share, share * min(self.found.sums.expected_rms, self._median_row_rms())
        middle = tuple(length // 2 for length in self.expected.shape)
        window = _tile(self.expected.shape, self.expected.grain.order, middle, _WINDOW, _WINDOW_SIDE)
        return share, share * rms(self.read_flat(self.expected, [window]))

    def failing(
        self, actual: HostArray, expected: HostArray, tolerance: Tolerance | None = None
    ) -> HostArray:
        """Which values are plainly wrong."""
        rule = tolerance or self.tolerance
        if not self.fails_by_value:
            rule = Tolerance(_GROSS * self._allowed[0], _GROSS * self._allowed[1], None, rule.equal_nan)
        return Differences(actual.dtype, expected.dtype, rule, self.pair.step).failing(actual, expected)

    @cached_property
    def failing_in_sample(self) -> HostArray:
        return self.failing(*self.sample)

    def passes(self, actual: HostArray, expected: HostArray, tolerance: Tolerance | None = None) -> bool:
        """The verdict that `diff` would give on these flat values."""
        if not actual.size:
            return True
        tolerance = tolerance or self.tolerance
        kernel = Differences(actual.dtype, expected.dtype, tolerance, self.pair.step)
        found = kernel.lift(HOST, whole(actual.shape), actual, expected)
        broken = found.sums.error_squares and tolerance.broken_rules(found.sums.figures())
        if found.mismatches or broken or not (tolerance.judges_whole and len(self.shape) > 1):
            return not (found.mismatches or broken)
        rows = self._as_rows(actual), self._as_rows(expected)
        kernel = Differences(actual.dtype, expected.dtype, tolerance, self.pair.step, rows[0].shape)
        by_row = kernel.lift(HOST, whole(rows[0].shape), *rows).rows.figures()
        return not (by_row and tolerance.broken_by_rows(by_row))

    def may_pass(self, actual: HostArray, expected: HostArray, tolerance: Tolerance | None = None) -> bool:
        """A quick test on a few of the values, to rule a prediction out early."""
        step = -(-actual.size // _PROBE) | 1
        failing = self.failing(actual[::step], expected[::step], tolerance)
        return bool(failing.mean() <= (0 if self.fails_by_value else 0.1))

    def _bits_of_agreement(
        self, actual: HostArray, predicted: HostArray, tolerance: Tolerance | None
    ) -> float:
        """How unlikely it is that all these values would pass if they were paired at random."""
        order = np.random.default_rng(0).permutation(actual.size)
        rounds = range(1, min(actual.size, 2 + _WINDOW // 4 // actual.size, 33))
        others = np.concatenate([np.roll(order, by) for by in rounds])
        failing = self.failing(np.tile(actual[order], len(rounds)), predicted[others], tolerance)
        return -actual.size * math.log2(1 - np.count_nonzero(failing) / (failing.size + 1))

    def explains(
        self,
        actual: HostArray,
        predicted: HostArray,
        before: tuple[HostArray, HostArray] | None,
        choices: float,
        tolerance: Tolerance | None = None,
    ) -> bool:
        """Whether flat values pass against their prediction, and that is evidence.

        `before` has the values of both sides in the same places, if those were compared. `choices` is
        the logarithm, to the base 2, of the number of predictions that this one was picked from.
        """
        if not (self.may_pass(actual, predicted, tolerance) and self.passes(actual, predicted, tolerance)):
            return False
        if before is not None:
            old = errors_of(*before)
            wrong = self.failing(*before) if self.fails_by_value else old > self._allowed[1]
            if np.count_nonzero(wrong) < _LEAST_EXPLAINED:
                return False
            new = errors_of(actual, predicted)
            if not typical(new[wrong]) * _LEAST_GAIN < typical(old[wrong]):
                return False
            # Where a few values dwarf the rest, a tolerance lets a prediction pass that is true only of them.
            if np.count_nonzero(new > _LEAST_GAIN * old) > np.count_nonzero(old > _LEAST_GAIN * new):
                return False
        return self._bits_of_agreement(actual, predicted, tolerance) >= EVIDENCE_BITS + choices

    def explains_by_moving(
        self, actual: Tensor, predicted: Tensor, unmoved: Tensor | None, choices: float
    ) -> bool:
        """As `explains`, for views of one shape."""
        shape = actual.shape
        probe = [self.probe(shape)]
        # With a whole-tensor tolerance, the worst place may just be one with an outlier.
        failing = self.failing(self.read_flat(actual, probe), self.read_flat(predicted, probe))
        if np.count_nonzero(failing) > (0 if self.fails_by_value else 1 + size_of(probe[0]) // 4):
            return False
        windows = self.windows(shape)
        values = self.read_flat(actual, windows)
        before = None if unmoved is None else (values, self.read_flat(unmoved, windows))
        return self.explains(values, self.read_flat(predicted, windows), before, choices)
