"""What one address of a command line selects, in all the files that it names."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorcli.core.axes import unknown_axis
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, LinkNode, Node, TensorNode
from tensorcli.core.renaming import RenameRule
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.naming import renamed


class Selected(NamedTuple):
    """A tensor, group or link that an address selects."""

    node: Node
    match: Match
    # The address's place on the command line, from 0.
    number: int
    # The name under which it is paired, written and reported. Its `node` keeps the stored name.
    name: str
    # The same, within the group that the address names. A tensor that was named itself keeps all of it.
    relative_name: str

    @property
    def tensor(self) -> TensorNode:
        assert isinstance(self.node, TensorNode)
        return self.node

    @property
    def is_one_of_many(self) -> bool:
        nodes = self.match.nodes
        return len(nodes) > 2 or (len(nodes) == 2 and isinstance(nodes[0], TensorNode))


def alone(node: TensorNode, number: int = 0) -> Selected:
    """This tensor as it would be if an address had named it directly."""
    return Selected(
        node, Match(node.container, "tensor", node.name, [node], None), number, node.name, node.name
    )


class Operand(NamedTuple):
    text: str
    number: int
    # One for each file.
    matches: list[Match]
    renames: Sequence[RenameRule] = ()

    def selected(self) -> list[Selected]:
        """The selected objects, in listing order. This is the one place where they get their names."""
        found = []
        for match in self.matches:
            names = renamed(match, self.renames).names if self.renames else None
            for node in match.nodes:
                if (name := node.name if names is None else names.get(node.name)) is not None:
                    found.append(Selected(node, match, self.number, name, match.relative(name)))
        return found

    def tensors(self) -> list[Selected]:
        return [each for each in self.selected() if isinstance(each.node, TensorNode)]

    @property
    def has_tensors(self) -> bool:
        return any(isinstance(node, TensorNode) for match in self.matches for node in match.nodes)

    @property
    def names_one_tensor(self) -> bool:
        """Whether it names a tensor itself, and not a group or a pattern that may happen to hold one."""
        return len(self.matches) == 1 and self.matches[0].kind == "tensor"

    def by_file(self) -> list["Operand"]:
        return [Operand(match.address, self.number, [match], self.renames) for match in self.matches]

    def with_links_followed(self, stays: Callable[[Match, LinkNode], bool] | None = None) -> "Operand":
        """Replace each link by its target, unless `stays` says to keep it or it leads round in a circle."""
        return self._replace(matches=[match.with_links_followed(stays) for match in self.matches])

    def require_tensors(self) -> None:
        if not self.has_tensors:
            raise TensorError(f"{self.text} holds no tensor", "Look at it with: tensorcli inspect")

    def require_all_read(self) -> None:
        """Refuse a folder with tensor files that were not read, since a verdict would seem to cover them."""
        for file in (match.container for match in self.matches if match.kind == "group" and not match.root):
            if file.unread:
                raise TensorError(
                    f"{self.text} stands for its checkpoint, so {file.unread[0]} would not be read",
                    f"Name {file.path} for the model alone, and other files one by one.",
                )

    def only_tensor(self) -> Selected:
        followed = self.with_links_followed(Match.holds_target)
        followed.require_tensors()
        first, *others = found = followed.tensors()
        if others:
            listed = [each.node.address for each in found[:12]]
            if len(found) > 12:
                listed.append(f"and {len(found) - 12} more")
            raise TensorError(
                f"{self.text} holds {len(found)} tensors, and one is needed",
                "\n  ".join(["Name one:", *listed]),
            )
        return first

    def axes(self) -> Iterator[str]:
        tensors = (node for match in self.matches for node in match.tensors())
        return (name for node in tensors for name in node.axis_names() or () if name)

    def without_placeholders(self) -> "Operand":
        return self._replace(matches=[match.without_placeholders() for match in self.matches])

    @property
    def records_order(self) -> bool:
        """Whether it is listed in the order in which its tensors were written, not only by their names."""
        for match in self.matches:
            # A group with one member has only one order, whatever its file records.
            members = Counter(node.name.rpartition("/")[0] for node in match.nodes if node.name)
            for name in (name for name, count in members.items() if count > 1):
                group = match.container.find(name)
                if not (isinstance(group, GroupNode) and match.container.records_order(group)):
                    return False
        # The files of a pattern are taken by name.
        return len(self.matches) == 1


def require_axes(operands: Sequence[Operand], names: Iterable[str]) -> None:
    """Refuse an axis name that no tensor has.

    Tensors that lack an axis are skipped, which would hide a typo.
    """
    for name in names:
        if not any(name in each.axes() for each in operands) and any(each.has_tensors for each in operands):
            raise unknown_axis(name, (axis for each in operands for axis in each.axes()), operands[0].text)
