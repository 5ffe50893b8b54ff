"""The text about a row: a mark in the tree, a few lines above its values, and a page of details."""

import time
from collections.abc import Sequence

from rich.console import Console

from tensorcli.core.disk import format_size
from tensorcli.core.errors import TensorError
from tensorcli.ops.reports.inspection import Entry, GroupInfo, LinkInfo, Stats, TensorInfo
from tensorcli.ops.reports.outline import Branch
from tensorcli.ops.reports.verdicts import Comparison
from tensorcli.render.reports import phrases
from tensorcli.render.reports.card import Card
from tensorcli.render.reports.lines import Line, clipped, flow, folded, spaces, styled, wrap
from tensorcli.render.reports.progress_bar import ProgressLine
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, GOOD, STRONG, WARN
from tensorcli.render.reports.verdicts import ComparisonDetails, comparison_cause
from tensorcli.render.words import DEFAULT_DIGITS, counted, escape
from tensorcli.viewer.catalog import Measurement
from tensorcli.viewer.jobs import BackgroundJob

_FAILURE_WORDS = {"different": "differs", "unreadable": "error"}
_MOST_MEMBERS = 200


def problem_word(finding: Measurement | None) -> str:
    """A word for what is wrong with a tensor, if anything is."""
    if isinstance(finding, Comparison):
        return "" if finding.ok else _FAILURE_WORDS.get(finding.status, finding.status)
    if isinstance(finding, TensorInfo) and (stats := finding.stats):
        return "NaN" if stats.nan > stats.missing else "Inf" if stats.posinf or stats.neginf else ""
    is_unreadable = isinstance(finding, TensorError) or (isinstance(finding, TensorInfo) and finding.error)
    return "error" if is_unreadable else ""


def mark(finding: Measurement | None) -> Line:
    """The mark beside a name in the tree. There is none until the values have been read."""
    if word := problem_word(finding):
        return styled(word, BAD)
    is_sound = isinstance(finding, Comparison) or (isinstance(finding, TensorInfo) and finding.stats)
    return styled("✓", GOOD) if is_sound else []


def error_lines(error: object, width: int) -> list[Line]:
    parts = str(error).split("\n  ")
    return [line for part in parts for line in paragraph(styled(escape(part), BAD), width)]


def paragraph(text: Line, width: int) -> list[Line]:
    """As `wrap`, but a word that is too long, such as a path, is broken too."""
    return [part for line in wrap(text, width) for part in folded(line, width)]


def progress_line(console: Console, job: BackgroundJob, width: int) -> Line:
    label = job.stage or job.label or "reading"
    if not job.total:
        return styled(f"{escape(label)}…", FAINT)
    seconds = time.monotonic() - job.pass_started
    return next(ProgressLine(label, job.done, job.total, seconds).lines(console, width))


def _figure(name: str, value: int | float | None) -> Line:
    return styled(f"{name} ", FAINT) + styled(phrases.figure(value, DEFAULT_DIGITS))


def _figures(info: TensorInfo, stats: Stats, width: int) -> list[Line]:
    has_bars = info.histogram is not None and any(info.histogram.counts)
    bars = styled(phrases.sparkline(info.histogram), ACCENT) if info.histogram and has_bars else []
    parts = [_figure("min", stats.min), bars, _figure("max", stats.max)]
    parts += [_figure("mean", stats.mean), _figure("std", stats.std), _figure("zeros", stats.zeros)]
    if odd := phrases.nonfinite_text(stats):
        return wrap(odd, width) + flow(parts, width)
    return flow([*parts, styled("all finite", FAINT)], width)


def _verdict(comparison: Comparison) -> Line:
    if not comparison.ok:
        return styled("FAIL ", BAD) + styled(comparison_cause(comparison))
    error = "" if not comparison.max_abs else f"; the largest error is {comparison.max_abs:.4g}"
    return styled("OK ", GOOD) + styled(comparison.status + error)


def summary(finding: Measurement, width: int) -> list[Line]:
    if isinstance(finding, Comparison):
        hints = (wrap(styled(escape(hint.detail), WARN), width) for hint in finding.hints or ())
        return wrap(_verdict(finding), width) + [line for lines in hints for line in lines]
    if isinstance(finding, TensorInfo) and finding.stats:
        return _figures(finding, finding.stats, width)
    error = finding.error if isinstance(finding, TensorInfo) else finding
    return error_lines(error, width) if isinstance(error, str | TensorError) else []


def _entry_lines(console: Console, entry: Entry, width: int) -> list[Line]:
    if isinstance(entry, TensorInfo):
        return list(Card(entry, attrs=True).lines(console, width))
    if isinstance(entry, LinkInfo):
        return [styled(f"a {entry.kind} link to {escape(entry.target)}")]
    return list(phrases.attr_lines(entry.attrs, width, []))


def details(
    console: Console, entries: Sequence[Entry], finding: Measurement | None, width: int
) -> list[Line]:
    lines = []
    if isinstance(finding, Comparison):
        lines = [*wrap(_verdict(finding), width), *ComparisonDetails(finding).lines(console, width), []]
    for entry in [finding] if isinstance(finding, TensorInfo) else entries:
        lines += [*_entry_lines(console, entry, width), []]
    return [part for line in lines for part in folded(line, width)]


def group_lines(console: Console, branch: Branch, entries: Sequence[Entry], width: int) -> list[Line]:
    totals, members = branch.totals, branch.tensors()[:_MOST_MEMBERS]
    sizes = [counted(totals.tensors, "tensor"), counted(totals.values, "value")]
    sizes += [format_size(totals.nbytes)] if totals.nbytes else []
    lines = [styled(escape(branch.name or branch.label), STRONG), styled(", ".join(sizes)), []]
    for group in (entry for entry in entries if isinstance(entry, GroupInfo) and entry.attrs):
        lines += [*_entry_lines(console, group, width), []]
    for info in members:
        name = escape(info.name.removeprefix(branch.name + branch.separator))
        form = styled(phrases.shape_text(info)) + spaces(2) + styled(escape(info.dtype), ACCENT)
        lines.append(clipped(styled(f"{name}  ") + form, width))
    return lines
