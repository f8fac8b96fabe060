"""Times and periods as Python, NumPy, pandas and xarray hold them."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

import numpy as np
import xarray as xr

from dco_cli.errors import DcoError
from dco_cli.times import format_time, parse_time

Time = str | date | np.datetime64 | np.ndarray | xr.DataArray
Times = Time | Iterable[Time] | slice

_EARLIEST, _LATEST = np.datetime64("0001-01-01T00:00:00"), np.datetime64("9999-12-31T23:59:59")
_REST_OF_DAY = np.timedelta64(1, "D") - np.timedelta64(1, "s")


def time_text(time: Time) -> str:
    """Write one time in ISO 8601, as precisely as it was given. An array must hold exactly one."""
    if isinstance(time, np.ndarray | xr.DataArray):
        if time.size != 1:
            raise DcoError(f"`time` has an array of {time.size} values where one time is needed.")
        time = np.asarray(time).flat[0]
    return str(time).strip()


def as_time(time: Time) -> np.datetime64:
    """Read one time, in any of its forms, as UTC."""
    text = time_text(time)
    # ISO 8601 has capital letters alone.
    return parse_time(text.upper() if text[:1].isdigit() else text)


class Period(NamedTuple):
    """The times from `start` to `end`, both included, at which the input is complete. Or the last of them."""

    start: np.datetime64 = _EARLIEST
    end: np.datetime64 = _LATEST
    last_only: bool = False

    def within(self, times: np.ndarray) -> np.ndarray:
        """Those of `times` that lie in the period."""
        return times[(self.start <= times) & (times <= self.end)]


def parse_times(given: Times) -> Period | np.ndarray:
    """Read `latest`, `all`, `START/END` or a slice as a period, and one time or several as an ascending array."""
    if isinstance(given, slice):
        if given.step is not None:
            raise DcoError("A slice given as `time` takes no step. List the times, as `pandas.date_range` does.")
        return _period(given.start, given.stop)
    if isinstance(given, str):
        word = given.strip().lower()
        if word in ("latest", "all"):
            return Period(last_only=word == "latest")
        if word.count("/") == 1:
            return _period(*given.split("/"))
    if isinstance(given, np.ndarray | xr.DataArray):
        given = np.asarray(given).ravel()
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not listed:
        raise DcoError("`time` lists no times. Give at least one.")
    return np.unique([as_time(time) for time in listed])


def _period(first: Time | None, last: Time | None) -> Period:
    """None leaves an end open. A day given as the last includes its hours."""
    start = _EARLIEST if first is None else as_time(first)
    end = _LATEST if last is None else as_time(last)
    if last is not None and len(time_text(last)) <= len("YYYY-MM-DD"):
        end += _REST_OF_DAY
    if end < start:
        raise DcoError(f"--time {format_time(start)}/{format_time(end)} ends before it starts.")
    return Period(start, end)
