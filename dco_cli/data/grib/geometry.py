"""Where the values of a GRIB message lie.

Coordinates follow from the grid section's corners, counts and scanning flags. ecCodes' own `latitudes` cannot serve:
they drift with GRIB 1's rounded increment, and ignore some scanning orders.
"""

from dataclasses import dataclass

import eccodes
import numpy as np

from dco_cli.data import regridding_advice as advice
from dco_cli.geometry.grid import TOLERANCE_DEG
from dco_cli.sizes import MAX_FILE_POINTS

Handle = int  # ecCodes' name for a message that it holds in memory

_REGULAR_TYPES = ("regular_ll", "regular_gg")
# By ecCodes' `gridType`: the grid's name, and what its owner can do.
_OTHER_TYPES = {
    "reduced_gg": ("a reduced Gaussian grid", advice.REDUCED_GAUSSIAN),
    "reduced_ll": ("a reduced latitude-longitude grid", advice.NO_KNOWN_COMMAND),
    "rotated_ll": ("a rotated-pole grid", advice.ROTATED),
    "rotated_gg": ("a rotated Gaussian grid", advice.NO_KNOWN_COMMAND),
    "lambert": ("a Lambert conformal grid", advice.PROJECTED),
    "polar_stereographic": ("a polar stereographic grid", advice.PROJECTED),
    "mercator": ("a Mercator grid", advice.NO_KNOWN_COMMAND),
    "healpix": ("a HEALPix grid", advice.NO_KNOWN_COMMAND),
    "unstructured_grid": ("an unstructured grid, whose coordinates are not in the file", advice.UNSTRUCTURED),
    "sh": ("a spectral grid, of spherical harmonics", advice.SPECTRAL),
}
_STAGGERING_BITS = 0b1111  # of GRIB 2's scanning mode
# Each corner is rounded, so the distance between two is off by up to a whole unit of rounding.
_CORNER_ERROR_DEG = 1.001 * TOLERANCE_DEG


@dataclass(frozen=True, eq=False)
class RegularGrid:
    """Rows of latitude and columns of longitude, each in the order that the message scans them."""

    lat_deg: np.ndarray
    lon_deg: np.ndarray
    scans_by_column: bool
    alternates: bool  # every second row, or column, runs backwards

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each dimension of a field, in order."""
        return {"latitude": len(self.lat_deg), "longitude": len(self.lon_deg)}

    @property
    def coords(self) -> dict[str, tuple[str, np.ndarray]]:
        """The coordinates of those dimensions, as xarray takes them."""
        return {"latitude": ("latitude", self.lat_deg), "longitude": ("longitude", self.lon_deg)}

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """Take a message's flat values to the dimensions of `sizes`. It may overwrite them."""
        lines = values.reshape(len(self.lon_deg if self.scans_by_column else self.lat_deg), -1)
        if self.alternates:
            lines[1::2] = lines[1::2, ::-1]
        return lines.T if self.scans_by_column else lines


@dataclass(frozen=True)
class UnreadableGrid:
    """A grid that dco cannot use, in the words of the message that refuses it."""

    description: str  # follows "is on"
    advice: str


Geometry = RegularGrid | UnreadableGrid


class _ContradictionError(Exception):
    """The grid section disagrees with itself, so that the values cannot be placed."""


def read_geometry(handle: Handle) -> Geometry:
    """The message's grid, or why it cannot be used."""
    grid_type = eccodes.codes_get(handle, "gridType")
    if grid_type not in _REGULAR_TYPES:
        return UnreadableGrid(*_OTHER_TYPES.get(grid_type, (f"a grid of type '{grid_type}'", advice.NO_KNOWN_COMMAND)))
    if eccodes.codes_get(handle, "edition") == 2 and eccodes.codes_get(handle, "scanningMode") & _STAGGERING_BITS:
        return UnreadableGrid("a staggered grid", advice.NO_KNOWN_COMMAND)

    rows, columns = eccodes.codes_get(handle, "Nj"), eccodes.codes_get(handle, "Ni")
    if rows * columns > MAX_FILE_POINTS:
        return UnreadableGrid(f"a grid of {rows * columns:,} points", f"The limit is {MAX_FILE_POINTS:,}.")
    by_column = bool(eccodes.codes_get(handle, "jPointsAreConsecutive"))
    alternates = bool(eccodes.codes_get(handle, "alternativeRowScanning"))
    try:
        if (count := eccodes.codes_get_size(handle, "values")) != rows * columns:
            raise _ContradictionError(f"it has {rows} rows and {columns} columns, and {count:,} values")
        latitudes = _gaussian_latitudes if grid_type == "regular_gg" else _even_latitudes
        return RegularGrid(latitudes(handle, rows), _longitudes(handle, columns, alternates), by_column, alternates)
    except _ContradictionError as error:
        return UnreadableGrid(
            f"a grid that contradicts itself: {error}", "Fetch or write the file again, or correct it with `grib_set`."
        )


