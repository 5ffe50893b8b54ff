"""The pane of one opened tensor, or of two that are compared: its heading, statistics and values."""

from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from rich.console import Console

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import format_selection
from tensorcli.core.picture_options import HeatOptions
from tensorcli.core.regions import Index, to_slice
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.suggestions import address_of_part
from tensorcli.ops.show.windows import Window, read_window
from tensorcli.ops.variables.variable import Variable
from tensorcli.render.reports.heading import heading
from tensorcli.render.reports.lines import GAP, Line, clipped, flow, folded, joined, styled
from tensorcli.render.reports.styles import ACCENT, FAINT, STRONG
from tensorcli.render.words import Precision, escape, word
from tensorcli.viewer import facts
from tensorcli.viewer.catalog import OpenedRow
from tensorcli.viewer.cursor import Cursor
from tensorcli.viewer.grid import GridView
from tensorcli.viewer.heatmap import HeatView
from tensorcli.viewer.jobs import BRIEFLY, BackgroundJobs
from tensorcli.viewer.labels import Labels, labels_at, read_labels
from tensorcli.viewer.values_view import ValuesView

SIDES = ("both", "error", "actual", "expected")
# While a read takes less than this, the last values stay on the screen.
_STALE_SECONDS = 0.15
# Lines are reserved for the statistics, so that the values do not jump when those arrive.
_FIGURE_LINES, _WIDE = 3, 100


@dataclass
class ViewSettings:
    """How values are shown. It carries over from one tensor to the next."""

    is_map: bool
    precision: Precision
    heat: HeatOptions
    side: str = "both"


