"""The thorough half of `diff`: which values fail, and by how much.

A compiled kernel takes the types that float64 holds. NumPy takes the others, on the host under every engine.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.compiled.library import Struct, fits_double, merged, record_type
from tensorcli.core.dtypes import FLOAT64, DType, bits_dtype, is_complex, is_float, is_inexact, is_number
from tensorcli.core.regions import Index, Region, Shape, index_in, shape_of
from tensorcli.kernels.error_metrics import ErrorSums, careful_sums, recorded_sums
from tensorcli.kernels.fold import Reducer
from tensorcli.kernels.primitives import difference
from tensorcli.kernels.row_errors import RowErrors, RowLayout, careful_row_sums, row_axes
from tensorcli.kernels.tolerance import Mismatch, Tolerance, compare_job
from tensorcli.kernels.ulps import NEVER, UlpScale, count_steps

# As KEPT in comparisons.h.
WORST_KEPT = 5
# Along a longer axis, the indexes that have a mismatch are not recorded.
LONGEST_RECORDED_AXIS = 1 << 20
# The error that ranks worst. It is that of NaN or an infinity against another value, or of non-numbers.
_NOT_FINITE = math.inf
# The lowest float16, bfloat16, float32 and float64.
_LOWEST = np.array([-65504.0, -(2.0**128 - 2.0**120), -(2.0**128 - 2.0**104), np.finfo(FLOAT64).min])
# Models also mask with -1e9, which bfloat16 rounds.
_USUAL_MASKS = np.array([*_LOWEST, -1e9, -998244352.0])
_ROW_SUMS = 4
# The parts of a row can be added up without overflow if each is below this.
_MOST_SAFE_SUM = 1e290


class Findings(NamedTuple):
    """What comparing some blocks found: the state of `Differences`."""

    is_unequal: bool = False
    mismatches: int = 0
    # The worst first. Without a rule for each value, only the first is certain, and it need not fail.
    worst: tuple[Mismatch, ...] = ()
    box: Region | None = None
    # For each axis, a bit for every index that has a mismatch.
    hits: tuple[int, ...] = ()
    max_abs: int | float | None = None
    max_rel: float | None = None
    max_ulp: int | None = None
    sums: ErrorSums = ErrorSums()
    rows: RowErrors = RowErrors()


def is_mask(actual: HostArray, expected: HostArray) -> HostArray:
    """Where both arrays hold an attention mask's huge negative value, which would swamp the metrics."""
    if not (is_float(actual.dtype) and is_float(expected.dtype) and (expected <= _LOWEST[0]).any()):
        return np.zeros(actual.shape, bool)
    is_low = (actual == expected) & (expected <= -1e9) & np.isfinite(expected)
    return np.asarray(is_low | (np.isin(actual, _USUAL_MASKS) & np.isin(expected, _USUAL_MASKS)))


def _counted(actual: HostArray, expected: HostArray) -> HostArray:
    """The pairs of values that count in the error metrics."""
    return np.asarray(np.isfinite(actual) & np.isfinite(expected) & ~is_mask(actual, expected))


def _with_heads(sums: HostArray, records: HostArray) -> HostArray:
    """Add each GPU thread's sums for the row that it started in the middle of."""
    record = record_type("compare")
    head, head_row = record.head.offset // 8, record.head_row.offset // 8
    rows = records.view(np.int64)[:, head_row]
    np.add.at(sums, rows[rows >= 0], records.view(FLOAT64)[rows >= 0, head : head + _ROW_SUMS])
    return sums


def _same_object(actual: Any, expected: Any, equal_nan: bool) -> bool:
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        return actual.shape == expected.shape and bool(same_values(actual, expected, equal_nan).all())
    if isinstance(actual, np.ndarray) or isinstance(expected, np.ndarray):
        return False
    return bool(actual == expected) or (equal_nan and bool(actual != actual and expected != expected))


def _comparable(values: HostArray) -> HostArray:
    """Text as text, whether it was stored as bytes, code points or objects."""
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "surrogateescape")
    return values.astype(object)


