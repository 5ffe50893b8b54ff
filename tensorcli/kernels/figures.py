"""The size of the error between two tensors, from sums that are taken on the host in float64.

A block's sums become exact fractions. So adding those up neither overflows nor underflows, and gives
the same bits however the blocks were shared out among threads or workers.
"""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.dtypes import FLOAT64, DType, is_narrow_float
from tensorcli.kernels.primitives import difference

# BLAS would share a long dot product among its own threads, and the sum would depend on their number.
# Also, `vecdot` lets other threads run only while it has over 500 rows to do.
_ROW = 256
_ONES = np.ones(_ROW)
# So many values are widened at a time, into buffers that stay in the processor's cache.
_PIECE = 512 * _ROW
# A smaller sum of squares may have lost its terms to underflow.
_LEAST_SAFE_SUM = 1e-250
_ZERO = Fraction(0)


class Figures(NamedTuple):
    """Over the pairs in which both values are finite. None is undefined."""

    rel_l2: float | None = None
    rmse: float | None = None
    mean_error: float | complex | None = None
    cosine: float | None = None
    sqnr_db: float | None = None

    @classmethod
    def of_equal(cls, *, all_zero: bool) -> "Figures":
        return cls(0.0, 0.0, 0.0, None if all_zero else 1.0, math.inf)


