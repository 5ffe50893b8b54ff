"""Comparing two opened tensors."""

from collections.abc import Mapping

from tensorcli.core.dtypes import (
    DType,
    component,
    is_complex,
    is_inexact,
    is_long_double,
    is_number,
    may_be_narrow_float,
    require_number,
    unstated_type,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import label_conflict
from tensorcli.core.floats import float_format
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.kernels.differences import Differences, Findings
from tensorcli.kernels.error_metrics import ErrorMetrics
from tensorcli.kernels.logits import Logits
from tensorcli.kernels.row_errors import RowMetrics
from tensorcli.kernels.tolerance import QuickCheck, QuickResult, Tolerance, can_check_quickly
from tensorcli.ops.compare.pairs import DiffOptions as DiffOptions
from tensorcli.ops.compare.pairs import Pair, paired
from tensorcli.ops.execute.batches import SMALL_TENSOR, fold_each
from tensorcli.ops.execute.passes import fold, partial_states
from tensorcli.ops.reports.verdicts import Comparison, Neighbourhood, ShapeAndType
from tensorcli.ops.show.suggestions import print_command_around
from tensorcli.ops.show.windows import marked, read_windows, region_around
from tensorcli.ops.variables.variable import Variable


def differences(pair: Pair) -> Differences:
    """The reducer that measures a pair. It measures rows too if the report or a tolerance needs them."""
    actual, expected = (side.values for side in pair.sides)
    has_rows = _needs_figures(pair.options) or pair.actual.origin.selected.is_one_of_many
    return Differences(
        actual.dtype, expected.dtype, pair.options.tolerance, pair.step, actual.shape if has_rows else ()
    )


def with_forms(
    result: Comparison, actual: ShapeAndType, expected: ShapeAndType, *, wrong_type: bool
) -> Comparison:
    result = result._replace(forms=(actual, expected))
    if actual.shape != expected.shape:
        shapes = ["null" if form.shape is None else form.shape for form in (actual, expected)]
        return result._replace(
            status="shape", detail=f"the shape is {shapes[0]}, and {shapes[1]} is expected"
        )
    if wrong_type:
        detail = f"the dtype is {actual.type_name}, and {expected.type_name} is expected"
        return result._replace(status="dtype", detail=f"{detail}; --any-dtype allows that")
    return result


def _rounding(*dtypes: DType) -> float | None:
    floats = [component(dtype) for dtype in dtypes if is_inexact(dtype) and not is_long_double(dtype)]
    return max((2.0 ** -(float_format(dtype).mantissa_bits + 1) for dtype in floats), default=None)


def _needs_figures(options: DiffOptions) -> bool:
    """Whether error metrics are needed. If so, only equal tensors can skip being measured."""
    return options.measure or options.table or options.logits or options.tolerance.judges_whole


def _has_scores(pair: Pair) -> bool:
    """Integers among many tensors are token ids or the like. The zeros of a mask would count as scores."""
    values, mask = pair.actual.values, pair.options.mask
    dtypes = [side.values.dtype for side in pair.sides]
    if pair.actual.origin.selected.is_one_of_many and not any(map(is_inexact, dtypes)):
        return False
    if pair.left_out and mask and mask.values.ndim == values.ndim:
        return False
    is_real = all(is_number(dtype) and not is_complex(dtype) for dtype in dtypes)
    return is_real and values.ndim > 0 and values.shape[-1] > 1


class Comparer:
    """Compares one pair after another."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # The tensors of a file tend to pass or fail alike, and a quick test that fails is wasted time.
        self._last_needed_measuring = False
        self._measured_ahead: dict[str, Findings | TensorError | None] = {}

    def expects_to_measure(self, options: DiffOptions) -> bool:
        """Without `_needs_figures`, measuring a pair that the quick test passes would change its report."""
        return self._last_needed_measuring and _needs_figures(options)

    def measure_ahead(self, pairs: Mapping[str, Pair]) -> None:
        """Measure the coming pairs in one pass, so that workers do not sit idle at the end of each pair."""
        folds = {
            name: ([side.values for side in pair.sides], differences(pair))
            for name, pair in pairs.items()
            if pair.actual.values.shape == pair.expected.values.shape
            and pair.actual.values.size >= SMALL_TENSOR
            and (pair.options.any_dtype or not pair.types_differ)
        }
        computes = all(reducer.is_compiled for _, reducer in folds.values())
        found = fold_each(self.engine, next(iter(folds), ""), list(folds.values()), computes=computes)
        self._measured_ahead = dict(zip(folds, found, strict=True))

    def _prove(self, label: str, pair: Pair) -> QuickResult:
        """The quick test. It gives up at the first block that it cannot prove to pass."""
        tensors, tolerance = [side.values for side in pair.sides], pair.options.tolerance
        actual, expected = (tensor.dtype for tensor in tensors)
        if not tensors[0].size:
            return QuickResult(True, True)
        if _needs_figures(pair.options):
            tolerance = Tolerance(equal_nan=tolerance.equal_nan)
        if self._last_needed_measuring or not can_check_quickly(actual, expected):
            return QuickResult(False)
        quick_check, proof = QuickCheck(actual, expected, tolerance), QuickResult(True, True)
        for more in partial_states(self.engine, label, tensors, quick_check):
            proof = quick_check.merge(self.engine.backend, proof, more)
            if not proof.passes:
                break
        return proof

    def _with_logits(self, result: Comparison, pair: Pair) -> Comparison:
        actual, expected = tensors = [side.values for side in pair.sides]
        if _has_scores(pair):
            found = fold(
                self.engine, result.name, tensors, Logits(actual.dtype, expected.dtype, actual.shape)
            )
            result = result._replace(logits=found and found.figures())
        if result.status == "equal" or not (broken := pair.options.tolerance.broken_by_logits(result.logits)):
            return result
        return result._replace(status="different", detail="; ".join(filter(None, [result.detail, *broken])))

    def compare(self, name: str, pair: Pair) -> tuple[Comparison, Findings | None]:
        """The verdict, and what the pass that measured the values found, if one was needed."""
        result, found = self._compare_values(name, pair)
        if pair.options.logits and result.count_all:
            result = self._with_logits(result, pair)
        if pair.misalignment is None:
            return result, found
        detail = "; ".join(filter(None, [result.detail, pair.misalignment]))
        return result._replace(status="different" if result.ok else result.status, detail=detail), found

    def _compare_values(self, name: str, pair: Pair) -> tuple[Comparison, Findings | None]:
        (actual, left), (expected, right) = ((side.origin, side.values) for side in pair.sides)
        options = pair.options
        result = with_forms(
            Comparison(name, actual.address, expected.address, "equal"),
            ShapeAndType(left.shape, actual.type_name),
            ShapeAndType(right.shape, expected.type_name),
            wrong_type=pair.types_differ and not options.any_dtype,
        )
        if not result.ok:
            return result, None
        if not options.any_dtype and (conflict := label_conflict(actual.node.labels, expected.node.labels)):
            return result._replace(status="dtype", detail=conflict), None
        for origin, dtype, other in ((actual, left.dtype, right.dtype), (expected, right.dtype, left.dtype)):
            if may_be_narrow_float(dtype) and is_number(other):
                # Bytes equal no number, so every value would be called different.
                raise unstated_type(dtype, f"{origin.selected.number + 1}=").about(origin.address)
        if not options.tolerance.equal_nan and may_be_narrow_float(left.dtype):
            # Equal bytes may still be NaN.
            require_number(left.dtype, "--no-equal-nan")
        result = result._replace(
            count_all=left.size - pair.left_out,
            mismatches=0,
            rounding=_rounding(left.dtype, right.dtype),
            is_void=actual.picks_nothing or expected.picks_nothing,
        )
        if (found := self._measured_ahead.pop(name, None)) is None:
            if (proof := self._prove(name, pair)).passes:
                return _proved(result, proof, left, right), None
            reducer = differences(pair)
            found = fold(self.engine, name, [left, right], reducer, computes=reducer.is_compiled)
        if isinstance(found, TensorError):
            raise found
        assert found is not None
        found = found._replace(sums=found.sums._replace(pairs=found.sums.pairs - pair.left_out))
        self._last_needed_measuring = found.is_unequal if _needs_figures(options) else found.mismatches > 0
        return _measured(result, pair, found), found


def _proved(result: Comparison, proof: QuickResult, *tensors: Tensor) -> Comparison:
    if not proof.equal:
        return result._replace(status="close", max_abs=proof.largest)
    if not proof.has_finite:
        return result
    zero = 0.0 if any(is_inexact(tensor.dtype) for tensor in tensors) else 0
    figures = ErrorMetrics.of_equal(all_zero=not proof.has_nonzero)
    rows = RowMetrics() if proof.has_nonzero and tensors[0].ndim > 1 else None
    return result._replace(max_abs=zero, max_rel=0.0, max_ulp=0, figures=figures, rows=rows)


def _measured(result: Comparison, pair: Pair, found: Findings) -> Comparison:
    tolerance, figures, rows = pair.options.tolerance, found.sums.figures(), found.rows.figures()
    broken = tolerance.broken_rules(figures, rows) if found.sums.error_squares else []
    result = result._replace(
        status="different" if found.mismatches or broken else "close" if found.is_unequal else "equal",
        detail="; ".join(broken) or None,
        mismatches=found.mismatches,
        max_abs=found.max_abs,
        max_rel=found.max_rel,
        max_ulp=None if pair.actual.origin.encoding.operands and found.is_unequal else found.max_ulp,
        figures=figures,
        rows=rows,
        worst=found.worst,
        box=found.box,
    )
    if not tolerance.judges_values and found.is_unequal:
        worst = found.worst[: max(1, found.mismatches)]
        result = result._replace(mismatches=found.mismatches or None, max_rel=None, max_ulp=None, worst=worst)
    if result.ok or not found.worst:
        return result
    at = found.worst[0].at
    commands = (
        print_command_around(side.origin, side.unmove(at) if side.unmove else at) for side in pair.sides
    )
    return result._replace(commands=tuple(filter(None, commands)))


def failing_spot(engine: Engine, pair: Pair, found: Findings) -> Neighbourhood | None:
    """The surroundings of the worst value, if they are numbers and there are any."""
    tensors = [side.values for side in pair.sides]
    if not found.worst or tensors[0].size == 1 or not all(is_number(tensor.dtype) for tensor in tensors):
        return None
    at = found.worst[0].at
    region = region_around(at, tensors[0].shape, rows=3, columns=5)
    actual, expected = (read_windows(engine, tensor, [region])[0].copy() for tensor in tensors)
    failing = differences(pair).failing(actual, expected) | marked(at, region)
    return Neighbourhood(at, region, (actual, expected), failing)


def compare(
    engine: Engine, name: str, actual: Variable, expected: Variable, options: DiffOptions
) -> Comparison:
    return Comparer(engine).compare(name, paired(engine, actual, expected, options))[0]
