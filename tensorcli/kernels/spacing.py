"""How values are spaced along a colour scale or a histogram: evenly, or by their logarithm."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, HostArray
from tensorcli.core.picture_options import ValueRange


class Spacing(NamedTuple):
    low: float
    high: float
    # On a log scale, the magnitude at which it starts, on either side of zero. Less than that counts as zero.
    floor: float | None = None

    @classmethod
    def of(cls, value_range: ValueRange, low: float, high: float, tiniest: float) -> "Spacing":
        """The spacing for data from `low` to `high`, whose smallest magnitude above zero is `tiniest`."""
        low, high = (
            low if value_range.low is None else value_range.low,
            high if value_range.high is None else value_range.high,
        )
        if low > high:
            low = high = high if value_range.low is None else low
        if not value_range.log or low == high:
            return cls(low, high)
        if low > 0 or high < 0:
            return cls(low, high, min(abs(low), abs(high)))
        # The power of ten below every magnitude, so that none is taken for zero.
        exponent = math.ceil(math.log10(min(tiniest, max(-low, high)))) - 1
        return cls(low, high, max(10.0**exponent, math.ulp(0.0)))

    def stretch(self, values: HostArray) -> HostArray:
        """Map values to numbers that are evenly spaced along the scale. Zero stays zero."""
        if self.floor is None:
            # Beside the ends they are near 1, so that no difference overflows or underflows.
            with np.errstate(over="ignore"):
                return values / (max(abs(self.low), abs(self.high)) or 1.0)
        stretched: HostArray = np.log(np.maximum(np.abs(values), self.floor)) - np.log(self.floor)
        return np.copysign(stretched, values)

    @property
    def ends(self) -> HostArray:
        return self.stretch(np.array([self.low, self.high], np.float64))

    def log_edges(self, steps: int) -> HostArray:
        """The values that cut a log scale into equal steps, with both ends."""
        assert self.floor is not None
        inner = np.linspace(self.ends[0], self.ends[1], steps + 1)[1:-1]
        values = np.sign(inner) * np.exp(np.abs(inner) + np.log(self.floor))
        # Rounding errors would put a power of ten just below the edge that it should be.
        rounded = [float(f"{value:.12g}") for value in values.tolist()]
        return np.clip([self.low, *rounded, self.high], self.low, self.high)


def tiniest_magnitude(xp: Any, values: Array) -> Array:
    """The smallest magnitude of the floats that are neither zero nor NaN; infinite if there are none."""
    sizes = xp.abs(values)
    return xp.where(sizes > 0, sizes, np.inf).min()
