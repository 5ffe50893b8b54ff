"""`diff` and `check`, for someone who reads a CI log and cannot run the job again.

Sentences are wrapped on a terminal only, and commands never, so that they can be pasted.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from tensorcli.core.indexing import format_selection
from tensorcli.kernels.logits import LogitMetrics
from tensorcli.kernels.tolerance import Mismatch
from tensorcli.ops.reports.verdicts import Checked, CheckReport, Comparison, DiffReport, Failure, Hint
from tensorcli.render.reports.error_table import ErrorTable, cosine_text, partner_text
from tensorcli.render.reports.lines import Line, Report, spaces, styled, wrap
from tensorcli.render.reports.neighbourhood import NeighbourhoodGrid
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, GOOD, STRONG, WARN
from tensorcli.render.reports.tables import table_lines
from tensorcli.render.terminal import UNLIMITED
from tensorcli.render.words import DEFAULT_DIGITS, counted, escape, index_text, word

# How many failures are reported in full, and how many get at least a line.
_IN_FULL = 5
_LISTED = 40
_LONGEST_VALUE = 200
_FIELD_MARGIN = 11
_BY_NAME = "No order is recorded, so this one is by name: the trouble may have begun elsewhere."
_OFFER = "Most names are on one side only. To pair the tensors by their contents, add: --match values"
_HOW_WORDS = {"same": "as they are", "slice": "as slices"}
_STATUS_WORDS = {"shape": "of another shape", "dtype": "of another dtype"}


def _sentence(line: Line, width: int, indent: int = 0) -> list[Line]:
    return wrap(line, width, spaces(indent), spaces(5))


def _remark(text: str, width: int) -> list[Line]:
    return wrap(styled(text, FAINT), width)


def _failures(width: int, count: int, failures: Iterable[tuple[str, str, Iterable[Line]]]) -> Iterator[Line]:
    """The lines for a list of failures. Their details are only worked out if they are shown."""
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


def _digits_to_differ(mismatch: Mismatch) -> int:
    pair = (mismatch.actual, mismatch.expected)
    differing = (
        digits for digits in range(DEFAULT_DIGITS, 40) if len({word(value, digits) for value in pair}) > 1
    )
    # One more, since a single differing digit may be no more than rounding.
    return next(differing, DEFAULT_DIGITS) + 1


def _apart(mismatch: Mismatch) -> list[str]:
    """The two values, with enough digits to differ."""
    words = [word(value, _digits_to_differ(mismatch)) for value in (mismatch.actual, mismatch.expected)]
    return [text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…" for text in words]


def _largest_errors(max_abs: float | None, max_rel: float | None, max_ulp: int | None) -> str:
    errors = ((max_abs, "absolute"), (max_rel, "relative"), (max_ulp, "ulp"))
    return ", ".join(f"{_number(error)} {kind}" for error, kind in errors if error is not None)


def comparison_name(comparison: Comparison) -> str:
    return escape(comparison.name or comparison.actual or comparison.expected or "")


def comparison_cause(comparison: Comparison) -> str:
    causes, figures = [escape(comparison.detail)] if comparison.detail else [], comparison.figures
    sizes = [f"rel_l2 {figures.rel_l2:.3g}"] if figures.rel_l2 else []
    sizes += [f"cosine {cosine_text(figures.cosine)}"] if sizes and figures.cosine is not None else []
    if comparison.mismatches and comparison.count_all:
        bad, count = comparison.mismatches, comparison.count_all
        causes.insert(0, f"{bad:,} of {counted(count, 'value')} {'differs' if bad == 1 else 'differ'}")
    if sizes and causes:
        causes[0] += f" ({', '.join(sizes)})"
    if not causes and comparison.status in ("missing", "extra"):
        return f"{comparison.status}; there is only {escape(comparison.actual or comparison.expected or '')}"
    return "; ".join(causes) or comparison.status


def _hint_lines(hint: Hint, width: int, indent: int) -> list[Line]:
    lines = wrap(styled(escape(hint.detail), WARN), width, spaces(indent), spaces(indent))
    return lines + [spaces(indent) + line for line in _commands(filter(None, [hint.command]))]


class ComparisonDetails(Report):
    """What follows the line of a tensor that differs: why, by how much, and where."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        found = self.comparison
        for hint in found.hints or ():
            yield from _hint_lines(hint, width, 2)
        if partner := partner_text(found):
            yield from _field("paired", styled(f"by value, with {escape(partner)}"))
        if found.ok or not found.worst:
            return
        if found.box and found.mismatches and found.count_all:
            share = f"{100 * found.mismatches / found.count_all:.3g}% of the tensor fails"
            yield from _field("within", styled(f"[{format_selection(found.box)}]; {share}"))
        yield from _field("largest", styled(_largest_errors(found.max_abs, found.max_rel, found.max_ulp)))
        _, rmse, mean, _, decibels = found.figures
        if rmse:
            sqnr = "" if decibels is None else f", SQNR {decibels:.1f} dB"
            yield from _field("overall", styled(f"rmse {rmse:.4g}, mean error {mean:.4g}{sqnr}"))
        if (by_row := found.rows) and by_row.worst:
            largest = f"largest {by_row.max_rel_l2:.3g} at {index_text(by_row.worst)}"
            yield from _field("rows", styled(f"median rel_l2 {by_row.median_rel_l2:.3g}, {largest}"))
        if found.logits:
            yield from _field("logits", styled(_logits_text(found.logits)))
        header = [Text(name, FAINT) for name in ("index", "actual", "expected", "error")]
        worst = (
            (index_text(each.at), *_apart(each), "" if each.error is None else _number(each.error))
            for each in found.worst
        )
        rows = [header, *(list(map(Text, row)) for row in worst)]
        yield from _field("worst", *table_lines(console, width - _FIELD_MARGIN, rows, "<>>>"))
        if found.spot is not None:
            grid = NeighbourhoodGrid(found.spot, _digits_to_differ(found.worst[0]))
            yield from _field("around", *grid.lines(console, width - _FIELD_MARGIN))
        yield from _commands(found.commands)


