"""The statistics, histograms and quantiles of the finite values of some tensors."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.core.picture_options import ValueRange
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.kernels.histogram import CountsBelow, SmallestMagnitude, bin_edges, range_edges
from tensorcli.kernels.quantiles import Quantiles
from tensorcli.kernels.spacing import Spacing
from tensorcli.kernels.statistics import Moments, Statistics, Summary
from tensorcli.ops.execute.batches import fold_each
from tensorcli.ops.execute.radix_select import Ranking, rankable

_OVER_THE_DATA = ValueRange()


class Measurements(NamedTuple):
    """What was measured of a tensor.

    All but `summary` are None if not asked for, or if no value is finite.
    """

    summary: Summary
    edges: HostArray | None = None
    counts: HostArray | None = None
    quantiles: HostArray | None = None
    # With `--range`: how many finite values lie below the bins, and above.
    outside: tuple[int, int] | None = None


def _edges(
    engine: Engine,
    tensors: Sequence[Tensor],
    found: list[Measurements | TensorError],
    bins: int,
    value_range: ValueRange,
) -> dict[int, tuple[Measurements, Moments, HostArray]]:
    """The histogram's bin edges for each tensor that has finite values."""
    wanted = {
        at: (figures, moments)
        for at, figures in enumerate(found)
        if isinstance(figures, Measurements) and (moments := figures.summary.moments)
    }
    spacings = {
        at: Spacing.of(value_range, float(each.low), float(each.high), np.inf)
        for at, (_, each) in wanted.items()
    }
    through_zero = [at for at, (low, high, floor) in spacings.items() if floor and low <= 0 <= high]
    folds = [([tensors[at]], SmallestMagnitude(tensors[at].dtype)) for at in through_zero]
    for at, tiniest in zip(through_zero, fold_each(engine, "measuring", folds), strict=True):
        if isinstance(tiniest, TensorError):
            found[at] = tiniest
            del wanted[at]
        else:
            low, high, _ = spacings[at]
            spacings[at] = Spacing.of(value_range, low, high, float(engine.backend.download(tiniest)))
    return {
        at: (
            figures,
            moments,
            range_edges(spacings[at], bins)
            if value_range.is_asked
            else bin_edges(moments.low, moments.high, bins),
        )
        for at, (figures, moments) in wanted.items()
    }


def _add_histograms(
    engine: Engine,
    tensors: Sequence[Tensor],
    found: list[Measurements | TensorError],
    bins: int,
    value_range: ValueRange,
) -> None:
    wanted, folds, before = _edges(engine, tensors, found, bins, value_range), [], []
    for at, (_, moments, edges) in wanted.items():
        # The last bin holds its upper edge too. Only the cuts among the values need counting.
        with np.errstate(over="ignore"):
            cuts = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))
        first, last = cuts.searchsorted([float(moments.low), float(moments.high)], "right")
        folds.append(([tensors[at]], CountsBelow(tensors[at].dtype, cuts[first:last])))
        before.append(first)
    for at, first, below in zip(wanted, before, fold_each(engine, "binning", folds), strict=True):
        figures, moments, edges = wanted[at]
        if isinstance(below, TensorError):
            found[at] = below
            continue
        counted, totals = engine.backend.download(below), np.full(len(edges), moments.finite)
        totals[:first], totals[first : first + len(counted)] = 0, counted - figures.summary.neginf
        outside = None
        if value_range.low is None and value_range.high is None:
            # Integers beyond 2^53 may lie just outside their rounded ends.
            totals[0], totals[-1] = 0, moments.finite
        else:
            outside = int(totals[0]), moments.finite - int(totals[-1])
        found[at] = figures._replace(edges=edges, counts=np.diff(totals), outside=outside)


def _with_quantiles(
    engine: Engine, tensor: Tensor, figures: Measurements, wanted: Quantiles
) -> Measurements | TensorError:
    summary = figures.summary
    if summary.moments is None:
        return figures
    finite_ranks = range(summary.neginf, summary.neginf + summary.moments.finite)
    try:
        return figures._replace(
            quantiles=Ranking(engine, "selecting", rankable(tensor)).quantiles(wanted, finite_ranks)
        )
    except TensorError as error:
        return error


def measure(
    engine: Engine,
    tensors: Sequence[Tensor],
    bins: int | None,
    fractions: Sequence[float],
    *,
    binning: ValueRange = _OVER_THE_DATA,
) -> list[Measurements | TensorError]:
    """Measure several tensors. One that cannot be read gives its error, and does not stop the others."""
    reducer_of = cache(Statistics)
    folds = [([tensor], reducer_of(tensor.dtype)) for tensor in tensors]
    summaries = fold_each(engine, "measuring", folds)
    found = [each if isinstance(each, TensorError) else Measurements(each or Summary()) for each in summaries]
    if bins is not None:
        _add_histograms(engine, tensors, found, bins, binning)
    for at, figures in enumerate(found if fractions else ()):
        if isinstance(figures, Measurements):
            found[at] = _with_quantiles(engine, tensors[at], figures, Quantiles(tuple(fractions)))
    return found
