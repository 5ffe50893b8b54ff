"""What `inspect` says of one tensor, in phrases for a card or a listing."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from tensorcli.core.axes import AxisNames
from tensorcli.core.disk import format_size
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs
from tensorcli.core.regions import Shape
from tensorcli.ops.reports.inspection import Histogram, Stats, TensorInfo
from tensorcli.render.reports.lines import Line, spaces, styled, wrap
from tensorcli.render.reports.styles import BAD, FAINT
from tensorcli.render.words import counted, escape, index_text, word

MOMENTS = ("min", "max", "mean", "std")
_BARS = "▁▂▃▄▅▆▇█"
_MOST_ITEMS = 24
_LONGEST_MEANING = 60
_MOST_CHARACTERS = 600


def named_shape(shape: Shape, names: AxisNames | None) -> str:
    if not any(names or ()):
        return str(shape)
    axes = (f"{escape(name)}: {n}" if name else str(n) for name, n in zip(names or (), shape, strict=True))
    return f"({', '.join(axes)})"


def shape_text(info: TensorInfo) -> str:
    return named_shape(info.shape, info.axes) if info.shape is not None else "?" if info.error else "null"


def shared_shape_text(shapes: set[Shape]) -> str:
    """One shape for several tensors, with a star for each length that differs."""
    if len(set(map(len, shapes))) > 1:
        return "mixed"
    lengths = [str(each[0]) if len(set(each)) == 1 else "*" for each in zip(*shapes, strict=True)]
    return f"({', '.join(lengths)}{',' if len(lengths) == 1 else ''})"


@lru_cache(256)
def short_count(count: int) -> str:
    """A count in the style of model sizes: 576, 1.5K, 135M, 7.24B."""
    rounded = float(f"{count:.3g}")
    for unit in ("", "K", "M", "B", "T"):
        if rounded < 1000:
            return f"{rounded:.3g}{unit}"
        rounded /= 1000
    return f"{count:.3g}"


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def quantile_name(fraction: float) -> str:
    return f"{100 * fraction:.12g}%"


def storage_phrases(info: TensorInfo, *, with_size: bool = True) -> list[str]:
    storage = info.storage
    phrases = [f"chunks {storage.chunks}"] if storage.chunks else []
    phrases += filter(None, (storage.compression, *storage.remarks))
    size = storage.stored_bytes
    if with_size and size is not None and (storage.compression or size < (info.nbytes or 0)):
        phrases.append(f"{format_size(size)} stored")
    return list(map(escape, phrases))


def meaning_phrases(info: TensorInfo) -> list[str]:
    """What the tensor is, its units, and the range of a coordinate. Dates need no units."""
    ends = " … ".join(dict.fromkeys(info.ends or ()))
    are_dates = bool(re.match(r"-?\d+-\d\d-", ends)) and " since " in (info.units or "")
    amount = " ".join(filter(None, [ends, None if are_dates else info.units]))
    return [cut(escape(text), _LONGEST_MEANING) for text in (amount, info.long_name) if text]


def user_phrases(info: TensorInfo, *, is_folded: bool) -> list[str]:
    """Exporters give a weight a name such as MatMul_42, and only its node says which it is."""
    if info.is_constant or not (users := info.used_by):
        return []
    more = f" and {len(users) - 1:,} more" if users[1:] else ""
    return [f"{'the first used' if is_folded else 'used'} by {escape(users[0])}{more}"]


def buffer_phrases(info: TensorInfo) -> list[str]:
    differs = info.buffer_shape is not None and info.shape not in (None, info.buffer_shape)
    phrases = layout_phrases(info.layout) if info.layout else []
    return [*phrases, f"stored shape {info.buffer_shape}"] if differs else phrases


def figure(value: int | float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else f"{value:d}"


def nonfinite_text(stats: Stats) -> Line:
    counts = (
        (stats.nan - stats.missing, "NaN"),
        (stats.missing, "missing"),
        (stats.posinf, "+Inf"),
        (stats.neginf, "-Inf"),
    )
    text = ", ".join(f"{count:,} {kind}" for count, kind in counts if count)
    first = stats.first_nonfinite
    return styled(text if first is None else f"{text}; first at {index_text(first)}", BAD)


def outside_text(histogram: Histogram) -> str:
    """How many values lie outside `--range`."""
    sides = zip(histogram.outside or (), ("below", "above"), strict=False)
    return ", ".join(f"{count:,} {side}" for count, side in sides if count)


def sparkline(histogram: Histogram) -> str:
    """A histogram in one line. A bin that is not empty is always visible."""
    tallest = max(histogram.counts)
    return "".join(_BARS[(count * len(_BARS) - 1) // tallest] if count else " " for count in histogram.counts)


def _abridged(items: Any, extent: str) -> str:
    return f"{cut(word(items[:_MOST_ITEMS])[:-1], _MOST_CHARACTERS)}, …] ({extent}; --json has all)"


def _attr_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > _MOST_ITEMS:
        return _abridged(value.reshape(-1), f"shape {value.shape}")
    if isinstance(value, list | tuple) and len(value) > _MOST_ITEMS:
        return _abridged(value, counted(len(value), "item"))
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
