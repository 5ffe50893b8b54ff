"""`diff` and `check`, for someone who reads a CI log and cannot run the job again.

Sentences are wrapped on a terminal only, and commands never, so that they can be pasted.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from rich.console import Console
from rich.text import Text

from tensorcli.core.dtypes import is_inexact
from tensorcli.core.indexing import format_selection
from tensorcli.kernels.closeness import Offender
from tensorcli.ops.reports.verdicts import Checked, CheckReport, Comparison, DiffReport, Failure
from tensorcli.render.reports.lines import Line, Report, spaces, styled, wrap
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, GOOD, STRONG
from tensorcli.render.reports.tables import table_lines
from tensorcli.render.words import DEFAULT_DIGITS, counted, escape, index_text, word

# So many failures are told in full, and so many in all get at least a line.
_IN_FULL = 5
_LISTED = 40
_LONGEST_VALUE = 200
_FIELD_MARGIN = 11
_STATUS_WORDS = {"shape": "of another shape", "dtype": "of another dtype"}


def _sentence(line: Line, width: int, indent: int = 0) -> list[Line]:
    return wrap(line, width, spaces(indent), spaces(5))


def _failures(width: int, count: int, failures: Iterable[tuple[str, str, Iterable[Line]]]) -> Iterator[Line]:
    """Each has a name, a cause, and details that are only worked out if they are shown."""
    told, below = 0, []
    for name, cause, details in itertools.islice(failures, _LISTED):
        yield from _sentence(
            styled("FAIL", BAD) + spaces(1) + styled(name, STRONG) + styled(f": {cause}"), width
        )
        below = list(details) if told < _IN_FULL else []
        told += bool(below)
        yield from [*below, []] if below else []
    if count > _LISTED:
        yield styled(f"… and {count - _LISTED:,} more; --json and --junit list them all")
    if count and not below:
        yield []


def _field(label: str, *lines: Line) -> list[Line]:
    return [
        styled(f"  {'' if at else label}".ljust(_FIELD_MARGIN), FAINT) + line
        for at, line in enumerate(lines)
        if line
    ]


def _commands(commands: Iterable[str]) -> list[Line]:
    return [spaces(2) + styled(escape(command), ACCENT) for command in commands]


def _number(value: int | float) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}"


def _apart(mismatch: Offender) -> list[str]:
    """The two values, with enough digits to differ."""
    pair = (mismatch.actual, mismatch.expected)
    for digits in range(DEFAULT_DIGITS, 40):
        words = [word(value, digits) for value in pair]
        if words[0] != words[1]:
            break
    if all(
        isinstance(value, float | complex | np.generic) and is_inexact(np.asarray(value).dtype)
        for value in pair
    ):
        # One more, since a single differing digit may be no more than rounding.
        return [word(value, digits + 1) for value in pair]
    return [text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…" for text in words]


def _largest_errors(max_abs: float | None, max_rel: float | None, max_ulp: int | None) -> str:
    errors = ((max_abs, "absolute"), (max_rel, "relative"), (max_ulp, "ulp"))
    return ", ".join(f"{_number(error)} {kind}" for error, kind in errors if error is not None)


def comparison_name(comparison: Comparison) -> str:
    return escape(comparison.name or comparison.actual or comparison.expected or "")


def comparison_cause(comparison: Comparison) -> str:
    causes = [escape(comparison.detail)] if comparison.detail else []
    if comparison.mismatches and comparison.count_all:
        bad, count = comparison.mismatches, comparison.count_all
        verb = "differs" if bad == 1 else "differ"
        causes.insert(0, f"{bad:,} of {counted(count, 'value')} {verb} ({100 * bad / count:.3g}%)")
    if not causes and comparison.status in ("missing", "extra"):
        return f"{comparison.status}; there is only {escape(comparison.actual or comparison.expected or '')}"
    return "; ".join(causes) or comparison.status


class ComparisonDetails(Report):
    """What follows the line of a tensor whose values differ."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        found = self.comparison
        if not found.mismatches:
            return
        if found.box:
            yield from _field("within", styled(f"[{format_selection(found.box)}]"))
        yield from _field("largest", styled(_largest_errors(found.max_abs, found.max_rel, found.max_ulp)))
        if found.cosine is not None:
            yield from _field("cosine", styled(f"{found.cosine:.9f}"))
        if found.worst:
            header = [Text(name, FAINT) for name in ("index", "actual", "expected", "error")]
            worst = (
                (index_text(each.at), *_apart(each), "" if each.error is None else _number(each.error))
                for each in found.worst
            )
            rows = [header, *(list(map(Text, row)) for row in worst)]
            yield from _field("worst", *table_lines(console, width - _FIELD_MARGIN, rows, "<>>>"))
        yield from _commands(found.commands)


