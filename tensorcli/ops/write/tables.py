"""Variables and their coordinates as one table: a column for each coordinate, then the values."""

from collections.abc import Sequence

import numpy as np

from tensorcli.core.axes import AxisNames
from tensorcli.core.dtypes import dtype_name, is_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import Facts
from tensorcli.core.nodes import COLUMN, ROW, TableFacts
from tensorcli.core.notes import note
from tensorcli.core.regions import Shape
from tensorcli.core.sink import TensorSpec
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import broadcast, reshaped, sliced
from tensorcli.formats.text.table_lines import Columns, TableLines, header_line
from tensorcli.ops.execute.staging import in_c_order, readable
from tensorcli.ops.variables.find_coordinates import coordinates_among, key_of, last_part, references
from tensorcli.ops.variables.iso_times import time_speller, times_of
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.write.destination import Destination, PlannedItem, PlannedTensor


def _is_spelt_out(variable: Variable) -> bool:
    """Whether it is text that is stored as rows of characters, as in netCDF."""
    return variable.stored.dtype == "S1" and variable.origin.buffer.ndim > 1 and bool(variable.dims)


def _dims(variable: Variable) -> AxisNames:
    return variable.dims[:-1] if _is_spelt_out(variable) else variable.dims


class _Layout:
    """Which axes of the variables run down the rows, and whether the last runs across the columns."""

    def __init__(self, target: Destination, first: Variable, is_alone: bool) -> None:
        self._engine, self.facts = target.work.engine, first.origin.node.table
        self.is_wide = (
            is_alone and len(_dims(first)) == 2 and (COLUMN in first.dims or self.facts is not None)
        )
        self.dims: AxisNames = _dims(first)[: 1 if self.is_wide else None]
        self.shape: Shape = first.shape[: len(self.dims)]

    def _down(self, values: Tensor) -> Tensor:
        """With a row for each line. It has the axes of the rows, some of length 1, and maybe one more."""
        across = values.shape[len(self.shape) :]
        return reshaped(broadcast(values, (*self.shape, *across)), (int(np.prod(self.shape)), *across))

    def columns(self, names: Sequence[str], variable: Variable) -> Columns:
        dtype, own = variable.values.dtype, _dims(variable)
        if not (is_number(dtype) or dtype.kind in "SUTOM"):
            raise TensorError(
                f"{variable.label} holds {dtype_name(dtype)}, which is neither numbers nor text",
                "Leave it out with --exclude.",
            )
        if own[: len(self.dims)] != self.dims:
            axes = [own.index(dim) if dim and dim in own else None for dim in self.dims]
            variable = variable.arranged([*axes, *range(len(own), len(variable.dims))])
        with concerning(variable.label):
            values = in_c_order(self._engine, readable(self._engine, variable.values))
            facts = self.facts if self.facts and not variable.is_computed else TableFacts()
            return Columns(names, self._down(values), time_speller(variable, values), facts)

    def _label(self, name: str, coordinate: Variable) -> Columns:
        # As pandas writes an index that has no name.
        is_index = name == ROW and self.facts is not None and ROW not in self.facts.header
        return self.columns(["" if is_index else name], coordinate)

    def labels(self, coordinates: dict[str, Variable]) -> list[Columns]:
        """The label columns, those of the axes first.

        Among several axes, one with no coordinate is numbered.
        """
        found = []
        for at, (dim, length) in enumerate(zip(self.dims, self.shape, strict=True)):
            if dim and dim in coordinates:
                found.append(self._label(dim, coordinates[dim]))
            elif len(self.dims) > 1:
                spans = tuple(range(length) if each == at else None for each in range(len(self.dims)))
                counts = sliced(InMemory(np.arange(length)), spans)
                found.append(Columns([dim or f"dim_{at}"], self._down(counts)))
        return found + [
            self._label(name, each) for name, each in coordinates.items() if name not in self.dims
        ]


def _coordinates(variables: Sequence[Variable], gone: frozenset[str]) -> dict[str, Variable]:
    """The coordinates that give each value one label. Bounds and grid mappings do not."""
    found: dict[str, Variable] = {}
    for variable in variables:
        mappings = references(variable.origin.node, ["grid_mapping"])
        for name, each in variable.coordinates_off(gone).items():
            if {*_dims(each)} <= {*_dims(variable)} and name not in mappings:
                found.setdefault(name, each)
    return found


