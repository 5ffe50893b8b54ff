"""Planning the copy of tensors, groups and links, for `copy` and for what other commands pass on."""

import os
from functools import cached_property

from tensorcli.core.address import is_within, normal_name
from tensorcli.core.axes import named_among
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import Facts
from tensorcli.core.geometry import RegionName
from tensorcli.core.nodes import GroupNode, LinkNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, LinkSpec, TensorSpec
from tensorcli.ops.select.matching import Match, target_of
from tensorcli.ops.select.operands import Operand, Selected, alone, require_axes
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.select.walk import Row, Walk, one_by_one
from tensorcli.ops.variables.find_coordinates import Key, coordinates_among, key_of
from tensorcli.ops.variables.rearranging import Rearranging
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.destination import Destination, PlannedItem, PlannedTensor

_AS_IT_LIES = Rearranging()


def passed_on(target: Destination, variable: Variable, name: str) -> PlannedTensor:
    """A variable that is written as it is read, whatever type the results are to have."""
    with concerning(variable.label):
        return target.plan(name, target.prepared(variable, Conversion()))


def note_default_region(variable: Variable) -> None:
    if variable.origin.layout.geometry.crops and variable.origin.description.region is None:
        note("only the valid region is taken, without padding; --region chooses another")


def _require_config_for_integers(path: str, weight: TensorNode, codes: TensorNode | None) -> None:
    """Integer codes under the weight's own name would pass for the weight, with no configuration beside."""
    are_integers = codes is not None and codes.dtype is not None and codes.dtype.kind in "iu"
    if are_integers and not os.path.exists(os.path.join(os.path.dirname(path), "config.json")):
        raise TensorError(
            f"{weight.address} would read as plain integers in {path}, which has no config.json beside it",
            "Put the model's config.json there first, or add --decode for real values, or --stored.",
        )


