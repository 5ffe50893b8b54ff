from typing import Any

from tensorcli.cli.declare import Repeated, argument, flag
from tensorcli.cli.options.common import BY_POSITION, EXCLUDE, ONLY_COMMON, Common
from tensorcli.cli.options.comparing import SQUEEZE, MoveOptions, ToleranceOptions
from tensorcli.cli.options.heat import Heat
from tensorcli.cli.options.printing import DIGITS
from tensorcli.core.errors import TensorError
from tensorcli.ops.compare.pairs import DiffOptions

EXAMPLES = (
    "tensorcli view samples/activations.h5",
    "tensorcli view samples/output.npy samples/golden.npy --rtol 1e-5",
    "tensorcli view samples/weights.npy --heatmap",
)
EVERYDAY = "--heatmap --rtol --atol --precision --sel --exclude"
UNUSED = "--decode --json"


def command(
    address: str = argument("ADDRESS", "A tensor, group, file or pattern."),
    expected: str | None = argument("[EXPECTED]", "What it should equal, in any format.", default=None),
    *,
    heatmap: bool = flag("Start with the heat map, not the grid."),
    precision: Any = DIGITS,
    exclude: Repeated = EXCLUDE,
    tolerance: ToleranceOptions,
    moves: MoveOptions,
    squeeze: bool = SQUEEZE,
    common: bool = ONLY_COMMON,
    by_position: bool = BY_POSITION,
    heat: Heat,
    setup: Common,
) -> None:
    """Browse a file on the whole screen, or two side by side.

    The footer lists the keys, and q quits. Leaving prints the address of what was in view. The
    tolerances and the options that line tensors up are those of diff, and need EXPECTED.
    """
    comparing = DiffOptions(squeeze=squeeze, common=common, by_position=by_position)
    comparing = comparing.with_settings([*tolerance, *moves])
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
