"""From an address to the objects that it names, in each file that it names."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from tensorcli.core.address import (
    Address,
    ancestors,
    is_pattern,
    is_within,
    may_match_below,
    name_matcher,
    normal_name,
    split_index,
)
from tensorcli.core.errors import TensorError, UnlistableError
from tensorcli.core.misspellings import bracket_hint, nearest_hint
from tensorcli.core.nodes import Container, GroupNode, LinkNode, Node, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.urls import hiding_name, plain_path
from tensorcli.formats.base import RawOptions, UnopenedPart
from tensorcli.formats.files import Files

# Links to groups that hold more links can multiply the names without end, so their depth is limited.
_MOST_NESTED_LINKS = 5


class Match(NamedTuple):
    """What an address names in one file."""

    container: Container
    kind: Literal["tensor", "group", "pattern"]
    # The group that names are relative to; for one tensor, its own name.
    root: str
    nodes: list[Node]
    index_text: str | None
    # A dot if the group is only a prefix of names, as `layers.3` is of `layers.3.bias`.
    separator: str = "/"
    # Whether a file pattern found the file. Names are then built the same way, however many files it found.
    has_file_pattern: bool = False
    # The patterns of `--exclude`, and those of them that left something out.
    exclude: Sequence[str] = ()
    excluded_by: frozenset[str] = frozenset()
    # The scales and zero points that were taken out of `nodes`, by the names that `--rename` gives them.
    companions: Mapping[str, Node] = {}

    def relative(self, name: str) -> str:
        """A name relative to the group.

        A name outside it, or of a tensor that was named directly, stays whole.
        """
        if self.kind == "tensor" or not self.root:
            return name
        return "" if name == self.root else name.removeprefix(self.root + self.separator)

    @property
    def address(self) -> str:
        return self.container.address_of(self.root)

    def tensors(self) -> list[TensorNode]:
        return [node for node in self.nodes if isinstance(node, TensorNode)]

    def without_placeholders(self) -> "Match":
        """Drop netCDF's placeholders for axes, which hold no data, if there are other tensors."""
        kept = [node for node in self.nodes if not (isinstance(node, TensorNode) and node.is_placeholder)]
        return self._replace(nodes=kept) if kept or self.kind == "group" else self

    def holds_target(self, link: LinkNode) -> bool:
        """Whether all that a link leads to is selected under its own name too."""
        target = target_of(link)
        is_inside = self.kind == "group" and self.separator == "/"
        if link.kind != "soft" or not is_inside:
            return link.kind == "hard"
        return is_within(f"/{target}", self.root)

    def is_alias(self, link: LinkNode) -> bool:
        """Whether it is a soft link to something else that is selected.

        Such a link is valid in the output too.
        """
        return link.kind == "soft" and self.holds_target(link)

    def with_links_followed(self, stays: "Callable[[Match, LinkNode], bool] | None" = None) -> "Match":
        if not any(isinstance(node, LinkNode) for node in self.nodes):
            return self
        nodes: list[Node] = []
        for node in self.nodes:
            nodes += (
                [node] if isinstance(node, LinkNode) and stays and stays(self, node) else _through_link(node)
            )
        # What `--exclude` names may lie behind a link.
        return self._replace(
            nodes=[node for node in nodes if not any(excludes(p, self, node) for p in self.exclude)]
        )


def target_of(link: LinkNode) -> str:
    if link.kind == "external":
        return link.target
    return normal_name(posixpath.normpath(posixpath.join("/", posixpath.dirname(link.name), link.target)))


def _through_link(node: Node, passed: frozenset[str] = frozenset()) -> Iterator[Node]:
    if not isinstance(node, LinkNode):
        yield node
        return
    target, found = target_of(node), None
    try:
        found = node.container.find(node.name)
    except TensorError as error:
        # A soft link that leads nowhere hides nothing, but a file that is absent may hold anything.
        if node.kind != "soft":
            found = UnopenedPart(node.container, node.name, "link", error, f"{node.kind} link")
    is_circle = target in passed or (node.kind == "hard" and target in ("", *ancestors(node.name)))
    if isinstance(found, TensorNode):
        yield found
    elif found is None or found.name != node.name or is_circle or (node.kind == "hard" and len(passed) > 3):
        yield node
    elif len(passed) > _MOST_NESTED_LINKS:
        raise TensorError(
            f"{node.address} is behind more than {len(passed)} links", "Leave it out with --exclude."
        )
    else:
        yield found
        for inner in node.container.walk(found):
            yield from _through_link(inner, passed | {target})


class NoSuchNameError(TensorError):
    """The file can be read, and lacks the name."""


def _no_such_name(container: Container, name: str, names: list[str] | None = None) -> TensorError:
    root = container.find("")
    if isinstance(root, TensorNode) and root.table and (columns := list(filter(None, root.table.header))):
        listing = f"Its columns are: {', '.join(columns[:12])}{', ...' if len(columns) > 12 else '.'}"
        return TensorError(f"{container.path} has no column '{name}'", nearest_hint(name, columns) or listing)
    if not isinstance(root, GroupNode):
        return TensorError(
            f"{container.path} is one tensor with no name, so it has no '{name}'", "Leave the name out."
        )
    names = container.names(root) if names is None else names
    listing = (
        f"It holds: {', '.join(names)}." if 0 < len(names) <= 8 else "List its names with: tensorcli inspect"
    )
    cause = (
        f"nothing in {container.path} matches" if is_pattern(name) else f"{container.path} has nothing called"
    )
    return NoSuchNameError(f"{cause} '{name}'", bracket_hint(name) or nearest_hint(name, names) or listing)


