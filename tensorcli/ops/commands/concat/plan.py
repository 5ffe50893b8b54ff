"""Planning `concat`: which tensors of the inputs are joined, along which axis, and in what order."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tensorcli.core.address import natural_key
from tensorcli.core.axes import Axis, named_among, unknown_axis
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, LinkSpec
from tensorcli.ops.commands.concat.joining import ConcatOptions, Joiner
from tensorcli.ops.select.addresses import addresses_of, split_address
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.walk import Row, Walk, names_matching, paired_by_name, require_paired
from tensorcli.ops.variables.align import true_names
from tensorcli.ops.variables.coordinates import Coordinate
from tensorcli.ops.variables.find_coordinates import coordinates_among, find_near, key_of, last_part
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.copying import Copier, note_default_region
from tensorcli.ops.write.datasets import completed
from tensorcli.ops.write.destination import PlannedItem, PlannedTensor, WriteSettings, destination
from tensorcli.ops.write.names import is_same_file

_KEEP_ORDER = "To join them as they are given, add --keep-order."


def _refuse_dictionary_order(texts: Sequence[str]) -> None:
    alike = len({re.sub(r"[0-9]+", "0", text) for text in texts}) == 1
    # A shell sorts by its locale, which may pass over punctuation, and so put 10 before 1.
    orders = sorted(texts), sorted(texts, key=lambda text: re.sub(r"[\W_]", "", text))
    if alike and list(texts) in orders and list(texts) != sorted(texts, key=natural_key):
        parts = zip(*(re.split(r"([0-9]+)", text) for text in texts), strict=True)
        pattern = "".join(part[0] if len(set(part)) == 1 else "*" for part in parts)
        raise TensorError(
            "the inputs are in dictionary order (1 10 2), as a shell gives them",
            f"Quote '{pattern}' for natural order. {_KEEP_ORDER}",
        )


def _line_along(part: Variable, axis: str) -> Coordinate | None:
    """An input's coordinate on the axis. A scalar of that name counts too, even if no tensor refers to it."""
    is_own = not part.dims and last_part(part.origin.node.name) == axis
    return part.line if is_own else part.coordinate(axis)


def _refuse_repeats(parts: Sequence[Variable], lines: Sequence[Coordinate], axis: str) -> None:
    """Refuse a label that is in two inputs.

    This is the overlap test for unordered labels, such as stations.
    """
    distinct = [np.unique(line.whole()) for line in lines]
    values, counts = np.unique(np.concatenate(distinct), return_counts=True, equal_nan=False)
    for value in values[counts > 1][:1]:
        paths = [
            part.origin.node.container.path for part, own in zip(parts, distinct, strict=True) if value in own
        ]
        raise TensorError(
            f"{axis} overlaps: both {paths[0]} and {paths[1]} have {lines[0].spelt([value])[0]}",
            f"Select parts that do not with --isel. {_KEEP_ORDER}",
        )


def _coordinate_order(parts: Sequence[Variable], axis: str) -> list[int] | None:
    """The order of inputs that makes the joined coordinate monotonic, or None if it gives no order."""
    lines = [line for part in parts if (line := _line_along(part, axis)) is not None and line.is_number]
    if len(lines) < len(parts) or not all(
        line.times.is_comparable_to(lines[0].times) for line in lines if line.times and lines[0].times
    ):
        return None
    lines = [line.in_units(lines[0].times) for line in lines]
    trends = {at: line.trend() for at, line in enumerate(lines) if len(line)}
    directions = {trend.direction for trend in trends.values() if trend.step or not trend.direction}
    if 0 in directions:
        _refuse_repeats(parts, lines, axis)
        return None
    if len(directions) > 1:
        raise TensorError(f"{axis} rises in some of the inputs and falls in others", _KEEP_ORDER)
    order = sorted(trends, key=lambda at: trends[at].least)
    for before, after in pairwise(order):
        if trends[after].least <= trends[before].greatest:
            end, start = lines[0].spelt([trends[before].greatest, trends[after].least])
            raise TensorError(
                f"{axis} overlaps: {parts[before].origin.node.container.path} goes up to {end}, "
                f"and {parts[after].origin.node.container.path} starts at {start}",
                f"Select parts that do not with --sel or --isel. {_KEEP_ORDER}",
            )
    return order[:: max(directions, default=1)] + [at for at in range(len(parts)) if at not in trends]


