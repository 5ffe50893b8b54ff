"""One tensor's facts, a labelled row for each."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from tensorcli.core.disk import format_size
from tensorcli.core.dtypes import PACKED_TYPES
from tensorcli.ops.reports.inspection import GroupInfo, Histogram, Stats, TensorInfo
from tensorcli.render.reports import phrases
from tensorcli.render.reports.lines import GAP, Line, Report, flow, styled, width_of, wrap
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, STRONG
from tensorcli.render.reports.tables import as_text, table_lines
from tensorcli.render.words import DEFAULT_DIGITS, counted, escape

_MOST_COLUMNS = 50
_MARGIN = 14
_LONGEST_BAR = 50


def _histogram_lines(console: Console, histogram: Histogram, width: int) -> list[Line]:
    if not histogram.counts:
        return [styled("no finite values")]
    for digits in range(4, 18):
        edges = [f"{edge:.{digits}g}" for edge in histogram.edges]
        if len(set(edges)) == len(set(histogram.edges)):
            break
    rows = [
        (f"{low} …", high, f"{count:,}")
        for low, high, count in zip(edges, edges[1:], histogram.counts, strict=False)
    ]
    # Each bin keeps to one line, beside its bar, however narrow the terminal is.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [styled(GAP.join(map(str.rjust, row, widths))) for row in rows]
    longest, tallest = max(4, min(_LONGEST_BAR, width - width_of(lines[0]) - 2)), max(1, *histogram.counts)
    bars = ("▇" * round(count * longest / tallest) or ("·" if count else "") for count in histogram.counts)
    lines = [line + styled(GAP) + styled(bar, ACCENT) for line, bar in zip(lines, bars, strict=True)]
    return lines + [styled(text) for text in [phrases.outside_text(histogram)] if text]


def _stats_rows(info: TensorInfo, stats: Stats) -> Iterator[tuple[str, list[Line]]]:
    for name in phrases.MOMENTS:
        yield name, [styled(phrases.figure(getattr(stats, name), DEFAULT_DIGITS))]
    for fraction, value in info.quantiles:
        yield phrases.quantile_name(fraction), [styled(phrases.figure(value, DEFAULT_DIGITS))]
    share = f" ({100 * stats.zeros / stats.count_all:.3g}%)" if stats.zeros else ""
    yield "zeros", [styled(f"{stats.zeros:,}{share}")]
    yield "non-finite", [phrases.nonfinite_text(stats) or styled("none")]


class Card(Report):
    def __init__(self, info: TensorInfo, *, attrs: bool) -> None:
        self.info, self.attrs = info, attrs

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        info, room = self.info, width - _MARGIN
        count = [] if info.shape is None else [counted(info.values, "value")]
        count += [] if info.nbytes is None else [format_size(info.nbytes)]
        encoding = f"{info.storage.encoding}, read as " if info.storage.encoding else ""
        read_as = (
            PACKED_TYPES[info.dtype].reads_as.name if encoding and info.dtype in PACKED_TYPES else info.dtype
        )
        columns = info.columns if len(info.columns) <= _MOST_COLUMNS else [*info.columns[:_MOST_COLUMNS], "…"]
        rows = [
            ("holds", flow(map(styled, phrases.meaning_phrases(info)), room)),
            ("shape", [styled(phrases.shape_text(info))]),
            ("columns", flow((styled(escape(name)) for name in columns), room, ", ")),
            ("dtype", wrap(styled(escape(encoding + read_as), ACCENT), room)),
            ("size", flow(map(styled, count), room, ", ")),
            ("layout", flow(map(styled, phrases.buffer_phrases(info)), room)),
            ("storage", flow(map(styled, [info.storage.format, *phrases.storage_phrases(info)]), room, ", ")),
            ("parts", flow((styled(escape(part)) for part in info.storage.parts), room, ", ")),
            ("used by", flow((styled(escape(name)) for name in info.used_by or ()), room, ", ")),
            ("attributes", list(phrases.attr_lines(info.attrs, room, [])) if self.attrs else []),
            ("unreadable", wrap(styled(escape(info.error), BAD), room) if info.error else []),
            *(_stats_rows(info, info.stats) if info.stats else ()),
            ("histogram", _histogram_lines(console, info.histogram, room) if info.histogram else []),
        ]
        cells = [
            (Text(f"  {label}".ljust(_MARGIN - len(GAP)), FAINT), as_text(*lines))
            for label, lines in rows
            if lines
        ]
        yield styled(escape(info.address), STRONG)
        yield from table_lines(console, width, cells, "<<")


class Attributes(Report):
    def __init__(self, objects: Sequence[GroupInfo]) -> None:
        self.objects = objects

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        for each in self.objects:
            yield styled(escape(each.address), STRONG)
            yield from list(phrases.attr_lines(each.attrs, width, styled(GAP))) or [
                styled(f"{GAP}none", FAINT)
            ]
