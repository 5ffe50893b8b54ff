"""Joining data sets along a named axis. What lacks the axis is kept once, and times get one origin."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from tensorcli.core.axes import AxisNames, axis_number
from tensorcli.core.border import padded
from tensorcli.core.dtypes import FLOAT64, INT64, is_float, is_integer
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import PACKING_ATTRS
from tensorcli.core.nodes import Attrs, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped
from tensorcli.kernels.convert import Rebase
from tensorcli.ops.commands.concat.joining import Joiner
from tensorcli.ops.datasets.coordinates import Coordinate
from tensorcli.ops.datasets.structure import (
    BOUNDS_ATTRS,
    Key,
    coordinates_among,
    find_near,
    is_axis_coordinate,
    key_of,
    last_part,
    names_near,
    references,
)
from tensorcli.ops.datasets.times import TimeUnits
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.named_axes import as_cut_for, wanted_companions
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.select.reading import Description
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.datasets import DataSet, companion_name
from tensorcli.ops.write.destination import Planned, PlannedItem
from tensorcli.ops.write.outgoing import Outgoing, outgoing_region

# The tensors that become one, under the name of that.
Part = tuple[str, Sequence[Selected]]


def _rebased(tensors: Sequence[Tensor], units: Sequence[TimeUnits]) -> list[Tensor]:
    """In the first one's units: as integers if all are whole numbers of those, and else as float64."""
    known = {each: each.conversion_to(units[0]) for each in set(units) - {units[0]}}
    conversions = [known.get(each, (Fraction(1), Fraction(0))) for each in units]
    is_whole = all(part.denominator == 1 and abs(part) < 1 << 62 for pair in conversions for part in pair)
    dtype = INT64 if is_whole and all(is_integer(tensor.dtype) for tensor in tensors) else FLOAT64
    return [
        Mapped(Rebase(tensor.dtype, dtype, *conversion), [tensor], dtype)
        for tensor, conversion in zip(tensors, conversions, strict=True)
    ]


def _with_one_text_length(parts: list[Outgoing], axis: str) -> list[Outgoing]:
    """netCDF stores text as rows of characters, which are as long as each file's longest."""
    if not all(each.tensor.dtype == np.dtype("S1") and each.tensor.ndim for each in parts):
        return parts
    widest = max(parts, key=lambda each: each.tensor.shape[-1])
    if widest.names[-1] == axis or len({each.tensor.ndim for each in parts}) > 1:
        return parts
    lacks = (widest.tensor.shape[-1] - each.tensor.shape[-1] for each in parts)
    return [
        each._replace(
            tensor=padded(each.tensor, [*[(0, 0)] * (each.tensor.ndim - 1), (0, lack)], np.zeros((), "S1")),
            names=(*each.names[:-1], widest.names[-1]),
        )
        for each, lack in zip(parts, lacks, strict=True)
    ]


def _spelt(names: AxisNames) -> str:
    return f"({', '.join(name or '?' for name in names)})"


