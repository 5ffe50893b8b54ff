"""Making a computation's results ready to show."""

import math
from collections.abc import Iterator
from functools import partial

from tensorcli.core.dtypes import dtype_name
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.layout import Layout
from tensorcli.core.regions import Shape
from tensorcli.ops.delivery.planning import Computation, Plan, note_passed
from tensorcli.ops.execute.staging import readable, releasing_scratch
from tensorcli.ops.select.walk import Row, Walk
from tensorcli.ops.show.display import Display, NamedDisplays
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.conversion import Conversion


def _result(plan: Plan, row: Row) -> Variable:
    result, conversion = plan.result(row)
    with plan.naming(row):
        return conversion.apply(result)


def _display(plan: Plan, row: Row, bits: bool) -> Display:
    engine, result = plan.work.engine, _result(plan, row)
    type_name, address = dtype_name(result.stored.dtype), result.origin.address
    with concerning(address):
        display = Display(
            engine, result.label, readable(engine, result.stored if bits else result.values), type_name
        )
        if result.places is not None:
            display.places = Display(engine, result.label, readable(engine, result.places), "int64")
    display.layout, display.origin = Layout(quantization=result.encoding.quantization), address
    display.is_stored = bits or not result.encoding.applies
    display.name_axes(result)
    display.spell_dates(result)
    return display


def _in_turn(plan: Plan, rows: list[Row], bits: bool) -> Iterator[Display]:
    for row in rows:
        with releasing_scratch():
            yield _display(plan, row, bits)


class _Shown(Walk[tuple[Row, Shape]]):
    """Plans every result first, so that errors come before anything is computed."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.passed: dict[str, list[str]] = {}
        self.has_places = False

    def tensor(self, row: Row) -> tuple[Row, Shape] | None:
        if reason := self.plan.reason_to_pass(row):
            self.passed.setdefault(reason, []).append(row.first.name)
            return None
        result = _result(self.plan, row)
        self.has_places = result.places is not None
        return row, result.shape


def display_results(
    work: Workspace, computation: Computation, conversion: Conversion, *, bits: bool
) -> Display | NamedDisplays:
    """With `bits`, a quantized result shows its stored integers."""
    plan = Plan(work, computation, conversion, keeps_links=True)
    if plan.is_single:
        return _display(plan, plan.rows[0], bits)
    walk = _Shown(plan)
    found = walk.over(plan.rows)
    note_passed(walk.passed, "not shown")
    if not found:
        raise TensorError(
            f"{plan.leading.text} holds nothing to compute on", "Look at it with: tensorcli inspect"
        )
    rows = [row for row, _ in found]
    names = [row.first.name for row in rows]
    # A pattern of files can give one name many times.
    labels = names if len(set(names)) == len(names) else [row.first.node.address for row in rows]
    shapes = [shape for _, shape in found]
    are_lines = all(len(shape) <= 1 for shape in shapes) and not walk.has_places
    return NamedDisplays(
        computation.label,
        names,
        labels,
        max(map(math.prod, shapes)) if are_lines else None,
        partial(_in_turn, plan, rows, bits),
        work.engine.resources.scratch.parent,
    )
