from typing import Annotated

from tensorcli.cli import values
from tensorcli.cli.declare import argument, choice, flag, option
from tensorcli.cli.options.common import Common, Exclude
from tensorcli.cli.options.heat import HistogramSpread
from tensorcli.ops.commands.inspect import InspectOptions, inspect
from tensorcli.render.inspection import show_inspection
from tensorcli.render.options import ListingOptions

EXAMPLES = (
    "tensorcli inspect samples/activations.h5 --stats",
    "tensorcli inspect 'samples/activations.h5:layers/*/out' --histogram",
    "tensorcli inspect samples/activations.h5 --depth 2 --sort size",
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
    binning: HistogramSpread,
    quantiles: Annotated[
        list[str] | None,
        option(
            "--quantiles",
            read=values.fractions,
            metavar="FRACTIONS",
            help="Add --stats, and these exact quantiles of the finite values, such as 0.5,0.999.",
        ),
    ] = None,
    depth: Annotated[
        int | None,
        option(
            "--depth",
            read=values.positive,
            metavar="N",
            help="Stop at N levels of names, with each group's totals. Dots part levels, as slashes do.",
        ),
    ] = None,
    sort: Annotated[
        str | None, choice("--sort", among=("size",), help="With size, the largest come first.")
    ] = None,
    show_all: Annotated[
        bool, flag("--all", help="List each numbered layer, though they have one structure.")
    ] = False,
    attrs: Annotated[bool, flag("--attrs", help="Show attributes.")] = False,
    exclude: Exclude = None,
    setup: Common,
) -> None:
    """List tensors with their shape, dtype, size, layout and storage.

    No data is read without --stats, --quantiles or --histogram.
    """
    call = setup.call
    bins = min(bins or 16, 1000) if histogram or bins or binning.is_asked else None
    fractions = [float(each) for given in quantiles or () for each in given]
    options = InspectOptions(stats, bins, attrs or call.json, fractions, binning)
    folds = not (show_all or options.reads)
    listing = ListingOptions(attrs, depth, sort == "size", folds, shows_bare_groups=show_all or attrs)
    inspection = inspect(setup.start(len(addresses), exclude), addresses, options)
    call.status = 2 if inspection.errors else 0
    try:
        show_inspection(call.terminal, inspection, listing, json=call.json)
    finally:
        for error in inspection.errors:
            call.terminal.error(error)