def _require_shared_axes(target: Destination, variables: Sequence[Variable]) -> None:
    first, *others = variables
    forms = [dict(zip(_dims(each), each.shape, strict=False)) for each in variables]
    for other, form in zip(others, forms[1:], strict=True):
        if form != forms[0] or None in form or len(form) < max(len(_dims(first)), len(_dims(other))):
            raise TensorError(
                f"{target.path} is one table, and {other.label} has other axes than {first.label}",
                "Name one of them, or leave some out with --exclude.",
            )


def _one_name(planned: PlannedTensor, coordinates: dict[str, Variable], facts: TableFacts | None) -> str:
    """What the column of a variable is called. That of a table with no header has no name."""
    if facts is None:
        return last_part(planned.spec.name)
    if (column := coordinates.get(COLUMN)) is not None and not column.dims:
        return coordinates.pop(COLUMN).line.labels([0])[0]
    return facts.heading or (planned.spec.name if facts.header or COLUMN in coordinates else "")


def _names_across(variable: Variable, coordinates: dict[str, Variable]) -> list[str]:
    across = variable.dims[1]
    line = coordinates[across].line if across and across in coordinates else None
    for name in [name for name, each in coordinates.items() if across in each.dims]:
        if name != across:
            note(f"a table has one header, so the labels {name} are left out")
        del coordinates[name]
    return [""] * variable.shape[1] if line is None else line.labels(range(len(line)))


def _order(names: list[str], labels: int, facts: TableFacts | None) -> list[int]:
    """The order of the columns. A table's labels keep their places, unless its columns were reordered."""
    places = {name: at for at, name in enumerate(facts.header if facts else ())}
    places |= dict(facts.label_places if facts else ())
    old = [places.get(name or ROW, places.get(name, -1)) for name in names[:labels]]
    if facts and not facts.header:
        old += [at for at in range(len(names)) if at not in old][: len(names) - labels]
    else:
        old += [places.get(name, -1) for name in names[labels:]]
    if -1 in old or old[labels:] != sorted(old[labels:]):
        return list(range(len(names)))
    return sorted(range(len(names)), key=old.__getitem__)


def as_table(target: Destination, items: Sequence[PlannedItem], gone: frozenset[str]) -> list[PlannedItem]:
    """Combine the items into one table, or return them unchanged if they have no labels."""
    tensors = [item for item in items if isinstance(item, PlannedTensor)]
    pairs = [(each, each.variable) for each in tensors if each.variable is not None]
    # A scalar coordinate has no axis that makes it a variable, and comes with those that name it.
    loose = [each.spec.origin for each in tensors if each.variable is None]
    describing = coordinates_among([*(variable.origin.node for _, variable in pairs), *filter(None, loose)])
    if not pairs or not all(node and key_of(node) in describing for node in loose):
        return list(items)
    data = [pair for pair in pairs if key_of(pair[1].origin.node) not in describing]
    (planned, first), variables = data[0], [variable for _, variable in data]
    if target.writing.options.bare:
        return [each for each, _ in data]
    _require_shared_axes(target, variables)
    layout, coordinates = _Layout(target, first, len(data) == 1), _coordinates(variables, gone)
    has_heading = (layout.facts and layout.facts.heading) or (first.stored.ndim < 2 and times_of(first))
    if len(data) == 1 and not (coordinates or has_heading):
        return [planned]
    if layout.is_wide:
        values = [layout.columns(_names_across(first, coordinates), first)]
    else:
        values = [layout.columns([_one_name(each, coordinates, layout.facts)], own) for each, own in data]
    labels = layout.labels(coordinates)
    names = [name for part in (*labels, *values) for name in part.names]
    separator, order = target.sink.cell_separator or "", _order(names, len(labels), layout.facts)
    # A last row of empty cells would be read as no row, so without labels a missing value is written out.
    lines = TableLines([*labels, *values], order, separator, "" if labels else "NA")
    header = header_line([names[at] for at in order], separator) if any(names[len(labels) :]) else ""
    spec = TensorSpec(planned.spec.name, Facts(lines.shape, lines.dtype), table_header=header)
    return [PlannedTensor(spec, lines, planned.source)]
