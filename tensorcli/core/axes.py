"""Named axes: finding one by its name, and the attributes in which HDF5 and netCDF-4 record them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorcli.core.errors import TensorError

# One for each axis of a tensor; None for an axis without a name.
AxisNames = tuple[str | None, ...]
# An axis as the user gives it: by its number or by its name.
Axis = int | str

_SCALE_ATTRS = frozenset(
    {"DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS", "_Netcdf4Dimid", "_Netcdf4Coordinates"}
)
_FILE_ATTRS = frozenset({"_NCProperties", "_nc3_strict"})
# netCDF-4 stores a variable under this prefix if it has an axis's name and is not its coordinate.
NOT_A_COORDINATE = "_nc4_non_coord_"


class Dimension(NamedTuple):
    """An axis that the tensors of a group share."""

    name: str
    length: int
    is_unlimited: bool


class Cut(NamedTuple):
    """One `--sel` or `--isel`."""

    axis: str
    text: str
    is_by_coordinate: bool
    # Whether the input is one of several that are joined along the axis, and so may have none of it.
    is_of_a_part: bool = False

    def __str__(self) -> str:
        return f"--{'sel' if self.is_by_coordinate else 'isel'} {self.axis}={self.text}"


def as_text(value: Any) -> str | None:
    """An attribute's text, however it is stored; None if it is not one text."""
    if getattr(value, "size", None) == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else None


def without_scale_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes, less those that list a tensor's axes. Those would be wrong in any other file."""
    is_scale = as_text(attrs.get("CLASS")) == "DIMENSION_SCALE"
    hidden = _SCALE_ATTRS | _FILE_ATTRS | ({"CLASS", "NAME"} if is_scale else set())
    return {key: value for key, value in attrs.items() if key not in hidden}


def unknown_axis(name: str, known: Iterable[str | None], subject: str = "it") -> TensorError:
    names = list(dict.fromkeys(filter(None, known)))
    return TensorError(
        f"{subject} has no axis called '{name}'",
        f"Its axes are: {', '.join(names)}." if names else "Its axes have no names, only numbers from 0.",
    )


def axis_numbers(axes: Sequence[Axis], names: AxisNames, *, must_exist: bool = True) -> tuple[int, ...]:
    """The numbers of the axes. A name gives every axis that has it, such as both of a covariance matrix."""
    numbers: list[int] = []
    for axis in axes:
        if isinstance(axis, int):
            numbers.append(axis)
        elif axis in names:
            numbers += [at for at, name in enumerate(names) if name == axis]
        elif must_exist:
            raise unknown_axis(axis, names)
    return tuple(numbers)


def named_at(names: AxisNames, axes: Iterable[int]) -> frozenset[str]:
    return frozenset(filter(None, (names[axis] for axis in axes)))


def axis_number(axis: Axis, names: AxisNames) -> int:
    first, *others = axis_numbers([axis], names)
    if others:
        raise TensorError(f"{len(others) + 1} of its axes are called '{axis}'", "Give the number of one.")
    return first


def named_among(axes: Iterable[Axis | None] | None) -> list[str]:
    return [axis for axis in axes or () if isinstance(axis, str)]


def axis_order(axes: Sequence[Axis], names: AxisNames, *, must_exist: bool = True) -> tuple[int, ...]:
    """The order for `--transpose`. If only names are given, the other axes keep their places."""
    numbers = axis_numbers(axes, names, must_exist=must_exist)
    if not axes or len(named_among(axes)) < len(axes) or len(set(numbers)) < len(numbers):
        return numbers
    moved = iter(numbers)
    return tuple(next(moved) if at in numbers else at for at in range(len(names)))
