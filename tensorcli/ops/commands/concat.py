"""`concat`: a copy of joined tensors."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.address import name_matcher, natural_key
from tensorcli.core.dtypes import dtype_name
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import role_among
from tensorcli.core.geometry import Geometry
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, GroupNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.quantization import Quantization
from tensorcli.core.regions import normal_axis, whole
from tensorcli.core.sink import GroupSpec
from tensorcli.core.views import Joined, Mapped, sliced
from tensorcli.kernels.convert import Lengthen
from tensorcli.ops.compare.attributes import attribute_text, differing, same_attribute
from tensorcli.ops.compare.tensors import DiffOptions, compare
from tensorcli.ops.select.addresses import addresses_of, split_address
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import dotted_pattern
from tensorcli.ops.select.operands import Operand
from tensorcli.ops.select.walk import Row, Walk, paired_by_name, require_paired
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.attributes import carried_spec
from tensorcli.ops.write.destination import Destination, Planned, PlannedItem, Writing, destination
from tensorcli.ops.write.outgoing import Outgoing, outgoing_region

# Shards that differ in these hold numbers with different meanings.
_MEANINGFUL_ATTRS = ("units", "scale_factor", "add_offset", "_Unsigned", "_FillValue")


class ConcatOptions(NamedTuple):
    axis: int = 0
    stack: bool = False
    once: Sequence[str] = ()
    append: bool = False
    drop_conflicts: bool = False
    by_name: bool = False
    # Patterns of names, each with its own axis. The last that matches counts.
    axes_by_name: Sequence[tuple[str, int]] = ()


def _note_dictionary_order(texts: Sequence[str]) -> None:
    alike = len({re.sub(r"[0-9]+", "0", text) for text in texts}) == 1
    if alike and list(texts) == sorted(texts) != sorted(texts, key=natural_key):
        parts = zip(*(re.split(r"([0-9]+)", text) for text in texts), strict=True)
        pattern = "".join(part[0] if len(set(part)) == 1 else "*" for part in parts)
        note(f"the inputs are in dictionary order (1 10 2); quote '{pattern}' for natural order")


def _is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _with_one_width(parts: list[Outgoing]) -> list[Outgoing]:
    """Fixed-width strings, padded to the longest."""
    dtypes = {part.tensor.dtype for part in parts}
    if len(dtypes) == 1 or {dtype.kind for dtype in dtypes} not in ({"S"}, {"U"}):
        return parts
    widest = np.result_type(*dtypes)
    return [part._replace(tensor=Mapped(Lengthen(widest), [part.tensor], widest)) for part in parts]


def _require_one_meaning(key: str, attrs: Sequence[Attrs], addresses: Sequence[str]) -> None:
    # A fill value of NaN says no more than having none.
    values = ["not set" if same_attribute(each.get(key, np.nan), np.nan) else each[key] for each in attrs]
    for value, address in zip(values[1:], addresses[1:], strict=True):
        if not same_attribute(value, values[0]):
            decoding = "" if key == "units" else "the real values with --decode, or "
            raise TensorError(
                f"{key} is {attribute_text(value)} in {address}, "
                f"but {attribute_text(values[0])} in {addresses[0]}",
                f"Join {decoding}them as they are with --drop-conflicts.",
            )


class _Joiner:
    def __init__(self, work: Workspace, target: Destination, options: ConcatOptions) -> None:
        self.work, self.target, self.options = work, target, options

    def common_attrs(self, attrs: Sequence[Attrs], addresses: Sequence[str]) -> Attrs:
        keys = differing(attrs)
        for key in keys:
            if key in _MEANINGFUL_ATTRS and not self.options.drop_conflicts:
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
        return _with_one_width(parts)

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
        if role != "categories":
            return False
        return all(compare(self.work.engine, "", each, inputs[0], DiffOptions()).ok for each in inputs[1:])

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
            parts = [
                Outgoing(sliced(each.tensor, (*spans[:axis], None, *spans[axis:])), each.layout, axes)
                for each in parts
            ]
        tensor = Joined([part.tensor for part in parts], axis)
        return Outgoing(tensor, self.common_layout(parts, inputs, axis), parts[0].axes)

    def require_equal(self, inputs: Sequence[Input]) -> None:
        for source in inputs[1:]:
            result = compare(self.work.engine, source.node.name, source, inputs[0], DiffOptions())
            if not result.ok:
                how = (
                    result.detail
                    or f"{result.mismatches} values differ, such as the one at {list(result.worst[0].at)}"
                )
                raise TensorError(
                    f"{source.address} is not equal to {inputs[0].address}: {how}",
                    "--once is for tensors that are the same in all.",
                )

    def plan(
        self, name: str, inputs: Sequence[Input], axis: int, *, once: bool = False, many: bool = False
    ) -> Planned:
        target = self.target
        if not (self.options.append or target.writing.options.overwrite) and os.path.exists(target.path):
            for source in inputs:
                has_its_name = not target.sink.holds.names or source.node.name == name
                if has_its_name and _is_same_file(source.node.container.path, target.path):
                    raise TensorError(
                        f"the destination {source.address} is among the inputs",
                        "Leave it out of them, or add --append to join it in.",
                    )
        if once:
            self.require_equal(inputs)
        once = once or (many and self.is_shared(inputs))
        parts = self.parts(inputs[:1] if once else inputs, many)
        outgoing = parts[0]._replace(verbatim=False) if once else self.joined(parts, inputs, axis)
        attrs = self.common_attrs(
            [source.attrs() for source in inputs], [source.address for source in inputs]
        )
        spec = carried_spec(
            name, outgoing, target.writing, inputs[0], attrs, keeps_labels=self.share_labels(inputs)
        )
        label = (
            inputs[0].address
            if len(inputs) == 1
            else f"the join of {inputs[0].address} and {len(inputs) - 1} more"
        )
        described = inputs[0].description
        return Planned(spec, outgoing.tensor, label, described.region is not None, described.stored)


class _ByName(Walk[PlannedItem]):
    """Joins files or groups name by name."""

    def __init__(self, joiner: _Joiner, files: Sequence[Operand]) -> None:
        self.joiner, self.files = joiner, files
        self.rows = paired_by_name(*files)
        options = joiner.options
        self.once = {
            name for pattern in options.once for name in self._matching(f"--once {pattern}", pattern)
        }
        self.axes = {
            name: axis
            for pattern, axis in options.axes_by_name
            for name in self._matching(f"--axis {pattern}={axis}", pattern)
        }

    def _matching(self, option: str, pattern: str) -> list[str]:
        for matches in map(name_matcher, (pattern, dotted_pattern(pattern))):
            names = [
                row.name
                for row in self.rows
                if isinstance(row.first.node, TensorNode) and (matches(row.name) or matches(row.first.name))
            ]
            if names:
                return names
        raise TensorError(f"{option} matches no tensor", "Check the pattern.")

    def tensor(self, row: Row) -> Planned:
        inputs = [self.joiner.work.open(side) for side in row.present]
        name, axis = self.joiner.target.name_of(row.first), self.axes.get(row.name, self.joiner.options.axis)
        return self.joiner.plan(name, inputs, axis, once=row.name in self.once, many=True)

    def link(self, row: Row) -> None:
        note(f"links are not joined, so {row.first.node.address} is left out")

    def group(self, row: Row) -> GroupSpec:
        groups = [side.node for side in row.present if isinstance(side.node, GroupNode)]
        attrs = self.joiner.common_attrs(
            [group.attrs() for group in groups], [group.address for group in groups]
        )
        return GroupSpec(self.joiner.target.name_of(row.first), attrs, groups[0])

    def items(self) -> list[PlannedItem]:
        require_paired(
            self.files, self.rows, "Leave it out with --exclude, or make the names agree with --rename."
        )
        return self.over(self.rows)


def _items(joiner: _Joiner, files: Sequence[Operand]) -> Sequence[PlannedItem]:
    """Joins groups name by name, and anything else into one tensor."""
    target = joiner.target
    groups = [file for file in files if file.matches[0].kind == "group"]
    several = next((file for file in groups if len(file.tensors()) > 1), None)
    names = {each.relative_name for file in groups for each in file.tensors()}
    keeps_structure = len(names) == 1 and target.sink.holds.names and not target.name
    if joiner.options.by_name or (len(groups) == len(files) and (several or keeps_structure)):
        return _ByName(joiner, files).items()
    if several:
        raise TensorError(
            f"{several.text} holds several tensors, and other inputs are single ones",
            f"Name one, such as {several.tensors()[0].node.address}, or a pattern.",
        )
    if joiner.options.once or joiner.options.axes_by_name:
        option = "--once" if joiner.options.once else "--axis PATTERN=N"
        raise TensorError(
            f"{option} is for whole files or groups, which are joined name by name",
            "Add --by-name, or leave it out.",
        )
    selected = [file.tensors() for file in files]
    if len(files) > 1 and all(len(each) > 1 for each in selected):
        note("all that the patterns match is joined into one tensor; --by-name gives one for each name")
    tensors = [each for file in selected for each in file]
    inputs = list(map(joiner.work.open, tensors))
    return [joiner.plan(target.name_for(tensors[0].name), inputs, joiner.options.axis)]


def concat(
    work: Workspace, texts: Sequence[str], output: str, options: ConcatOptions, writing: Writing
) -> list[str]:
    _note_dictionary_order(texts)
    path = split_address(output).file
    inputs = (address.file for text in texts for address in addresses_of(text))
    among_inputs = os.path.exists(path) and any(_is_same_file(path, file) for file in inputs)
    if options.append and os.path.exists(path) and not among_inputs:
        raise TensorError(
            f"--append joins the destination in, but {path} is not among the inputs",
            f"Name it first: concat {output} ... -o {output} --append",
        )
    # Being among the inputs is the better reason to refuse a file than that it exists.
    with destination(work, output, writing, texts, is_input=among_inputs) as target:
        files = [
            file for each in work.select_all(texts) for file in each.with_hard_links_followed().by_file()
        ]
        for file in () if work.reading.exclude else files:
            file.require_tensors()
        if not (files := [file for file in files if file.has_tensors]):
            raise TensorError("--exclude leaves nothing to join", "Check its patterns.")
        return target.write(_items(_Joiner(work, target, options), files), replace=options.append)