class _Concat(Walk[PlannedItem]):
    """Plans the joining of each row of tensors. The variables of data sets all join along one shared axis."""

    def __init__(self, joiner: Joiner, rows: Sequence[Row], texts: Sequence[str], *, by_name: bool) -> None:
        self.joiner, self.target, self.options, self.by_name = joiner, joiner.target, joiner.options, by_name
        self.rows, self.once, self.axes = rows, set[str](), dict[str, Axis]()
        tensors = [row for row in rows if isinstance(row.first.node, TensorNode)]
        self._coordinates = coordinates_among(row.first.node for row in tensors)
        self.axis, self.stack = self.options.axis, self.options.stack
        firsts = [self._open(row.first) for row in tensors if any(row.first.tensor.axis_names() or ())]
        self._name_axis([each for each in firsts if key_of(each.origin.node) not in self._coordinates])
        if isinstance(self.axis, str):
            if self.stack and any(self.axis in each.dims for each in firsts):
                raise TensorError(
                    f"--stack makes a new axis, and the inputs have {self.axis} already", "Leave it out."
                )
            # A scalar coordinate, such as `--sel` leaves, becomes the axis.
            self.stack = not any(self.axis in each.dims for each in firsts)
        self.is_data_set = isinstance(self.axis, str) or bool(
            self.stack and self._coordinates and not self.options.by_position
        )
        self.order = self._order(tensors, texts)

    def _open(self, side: Selected) -> Variable:
        described = self.target.work.reading.describe(side.number)
        cuts = tuple(cut._replace(is_of_a_part=cut.axis == self.axis) for cut in described.cuts)
        return self.target.work.open(side, described._replace(cuts=cuts))

    def _name_axis(self, data: Sequence[Variable]) -> None:
        """If there are coordinates, turn an axis's number into its name, so that they are joined too."""
        number, options = self.axis, self.options
        if isinstance(number, str) or self.stack or options.axes_by_name or not data:
            return
        if self.by_name and (options.by_position or not self._coordinates):
            return
        rank = max(len(each.dims) for each in data)
        names = {
            true_names(each)[number] for each in data if len(each.dims) == rank and -rank <= number < rank
        }
        if len(names) > 1:
            raise TensorError(
                f"axis {number} is not the same in all tensors: {', '.join(sorted(map(str, names)))}",
                "Give --axis a name, or join every tensor, coordinates too, with --by-position.",
            )
        if (name := next(iter(names), None)) and all(each.dims.count(name) <= 1 for each in data):
            self.axis = name

    def _order(self, rows: Sequence[Row], texts: Sequence[str]) -> list[int] | None:
        if self.options.keep_order:
            return None
        for row in rows if isinstance(self.axis, str) and not self.options.by_position else ():
            if _line_along(self._open(row.first), str(self.axis)) is not None:
                if (
                    order := _coordinate_order(list(map(self._open, row.present)), str(self.axis))
                ) is not None:
                    return order
                break
        _refuse_dictionary_order(texts)
        return None

    def _sides(self, row: Row) -> list[Selected]:
        sides = row.sides if self.order is None else [row.sides[at] for at in self.order]
        return [side for side in sides if side is not None]

    def _joined(self, row: Row, parts: list[Variable]) -> Variable:
        joiner, many, is_coordinate = (
            self.joiner,
            len(self.rows) > 1,
            key_of(row.first.node) in self._coordinates,
        )
        if row.name in self.once or (many and joiner.is_shared(parts)):
            hint = "--once is for tensors that are the same in all."
            return joiner.kept_once(parts, hint, is_coordinate=is_coordinate and self.is_data_set, many=many)
        if self.is_data_set and row.name not in self.axes:
            return joiner.along(parts, self.axis, stack=self.stack, is_coordinate=is_coordinate, many=many)
        return joiner.joined(parts, self.axes.get(row.name, self.axis), stack=self.options.stack, many=many)

    def tensor(self, row: Row) -> PlannedTensor:
        target, sides = self.target, self._sides(row)
        name = target.name_of(row.first) if self.by_name else target.name_for(row.first.name)
        for side in () if self.options.append or target.writing.options.overwrite else sides:
            if target.is_among(side.node, [name]):
                raise TensorError(
                    f"the destination {side.node.address} is among the inputs",
                    "Leave it out of them, or add --append to join it in.",
                )
        parts = list(map(self._open, sides))
        note_default_region(parts[0])
        joined, described = self._joined(row, parts), parts[0].origin.description
        if not joined.stored.size and any(cut.is_of_a_part for cut in described.cuts):
            # Each input on its own has the same fault, and says it with the coordinate's range.
            target.work.open(sides[0])
        planned = target.plan(name, joined, region_given=described.region is not None)
        spec = planned.spec._replace(verbatim=False)
        if not self.joiner.shares_labels(parts):
            spec = spec._replace(facts=spec.facts._replace(labels=()))
        return planned._replace(spec=spec)

    def link(self, row: Row) -> LinkSpec | None:
        return Copier(self.target, Operand("", row.first.number, [row.first.match])).link(row)

    def group(self, row: Row) -> GroupSpec:
        groups = [side.node for side in self._sides(row) if isinstance(side.node, GroupNode)]
        attrs = self.joiner.common_attrs(
            [group.portable_attrs() for group in groups], [group.address for group in groups]
        )
        return GroupSpec(self.target.name_of(row.first), attrs, groups[0], groups[0].dimensions())

    def items(self) -> list[PlannedItem]:
        is_named = isinstance(self.options.axis, str) or (self.by_name and self.is_data_set)
        is_by_name = is_named or self.target.work.reading.has_cuts
        return completed(
            self.target, self.over(self.rows), is_by_name=is_by_name, replaces=self.options.append
        )


