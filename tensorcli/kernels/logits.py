"""How far apart two tensors of scores are as probabilities: the softmax of each along its last axis."""

from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend, HostArray
from tensorcli.core.dtypes import FLOAT64, DType
from tensorcli.core.regions import Index, Region, Shape, index_in
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.row_errors import NOTHING_UNFINISHED, PartialRows, Unfinished, join_parts


class LogitMetrics(NamedTuple):
    # Of ACTUAL's probabilities from EXPECTED's, in nats.
    mean_kl: float
    max_kl: float
    # The share of rows whose highest score is in the same place.
    top1: float
    # The index of the first row in which it is not.
    first_disagreement: Index | None


class Agreement(NamedTuple):
    rows: int = 0
    agreeing: int = 0
    total_kl: float = 0.0
    max_kl: float = 0.0
    first_disagreement: Index | None = None
    unfinished: Unfinished = NOTHING_UNFINISHED

    def plus(self, other: "Agreement") -> "Agreement":
        firsts = (each for each in (self.first_disagreement, other.first_disagreement) if each is not None)
        return Agreement(
            self.rows + other.rows,
            self.agreeing + other.agreeing,
            self.total_kl + other.total_kl,
            max(self.max_kl, other.max_kl),
            min(firsts, default=None),
        )

    def figures(self) -> LogitMetrics | None:
        if not self.rows:
            return None
        mean, top1 = self.total_kl / self.rows, self.agreeing / self.rows
        return LogitMetrics(mean, self.max_kl, top1, self.first_disagreement)


# What is kept of a row, or of a part of one. The first three are pairs, for ACTUAL and EXPECTED:
# the highest score, its place, and the sum of exp(score - highest). With both sides' highest scores taken
# off, _GAP sums exp(e) * (e - a).
_TOPS, _PLACES, _SUMS, _GAP, _NONZERO, _UNEQUAL = slice(0, 2), slice(2, 4), slice(4, 6), 6, 7, 8


def _joined(first: HostArray, second: HostArray) -> HostArray:
    """`second` is the later part of the same rows."""
    both = np.zeros_like(first)
    both[_TOPS] = np.maximum(first[_TOPS], second[_TOPS])
    both[_PLACES] = np.where(second[_TOPS] > first[_TOPS], second[_PLACES], first[_PLACES])
    both[_NONZERO:] = first[_NONZERO:] + second[_NONZERO:]
    for part in (first, second):
        drops = np.where(part[_TOPS] == -np.inf, -np.inf, part[_TOPS] - both[_TOPS])
        scales = np.exp(drops)
        both[_SUMS] += scales * part[_SUMS]
        gap = scales[1] * (part[_GAP] + part[_SUMS][1] * (drops[1] - drops[0]))
        both[_GAP] += np.where(scales[1] > 0, gap, 0)
    return both


def _finished(rows: Region, totals: HostArray) -> Agreement:
    """A row with NaN, or no finite highest score, has no softmax. It disagrees unless it is equal."""
    has_softmax = np.isfinite(totals[_TOPS])
    are_both = has_softmax.all(axis=0)
    counts = np.where(are_both, totals[_NONZERO], totals[_UNEQUAL]) > 0
    actual_sums, expected_sums = totals[_SUMS]
    kl = totals[_GAP] / expected_sums + np.log(actual_sums / expected_sums)
    kl = np.where(are_both, np.maximum(kl, 0), np.inf)[counts]
    wrong = np.flatnonzero(counts & ~(are_both & np.equal(*totals[_PLACES])))
    first = index_in(rows, int(wrong[0])) if wrong.size else None
    return Agreement(kl.size, kl.size - wrong.size, float(kl.sum()), float(kl.max(initial=0)), first)


class Logits(Reducer[Agreement]):
    """Rows that are zero on both sides do not count."""

    shrink = 2

    def __init__(self, actual: DType, expected: DType, shape: Shape) -> None:
        self.dtypes, self.length, self.along = (actual, expected), shape[-1], (len(shape) - 1,)

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Agreement:
        xp, span = backend.xp, region[-1]
        sides = [
            backend.widen(block, dtype).astype(FLOAT64).reshape(-1, len(span))
            for block, dtype in zip(blocks, self.dtypes, strict=True)
        ]
        with np.errstate(all="ignore"):
            tops = [side.max(axis=1) for side in sides]
            places = [side.argmax(axis=1) + span.start for side in sides]
            nonzero = ((sides[0] != 0) | (sides[1] != 0)).any(axis=1)
            unequal = ((sides[0] != sides[1]) & ~(xp.isnan(sides[0]) & xp.isnan(sides[1]))).any(axis=1)
            for side, top in zip(sides, tops, strict=True):
                side -= xp.where(xp.isfinite(top), top, 0.0)[:, None]
            weights = xp.exp(sides[1])
            sums = xp.exp(sides[0]).sum(axis=1), weights.sum(axis=1)
            gap = xp.where(weights > 0, weights * (sides[1] - sides[0]), 0.0).sum(axis=1)
            totals = np.array(backend.fetch(*tops, *places, *sums, gap, nonzero, unequal), FLOAT64)
            if len(span) == self.length:
                return _finished(region[:-1], totals)
        return Agreement(unfinished={region[:-1]: PartialRows(len(span), totals)})

    def merge(self, backend: Backend, first: Agreement, second: Agreement) -> Agreement:
        both = first.plus(second)
        with np.errstate(all="ignore"):
            unfinished, finished = join_parts(first.unfinished, second.unfinished, self.length, _joined)
            for rows, totals in finished:
                both = both.plus(_finished(rows, totals))
        return both._replace(unfinished=unfinished)
