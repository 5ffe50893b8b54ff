"""Joining several variables into one: what must agree between them, and which metadata the result keeps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import Axis, axis_number
from tensorcli.core.border import padded
from tensorcli.core.dtypes import dtype_name, is_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import role_among
from tensorcli.core.geometry import Geometry
from tensorcli.core.nodes import Attrs
from tensorcli.core.notes import note
from tensorcli.core.regions import normal_axis
from tensorcli.core.views import Joined, Mapped
from tensorcli.kernels.convert import PadStrings
from tensorcli.kernels.encoding import in_one_type
from tensorcli.ops.compare.attributes import attribute_text, differing, same_attribute
from tensorcli.ops.compare.tensors import DiffOptions, compare
from tensorcli.ops.reports.verdicts import Comparison
from tensorcli.ops.variables.align import align, in_one_time_unit
from tensorcli.ops.variables.find_coordinates import bounded_by, is_axis_coordinate, last_part
from tensorcli.ops.variables.variable import Lazy, Variable
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.destination import Destination


class ConcatOptions(NamedTuple):
    axis: Axis = 0
    stack: bool = False
    once: Sequence[str] = ()
    append: bool = False
    drop_conflicts: bool = False
    by_name: bool = False
    # Patterns of names, each with its own axis. The last that matches counts.
    axes_by_name: Sequence[tuple[str, Axis]] = ()
    by_position: bool = False
    keep_order: bool = False


def _with_one_width(parts: list[Variable], axis: Axis) -> list[Variable]:
    """Pad fixed-width text to the longest input's width. netCDF stores it as rows of characters."""
    dtypes = {part.stored.dtype for part in parts}
    if len(dtypes) > 1 and {dtype.kind for dtype in dtypes} in ({"S"}, {"U"}):
        dtype = np.result_type(*dtypes)
        return [part.holding(Mapped(PadStrings(dtype), [part.stored], dtype)) for part in parts]
    widest = max(parts, key=lambda part: part.shape[-1:])
    are_rows = dtypes == {np.dtype("S1")} and {len(part.dims) for part in parts} == {len(widest.dims)}
    if not (are_rows and widest.dims and widest.dims[-1]) or axis in (
        widest.dims[-1],
        -1,
        len(widest.dims) - 1,
    ):
        return parts
    margins = ([*[(0, 0)] * (len(part.dims) - 1), (0, widest.shape[-1] - part.shape[-1])] for part in parts)
    return [
        part.replace(
            stored=padded(part.stored, sides, np.zeros((), "S1")), dims=(*part.dims[:-1], widest.dims[-1])
        )
        for part, sides in zip(parts, margins, strict=True)
    ]


def _require_agreement(parts: Sequence[Variable], axis: int | None) -> None:
    first = parts[0]
    for part in parts:
        pairs = enumerate(zip(part.shape, first.shape, strict=False))
        if len(part.shape) != len(first.shape) or any(a != b and at != axis for at, (a, b) in pairs):
            raise TensorError(
                f"{part.label} has the shape {part.shape}, but {first.label} has {first.shape}",
                "Stacked shapes must be equal."
                if axis is None
                else f"They may differ only on axis {axis}; see --axis.",
            )
        names = [
            each.origin.type_name if each.stored.dtype.hasobject else dtype_name(each.stored.dtype)
            for each in (part, first)
        ]
        if names[0] != names[1]:
            raise TensorError(
                f"{part.label} is {names[0]}, but {first.label} is {names[1]}", "Choose one with --dtype."
            )


