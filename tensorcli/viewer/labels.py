"""The coordinate labels of the positions on the screen. They come from the file, so jobs read them."""

from collections.abc import Mapping, Sequence

from tensorcli.core.errors import TensorError
from tensorcli.core.notes import note
from tensorcli.core.regions import Index
from tensorcli.ops.show.display import Display
from tensorcli.render.reports.heading import axis_labels
from tensorcli.render.reports.rulers import label_width

# By axis and position. An axis without a coordinate has no entry.
Labels = dict[int, dict[int, str]]


def label_widths(display: Display) -> list[int]:
    """The width of each axis's labels. An axis whose coordinate cannot be read shows numbers from now on."""
    for name, coordinate in list(display.fixed.items()):
        # Read these now, for the heading. The coordinate caches them.
        try:
            coordinate.labels([0])
        except (TensorError, OSError) as error:
            note(f"{name} goes without its coordinate: {error}")
            del display.fixed[name]
    widths = []
    for axis in range(display.values.ndim):
        try:
            widths.append(label_width(display, axis))
        except (TensorError, OSError) as error:
            note(f"{display.names[axis]} goes without its coordinate: {error}")
            del display.coordinates[axis]
            widths.append(label_width(display, axis))
    return widths


def read_labels(display: Display, positions: Mapping[int, Sequence[int]]) -> Labels:
    return {
        axis: dict(zip(span, axis_labels(display, axis, span), strict=True))
        for axis, span in positions.items()
        if axis in display.coordinates
    }


def labels_at(display: Display, index: Index) -> dict[int, str]:
    """The labels of some positions.

    Each has enough digits, or a time of day, to differ from its neighbours.
    """
    around = {
        axis: range(display.values.shape[axis])[max(0, at - 1) : at + 2] for axis, at in enumerate(index)
    }
    return {axis: labels[index[axis]] for axis, labels in read_labels(display, around).items()}
