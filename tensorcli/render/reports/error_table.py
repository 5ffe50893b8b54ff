"""A row for each tensor with the size of its error: `diff --table`, and what `git-diff` shows."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console

from tensorcli.ops.compare.leap import relative_error
from tensorcli.ops.reports.verdicts import Comparison, ShapeAndType
from tensorcli.render.reports.lines import (
    GAP,
    Line,
    Report,
    joined,
    pad_right,
    spaces,
    styled,
    text_width,
    wrap,
)
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT, GOOD, STRONG, WARN
from tensorcli.render.words import counted, escape

_BAR_CELLS = 12
_ROOM_FOR_REMARKS = 24
_LEAP = "← leap"
_HEADERS = ("rel_l2", "cosine", "sqnr_db", "max_abs", "rmse", "mean_error")
_CHANGE_WORDS = {"extra": "added", "missing": "removed", "unreadable": "unreadable"}


def cosine_text(cosine: float) -> str:
    """A cosine, with enough digits to show how far it is from 1."""
    return "1" if cosine == 1 else f"{cosine:.{min(15, max(3, 1 - math.floor(math.log10(1 - cosine))))}f}"


def _figure_cells(comparison: Comparison) -> list[str]:
    rel_l2, rmse, mean, cosine, decibels = comparison.figures
    sizes = (rel_l2, comparison.max_abs, rmse, mean)
    first, *others = ("-" if size is None else f"{size:.3g}" for size in sizes)
    # A column of fifteen digits would crowd out the rest.
    near_one = cosine is not None and 0 < 1 - cosine < 1e-6
    angle = "-" if cosine is None else f"1-{1 - cosine:.0e}" if near_one else cosine_text(cosine)
    return [first, angle, "-" if decibels is None else f"{decibels:.1f}", *others]


def _added_cells(comparison: Comparison) -> dict[str, str]:
    rows, logits = comparison.rows, comparison.logits
    cells = {"median_row": f"{rows.median_rel_l2:.3g}"} if rows else {}
    return cells | ({"mean_kl": f"{logits.mean_kl:.3g}", "top1": f"{logits.top1:.4g}"} if logits else {})


def figure_columns(comparisons: Sequence[Comparison]) -> tuple[list[str], list[list[str] | None]]:
    """The headers, the most telling first, and each tensor's cells unless it has no figures."""
    added = list(map(_added_cells, comparisons))
    more = [header for header in ("mean_kl", "top1", "median_row") if any(header in each for each in added)]
    cells: list[list[str] | None] = []
    for comparison, own in zip(comparisons, added, strict=True):
        first, *rest = _figure_cells(comparison)
        has_figures = comparison.max_abs is not None
        cells.append([first, *(own.get(header, "-") for header in more), *rest] if has_figures else None)
    return [_HEADERS[0], *more, *_HEADERS[1:]], cells


def _decades(errors: Sequence[float | None]) -> tuple[int, int]:
    """The powers of ten at the ends of the bars."""
    known = [math.log10(error) for error in errors if error and error < math.inf] or [0]
    high = math.ceil(max(known))
    return min(math.floor(min(known) - 0.3), high - 2), high


def _bar(error: float | None, low: int, high: int) -> str:
    share = 0 if not error else min(1, (math.log10(error) - low) / (high - low))
    return "█" * math.ceil(share * _BAR_CELLS)


def _name(comparison: Comparison) -> str:
    return escape(comparison.name or "/")


