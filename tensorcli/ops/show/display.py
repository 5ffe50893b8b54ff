"""A tensor made ready to show. The renderer asks for the parts that it has room for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import AxisNames
from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import RegionName
from tensorcli.core.layout import Layout
from tensorcli.core.regions import Index, Region, Shape, size_of, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import taken, transposed
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.passes import block_elements, fetch, read_pass, stream_blocks
from tensorcli.ops.execute.staging import in_c_order
from tensorcli.ops.variables.coordinates import Coordinate
from tensorcli.ops.variables.iso_times import table_dates
from tensorcli.ops.variables.variable import Variable


class Lengths(NamedTuple):
    slices: int
    rows: int
    columns: int
    channels: int


class SliceAxes:
    """A shape as 2-D slices: leading axes, rows, columns and channels. An axis that it lacks is None."""

    def __init__(self, shape: Shape, has_channels: bool) -> None:
        self._rank = rank = len(shape) - has_channels
        self._channels = whole(shape[rank:])
        self.lead = shape[: max(0, rank - 2)]
        self.row = rank - 2 if rank >= 2 else None
        self.column = rank - 1 if rank >= 1 else None
        self.lengths = self.lengths_of(whole(shape))

    def split(self, region: Region) -> tuple[Region, range, range]:
        """A region's leading ranges, rows and columns."""
        rows, columns = (range(1) if axis is None else region[axis] for axis in (self.row, self.column))
        return region[: len(self.lead)], rows, columns

    def lengths_of(self, region: Region) -> Lengths:
        lead, rows, columns = self.split(region)
        return Lengths(size_of(lead), len(rows), len(columns), size_of(region[self._rank :]))

    def region(self, index: Index, rows: range, columns: range) -> Region:
        """A part of the slice at `index`, with all its channels."""
        plane = (rows, columns)[max(0, 2 - self._rank) :]
        return (*(range(at, at + 1) for at in index), *plane, *self._channels)


