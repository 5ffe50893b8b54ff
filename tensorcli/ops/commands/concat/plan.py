"""Which tensors of the inputs become one, and along which axis."""

import os
import re
from collections.abc import Sequence

from tensorcli.core.address import name_matcher, natural_key
from tensorcli.core.axes import Axis, axis_number, named_among, unknown_axis
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.nodes import GroupNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec
from tensorcli.ops.commands.concat.datasets import DataSetJoiner
from tensorcli.ops.commands.concat.joining import ConcatOptions, Joiner, is_same_file
from tensorcli.ops.datasets.structure import coordinates_among, find_near
from tensorcli.ops.select.addresses import addresses_of, split_address
from tensorcli.ops.select.matching import dotted_pattern
from tensorcli.ops.select.named_axes import axes_of, without_placeholders
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.walk import Row, Walk, paired_by_name, require_paired
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.datasets import completed
from tensorcli.ops.write.destination import Planned, PlannedItem, Writing, destination


def _note_dictionary_order(texts: Sequence[str]) -> None:
    alike = len({re.sub(r"[0-9]+", "0", text) for text in texts}) == 1
    if alike and list(texts) == sorted(texts) != sorted(texts, key=natural_key):
        parts = zip(*(re.split(r"([0-9]+)", text) for text in texts), strict=True)
        pattern = "".join(part[0] if len(set(part)) == 1 else "*" for part in parts)
        note(f"the inputs are in dictionary order (1 10 2); quote '{pattern}' for natural order")


def _joined(
    joiner: Joiner, name: str, sides: Sequence[Selected], axis: Axis, *, once: bool, many: bool
) -> Planned:
    inputs = list(map(joiner.work.open, sides))
    with concerning(inputs[0].address):
        number = 0 if once else axis_number(axis, inputs[0].axis_names)
    return joiner.plan(name, inputs, number, once=once, many=many)


def _require_axis(file: Operand, axis: str) -> None:
    """A scalar coordinate will do, such as `--sel` leaves: it becomes the axis."""
    scalars = (find_near(each.node, axis) for each in file.tensors())
    if axis not in axes_of([file]) and not any(node and node.shape == () for node in scalars):
        error = unknown_axis(axis, axes_of([file]), file.text)
        raise TensorError(error.cause, f"{error.hint} --stack makes a new one.")


def _offer_named_axis(file: Operand, axis: int) -> None:
    """A data set that is joined by position has the coordinates of its other axes joined too."""
    nodes = [each.tensor for each in file.tensors()]
    if len(set(axes_of([file]))) < 2 or not coordinates_among(nodes):
        return
    names = max((node.axis_names() or () for node in nodes), key=len)
    if -len(names) <= axis < len(names) and (name := names[axis]):
        note(f"every tensor is joined, coordinates too; --axis {name} joins only those that lie along {name}")


class _ByName(Walk[PlannedItem]):
    """Joins files or groups name by name."""

    def __init__(self, joiner: Joiner, files: Sequence[Operand]) -> None:
        self.joiner, self.files = joiner, files
        self.rows = paired_by_name(*files)
        self._data_set: DataSetJoiner | None = None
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
        name, once = self.joiner.target.name_of(row.first), row.name in self.once
        if self._data_set is not None and row.name not in self.axes:
            return self._data_set.planned(name, row.present, once=once)
        axis = self.axes.get(row.name, self.joiner.options.axis)
        return _joined(self.joiner, name, row.present, axis, once=once, many=True)

    def link(self, row: Row) -> None:
        note(f"links are not joined, so {row.first.node.address} is left out")

    def group(self, row: Row) -> GroupSpec:
        groups = [side.node for side in row.present if isinstance(side.node, GroupNode)]
        attrs = self.joiner.common_attrs(
            [group.portable_attrs() for group in groups], [group.address for group in groups]
        )
        return GroupSpec(self.joiner.target.name_of(row.first), attrs, groups[0], groups[0].dimensions())

    def items(self) -> list[PlannedItem]:
        # Placeholders were paired only so that `--once` may name them.
        files = [file._replace(matches=list(map(without_placeholders, file.matches))) for file in self.files]
        rows, joiner = paired_by_name(*files), self.joiner
        require_paired(files, rows, "Leave it out with --exclude, or make the names agree with --rename.")
        if isinstance(axis := joiner.options.axis, int):
            if not (self.once or self.axes or joiner.options.stack):
                _offer_named_axis(self.files[0], axis)
            return completed(joiner.target, self.over(rows), is_by_name=joiner.work.reading.has_cuts)
        tensors = (row for row in rows if isinstance(row.first.node, TensorNode))
        self._data_set = DataSetJoiner(
            joiner, axis, [(joiner.target.name_of(row.first), row.present) for row in tensors]
        )
        return self._data_set.completed(self.over(rows))


def _into_one(joiner: Joiner, tensors: Sequence[Selected]) -> Sequence[PlannedItem]:
    target, axis = joiner.target, joiner.options.axis
    name, is_by_name = target.name_for(tensors[0].name), joiner.work.reading.has_cuts
    if isinstance(axis, int) and (target.sink.is_data_set or is_by_name) and not joiner.options.stack:
        # The coordinates go with it, and must be joined in the same way.
        names = joiner.work.open(tensors[0]).axis_names
        axis = (names[axis] if -len(names) <= axis < len(names) else None) or axis
    if isinstance(axis, int):
        planned = _joined(joiner, name, tensors, axis, once=False, many=False)
        return completed(target, [planned], is_by_name=is_by_name)
    data_set = DataSetJoiner(joiner, axis, [(name, tensors)])
    return data_set.completed([data_set.planned(name, tensors, once=False)])


def _items(joiner: Joiner, files: Sequence[Operand]) -> Sequence[PlannedItem]:
    """Joins groups name by name, and anything else into one tensor."""
    target, listed = joiner.target, files
    files = [file._replace(matches=list(map(without_placeholders, file.matches))) for file in listed]
    for axis in () if joiner.options.stack else named_among([joiner.options.axis]):
        _require_axis(files[0], axis)
    groups = [file for file in files if file.matches[0].kind == "group"]
    several = next((file for file in groups if len(file.tensors()) > 1), None)
    names = {each.relative_name for file in groups for each in file.tensors()}
    keeps_structure = len(names) == 1 and target.sink.holds.names and not target.name
    if joiner.options.by_name or (len(groups) == len(files) and (several or keeps_structure)):
        return _ByName(joiner, listed).items()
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
    return _into_one(joiner, [each for file in selected for each in file])


def concat(
    work: Workspace, texts: Sequence[str], output: str, options: ConcatOptions, writing: Writing
) -> list[str]:
    _note_dictionary_order(texts)
    path = split_address(output).file
    inputs = (address.file for text in texts for address in addresses_of(text))
    among_inputs = os.path.exists(path) and any(is_same_file(path, file) for file in inputs)
    if options.append and os.path.exists(path) and not among_inputs:
        raise TensorError(
            f"--append joins the destination in, but {path} is not among the inputs",
            f"Name it first: concat {output} ... -o {output} --append",
        )
    # Being among the inputs is the better reason to refuse a file than that it exists.
    with destination(work, output, writing, texts, is_input=among_inputs) as target:
        operands = work.listing_placeholders().select_all(texts)
        files = [file for each in operands for file in each.with_hard_links_followed().by_file()]
        for file in () if work.reading.exclude else files:
            file.require_tensors()
        if not (files := [file for file in files if file.has_tensors]):
            raise TensorError("--exclude leaves nothing to join", "Check its patterns.")
        return target.write(_items(Joiner(work, target, options), files), replace=options.append)
