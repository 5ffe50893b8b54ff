"""Turning the rows that names left unpaired into pairs: proposing them, and comparing each in full."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tensorcli.core.dtypes import is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import TensorNode
from tensorcli.core.notes import note
from tensorcli.ops.compare.by_value.guesses import Slice, Unpaired
from tensorcli.ops.compare.by_value.proposing import Proposal, Proposer
from tensorcli.ops.compare.pairs import DiffOptions, Pairing
from tensorcli.ops.reports.verdicts import Comparison, Matched
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.select.walk import Row, only_common
from tensorcli.ops.variables.rearranging import Rearranging
from tensorcli.ops.workspace import Workspace

# Compares rows in full, given their pairings by name.
Verify = Callable[[list[Row], Mapping[str, Pairing]], list[Comparison]]


class _Pair(NamedTuple):
    row: Row
    pairing: Pairing
    comparison: Comparison


def _name(tensor: Unpaired, cut: Slice | None) -> str:
    return f"{tensor.name}[{cut}]" if cut else tensor.name


def _part(tensor: Unpaired, cut: Slice | None) -> Selected:
    whole = tensor.selected
    return whole._replace(match=whole.match._replace(index_text=str(cut))) if cut else whole


def _pairing(proposal: Proposal) -> tuple[Row, Pairing]:
    (owner, _, axes, cut), other = proposal
    tensors, shape = proposal.tensors, proposal.guess.values().shape
    how = "slice" if cut else "transposed" if axes else "same" if shape == other.shape else "reshaped"
    move, still = Rearranging(axes, None if shape == other.shape else other.shape), Rearranging()
    cuts = (None, cut) if owner.side else (cut, None)
    return Row(_name(tensors[0], cuts[0]), tuple(map(_part, tensors, cuts))), Pairing(
        Matched(tensors[1].name, how, cut and str(cut)),
        (still, move) if owner.side else (move, still),
        None if cut else (tensors[0].variable, tensors[1].variable),
    )


def _is_unpaired(row: Row) -> bool:
    """Tensors of one name and two shapes may be each other's transposes, or have other partners."""
    nodes = [side.node for side in row.present]
    shapes = {node.shape for node in nodes if isinstance(node, TensorNode)}
    return len(shapes) == len(nodes)


def _is_alike(failed: Comparison) -> bool:
    """Whether two tensors that fail are still best shown as a pair."""
    error, mismatches = failed.figures.rel_l2, failed.mismatches or math.inf
    return (error is not None and error < 0.5) or 2 * mismatches <= (failed.count_all or 0)


