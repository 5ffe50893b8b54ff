"""Which tensors of a file are coordinates, and of what."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from tensorcli.core.address import ancestors, join_name, normal_name
from tensorcli.core.axes import Cut, as_text
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import Selection
from tensorcli.core.nodes import GroupNode, Node, TensorNode
from tensorcli.ops.variables.cuts import ScatteredPositions

BOUNDS_ATTRS = ("bounds", "climatology")
# The attributes that name the tensors which say where a variable's values lie.
REFERRING_ATTRS = frozenset({"coordinates", "grid_mapping", *BOUNDS_ATTRS})

_IMPLYING_ATTRS = frozenset({"cell_measures", "cell_methods", "formula_terms"})

# A stored object's file and name.
Key = tuple[str, str]


def key_of(node: Node) -> Key:
    return node.container.path, node.name


def last_part(name: str) -> str:
    return name.rpartition("/")[2]


def names_near(name: str, reference: str) -> Iterator[str]:
    """The names that a reference in the tensor `name` may mean: a path, or a name in or above its group."""
    groups = [*reversed(ancestors(name)), ""]
    if "/" in reference:
        return iter([normal_name(posixpath.normpath(posixpath.join("/", groups[0], reference)))])
    return (join_name(group, reference) for group in groups)


def find_near(node: Node, reference: str) -> TensorNode | None:
    inside = join_name(node.name, "_") if isinstance(node, GroupNode) else node.name
    for name in names_near(inside, reference):
        # A link that leads nowhere is reported where it is read.
        with suppress(TensorError):
            if isinstance(found := node.container.find(name), TensorNode):
                return None if found.is_placeholder else found
    return None


def references(node: Node, keys: Iterable[str] = REFERRING_ATTRS) -> list[str]:
    attrs = node.some_attrs(frozenset(keys)) if isinstance(node, TensorNode) else node.attrs()
    texts = (as_text(attrs.get(key)) or "" for key in sorted(keys))
    return [word.removesuffix(":") for text in texts for word in text.split()]


def stated_areas(node: TensorNode) -> TensorNode | None:
    """The tensor that its `cell_measures` names for the areas, if the file has that."""
    text = as_text(node.some_attrs(frozenset({"cell_measures"})).get("cell_measures")) or ""
    return (named := re.search(r"\barea:\s*(\S+)", text)) and find_near(node, named[1])


def _implied_coordinates(node: TensorNode) -> list[TensorNode]:
    """Parts of the grid that `coordinates` does not list: the cells' areas, the coefficients of hybrid
    levels, and what ncwa leaves of an axis."""
    if not (attrs := node.some_attrs(_IMPLYING_ATTRS)):
        return []
    axes = set(node.axis_names() or ())
    terms, methods = (as_text(attrs.get(key)) or "" for key in ("formula_terms", "cell_methods"))
    found = [stated_areas(node)] if "cell_measures" in attrs else []
    # A term along other axes, such as the surface pressure, is data.
    near = (find_near(node, name) for name in re.findall(r":\s*(\S+)", terms))
    found += [each for each in near if each and axes.issuperset(each.axis_names() or ())]
    near = (find_near(node, name) for name in re.findall(r"(\w+):", methods) if name not in axes)
    found += [each for each in near if each and each.shape == ()]
    return [each for each in found if each]


def is_axis_coordinate(node: TensorNode) -> bool:
    """Whether it holds the positions along its own first axis."""
    axis = (node.axis_names() or [None])[0]
    return axis is not None and (
        axis == last_part(node.name) or node.name in node.attached_coordinates().get(axis, ())
    )


def _along(node: TensorNode, axis: str) -> Iterator[TensorNode]:
    """The coordinates of an axis. Plain HDF5 may attach several."""
    length = dict(zip(node.axis_names() or (), node.shape or (), strict=False)).get(axis)
    attached = [f"/{name}" for name in node.attached_coordinates().get(axis, ())]
    for reference in attached or [axis]:
        found = find_near(node, reference)
        is_along = found is not None and (attached or (found.axis_names() or ())[:1] == (axis,))
        if found is not None and is_along and (found.shape or ())[:1] == (length,):
            yield found


def axis_meant(node: TensorNode, name: str) -> str:
    """The axis that a name means. The name of a table's label column means its rows."""
    attached = node.attached_coordinates() if node.table else {}
    return next((axis for axis, labels in attached.items() if name in labels), name)