class Copier(Walk[PlannedItem]):
    def __init__(self, target: Destination, operand: Operand, how: Rearranging = _AS_IT_LIES) -> None:
        self.work, self.target, self.how = target.work, target, how
        operand = operand.without_placeholders()
        require_axes([operand], named_among(how.transpose))
        self.operand = operand.with_links_followed(self._stays_a_link if target.sink.holds.links else None)
        self.described = self.work.reading.describe(operand.number)
        self.many = len(self.operand.tensors()) > 1
        self.takes_buffers = (
            self.described.region is None
            and not (how.is_asked or self.described.cuts)
            and operand.matches[0].index_text is None
        )
        # Nothing needs the values, so even a tensor that cannot be opened may be moved as it is stored.
        self.takes_as_stored = (
            self.takes_buffers
            and not self.described.reinterprets
            and (self.many or target.writing.conversion.dtype is None)
        )

    def _stays_a_link(self, match: Match, link: LinkNode) -> bool:
        """Whether to copy a link as a link. A soft link whose target is not copied would be broken."""
        is_at_home = self.target.path == match.container.path or self.target.writing.options.is_removing
        names = (node.name for node in match.nodes)
        return link.kind != "soft" or is_at_home or match.holds_target(link) or target_of(link) in names

    @cached_property
    def _coordinates(self) -> set[Key]:
        return coordinates_among(each.node for each in self.operand.selected())

    def is_coordinate(self, selected: Selected) -> bool:
        return self.many and key_of(selected.node) in self._coordinates

    def conversion_of(self, selected: Selected, variable: Variable) -> Conversion:
        """The conversion for a tensor. Coordinates keep their own type."""
        conversion = self.target.writing.conversion
        return Conversion() if conversion.dtype is not None and self.is_coordinate(selected) else conversion

    def _unopened(self, name: str, selected: Selected, error: TensorError) -> PlannedTensor:
        node, skips = selected.tensor, self.target.writing.options.skip_unsupported
        # A quantized weight has no one stored object that a sink could take.
        if not self.takes_as_stored or (node.storage().parts and not skips):
            raise error
        with concerning(node.address):
            node.check_layout()
        spec = TensorSpec(name, Facts(None, None, node.layout()), node.attrs(), origin=node, verbatim=True)
        return PlannedTensor(spec.made_from(node), error, node.address)

    def tensor(self, row: Row) -> PlannedTensor:
        name, described = self.target.name_of(row.first), self.described
        try:
            variable = self.work.open(
                row.first, described._replace(region="full") if self.takes_buffers else None
            )
        except TensorError as error:
            return self._unopened(name, row.first, error)
        note_default_region(variable)
        with concerning(variable.label):
            conversion = self.conversion_of(row.first, variable)
            variable = self.target.prepared(variable, conversion, among_many=self.many)
            variable = self.how.apply(self.work.engine, variable) if self.how.is_asked else variable
            is_given = described.region is not None or self.how.padding is not None
            return self.target.plan(name, variable, region_given=is_given)

    def unchanged(self, selected: Selected, name: str) -> PlannedTensor:
        """Plan a copy that ignores the options, except that a data set's variable is still cut."""
        described = self.work.reading.describe(selected.number)
        is_variable = self.is_coordinate(selected) or bool(selected.tensor.axis_names())
        if not is_variable:
            selected = selected._replace(match=selected.match._replace(index_text=None))
        region: RegionName | None = (
            None if selected.match.index_text or (is_variable and described.cuts) else "full"
        )
        own = InputOptions(
            region=region, stored=described.stored, decode=described.decode, cuts=described.cuts
        )
        try:
            variable = self.work.open(selected, own)
        except TensorError as error:
            return self._unopened(name, selected, error)
        return passed_on(self.target, variable, name)

    def group(self, row: Row) -> GroupSpec:
        node = row.first.node
        assert isinstance(node, GroupNode)
        return GroupSpec(self.target.name_of(row.first), node.portable_attrs(), node, node.dimensions())

    @cached_property
    def _by_stored_name(self) -> dict[tuple[str, str], Selected]:
        return {(each.node.container.path, each.node.name): each for each in self.operand.selected()}

    def _new_target(self, link: Selected, name: str) -> str:
        found = self._by_stored_name.get((link.node.container.path, name))
        return "/" + self.target.name_of(
            found or link._replace(name=name, relative_name=link.match.relative(name))
        )

    def link(self, row: Row) -> LinkSpec | None:
        node, match = row.first.node, row.first.match
        assert isinstance(node, LinkNode)
        if not self.target.sink.holds.links:
            note(f"the link {node.address} leads nowhere, or round in a circle, and is left out")
            return None
        target = node.target
        if node.kind == "soft" and self.operand.renames and not target.startswith("/"):
            # Renaming may part it from its neighbours.
            target = f"/{target_of(node)}"
        is_copied = is_within(target, match.root) or target.startswith(f"/{match.root}{match.separator}")
        if node.kind in ("hard", "soft") and is_copied:
            target = self._new_target(row.first, normal_name(target))
        return LinkSpec(self.target.name_of(row.first), target, node)

    def _parts(self, selected: Selected) -> list[PlannedTensor]:
        """A quantized weight's parts, if it is not converted and they would still form it in the output."""
        node, target, options = selected.node, self.target, self.target.writing.options
        converts = target.writing.conversion.dtype is not None or self.described.decode
        if converts or not (
            self.takes_as_stored and target.sink.holds.parts and isinstance(node, TensorNode)
        ):
            return []
        if not (parts := node.parts_named_for(weight := target.name_of(selected))):
            return []
        if target.find(weight) is not None and not options.force:
            raise TensorError(f"{target.address_of(weight)} exists already", "Add --force to replace it.")
        if node.needs_config and os.path.dirname(target.path) != os.path.dirname(node.container.path):
            _require_config_for_integers(target.path, node, parts.get(weight))
            note("quantized weights are copied as their parts; keep the model's config.json beside them")
        planned = (self.unchanged(alone(part, selected.number), name) for name, part in parts.items())
        return [each._replace(spec=each.spec._replace(part_of=weight)) for each in planned]

    def items(self) -> list[PlannedItem]:
        rows = one_by_one(self.operand)
        parts = [self._parts(row.first) for row in rows]
        scales = {row.name for row in rows if row.has(TensorNode) and row.first.tensor.scales_activations}
        if scales and not any(parts) and any(each.tensor.storage().parts for each in self.operand.tensors()):
            note(f"the weights are written as real values, without activations' scales such as {min(scales)}")
        else:
            scales.clear()
        pairs = zip(rows, parts, strict=True)
        return [item for row, own in pairs if row.name not in scales for item in own or self.over([row])]
