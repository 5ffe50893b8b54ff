"""The options that say how a tensor is shown."""

from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, choice, flag, option
from tensorcli.cli.options.heat import Heat
from tensorcli.render.options import PrintOptions

Digits = Annotated[
    Any,
    option(
        "--precision",
        read=values.precision,
        metavar="N|full|shortest",
        suggest=["full", "shortest"],
        help="Significant digits: 6 by default, full for csv. Shortest is the fewest that read back.",
    ),
]


def _printing(
    format: Annotated[
        Any,
        choice(
            "--format",
            among=("pretty", "plain", "csv"),
            help="A grid that fits the terminal (the default), or every value.",
        ),
    ] = "pretty",
    precision: Digits = None,
    all: Annotated[bool, flag("--all", help="Leave nothing out of the grid.")] = False,
    hex: Annotated[bool, flag("--hex", help="Show the stored bits.")] = False,
    heatmap: Annotated[
        bool, flag("--heatmap", help="Show each slice as coloured cells. No outlier or NaN is hidden.")
    ] = False,
    no_align: Annotated[bool, flag("--no-align", help="In plain: do not pad values to one width.")] = False,
    element_delim: Annotated[
        Any,
        option(
            "--element-delim",
            read=values.delimiter,
            metavar="TEXT",
            help="In plain: what follows each value; a space by default.",
        ),
    ] = None,
    row_delim: Annotated[
        Any,
        option(
            "--row-delim",
            read=values.delimiter,
            metavar="TEXT",
            help="In plain: what follows each row and slice; a newline by default.",
        ),
    ] = None,
    *,
    heat: Heat,
) -> PrintOptions:
    delimiters = {"element_delim": element_delim, "row_delim": row_delim}
    options = PrintOptions(
        format=format,
        precision=precision,
        hex=hex,
        heatmap=heatmap or heat.is_asked,
        heat=heat,
        all=all,
        align=not no_align,
    )
    return options._replace(**{key: text for key, text in delimiters.items() if text is not None})


PrintingOptions = Annotated[PrintOptions, OptionGroup(_printing, "Showing")]
