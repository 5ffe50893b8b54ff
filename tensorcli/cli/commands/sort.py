from functools import partial

from tensorcli.cli import values
from tensorcli.cli.declare import Repeated, flag, option
from tensorcli.cli.options.common import BY_POSITION, EXCLUDE, TENSORS, Common
from tensorcli.cli.options.delivery import Along, DeliveryOptions
from tensorcli.core.errors import TensorError
from tensorcli.ops.commands.sort.plan import SortOptions, sort
from tensorcli.ops.delivery.planning import Computation

EXAMPLES = (
    "tensorcli sort samples/weights.npy --flat --descending --top 5 --coordinates",
    "tensorcli sort samples/weights.npy --axis 0 --indices -o order.npy",
    "tensorcli sort samples/shard_1.h5:station --by 'samples/shard_1.h5:temp[0]'",
)
EVERYDAY = "--axis --flat --descending --top --indices --coordinates --by --sel --output --memory"


def command(
    address: str = TENSORS,
    *,
    axis: Along,
    descending: bool = flag("Largest first. NaN is still last."),
    indices: bool = flag("Give the int64 positions in place of the values."),
    top: int | None = option("K", "Keep only the first K values after sorting.", values.count),
    coordinates: bool = flag(
        "With --flat: show where each value is. With --indices too: give only those indexes."
    ),
    by: str | None = option(
        "ADDRESS", "Order by the keys in this tensor of the same shape. It is address 2."
    ),
    by_position: bool = BY_POSITION,
    exclude: Repeated = EXCLUDE,
    delivery: DeliveryOptions,
    setup: Common,
) -> None:
    """Sort a tensor of any size, within the memory budget.

    The sort is stable in both directions, and keeps every bit of every value.
    """
    if coordinates and not indices and delivery.output is not None:
        raise TensorError(
            "a table of values and --coordinates can only be shown",
            "Add --indices to write the coordinates, or leave --coordinates out to write the values.",
        )
    options = SortOptions(axis, descending, indices, top, coordinates)
    addresses = [address] if by is None else [address, by]
    work = setup.start(len(addresses), exclude)
    label = "order" if indices else "sorted"
    delivery.deliver(
        work, Computation(addresses, partial(sort, options), label, False, by_position, axes=[axis])
    )
