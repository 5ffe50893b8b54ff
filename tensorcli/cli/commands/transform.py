import keyword
from functools import partial

from tensorcli.cli.declare import REQUIRED, Repeated, argument, option
from tensorcli.cli.options import grouping
from tensorcli.cli.options.common import BY_POSITION, EXCLUDE, ONLY_COMMON, Common
from tensorcli.cli.options.delivery import DeliveryOptions
from tensorcli.core.errors import TensorError
from tensorcli.kernels.expression import INPUT_NAMES
from tensorcli.ops.commands.transform import note_unused_inputs, transform
from tensorcli.ops.delivery.planning import Computation
from tensorcli.ops.expressions.parser import parse_expression
from tensorcli.ops.variables.groups import meeting_their_groups

EXAMPLES = (
    "tensorcli transform samples/weights.npy --expr 'where(x > 0, x, 0.1 * x)' -o leaky.npy",
    "tensorcli transform samples/output.npy samples/golden.npy --expr 'abs(x - y)' --heatmap",
    "tensorcli transform samples/weights.npy --expr 'p = softmax(x @ x.T); -sum(p * log(p), -1)'",
)
EVERYDAY = "--expr --let --only --output --dtype --keep-dtypes --sel --group-by"
UNUSED = "--decode"
_EXPRESSION_HELP = (
    "As in NumPy: arithmetic, @, comparisons, indexes, .T, and functions such as where, exp, erf, sum, mean, "
    "softmax, einsum, conv, reshape and cast. Steps end in a semicolon: 'p = x + 1; p * p'."
)
_LET_HELP = (
    "A further input. In ADDRESS, {name} is the name of each tensor of x, and {module} that name less its "
    "last dotted part. A tensor for which it matches nothing is copied. May be repeated."
)


def _named_inputs(addresses: list[str], lets: list[str]) -> dict[str, str]:
    if len(addresses) > len(INPUT_NAMES):
        raise TensorError(
            f"transform takes at most three addresses, not {len(addresses)}",
            "Name further inputs with --let NAME=ADDRESS.",
        )
    inputs = dict(zip(INPUT_NAMES, addresses, strict=False))
    for text in lets:
        name, _, address = text.partition("=")
        if not (address and name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            raise TensorError(
                "--let needs a name for the expression to use, then = and an address",
                "Write it like --let w=model.safetensors:fc.weight",
            )
        if name in inputs:
            raise TensorError(f"two inputs are called {name}", "Give --let another name.")
        inputs[name] = address
    return inputs


def command(
    addresses: list[str] = argument(
        "ADDRESS...", "Up to three, which the expression calls x, y and z. Files pair name by name."
    ),
    *,
    expr: str = option("EXPRESSION", _EXPRESSION_HELP, default=REQUIRED, names=("--expr", "-e")),
    let: Repeated = option("NAME=ADDRESS", _LET_HELP),
    only: Repeated = option(
        "PATTERN", "Compute only the names that match, and copy the rest. May be repeated."
    ),
    group_by: str | None = option(
        "GROUPS", f"Let each value of x meet its group in y. {grouping.GROUP_BY_HELP}"
    ),
    common: bool = ONLY_COMMON,
    by_position: bool = BY_POSITION,
    exclude: Repeated = EXCLUDE,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Compute an expression: a reference, a metric or a merge.

    Named axes line up by name, and others broadcast as in NumPy. Integers compute exactly and come out
    in 64 bits; narrow floats compute in float32; reductions and products are summed in float64.
    """
    inputs = _named_inputs(addresses, let or [])
    expression, texts = parse_expression(expr, list(inputs)), list(inputs.values())
    work, saturate = setup.start(len(inputs), exclude), delivery.writing.conversion.saturate
    note_unused_inputs(expression, texts)
    operation = partial(transform, work.engine, expression, by_position=by_position, saturate=saturate)
    # The inputs reach the operation as they lie: `x @ y` pairs other axes than `x + y` does.
    computation = Computation(addresses, operation, expression.text, common, by_position=True)
    computation = computation._replace(further=texts[len(addresses) :], only=only or ())
    if group_by is not None:
        groups = grouping.group_by(work, group_by)
        computation = computation._replace(prepare=partial(meeting_their_groups, work.engine, groups))
    delivery.deliver(work, computation)
