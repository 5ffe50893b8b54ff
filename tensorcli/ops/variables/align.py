"""Lining variables up, so that values which are about the same place and time meet."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tensorcli.core.axes import AxisNames, as_text
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import INT64, is_float
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.regions import Shape
from tensorcli.engines.base import Engine
from tensorcli.kernels.encoding import PLAIN
from tensorcli.ops.execute.passes import require_memory
from tensorcli.ops.variables.coordinates import Coordinate, rebased
from tensorcli.ops.variables.find_coordinates import bounded_by, last_part, stated_areas
from tensorcli.ops.variables.origin import DATES
from tensorcli.ops.variables.variable import Lazy, Variable

_BY_POSITION = "To pair the values by position, add --by-position."
# What tensorcli, xarray and netCDF call an axis that was given no name.
_NO_NAME = re.compile(r"(.*_)?dim_?\d+")


class Misaligned(TensorError):
    """The values cannot be paired. To `diff` that is a difference, and to the other commands an error."""


def in_one_time_unit(variables: Sequence[Variable], *, one_dtype: bool = False) -> list[Variable]:
    """If all the variables hold times, convert them to the units of the first."""
    if (first := variables[0]).origin.times is None:
        return list(variables)
    units = [each.origin.times for each in variables if each.origin.times]
    is_alike = len(set(units)) == 1 and not (one_dtype and len({each.stored.dtype for each in variables}) > 1)
    if len(units) < len(variables) or is_alike:
        return list(variables)
    for own, each in zip(units, variables, strict=True):
        if not own.is_comparable_to(units[0]):
            raise Misaligned(
                f"the calendar is {own.calendar} in {each.label}, but {units[0].calendar} in {first.label}",
                "The dates of one calendar are not those of another; convert the files first.",
            )
        # Tried for each on its own, so that an error names the input that causes it.
        with concerning(each.label):
            own.conversion_to(units[0])
    with concerning(first.label):
        # Whole numbers stay exact, with their mark for a missing date.
        are_bare = all(each.origin.encoding.steps in (PLAIN.steps, DATES.steps) for each in variables)
        tensors = rebased([each.stored for each in variables], units, units[0])
        if not (are_bare and tensors[0].dtype == INT64):
            reals = [each.replace(encoding=each.origin.encoding).values for each in variables]
            tensors = rebased(reals, units, units[0])
    shared = {key: first.attrs[key] for key in ("units", "calendar") if key in first.attrs}
    stale = ("units", "calendar", "actual_range")
    return [
        each.replace(
            stored=tensor,
            encoding=DATES if tensor.dtype == INT64 else PLAIN,
            attrs={key: value for key, value in each.attrs.items() if key in shared or key not in stale}
            | shared,
        )
        for each, tensor in zip(variables, tensors, strict=True)
    ]


def require_same_units(variables: Sequence[Variable]) -> None:
    """Refuse variables whose stated units differ. Times are converted instead."""
    stated: dict[str, Variable] = {}
    for each in variables:
        if (units := as_text(each.attrs.get("units"))) and not each.origin.times:
            stated.setdefault(units.strip(), each)
    if len(stated) > 1:
        (ours, first), (theirs, other), *_ = stated.items()
        raise Misaligned(
            f"units is {theirs} in {other.label}, but {ours} in {first.label}",
            "Convert one with transform. If both mean the same, add --by-position or respell one with attr.",
        )


def true_names(variable: Variable) -> AxisNames:
    return tuple(None if dim is None or _NO_NAME.fullmatch(dim) else dim for dim in variable.dims)


def _spelt(variable: Variable) -> str:
    return f"({', '.join(dim or '?' for dim in variable.dims)})"


def _with_axes_of(leader: Variable, variable: Variable, broadcasts: bool) -> Variable:
    names = true_names(leader)
    if broadcasts:
        lengths = zip(true_names(variable), variable.shape, strict=True)
        variable = variable.taken({dim: 0 for dim, n in lengths if dim and n == 1 and dim not in names})
    own = true_names(variable)
    pairs = list(zip(own[::-1], names[::-1], strict=False))
    if all(a == b or (a is None and b not in own) or (b is None and a not in names) for a, b in pairs):
        return variable
    if all(dim and own.count(dim) == names.count(dim) == 1 for dim in own) and (
        broadcasts or len(own) == len(names)
    ):
        arranged = variable.arranged([own.index(dim) if dim and dim in own else None for dim in names])
        return arranged.replace(dims=leader.dims)
    raise Misaligned(
        f"{variable.label} has the axes {_spelt(variable)}, but {leader.label} has {_spelt(leader)}",
        _BY_POSITION,
    )


def _comparable(ours: HostArray, theirs: HostArray) -> tuple[HostArray, HostArray]:
    """Two coordinates in a form to compare. Floats are rounded to the narrower of their types."""
    floats = [block.dtype for block in (ours, theirs) if is_float(block.dtype)]
    if not floats or object in (ours.dtype, theirs.dtype):
        return ours, theirs
    dtype = min(floats, key=lambda each: each.itemsize)
    return ours.astype(dtype), theirs.astype(dtype)


def _unequal(ours: HostArray, theirs: HostArray) -> HostArray:
    ours, theirs = _comparable(ours, theirs)
    return np.flatnonzero((ours != theirs) & ((ours == ours) | (theirs == theirs)))


def _first_difference(ours: Coordinate, theirs: Coordinate) -> int | None:
    for (start, mine), (_, other) in zip(ours.blocks(), theirs.blocks(), strict=False):
        if len(unequal := _unequal(mine[: len(other)], other[: len(mine)])):
            return start + int(unequal[0])
    return None if len(ours) == len(theirs) else min(len(ours), len(theirs))


def _reordering(engine: Engine, ours: Coordinate, theirs: Coordinate) -> HostArray | None:
    """Where each of our values is among theirs, if both have the same values, each only once."""
    if len(ours) != len(theirs) or ours.is_text != theirs.is_text:
        return None
    require_memory(engine, 48 * len(ours), f"putting {theirs.address} in order")
    both = _comparable(ours.whole(), theirs.whole())
    on_circle = [(both[0] % 360, both[1] % 360)] if ours.is_longitude and theirs.is_longitude else []
    for mine, other in (both, *on_circle):
        order, other_order = np.argsort(mine), np.argsort(other)
        if not len(_unequal(mine[order], other[other_order])) and len(np.unique(mine)) == len(mine):
            return other_order[np.argsort(order)]
    return None


def _positions(engine: Engine | None, name: str, ours: Coordinate, theirs: Coordinate) -> HostArray | None:
    """The reordering that makes two coordinates equal, or None if they are. Reordering needs an engine."""
    if ours.times and theirs.times and not ours.times.is_comparable_to(theirs.times):
        raise Misaligned(
            f"the calendar is {theirs.times.calendar} in {theirs.address}, "
            f"but {ours.times.calendar} in {ours.address}",
            _BY_POSITION,
        )
    is_coarser = is_float(theirs.dtype) and (
        not is_float(ours.dtype) or theirs.dtype.itemsize < ours.dtype.itemsize
    )
    times = (theirs if is_coarser else ours).times
    both = ours.in_units(times), theirs.in_units(times)
    if (at := _first_difference(*both)) is None:
        return None
    if engine and (positions := _reordering(engine, *both)) is not None:
        return positions
    words = [each.labels([at])[0] if at < len(each) else "absent" for each in (theirs, ours)]
    if words[0] == words[1]:
        words = [str(each[at]) for each in (theirs, ours)]
    raise Misaligned(
        f"{name}[{at}] is {words[0]} in {theirs.address}, but {words[1]} in {ours.address}",
        f"Select the same part of each with --sel. {_BY_POSITION}",
    )


def _require_same_places(first: Variable, other: Variable, dims: Sequence[str]) -> None:
    """Refuse auxiliary coordinates that differ, such as the latitudes of a curved grid."""
    # Programs work out the areas of one grid in different ways.
    areas = stated_areas(first.origin.node) if first.coordinates else None
    for name, ours in first.coordinates.items():
        theirs = None if areas and name == last_part(areas.name) else other.coordinates.get(name)
        if (
            theirs is not None
            and name not in dims
            and ours.dims
            and {*ours.dims} == {*theirs.dims} <= {*dims}
        ):
            theirs = _with_axes_of(ours, theirs, False)
            if all(each.line.is_number or each.line.is_text for each in (ours, theirs)):
                _positions(None, name, ours.line, theirs.line)


def _reordered(variable: Variable, dim: str, positions: HostArray) -> Variable:
    is_reversed = np.array_equal(positions, np.arange(len(positions))[::-1])
    return variable.taken({dim: range(len(positions))[::-1] if is_reversed else positions})


def in_order_of(engine: Engine, leader: Variable, variable: Variable, dim: str) -> Variable:
    """The variable with one coordinate in the leader's order, if both have it. No axis moves."""
    if not all(dim in true_names(each) for each in (leader, variable)):
        return variable
    ours, theirs = leader.coordinate(dim), variable.coordinate(dim)
    if ours is None or theirs is None or 1 in (len(ours), len(theirs)):
        return variable
    positions = _positions(engine, dim, ours, theirs)
    return variable if positions is None else _reordered(variable, dim, positions)


