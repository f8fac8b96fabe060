"""Which times of the input to forecast from."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from dco_cli.data.series import RENAME_ADVICE, Series
from dco_cli.errors import DcoError, listing
from dco_cli.progress import log
from dco_cli.storage.manifests import DataManifest
from dco_cli.time_values import Time, as_time, time_text
from dco_cli.times import format_duration, format_span, format_time

Times = Time | Iterable[Time] | slice

_EARLIEST, _LATEST = np.datetime64("0001-01-01T00:00:00"), np.datetime64("9999-12-31T23:59:59")
_REST_OF_DAY = np.timedelta64(1, "D") - np.timedelta64(1, "s")
_MOST_CHANNELS_NAMED = 60  # enough for the paper's 54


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


def initial_times(series: Series, data: DataManifest, asked: Period | np.ndarray) -> np.ndarray:
    """The ascending times to forecast from. Each has all of the run's inputs, and had them one step earlier.

    A period passes over the times that do not. A listed time that does not is an error.
    """
    shared = series.shared_times(data.changing_inputs)
    complete = shared[np.isin(shared - np.timedelta64(data.step, "s"), shared)]
    if not isinstance(asked, Period):
        if len(incomplete := np.setdiff1d(asked, complete)):
            raise DcoError(_what_is_lacking(series, data, complete, incomplete))
        return asked

    present = np.unique(np.concatenate([series.times(name) for name in data.changing_inputs]))
    candidates, chosen = asked.within(present), asked.within(complete)
    if not len(chosen):
        ends = [end for end in (asked.start, asked.end) if _EARLIEST < end < _LATEST]
        example = candidates[-1:] if len(candidates) else np.array(ends[:1], "datetime64[s]")
        raise DcoError(_what_is_lacking(series, data, complete, example))
    if asked.last_only:
        if chosen[-1] < present[-1]:
            log.warning(
                f"The input runs to {format_time(present[-1])}, but is last complete at {format_time(chosen[-1])}."
            )
        return chosen[-1:]
    # The input's first time has no state before it, which is no gap.
    if gaps := len(np.setdiff1d(candidates[candidates > present[0]], chosen)):
        log.info(f"Passing over {gaps} time(s) at which a state is missing.")
    return chosen


def _what_is_lacking(series: Series, data: DataManifest, complete: np.ndarray, incomplete: np.ndarray) -> str:
    """Say why there can be no forecast from the `incomplete` initial times, in detail for the first of them."""
    absent = [name for name in data.changing_inputs if not len(series.times(name))]
    others = [name for name in data.changing_inputs if name not in absent]
    faults = [f"{listing(absent, _MOST_CHANNELS_NAMED)} at any time"] if absent else []
    for time in np.union1d(incomplete[:1] - np.timedelta64(data.step, "s"), incomplete[:1]):
        if lacking := [name for name in others if time not in series.times(name)]:
            faults.append(f"{listing(lacking, _MOST_CHANNELS_NAMED)} at {format_time(time)}")

    sentences = [f"The input lacks {'; '.join(faults)}."]
    if len(incomplete):
        sentences.append(f"There can be no forecast from {listing(map(format_time, incomplete), 6)}.")
    sentences.append(f"The run needs its inputs at two times, {format_duration(data.step)} apart.")
    if len(complete):
        sentences.append(f"Complete times run {format_span(complete)}.")
    else:
        sentences.append(f"The input holds {listing(series.channels, _MOST_CHANNELS_NAMED)}.")
    sentences.append("`dco inspect` says what a file holds and a run needs.")
    if absent:
        sentences.append(RENAME_ADVICE)
    return " ".join(sentences)
