"""What the pretty grid and the heatmap say above a tensor and above its slices."""

from collections.abc import Sequence

from tensorcli.core.dtypes import is_float
from tensorcli.ops.show.display import Display
from tensorcli.render.reports.lines import flow, layout_phrases, wrap
from tensorcli.render.terminal import ACCENT, FAINT, STRONG, escape, paint

# For files and pipes.
DEFAULT_WIDTH = 100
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


def heading(display: Display, width: int) -> list[str]:
    title = [
        paint(escape(display.title), STRONG),
        str(display.values.shape),
        *(paint(line, ACCENT) for line in wrap(escape(display.type_name), width)),
    ]
    layout = [paint(phrase, FAINT) for phrase in (*layout_phrases(display.layout), _what_is_shown(display))]
    return flow(title, width) + flow(layout, width)


def slice_title(display: Display, index: Sequence[int]) -> str:
    """The index of a slice, by its positions on the leading axes."""
    numbers = [str(labels[at]) for labels, at in zip(display.labels, index, strict=False)]
    return f"[{', '.join(numbers + [':'] * (display.values.ndim - len(index)))}]"
