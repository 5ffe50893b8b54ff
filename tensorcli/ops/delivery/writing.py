"""Writing a computation's results, under the names of its inputs."""

from functools import partial

from tensorcli.core.errors import TensorError
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, LinkSpec
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped
from tensorcli.ops.delivery.planning import COORDINATES, NO_NUMBERS, Computation, Plan, note_passed
from tensorcli.ops.select.walk import Row, Walk
from tensorcli.ops.variables.find_coordinates import last_part
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.copying import Copier, passed_on
from tensorcli.ops.write.datasets import completed
from tensorcli.ops.write.destination import (
    Destination,
    PlannedItem,
    PlannedTensor,
    WriteSettings,
    destination,
)
from tensorcli.storage.file_array import FileArray

_WORTH_A_NOTE = {"units", "standard_name", "flag_values", "flag_masks", "flag_meanings"}


def _holds_no_values(content: object) -> bool:
    """Whether it is computed element by element, straight from files."""
    return isinstance(content, Mapped) and all(isinstance(each, FileArray) for each in content.bases)


class _Results(Walk[PlannedItem]):
    def __init__(self, plan: Plan, target: Destination) -> None:
        self.plan, self.target = plan, target
        self.copier = Copier(target, plan.leading)
        self._reasons: dict[str, str] = {}
        # The axes that some result has lost; those that some result has reordered or resized; and the rest.
        self._reduced: set[str] = set()
        self._reordered: set[str] = set()
        self._intact: set[str | None] = set()
        # For each axis of the tensors that the user left out, the name of one tensor that has it.
        self._spared: dict[str | None, str] = {}
        # The results' coordinates, by their group and name. They may come from any of the inputs.
        self._coordinates: dict[tuple[str, str], Variable] = {}

    def _result(self, row: Row) -> Variable:
        result, conversion = self.plan.result(row)
        with self.plan.naming(row):
            return self.target.prepared(result, conversion)

    def _stored(self, row: Row) -> Tensor:
        return self.target.marked(self._result(row)).stored

    def computed(self, row: Row, name: str) -> PlannedTensor:
        plan, sink, result = self.plan, self.target.sink, self._result(row)
        is_among_variables = (any(result.origin.stored_names) or plan.has_coordinates) and not plan.is_single
        is_variable = sink.is_data_set or (sink.holds.axes and (plan.is_by_name or is_among_variables))
        if is_variable and (lost := result.origin.attrs.keys() & _WORTH_A_NOTE - result.attrs.keys()):
            note(f"these attributes do not hold for the result, and are left out: {', '.join(sorted(lost))}")
        # A table spells times as dates, for which it needs their units.
        keeps_attrs = is_variable or (sink.cell_separator and result.origin.times)
        planned = self.target.plan(
            name, result if keeps_attrs else result.replace(attrs={}), like_origin=is_variable
        )
        self._reduced |= result.along
        self._reordered |= result.along.intersection(result.dims)
        self._intact |= set(result.dims) - result.along
        if len(plan.operands) > 1 and not plan.is_single:
            for each in (each for each in result.coordinates.values() if each.dims):
                self._coordinates.setdefault(
                    (name.rpartition("/")[0], last_part(each.origin.node.name)), each
                )
        if plan.is_single or _holds_no_values(planned.content):
            return planned
        # It is planned again when its turn comes, so that only one result's values are held at a time.
        return planned._replace(content=partial(self._stored, row))

    def tensor(self, row: Row) -> PlannedTensor:
        name = self.target.name_of(row.first)
        if reason := self.plan.reason_to_pass(row):
            self._reasons[name] = reason
            planned = self.copier.unchanged(row.first, name)
            if reason != COORDINATES and self.plan.is_spared(row):
                self._spared |= dict.fromkeys(planned.spec.facts.axis_names or (), name)
            return planned
        return self.computed(row, name)

    def link(self, row: Row) -> LinkSpec | None:
        return self.copier.link(row)

    def group(self, row: Row) -> GroupSpec:
        return self.copier.group(row)

    @property
    def gone(self) -> frozenset[str]:
        """The axes whose coordinates are not written, since they fit no result or would mislabel one."""
        return frozenset(self._reordered | (self._reduced - self._intact - self._spared.keys()))

    def _is_idle(self, coordinate: PlannedTensor) -> bool:
        """Whether this coordinate is unused: a later input's, on an axis that no result has."""
        variable = coordinate.variable
        is_later = variable is not None and variable.origin.selected.number != self.plan.leading.number
        return is_later and not self._intact.issuperset(coordinate.spec.facts.axis_names or ())

    def many(self) -> list[PlannedItem]:
        items: list[PlannedItem] = []
        planned, gone = self.over(self.plan.rows), self.gone
        for axis in sorted(gone.intersection(self._spared)):
            raise TensorError(
                f"the result changes the axis {axis}, which {self._spared[axis]} has too and must keep",
                "Drop the axis from the result, or leave the other tensors out with --exclude.",
            )
        copied: dict[str, list[str]] = {}
        left_out: dict[str, list[str]] = {}
        for item in planned:
            if isinstance(item, PlannedTensor) and (reason := self._reasons.get(name := item.spec.name)):
                follows_axis = reason == COORDINATES or (reason == NO_NUMBERS and bool(self.plan.named_axes))
                is_lost = follows_axis and not gone.isdisjoint(item.spec.facts.axis_names or ())
                (left_out if is_lost else copied).setdefault(reason, []).append(name)
                if is_lost or (reason == COORDINATES and self._is_idle(item)):
                    continue
                if reason == COORDINATES and (own := self._coordinates.get(name.rpartition("/")[::2])):
                    item = passed_on(self.target, own, name)
            items.append(item)
        note_passed(copied, f"copied from {self.plan.leading.text}")
        note_passed(left_out, f"left out if they lie along {' or '.join(sorted(gone))}")
        return items


def _refuse_old_output(plan: Plan, target: Destination, names: set[str]) -> None:
    """Refuse an output that is among the inputs, as happens when a pattern matches the last run's output."""
    for each in (each for operand in plan.operands for each in operand.tensors()):
        is_meant = target.writing.options.overwrite and not each.match.has_file_pattern
        if not is_meant and target.is_among(each.node, names):
            raise TensorError(
                f"the destination {each.node.address} is among the inputs",
                "Leave it out of them with --exclude or, to reduce it too, name it and add --overwrite.",
            )


def write_results(
    work: Workspace, computation: Computation, output: str, writing: WriteSettings
) -> list[str]:
    with destination(work, output, writing, [*computation.addresses, *computation.further]) as target:
        plan = Plan(work, computation, writing.conversion, target.sink.holds.links)
        results, first = _Results(plan, target), plan.rows[0]
        items = [results.computed(first, target.name_for(first.name))] if plan.is_single else results.many()
        if computation.across:
            _refuse_old_output(
                plan, target, {item.spec.name for item in items if isinstance(item, PlannedTensor)}
            )
        variables = (item.variable for item in items if isinstance(item, PlannedTensor) and item.variable)
        is_by_name = plan.is_by_name or any(each.has_new_labels for each in variables)
        return target.write(completed(target, items, is_by_name=is_by_name, gone=results.gone))
