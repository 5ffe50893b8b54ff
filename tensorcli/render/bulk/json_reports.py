"""The JSON objects of `inspect`, `diff`, `check` and `engines`. Scripts rely on their keys."""

from collections.abc import Sequence
from typing import Any

from tensorcli.core.layout import layout_object
from tensorcli.engines.registry import EngineStatus
from tensorcli.ops.reports import (
    Checked,
    CheckReport,
    Comparison,
    DiffReport,
    GroupInfo,
    Inspection,
    LinkInfo,
    SelfTest,
    TensorInfo,
)
from tensorcli.render.bulk.json_output import error_part


def _tensor_object(info: TensorInfo, stats: bool) -> dict[str, Any]:
    found = {key: getattr(info, key) for key in ("address", "name", "shape", "dtype", "nbytes", "attrs")}
    found["layout"] = layout_object(info.layout) if info.layout else None
    found["storage"] = info.storage._asdict()
    if info.error is not None:
        found["error"] = info.error
    if info.stats is not None and stats:
        found["stats"] = {key.removesuffix("_all"): value for key, value in info.stats._asdict().items()}
    if info.histogram is not None:
        found["histogram"] = info.histogram._asdict()
    return found


def inspection_object(inspection: Inspection, *, stats: bool) -> dict[str, Any]:
    entries = inspection.entries
    return {
        "tensors": [_tensor_object(entry, stats) for entry in entries if isinstance(entry, TensorInfo)],
        "groups": [entry._asdict() for entry in entries if isinstance(entry, GroupInfo)],
        "links": [entry._asdict() for entry in entries if isinstance(entry, LinkInfo)],
        **error_part("\n".join(inspection.errors)),
    }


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


def verdict_object(report: DiffReport | CheckReport, error: str | None) -> dict[str, Any]:
    if isinstance(report, DiffReport):
        tensors = list(map(_comparison_object, report.comparisons))
    else:
        tensors = list(map(_checked_object, report.tensors))
    return {"ok": report.ok and not error, "tensors": tensors, **error_part(error)}


def engines_object(statuses: Sequence[EngineStatus]) -> dict[str, Any]:
    return {"engines": [status._asdict() for status in statuses]}


def self_test_object(result: SelfTest) -> dict[str, Any]:
    outcomes = [
        {"operation": operation, "dtype": dtype, "ok": not fault, "detail": fault}
        for (operation, dtype), fault in result.outcomes.items()
    ]
    return {"ok": result.ok, "engine": result.engine, "outcomes": outcomes}
