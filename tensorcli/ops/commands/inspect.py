"""`inspect`: what files hold, and the statistics of their tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.core.dtypes import is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, LinkNode, TensorNode
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.kernels.statistics import BinCounts, Statistics, Summary, bin_edges
from tensorcli.ops.execute.passes import fold
from tensorcli.ops.reports.inspection import (
    FileListing,
    GroupInfo,
    Histogram,
    Inspection,
    LinkInfo,
    Stats,
    TensorInfo,
)
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.walk import Row, Walk, one_by_one
from tensorcli.ops.select.workspace import Workspace


class InspectOptions(NamedTuple):
    stats: bool = False
    # The number of bins, if a histogram is wanted.
    bins: int | None = None
    attrs: bool = False


def _measured(engine: Engine, info: TensorInfo, values: Tensor, options: InspectOptions) -> TensorInfo:
    moments, *counts = fold(engine, info.name, [values], Statistics(values.dtype)) or Summary()
    if options.stats:
        figures = (moments.low, moments.high, moments.mean, moments.std) if moments else (None,) * 4
        info = info._replace(stats=Stats._make([values.size, *figures, *counts]))
    if options.bins is not None:
        histogram = Histogram([], [])
        if moments:
            edges = bin_edges(moments.low, moments.high, options.bins)
            binned = fold(engine, info.name, [values], BinCounts(values.dtype, edges))
            histogram = Histogram(edges.tolist(), [] if binned is None else binned.tolist())
        info = info._replace(histogram=histogram)
    return info


class _Inspector(Walk[TensorInfo | GroupInfo | LinkInfo]):
    def __init__(self, work: Workspace, options: InspectOptions) -> None:
        self.work, self.options = work, options
        self.reads = options.stats or options.bins is not None
        self.errors: list[str] = []

    def _attrs(self, row: Row) -> Attrs:
        return row.first.node.attrs() if self.options.attrs else {}

    def link(self, row: Row) -> LinkInfo:
        node = row.first.node
        assert isinstance(node, LinkNode)
        return LinkInfo(node.address, row.name, node.kind, node.target)

    def group(self, row: Row) -> GroupInfo:
        return GroupInfo(row.first.node.address, row.name, self._attrs(row))

    def tensor(self, row: Row) -> TensorInfo:
        selected, node = row.first, row.first.tensor
        size = (
            None if node.shape is None or node.dtype is None else math.prod(node.shape) * node.dtype.itemsize
        )
        info = TensorInfo(
            node.address,
            row.name,
            node.shape,
            size,
            node.type_name,
            node.shape,
            self._attrs(row),
            Layout(),
            node.storage(),
        )
        if node.is_null:
            return info
        try:
            source = self.work.input(selected)
            picked = source.pick(source.buffer)
            info = info._replace(
                address=source.address,
                shape=picked.shape,
                nbytes=picked.nbytes,
                dtype=node.type_name if source.decoded else source.type_name,
                buffer_shape=source.buffer.shape,
                layout=source.layout,
            )
            return self._with_numbers(info, source) if self.reads else info
        except TensorError as error:
            if self._is_fatal(selected.match, node):
                self.errors.append(str(error.about(node.address)))
            return info._replace(error=str(error))

    def _is_fatal(self, match: Match, node: TensorNode) -> bool:
        """A tensor's own fault is only listed, unless its numbers were asked for or the options are wrong."""
        if self.reads:
            return True
        try:
            node.open()
            if match.kind != "tensor":
                node.check_layout()
        except TensorError:
            return False
        return True

    def _with_numbers(self, info: TensorInfo, source: Input) -> TensorInfo:
        source.require_named_type()
        if not is_number(source.buffer.dtype):
            return info
        return _measured(self.work.engine, info, source.values(), self.options)


def inspect(work: Workspace, texts: Sequence[str], options: InspectOptions) -> Inspection:
    inspector, listings = _Inspector(work, options), []
    for operand in work.select_all(texts, lambda error: inspector.errors.append(str(error))):
        for file in operand.by_file():
            container = file.matches[0].container
            listings.append(
                FileListing(container.path, container.has_names, inspector.over(one_by_one(file)))
            )
    return Inspection(listings, inspector.errors)
