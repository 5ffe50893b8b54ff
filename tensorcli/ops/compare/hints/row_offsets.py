"""Hints that each row or channel is off by an amount or a factor of its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT64, is_complex, is_long_double
from tensorcli.core.regions import Region
from tensorcli.kernels.row_errors import row_axes
from tensorcli.ops.compare.hints.changed_values import coarser_type, rounding_room
from tensorcli.ops.compare.hints.failing_pair import FailingPair, rms, widened
from tensorcli.ops.reports.verdicts import Hint

# Each fitted number needs so many values behind it, and is counted as so many bits of choice.
_LEAST_VALUES, _BITS_EACH = 4, 8
_MOST_AXES = 6
# A fit must leave so many times less error than a simpler prediction.
_LEAST_GAIN = 8


class _Model(NamedTuple):
    kind: str
    # Each index of these axes has a number of its own.
    axes: tuple[int, ...]
    is_by_row: bool = False


class _Values:
    """Those of some regions, flat. Where a pair is masked or not finite, both are zero."""

    def __init__(self, case: FailingPair, regions: Sequence[Region]) -> None:
        self.case, self.regions = case, regions
        self.stored = case.read_flat(case.actual, regions), case.read_flat(case.expected, regions)
        actual, self.unchanged = (widened(side).astype(FLOAT64) for side in self.stored)
        self.counts = np.isfinite(actual) & np.isfinite(self.unchanged) & ~case.left_out(*self.stored)
        self.actual, self.expected = (np.where(self.counts, side, 0) for side in (actual, self.unchanged))
        # Noise grows with a row's size, so a huge row gets no more say than any other.
        rows = self.groups(tuple(range(row_axes(case.shape)[0] or len(case.shape) - 1)))
        sizes = np.bincount(rows, self.expected**2 + self.actual**2)
        self.weights = self.counts / np.maximum(sizes, np.median(sizes) or 1)[rows]

    def groups(self, axes: Sequence[int]) -> HostArray:
        """For each value, a number from 0 up that stands for its index on these axes."""
        indexes = [self.case.indexes_along(axis, self.regions) for axis in axes]
        numbers = np.ravel_multi_index(indexes, [self.case.shape[axis] for axis in axes])
        return np.unique(numbers, return_inverse=True)[1] if self.case.is_sampled else numbers - numbers[0]

    def fit(self, model: _Model) -> tuple[HostArray, HostArray]:
        """The numbers by least squares, and the values that they predict."""
        groups, is_bias = self.groups(model.axes), model.kind == "biased"
        slopes = self.weights if is_bias else self.weights * self.expected
        totals = np.bincount(groups, slopes if is_bias else slopes * self.expected)
        changes = np.bincount(groups, slopes * (self.actual - self.expected)) / np.where(totals, totals, 1)
        predicted = self.expected + (changes[groups] if is_bias else changes[groups] * self.expected)
        numbers = changes[totals > 0]
        return numbers if is_bias else 1 + numbers, np.where(self.counts, predicted, self.unchanged)

    def error(self, predicted: HostArray) -> float:
        return float((np.abs(self.actual - predicted) * np.sqrt(self.weights))[self.counts].sum())


def _sentence(model: _Model, numbers: HostArray) -> str:
    reach, axis = f"from {numbers.min():.3g} to {numbers.max():.3g}", model.axes[-1]
    if model.kind == "biased":
        return (
            f"It is EXPECTED plus one vector along axis {axis}, with values {reach}, "
            "as if a bias were missing or added."
        )
    if model.is_by_row:
        return f"It is EXPECTED with each row times its own factor, {reach}, as if normalized in another way."
    return (
        f"It is EXPECTED with each index of axis {axis} times its own factor, {reach}, "
        "as if a scale were missing or added."
    )


def _models(case: FailingPair) -> Iterator[_Model]:
    long_axes = [axis for axis, length in enumerate(case.shape) if length > 1]
    leading = tuple(range(row_axes(case.shape)[0] or len(case.shape) - 1))
    row_numbers = [axis for axis in long_axes if axis in leading]
    if row_numbers:
        yield _Model("rescaled", leading[: row_numbers[-1] + 1], is_by_row=True)
    for axis in reversed(long_axes):
        yield _Model("biased", (axis,))
        if [axis] != row_numbers:
            yield _Model("rescaled", (axis,))


def fitted_hints(case: FailingPair, factor: float = 1.0, offset: float = 0.0) -> Iterator[Hint]:
    """Only the one that fits best, if it fits far better than EXPECTED times `factor` plus `offset` does."""
    dtypes = case.actual.dtype, case.expected.dtype
    if not 1 < len(case.shape) <= _MOST_AXES or any(
        is_complex(each) or is_long_double(each) for each in dtypes
    ):
        return
    probe = _Values(case, [case.probe(case.shape)])
    models = [
        model
        for model in _models(case)
        if 2 * probe.error(probe.fit(model)[1]) < probe.error(factor * probe.expected + offset)
    ]
    if not models:
        return
    values = _Values(case, case.windows(case.shape))
    fits = [(model, *values.fit(model)) for model in models]
    for model, numbers, predicted in sorted(fits, key=lambda fit: values.error(fit[2])):
        if not _LEAST_GAIN * values.error(predicted) < values.error(factor * values.expected + offset):
            return
        if not 1 < numbers.size <= np.count_nonzero(values.counts) / _LEAST_VALUES:
            continue
        is_bias = model.kind == "biased"
        if not (is_bias or np.median(np.abs(numbers)) > 1e-12):
            continue
        offset = float(np.abs(numbers).max()) + rms(values.expected) if is_bias else 0
        room = rounding_room(case, coarser_type(case), offset, 2)
        if case.explains(values.stored[0], predicted, values.stored, _BITS_EACH * numbers.size, room):
            more = {} if is_bias else {"per": "row" if model.is_by_row else "channel"}
            yield case.hint(model.kind, _sentence(model, numbers), None, axis=model.axes[-1], **more)
            return
