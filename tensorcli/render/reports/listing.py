"""Many tensors as a tree whose columns line up. Columns that do not fit go on a further line."""

import itertools
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.segment import Segment
from rich.style import Style

from tensorcli.core.disk import format_size
from tensorcli.core.layout import Layout
from tensorcli.ops.reports.inspection import GroupInfo, Inspection, LinkInfo, Stats, TensorInfo, pooled
from tensorcli.ops.reports.outline import Totals
from tensorcli.render.options import ListingOptions
from tensorcli.render.reports import phrases
from tensorcli.render.reports.lines import (
    GAP,
    Line,
    Report,
    flow,
    joined,
    pad_right,
    spaces,
    styled,
    text_width,
    width_of,
    wrap,
)
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, GROUP, STRONG
from tensorcli.render.reports.tree import LONG_ROWS, MergedBranches, Tree, TreeRow
from tensorcli.render.words import counted, escape

_DIGITS = 4
# A longer type, such as a record's, goes below its row.
_LONGEST_TYPE = 24
_WIDEST_NAMES = 72
_FACTS = ("shape", "dtype", "count", "size")
_LEFT_ALIGNED = ("shape", "dtype", "histogram", "range")
_STYLES = {"dtype": ACCENT, "histogram": ACCENT}

Cells = dict[str, str]


def _stats_cells(stats: Stats) -> Cells:
    cells = {
        name: phrases.figure(value, _DIGITS) for name, value in zip(phrases.MOMENTS, stats[1:5], strict=True)
    }
    cells["zeros"] = f"{stats.zeros:,}"
    return cells


def _tensors(fold: MergedBranches) -> list[TensorInfo]:
    return [branch.entry for branch in fold.branches if isinstance(branch.entry, TensorInfo)]


def _shape_and_type(fold: MergedBranches, info: TensorInfo) -> Cells:
    shape, type_name = phrases.shape_text(info), escape(info.listed_type)
    if fold.is_summary and info.shape is not None:
        alike = _tensors(fold)
        shape = phrases.shared_shape_text({each.shape or () for each in alike})
        type_name = "mixed" if any(each.listed_type != info.listed_type for each in alike) else type_name
    return {"shape": shape, "dtype": type_name if len(type_name) <= _LONGEST_TYPE else "see below"}


def _cells(row: TreeRow) -> Cells:
    branch, totals = row.fold.first, row.fold.totals
    info = branch.entry
    cells: Cells = {}
    if isinstance(info, TensorInfo):
        cells |= _shape_and_type(row.fold, info)
        if info.shape is not None:
            cells["count"] = phrases.short_count(totals.values)
        if info.nbytes is not None:
            cells["size"] = format_size(totals.listed_bytes)
        if info.stats:
            cells |= _stats_cells(info.stats)
        for fraction, value in info.quantiles:
            cells[phrases.quantile_name(fraction)] = phrases.figure(value, _DIGITS)
        if info.histogram and info.histogram.counts:
            cells["histogram"] = phrases.sparkline(info.histogram)
            if info.stats is None:
                cells["range"] = f"{info.histogram.edges[0]:.4g} … {info.histogram.edges[-1]:.4g}"
            if outside := phrases.outside_text(info.histogram):
                cells["range"] = f"{cells.get('range', '')} ({outside})".lstrip()
    elif row.connector and totals.tensors:
        cells["count"] = phrases.short_count(totals.values)
        cells["size"] = format_size(totals.listed_bytes)
        if row.is_cut:
            tensors = branch.tensors()
            first, *others = {escape(each.listed_type) for each in tensors}
            cells["shape"] = counted(totals.tensors, "tensor")
            cells["dtype"] = "mixed" if others else first if len(first) <= _LONGEST_TYPE else ""
            if measured := [each.stats for each in tensors if each.stats]:
                cells |= _stats_cells(pooled(measured))
    return cells


def _alarms(tensors: Sequence[TensorInfo]) -> list[Line]:
    nonfinite = sum(1 for info in tensors if info.stats and info.stats.first_nonfinite is not None)
    troubles = ((nonfinite, "with NaN or Inf"), (sum(1 for info in tensors if info.error), "unreadable"))
    return [styled(f"{count:,} {what}", BAD) for count, what in troubles if count]


