"""Hints for values that are in the right places, but were all changed in the same way."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import (
    FLOAT64,
    DType,
    dtype_text,
    integer_range,
    is_complex,
    is_extension_float,
    is_float,
    is_integer,
    is_long_double,
)
from tensorcli.core.floats import FLOAT_FORMATS, FloatFormat, float_format
from tensorcli.kernels.tolerance import Tolerance
from tensorcli.ops.compare.hints.confirming import diff_command
from tensorcli.ops.compare.hints.failing_pair import EVIDENCE_BITS, FailingPair, widened
from tensorcli.ops.reports.verdicts import Hint

_NARROW = {"bfloat16": FLOAT_FORMATS["bfloat16"], "float16": FLOAT_FORMATS["float16"]}
_NARROW["tf32"] = FLOAT_FORMATS["float32"]._replace(mantissa_bits=10)
_ROUNDINGS: dict[str, Callable[[HostArray], HostArray]] = {
    "rounded": np.rint,
    "rounded, by way of float32,": np.rint,
    "rounded, with ties away from zero,": lambda steps: np.trunc(steps + np.copysign(0.5, steps)),
    "truncated": np.trunc,
}
_DIRECTIONS = {"down": "down", "up": "up", "zero": "toward zero"}


def _real_sample(case: FailingPair) -> tuple[HostArray, HostArray] | None:
    if any(is_complex(values.dtype) or is_long_double(values.dtype) for values in case.sample):
        return None
    actual, expected = (widened(values).astype(FLOAT64) for values in case.sample)
    return actual, expected


def _loosened(tolerance: Tolerance, rtol: float, atol: float) -> Tolerance:
    """The tolerance, widened to allow one more rounding, and rounded up to short numbers."""
    if not tolerance.judges_values:
        return tolerance
    rtol, atol = (
        float(f"{(old + more) * 1.06:.2g}") if more else old
        for old, more in ((tolerance.rtol, rtol), (tolerance.atol, atol))
    )
    return tolerance._replace(rtol=rtol, atol=atol)


def byte_swapped_hints(case: FailingPair) -> Iterator[Hint]:
    (actual, expected), source = case.sample, case.pair.actual.origin
    if actual.itemsize == 1 or actual.dtype != source.buffer.dtype or is_long_double(actual.dtype):
        return
    swapped = actual.byteswap() if is_complex(actual.dtype) else actual.view(f"u{actual.itemsize}").byteswap()
    if not case.explains(swapped.view(actual.dtype), expected, case.sample, 0):
        return
    command, stored = None, source.node.dtype
    if stored is not None and source.buffer is source.source and not is_extension_float(actual.dtype):
        is_raw = "--raw-dtype" in source.node.container.needed_flags
        if is_raw or stored.isnative:
            other = dtype_text(stored.newbyteorder())
            command = diff_command(case.pair, options=({"--raw-dtype" if is_raw else "--view": other}, {}))
    yield case.hint("byte-swapped", "It holds the same bytes in the other byte order.", command)


def _rounded(values: HostArray, form: FloatFormat, to_whole: Callable[[HostArray], HostArray]) -> HostArray:
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, form.min_exponent) - form.mantissa_bits)
    rounded = to_whole(values / step) * step
    return np.asarray(np.where(np.abs(rounded) > form.largest, rounded * np.inf, rounded))


def _precision_command(case: FailingPair, name: str, how: str) -> str | None:
    if how == "rounded" and name != "tf32":
        view = {"--view": name} if name == "bfloat16" else {}
        return diff_command(case.pair, transform=["--expr", "x", "--dtype", name], options=({}, view))
    if case.tolerance.judges_whole or case.tolerance.ulp:
        return None
    # No command rounds in this way, so this one shows that no value is off by more than such a step.
    step = 2.0 ** -(_NARROW[name].mantissa_bits + (how != "truncated"))
    smallest = 2.0 ** _NARROW[name].min_exponent * step if name == "float16" else 0
    return diff_command(case.pair, tolerance=_loosened(case.tolerance, step, smallest))


def precision_hints(case: FailingPair) -> Iterator[Hint]:
    if not all(is_float(values.dtype) for values in case.sample) or (real := _real_sample(case)) is None:
        return
    actual, expected = case.sample[0], real[1]
    as_float32 = expected.astype(np.float32).astype(FLOAT64)
    few = np.flatnonzero(case.failing_in_sample)[:64]

    def fits(name: str, how: str) -> bool:
        form, to_whole = _NARROW[name], _ROUNDINGS[how]
        # Hardware, and most libraries, round float64 to float32 first.
        values = expected if how == "rounded" else as_float32
        if few.size and not case.may_pass(actual[few], _rounded(values[few], form, to_whole)):
            return False
        return case.explains(actual, _rounded(values, form, to_whole), case.sample, 3)

    for how in _ROUNDINGS:
        if names := [name for name in _NARROW if fits(name, how)]:
            detail = f"It is EXPECTED {how} to {names[0].replace('tf32', 'TF32')}"
            detail += ", or to TF32, which is the same on these values." if names[1:] == ["tf32"] else "."
            yield case.hint("precision", detail, _precision_command(case, names[0], how), dtype=names[0])
            return


def _shortest(value: float, doubt: float) -> float:
    """The number with the fewest digits that the measurement cannot tell from `value`."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next((each for each in rounded if abs(each - value) <= doubt), value)


