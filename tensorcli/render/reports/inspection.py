"""`inspect`: a card for one tensor, a tree for many, or JSON."""

import math
from collections.abc import Iterator
from typing import Any

from tensorcli.core.layout import layout_object
from tensorcli.core.sizes import format_size
from tensorcli.ops.reports import GroupInfo, Inspection, LinkInfo, Stats, TensorInfo
from tensorcli.render.bulk.json_output import error_part, write_json
from tensorcli.render.reports import phrases
from tensorcli.render.reports.lines import UNLIMITED, flow, wrap
from tensorcli.render.reports.listing import Entry, listing_lines
from tensorcli.render.terminal import (
    ACCENT,
    BAD,
    FAINT,
    STRONG,
    escape,
    paint,
    terminal_width,
    write_lines,
)
from tensorcli.render.words import DEFAULT_DIGITS, counted

_CARD_MARGIN = 14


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


def _stats_rows(stats: Stats) -> Iterator[tuple[str, list[str]]]:
    for name in phrases.MOMENTS:
        yield name, [phrases.figure(getattr(stats, name), DEFAULT_DIGITS)]
    share = f" ({100 * stats.zeros / stats.count_all:.3g}%)" if stats.zeros else ""
    yield "zeros", [f"{stats.zeros:,}{share}"]
    yield "non-finite", [phrases.nonfinite_text(stats) or "none"]


def _card(info: TensorInfo, width: int, attrs: bool) -> Iterator[str]:
    room = width - _CARD_MARGIN
    count = [] if info.shape is None else [counted(math.prod(info.shape), "value"), phrases.size_text(info)]
    rows = [
        ("shape", [phrases.shape_text(info)]),
        ("dtype", [paint(line, ACCENT) for line in wrap(escape(info.dtype), room)]),
        ("size", flow(count, room, ", ")),
        ("layout", flow(phrases.buffer_phrases(info), room)),
        ("storage", flow([info.storage.format, *phrases.storage_phrases(info)], room, ", ")),
        ("attributes", list(phrases.attr_lines(info.attrs, room)) if attrs else []),
        ("unreadable", [paint(line, BAD) for line in wrap(escape(info.error), room)] if info.error else []),
        *(_stats_rows(info.stats) if info.stats else ()),
        ("histogram", phrases.histogram_lines(info.histogram, room) if info.histogram else []),
    ]
    yield paint(escape(info.address), STRONG)
    for label, lines in rows:
        for at, line in enumerate(lines):
            yield paint(f"  {'' if at else label}".ljust(_CARD_MARGIN), FAINT) + line


def _totals(files: int, tensors: list[TensorInfo], width: int) -> list[str]:
    values = sum(math.prod(info.shape) for info in tensors if info.shape is not None)
    parts = [counted(len(tensors), "tensor") + f" in {files:,} files" * (files > 1)]
    if tensors:
        parts += [counted(values, "value"), format_size(sum(info.nbytes or 0 for info in tensors))]
    nonfinite = sum(1 for info in tensors if info.stats and info.stats.first_nonfinite is not None)
    unreadable = sum(1 for info in tensors if info.error)
    troubles = ((nonfinite, "with NaN or Inf"), (unreadable, "unreadable"))
    parts += [paint(f"{count:,} {what}", BAD) for count, what in troubles if count]
    return flow(parts, width, ", ")


def _json_object(inspection: Inspection, entries: list[Entry], stats: bool) -> dict[str, Any]:
    return {
        "tensors": [_tensor_object(entry, stats) for entry in entries if isinstance(entry, TensorInfo)],
        "groups": [entry._asdict() for entry in entries if isinstance(entry, GroupInfo)],
        "links": [entry._asdict() for entry in entries if isinstance(entry, LinkInfo)],
        **error_part("\n".join(inspection.errors)),
    }


def show_inspection(inspection: Inspection, *, json: bool, attrs: bool, stats: bool) -> None:
    entries = [entry for listing in inspection.files for entry in listing.entries]
    width = terminal_width(UNLIMITED)
    if json:
        write_json(_json_object(inspection, entries, stats))
    elif len(entries) == 1 and isinstance(entries[0], TensorInfo):
        write_lines(_card(entries[0], width, attrs))
    elif inspection.files:
        tensors = [entry for entry in entries if isinstance(entry, TensorInfo)]
        totals = _totals(len(inspection.files), tensors, width)
        write_lines([*listing_lines(inspection.files, width, attrs), "", *totals])
