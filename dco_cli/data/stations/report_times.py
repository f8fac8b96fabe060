"""The times in a table of reports, as people and spreadsheets spell them."""

import re
import warnings

import numpy as np
import pandas as pd

from dco_cli.data.stations.point_tables import plain_header
from dco_cli.errors import DcoError, listing

# What each column may be called, as `plain_header` writes it, less any zone.
_MOMENTS = ("validtime", "valid", "datetime", "timestamp", "obstime", "observationtime", "reporttime", "time", "")
_DAYS = ("date", "day")
_CLOCKS = ("time", "hour", "")
_PARTS = ("year", "month", "day", "hour", "minute")
_UTC = r"utc|gmt|z"
_CLOCK = r"\d{1,2}([:.]\d\d){0,2}\s*([ap]m|z|utc)?|\d{3,4}z?"
_DATE_ALONE = r"\d+[/.-]\w+[/.-]\d+|\d{8}"
_IDLE_FRACTION = r"[.,]0$|(?<=:\d\d:\d\d)[.,]\d+$"  # of a whole number that was saved as a float, or of a second
_YEAR_LAST = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d\d)(?![\d:]),?(.*)")
_COMPACT = re.compile(r"((?:18|19|20)\d\d)(\d\d)(\d\d)[ T_]?(\d\d)?(\d\d)?(\d\d)?Z?")
_CENTURY_PIVOT = 69  # as in POSIX: 69 is 1969, and 68 is 2068
_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH = (10_000, 80_000), pd.Timestamp("1899-12-30")
_UNIX_SECONDS = (1e8, 2.8e9)


def report_times(table: pd.DataFrame, label: str) -> np.ndarray:
    """Each row's time in UTC, to the second."""
    cells, offset = _time_cells(table, label)
    if cells.dtype.kind == "M":
        times = pd.DatetimeIndex(pd.to_datetime(cells, utc=True))
    else:
        codes, distinct = pd.factorize(cells.astype("string").fillna(""))
        times = _parsed([text.strip() for text in distinct], label)[codes]
    if times.hasnans:
        row = int(np.argmax(times.isna()))
        raise DcoError(
            f"{label}, row {table.index[row]}: '{cells.iloc[row]}' is not a time. Write it in UTC and year first, as "
            "in 2021-02-14 06:00."
        )
    return (times.tz_localize(None) - offset).round("s").to_numpy("datetime64[s]")


def _time_cells(table: pd.DataFrame, label: str) -> tuple[pd.Series, pd.Timedelta]:
    """The time as one column, from one or several. Also gives how far ahead of UTC the headers say that it is."""
    headers: dict[str, object] = {}
    for header in table:
        plain = plain_header(header)
        if plain and not re.fullmatch(r"(?i)z_?\d+.*", str(header).strip()):  # z500 is no zone
            headers.setdefault(re.sub(f"({_UTC}|local|lst)$|^(utc|local)", "", plain), header)
    # One cell is enough to tell, so that a wrong one is refused by its row, and never puts all reports at midnight.
    clocks = [headers[name] for name in _CLOCKS if name in headers and _holds(table[headers[name]], _CLOCK)]
    clock = clocks[0] if clocks else headers.get("hour")
    moments = [headers[name] for name in _MOMENTS if name in headers and headers[name] != clock]
    days = [*(headers[name] for name in _DAYS if name in headers), *moments]
    if moments and (clock is None or not _holds(table[moments[0]], _DATE_ALONE)):
        return table[moments[0]], _offset(moments[:1], label)
    if set(_PARTS[:3]) <= set(headers):
        used = [headers[part] for part in _PARTS[:3]]
        year, month, day = (_text(table[header]) for header in used)
        cells = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)
    elif days:
        used, cells = days[:1], table[days[0]]
    else:
        raise DcoError(f"{label} needs a column called time, with each report's date. Its columns: {listing(table)}.")
    if clock is None:
        return cells, _offset(used, label)
    minutes = ":" + _text(table[headers["minute"]]).str.zfill(2) if "minute" in headers else ""
    return _text(cells) + " " + _clock_text(_text(table[clock]) + minutes), _offset([*used, clock], label)


def _holds(cells: pd.Series, pattern: str) -> bool:
    """Whether any of the first cells is of this form."""
    return bool(_text(cells.head(1000)).str.fullmatch(pattern, case=False).any())


def _text(cells: pd.Series) -> pd.Series:
    """A part of the times. A blank becomes `?`, with which no time is read."""
    texts = cells.astype("string").str.strip().str.replace(_IDLE_FRACTION, "", regex=True)
    return texts.fillna("").replace("", "?")


