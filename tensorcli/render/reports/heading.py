"""The headings above a tensor and above each of its slices, in the grid and the heat map."""

from collections.abc import Sequence

from tensorcli.ops.show.display import Display
from tensorcli.render.reports.lines import Line, flow, styled, wrap
from tensorcli.render.reports.phrases import cut, layout_phrases, named_shape
from tensorcli.render.reports.styles import ACCENT, FAINT, STRONG
from tensorcli.render.words import escape

_LONGEST_LABEL = 26
_REGIONS = {
    "valid": "the valid region",
    "no-padding": "all but the padding",
    "full": "the whole buffer",
    "padding": "the padding alone",
}


def _what_is_shown(display: Display) -> str:
    layout = display.layout
    parts = [_REGIONS[display.region]] if layout.geometry.crops else []
    if layout.quantization or display.is_packed:
        parts.append("stored integers" if display.is_stored else "real values")
    return f"showing {', '.join(parts)}" if parts else ""


def heading(display: Display, width: int) -> list[Line]:
    title = [
        styled(escape(display.title), STRONG),
        *wrap(styled(named_shape(display.values.shape, display.names)), width),
        *wrap(styled(escape(display.type_name), ACCENT), width),
    ]
    layout = [styled(phrase, FAINT) for phrase in (*layout_phrases(display.layout), _what_is_shown(display))]
    fixed = [
        styled(escape(f"{name} = {each.labels([0])[0]}"), ACCENT) for name, each in display.fixed.items()
    ]
    return flow(title, width) + flow(fixed, width) + flow(layout, width)


def axis_labels(display: Display, axis: int, positions: Sequence[int]) -> list[str]:
    return [cut(escape(text), _LONGEST_LABEL) for text in display.label_texts(axis, positions)]


def slice_title(display: Display, index: Sequence[int]) -> str:
    """The index of a slice, by its positions on the leading axes."""
    numbers = [str(labels[at]) for labels, at in zip(display.labels, index, strict=False)]
    places = [
        f"  {escape(display.names[axis] or '')} = {axis_labels(display, axis, [at])[0]}"
        for axis, at in enumerate(index)
        if axis in display.coordinates
    ]
    return f"[{', '.join(numbers + [':'] * (display.values.ndim - len(index)))}]" + "".join(places)
