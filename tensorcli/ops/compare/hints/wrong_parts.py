"""Hints about where a tensor is wrong, when the rest of it is right."""

import math
from collections.abc import Iterator

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import integer_range, is_complex, is_integer
from tensorcli.kernels.differences import LONGEST_RECORDED_AXIS, same_values
from tensorcli.ops.compare.hints.confirming import diff_command
from tensorcli.ops.compare.hints.failing_pair import (
    EVIDENCE_BITS,
    FailingPair,
    errors_of,
    rms,
    typical,
    widened,
)
from tensorcli.ops.compare.hints.moved_values import parts_along
from tensorcli.ops.reports.verdicts import Hint

_LONGEST_PERIOD = 512
# The error in the wrong part must be this many times that of the rest.
_LEAST_CONTRAST = 8
# And the rest, as a whole, must be so many times better than that part as a whole.
_LEAST_RATIO = 4


def _cause_of_constant(value: HostArray, actual: HostArray, expected: HostArray, failing: HostArray) -> str:
    """The likely reason why a part is one constant. It need not be that the part was never written."""
    if is_complex(actual.dtype) or is_complex(expected.dtype):
        return "as if those values were never written"
    if np.isnan(value):
        return "as if a NaN had spread there, or those values were never written"
    if np.isinf(value):
        return "as if those values overflowed, were masked, or were never written"
    if (actual != value).any():
        for beyond in (np.greater, np.less):
            # A clamp catches all that lies beyond it, and nothing else.
            if beyond(expected[failing], value).all() and not beyond(actual, value).any():
                is_relu = value == 0 and beyond is np.less
                return "as if it were clamped there" + (", as by a ReLU" if is_relu else ", or never written")
    if is_integer(actual.dtype) and value != 0 and value.item() in integer_range(actual.dtype):
        return "as if those values saturated, or were never written"
    return "as if those values were never written"


