"""Grouping the positions of an axis by calendar, count or label, and making the groups' coordinate."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorcli.core.address import join_name
from tensorcli.core.axes import Axis, AxisNames, as_text, axis_number
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT64, INT64
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.nodes import Attrs, Storage
from tensorcli.core.regions import normal_axis, whole
from tensorcli.core.tensor import InMemory
from tensorcli.core.views import Mapped
from tensorcli.engines.base import Engine
from tensorcli.formats.base import FlatContainer, PlainTensorNode
from tensorcli.kernels.convert import Convert
from tensorcli.ops.select.operands import alone
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.variables.align import align
from tensorcli.ops.variables.coordinates import Coordinate
from tensorcli.ops.variables.find_coordinates import last_part
from tensorcli.ops.variables.opening import Opener
from tensorcli.ops.variables.origin import Origin
from tensorcli.ops.variables.times import SEASONS
from tensorcli.ops.variables.variable import Variable

PERIODS = ("day", "month", "season", "year")
PARTS = ("hour", "dayofyear", "month", "season", "year")


class Grouping(NamedTuple):
    """One `--resample`, `--window` or `--group-by`."""

    option: Literal["--resample", "--window", "--group-by"]
    axis: Axis
    # A number of steps, a period or a part of dates, or the labels.
    rule: int | str | Variable


class Groups(NamedTuple):
    """A grouping, worked out for one axis."""

    # What the axis is called afterwards.
    name: str | None
    # A row of positions for each group, padded with -1. For windows it is a view that takes no memory.
    members: HostArray
    coordinates: dict[str, Variable]


class _MadeCoordinate(PlainTensorNode):
    def __init__(self, name: str, dims: AxisNames, values: HostArray, attrs: Attrs) -> None:
        super().__init__(FlatContainer("the result"), name, InMemory(values), values.dtype, Storage("memory"))
        self._dims, self._attrs = dims, attrs

    def attrs(self) -> Attrs:
        return self._attrs

    def axis_names(self) -> AxisNames:
        return self._dims


def _made(beside: Variable, name: str, dims: AxisNames, values: HostArray, attrs: Attrs) -> Variable:
    node = _MadeCoordinate(join_name(beside.origin.node.name.rpartition("/")[0], name), dims, values, attrs)
    opener = Opener(())
    made = opener.variable(Origin(alone(node), InputOptions(), None, opener.find))
    return made.replace(is_computed=True, coordinates={})


def bounds_of(variable: Variable, dim: str) -> Variable | None:
    """The two edges of each cell along an axis that has a coordinate, if the file gives them."""
    name = as_text(variable.coordinates[dim].attrs.get("bounds")) or ""
    found = variable.coordinates.get(last_part(name))
    return found if found is not None and found.dims[:1] == (dim,) and found.shape[1:] == (2,) else None


def _middles(edges: HostArray) -> HostArray:
    first, last = edges.T
    is_whole = edges.dtype.kind in "iu" and not ((last - first) % 2).any()
    middles: HostArray = first + (last - first) // 2 if is_whole else edges.astype(FLOAT64).mean(axis=1)
    return middles


def _cells(variable: Variable, dim: str, line: Coordinate) -> tuple[HostArray, HostArray]:
    """The cells' centres and edges. Longitudes keep rising where the file's wrap round."""
    bounds, centres = bounds_of(variable, dim), line.whole()
    ends = np.stack([centres, centres], 1) if bounds is None else bounds.values.read(whole(bounds.shape))
    centres, ends = (
        each.astype(np.int64 if each.dtype.kind in "iu" else FLOAT64) for each in (centres, ends)
    )
    if line.is_longitude:
        centres = np.unwrap(centres, period=360)
        ends = ends - 360 * np.round((ends - centres[:, None]) / 360)
    return centres, ends


def _spanned(ends: HostArray, first: HostArray, last: HostArray) -> HostArray:
    """The least and the greatest edge of the cells from each `first` to its `last`."""
    found = []
    for extreme in (np.fmin, np.fmax):
        edges = extreme(*ends.T)
        if (edges[1:] >= edges[:-1]).all() or (edges[1:] <= edges[:-1]).all():
            found.append(extreme(edges[first], edges[last]))
        else:
            stretches = np.stack([first, last + 1], 1).reshape(-1)
            found.append(extreme.reduceat(np.append(edges, 0), stretches)[::2])
    return np.stack(found, 1)


def interval_coordinates(
    variable: Variable, dim: str | None, first: HostArray, last: HostArray
) -> dict[str, Variable]:
    """The coordinate and bounds of intervals from the positions `first` to `last`.

    Times always get bounds.
    """
    if dim is None or (line := variable.coordinate(dim)) is None or not line.is_number or not len(line):
        return {}
    old, bounds = variable.coordinates[dim], bounds_of(variable, dim)
    if " as %" in (units := as_text(old.attrs.get("units")) or ""):
        raise TensorError(
            f"{line.address} holds the digits of dates, as '{units}', which have no mid-points",
            "Count them from a date first, as with: cdo -r copy IN OUT",
        )
    values, ends = _cells(variable, dim, line)
    edges = _spanned(ends, first, last)
    # The edges keep the order that the file gives them.
    edges = edges[:, ::-1] if ends[0, 0] > ends[0, 1] else edges
    stale = ("bounds", "climatology", "actual_range", "formula_terms")
    attrs = {key: value for key, value in old.attrs.items() if key not in stale}
    if line.times is None:
        # The mean of the members, as xarray has it.
        sums = np.concatenate([[0], np.cumsum(values - values[0], dtype=FLOAT64)])
        middles = values[0] + (sums[last + 1] - sums[first]) / (last + 1 - first)
    else:
        middles = _middles(edges)
        attrs = attrs if "units" in attrs else attrs | line.times._asdict()
    if bounds is None and line.times is None:
        return {dim: _made(old, dim, (dim,), middles, attrs)}
    name, dims = (
        (f"{dim}_bnds", (dim, "bnds"))
        if bounds is None
        else (last_part(bounds.origin.node.name), bounds.dims)
    )
    return {
        dim: _made(old, dim, (dim,), middles, attrs | {"bounds": name}),
        name: _made(old, name, dims, edges, {}),
    }


def _at_latest(times: HostArray) -> HostArray:
    """The latest times that the values can mean. float32 can fall minutes short of the hour that is meant."""
    return times.astype(FLOAT64) + np.abs(np.spacing(times)) / 2 if times.dtype == np.float32 else times


def _parts(variable: Variable, dim: str | None, grouping: Grouping, *, in_turn: bool = False) -> HostArray:
    part = str(grouping.rule)
    if (line := variable.coordinate(dim)) is None or line.times is None:
        raise TensorError(
            f"{dim or f'axis {grouping.axis}'} is no axis of time, so it has no {part}s",
            "A coordinate of time has units such as 'days since 2000-01-01'. "
            f"To take so many steps together, write --resample {grouping.axis}=N.",
        )
    with concerning(line.address):
        if in_turn and not line.trend().direction:
            raise TensorError("its times are out of order, or some are missing", "Select a part with --isel.")
        found = [line.times.parts(_at_latest(block), part, in_turn=in_turn) for _, block in line.blocks()]
    return np.concatenate([np.empty(0, np.int64), *found])


def _in_rows(positions: HostArray, counts: HostArray) -> HostArray:
    members = np.full((len(counts), counts.max()), -1)
    members[np.arange(members.shape[1]) < counts[:, None]] = positions
    return members


def _labels(
    engine: Engine, variable: Variable, axis: int, grouping: Grouping
) -> tuple[str, HostArray, Attrs]:
    """What the labels are called, one for each position, and their attributes."""
    if not isinstance(labels := grouping.rule, Variable):
        return str(labels), _parts(variable, variable.dims[axis], grouping), {}
    if (dtype := labels.values.dtype).kind == "b":
        labels = labels.holding(Mapped(Convert(dtype, INT64), [labels.values], INT64))
    found = align(engine, [variable, labels])[1].line if labels.stored.ndim == 1 else labels.line
    if len(found) != variable.shape[axis] or not (found.is_number or found.is_text):
        raise TensorError(
            f"{labels.label} has the shape {labels.shape}, and axis {grouping.axis} needs "
            f"a line of {variable.shape[axis]} labels",
            "Name the axis that they are for with --axis.",
        )
    values = found.whole()
    attrs = {key: value for key, value in labels.attrs.items() if key in ("units", "long_name", "calendar")}
    return last_part(labels.origin.node.name), values.astype(str) if found.is_text else values, attrs


def _by_label(engine: Engine, variable: Variable, axis: int, grouping: Grouping) -> Groups:
    name, labels, attrs = _labels(engine, variable, axis, grouping)
    if name in variable.dims and name != variable.dims[axis]:
        raise TensorError(f"it has an axis called {name} already", "Select one position of that with --isel.")
    # A missing label puts its position in no group.
    positions = np.flatnonzero(labels == labels)
    if not len(positions):
        raise TensorError(f"every label of {name} is missing", "Check --group-by.")
    keys, counts = np.unique(labels[positions], return_counts=True)
    keys = np.array(SEASONS)[keys] if grouping.rule == "season" else keys
    members = _in_rows(positions[np.argsort(labels[positions], kind="stable")], counts)
    return Groups(name, members, {name: _made(variable, name, (name,), keys, attrs)})


def groups_of(engine: Engine, variable: Variable, axis: int, grouping: Grouping) -> Groups:
    dim, length, rule = variable.dims[axis], variable.shape[axis], grouping.rule
    if not length or (grouping.option == "--window" and isinstance(rule, int) and rule > length):
        raise TensorError(
            f"axis {dim or axis} has {length} steps, too few for {grouping.option} {grouping.axis}={rule}",
            "Check the selection, or take fewer steps.",
        )
    if grouping.option == "--group-by":
        return _by_label(engine, variable, axis, grouping)
    if grouping.option == "--window":
        members = np.lib.stride_tricks.sliding_window_view(np.arange(length), int(str(rule)))
        return Groups(dim, members, interval_coordinates(variable, dim, members[:, 0], members[:, -1]))
    keys = (
        np.arange(length) // rule if isinstance(rule, int) else _parts(variable, dim, grouping, in_turn=True)
    )
    first = np.flatnonzero(np.diff(keys, prepend=keys[0] - 1))
    counts = np.diff(first, append=length)
    coordinates = interval_coordinates(variable, dim, first, first + counts - 1)
    return Groups(dim, _in_rows(np.arange(length), counts), coordinates)


def axis_of(variable: Variable, grouping: Grouping) -> int:
    return normal_axis(axis_number(grouping.axis, variable.dims), variable.stored.ndim)


def _own_labels(
    variable: Variable, name: str, dim: str | None, grouping: Grouping
) -> tuple[str, list[Any]] | None:
    """The axis on which it has a value for each group, and their labels."""
    if (line := variable.coordinate(name)) is not None and name in variable.dims:
        labels = line.whole().tolist()
        return name, [
            SEASONS.index(each) if grouping.rule == "season" and each in SEASONS else each for each in labels
        ]
    if name in variable.dims:
        raise TensorError(f"{variable.label} has no coordinate that says which {name} is which", "Add one.")
    if dim is None or dim not in variable.dims or isinstance(grouping.rule, Variable):
        return None
    # As CDO writes a climatology: along time, with one date for each group.
    labels = _parts(variable, dim, grouping).tolist()
    return (dim, labels) if len(set(labels)) == len(labels) else None


def meeting_their_groups(engine: Engine, grouping: Grouping, inputs: Sequence[Variable]) -> list[Variable]:
    """Expand the later inputs, which have a value for each group, to the positions of the first input."""
    first, *others = inputs
    dim: str | None
    if isinstance(grouping.axis, int) or grouping.axis in first.dims:
        axis = axis_of(first, grouping)
        (name, labels, _), dim = _labels(engine, first, axis, grouping), first.dims[axis]
    elif isinstance(grouping.rule, str) and first.coordinate(grouping.axis) is not None:
        # It is cut to one time, whose group is taken from the others as one position too.
        name, dim, labels = grouping.rule, grouping.axis, _parts(first, grouping.axis, grouping)
    elif all(set(each.dims) <= set(first.dims) for each in others):
        return list(inputs)
    else:
        raise TensorError(
            f"{first.label} has no axis {grouping.axis} to group",
            "Give the series first, and then the input with a value for each group.",
        )
    found = [_own_labels(each, name, dim, grouping) for each in others]
    if not any(found):
        raise TensorError(
            f"no later input has an axis {name}, with a value for each group",
            "Make one with: tensorcli reduce --op mean --group-by",
        )
    for at, (along, own) in ((at, each) for at, each in enumerate(found) if each):
        places, other = {label: place for place, label in enumerate(own)}, others[at]
        if absent := [label for label in np.unique(labels).tolist() if label not in places]:
            label = SEASONS[absent[0]] if grouping.rule == "season" else absent[0]
            raise TensorError(f"{other.label} has no {name} {label}", "Select what it has with --sel.")
        positions = np.array([places[label] for label in labels.tolist()], int)
        met = other.taken({along: positions if dim in first.dims else int(positions[0])})
        others[at] = met.replace(
            dims=tuple(dim if each == along else each for each in met.dims),
            coordinates=other.coordinates_off({along}),
        )
    return [first, *others]
