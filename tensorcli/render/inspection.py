"""`inspect`, as JSON, a card or a listing. Only the renderer that is needed is imported."""

from typing import Any

from tensorcli.core.layout import layout_object
from tensorcli.ops.reports.inspection import GroupInfo, Inspection, LinkInfo, TensorInfo
from tensorcli.ops.reports.outline import Totals, modules
from tensorcli.render.bulk.json_output import error_part, write_json
from tensorcli.render.options import ListingOptions
from tensorcli.render.terminal import Terminal


def _tensor_object(info: TensorInfo) -> dict[str, Any]:
    found = {
        key: getattr(info, key) for key in ("address", "name", "shape", "axes", "dtype", "nbytes", "attrs")
    }
    found |= {"units": info.units, "long_name": info.long_name, "ends": info.ends, "used_by": info.used_by}
    found["layout"] = layout_object(info.layout) if info.layout else None
    found["storage"] = info.storage._asdict()
    if info.columns:
        found["columns"] = info.columns
    if info.error is not None:
        found["error"] = info.error
    if info.stats is not None:
        found["stats"] = {key.removesuffix("_all"): value for key, value in info.stats._asdict().items()}
    if info.quantiles:
        found["stats"]["quantiles"] = [value for _, value in info.quantiles]
    if info.histogram is not None:
        found["histogram"] = {"edges": info.histogram.edges, "counts": info.histogram.counts}
        if info.histogram.outside is not None:
            found["histogram"]["below"], found["histogram"]["above"] = info.histogram.outside
    return found


def _totals_object(totals: Totals) -> dict[str, int]:
    return {"tensors": totals.tensors, "count": totals.values, "nbytes": totals.nbytes}


def _inspection_object(inspection: Inspection, options: ListingOptions) -> dict[str, Any]:
    entries, tensors = inspection.entries, inspection.tensors
    if options.by_size:
        tensors.sort(key=lambda info: -(info.listed_bytes or 0))
    found: dict[str, Any] = {
        "tensors": list(map(_tensor_object, tensors)),
        "groups": [entry._asdict() for entry in entries if isinstance(entry, GroupInfo)],
        "links": [entry._asdict() for entry in entries if isinstance(entry, LinkInfo)],
        "totals": _totals_object(Totals.of(tensors)),
    }
    if options.depth is not None:
        parts = modules(inspection, options.depth)
        if options.by_size:
            parts.sort(key=lambda module: -module.totals.listed_bytes)
        found["modules"] = [
            {"name": name, **_totals_object(totals), **({"file": path} if inspection.files[1:] else {})}
            for path, name, totals in parts
        ]
    return found | error_part("\n".join(inspection.errors))


def show_inspection(
    terminal: Terminal, inspection: Inspection, options: ListingOptions, *, json: bool
) -> None:
    entries = inspection.entries
    if json:
        write_json(terminal, _inspection_object(inspection, options))
    elif len(entries) == 1 and isinstance(entries[0], TensorInfo):
        from tensorcli.render.reports.card import Card

        terminal.show(Card(entries[0], attrs=options.attrs))
    elif inspection.files:
        from tensorcli.render.reports.listing import Listing

        terminal.show(Listing(inspection, options))


def show_attributes(terminal: Terminal, objects: list[GroupInfo], *, json: bool) -> None:
    if json:
        write_json(terminal, {"objects": [each._asdict() for each in objects]})
    else:
        from tensorcli.render.reports.card import Attributes

        terminal.show(Attributes(objects))