def _match_pattern(container: Container, pattern: str, index_text: str | None) -> Match:
    root = next((group for group in reversed(ancestors(pattern)) if not is_pattern(group)), "")
    group, matches = container.find(root), name_matcher(pattern)
    inside = container.walk(group) if isinstance(group, GroupNode) else ()
    nodes = [
        node
        for node in inside
        if matches(node.name) or (node.may_hold_others and may_match_below(pattern, node.name))
    ]
    return Match(container, "pattern", root, nodes, index_text)


def _match_dotted(container: Container, name: str, index_text: str | None) -> Match:
    prefix = name.removesuffix(".")
    group = container.find(prefix.rpartition("/")[0])
    try:
        names = container.names(group) if isinstance(group, GroupNode) else []
        if not (isinstance(group, GroupNode) and any(each.startswith(f"{prefix}.") for each in names)):
            raise _no_such_name(container, name, None if "/" in name else names)
    except UnlistableError:
        raise TensorError(
            f"{container.path} has nothing called '{name}'", "Give a whole name, since it cannot be listed."
        ) from None
    nodes = [node for node in container.walk(group) if node.name.startswith(f"{prefix}.")]
    return Match(container, "group", prefix, nodes, index_text, ".")


def dotted_pattern(pattern: str) -> str:
    """The pattern for names that start with this one and a dot."""
    return f"{pattern.removesuffix('.')}.*"


def _match_name(container: Container, address: Address) -> Match:
    text, index_text = address.name or "", address.index_text
    node = container.find(normal_name(text))
    if node is None:
        text, index_text = split_index(text)
        node = container.find(normal_name(text))
    if isinstance(node, TensorNode):
        return Match(container, "tensor", node.name, [node], index_text)
    if node is not None:
        return Match(container, "group", node.name, [node, *container.walk(node)], index_text)
    name = normal_name(text)
    if not is_pattern(name):
        return _match_dotted(container, name, index_text)
    match = _match_pattern(container, name, index_text)
    return match if match.nodes else _match_pattern(container, dotted_pattern(name), index_text)


def excludes(pattern: str, match: Match, node: Node) -> bool:
    path, matches = node.container.path, name_matcher(pattern)
    names = (node.name, match.relative(node.name), path, os.path.basename(plain_path(path)), node.address)
    return any(matches(normal_name(name)) for name in names if name)


def without(match: Match, is_left_out: Callable[[Node], bool]) -> Match:
    kept = [node for node in match.nodes if not is_left_out(node)]
    names = {node.name for node in kept}
    # If an object's first name is left out, its next hard link must stand for the object itself.
    orphaned = {
        id(node)
        for node in kept
        if isinstance(node, LinkNode) and node.kind == "hard" and target_of(node) not in names
    }
    nodes = [each for node in kept for each in (_through_link(node) if id(node) in orphaned else [node])]
    return match._replace(nodes=[node for node in nodes if not is_left_out(node)] if orphaned else nodes)


def _filtered(match: Match, exclude: Sequence[str]) -> Match:
    if match.kind != "pattern" and not exclude:
        return match
    used: set[str] = set()

    def excluded(node: Node) -> bool:
        hits = [pattern for pattern in exclude if excludes(pattern, match, node)]
        used.update(hits)
        return bool(hits)

    return without(match, excluded)._replace(exclude=exclude, excluded_by=frozenset(used))


def match_in(container: Container, address: Address, exclude: Sequence[str] = ()) -> Match:
    with hiding_name(address):
        match = _match_name(container, address)
        # The parts of quantized weights are not listed, but a pattern that finds nothing else may mean them.
        match = match if match.nodes else _match_name(container.as_parts(), address)
        if not match.nodes:
            raise _no_such_name(container, split_index(address.name or "")[0])
    return _filtered(match, exclude)


def _may_match(files: Files, address: Address, raw: RawOptions) -> bool:
    try:
        return bool(_match_name(files.open(address.file, raw), address).nodes)
    except TensorError:
        # The caller meets this again, and reports it for that file.
        return True


def note_files_without_match(text: str, matching: int, files: int) -> None:
    if 0 < matching < files:
        note(f"{files - matching} of the {files} files have nothing that matches {text}")


def with_matches(files: Files, text: str, addresses: list[Address], raw: RawOptions) -> list[Address]:
    """The addresses, without the files in which a name pattern finds nothing, unless that is every file."""
    if len(addresses) == 1 or not is_pattern(addresses[0].name or ""):
        return addresses
    hits = [address for address in addresses if _may_match(files, address, raw)]
    note_files_without_match(text, len(hits), len(addresses))
    return hits or addresses[:1]
