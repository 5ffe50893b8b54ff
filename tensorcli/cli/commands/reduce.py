from functools import partial
from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import choice, flag, option
from tensorcli.cli.options.common import Common, OneTensor
from tensorcli.cli.options.delivery import DeliveryOptions
from tensorcli.kernels.reducers import OPS
from tensorcli.ops.commands.reduce import ReduceOptions, reduce

EXAMPLES = (
    "tensorcli reduce samples/weights.npy --op norm",
    "tensorcli reduce samples/activations.h5:layers/2/out --op mean --axis 0,2,3 --skip-nan",
    "tensorcli reduce samples/weights.npy --op quantile --q 0.5,0.999",
    "tensorcli reduce samples/weights.npy --op argmax --axis -1 -o best.npy",
)


def command(
    address: OneTensor,
    *,
    op: Annotated[str, choice("--op", among=OPS, help=f"One of {', '.join(OPS)}; sum by default.")] = "sum",
    axis: Annotated[
        list[str] | None,
        option(
            "--axis",
            read=values.integers,
            metavar="AXES",
            help="The axes to reduce, such as 0,2,3; all by default.",
        ),
    ] = None,
    keepdims: Annotated[bool, flag("--keepdims", help="Keep reduced axes, with length 1.")] = False,
    init: Annotated[
        Any,
        option(
            "--init",
            read=values.number,
            metavar="V",
            help="A value to fold in once, for sum, prod, min and max.",
        ),
    ] = None,
    skip_nan: Annotated[bool, flag("--skip-nan", help="Pass over NaN.")] = False,
    ddof: Annotated[
        float,
        option(
            "--ddof", read=values.amount, metavar="N", help="For var and std: divide by the count less N."
        ),
    ] = 0,
    q: Annotated[
        list[str] | None,
        option(
            "--q",
            read=values.fractions,
            metavar="FRACTIONS",
            help="For quantile: from 0 to 1, such as 0.5,0.999. Several add a first axis.",
        ),
    ] = None,
    coordinates: Annotated[
        bool, flag("--coordinates", help="For argmin and argmax: give indexes, along a new last axis.")
    ] = False,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Sum, average or otherwise reduce a tensor over any axes.

    Floats accumulate in float64. Integer results are exact or an error. A result with no axes is
    printed as one bare number.
    """
    work = setup.start(1)
    axes = None if axis is None else [int(each) for given in axis for each in given]
    fractions = None if q is None else [float(each) for given in q for each in given]
    options = ReduceOptions(op, axes, keepdims, init, skip_nan, ddof, fractions, coordinates)
    options.check()
    delivery.deliver(work, [address], partial(reduce, work.engine, options))
