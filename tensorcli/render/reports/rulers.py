"""The labels above and beside a heat map: numbers of positions, or coordinates."""

from collections.abc import Sequence

from tensorcli.ops.show.display import Display
from tensorcli.render.reports.heading import axis_labels
from tensorcli.render.reports.lines import GAP, Line, clipped, pad_left, styled, text_width
from tensorcli.render.reports.styles import FAINT

# The width of labels is estimated from this many near the start, since a coordinate may be very long.
_JUDGED, _NEAR = 256, 1 << 16


def label_width(display: Display, axis: int) -> int:
    """The room to keep for the labels of an axis, before it is known which of them will be shown."""
    positions = range(display.values.shape[axis])
    near = positions[:_NEAR] if axis in display.coordinates else positions[:1]
    judged = [*near[:: 1 + len(near) // _JUDGED], *near[1:2], *positions[-1:]]
    return max(map(text_width, axis_labels(display, axis, judged)), default=0)


def has_names(display: Display, axis: int | None) -> bool:
    """Whether an axis's labels are words. Unlike a number, a word that is left out cannot be guessed."""
    return axis in display.coordinates and display.coordinates[axis].is_text


def margin(label: str, width: int) -> Line:
    return pad_left(clipped(styled(label, FAINT), width), width)


def ruler(labels: Sequence[str], cell_width: int, room: int) -> Line:
    """A line of labels at round intervals, picked from the labels of all cells. Each starts over its cell."""
    needed, every = max(map(text_width, labels), default=0) + len(GAP), 2 if cell_width < 4 else 1
    while every * cell_width < needed:
        every *= 2
    text = ""
    for cell in range(0, len(labels), every):
        if cell and cell * cell_width + text_width(labels[cell]) > room:
            break
        text += " " * (cell * cell_width - text_width(text)) + labels[cell]
    return styled(text, FAINT)
