"""Which colour of a palette each cell of a heat map gets, on a terminal and in a picture alike."""

import math
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.picture_options import HeatOptions
from tensorcli.kernels import palettes
from tensorcli.kernels.palettes import LEVELS
from tensorcli.kernels.pooling import CellFlag, MapSummary, PooledCells
from tensorcli.kernels.spacing import Spacing

MARK_COLORS = {
    CellFlag.NAN: palettes.NAN,
    CellFlag.POSINF: palettes.POSINF,
    CellFlag.NEGINF: palettes.NEGINF,
    CellFlag.INVALID: palettes.INVALID,
    CellFlag.PADDING: palettes.PADDING,
}
# With `zero_apart`, the smallest value that is not zero lies this far along its side of the scale.
_CLEAR_OF_ZERO = 0.3
# A typical value within this fraction of the scale's middle is treated as being at the middle.
_NEAR_THE_MIDDLE = 0.1
# Colouring takes several arrays of float64, which this keeps small.
_CELLS_AT_A_TIME = 1 << 15


class ColorScale(NamedTuple):
    spacing: Spacing
    diverges: bool
    zero_apart: bool = False
    # Where typical values lie on the scale, from 0 to 1. A cell shows its value that is farthest from there.
    usual: float = 0.5

    @classmethod
    def of(cls, map_summary: MapSummary, options: HeatOptions) -> "ColorScale":
        ends = (map_summary.low, map_summary.high) if map_summary.low <= map_summary.high else (0.0, 0.0)
        spacing = Spacing.of(options.value_range, *ends, map_summary.tiniest)
        scale = cls(spacing, options.zero_apart or spacing.low < 0 < spacing.high, options.zero_apart)
        if options.zero_apart or not map_summary.sample:
            return scale
        # Where most values lie at one end, as after a ReLU, that end is the farthest from the middle in
        # every cell, and would hide all but the largest outlier.
        median = sorted(map_summary.sample)[len(map_summary.sample) // 2]
        usual = float(np.clip(scale._places(np.array(median)), 0, 1))
        return scale if abs(usual - 0.5) <= _NEAR_THE_MIDDLE else scale._replace(usual=usual)

    def _places(self, values: HostArray) -> HostArray:
        """Where values lie along the palette, from 0 to 1, and beyond that if they are outside the range."""
        stretched, (low, high) = self.spacing.stretch(values), self.spacing.ends
        with np.errstate(over="ignore"):
            if not self.diverges:
                return np.asarray((stretched - low) / (high - low) if low < high else 0.5 + stretched - low)
            signed = stretched / (max(abs(low), abs(high)) or 1.0)
        if self.zero_apart:
            signed = np.sign(values) * _CLEAR_OF_ZERO + signed * (1 - _CLEAR_OF_ZERO)
        return np.asarray(0.5 + signed / 2)

    def levels(self, values: HostArray) -> HostArray:
        """The colour numbers of finite values.

        A value outside the range gets the colour of the nearer end.
        """
        clipped = np.clip(values, self.spacing.low, self.spacing.high)
        if self.zero_apart:
            # The range must neither move zero, nor turn another value into it.
            clipped = np.where((values == 0) | (clipped == 0), np.sign(values) * math.ulp(0.0), clipped)
        return np.asarray(np.rint(np.clip(self._places(clipped), 0, 1) * (LEVELS - 1)), np.uint8)

    def shown(self, pooled: PooledCells) -> HostArray:
        """The value that stands for each cell; NaN where it has no finite one."""
        takes_high = self._places(pooled.high) - self.usual >= self.usual - self._places(pooled.low) - 1e-12
        return np.where(takes_high, pooled.high, pooled.low)

    def colors(self, pooled: PooledCells) -> HostArray:
        """Each cell's palette entry. NaN and Inf colour a whole cell, but padding only an otherwise empty
        one.
        """
        flat = [part.reshape(-1) for part in (pooled.low, pooled.high, pooled.marks)]
        colors = np.empty(pooled.marks.size, np.uint8)
        for start in range(0, colors.size, _CELLS_AT_A_TIME):
            low, high, marks = (part[start : start + _CELLS_AT_A_TIME] for part in flat)
            colors[start : start + _CELLS_AT_A_TIME] = self._colors(
                PooledCells(low, high, marks, pooled.map_summary)
            )
        return colors.reshape(pooled.marks.shape)

    def _colors(self, pooled: PooledCells) -> HostArray:
        values, marks = self.shown(pooled), pooled.marks
        is_empty = np.isnan(values)
        colors = self.levels(np.where(is_empty, 0, values))
        colors[is_empty] = palettes.BLANK
        if marks.any():
            for mark in (CellFlag.PADDING, CellFlag.INVALID):
                colors[is_empty & (marks & mark > 0)] = MARK_COLORS[mark]
            for mark in (CellFlag.POSINF, CellFlag.NEGINF):
                colors[marks & mark > 0] = MARK_COLORS[mark]
            colors[(marks & CellFlag.POSINF > 0) & (marks & CellFlag.NEGINF > 0)] = palettes.BOTH_INFINITIES
            colors[marks & CellFlag.NAN > 0] = palettes.NAN
        return colors
