"""`diff --heatmap`: the error of a pair, as a tensor to draw."""

from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.dtypes import FLOAT64, is_number
from tensorcli.core.notes import note
from tensorcli.core.regions import Region
from tensorcli.core.views import Mapped
from tensorcli.engines.base import Engine
from tensorcli.kernels.differences import Differences
from tensorcli.kernels.primitives import difference
from tensorcli.kernels.tolerance import Tolerance
from tensorcli.ops.compare.pairs import Pair
from tensorcli.ops.reports.verdicts import Comparison
from tensorcli.ops.show.display import Display

_MOST_MAPS = 5


class _Errors(NamedTuple):
    """ACTUAL - EXPECTED where a value fails, and zero where it passes.

    It is judged on the CPU, as in `diff`.
    """

    judge: Differences

    def __call__(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        actual, expected = (backend.download(*side) for side in zip(blocks, self.judge.dtypes, strict=True))
        errors = np.zeros(actual.shape)
        with np.errstate(all="ignore"):
            failing = self.judge.failing(actual, expected)
            if not self.judge.numbers:
                return backend.upload(failing.astype(FLOAT64))
            left, right = (HOST.widen(side[failing], side.dtype) for side in (actual, expected))
            found = difference(np, left, right, np.result_type(left, right, FLOAT64))
            errors[failing] = np.abs(found) if found.dtype.kind == "c" else found
        return backend.upload(errors)


def error_display(engine: Engine, pair: Pair, *, only_failures: bool = True) -> Display:
    """The errors between two tensors of one shape. `only_failures` hides those within the tolerance."""
    actual, expected = (side.values for side in pair.sides)
    tolerance = pair.options.tolerance
    if not (only_failures and tolerance.judges_values):
        tolerance = Tolerance(equal_nan=tolerance.equal_nan)
    errors = Mapped(
        _Errors(Differences(actual.dtype, expected.dtype, tolerance, pair.step)), [actual, expected], FLOAT64
    )
    what = "actual - expected"
    if not (is_number(actual.dtype) and is_number(expected.dtype)):
        what = "1 where they differ"
    elif "c" in (actual.dtype.kind, expected.dtype.kind):
        what = f"|{what}|"
    source = pair.actual.origin
    display = Display(engine, source.address, errors, what)
    display.name_axes(pair.actual)
    channels = source.layout.geometry.channels
    display.has_channels = actual.ndim == source.buffer.ndim and actual.shape[-1:] == (channels,)
    return display


class ErrorMap(NamedTuple):
    display: Display
    # Whether values that pass are drawn as zero.
    only_failures: bool


class ErrorMaps:
    """Keeps the first few tensors that fail or, where none does, that differ within the tolerance."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # By whether they pass.
        self._kept: tuple[list[ErrorMap], ...] = ([], [])
        self._counts = [0, 0]

    def add(self, result: Comparison, pair: Pair) -> None:
        if result.status not in ("different", "close"):
            return
        self._counts[result.ok] += 1
        if self._counts[result.ok] <= _MOST_MAPS:
            only_failures = not result.ok and pair.options.tolerance.judges_values
            display = error_display(self.engine, pair, only_failures=only_failures)
            self._kept[result.ok].append(ErrorMap(display, only_failures))

    def chosen(self) -> list[ErrorMap]:
        maps, count = self._kept[0] or self._kept[1], self._counts[0] or self._counts[1]
        if count > len(maps):
            note(
                f"only the first {len(maps)} of {count:,} tensors get a heat map; name another to see its own"
            )
        return maps
