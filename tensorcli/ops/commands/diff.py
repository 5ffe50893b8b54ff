"""`diff`: pairing what two addresses name, and comparing each pair."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.core.address import is_within, normal_name, relative_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, LinkNode, Node, TensorNode, Unreadable
from tensorcli.ops.compare.attributes import differing
from tensorcli.ops.compare.tensors import DiffOptions, compare, compare_forms
from tensorcli.ops.reports import Comparison, DiffReport
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.inputs import Workspace
from tensorcli.ops.select.matching import Match, note_unfollowed, only_tensor
from tensorcli.storage.locations import is_stream


class _Side(NamedTuple):
    match: Match
    node: Node

    @property
    def description(self) -> str:
        """What it is, in words that are equal only for the same kind, and for links the same target."""
        if not isinstance(self.node, LinkNode):
            return "a group" if isinstance(self.node, GroupNode) else "a tensor"
        target, root = self.node.target, self.match.root
        if self.node.kind != "external" and root and is_within(target, root):
            target = "/" + relative_name(normal_name(target), root)
        return f"a {self.node.kind} link to {target}"


def _by_name(text: str, matches: Sequence[Match]) -> dict[str, _Side]:
    sides: dict[str, _Side] = {}
    for match in matches:
        for node in match.unlinked().nodes:
            name = node.name if match.kind == "tensor" else relative_name(node.name, match.root)
            if name in sides and not isinstance(node, GroupNode):
                raise TensorError(
                    f"{text} names '{name}' in several files", "Compare one pair of files at a time."
                )
            sides.setdefault(name, _Side(match, node))
    return sides


def _pairs(work: Workspace, texts: Sequence[str]) -> list[tuple[str, _Side | None, _Side | None]]:
    matches = [work.match(text) for text in texts]
    if any(len(found) == 1 and found[0].kind == "tensor" for found in matches):
        actual, expected = (_Side(*only_tensor(*pair)) for pair in zip(texts, matches, strict=True))
        return [(actual.node.name, actual, expected)]
    if not any(match.tensors() for found in matches for match in found):
        raise TensorError(
            f"there is nothing to compare: neither {texts[0]} nor {texts[1]} holds a tensor",
            "Look at them with: tensorcli inspect",
        )
    for match in matches[0]:
        note_unfollowed(match)
    actuals, expecteds = (_by_name(*pair) for pair in zip(texts, matches, strict=True))
    return [(name, actuals.get(name), expecteds.get(name)) for name in actuals | expecteds]


def _with_attributes(result: Comparison, actual: Node, expected: Node) -> Comparison:
    attrs = [actual.attrs(), expected.attrs()]
    unreadable = [
        f"{key}: {value.reason}"
        for each in attrs
        for key, value in each.items()
        if isinstance(value, Unreadable)
    ]
    if unreadable:
        return result._replace(status="unreadable", detail=f"cannot read the attribute {unreadable[0]}")
    if not (keys := differing(attrs)):
        return result
    shown = [
        f"{key} is {' and '.join(str(each.get(key, 'not set'))[:60] for each in attrs)} is expected"
        for key in keys[:5]
    ]
    detail = "; ".join(
        [*filter(None, [result.detail]), f"{len(keys)} attribute(s) differ: {'; '.join(shown)}"]
    )
    return result._replace(status="different" if result.ok else result.status, detail=detail)


def _compare_tensors(
    work: Workspace, result: Comparison, sides: Sequence[_Side], options: DiffOptions
) -> Comparison:
    nodes = [side.node for side in sides if isinstance(side.node, TensorNode)]
    if any(node.is_null for node in nodes):
        shapes = ["null" if node.is_null else node.shape for node in nodes]
        return compare_forms(result, shapes, [node.type_name for node in nodes], options)
    try:
        actual, expected = (work.open(sides[number].match, node, number) for number, node in enumerate(nodes))
        return compare(work.engine, result.name, actual, expected, options)
    except TensorError as error:
        return result._replace(status="unreadable", detail=str(error))


def _compare_pair(
    work: Workspace, name: str, actual: _Side | None, expected: _Side | None, options: DiffOptions
) -> Comparison | None:
    """None for a group with nothing to report: groups count by their contents."""
    sides = [side for side in (actual, expected) if side is not None]
    only_groups = all(isinstance(side.node, GroupNode) for side in sides)
    result = Comparison(name, actual and actual.node.address, expected and expected.node.address, "equal")
    if actual is None or expected is None:
        has_attrs = options.attrs and bool(sides[0].node.attrs())
        return (
            None
            if only_groups and not has_attrs
            else result._replace(status="extra" if actual else "missing")
        )
    if actual.description != expected.description:
        return result._replace(
            status="different", detail=f"it is {actual.description}, and {expected.description} is expected"
        )
    if isinstance(actual.node, TensorNode):
        result = _compare_tensors(work, result, sides, options)
    if options.attrs and result.status != "unreadable":
        result = _with_attributes(result, actual.node, expected.node)
    return None if only_groups and result.ok else result


def diff(work: Workspace, actual: str, expected: str, options: DiffOptions) -> DiffReport:
    pairs = _pairs(work, [actual, expected])
    if actual == expected and is_stream(split_address(actual).file):
        raise TensorError(f"{actual} is read once, so it would be compared with itself", "Name a file too.")
    results = (_compare_pair(work, *pair, options) for pair in pairs)
    report = DiffReport(actual, expected, str(options.tolerance), [result for result in results if result])
    if (
        report.ok
        and any(each.is_void for each in report.comparisons)
        and not any(each.count_all for each in report.comparisons)
    ):
        raise TensorError(
            f"there is nothing to compare: no value of {actual} is selected",
            "Check the index and the layout.",
        )
    return report
