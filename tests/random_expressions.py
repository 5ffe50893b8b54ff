"""Random expressions, each built together with the array that NumPy gives for it."""

import math
from typing import NamedTuple

import numpy as np

from tests.matrix import random_index


class Term(NamedTuple):
    text: str
    array: np.ndarray


def log_softmax(array, axis):
    shifted = array - array.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


erf = np.vectorize(math.erf, otypes=[float])
# Smooth functions only, so that rounding in one step cannot make a later one jump.
ON_FLOATS = {
    "tanh({})": np.tanh,
    "erf({})": erf,
    "sigmoid({})": lambda a: (1 + np.tanh(a / 2)) / 2,
    "(0.5 * {} - 1)": lambda a: 0.5 * a - 1,
    "abs({})": np.abs,
}
ON_INTEGERS = {
    "({} << 2)": lambda a: a << 2,
    "({} >> 1)": lambda a: a >> 1,
    "({} % 7 - 3)": lambda a: a % 7 - 3,
    "(1 * ({} > 0))": lambda a: 1 * (a > 0),
}
ON_PAIRS = {
    "({} + {})": np.add,
    "({} - {})": np.subtract,
    "({} * {})": np.multiply,
    "maximum({}, {})": np.maximum,
}
REDUCTIONS = {"sum": np.sum, "min": np.min, "max": np.max}
FLOAT_REDUCTIONS = {
    "mean": np.mean,
    "var": np.var,
    "norm": lambda a, **along: np.sqrt(np.sum(a * a, **along)),
    "absmax": lambda a, **along: np.max(np.abs(a), **along),
    "logsumexp": lambda a, axis, keepdims: np.logaddexp.reduce(a, axis, keepdims=keepdims),
}


def _pick(random, choices):
    choices = list(choices)
    return choices[random.integers(len(choices))]


def _axis(random, array):
    return int(random.integers(-array.ndim, array.ndim))


def _function(random, a, b):
    text, function = _pick(random, (ON_FLOATS if a.array.dtype.kind == "f" else ON_INTEGERS).items())
    return text.format(a.text), function(a.array)


def _pair(random, a, b):
    text, function = _pick(random, ON_PAIRS.items())
    return text.format(a.text, b.text), function(a.array, b.array)


def _reduction(random, a, b):
    name, function = _pick(
        random, (REDUCTIONS | (FLOAT_REDUCTIONS if a.array.dtype.kind == "f" else {})).items()
    )
    axes = [_axis(random, a.array), None, (0, -1)] if name != "logsumexp" else [_axis(random, a.array)]
    axis, keepdims = _pick(random, axes), bool(random.integers(2))
    return f"{name}({a.text}, axis={axis}, keepdims={keepdims})", function(
        a.array, axis=axis, keepdims=keepdims
    )


def _centred(random, a, b):
    axis = _axis(random, a.array)
    return f"({a.text} - max({a.text}, {axis}, True))", a.array - a.array.max(axis, keepdims=True)


def _softmax(random, a, b):
    axis = _axis(random, a.array)
    logs = log_softmax(a.array.astype(float), axis)
    return _pick(
        random, [(f"softmax({a.text}, {axis})", np.exp(logs)), (f"log_softmax({a.text}, {axis})", logs)]
    )


def _matmul(random, a, b):
    return f"({a.text} @ {b.text})", a.array @ b.array


def _einsum(random, a, b):
    """Axes of one length get one of two letters, so some are shared, some summed alone and some repeated."""
    operands, letters = [a, b, a][: random.integers(1, 4)], {}
    for length in sorted({n for each in operands for n in each.array.shape}):
        letters[length] = [chr(ord("a") + 2 * len(letters) + at) for at in (0, 0, 0, 1)]
    inputs = ["".join(_pick(random, letters[n]) for n in each.array.shape) for each in operands]
    result = "".join(each for each in random.permutation(sorted({*"".join(inputs)})) if random.random() < 0.6)
    subscripts = f"{','.join(inputs)}->{result}"
    texts, arrays = zip(*operands, strict=True)
    return f"einsum('{subscripts}', {', '.join(texts)})", np.einsum(subscripts, *arrays, optimize=True)


def _rearranged(random, a, b):
    text, index = random_index(random, a.array.shape)
    axes = tuple(map(int, random.permutation(a.array.ndim)))
    shape = _pick(random, [(-1,), a.array.shape[::-1], (2, -1), (-1, 3, 1)])
    return _pick(
        random,
        [
            (f"{a.text}{text}", a.array[index]),
            (f"{a.text}.T", a.array.T),
            (f"transpose({a.text}, {axes})", a.array.transpose(axes)),
            (f"reshape({a.text}, {shape})", a.array.reshape(shape)),
        ],
    )


_STEPS = [_function, _pair, _pair, _reduction, _centred, _softmax, _matmul, _matmul, _einsum, _rearranged]


def random_expression(random, inputs, length=5):
    """`inputs` are arrays by name. Each step uses the one before, and may use any earlier one."""
    terms = [
        Term(name, array.astype(float if array.dtype.kind == "f" else int)) for name, array in inputs.items()
    ]
    steps, last = [], _pick(random, terms)
    while length:
        pair = [last, _pick(random, terms)]
        try:
            text, array = _pick(random, _STEPS)(random, *pair)
        except ValueError:
            continue
        array = np.asarray(array)
        if not 0 < array.size <= 200 or np.abs(array).max() > 1e6:
            continue
        if random.random() < 0.5 or len(text) > 200:
            steps.append(f"s{len(steps)} = {text}")
            text = f"s{len(steps) - 1}"
        terms.append(last := Term(text, array))
        length -= 1
    return Term("; ".join([*steps, last.text]), last.array)
