"""What the pretty grid and the heatmap say above a tensor and above its slices."""

from collections.abc import Sequence

from tensorcli.core.dtypes import is_float
from tensorcli.ops.show.display import Display
from tensorcli.render.reports.lines import Line, flow, styled, wrap
from tensorcli.render.reports.phrases import layout_phrases
from tensorcli.render.reports.styles import ACCENT, FAINT, STRONG
from tensorcli.render.words import escape

_REGIONS = {
    "valid": "the valid region",
    "no-padding": "all but the padding",
    "full": "the whole buffer",
    "padding": "the padding alone",
}


def _what_is_shown(display: Display) -> str:
    layout = display.layout
    parts = [_REGIONS[display.region]] if layout.geometry.crops else []
    if layout.quantization:
        parts.append("real values" if is_float(display.values.dtype) else "stored integers")
    return f"showing {', '.join(parts)}" if parts else ""


def heading(display: Display, width: int) -> list[Line]:
    title = [
        styled(escape(display.title), STRONG),
        styled(str(display.values.shape)),
        *wrap(styled(escape(display.type_name), ACCENT), width),
    ]
    layout = [styled(phrase, FAINT) for phrase in (*layout_phrases(display.layout), _what_is_shown(display))]
    return flow(title, width) + flow(layout, width)


def slice_title(display: Display, index: Sequence[int]) -> str:
    """The index of a slice, by its positions on the leading axes."""
    numbers = [str(labels[at]) for labels, at in zip(display.labels, index, strict=False)]
    return f"[{', '.join(numbers + [':'] * (display.values.ndim - len(index)))}]"
