"""What values must satisfy before they count as weather."""

from collections.abc import Sequence

import numpy as np

from dco_cli.data.canonical import Piece
from dco_cli.errors import DcoError, listing
from dco_cli.times import format_time
from dco_cli.variables import Channel, identify


class MissingValuesError(DcoError):
    """NaN in a field that is needed. The caller adds what can be done about it."""


def in_units(fields: np.ndarray, piece: Piece, channel: Channel) -> np.ndarray:
    """Convert, and refuse values that the channel cannot have."""
    factor, offset = piece.conversion(channel)
    if (factor, offset) != (1, 0):
        fields = (fields.astype(np.float64) * factor + offset).astype(np.float32)
    low, high = fields.min(), fields.max()
    if not -1e30 <= low <= high <= 1e30:
        # Infinities, and fill values that the file did not declare, are missing too.
        fields = np.where(np.abs(fields) > 1e30, np.nan, fields)
        low, high = np.fmin.reduce(fields, None), np.fmax.reduce(fields, None)
    quantity, level_hpa = identify(channel.name)
    if quantity is None or channel != quantity.channel(level_hpa):
        return fields
    least, most = quantity.limits_at(level_hpa)
    if low < least or high > most:
        units = piece.array.attrs.get("units")
        told = f"its units, '{units}'" if units else "it has no units attribute"
        raise DcoError(
            f"{channel.name} in {piece.label} runs from {low:.6g} to {high:.6g} {channel.units}, outside the "
            f"possible {least:.6g} to {most:.6g}. Check its values and {told}."
        )
    return fields


def require_finite(
    values: np.ndarray, suppliers: np.ndarray, channels: Sequence[Channel], times: np.ndarray | None
) -> None:
    holes = np.isnan(values.max((2, 3)))
    faults = []
    for column in np.flatnonzero(holes.any(0)).tolist():
        files = listing({piece.label: 0 for piece in suppliers[holes[:, column], column] if piece}, 3)
        when = "" if times is None else f" at {listing(map(format_time, times[holes[:, column]]), 4)}"
        faults.append(f"{channels[column].name} in {files}{when}")
    if faults:
        raise MissingValuesError(f"There are missing values (NaN) in {'; '.join(faults[:6])}.")


def disagreement(first: np.ndarray, second: np.ndarray, pieces: Sequence[Piece], channel: Channel) -> float:
    """The largest difference between two copies of a field, or 0 if packing and rounding explain it."""
    both = ~np.isnan(first + second)
    if not both.any():
        return 0.0
    packing = sum(abs(piece.array.encoding.get("scale_factor", 0) * piece.conversion(channel)[0]) for piece in pieces)
    difference = float(np.abs(first - second)[both].max())
    return difference if difference > packing + 1e-4 * np.ptp(first[both]) + 1e-6 * np.abs(first[both]).max() else 0.0