def _corners_deg(handle: Handle, axis: str) -> tuple[float, float]:
    first = eccodes.codes_get(handle, f"{axis}OfFirstGridPointInDegrees")
    last = eccodes.codes_get(handle, f"{axis}OfLastGridPointInDegrees")
    return first, last


def _increment_deg(handle: Handle, axis: str) -> float:
    """The stated distance between rows (`j`) or columns (`i`). NaN, which equals nothing, if none is stated."""
    increment = eccodes.codes_get(handle, f"{axis}DirectionIncrementInDegrees")
    return increment if increment > 0 and not eccodes.codes_is_missing(handle, f"{axis}DirectionIncrement") else np.nan


def _latitude_direction(handle: Handle) -> int:
    """1 if the rows run northward and -1 if southward."""
    first, last = _corners_deg(handle, "latitude")
    direction = 1 if eccodes.codes_get(handle, "jScansPositively") else -1
    if direction * (last - first) < 0:
        way = "northward" if direction > 0 else "southward"
        raise _ContradictionError(f"its rows run from {first:g} to {last:g}, and jScansPositively says {way}")
    return direction


def _even_latitudes(handle: Handle, rows: int) -> np.ndarray:
    """Steps of the stated increment if they lead to the last corner, or else even steps between the corners."""
    first, last = _corners_deg(handle, "latitude")
    direction, increment = _latitude_direction(handle), _increment_deg(handle, "j")
    stepped_last = first + direction * increment * (rows - 1)
    if first == last and rows > 1:  # an even number of alternating columns ends on the row where it began
        if not abs(stepped_last) <= 90 + _CORNER_ERROR_DEG:
            raise _ContradictionError(f"its first and last rows are both at {first:g}")
        last = stepped_last
    if abs(stepped_last - last) <= min(_CORNER_ERROR_DEG, increment / 10):
        return _steps(first, direction * increment, last, rows)
    return _steps(first, (last - first) / max(rows - 1, 1), last, rows)


def _gaussian_latitudes(handle: Handle, rows: int) -> np.ndarray:
    """The exact latitudes of the rows, which may be a part of the globe's."""
    first, last = _corners_deg(handle, "latitude")
    order = eccodes.codes_get(handle, "N")
    globe = np.sort(list(eccodes.codes_get_gaussian_latitudes(order)))[:: _latitude_direction(handle)]
    start = np.abs(globe - first).argmin()
    latitudes = globe[start : start + rows]
    slack_deg = 90 / order / 4  # a quarter of the distance between rows
    # An even number of alternating columns ends on the row where it began.
    is_misplaced = abs(latitudes[0] - first) > slack_deg or (first != last and abs(latitudes[-1] - last) > slack_deg)
    if len(latitudes) != rows or is_misplaced:
        raise _ContradictionError(f"the Gaussian grid N{order} does not have {rows} rows from {first:g} to {last:g}")
    return latitudes


def _longitudes(handle: Handle, columns: int, alternates: bool) -> np.ndarray:
    """Even steps between the corners. They do not jump, at the date line or at Greenwich, and stay under 360."""
    first, last = _corners_deg(handle, "longitude")
    direction = -1 if eccodes.codes_get(handle, "iScansNegatively") else 1
    increment = _increment_deg(handle, "i")
    stepped_span = increment * (columns - 1)
    rounding_deg = TOLERANCE_DEG * columns  # of that span

    span = direction * (last - first)
    if not 0 <= span <= 360 + _CORNER_ERROR_DEG:
        span %= 360
    if span == 0 and columns > 1:
        # An even number of alternating rows ends in the column where it began. Otherwise the rows circle the globe.
        span = stepped_span if alternates else 360
        if np.isnan(span) or abs(span - stepped_span) > rounding_deg + increment:
            raise _ContradictionError(f"its first and last columns are both at {first:g}")
    if span == 360 and abs(increment * columns - 360) <= TOLERANCE_DEG:
        span = stepped_span  # the corner is the far edge of the last column, not a repeat of the first
    if abs(span - stepped_span) > rounding_deg >= abs(360 - span - stepped_span):
        way = "eastward" if direction > 0 else "westward"
        raise _ContradictionError(
            f"its columns run from {first:g} to {last:g} in steps of {increment:g}, and iScansNegatively says {way}"
        )

    if max(first, first + direction * span) > 360:
        first -= 360
    return _steps(first, direction * span / max(columns - 1, 1), first + direction * span, columns)


def _steps(first: float, step: float, last: float, count: int) -> np.ndarray:
    """Summed one by one, as ecCodes does, so that both round alike."""
    points = np.cumsum([first, *[step] * (count - 1)])
    points[-1] = last
    return points
