"""A finer data set of the same weather, to learn from or to score against."""

from typing import NamedTuple, Self

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import Windows
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.times import format_time
from dco_cli.variables import Channel


class TruthSource(NamedTuple):
    """What decides whether a data set, or files that are to become one, can serve."""

    name: str
    changing: list[Channel]
    grid: Grid
    times: np.ndarray

    @classmethod
    def of(cls, data: DataSet) -> Self:
        """The description of a data set."""
        return cls(data.name, data.manifest.changing, data.grid, data.times)

    def require_fit(self, data: DataSet, windows: Windows, to_learn: bool = False) -> None:
        """Refuse a truth that cannot score these windows of `data` or, with `to_learn`, that cannot teach them."""
        units = {channel.name: channel.units for channel in self.changing}
        truth = f"The truth '{self.name}'"
        targets = data.manifest.channels(data.manifest.targets)
        if missing := [f"{c.name} ({c.units})" for c in targets if units.get(c.name) != c.units]:
            raise DcoError(f"{truth} lacks {listing(missing)}. It holds {listing(units)}.")
        if not data.grid.covers(self.grid):
            raise DcoError(f"{truth} ({self.grid}) reaches outside the model's grid ({data.grid}).")
        if to_learn and not self.grid.covers(data.grid):
            raise DcoError(f"To learn from it, the truth ({self.grid}) must cover the data set's grid ({data.grid}).")
        if to_learn and data.grid.is_finer_than(self.grid):
            raise DcoError(f"{truth} ({self.grid}) is coarser than '{data.name}' ({data.grid}). Swap the two.")
        if len(absent := np.setdiff1d(data.times[windows.targets], self.times)):
            raise DcoError(
                f"{truth} lacks {listing(map(format_time, absent), 4)}. It needs the same times as '{data.name}'."
            )
