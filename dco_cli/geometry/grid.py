"""Latitude-longitude grids."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from dco_cli.errors import DcoError
from dco_cli.sizes import MAX_GRID_POINTS

if TYPE_CHECKING:
    from dco_cli.geometry.mesh import Mesh

SCALES_DEG = {"small": 5.625, "medium": 2.8125, "large": 1.40625}
TOLERANCE_DEG = 1e-3  # GRIB 1 rounds coordinates to this
_EDGE_GAPS = 1.5  # a gap between columns that is so many times the usual one is a region's edge
_HOLE_GAPS = 3.5  # and one that is so many times its neighbours is a hole, not uneven spacing


@dataclass(frozen=True)
class Grid:
    """Rows of ascending latitude and columns of ascending longitude, not always evenly spaced."""

    lat_deg: tuple[float, ...]
    lon_deg: tuple[float, ...]

    @classmethod
    def of(cls, lat_deg: ArrayLike, lon_deg: ArrayLike) -> Self:
        """Make a grid from arrays of degrees, which must already ascend."""
        return cls(tuple(np.asarray(lat_deg, float).tolist()), tuple(np.asarray(lon_deg, float).tolist()))

    @classmethod
    def regular(cls, spacing_deg: float, within: "Grid | None" = None) -> Self:
        """WeatherBench's grid: longitudes 0, d, ... and latitudes -90 + d/2, ..., cut to a domain."""
        south, north, west, east = -90.0, 90.0, 0.0, 360.0 - spacing_deg / 2
        if within is not None:
            south, north = within.lat_limits_deg
            if not within.wraps:
                west, east = within.lon_deg[0], within.lon_deg[-1]
        if (north - south) / spacing_deg * (east - west) / spacing_deg > MAX_GRID_POINTS:
            raise DcoError(
                f"A grid of {spacing_deg:g} degrees has more than the limit of {MAX_GRID_POINTS:,} points. "
                "Choose a wider spacing."
            )

        def between(low: float, high: float, origin: float) -> np.ndarray:
            first = math.ceil((low - origin) / spacing_deg - 1e-6)
            last = math.floor((high - origin) / spacing_deg + 1e-6)
            return np.round(origin + spacing_deg * np.arange(first, last + 1), 9)

        grid = cls.of(between(south, north, spacing_deg / 2 - 90), between(west, east, 0))
        if min(grid.shape) < 2:
            raise DcoError(
                f"A grid of {spacing_deg:g} degrees has fewer than 2 rows or columns in the domain "
                f"({within or 'the globe'}). Choose a finer one."
            )
        return grid

    @classmethod
    def ordered(cls, lat_deg: np.ndarray, lon_deg: np.ndarray) -> tuple[Self, np.ndarray, np.ndarray]:
        """The canonical grid of a file's coordinates, and the file's rows and columns that make it.

        A global grid starts at its first longitude from 0. A regional one runs east from its western
        edge, which lies in [-180, 180). A repeated column, such as 360 beside 0, is taken once.
        """
        lat, rows = np.unique(np.round(lat_deg.astype(float), 6), return_index=True)

        from_greenwich = (lon_deg.astype(float) + TOLERANCE_DEG) % 360 - TOLERANCE_DEG
        columns = np.argsort(from_greenwich, kind="stable")
        is_distinct = np.diff(from_greenwich[columns], prepend=-np.inf) > TOLERANCE_DEG / 10
        columns = columns[is_distinct]
        lon = from_greenwich[columns]

        gaps = np.diff(lon, append=lon[0] + 360)
        usual_gap = np.median(np.delete(gaps, gaps.argmax())) if len(lon) > 1 else 0
        if gaps.max() > _EDGE_GAPS * usual_gap:  # a region, which starts after its widest gap
            start = gaps.argmax() + 1
            columns, lon = np.roll(columns, -start), np.roll(lon, -start)
            west = (lon[0] + 180) % 360 - 180
            lon = west + (lon - lon[0]) % 360
        return cls.of(lat, np.round(lon, 6) + 0.0), rows, columns  # adding 0 makes -0.0 plain

    @cached_property
    def lat(self) -> np.ndarray:
        """The rows' latitudes in degrees, as an array."""
        return np.array(self.lat_deg)

    @cached_property
    def lon(self) -> np.ndarray:
        """The columns' longitudes in degrees, as an array."""
        return np.array(self.lon_deg)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.lat_deg), len(self.lon_deg)

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.lat_deg) * len(self.lon_deg)

    @property
    def spacing_deg(self) -> float:
        """The typical distance between rows."""
        return float(np.median(np.diff(self.lat)))

    @cached_property
    def wraps(self) -> bool:
        """Whether the last column neighbours the first."""
        seam = self.lon[0] + 360 - self.lon[-1]
        return len(self.lon) > 3 and bool(seam <= _EDGE_GAPS * np.median(np.diff(self.lon)))

    @cached_property
    def poles(self) -> tuple[bool, bool]:
        """Whether the outer rows close round the south and the north pole."""
        reach = 1.01 * self.spacing_deg  # one row, with room for rounding
        return self.wraps and self.lat_deg[0] + 90 <= reach, self.wraps and 90 - self.lat_deg[-1] <= reach

    @property
    def is_global(self) -> bool:
        """Whether it goes round the globe and reaches both poles."""
        return all(self.poles)

    @property
    def lat_limits_deg(self) -> tuple[float, float]:
        """How far south and north it covers: to an outer row, or to the pole that the row closes round."""
        south = -90.0 if self.poles[0] else self.lat_deg[0]
        north = 90.0 if self.poles[1] else self.lat_deg[-1]
        return south, north

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude of every point, row by row."""
        return np.repeat(self.lat, self.shape[1]), np.tile(self.lon, self.shape[0])

    def coarsened(self, patch: int) -> "Grid":
        """With a point in the middle of each square of so many rows and columns. The last squares may be cut short."""
        lat, lon = (
            [part.mean() for part in np.split(one, range(patch, len(one), patch))] for one in (self.lat, self.lon)
        )
        return Grid.of(lat, lon)

    def row_weights(self) -> np.ndarray:
        """Each row's cell area, scaled to mean 1: L(y) of equation 4, yet not zero on a pole row."""
        beyond = np.pad(self.lat, 1, "reflect", reflect_type="odd")
        edges = np.clip((beyond[1:] + beyond[:-1]) / 2, -90, 90)
        area = np.diff(np.sin(np.deg2rad(edges)))
        return area / area.mean()

    def mean(self, fields: np.ndarray) -> np.ndarray:
        """The area-weighted mean of each field: (..., rows, columns) to float64 (...)."""
        return fields.mean(-1, np.float64) @ self.row_weights() / self.shape[0]

    def mean_square(self, fields: np.ndarray) -> np.ndarray:
        """The area-weighted mean square of each field: (..., rows, columns) to float64 (...)."""
        return self.mean(np.square(fields, dtype=np.float64))

    def east_of_start(self, lon_deg: np.ndarray) -> np.ndarray:
        """Shift longitudes by whole turns, into the 360 degrees that start at the first column."""
        return self.lon[0] - TOLERANCE_DEG + (lon_deg - self.lon[0] + TOLERANCE_DEG) % 360

    def contains(self, lat_deg: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
        """Which of these points lie within the grid, and so need no extrapolation."""
        south, north = self.lat_limits_deg
        inside = (lat_deg >= south - TOLERANCE_DEG) & (lat_deg <= north + TOLERANCE_DEG)
        return inside & (self.wraps | (self.east_of_start(lon_deg) <= self.lon[-1] + TOLERANCE_DEG))

    def covers(self, other: "Grid") -> bool:
        """Whether it contains every point of `other`."""
        return bool(self.contains(other.lat[[0, -1], None], other.lon).all())

    def hole_under(self, other: "Grid") -> str:
        """Describe a band of rows or columns that this grid leaves out where `other` has several. Empty if none."""
        for name, ours, theirs in (("lat", self.lat, other.lat), ("lon", self.lon, self.east_of_start(other.lon))):
            gaps = np.diff(ours)
            beside = np.pad(gaps, 1, "reflect" if len(gaps) > 1 else "edge")
            wider_neighbour = np.maximum(beside[:-2], beside[2:])
            for hole in np.flatnonzero(gaps > _HOLE_GAPS * wider_neighbour):
                start, end = ours[hole], ours[hole + 1]
                is_inside = (start + TOLERANCE_DEG < theirs) & (theirs < end - TOLERANCE_DEG)
                if is_inside.sum() > 1:
                    return f"{name} {start:g} to {end:g}"
        return ""

    def is_finer_than(self, other: "Grid | Mesh") -> bool:
        """Whether its rows are closer by enough to show more detail: by over a quarter."""
        return self.spacing_deg < 0.75 * other.spacing_deg

    def matches(self, other: "Grid") -> bool:
        """Whether the two are equal but for the rounding of stored coordinates."""
        if self.shape != other.shape:
            return False
        differences = np.concatenate([self.lat - other.lat, self.lon - other.lon])
        return bool(np.abs(differences).max() <= TOLERANCE_DEG)

    def __str__(self) -> str:
        extent = "global"
        if not self.is_global:
            extent = f"lat {self.lat[0]:g} to {self.lat[-1]:g}, lon {self.lon[0]:g} to {self.lon[-1]:g}"
        return f"{self.shape[0]}x{self.shape[1]} at {self.spacing_deg:g} degrees, {extent}"


def is_other_angle(units: str) -> bool:
    """Whether units such as `°W`, `degrees_south`, `positive west` or `rad` are not degrees north or east."""
    whole = r"\W*(rad\w*|(deg|degrees|degree[ _])?[\W_]*(s|w|south|west))\W*"
    return bool(re.search(rf"^{whole}$|positive (south|west)|(south|west) positive", units.lower()))


def parse_spacing(text: str | float) -> float:
    """Read a grid's spacing in degrees, from `1.40625deg`, `1.40625°`, `1.40625` or a scale's name."""
    word = str(text).strip().lower()
    if word in SCALES_DEG:
        return SCALES_DEG[word]
    match = re.fullmatch(r"(\d+[.,]?\d*|\.\d+)\s*(deg|degrees?|°)?", word)
    spacing = float(match[1].replace(",", ".")) if match else 0.0
    if not 0 < spacing <= 90:
        raise DcoError(
            f"'{text}' is not a grid. Give a spacing above 0 and up to 90 degrees, such as 1.40625deg, "
            f"or one of {', '.join(SCALES_DEG)}."
        )
    return spacing
