from typing import Annotated

from tensorcli.cli import values
from tensorcli.cli.declare import argument, flag, option
from tensorcli.cli.options.common import Common, Exclude
from tensorcli.ops.commands.inspect import InspectOptions, inspect
from tensorcli.render.inspection import show_inspection

EXAMPLES = (
    "tensorcli inspect samples/activations.h5 --stats",
    "tensorcli inspect 'samples/activations.h5:layers/*/out' --histogram",
    "tensorcli inspect 'samples/shard_*.h5' --attrs --json",
)


def command(
    addresses: Annotated[list[str], argument("ADDRESS...", "Files, groups, tensors or patterns.")],
    *,
    stats: Annotated[
        bool,
        flag(
            "--stats", help="Add min, max, mean and std of the finite values, and count zeros, NaN and Inf."
        ),
    ] = False,
    histogram: Annotated[bool, flag("--histogram", help="Add a histogram of the finite values.")] = False,
    bins: Annotated[
        int | None,
        option(
            "--bins",
            read=values.positive,
            metavar="N",
            help="The histogram's bins: 16 by default, 1000 at most.",
        ),
    ] = None,
    attrs: Annotated[bool, flag("--attrs", help="Show attributes.")] = False,
    exclude: Exclude = None,
    setup: Common,
) -> None:
    """List tensors with their shape, dtype, size, layout and storage.

    No data is read without --stats or --histogram.
    """
    call = setup.call
    options = InspectOptions(stats, min(bins or 16, 1000) if histogram or bins else None, attrs or call.json)
    inspection = inspect(setup.start(len(addresses), exclude), addresses, options)
    call.status = 2 if inspection.errors else 0
    try:
        show_inspection(call.terminal, inspection, json=call.json, attrs=attrs, stats=stats)
    finally:
        for error in inspection.errors:
            call.terminal.error(error)
