"""What one address of a command line selects, in all the files that it names."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.core.address import normal_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import LinkNode, Node, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.renaming import RenameRule
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.naming import renamed


class Selected(NamedTuple):
    """A tensor, group or link that an address selects."""

    node: Node
    match: Match
    # The address's place on the command line, from 0.
    number: int
    # What the object is paired, written and reported as. Its `node` keeps the stored name.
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


class Operand(NamedTuple):
    text: str
    number: int
    # One for each file.
    matches: list[Match]
    renames: Sequence[RenameRule] = ()

    def selected(self) -> list[Selected]:
        """In the order of listing. This is the one place where objects get their names."""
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

    def with_hard_links_followed(self) -> "Operand":
        return self._replace(matches=[match.with_hard_links_followed() for match in self.matches])

    def require_tensors(self) -> None:
        if self.has_tensors:
            return
        links = [each.node for each in self.selected() if isinstance(each.node, LinkNode)]
        hint = (
            f"Links are not followed; name one, as in {links[0].address}"
            if links
            else "Look at it with: tensorcli inspect"
        )
        raise TensorError(f"{self.text} holds no tensor", hint)

    def only_tensor(self) -> Selected:
        self.require_tensors()
        first, *others = found = self.tensors()
        if others:
            listed = [each.node.address for each in found[:12]]
            listed += [f"and {len(found) - 12} more"] * (len(found) > 12)
            raise TensorError(
                f"{self.text} holds {len(found)} tensors, and one is needed",
                "\n  ".join(["Name one:", *listed]),
            )
        return first

    def note_unfollowed_links(self) -> None:
        """For commands whose silence would vouch for the data behind a link."""
        for match in self.matches:
            names = {node.name for node in match.nodes}
            for node in match.nodes:
                if isinstance(node, LinkNode) and node.kind != "hard":
                    target = posixpath.normpath(
                        posixpath.join("/", posixpath.dirname(node.name), node.target)
                    )
                    if node.kind != "soft" or normal_name(target) not in names:
                        note(f"the {node.kind} link {node.address} is not followed; name it to read its data")
