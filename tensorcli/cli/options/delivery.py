"""What the commands that compute share: their results are written with -o, and shown without."""

from typing import Annotated, Any, NamedTuple

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, flag, option
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.printing import PrintingOptions
from tensorcli.cli.options.writing import OUTPUT_HELP, WritingOptions, check_output, report_written
from tensorcli.core.axes import Axis
from tensorcli.core.errors import TensorError
from tensorcli.ops.delivery.planning import Computation
from tensorcli.ops.delivery.showing import display_results
from tensorcli.ops.delivery.writing import write_results
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.destination import WriteSettings
from tensorcli.render.options import PrintOptions


def _along(
    axis: Any = option(
        "AXIS", "The axis to work along, by number or name; the last by default.", values.axis
    ),
    flat: bool = flag("Take all elements as one line, in C order."),
) -> Axis | None:
    if flat and axis is not None:
        raise TensorError("--flat and --axis exclude each other", "Give one of them.")
    return None if flat else -1 if axis is None else axis


# None stands for --flat.
Along = Annotated[Axis | None, OptionGroup(_along, "Options")]


class Delivery(NamedTuple):
    call: Invocation
    output: str | None
    printing: PrintOptions
    writing: WriteSettings
    keep_dtypes: bool

    def deliver(self, work: Workspace, computation: Computation) -> None:
        computation = computation._replace(keep_dtypes=self.keep_dtypes)
        if self.output is not None:
            check_output(self.call, self.output)
            report_written(self.call, write_results(work, computation, self.output, self.writing))
            return
        from tensorcli.render.results import show_results

        results = display_results(work, computation, self.writing.conversion, bits=self.printing.hex)
        show_results(
            self.call.terminal, results, self.printing._replace(bare_scalar=True), json=self.call.json
        )


def _delivery(
    call: Invocation,
    *,
    output: str | None = option(
        "DESTINATION", f"{OUTPUT_HELP} Without it the result is shown.", names=("--output", "-o")
    ),
    keep_dtypes: bool = flag("Round float results to their first input's type, and copy other tensors."),
    printing: PrintingOptions,
    writing: WritingOptions,
) -> Delivery:
    if keep_dtypes and writing.conversion.dtype is not None:
        raise TensorError("--keep-dtypes and --dtype exclude each other", "Give one of them.")
    if printing.plot and output is not None:
        raise TensorError(
            "--plot draws in the terminal, and so does not go with -o",
            "For a figure, write the result to a file and run: tensorcli copy FILE:NAME figure.png --plot",
        )
    return Delivery(call, output, printing, writing, keep_dtypes)


DeliveryOptions = Annotated[Delivery, OptionGroup(_delivery, "Options")]