def _diff_summary(report: DiffReport, width: int) -> Iterator[Line]:
    comparisons = report.comparisons
    statuses = Counter(_STATUS_WORDS.get(found.status, found.status) for found in comparisons)
    counts = "".join(statuses)
    if len(comparisons) > 1:
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    verdict = styled("OK", GOOD) if report.ok else styled("FAILED", BAD)
    sides = f"{escape(report.actual)} against {escape(report.expected)}"
    yield from _sentence(verdict + styled(f" {sides} ({report.tolerance}): {counts}"), width)
    if report.ok and "close" in statuses:
        maxima = (
            max((error for found in comparisons if (error := getattr(found, key)) is not None), default=None)
            for key in ("max_abs", "max_rel", "max_ulp")
        )
        yield from _field("largest", styled(_largest_errors(*maxima)))


class DiffVerdict(Report):
    def __init__(self, report: DiffReport) -> None:
        self.report = report

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        failed = [comparison for comparison in self.report.comparisons if not comparison.ok]
        failures = (
            (comparison_name(each), comparison_cause(each), ComparisonDetails(each).lines(console, width))
            for each in failed
        )
        yield from _failures(width, len(failed), failures)
        yield from _diff_summary(self.report, width)


def _failure_text(failure: Failure) -> str:
    text = escape(failure.detail)
    if failure.first_index is not None:
        value = "" if failure.first_value is None else f" {word(failure.first_value, 'full')}"
        text += f"; the first is{value} at {index_text(failure.first_index)}"
    return text


def _by_urgency(checked: Checked) -> list[Failure]:
    """Those with a bad value come first."""
    return sorted(checked.failures, key=lambda failure: failure.first_index is None)


def checked_cause(checked: Checked) -> str:
    if checked.error is not None:
        return f"cannot be read: {escape(checked.error)}"
    return _failure_text(_by_urgency(checked)[0])


class CheckedDetails(Report):
    """What follows the line of a tensor that failed its check."""

    def __init__(self, checked: Checked) -> None:
        self.checked = checked

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        failures = _by_urgency(self.checked)
        for failure in failures[self.checked.error is None :]:
            yield from _sentence(styled(f"also: {_failure_text(failure)}"), width, 2)
        yield from _commands(dict.fromkeys(failure.command for failure in failures if failure.command))


class CheckVerdict(Report):
    def __init__(self, report: CheckReport) -> None:
        self.report = report

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        report = self.report
        failed = [checked for checked in report.tensors if not checked.ok]
        failures = (
            (escape(each.address), checked_cause(each), CheckedDetails(each).lines(console, width))
            for each in failed
        )
        yield from _failures(width, len(failed), failures)
        verdict = styled("FAILED", BAD) + styled(f" {len(failed):,} of") if failed else styled("OK", GOOD)
        summary = f" {counted(len(report.tensors), 'tensor')} ({escape(', '.join(report.rules))})"
        if report.skipped:
            summary += f"; passed over {len(report.skipped):,} without numbers"
        yield from _sentence(verdict + styled(summary), width)
