from tensorcli.cli import values
from tensorcli.cli.declare import Repeated, argument, choice, flag, option
from tensorcli.cli.options.common import EXCLUDE, Common
from tensorcli.cli.options.heat import HistogramRange
from tensorcli.ops.commands.inspect import InspectOptions, inspect
from tensorcli.render.inspection import show_inspection
from tensorcli.render.options import ListingOptions

EXAMPLES = (
    "tensorcli inspect samples/activations.h5 --stats",
    "tensorcli inspect 'samples/activations.h5:layers/*/out' --histogram",
    "tensorcli inspect samples/activations.h5 --depth 2 --sort size",
    "tensorcli inspect 'samples/shard_*.h5' --attrs --json",
)
EVERYDAY = "--stats --histogram --quantiles --attrs --depth --sort --all --sel --exclude --stored --json"
UNUSED = "--decode"


def command(
    addresses: list[str] = argument("ADDRESS...", "Files, groups, tensors or patterns."),
    *,
    stats: bool = flag("Add min, max, mean and std of the finite values, and count zeros, NaN and Inf."),
    histogram: bool = flag("Add a histogram of the finite values."),
    bins: int | None = option("N", "The histogram's bins: 16 by default, 1000 at most.", values.positive),
    binning: HistogramRange,
    quantiles: list[str] | None = option(
        "FRACTIONS",
        "Add --stats, and these exact quantiles of the finite values, such as 0.5,0.999.",
        values.fractions,
    ),
    depth: int | None = option(
        "N",
        "Stop at N levels of names, with each group's totals. Both dots and slashes start a level.",
        values.positive,
    ),
    sort: str | None = choice(("size",), "With size, the largest come first."),
    show_all: bool = flag("List every numbered layer, even those that look alike.", names=("--all",)),
    attrs: bool = flag("Show attributes."),
    exclude: Repeated = EXCLUDE,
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