class ErrorTable(Report):
    """Columns are dropped from the right where there is no room, but never the name, rel_l2 or the bar.

    `status` and `remark` give a row's words, before and after its figures.
    """

    def __init__(
        self,
        comparisons: Sequence[Comparison],
        leap: int | None = None,
        status: Callable[[Comparison], Line] | None = None,
        remark: Callable[[Comparison], str] | None = None,
    ) -> None:
        self.comparisons, self.leap = comparisons, leap
        self.status, self.remark = status or _verdict, remark or remark_on

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        errors = list(map(relative_error, self.comparisons))
        low, high = _decades(errors)
        headers, cells = figure_columns(self.comparisons)
        statuses, names = list(map(self.status, self.comparisons)), list(map(_name, self.comparisons))
        widths = [max(map(len, column)) for column in zip(headers, *filter(None, cells), strict=True)]
        status_width = max(len(status[0].text) for status in statuses)
        name_width = max(4, *map(text_width, names))
        after = _BAR_CELLS if self.leap is None else _BAR_CELLS + len(_LEAP) + 1
        remarks = [escape(self.remark(each)) for each in self.comparisons]
        beside_figures = (
            len(GAP + remark) for remark, texts in zip(remarks, cells, strict=True) if remark and texts
        )
        after += min(_ROOM_FOR_REMARKS, max(beside_figures, default=0))
        while (
            len(widths) > 1 and status_width + name_width + sum(widths) + 2 * len(widths) + 4 + after > width
        ):
            widths.pop()

        def figures(texts: Sequence[str]) -> str:
            return GAP.join(text.rjust(room) for text, room in zip(texts, widths, strict=False))

        if any(cells):
            scale = f"{10.0**low:g}".ljust(_BAR_CELLS - len(top := f"{10.0**high:g}") - 1) + f" {top}"
            header = [
                " " * status_width,
                "name".ljust(name_width),
                figures(headers),
                scale if any(errors) else "",
            ]
            yield styled(GAP.join(header), FAINT)
        for at, (comparison, texts) in enumerate(zip(self.comparisons, cells, strict=True)):
            is_leap, remark = at == self.leap, remarks[at]
            parts = [
                pad_right(statuses[at], status_width),
                pad_right(styled(names[at], STRONG if is_leap else None), name_width),
            ]
            if texts:
                bar = styled(_bar(errors[at], low, high), ACCENT if comparison.ok else WARN)
                parts += [
                    styled(figures(texts)),
                    pad_right(bar, _BAR_CELLS) + styled(f" {_LEAP}" if is_leap else "", BAD),
                ]
            # A partner's name is often as long as the tensor's, and the terminal would break it anywhere.
            taken = sum(text_width(piece.text) for part in parts for piece in part) + len(GAP) * len(parts)
            is_below = partner_text(comparison) and taken + text_width(remark) > width
            parts += [styled("" if is_below else remark), styled(_LEAP if is_leap and not texts else "", BAD)]
            yield joined(spaces(len(GAP)), filter(None, parts))
            if is_below:
                yield spaces(status_width + 2 * len(GAP)) + styled(remark, FAINT)


def _verdict(comparison: Comparison) -> Line:
    return styled("ok", GOOD) if comparison.ok else styled("FAIL", BAD)


def _not_finite(comparison: Comparison) -> str:
    is_not_finite = comparison.mismatches and comparison.worst[0].error is None and comparison.rounding
    return "NaN or Inf" if is_not_finite else ""


def partner_text(comparison: Comparison) -> str:
    """Empty unless its values, and not its name alone, paired it."""
    if (matched := comparison.matched) is None or matched == (comparison.name, "same", None):
        return ""
    is_of_expected = matched.slice and not comparison.name.endswith(f"[{matched.slice}]")
    name = f"{matched.expected_name}[{matched.slice}]" if is_of_expected else matched.expected_name
    return f"{name}, {matched.how}" if matched.how in ("transposed", "reshaped") else name


def remark_on(comparison: Comparison) -> str:
    remark = _not_finite(comparison) or (comparison.status if comparison.max_abs is None else "")
    partner = partner_text(comparison)
    return "; ".join(filter(None, [remark, partner and f"with {partner}"]))


def _form_text(form: ShapeAndType | None) -> str:
    return "" if form is None else f"{'null' if form.shape is None else form.shape} {form.type_name}"


def _change(comparison: Comparison) -> str:
    is_same = comparison.ok and comparison.forms[0] == comparison.forms[1]
    return "unchanged" if is_same else _CHANGE_WORDS.get(comparison.status, "changed")


def _change_status(comparison: Comparison) -> Line:
    change = _change(comparison)
    return styled(change, {"added": GOOD, "changed": WARN}.get(change, BAD))


def _change_remark(comparison: Comparison) -> str:
    new, old = map(_form_text, comparison.forms)
    if (first := comparison.forms[0]) and (second := comparison.forms[1]) and first.shape == second.shape:
        new, old = first.type_name, second.type_name
    remarks = [" → ".join(filter(None, (old, new))) if old != new else "", _not_finite(comparison)]
    if comparison.mismatches and comparison.max_abs is None and not remarks[1]:
        remarks.append(f"{comparison.mismatches:,} of {counted(comparison.count_all or 0, 'value')}")
    if comparison.detail and comparison.status != "shape":
        remarks.append(comparison.detail)
    return "; ".join(filter(None, remarks))


class Changes(Report):
    """The report of what changed between two versions of a file."""

    def __init__(self, title: str, comparisons: Sequence[Comparison], error: str | None = None) -> None:
        self.title, self.comparisons, self.error = title, comparisons, error

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        counts = Counter(map(_change, self.comparisons))
        summary = ", ".join(f"{count:,} {change}" for change, count in counts.items()) or "no tensors"
        if self.error is not None:
            summary = f"not compared: {escape(self.error)}"
        yield from wrap(styled(escape(self.title), STRONG) + styled(f": {summary}"), width)
        if changed := [each for each in self.comparisons if _change(each) != "unchanged"]:
            yield from ErrorTable(changed, None, _change_status, _change_remark).lines(console, width)
        yield []
