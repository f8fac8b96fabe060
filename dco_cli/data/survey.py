"""Each channel's range and missing share, as `inspect` shows them."""

from dataclasses import dataclass

import numpy as np

from dco_cli.data.canonical import Piece
from dco_cli.data.checks import masked, require_possible
from dco_cli.data.files import DECODER_LOCK
from dco_cli.data.series import Series
from dco_cli.data.windows import spread
from dco_cli.errors import DcoError
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.variables import Channel

_MOST_VALUES = 50_000_000  # of all channels together, which are read in about a second


@dataclass
class Survey:
    """The range and the share of missing values of one channel, in its own units.

    The figures are None where it has no value that can be read.
    """

    minimum: float | None = None
    maximum: float | None = None
    missing_share: float | None = None
    times_read: int = 0
    fault: str = ""  # why a command that needs the channel would refuse it


def survey(series: Series) -> dict[str, Survey]:
    """Survey each channel of a series.

    Small files are read whole. Of large ones, only some times are read, spread evenly over the series.
    """
    return {name: _survey(series, channel) for name, channel in series.channels.items()}


def _survey(series: Series, channel: Channel) -> Survey:
    largest_grid = max(grid.size for grid in series.grids(channel.name))
    most_times = max(1, _MOST_VALUES // (len(series.channels) * largest_grid))
    times = spread(series.times(channel.name), most_times)
    found = Survey(times_read=len(times))
    extremes: list[float] = []
    # By time. Of several copies, the one with the fewest holes counts, as it does when the series is read.
    missing_shares: dict[object, float] = {}
    for piece in series.holders(channel.name):
        dates = np.zeros(1) if piece.times is None else piece.times
        positions = np.arange(1) if piece.times is None else np.flatnonzero(np.isin(piece.times, times))
        try:
            for block in blocks(len(positions), block_length(1, piece.grid)):
                low, high, shares = _read(piece, channel, positions[block])
                factor, offset = piece.conversion(channel)
                extremes += [low * factor + offset, high * factor + offset]
                for date, share in zip(dates[positions[block]].tolist(), shares, strict=True):
                    missing_shares[date] = min(share, missing_shares.get(date, 1))
                require_possible(low, high, piece, channel)
        except DcoError as fault:
            found.fault = found.fault or str(fault)
        if len(positions):
            with DECODER_LOCK:
                piece.release()
    if finite := [value for value in extremes if np.isfinite(value)]:
        found.minimum, found.maximum = min(finite), max(finite)
    if missing_shares:
        found.missing_share = float(np.mean(list(missing_shares.values())))
    return found


def _read(piece: Piece, channel: Channel, positions: np.ndarray) -> tuple[float, float, list[float]]:
    """The least and the greatest value at these times, in the file's units, and each time's share of missing ones."""
    extremes: list[float] = []

    def screen(points: np.ndarray) -> np.ndarray:
        points, found = masked(points, piece, [channel])
        extremes.extend(found[0])
        return points

    level = [other.name for other in piece.channels].index(channel.name)
    fields = piece.read([level], positions, piece.grid, screen)
    missing_shares = np.isnan(fields).mean(axis=(1, 2, 3))
    return float(np.fmin.reduce(extremes)), float(np.fmax.reduce(extremes)), missing_shares.tolist()
