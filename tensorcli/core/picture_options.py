"""The options of heat maps, histograms and pictures."""

from typing import NamedTuple


class ValueRange(NamedTuple):
    """The range and spacing of a colour scale or histogram: `--range` and `--log`. None is the data's end."""

    low: float | None = None
    high: float | None = None
    log: bool = False

    @property
    def is_asked(self) -> bool:
        return self != ValueRange()


class HeatOptions(NamedTuple):
    value_range: ValueRange = ValueRange()
    # Whether a cell is the mean of its values, not their extreme.
    averages: bool = False
    # For maps of errors: the scale always diverges, and only an exact zero gets a colour near zero's.
    zero_apart: bool = False

    @property
    def is_asked(self) -> bool:
        return self != HeatOptions()


class PictureOptions(NamedTuple):
    heat: HeatOptions = HeatOptions()
    # The most pixels on a side.
    size: int = 2048
