"""Opening a stored tensor as a variable. This is the one place where an encoding is attached."""

from collections.abc import Sequence

import numpy as np

from tensorcli.core.axes import Cut
from tensorcli.core.dtypes import FLOAT64, is_float
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.indexing import source_axes
from tensorcli.core.nodes import Attrs, TensorNode
from tensorcli.core.regions import whole
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.kernels.encoding import PLAIN, Encoding
from tensorcli.ops.select.matching import excludes
from tensorcli.ops.select.operands import alone
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.variables.cuts import Picked, by_coordinate, by_position
from tensorcli.ops.variables.find_coordinates import (
    Key,
    bounded_by,
    companions,
    coordinate_of,
    coordinate_to_search,
    key_of,
)
from tensorcli.ops.variables.origin import Origin
from tensorcli.ops.variables.variable import Lazy, Variable


def _turned(variable: Variable, origin: Origin) -> Variable:
    """Shift the longitudes, or their bounds, of a selection that wraps round, so that they keep rising."""
    scattered = origin.scattered_axes.get((variable.dims or [""])[0] or "")
    node = variable.origin.node
    if scattered is None or not scattered.turns.any() or not variable.origin.is_longitude:
        return variable
    if variable.stored.ndim > 1 and bounded_by(node) is None:
        return variable
    values = variable.values.read(whole(variable.shape))
    turned = (values.T + 360 * scattered.turns).T
    is_held = is_float(values.dtype) or np.array_equal(turned.astype(values.dtype), turned)
    return variable.holding(InMemory(turned.astype(values.dtype if is_held else FLOAT64)))


class Opener:
    """Opens variables. It opens each coordinate and works out each selection only once in a job."""

    def __init__(self, exclude: Sequence[str]) -> None:
        self._exclude = exclude
        self._coordinates: dict[tuple[Key, bool], Variable] = {}
        self._found: dict[tuple[Key, Cut, range], Picked] = {}

    def find(self, node: TensorNode, cut: Cut, span: range) -> Picked:
        """Which of the stored positions `span` are selected, counted within `span`."""
        if not cut.is_by_coordinate:
            return by_position(cut, len(span))
        if (found := coordinate_to_search(node, cut.axis)) is None:
            raise TensorError(
                f"the axis {cut.axis} has no coordinate for {cut}", "Select by position with --isel."
            )
        if (key := (key_of(found), cut, span)) not in self._found:
            self._found[key] = by_coordinate(
                cut, self._coordinate(found, cut.axis).taken({cut.axis: span}).line
            )
        return self._found[key]

    def _coordinate(self, node: TensorNode, axis: str | None = None, decode: bool = False) -> Variable:
        """Open a coordinate. It always has real values, even with `--stored`, since places are given in
        those.
        """
        if (key := (key_of(node), decode)) not in self._coordinates:
            with concerning(node.address):
                description = InputOptions(region="full", decode=decode)
                self._coordinates[key] = self.variable(Origin(alone(node), description, None, self.find))
        found = self._coordinates[key]
        # In plain HDF5, each tensor may have a name of its own for the axis of a shared scale.
        return (
            found
            if axis in (None, found.dims[:1] and found.dims[0])
            else found.replace(dims=(axis, *found.dims[1:]))
        )

    def _coordinates_of(self, origin: Origin) -> dict[str, Variable]:
        picks, found = origin.picks(), {}
        lengths = dict(zip(origin.stored_names, origin.buffer.shape, strict=True))
        for name, node in companions(origin.node).items():
            if not any(excludes(pattern, origin.selected.match, node) for pattern in self._exclude):
                axis = name if (own := coordinate_of(origin.node, name)) and own.name == node.name else None
                each = self._coordinate(node, axis, origin.description.decode)
                if all(lengths.get(dim or "", n) == n for dim, n in zip(each.dims, each.shape, strict=True)):
                    found[name] = _turned(each.taken(picks), origin)
        return found

    def variable(self, origin: Origin) -> Variable:
        buffer: Tensor = origin.buffer
        encoding = origin.encoding
        if origin.description.stored:
            encoding = Encoding(attrs=encoding.attrs, quantization=encoding.quantization)
        elif encoding.operands:
            # Scales that are tensors cover the whole buffer, and no format can record them, so apply them
            # now.
            buffer, encoding = encoding.decode(buffer), PLAIN

        def attrs() -> Attrs:
            return {key: value for key, value in origin.attrs.items() if key not in origin.stating_attrs}

        stored = origin.pick(buffer)
        variable = Variable(stored, origin.address, origin, origin.dims, encoding, Lazy(attrs))
        variable.origin_axes = tuple(range(stored.ndim))
        if origin.is_cut:
            spans = [item for item in origin.selection if not isinstance(item, int)]
            rows = zip(source_axes(origin.selection), spans, origin.dims, strict=True)
            variable.origin_axes = tuple(
                axis if span and span.step > 0 and dim not in origin.scattered_axes else None
                for axis, span, dim in rows
            )
        if origin.layout.geometry:
            variable.geometry = origin.geometry()
        if any(origin.stored_names) or not origin.buffer.ndim:
            variable.coordinates = Lazy(lambda: self._coordinates_of(origin))
        return _turned(variable, origin) if origin.scattered_axes else variable