class DataSetJoiner(Joiner):
    """With `--stack` the axis is a new one. So it is if the inputs have a scalar coordinate of that name."""

    meaningful_attrs = (*Joiner.meaningful_attrs, "calendar", "missing_value")

    def __init__(self, joiner: Joiner, axis: str, parts: Sequence[Part]) -> None:
        super().__init__(joiner.work, joiner.target, joiner.options)
        self.axis, self.new_axis = axis, axis
        self._is_one_of_many = len(parts) > 1
        # The coordinates that the addresses do not select themselves.
        self._brought: set[Key] = set()
        self._further = self._coordinates_of(parts)
        parts = [*parts, *self._further]
        self._nodes = {key_of(side.node): side.tensor for _, sides in parts for side in sides}
        # File by file, so that each is opened once for all that its nodes keep, and not for each tensor.
        for key in sorted(self._nodes):
            self._nodes[key].axis_names()
            self._nodes[key].portable_attrs()
        firsts = [sides[0].tensor for _, sides in parts]
        self._coordinates = coordinates_among(firsts)
        # Bounds have no units of their own, but those of the coordinate that they bound.
        self._bounded = {
            word: last_part(node.name) for node in firsts for word in references(node, BOUNDS_ATTRS)
        }
        has_axis = any(axis in self._open(sides[0]).axis_names for _, sides in parts)
        if self.options.stack and has_axis:
            raise TensorError(
                f"--stack makes a new axis, and the inputs have {axis} already", "Leave it out."
            )
        self.options = self.options._replace(stack=not has_axis)
        # Of each input of the tensor that is being planned, if its times are to be converted.
        self._units: list[TimeUnits] = []

    def _open(self, selected: Selected, *, decode: bool = False) -> Input:
        described = self.work.reading.describe(selected.number)
        if selected.match.kind == "tensor" and key_of(selected.node) in self._brought:
            # Its index has cut it already.
            described = Description(decode=described.decode)
        cuts = tuple(cut._replace(is_of_a_part=cut.axis == self.axis) for cut in described.cuts)
        return self.work.open(selected, described._replace(cuts=cuts, decode=decode or described.decode))

    def _coordinates_of(self, parts: Sequence[Part]) -> list[Part]:
        met = {key_of(sides[0].node) for _, sides in parts}
        found: list[Part] = []
        for name, sides in parts:
            first = self._open(sides[0])
            for node in wanted_companions(first, self.work.reading.exclude):
                if key_of(node) not in met:
                    met.add(key_of(node))
                    cut = [
                        as_cut_for(self._open(side), self._counterpart(node, side, first)) for side in sides
                    ]
                    self._brought.update(key_of(each.node) for each in cut)
                    found.append((companion_name(node, first.node, name), cut))
        return found

    def _counterpart(self, node: TensorNode, side: Selected, first: Input) -> TensorNode:
        found = find_near(side.node, last_part(node.name)) or find_near(side.node, f"/{node.name}")
        if found is None:
            raise TensorError(
                f"{side.node.address} has no coordinate {last_part(node.name)}, which {first.address} has",
                "Leave it out with --exclude.",
            )
        return found

    def _time_units(self, source: Input) -> TimeUnits | None:
        keys, bounded = frozenset({"units", "calendar"}), self._bounded.get(last_part(source.node.name))
        near = ((source.node.container.path, name) for name in names_near(source.node.name, bounded or ""))
        parent = next(filter(None, map(self._nodes.get, near)), None) if bounded else None
        return TimeUnits.of({**(parent.some_attrs(keys) if parent else {}), **source.node.some_attrs(keys)})

    def _units_to_convert(self, inputs: Sequence[Input]) -> list[TimeUnits]:
        """Empty unless they are times, and are not all counted in one way."""
        dtypes = {source.buffer.dtype for source in inputs}
        if self._time_units(inputs[0]) is None or not all(
            is_integer(each) or is_float(each) for each in dtypes
        ):
            return []
        units = list(filter(None, map(self._time_units, inputs)))
        if len(units) < len(inputs):
            return []
        for each, source in zip(units, inputs, strict=True):
            if each.calendar != units[0].calendar:
                raise TensorError(
                    f"the calendar is {each.calendar} in {source.address}, "
                    f"but {units[0].calendar} in {inputs[0].address}",
                    "The dates of one calendar are not those of another; convert the files first.",
                )
        return units if len(set(units)) > 1 or len(dtypes) > 1 else []

    def attrs_of(self, inputs: Sequence[Input]) -> list[Attrs]:
        attrs = super().attrs_of(inputs)
        if TimeUnits.of(attrs[0]) is None and not self._units:
            return attrs
        # One calendar has several names, and may go without saying.
        settled = ("units", "calendar") if self._units else ("calendar",)
        first = {key: attrs[0][key] for key in settled if key in attrs[0]}
        gone = {*settled, *(PACKING_ATTRS | {"actual_range"} if self._units else ())}
        return [{key: each[key] for key in each if key not in gone} | first for each in attrs]

    def parts(self, inputs: Sequence[Input], many: bool) -> list[Outgoing]:
        if key_of(inputs[0].node) in self._coordinates or self._units:
            parts = [outgoing_region(source, Conversion()) for source in inputs]
            parts = self.with_one_width(parts)
        else:
            parts = super().parts(inputs, many)
        if self._units:
            with concerning(inputs[0].address):
                tensors = _rebased([part.tensor for part in parts], self._units)
            parts = [part._replace(tensor=tensor) for part, tensor in zip(parts, tensors, strict=True)]
        parts = _with_one_text_length(parts, self.axis)
        for part, source in zip(parts, inputs, strict=True):
            if part.names != parts[0].names:
                raise TensorError(
                    f"{source.address} has the axes {_spelt(part.names)}, "
                    f"but {inputs[0].address} has {_spelt(parts[0].names)}",
                    "Make them agree with copy --transpose, or give --axis a number.",
                )
        return parts

    def once_hint(self) -> str:
        return f"What does not lie along {self.axis} must be the same in all inputs; --exclude leaves it out."

    def _is_stacked(self, inputs: Sequence[Input]) -> bool:
        first, last = inputs[0], last_part(inputs[0].node.name)
        if key_of(first.node) not in self._coordinates or self.axis in (last, self._bounded.get(last)):
            return True
        return not first.axis_names and self.first_unequal(inputs) is not None

    def _note_disorder(self, inputs: Sequence[Input]) -> None:
        """At the first seam where the coordinate does not go on in its direction."""
        ends = []
        for at, source in enumerate(inputs):
            span = source.stored_picks().get(self.axis)
            if isinstance(span, range) and span and (line := Coordinate(source.node, span)).is_number:
                factor, offset = self._units[at].conversion_to(self._units[0]) if self._units else (1, 0)
                values = [line[0].item(), line[len(line) - 1].item()]
                ends.append((source, line, [value * factor + offset for value in values]))
        falls = bool(ends) and ends[0][1].times is None and ends[0][2][0] > ends[0][2][1]
        for (before, earlier, (_, end)), (after, later, (start, _)) in pairwise(ends):
            if start >= end if falls else start <= end:
                note(
                    f"{self.axis} overlaps or runs backwards: {before.node.container.path} ends at "
                    f"{earlier.labels([len(earlier) - 1])[0]}, and {after.node.container.path} starts at "
                    f"{later.labels([0])[0]}"
                )
                return

    def planned(self, name: str, sides: Sequence[Selected], *, once: bool) -> Planned:
        inputs = list(map(self._open, sides))
        if self.options.stack:
            once = once or not self._is_stacked(inputs)
        else:
            once = once or not any(self.axis in source.axis_names for source in inputs)
        self._units = [] if once else self._units_to_convert(inputs)
        if self._units:
            inputs = [self._open(side, decode=True) for side in sides]
        with concerning(inputs[0].address):
            axis = 0 if once or self.options.stack else axis_number(self.axis, inputs[0].axis_names)
        planned = self.plan(name, inputs, axis, once=once, many=self._is_one_of_many)
        if not once and not self.options.stack:
            is_cut = any(cut.axis == self.axis for cut in inputs[0].description.cuts)
            if is_cut and not (planned.spec.shape or ())[axis]:
                # Each input on its own has the same fault, and says it with the coordinate's range.
                self.work.open(sides[0])
            if is_axis_coordinate(inputs[0].node):
                self._note_disorder(inputs)
        return planned

    def completed(self, items: Sequence[PlannedItem]) -> list[PlannedItem]:
        """With their coordinates. Those must agree even if the destination has no room for them."""
        further = [self.planned(name, sides, once=False) for name, sides in self._further]
        if not self.target.sink.holds.names:
            return list(items)
        data_set = DataSet(self.target, [*items, *further])
        if self.target.sink.holds.axes:
            data_set.bring_file_attrs()
        return data_set.tidied()
