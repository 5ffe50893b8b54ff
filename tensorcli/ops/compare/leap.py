"""Finding the layer at which the error first jumps, in a dump of a model's activations."""

import math
from collections.abc import Sequence

import numpy as np

from tensorcli.core.dtypes import is_float
from tensorcli.ops.reports.verdicts import Comparison

# Rounding noise grows by less than this from one layer to the next.
_LEAST_LEAP = 4
_BFLOAT16_ROUNDING = 2.0**-8
# Sums in another order cost float32 and float64 up to about so many roundings.
_WIDE_ROUNDINGS = 64
# So many tensors may be exact because they are inputs or embeddings, whatever the arithmetic is.
_MOST_INPUTS = 2


def relative_error(comparison: Comparison) -> float | None:
    """The larger `rel_l2` of the whole and the median row, or infinity where it cannot express a failure."""
    if comparison.mismatches and comparison.worst[0].error is None and comparison.rounding is not None:
        return math.inf
    whole, rows = comparison.figures.rel_l2, comparison.rows
    if whole is None and comparison.figures.rmse:
        return math.inf
    return max(whole, rows.median_rel_l2) if whole and rows else whole


def _look_narrow(values: Sequence[object]) -> bool:
    """Whether they have no more digits than a float of 16 bits. Ports often dump those as float32."""
    floats = [float(value) for value in values if isinstance(value, np.generic) and is_float(value.dtype)]
    return bool(floats) and all(math.ldexp(math.frexp(value)[0], 11).is_integer() for value in floats)


def _noise(comparison: Comparison, *, may_be_narrow: bool) -> float:
    """The error that rounding alone may give a tensor whose inputs are right."""
    rounding = comparison.rounding or 0.0
    if rounding > 2.0**-24:
        return rounding
    sides = zip(*((each.actual, each.expected) for each in comparison.worst), strict=True)
    return (
        _BFLOAT16_ROUNDING if may_be_narrow or any(map(_look_narrow, sides)) else _WIDE_ROUNDINGS * rounding
    )


def first_leap(comparisons: Sequence[Comparison]) -> int | None:
    """The position of the first tensor whose error is several times both rounding and all errors before it.

    There is none unless a tensor fails. A leap that is small beside a later one, on a log scale, is passed
    over. So is one in a tensor that passes, if one that fails leaps too.
    """
    errors = {at: error for at, each in enumerate(comparisons) if (error := relative_error(each)) is not None}
    if all(comparisons[at].ok for at in errors):
        return None
    leaps: dict[int, float] = {}
    highest, exact = 0.0, 0
    for number, (at, error) in enumerate(errors.items()):
        if number and error >= _LEAST_LEAP * highest:
            noise = _noise(comparisons[at], may_be_narrow=not highest and exact <= _MOST_INPUTS)
            if (ratio := error / max(highest, noise, 1e-300)) >= _LEAST_LEAP:
                leaps[at] = ratio
        exact += not error and comparisons[at].rounding is not None
        highest = max(highest, error)
    leaps = {at: ratio for at, ratio in leaps.items() if not comparisons[at].ok} or leaps
    greatest = max((ratio for ratio in leaps.values() if ratio < math.inf), default=1.0)
    return next((at for at, ratio in leaps.items() if ratio >= math.sqrt(greatest)), None)
