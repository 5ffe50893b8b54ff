"""`diff` and `check`, as JSON or a report. Only the renderer that is needed is imported."""

from typing import Any

from tensorcli.ops.reports.verdicts import Checked, CheckReport, Comparison, DiffReport
from tensorcli.render.bulk.json_output import error_part, write_json
from tensorcli.render.terminal import Terminal


def _comparison_object(comparison: Comparison) -> dict[str, Any]:
    keys = ("name", "actual", "expected", "status", "mismatches", "max_abs", "max_rel", "max_ulp", "detail")
    worst_index = comparison.worst[0].at if comparison.worst else None
    return {**{key: getattr(comparison, key) for key in keys}, "worst_index": worst_index}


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


def _verdict_object(report: DiffReport | CheckReport, error: str | None) -> dict[str, Any]:
    if isinstance(report, DiffReport):
        tensors = list(map(_comparison_object, report.comparisons))
    else:
        tensors = list(map(_checked_object, report.tensors))
    return {"ok": report.ok and not error, "tensors": tensors, **error_part(error)}


def show_verdict(
    terminal: Terminal, report: DiffReport | CheckReport, *, json: bool, error: str | None
) -> None:
    if json:
        write_json(terminal, _verdict_object(report, error))
    elif not (error and report.ok):
        from tensorcli.render.reports.verdicts import CheckVerdict, DiffVerdict

        terminal.show(DiffVerdict(report) if isinstance(report, DiffReport) else CheckVerdict(report))
