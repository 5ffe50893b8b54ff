"""The values round a failing one, in a small grid. With two sides, each row has a line for both."""

from collections.abc import Iterator

import numpy as np
from rich.console import Console

from tensorcli.core.backend import HostArray
from tensorcli.ops.reports.verdicts import Neighbourhood
from tensorcli.render.options import PrintOptions
from tensorcli.render.reports.grid import FAILING, CellMaker, Frame, legend, make_column
from tensorcli.render.reports.lines import Line, Report, flow, styled
from tensorcli.render.reports.styles import FAINT

_SIDES = ("actual  ", "expected")


class NeighbourhoodGrid(Report):
    def __init__(self, spot: Neighbourhood, digits: int | None = None) -> None:
        self.spot, self.options = spot, PrintOptions(precision=digits)
        # The axes of the rows and the columns; the spot has one index on every other.
        spread = [axis for axis, span in enumerate(spot.region) if len(span) > 1]
        self.column_axis = spread[-1] if spread else len(spot.region) - 1
        self.row_axis = spread[-2] if len(spread) > 1 else None

    def _cells(self) -> HostArray:
        """The cells, indexed by line, column and channel."""
        sides = [
            CellMaker(values.dtype, self.options, border_only=False, longest=0).cells(values, self.spot.zones)
            for values in self.spot.sides
        ]
        for at in map(tuple, np.argwhere(self.spot.failing)):
            sides[0][at] = sides[0][at].marked(FAILING)
        columns = len(self.spot.region[self.column_axis])
        return np.stack([side.reshape(-1, columns) for side in sides], axis=1).reshape(-1, columns, 1)

    def _labels(self) -> list[str]:
        rows = [""] if self.row_axis is None else list(map(str, self.spot.region[self.row_axis]))
        if len(self.spot.sides) == 1:
            return rows
        return [label for row in rows for label in (f"{row} {_SIDES[0]}".lstrip(), _SIDES[1])]

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        cells, span = self._cells(), self.spot.region[self.column_axis]
        frame, middle = Frame(self._labels(), 1, width), self.spot.at[self.column_axis]
        columns = {at: make_column(str(at), cells[:, number]) for number, at in enumerate(span)}
        while len(columns) > 1 and not frame.fits(list(columns.values())):
            del columns[max(columns, key=lambda at: abs(at - middle))]
        shown = list(columns.values())
        yield frame.header(shown)
        yield from (frame.row(shown, line, line) for line in range(len(cells)))
        places = [
            ":" if axis in (self.row_axis, self.column_axis) else str(at)
            for axis, at in enumerate(self.spot.at)
        ]
        where = styled(f"in [{', '.join(places)}]", FAINT) if set(places) != {":"} else []
        yield from flow([where, *legend({mark for column in shown for mark in column.marks})], width, "   ")
