"""A tensor made ready to show. The renderer asks for the parts that it has room for."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.layout import Layout, RegionName
from tensorcli.core.regions import Region, shape_of
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.ops.passes import fetch, read_pass, stream_blocks
from tensorcli.ops.staging import in_c_order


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
        # Whether the last axis holds interleaved channels.
        self.has_channels = False
        # For each axis, the number that each position has in the region: 10, 11, 12 for [10:13].
        self.labels: Sequence[range] = [range(length) for length in values.shape]
        # A `Zone` for each value; None where all are valid.
        self.zones: Tensor | None = None

    def windows(self, regions: Sequence[Region]) -> list[HostArray]:
        """The values of a few small regions that are not empty."""
        sweep = read_pass("reading", [self.values], len(regions), max(map(np.prod, map(shape_of, regions))))
        return list(self.engine.map(partial(fetch, self.values), regions, sweep._replace(total_bytes=0)))

    def make_streamable(self) -> None:
        """Call before `blocks`: copies the values to scratch if their storage runs across C order."""
        self.values = in_c_order(self.engine, self.values)

    def blocks(self, part: Region | None = None) -> Iterator[tuple[Region, HostArray]]:
        """All values, or those of a box, as blocks that follow each other in C order."""
        return stream_blocks(self.engine, self.values, part)
