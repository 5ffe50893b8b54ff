"""Completing a data set for writing: adding its coordinates, and dropping broken references."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcli.core.address import join_name
from tensorcli.core.axes import NOT_A_COORDINATE, as_text
from tensorcli.core.nodes import Attrs, GroupNode, Node, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.regions import whole
from tensorcli.core.sink import GroupSpec, TensorSpec
from tensorcli.core.tensor import InMemory
from tensorcli.ops.select.operands import alone
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.variables.find_coordinates import (
    REFERRING_ATTRS,
    find_near,
    is_axis_coordinate,
    key_of,
    last_part,
    names_near,
)
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.write.copying import passed_on
from tensorcli.ops.write.destination import Destination, PlannedItem, PlannedTensor

_UNITS = ("units", "calendar")
_BARE_MEASURE = re.compile(r"\S+:(?: (?=\S+:(?: |$))|$)")


def _group_of(name: str) -> str:
    return name.rpartition("/")[0]


def companion_name(companion: TensorNode, owner: TensorNode, owners_name: str) -> str:
    """A coordinate's name in the output.

    It stays if its variable stays, and otherwise moves along with it.
    """
    if _group_of(owner.name) == _group_of(owners_name):
        return companion.name
    return join_name(_group_of(owners_name), last_part(companion.name))


def _as_characters(labels: Variable) -> Variable:
    """Text as rows of characters. CDO cannot open a file whose axis coordinate has netCDF's string type."""
    encoded = np.char.encode(labels.stored.read(whole(labels.shape)), "utf-8")
    # Bytes of width 1 would be taken for one row of characters.
    encoded = encoded.astype(f"S{max(2, encoded.itemsize)}")
    return labels.holding(InMemory(encoded)).replace(attrs={**labels.attrs, "_Encoding": "utf-8"})


class _DataSet:
    """The items that are about to be written, of which some tensors have a `variable`."""

    def __init__(self, target: Destination, items: Sequence[PlannedItem]) -> None:
        self.target, self.items = target, list(items)
        # The new last parts of names, for the references to them; and the new names of axes.
        self._renamed: dict[str, str] = {}
        self._renamed_axes: dict[str, str] = {}
        for planned, source in self._variables():
            self._follow(source.origin.node, planned.spec.name)

    def _variables(self) -> list[tuple[PlannedTensor, Variable]]:
        return [
            (each, each.variable) for each in self.items if isinstance(each, PlannedTensor) and each.variable
        ]

    def _follow(self, node: TensorNode, name: str) -> None:
        old, new = last_part(node.name), last_part(name)
        if old != new:
            self._renamed[old] = new
            if (node.axis_names() or ())[:1] == (old,):
                self._renamed_axes[old] = new

    def _is_there(self, name: str, coordinate: Variable) -> bool:
        """Whether the destination has this very coordinate already."""
        # Imported here to spare every other write the start-up time of comparing.
        from tensorcli.ops.compare.attributes import same_attribute
        from tensorcli.ops.compare.tensors import DiffOptions, compare

        old, work = self.target.find(name), self.target.work
        if not isinstance(old, TensorNode) or old.is_placeholder:
            return False
        there = work.open(alone(old), InputOptions())
        if there.line.is_text and coordinate.line.is_text:
            # The same words may be strings on one side and rows of characters on the other.
            return np.array_equal(there.line.whole(), coordinate.line.whole())
        is_alike = all(
            same_attribute(there.attrs.get(key, ""), coordinate.attrs.get(key, "")) for key in _UNITS
        )
        return (
            is_alike
            and compare(
                work.engine, name, coordinate, there, DiffOptions(any_dtype=True, by_position=True)
            ).ok
        )

    def _bring(self, coordinate: Variable, name: str, replaces: bool) -> None:
        for candidate in itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2))):
            is_free = replaces or self.target.find(candidate) is None
            if is_free or self._is_there(candidate, coordinate):
                break
        if candidate != name:
            note(f"{self.target.address_of(name)} differs, so this one is called {last_part(candidate)}")
            self._follow(coordinate.origin.node, candidate)
        if is_free:
            if (
                self.target.sink.is_data_set
                and coordinate.is_computed
                and coordinate.stored.dtype.kind == "U"
            ):
                coordinate = _as_characters(coordinate)
            self.items.append(passed_on(self.target, coordinate, candidate))

    def bring_coordinates(self, gone: frozenset[str], replaces: bool) -> None:
        """Add the coordinates that were not selected, except those along an axis that is `gone`."""
        variables = self._variables()
        met = {key_of(variable.origin.node) for _, variable in variables}
        names = {item.spec.name if isinstance(item, PlannedTensor) else item.name for item in self.items}
        for planned, variable in variables:
            for coordinate in variable.coordinates_off(gone).values():
                name = companion_name(node := coordinate.origin.node, variable.origin.node, planned.spec.name)
                if key_of(node) not in met and name not in names:
                    met.add(key_of(node))
                    names.add(name)
                    self._bring(coordinate, name, replaces)

    def bring_file_attrs(self) -> None:
        """Give a new file the attributes of the file that its variables come from."""
        variables = self._variables()
        is_described = any(isinstance(item, GroupSpec) and not item.name for item in self.items)
        if variables and self.target.sink.existing is None and not is_described:
            root = variables[0][1].origin.node.as_stored().container.find("")
            if isinstance(root, GroupNode):
                self.items.insert(0, GroupSpec("", root.portable_attrs(), root, root.dimensions()))

    def _is_present(self, beside: str, reference: str) -> bool:
        return any(name in self._written or self.target.find(name) for name in names_near(beside, reference))

    def _mended(self, attrs: Attrs, origin: Node, name: str, added: Sequence[str] = ()) -> dict[str, Any]:
        """The changes to the attributes that name other tensors.

        None deletes one that has nothing left to name.
        """
        changes: dict[str, Any] = {}
        for key in sorted({*REFERRING_ATTRS, "ancillary_variables", "cell_measures"}):
            old = (as_text(attrs.get(key)) or "").split()
            words = [self._renamed.get(word, word) for word in old]
            # Leave a name alone if it was already broken in the input.
            words = [word for word in words if self._is_present(name, word) or not find_near(origin, word)]
            if key == "coordinates":
                more = (self._renamed.get(word, word) for word in added)
                words += [word for word in more if word not in words and self._is_present(name, word)]
            if words != old:
                # A measure goes with the name that follows it.
                text = " ".join(words)
                changes[key] = (
                    _BARE_MEASURE.sub("", text).strip() if key == "cell_measures" else text
                ) or None
        return changes

    def _further_coordinates(self, source: Variable, spec: TensorSpec) -> list[str]:
        """The coordinates that must be listed in `coordinates`: a dropped axis's value, and plain HDF5's
        scales.
        """
        if is_axis_coordinate(source.origin.node):
            return []
        dropped = [name for name, pick in source.origin.picks().items() if isinstance(pick, int)]
        keeps_scales = "DIMENSION_LIST" in spec.attrs and self.target.sink.holds.links
        attached = {} if keeps_scales else source.origin.node.attached_coordinates()
        scales = ((axis, last_part(name)) for axis, names in attached.items() for name in names)
        return dropped + [name for axis, name in scales if name != axis]

    def _tidy_tensor(self, planned: PlannedTensor, source: Variable) -> PlannedTensor:
        spec, names = planned.spec, planned.spec.facts.axis_names
        changes = self._mended(
            spec.attrs, source.origin.node, spec.name, self._further_coordinates(source, spec)
        )
        spec = spec._replace(
            name=spec.name if self.target.sink.holds.links else spec.name.replace(NOT_A_COORDINATE, ""),
            facts=spec.facts._replace(
                axis_names=names and tuple(self._renamed_axes.get(n or "", n) for n in names)
            ),
            attrs=_with_changes(spec.attrs, changes),
            changed_attrs=spec.changed_attrs | changes.keys(),
            is_variable=True,
        )
        return planned._replace(spec=spec)

    def _tidy_group(self, spec: GroupSpec, axes: set[str | None] | None) -> GroupSpec:
        changes = self._mended(spec.attrs, spec.origin, join_name(spec.name, "_"))
        dimensions = [
            each._replace(name=self._renamed_axes.get(each.name, each.name)) for each in spec.dimensions
        ]
        return spec._replace(
            attrs=_with_changes(spec.attrs, changes),
            changed_attrs=frozenset(changes),
            dimensions=[each for each in dimensions if axes is None or each.name in axes],
        )

    def tidied(self, *, keeps_idle_axes: bool = False) -> list[PlannedItem]:
        """The items, with references only to what is written or is in the destination."""
        if not self._variables():
            return self.items
        self._written = {item.spec.name for item in self.items if isinstance(item, PlannedTensor)}
        items = [
            self._tidy_tensor(item, item.variable)
            if isinstance(item, PlannedTensor) and item.variable
            else item
            for item in self.items
        ]
        used = {
            name
            for item in items
            if isinstance(item, PlannedTensor)
            for name in item.spec.facts.axis_names or ()
        }
        axes = None if keeps_idle_axes else used
        return [self._tidy_group(item, axes) if isinstance(item, GroupSpec) else item for item in items]


