"""`diff`: pairing what two addresses name, and comparing each pair."""

from tensorcli.core.address import is_within, normal_name, relative_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, LinkNode, Node, TensorNode, Unreadable
from tensorcli.ops.compare.attributes import differing
from tensorcli.ops.compare.tensors import DiffOptions, compare, compare_forms
from tensorcli.ops.reports.verdicts import Comparison, DiffReport
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.walk import Row, Walk, paired_by_name
from tensorcli.ops.select.workspace import Workspace
from tensorcli.storage.locations import is_stream


def _kind(side: Selected) -> str:
    """What it is, in words that are equal only for the same kind, and for links the same target."""
    node = side.node
    if not isinstance(node, LinkNode):
        return "a group" if isinstance(node, GroupNode) else "a tensor"
    target, root = node.target, side.match.root
    if node.kind != "external" and root and is_within(target, root):
        target = "/" + relative_name(normal_name(target), root)
    return f"a {node.kind} link to {target}"


def _pairs(actual: Operand, expected: Operand) -> list[Row]:
    if actual.names_one_tensor or expected.names_one_tensor:
        first = actual.only_tensor()
        return [Row(first.name, (first, expected.only_tensor()))]
    if not (actual.has_tensors or expected.has_tensors):
        raise TensorError(
            f"there is nothing to compare: neither {actual.text} nor {expected.text} holds a tensor",
            "Look at them with: tensorcli inspect",
        )
    actual.note_unfollowed_links()
    return paired_by_name(actual, expected)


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


class _Comparer(Walk[Comparison]):
    def __init__(self, work: Workspace, options: DiffOptions) -> None:
        self.work, self.options = work, options

    def _values(self, result: Comparison, actual: Selected, expected: Selected) -> Comparison:
        nodes = (actual.tensor, expected.tensor)
        if any(node.is_null for node in nodes):
            shapes = ["null" if node.is_null else node.shape for node in nodes]
            return compare_forms(result, shapes, [node.type_name for node in nodes], self.options)
        try:
            inputs = self.work.open(actual), self.work.open(expected)
            return compare(self.work.engine, result.name, *inputs, self.options)
        except TensorError as error:
            return result._replace(status="unreadable", detail=str(error))

    def tensor(self, row: Row) -> Comparison:
        actual, expected = row.sides
        result = Comparison(
            row.name, actual and actual.node.address, expected and expected.node.address, "equal"
        )
        if actual is None or expected is None:
            return result._replace(status="extra" if actual else "missing")
        is_same_link = isinstance(actual.node, LinkNode) and actual.node.leads_where(expected.node)
        if _kind(actual) != _kind(expected) and not is_same_link:
            detail = f"it is {_kind(actual)}, and {_kind(expected)} is expected"
            return result._replace(status="different", detail=detail)
        if isinstance(actual.node, TensorNode):
            result = self._values(result, actual, expected)
        if self.options.attrs and result.status != "unreadable":
            result = _with_attributes(result, actual.node, expected.node)
        return result

    def link(self, row: Row) -> Comparison:
        return self.tensor(row)

    def group(self, row: Row) -> Comparison | None:
        """Groups count by their contents, so only their attributes can get them reported."""
        if not (self.options.attrs and any(side.node.attrs() for side in row.present)):
            return None
        result = self.tensor(row)
        return None if result.ok else result


def diff(work: Workspace, actual: str, expected: str, options: DiffOptions) -> DiffReport:
    rows = _pairs(*work.select_all([actual, expected]))
    if actual == expected and is_stream(split_address(actual).file):
        raise TensorError(f"{actual} is read once, so it would be compared with itself", "Name a file too.")
    report = DiffReport(actual, expected, str(options.tolerance), _Comparer(work, options).over(rows))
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
