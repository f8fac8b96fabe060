"""A finer data set of the same weather, to learn from or to score against."""

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.errors import DcoError, listing
from dco_cli.times import format_time


def truth_positions(data: DataSet, truth: DataSet, windows: np.ndarray) -> np.ndarray:
    """Where each window's target time lies in `truth`, once it is known to suit `data`."""
    held = {channel.name: channel.units for channel in truth.manifest.changing}
    targets = data.manifest.channels(data.manifest.targets)
    if missing := [f"{c.name} ({c.units})" for c in targets if held.get(c.name) != c.units]:
        raise DcoError(f"The truth '{truth.name}' lacks {listing(missing)}. It holds {listing(held)}.")
    if not data.grid.covers(truth.grid):
        raise DcoError(f"The truth '{truth.name}' ({truth.grid}) reaches outside the model's grid ({data.grid}).")
    wanted = data.times[windows[:, 2]]
    if len(absent := np.setdiff1d(wanted, truth.times)):
        raise DcoError(
            f"The truth '{truth.name}' lacks {listing(map(format_time, absent), 4)}. "
            f"Prepare it for the same times as '{data.name}'."
        )
    return np.searchsorted(truth.times, wanted)
