"""The few values round one that fails, for a report to show."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.regions import Index, Region, Shape, shape_of, size_of
from tensorcli.core.tensor import Tensor
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.passes import fetch, read_pass


def region_around(
    index: Index, shape: Shape, *, rows: int, columns: int, has_channels: bool = False
) -> Region:
    """So many rows and columns with `index` in their middle, as far as the edges allow."""
    region = [range(at, at + 1) for at in index]
    last = len(shape) - 1 - has_channels
    for axis, count in ((last, columns), (last - 1, rows)):
        if axis >= 0:
            start = max(0, min(index[axis] - count // 2, shape[axis] - count))
            region[axis] = range(start, min(start + count, shape[axis]))
    return tuple(region)


def read_windows(engine: Engine, tensor: Tensor, regions: Sequence[Region]) -> list[HostArray]:
    """The values of a few small regions, read where the engine's tasks run and computed with NumPy."""
    sweep = read_pass("reading", [tensor], len(regions), max(map(size_of, regions)))
    return list(engine.map(partial(fetch, tensor), regions, sweep._replace(total_bytes=0, computes=False)))


def marked(index: Index, region: Region) -> HostArray:
    """A mask of the region that is true at the tensor's `index` alone."""
    mask = np.zeros(shape_of(region), bool)
    mask[tuple(span.index(at) for span, at in zip(region, index, strict=True))] = True
    return mask
