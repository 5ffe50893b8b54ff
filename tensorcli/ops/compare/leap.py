"""Where, in a dump of layers, the error first leaps."""

import math
from collections.abc import Sequence

from tensorcli.ops.reports.verdicts import Comparison

# Rounding noise grows by less than this from one layer to the next.
_LEAST_LEAP = 4
# What the first inexact layer may be off by without a fault: bfloat16's rounding, whatever it is stored as.
_USUAL_NOISE = 2.0**-9


def relative_error(comparison: Comparison) -> float | None:
    """`rel_l2`, or infinity where the values fail in a way that it cannot express."""
    if comparison.mismatches and comparison.worst[0].error is None and comparison.rounding is not None:
        return math.inf
    if comparison.figures.rel_l2 is None and comparison.figures.rmse:
        return math.inf
    return comparison.figures.rel_l2


def first_leap(comparisons: Sequence[Comparison]) -> int | None:
    """The position of the first tensor whose error is several times that of all before it.

    A leap that is small beside a later one, on a log scale, is passed over. So is one in a tensor that
    passes, if one that fails leaps too.
    """
    ratios: dict[int, float] = {}
    highest, exact_layers = 0.0, 0
    first_inexact, is_first = None, True
    for at, comparison in enumerate(comparisons):
        if (error := relative_error(comparison)) is None:
            continue
        if error and not is_first:
            # One exact tensor may be the input. After two, the arithmetic itself is exact.
            noise = comparison.rounding or 0.0 if highest or exact_layers > 1 else _USUAL_NOISE
            ratios[at] = error / max(highest, noise, 1e-300)
            first_inexact = first_inexact if highest else at
        exact_layers += not error and comparison.rounding is not None
        highest, is_first = max(highest, error), False
    leaps = {at: ratio for at, ratio in ratios.items() if ratio >= _LEAST_LEAP}
    leaps = {at: ratio for at, ratio in leaps.items() if not comparisons[at].ok} or leaps
    if not leaps:
        is_beyond_rounding = first_inexact is not None and (
            (relative_error(comparisons[first_inexact]) or 0)
            > _LEAST_LEAP * (comparisons[first_inexact].rounding or 0)
        )
        return first_inexact if is_beyond_rounding and exact_layers else None
    greatest = max((ratio for ratio in leaps.values() if ratio < math.inf), default=1.0)
    return next(at for at, ratio in leaps.items() if ratio >= math.sqrt(greatest))
