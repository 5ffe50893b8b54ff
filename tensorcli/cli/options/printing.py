"""The options that say how a tensor is shown."""

from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, choice, flag, option
from tensorcli.cli.options.heat import Heat
from tensorcli.core.errors import TensorError
from tensorcli.render.options import PrintOptions

DIGITS = option(
    "N|full|shortest",
    "Significant digits: 6 by default, full for csv. Shortest is the fewest that read back.",
    values.precision,
    suggest=["full", "shortest"],
)


def _printing(
    format: Any = choice(
        ("pretty", "plain", "csv"),
        "A grid that fits the terminal (the default), or every value.",
        default="pretty",
    ),
    precision: Any = DIGITS,
    all: bool = flag("Leave nothing out of the grid."),
    hex: bool = flag("Show the stored bits."),
    heatmap: bool = flag("Show each slice as coloured cells. No outlier or NaN is hidden."),
    plot: bool = flag("Draw a line, or up to eight rows as lines. No peak is hidden."),
    no_align: bool = flag("In plain: do not pad values to one width."),
    element_delim: Any = option(
        "TEXT", "In plain: what follows each value; a space by default.", values.delimiter
    ),
    row_delim: Any = option(
        "TEXT", "In plain: what follows each row and slice; a newline by default.", values.delimiter
    ),
    *,
    heat: Heat,
) -> PrintOptions:
    if plot and (heatmap or heat.is_asked or hex or format != "pretty"):
        raise TensorError(
            "--plot cannot be combined with another output format", "Leave out --heatmap, --hex or --format."
        )
    delimiters = {"element_delim": element_delim, "row_delim": row_delim}
    options = PrintOptions(
        format=format,
        precision=precision,
        hex=hex,
        plot=plot,
        heatmap=heatmap or heat.is_asked,
        heat=heat,
        all=all,
        align=not no_align,
    )
    return options._replace(**{key: text for key, text in delimiters.items() if text is not None})


PrintingOptions = Annotated[PrintOptions, OptionGroup(_printing, "Showing")]
