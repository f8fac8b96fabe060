"""Where the values of a GRIB message lie.

Coordinates follow from the grid section's corners, counts and scanning flags. ecCodes' own `latitudes` cannot serve:
they drift with GRIB 1's rounded increment, and ignore some scanning orders.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import eccodes
import numpy as np

from dco_cli.data import regridding_advice as advice
from dco_cli.data.meshes import KIND, geographic
from dco_cli.geometry.grid import TOLERANCE_DEG
from dco_cli.sizes import MAX_FILE_POINTS, MAX_MESH_POINTS

Handle = int  # ecCodes' name for a message that it holds in memory
MAPPING = "crs"

_REGULAR_TYPES = ("regular_ll", "regular_gg")
# By ecCodes' `gridType`, the names of the grids whose points ecCodes places.
_UNSTRUCTURED_TYPES = {"reduced_gg": "reduced Gaussian", "reduced_ll": "reduced", "healpix": "HEALPix"}
_PROJECTED_TYPES = {
    "lambert": "Lambert conformal",
    "polar_stereographic": "polar stereographic",
    "mercator": "Mercator",
    "lambert_azimuthal_equal_area": "Lambert azimuthal",
}
# And of the others, with what their owner can do.
_OTHER_TYPES = {
    "unstructured_grid": ("an unstructured grid, whose coordinates are not in the file", advice.UNSTRUCTURED),
    "sh": ("a spectral grid, of spherical harmonics", advice.SPECTRAL),
}
_EAST_THEN_NORTH = 0b0100_0000  # the one scanning mode in which ecCodes places a projection's points rightly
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


@dataclass(frozen=True, eq=False)
class OtherGrid:
    """A grid whose points each have their own latitude and longitude."""

    sizes: dict[str, int]
    coords: dict[str, Any]  # with the grid's own axes and its CF mapping, `MAPPING`, if it has them
    arrange: Callable[[np.ndarray], np.ndarray]  # as `RegularGrid`'s


@dataclass(frozen=True)
class UnreadableGrid:
    """A grid that dco cannot use, in the words of the message that refuses it."""

    description: str  # follows "is on"
    advice: str


ReadableGrid = RegularGrid | OtherGrid
Geometry = ReadableGrid | UnreadableGrid


class _ContradictionError(Exception):
    """The grid section disagrees with itself, so that the values cannot be placed."""


def read_geometry(handle: Handle) -> Geometry:
    """The message's grid, or why it cannot be used."""
    grid_type = eccodes.codes_get(handle, "gridType")
    if grid_type in _UNSTRUCTURED_TYPES or grid_type in _PROJECTED_TYPES:
        return _placed_by_eccodes(handle, grid_type)
    if grid_type == "rotated_ll" and eccodes.codes_get(handle, "angleOfRotationInDegrees"):
        return UnreadableGrid("a rotated-pole grid that is turned about its pole too", advice.NO_KNOWN_COMMAND)
    if grid_type not in (*_REGULAR_TYPES, "rotated_ll"):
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
        grid = RegularGrid(latitudes(handle, rows), _longitudes(handle, columns, alternates), by_column, alternates)
        return _rotated(handle, grid) if grid_type == "rotated_ll" else grid
    except _ContradictionError as error:
        return UnreadableGrid(
            f"a grid that contradicts itself: {error}", "Fetch or write the file again, or correct it with `grib_set`."
        )


def _rotated(handle: Handle, axes: RegularGrid) -> OtherGrid:
    """`axes` count from the rotated pole."""
    pole_lon_deg = eccodes.codes_get(handle, "longitudeOfSouthernPoleInDegrees") % 360 - 180
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": -eccodes.codes_get(handle, "latitudeOfSouthernPoleInDegrees"),
        "grid_north_pole_longitude": pole_lon_deg,
    }
    coords = _places(("rlat", "rlon"), *geographic(mapping, axes.lat_deg, axes.lon_deg), "rotated-pole")
    coords |= {
        "rlat": ("rlat", axes.lat_deg, {"standard_name": "grid_latitude", "units": "degrees", "axis": "Y"}),
        "rlon": ("rlon", axes.lon_deg, {"standard_name": "grid_longitude", "units": "degrees", "axis": "X"}),
        MAPPING: ((), 0, mapping),
    }
    return OtherGrid({"rlat": len(axes.lat_deg), "rlon": len(axes.lon_deg)}, coords, axes.arrange)


def _placed_by_eccodes(handle: Handle, grid_type: str) -> Geometry:
    kind = (_UNSTRUCTURED_TYPES | _PROJECTED_TYPES)[grid_type]
    if (count := eccodes.codes_get_size(handle, "values")) > MAX_MESH_POINTS:
        return UnreadableGrid(f"a {kind} grid of {count:,} points", f"The limit is {MAX_MESH_POINTS:,}.")
    if grid_type in _PROJECTED_TYPES and eccodes.codes_get(handle, "scanningMode") != _EAST_THEN_NORTH:
        return UnreadableGrid(f"a {kind} grid that is not scanned east and then north", advice.NO_KNOWN_COMMAND)
    sizes = {"point": count}
    if grid_type in _PROJECTED_TYPES:
        sizes = {"y": eccodes.codes_get(handle, "Nj"), "x": eccodes.codes_get(handle, "Ni")}
    arrange = methodcaller("reshape", *sizes.values())
    try:
        lat_deg, lon_deg = (arrange(eccodes.codes_get_array(handle, key)) for key in ("latitudes", "longitudes"))
    except (eccodes.CodesInternalError, ValueError):
        return UnreadableGrid(f"a {kind} grid that contradicts itself", "Fetch or write the file again.")
    coords = _places(tuple(sizes), lat_deg, lon_deg, kind)
    if grid_type in _PROJECTED_TYPES:
        coords |= _projection(eccodes.codes_get(handle, "projString"), lat_deg, lon_deg)
    return OtherGrid(sizes, coords, arrange)


def _places(dims: tuple[str, ...], lat_deg: np.ndarray, lon_deg: np.ndarray, kind: str) -> dict[str, Any]:
    return {
        "latitude": (dims, lat_deg, {"units": "degrees_north", KIND: kind}),
        "longitude": (dims, lon_deg, {"units": "degrees_east"}),
    }


def _projection(proj_string: str, lat_deg: np.ndarray, lon_deg: np.ndarray) -> dict[str, Any]:
    """The coordinates x and y of a projected grid's points, and its CF mapping."""
    import pyproj  # slow to import

    projection = pyproj.Proj(proj_string)
    x, _ = projection(lon_deg[0], lat_deg[0])
    _, y = projection(lon_deg[:, 0], lat_deg[:, 0])
    mapping = {key: value for key, value in projection.crs.to_cf().items() if value != "unknown"}
    return {
        "x": ("x", x, {"standard_name": "projection_x_coordinate", "units": "m", "axis": "X"}),
        "y": ("y", y, {"standard_name": "projection_y_coordinate", "units": "m", "axis": "Y"}),
        MAPPING: ((), 0, mapping),
    }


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