def _clock_text(clocks: pd.Series) -> pd.Series:
    """`6`, `600` and `6.00` as `6:00`."""
    clocks = clocks.str.replace(r"^(\d{1,2})\.?(\d\d)(?!\d)", r"\1:\2", regex=True)
    return clocks.str.replace(r"^(\d{1,2})(?![\d:])", r"\1:00", regex=True)


def _offset(headers: list[object], label: str) -> pd.Timedelta:
    for header in map(str, headers):
        if match := re.search(r"(?i)(?:utc|gmt) ?([+-])(\d\d?):?(\d\d)?", header):
            return pd.Timedelta(hours=int(match[2]), minutes=int(match[3] or 0)) * int(f"{match[1]}1")
        if re.search(r"(?i:local|lst)|[(\[](?!UTC|GMT|ISO|[YMDH]+[)\]])[A-Z]{3,4}[)\]]", header):
            raise DcoError(
                f"{label} has a column '{header}', and dco works in UTC. Convert the times, or give their offset in "
                "the header, as in: time (UTC+1)"
            )
    return pd.Timedelta(0)


def _parsed(texts: list[str], label: str) -> pd.DatetimeIndex:
    """NaT where a text is no time."""
    spelled = pd.Series([_spelled_out(text) for text in _year_first(texts, label)])
    # The midnight that ends a day.
    next_day = pd.to_timedelta(spelled.str.contains(r"[ T]24:00").astype(int), "D")
    spelled = spelled.str.replace(r"(?<=[ T])24:00", "00:00", regex=True)
    times = pd.to_datetime(spelled, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # A day and a year beside a month's name, or a whole date. With less, the rest would be taken from today.
    is_dated = spelled.str.contains(r"(?i)^\d{4}\D\d\d?\D\d|\d\W*[a-z]{3,}\W*\d\d|[a-z]{3}\W*\d\d?\w*\W+\d\d")
    is_zoned = spelled.str.contains(r"\s(?!UTC$|GMT$|[AP]M$)[A-Z]{3,4}$|(?:UTC|GMT)[+-]")  # which pandas misreads
    if (others := times.isna() & is_dated & ~is_zoned).any():
        with warnings.catch_warnings(action="ignore"):
            times[others] = pd.to_datetime(spelled[others], format="mixed", utc=True, errors="coerce")
    return pd.DatetimeIndex((times + next_day).where(is_dated & ~spelled.str.contains("?", regex=False)))


def _spelled_out(text: str) -> str:
    """With separators, for a time that is all digits: compact, a spreadsheet's days, or seconds since 1970."""
    if match := _COMPACT.fullmatch(text):
        return "{}-{}-{} {}:{}:{}".format(*match.groups("00"))
    if re.fullmatch(r"\d+([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        if _SPREADSHEET_DAYS[0] <= number <= _SPREADSHEET_DAYS[1]:
            return str((_SPREADSHEET_EPOCH + pd.Timedelta(days=number)).round("min"))
        if _UNIX_SECONDS[0] <= number <= _UNIX_SECONDS[1]:
            return str(pd.Timestamp(number, unit="s"))
    return text


def _year_first(texts: list[str], label: str) -> list[str]:
    """Reorder dates such as 14/02/2021. Some date in the column must show whether the day or the month comes first."""
    matches = [_YEAR_LAST.fullmatch(text) for text in texts]
    found = [(int(match[1]), int(match[2]), match[0]) for match in matches if match]
    day_first = next((text for first, _, text in found if first > 12), None)
    month_first = next((text for _, second, text in found if second > 12), None)
    advice = "Write dates year first, as in 2021-02-14 06:00."
    if day_first and month_first:
        raise DcoError(f"{label} has the day first in '{day_first}', and the month first in '{month_first}'. {advice}")
    in_doubt = next((text for first, second, text in found if first != second), None)
    if in_doubt and not (day_first or month_first):
        raise DcoError(f"{label} has dates such as '{in_doubt}', which may give the day or the month first. {advice}")

    def reordered(match: re.Match[str]) -> str:
        day, month = (match[1], match[2]) if day_first else (match[2], match[1])
        year = match[3] if len(match[3]) == 4 else f"{19 if int(match[3]) >= _CENTURY_PIVOT else 20}{match[3]}"
        return f"{year}-{month:0>2}-{day:0>2}{match[4]}"

    return [reordered(match) if match else text for match, text in zip(matches, texts, strict=True)]
