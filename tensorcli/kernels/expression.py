"""Parsing `transform`'s expression into steps for a stack. Nothing of it is ever run by Python."""

import ast
import itertools
import math
import warnings
from typing import NamedTuple

from tensorcli.core.errors import TensorError

MAX_LENGTH = 4096
INPUT_NAMES = ("x", "y", "z")
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}

# Each is NumPy's function of that name, on floats.
MATH_FUNCTIONS = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh"),
)
# The name in an expression, then NumPy's name and the number of arguments.
FUNCTIONS: dict[str, tuple[str, int]] = {
    "abs": ("absolute", 1),
    "round": ("rint", 1),
    "conj": ("conjugate", 1),
    "xor": ("bitwise_xor", 2),
    **{name: (name, 1) for name in (*MATH_FUNCTIONS, "sign", "floor", "ceil", "trunc", "real", "imag")},
    **{name: (name, 1) for name in ("isnan", "isinf", "isfinite")},
    **{name: (name, 2) for name in ("minimum", "maximum", "arctan2", "hypot")},
    **{name: (name, 3) for name in ("clip", "where")},
}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "true_divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_HINTS: dict[type[ast.AST], str] = {
    ast.BitXor: "Use ** for a power, or xor(x, y).",
    ast.LShift: "Multiply by a power of two.",
    ast.RShift: "Divide with // by a power of two.",
    ast.And: "Use &, with each comparison in parentheses.",
    ast.Or: "Use |, with each comparison in parentheses.",
    ast.Not: "Use ~.",
    ast.IfExp: "Use where(CONDITION, A, B).",
    ast.Compare: "Put each comparison in parentheses: (x > 0) & (x < 1).",
    ast.Subscript: "Put an index in the input's address.",
    ast.Attribute: "Write a function without a prefix: sqrt(x).",
}


class Step(NamedTuple):
    """Pushes an input (`value` is its number) or a constant, or replaces `arity` values by a result."""

    action: str
    arity: int
    value: int | float | complex
    # Where it stands in the text, in characters.
    place: range


class Expression(NamedTuple):
    text: str
    steps: tuple[Step, ...]

    @property
    def held_bytes(self) -> int:
        """The most that its intermediate results can take at once, for each element."""
        depth = max(itertools.accumulate(1 - step.arity for step in self.steps))
        bits = sum(step.value.bit_length() for step in self.steps if isinstance(step.value, int))
        return 8 * depth + bits // 8

    def error(self, place: range, cause: str, hint: str = "") -> TensorError:
        start = max(0, place.start - 40)
        marks = " " * (place.start - start) + "^" * max(1, min(len(place), 60))
        quoted = f"\n    {self.text[start : start + 110]}\n    {marks}"
        return TensorError(f"{cause}, at character {place.start + 1} of the expression", hint + quoted)


class _Parser:
    def __init__(self, text: str, inputs: int) -> None:
        self.source = Expression(text, ())
        self.names = INPUT_NAMES[:inputs]
        self.encoded = text.encode(errors="replace")

    def place(self, node: ast.expr) -> range:
        # Python counts columns in bytes.
        return range(*(len(self.encoded[:at].decode()) for at in (node.col_offset, node.end_col_offset)))

    def step(self, node: ast.expr) -> tuple[Step, list[ast.expr]]:
        place = self.place(node)
        match node:
            case ast.Constant(value=int() | float() | complex() as value):
                return Step("constant", 0, value, place), []
            case ast.BinOp(
                ast.Constant(int()), ast.Pow(), ast.UnaryOp(ast.USub(), ast.Constant(int(n)) as right)
            ) if 0 < n < 1 << 53:
                # As in Python, 2**-8 is a float.
                right.value = float(n)
                return Step("power", 2, 0, place), [node.left, node.right]
            case ast.Name(id=name):
                return self.name(name, place), []
            case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
                return self.call(name, len(operands), place), operands
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return Step(_OPERATORS[type(sign)], 1, 0, place), [operand]
            case (
                ast.BinOp(op=operator, left=left, right=right)
                | ast.Compare(ops=[operator], left=left, comparators=[right])
            ) if type(operator) in _OPERATORS:
                return Step(_OPERATORS[type(operator)], 2, 0, place), [left, right]
        culprit = getattr(node, "op", None) or getattr(node, "func", node)
        hint = _HINTS.get(type(culprit), "It may have numbers, arithmetic, comparisons, & | ~ and functions.")
        raise self.source.error(place, "this is not allowed", hint)

    def name(self, name: str, place: range) -> Step:
        if name in self.names:
            return Step("input", 0, self.names.index(name), place)
        if name in CONSTANTS:
            return Step("constant", 0, CONSTANTS[name], place)
        hint = f"The inputs given are {', '.join(self.names)}, and the constants {', '.join(CONSTANTS)}."
        raise self.source.error(place, f"'{name}' is not an input or a constant", hint)

    def call(self, name: str, count: int, place: range) -> Step:
        if name not in FUNCTIONS:
            raise self.source.error(
                place, f"'{name}' is not a function", f"Use: {', '.join(sorted(FUNCTIONS))}."
            )
        action, arity = FUNCTIONS[name]
        if count != arity:
            raise self.source.error(place, f"{name} takes {arity} argument{'s' * (arity > 1)}, not {count}")
        return Step(action, arity, 0, place)


def parse_expression(text: str, inputs: int) -> Expression:
    if len(text) > MAX_LENGTH:
        raise TensorError(
            f"the expression has {len(text):,} characters, more than the limit of {MAX_LENGTH:,}"
        )
    text = "".join(" " if letter.isspace() else letter for letter in text.strip()).replace("−", "-")
    parser = _Parser(text, inputs)
    try:
        with warnings.catch_warnings(action="ignore"):
            pending = [ast.parse(text, mode="eval").body]
    except SyntaxError as error:
        column = (error.offset or len(text) + 1) - 1
        raise parser.source.error(range(column, column), error.msg) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise TensorError(f"the expression cannot be read: {error or 'it is nested too deeply'}") from error
    steps = []
    while pending:
        step, operands = parser.step(pending.pop())
        steps.append(step)
        pending += operands
    return Expression(text, tuple(reversed(steps)))