def same_values(actual: HostArray, expected: HostArray, equal_nan: bool = True) -> HostArray:
    """Which elements of two arrays of one shape and any types are exactly equal."""
    fields, shape = actual.dtype.names, actual.shape
    if fields != expected.dtype.names or is_number(actual.dtype) != is_number(expected.dtype):
        return np.zeros(shape, bool)
    if fields is not None:
        same = np.ones(shape, bool)
        for a, e in ((actual[field], expected[field]) for field in fields):
            same &= a.shape == e.shape and same_values(a, e, equal_nan).all(tuple(range(len(shape), a.ndim)))
        return same
    if is_complex(actual.dtype) or is_complex(expected.dtype):
        return same_values(actual.real, expected.real, equal_nan) & same_values(
            actual.imag, expected.imag, equal_nan
        )
    kinds = {actual.dtype.kind, expected.dtype.kind}
    if not kinds.isdisjoint("Mm"):
        # NumPy converts between units, which Python's objects would lose.
        if len(kinds) > 1:
            return np.zeros(shape, bool)
    elif not is_number(actual.dtype) and (actual.dtype != expected.dtype or actual.dtype.hasobject):
        pairwise = np.frompyfunc(_same_object, 3, 1)
        return np.asarray(pairwise(_comparable(actual), _comparable(expected), equal_nan), bool)
    equal = np.asarray(actual == expected)
    if is_number(actual.dtype) and is_inexact(actual.dtype) != is_inexact(expected.dtype):
        equal &= difference(np, actual, expected, FLOAT64) == 0
    return equal | ((actual != actual) & (expected != expected)) if equal_nan else equal


def _rank(offender: Mismatch) -> tuple[bool, int | float, Index]:
    return offender.error is not None, -(offender.error or 0), offender.at


