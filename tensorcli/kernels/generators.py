"""The fills of `create`, as flat tensors.

Random values come from NumPy on the host, in cells of a fixed size that each have a stream of their own.
So a seed gives one tensor however it is cut into blocks, and on every engine.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorcli.core.backend import HOST, HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import FLOAT32, FLOAT64, INT64, DType, component, is_complex
from tensorcli.core.regions import Region, shifted, to_slice
from tensorcli.core.tensor import Source
from tensorcli.kernels.sort_keys import Order

# Changing this would change what every seed gives.
_CELL = 1 << 16

# Takes a generator and a count.
Draw = Callable[[Any, int], HostArray]


class Counting(Source):
    def __init__(self, size: int) -> None:
        super().__init__((size,), INT64)

    def load(self, region: Region) -> HostArray:
        return np.arange(region[0].start, region[0].stop, region[0].step, dtype=np.int64)


class Random(Source):
    def __init__(self, size: int, dtype: DType, seed: int, draw: Draw) -> None:
        super().__init__((size,), dtype, Grain.of(1, (_CELL,)))
        self.seed, self.draw = seed, draw

    def _cell(self, number: int) -> HostArray:
        generator = np.random.Generator(np.random.PCG64([number, self.seed]))
        count = min(_CELL, self.size - number * _CELL)
        if is_complex(self.dtype):
            return self.draw(generator, 2 * count).view(self.dtype)
        return self.draw(generator, count)

    def load(self, region: Region) -> HostArray:
        (span,) = region
        first, last = span[0] // _CELL, span[-1] // _CELL
        cells = np.concatenate([self._cell(number) for number in range(first, last + 1)])
        return cells[to_slice(shifted(span, -first * _CELL))]


def gaussian(mean: float, std: float, generator: Any, count: int) -> HostArray:
    values: HostArray = generator.normal(mean, std, count)
    return values


def integers(
    low: int, high: int, inside: tuple[int, int], dtype: DType, generator: Any, count: int
) -> HostArray:
    values: HostArray = generator.integers(low, high, count, dtype).clip(*inside)
    return values


def uniform(low: float, high: float, inside: tuple[float, float], generator: Any, count: int) -> HostArray:
    share = generator.random(count)
    values: HostArray = np.clip(low * (1 - share) + high * share, *inside)
    return values


def floats_inside(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """The least and greatest values of `dtype` in [low, high), which rounding must not leave."""
    order = Order(component(dtype))
    nearest = HOST.narrow(np.array([low, high], FLOAT64), order.dtype)
    rounded_low, rounded_high = map(float, nearest.astype(FLOAT32 if order.dtype.itemsize < 4 else FLOAT64))
    keys = order.keys(HOST, nearest)[0] + np.array([rounded_low < low, -(rounded_high >= high)], np.int8)
    least, greatest = map(float, HOST.widen(order.values(HOST, keys), order.dtype))
    return least, greatest
