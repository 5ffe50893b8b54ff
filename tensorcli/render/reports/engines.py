"""`engines`: what can be used, and the grid of the self-test."""

import re
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.style import Style
from rich.text import Text

from tensorcli.engines.registry import EngineStatus
from tensorcli.ops.reports.verdicts import SelfTest
from tensorcli.render.reports.lines import Line, Report, joined, pad_left, pad_right, spaces, styled, wrap
from tensorcli.render.reports.styles import BAD, FAINT, GOOD, STRONG, WARN
from tensorcli.render.reports.tables import table_lines
from tensorcli.render.words import counted, escape

_COLUMN = 3
_LISTED = 40
# A type is headed by its family over its size, to fit 80 columns.
_FAMILIES = {"bool": "b", "int": "i", "uint": "u", "float": "f", "bfloat": "bf", "complex": "c"}


class EngineList(Report):
    def __init__(self, statuses: Sequence[EngineStatus]) -> None:
        self.statuses = statuses

    def lines(self, console: Console, width: int) -> list[Line]:
        states = {True: Text("available", GOOD), False: Text("unavailable", WARN)}
        rows = [
            (Text(name, STRONG), states[available], Text(escape(detail)))
            for name, available, detail in self.statuses
        ]
        return table_lines(console, width, rows, "<<<")


def _header(dtype: str) -> tuple[str, str]:
    family, size = re.findall(r"^([a-z]*)(\d*)", dtype)[0]
    return _FAMILIES.get(family, family[:2]), size


def _grid(result: SelfTest, width: int) -> Iterator[Line]:
    # The 8-bit floats share a column.
    columns: dict[tuple[str, str], list[str]] = {}
    for dtype in result.dtypes:
        columns.setdefault(_header(dtype), []).append(dtype)
    widths = [max(_COLUMN, len(size) + 1) for _, size in columns]
    margin = max(0, min(max(map(len, result.operations), default=0), width - sum(widths)))
    for line in zip(*columns, strict=True):
        yield styled(" " * margin + "".join(map(str.rjust, line, widths)), FAINT)
    for operation in result.operations:
        marks = (_mark(result, operation, dtypes) for dtypes in columns.values())
        *above, label = wrap(styled(operation), margin, later=spaces(2))
        yield from above
        yield pad_right(label, margin) + joined([], map(pad_left, marks, widths))


def _mark(result: SelfTest, operation: str, dtypes: list[str]) -> Line:
    faults = [result.outcomes[operation, dtype] for dtype in dtypes if (operation, dtype) in result.outcomes]
    if not faults:
        return styled("·", FAINT)
    return styled("X", BAD) if any(faults) else styled("ok", Style(color="green"))


class SelfTestGrid(Report):
    def __init__(self, result: SelfTest) -> None:
        self.result = result

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        result = self.result
        faults = [(case, fault) for case, fault in result.outcomes.items() if fault]
        yield from _grid(result, width)
        yield []
        yield styled("ok agrees with NumPy   X does not   · does not apply", FAINT)
        for (operation, dtype), fault in faults[:_LISTED]:
            yield styled("FAIL", BAD) + styled(f" {operation} on {dtype}: {escape(fault)}")
        if len(faults) > _LISTED:
            yield styled(f"… and {len(faults) - _LISTED:,} more; --json lists them all")
        cases = f"{counted(len(result.outcomes), 'case')} on the {result.engine} engine"
        if faults:
            yield styled("FAILED", BAD) + styled(f" {len(faults):,} of {cases}")
        else:
            yield styled("OK", GOOD) + styled(f" all {cases} agree with NumPy")
