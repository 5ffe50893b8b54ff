"""`diff --heatmap`: where each tensor's errors lie."""

from collections.abc import Sequence

from tensorcli.core.errors import concerning
from tensorcli.core.picture_options import HeatOptions
from tensorcli.ops.compare.error_map import ErrorMap
from tensorcli.render.reports.heatmap import HeatMap
from tensorcli.render.tensor import GRID_WIDTH
from tensorcli.render.terminal import Terminal


def show_error_maps(terminal: Terminal, maps: Sequence[ErrorMap], options: HeatOptions) -> None:
    for display, only_failures in maps:
        terminal.write("\n")
        with concerning(display.title):
            heat = options._replace(zero_apart=only_failures)
            terminal.show(HeatMap(display, heat, zero_means="passes" if only_failures else ""), GRID_WIDTH)
