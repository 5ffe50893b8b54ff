"""How a tensor, or a listing of many, is to be printed."""

from typing import Literal, NamedTuple

from tensorcli.core.picture_options import HeatOptions
from tensorcli.render.words import Precision


class PrintOptions(NamedTuple):
    format: Literal["pretty", "plain", "csv"] = "pretty"
    precision: Precision = None
    hex: bool = False
    heatmap: bool = False
    plot: bool = False
    heat: HeatOptions = HeatOptions()
    all: bool = False
    align: bool = True
    element_delim: str = " "
    row_delim: str = "\n"
    # Whether a 0-d tensor is one bare number, for `$(...)`.
    bare_scalar: bool = False


class ListingOptions(NamedTuple):
    attrs: bool = False
    # How many levels of names are shown.
    depth: int | None = None
    # Whether the largest come first.
    by_size: bool = False
    # Whether siblings of one structure share their rows.
    folds: bool = True
    # Whether a checkpoint's dicts and lists are shown even if they hold no tensor.
    shows_bare_groups: bool = False
