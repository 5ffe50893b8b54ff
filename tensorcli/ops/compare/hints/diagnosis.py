"""Trying each kind of hint on a pair that fails."""

from collections.abc import Mapping

from tensorcli.core.dtypes import is_number
from tensorcli.kernels.differences import Findings
from tensorcli.ops.compare.hints import changed, moved, partly
from tensorcli.ops.compare.hints.blocked import blocked_hints
from tensorcli.ops.compare.hints.case import Case
from tensorcli.ops.compare.hints.fitted import fitted_hints
from tensorcli.ops.compare.pairs import Pair
from tensorcli.ops.reports.verdicts import Hint
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.workspace import Workspace

# With fewer values than this, a hint would fit by chance too often.
_LEAST_VALUES = 5


def _reorderings(case: Case, earlier: list[Hint]) -> list[Hint]:
    """Hints about order. A flip or shift beats a list of indexes, except for three, which may be colours."""
    moves = [hint for hint in earlier if hint.kind in ("transposed", "reversed", "shifted")]
    axes = [hint.facts["axis"] for hint in moves if "axis" in hint.facts]
    tried = [axis for axis in axes if case.shape[axis] == 3] if moves else range(len(case.shape))
    return list(moved.permuted_hints(case, tried))


def hints_for(
    work: Workspace, pair: Pair, found: Findings | None, others: Mapping[str, Selected]
) -> list[Hint]:
    """The simplest first. `found` is None where the shapes differ. `others` has the tensors of EXPECTED."""
    # A hint is tested on a sample, which a rule on logits cannot judge.
    if pair.misalignment or not pair.options.tolerance.judges_others:
        return []
    actual, expected = (side.values for side in pair.sides)
    if not (is_number(actual.dtype) and is_number(expected.dtype) and expected.size >= _LEAST_VALUES):
        return []
    case = Case(work.engine, pair, found)
    if actual.size != expected.size:
        return blocked_hints(case) or list(moved.swapped_hints(case, work, others))
    if found is None:
        return list(moved.reshaped_hints(case)) or list(moved.transposed_hints(case)) or blocked_hints(case)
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
    if [hint.kind for hint in hints] == ["scaled"] and not case.pair.options.tolerance.is_exact:
        # A tolerance lets one factor pass for many that are only alike.
        return list(fitted_hints(case, **hints[0].facts)) or hints
    return (
        hints
        or list(changed.wrapped_hints(case))
        or [*partly.unwritten_hints(case), *partly.confined_hints(case)]
        or list(moved.swapped_hints(case, work, others))
        or blocked_hints(case)
        or list(fitted_hints(case))
    )