def _as_float(value: Fraction) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _root(value: Fraction) -> float:
    """The square root of a number that may itself be beyond float64."""
    unit = Fraction(2) ** ((value.numerator.bit_length() - value.denominator.bit_length()) // 2)
    return _as_float(Fraction(math.sqrt(value / unit**2)) * unit)


class ErrorSums(NamedTuple):
    """With a for ACTUAL, e for EXPECTED and d for a - e: the sums of a*a, e*e, a*e, d*d and d."""

    pairs: int = 0
    actual_squares: Fraction = _ZERO
    expected_squares: Fraction = _ZERO
    products: Fraction = _ZERO
    error_squares: Fraction = _ZERO
    errors: Fraction = _ZERO
    imaginary_errors: Fraction = _ZERO

    def plus(self, other: "ErrorSums") -> "ErrorSums":
        terms: Any = zip(self, other, strict=True)
        return ErrorSums._make(first + second if second else first for first, second in terms)

    @property
    def expected_rms(self) -> float:
        return _root(self.expected_squares / max(1, self.pairs))

    def figures(self) -> Figures:
        pairs, actual, expected, products, squares, errors, imaginary = self
        if not squares:
            return Figures.of_equal(all_zero=not expected) if pairs else Figures()
        mean = _as_float(errors / pairs)
        found = Figures(
            rmse=_root(squares / pairs),
            mean_error=complex(mean, _as_float(imaginary / pairs)) if imaginary else mean,
        )
        if actual and expected:
            cosine = min(1.0, _root(products**2 / (actual * expected)))
            found = found._replace(cosine=-cosine if products < 0 else cosine)
        if not expected:
            return found
        ratio = expected / squares
        decibels = 10 * (math.log10(ratio.numerator) - math.log10(ratio.denominator))
        return found._replace(rel_l2=_root(1 / ratio), sqnr_db=decibels)


class Summed(NamedTuple):
    sums: ErrorSums
    # The largest |a - e|, and the first position that has it.
    largest: float
    position: int


def _fits_float64(dtype: DType) -> bool:
    return dtype.itemsize <= 4 or dtype == FLOAT64


def _aligned(rows: int, columns: int) -> HostArray:
    """A buffer that starts on a cache line, so that no vector load straddles two."""
    spare = np.empty(rows * columns + 8)
    start = -spare.__array_interface__["data"][0] % 64 // 8
    return spare[start : start + rows * columns].reshape(rows, columns)


def _pieces(*blocks: HostArray) -> Iterator[tuple[int, HostArray]]:
    """Each piece's start, and its values as float64 by block, row and column, always in one buffer."""
    size = blocks[0].size
    even, buffer = size - size % _ROW, _aligned(len(blocks), min(_PIECE, size))
    # NumPy's own cast is slow for the narrow floats, but for bfloat16.
    is_slow = [is_narrow_float(block.dtype) and block.dtype.type.__name__ != "bfloat16" for block in blocks]
    for start, stop in itertools.pairwise(dict.fromkeys([*range(0, even, _PIECE), even, size])):
        piece = buffer[:, : stop - start]
        for at, block in enumerate(blocks):
            piece[at] = HOST.widen(block[start:stop], block.dtype) if is_slow[at] else block[start:stop]
        yield start, piece.reshape(len(blocks), -1, min(_ROW, stop - start))


def _total(parts: list[HostArray]) -> list[float]:
    totals: list[float] = np.concatenate(parts, axis=1).sum(axis=1).tolist()
    return totals


def quick_sums(actual: HostArray, expected: HostArray) -> Summed | None:
    """Of flat blocks as they were read. None unless all is finite, and plain float64 is enough for it."""
    if not (_fits_float64(actual.dtype) and _fits_float64(expected.dtype)):
        return None
    parts, largest, position = [], 0.0, 0
    for start, piece in _pieces(actual, expected):
        d, e = piece
        d -= e
        parts.append(sums := np.empty((4, len(d))))
        np.vecdot(piece, d, out=sums[:2])
        np.vecdot(e, e, out=sums[2])
        np.vecdot(d, _ONES[: d.shape[1]], out=sums[3])
        if (error := float(max(d.max(), -d.min()))) > largest:
            largest, position = error, start + int(np.abs(d).argmax())
    totals = _total(parts)
    if not math.isfinite(sum(map(abs, totals))) or (largest and totals[0] < _LEAST_SAFE_SUM):
        return None
    if _may_have_vanished(totals[2], expected):
        return None
    squares, mixed, expected_squares, errors = map(Fraction, totals)
    if 4 * totals[0] <= totals[2]:
        # Where the error is small, these follow from it, and more exactly than they could be summed.
        actual_squares, products = expected_squares + 2 * mixed + squares, expected_squares + mixed
    else:
        totals = _total([np.vecdot(piece, piece[0]) for _, piece in _pieces(actual, expected)])
        if not math.isfinite(sum(map(abs, totals))) or _may_have_vanished(totals[0], actual):
            return None
        actual_squares, products = map(Fraction, totals)
    found = ErrorSums(actual.size, actual_squares, expected_squares, products, squares, errors)
    return Summed(found, largest, position)


def _may_have_vanished(squares: float, values: HostArray) -> bool:
    return squares < _LEAST_SAFE_SUM and values.dtype == FLOAT64 and bool(values.any())


def _normalized(values: HostArray) -> tuple[HostArray, Fraction]:
    """As float64 of at most 1, a complex value as two, and the factor that restores them."""
    parts = np.ascontiguousarray(values).view(values.real.dtype)
    exponent = int(np.frexp(np.abs(parts).max())[1])
    return np.ldexp(parts, -exponent).astype(FLOAT64, copy=False), Fraction(2) ** exponent


def careful_sums(actual: HostArray, expected: HostArray) -> ErrorSums:
    """Of flat, widened, finite values of any type and size."""
    wide = np.result_type(actual, expected, FLOAT64)
    errors, doubling = difference(np, actual, expected, wide), 1
    actual, expected = actual.astype(wide, copy=False), expected.astype(wide, copy=False)
    if not np.isfinite(errors).all():
        errors, doubling = actual / 2 - expected / 2, 2
    (a, a_unit), (e, e_unit), (d, d_unit) = map(_normalized, (actual, expected, errors))
    d_unit *= doubling
    terms = [(a * a, a_unit**2), (e * e, e_unit**2), (a * e, a_unit * e_unit), (d * d, d_unit**2)]
    terms += [(part, d_unit) for part in d.reshape(errors.size, -1).T]
    return ErrorSums(errors.size, *(Fraction(float(values.sum())) * unit for values, unit in terms))
