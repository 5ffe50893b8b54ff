from functools import partial

from tensorcli.cli.declare import REQUIRED, Repeated, argument, option
from tensorcli.cli.options import grouping
from tensorcli.cli.options.common import BY_POSITION, EXCLUDE, ONLY_COMMON, Common
from tensorcli.cli.options.delivery import DeliveryOptions
from tensorcli.core.errors import TensorError
from tensorcli.kernels.expression import CONSTANTS, FUNCTIONS, INPUT_NAMES, parse_expression
from tensorcli.ops.commands.transform import transform
from tensorcli.ops.delivery.planning import Computation
from tensorcli.ops.variables.groups import meeting_their_groups

EXAMPLES = (
    "tensorcli transform samples/weights.npy --expr 'where(x > 0, x, 0.1 * x)' -o leaky.npy",
    "tensorcli transform samples/output.npy samples/golden.npy --expr 'abs(x - y)' --heatmap",
)
_EXPRESSION_HELP = (
    f"Numbers, + - * / // % **, comparisons, & | ~, the constants {', '.join(CONSTANTS)}, "
    f"and the functions {', '.join(sorted(FUNCTIONS))}."
)


def command(
    addresses: list[str] = argument(
        "ADDRESS...", "Up to three, which the expression calls x, y and z. Files pair name by name."
    ),
    *,
    expr: str = option("EXPRESSION", _EXPRESSION_HELP, default=REQUIRED, names=("--expr", "-e")),
    group_by: str | None = option(
        "GROUPS", f"Let each value of x meet its group in y. {grouping.GROUP_BY_HELP}"
    ),
    common: bool = ONLY_COMMON,
    by_position: bool = BY_POSITION,
    exclude: Repeated = EXCLUDE,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Apply an expression to every element.

    Named axes line up by name, and others broadcast as in NumPy. Integers compute exactly and come out
    in 64 bits; narrow floats compute in float32.
    """
    if len(addresses) > len(INPUT_NAMES):
        raise TensorError(
            f"transform takes at most three inputs, not {len(addresses)}", "Chain two with a pipe."
        )
    expression = parse_expression(expr, len(addresses))
    operation = partial(transform, expression, saturate=delivery.writing.conversion.saturate)
    work = setup.start(len(addresses), exclude)
    computation = Computation(addresses, operation, expression.text, common, by_position)
    if group_by is not None:
        groups = grouping.group_by(work, group_by)
        computation = computation._replace(prepare=partial(meeting_their_groups, work.engine, groups))
    delivery.deliver(work, computation)