def _in_common(row: TreeRow, info: TensorInfo) -> TensorInfo:
    """Keep only the facts that are true of every tensor that the row stands for."""
    if len(row.fold.branches) == 1 or not (others := _tensors(row.fold)[1:]):
        return info
    if any(phrases.meaning_phrases(each) != phrases.meaning_phrases(info) for each in others):
        info = info._replace(units=None, long_name=None, ends=None)
    own, storages = info.storage, [each.storage for each in others]
    if any((each.chunks, each.compression) != (own.chunks, own.compression) for each in storages):
        own = own._replace(chunks=None, compression=None)
    if any((each.layout, each.buffer_shape) != (info.layout, info.buffer_shape) for each in others):
        is_shared = all(each.layout == info.layout for each in others)
        info = info._replace(layout=info.layout if is_shared else Layout(), buffer_shape=None)
    remarks = tuple(remark for remark in own.remarks if all(remark in each.remarks for each in storages))
    is_one_size = all(each.stored_bytes == own.stored_bytes for each in storages)
    size = own.stored_bytes * row.fold.copies if is_one_size and own.stored_bytes is not None else None
    nbytes = None if info.nbytes is None else row.fold.totals.nbytes
    return info._replace(nbytes=nbytes, storage=own._replace(remarks=remarks, stored_bytes=size))


