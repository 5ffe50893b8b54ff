from typing import Annotated

from tensorcli.cli.declare import argument, flag
from tensorcli.cli.options.common import Common, Exclude, OnlyCommon
from tensorcli.cli.options.comparing import LiningOptions, Squeeze, ToleranceOptions
from tensorcli.cli.options.heat import Heat
from tensorcli.cli.options.printing import Digits
from tensorcli.core.errors import TensorError
from tensorcli.ops.compare.pairs import DiffOptions

EXAMPLES = (
    "tensorcli view samples/activations.h5",
    "tensorcli view samples/output.npy samples/golden.npy --rtol 1e-5",
    "tensorcli view samples/weights.npy --heatmap",
)


def command(
    address: Annotated[str, argument("ADDRESS", "A tensor, group, file or pattern.")],
    expected: Annotated[str | None, argument("[EXPECTED]", "What it should equal, in any format.")] = None,
    *,
    heatmap: Annotated[bool, flag("--heatmap", help="Start with the heat map, not the grid.")] = False,
    precision: Digits = None,
    exclude: Exclude = None,
    tolerance: ToleranceOptions,
    linings: LiningOptions,
    squeeze: Squeeze = False,
    common: OnlyCommon = False,
    heat: Heat,
    setup: Common,
) -> None:
    """Browse tensors on the whole screen, or compare two files value by value.

    The footer lists the keys, and q quits. Leaving prints the address of what was in view. The
    tolerances and the options that line tensors up are those of diff, and need EXPECTED.
    """
    comparing = DiffOptions(tolerance, linings=linings, squeeze=squeeze, common=common)
    if expected is None and comparing != DiffOptions():
        raise TensorError(
            "an option for comparing is given, and nothing to compare with", "Name EXPECTED too."
        )
    if setup.call.json:
        raise TensorError("view has no JSON", "Use inspect, print or diff.")
    addresses = [address] if expected is None else [address, expected]
    reading = setup.checked(len(addresses), exclude)
    # Imported here, since --help and completion load every command.
    from tensorcli.viewer.catalog import Request
    from tensorcli.viewer.session import view

    comparing = comparing._replace(any_dtype=True)
    request = Request(addresses, reading, setup.files, comparing, heat, precision, heatmap or heat.is_asked)
    view(request, setup.settings, setup.call.terminal, setup.call.cancellation)
