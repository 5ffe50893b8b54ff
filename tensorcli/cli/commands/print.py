from tensorcli.cli.options.common import ONE_TENSOR, Common
from tensorcli.cli.options.printing import PrintingOptions
from tensorcli.ops.commands.print import display_input
from tensorcli.render.tensor import show_tensor

EXAMPLES = (
    "tensorcli print 'samples/weights.npy[:4, ::2]'",
    "tensorcli print samples/kernel.h5:image --mode full",
    "tensorcli print samples/weights.npy --format csv",
)
EVERYDAY = (
    "--sel --isel --format --precision --all --heatmap --plot --hex --region --padding --raw-dtype "
    "--raw-shape --stored --json"
)
UNUSED = "--decode"


def command(
    address: str = ONE_TENSOR,
    *,
    printing: PrintingOptions,
    setup: Common,
) -> None:
    """Show a tensor's values.

    The grid fits the terminal and reads only what it shows. Padding, values outside the valid region,
    NaN and Inf each stand out.
    """
    as_grid = (printing.format == "pretty" or printing.heatmap) and not setup.call.json
    display = display_input(setup.start(1, takes_border=True), address, as_grid=as_grid, bits=printing.hex)
    show_tensor(setup.call.terminal, display, printing, json=setup.call.json)
