"""`engines`: what can be used, and the grid of the self-test."""

import re
from collections.abc import Iterator

from tensorcli.engines.registry import EngineStatus
from tensorcli.ops.reports import SelfTest
from tensorcli.render.bulk.json_output import write_json
from tensorcli.render.reports.lines import UNLIMITED, aligned, pad_left, wrap
from tensorcli.render.terminal import (
    BAD,
    FAINT,
    GOOD,
    STRONG,
    WARN,
    escape,
    paint,
    terminal_width,
    write_lines,
)
from tensorcli.render.words import counted

_DETAIL_MARGIN = 19
_COLUMN = 3
_LISTED = 40
# A type is headed by its family over its size, to fit 80 columns.
_FAMILIES = {"bool": "b", "int": "i", "uint": "u", "float": "f", "bfloat": "bf", "complex": "c"}


def show_engines(statuses: list[EngineStatus], *, json: bool) -> None:
    if json:
        write_json({"engines": [status._asdict() for status in statuses]})
        return
    rows = []
    for name, available, detail in statuses:
        state = paint("available", GOOD) if available else paint("unavailable", WARN)
        first, *later = wrap(escape(detail), terminal_width(UNLIMITED) - _DETAIL_MARGIN)
        rows += [(paint(name, STRONG), state, first), *(("", "", line) for line in later)]
    write_lines(aligned(rows, "<<<"))


def _header(dtype: str) -> tuple[str, str]:
    family, size, exponent = re.findall(r"^([a-z]*)(\d*)(?:_(e\d))?", dtype)[0]
    return ("f8", exponent) if exponent else (_FAMILIES.get(family, family[:2]), size)


def _grid(result: SelfTest) -> Iterator[str]:
    headers = [_header(dtype) for dtype in result.dtypes]
    widths = [max(_COLUMN, len(size) + 1) for _, size in headers]
    margin = max(0, min(max(map(len, result.operations), default=0), terminal_width(80) - sum(widths)))
    for line in zip(*headers, strict=True):
        yield paint(" " * margin + "".join(map(str.rjust, line, widths)), FAINT)
    for operation in result.operations:
        marks = (_mark(result, operation, dtype) for dtype in result.dtypes)
        *above, label = wrap(operation, margin, later="  ")
        yield from above
        yield label.ljust(margin) + "".join(map(pad_left, marks, widths))


def _mark(result: SelfTest, operation: str, dtype: str) -> str:
    if (operation, dtype) not in result.outcomes:
        return paint("·", FAINT)
    return paint("X", BAD) if result.outcomes[operation, dtype] else paint("ok", "green")


def show_self_test(result: SelfTest, *, json: bool) -> None:
    if json:
        outcomes = [
            {"operation": operation, "dtype": dtype, "ok": not fault, "detail": fault}
            for (operation, dtype), fault in result.outcomes.items()
        ]
        write_json({"ok": result.ok, "engine": result.engine, "outcomes": outcomes})
        return
    faults = [
        f"{paint('FAIL', BAD)} {operation} on {dtype}: {escape(fault)}"
        for (operation, dtype), fault in result.outcomes.items()
        if fault
    ]
    cases = f"{counted(len(result.outcomes), 'case')} on the {result.engine} engine"
    verdict = f"{paint('OK', GOOD)} all {cases} agree with NumPy"
    if faults:
        verdict = f"{paint('FAILED', BAD)} {len(faults):,} of {cases}"
    if len(faults) > _LISTED:
        faults[_LISTED:] = [f"… and {len(faults) - _LISTED:,} more; --json lists them all"]
    key = paint("ok agrees with NumPy   X does not   · does not apply", FAINT)
    write_lines([*_grid(result), "", key, *faults, verdict])
