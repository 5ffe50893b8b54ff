from typing import Annotated, Any, NamedTuple

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, Repeated, argument, choice, flag, option
from tensorcli.cli.options.common import EXCLUDE, Common
from tensorcli.cli.options.writing import WritingOptions, check_output, report_written
from tensorcli.core.errors import TensorError
from tensorcli.core.quantization import Quantization
from tensorcli.core.scaling import Scaling
from tensorcli.kernels.convert import ROUNDINGS
from tensorcli.ops.commands.copy.into import copy_into, names_a_part
from tensorcli.ops.commands.copy.new import copy
from tensorcli.ops.variables.rearranging import Rearranging

EXAMPLES = (
    "tensorcli copy samples/activations.h5 small.h5 --dtype f16 --compression zstd",
    "tensorcli copy 'samples/weights.npy[:4]' part.npy --transpose 1,0",
    "tensorcli copy 'samples/weights.npy[:2, :4]' 'part.npy[2:4]' --add",
)
EVERYDAY = (
    "--dtype --compression --sel --isel --transpose --reshape --exclude --rename --decode --into --plot "
    "--force --overwrite"
)


def _rearranging(
    transpose: Any = option(
        "AXES", "The new order of the axes, such as 0,2,3,1 or lat,lon,time.", values.axes
    ),
    reshape: Any = option("SHAPE", "The new shape; one -1 is worked out.", values.open_shape),
    to_padding: Any = option("T,R,B,L", "Add padding, and record it.", values.padding),
    fill: Any = option(
        "V", "The stored value of the new padding; by default what zero is stored as.", values.number
    ),
) -> Rearranging:
    if fill is not None and to_padding is None:
        raise TensorError("--fill is the value of new padding", "Add --to-padding.")
    return Rearranging(transpose, reshape, to_padding, fill)


class _Quantizing(NamedTuple):
    # Either this has the numbers, or `scaling` has addresses.
    quantization: Quantization
    scaling: Scaling | None
    rounding: str | None


def _quantizing(
    to_fixed_point: int | None = option("P", "Store round(real * 2^P).", values.integer),
    to_scale: Any = option(
        "S",
        "Store round(real / S) + Z. A number, an address, or a companion: '{name}_scale'.",
        values.number_or_address(values.scale),
    ),
    to_zero_point: Any = option(
        "Z",
        "The stored value of zero: a number or an address, as for S.",
        values.number_or_address(values.integer),
    ),
    rounding: str | None = choice(
        ROUNDINGS, "Halves away from zero (the default) or to even; down; or toward zero.", names=("--round",)
    ),
) -> _Quantizing:
    if to_zero_point is not None and to_scale is None:
        raise TensorError("--to-zero-point goes with a scale", "Add --to-scale.")
    if rounding is not None and (to_scale, to_fixed_point) == (None, None):
        raise TensorError(
            "--round is for quantizing", "Add --to-scale or --to-fixed-point; --to-scale 1 only rounds."
        )
    if not (scaling := Scaling(to_scale, to_zero_point)).has_tensors:
        return _Quantizing(Quantization(to_fixed_point, to_scale, to_zero_point), None, rounding)
    if to_fixed_point is not None:
        raise TensorError("a fixed point cannot go with a scale or a zero point", "Give one encoding.")
    return _Quantizing(Quantization(), scaling, rounding)


def command(
    source: str = argument("SOURCE", "A tensor, group, file or pattern."),
    destination: str = argument(
        "DESTINATION", "FILE, FILE:NAME or -; with an [INDEX], that part of an existing tensor."
    ),
    *,
    into: bool = flag("Put the source at the origin of an existing tensor that is at least as large."),
    add: bool = flag("Add to what is there. Implies --into."),
    plot: bool = flag("Write a .png or .svg figure with axes and units: lines, or a map with a colour bar."),
    exclude: Repeated = EXCLUDE,
    writing: WritingOptions,
    how: Annotated[Rearranging, OptionGroup(_rearranging, "Rearranging (after --dtype, in this order)")],
    quantizing: Annotated[
        _Quantizing, OptionGroup(_quantizing, "Quantizing (--dtype is an integer or an 8-bit float)")
    ],
    setup: Common,
) -> None:
    """Convert, slice, recompress, or write into part of a tensor.

    A group or a file goes with its structure, attributes, chunks and compression.
    """
    check_output(setup.call, destination)
    quantization, scaling, rounding = quantizing
    writing = writing._replace(
        conversion=writing.conversion._replace(quantization=quantization, rounding=rounding)
    )
    work = setup.start(2, exclude, has_scales=scaling is not None)
    if scaling is not None:
        coverage = work.reading.describe(0).scale_coverage
        scaling = scaling._replace(axis=coverage.axis, block=coverage.block)
    if plot or destination.lower().endswith(".svg"):
        from tensorcli.cli.plotting import write_plot

        written = write_plot(work, source, destination, how, writing)
    elif into or add or names_a_part(work, destination):
        if scaling is not None:
            raise TensorError(
                "scales that are tensors quantize only into a new tensor",
                "Pipe that on: tensorcli copy SOURCE - --to-scale ... | tensorcli copy - DESTINATION --into",
            )
        written = copy_into(work, source, destination, how, writing, add)
    elif 1 in work.reading.numbered:
        raise TensorError(
            "2= describes a destination that exists",
            "Add --into, or give a new one its layout with --to-padding or --to-scale.",
        )
    else:
        written = copy(work, source, destination, how, writing, scaling)
    report_written(setup.call, written)
