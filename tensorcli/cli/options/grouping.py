"""The options that put the positions of an axis in groups."""

from collections.abc import Sequence

from tensorcli.cli import values
from tensorcli.core.axes import Axis
from tensorcli.core.errors import TensorError
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.reading import InputOptions, ReadSettings
from tensorcli.ops.variables.align import true_names
from tensorcli.ops.variables.groups import PARTS, PERIODS, Grouping
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.storage.locations import locate

GROUP_BY_HELP = (
    f"AXIS.PART, such as time.month, where PART is one of {', '.join(PARTS)}; or the address of labels."
)


def resampling(text: str) -> Grouping:
    axis, _, rule = (part.strip() for part in text.rpartition("="))
    period = rule.lower().removesuffix("s")
    if not axis or not (rule.isdecimal() or period in PERIODS):
        raise TensorError(
            f"'{text}' is not AXIS=PERIOD or AXIS=STEPS",
            f"For example, time=month or lat=4. The periods are {', '.join(PERIODS)}.",
        )
    return Grouping("--resample", values.axis(axis), period if period in PERIODS else values.positive(rule))


def window(text: str) -> Grouping:
    axis, _, width = text.rpartition("=")
    if not axis:
        raise TensorError(f"'{text}' is not AXIS=STEPS", "For example, time=31.")
    return Grouping("--window", values.axis(axis), values.positive(width))


def companion(work: Workspace, address: str) -> Variable:
    """Open a tensor of labels or weights. Of the input options, only `--sel` and `--isel` apply to it."""
    own = InputOptions(cuts=work.reading.describe(0).cuts)
    return work.open(work._replace(reading=ReadSettings()).select(address).only_tensor(), own)


def group_by(work: Workspace, text: str, axes: Sequence[Axis] | None = None) -> Grouping:
    """Labels whose axis has no name are for the first of `axes`, or else for axis 0."""
    axis, _, part = text.rpartition(".")
    if axis and part.lower() in PARTS:
        return Grouping("--group-by", values.axis(axis), part.lower())
    if locate(split_address(text).file) is None:
        raise TensorError(
            f"--group-by {text} is neither a part of a date nor a file", f"Write {GROUP_BY_HELP}"
        )
    labels = companion(work, text)
    return Grouping("--group-by", next(iter(true_names(labels)), None) or (axes or [0])[0], labels)