def _with_edges_like(first: Variable, other: Variable) -> Variable:
    """Put each cell's two bounds in the leader's order.

    CDO swaps them when it flips an axis, and NCO does not.
    """
    if (
        other.shape[1:] != (2,)
        or not other.dims[1]
        or not (first.stored.size and bounded_by(other.origin.node))
    ):
        return other
    ours, theirs = (each.line[0] < each.line[1] for each in (first, other))
    return other if ours == theirs else other.taken({other.dims[1]: range(2)[::-1]})


def align(
    engine: Engine, variables: Sequence[Variable], *, broadcasts: bool = True, but: str | None = None
) -> list[Variable]:
    """Put the named axes of the variables in one order, and each coordinate in the first variable's order.

    With `broadcasts`, a variable may lack axes that another has, and an axis of length 1 goes with any
    coordinate. The coordinates of the axis `but` may differ.
    """
    found = list(variables)
    named = [at for at, each in enumerate(found) if any(each.dims) and any(true_names(each))]
    if len(named) < 2:
        return found
    ranks = {at: (sum(n != 1 for n in found[at].shape), len(found[at].shape)) for at in named}
    leader = found[max(named, key=ranks.__getitem__) if broadcasts else named[0]]
    for at in named:
        found[at] = _with_axes_of(leader, found[at], broadcasts)
    # For each variable, the axes whose coordinates count.
    counted = {
        at: [
            dim
            for dim, n in zip(found[at].dims, found[at].shape, strict=True)
            if dim and (n != 1 or not broadcasts)
        ]
        for at in named
    }
    for dim in dict.fromkeys(dim for dim in leader.dims if dim and dim != but):
        lines = {
            at: line for at in named if dim in counted[at] and (line := found[at].coordinate(dim)) is not None
        }
        first, *others = lines or [0]
        for at in others:
            if (positions := _positions(engine, dim, lines[first], lines[at])) is not None:
                found[at] = _reordered(found[at], dim, positions)
    for at in named[1:]:
        if found[at].shape == found[named[0]].shape:
            found[at] = _with_edges_like(found[named[0]], found[at])
        shared = [dim for dim in counted[named[0]] if dim in counted[at] and dim != but]
        _require_same_places(found[named[0]], found[at], shared)
    return found


def shared_dims(variables: Sequence[Variable], rank: int) -> AxisNames:
    """The names of the axes of variables that are broadcast together, from the last axis on."""
    rows = [(*[None] * (rank - len(each.dims)), *each.dims) for each in variables]
    return tuple(next(filter(None, column), None) for column in zip(*rows, strict=True))


def shared_coordinates(
    variables: Sequence[Variable], dims: AxisNames, shape: Shape
) -> Mapping[str, Variable]:
    """The coordinates of a broadcast result. Each comes from the first variable that has the full axis."""

    def coordinates() -> dict[str, Variable]:
        lengths, found = dict(zip(dims, shape, strict=True)), dict[str, Variable]()
        for variable in variables:
            for name, each in variable.coordinates.items():
                own = [(dim, n) for dim, n in zip(each.dims, each.shape, strict=True) if dim in variable.dims]
                is_first = variable is variables[0] and name not in dims
                if (own or is_first) and all(lengths.get(dim) == n for dim, n in own):
                    found.setdefault(name, each)
        return found

    return Lazy(coordinates) if any(dims) else variables[0].coordinates
