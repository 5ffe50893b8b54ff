"""Trying each kind of hint on a pair that fails."""

from tensorcli.core.dtypes import is_number
from tensorcli.engines.base import Engine
from tensorcli.kernels.differences import Findings
from tensorcli.ops.compare.hints import changed, moved, partly
from tensorcli.ops.compare.hints.case import Case
from tensorcli.ops.compare.pairs import Pair
from tensorcli.ops.reports.verdicts import Hint

# So few values agree by chance too often.
_LEAST_VALUES = 5


def _reorderings(case: Case, earlier: list[Hint]) -> list[Hint]:
    """A flip or a shift says more than a list of indexes does, unless they are three, as colours are."""
    moves = [hint for hint in earlier if hint.kind in ("transposed", "reversed", "shifted")]
    axes = [hint.facts["axis"] for hint in moves if "axis" in hint.facts]
    tried = [axis for axis in axes if case.shape[axis] == 3] if moves else range(len(case.shape))
    return list(moved.permuted_hints(case, tried))


def hints_for(engine: Engine, pair: Pair, found: Findings | None) -> list[Hint]:
    """The simplest first. `found` is None where the shapes differ."""
    if pair.misalignment:
        return []
    actual, expected = (side.values for side in pair.sides)
    if not (
        is_number(actual.dtype)
        and is_number(expected.dtype)
        and actual.size == expected.size >= _LEAST_VALUES
    ):
        return []
    case = Case(engine, pair, found)
    if found is None:
        return list(moved.reshaped_hints(case)) or list(moved.transposed_hints(case))
    of_all_values = (
        moved.transposed_hints,
        moved.reversed_hints,
        changed.byte_swapped_hints,
        changed.precision_hints,
        changed.rounding_hints,
        changed.scaled_hints,
        moved.shifted_hints,
    )
    hints = [hint for kind in of_all_values for hint in kind(case)]
    hints += _reorderings(case, hints)
    return (
        hints
        or list(changed.wrapped_hints(case))
        or [*partly.unwritten_hints(case), *partly.confined_hints(case)]
    )
