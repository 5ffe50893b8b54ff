"""Times as the CF conventions store them: numbers of some unit since a date, in one of several calendars."""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorcli.core.axes import as_text
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError, missing_extra
from tensorcli.core.nodes import Attrs

if TYPE_CHECKING:
    from fractions import Fraction

_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_NUMPY_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
# NumPy and xarray spell times to the nanosecond, and cftime counts microseconds.
_ISO_DATE = (
    r"(-?\d{4,6}|-?\d+(?=-))(?:-(\d\d?)(?:-(\d\d?)"
    r"(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.(\d{1,6})\d{0,3})?)?)?Z?)?)?)?"
)
# How long a date lasts, by the number of its fields from 3 on.
_LENGTHS = ("days", "hours", "minutes", "seconds", "microseconds")
_MICROSECOND = timedelta(microseconds=1)
SEASONS = ("DJF", "MAM", "JJA", "SON")
_PARTS: dict[str, Callable[[Any], int]] = {
    "hour": lambda date: date.hour,
    "dayofyear": lambda date: date.dayofyr,
    "month": lambda date: date.month,
    "season": lambda date: date.month % 12 // 3,
    "year": lambda date: date.year,
}
_PERIODS: dict[str, Callable[[Any], int]] = {
    "day": lambda date: 31 * (12 * date.year + date.month) + date.day,
    "month": lambda date: 12 * date.year + date.month,
    # December belongs to the next year's winter.
    "season": lambda date: (12 * date.year + date.month) // 3,
    "year": lambda date: date.year,
}
_MONTHS_IN = {"month": 1, "months": 1, "year": 12, "years": 12}

# The origin of times as UDUNITS reads it: any of the later fields may be left out, and a zone may follow.
_ORIGIN = (
    r"(?:(\d{4})(\d\d)(\d\d)|([+-]?\d+)(?:-(\d\d?)(?:-(\d\d?))?)?)"
    r"(?:[t ](\d\d?)(?::?(\d\d?)(?::?(\d\d?)(\.\d*)?)?)?)?"
    r" ?(?:z|utc|gmt)? ?(?:([+-]|(?<= ))(\d\d?)(?::?(\d\d))?)?"
)
# The calendars of real days, whose dates can be turned into each other's.
_REAL_CALENDARS = {"standard", "proleptic_gregorian", "julian"}


def _in_full(origin: str) -> str:
    """A date with every field written out. cftime ignores what it does not expect, such as a lone hour."""
    if (match := re.fullmatch(_ORIGIN, origin)) is None:
        # cftime refuses this, if the dates are ever needed.
        return repr(origin)
    year, month, day = (
        int(part or 1) for part in (match.group(1, 2, 3) if match[1] else match.group(4, 5, 6))
    )
    hour, minute, second, zone_hours, zone_minutes = (int(part or 0) for part in match.group(7, 8, 9, 12, 13))
    clock = f"{hour:02}:{minute:02}:{second:02}{(match[10] or '').rstrip('0').rstrip('.')}"
    zone = f" {match[11] or '+'}{zone_hours:02}:{zone_minutes:02}" if zone_hours or zone_minutes else ""
    return f"{year:04}-{month:02}-{day:02} {clock}{zone}"


class Period(NamedTuple):
    """The interval that a date such as 2020-03 stands for. Its end is excluded."""

    start: int | float
    end: int | float
    is_longer_than_a_day: bool


