"""`transform`'s expression as a graph of steps, and the functions that it may call."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensorcli.core.errors import TensorError

# The longest chain of steps that are not element-wise.
MAX_DEPTH = 40
INPUT_NAMES = ("x", "y", "z")
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}

# Each is NumPy's function of that name, on floats.
MATH_FUNCTIONS = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh"),
)
REDUCTIONS = (
    "sum",
    "prod",
    "mean",
    "var",
    "std",
    "min",
    "max",
    "absmax",
    "norm",
    "argmin",
    "argmax",
    "any",
    "all",
)
_SOFTMAXES = ("softmax", "log_softmax", "logsumexp")
_NOT_ELEMENTWISE = (*REDUCTIONS, "matmul", "einsum", "conv", "index", "transpose", "reshape")
REQUIRED: Any = object()


class Function(NamedTuple):
    # NumPy's name, where it has one.
    action: str
    tensors: int = 1
    # The arguments that follow the tensors, with their defaults. They are literals, such as -1 or "time".
    options: Mapping[str, Any] = {}


FUNCTIONS = {
    "abs": Function("absolute"),
    "round": Function("rint"),
    "conj": Function("conjugate"),
    "xor": Function("bitwise_xor", 2),
    **{name: Function(name) for name in (*MATH_FUNCTIONS, "erf", "sigmoid", "real", "imag")},
    **{name: Function(name) for name in ("sign", "floor", "ceil", "trunc", "isnan", "isinf", "isfinite")},
    **{name: Function(name, 2) for name in ("minimum", "maximum", "arctan2", "hypot", "matmul")},
    **{name: Function(name, 3) for name in ("clip", "where")},
    **{name: Function(name, 1, {"axis": None, "keepdims": False}) for name in REDUCTIONS},
    **{name: Function(name, 1, {"axis": None, "keepdims": False, "ddof": 0}) for name in ("var", "std")},
    **{name: Function(name, 1, {"axis": -1}) for name in ("softmax", "log_softmax")},
    "logsumexp": Function("logsumexp", 1, {"axis": -1, "keepdims": False}),
    "einsum": Function("einsum"),
    "conv": Function("conv", 2, {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}),
    "cast": Function("cast", 1, {"dtype": REQUIRED}),
    "transpose": Function("transpose", 1, {"axes": None}),
    "reshape": Function("reshape", 1, {"shape": REQUIRED}),
}


class Step(NamedTuple):
    """An input (`value` is its number), a constant, or an action on the results of earlier steps."""

    action: str
    operands: tuple[int, ...]
    # Where it stands in the text, in characters.
    place: range
    # For an action, its options by name.
    value: Any = None

    @property
    def is_elementwise(self) -> bool:
        return self.action not in ("input", *_NOT_ELEMENTWISE)


class Expression(NamedTuple):
    text: str
    # The names of the inputs.
    names: tuple[str, ...]
    # Each comes after its operands and is needed by the last, the result. No two compute the same.
    steps: tuple[Step, ...] = ()

    def error(self, place: range, cause: str, hint: str = "") -> TensorError:
        start = max(0, place.start - 40)
        marks = " " * (place.start - start) + "^" * max(1, min(len(place), 60))
        quoted = f"\n    {self.text[start : start + 110]}\n    {marks}"
        return TensorError(f"{cause}, at character {place.start + 1} of the expression", hint + quoted)

    @contextmanager
    def at(self, place: range) -> Iterator[None]:
        """Makes errors point at a place in the text."""
        try:
            yield
        except TensorError as error:
            raise self.error(place, error.cause, error.hint) from error


class StepBuilder:
    """The steps so far. Functions that are compositions of others are spelt out here."""

    def __init__(self, source: Expression) -> None:
        self.source = source
        self.steps: list[Step] = []
        self._depths: list[int] = []
        self._numbers: dict[tuple[object, ...], int] = {}

    def add(self, action: str, operands: Sequence[int], place: range, value: Any = None) -> int:
        # The type tells 1 from 1.0 and True. Options hold slices, which have no hash.
        key = action, *operands, type(value), value if action == "constant" else repr(value)
        if key not in self._numbers:
            depth = max((self._depths[each] for each in operands), default=0)
            depth += max(1, len(operands) - 1) if action in _NOT_ELEMENTWISE else 0
            if depth > MAX_DEPTH:
                cause = f"this is too deep: over {MAX_DEPTH} reductions, products and rearrangements in a row"
                raise self.source.error(place, cause, "Split it into two commands.")
            self._numbers[key] = len(self.steps)
            self.steps.append(Step(action, tuple(operands), place, value))
            self._depths.append(depth)
        return self._numbers[key]

    def call(
        self, action: str, operands: Sequence[int], place: range, options: Mapping[str, Any], is_result: bool
    ) -> int:
        def step(action: str, *operands: int, **options: Any) -> int:
            return self.add(action, operands, place, options or None)

        if action not in ("sigmoid", *_SOFTMAXES):
            return step(action, *operands, **options)
        if action == "sigmoid":
            one, values = self.add("constant", (), place, 1), step("as_float", *operands)
            return step("true_divide", one, step("add", one, step("exp", step("negative", values))))
        # A metric takes small differences of these, which the rounding of float32 would swamp.
        values = step("as_float", *operands, wide=action == "logsumexp" or not is_result)
        along = {"axis": options["axis"], "keepdims": True}
        # Subtracting the largest value first keeps exp from overflowing.
        top = step("max", values, **along, init=-math.inf)
        if action == "logsumexp":
            top = step("where", step("isfinite", top), top, self.add("constant", (), place, 0))
        shifted = step("subtract", values, top)
        total = step("sum", powers := step("exp", shifted), **along)
        if action == "softmax":
            return step("true_divide", powers, step("weak", total))
        if action == "log_softmax":
            return step("subtract", shifted, step("weak", step("log", total)))
        # The axes have the length 1 by now, so this only drops them.
        return step("max", step("add", top, step("log", total)), **options)

    def needed_for(self, result: int) -> tuple[Step, ...]:
        needed = {result}
        for number in range(result, -1, -1):
            needed.update(self.steps[number].operands if number in needed else ())
        new = {old: at for at, old in enumerate(sorted(needed))}
        steps = (self.steps[old] for old in new)
        return tuple(step._replace(operands=tuple(new[each] for each in step.operands)) for step in steps)
