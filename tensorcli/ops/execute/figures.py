"""The statistics, histograms and quantiles of the finite values of some tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.kernels.histogram import CountsBelow, bin_edges
from tensorcli.kernels.quantiles import Quantiles
from tensorcli.kernels.statistics import Statistics, Summary
from tensorcli.ops.execute.batches import fold_each
from tensorcli.ops.execute.selection import Ranking, rankable


class Figures(NamedTuple):
    """All but `summary` are None unless they were asked for and there are finite values."""

    summary: Summary
    edges: HostArray | None = None
    counts: HostArray | None = None
    quantiles: HostArray | None = None


def _add_histograms(
    engine: Engine, tensors: Sequence[Tensor], found: list[Figures | TensorError], bins: int
) -> None:
    wanted = [
        (at, figures, moments, bin_edges(moments.low, moments.high, bins))
        for at, figures in enumerate(found)
        if isinstance(figures, Figures) and (moments := figures.summary.moments)
    ]
    folds = [(tensors[at], CountsBelow(tensors[at].dtype, edges[1:-1])) for at, *_, edges in wanted]
    for (at, figures, moments, edges), below in zip(wanted, fold_each(engine, "binning", folds), strict=True):
        if isinstance(below, TensorError):
            found[at] = below
        else:
            finite_below = engine.backend.download(below) - figures.summary.neginf
            counts = np.diff(finite_below, prepend=0, append=moments.finite)
            found[at] = figures._replace(edges=edges, counts=counts)


def _with_quantiles(
    engine: Engine, tensor: Tensor, figures: Figures, wanted: Quantiles
) -> Figures | TensorError:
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
    with_spread: bool,
) -> list[Figures | TensorError]:
    """A tensor that cannot be read gives its error, and does not stop the others."""
    folds = [(tensor, Statistics(tensor.dtype, with_spread=with_spread)) for tensor in tensors]
    summaries = fold_each(engine, "measuring", folds)
    found = [each if isinstance(each, TensorError) else Figures(each or Summary()) for each in summaries]
    if bins is not None:
        _add_histograms(engine, tensors, found, bins)
    for at, figures in enumerate(found if fractions else ()):
        if isinstance(figures, Figures):
            found[at] = _with_quantiles(engine, tensors[at], figures, Quantiles(tuple(fractions)))
    return found
