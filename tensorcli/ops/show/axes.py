"""Giving a display the names and coordinates of its axes."""

from collections.abc import Set
from contextlib import suppress

from tensorcli.core.axes import AxisNames
from tensorcli.core.errors import TensorError
from tensorcli.ops.datasets.coordinates import Coordinate
from tensorcli.ops.datasets.structure import coordinate_of
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.show.display import Display


def _coordinate(source: Input, axis: str, span: range) -> Coordinate | None:
    # A coordinate that cannot be opened must not hide the values. Its own listing gives the cause.
    with suppress(TensorError):
        if (node := coordinate_of(source.node, axis)) is not None:
            found = Coordinate(node, span)
            return found if found.is_number or found.is_text else None
    return None


def name_axes(display: Display, source: Input, names: AxisNames, altered: Set[str] = frozenset()) -> None:
    """The coordinates are those of `source`, but for the axes along which its values have been moved."""
    if not any(source.stored_names) or len(names) != display.values.ndim:
        return
    display.names, picks = names, source.stored_picks()
    for axis, (name, length) in enumerate(zip(names, display.values.shape, strict=True)):
        span = picks.get(name or "")
        if not name or name in altered or names.count(name) > 1 or not isinstance(span, range):
            continue
        if len(span) == length and (coordinate := _coordinate(source, name, span)) is not None:
            display.coordinates[axis] = coordinate
    for name, at in picks.items():
        if isinstance(at, int) and (coordinate := _coordinate(source, name, range(at, at + 1))) is not None:
            display.fixed[name] = coordinate
