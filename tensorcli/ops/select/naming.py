"""The names that matched objects go by, after `--rename`."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.core.address import ancestors, normal_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, Node
from tensorcli.core.notes import note
from tensorcli.core.renaming import RenameRule
from tensorcli.ops.select.matching import Match


class Renamed(NamedTuple):
    # By stored name. A group that no longer holds any of its contents is absent.
    names: dict[str, str]
    # The rules that matched a name.
    used: set[str]


def _group_name(
    name: str, candidates: Sequence[str], old_groups: set[str], new_groups: set[str]
) -> str | None:
    """A group's new name, which follows from the new names of its contents."""
    if name not in old_groups:
        return candidates[-1] or None
    return next((each for each in (*candidates, name) if not each or each in new_groups), None)


def _apply(rule: RenameRule, match: Match, leaves: dict[str, str], groups: dict[str, str]) -> bool:
    """Change the names in place, and say whether the rule matched any."""
    # `^` is the start of the name within the addressed group, unless only the full names match.
    is_relative = any(rule.pattern.search(match.relative(name)) for name in leaves.values())
    if not (is_relative or any(map(rule.pattern.search, leaves.values()))):
        return False

    def renamed(name: str, ending: str = "") -> str:
        start = len(name) - len(match.relative(name)) if is_relative else 0
        return normal_name(name[:start] + rule.apply(name[start:] + ending)) if name[start:] else name

    old_groups = {group for name in leaves.values() for group in ancestors(name)}
    for stored, name in leaves.items():
        leaves[stored] = renamed(name)
        if not match.relative(leaves[stored]):
            raise TensorError(
                f"--rename '{rule.text}' leaves {match.container.address_of(stored)} with no name",
                "Make the rule narrower.",
            )
    new_groups = {group for name in leaves.values() for group in ancestors(name)}
    for stored, name in list(groups.items()):
        if (
            new := _group_name(name, (renamed(name, "/"), renamed(name)), old_groups, new_groups)
        ) is not None:
            groups[stored] = new
        elif name:
            del groups[stored]
    return True


def _require_distinct(match: Match, leaves: dict[str, str]) -> None:
    first_of: dict[str, str] = {}
    for stored, name in leaves.items():
        if (first := first_of.setdefault(match.relative(name), stored)) != stored:
            raise TensorError(
                f"--rename gives both {match.container.address_of(first)} and "
                f"{match.container.address_of(stored)} the name '{name}'",
                "Make the rule narrower, or leave one out with --exclude.",
            )


def _note_lost_attributes(nodes: Sequence[Node], groups: dict[str, str]) -> None:
    for node in nodes:
        if isinstance(node, GroupNode) and node.name not in groups and node.attrs():
            note(f"--rename leaves nothing in the group {node.address}, so its attributes are left out")


def renamed(match: Match, rules: Sequence[RenameRule]) -> Renamed:
    groups = {node.name: node.name for node in match.nodes if isinstance(node, GroupNode)}
    leaves = {node.name: node.name for node in match.nodes if not isinstance(node, GroupNode)}
    used = {rule.text for rule in rules if _apply(rule, match, leaves, groups)}
    _require_distinct(match, leaves)
    _note_lost_attributes(match.nodes, groups)
    return Renamed(groups | leaves, used)
