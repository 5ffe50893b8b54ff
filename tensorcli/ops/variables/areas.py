"""The areas of a grid's cells, in square metres."""

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import whole
from tensorcli.core.tensor import InMemory
from tensorcli.ops.variables.conventions import direction_of
from tensorcli.ops.variables.groups import bounds_of
from tensorcli.ops.variables.variable import Variable

# The mean radius, which CDO takes too.
_EARTH_RADIUS = 6_371_000.0
_GIVE_AREAS = "Give the areas as a tensor: --weights ADDRESS"


def geographic_axes(variable: Variable) -> dict[str, str]:
    """For each axis that is a latitude or a longitude: "north" or "east"."""
    named = (dim for dim in variable.dims if dim and variable.coordinate(dim) is not None)
    return {dim: way for dim in named if (way := direction_of(dim, variable.coordinates[dim].attrs))}


def _edges(variable: Variable, dim: str) -> HostArray:
    """The two edges of each cell, in degrees: its bounds, or else halfway to its neighbours."""
    if (bounds := bounds_of(variable, dim)) is not None:
        return np.asarray(bounds.values.read(whole(bounds.shape)), np.float64)
    centres = np.unwrap(variable.coordinates[dim].line.whole().astype(np.float64), period=360)
    steps = np.diff(centres)
    if not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
        raise TensorError(f"{dim} has no bounds, and its values do not show where its cells end", _GIVE_AREAS)
    between = np.concatenate(
        [centres[:1] - steps[0] / 2, centres[:-1] + steps / 2, centres[-1:] + steps[-1] / 2]
    )
    return np.stack([between[:-1], between[1:]], 1)


def _factor(variable: Variable, dim: str, way: str) -> HostArray:
    edges = _edges(variable, dim)
    if way == "east":
        # A cell's bounds may lie on both sides of the meridian at which the count starts again.
        widths = np.abs(edges[:, 1] - edges[:, 0])
        widths = np.where((widths > 180) & (len(widths) > 1), np.abs(360 - widths), widths)
        return np.asarray(np.radians(widths))
    if np.abs(variable.coordinates[dim].line.whole()).max() > 90.001:
        raise TensorError(f"{dim} has latitudes beyond the poles", _GIVE_AREAS)
    heights = np.sin(np.radians(edges.clip(-90, 90)))
    return np.asarray(_EARTH_RADIUS**2 * np.abs(heights[:, 1] - heights[:, 0]))


def _require_latitudes(variable: Variable) -> None:
    """Refuse a grid whose latitudes may be on an axis that was not recognised."""
    if any(each.origin.is_latitude and not each.dims for each in variable.coordinates.values()):
        return
    for axis, (dim, length) in enumerate(zip(variable.dims, variable.shape, strict=True)):
        line = variable.coordinate(dim)
        if length > 1 and dim not in geographic_axes(variable) and (line is None or not line.times):
            raise TensorError(
                f"it has no latitudes in degrees, on {dim or f'axis {axis}'} or elsewhere, "
                "so its cells' areas are not known",
                _GIVE_AREAS,
            )


def area_factors(variable: Variable, *, are_relative: bool) -> list[Variable]:
    """Two factors whose product is each cell's area: one along the latitudes, and one along the longitudes.

    With `are_relative`, as in a mean, the cell size on an axis of length 1 does not matter.
    """
    axes = geographic_axes(variable)
    if not axes:
        raise TensorError(
            "it has no axis of latitude or longitude and no cell_measures, so its cells' areas are not known",
            _GIVE_AREAS,
        )
    if "north" not in axes.values():
        _require_latitudes(variable)
    if not are_relative and sorted(axes.values()) != ["east", "north"]:
        raise TensorError("an area needs an axis of latitude and one of longitude", _GIVE_AREAS)
    factors = []
    for dim, way in axes.items():
        line = variable.coordinates[dim]
        factor = np.ones(1) if are_relative and line.shape == (1,) else _factor(variable, dim, way)
        factors.append(line.holding(InMemory(factor)).replace(coordinates={}))
    return factors
