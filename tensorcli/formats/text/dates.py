"""Dates as programs and spreadsheets spell them."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.formats.text.cells import is_missing, is_total
from tensorcli.formats.text.lines import quoted

NO_DATE = np.iinfo(np.int64).min
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})0*)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_SPELLINGS = [
    f"(?ia){date}{_CLOCK}"
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]{3})[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        # No country puts the month first between points. With a short year it may be a version's number.
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}",
        rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{{3,9}})\.?,?[- /]?{_YEAR}",
        rf"{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ]{_YEAR}",
        r"(?P<month>[a-z]{3,9})[- ](?P<year>\d{4})",
    )
]
# What NumPy reads by itself, with each digit as a zero.
_ISO_FORM = re.compile(r"0000-00-00(?:[T ]00:00(?::00(?:\.0{1,6})?)?)?")
_BEFORE_CLOCK = re.compile(r"(?:[Tt]|,? +)(?=[0-9][0-9]?:)")
# Enough for every second of a day.
_MOST_REMEMBERED = 90_000
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
# On first use, since a file of numbers needs none of them.
_compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)


def _fields(cell: str) -> dict[str, str] | None:
    for spelling in _SPELLINGS:
        if match := _compiled(spelling).fullmatch(cell):
            return match.groupdict("")
    return None


def is_date(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and _fields(cell) is not None


def _microseconds(fields: dict[str, str], is_day_first: bool) -> int:
    """Since 1970 in UTC. A ValueError if there is no such date."""
    day, month = fields.get("day", "1"), fields.get("month", "")
    if "first" in fields:
        day, month = (fields["first"], fields["next"])[:: 1 if is_day_first else -1]
    year, hour = int(fields["year"]), int(fields["hour"] or 0)
    if len(fields["year"]) == 2:
        # POSIX's rule, which pandas follows too.
        year += 2000 if year < 69 else 1900
    if fields["half"]:
        hour = hour % 12 + (12 if fields["half"].lower() == "pm" else 0)
    clock = (int(fields["minute"] or 0), int(fields["second"] or 0), int(fields["fraction"].ljust(6, "0")))
    time = datetime(year, _MONTHS.get(month.lower()) or int(month), int(day), hour, *clock) - _EPOCH
    if (zone := fields["zone"].replace(":", "")).startswith(("+", "-")):
        time -= timedelta(hours=int(zone[:3]), minutes=int(zone[0] + (zone[3:] or "0")))
    return time // _MICROSECOND


class DateReader:
    """Reads one column, a part at a time, with the day or the month first where both are numbers."""

    def __init__(self, *, is_day_first: bool) -> None:
        self._is_day_first = is_day_first
        # The first cell that the other order would read as another date, if it could read it.
        self.swappable: str | None = None
        self.has_zone = False
        # A long series has few days and few times of day, so each is read once.
        self._part = lru_cache(_MOST_REMEMBERED)(self._one)

    def _in_parts(self, cell: str) -> int:
        day, *clock = _BEFORE_CLOCK.split(cell, 1)
        if not clock or (start := self._part(day)) == NO_DATE:
            return self._part(cell)
        return start + self._part(f"1970-01-01 {clock[0]}")

    def _one(self, cell: str) -> int:
        if (fields := _fields(cell)) is None:
            if is_missing(cell) or is_total(cell) or cell.lower() in ("nat", "nan"):
                return NO_DATE
            raise ValueError(cell)
        if "first" in fields and int(fields["first"]) != int(fields["next"]):
            self.swappable = self.swappable or cell
        self.has_zone = self.has_zone or bool(fields["zone"])
        return _microseconds(fields, self._is_day_first)

    def read(self, cells: Sequence[str]) -> HostArray:
        """Microseconds since 1970. A ValueError if a cell is no date."""
        form = cells[0].translate(_AS_ZEROS)
        if _ISO_FORM.fullmatch(form) and "\n".join(cells).translate(_AS_ZEROS) == "\n".join(
            [form] * len(cells)
        ):
            return np.array(cells, "M8[us]").view(np.int64)
        known = {cell: self._in_parts(cell) for cell in dict.fromkeys(cells)}
        return np.fromiter(map(known.__getitem__, cells), np.int64, len(cells))


def unknown_order(cell: str) -> TensorError:
    return TensorError(
        f"the date {quoted(cell)} may have the day or the month first, and no other shows which",
        "Add --date-order dmy or mdy.",
    )
