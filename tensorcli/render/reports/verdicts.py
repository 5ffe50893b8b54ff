"""`diff` and `check`, for someone who reads a CI log and cannot run the job again.

Sentences are wrapped on a terminal only, and commands never, so that they can be pasted.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorcli.core.dtypes import is_inexact
from tensorcli.core.indexing import format_selection
from tensorcli.kernels.closeness import Offender
from tensorcli.ops.reports import Checked, CheckReport, Comparison, DiffReport, Failure
from tensorcli.render.bulk.json_output import error_part, write_json
from tensorcli.render.reports.lines import UNLIMITED, aligned, wrap
from tensorcli.render.terminal import (
    ACCENT,
    BAD,
    FAINT,
    GOOD,
    STRONG,
    escape,
    paint,
    terminal_width,
    write_lines,
)
from tensorcli.render.words import DEFAULT_DIGITS, counted, index_text, word

_Failed = TypeVar("_Failed")

# So many failures are told in full, and so many in all get at least a line.
_IN_FULL = 5
_LISTED = 40
_LONGEST_VALUE = 200
_STATUS_WORDS = {"shape": "of another shape", "dtype": "of another dtype"}


def _sentence(text: str, indent: str = "") -> list[str]:
    return wrap(text, terminal_width(UNLIMITED), indent, " " * 5)


def _failures(
    failed: Sequence[_Failed], line: Callable[[_Failed], str], details: Callable[[_Failed], list[str]]
) -> Iterator[str]:
    told, below = 0, []
    for item in failed[:_LISTED]:
        yield from _sentence(f"{paint('FAIL', BAD)} {line(item)}")
        below = details(item) if told < _IN_FULL else []
        told += bool(below)
        yield from [*below, ""] if below else []
    if len(failed) > _LISTED:
        yield f"… and {len(failed) - _LISTED:,} more; --json and --junit list them all"
    if failed and not below:
        yield ""


def _field(label: str, lines: Sequence[str]) -> list[str]:
    return [
        f"  {paint(('' if at else label).ljust(9), FAINT)}{line}" for at, line in enumerate(lines) if line
    ]


def _commands(commands: Iterable[str]) -> list[str]:
    return [f"  {paint(escape(command), ACCENT)}" for command in commands]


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


def comparison_details(comparison: Comparison) -> list[str]:
    if not comparison.mismatches:
        return []
    worst = [
        (index_text(found.at), *_apart(found), "" if found.error is None else _number(found.error))
        for found in comparison.worst
    ]
    header = [paint(name, FAINT) for name in ("index", "actual", "expected", "error")]
    cosine = comparison.cosine
    return [
        *_field("within", [f"[{format_selection(comparison.box)}]"] if comparison.box else []),
        *_field("largest", [_largest_errors(comparison.max_abs, comparison.max_rel, comparison.max_ulp)]),
        *_field("cosine", [] if cosine is None else [f"{cosine:.9f}"]),
        *_field("worst", aligned([header, *worst], "<>>>") if worst else []),
        *_commands(comparison.commands),
    ]


def _diff_summary(report: DiffReport) -> Iterator[str]:
    comparisons = report.comparisons
    statuses = Counter(_STATUS_WORDS.get(found.status, found.status) for found in comparisons)
    tally = "".join(statuses)
    if len(comparisons) > 1:
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    verdict = paint("OK", GOOD) if report.ok else paint("FAILED", BAD)
    sides = f"{escape(report.actual)} against {escape(report.expected)}"
    yield from _sentence(f"{verdict} {sides} ({report.tolerance}): {tally}")
    if report.ok and "close" in statuses:
        maxima = (
            max((error for found in comparisons if (error := getattr(found, key)) is not None), default=None)
            for key in ("max_abs", "max_rel", "max_ulp")
        )
        yield from _field("largest", [_largest_errors(*maxima)])


def _comparison_object(comparison: Comparison) -> dict[str, Any]:
    keys = ("name", "actual", "expected", "status", "mismatches", "max_abs", "max_rel", "max_ulp", "detail")
    worst_index = comparison.worst[0].at if comparison.worst else None
    return {**{key: getattr(comparison, key) for key in keys}, "worst_index": worst_index}


def show_diff(report: DiffReport, *, json: bool, error: str | None) -> None:
    if json:
        tensors = list(map(_comparison_object, report.comparisons))
        write_json({"ok": report.ok and not error, "tensors": tensors, **error_part(error)})
    elif not (error and report.ok):
        lines = _failures(
            [comparison for comparison in report.comparisons if not comparison.ok],
            lambda found: f"{paint(comparison_name(found), STRONG)}: {comparison_cause(found)}",
            comparison_details,
        )
        write_lines([*lines, *_diff_summary(report)])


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


def checked_details(checked: Checked) -> list[str]:
    failures = _by_urgency(checked)
    others = failures[checked.error is None :]
    commands = dict.fromkeys(failure.command for failure in failures if failure.command)
    also = (line for failure in others for line in _sentence(f"also: {_failure_text(failure)}", "  "))
    return [*also, *_commands(commands)]


def _checked_object(checked: Checked) -> dict[str, Any]:
    failures = [
        {
            "rule": found.rule,
            "count": found.count_bad,
            "first_index": found.first_index,
            "detail": found.detail,
        }
        for found in checked.failures
    ]
    found = {"address": checked.address, "name": checked.name, "ok": checked.ok, "failures": failures}
    return found if checked.error is None else {**found, "error": checked.error}


def show_check(report: CheckReport, *, json: bool, error: str | None) -> None:
    if json:
        tensors = list(map(_checked_object, report.tensors))
        write_json({"ok": report.ok and not error, "tensors": tensors, **error_part(error)})
    elif not (error and report.ok):
        failed = [checked for checked in report.tensors if not checked.ok]
        lines = _failures(
            failed,
            lambda found: f"{paint(escape(found.address), STRONG)}: {checked_cause(found)}",
            checked_details,
        )
        verdict = f"{paint('FAILED', BAD)} {len(failed):,} of" if failed else paint("OK", GOOD)
        summary = f"{verdict} {counted(len(report.tensors), 'tensor')} ({escape(', '.join(report.rules))})"
        if report.skipped:
            summary += f"; passed over {len(report.skipped):,} without numbers"
        write_lines([*lines, *_sentence(summary)])
