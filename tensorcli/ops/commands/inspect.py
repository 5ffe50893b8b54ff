"""`inspect`: what files hold, and the statistics of their tensors."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from tensorcli.core.axes import as_text
from tensorcli.core.dtypes import dtype_name, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, LinkNode, TensorNode
from tensorcli.core.notes import notes_to
from tensorcli.core.picture_options import ValueRange
from tensorcli.core.tensor import Tensor
from tensorcli.ops.reports.inspection import (
    Entry,
    FileListing,
    GroupInfo,
    Histogram,
    Inspection,
    LinkInfo,
    Stats,
    TensorInfo,
)
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.walk import Row, Walk, one_by_one
from tensorcli.ops.variables.find_coordinates import is_axis_coordinate
from tensorcli.ops.variables.origin import Origin
from tensorcli.ops.workspace import Workspace

if TYPE_CHECKING:
    from tensorcli.ops.execute.measurements import Measurements

_DESCRIBING_ATTRS = frozenset({"units", "long_name"})
# Enough tensors to keep the workers busy, without all of a huge file's being open at once.
_MEASURED_TOGETHER = 256


class InspectOptions(NamedTuple):
    stats: bool = False
    # The number of bins, if a histogram is wanted.
    bins: int | None = None
    attrs: bool = False
    # The fractions whose quantiles are wanted.
    quantiles: Sequence[float] = ()
    binning: ValueRange = ValueRange()

    @property
    def has_stats(self) -> bool:
        return self.stats or bool(self.quantiles)

    @property
    def reads(self) -> bool:
        return self.has_stats or self.bins is not None


def _with_figures(
    info: TensorInfo, values: Tensor, figures: "Measurements", options: InspectOptions
) -> TensorInfo:
    (moments, *counts, unsigned_nan), edges, binned, found, outside = figures
    stats = histogram = None
    if options.has_stats:
        shown = (moments.low, moments.high, moments.mean, moments.std) if moments else (None,) * 4
        stats = Stats._make([values.size, *shown, *counts, unsigned_nan if values.has_missing else 0])
    if options.bins is not None:
        histogram = Histogram([], [])
        if edges is not None and binned is not None:
            histogram = Histogram(edges.tolist(), binned.tolist(), outside)
    quantiles = list(itertools.zip_longest(options.quantiles, () if found is None else found.tolist()))
    return info._replace(stats=stats, histogram=histogram, quantiles=quantiles)


class Inspector(Walk[Entry]):
    def __init__(self, work: Workspace, options: InspectOptions) -> None:
        self.work, self.options, self.reads = work, options, options.reads
        self.errors: list[str] = []
        # The values of the tensors that are listed and not yet measured, by the identity of their entries.
        self._unmeasured: dict[int, Tensor] = {}

    def _measured(self, tensors: Sequence[Tensor]) -> "Sequence[Measurements | TensorError]":
        if not tensors:
            return ()
        # A plain listing need not wait for this import.
        from tensorcli.ops.execute.measurements import measure

        options = self.options
        return measure(self.work.engine, tensors, options.bins, options.quantiles, binning=options.binning)

    def entries(self, rows: Sequence[Row]) -> Iterator[Entry]:
        for start in range(0, len(rows), _MEASURED_TOGETHER):
            listed = self.over(rows[start : start + _MEASURED_TOGETHER])
            waiting, self._unmeasured = self._unmeasured, {}
            measured = dict(zip(waiting, self._measured(list(waiting.values())), strict=True))
            for entry in listed:
                figures = measured.get(id(entry))
                if figures is None or not isinstance(entry, TensorInfo):
                    yield entry
                elif isinstance(figures, TensorError):
                    self.errors.append(str(figures.about(entry.address)))
                    yield entry._replace(error=str(figures))
                else:
                    yield _with_figures(entry, waiting[id(entry)], figures, self.options)

    def _attrs(self, row: Row) -> Attrs:
        return row.first.node.attrs() if self.options.attrs else {}

    def link(self, row: Row) -> LinkInfo:
        node = row.first.node
        assert isinstance(node, LinkNode)
        return LinkInfo(node.address, row.name, node.kind, node.target)

    def group(self, row: Row) -> GroupInfo:
        return GroupInfo(row.first.node.address, row.name, self._attrs(row))

    def _as_stored(self, row: Row) -> TensorInfo:
        node = row.first.tensor
        shape, dtype = node.shape, node.dtype
        size = None if shape is None or dtype is None else math.prod(shape) * dtype.itemsize
        attrs = self._attrs(row)
        return TensorInfo(
            node.address,
            row.name,
            shape,
            size,
            node.type_name,
            shape,
            attrs,
            Layout(),
            node.storage(),
            used_by=node.used_by(),
        )

    def _as_opened(self, row: Row, source: Origin) -> TensorInfo:
        node, shape = source.node, source.shape
        return TensorInfo(
            source.address,
            row.name,
            shape,
            math.prod(shape) * source.dtype.itemsize,
            node.type_name if source.buffer is source.source else dtype_name(source.buffer.dtype),
            source.buffer.shape,
            self._attrs(row),
            source.layout,
            node.storage(),
            axes=source.dims if node.axis_names() and any(source.dims) else None,
            is_constant=node.is_constant,
            used_by=node.used_by(),
        )

    def _described(self, info: TensorInfo, source: Origin) -> TensorInfo:
        if attrs := source.node.some_attrs(_DESCRIBING_ATTRS):
            info = info._replace(units=as_text(attrs.get("units")), long_name=as_text(attrs.get("long_name")))
        if (table := source.node.table) and source.node.address == source.node.container.path:
            info = info._replace(columns=list(filter(None, table.header)))
        if info.axes and info.values and is_axis_coordinate(source.node) and not source.node.is_placeholder:
            # A listing goes on without what cannot be read. Asking for the values gives the cause.
            with suppress(TensorError), notes_to(None):
                line = self.work.variable(source).line
                if line.is_number or line.is_text:
                    return info._replace(ends=line.labels([0, len(line) - 1]))
        return info

    def tensor(self, row: Row) -> TensorInfo:
        selected, info = row.first, None
        if (node := selected.tensor).is_null:
            return self._as_stored(row)
        try:
            source = self.work.origin(selected)
            info = self._described(self._as_opened(row, source), source)
            if self.reads:
                source.require_named_type()
                if is_number(source.buffer.dtype):
                    self._unmeasured[id(info)] = self.work.variable(source).values
            return info
        except TensorError as error:
            if self._is_fatal(selected.match, node):
                self.errors.append(str(error.about(node.address)))
            return (info or self._as_stored(row))._replace(error=str(error))

    def _is_fatal(self, match: Match, node: TensorNode) -> bool:
        """Whether an error fails the command.

        A damaged tensor is only listed, unless its values were asked for.
        """
        if self.reads:
            return True
        try:
            node.open()
            if match.kind != "tensor":
                node.check_layout()
        except TensorError:
            return False
        return True


def inspect(work: Workspace, texts: Sequence[str], options: InspectOptions) -> Inspection:
    if options.quantiles:
        from tensorcli.kernels.quantiles import require_fractions

        require_fractions(options.quantiles, "--quantiles")
    inspector, listings = Inspector(work, options), []
    operands = work.listing_placeholders().select_all(
        texts, lambda error: inspector.errors.append(str(error))
    )
    files = [(file.matches[0], one_by_one(file)) for operand in operands for file in operand.by_file()]
    # Small files are measured together, as the small tensors of one file are.
    entries = inspector.entries([row for _, rows in files for row in rows])
    for match, rows in files:
        container, own = match.container, list(itertools.islice(entries, len(rows)))
        root, address = (match.root, match.address) if match.kind == "group" else ("", "")
        listings.append(
            FileListing(
                container.path, container.has_names, own, root, address, container.groups_are_wrappers
            )
        )
    return Inspection(listings, inspector.errors)
