from functools import partial
from typing import Any

from tensorcli.cli import values
from tensorcli.cli.declare import Repeated, choice, flag, option
from tensorcli.cli.options.common import EXCLUDE, TENSORS, Common
from tensorcli.cli.options.delivery import Along, DeliveryOptions
from tensorcli.kernels.totals import UFUNCS
from tensorcli.ops.commands.scan import ScanOptions, scan
from tensorcli.ops.delivery.planning import Computation

EXAMPLES = (
    "tensorcli scan samples/shard_1.h5:rain --axis 0",
    "tensorcli scan samples/weights.npy --op max --flat -o records.npy",
)
EVERYDAY = "--op --axis --flat --exclusive --sel --output"
UNUSED = "--decode"


def command(
    address: str = TENSORS,
    *,
    op: str = choice(tuple(UFUNCS), "What to keep a running total of; sum by default.", default="sum"),
    axis: Along,
    exclusive: bool = flag("Leave each element out of its own total, starting from --init."),
    init: Any = option("V", "The total before the first element; by default the identity.", values.number),
    exclude: Repeated = EXCLUDE,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Running sums, products, minima or maxima.

    Floats accumulate in float64. Integer results are exact or an error.
    """
    work = setup.start(1, exclude)
    operation = partial(scan, work.engine, ScanOptions(op, axis, exclusive, init))
    delivery.deliver(work, Computation([address], operation, f"running {op}", axes=[axis]))
