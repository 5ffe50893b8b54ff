"""Working on many tensors: pair the operands' objects into rows, then do something for each row."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tensorcli.core import interrupts
from tensorcli.core.address import name_matcher
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.nodes import GroupNode, LinkNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.ops.select.matching import dotted_pattern
from tensorcli.ops.select.operands import Operand, Selected

Outcome = TypeVar("Outcome")


class Row(NamedTuple):
    """The objects that go together: one for each operand, or None where an operand lacks the name."""

    name: str
    sides: tuple[Selected | None, ...]

    @property
    def present(self) -> list[Selected]:
        return [side for side in self.sides if side is not None]

    @property
    def first(self) -> Selected:
        return self.sides[0] or self.present[0]

    def has(self, kind: type) -> bool:
        return isinstance(self.first.node, kind) or any(isinstance(side.node, kind) for side in self.present)


def one_by_one(*operands: Operand) -> list[Row]:
    """A row for each object, on its own."""
    return [Row(each.name, (each,)) for operand in operands for each in operand.selected()]


def _by_name(operand: Operand) -> dict[str, Selected]:
    found: dict[str, Selected] = {}
    for each in operand.selected():
        if found.setdefault(each.relative_name, each) is not each and not isinstance(each.node, GroupNode):
            raise TensorError(
                f"{operand.text} names '{each.relative_name}' in several files",
                "Give those files one at a time.",
            )
    return found


def paired_by_name(*operands: Operand) -> list[Row]:
    """A row for each name that any operand has, in the order in which the names first appear."""
    tables = list(map(_by_name, operands))
    names = dict.fromkeys(name for table in tables for name in table)
    rows = [Row(name, tuple(table.get(name) for table in tables)) for name in names]
    for row in rows:
        unopened = next((side.tensor for side in row.present if side.node.may_hold_others), None)
        if unopened and not all(side and isinstance(side.node, TensorNode) for side in row.sides):
            # Raise the error of a part that could not be opened. Otherwise the names in it would look
            # missing.
            with concerning(unopened.address):
                unopened.open()
    return rows


def require_paired(operands: Sequence[Operand], rows: Sequence[Row], hint: str) -> None:
    """Refuse a name that is a tensor in one operand and not in another."""
    is_tensor = [
        [side is not None and isinstance(side.node, TensorNode) for side in row.sides] for row in rows
    ]
    odd = [
        (row, flags.index(False))
        for row, flags in zip(rows, is_tensor, strict=True)
        if any(flags) and not all(flags)
    ]
    if odd:
        row, at = odd[0]
        more = ", ".join(f"'{row.name}'" for row, _ in odd[1:4]) + (", ..." if len(odd) > 4 else "")
        raise TensorError(
            f"{operands[at].text} has no tensor '{row.name}', which other inputs have"
            + (f"; {len(odd) - 1} more names do not pair ({more})" if len(odd) > 1 else ""),
            hint,
        )


def names_matching(rows: Sequence[Row], option: str, pattern: str) -> list[str]:
    """The rows of tensors that an option's pattern is for."""
    for matches in map(name_matcher, (pattern, dotted_pattern(pattern))):
        tensors = (row for row in rows if isinstance(row.first.node, TensorNode))
        if names := [row.name for row in tensors if matches(row.name) or matches(row.first.name)]:
            return names
    raise TensorError(f"{option} matches no tensor", "Check the pattern.")


def only_common(rows: Sequence[Row]) -> list[Row]:
    """For `--common`: the rows in which every operand has the name."""
    counted = [row for row in rows if not all(isinstance(side.node, GroupNode) for side in row.present)]
    lacking = [row for row in counted if None in row.sides]
    if len(lacking) == len(counted):
        firsts = (next((row.name for row in counted if row.sides[at]), None) for at in (0, -1))
        examples = " and ".join(f"'{name}'" for name in firsts if name)
        raise TensorError(
            "the inputs have no name in common" + (f": they start with {examples}" if examples else ""),
            "Make the names agree with --rename.",
        )
    if lacking:
        note(
            f"--common leaves out {len(lacking)} of {len(counted)} names, "
            f"which not every input has, such as '{lacking[0].name}'"
        )
    return [row for row in rows if None not in row.sides]


class Walk(ABC, Generic[Outcome]):
    """What a command does with each kind of row. None leaves a row out of the outcomes."""

    @abstractmethod
    def tensor(self, row: Row) -> Outcome | None:
        """A row in which at least one side is a tensor."""

    def link(self, row: Row) -> Outcome | None:
        """A row with no tensor and at least one link."""
        return None

    def group(self, row: Row) -> Outcome | None:
        """A row of groups only. Their contents follow in rows of their own."""
        return None

    def over(self, rows: Iterable[Row]) -> list[Outcome]:
        outcomes = []
        for row in rows:
            interrupts.checkpoint()
            if row.has(TensorNode):
                outcome = self.tensor(row)
            else:
                outcome = self.link(row) if row.has(LinkNode) else self.group(row)
            if outcome is not None:
                outcomes.append(outcome)
        return outcomes
