"""A listing's names as a tree, parted at slashes and dots, with the totals of each branch.

Nothing here recurses, since files can nest groups deeper than Python nests calls.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensorcli.ops.reports.inspection import Entry, FileListing, GroupInfo, Inspection, TensorInfo

# Matches up to the last separator. A dot only separates if it has text on both sides.
_PARENT = re.compile(r".*(?:/|(?<=[^./])\.(?=[^./]))", re.S)


class Totals(NamedTuple):
    tensors: int = 0
    values: int = 0
    nbytes: int = 0
    listed_bytes: int = 0

    @classmethod
    def of(cls, tensors: Iterable[TensorInfo]) -> "Totals":
        return cls.added((1, info.values, info.nbytes or 0, info.listed_bytes or 0) for info in tensors)

    @classmethod
    def added(cls, parts: Iterable[tuple[int, ...]]) -> "Totals":
        return cls(*map(sum, zip(*parts, strict=True)))


class Branch:
    """A node of the tree: a tensor, a link, a group, or a prefix that some names share."""

    __slots__ = ("children", "entry", "label", "name", "separator", "totals")

    def __init__(self, name: str, label: str, separator: str, entry: Entry | None = None) -> None:
        self.name, self.label, self.entry = name, label, entry
        # What follows its label in the names below it; empty for a tensor or a link.
        self.separator = separator
        self.children: dict[str, Branch] = {}
        self.totals = Totals()

    def add(self, child: "Branch") -> "Branch":
        key = child.label + child.separator
        while key in self.children:
            key += "\0"
        self.children[key] = child
        return child

    def descend(self, depth: int | None = None) -> Iterator[tuple["Branch", int]]:
        """Yield this branch and all below it, each with its level, parents before their contents."""
        waiting = [(self, 0)]
        while waiting:
            branch, level = waiting.pop()
            yield branch, level
            if branch.children and level != depth:
                waiting += [(child, level + 1) for child in reversed(branch.children.values())]

    def tensors(self) -> list[TensorInfo]:
        return [branch.entry for branch, _ in self.descend() if isinstance(branch.entry, TensorInfo)]


def _parent_of(name: str) -> str:
    """The parent's name, with its separator at the end."""
    return found[0] if ("." in name or "/" in name) and (found := _PARENT.match(name)) else ""


def outline(listing: FileListing) -> Branch:
    """Build the tree. Its root is the group that the address names, or else the file."""
    root_name = listing.group
    inside = (f"{root_name}/", f"{root_name}.")
    if not all(entry.name == root_name or entry.name.startswith(inside) for entry in listing.entries):
        root_name = ""
    root = Branch(root_name, listing.address if root_name else listing.path, "/")
    groups = dict.fromkeys(("", *inside) if root_name else ("",), root)

    def group_at(prefix: str) -> Branch:
        missing = []
        while prefix not in groups:
            missing.append(prefix)
            prefix = _parent_of(prefix[:-1])
        for longer in reversed(missing):
            groups[longer] = groups[prefix].add(Branch(longer[:-1], longer[len(prefix) : -1], longer[-1]))
            prefix = longer
        return groups[prefix]

    for entry in listing.entries:
        if isinstance(entry, GroupInfo):
            group_at(entry.name and f"{entry.name}/").entry = entry
        else:
            prefix = _parent_of(entry.name)
            group_at(prefix).add(Branch(entry.name, entry.name[len(prefix) :], "", entry))
    for branch, _ in reversed(list(root.descend())):
        if isinstance(info := branch.entry, TensorInfo):
            branch.totals = Totals(1, info.values, info.nbytes or 0, info.listed_bytes or 0)
        else:
            branch.totals = Totals.added(child.totals for child in branch.children.values())
    return root


def drop_bare_groups(root: Branch) -> int:
    """Take out the branches that hold no tensor, and count the groups among them."""
    count = 0
    for branch, _ in list(root.descend()):
        count += isinstance(branch.entry, GroupInfo) and not branch.totals.tensors
        branch.children = {key: child for key, child in branch.children.items() if child.totals.tensors}
    return count


class Module(NamedTuple):
    path: str
    name: str
    totals: Totals


def modules(inspection: Inspection, depth: int) -> list[Module]:
    """The branches at `depth`, and the tensors above it. Each tensor is in exactly one."""
    return [
        Module(listing.path, branch.name, branch.totals)
        for listing in inspection.files
        for branch, level in outline(listing).descend(depth)
        if branch.totals.tensors and (level == depth or not branch.children)
    ]