class _Table:
    def __init__(self, trees: Sequence[Tree], room: int, width: int, attrs: bool) -> None:
        self.rows = [row for tree in trees for row in tree.rows(room)]
        self.width, self.attrs = width, attrs
        self.cells = list(map(_cells, self.rows))
        # Each kind of row has its columns in one order, and a tensor with most figures has them all.
        kinds = sorted({tuple(cells) for cells in self.cells}, key=lambda kind: (-len(kind), kind))
        names = dict.fromkeys(name for kind in (_FACTS, *kinds) for name in kind)
        self.widths = {
            name: max(len(name), *map(text_width, texts))
            for name in names
            if (texts := {cells[name] for cells in self.cells if name in cells})
        }
        filled = [row for row, cells in zip(self.rows, self.cells, strict=True) if cells]
        sizes = [row.width for row in filled]
        self.widest_name = max([len("name"), *sizes])
        self.name_width = max([len("name"), *(size for size in sizes if size <= min(_WIDEST_NAMES, width))])
        self.indent = max([0, *(len(row.continuation) for row in filled)]) + 1
        self.bands = self._plan_bands()
        self.runs = list(map(self._runs, self.bands))

    def _span(self, band: Sequence[str]) -> int:
        return sum(len(GAP) + self.widths[name] for name in band)

    def room_for_names(self, *without: str) -> int:
        return self.width - self._span([name for name in self.widths if name not in without])

    def _plan_bands(self) -> list[list[str]]:
        """The columns of each line. The statistics stay together where they can."""
        names = list(self.widths)
        has_figures = any(name not in _FACTS for name in names)
        # Drop the size and the count, which follow from the shape and type, if that keeps each tensor on one
        # line.
        choices: list[tuple[str, ...]] = [(), ("size",)]
        if has_figures:
            choices.append(("size", "count"))
        for without in choices:
            if self.name_width <= self.room_for_names(*without):
                return [[name for name in names if name not in without]]
        if self.name_width + self._span([name for name in names if name in _FACTS]) > self.width:
            names = [name for name in names if name != "size"]
        bands: list[list[str]] = [[]]
        for at, name in enumerate(names):
            room = self.width - (self.name_width if len(bands) == 1 else self.indent)
            wanted = names[at:] if name == phrases.MOMENTS[0] and len(bands) == 1 else [name]
            if self._span(bands[-1] + wanted) > room:
                bands.append([])
            bands[-1].append(name)
        return bands

    def _runs(self, band: Sequence[str]) -> list[tuple[Style | None, list[str], str]]:
        """Group neighbouring columns of one style, with their format.

        Fewer segments make a listing quicker.
        """
        runs = [(style, list(names)) for style, names in itertools.groupby(band, _STYLES.get)]
        formats = {name: f"{GAP}%{'-' if name in _LEFT_ALIGNED else ''}{self.widths[name]}s" for name in band}
        return [(style, names, "".join(map(formats.__getitem__, names))) for style, names in runs]

    def _columns(self, band: int, cells: Cells, is_heading: bool) -> Line:
        line = []
        for style, names, form in self.runs[band]:
            text = form % tuple([cells.get(name, "") for name in names])
            if not text.isascii():
                # The format pads by characters, and a type's name may have wide ones.
                text = text.removesuffix(" " * (text_width(text) - len(text)))
            line.append(Segment(text, FAINT if is_heading else style))
        return line

    def _lines(
        self, start: Line, size: int, continuation: str, cells: Cells, is_heading: bool = False
    ) -> list[Line]:
        """`size` is the width of `start`."""
        lines = []
        if size > self.name_width and self.bands[0]:
            lines, start, size = [start], styled(continuation, FAINT), len(continuation)
        lines.append(start + spaces(self.name_width - size) + self._columns(0, cells, is_heading))
        for number, band in enumerate(self.bands[1:], 1):
            if any(name in cells for name in band):
                indent = pad_right(styled(continuation, FAINT), self.indent)
                lines.append(indent + self._columns(number, cells, is_heading))
        return lines

    def _with_remarks(
        self, row: TreeRow, lines: list[Line], remarks: list[Line], are_needed: bool
    ) -> list[Line]:
        if not remarks:
            return lines
        if width_of(one_line := joined(styled(GAP), [lines[-1], *remarks])) <= self.width:
            return [*lines[:-1], one_line]
        indent = styled(row.continuation, FAINT) + spaces(2)
        return lines + flow(remarks, self.width, GAP, indent, indent) if are_needed else lines

    def _tensor(self, row: TreeRow, info: TensorInfo, cells: Cells) -> Iterator[Line]:
        stats = info.stats if info.stats and info.stats.first_nonfinite is not None else None
        style = BAD if info.error or stats else STRONG if len(self.bands) > 1 else None
        start = styled(row.connector, FAINT) + styled(row.label, style) + styled(row.fold.times, FAINT)
        remarks = [phrases.nonfinite_text(stats)] if stats else []
        remarks += map(
            styled,
            [
                *phrases.meaning_phrases(info),
                *phrases.buffer_phrases(info),
                *phrases.user_phrases(info, is_folded=len(row.fold.branches) > 1),
            ],
        )
        stored = phrases.storage_phrases(info, with_size=info.storage.encoding is None)
        # Details such as the shard that holds it are not worth a second line. The tensor's card shows them.
        are_needed = bool(remarks) or len(stored) > len(info.storage.remarks)
        remarks += [styled(phrase, FAINT) for phrase in stored]
        yield from self._with_remarks(
            row, self._lines(start, row.width, row.continuation, cells), remarks, are_needed
        )
        if cells["dtype"] == "see below" or info.error:
            indent = styled(row.continuation, FAINT) + spaces(2)
            if cells["dtype"] == "see below":
                yield from wrap(styled(escape(info.dtype)), self.width, indent, indent + spaces(1))
            if info.error:
                yield from wrap(
                    styled(f"cannot be read: {escape(info.error)}", BAD), self.width, indent, indent
                )

    def _group(self, row: TreeRow, cells: Cells) -> list[Line]:
        label = styled(row.label, GROUP if row.connector else STRONG)
        start = styled(row.connector, FAINT) + label + styled(row.fold.times, FAINT)
        if not cells:
            return [start]
        hidden = [info for branch in row.fold.branches for info in branch.tensors()] if row.is_cut else []
        return self._with_remarks(
            row, self._lines(start, row.width, row.continuation, cells), _alarms(hidden), True
        )

    def _link(self, row: TreeRow, link: LinkInfo) -> list[Line]:
        parts = [
            styled(row.label) + styled(row.fold.times, FAINT),
            styled(f"→ {escape(link.target)}"),
            styled(f"({link.kind} link)", FAINT),
        ]
        return flow(
            parts, self.width, " ", styled(row.connector, FAINT), styled(row.continuation, FAINT) + spaces(2)
        )

    def lines(self) -> Iterator[Line]:
        if self.widths:
            yield from self._lines(
                styled("name", FAINT), len("name"), "", {name: name for name in self.widths}, True
            )
        for row, cells in zip(self.rows, self.cells, strict=True):
            entry = row.fold.first.entry
            if isinstance(entry, TensorInfo):
                yield from self._tensor(row, _in_common(row, entry), cells)
            else:
                yield from self._link(row, entry) if isinstance(entry, LinkInfo) else self._group(row, cells)
            if self.attrs and isinstance(entry, TensorInfo | GroupInfo):
                yield from phrases.attr_lines(
                    entry.attrs, self.width, styled(row.continuation, FAINT) + spaces(2)
                )


