"""`engines`, as JSON or a report. Only the renderer that is needed is imported."""

from collections.abc import Sequence
from typing import Any

from tensorcli.engines.registry import EngineStatus
from tensorcli.ops.reports.verdicts import SelfTest
from tensorcli.render.bulk.json_output import write_json
from tensorcli.render.terminal import Terminal


def _self_test_object(result: SelfTest) -> dict[str, Any]:
    outcomes = [
        {"operation": operation, "dtype": dtype, "ok": not fault, "detail": fault}
        for (operation, dtype), fault in result.outcomes.items()
    ]
    return {"ok": result.ok, "engine": result.engine, "outcomes": outcomes}


def show_engines(terminal: Terminal, statuses: Sequence[EngineStatus], *, json: bool) -> None:
    if json:
        write_json(terminal, {"engines": [status._asdict() for status in statuses]})
    else:
        from tensorcli.render.reports.engines import EngineList

        terminal.show(EngineList(statuses))


def show_self_test(terminal: Terminal, result: SelfTest, *, json: bool) -> None:
    if json:
        write_json(terminal, _self_test_object(result))
    else:
        from tensorcli.render.reports.engines import SelfTestGrid

        terminal.show(SelfTestGrid(result), 80)
