from typing import Annotated

from tensorcli.cli import values
from tensorcli.cli.declare import argument, flag, option
from tensorcli.cli.options.common import Common, Exclude
from tensorcli.cli.options.verdict import VerdictOptions
from tensorcli.kernels.closeness import Tolerance
from tensorcli.ops.commands.diff import diff
from tensorcli.ops.compare.tensors import DiffOptions

EXAMPLES = (
    "tensorcli diff samples/output.npy samples/golden.npy --rtol 1e-5",
    "tensorcli diff samples/shard_1.h5 samples/shard_2.h5 --attrs --junit report.xml",
)


def command(
    actual: Annotated[str, argument("ACTUAL", "A tensor, group or file.")],
    expected: Annotated[str, argument("EXPECTED", "What it should equal, in any format.")],
    *,
    rtol: Annotated[
        float,
        option("--rtol", read=values.amount, metavar="R", help="A value passes if |a - e| <= A + R * |e|."),
    ] = 0.0,
    atol: Annotated[
        float, option("--atol", read=values.amount, metavar="A", help="The absolute part of that tolerance.")
    ] = 0.0,
    ulp: Annotated[
        int | None,
        option(
            "--ulp",
            read=values.count,
            metavar="N",
            help="A value also passes within N steps of ACTUAL's type.",
        ),
    ] = None,
    any_dtype: Annotated[
        bool, flag("--any-dtype", help="Compare values even if the stored types differ.")
    ] = False,
    no_equal_nan: Annotated[bool, flag("--no-equal-nan", help="NaN does not equal NaN.")] = False,
    attrs: Annotated[bool, flag("--attrs", help="Compare attributes too.")] = False,
    exclude: Exclude = None,
    verdict: VerdictOptions,
    setup: Common,
) -> None:
    """Compare two tensors, or two groups or files name by name.

    Exact by default. Exits 0 if they match; 1 if a value, shape, dtype or name differs; and 2 if there
    is nothing to compare or data cannot be read.
    """
    options = DiffOptions(
        Tolerance(rtol, atol, ulp, not no_equal_nan), any_dtype, attrs, measure=setup.call.json
    )
    report = diff(setup.start(2, exclude), actual, expected, options)
    if verdict.junit is not None:
        from tensorcli.render.junit import diff_junit

        verdict.save(diff_junit(report))
    errors = [str(each.detail) for each in report.comparisons if each.status == "unreadable"]
    verdict.announce(report, errors)
