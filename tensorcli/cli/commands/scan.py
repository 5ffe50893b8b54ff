from functools import partial
from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import choice, flag, option
from tensorcli.cli.options.common import Common, Exclude, Tensors
from tensorcli.cli.options.delivery import Along, DeliveryOptions
from tensorcli.kernels.totals import UFUNCS
from tensorcli.ops.commands.scan import ScanOptions, scan
from tensorcli.ops.delivery import Computation

EXAMPLES = (
    "tensorcli scan samples/shard_1.h5:rain --axis 0",
    "tensorcli scan samples/weights.npy --op max --flat -o records.npy",
)


def command(
    address: Tensors,
    *,
    op: Annotated[
        str, choice("--op", among=tuple(UFUNCS), help="What to keep a running total of; sum by default.")
    ] = "sum",
    axis: Along,
    exclusive: Annotated[
        bool, flag("--exclusive", help="Leave each element out of its own total, starting from --init.")
    ] = False,
    init: Annotated[
        Any,
        option(
            "--init",
            read=values.number,
            metavar="V",
            help="The total before the first element; by default the identity.",
        ),
    ] = None,
    exclude: Exclude = None,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Running sums, products, minima or maxima.

    Floats accumulate in float64. Integer results are exact or an error.
    """
    work = setup.start(1, exclude)
    operation = partial(scan, work.engine, ScanOptions(op, axis, exclusive, init))
    delivery.deliver(work, Computation([address], operation, f"running {op}", axes=[axis]))
