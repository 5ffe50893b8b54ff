"""Writing a computation's results, under the names of its inputs."""

import os
from functools import partial

from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec
from tensorcli.ops.delivery import Computation
from tensorcli.ops.delivery.planning import Plan, note_passed
from tensorcli.ops.execute.passes import Content
from tensorcli.ops.select.walk import Row, Walk
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.copying import Copier
from tensorcli.ops.write.destination import Destination, Planned, PlannedItem, Writing, destination


def _content(plan: Plan, row: Row) -> Content:
    return plan.result(row)[1].content


def _planned(plan: Plan, target: Destination, row: Row, name: str) -> Planned:
    leading, result = plan.result(row)
    spec = target.writing.spec(name, result.content, result.layout).made_from(leading.node)
    content = result.content if plan.is_single else partial(_content, plan, row)
    return Planned(spec, content, leading.address, encoding_given=leading.description.stored)


class _ManyResults(Walk[PlannedItem]):
    def __init__(self, plan: Plan, target: Destination) -> None:
        self.plan, self.target = plan, target
        self.copier = Copier(target, plan.leading)
        self.passed: dict[str, list[str]] = {}

    def tensor(self, row: Row) -> Planned:
        name = self.target.name_of(row.first)
        if reason := self.plan.reason_to_pass(row):
            self.passed.setdefault(reason, []).append(row.first.name)
            return self.copier.unchanged(row.first, name)
        return _planned(self.plan, self.target, row, name)

    def link(self, row: Row) -> None:
        note(f"links are not followed, so {row.first.node.address} is left out")

    def group(self, row: Row) -> GroupSpec:
        return self.copier.group(row)


def write_results(work: Workspace, computation: Computation, output: str, writing: Writing) -> list[str]:
    with destination(work, output, writing, computation.addresses) as target:
        plan = Plan(work, computation, writing.conversion)
        if computation.across and os.path.realpath(target.path) in map(
            os.path.realpath, plan.files_by_pattern
        ):
            note(f"the pattern takes in the old {target.path} as an input too; --exclude leaves it out")
        if plan.is_single:
            return target.write([_planned(plan, target, plan.rows[0], target.name_for(plan.rows[0].name))])
        walk = _ManyResults(plan, target)
        items = walk.over(plan.rows)
        note_passed(walk.passed, f"copied from {plan.leading.text}")
        return target.write(items)
