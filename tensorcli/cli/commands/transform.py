from functools import partial
from typing import Annotated

from tensorcli.cli.declare import argument, option
from tensorcli.cli.options.common import Common, Exclude, OnlyCommon
from tensorcli.cli.options.delivery import DeliveryOptions
from tensorcli.core.errors import TensorError
from tensorcli.kernels.expression import CONSTANTS, FUNCTIONS, INPUT_NAMES, parse_expression
from tensorcli.ops.commands.transform import transform
from tensorcli.ops.delivery import Computation

EXAMPLES = (
    "tensorcli transform samples/weights.npy --expr 'where(x > 0, x, 0.1 * x)' -o leaky.npy",
    "tensorcli transform samples/output.npy samples/golden.npy --expr 'abs(x - y)' --heatmap",
)
_EXPRESSION_HELP = (
    f"Numbers, + - * / // % **, comparisons, & | ~, the constants {', '.join(CONSTANTS)}, "
    f"and the functions {', '.join(sorted(FUNCTIONS))}."
)


def command(
    addresses: Annotated[
        list[str],
        argument(
            "ADDRESS...", "Up to three, which the expression calls x, y and z. Files pair name by name."
        ),
    ],
    *,
    expr: Annotated[str, option("--expr", "-e", metavar="EXPRESSION", help=_EXPRESSION_HELP)],
    common: OnlyCommon = False,
    exclude: Exclude = None,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Apply an expression to every element.

    Inputs broadcast as in NumPy. Integers compute exactly and come out in 64 bits; narrow floats
    compute in float32.
    """
    if len(addresses) > len(INPUT_NAMES):
        raise TensorError(
            f"transform takes at most three inputs, not {len(addresses)}", "Chain two with a pipe."
        )
    expression = parse_expression(expr, len(addresses))
    operation = partial(transform, expression, saturate=delivery.writing.conversion.saturate)
    delivery.deliver(
        setup.start(len(addresses), exclude), Computation(addresses, operation, expression.text, common)
    )
