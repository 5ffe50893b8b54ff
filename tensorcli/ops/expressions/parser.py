"""Parsing `transform`'s expression into steps. Nothing of it is ever run by Python."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tensorcli.core.dtypes import native, parse_dtype
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import INDEX_HINT, IndexItem
from tensorcli.kernels.expression import CONSTANTS, FUNCTIONS, INPUT_NAMES, REQUIRED, Expression, StepBuilder

MAX_LENGTH = 4096
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")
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
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.MatMult: "matmul",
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
    ast.And: "Use &, with each comparison in parentheses.",
    ast.Or: "Use |, with each comparison in parentheses.",
    ast.Not: "Use ~.",
    ast.IfExp: "Use where(CONDITION, A, B).",
    ast.Compare: "Put each comparison in parentheses: (x > 0) & (x < 1).",
    ast.Attribute: "Write a function with no prefix, as in sum(x). The only attribute is .T.",
}
_ALLOWED = (
    "It may have numbers, arithmetic, comparisons, & | ~, functions, indexes, and steps: p = x + 1; p * p."
)
# For each option that is not simply whole numbers: the types of its values, and whether it takes a tuple.
_OPTION_KINDS: dict[str, tuple[set[type], bool]] = {
    **dict.fromkeys(("axis", "axes"), ({int, str, type(None)}, True)),
    **dict.fromkeys(("ddof", "groups"), ({int}, False)),
    "padding": ({int, str}, True),
    "keepdims": ({bool, int}, False),
    "dtype": ({str}, False),
}


class _Call(NamedTuple):
    """A node of the syntax tree whose operands have yet to be parsed."""

    action: str
    operands: Sequence[ast.expr]
    options: Mapping[str, Any] = {}


class _Parser:
    def __init__(self, source: Expression) -> None:
        self.source, self.graph = source, StepBuilder(source)
        self.encoded = source.text.encode(errors="replace")
        # The steps that have been given a name.
        self.named: dict[str, int] = {}

    def place(self, node: ast.expr | ast.stmt | ast.keyword) -> range:
        # Python counts columns in bytes.
        return range(*(len(self.encoded[:at].decode()) for at in (node.col_offset, node.end_col_offset)))

    def statement(self, node: ast.stmt, is_last: bool) -> int:
        match node:
            case ast.Expr(value):
                return self.expression(value, is_last)
            case ast.Assign([ast.Name(name)], value):
                self.named[name] = self.expression(value, is_last)
                return self.named[name]
        raise self.source.error(self.place(node), "this is not allowed", _ALLOWED)

    def expression(self, root: ast.expr, is_last: bool) -> int:
        """Parse a syntax tree without recursion, since a long sum is a tree as deep as it has terms."""
        results: list[int] = []
        pending: list[tuple[ast.expr, _Call | None]] = [(root, None)]
        while pending:
            node, call = pending.pop()
            if call is not None:
                operands = [results.pop() for _ in call.operands][::-1]
                place, is_result = self.place(node), is_last and node is root
                results.append(self.graph.call(call.action, operands, place, call.options, is_result))
            elif isinstance(node, ast.Name):
                results.append(self.name(node.id, self.place(node)))
            elif isinstance(node, ast.Constant) and isinstance(node.value, int | float | complex):
                results.append(self.graph.add("constant", (), self.place(node), node.value))
            else:
                call = self.operation(node)
                pending += [(node, call), *((operand, None) for operand in reversed(call.operands))]
        return results.pop()

    def name(self, name: str, place: range) -> int:
        if name in self.named:
            return self.named[name]
        if name in self.source.names:
            return self.graph.add("input", (), place, self.source.names.index(name))
        if name in CONSTANTS:
            return self.graph.add("constant", (), place, CONSTANTS[name])
        hint = (
            f"The inputs given are {', '.join(self.source.names)}, and the constants {', '.join(CONSTANTS)}."
        )
        raise self.source.error(place, f"'{name}' is not an input, a constant or an earlier step", hint)

    def operation(self, node: ast.expr) -> _Call:
        match node:
            case ast.BinOp(
                ast.Constant(int()), ast.Pow(), ast.UnaryOp(ast.USub(), ast.Constant(int(n)) as right)
            ) if 0 < n < 1 << 53:
                # As in Python, 2**-8 is a float.
                right.value = float(n)
                return _Call("power", [node.left, node.right])
            case ast.Call(ast.Name(name), arguments, keywords):
                return self.call(name, arguments, keywords, self.place(node))
            case ast.Attribute(operand, "T"):
                return _Call("transpose", [operand], {"axes": None})
            case ast.Subscript(operand, index):
                return _Call("index", [operand], {"items": self.index(index)})
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return _Call(_OPERATORS[type(sign)], [operand])
            case (
                ast.BinOp(op=operator, left=left, right=right)
                | ast.Compare(ops=[operator], left=left, comparators=[right])
            ) if type(operator) in _OPERATORS:
                return _Call(_OPERATORS[type(operator)], [left, right])
        culprit = getattr(node, "op", None) or getattr(node, "func", node)
        raise self.source.error(self.place(node), "this is not allowed", _HINTS.get(type(culprit), _ALLOWED))

    def literal(self, node: ast.expr, what: str, hint: str) -> Any:
        """A whole number, a text, None, a truth value, or a tuple of numbers and texts."""
        with suppress(ValueError, TypeError, RecursionError):
            value = ast.literal_eval(node)
            parts = value if isinstance(value, tuple | list) else [value]
            if value is None or all(
                isinstance(part, str) or (isinstance(part, int) and abs(part) < 1 << 63) for part in parts
            ):
                return tuple(value) if isinstance(value, list) else value
        raise self.source.error(self.place(node), f"{what} cannot be this", hint)

    def index(self, node: ast.expr) -> tuple[IndexItem, ...]:
        def number(part: ast.expr | None) -> int | None:
            value = part and self.literal(part, "an index", INDEX_HINT)
            if value is not None and type(value) is not int:
                raise self.source.error(self.place(part or node), "an index cannot be this", INDEX_HINT)
            return value

        items: list[IndexItem] = []
        for part in node.elts if isinstance(node, ast.Tuple) else [node]:
            if isinstance(part, ast.Slice):
                items.append(slice(number(part.lower), number(part.upper), step := number(part.step)))
                if step == 0:
                    raise self.source.error(self.place(part), "a slice has the step 0", "Use any other step.")
            elif isinstance(part, ast.Constant) and part.value is ... and ... not in items:
                items.append(...)
            else:
                items.append(number(part))
        return tuple(items)

    def call(self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword], place: range) -> _Call:
        if name not in FUNCTIONS:
            hint = f"Use: {', '.join(sorted(FUNCTIONS))}."
            raise self.source.error(place, f"'{name}' is not a function", hint)
        action, count, defaults = FUNCTIONS[name]
        if name == "einsum":
            hint = 'Write the subscripts first: einsum("ij,jk->ik", x, y).'
            subscripts = arguments and self.literal(arguments[0], "einsum's first argument", hint)
            if keywords or len(arguments) < 2 or not isinstance(subscripts, str):
                raise self.source.error(place, "einsum takes a text and then tensors", hint)
            return _Call(action, arguments[1:], {"subscripts": subscripts})
        tensors, others = arguments[:count], arguments[count:]
        if name in ("transpose", "reshape") and len(others) > 1:
            others = [ast.copy_location(ast.Tuple(others), others[0])]
        if name == "norm" and others and getattr(others[0], "value", None) in (1, 2):
            hint = "This norm is always Euclidean. For an axis, write axis= before it."
            raise self.source.error(self.place(others[0]), "to NumPy this is the order of the norm", hint)
        spelt = [key if value is REQUIRED else f"{key}={value}" for key, value in defaults.items()]
        usage = f"Write {name}({', '.join([*INPUT_NAMES[:count], *spelt])})."
        if name in ("min", "max"):
            usage += f" For each pair of values, use {name}imum(x, y)."
        if len(tensors) < count or len(others) > len(defaults):
            most = f"at most {count + len(defaults)}" if len(tensors) == count and defaults else str(count)
            noun = "argument" if most == "1" else "arguments"
            raise self.source.error(place, f"{name} takes {most} {noun}, not {len(arguments)}", usage)
        given = dict(zip(defaults, others, strict=False))
        for keyword in keywords:
            key = keyword.arg or "**"
            if key not in defaults or key in given:
                fault = "is given twice" if key in given else f"is no argument of {name}"
                raise self.source.error(self.place(keyword), f"'{key}' {fault}", usage)
            given[key] = keyword.value
        options = {**defaults, **{key: self.option(key, node, usage) for key, node in given.items()}}
        for key in (key for key, value in options.items() if value is REQUIRED):
            raise self.source.error(place, f"{name} needs a {key}", usage)
        return _Call(action, tensors, options)

    def option(self, key: str, node: ast.expr, usage: str) -> Any:
        if isinstance(node, ast.Name) and node.id not in (*self.source.names, *self.named):
            usage = f'Put a name in quotes: "{node.id}".'
        value = self.literal(node, key, usage)
        kinds = {type(part) for part in (value if isinstance(value, tuple) else [value])}
        allowed, may_be_several = _OPTION_KINDS.get(key, ({int}, True))
        if not kinds <= allowed or (isinstance(value, tuple) and not may_be_several):
            raise self.source.error(self.place(node), f"{key} cannot be this", usage)
        with self.source.at(self.place(node)):
            return native(parse_dtype(value)) if key == "dtype" else value


def parse_expression(text: str, names: Sequence[str]) -> Expression:
    """`names` are those of the inputs."""
    if len(text) > MAX_LENGTH:
        raise TensorError(
            f"the expression has {len(text):,} characters, more than the limit of {MAX_LENGTH:,}"
        )
    has_lines = "\n" in text.strip()
    # The lines become one, so a comment would swallow those after it.
    text = _COMMENT.sub(lambda found: found[1] or "", text)
    text = "".join(" " if letter.isspace() else letter for letter in text.strip()).replace("−", "-")
    source = Expression(text, tuple(names))
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except SyntaxError as error:
        column = (error.offset or len(text) + 1) - 1
        hint = "End each step with a semicolon; a new line does not end it." if has_lines else ""
        raise source.error(range(column, column), error.msg, hint) from error
    except (ValueError, RecursionError, MemoryError) as error:
        cause = error if isinstance(error, ValueError) else "it is nested too deeply"
        raise TensorError(f"the expression cannot be read: {cause}") from error
    if not statements:
        raise TensorError("the expression is empty", "Give one, such as -e '2 * x'.")
    parser = _Parser(source)
    for statement in statements[:-1]:
        parser.statement(statement, False)
        if isinstance(statement, ast.Expr):
            raise source.error(parser.place(statement), "this step has no name", "Name it: p = ...; p + 1.")
    return source._replace(steps=parser.graph.needed_for(parser.statement(statements[-1], True)))
