"""What the commands that compute one tensor share: it is written with -o, and shown without."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, flag, option
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.printing import PrintingOptions
from tensorcli.cli.options.writing import OUTPUT_HELP, WritingOptions, check_output, report_written
from tensorcli.core.errors import TensorError
from tensorcli.ops.delivery import Operation, display_result, write_result
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.destination import Writing
from tensorcli.render.options import PrintOptions


def _along(
    axis: Annotated[
        int | None,
        option(
            "--axis", read=values.integer, metavar="N", help="The axis to work along; the last by default."
        ),
    ] = None,
    flat: Annotated[bool, flag("--flat", help="Take all elements as one line, in C order.")] = False,
) -> int | None:
    if flat and axis is not None:
        raise TensorError("--flat and --axis exclude each other", "Give one of them.")
    return None if flat else -1 if axis is None else axis


# None stands for --flat.
Along = Annotated[int | None, OptionGroup(_along, "Options")]


class Delivery(NamedTuple):
    call: Invocation
    output: str | None
    printing: PrintOptions
    writing: Writing

    def deliver(self, work: Workspace, addresses: Sequence[str], operation: Operation) -> None:
        if self.output is not None:
            check_output(self.call, self.output)
            report_written(self.call, write_result(work, addresses, operation, self.output, self.writing))
            return
        from tensorcli.render.tensor import show_tensor

        display = display_result(work, addresses, operation, self.writing.conversion, bits=self.printing.hex)
        show_tensor(
            self.call.terminal, display, self.printing._replace(bare_scalar=True), json=self.call.json
        )


def _delivery(
    call: Invocation,
    *,
    output: Annotated[
        str | None,
        option(
            "--output", "-o", metavar="DESTINATION", help=f"{OUTPUT_HELP} Without it the result is shown."
        ),
    ] = None,
    printing: PrintingOptions,
    writing: WritingOptions,
) -> Delivery:
    return Delivery(call, output, printing, writing)


DeliveryOptions = Annotated[Delivery, OptionGroup(_delivery, "Options")]
