"""Where CuPy 14.0 computes otherwise than NumPy."""

import numpy as np

# From this many elements up, CuPy hands a reduction to CUB, whose kernels are other code.
CUB_ELEMENTS = 128
_CUB_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all")


def _tree_scan(ufunc, a, axis=None, dtype=None):
    """Neighbouring parts are combined before the total that precedes them is."""
    if a.dtype.kind not in "fc":
        return ufunc.accumulate(a.reshape(-1) if axis is None else a, axis or 0, dtype)
    result = (a.reshape(-1) if axis is None else a).astype(dtype or a.dtype)
    lines, step = np.moveaxis(result, axis or 0, 0), 1
    while step < len(lines):
        lines[step:] = ufunc(lines[:-step], lines[step:])
        step *= 2
    return result


def _tree_product(a, axis=None, dtype=None, keepdims=False):
    if not a.size or a.dtype.kind not in "fc":
        return np.prod(a, axis, dtype, keepdims=keepdims)
    last = _tree_scan(np.multiply, a, axis, dtype).take(-1, axis or 0)
    return last.reshape(np.prod(a, axis, keepdims=keepdims).shape)


def _divide(x, y, dtype=None):
    """Thrust scales both sides by the divisor's size, so that zero and infinity give NaN."""
    if np.result_type(x, y).kind != "c":
        return np.divide(x, y, dtype=dtype)
    result = np.empty(np.broadcast_shapes(np.shape(x), np.shape(y)), np.result_type(x, y))
    scale = np.divide(1, np.abs(np.real(y)) + np.abs(np.imag(y)))
    a, b, c, d = (part * scale for part in (np.real(x), np.imag(x), np.real(y), np.imag(y)))
    result.real, result.imag = (a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)
    return result


def _expm1(x, dtype=None):
    return np.exp(x) - 1 if np.iscomplexobj(x) else np.expm1(x, dtype=dtype)


def _sign(x, dtype=None):
    if np.iscomplexobj(x):
        return np.where(x == 0, 0, _divide(x, np.abs(x)))
    return np.where(x != x, 0, np.sign(x, dtype=dtype))


def _power(x, y, dtype=None):
    return np.exp(np.log(x + 0j) * y) if np.result_type(x, y).kind == "c" else np.power(x, y, dtype=dtype)


_FUNCTIONS = {
    "cumsum": lambda *arguments, **keywords: _tree_scan(np.add, *arguments, **keywords),
    "cumprod": lambda *arguments, **keywords: _tree_scan(np.multiply, *arguments, **keywords),
    "prod": _tree_product,
    "divide": _divide,
    "true_divide": _divide,
    "expm1": _expm1,
    "sign": _sign,
    "power": _power,
}


def kernel(name, function, arguments):
    """The name that a launch is counted under, and what computes it."""
    is_cub = name in _CUB_REDUCTIONS and arguments[0].size >= CUB_ELEMENTS
    return f"cub {name}" if is_cub else name, _FUNCTIONS.get(name, function)
