"""The pretty format: as much of a tensor as suits a terminal, or all of it in pages."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from rich.console import Console

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import plan_c_order
from tensorcli.core.dtypes import is_complex, is_inexact
from tensorcli.core.regions import Index, Region, shape_of, to_slices, unravel
from tensorcli.ops.show.display import Display, SliceAxes
from tensorcli.render.options import PrintOptions
from tensorcli.render.reports.grid import (
    Cell,
    CellMaker,
    Column,
    Frame,
    Highlight,
    gap_column,
    legend,
    make_column,
)
from tensorcli.render.reports.heading import axis_labels, heading, slice_title
from tensorcli.render.reports.lines import Line, Report, flow, styled, wrap
from tensorcli.render.reports.styles import ACCENT, FAINT
from tensorcli.render.words import counted, significant_digits

# How many lines the slices of a summary may take, and what each takes beyond its rows.
_LINES = 64
_LINES_ROUND_SLICE = 3
# In each pair: the largest count that is shown in full, and how many are shown from the two ends otherwise.
_ROWS_OF_ONE_SLICE = (40, 20)
_ROWS_OF_MANY_SLICES = (16, 10)
_VALUES_OF_VECTOR = (120, 80)
# How many values a row of a folded vector may have. Each divides the length of the vector's first part.
_FOLDS = (20, 10, 5, 4, 2, 1)
_PAGE_VALUES = 20_000


def _ends(length: int, most: int, shown: int) -> list[range]:
    """All positions if there are at most `most`, else `shown` of them from the two ends."""
    return (
        [range(length)] if length <= most else [range((shown + 1) // 2), range(length - shown // 2, length)]
    )


def _positions(spans: Sequence[range]) -> list[int]:
    return [at for span in spans for at in span]


class _Grids:
    def __init__(self, display: Display, options: PrintOptions, width: int) -> None:
        self.display, self.width = display, width
        self.axes = SliceAxes(display.values.shape, self._groups_channels(options))
        channels = self.axes.lengths.channels
        self.maker = CellMaker(
            display.values.dtype,
            options,
            border_only=display.region == "padding",
            longest=max(8, (width - 14) // (channels * min(2, self.axes.lengths.columns))),
        )
        self.marks: set[Highlight] = set()
        self.left_out: list[str] = []

    def _groups_channels(self, options: PrintOptions) -> bool:
        """Channels share a cell if it has room for them, and are an axis like any other if not."""
        if not self.display.has_channels:
            return False
        dtype, channels = self.display.values.dtype, self.display.values.shape[-1]
        typical = 2 * dtype.itemsize + 4
        if is_inexact(dtype) and not options.hex:
            typical = (significant_digits(options.precision, dtype) + 8) * (1 + is_complex(dtype))
        return channels * typical <= self.width - 8 and channels <= self.display.block_size

    def _cells(self, region: Region, values: HostArray) -> HostArray:
        """The cells, indexed by slice, row, column and channel."""
        zones = None if self.display.zones is None else self.display.zones.read(region)
        return self.maker.cells(values, zones).reshape(self.axes.lengths_of(region))

    def _labels(self, axis: int | None, positions: Sequence[int]) -> list[str]:
        return [""] if axis is None else axis_labels(self.display, axis, positions)

    def _frame(self, rows: Sequence[int]) -> Frame:
        return Frame(self._labels(self.axes.row, rows), self.axes.lengths.channels, self.width)

    def _columns(self, positions: Sequence[int], cells: HostArray) -> list[Column]:
        """One layout for all the slices of `cells`: a column has the lines of each in turn."""
        labels = self._labels(self.axes.column, positions)
        stacked = cells.reshape(-1, *cells.shape[2:])
        return [make_column(label, stacked[:, at]) for at, label in enumerate(labels)]

    def _title(self, index: Sequence[int]) -> list[Line]:
        return [[], styled(slice_title(self.display, index), ACCENT)] if index else [[]]

    def _grid(
        self, frame: Frame, columns: Sequence[Column], first_line: int = 0, gap_after: int | None = None
    ) -> list[Line]:
        self.marks.update(*(column.marks for column in columns))
        rows = [frame.row(columns, row, first_line + row) for row in range(len(frame.labels))]
        if gap_after is not None:
            rows.insert(gap_after, frame.row_gap())
        return rows if self.axes.column is None else [frame.header(columns), *rows]

    def _folded(self, spans: Sequence[range], cells: HostArray) -> list[Line]:
        """Show parts of a vector on one line, or wrapped into rows. Its cells are by position and channel."""
        if len(spans) == 1 and len(cells) <= self.width:
            frame, columns = self._frame([0]), self._columns(spans[0], cells[None, None])
            if frame.fits(columns) or len(columns) == 1:
                return self._grid(frame, columns)
        labels, channels = self.display.labels[0], cells.shape[1]
        if 0 in self.display.coordinates:
            # A vector with a coordinate gets a row for each value, so that each can have its label.
            frame = Frame(self._labels(0, _positions(spans)), channels, self.width)
            return self._grid(
                frame, [make_column("", cells)], gap_after=len(spans[0]) if spans[1:] else None
            )[1:]
        for across in _FOLDS:
            starts = [at for span in spans for at in span[::across]]
            blank = np.fromiter([Cell("")] * (-len(cells) % across * channels), object)
            rows = np.append(cells, blank).reshape(-1, across, channels)
            frame = Frame(self._labels(0, starts), channels, self.width)
            columns = [make_column(f"{at * labels.step:+}", rows[:, at]) for at in range(across)]
            if frame.fits(columns):
                break
        return self._grid(frame, columns, gap_after=len(spans[0]) // across if len(spans) > 1 else None)

    def _page(self, index: Index, rows: range, columns: range, values: HostArray) -> list[Line]:
        region = self.axes.region(index, rows, columns)
        cells = self._cells(region, values.reshape(shape_of(region)))
        if self.axes.row is None:
            return [[], *self._folded([columns], cells[0, 0])]
        frame, lines = self._frame(rows), []
        for band in frame.bands(self._columns(columns, cells)):
            lines += self._title(index) + self._grid(frame, band)
        return lines

    def pages(self) -> Iterator[list[Line]]:
        self.display.make_streamable()
        for region, block in self.display.blocks():
            lengths = self.axes.lengths_of(region)
            lead, rows, columns = self.axes.split(region)
            grid = plan_c_order((lengths.rows, lengths.columns), max(1, _PAGE_VALUES // lengths.channels))
            for index, values in zip(itertools.product(*lead), block.reshape(lengths), strict=True):
                for down, across in map(to_slices, grid):
                    yield self._page(index, rows[down], columns[across], values[down, across])

    def _read(self, slices: Sequence[int], rows: Sequence[range], columns: Sequence[range]) -> HostArray:
        indices = [unravel(at, self.axes.lead) for at in slices]
        regions = list(itertools.starmap(self.axes.region, itertools.product(indices, rows, columns)))
        parts = map(self._cells, regions, self.display.windows(regions))
        return np.block([[[[next(parts)] for _ in columns] for _ in rows] for _ in slices])

    def _note(self, shown: int, length: int, noun: str) -> None:
        if shown < length:
            self.left_out.append(f"{length - shown:,} of {counted(length, noun)}")

    def vector(self) -> list[Line]:
        length = self.axes.lengths.columns
        spans = _ends(length, *(_ROWS_OF_ONE_SLICE if 0 in self.display.coordinates else _VALUES_OF_VECTOR))
        cells = self._read([0], [range(1)], spans)[0, 0]
        self._note(len(cells), length, "value" if self.axes.lengths.channels == 1 else "element")
        return [[], *self._folded(spans, cells)]

    def _fitting(self, frame: Frame, columns: list[Column]) -> list[Column]:
        """As many columns from the two ends as fit."""
        length = self.axes.lengths.columns
        if len(columns) == length and (length == 1 or frame.fits(columns)):
            return columns
        gap = gap_column(len(columns[0].lines))
        for count in range(min(len(columns), length - 1), 0, -1):
            kept = [*columns[: (count + 1) // 2], gap, *columns[len(columns) - count // 2 :]]
            if frame.fits(kept):
                break
        self._note(count, length, "column")
        return kept

    def summary(self) -> list[Line]:
        slices, rows, columns, channels = self.axes.lengths
        whole_fits = slices * (rows + _LINES_ROUND_SLICE) <= _LINES and rows <= _ROWS_OF_ONE_SLICE[0]
        limits = _ROWS_OF_ONE_SLICE if slices == 1 or whole_fits else _ROWS_OF_MANY_SLICES
        row_spans = _ends(rows, *limits)
        shown_rows = _positions(row_spans)
        most = _LINES // (len(shown_rows) + _LINES_ROUND_SLICE)
        slice_spans = _ends(slices, most, min(most, 6))
        shown_slices = _positions(slice_spans)
        self._note(len(shown_slices), slices, "slice")
        self._note(len(shown_rows), rows, "row")
        # No column is narrower than its number or its channels, and a gap.
        most = max(2, self.width // (max(len(str(columns // 2)), 2 * channels - 1) + 2))
        column_spans = _ends(columns, 2 * most, 2 * most)
        frame = self._frame(shown_rows)
        cells = self._read(shown_slices, row_spans, column_spans)
        kept = self._fitting(frame, self._columns(_positions(column_spans), cells))
        lines, gap_after = [], len(row_spans[0]) if len(row_spans) > 1 else None
        for number, at in enumerate(shown_slices):
            if number == len(slice_spans[0]):
                lines += [[], styled(f"⋮ {counted(slices - len(shown_slices), 'slice')}", FAINT)]
            grid = self._grid(frame, kept, number * len(shown_rows), gap_after)
            lines += self._title(unravel(at, self.axes.lead)) + grid
        return lines

    def footer(self) -> list[Line]:
        lines = flow(legend(self.marks), self.width, "   ")
        if self.left_out:
            counts = wrap(styled(f"Left out: {', '.join(self.left_out)}.", FAINT), self.width)
            lines += flow([*counts, styled("Use an [INDEX] or --all.", FAINT)], self.width, " ")
        return [[], *lines] if lines else []


class TensorGrid(Report):
    """Reads the values while it is rendered, since the width decides which of them are needed."""

    def __init__(self, display: Display, options: PrintOptions) -> None:
        self.display, self.options = display, options

    def lines(self, console: Console, width: int) -> Iterator[Line]:
        yield from heading(self.display, width)
        if not self.display.values.size:
            yield from [[], styled("No values.")]
            return
        grids = _Grids(self.display, self.options, width)
        if self.options.all:
            yield from itertools.chain.from_iterable(grids.pages())
        else:
            yield from grids.vector() if grids.axes.row is None else grids.summary()
        yield from grids.footer()
