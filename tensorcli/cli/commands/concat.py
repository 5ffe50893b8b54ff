from tensorcli.cli import values
from tensorcli.cli.declare import REQUIRED, Repeated, argument, flag, option
from tensorcli.cli.options.common import BY_POSITION, EXCLUDE, Common
from tensorcli.cli.options.writing import OUTPUT_HELP, WritingOptions, check_output, report_written
from tensorcli.ops.commands.concat.joining import ConcatOptions
from tensorcli.ops.commands.concat.plan import concat

EXAMPLES = (
    "tensorcli concat 'samples/shard_*.h5:temp' -o temp.npy",
    "tensorcli concat 'samples/shard_*.h5' --once station -o all.h5",
    "tensorcli concat 'samples/activations.h5:layers/*/out' --stack -o layers.npy",
)
EVERYDAY = "--output --axis --stack --once --keep-order --sel --dtype --compression --force"


def command(
    addresses: list[str] = argument(
        "ADDRESS...", "Tensors, patterns, groups or files, in the order to join them."
    ),
    *,
    output: str = option("DESTINATION", OUTPUT_HELP, default=REQUIRED, names=("--output", "-o")),
    axis: Repeated = option(
        "AXIS",
        "The axis to join along, by number or name; 0 by default. "
        "PATTERN=AXIS is for those tensors. May be repeated.",
        values.patterned(values.axis),
    ),
    by_name: bool = flag("Join name by name, whatever the addresses are."),
    stack: bool = flag("Join along a new axis."),
    once: Repeated = option(
        "PATTERN", "Keep one copy of these names, which must be equal in all inputs. May be repeated."
    ),
    append: bool = flag("Allow the destination to be one of the inputs, and replace it."),
    drop_conflicts: bool = flag("Join even if units, enums or padding differ, and leave those out."),
    keep_order: bool = flag("Join the inputs in the order given, whatever their coordinates say."),
    by_position: bool = BY_POSITION,
    exclude: Repeated = EXCLUDE,
    writing: WritingOptions,
    setup: Common,
) -> None:
    """Join tensors along an axis.

    Whole files or groups of several tensors are joined name by name. A coordinate of the axis puts the
    inputs in its order. Without one, a quoted pattern takes files in natural order: 2 before 10.
    """
    check_output(setup.call, output)
    axes = axis or []
    plain = next((number for pattern, number in reversed(axes) if not pattern), 0)
    options = ConcatOptions(
        plain,
        stack,
        once or (),
        append,
        drop_conflicts,
        by_name,
        [each for each in axes if each[0]],
        by_position,
        keep_order,
    )
    report_written(
        setup.call, concat(setup.start(len(addresses), exclude), addresses, output, options, writing)
    )
