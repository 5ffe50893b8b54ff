"""Trying each kind of hint on a pair that fails."""

from collections.abc import Mapping

from tensorcli.core.dtypes import is_number
from tensorcli.kernels.differences import Findings
from tensorcli.ops.compare.hints import changed_values, moved_values, wrong_parts
from tensorcli.ops.compare.hints.failing_pair import FailingPair
from tensorcli.ops.compare.hints.row_offsets import fitted_hints
from tensorcli.ops.compare.hints.tiled_layouts import blocked_hints
from tensorcli.ops.compare.pairs import Pair
from tensorcli.ops.reports.verdicts import Hint
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.workspace import Workspace

# With fewer values than this, a hint would fit by chance too often.
_LEAST_VALUES = 5


def _reorderings(case: FailingPair, earlier: list[Hint]) -> list[Hint]:
    """Hints about order. A flip or shift beats a list of indexes, except for three, which may be colours."""
    moves = [hint for hint in earlier if hint.kind in ("transposed", "reversed", "shifted")]
    axes = [hint.facts["axis"] for hint in moves if "axis" in hint.facts]
    tried = [axis for axis in axes if case.shape[axis] == 3] if moves else range(len(case.shape))
    return list(moved_values.permuted_hints(case, tried))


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
    case = FailingPair(work.engine, pair, found)
    if actual.size != expected.size:
        return blocked_hints(case) or list(moved_values.swapped_hints(case, work, others))
    if found is None:
        return (
            list(moved_values.reshaped_hints(case))
            or list(moved_values.transposed_hints(case))
            or blocked_hints(case)
        )
    of_all_values = (
        moved_values.transposed_hints,
        moved_values.reversed_hints,
        changed_values.byte_swapped_hints,
        changed_values.precision_hints,
        changed_values.rounding_hints,
        changed_values.scaled_hints,
        moved_values.shifted_hints,
    )
    hints = [hint for kind in of_all_values for hint in kind(case)]
    hints += _reorderings(case, hints)
    if [hint.kind for hint in hints] == ["scaled"] and not case.pair.options.tolerance.is_exact:
        # A tolerance lets one factor pass for many that are only alike.
        return list(fitted_hints(case, **hints[0].facts)) or hints
    return (
        hints
        or list(changed_values.wrapped_hints(case))
        or [*wrong_parts.unwritten_hints(case), *wrong_parts.confined_hints(case)]
        or list(moved_values.swapped_hints(case, work, others))
        or blocked_hints(case)
        or list(fitted_hints(case))
    )
