"""What values must satisfy before they count as weather."""

from collections.abc import Sequence

import numpy as np

from dco_cli.data.canonical import Piece
from dco_cli.errors import DcoError, listing
from dco_cli.times import format_time
from dco_cli.variables import Channel, identify, quantity_of

_HUGE = 1e30  # past it lie infinities and NetCDF's default fill
_CMIP_FILL = 1e20
_INT16_FILL = -32767
_RANGES = ("valid_range", "valid_min", "valid_max")


class MissingValuesError(DcoError):
    """NaN in a field that is needed. The caller adds what can be done about it."""


def screened(values: np.ndarray, piece: Piece, channels: Sequence[Channel]) -> np.ndarray:
    """(times, channels, points) in the file's units, with NaN for what is missing. Impossible values are refused."""
    for index, channel in enumerate(channels):
        fields = values[:, index]
        low, high = float(fields.min()), float(fields.max())
        if (missing := _missing(fields, low, high, piece, channel)) is not None:
            values = values.astype(np.result_type(values, np.float32))  # a copy: they may be the caller's own
            values[:, index][missing] = np.nan
            low, high = (float(extreme.reduce(values[:, index], None)) for extreme in (np.fmin, np.fmax))
        _require_possible(low, high, piece, channel)
    return values


def _missing(fields: np.ndarray, low: float, high: float, piece: Piece, channel: Channel) -> np.ndarray | None:
    """Where values stand for no value, though xarray has not masked them. None if the extremes rule that out."""
    encoding = piece.array.encoding
    # A known quantity has limits of its own, which are surer than a range that may have outlived its units.
    least, most = (-_HUGE, _HUGE) if quantity_of(channel) else _valid_range(piece)
    # xarray misses a float64 mark on float32 values.
    marks = np.r_[_CMIP_FILL, [] if "scale_factor" in encoding else encoding.get("missing_value", [])].clip(max=_HUGE)
    marks = np.array([mark for mark in np.r_[marks, marks.astype(np.float32)] if low <= mark <= high])
    # What was never written holds the format's default, which packing turns into a plausible number.
    is_packed = "scale_factor" in encoding and encoding.get("dtype") == np.int16 and "_FillValue" not in encoding
    blank = _unpacked(_INT16_FILL, piece) if is_packed else np.nan
    step = abs(encoding.get("scale_factor", 0)) / 2
    if least <= low <= high <= most and not len(marks) and not low - step <= blank <= high + step:
        return None
    is_blank = (np.abs(fields - blank) <= step).all(1, keepdims=True)
    return ~((least <= fields) & (fields <= most)) | np.isin(fields, marks) | is_blank


def _valid_range(piece: Piece) -> tuple[float, float]:
    attrs = piece.array.attrs
    ends = np.ravel(attrs.get("valid_range", [attrs.get("valid_min", -_HUGE), attrs.get("valid_max", _HUGE)]))
    if len(ends) != 2 or ends.dtype.kind not in "fiu":
        return -_HUGE, _HUGE
    is_packed = any(np.asarray(attrs[key]).dtype.kind in "iu" for key in _RANGES if key in attrs)
    least, most = sorted(_unpacked(float(end), piece) if is_packed else float(end) for end in ends)
    slack = abs(piece.array.encoding.get("scale_factor", 0))
    return max(least - slack - 1e-6 * abs(least), -_HUGE), min(most + slack + 1e-6 * abs(most), _HUGE)


def _unpacked(value: float, piece: Piece) -> float:
    encoding = piece.array.encoding
    return value * float(encoding.get("scale_factor", 1)) + float(encoding.get("add_offset", 0))


def _require_possible(low: float, high: float, piece: Piece, channel: Channel) -> None:
    factor, offset = piece.conversion(channel)
    if not (quantity := quantity_of(channel)):
        return
    low, high, units = low * factor + offset, high * factor + offset, piece.array.attrs.get("units")
    found = f"{channel.name} in {piece.label} runs from {low:.6g} to {high:.6g}"
    if quantity.name == "r" and not units and 0 < high <= 1.5:
        raise DcoError(f"{found} and has no units, so it may be a fraction. Give it the units '1' or '%'.")
    least, most = quantity.limits_at(identify(channel.name)[1])
    if low < least or high > most:
        told = f"its units, '{units}'" if units else "it has no units attribute"
        raise DcoError(
            f"{found} {channel.units}, outside the possible {least:.6g} to {most:.6g}. Check its values and {told}."
        )


def in_units(fields: np.ndarray, piece: Piece, channel: Channel) -> np.ndarray:
    factor, offset = piece.conversion(channel)
    return fields if (factor, offset) == (1, 0) else (fields.astype(np.float64) * factor + offset).astype(np.float32)


def require_finite(
    values: np.ndarray, suppliers: np.ndarray, channels: Sequence[Channel], times: np.ndarray | None
) -> None:
    holes = np.isnan(values.max((2, 3)))
    faults = []
    for column in np.flatnonzero(holes.any(0)).tolist():
        held = [piece for piece in suppliers[holes[:, column], column] if piece]
        files = listing(dict.fromkeys(piece.label for piece in held), 3)
        if not quantity_of(channels[column]) and any(key in piece.array.attrs for piece in held for key in _RANGES):
            files += ", where values outside its valid range count as missing,"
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
