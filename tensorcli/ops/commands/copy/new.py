"""`copy` to new names: converting, slicing and rearranging tensors, groups and files."""

from tensorcli.core.address import is_within, join_name, normal_name, relative_name
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import Facts
from tensorcli.core.nodes import GroupNode, LinkNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, LinkSpec, TensorSpec
from tensorcli.ops.select.addresses import names_files_by_pattern, split_address
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.walk import Row, Walk, one_by_one
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.attributes import carried_spec
from tensorcli.ops.write.destination import Destination, Planned, PlannedItem, Writing, destination
from tensorcli.ops.write.outgoing import Rearranging, outgoing_buffer, outgoing_region, rearranged


class _Planner(Walk[PlannedItem]):
    def __init__(self, work: Workspace, target: Destination, how: Rearranging, text: str) -> None:
        operand, self.described = work.select(text), work.reading.describe(0)
        if work.reading.exclude and not operand.has_tensors:
            raise TensorError("--exclude leaves nothing to copy", "Check its patterns.")
        self.work, self.target, self.how = work, target, how
        self.operand = operand if target.sink.holds.links else operand.with_hard_links_followed()
        self.many = len(self.operand.tensors()) > 1
        first = operand.matches[0]
        # A pattern of files gives the same names whether it happens to match one file or many.
        self.is_pattern = names_files_by_pattern(split_address(text))
        self.takes_buffers = self.described.region is None and not how.is_asked and first.index_text is None
        # Nothing needs the values, so even a tensor that cannot be opened may be moved as it is stored.
        self.takes_as_stored = (
            self.takes_buffers
            and not self.described.reinterprets
            and (self.many or target.writing.conversion.dtype is None)
        )

    def new_name(self, match: Match, name: str) -> str:
        if match.kind == "tensor":
            return join_name(self.target.name, name) if self.is_pattern else self.target.name_for(name)
        return join_name(self.target.name, relative_name(name, match.root)) if self.target.name else name

    def tensor(self, row: Row) -> Planned:
        name, node, writing = self.new_name(row.first.match, row.name), row.first.tensor, self.target.writing
        try:
            source = self.work.open(row.first)
        except TensorError as error:
            if not self.takes_as_stored:
                raise
            with concerning(node.address):
                node.check_layout()
            spec = TensorSpec(
                name, Facts(None, None, node.layout()), node.attrs(), origin=node, verbatim=True
            )
            return Planned(spec, error, node.address)
        conversion = writing.conversion
        if self.many:
            conversion = conversion.among_many(source.buffer.dtype, source.layout)
        with concerning(source.address):
            if self.takes_buffers:
                outgoing = outgoing_buffer(source, conversion)
            else:
                outgoing = rearranged(self.work.engine, outgoing_region(source, conversion), self.how)
            spec = carried_spec(name, outgoing, writing, source, source.attrs())
        return Planned(
            spec,
            outgoing.tensor,
            source.address,
            region_given=self.described.region is not None or self.how.padding is not None,
            encoding_given=self.described.stored or bool(conversion.quantization),
        )

    def group(self, row: Row) -> GroupSpec:
        node = row.first.node
        assert isinstance(node, GroupNode)
        return GroupSpec(self.new_name(row.first.match, row.name), node.attrs(), node)

    def link(self, row: Row) -> LinkSpec | None:
        node, match = row.first.node, row.first.match
        assert isinstance(node, LinkNode)
        if not self.target.sink.holds.links:
            note(f"{self.target.sink.format} has no links, so {node.address} is left out")
            return None
        target = node.target
        if node.kind in ("hard", "soft") and is_within(target, match.root):
            target = "/" + self.new_name(match, normal_name(target))
        elif node.kind == "soft" and target.startswith("/") and self.target.path != match.container.path:
            note(f"the soft link {node.address} still points to {target}, which is not copied")
        return LinkSpec(self.new_name(match, row.name), target, node)

    def whole_file(self) -> list[str] | None:
        """Copy a file that nothing is to be changed in as it is, if the sink can."""
        (match, *others), target, writing = self.operand.matches, self.target, self.target.writing
        unchanged = (
            self.takes_as_stored
            and writing.conversion.dtype is None
            and (writing.chunks, writing.compression) == (None, None)
        )
        everything = match.kind == "group" and not (
            others or match.root or self.work.reading.exclude or self.described.decode
        )
        is_new = not target.name and target.index_text is None and target.sink.existing is None
        if not (unchanged and everything and is_new and target.sink.clone(match.container)):
            return None
        for node in match.tensors():
            with concerning(node.address):
                node.check_layout()
        target.sink.commit()
        return [target.address_of(node.name) for node in match.tensors()]


def copy(work: Workspace, source: str, output: str, how: Rearranging, writing: Writing) -> list[str]:
    with destination(work, output, writing, [source]) as target:
        planner = _Planner(work, target, how, source)
        written = planner.whole_file()
        return target.write(planner.over(one_by_one(planner.operand))) if written is None else written
