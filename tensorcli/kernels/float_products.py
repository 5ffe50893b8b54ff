"""Products of floats that cannot overflow on the way: each is kept as a fraction and a power of two."""

from typing import Any

from tensorcli.core.backend import Array
from tensorcli.core.dtypes import INT64
from tensorcli.core.floats import power_of_two
from tensorcli.kernels.primitives import along_rows

SplitFloat = tuple[Array, Array]
# The product of so many fractions is still a normal float.
_SAFE_COUNT = 512


def join_float(xp: Any, values: Array, exponents: Array) -> Array:
    # In three steps, because the whole power of two may not be a float.
    for _ in range(3):
        step = xp.minimum(xp.maximum(exponents, -1000), 1000)
        values, exponents = values * power_of_two(step), exponents - step
    return values


def split_float(xp: Any, values: Array) -> SplitFloat:
    """Split float64 or complex128 into a fraction and an exponent.

    Zeros, infinities and NaN stay as they are.
    """
    sizes = (
        xp.maximum(xp.abs(values.real), xp.abs(values.imag)) if values.dtype.kind == "c" else xp.abs(values)
    )
    exponents = xp.frexp(sizes)[1].astype(INT64)
    half = exponents // 2
    return values * power_of_two(-half) * power_of_two(half - exponents), exponents


def multiplied(xp: Any, first: SplitFloat, second: SplitFloat) -> SplitFloat:
    fractions, exponents = split_float(xp, first[0] * second[0])
    return fractions, exponents + first[1] + second[1]


def _long_products(xp: Any, fractions: Array) -> SplitFloat:
    total = xp.zeros(len(fractions), INT64)
    while True:
        fractions, exponents = split_float(xp, xp.ascontiguousarray(fractions))
        total += along_rows(xp, "sum", exponents)
        if fractions.shape[1] == 1:
            return fractions[:, 0], total
        count = min(_SAFE_COUNT, fractions.shape[1])
        even = fractions.shape[1] // count * count
        groups = fractions[:, :even].reshape(len(fractions), -1, count).prod(axis=-1)
        fractions = xp.concatenate([groups, fractions[:, even:]], axis=1)


def row_products(xp: Any, rows: Array, dtype: Any) -> SplitFloat:
    plain = along_rows(xp, "prod", rows, dtype=dtype)
    fractions, exponents = split_float(xp, plain)
    in_doubt = ~xp.isfinite(plain) | (xp.abs(plain) < 1e-300)
    if bool(in_doubt.any()):
        fractions[in_doubt], exponents[in_doubt] = _long_products(xp, rows[in_doubt].astype(dtype))
    return fractions, exponents
