"""`check`: rules that each tensor must keep."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tensorcli.core.border import PositionMap, ZoneMap
from tensorcli.core.dtypes import DType, dtype_name, is_number, may_be_narrow_float, require_number
from tensorcli.core.errors import TensorError
from tensorcli.core.notes import note
from tensorcli.core.regions import Index, Region, unravel, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.check_rules import (
    Bounds,
    Rule,
    Violation,
    Violations,
    holds_floats,
    out_of_order,
    unless_missing,
)
from tensorcli.kernels.sort_keys import order_of
from tensorcli.ops.execute.passes import fold
from tensorcli.ops.reports.verdicts import Checked, CheckReport, Failure, Neighbourhood, Skipped
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.walk import Row, Walk, one_by_one
from tensorcli.ops.show.suggestions import print_command_around
from tensorcli.ops.show.windows import marked, read_windows, region_around
from tensorcli.ops.variables.origin import Origin
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace

_MISSING = "missing"


class Rules(NamedTuple):
    finite: bool = False
    min: int | float | None = None
    max: int | float | None = None
    # None on an axis is any length.
    shape: tuple[int | None, ...] | None = None
    dtype: DType | None = None
    sorted: bool = False
    descending: bool = False
    allow_missing: bool = False

    @property
    def on_values(self) -> bool:
        return self.finite or self.sorted or self.min is not None or self.max is not None

    @property
    def on_form(self) -> bool:
        return self.shape is not None or self.dtype is not None

    @property
    def shape_text(self) -> str:
        return str(self.shape).replace("None", "*")

    def in_words(self) -> list[str]:
        words = ["finite"] if self.finite else []
        words += [
            f"{name} {bound}" for name, bound in (("min", self.min), ("max", self.max)) if bound is not None
        ]
        words += [] if self.shape is None else [f"shape {self.shape_text}"]
        words += [] if self.dtype is None else [f"dtype {dtype_name(self.dtype)}"]
        if self.sorted:
            words.append("sorted descending" if self.descending else "sorted")
        return words


def _form_failures(rules: Rules, shape: tuple[int, ...] | None, type_name: str) -> list[Failure]:
    failures = []
    if rules.shape is not None and (
        shape is None
        or len(shape) != len(rules.shape)
        or any(wanted not in (None, length) for wanted, length in zip(rules.shape, shape, strict=True))
    ):
        failures.append(
            Failure("shape", f"the shape is {'null' if shape is None else shape}, not {rules.shape_text}")
        )
    if rules.dtype is not None and type_name != dtype_name(rules.dtype):
        failures.append(Failure("dtype", f"the dtype is {type_name}, not {dtype_name(rules.dtype)}"))
    return failures


def _out_of_order(engine: Engine, values: Tensor, rules: Rules) -> Violation | None:
    rule: Rule = partial(out_of_order, order_of(values.dtype, "--sorted", rules.descending))
    if values.has_missing and rules.allow_missing:
        rule = partial(unless_missing, rule, values.dtype)
    if not values.ndim:
        return None
    *leading, last = whole(values.shape)
    neighbours = [sliced(values, (*leading, span)) for span in (last[1:], last[:-1])]
    (violation,) = fold(engine, "checking the order", neighbours, Violations([rule])) or [None]
    return violation and violation._replace(first=(*violation.first[:-1], violation.first[-1] + 1))


def _violations(engine: Engine, variable: Variable, rules: Rules) -> dict[tuple[str, str], Violation | None]:
    """The values that break each rule, by the rule's name and its words.

    Missing values break only their own.
    """
    values = variable.values
    are_numbers = is_number(values.dtype)
    # In the order of `Bounds`, with None for a rule that does not apply.
    keys: list[tuple[str, str] | None] = [("finite", "NaN or infinite") if rules.finite else None]
    for name, bound, words in (("min", rules.min, "below"), ("max", rules.max, "above")):
        if bound is not None:
            require_number(values.dtype, f"--{name}", ordered=True)
        keys.append(None if bound is None else (name, f"{words} {bound}, or NaN"))
    violations: dict[tuple[str, str], Violation | None] = {}
    if first := next(filter(None, keys), None):
        keys.append(None if rules.allow_missing else (first[0], _MISSING))
        reducer = Bounds(values.dtype, values.has_missing, rules.min, rules.max)
        found = fold(engine, variable.origin.node.name, [values], reducer, computes=are_numbers)
        violations = {key: violation for key, violation in zip(keys, found or (), strict=False) if key}
    if rules.sorted and are_numbers:
        # Use the stored codes, since two different codes may decode to the same real value.
        ordered = variable.stored if variable.encoding.keeps_order else values
        violations["sorted", "out of order"] = _out_of_order(engine, ordered, rules)
    return violations


def _one(index: Index) -> Region:
    return tuple(range(at, at + 1) for at in index)


def _spot_in_buffer(engine: Engine, buffer: Variable, at: Index) -> Neighbourhood:
    values, geometry = buffer.values, buffer.geometry
    region = region_around(at, values.shape, rows=5, columns=7, has_channels=geometry.channels is not None)
    (block,) = read_windows(engine, values, [region])
    return Neighbourhood(
        at, region, (block.copy(),), marked(at, region), ZoneMap(values.shape, geometry).read(region)
    )


class _Checker(Walk[Checked]):
    def __init__(self, work: Workspace, rules: Rules) -> None:
        self.work, self.rules = work, rules
        self.skipped: list[Skipped] = []

    def tensor(self, row: Row) -> Checked | None:
        node = row.first.tensor
        try:
            checked = self._check(row.first)
        except TensorError as error:
            return Checked(node.address, row.name, error=str(error.about(node.address)))
        if isinstance(checked, Checked):
            return checked
        self.skipped.append(Skipped(node.address, checked))
        return None

    def _located(self, selected: Selected, source: Origin, failure: Failure, index: Index) -> Failure:
        shape = source.buffer.shape
        at = unravel(source.pick(PositionMap(shape)).read(_one(index)).item(), shape)
        if source.region != "padding":
            return failure._replace(command=print_command_around(source, index), buffer_index=at)
        unindexed = selected._replace(match=selected.match._replace(index_text=None))
        buffer = self.work.open(unindexed, source.description._replace(region="full"))
        spot = _spot_in_buffer(self.work.engine, buffer, at) if is_number(buffer.stored.dtype) else None
        return failure._replace(command=print_command_around(buffer.origin, at), buffer_index=at, spot=spot)

    def _value_failures(self, selected: Selected, variable: Variable) -> list[Failure]:
        values, failures = variable.values, []
        for (name, words), violation in _violations(self.work.engine, variable, self.rules).items():
            if violation:
                verb = "is" if violation.total == 1 else "are"
                detail = f"{violation.total:,} of {values.size:,} values {verb} {words}"
                detail += " (--allow-missing passes over those)" if words == _MISSING else ""
                (value,) = read_windows(self.work.engine, values, [_one(violation.first)])[0].flatten()
                failure = Failure(name, detail, *violation, value)
                failures.append(self._located(selected, variable.origin, failure, violation.first))
        return failures

    def _reason_to_skip_values(self, source: Origin) -> str | None:
        dtype, rules = source.buffer.dtype, self.rules
        if may_be_narrow_float(dtype):
            # Such bytes are how h5py and NumPy save the floats that they lack.
            require_number(dtype, "it")
        if source.picks_nothing:
            return "with no value selected"
        if is_number(dtype):
            return None
        if not (dtype.names or holds_floats(dtype)):
            return "without numbers"
        if rules._replace(finite=False).on_values:
            raise TensorError(
                "--min, --max and --sorted need numbers, not records or sequences",
                "Pick a field with --field, or leave the tensor out with --exclude.",
            )
        return None if rules.finite and holds_floats(dtype) else "of records or sequences"

    def _check(self, selected: Selected) -> Checked | str:
        """Check one tensor. If no rule applies to it, return the reason instead."""
        node, rules = selected.tensor, self.rules
        if node.is_null:
            failures = _form_failures(rules, None, node.type_name)
            return (
                Checked(node.address, selected.name, tuple(failures)) if rules.on_form else "without values"
            )
        variable = self.work.open(selected)
        source = variable.origin
        failures = _form_failures(rules, variable.shape, source.type_name)
        reason = self._reason_to_skip_values(source) if rules.on_values else None
        if reason and not rules.on_form:
            return reason
        if reason:
            note(f"only the shape and dtype are checked of tensors {reason}")
        elif rules.on_values:
            failures = self._value_failures(selected, variable) + failures
        return Checked(source.address, selected.name, tuple(failures), is_empty=not source.buffer.size)


def _note_empty(report: CheckReport, operands: Sequence[Operand]) -> None:
    if not (empty := [each.address for each in report.tensors if each.is_empty]):
        return
    text = f"{empty[0]} is empty" if len(empty) == 1 else f"{empty[0]} and {len(empty) - 1:,} more are empty"
    if any(match.container.framework == "pt" for each in operands for match in each.matches):
        text += ", as DeepSpeed's ZeRO-3 leaves weights that were not gathered before saving"
    note(text)


def check(work: Workspace, texts: Sequence[str], rules: Rules) -> CheckReport:
    if not (rules.on_values or rules.on_form):
        rules = rules._replace(finite=True)
    operands = [each.with_links_followed(Match.holds_target) for each in work.select_all(texts)]
    for operand in operands:
        operand.require_all_read()
        for file in () if work.reading.exclude else operand.by_file():
            file.require_tensors()
    checker = _Checker(work, rules)
    checked, is_recorded = checker.over(one_by_one(*operands)), all(each.records_order for each in operands)
    report = CheckReport(rules.in_words(), checked, checker.skipped, "recorded" if is_recorded else "name")
    _note_empty(report, operands)
    if not report.tensors:
        raise TensorError(
            f"no tensor was checked: {', '.join(texts[:3])} holds none that the rules apply to",
            "Rules on values need numbers: check the index and --region, or pick a field with --field.",
        )
    return report
