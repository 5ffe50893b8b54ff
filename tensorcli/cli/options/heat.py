"""The options of a heat map, wherever it is drawn. Two of them set a histogram's bins too."""

import math
import re
from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, choice, flag, option
from tensorcli.core.errors import TensorError
from tensorcli.core.picture_options import HeatOptions, PictureOptions, ValueRange


def _ends(text: str) -> tuple[float | None, float | None]:
    parts = re.split(r"\s*(?:,|:|\.\.)\s*|\s+", text.strip(" []()"))
    if len(parts) != 2 or not any(parts):
        raise TensorError(f"'{text}' is not a range, such as -1,1, or 0, to leave an end to the data")
    low, high = (values.scale(part) if part else None for part in parts)
    if not all(end is None or math.isfinite(end) for end in (low, high)):
        raise TensorError(f"'{text}' has an end that is not finite", "Leave that end out, as in --range 0,")
    if low is not None and high is not None and low >= high:
        raise TensorError(f"'{text}' is not a range: LOW must be below HIGH")
    return low, high


def _value_range(
    value_range: Any = option(
        "LOW,HIGH",
        "The ends of the scale. An end that is left out comes from the data.",
        _ends,
        names=("--range",),
    ),
    log_scale: bool = flag("Use a log scale, on each side of zero.", names=("--log",)),
) -> ValueRange:
    low, high = value_range or (None, None)
    return ValueRange(low, high, log_scale)


HistogramRange = Annotated[ValueRange, OptionGroup(_value_range, "Options")]


def _heat(
    *,
    pool: Any = choice(
        ("extreme", "mean"),
        "What a cell of many values shows: by default the extreme, which hides no outlier.",
    ),
    color_range: Annotated[ValueRange, OptionGroup(_value_range, "Heat maps")],
) -> HeatOptions:
    return HeatOptions(color_range, averages=pool == "mean")


Heat = Annotated[HeatOptions, OptionGroup(_heat, "Heat maps")]


def _picture(
    *,
    heat: Heat,
    picture_size: int | None = option(
        "PIXELS",
        "The longest side of a .png, beyond which values are pooled; 2048 by default.",
        values.positive,
        names=("--size",),
    ),
) -> PictureOptions:
    return PictureOptions(heat, picture_size or PictureOptions().size)


Picture = Annotated[PictureOptions, OptionGroup(_picture, "Heat maps")]
