"""Many times as ISO dates, all in one form, for a table's column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import as_text
from tensorcli.core.backend import HOST, Array, Backend, HostArray
from tensorcli.core.blocks import plan_grid
from tensorcli.core.dtypes import INT64, is_float
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import View
from tensorcli.kernels.convert import MISSING_DATE
from tensorcli.ops.variables.times import TimeUnits
from tensorcli.ops.variables.variable import Variable

# NumPy's name for each precision, its length in nanoseconds, and how many letters a date then has.
_PRECISIONS = (
    ("D", 86_400 * 10**9, 10),
    ("s", 10**9, 19),
    ("ms", 10**6, 23),
    ("us", 10**3, 26),
    ("ns", 1, 29),
)
_MIDNIGHT = "0000-00-00T00:00:00.000000000"
# In seconds from 1970. Before it, the standard calendar is Julian, and NumPy's is not.
_GREGORIAN_START = -12_219_292_800


class IsoTimes(NamedTuple):
    """Formats times. It first counts them from 1970, in microseconds or if need be nanoseconds."""

    times: TimeUnits
    ticks: TimeUnits
    tick: str
    factor: float
    offset: float
    precision: str = "ns"
    zone: str = ""

    @classmethod
    def suiting(cls, values: Tensor, times: TimeUnits, zone: str) -> "IsoTimes":
        """The shortest format that shows all these times exactly."""
        is_fine = times.units.startswith(("nano", "ns"))
        unit, tick, length = ("nanoseconds", "ns", 1) if is_fine else ("microseconds", "us", 1000)
        ticks = TimeUnits(f"{unit} since 1970-01-01 00:00:00", times.calendar)
        conversion = times.in_fixed_units(np.empty(0))[0].conversion_to(ticks)
        factor, offset = (int(n) if n.denominator == 1 else float(n) for n in conversion)
        speller, step = cls(times, ticks, tick, factor, offset, zone=zone), 0
        for region in plan_grid(values.shape, values.grain, 1 << 16) if values.size else ():
            counts = speller._counts(values.read(region).reshape(-1))
            step = int(np.gcd.reduce(counts[counts != MISSING_DATE], initial=step))
        precisions = _PRECISIONS[1:] if zone else _PRECISIONS
        return speller._replace(precision=next(name for name, n, _ in precisions if step * length % n == 0))

    def _counts(self, block: HostArray) -> HostArray:
        block = self.times.in_fixed_units(block)[1]
        if not is_float(block.dtype):
            block = block.astype(INT64)
            if isinstance(self.factor + self.offset, int):
                return np.where(block == MISSING_DATE, MISSING_DATE, block * self.factor + self.offset)
            block = np.where(block == MISSING_DATE, np.nan, block)
        # A fraction of an hour or a day is seldom exact, so those are rounded to milliseconds.
        grain = 1000 if self.factor > 10**6 else 1
        counts = np.rint((block.astype(np.float64) * self.factor + self.offset) / grain)
        is_date = np.abs(counts) < 2.0**63 / grain
        return np.where(is_date, np.where(is_date, counts, 0).astype(INT64) * grain, MISSING_DATE)

    def spell(self, block: HostArray) -> list[str]:
        counts, calendar = self._counts(block), self.ticks.calendar
        is_date = counts != MISSING_DATE
        known = counts[is_date]
        is_late = self.tick == "ns" or known.min(initial=0) >= _GREGORIAN_START * 10**6
        texts = np.full(len(counts), "", object)
        if calendar == "proleptic_gregorian" or (calendar == "standard" and is_late):
            dates = known.view(f"M8[{self.tick}]").astype(f"M8[{self.precision}]")
            texts[is_date] = np.datetime_as_string(dates)
        else:
            letters = next(count for name, _, count in _PRECISIONS if name == self.precision)
            unique, places = np.unique(known, return_inverse=True)
            full = [(text + _MIDNIGHT[len(text) :])[:letters] for text in self.ticks.texts(unique)]
            texts[is_date] = np.array(full, object)[places]
        texts[is_date] += self.zone
        return list(texts)


def times_of(variable: Variable) -> TimeUnits | None:
    if variable.origin.description.stored:
        return None
    return TimeUnits.of(variable.attrs) if variable.is_computed else variable.origin.times


def time_speller(variable: Variable, values: Tensor) -> Callable[[HostArray], list[str]] | None:
    times = TimeUnits.of_datetime64(values.dtype) if values.dtype.kind == "M" else times_of(variable)
    has_zone = (as_text(variable.attrs.get("units")) or "").endswith("+00:00")
    return None if times is None else IsoTimes.suiting(values, times, "Z" if has_zone else "").spell


class _Dates(View):
    def __init__(self, values: Tensor, spell: Callable[[HostArray], list[str]]) -> None:
        super().__init__([values], values.shape, np.dtype(f"U{len(_MIDNIGHT) + 1}"), values.grain)
        self._spell, self.computes = spell, False

    def read(self, region: Region, backend: Backend = HOST) -> Array:
        block = self.bases[0].read(region)
        return np.array(self._spell(block.reshape(-1)), self.dtype).reshape(block.shape)


def table_dates(variable: Variable, values: Tensor) -> Tensor | None:
    """As text, if it holds dates from a table, whose reader has never seen the numbers behind them."""
    is_dates = variable.origin.times and variable.origin.node.storage().format == "text"
    spell = time_speller(variable, values) if is_dates else None
    return spell and _Dates(values, spell)
