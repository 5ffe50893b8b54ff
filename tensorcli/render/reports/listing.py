"""Many tensors as a tree whose columns line up. Columns that do not fit go on a further line."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console

from tensorcli.core.address import ancestors, relative_name
from tensorcli.core.sizes import format_size
from tensorcli.ops.reports.inspection import FileListing, GroupInfo, Inspection, LinkInfo, TensorInfo
from tensorcli.render.reports import phrases
from tensorcli.render.reports.lines import (
    GAP,
    Line,
    Report,
    flow,
    joined,
    pad_left,
    pad_right,
    spaces,
    styled,
    text_width,
    width_of,
    wrap,
)
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, GROUP, STRONG
from tensorcli.render.words import counted, escape

Entry = TensorInfo | GroupInfo | LinkInfo

_DIGITS = 4
# A longer type, such as a record's, goes below its row.
_LONGEST_TYPE = 24
_WIDEST_NAMES = 72


class _TreeRow(NamedTuple):
    # The tree's connectors: `branch` before the label, and `trunk` before any further lines of the row.
    branch: str
    trunk: str
    label: str
    entry: Entry | None


def _tree(listing: FileListing) -> list[_TreeRow]:
    entries = listing.entries
    if len(entries) == 1 or not listing.has_names:
        return [_TreeRow("", "", escape(entry.address), entry) for entry in entries]
    # The address named this group, so it stands for the file.
    top = entries[0] if entries and isinstance(entries[0], GroupInfo) else None
    if top and top.name and not all(top.name in ancestors(entry.name) for entry in entries[1:]):
        top = None
    root = top.name if top else ""
    groups, parents = {root}, []
    entries = entries[bool(top) :]
    for entry in entries:
        parents.append(next((name for name in reversed(ancestors(entry.name)) if name in groups), root))
        if isinstance(entry, GroupInfo):
            groups.add(entry.name)
    last_child = {parent: at for at, parent in enumerate(parents)}
    rows = [_TreeRow("", "│  " if entries else "", escape(top.address if top else listing.path), top)]
    trunks = {root: ""}
    for at, (entry, parent) in enumerate(zip(entries, parents, strict=True)):
        branch, trunk = ("└─ ", "   ") if last_child[parent] == at else ("├─ ", "│  ")
        trunks[entry.name] = trunks[parent] + trunk
        below = trunks[entry.name] + ("│  " if entry.name in last_child else "")
        rows.append(
            _TreeRow(trunks[parent] + branch, below, escape(relative_name(entry.name, parent)), entry)
        )
    return rows


def _cells(info: TensorInfo) -> dict[str, Line]:
    type_name = escape(info.dtype)
    cells = {
        "shape": styled(phrases.shape_text(info)),
        "dtype": styled(type_name if len(type_name) <= _LONGEST_TYPE else "see below", ACCENT),
        "size": styled(phrases.size_text(info)),
    }
    if info.stats:
        cells |= {
            name: styled(phrases.figure(getattr(info.stats, name), _DIGITS)) for name in phrases.MOMENTS
        }
        cells["zeros"] = styled(f"{info.stats.zeros:,}")
    if info.histogram:
        cells["histogram"] = phrases.sparkline(info.histogram, with_range=info.stats is None)
    return cells


def _remarks(info: TensorInfo) -> list[Line]:
    remarks = [phrases.nonfinite_text(info.stats)] if info.stats else []
    remarks += map(styled, phrases.buffer_phrases(info))
    remarks += [styled(phrase, FAINT) for phrase in phrases.storage_phrases(info)]
    return list(filter(None, remarks))


class _Table:
    def __init__(self, rows: Sequence[_TreeRow], width: int, attrs: bool) -> None:
        self.rows, self.width, self.attrs = rows, width, attrs
        self.cells = {
            at: _cells(row.entry) for at, row in enumerate(rows) if isinstance(row.entry, TensorInfo)
        }
        self.widths: dict[str, int] = {}
        for cells in self.cells.values():
            for name, text in cells.items():
                self.widths[name] = max(self.widths.get(name, len(name)), width_of(text))
        names = [len(rows[at].branch) + text_width(rows[at].label) for at in self.cells]
        self.name_width = max([len("name"), *(size for size in names if size <= min(_WIDEST_NAMES, width))])
        self.indent = max([0, *(len(rows[at].trunk) for at in self.cells)]) + 1
        self.bands = self._plan_bands()

    def _span(self, band: Sequence[str]) -> int:
        return sum(len(GAP) + self.widths[name] for name in band)

    def _plan_bands(self) -> list[list[str]]:
        """The columns of each line. The statistics stay together where they can."""
        bands: list[list[str]] = [[]]
        names = list(self.widths)
        # One line for each tensor is worth more than the size, which follows from the shape and the type.
        for single in (names, [name for name in names if name != "size"]):
            if self._span(single) <= self.width - self.name_width and "zeros" in names:
                return [single]
        for at, name in enumerate(names):
            room = self.width - (self.name_width if len(bands) == 1 else self.indent)
            wanted = names[at:] if name == phrases.MOMENTS[0] and len(bands) == 1 else [name]
            if self._span(bands[-1] + wanted) > room:
                bands.append([])
            bands[-1].append(name)
        return bands

    def _lines(self, start: Line, trunk: Line, cells: dict[str, Line]) -> list[Line]:
        lines = []
        if width_of(start) > self.name_width and self.bands[0]:
            lines, start = [start], trunk
        for number, band in enumerate(self.bands):
            if number and not any(name in cells for name in band):
                break
            line = pad_right(trunk, self.indent) if number else pad_right(start, self.name_width)
            for name in band:
                pad = pad_right if name in ("shape", "dtype", "histogram") else pad_left
                line += styled(GAP) + pad(cells.get(name, []), self.widths[name])
            lines.append(line)
        return lines

    def _tensor(self, row: _TreeRow, info: TensorInfo, cells: dict[str, Line]) -> Iterator[Line]:
        failed = info.error or (info.stats and info.stats.first_nonfinite is not None)
        trunk, indent = styled(row.trunk, FAINT), styled(row.trunk, FAINT) + spaces(2)
        label = styled(row.label, BAD if failed else STRONG if len(self.bands) > 1 else None)
        lines = self._lines(styled(row.branch, FAINT) + label, trunk, cells)
        remarks = _remarks(info)
        if remarks and width_of(one_line := joined(styled(GAP), [lines[-1], *remarks])) <= self.width:
            lines[-1], remarks = one_line, []
        yield from lines
        if len(type_name := escape(info.dtype)) > _LONGEST_TYPE:
            yield from wrap(styled(type_name), self.width, indent, indent + spaces(1))
        yield from flow(remarks, self.width, GAP, indent, indent)
        if info.error:
            yield from wrap(styled(f"cannot be read: {escape(info.error)}", BAD), self.width, indent, indent)

    def lines(self) -> Iterator[Line]:
        if self.cells:
            yield from self._lines(
                styled("name", FAINT), [], {name: styled(name, FAINT) for name in self.widths}
            )
        for at, row in enumerate(self.rows):
            entry, branch, trunk = row.entry, styled(row.branch, FAINT), styled(row.trunk, FAINT)
            if isinstance(entry, TensorInfo):
                yield from self._tensor(row, entry, self.cells[at])
            elif isinstance(entry, LinkInfo):
                parts = [
                    styled(row.label),
                    styled(f"→ {escape(entry.target)}"),
                    styled(f"({entry.kind} link)", FAINT),
                ]
                yield from flow(parts, self.width, " ", branch, trunk + spaces(2))
            else:
                yield branch + (styled(f"{row.label}/", GROUP) if branch else styled(row.label, STRONG))
            if self.attrs and isinstance(entry, TensorInfo | GroupInfo):
                yield from phrases.attr_lines(entry.attrs, self.width, trunk + spaces(2))


def _totals(files: int, tensors: list[TensorInfo], width: int) -> list[Line]:
    values = sum(math.prod(info.shape) for info in tensors if info.shape is not None)
    parts = [counted(len(tensors), "tensor") + f" in {files:,} files" * (files > 1)]
    if tensors:
        parts += [counted(values, "value"), format_size(sum(info.nbytes or 0 for info in tensors))]
    nonfinite = sum(1 for info in tensors if info.stats and info.stats.first_nonfinite is not None)
    unreadable = sum(1 for info in tensors if info.error)
    troubles = ((nonfinite, "with NaN or Inf"), (unreadable, "unreadable"))
    alarms = [styled(f"{count:,} {what}", BAD) for count, what in troubles if count]
    return flow([*map(styled, parts), *alarms], width, ", ")


class Listing(Report):
    def __init__(self, inspection: Inspection, *, attrs: bool) -> None:
        self.inspection, self.attrs = inspection, attrs

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        files = self.inspection.files
        yield from _Table([row for listing in files for row in _tree(listing)], width, self.attrs).lines()
        yield []
        tensors = [entry for entry in self.inspection.entries if isinstance(entry, TensorInfo)]
        yield from _totals(len(files), tensors, width)
