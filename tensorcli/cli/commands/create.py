from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import argument, option
from tensorcli.cli.options.common import Common
from tensorcli.cli.options.writing import OUTPUT_HELP, WritingOptions, check_output, report_written
from tensorcli.core.errors import TensorError
from tensorcli.ops.commands.create import FILLS, CreateOptions, create

EXAMPLES = (
    "tensorcli create noise.npy --shape 64x64 --fill gaussian --seed 1",
    "tensorcli create buffers.h5:out --shape 10,12 --dtype int16 --fill -1 --padding 1",
)


def _fill(text: str) -> str | int | float | complex:
    word = text.strip().lower().replace("normal", "gaussian")
    try:
        return word if word in FILLS else values.number(text)
    except TensorError as error:
        raise TensorError(f"'{text}' is not a number or one of {', '.join(FILLS)}") from error


def command(
    destination: Annotated[str, argument("DESTINATION", OUTPUT_HELP)],
    *,
    shape: Annotated[
        Any,
        option(
            "--shape", read=values.shape, metavar="SHAPE", help="The stored shape, any --padding included."
        ),
    ],
    fill: Annotated[
        Any,
        option(
            "--fill",
            read=_fill,
            metavar="FILL",
            suggest=FILLS,
            help=f"A number, or one of {', '.join(FILLS)}; zeros by default.",
        ),
    ] = "zeros",
    seed: Annotated[
        int | None,
        option(
            "--seed",
            read=values.count,
            metavar="N",
            help="One seed gives one tensor, whatever the engine, threads or memory.",
        ),
    ] = None,
    low: Annotated[
        Any,
        option(
            "--low",
            read=values.real,
            metavar="V",
            help="The lower bound of uniform and integers; 0 by default.",
        ),
    ] = None,
    high: Annotated[
        Any,
        option(
            "--high", read=values.real, metavar="V", help="Their exclusive upper bound: 1 and 100 by default."
        ),
    ] = None,
    mean: Annotated[
        Any, option("--mean", read=values.real, metavar="V", help="The mean of gaussian; 0 by default.")
    ] = None,
    std: Annotated[
        Any, option("--std", read=values.amount, metavar="V", help="Its standard deviation; 1 by default.")
    ] = None,
    writing: WritingOptions,
    setup: Common,
) -> None:
    """Make a tensor of constants, counts or random values.

    It is float32 unless --dtype says otherwise, or int32 with --fill integers. The layout options
    describe the new tensor.
    """
    check_output(setup.call, destination)
    options = CreateOptions(shape, fill, seed, low, high, mean, std)
    report_written(setup.call, create(setup.start(1), destination, options, writing))
