from typing import Annotated, cast

from tensorcli.cli import values
from tensorcli.cli.declare import Repeated, argument, flag, option
from tensorcli.cli.options.common import Common, Exclude
from tensorcli.cli.options.writing import OUTPUT_HELP, WritingOptions, check_output, report_written
from tensorcli.core.axes import Axis
from tensorcli.ops.commands.concat.joining import ConcatOptions
from tensorcli.ops.commands.concat.plan import concat

EXAMPLES = (
    "tensorcli concat 'samples/shard_*.h5:temp' -o temp.npy",
    "tensorcli concat 'samples/shard_*.h5' --once station -o all.h5",
    "tensorcli concat 'samples/activations.h5:layers/*/out' --stack -o layers.npy",
)


def _axis(text: str) -> tuple[str, Axis]:
    pattern, _, number = text.rpartition("=")
    return pattern, values.axis(number)


def command(
    addresses: Annotated[
        list[str], argument("ADDRESS...", "Tensors, patterns, groups or files, in the order to join them.")
    ],
    *,
    output: Annotated[str, option("--output", "-o", metavar="DESTINATION", help=OUTPUT_HELP)],
    axis: Annotated[
        Repeated,
        option(
            "--axis",
            read=_axis,
            metavar="AXIS",
            help="The axis to join along, by number or name; 0 by default. "
            "PATTERN=AXIS is for those tensors. May be repeated.",
        ),
    ] = None,
    by_name: Annotated[
        bool, flag("--by-name", help="Join name by name, whatever the addresses are.")
    ] = False,
    stack: Annotated[bool, flag("--stack", help="Join along a new axis.")] = False,
    once: Annotated[
        Repeated,
        option(
            "--once",
            metavar="PATTERN",
            help="Keep one copy of these names, which must be equal in all inputs. May be repeated.",
        ),
    ] = None,
    append: Annotated[
        bool, flag("--append", help="Allow the destination to be one of the inputs, and replace it.")
    ] = False,
    drop_conflicts: Annotated[
        bool,
        flag("--drop-conflicts", help="Join even if quantization, units, scale_factor or add_offset differ."),
    ] = False,
    exclude: Exclude = None,
    writing: WritingOptions,
    setup: Common,
) -> None:
    """Join tensors along an axis.

    Whole files or groups of several tensors are joined name by name. A quoted pattern takes files in
    natural order: 2 before 10.
    """
    check_output(setup.call, output)
    axes = cast(list[tuple[str, Axis]], axis or [])
    plain = next((number for pattern, number in reversed(axes) if not pattern), 0)
    options = ConcatOptions(
        plain, stack, once or (), append, drop_conflicts, by_name, [each for each in axes if each[0]]
    )
    report_written(
        setup.call, concat(setup.start(len(addresses), exclude), addresses, output, options, writing)
    )
