"""What `inspect` says of one tensor, in phrases for a card or a listing."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs
from tensorcli.core.sizes import format_size
from tensorcli.ops.reports.inspection import Histogram, Stats, TensorInfo
from tensorcli.render.reports.lines import Line, spaces, styled, wrap
from tensorcli.render.reports.styles import ACCENT, BAD, FAINT
from tensorcli.render.words import counted, escape, index_text, word

MOMENTS = ("min", "max", "mean", "std")
_BARS = "▁▂▃▄▅▆▇█"
_MOST_ITEMS = 24
_MOST_CHARACTERS = 600


def shape_text(info: TensorInfo) -> str:
    return str(info.shape) if info.shape is not None else "?" if info.error else "null"


def size_text(info: TensorInfo) -> str:
    return "" if info.nbytes is None else format_size(info.nbytes)


def storage_phrases(info: TensorInfo) -> list[str]:
    storage = info.storage
    phrases = [f"chunks {storage.chunks}"] if storage.chunks else []
    phrases += filter(None, (storage.compression, *storage.remarks))
    if storage.stored_bytes is not None and (
        storage.compression or storage.stored_bytes < (info.nbytes or 0)
    ):
        phrases.append(f"{format_size(storage.stored_bytes)} stored")
    return list(map(escape, phrases))


def buffer_phrases(info: TensorInfo) -> list[str]:
    differs = info.buffer_shape is not None and info.shape not in (None, info.buffer_shape)
    return layout_phrases(info.layout) + [f"stored shape {info.buffer_shape}"] * differs


def figure(value: int | float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else f"{value:d}"


def nonfinite_text(stats: Stats) -> Line:
    counts = ((stats.nan, "NaN"), (stats.posinf, "+Inf"), (stats.neginf, "-Inf"))
    text = ", ".join(f"{count:,} {kind}" for count, kind in counts if count)
    first = stats.first_nonfinite
    return styled(text if first is None else f"{text}; first at {index_text(first)}", BAD)


def sparkline(histogram: Histogram, *, with_range: bool) -> Line:
    """A bin that is not empty always shows."""
    if not any(histogram.counts):
        return []
    tallest = max(histogram.counts)
    bars = "".join(_BARS[(count * len(_BARS) - 1) // tallest] if count else " " for count in histogram.counts)
    return styled(bars, ACCENT) + styled(
        f" {histogram.edges[0]:.4g} … {histogram.edges[-1]:.4g}" * with_range
    )


def _attr_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > _MOST_ITEMS:
        return f"{word(value.reshape(-1)[:_MOST_ITEMS])[:-1]}, …] (shape {value.shape}; --json has all)"
    text = word(value)
    if len(text) > _MOST_CHARACTERS:
        more = counted(len(text) - _MOST_CHARACTERS, "more character")
        return f"{text[:_MOST_CHARACTERS]}… ({more}; --json has all)"
    return text


def attr_lines(attrs: Attrs, width: int, indent: Line) -> Iterator[Line]:
    for name, value in attrs.items():
        line = styled(f"@{escape(name)} =", FAINT) + styled(f" {_attr_text(value)}")
        yield from wrap(line, width, indent, indent + spaces(2))


def layout_phrases(layout: Layout) -> list[str]:
    """The parts of a layout, spelt as their options take them."""
    phrases = []
    for name, part in layout.parts().items():
        if name == "padding":
            part = ",".join(map(str, part))
        elif name == "valid":
            part = ",".join(f"{start}:{stop}" for start, stop in part)
        phrases.append(f"{name.replace('_', '-')} {part}")
    return phrases
