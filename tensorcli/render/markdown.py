"""The verdict of `diff` and its table as Markdown. Whatever came from a file or a user is shown as code."""

import re
from collections.abc import Iterator

from tensorcli.ops.reports.verdicts import Comparison, DiffReport
from tensorcli.render.reports.error_table import figure_columns, remark_on
from tensorcli.render.reports.verdicts import comparison_cause, comparison_name, status_counts
from tensorcli.render.words import escape

# A CI job's summary may have a megabyte.
_MOST_ROWS = 1000


def _code(text: str) -> str:
    """Backticks cannot hold every character in a table, so odd text is spelt in character references."""
    text = escape(text)
    if re.fullmatch(r"[\w.,:;/()\[\] =+%-]*", text):
        return f"`{text}`" if text else ""
    return "<code>" + re.sub(r"[^0-9A-Za-z ]", lambda found: f"&#{ord(found[0])};", text) + "</code>"


def _table(report: DiffReport, leap: Comparison | None) -> Iterator[str]:
    """Where there are too many, tensors that pass give way."""
    by_urgency = sorted(report.comparisons, key=lambda each: (each is not leap, each.ok))
    kept = set(map(id, by_urgency[:_MOST_ROWS]))
    shown = [each for each in report.comparisons if id(each) in kept]
    headers, cells = figure_columns(shown)
    yield "| " + " | ".join(["", "name", *headers, ""]) + " |"
    yield "|---|---|" + "--:|" * len(headers) + "---|"
    for each, texts in zip(shown, cells, strict=True):
        remarks = ["**← leap**" if each is leap else "", _code(remark_on(each))]
        row = ["ok" if each.ok else "**FAIL**", _code(comparison_name(each)), *(texts or [""] * len(headers))]
        yield "| " + " | ".join([*row, " ".join(filter(None, remarks))]) + " |"
    if hidden := len(report.comparisons) - len(shown):
        yield f"\nAnd {hidden:,} more, which `--json` lists."


def diff_markdown(report: DiffReport) -> str:
    """It begins with an empty line, so that it stands apart from what the file holds already."""
    leap = None if report.leap is None else report.comparisons[report.leap]
    sides = f"{_code(report.actual)} against {_code(report.expected)} ({_code(report.tolerance)})"
    verdict = f"**{'OK' if report.ok else 'FAILED'}** {sides}: {status_counts(report)}"
    lines = ["", verdict + (f"; the error first leaps at {_code(comparison_name(leap))}" if leap else ""), ""]
    told = [each for each in report.comparisons if each.hints or (each is leap and not each.ok)]
    for each in sorted(told, key=lambda each: each is not leap):
        lines.append(f"- {_code(comparison_name(each))}: {_code(comparison_cause(each))}")
        lines += [f"  - {_code(hint.detail)}" for hint in each.hints or ()]
    return "\n".join([*lines, *([""] if told else []), *_table(report, leap), ""])
