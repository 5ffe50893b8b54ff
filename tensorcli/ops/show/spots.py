"""The few values round one that fails, for a report to show."""

from tensorcli.core.regions import Index, Region, Shape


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