def _fitted_lines(actual: HostArray, expected: HostArray) -> Iterator[tuple[float, float]]:
    """Factors and offsets by least squares, the simplest first."""
    a_unit, e_unit = float(np.abs(actual).max()), float(np.abs(expected).max())
    if not (a_unit and e_unit):
        return
    a, e = actual / a_unit, expected / e_unit

    def factors(a: HostArray, e: HostArray) -> list[float]:
        if not (squares := float((e * e).sum())):
            return []
        factor = float((a * e).sum()) / squares
        # Three standard errors, in the form that holds where the noise grows with the values.
        doubt = 3 * math.sqrt(np.square((a - factor * e) * e).sum()) / squares + 4e-16 * abs(factor)
        return [_shortest(factor * a_unit / e_unit, doubt * a_unit / e_unit), factor * a_unit / e_unit]

    def offsets(factor: float) -> list[float]:
        rest = a - factor * e_unit / a_unit * e
        offset, doubt = float(rest.mean()), 3 * float(rest.std()) / math.sqrt(a.size) + 4e-16
        return [_shortest(offset * a_unit, doubt * a_unit), offset * a_unit]

    yield from ((factor, 0.0) for factor in factors(a, e))
    for factor in (1.0, *factors(a - a.mean(), e - e.mean())):
        yield from ((factor, offset) for offset in offsets(factor))


def rounding_room(case: FailingPair, dtype: DType, offset: float, times: int) -> Tolerance:
    """The tolerance, widened by the rounding error of computing `factor * x + offset` in that type."""
    if case.pair.step is not None or not is_float(dtype):
        return _loosened(case.tolerance, 0, (0.6 + 0.05 * times) * (case.pair.step or 1))
    form = float_format(dtype)
    step = times * 2.0**-form.mantissa_bits
    tiniest = 2.0 ** (form.min_exponent - form.mantissa_bits) if dtype.itemsize < 4 else 0
    return _loosened(case.tolerance, step, step * abs(offset) + times * tiniest)


def _suits_all_values(case: FailingPair, factor: float, offset: float, room: Tolerance) -> bool:
    """Whether the fitted line predicts the total error, which `diff` has measured over all values."""
    if not case.is_sampled or case.found is None or room.ulp or room.min_cosine is not None:
        return True
    size, measured = case.found.sums.expected_rms, case.found.sums.figures().rmse or 0.0
    share = room.rtol + (room.max_rel_l2 or 0) + 1e-9
    allowed = abs(offset) + room.atol + share * (abs(factor) * size + abs(offset))
    return not abs(measured - abs(factor - 1) * size) > allowed + 1e-9 * measured


def _parts(values: HostArray) -> HostArray:
    return np.stack([values.real, values.imag], axis=-1).ravel()


def _complex_scaled_hints(case: FailingPair) -> Iterator[Hint]:
    """Only a real factor is tried, which is what an FFT with another normalization has."""
    if any(is_long_double(values.dtype) for values in case.sample):
        return
    actual, expected = (values.astype(np.complex128) for values in case.sample)
    finite = np.isfinite(actual) & np.isfinite(expected)
    dtype = min((values.real.dtype for values in case.sample), key=lambda each: each.itemsize)
    lines = _fitted_lines(_parts(actual[finite]), _parts(expected[finite])) if finite.any() else ()
    for factor in dict.fromkeys(factor for factor, offset in lines if not offset and factor not in (0, 1)):
        room = rounding_room(case, dtype, 0, 2)
        if not _suits_all_values(case, factor, 0, room):
            continue
        if case.explains(case.sample[0], factor * expected, case.sample, 8, room):
            room, expression = rounding_room(case, dtype, 0, 4), ["--expr", f"x * {factor!r}"]
            command = diff_command(case.pair, tolerance=room, transform=expression)
            yield case.hint(
                "scaled", f"It is EXPECTED times {factor:.7g}.", command, factor=factor, offset=0.0
            )
            return


def coarser_type(case: FailingPair) -> DType:
    dtypes = case.actual.dtype, case.expected.dtype
    if all(map(is_float, dtypes)):
        return min(dtypes, key=lambda each: float_format(each).mantissa_bits)
    return dtypes[0]