def coordinate_of(node: TensorNode, axis: str) -> TensorNode | None:
    return next(_along(node, axis), None)


def coordinate_to_search(node: TensorNode, name: str) -> TensorNode | None:
    """For `--sel`: an axis's coordinate, or any of a table's columns of labels."""
    return coordinate_of(node, name) if axis_meant(node, name) == name else find_near(node, name)


def companions(node: TensorNode) -> dict[str, TensorNode]:
    """The tensors that describe a variable's grid.

    Each axis's coordinate goes by the axis's name. Auxiliary coordinates, bounds and the rest go by their
    own.
    """
    along = {axis: list(_along(node, axis)) for axis in filter(None, node.axis_names() or ())}
    found = [each for nodes in along.values() for each in nodes]
    found += filter(None, (find_near(node, word) for word in references(node)))
    found += _implied_coordinates(node)
    found += filter(
        None, [find_near(each, word) for each in found for word in references(each, BOUNDS_ATTRS)]
    )
    found += [part for each in found for part in _implied_coordinates(each)]
    named = {axis: nodes[0] for axis, nodes in along.items() if nodes}
    taken = {node.name, *(each.name for each in named.values())}
    others = {last_part(each.name): each for each in found if each.name not in taken}
    return named | {name: each for name, each in others.items() if name not in named}


def bounded_by(node: TensorNode) -> TensorNode | None:
    """The coordinate whose bounds this tensor holds, if any. Bounds take that coordinate's units."""
    names, last = node.axis_names(), last_part(node.name)
    if not names or (node.shape or ())[-1:] != (2,):
        return None
    near = (find_near(node, name) for name in (names[0], last.rpartition("_")[0]) if name)
    return next((each for each in near if each and last in references(each, BOUNDS_ATTRS)), None)


def refuse_rows_in_doubt(
    node: TensorNode,
    index_text: str | None,
    cuts: Sequence[Cut],
    selection: Selection,
    scattered_axes: Mapping[str, ScatteredPositions],
) -> None:
    """A table's rows that may be no data are taken along with others only by their positions."""
    if node.table is None or not node.table.doubts or not node.shape:
        return
    axis, rows = (node.axis_names() or (None,))[0], next(item for item in selection if item is not None)
    first, comma, _ = (index_text or "...").replace(" ", "").partition(",")
    # In `[:, 0]` the colon only leads to the columns.
    indexes = [] if first == "..." or (comma and first == ":") else [first]
    indexes += [cut.text for cut in cuts if not cut.is_by_coordinate and axis_meant(node, cut.axis) == axis]
    if isinstance(rows, int) or any(index.startswith("0:") or index == ":" for index in indexes):
        return
    taken = {rows[at] for at in scattered_axes[axis].positions} if axis and axis in scattered_axes else rows
    for positions, cause, hint in node.table.doubts:
        count = sum(at in taken for at in positions)
        # Whoever drops just some of them, as `[:-1]` does, has overlooked the rest.
        drops_some = 0 < len(positions) - count == node.shape[0] - len(taken)
        if 0 < count < len(taken) and (drops_some or not indexes):
            raise TensorError(cause, hint)


def has_named_axes(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node, TensorNode) and node.axis_names() for node in nodes)


def coordinates_among(nodes: Iterable[Node]) -> set[Key]:
    """The tensors that are coordinates of others, and so are not data. If all would be, none is."""
    nodes = list(nodes)
    if not has_named_axes(nodes):
        return set()
    tensors = {key_of(node): node for node in nodes if isinstance(node, TensorNode)}
    found = {key for key, node in tensors.items() if node.is_placeholder or is_axis_coordinate(node)}
    for node in nodes:
        inside = join_name(node.name, "_") if isinstance(node, GroupNode) else node.name
        for word in references(node):
            keys = ((node.container.path, name) for name in names_near(inside, word))
            # Some writers list a variable among its own coordinates.
            found.update({next((key for key in keys if key in tensors), key_of(node))} - {key_of(node)})
    for key, node in tensors.items():
        # Areas may name themselves as their own measure, and are data if nothing else names them.
        implied = {key_of(each) for each in _implied_coordinates(node)} - ({key} if node.shape else set())
        found |= implied & tensors.keys()
    return found if len(found) < len(tensors) else set()
