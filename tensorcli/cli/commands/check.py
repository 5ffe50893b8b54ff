from typing import Any

from tensorcli.cli import values
from tensorcli.cli.declare import Repeated, argument, flag, option
from tensorcli.cli.options.common import EXCLUDE, Common, dtype_option
from tensorcli.cli.options.verdict import VerdictOptions
from tensorcli.ops.commands.check import Rules, check

EXAMPLES = (
    "tensorcli check samples/activations.h5",
    "tensorcli check samples/weights.npy --min -1 --max 1 --shape '*,16' --dtype f32",
    "tensorcli check samples/kernel.h5:image --region padding --min 0 --max 0",
)
EVERYDAY = "--min --max --finite --shape --dtype --sorted --allow-missing --sel --exclude --junit --json"
UNUSED = "--decode"


def command(
    addresses: list[str] = argument("ADDRESS...", "Files, groups, tensors or patterns."),
    *,
    finite: bool = flag("No NaN or Inf. This is the default rule."),
    min: Any = option("V", "Every value is at least V. NaN fails.", values.real),
    max: Any = option("V", "Every value is at most V. NaN fails.", values.real),
    shape: Any = option("SHAPE", "The shape is this; * is any length.", values.shape_pattern),
    dtype: Any = dtype_option("The stored type is this."),
    sorted: bool = flag("The last axis is in order, as sort leaves it."),
    descending: bool = flag("As --sorted, with the largest first."),
    allow_missing: bool = flag("Ignore the values that the file declares missing."),
    exclude: Repeated = EXCLUDE,
    verdict: VerdictOptions,
    setup: Common,
) -> None:
    """Assert rules on tensors, and find the first bad value.

    Exits 0 if all hold; 1 if one fails; and 2 if no tensor was checked or data cannot be read.
    """
    rules = Rules(finite, min, max, shape, dtype, sorted or descending, descending, allow_missing)
    report = check(setup.start(len(addresses), exclude, takes_border=True), addresses, rules)
    if verdict.junit is not None:
        from tensorcli.render.junit import check_junit

        verdict.save(check_junit(report))
    verdict.announce(report)
