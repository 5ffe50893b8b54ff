"""JUnit XML. All text is escaped as for the terminal, which leaves nothing that XML forbids."""

from collections.abc import Sequence
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from tensorcli.ops.reports.verdicts import Checked, CheckReport, Comparison, DiffReport
from tensorcli.render.reports.lines import Report
from tensorcli.render.reports.verdicts import (
    CheckedDetails,
    ComparisonDetails,
    checked_cause,
    comparison_cause,
    comparison_name,
)
from tensorcli.render.terminal import plain_text
from tensorcli.render.words import escape

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Case(NamedTuple):
    name: str
    outcome: Literal["failure", "error", "skipped"] | None = None
    message: str = ""
    details: Report | None = None


def _document(command: str, cases: Sequence[_Case]) -> bytes:
    counts = {key: str(sum(case.outcome == outcome for case in cases)) for key, outcome in _COUNTS.items()}
    totals = {"name": f"tensorcli {command}", "tests": str(len(cases)), **counts}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=f"tensorcli.{command}", name=case.name)
        if case.outcome is not None:
            outcome = ElementTree.SubElement(element, case.outcome, message=case.message)
            outcome.text = f"{case.message}\n{plain_text(case.details) if case.details else ''}".rstrip()
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _comparison_case(comparison: Comparison) -> _Case:
    if comparison.ok:
        return _Case(comparison_name(comparison))
    return _Case(
        comparison_name(comparison),
        "error" if comparison.status == "unreadable" else "failure",
        comparison_cause(comparison),
        ComparisonDetails(comparison),
    )


def _checked_case(checked: Checked) -> _Case:
    if checked.ok:
        return _Case(escape(checked.address))
    return _Case(
        escape(checked.address),
        "failure" if checked.error is None else "error",
        checked_cause(checked),
        CheckedDetails(checked),
    )


def diff_junit(report: DiffReport) -> bytes:
    return _document("diff", list(map(_comparison_case, report.comparisons)))


def check_junit(report: CheckReport) -> bytes:
    skipped = [_Case(escape(each.address), "skipped", f"a tensor {each.reason}") for each in report.skipped]
    return _document("check", [*map(_checked_case, report.tensors), *skipped])


def error_junit(command: str, message: str) -> bytes:
    return _document(command, [_Case(command, "error", escape(message))])
