"""The size of the error between two tensors, from sums that are taken in float64.

A block's sums become exact fractions. So adding those up neither overflows nor underflows, and gives
the same bits however the blocks were shared out among threads or workers.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.compiled.library import Struct
from tensorcli.core.dtypes import FLOAT64
from tensorcli.kernels.primitives import difference

# A smaller sum of squares may have lost its terms to underflow.
_LEAST_SAFE_SUM = 1e-250
_ZERO = Fraction(0)


class ErrorMetrics(NamedTuple):
    """The error metrics of two tensors, over the pairs in which both values are finite. None is undefined."""

    rel_l2: float | None = None
    rmse: float | None = None
    mean_error: float | complex | None = None
    cosine: float | None = None
    sqnr_db: float | None = None

    @classmethod
    def of_equal(cls, *, all_zero: bool) -> "ErrorMetrics":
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

    def figures(self) -> ErrorMetrics:
        pairs, actual, expected, products, squares, errors, imaginary = self
        if not squares:
            return ErrorMetrics.of_equal(all_zero=not expected) if pairs else ErrorMetrics()
        mean = _as_float(errors / pairs)
        found = ErrorMetrics(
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


def recorded_sums(found: Struct) -> ErrorSums | None:
    """The sums from the C kernel's record. None if one has left the range of float64, which is rare."""
    aa, ee, dd = found.aa, found.ee, found.dd
    of_nonzero = ((aa, found.has_actual), (ee, found.has_expected), (dd, found.max_abs))
    if not math.isfinite(aa + ee + dd) or any(
        total < _LEAST_SAFE_SUM for total, any_term in of_nonzero if any_term
    ):
        return None
    squares, expected_squares = Fraction(dd), Fraction(ee)
    if 4 * dd <= ee:
        # Where the error is small, these follow from it, and more exactly than they could be summed.
        products = expected_squares + (mixed := Fraction(found.de))
        actual_squares = products + mixed + squares
    else:
        actual_squares, products = Fraction(aa), Fraction(found.ae)
    return ErrorSums(found.pairs, actual_squares, expected_squares, products, squares, Fraction(found.d))


def _normalized(values: HostArray) -> tuple[HostArray, Fraction]:
    """The values scaled to float64 of at most 1, and the factor that restores them. A complex gives two."""
    parts = np.ascontiguousarray(values).view(values.real.dtype)
    exponent = int(np.frexp(np.abs(parts).max())[1])
    return np.ldexp(parts, -exponent).astype(FLOAT64, copy=False), Fraction(2) ** exponent


def careful_sums(actual: HostArray, expected: HostArray) -> ErrorSums:
    """The sums for flat, widened, finite values of any type, without overflow or underflow."""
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
