"""`diff --heatmap`: the error of a pair, as a tensor to draw."""

from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.dtypes import FLOAT64, is_number
from tensorcli.core.regions import Region
from tensorcli.core.views import Mapped
from tensorcli.engines.base import Engine
from tensorcli.kernels.closeness import Tolerance
from tensorcli.kernels.differences import Differences
from tensorcli.kernels.primitives import difference
from tensorcli.ops.compare.pairs import Pair
from tensorcli.ops.show.display import Display


class _Errors(NamedTuple):
    """ACTUAL - EXPECTED where a value fails, and zero where it passes. The host judges, as in the verdict."""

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
    """Of two tensors of one shape. Without `only_failures`, errors within the tolerance are kept."""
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
    source = pair.actual.source
    display = Display(engine, source.address, errors, what)
    channels = source.layout.geometry.channels
    display.has_channels = actual.ndim == source.buffer.ndim and actual.shape[-1:] == (channels,)
    return display
