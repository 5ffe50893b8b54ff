"""What is asked of a heat map or a histogram."""

from typing import NamedTuple


class Spread(NamedTuple):
    """`--range` and `--log`. An end that is None comes from the data."""

    low: float | None = None
    high: float | None = None
    log: bool = False

    @property
    def is_asked(self) -> bool:
        return self != Spread()


class HeatOptions(NamedTuple):
    spread: Spread = Spread()
    # Whether a cell is the mean of its values, not their extreme.
    averages: bool = False
    # For errors: the scale always diverges, and nothing but zero itself is near zero's colour.
    zero_apart: bool = False

    @property
    def is_asked(self) -> bool:
        return self != HeatOptions()


class PictureOptions(NamedTuple):
    heat: HeatOptions = HeatOptions()
    # The most pixels on a side.
    size: int = 2048