class TimeUnits(NamedTuple):
    units: str
    calendar: str

    @classmethod
    def of(cls, attrs: Attrs) -> "TimeUnits | None":
        unit, since, origin = (
            " ".join((as_text(attrs.get("units")) or "").split()).lower().partition(" since ")
        )
        if not (since and unit.isalpha() and re.match(r"[+-]?\d", origin)):
            return None
        calendar = (as_text(attrs.get("calendar")) or "standard").strip().lower()
        return cls(f"{unit} since {_in_full(origin)}", _SYNONYMS.get(calendar, calendar))

    @classmethod
    def of_datetime64(cls, dtype: DType) -> "TimeUnits | None":
        unit, count = np.datetime_data(dtype)
        is_plain = count == 1 and unit in _NUMPY_UNITS
        return (
            cls(f"{_NUMPY_UNITS[unit]} since 1970-01-01 00:00:00", "proleptic_gregorian")
            if is_plain
            else None
        )

    @property
    def _known(self) -> tuple[str, int]:
        """Units that cftime knows, and how many of ours make one of them. It does not know nanoseconds."""
        units, is_finer = re.subn(r"^(nanoseconds?|ns) ", "microseconds ", self.units)
        return units, 1000 if is_finer else 1

    @property
    def _months(self) -> int:
        """The number of months in one unit, if it is a month or a year. cftime refuses those units."""
        return _MONTHS_IN.get(self.units.partition(" ")[0], 0)

    @property
    def _in_days(self) -> "TimeUnits":
        return self._replace(units=f"days {self.units.partition(' ')[2]}")

    def _months_on(self, count: int) -> Any:
        """The date so many months after the origin, or the last day of a month that is too short for it."""
        origin = self._in_days._date(0)
        year, month = divmod(_month_number(origin) + count, 12)
        with self._library():
            first = origin.replace(year=year, month=month + 1, day=1)
            return first.replace(day=min(origin.day, first.daysinmonth))

    @contextmanager
    def _library(self, failure: str = "") -> Iterator[Any]:
        try:
            import cftime
        except ImportError as error:
            raise missing_extra("working with dates", "netcdf") from error
        try:
            with warnings.catch_warnings():
                # It warns of each date before the year 1.
                warnings.simplefilter("ignore", cftime.CFWarning)
                yield cftime
        except (ValueError, OverflowError, TypeError) as error:
            cause = failure or f"its times, in '{self.units}', cannot be read as dates"
            raise TensorError(f"{cause} in the {self.calendar} calendar", f"cftime says: {error}") from error

    def _date(self, number: int | float) -> Any:
        if self._months:
            whole = math.floor(months := number * self._months)
            start = self._months_on(whole)
            return start + (self._months_on(whole + 1) - start) * float(months - whole)
        units, finer = self._known
        with self._library() as cftime:
            return cftime.num2date(number if finer == 1 else int(number) // finer, units, self.calendar)

    def _number(self, date: Any) -> int | float:
        if self._months:
            whole = _month_number(date) - _month_number(self._date(0))
            if date < self._months_on(whole):
                whole -= 1
            start, end = self._months_on(whole), self._months_on(whole + 1)
            return float(whole + (date - start) / (end - start)) / self._months
        units, finer = self._known
        with self._library() as cftime:
            number: int | float = np.asarray(cftime.date2num(date, units, self.calendar)).item() * finer
        return number

    def period(self, text: str) -> Period | None:
        """The period that an ISO date stands for, or None if the text is not one."""
        if (match := re.fullmatch(_ISO_DATE, text)) is None:
            return None
        fields = [
            int(part.ljust(6, "0") if at == 6 else part) for at, part in enumerate(match.groups()) if part
        ]
        # Check the units first, so that an error in them is not blamed on the date.
        self._date(0)
        with self._library(f"there is no date {text}") as cftime:
            start = cftime.datetime(*fields, *[1] * (3 - len(fields)), calendar=self.calendar)
            if len(fields) >= 3:
                end = start + timedelta(**{_LENGTHS[len(fields) - 3]: 1})
            elif len(fields) == 1 or start.month == 12:
                end = start.replace(year=start.year + 1, month=1)
            else:
                end = start.replace(month=start.month + 1)
        return Period(self._number(start), self._number(end), len(fields) < 3)

    def in_fixed_units(self, numbers: HostArray) -> tuple["TimeUnits", HostArray]:
        """Months and years are counted again in days, since they differ in length."""
        if not self._months:
            return self, numbers
        origin, day = self._date(0), timedelta(days=1)
        days = {n: (self._date(n) - origin) / day for n in np.unique(numbers[np.isfinite(numbers)]).tolist()}
        return self._in_days, np.array([days.get(n, np.nan) for n in numbers.tolist()], np.float64)

    def texts(self, numbers: HostArray) -> list[str]:
        """ISO dates, as short as all of them allow."""
        dates = {number: self._date(number) for number in numbers[np.isfinite(numbers)].tolist()}
        if not self.units.startswith(("milli", "micro", "nano", "ms", "us", "ns")):
            # A fraction of a day is seldom exact.
            half = timedelta(seconds=0.5)
            dates = {number: (date + half).replace(microsecond=0) for number, date in dates.items()}
        texts = {number: date.isoformat() for number, date in dates.items()}
        for ending in ("T00:00:00", ":00"):
            if all(text.endswith(ending) for text in texts.values()):
                texts = {number: text.removesuffix(ending) for number, text in texts.items()}
                break
        return [texts.get(number, str(number)) for number in numbers.tolist()]

    def parts(self, numbers: HostArray, part: str, *, in_turn: bool) -> HostArray:
        """Each time's hour, month and so on. With `in_turn`, a number that differs for each such period."""
        if not np.isfinite(numbers).all():
            raise TensorError("some of its times are missing", "Select the others with --isel.")
        units, finer = self._known
        with self._library() as cftime:
            if self._months:
                dates = np.array([self._date(number) for number in numbers.tolist()], object)
            else:
                dates = cftime.num2date(numbers if finer == 1 else numbers // finer, units, self.calendar)
        # A fraction of a day is seldom exact, and midnight must not fall on the day before.
        return np.array(list(map((_PERIODS if in_turn else _PARTS)[part], dates + timedelta(seconds=0.5))))

    def _unit(self) -> "Fraction":
        """The length of one unit, in microseconds."""
        from fractions import Fraction

        finer = self._known[1]
        return Fraction((self._date(finer) - self._date(0)) // _MICROSECOND, finer)

    def is_comparable_to(self, other: "TimeUnits") -> bool:
        return self.calendar == other.calendar or {self.calendar, other.calendar} <= _REAL_CALENDARS

    def conversion_to(self, other: "TimeUnits") -> "tuple[Fraction, Fraction]":
        """The factor and then the offset that give the same instants in other, comparable units."""
        from fractions import Fraction

        if self == other:
            return Fraction(1), Fraction(0)
        # The ordinal of a real day is the same in every calendar.
        ours, theirs = self._date(0), other._date(0)
        if (self._months or other._months) and self.calendar != "360_day":
            is_in_step = (ours.day, _time_of_day(ours)) == (theirs.day, _time_of_day(theirs))
            if not (self._months and other._months and is_in_step):
                raise TensorError(
                    f"its times are in '{self.units}', and since months differ in length, "
                    f"no one factor turns those into '{other.units}'",
                    "Count both in days first, as with: cdo setreftime,2000-01-01,00:00:00,days IN OUT",
                )
            months = _month_number(ours) - _month_number(theirs)
            return Fraction(self._months, other._months), Fraction(months, other._months)
        later = timedelta(ours.toordinal() - theirs.toordinal()) + _time_of_day(ours) - _time_of_day(theirs)
        return self._unit() / other._unit(), later // _MICROSECOND / other._unit()


def _month_number(date: Any) -> int:
    return int(12 * date.year + date.month - 1)


def _time_of_day(date: Any) -> timedelta:
    return timedelta(0, date.second, date.microsecond, minutes=date.minute, hours=date.hour)
