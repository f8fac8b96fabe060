"""Samples, paired by timestamp so that gaps in a series are safe."""

from datetime import timedelta

import numpy as np


def find_windows(times: np.ndarray, step: timedelta, lead: timedelta) -> np.ndarray:
    """(windows, 3) positions in the ascending `times` of t - step, t and t + lead."""
    wanted = times[:, None] + np.array([-step, timedelta(0), lead], "timedelta64[s]")
    positions = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    return positions[(times[positions] == wanted).all(1)]


def spread(windows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` windows, in order. They follow the golden ratio, as a stride could favour one hour."""
    if len(windows) <= most:
        return windows
    order = np.argsort(np.arange(len(windows)) * (5**0.5 - 1) / 2 % 1)
    return windows[np.sort(order[:most])]