def _fitted_table(trees: Sequence[Tree], width: int, options: ListingOptions) -> _Table:
    """Fit the table to the width.

    For long names, first drop the sizes, then split the names at their dots.
    """
    attrs = options.attrs
    table = _Table(trees, min(_WIDEST_NAMES, width), width, attrs)
    if table.widest_name <= table.room_for_names() or any(name not in _FACTS for name in table.widths):
        return table
    whole, sizeless = (
        _Table(trees, room, width, attrs) for room in (table.room_for_names(), table.room_for_names("size"))
    )
    is_as_good = len(whole.rows) <= len(sizeless.rows) or options.by_size
    return whole if is_as_good and whole.widest_name <= whole.room_for_names() else sizeless


def _totals_phrases(totals: Totals) -> list[str]:
    return [
        counted(totals.tensors, "tensor"),
        counted(totals.values, "value"),
        format_size(totals.listed_bytes),
    ]


def _totals(files: int, tensors: list[TensorInfo], width: int) -> Iterator[Line]:
    """The totals of everything, and then of each type, the largest first."""
    by_type: dict[str, list[TensorInfo]] = {}
    for info in tensors:
        by_type.setdefault(info.listed_type, []).append(info)
    totals: dict[str, Totals] = {}
    for name, infos in by_type.items():
        label = phrases.cut(escape(name), _LONGEST_TYPE)
        totals[label] = Totals.added([totals.get(label, Totals()), Totals.of(infos)])
    count, *amounts = _totals_phrases(Totals.added(totals.values()))
    parts = [
        styled(count + (f" in {files:,} files" if files > 1 else "")),
        *map(styled, amounts if tensors else []),
    ]
    if len(totals) == 1:
        parts[-1] += styled(" of ") + styled(next(iter(totals)), ACCENT)
    yield from flow([*parts, *_alarms(tensors)], width, ", ")
    if len(totals) > 1:
        labels = sorted(totals, key=lambda label: -totals[label].listed_bytes)
        rows = [_totals_phrases(totals[label]) for label in labels]
        # A noun in the singular gets a space for its "s", so that the numbers line up.
        rows = [[text + (" " if text.endswith(("tensor", "value")) else "") for text in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for label, row in zip(labels, rows, strict=True):
            figures = "".join(GAP + text.rjust(size) for text, size in zip(row, widths, strict=True))
            yield spaces(2) + pad_right(styled(label, ACCENT), max(map(text_width, labels))) + styled(figures)


def _omissions(trees: Sequence[Tree], rows: Sequence[TreeRow]) -> Iterator[str]:
    if any(row.fold.is_summary for row in rows):
        yield "Similar layers are folded: ×N counts all of them, and * is a length that varies."
        yield "For each tensor, add --all, or name a group."
    if hidden := sum(tree.hidden_groups for tree in trees):
        yield f"Not shown: {counted(hidden, 'group')} with no tensor. For their values, add --attrs."


class Listing(Report):
    def __init__(self, inspection: Inspection, options: ListingOptions) -> None:
        self.inspection, self.options = inspection, options

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        trees = [Tree(listing, self.options) for listing in self.inspection.files]
        if self.options.by_size:
            trees.sort(key=lambda tree: -tree.root.totals.listed_bytes)
        table = _fitted_table(trees, width, self.options)
        yield from table.lines()
        yield []
        for remark in _omissions(trees, table.rows):
            yield from wrap(styled(remark, FAINT), width, [], [])
        is_long = len(table.rows) > LONG_ROWS and len(trees) == 1 and self.options.depth is None
        if is_long and self.options.folds and (depth := trees[0].depth_of_a_screen(table.name_width)):
            yield styled(f"For an overview, add --depth {depth}.", FAINT)
        yield from _totals(len(trees), self.inspection.tensors, width)