def _largest_of_all(comparisons: list[Comparison]) -> str:
    """The largest errors over all tensors. A metric is left out unless every tensor was measured for it."""
    close = [each for each in comparisons if each.status == "close"]
    columns = zip(
        *((each.max_abs, each.max_rel, each.max_ulp, each.figures.rel_l2) for each in close), strict=True
    )
    max_abs, max_rel, max_ulp, rel_l2 = (None if None in column else max(column) for column in columns)
    return ", ".join(
        [_largest_errors(max_abs, max_rel, max_ulp), *([] if rel_l2 is None else [f"rel_l2 {rel_l2:.3g}"])]
    )


def status_counts(report: DiffReport) -> str:
    statuses = Counter(_STATUS_WORDS.get(found.status, found.status) for found in report.comparisons)
    if len(report.comparisons) == 1:
        return "".join(statuses)
    return ", ".join(f"{count:,} {status}" for status, count in statuses.items())


def _logits_text(logits: LogitMetrics) -> str:
    text = f"KL mean {logits.mean_kl:.3g}, largest {logits.max_kl:.3g}; top-1 {logits.top1:.4g}"
    at = logits.first_disagreement
    return f"{text}, first off at {index_text(at)}" if at else text


def _diff_summary(report: DiffReport, width: int) -> Iterator[Line]:
    comparisons = report.comparisons
    verdict = styled("OK", GOOD) if report.ok else styled("FAILED", BAD)
    sides = f"{escape(report.actual)} against {escape(report.expected)}"
    verdict += styled(f" {sides} ({escape(report.tolerance)}): {status_counts(report)}")
    if report.leap is not None:
        verdict += styled("; the error first leaps at ") + styled(
            comparison_name(comparisons[report.leap]), STRONG
        )
    yield from _sentence(verdict, width)
    if hows := Counter(each.matched.how for each in comparisons if each.matched and partner_text(each)):
        ways = ", ".join(f"{count:,} {_HOW_WORDS.get(how, how)}" for how, count in hows.items())
        yield from _field("paired", styled(f"by value: {ways}"))
    if report.ok and any(each.status == "close" for each in comparisons):
        yield from _field("largest", styled(_largest_of_all(comparisons)))
    if report.ok and (logits := [each.logits for each in comparisons if each.logits]):
        yield from _field("logits", styled(_logits_text(max(logits, key=lambda each: each.mean_kl))))


