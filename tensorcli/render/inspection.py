"""`inspect`, as JSON, a card or a listing. Only the renderer that is needed is imported."""

from typing import Any

from tensorcli.core.layout import layout_object
from tensorcli.ops.reports.inspection import GroupInfo, Inspection, LinkInfo, TensorInfo
from tensorcli.render.bulk.json_output import error_part, write_json
from tensorcli.render.terminal import Terminal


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


def _inspection_object(inspection: Inspection, *, stats: bool) -> dict[str, Any]:
    entries = inspection.entries
    return {
        "tensors": [_tensor_object(entry, stats) for entry in entries if isinstance(entry, TensorInfo)],
        "groups": [entry._asdict() for entry in entries if isinstance(entry, GroupInfo)],
        "links": [entry._asdict() for entry in entries if isinstance(entry, LinkInfo)],
        **error_part("\n".join(inspection.errors)),
    }


def show_inspection(
    terminal: Terminal, inspection: Inspection, *, json: bool, attrs: bool, stats: bool
) -> None:
    entries = inspection.entries
    if json:
        write_json(terminal, _inspection_object(inspection, stats=stats))
    elif len(entries) == 1 and isinstance(entries[0], TensorInfo):
        from tensorcli.render.reports.card import Card

        terminal.show(Card(entries[0], attrs=attrs))
    elif inspection.files:
        from tensorcli.render.reports.listing import Listing

        terminal.show(Listing(inspection, attrs=attrs))
