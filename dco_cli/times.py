"""Durations and dates, as users type and read them. All times are UTC."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from dco_cli.errors import DcoError
from dco_cli.sizes import MAX_LEADS

Duration = str | timedelta | np.timedelta64
Leads = Duration | Iterable[Duration]
_MINUTES_PER_UNIT = {
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 1),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 60),
    **dict.fromkeys(["d", "day", "days"], 1440),
}
_MOST_LISTED = 4
_MINUTES_LIMIT = 1_000_000 * 1440  # a million days, the same in any unit, so that what is read can be written back


def parse_duration(text: Duration) -> timedelta:
    """Read a duration of whole minutes, such as `9h`, `540min` or `2d`.

    A bare number is refused: it could be hours or steps.
    """
    minutes = _minutes(text)
    if not 1 <= minutes < _MINUTES_LIMIT or minutes % 1:
        raise DcoError(f"'{text}' is not a duration. Give whole minutes or more, with a unit: 9h, 540min, 2d.")
    return timedelta(minutes=minutes)


def _minutes(text: Duration) -> float:
    """Its length, or NaN if it has none that is fixed."""
    if isinstance(text, timedelta):
        return text.total_seconds() / 60
    if isinstance(text, np.timedelta64) and np.datetime_data(text.dtype)[0] not in ("generic", "M", "Y"):
        return float(text / np.timedelta64(1, "m"))
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]+)", str(text).strip().lower())
    if not match:
        return math.nan
    count, unit = match.groups()
    return round(float(count) * _MINUTES_PER_UNIT.get(unit, math.nan), 6)  # 4.1h is whole minutes, though not in floats


def parse_leads(leads: Leads, allow_zero: bool = False) -> list[timedelta]:
    """Read `6h`, `3h,6h,9h`, a range such as `6h-5d` in steps of its first, or a list of these. The result ascends."""
    found: set[timedelta] = set()
    for item in _lead_items(leads) or [""]:  # nothing at all is refused as an empty duration
        is_range = isinstance(item, str) and re.fullmatch(r"\s*\w[^-]*-[^-]+", item)
        ends = str(item).split("-") if is_range else [item]
        if allow_zero and _minutes(ends[0]) == 0:
            if is_range:
                raise DcoError(
                    f"A range goes in steps of its first lead. For '{item}', write 0h,1h-{str(ends[1]).strip()}."
                )
            found.add(timedelta(0))
            continue
        first, last = parse_duration(ends[0]), parse_duration(ends[-1])
        if last % first:
            raise DcoError(f"In the leads '{item}', the last must be a multiple of the first, as in 6h-48h.")
        count = min(last // first, MAX_LEADS + 1)  # one too many is enough to refuse them
        found.update(first * multiple for multiple in range(1, count + 1))
        if len(found) > MAX_LEADS:
            raise DcoError(f"That is more than the limit of {MAX_LEADS} leads.")
    return sorted(found)


def _lead_items(leads: Leads) -> list[Duration]:
    """Each single lead or range. In text they are parted by commas, or by spaces between a unit and a number."""
    given = list(leads) if isinstance(leads, Iterable) and not isinstance(leads, str) else [leads]
    items: list[Duration] = []
    for entry in given:
        items += re.split(r"(?i),|(?<=[a-z]) +(?=\d)", entry) if isinstance(entry, str) else [entry]
    return [item for item in items if str(item).strip()]


def format_leads(leads: Iterable[timedelta]) -> str:
    """Write leads as `parse_leads` reads them: `6h,12h`."""
    return ",".join(map(format_duration, leads))


def format_lead_range(leads: Sequence[timedelta]) -> str:
    """The same, but a long run of even steps as a range: `6h-120h`."""
    if len(leads) > _MOST_LISTED and all(lead == count * leads[0] for count, lead in enumerate(leads, 1)):
        return f"{format_duration(leads[0])}-{format_duration(leads[-1])}"
    return format_leads(leads)


def format_duration(duration: timedelta) -> str:
    """Write a duration in hours if they are whole, and otherwise in minutes: `48h`, `90min`."""
    minutes = round(duration.total_seconds() / 60)
    return f"{minutes}min" if minutes % 60 else f"{minutes // 60}h"


def parse_time(text: str | datetime) -> np.datetime64:
    """Read an ISO 8601 time, such as `2021-04-15` or `2021-04-15T06`. One with a zone is converted to UTC."""
    try:
        time = text if isinstance(text, datetime) else datetime.fromisoformat(str(text).strip())
        time = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        raise DcoError(f"'{text}' is not a date. Write it year first: 2021-04-15 or 2021-04-15T06.") from None
    return np.datetime64(time, "s")


def format_time(time: np.datetime64 | datetime) -> str:
    """Write a time to the minute: `2021-04-15T06:00`."""
    return str(np.array(time, "datetime64[m]"))


def format_span(times: np.ndarray) -> str:
    """Write the first and the last of some ascending times, for a message."""
    return f"{format_time(times[0])} to {format_time(times[-1])}" if len(times) else "no times"


def parse_years(text: str | int) -> range:
    """Read `2018` or `2006-2018`, both ends included."""
    match = re.fullmatch(r"(\d{4})(?:\s*[-\u2013/:]\s*(\d{4}))?", str(text).strip())
    years = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not years or not years.start:
        raise DcoError(f"'{text}' is not a range of years. Write the first and the last: 2006-2018.")
    return years


def year_start(year: int) -> np.datetime64:
    """The midnight at which a year begins."""
    return np.datetime64(f"{year:04}", "s")


def commonest_gap(times: np.ndarray) -> timedelta:
    """The most frequent interval between neighbours among some ascending times."""
    gaps, counts = np.unique(np.diff(times), return_counts=True)
    return gaps[counts.argmax()].item()


def on_step(times: np.ndarray, step: timedelta) -> np.ndarray:
    """The times that lie a whole number of steps from midnight or, if none does, from the first."""
    seconds = times.astype("datetime64[s]").astype(np.int64)
    phases = seconds % int(step.total_seconds())
    wanted_phase = 0 if (phases == 0).any() else phases[:1]
    return times[phases == wanted_phase]