class Display:
    def __init__(self, engine: Engine, title: str, values: Tensor, type_name: str) -> None:
        self.engine = engine
        # An address, or words such as "sum of x.npy".
        self.title = title
        # Real values, or the stored ones if those were asked for.
        self.values = values
        # The stored type's name.
        self.type_name = type_name
        # The layout of the buffer that the values come from, and which region of it they are.
        self.layout = Layout()
        self.region: RegionName = "valid"
        # Whether attributes give the stored integers another meaning; and whether the stored ones are shown.
        self.is_packed = self.is_stored = False
        # Whether the last axis holds interleaved channels.
        self.has_channels = False
        # For each axis, the number that each position has in the region: 10, 11, 12 for [10:13].
        self.labels: Sequence[range] = [range(length) for length in values.shape]
        self.names: AxisNames = (None,) * values.ndim
        # The coordinates by axis number; and by name, the single coordinate value of each axis that was
        # dropped.
        self.coordinates: dict[int, Coordinate] = {}
        self.fixed: dict[str, Coordinate] = {}
        # The axes that are latitudes from south to north.
        self.northward: set[int] = set()
        # Where the values, or `places`, are indexes along their last axis: each one's axis and coordinate.
        self.indexed: dict[int, tuple[str, Coordinate]] = {}
        # A `Zone` for each value; None where all are valid.
        self.zones: Tensor | None = None
        # For a line of values: the index that each had in the input, a row for each.
        self.places: Display | None = None
        # The address that errors in reading the values are about, unless they name their own.
        self.origin = ""

    @property
    def axes(self) -> SliceAxes:
        return SliceAxes(self.values.shape, self.has_channels)

    @property
    def block_size(self) -> int:
        """`blocks` keeps the last axes whole if together they hold at most this many values."""
        return block_elements(self.engine, [self.values], computes=False)

    def name_axes(self, variable: Variable) -> None:
        """Take the names and coordinates of the variable whose values it shows."""
        self.names, picks = (
            variable.dims,
            variable.origin.picks() if any(variable.origin.stored_names) else {},
        )
        # A coordinate that cannot be opened must not hide the values. Its own listing gives the cause.
        with suppress(TensorError):
            for axis, name in enumerate(self.names):
                if name and self.names.count(name) == 1 and (line := variable.coordinate(name)) is not None:
                    self.coordinates[axis] = line
                    self.northward |= {axis} if line.runs_north else set()
            for name in (name for name, pick in picks.items() if isinstance(pick, int)):
                if name not in self.names and (line := variable.coordinate(name)) is not None:
                    self.fixed[name] = line
            source, axes = variable.indexes or (variable, ())
            for column, dim in enumerate(source.dims[axis] for axis in axes):
                if dim and (line := source.coordinate(dim)) is not None:
                    self.indexed[column] = dim, line

    def spell_dates(self, variable: Variable) -> None:
        """For output that is only read. Pictures and searches need the numbers."""
        if (dates := table_dates(variable, self.values)) is not None:
            self.values, self.type_name = dates, "date"

    def north_up(self) -> "Display":
        """The display oriented as a map: latitudes are its rows, with the north first."""
        row, column, turned = self.axes.row, self.axes.column, copy(self)
        if row is None or column is None or self.zones is not None:
            return self
        if column in self.coordinates and self.coordinates[column].is_latitude:
            order = [*range(row), column, row, *range(column + 1, self.values.ndim)]
            turned.values = transposed(self.values, order)
            turned.labels, turned.names = (
                [self.labels[at] for at in order],
                tuple(self.names[at] for at in order),
            )
            turned.coordinates = {order[axis]: line for axis, line in self.coordinates.items()}
        if row in turned.coordinates and turned.coordinates[row].runs_north:
            turned.values = taken(turned.values, row, range(turned.values.shape[row])[::-1])
            turned.labels = [span[::-1] if axis == row else span for axis, span in enumerate(turned.labels)]
            turned.coordinates = turned.coordinates | {row: turned.coordinates[row].reversed()}
        return turned

    def coordinates_at(self, indexes: HostArray) -> list[dict[str, str]]:
        """For rows of indexes into the input: the coordinates of each, by the names of the axes."""
        columns = {name: line.labels(indexes[:, at].tolist()) for at, (name, line) in self.indexed.items()}
        return [{name: texts[row] for name, texts in columns.items()} for row in range(len(indexes))]

    def label_texts(self, axis: int, positions: Sequence[int]) -> list[str]:
        """The labels of positions on an axis: their coordinates, read a block at a time, or else their
        numbers.
        """
        if axis in self.coordinates:
            return self.coordinates[axis].labels(positions)
        return [str(self.labels[axis][at]) for at in positions]

    def windows(self, regions: Sequence[Region]) -> list[HostArray]:
        """The values of a few small regions that are not empty."""
        sweep = read_pass("reading", [self.values], len(regions), max(map(size_of, regions)))
        sweep = sweep._replace(total_bytes=0, computes=self.values.computes)
        return list(self.engine.map(partial(fetch, self.values), regions, sweep))

    def whole(self) -> HostArray:
        """All the values, for a small tensor."""
        if not self.values.size:
            return np.empty(self.values.shape, self.values.dtype)
        return self.windows([whole(self.values.shape)])[0]

    def make_streamable(self) -> None:
        """Call before `blocks`. It copies the values to scratch if they are slow to read in C order."""
        self.values = in_c_order(self.engine, self.values)

    def blocks(self) -> Iterator[tuple[Region, HostArray]]:
        """All values, as blocks that follow each other in C order."""
        return stream_blocks(self.engine, self.values)


class NamedDisplays(NamedTuple):
    """The results for many tensors."""

    # What the results are, such as "absmax".
    title: str
    names: Sequence[str]
    # The same, or addresses if the names repeat.
    labels: Sequence[str]
    # The most values in a result, if none has several axes, so that they could be the rows of a table.
    longest_row: int | None
    # Computes them one at a time. Each is valid until the next.
    displays: Callable[[], Iterator[Display]]
    # Where output that is not yet complete may wait.
    scratch_folder: str | None
