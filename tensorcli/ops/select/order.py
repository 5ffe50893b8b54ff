"""Whether a listing follows the order in which its tensors were written, or only their names."""

from collections import Counter

from tensorcli.core.nodes import GroupNode
from tensorcli.ops.select.operands import Operand


def records_order(operand: Operand) -> bool:
    """A group with one member has only one order, whatever its file records."""
    for match in operand.matches:
        members = Counter(node.name.rpartition("/")[0] for node in match.nodes if node.name)
        for name in (name for name, count in members.items() if count > 1):
            group = match.container.find(name)
            if not (isinstance(group, GroupNode) and match.container.records_order(group)):
                return False
    # The files of a pattern are taken by name.
    return len(operand.matches) == 1