def unwritten_hints(case: FailingPair) -> Iterator[Hint]:
    (actual, expected), failing = map(widened, case.sample), case.failing_in_sample
    count = int(np.count_nonzero(failing))
    if count < 6:
        return
    value = actual[failing][:1]
    has_it, should_have_it = (
        same_values(side, np.broadcast_to(value, side.shape)) for side in (actual, expected)
    )
    if not has_it[failing].all() or not case.passes(case.sample[0][~has_it], case.sample[1][~has_it]):
        return
    kinds = np.unique(expected[failing]).size
    if has_it.all():
        is_evidence = np.unique(expected).size > 1
    else:
        share = (np.count_nonzero(should_have_it) + 1) / (expected.size + 1)
        # Among few kinds of value, any failure is likely to have this one. Stretches of them are not.
        is_in_stretches = int(np.diff(failing).sum()) <= max(2, count // 4)
        is_telling = kinds >= 10 or (is_in_stretches and (kinds >= 4 or count >= EVIDENCE_BITS))
        is_evidence = is_telling and -count * math.log2(share) >= EVIDENCE_BITS
    if not is_evidence:
        return
    number, cause = value.item(), _cause_of_constant(value, actual, expected, failing)
    detail = (
        f"It is {number if isinstance(number, int) else format(number, '.7g')} wherever it fails, {cause}."
    )
    yield case.hint("unwritten", detail, value=number)


def _hits(case: FailingPair, axis: int) -> tuple[HostArray, int] | None:
    """Which indexes of the axis have a value that fails, and how many values show that."""
    length, found = case.shape[axis], case.found
    if case.fails_by_value and found is not None:
        if length > LONGEST_RECORDED_AXIS:
            return None
        bits = np.frombuffer(found.hits[axis].to_bytes(-(-length // 8), "little"), np.uint8)
        return np.unpackbits(bits, count=length, bitorder="little").astype(bool), found.mismatches
    counts = np.zeros(length, int)
    for region in case.fibres(axis):
        actual, expected = (case.read(tensor, [region])[0] for tensor in (case.actual, case.expected))
        failing = case.failing(actual, expected)
        counts += np.moveaxis(failing, axis, 0).reshape(length, -1).sum(axis=1)
    return counts > 0, int(counts.sum())


def _period(hits: HostArray) -> int | None:
    indexes = np.flatnonzero(hits)
    for period in (indexes[1:_LONGEST_PERIOD] - indexes[0]).tolist():
        repeats = indexes[0] < period <= min(_LONGEST_PERIOD, hits.size // 2)
        if repeats and np.array_equal(hits[period:], hits[:-period]):
            return int(period)
    return None


def _runs(indexes: HostArray) -> list[range]:
    parts = np.split(indexes, np.flatnonzero(np.diff(indexes) > 1) + 1)
    return [range(part[0], part[-1] + 1) for part in parts]


def _bits_of_confinement(hits: HostArray, count: int) -> float:
    """How unlikely it is, in bits, that this many random failures would all fall on such indexes."""
    indexes, length = np.flatnonzero(hits), hits.size
    if not 0 < indexes.size <= length // 2:
        return 0
    choices = (
        math.lgamma(length + 1) - math.lgamma(indexes.size + 1) - math.lgamma(length - indexes.size + 1)
    ) / math.log(2)
    if np.ptp(indexes) < indexes.size:
        choices = min(choices, 2 * math.log2(length))
    elif period := _period(hits):
        choices = min(choices, math.log2(period) * (1 + int(hits[:period].sum())))
    return count * math.log2(length / indexes.size) - choices


def _relative_error(errors: HostArray, expected: HostArray) -> float:
    if not errors.any():
        return 0.0
    return rms(errors) / size if np.isfinite(errors).all() and (size := rms(expected)) else math.inf


def _stands_out(case: FailingPair, inside: HostArray) -> bool:
    """Whether the rest is right. Noise that fails only where the values are large does not count."""
    (actual, expected), failing = case.sample, case.failing_in_sample
    if not failing.any() or failing[~inside].any() or not (size := rms(expected[~inside])):
        return False
    errors = errors_of(actual, expected)
    wrong, noise = typical(errors[failing]), _LEAST_CONTRAST * rms(errors[~inside])
    is_apart = wrong > noise and wrong > noise * (rms(expected[failing]) / size)
    counts = ~case.left_out(actual, expected)
    part, rest = (
        _relative_error(errors[where], expected[where]) for where in (inside & counts, ~inside & counts)
    )
    is_apart = is_apart and part >= _LEAST_RATIO * rest
    return is_apart and case.passes(actual[~inside], expected[~inside])


def _listed(indexes: HostArray) -> str:
    runs = _runs(indexes[:4096])
    words = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:6]]
    if len(runs) > 6 or indexes.size > 4096:
        words.append(f"… ({indexes.size:,} in all)")
    return ", ".join(words)


def confined_hints(case: FailingPair) -> Iterator[Hint]:
    found = {axis: each for axis in range(len(case.shape)) if (each := _hits(case, axis))}
    ranked = sorted(((_bits_of_confinement(*each), axis) for axis, each in found.items()), reverse=True)
    for bits, axis in ranked:
        hits = found[axis][0]
        if bits < EVIDENCE_BITS or not _stands_out(case, hits[case.indexes_along(axis)]):
            continue
        indexes, period = np.flatnonzero(hits), _period(hits)
        if period:
            where = f"{_listed(indexes[indexes < period])}, and again every {period} places"
            right = slice(int(hits.argmin()), None, period)
        else:
            longest = max(_runs(np.flatnonzero(~hits)), key=len)
            where, right = _listed(indexes), slice(longest.start, longest.stop)
        if np.ptp(indexes) < indexes.size:
            where = f"{indexes[0]} to {indexes[-1]}" if indexes.size > 1 else str(indexes[0])
        detail = f"It is wrong only at certain indexes of axis {axis}: {where}."
        command = diff_command(case.pair, parts=[parts_along(case, axis, right)] * 2)
        hint = case.hint("confined", detail, command, axis=axis, indexes=indexes.tolist())
        # The pass that gave the verdict saw every failing value.
        yield hint._replace(detail=detail, is_sampled=False) if case.fails_by_value else hint
        return
