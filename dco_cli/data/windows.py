"""Samples, paired by timestamp so that gaps in a series are safe."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

import numpy as np

GOLDEN_FRACTION = (5**0.5 - 1) / 2  # its multiples fill the range from 0 to 1 evenly, and never repeat


@dataclass(frozen=True)
class Windows:
    """For each of some samples, the positions in a series of its two input states and of its target."""

    positions: np.ndarray  # (window, 3)

    @classmethod
    def concatenate(cls, parts: Iterable["Windows"]) -> Self:
        """All the windows of `parts`, in order."""
        return cls(np.concatenate([part.positions for part in parts]))

    @property
    def previous(self) -> np.ndarray:
        """One step before the initial time."""
        return self.positions[:, 0]

    @property
    def current(self) -> np.ndarray:
        """The initial time."""
        return self.positions[:, 1]

    @property
    def targets(self) -> np.ndarray:
        """One lead after it."""
        return self.positions[:, 2]

    @property
    def inputs(self) -> np.ndarray:
        """(window, 2): the previous and the current state."""
        return self.positions[:, :2]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: slice | np.ndarray | list[int]) -> "Windows":
        return Windows(self.positions[which])


def find_windows(times: np.ndarray, step: timedelta, lead: timedelta, period: slice = slice(0, None)) -> Windows:
    """Every t - step, t and t + lead that all lie in one `period` of the ascending `times`."""
    times = times[period]
    wanted = times[:, None] + np.array([-step, timedelta(0), lead], "timedelta64[s]")
    positions = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    is_whole = (times[positions] == wanted).all(1)
    return Windows(positions[is_whole] + period.start)


Items = TypeVar("Items", np.ndarray, Windows)


def spread(items: Items, most: int) -> Items:
    """At most `most` of the items, in order. They follow the golden ratio, as a stride could favour one hour."""
    if len(items) <= most:
        return items
    order = np.argsort(np.arange(len(items)) * GOLDEN_FRACTION % 1)
    return items[np.sort(order[:most])]
