"""Planning the copy of tensors, groups and links, for `copy` and for what other commands pass on."""

import posixpath
from functools import cached_property

from tensorcli.core.address import is_within, normal_name
from tensorcli.core.axes import named_among
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import Facts
from tensorcli.core.nodes import GroupNode, LinkNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, LinkSpec, TensorSpec
from tensorcli.ops.datasets.structure import Key, coordinates_among, key_of
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.named_axes import require_axes, without_placeholders
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.reading import Description
from tensorcli.ops.select.walk import Row, Walk, one_by_one
from tensorcli.ops.write.attributes import carried_spec
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.destination import Destination, Planned, PlannedItem
from tensorcli.ops.write.outgoing import Rearranging, outgoing_buffer, outgoing_region, rearranged

_AS_IT_LIES = Rearranging()


def passed_on(target: Destination, source: Input, name: str) -> Planned:
    """An input that is written as it is read, whatever type the results are to have."""
    with concerning(source.address):
        outgoing = (outgoing_region if source.is_cut else outgoing_buffer)(source, Conversion())
        spec = carried_spec(name, outgoing, target.writing, source, source.attrs())
    return Planned(spec, outgoing.tensor, source.address, variable=source.as_variable)


class Copier(Walk[PlannedItem]):
    def __init__(self, target: Destination, operand: Operand, how: Rearranging = _AS_IT_LIES) -> None:
        self.work, self.target, self.how = target.work, target, how
        operand = operand._replace(matches=list(map(without_placeholders, operand.matches)))
        require_axes([operand], named_among(how.transpose))
        self.operand = operand if target.sink.holds.links else operand.with_hard_links_followed()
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

    @cached_property
    def _coordinates(self) -> set[Key]:
        return coordinates_among(each.node for each in self.operand.selected())

    def is_coordinate(self, selected: Selected) -> bool:
        return self.many and key_of(selected.node) in self._coordinates

    def conversion_of(self, selected: Selected, source: Input) -> Conversion:
        conversion = self.target.writing.conversion
        if conversion.dtype is not None and self.is_coordinate(selected):
            note("coordinates keep their own types")
            return Conversion()
        return conversion.among_many(source.buffer.dtype, source.layout) if self.many else conversion

    def _unopened(self, name: str, selected: Selected, error: TensorError) -> Planned:
        if not self.takes_as_stored:
            raise error
        node = selected.tensor
        with concerning(node.address):
            node.check_layout()
        spec = TensorSpec(name, Facts(None, None, node.layout()), node.attrs(), origin=node, verbatim=True)
        return Planned(spec.made_from(node), error, node.address)

    def tensor(self, row: Row) -> Planned:
        name, writing = self.target.name_of(row.first), self.target.writing
        try:
            source = self.work.open(row.first)
        except TensorError as error:
            return self._unopened(name, row.first, error)
        with concerning(source.address):
            conversion = self.conversion_of(row.first, source)
            if self.takes_buffers:
                outgoing = outgoing_buffer(source, conversion)
            else:
                outgoing = outgoing_region(source, conversion)
                outgoing = rearranged(self.work.engine, outgoing, self.how, is_one_of_many=self.many)
            spec = carried_spec(name, outgoing, writing, source, source.attrs())
        return Planned(
            spec,
            outgoing.tensor,
            source.address,
            region_given=self.described.region is not None or self.how.padding is not None,
            encoding_given=self.described.stored or conversion.quantizes,
            variable=source.as_variable,
        )

    def unchanged(self, selected: Selected, name: str) -> Planned:
        """A tensor as it is stored, whatever the options say. A variable is still cut and decoded."""
        described = self.work.reading.describe(selected.number)
        is_variable = self.is_coordinate(selected) or bool(selected.tensor.axis_names())
        if not is_variable:
            selected = selected._replace(match=selected.match._replace(index_text=None))
        try:
            source = self.work.open(
                selected, Description(decode=described.decode and is_variable, cuts=described.cuts)
            )
        except TensorError as error:
            return self._unopened(name, selected, error)
        return passed_on(self.target, source, name)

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
            note(f"{self.target.sink.format} has no links, so {node.address} is left out")
            return None
        target = node.target
        if node.kind == "soft" and self.operand.renames and not target.startswith("/"):
            # Renaming may part it from its neighbours.
            target = posixpath.normpath(posixpath.join("/", posixpath.dirname(node.name), target))
        is_copied = is_within(target, match.root) or target.startswith(f"/{match.root}{match.separator}")
        if node.kind in ("hard", "soft") and is_copied:
            target = self._new_target(row.first, normal_name(target))
        elif node.kind == "soft" and target.startswith("/") and self.target.path != match.container.path:
            note(f"the soft link {node.address} still points to {target}, which is not copied")
        return LinkSpec(self.target.name_of(row.first), target, node)

    def items(self) -> list[PlannedItem]:
        return self.over(one_by_one(self.operand))
