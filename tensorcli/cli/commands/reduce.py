from functools import partial
from typing import Any

from tensorcli.cli import values
from tensorcli.cli.declare import Repeated, argument, choice, flag, option
from tensorcli.cli.options import grouping
from tensorcli.cli.options.common import BY_POSITION, EXCLUDE, ONLY_COMMON, Common
from tensorcli.cli.options.delivery import DeliveryOptions
from tensorcli.core.errors import TensorError
from tensorcli.kernels.reducers import OPS
from tensorcli.ops.commands.reduce.axes import ReduceOptions, reduce, reduce_across
from tensorcli.ops.commands.reduce.grouped import GroupedReduction
from tensorcli.ops.delivery.planning import Computation

EXAMPLES = (
    "tensorcli reduce samples/weights.npy --op norm",
    "tensorcli reduce samples/activations.h5:layers/2/out --op mean --axis 0,2,3 --skip-nan",
    "tensorcli reduce samples/weights.npy --op quantile --q 0.5,0.999",
    "tensorcli reduce samples/month_1.nc --op mean --weights area --resample time=10",
    "tensorcli reduce samples/weights.npy --op argmax --axis -1 -o best.npy",
    "tensorcli reduce samples/shard_1.h5:temp samples/shard_2.h5:temp --across --op mean -o mean.npy",
)
EVERYDAY = "--op --axis --q --skip-nan --across --sel --resample --group-by --weights --output"
UNUSED = "--decode"


def command(
    addresses: list[str] = argument(
        "ADDRESS...", "A tensor; or a file, group or pattern, name by name. Several need --across."
    ),
    *,
    op: str = choice(OPS, f"One of {', '.join(OPS)}; sum by default.", default="sum"),
    axis: list[str] | None = option(
        "AXES", "The axes to reduce, such as 0,2,3 or lat,lon; all by default.", values.axes
    ),
    keepdims: bool = flag("Keep reduced axes, with length 1."),
    init: Any = option("V", "A value to start from, for sum, prod, min and max.", values.number),
    skip_nan: bool = flag("Skip NaN, as missing values are skipped."),
    ddof: float = option("N", "For var and std: divide by the count minus N.", values.amount, default=0),
    q: list[str] | None = option(
        "FRACTIONS",
        "For quantile: from 0 to 1, such as 0.5,0.999. Several add a first axis.",
        values.fractions,
    ),
    coordinates: bool = flag("For argmin and argmax: give indexes, along a new last axis."),
    resample: Repeated = option(
        "AXIS=PERIOD",
        "Reduce each day, month, season or year in turn, or each N steps: time=month, lat=4. Repeatable.",
        grouping.resampling,
    ),
    group_by: str | None = option("GROUPS", f"Reduce all of a kind together. {grouping.GROUP_BY_HELP}"),
    window: Any = option(
        "AXIS=N", "Reduce a running window of N steps. Only full windows are kept.", grouping.window
    ),
    weights: str | None = option(
        "area|ADDRESS",
        "Weigh by the cells' areas, or by a tensor. By default, the weights' axes are reduced.",
    ),
    across: bool = flag("Reduce over the inputs, element by element, instead of over axes."),
    common: bool = ONLY_COMMON,
    by_position: bool = BY_POSITION,
    exclude: Repeated = EXCLUDE,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Sum, average or otherwise reduce a tensor over any axes.

    Floats accumulate in float64. Integer results are exact or an error. A result with no axes is
    printed as one bare number.
    """
    along = {
        "--axis": axis,
        "--resample": resample,
        "--group-by": group_by,
        "--window": window,
        "--weights": weights,
    }
    given = [name for name, value in along.items() if value]
    if across and given:
        raise TensorError(
            f"--across and {given[0]} exclude each other", "Chain two reductions through a file or a pipe."
        )
    if not across and (len(addresses) > 1 or common):
        what = "--common" if common else f"a reduction of {len(addresses)} inputs"
        raise TensorError(
            f"{what} needs --across", "Add it; or, for a result from each file, quote one pattern."
        )
    axes = None if axis is None else [each for some in axis for each in some]
    fractions = None if q is None else [float(each) for some in q for each in some]
    options = ReduceOptions(op, axes, keepdims, init, skip_nan, ddof, fractions, coordinates)
    options.check()
    work = setup.start(len(addresses), exclude)
    operation: Any = partial(reduce_across if across else reduce, work.engine, options)
    if set(given) - {"--axis"}:
        groupings = [*(resample or ()), *([window] if window else ())]
        groupings += [grouping.group_by(work, group_by, axes)] if group_by else []
        by = weights if weights in (None, "area") else grouping.companion(work, str(weights))
        operation = GroupedReduction(work, addresses[0], options, groupings, by)
        axes = [*(operation.axes or ()), *(each.axis for each in groupings)]
    label = f"{op} {', '.join(map(str, fractions))}" if fractions else op
    delivery.deliver(
        work, Computation(addresses, operation, label, common, by_position, across=across, axes=axes or ())
    )
