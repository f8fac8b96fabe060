"""The values of a time coordinate as dates in UTC, and those of a lead time as durations."""

import re
from datetime import timedelta

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.errors import DcoError
from dco_cli.variables import conversion, parse_units

_CDO_ABSOLUTE_UNITS = "day as %Y%m%d.%f"  # from `cdo -a`
# What follows "since": a date, in numbers or with the month's name, and then perhaps a time of day and a zone.
_ORIGIN = re.compile(
    r"""(?P<date> \d+ [-\s] [a-z]{3,} [-\s] \d+  |  [a-z]{3,} \s \d+ ,? \s \d+  |  -?\d+ (?: [-/.] \d+ ){0,2} )
        [T_\s]* (?P<clock> .*)""",
    re.IGNORECASE | re.VERBOSE | re.ASCII | re.DOTALL,
)
_LONGEST_LEAD_S = 1000 * 365 * 86400  # past it lie fill values


def holds_dates(coordinate: xr.Variable) -> bool:
    """Whether a coordinate holds dates, decoded or not."""
    units = str(coordinate.attrs.get("units"))
    return coordinate.dtype.kind == "M" or " since " in units.lower() or units == _CDO_ABSOLUTE_UNITS


def holds_durations(coordinate: xr.Variable) -> bool:
    """Whether a coordinate holds durations, decoded or as numbers with a unit of time."""
    if coordinate.dtype.kind == "m":
        return True
    return coordinate.dtype.kind in "fiu" and not holds_dates(coordinate) and _seconds_per_unit(coordinate) is not None


def decode_dates(time: xr.Variable, label: str) -> xr.Variable:
    """Decode a time coordinate to datetime64, rounded to the minute.

    The dates of a model calendar are taken as they are written. `label` names the file in messages.
    """
    units = str(time.attrs.get("units", ""))
    try:
        values = _dates(time, units)
    except (ValueError, OverflowError, AttributeError, TypeError) as error:
        calendar = time.attrs.get("calendar", time.encoding.get("calendar", "standard"))
        advice = "Store real dates, with units such as 'hours since 2000-01-01 00:00 +00:00'."
        if calendar == "360_day":
            advice += " xarray's convert_calendar converts a 360-day calendar."
        raise DcoError(
            f"Cannot read the times in {label} (units '{units}', calendar '{calendar}'): {error}. {advice}"
        ) from None
    if np.isnat(values).any():
        raise DcoError(f"{label} has missing values among its times.")
    rounded = pd.DatetimeIndex(values).round(f"{_precision_min(time, units)}min")
    dates = rounded.values.astype("datetime64[s]")
    if ((dates < np.datetime64("0001")) | (dates >= np.datetime64("10000"))).any():
        raise DcoError(f"{label} has times outside the years 1 to 9999 (units '{units}'). Shift them into those.")
    return xr.Variable(time.dims, dates.reshape(time.shape))


def decode_lead(lead: xr.Variable, name: str, label: str) -> xr.Variable:
    """Decode the lead time coordinate `name` to timedelta64, rounded to the minute."""
    units = str(lead.attrs.get("units", ""))
    if lead.dtype.kind == "m":
        seconds = lead.values / np.timedelta64(1, "s")
    elif lead.dtype.kind in "fiu" and not lead.values.any():
        seconds = np.zeros(lead.shape)
    elif holds_durations(lead) and not re.search("month|year|yr", units.lower()):
        seconds = lead.values.astype(float) * _seconds_per_unit(lead)
    else:
        found = f"is in '{units}', which is no fixed length of time" if units else "has no units"
        raise DcoError(f"The lead time '{name}' in {label} {found}. Give it in hours or days, with a units attribute.")
    if not (np.abs(seconds) <= _LONGEST_LEAD_S).all():
        raise DcoError(f"{label} has missing values among its lead times, '{name}'.")
    rounded_s = (60 * np.round(seconds / 60)).astype(np.int64)
    return xr.Variable(lead.dims, rounded_s.astype("timedelta64[s]"))


def _seconds_per_unit(coordinate: xr.Variable) -> float | None:
    found = conversion(str(coordinate.attrs.get("units", "")).lower(), "s")
    return found[0] if found else None


