"""`check`: rules that each tensor must keep."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tensorcli.core.dtypes import DType, dtype_name, is_number, require_number
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import sliced
from tensorcli.engines.base import Engine
from tensorcli.kernels.ordering import order_of
from tensorcli.kernels.rules import Breach, Breaches, Rule, beyond, not_finite, out_of_order
from tensorcli.ops.execute.passes import fold
from tensorcli.ops.reports.verdicts import Checked, CheckReport, Failure
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.select.walk import Row, Walk, one_by_one
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.show.suggestions import print_command_around


class Rules(NamedTuple):
    finite: bool = False
    min: int | float | None = None
    max: int | float | None = None
    # None on an axis is any length.
    shape: tuple[int | None, ...] | None = None
    dtype: DType | None = None
    sorted: bool = False
    descending: bool = False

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
        words = ["finite"] * self.finite
        words += [
            f"{name} {bound}" for name, bound in (("min", self.min), ("max", self.max)) if bound is not None
        ]
        words += [] if self.shape is None else [f"shape {self.shape_text}"]
        words += [] if self.dtype is None else [f"dtype {dtype_name(self.dtype)}"]
        return words + ["sorted" + " descending" * self.descending] * self.sorted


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


def _out_of_order(engine: Engine, values: Tensor, descending: bool) -> Breach | None:
    rule = partial(out_of_order, order_of(values.dtype, "--sorted", descending))
    if not values.ndim:
        return None
    *leading, last = whole(values.shape)
    neighbours = [sliced(values, (*leading, span)) for span in (last[1:], last[:-1])]
    (breach,) = fold(engine, "checking the order", neighbours, Breaches(values.dtype, [rule])) or [None]
    return breach and breach._replace(first=(*breach.first[:-1], breach.first[-1] + 1))


def _value_failures(engine: Engine, source: Input, rules: Rules) -> list[Failure]:
    values = source.values()
    tests: dict[tuple[str, str], Rule] = {}
    if rules.finite:
        tests["finite", "NaN or infinite"] = partial(not_finite, values.dtype)
    for name, bound, words in (("min", rules.min, "below"), ("max", rules.max, "above")):
        if bound is not None:
            require_number(values.dtype, f"--{name}", ordered=True)
            tests[name, f"{words} {bound}, or NaN"] = partial(beyond, values.dtype, bound, name == "max")
    found = (
        fold(engine, source.node.name, [values], Breaches(values.dtype, [*tests.values()])) if tests else None
    )
    breaches = dict(zip(tests, found or (), strict=False))
    if rules.sorted:
        keys = source.stored() if source.is_finer_than_float else values
        breaches["sorted", "out of order"] = _out_of_order(engine, keys, rules.descending)
    return [
        Failure(
            name,
            f"{breach.total:,} of {values.size:,} values {'is' if breach.total == 1 else 'are'} {words}",
            *breach,
            print_command_around(source, breach.first),
        )
        for (name, words), breach in breaches.items()
        if breach
    ]


class _Checker(Walk[Checked]):
    def __init__(self, work: Workspace, rules: Rules) -> None:
        self.work, self.rules = work, rules
        # The addresses of the tensors that no rule applies to.
        self.skipped: list[str] = []

    def tensor(self, row: Row) -> Checked | None:
        node = row.first.tensor
        try:
            checked = self._check(row.first)
        except TensorError as error:
            return Checked(node.address, row.name, error=str(error.about(node.address)))
        if checked is None:
            self.skipped.append(node.address)
        return checked

    def _check(self, selected: Selected) -> Checked | None:
        node, rules = selected.tensor, self.rules
        if node.is_null:
            failures = _form_failures(rules, None, node.type_name)
            return Checked(node.address, selected.name, tuple(failures)) if rules.on_form else None
        source = self.work.open(selected)
        failures = _form_failures(rules, source.pick(source.buffer).shape, source.type_name)
        if rules.on_values:
            source.require_named_type()
        if rules.on_values and is_number(source.buffer.dtype) and not source.picks_nothing:
            failures = _value_failures(self.work.engine, source, rules) + failures
        elif not rules.on_form:
            return None
        return Checked(source.address, selected.name, tuple(failures))


def check(work: Workspace, texts: Sequence[str], rules: Rules) -> CheckReport:
    if not (rules.on_values or rules.on_form):
        rules = rules._replace(finite=True)
    operands = work.select_all(texts)
    for operand in operands:
        for file in () if work.reading.exclude else operand.by_file():
            file.require_tensors()
        operand.note_unfollowed_links()
    checker = _Checker(work, rules)
    report = CheckReport(rules.in_words(), checker.over(one_by_one(*operands)), checker.skipped)
    if not report.tensors:
        raise TensorError(
            f"no tensor was checked: {', '.join(texts[:3])} holds none that the rules apply to",
            "Rules on values need numbers: check the index and --region, or pick a field with --field.",
        )
    return report