class DiffVerdict(Report):
    """The leap comes first. With `table`, each tensor has a row, and few are told in full."""

    def __init__(self, report: DiffReport, *, table: bool = False) -> None:
        self.report, self.table = report, table

    def _told(self, console: Console, width: int, failed: list[Comparison]) -> Iterator[Line]:
        failures = (
            (comparison_name(each), comparison_cause(each), ComparisonDetails(each).lines(console, width))
            for each in failed
        )
        return _failures(width, len(failed), failures)

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        report = self.report
        leap = None if report.leap is None else report.comparisons[report.leap]
        failed = [comparison for comparison in report.comparisons if not comparison.ok]
        has_order = self.table or any(each.mismatches or each.figures.rmse for each in failed)
        if leap is not None:
            opening = styled("The error first leaps at ") + styled(comparison_name(leap), STRONG)
            yield from _sentence(opening + styled(", which still passes." if leap.ok else "."), width)
            yield from [[]] if leap.ok else self._told(console, width, [leap])
            failed = [each for each in failed if each is not leap]
        if self.table:
            yield from [*ErrorTable(report.comparisons, report.leap).lines(console, width), []]
            # Of plain errors, the table has said enough.
            told = [each for each in failed if each.hints or not each.figures.rmse]
            failed = told if told or (leap and not leap.ok) else failed[:1]
        yield from self._told(console, width, failed)
        if report.is_mostly_unpaired and not report.matches_values:
            yield from [*wrap(styled(_OFFER, WARN), width), []]
        for hint in report.hints:
            yield from [*_hint_lines(hint, UNLIMITED, 0), []]
        if report.unexplained:
            others = counted(report.unexplained, "later one")
            yield from _remark(
                f"Hints were sought for the first failures, not for {others}; name one to get its own.",
                width,
            )
        if report.order == "name" and len(report.comparisons) > 1 and has_order:
            yield from _remark(_BY_NAME, width)
        yield from _diff_summary(report, width)


def _failure_text(failure: Failure) -> str:
    text = escape(failure.detail)
    if failure.first_index is not None:
        value = "" if failure.first_value is None else f" {word(failure.first_value, 'full')}"
        place = (
            f"{index_text(failure.spot.at)} of the buffer"
            if failure.spot
            else index_text(failure.first_index)
        )
        text += f"; the first is{value} at {place}"
    return text


def _by_urgency(checked: Checked) -> list[Failure]:
    """A sort key that puts tensors with a bad value first."""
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
        if failures and failures[0].spot is not None:
            yield from _field(
                "around", *NeighbourhoodGrid(failures[0].spot).lines(console, width - _FIELD_MARGIN)
            )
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
        if report.order == "name" and len(report.tensors) > 1 and any(each.failures for each in failed):
            yield from _remark(_BY_NAME, width)
        verdict = styled("FAILED", BAD) + styled(f" {len(failed):,} of") if failed else styled("OK", GOOD)
        summary = f" {counted(len(report.tensors), 'tensor')} ({escape(', '.join(report.rules))})"
        if empty := sum(each.is_empty for each in report.tensors):
            summary += f"; {empty:,} {'is' if empty == 1 else 'are'} empty"
        if reasons := Counter(each.reason for each in report.skipped):
            summary += (
                f"; passed over {', '.join(f'{count:,} {reason}' for reason, count in reasons.items())}"
            )
        yield from _sentence(verdict + styled(summary), width)
