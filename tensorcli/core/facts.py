"""What is known of a tensor apart from its values, in the same terms for every format."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tensorcli.core.dtypes import DType
from tensorcli.core.layout import Layout
from tensorcli.core.regions import Shape

# The attribute that states each part of `Packing`.
_PACKING_KEYS = ("_FillValue", "scale_factor", "add_offset", "_Unsigned")
PACKING_ATTRS = frozenset(_PACKING_KEYS)

AxisNames = tuple[str | None, ...]


class Packing(NamedTuple):
    """netCDF's conventions for missing and packed values, as the file states them. `--decode` checks them."""

    missing_value: Any = None
    scale_factor: Any = None
    add_offset: Any = None
    unsigned: Any = None

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> "Packing":
        return cls._make(map(attrs.get, _PACKING_KEYS))

    def to_attrs(self) -> dict[str, Any]:
        return {key: part for key, part in zip(_PACKING_KEYS, self, strict=True) if part is not None}


class Role(NamedTuple):
    """Among a tensor's labels, it says that the values mean something only with those of other tensors."""

    # A categorical's codes or its categories, or one of the arrays of a sparse matrix.
    kind: Literal["codes", "categories", "sparse"]
    # Equal only where equal values mean the same.
    key: str = ""


def role_among(labels: Sequence[object]) -> str | None:
    return next((label.kind for label in labels if isinstance(label, Role)), None)


def label_conflict(first: Sequence[object], second: Sequence[object]) -> str | None:
    """Why equal numbers mean different things in two tensors. One with no labels suits any."""
    if not first or not second or first == second:
        return None
    roles = {role_among(first), role_among(second)}
    if "codes" in roles:
        return "the codes stand for different categories"
    if "sparse" in roles:
        return "the sparse matrices are laid out differently"
    return "the enums name their values differently"


class Facts(NamedTuple):
    """A reader translates its format into these, and a writer translates them back."""

    # None where it cannot be told, or NumPy has no form for it. The dtype has the file's byte order.
    shape: Shape | None
    dtype: DType | None
    layout: Layout = Layout()
    # One for each axis, or None if no axis has a name.
    axis_names: AxisNames | None = None
    packing: Packing = Packing()
    # The names that the type gives to values, as an enum does, and its `Role`. They are only compared.
    labels: tuple[object, ...] = ()

    def names_along(self, axes: Sequence[int | None]) -> AxisNames | None:
        """The axis names of a tensor whose axes run along these ones; None is a new axis."""
        known = self.axis_names or ()
        names = tuple(None if axis is None or axis >= len(known) else known[axis] for axis in axes)
        return names if any(names) else None