def _largest(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else max(first, second)


def _largest_number(ratios: HostArray) -> float:
    """`max` is several times as quick as `fmax`, which only the NaN of 0 / 0 calls for."""
    return float(largest if not np.isnan(largest := ratios.max()) else np.fmax.reduce(ratios, initial=0.0))


def _take_worst(errors: HostArray) -> tuple[int, float | None]:
    """The position and size of the largest error, which is then removed from the array."""
    position = int(errors.argmax())
    error, errors[position] = float(errors[position]), -1
    return position, error if error < _NOT_FINITE else None


def _located(findings: Findings, region: Region, failing: HostArray) -> Findings:
    box, hits, mask = [], [], failing.reshape(shape_of(region))
    for span in region:
        # Dropping an axis at each step leaves little to look at for the later ones.
        hit = np.asarray(mask.reshape(len(span), -1).any(axis=1))
        mask = np.asarray(mask.any(axis=0)) if mask.ndim > 1 else mask
        box.append(span[int(hit.argmax()) : len(span) - int(hit[::-1].argmax())])
        is_recorded = span.stop <= LONGEST_RECORDED_AXIS
        hits.append(
            int.from_bytes(np.packbits(hit, bitorder="little"), "little") << span.start if is_recorded else 0
        )
    return findings._replace(box=tuple(box), hits=tuple(hits))


class Differences(Reducer[Findings]):
    """Measures how two tensors differ. Given their `shape`, it measures each row too.

    `step` is the distance between neighbouring values of ACTUAL, if it is quantized with one scale.
    """

    def __init__(
        self,
        actual: DType,
        expected: DType,
        tolerance: Tolerance,
        step: float | None = None,
        shape: Shape = (),
    ) -> None:
        self.dtypes, self.step = (actual, expected), step
        self.tolerance = tolerance if tolerance.judges_values else tolerance._replace(atol=math.inf)
        self.numbers = is_number(actual) and is_number(expected)
        self.integers = self.numbers and not (is_inexact(actual) or is_inexact(expected))
        self.is_compiled = fits_double(actual) and fits_double(expected)
        self.shrink = 1 if self.is_compiled else 2
        shape = shape if self.numbers else ()
        self.rows = RowLayout.of(shape, needs_median_cosine=tolerance.min_cosine is not None)
        self.along = row_axes(shape)

    def _compare(
        self, backend: Backend, actual: Array, expected: Array, row_length: int = 0
    ) -> tuple[Struct, HostArray, HostArray]:
        """The kernel's record of packed values, which of them fail, and the sums of any rows."""
        job = compare_job(self.dtypes, self.tolerance, self.step)
        count, offset = actual.size, -(-actual.size // 8) * 8
        if row_length:
            job = type(job).from_buffer_copy(job)
            job.count, job.row_length, job.rows_offset = count, row_length, offset
        out = backend.xp.empty(offset + 8 * _ROW_SUMS * (count // row_length if row_length else 0), np.uint8)
        records, out = backend.fetch(backend.launch("compare", job, actual, expected, out), out)
        sums = out[offset:].view(FLOAT64).reshape(-1, _ROW_SUMS)
        if row_length and len(records) > 1:
            sums = _with_heads(sums, records)
        return merged("compare", records), out[:count].view(bool), sums

    def _offenders(self, region: Region, found: Struct) -> tuple[Mismatch, ...]:
        worst = found.worst[: min(found.offenders, max(1, found.mismatches))]
        actual, expected = (
            np.array(bits, bits_dtype(dtype)).view(dtype)
            for bits, dtype in zip(
                ([each.actual for each in worst], [each.expected for each in worst]), self.dtypes, strict=True
            )
        )
        number = int if self.integers else float
        return tuple(
            Mismatch(
                index_in(region, each.position),
                a,
                e,
                number(each.error) if each.error < _NOT_FINITE else None,
            )
            for each, a, e in zip(worst, actual, expected, strict=True)
        )

    def _on_host(self, backend: Backend, blocks: tuple[Array, ...]) -> list[HostArray]:
        """The block in host memory, flat and widened."""
        sides = zip(blocks, self.dtypes, strict=True)
        return [HOST.widen(backend.download(block, dtype), dtype).reshape(-1) for block, dtype in sides]

    def _extreme_sums(self, backend: Backend, *blocks: Array) -> ErrorSums:
        actual, expected = self._on_host(backend, blocks)
        counted = _counted(actual, expected)
        return careful_sums(actual[counted], expected[counted])

    def _careful_rows(self, backend: Backend, region: Region, blocks: tuple[Array, ...]) -> RowErrors:
        assert self.rows is not None
        sides = self._on_host(backend, blocks)
        if not (counted := _counted(*sides)).all():
            sides = [np.where(counted, side, side.dtype.type(0)) for side in sides]
        actual, expected = (side.reshape(-1, self.rows.length_in(region)) for side in sides)
        is_extreme = any(is_inexact(side.dtype) and side.real.itemsize > 4 for side in sides)
        return self.rows.lift(region, careful_row_sums(actual, expected, is_extreme=is_extreme))

    def _lift_compiled(self, backend: Backend, region: Region, *blocks: Array) -> Findings:
        row_length = self.rows.length_in(region) if self.rows else 0
        found, failing, row_sums = self._compare(backend, blocks[0], blocks[1], row_length)
        findings = Findings(
            bool(found.mismatches or found.max_abs), found.mismatches, self._offenders(region, found)
        )
        if found.pairs:
            is_counted = found.unreachable < found.pairs
            findings = findings._replace(
                max_abs=int(found.max_abs) if self.integers else found.max_abs,
                max_rel=found.max_rel,
                max_ulp=UlpScale.of(self.dtypes[0], self.step).steps(found.max_distance)
                if is_counted
                else None,
                sums=recorded_sums(found) or self._extreme_sums(backend, *blocks),
            )
        if self.rows and (found.has_tiny_row or not found.aa + found.ee + found.dd < _MOST_SAFE_SUM):
            findings = findings._replace(rows=self._careful_rows(backend, region, blocks))
        elif self.rows:
            findings = findings._replace(rows=self.rows.lift(region, row_sums))
        return _located(findings, region, failing) if found.mismatches else findings

    def lift(self, backend: Backend, region: Region, *blocks: Array) -> Findings:
        if self.is_compiled:
            return self._lift_compiled(backend, region, *map(backend.packed, blocks, self.dtypes))
        actual, expected = (
            backend.download(*pair).reshape(-1) for pair in zip(blocks, self.dtypes, strict=True)
        )
        findings, failing, errors = self._judge(actual, expected)
        if self.rows:
            findings = findings._replace(rows=self._careful_rows(HOST, region, (actual, expected)))
        count = int(np.count_nonzero(failing))
        if count:
            findings = _located(findings._replace(mismatches=count), region, failing)
            errors = np.where(failing, errors, -1) if count < failing.size else errors
        elif self.tolerance.judges_values or not findings.max_abs:
            return findings
        worst = []
        for _ in range(min(max(1, count), WORST_KEPT)):
            at, error = _take_worst(errors)
            pair = actual[at], expected[at]
            exact = abs(int(pair[0]) - int(pair[1])) if self.integers else error
            worst.append(Mismatch(index_in(region, at), *pair, exact))
        return findings._replace(worst=tuple(worst))

    def failing(self, actual: HostArray, expected: HostArray) -> HostArray:
        """Which values of two arrays of one shape fail on their own."""
        if self.is_compiled:
            left, right = map(HOST.packed, (actual, expected), self.dtypes)
            return self._compare(HOST, left, right)[1].reshape(actual.shape)
        flat = actual.reshape(-1), expected.reshape(-1)
        return self._judge(*flat, measures=False)[1].reshape(actual.shape)

    def _judge(
        self, actual: HostArray, expected: HostArray, *, measures: bool = True
    ) -> tuple[Findings, HostArray, HostArray]:
        """The error metrics, which values fail, and the errors to rank them by."""
        if not self.numbers:
            failing = ~same_values(actual, expected, self.tolerance.equal_nan)
            return Findings(bool(failing.any())), failing, np.full(failing.shape, _NOT_FINITE)
        actual, expected = HOST.widen(actual, actual.dtype), HOST.widen(expected, expected.dtype)
        if (finite := _counted(actual, expected)).all():
            return self._judge_finite(actual, expected, measures)
        failing = ~same_values(actual, expected, self.tolerance.equal_nan)
        findings, errors = Findings(), np.where(failing, _NOT_FINITE, 0.0)
        if (masked := is_mask(actual, expected)).any():
            errors[masked], failing[masked] = (
                abs(actual[masked] - expected[masked]),
                failing[masked] & self.tolerance.is_exact,
            )
        is_unequal = bool(failing.any())
        if finite.any():
            actual, expected = actual[finite], expected[finite]
            findings, failing[finite], errors[finite] = self._judge_finite(actual, expected, measures)
        return findings._replace(is_unequal=is_unequal), failing, errors

    def _judge_finite(
        self, actual: HostArray, expected: HostArray, measures: bool
    ) -> tuple[Findings, HostArray, HostArray]:
        rtol, atol, ulp = self.tolerance[:3]
        wide = np.result_type(actual, expected, FLOAT64)
        e = expected.astype(wide, copy=False)
        errors, sizes = difference(np, actual, expected, wide), np.abs(e)
        errors = np.abs(errors, out=None if is_complex(wide) else errors)
        allowed = atol + rtol * sizes if rtol else np.float64(atol)
        passing = errors <= allowed
        largest: int | float = float(errors.max())
        if rtol and expected.dtype.itemsize > 4 and float(sizes.min()) < 1e-290:
            # The product is subnormal here, and may have been rounded up.
            tiny = sizes < 1e-290
            passing[tiny] &= errors[tiny] * 2.0**200 <= atol * 2.0**200 + rtol * (sizes[tiny] * 2.0**200)
        if not math.isfinite(largest + float(sizes.max())):
            # A difference or a magnitude may have overflowed. A quarter of it cannot.
            huge = ~np.isfinite(errors + sizes)
            quarters = actual[huge].astype(wide) / 4, e[huge] / 4
            passing[huge] = np.abs(quarters[0] - quarters[1]) <= atol / 4 + rtol * np.abs(quarters[1])
        steps = None
        if self.integers and largest >= 2.0**53:
            # Rounded errors cannot settle a near tie, so these go through Python's integers.
            steps = np.abs(actual.astype(object) - expected.astype(object))
            passing, largest = steps <= allowed.astype(object), int(steps.max())
        elif ulp is not None or (measures and self.tolerance.judges_values):
            steps = count_steps(actual, expected, errors, self.dtypes[0], self.step)
        most_steps = None if steps is None else _count_known(steps, ulp, passing)
        findings = Findings()
        if measures:
            findings = Findings(
                bool(largest or errors.any()),
                max_abs=int(largest) if self.integers else largest,
                max_rel=_largest_number(np.divide(errors, sizes, out=sizes)),
                max_ulp=most_steps,
                sums=careful_sums(actual, expected),
            )
        return findings, ~passing, errors

    def merge(self, backend: Backend, first: Findings, second: Findings) -> Findings:
        box, hits = (first.box, first.hits) if second.box is None else (second.box, second.hits)
        if first.box and second.box:
            box = tuple(
                range(min(a.start, b.start), max(a.stop, b.stop))
                for a, b in zip(first.box, second.box, strict=True)
            )
            hits = tuple(a | b for a, b in zip(first.hits, second.hits, strict=True))
        return Findings(
            first.is_unequal or second.is_unequal,
            first.mismatches + second.mismatches,
            tuple(sorted(first.worst + second.worst, key=_rank)[:WORST_KEPT]),
            box,
            hits,
            _largest(first.max_abs, second.max_abs),
            _largest(first.max_rel, second.max_rel),
            _largest(first.max_ulp, second.max_ulp),
            first.sums.plus(second.sums),
            self.rows.merge(first.rows, second.rows) if self.rows else first.rows,
        )


def _count_known(steps: HostArray, ulp: int | None, passing: HostArray) -> int | None:
    """Lets the values within `ulp` steps pass, and gives the most steps that any value is away."""
    never, most = NEVER if steps.dtype == np.uint64 else math.inf, steps.max()
    if ulp is not None:
        passing |= steps <= ulp if most < never else (steps <= ulp) & (steps < never)
    if most < never:
        return int(most)
    known = steps[steps < never]
    return int(known.max()) if known.size else None