def scaled_hints(case: FailingPair) -> Iterator[Hint]:
    if all(is_complex(values.dtype) for values in case.sample):
        yield from _complex_scaled_hints(case)
    if (real := _real_sample(case)) is None or case.actual.dtype.kind == "b":
        return
    left_out, dtype = case.left_out(*case.sample), coarser_type(case)
    finite = np.isfinite(real[0]) & np.isfinite(real[1]) & ~left_out
    lines = _fitted_lines(real[0][finite], real[1][finite]) if finite.any() else ()
    for factor, offset in dict.fromkeys(lines):
        if not (factor and math.isfinite(factor + offset)):
            continue
        choices, room = 8 * ((factor != 1) + (offset != 0)), rounding_room(case, dtype, offset, 2)
        if not _suits_all_values(case, factor, offset, room):
            continue
        predicted = np.where(left_out, real[1], factor * real[1] + offset)
        if case.explains(case.sample[0], predicted, case.sample, choices, room):
            words = [f"times {factor:.7g}"] if factor != 1 else []
            if offset != 0:
                words.append(f"{'plus' if offset > 0 else 'minus'} {abs(offset):.7g}")
            expression = f"x * {factor!r}" + (f" + {offset!r}" if offset != 0 else "")
            command = diff_command(
                case.pair, tolerance=rounding_room(case, dtype, offset, 4), transform=["--expr", expression]
            )
            # The expression would change an attention mask too.
            command = None if left_out.any() and not case.pair.left_out else command
            yield case.hint(
                "scaled", f"It is EXPECTED {', '.join(words)}.", command, factor=factor, offset=offset
            )
            return


def _failing_codes(case: FailingPair) -> tuple[HostArray, HostArray] | None:
    """The values that fail, in steps of ACTUAL, if those are integers and there are enough of them."""
    wrong = case.failing_in_sample if case.fails_by_value else case.sample[0] != case.sample[1]
    if np.count_nonzero(wrong) < 4 or any(values.dtype.kind in "bc" for values in case.sample):
        return None
    if all(is_integer(values.dtype) for values in case.sample):
        return case.sample[0][wrong], case.sample[1][wrong]
    codes = np.stack([widened(values[wrong]).astype(FLOAT64) for values in case.sample]) / (
        case.pair.step or 1
    )
    actual, expected = whole = np.rint(codes)
    return (actual, expected) if (np.abs(codes - whole) < 1e-6).all() else None


def rounding_hints(case: FailingPair) -> Iterator[Hint]:
    if (codes := _failing_codes(case)) is None or codes[0].size < EVIDENCE_BITS:
        return
    actual, expected = codes
    is_above = actual > expected
    # Where one side is constant, it is not the other one rounded.
    if not (np.where(is_above, actual - expected, expected - actual) == 1).all() or np.ptp(expected) == 0:
        return
    # Rounding leaves some values as they are. One added to all of them is an offset.
    if actual.size == case.sample[0].size and (is_above.all() or not is_above.any()):
        return
    fits = {"down": ~is_above, "up": is_above, "zero": np.where(is_above, expected < 0, expected > 0)}
    if direction := next((name for name, fit in fits.items() if fit.all()), None):
        is_float_held = is_float(case.actual.dtype) and case.pair.step is None
        rule = case.tolerance._replace(max_rel_l2=None, min_cosine=None, judges_values=True)
        rule = rule._replace(atol=max(1.0, rule.atol)) if is_float_held else rule._replace(ulp=1)
        detail = (
            f"It is rounded in another way: off by one where it differs, always {_DIRECTIONS[direction]}."
        )
        yield case.hint("rounding", detail, diff_command(case.pair, tolerance=rule), direction=direction)


def wrapped_hints(case: FailingPair) -> Iterator[Hint]:
    source = case.pair.actual.origin
    if not is_integer(source.buffer.dtype) or (codes := _failing_codes(case)) is None:
        return
    zero = (source.layout.quantization.zero_point or 0) if case.pair.step else 0
    low, high = (limit - zero for limit in integer_range(source.buffer.dtype))
    actual, expected = codes
    if not ((expected == low) | (expected == high)).all():
        return
    # A sum that just overflows lands at the far end of the range. Noise would stay near.
    far = np.abs(actual.astype(FLOAT64) - expected.astype(FLOAT64)) > (high - low) / 2
    steps = np.rint(widened(case.sample[1]).astype(FLOAT64) / (case.pair.step or 1))
    saturated = np.mean((steps <= low) | (steps >= high))
    is_unwritten = np.ptp(actual) == 0 and actual[0] not in (low, high)
    if far.mean() >= 0.3 and not is_unwritten and -actual.size * math.log2(saturated) >= EVIDENCE_BITS:
        limits = " or ".join(str(limit + zero) for limit in (low, high) if (expected == limit).any())
        yield case.hint("wrapped", f"It wraps round where EXPECTED saturates, at {limits}.")
