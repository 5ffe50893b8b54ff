"""`copy` to new names: converting, slicing and rearranging tensors, groups and files."""

from tensorcli.core.address import STDIO, is_within, join_name, normal_name, relative_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, LinkNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, LinkSpec, TensorSpec
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.inputs import Description, Workspace, concerning
from tensorcli.ops.select.matching import Match
from tensorcli.ops.write.attributes import with_attrs
from tensorcli.ops.write.destination import Destination, Planned, Writing, destination
from tensorcli.ops.write.outgoing import Outgoing, Rearranging, converted, outgoing_region, rearranged


class _Planner:
    def __init__(self, work: Workspace, target: Destination, how: Rearranging, text: str) -> None:
        matches = work.match(text)
        # A pattern names things alike however many files it happens to match.
        self.is_pattern = matches[0].container.path not in (split_address(text).file, STDIO)
        if work.reading.exclude and not any(match.tensors() for match in matches):
            raise TensorError("--exclude leaves nothing to copy", "Check its patterns.")
        self.work, self.target, self.how = work, target, how
        self.matches = matches if target.sink.holds.links else [match.unlinked() for match in matches]
        self.many = sum(len(match.tensors()) for match in self.matches) > 1
        reading, writing = work.reading, target.writing
        self.takes_buffers = reading.region is None and not how.is_asked and matches[0].index_text is None
        # Whether a tensor that cannot be opened is still what was asked for, if it can be moved as stored.
        self.takes_as_stored = (
            self.takes_buffers
            and reading.describe(0) == Description()
            and (self.many or writing.conversion.dtype is None)
        )

    def new_name(self, match: Match, name: str) -> str:
        if match.kind == "tensor":
            return join_name(self.target.name, name) if self.is_pattern else self.target.name_for(name)
        return join_name(self.target.name, relative_name(name, match.root)) if self.target.name else name

    def tensor(self, match: Match, node: TensorNode) -> Planned:
        name, writing = self.new_name(match, node.name), self.target.writing
        try:
            source = self.work.open(match, node, 0)
        except TensorError as error:
            if not self.takes_as_stored:
                raise
            with concerning(node.address):
                node.check_layout()
            return Planned(
                TensorSpec(name, None, None, node.layout(), node.attrs(), origin=node, verbatim=True),
                error,
                node.address,
            )
        conversion = (
            writing.conversion.among_many(source.buffer.dtype, source.layout)
            if self.many
            else writing.conversion
        )
        with concerning(source.address):
            if self.takes_buffers:
                source.prepare_to_read()
                outgoing = converted(
                    Outgoing(source.buffer, source.layout, tuple(range(source.buffer.ndim))), conversion
                )
            else:
                outgoing = rearranged(self.work.engine, outgoing_region(source, conversion), self.how)
            spec = writing.spec(name, outgoing.tensor, outgoing.layout, node)
        verbatim = outgoing.tensor is source.source and spec.dtype == node.dtype
        spec = with_attrs(spec._replace(axes=outgoing.axes, verbatim=verbatim), source.attrs(), source)
        region_given = source.reading.region is not None or self.how.padding is not None
        return Planned(
            spec,
            outgoing.tensor,
            source.address,
            region_given,
            conversion.stored or bool(conversion.quantization),
        )

    def link(self, match: Match, node: LinkNode) -> LinkSpec:
        target = node.target
        if node.kind in ("hard", "soft") and is_within(target, match.root):
            target = "/" + self.new_name(match, normal_name(target))
        elif node.kind == "soft" and target.startswith("/") and self.target.path != match.container.path:
            note(f"the soft link {node.address} still points to {target}, which is not copied")
        return LinkSpec(self.new_name(match, node.name), target, node)

    def items(self) -> list[Planned | GroupSpec | LinkSpec]:
        items: list[Planned | GroupSpec | LinkSpec] = []
        for match, node in ((each, node) for each in self.matches for node in each.nodes):
            if isinstance(node, TensorNode):
                items.append(self.tensor(match, node))
            elif isinstance(node, GroupNode):
                items.append(GroupSpec(self.new_name(match, node.name), node.attrs(), node))
            elif isinstance(node, LinkNode) and self.target.sink.holds.links:
                items.append(self.link(match, node))
            else:
                note(f"{self.target.sink.format} has no links, so {node.address} is left out")
        return items

    def whole_file(self) -> list[str] | None:
        """Copy a file that nothing is to be changed in as it is, if the sink can."""
        (match, *others), target, writing = self.matches, self.target, self.target.writing
        unchanged = (
            self.takes_as_stored
            and writing.conversion.dtype is None
            and (writing.chunks, writing.compression) == (None, None)
        )
        everything = match.kind == "group" and not (
            others or match.root or self.work.reading.exclude or self.work.reading.decode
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
        return target.write(planner.items()) if written is None else written