def _with_changes(attrs: Attrs, changes: Attrs) -> Attrs:
    return {
        key: value for key, value in {**attrs, **changes}.items() if value is not None or key not in changes
    }


def _note_lost_labels(target: Destination, tensors: Sequence[PlannedTensor]) -> None:
    for variable in (each.variable for each in tensors if each.variable):
        if variable.origin.node.table is not None and not variable.is_computed:
            note(f"{target.path} gets the values of {variable.label}, without the table's labels")


def completed(
    target: Destination,
    items: Sequence[PlannedItem],
    *,
    is_by_name: bool,
    gone: frozenset[str] = frozenset(),
    keeps_idle_axes: bool = False,
    replaces: bool = False,
) -> list[PlannedItem]:
    """Add the items' coordinates, if there are several items, an axis is given by name, or it is netCDF.

    A table brings its labels to any format that has axes, and a .csv gets everything as one table. With
    `replaces`, the coordinates replace any that the destination has.
    """
    tensors, sink = [item for item in items if isinstance(item, PlannedTensor)], target.sink
    if sink.cell_separator and any(each.variable for each in tensors):
        # Imported here to spare every other write its start-up time.
        from tensorcli.ops.write.tables import as_table

        return as_table(target, items, gone)
    has_table = any(each.variable and each.variable.origin.node.table for each in tensors)
    is_asked = sink.holds.axes if has_table else is_by_name
    is_asked = is_asked or sink.is_data_set or (len(tensors) > 1 and sink.holds.axes)
    if not (is_asked and sink.holds.names):
        _note_lost_labels(target, tensors)
        return list(items)
    data_set = _DataSet(target, items)
    data_set.bring_coordinates(gone, replaces)
    if sink.holds.axes and (is_by_name or sink.is_data_set):
        data_set.bring_file_attrs()
    return data_set.tidied(keeps_idle_axes=keeps_idle_axes)
