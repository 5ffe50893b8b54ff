from typing import Any

from tensorcli.cli import values
from tensorcli.cli.declare import REQUIRED, argument, option
from tensorcli.cli.options.common import Common
from tensorcli.cli.options.writing import OUTPUT_HELP, WritingOptions, check_output, report_written
from tensorcli.core.errors import TensorError
from tensorcli.ops.commands.create import FILLS, CreateOptions, create

EXAMPLES = (
    "tensorcli create noise.npy --shape 64x64 --fill gaussian --seed 1",
    "tensorcli create buffers.h5:out --shape 10,12 --dtype int16 --fill -1 --padding 1",
)
EVERYDAY = "--shape --fill --dtype --seed --low --high --mean --std --padding --force"
UNUSED = (
    "--raw-dtype --raw-shape --raw-offset --raw-length --region --scale-axis --scale-block --stored "
    "--decode --sel --isel --view --field --rename --no-lock --skip-unsupported"
)


def _fill(text: str) -> str | int | float | complex:
    word = text.strip().lower().replace("normal", "gaussian")
    try:
        return word if word in FILLS else values.number(text)
    except TensorError as error:
        raise TensorError(f"'{text}' is not a number or one of {', '.join(FILLS)}") from error


def command(
    destination: str = argument("DESTINATION", OUTPUT_HELP),
    *,
    shape: Any = option("SHAPE", "The stored shape, any --padding included.", values.shape, default=REQUIRED),
    fill: Any = option(
        "FILL",
        f"A number, or one of {', '.join(FILLS)}; zeros by default.",
        _fill,
        default="zeros",
        suggest=FILLS,
    ),
    seed: int | None = option(
        "N", "The same seed gives the same tensor, whatever the engine, threads or memory.", values.count
    ),
    low: Any = option("V", "The lower bound of uniform and integers; 0 by default.", values.real),
    high: Any = option(
        "V", "The exclusive upper bound of uniform and integers: 1 and 100 by default.", values.real
    ),
    mean: Any = option("V", "The mean of gaussian; 0 by default.", values.real),
    std: Any = option("V", "The standard deviation of gaussian; 1 by default.", values.amount),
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
