"""`diff` and `check`, as JSON or a report. Only the renderer that is needed is imported."""

from collections.abc import Sequence
from typing import Any

from tensorcli.ops.reports.verdicts import Checked, CheckReport, Comparison, DiffReport, Hint
from tensorcli.render.bulk.json_output import error_part, write_json
from tensorcli.render.terminal import Terminal, plain_text

_ROW_KEYS = ("median_rel_l2", "max_rel_l2", "min_cosine", "worst")


def _hint_object(hint: Hint) -> dict[str, Any]:
    return {
        "kind": hint.kind,
        "detail": hint.detail,
        **hint.facts,
        "command": hint.command,
        "sampled": hint.is_sampled,
    }


def _comparison_object(comparison: Comparison, asked: Sequence[str] = ()) -> dict[str, Any]:
    keys = ("name", "actual", "expected", "status", "mismatches", "max_abs", "max_rel", "max_ulp", "detail")
    worst_index = comparison.worst[0].at if comparison.worst else None
    hints = None if comparison.hints is None else list(map(_hint_object, comparison.hints))
    found = {key: getattr(comparison, key) for key in keys}
    found |= {"worst_index": worst_index, **comparison.figures._asdict()}
    found["rows"] = comparison.rows and {key: getattr(comparison.rows, key) for key in _ROW_KEYS}
    found |= {key: (part := getattr(comparison, key)) and part._asdict() for key in asked}
    return {**found, "hints": hints}


def _checked_object(checked: Checked) -> dict[str, Any]:
    failures = [
        {
            "rule": found.rule,
            "count": found.count_bad,
            "first_index": found.first_index,
            "detail": found.detail,
            "buffer_index": found.buffer_index,
        }
        for found in checked.failures
    ]
    found = {"address": checked.address, "name": checked.name, "ok": checked.ok, "failures": failures}
    return found if checked.error is None else {**found, "error": checked.error}


def _verdict_object(report: DiffReport | CheckReport, error: str | None) -> dict[str, Any]:
    found: dict[str, Any]
    if isinstance(report, DiffReport):
        asked = [
            key for key, is_on in (("logits", report.has_logits), ("matched", report.matches_values)) if is_on
        ]
        found = {
            "tensors": [_comparison_object(each, asked) for each in report.comparisons],
            "hints": list(map(_hint_object, report.hints)),
            "leap": None if report.leap is None else report.comparisons[report.leap].name,
        }
    else:
        skipped = [each._asdict() for each in report.skipped]
        found = {"tensors": list(map(_checked_object, report.tensors)), "skipped": skipped}
    return {"ok": report.ok and not error, **found, "order": report.order, **error_part(error)}


def show_verdict(
    terminal: Terminal,
    report: DiffReport | CheckReport,
    *,
    json: bool,
    error: str | None,
    table: bool = False,
) -> None:
    if json:
        write_json(terminal, _verdict_object(report, error))
    elif not (error and report.ok):
        from tensorcli.render.reports.verdicts import CheckVerdict, DiffVerdict

        terminal.show(
            DiffVerdict(report, table=table) if isinstance(report, DiffReport) else CheckVerdict(report)
        )


def diff_text(report: DiffReport, *, table: bool) -> str:
    """The report as it would go to a file."""
    from tensorcli.render.reports.verdicts import DiffVerdict

    return plain_text(DiffVerdict(report, table=table))


def show_changes(
    terminal: Terminal, title: str, comparisons: list[Comparison], *, json: bool, error: str | None = None
) -> None:
    """Show what `git-diff` found. `error` is why the versions could not be compared at all."""
    if json:
        failure = {} if error is None else {"error": {"message": error}}
        write_json(
            terminal, {"title": title, "tensors": list(map(_comparison_object, comparisons)), **failure}
        )
    else:
        from tensorcli.render.reports.error_table import Changes

        terminal.show(Changes(title, comparisons, error))
