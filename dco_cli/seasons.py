"""The time of the day and of the year, and which parts of the year a period has seen."""

import math
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from torch import Tensor

# A date is in a season that was seen if some day that was seen, in any year, lies within this many days of it.
SEASON_REACH_DAYS = 30
TROPICAL_YEAR_DAYS = 365.2422
_YEAR_DAYS = 365
_DAY_S = 86400

Times = TypeVar("Times", np.ndarray, "Tensor")  # in seconds since 1970


def day_angle(time_s: Times) -> Times:
    """Radians since mean noon at Greenwich."""
    return 2 * math.pi * (time_s % _DAY_S / _DAY_S - 0.5)


def year_angle(time_s: Times) -> Times:
    """Radians since the new year."""
    return 2 * math.pi * (time_s / _DAY_S % TROPICAL_YEAR_DAYS) / TROPICAL_YEAR_DAYS


def day_of_year(times: np.ndarray) -> np.ndarray:
    """From 0 on 1 January."""
    return (times.astype("datetime64[D]") - times.astype("datetime64[Y]")).astype(int)


def days_to_nearest(seen_days: ArrayLike, days: np.ndarray) -> np.ndarray:
    """From each of `days` to the nearest of `seen_days`, round the year: negative where that lies earlier."""
    half_year = _YEAR_DAYS // 2
    offsets = (np.asarray(seen_days) - np.arange(_YEAR_DAYS + 1)[:, None] + half_year) % _YEAR_DAYS - half_year
    nearest = np.take_along_axis(offsets, np.abs(offsets).argmin(1, keepdims=True), 1)
    return nearest[days, 0]


def is_unseen(seen_days: ArrayLike, days: np.ndarray) -> np.ndarray:
    return np.abs(days_to_nearest(seen_days, days)) > SEASON_REACH_DAYS


def sees_whole_year(seen_days: ArrayLike) -> bool:
    return not is_unseen(seen_days, np.arange(_YEAR_DAYS)).any()


def format_season(seen_days: ArrayLike) -> str:
    """Such as `15 Feb to 14 Apr`. Gaps of up to a month are passed over."""
    if sees_whole_year(seen_days):
        return "the whole year"
    days = np.unique(seen_days)
    gaps = np.diff(days, append=days[0] + _YEAR_DAYS)
    ends = np.flatnonzero(gaps > SEASON_REACH_DAYS)
    starts = (np.roll(ends, 1) + 1) % len(days)
    dates = (np.datetime64("2001-01-01") + days.clip(max=_YEAR_DAYS - 1)).tolist()
    names = [f"{date.day} {date:%b}" for date in dates]
    return " and ".join(f"{names[start]} to {names[end]}" for start, end in zip(starts, ends, strict=True))