class Joiner:
    def __init__(self, target: Destination, options: ConcatOptions) -> None:
        self.engine, self.target, self.options = target.work.engine, target, options

    def common_attrs(self, attrs: Sequence[Attrs], addresses: Sequence[str]) -> Attrs:
        keys = differing(attrs)
        for key in () if self.options.drop_conflicts else {"units", "calendar"}.intersection(keys):
            texts = [attribute_text(each.get(key, "not set")) for each in attrs]
            at = next(
                at for at, each in enumerate(attrs) if not same_attribute(each.get(key), attrs[0].get(key))
            )
            raise TensorError(
                f"{key} is {texts[at]} in {addresses[at]}, but {texts[0]} in {addresses[0]}",
                "Join them as they are with --drop-conflicts.",
            )
        if keys:
            note(f"these attributes differ between the inputs, and are left out: {', '.join(keys)}")
        return {key: value for key, value in attrs[0].items() if key not in keys}

    def _attrs(self, parts: Sequence[Variable]) -> Attrs:
        attrs = [part.attrs for part in parts]
        if all(part.origin.times for part in parts):
            # The times are all in one unit by now, but the inputs may spell that unit differently.
            spelt = {key: attrs[0][key] for key in ("units", "calendar") if key in attrs[0]}
            attrs = [
                {k: v for k, v in each.items() if k in spelt or k not in ("units", "calendar")} | spelt
                for each in attrs
            ]
        return self.common_attrs(attrs, [part.label for part in parts])

    def _geometry(self, parts: Sequence[Variable], axis: int) -> Geometry:
        """The result keeps padding and a valid region if all parts have the same, and are whole planes."""
        first, shape = parts[0].geometry, parts[0].shape
        is_shared = len({part.geometry.channels for part in parts}) == 1 and axis != len(shape) - 1
        channels = first.channels if is_shared else None
        if not any(part.geometry.crops for part in parts):
            return Geometry(channels=channels)
        boxes = [list(part.geometry.box("valid", part.shape)) for part in parts]
        are_whole = all(
            box.pop(axis) == range(part.shape[axis]) for box, part in zip(boxes, parts, strict=True)
        )
        are_alike = (
            all(box == boxes[0] for box in boxes) and len({part.geometry.padding for part in parts}) == 1
        )
        if (
            is_shared
            and are_whole
            and are_alike
            and (axis < first.spatial_rank(shape) - 2 or not first.padding)
        ):
            length = sum(part.shape[axis] for part in parts)
            valid = first.valid and (*first.valid[:axis], (0, length), *first.valid[axis + 1 :])
            return first._replace(valid=valid)
        if self.target.sink.holds.layouts and not self.options.drop_conflicts:
            raise TensorError(
                f"the padding or valid region of {parts[0].label} would not hold for the join",
                "Join their data with --region valid, or all as plain values with --drop-conflicts.",
            )
        return Geometry(channels=channels)

    def _in_one_encoding(self, parts: list[Variable], conversion: Conversion, many: bool) -> list[Variable]:
        """Use the stored numbers if all inputs have the same encoding, and otherwise the real values."""
        first = parts[0].encoding
        marks_differ = len({part.stored.has_missing for part in parts}) > 1
        if marks_differ or any(part.encoding.steps != first.steps for part in parts):
            with concerning(parts[0].label):
                values = [part.values for part in parts]
            are_decoded = marks_differ or any(
                part.encoding.affine or part.values.dtype != part.stored.dtype for part in parts
            )
            if all(is_number(each.dtype) for each in values) and (
                are_decoded or conversion.dtype is not None or len({each.dtype for each in values}) == 1
            ):
                values = in_one_type(values)
            parts = [part.holding(each) for part, each in zip(parts, values, strict=True)]
        elif not first.applies and (
            differing([part.encoding.attrs for part in parts])
            or len({part.encoding.quantization.affine for part in parts}) > 1
        ):
            parts = [part.decoded() for part in parts]
        if many:
            choices = [conversion.among_many(self.target.prepared(part, Conversion())) for part in parts]
            conversion = conversion if conversion in choices else choices[0]
        prepared = []
        for part in parts:
            with concerning(part.label):
                prepared.append(self.target.prepared(part, conversion))
        return prepared

    def shares_labels(self, parts: Sequence[Variable]) -> bool:
        first = parts[0].origin
        odd = next((part.origin for part in parts if part.origin.node.labels != first.node.labels), None)
        is_coded = odd and "codes" in (role_among(each.node.labels) for each in (odd, first))
        if odd and is_coded and not self.options.drop_conflicts:
            raise TensorError(
                f"{odd.address} and {first.address} are codes for different categories",
                "Join the files with anndata.concat, or the bare integers with --drop-conflicts.",
            )
        if odd and not self.options.drop_conflicts and self.target.writing.conversion.dtype is None:
            raise TensorError(
                f"{odd.address} and {first.address} are not the same enum",
                "Join their integers with --drop-conflicts.",
            )
        return odd is None

    def is_shared(self, parts: Sequence[Variable]) -> bool:
        """Whether to keep one copy of a tensor that others depend on, when whole groups are joined."""
        role = role_among(parts[0].origin.node.labels) if len(parts) > 1 else None
        if role == "sparse" and not self.options.drop_conflicts:
            raise TensorError(
                f"{parts[0].label} is part of a sparse matrix, which joining its arrays would spoil",
                "Join the files with anndata.concat, or leave the matrix out with --exclude.",
            )
        return role == "categories" and self._first_unequal(parts) is None

    def _first_unequal(self, parts: Sequence[Variable], *, any_dtype: bool = False) -> Comparison | None:
        """Compare each input with the first, and return the first comparison that fails."""
        options = DiffOptions(any_dtype=any_dtype, by_position=self.options.by_position)
        results = (compare(self.engine, each.origin.node.name, each, parts[0], options) for each in parts[1:])
        return next((result for result in results if not result.ok), None)

    def kept_once(
        self, parts: Sequence[Variable], hint: str, *, is_coordinate: bool = False, many: bool = False
    ) -> Variable:
        """The coordinate of an axis has been compared already, or is not to be."""
        is_settled = is_coordinate and (self.options.by_position or is_axis_coordinate(parts[0].origin.node))
        if not is_settled and (result := self._first_unequal(parts, any_dtype=is_coordinate)) is not None:
            how = (
                result.detail
                or f"{result.mismatches} values differ, such as the one at {list(result.worst[0].at)}"
            )
            raise TensorError(f"{result.actual} is not equal to {parts[0].label}: {how}", hint)
        conversion = Conversion() if is_coordinate else self.target.writing.conversion
        with concerning(parts[0].label):
            kept = self.target.prepared(parts[0], conversion, among_many=many)
        return kept.replace(attrs=self._attrs(parts))

    def _coordinates(self, parts: Sequence[Variable], axis: Axis, stack: bool) -> dict[str, Variable]:
        found = {}
        for name in parts[0].coordinates:
            if lacking := next((part for part in parts if name not in part.coordinates), None):
                raise TensorError(
                    f"{lacking.label} has no coordinate {name}, which {parts[0].label} has",
                    "Leave it out with --exclude.",
                )
            found[name] = self.along(
                [part.coordinates[name] for part in parts], axis, stack=stack, is_coordinate=True
            )
        return found

    def joined(
        self,
        parts: Sequence[Variable],
        axis: Axis,
        *,
        stack: bool,
        is_coordinate: bool = False,
        many: bool = False,
    ) -> Variable:
        """Join the variables. With `stack` the axis is new: at that position, or first if it is given by
        name.
        """
        parts = _with_one_width(in_one_time_unit(parts, one_dtype=True), axis if not stack else "")
        first, rank = parts[0], len(parts[0].dims)
        with concerning(first.label):
            if not (rank or stack):
                raise TensorError(
                    "a 0-d tensor has no axis to join along", "Use --stack, --once or --exclude."
                )
            number = (
                0
                if stack and isinstance(axis, str)
                else normal_axis(axis_number(axis, first.dims), rank + stack)
            )
        name = (axis if isinstance(axis, str) else None) if stack else first.dims[number]
        aligned = parts if self.options.by_position else align(self.engine, parts, broadcasts=False, but=name)
        conversion = (
            Conversion() if is_coordinate or (many and first.origin.times) else self.target.writing.conversion
        )
        parts = self._in_one_encoding(aligned, conversion, many)
        if is_coordinate and all(is_number(part.stored.dtype) for part in parts):
            parts = [
                part.replace(stored=each)
                for part, each in zip(parts, in_one_type([p.stored for p in parts]), strict=True)
            ]
        _require_agreement(parts, None if stack else number)
        if stack:
            dims = (*first.dims[:number], name, *first.dims[number:])
            parts = [_with_new_axis(part, number).replace(dims=dims) for part in parts]
        is_anonymous = name is None and not stack
        return parts[0].replace(
            stored=Joined([part.stored for part in parts], number),
            label=first.label if len(parts) == 1 else f"the join of {first.label} and {len(parts) - 1} more",
            attrs=self._attrs(parts),
            geometry=self._geometry(parts, number),
            coordinates=first.coordinates
            if is_anonymous
            else Lazy(lambda: self._coordinates(aligned, name or axis, stack)),
        )

    def along(
        self, parts: Sequence[Variable], axis: Axis, *, stack: bool, is_coordinate: bool, many: bool = False
    ) -> Variable:
        """Join one variable of several data sets. If it lacks the axis, one copy of it is kept."""
        first, node = parts[0], parts[0].origin.node
        is_joined = not is_coordinate if stack else any(axis in part.dims for part in parts)
        if stack and is_coordinate:
            # A scalar coordinate lies along the new axis if it has its name, or if it differs.
            is_joined = any(axis == last_part(each.name) for each in (node, bounded_by(node)) if each)
            is_joined = is_joined or (not first.dims and self._first_unequal(parts) is not None)
        if is_joined:
            return self.joined(parts, axis, stack=stack, is_coordinate=is_coordinate, many=many)
        hint = f"What does not lie along {axis} must be the same in all inputs; --exclude leaves it out."
        return self.kept_once(parts, hint, is_coordinate=is_coordinate, many=many)


def _with_new_axis(part: Variable, axis: int) -> Variable:
    rank, geometry = len(part.dims), part.geometry
    expanded = part.arranged([*range(axis), None, *range(axis, rank)])
    if axis <= geometry.spatial_rank(part.shape) - 2 and geometry.crops:
        valid = geometry.valid and (*geometry.valid[:axis], (0, 1), *geometry.valid[axis:])
        return expanded.replace(geometry=geometry._replace(valid=valid))
    return expanded