class ValueMatcher:
    def __init__(self, work: Workspace, rows: Sequence[Row], options: DiffOptions, verify: Verify) -> None:
        self.work, self.options, self.verify, self._rows = work, options, verify, rows
        self._sides: tuple[dict[str, Unpaired], ...] = ({}, {})
        for row in filter(_is_unpaired, rows):
            for side, selected in enumerate(row.sides):
                # A tensor that cannot be opened stays unpaired, and so fails.
                with suppress(TensorError):
                    if selected and is_number((variable := work.open(selected)).values.dtype):
                        self._sides[side][row.name] = Unpaired(row.name, side, selected, variable)
        self._pairs: dict[Proposal, _Pair] = {}
        self._match()

    def _proposed(self, sides: list[list[Unpaired]], *, reads_all: bool) -> dict[Proposal, _Pair]:
        """A graph's constants come last, so that none takes the partner of a weight."""
        proposer = Proposer(self.work.engine, self.options, reads_all=reads_all)
        weights = [[each for each in side if not each.selected.tensor.is_constant] for side in sides]
        proposer.propose_whole(weights)
        proposer.propose_slices(weights)
        if weights != sides:
            proposer.propose_whole(sides)
        made = list(map(_pairing, proposer.proposals))
        comparisons = self.verify([row for row, _ in made], {row.name: pairing for row, pairing in made})
        found = zip(proposer.proposals, made, comparisons, strict=True)
        return {proposal: _Pair(*pair, comparison) for proposal, pair, comparison in found}

    def _set_failures_aside(self) -> dict[Proposal, _Pair]:
        failed = {key: pair for key, pair in self._pairs.items() if pair.comparison.status == "different"}
        for proposal in failed:
            proposal.release()
            del self._pairs[proposal]
        return failed

    def _match(self) -> None:
        sides = [list(side.values()) for side in self._sides]
        self._pairs = self._proposed(sides, reads_all=False)
        if not (failed := self._set_failures_aside()):
            return
        # Samples cannot tell apart tensors that differ in few places, so a failure may be the wrong pair.
        sizes = {tensor.values.size for proposal in failed for tensor in proposal.tensors}
        suspects = [[each for each in side if each.values.size in sizes] for side in sides]
        self._pairs |= self._proposed(suspects, reads_all=True)
        for proposal, pair in (failed | self._set_failures_aside()).items():
            has_constant = any(each.selected.tensor.is_constant for each in proposal.tensors)
            if proposal.is_free and _is_alike(pair.comparison) and not has_constant:
                proposal.take()
                self._pairs[proposal] = pair

    def pairings(self) -> dict[str, Pairing]:
        """By the name of the row. One that has passed need not be compared again."""
        return {
            row.name: pairing._replace(passed=comparison) if comparison.ok else pairing
            for row, pairing, comparison in self._pairs.values()
        }

    def _rest_of(self, row: Row) -> Iterator[Row]:
        """What no pair has taken of a row's tensors."""
        tensors = [side.get(row.name) for side in self._sides]
        if not any(tensor and tensor.taken for tensor in tensors):
            yield row
            return
        for side, (selected, tensor) in enumerate(zip(row.sides, tensors, strict=True)):
            rests = [(row.name, selected)] if selected else []
            if tensor and tensor.taken:
                rests = [(_name(tensor, gap), _part(tensor, gap)) for gap in tensor.gaps()]
            yield from (Row(name, (None, rest) if side else (rest, None)) for name, rest in rests)

    def rows(self) -> list[Row]:
        """Each pair stands where the first of its two tensors stood."""
        waiting: dict[str, list[Row]] = {}
        places = {row.name: at for at, row in enumerate(self._rows)}
        for proposal in sorted(
            self._pairs, key=lambda each: each.guess.cut.span.start if each.guess.cut else 0
        ):
            first = min((tensor.name for tensor in proposal.tensors), key=places.__getitem__)
            waiting.setdefault(first, []).append(self._pairs[proposal].row)
        rows = [each for row in self._rows for each in (*waiting.get(row.name, ()), *self._rest_of(row))]
        if constants := [row.name for row in rows if _is_lone_constant(row)]:
            note(
                f"{len(constants):,} of the graph's constants pair with nothing and are left out, "
                f"such as {constants[0]}"
            )
        rows = [row for row in rows if not _is_lone_constant(row)]
        return self._without_spares(rows) if self.options.common else rows

    def _without_spares(self, rows: list[Row]) -> list[Row]:
        """For `--common`. A wrong tensor pairs with nothing either, so what may be one stays, and fails.

        That is the rest of a fused tensor, and one whose name or size the other side has too.
        """
        one_sided = {row.name for row in self._rows if None in row.sides}
        free = [[each for each in side.values() if not each.taken] for side in self._sides]
        sizes = {each.values.size for each in free[0]} & {each.values.size for each in free[1]}
        spares = one_sided - {each.name for side in free for each in side if each.values.size in sizes}
        suspects = {row.name for row in rows if None in row.sides and row.name not in spares}
        kept = suspects | {row.name for row in only_common([row for row in rows if row.name not in suspects])}
        return [row for row in rows if row.name in kept]


def _is_lone_constant(row: Row) -> bool:
    return None in row.sides and isinstance(node := row.first.node, TensorNode) and node.is_constant