def _name_by_name(joiner: Joiner, listed: Sequence[Operand], texts: Sequence[str]) -> list[PlannedItem]:
    # The placeholders of axes are listed only so that `--once` may name them.
    named, options = paired_by_name(*listed), joiner.options
    once = {name for pattern in options.once for name in names_matching(named, f"--once {pattern}", pattern)}
    axes = {
        name: axis
        for pattern, axis in options.axes_by_name
        for name in names_matching(named, f"--axis {pattern}={axis}", pattern)
    }
    files = [file.without_placeholders() for file in listed]
    rows = paired_by_name(*files)
    require_paired(files, rows, "Leave it out with --exclude, or make the names agree with --rename.")
    walk = _Concat(joiner, rows, texts, by_name=True)
    walk.once, walk.axes = once, axes
    return walk.items()


def _require_axis(file: Operand, axis: str) -> None:
    scalars = (find_near(each.node, axis) for each in file.tensors())
    if axis not in file.axes() and not any(node and node.shape == () for node in scalars):
        error = unknown_axis(axis, file.axes(), file.text)
        raise TensorError(error.cause, f"{error.hint} --stack makes a new one.")


def _items(joiner: Joiner, listed: Sequence[Operand], texts: Sequence[str]) -> Sequence[PlannedItem]:
    """Joins groups name by name, and anything else into one tensor."""
    target, files = joiner.target, [file.without_placeholders() for file in listed]
    for axis in () if joiner.options.stack else named_among([joiner.options.axis]):
        _require_axis(files[0], axis)
    groups = [file for file in files if file.matches[0].kind == "group"]
    several = next((file for file in groups if len(file.tensors()) > 1), None)
    names = {each.relative_name for file in groups for each in file.tensors()}
    keeps_structure = len(names) == 1 and target.sink.holds.names and not target.name
    if joiner.options.by_name or (len(groups) == len(files) and (several or keeps_structure)):
        return _name_by_name(joiner, listed, texts)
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
    sides = tuple(each for file in selected for each in file)
    return _Concat(joiner, [Row(sides[0].name, sides)], texts, by_name=False).items()


def concat(
    work: Workspace, texts: Sequence[str], output: str, options: ConcatOptions, writing: WriteSettings
) -> list[str]:
    path = split_address(output).file
    inputs = (address.file for text in texts for address in addresses_of(text))
    among_inputs = os.path.exists(path) and any(is_same_file(path, file) for file in inputs)
    if options.append and os.path.exists(path) and not among_inputs:
        raise TensorError(
            f"--append joins the destination in, but {path} is not among the inputs",
            f"Name it first: concat {output} ... -o {output} --append",
        )
    # If the output is also an input, say that, and not just that it exists.
    with destination(work, output, writing, texts, is_input=among_inputs) as target:
        operands = work.listing_placeholders().select_all(texts)
        stays = Match.is_alias if target.sink.holds.links else None
        files = [file for each in operands for file in each.with_links_followed(stays).by_file()]
        for file in () if work.reading.exclude else files:
            file.require_tensors()
        if not (files := [file for file in files if file.has_tensors]):
            raise TensorError("--exclude leaves nothing to join", "Check its patterns.")
        return target.write(_items(Joiner(target, options), files, texts), replace=options.append)
