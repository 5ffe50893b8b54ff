"""Making a computation's results ready to show."""

import math
from collections.abc import Iterator
from functools import partial

from tensorcli.core.dtypes import FLOAT64, dtype_name
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.regions import Shape
from tensorcli.kernels.convert import Dequantize
from tensorcli.ops.delivery import Computation
from tensorcli.ops.delivery.planning import Plan, note_passed
from tensorcli.ops.execute.passes import mapped
from tensorcli.ops.execute.staging import readable, releasing_scratch
from tensorcli.ops.select.walk import Row, Walk
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.show.axes import name_axes
from tensorcli.ops.show.display import Display, NamedDisplays
from tensorcli.ops.write.conversion import Conversion


def _display(plan: Plan, row: Row, bits: bool) -> Display:
    engine, (leading, result) = plan.work.engine, plan.result(row)
    content, type_name = result.content, dtype_name(result.content.dtype)
    if (affine := result.layout.quantization.affine) and not (bits or leading.description.stored):
        content = mapped(content, Dequantize(*affine), FLOAT64)
    with concerning(leading.address):
        display = Display(engine, result.title, readable(engine, content), type_name)
        if result.places is not None:
            display.places = Display(engine, result.title, readable(engine, result.places), "int64")
    display.layout, display.origin = result.layout, leading.address
    name_axes(display, leading, result.names, result.altered)
    return display


def _in_turn(plan: Plan, rows: list[Row], bits: bool) -> Iterator[Display]:
    for row in rows:
        with releasing_scratch():
            yield _display(plan, row, bits)


class _Shown(Walk[tuple[Row, Shape]]):
    """Finds every fault in the plan before anything is computed."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.passed: dict[str, list[str]] = {}
        self.has_places = False

    def tensor(self, row: Row) -> tuple[Row, Shape] | None:
        if reason := self.plan.reason_to_pass(row):
            self.passed.setdefault(reason, []).append(row.first.name)
            return None
        result = self.plan.result(row)[1]
        self.has_places = result.places is not None
        return row, result.content.shape

    def link(self, row: Row) -> None:
        note(f"links are not followed, so {row.first.node.address} is left out")


def display_results(
    work: Workspace, computation: Computation, conversion: Conversion, *, bits: bool
) -> Display | NamedDisplays:
    """With `bits`, a quantized result shows its stored integers."""
    plan = Plan(work, computation, conversion)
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
