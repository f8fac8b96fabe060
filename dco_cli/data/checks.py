"""What values must satisfy before they count as weather."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dco_cli.bounds import Interval, bounds, possible_values
from dco_cli.data.canonical import Piece
from dco_cli.data.files import DECODER_LOCK
from dco_cli.data.fills import fill_values, sentinels
from dco_cli.data.naming import units_of
from dco_cli.errors import DcoError, listing
from dco_cli.times import format_time
from dco_cli.variables import Channel, quantity_of

_LARGEST_FRACTION = 1.5  # a relative humidity that never passes this is unlikely to be in percent
# Two copies of a field may differ by these shares of its range and of its size: the rounding of conversions.
_RANGE_TOLERANCE, _SIZE_TOLERANCE = 1e-4, 1e-6


class MissingValuesError(DcoError):
    """NaN in a field that is needed. The caller adds what can be done about it."""


def screened(values: np.ndarray, piece: Piece, channels: Sequence[Channel]) -> np.ndarray:
    """Put NaN for what is missing in (times, channels, points), in the file's units, and refuse impossible values."""
    values, extremes = masked(values, piece, channels)
    for channel, (low, high) in zip(channels, extremes, strict=True):
        require_possible(low, high, piece, channel)
    return values


def masked(values: np.ndarray, piece: Piece, channels: Sequence[Channel]) -> tuple[np.ndarray, list[Interval]]:
    """Put NaN for what is missing in (times, channels, points). Also gives each channel's least and greatest value."""
    extremes = []
    for index, channel in enumerate(channels):
        fields = values[:, index]
        low, high = float(fields.min()), float(fields.max())
        missing = fill_values(fields, low, high, piece.array)
        if missing is None and not quantity_of(channel):  # a known variable's limits catch such numbers
            missing = sentinels(fields, low, high, is_never_negative=bounds(channel)[0] == 0)
        if missing is not None:
            values = values.astype(np.result_type(values, np.float32))  # a copy: they may be the caller's own
            values[:, index][missing] = np.nan
            # Unlike nanmin and nanmax, these do not warn where all is missing.
            low = float(np.fmin.reduce(values[:, index], axis=None))
            high = float(np.fmax.reduce(values[:, index], axis=None))
        extremes.append((low, high))
    return values, extremes


def always_missing(holders: Sequence[Piece], channel: Channel, times: np.ndarray) -> np.ndarray | None:
    """(point,): what pieces on one grid lack at the first, a middle and the last of their fields among `times`.

    None if that is no point, or every point.
    """
    fields = [
        (piece, position)
        for piece in holders
        for position in ([0] if piece.times is None else np.flatnonzero(np.isin(piece.times, times)).tolist())
    ]
    is_missing = np.ones(holders[0].grid.size, bool)
    for index in sorted({0, len(fields) // 2, len(fields) - 1}) if fields else []:
        piece, position = fields[index]
        level = [own.name for own in piece.channels].index(channel.name)
        screen = partial(_masked_values, piece=piece, channel=channel)
        is_missing &= np.isnan(piece.read([level], np.array([position]), piece.grid, screen).ravel())
        with DECODER_LOCK:
            piece.release()
        if not is_missing.any():
            return None
    return None if is_missing.all() else is_missing


def _masked_values(values: np.ndarray, piece: Piece, channel: Channel) -> np.ndarray:
    return masked(values, piece, [channel])[0]


def require_possible(low: float, high: float, piece: Piece, channel: Channel) -> None:
    """Refuse a channel whose extremes, `low` and `high` in the file's units, lie outside what it can physically be."""
    factor, offset = piece.conversion(channel)
    quantity, units = quantity_of(channel), units_of(piece.array)
    low, high = low * factor + offset, high * factor + offset
    found = f"{channel.name} in {piece.label} runs from {low:.6g} to {high:.6g}"
    if quantity and quantity.name == "r" and not units and 0 < high <= _LARGEST_FRACTION:
        raise DcoError(f"{found} and has no units, so it may be a fraction. Give it the units '1' or '%'.")
    # `channel` may be a run's. If the file's own variable says that it is an anomaly, the file has the say.
    in_file = next(own for own in piece.channels if own.name == channel.name)
    least, most = possible_values(channel if quantity else replace(channel, long_name=in_file.long_name))
    if low < least or high > most:
        told = f"its units, '{units}'" if units else "it has no units attribute"
        raise DcoError(
            f"{found} {channel.units}, outside the possible {least:.6g} to {most:.6g}. Check its values and {told}. "
            "A number that stands for no value must be declared as the _FillValue."
            + (
                ""
                if quantity
                else " If it is an anomaly, say so in its long_name. If it is another variable, --rename it."
            )
        )


def in_units(fields: np.ndarray, piece: Piece, channel: Channel) -> np.ndarray:
    """Convert a piece's fields from the file's units to the channel's."""
    factor, offset = piece.conversion(channel)
    if (factor, offset) == (1, 0):
        return fields
    return (fields.astype(np.float64) * factor + offset).astype(np.float32)


def require_finite(
    values: np.ndarray, suppliers: np.ndarray, channels: Sequence[Channel], times: np.ndarray | None
) -> None:
    """Refuse NaN in (times, channels, rows, columns), naming the channels, files and times.

    `suppliers` is (times, channels): the piece that each field came from, or None.
    """
    holes = np.isnan(values.max((2, 3)))
    faults = []
    for column in np.flatnonzero(holes.any(0)).tolist():
        has_hole = holes[:, column]
        files = listing(dict.fromkeys(piece.label for piece in suppliers[has_hole, column] if piece), 3)
        when = "" if times is None else f" at {listing(map(format_time, times[has_hole]), 4)}"
        faults.append(f"{channels[column].name} in {files}{when}")
    if faults:
        raise MissingValuesError(f"There are missing values (NaN or a fill value) in {'; '.join(faults[:6])}.")


def disagreement(first: np.ndarray, second: np.ndarray, pieces: Sequence[Piece], channel: Channel) -> float:
    """The largest difference between two copies of a field, or 0 if packing and rounding explain it."""
    both = ~np.isnan(first + second)
    if not both.any():
        return 0.0
    packing = sum(piece.packing_step(channel) for piece in pieces)
    difference = float(np.abs(first - second)[both].max())
    explained = packing + _RANGE_TOLERANCE * np.ptp(first[both]) + _SIZE_TOLERANCE * np.abs(first[both]).max()
    return difference if difference > explained else 0.0