def _dates(time: xr.Variable, units: str) -> np.ndarray:
    """Decode any known form of dates, to a flat array of datetime64 of any resolution."""
    values = time.values.ravel()
    if units == _CDO_ABSOLUTE_UNITS:
        days = pd.to_datetime([str(int(value)) for value in values], format="%Y%m%d")
        values = (days + pd.to_timedelta(values % 1, "D")).values
    elif " since " in units.lower() and values.dtype.kind in "fiu":
        values = _counted_dates(values, units, time.attrs.get("calendar", "standard"))
    elif values.dtype.kind in "SU" or (len(values) and isinstance(values[0], str | bytes)):
        texts = np.strings.replace(values.astype(str), "_", "T")  # WRF writes 2009-08-05_01:00:00
        values = pd.to_datetime(texts, format="ISO8601", utc=True).tz_localize(None).values
    if values.dtype.kind == "O":
        values = np.array([date.isoformat() for date in values], "datetime64[us]")
    if values.dtype.kind != "M":
        raise ValueError("they are not dates")
    return values


def _counted_dates(counts: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Decode `UNIT since ORIGIN`, to datetime64 or to the dates of a model calendar.

    The libraries that know calendars drop or reverse some times of day and zones, and UDUNITS knows no model
    calendar. So the former get the origin's date, and UDUNITS the rest.
    """
    unit, origin = re.split(" since ", units, maxsplit=1, flags=re.IGNORECASE)
    unit = unit.strip().lower()
    if not (parts := _ORIGIN.fullmatch(origin.strip())):
        raise ValueError(f"'{origin}' does not start with a date")
    date, after_midnight = _year_first(parts["date"]), _after_midnight_utc(parts["clock"])
    if unit == "months" and (counts % 1 == 0).all():
        midnights = [pd.Timestamp(date) + pd.DateOffset(months=int(count)) for count in counts]
        dates = np.array(midnights, "datetime64[s]")
    else:
        encoded = xr.Variable("time", counts, {"units": f"{unit} since {date}", "calendar": calendar})
        dates = xr.coders.CFDatetimeCoder(time_unit="s").decode(encoded).values
    return dates + (after_midnight if dates.dtype.kind == "O" else np.timedelta64(after_midnight))


def _year_first(date: str) -> str:
    """Y-M-D, which every calendar's decoder reads alike."""
    if numbers := re.fullmatch(r"(-?\d{1,4})[-/.](\d\d?)[-/.](\d\d?)", date):
        return "-".join(numbers.groups())
    is_year_last = bool(re.fullmatch(r"\d+\W\d+\W\d{4}", date))
    if is_year_last:
        first, second, year = map(int, re.split(r"\W", date))
        if first != second and max(first, second) <= 12:
            raise ValueError(f"'{date}' may give the day or the month first")
        return f"{year}-{min(first, second)}-{max(first, second)}"
    return pd.Timestamp(date).date().isoformat()


def _after_midnight_utc(clock: str) -> timedelta:
    """A time of day with its zone, such as `06` or `6:00 +08:00`, as UDUNITS reads it."""
    spelled = re.sub(r"(?i)\(?(UTC|GMT)\)?\s*(?=[+-]\d|$)", " ", clock).strip()  # UTC+8 is +8
    if not spelled[:1].isdigit():
        spelled = f"00:00 {spelled}"
    midnight = "s since 2000-01-01"
    if (origin := parse_units(f"{midnight} {spelled}".strip())) is None:
        raise ValueError(f"UDUNITS does not know '{clock}' as a time of day, or as a zone, which must be an offset")
    return timedelta(seconds=round(origin.convert(0.0, midnight), 3))


def _precision_min(time: xr.Variable, units: str) -> int:
    """The minutes to round times to. Float32 seconds since 1970, for example, are right to two minutes only."""
    to_minutes = conversion(units.lower().partition(" ")[0], "min") if time.dtype == np.float32 else None
    if not to_minutes:
        return 1
    largest = np.abs(time.values).max(initial=0)
    gap = float(np.spacing(largest)) * to_minutes[0]
    if gap % 1 == 0:  # then the times that it can hold are whole minutes, and are likely meant
        return 1
    return next((minutes for minutes in (1, 5, 15, 30, 60) if minutes >= gap), 180)
