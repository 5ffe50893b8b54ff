from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import argument, flag, option
from tensorcli.cli.options.common import Common, Exclude, dtype_option
from tensorcli.cli.options.verdict import VerdictOptions
from tensorcli.ops.commands.check import Rules, check

EXAMPLES = (
    "tensorcli check samples/activations.h5",
    "tensorcli check samples/weights.npy --min -1 --max 1 --shape '*,16' --dtype f32",
    "tensorcli check samples/kernel.h5:image --region padding --min 0 --max 0",
)


def command(
    addresses: Annotated[list[str], argument("ADDRESS...", "Files, groups, tensors or patterns.")],
    *,
    finite: Annotated[bool, flag("--finite", help="No NaN or Inf. The rule if none is given.")] = False,
    min: Annotated[
        Any, option("--min", read=values.real, metavar="V", help="No value is below V, or NaN.")
    ] = None,
    max: Annotated[
        Any, option("--max", read=values.real, metavar="V", help="No value is above V, or NaN.")
    ] = None,
    shape: Annotated[
        Any,
        option(
            "--shape", read=values.shape_pattern, metavar="SHAPE", help="The shape is this; * is any length."
        ),
    ] = None,
    dtype: Annotated[Any, dtype_option("--dtype", "The stored type is this.")] = None,
    sorted: Annotated[bool, flag("--sorted", help="The last axis is in order, as sort leaves it.")] = False,
    descending: Annotated[bool, flag("--descending", help="As --sorted, with the largest first.")] = False,
    exclude: Exclude = None,
    verdict: VerdictOptions,
    setup: Common,
) -> None:
    """Assert rules on tensors, and find the first bad value.

    Exits 0 if all hold; 1 if one fails; and 2 if no tensor was checked or data cannot be read.
    """
    rules = Rules(finite, min, max, shape, dtype, sorted or descending, descending)
    report = check(setup.start(len(addresses), exclude, takes_border=True), addresses, rules)
    if verdict.junit is not None:
        from tensorcli.render.junit import check_junit

        verdict.save(check_junit(report))
    verdict.announce(report)