class TensorPane:
    def __init__(
        self, opened: OpenedRow, settings: ViewSettings, jobs: BackgroundJobs, console: Console
    ) -> None:
        self.opened, self.settings, self.jobs, self.console = opened, settings, jobs, console
        self._places: dict[tuple[int, ...], Cursor] = {}
        self._views: dict[tuple[bool, str], ValuesView[Any]] = {}
        # The read that was asked for, the one that has arrived, and the drawing of the one before.
        self._wanted: tuple[ValuesView[Any], Hashable] | None = None
        self.data: Any = None
        self._drawn: list[Line] = []
        # The same for the value at the cursor, which a heat map does not hold.
        self._probed: Hashable = None
        self._probe: dict[str, HostArray] = {}
        # The same for the cursor's coordinates, by axis.
        self._located: Hashable = None
        self._coordinates: dict[int, str] = {}
        # The line of the pane on which the values start.
        self.first_line = 0

    @property
    def sides(self) -> list[str]:
        """The names of the sides that can be shown."""
        names = list(self.opened.displays)
        if self.opened.pair is not None:
            names.append("both")
        return [side for side in SIDES if side in names] or names

    @property
    def side(self) -> str:
        return self.settings.side if self.settings.side in self.sides else self.sides[0]

    @property
    def source_side(self) -> Variable:
        """The side that gives the address of what is shown."""
        return self.opened.sides.get(self.side) or self.opened.sides["actual"]

    @property
    def _display(self) -> Display:
        return self.opened.displays[self.side if self.side in self.opened.sides else "actual"]

    @property
    def place(self) -> Cursor:
        shape = self.source_side.values.shape
        if shape not in self._places:
            is_image = self._display.values.dtype == "uint8" and len(shape) > 2 and shape[-1] in (3, 4)
            self._places[shape] = Cursor(shape, self._display.has_channels or is_image)
        return self._places[shape]

    @property
    def has_numbers(self) -> bool:
        return all(is_number(side.values.dtype) for side in self.opened.sides.values())

    @property
    def is_map(self) -> bool:
        return self.settings.is_map and self.has_numbers

    @property
    def view(self) -> ValuesView[Any]:
        if (key := (self.is_map, self.side)) not in self._views:
            parts = self.opened, self.side, self.place
            self._views[key] = HeatView(*parts, self.console) if self.is_map else GridView(*parts)
        return self._views[key]

    def _origin(self) -> Index:
        """Where the first value lies in the buffer."""
        source = self.source_side.origin
        box = source.layout.geometry.box(source.region, source.buffer.shape)
        is_whole = source.index_text is None and self.source_side.unmove is None
        return tuple(span.start for span in box) if is_whole else (0,) * len(self.place.shape)

    def continue_from(self, earlier: "TensorPane") -> None:
        """Keep the cursor where it was, if this is the same tensor or another of the same shape."""
        place, before = self.place, earlier.place
        is_same = earlier.opened.row.name == self.opened.row.name and len(place.shape) == len(before.shape)
        if is_same or place.shape == before.shape:
            shifts = zip(before.at, earlier._origin(), self._origin(), strict=True)
            place.go(tuple(at + old - new for at, old, new in shifts) if is_same else before.at)
            place.is_chosen = is_same and before.is_chosen
            place.plane = before.plane if before.plane in place.planes else place.plane

    def index_text(self, index: Index) -> str:
        """The cursor's index, in the numbers that the grid shows."""
        labels = self.view.display.labels
        return f"[{', '.join(str(span[at]) for span, at in zip(labels, index, strict=True))}]"

    def address(self) -> str:
        """The address of the values in view."""
        side = self.source_side
        if not side.values.size:
            return side.origin.address
        if side.unmove is not None:
            # The values in view may not be a simple slice of the stored tensor.
            return address_of_part(side.origin, side.unmove(self.place.at))
        selection = self.place.selection(*self.view.spans)
        return address_of_part(
            side.origin, [to_slice(at) if isinstance(at, range) else at or 0 for at in selection]
        )

    def _heading(self, width: int) -> list[Line]:
        displays, index = self.opened.displays, self.source_side.origin.index_text
        shows_pair = self.side in ("both", "error")
        display = copy(displays["actual" if shows_pair else self.side])
        display.title = self.opened.row.name + ("" if index is None else f"[{index}]")
        if shows_pair:
            types = dict.fromkeys(displays[name].type_name for name in ("actual", "expected"))
            display.type_name = " against ".join(types)
        return [part for line in heading(display, width) for part in folded(line, width)]

    def _whereabouts(self, width: int) -> Line:
        place, view = self.place, self.view
        spans = dict(zip(place.plane, view.spans, strict=True))
        parts = [
            str(view.display.labels[axis][at])
            if axis not in spans
            else ":"
            if len(spans[axis]) == length
            else format_selection((view.display.labels[axis][to_slice(spans[axis])],))
            for axis, (at, length) in enumerate(zip(place.at, place.shape, strict=True))
        ]
        words = [styled(f"[{', '.join(parts)}]" if parts else "", ACCENT)]
        if place.slices > 1:
            words.append(styled(f"slice {place.slice_number + 1:,} of {place.slices:,}", FAINT))
        if view.side == "error" or (view.side == "both" and self.is_map):
            error = self.opened.displays["error"].type_name
            words.append(styled(error + (" where it fails" if view.side == "both" else ""), STRONG))
        elif view.side in ("actual", "expected"):
            words.append(styled(view.side, STRONG))
        if isinstance(view, HeatView) and view.cell != (1, 1):
            size = " × ".join(f"{length:,}" for length in view.cell[2 - len(spans) :])
            words.append(styled(f"{'mean' if view.options.averages else 'extreme'} of {size}", FAINT))
        return clipped(next(iter(flow(words, 1 << 16)), []), width)

    def _take_coordinates(self, found: dict[int, str] | TensorError) -> None:
        self._coordinates = {} if isinstance(found, TensorError) else found

    def coordinates(self, *, of_plane: bool) -> list[Line]:
        """The cursor's coordinates, either on the axes that are drawn or on the others."""
        display, place = self._display, self.place
        if display.coordinates and self._located != (display, place.at):
            self._located, self._coordinates = (display, place.at), {}
            read = partial(labels_at, display, place.at)
            self.jobs.start("coordinates", read, self._take_coordinates, wait=BRIEFLY)
        return [
            styled(f"{escape(display.names[axis] or '')} = {self._coordinates.get(axis, '…')}", ACCENT)
            for axis in sorted(display.coordinates)
            if (axis in place.plane) == of_plane
        ]

    def _slice_line(self, width: int) -> list[Line]:
        """A line with the slice's coordinates, and the names of the axes that run down and across."""
        names, plane = self._display.names, self.place.plane
        arrows = zip(plane, "↓→", strict=True) if len(plane) == 2 else ()
        across = [styled(f"{escape(name)} {arrow}", FAINT) for axis, arrow in arrows if (name := names[axis])]
        parts = [*self.coordinates(of_plane=False), *across]
        # One line whatever the labels are, so that the values stay where they are.
        return [clipped(joined(styled(GAP), parts), width)] if parts else []

    def _take(self, view: ValuesView[Any], found: tuple[Any, Labels] | TensorError) -> None:
        self.data, view.labels = (found, {}) if isinstance(found, TensorError) else found

    def _values(self, width: int, height: int, has_focus: bool) -> list[Line]:
        view = self.view
        if isinstance(view, GridView):
            view.precision, view.has_focus = self.settings.precision, has_focus
        elif isinstance(view, HeatView):
            view.options = self.settings.heat
        key, read = view.plan(width, height)
        if (view, key) != self._wanted:
            self._wanted, self.data = (view, key), None
            label = partial(
                read_labels, view.display, dict(zip(view.place.plane, view.labelled, strict=True))
            )
            self.jobs.start("values", lambda: (read(), label()), partial(self._take, view), wait=BRIEFLY)
        if isinstance(self.data, TensorError):
            return [[], *facts.error_lines(self.data, width), [], styled("r reads the file anew.", FAINT)]
        if self.data is not None:
            self._drawn = view.draw(self.data, width)
        elif (job := self.jobs.running.get("values")) and job.age > _STALE_SECONDS:
            self._drawn = [[], facts.progress_line(self.console, job, width)]
        return self._drawn

    def lines(self, figures: list[Line], width: int, height: int, has_focus: bool) -> list[Line]:
        room = _FIGURE_LINES - 1 if width >= _WIDE else _FIGURE_LINES
        if not self.has_numbers and not self.opened.pair:
            room -= 2
        if len(figures) > room:
            figures = [*figures[: room - 1], clipped(figures[room - 1] + styled(" " * width), width)]
        title = self._heading(width)
        above = [*title, *figures, *[[]] * (room - len(figures))]
        if not self.source_side.values.size:
            return [*above, styled("No values.")]
        if height > 30:
            above.append([])
        slice_line = self._slice_line(width)
        self.first_line = len(above) + 1 + len(slice_line)
        values = self._values(width, max(3, height - self.first_line), has_focus)
        if isinstance(self.data, TensorError):
            # The statistics would repeat the error, and in a small pane would push out its hint.
            above = title
        return [*above, self._whereabouts(width), *slice_line, *values]

    def _cursor_values(self) -> dict[str, HostArray]:
        """The values at the cursor, from what the grid has read, or else from a read of their own."""
        region = tuple(range(at, at + 1) for at in self.place.at)
        if not self.is_map:
            is_current = self._wanted is not None and self._wanted[0] is self.view
            return self.data.part(region).sides if is_current and isinstance(self.data, Window) else {}
        if self._probed != (self.side, region):
            self._probed, self._probe = (self.side, region), {}
            read = partial(read_window, self.view.displays, region, None)
            self.jobs.start("cursor", read, self._take_probe, wait=BRIEFLY)
        return self._probe

    def _take_probe(self, window: Window | TensorError) -> None:
        self._probe = window.sides if isinstance(window, Window) else {}

    def at_cursor(self) -> Line:
        """The cursor's index, and its value in full."""
        if not self.source_side.values.size:
            return []
        line = styled(self.index_text(self.place.at), ACCENT)
        for name, values in self._cursor_values().items():
            # The shortest text of a narrow float would have fewer digits than the grid.
            digits: Precision = 4 if name == "error" else "shortest" if values.itemsize >= 4 else "full"
            text = word(values.reshape(-1)[0], digits)
            line += styled(" = " if name == "values" else f"  {name} ", FAINT) + styled(text, STRONG)
        return line
