"""Writing a computation's results, under the names of its inputs."""

import os
from functools import partial

from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec
from tensorcli.ops.delivery import Computation
from tensorcli.ops.delivery.attributes import result_spec
from tensorcli.ops.delivery.planning import COORDINATES, NO_NUMBERS, Plan, note_passed
from tensorcli.ops.execute.passes import Content
from tensorcli.ops.select.walk import Row, Walk
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.attributes import with_axes
from tensorcli.ops.write.copying import Copier
from tensorcli.ops.write.datasets import completed
from tensorcli.ops.write.destination import Destination, Planned, PlannedItem, Writing, destination


def _content(plan: Plan, row: Row) -> Content:
    return plan.result(row)[1].content


class _Results(Walk[PlannedItem]):
    def __init__(self, plan: Plan, target: Destination) -> None:
        self.plan, self.target = plan, target
        self.copier = Copier(target, plan.leading)
        self._reasons: dict[str, str] = {}
        # The axes that some result has lost, those that one has in another order or length, and all others.
        self._reduced: set[str] = set()
        self._reordered: set[str] = set()
        self._intact: set[str | None] = set()

    def computed(self, row: Row, name: str) -> Planned:
        plan, sink = self.plan, self.target.sink
        leading, result = plan.result(row)
        spec = self.target.writing.spec(name, result.content, result.layout).made_from(leading.node)
        variable = leading.as_variable
        if any(result.names):
            spec = with_axes(spec, result.names, plan.open(row))
        is_among_variables = (variable is not None or plan.has_coordinates) and not plan.is_single
        if sink.is_data_set or (sink.holds.axes and (plan.is_by_name or is_among_variables)):
            spec = result_spec(spec, leading, result.meaning)
        self._reduced |= result.altered
        self._reordered |= result.altered.intersection(result.names)
        self._intact |= set(result.names) - result.altered
        content = result.content if plan.is_single else partial(_content, plan, row)
        return Planned(spec, content, leading.address, False, leading.description.stored, variable)

    def tensor(self, row: Row) -> Planned:
        name = self.target.name_of(row.first)
        if reason := self.plan.reason_to_pass(row):
            self._reasons[name] = reason
            return self.copier.unchanged(row.first, name)
        return self.computed(row, name)

    def link(self, row: Row) -> None:
        note(f"links are not followed, so {row.first.node.address} is left out")

    def group(self, row: Row) -> GroupSpec:
        return self.copier.group(row)

    @property
    def gone(self) -> frozenset[str]:
        """The axes whose coordinates hold for no result, or would mislabel one."""
        return frozenset(self._reordered | (self._reduced - self._intact))

    def many(self) -> list[PlannedItem]:
        items: list[PlannedItem] = []
        planned, gone = self.over(self.plan.rows), self.gone
        copied: dict[str, list[str]] = {}
        left_out: dict[str, list[str]] = {}
        for item in planned:
            if isinstance(item, Planned) and (reason := self._reasons.get(item.spec.name)):
                follows_axis = reason == COORDINATES or (reason == NO_NUMBERS and bool(self.plan.named_axes))
                is_lost = follows_axis and not gone.isdisjoint(item.spec.facts.axis_names or ())
                (left_out if is_lost else copied).setdefault(reason, []).append(item.spec.name)
                if is_lost:
                    continue
            items.append(item)
        note_passed(copied, f"copied from {self.plan.leading.text}")
        note_passed(left_out, f"left out if they lie along {' or '.join(sorted(gone))}")
        return items


def write_results(work: Workspace, computation: Computation, output: str, writing: Writing) -> list[str]:
    with destination(work, output, writing, computation.addresses) as target:
        plan = Plan(work, computation, writing.conversion)
        if computation.across and os.path.realpath(target.path) in map(
            os.path.realpath, plan.files_by_pattern
        ):
            note(f"the pattern takes in the old {target.path} as an input too; --exclude leaves it out")
        results, first = _Results(plan, target), plan.rows[0]
        items = [results.computed(first, target.name_for(first.name))] if plan.is_single else results.many()
        return target.write(completed(target, items, is_by_name=plan.is_by_name, gone=results.gone))
