"""Joining the tensors that become one: what must agree between them, and what they have in common."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import Axis
from tensorcli.core.dtypes import dtype_name
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import role_among
from tensorcli.core.geometry import Geometry
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs
from tensorcli.core.notes import note
from tensorcli.core.quantization import Quantization
from tensorcli.core.regions import normal_axis, whole
from tensorcli.core.views import Joined, Mapped, sliced
from tensorcli.kernels.convert import Lengthen
from tensorcli.ops.compare.attributes import attribute_text, differing, same_attribute
from tensorcli.ops.compare.tensors import DiffOptions, compare
from tensorcli.ops.reports.verdicts import Comparison
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.attributes import carried_spec
from tensorcli.ops.write.destination import Destination, Planned
from tensorcli.ops.write.outgoing import Outgoing, outgoing_region


class ConcatOptions(NamedTuple):
    axis: Axis = 0
    stack: bool = False
    once: Sequence[str] = ()
    append: bool = False
    drop_conflicts: bool = False
    by_name: bool = False
    # Patterns of names, each with its own axis. The last that matches counts.
    axes_by_name: Sequence[tuple[str, Axis]] = ()


def is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _require_one_meaning(key: str, attrs: Sequence[Attrs], addresses: Sequence[str]) -> None:
    # A fill value of NaN says no more than having none.
    values = ["not set" if same_attribute(each.get(key, np.nan), np.nan) else each[key] for each in attrs]
    for value, address in zip(values[1:], addresses[1:], strict=True):
        if not same_attribute(value, values[0]):
            decoding = "" if key in ("units", "calendar") else "the real values with --decode, or "
            raise TensorError(
                f"{key} is {attribute_text(value)} in {address}, "
                f"but {attribute_text(values[0])} in {addresses[0]}",
                f"Join {decoding}them as they are with --drop-conflicts.",
            )


class Joiner:
    # Shards that differ in these hold numbers with different meanings.
    meaningful_attrs: tuple[str, ...] = ("units", "scale_factor", "add_offset", "_Unsigned", "_FillValue")
    # What `--stack` calls the axis that it makes.
    new_axis: str | None = None

    def __init__(self, work: Workspace, target: Destination, options: ConcatOptions) -> None:
        self.work, self.target, self.options = work, target, options

    def attrs_of(self, inputs: Sequence[Input]) -> list[Attrs]:
        return [source.attrs() for source in inputs]

    def common_attrs(self, attrs: Sequence[Attrs], addresses: Sequence[str]) -> Attrs:
        keys = differing(attrs)
        for key in keys:
            if key in self.meaningful_attrs and not self.options.drop_conflicts:
                _require_one_meaning(key, attrs, addresses)
        if keys:
            note(f"these attributes differ between the inputs, and are left out: {', '.join(keys)}")
        return {key: value for key, value in attrs[0].items() if key not in keys}

    def common_layout(self, parts: Sequence[Outgoing], inputs: Sequence[Input], axis: int) -> Layout:
        first = parts[0].layout
        channels, quantization = first.geometry.channels, first.quantization
        for part, source in zip(parts, inputs, strict=True):
            if part.layout.quantization.affine != first.quantization.affine:
                if not self.options.drop_conflicts:
                    raise TensorError(
                        f"the quantization is {part.layout.quantization} in {source.address}, "
                        f"but {first.quantization} in {inputs[0].address}",
                        "Join the real values with --dtype float32, or the integers with --drop-conflicts.",
                    )
                note("the quantization differs between the inputs, and is left out")
                quantization = Quantization()
            if part.layout.geometry.channels != first.geometry.channels or axis == parts[0].tensor.ndim - 1:
                channels = None
        if any(part.layout.geometry.crops for part in parts):
            note("padding and valid regions are joined as plain values, and are not recorded")
        return Layout(Geometry(channels=channels), quantization)

    def require_agreement(self, parts: Sequence[Outgoing], inputs: Sequence[Input], axis: int | None) -> None:
        first = parts[0].tensor
        for (tensor, *_), source in zip(parts, inputs, strict=True):
            pairs = enumerate(zip(tensor.shape, first.shape, strict=False))
            if tensor.ndim != first.ndim or any(a != b and at != axis for at, (a, b) in pairs):
                raise TensorError(
                    f"{source.address} has the shape {tensor.shape}, "
                    f"but {inputs[0].address} has {first.shape}",
                    "Stacked shapes must be equal."
                    if axis is None
                    else f"They may differ only on axis {axis}; see --axis.",
                )
            names = [
                each.type_name if each.buffer.dtype.hasobject else dtype_name(t.dtype)
                for each, t in ((source, tensor), (inputs[0], first))
            ]
            if names[0] != names[1]:
                raise TensorError(
                    f"{source.address} is {names[0]}, but {inputs[0].address} is {names[1]}",
                    "Choose one with --dtype.",
                )

    def parts(self, inputs: Sequence[Input], many: bool) -> list[Outgoing]:
        parts, conversion = [], self.target.writing.conversion
        if many:
            choices = [conversion.among_many(source.buffer.dtype, source.layout) for source in inputs]
            conversion = conversion if conversion in choices else choices[0]
        for source in inputs:
            with concerning(source.address):
                parts.append(outgoing_region(source, conversion))
        return self.with_one_width(parts)

    def with_one_width(self, parts: list[Outgoing]) -> list[Outgoing]:
        """Fixed-width strings, padded to the longest."""
        dtypes = {part.tensor.dtype for part in parts}
        if len(dtypes) == 1 or {dtype.kind for dtype in dtypes} not in ({"S"}, {"U"}):
            return parts
        widest = np.result_type(*dtypes)
        return [part._replace(tensor=Mapped(Lengthen(widest), [part.tensor], widest)) for part in parts]

    def share_labels(self, inputs: Sequence[Input]) -> bool:
        odd = next((source for source in inputs if source.node.labels != inputs[0].node.labels), None)
        is_coded = odd and "codes" in (role_among(each.node.labels) for each in (odd, inputs[0]))
        if odd and is_coded and not self.options.drop_conflicts:
            raise TensorError(
                f"{odd.address} and {inputs[0].address} are codes for different categories",
                "Join the files with anndata.concat, or the bare integers with --drop-conflicts.",
            )
        if odd and not self.options.drop_conflicts and self.target.writing.conversion.dtype is None:
            raise TensorError(
                f"{odd.address} and {inputs[0].address} are not the same enum",
                "Join their integers with --drop-conflicts.",
            )
        return odd is None

    def is_shared(self, inputs: Sequence[Input]) -> bool:
        """Whether to keep one copy of a tensor that others depend on, when whole groups are joined."""
        role = role_among(inputs[0].node.labels) if len(inputs) > 1 else None
        if role == "sparse" and not self.options.drop_conflicts:
            raise TensorError(
                f"{inputs[0].address} is part of a sparse matrix, which joining its arrays would spoil",
                "Join the files with anndata.concat, or leave the matrix out with --exclude.",
            )
        return role == "categories" and self.first_unequal(inputs) is None

    def joined(self, parts: Sequence[Outgoing], inputs: Sequence[Input], axis: int) -> Outgoing:
        stack, first = self.options.stack, parts[0]
        with concerning(inputs[0].address):
            if not (first.tensor.ndim or stack):
                raise TensorError(
                    "a 0-d tensor has no axis to join along", "Use --stack, --once or --exclude."
                )
            axis = normal_axis(axis, first.tensor.ndim + stack)
        self.require_agreement(parts, inputs, None if stack else axis)
        if stack:
            spans, axes = whole(first.tensor.shape), (*first.axes[:axis], None, *first.axes[axis:])
            names = (*first.names[:axis], self.new_axis, *first.names[axis:])
            parts = [
                Outgoing(
                    sliced(each.tensor, (*spans[:axis], None, *spans[axis:])), each.layout, axes, False, names
                )
                for each in parts
            ]
        tensor = Joined([part.tensor for part in parts], axis)
        return Outgoing(tensor, self.common_layout(parts, inputs, axis), parts[0].axes, False, parts[0].names)

    def first_unequal(self, inputs: Sequence[Input]) -> Comparison | None:
        """Of the comparisons of the others with the first."""
        results = (
            compare(self.work.engine, each.node.name, each, inputs[0], DiffOptions()) for each in inputs[1:]
        )
        return next((result for result in results if not result.ok), None)

    def once_hint(self) -> str:
        return "--once is for tensors that are the same in all."

    def require_equal(self, inputs: Sequence[Input]) -> None:
        if (result := self.first_unequal(inputs)) is not None:
            how = (
                result.detail
                or f"{result.mismatches} values differ, such as the one at {list(result.worst[0].at)}"
            )
            raise TensorError(f"{result.actual} is not equal to {inputs[0].address}: {how}", self.once_hint())

    def plan(
        self, name: str, inputs: Sequence[Input], axis: int, *, once: bool = False, many: bool = False
    ) -> Planned:
        target = self.target
        if not (self.options.append or target.writing.options.overwrite) and os.path.exists(target.path):
            for source in inputs:
                has_its_name = not target.sink.holds.names or source.node.name == name
                if has_its_name and is_same_file(source.node.container.path, target.path):
                    raise TensorError(
                        f"the destination {source.address} is among the inputs",
                        "Leave it out of them, or add --append to join it in.",
                    )
        if once:
            self.require_equal(inputs)
        once = once or (many and self.is_shared(inputs))
        parts = self.parts(inputs[:1] if once else inputs, many)
        outgoing = parts[0]._replace(verbatim=False) if once else self.joined(parts, inputs, axis)
        attrs = self.common_attrs(self.attrs_of(inputs), [source.address for source in inputs])
        spec = carried_spec(
            name, outgoing, target.writing, inputs[0], attrs, keeps_labels=self.share_labels(inputs)
        )
        label = (
            inputs[0].address
            if len(inputs) == 1
            else f"the join of {inputs[0].address} and {len(inputs) - 1} more"
        )
        described = inputs[0].description
        is_given = described.region is not None
        return Planned(spec, outgoing.tensor, label, is_given, described.stored, inputs[0].as_variable)
