"""A box of latitude and longitude, as `--area` gives it."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from dco_cli.errors import DcoError
from dco_cli.geometry.grid import TOLERANCE_DEG, Grid

AreaText = str | Iterable[float]


class Area(NamedTuple):
    """In degrees. `west` lies in [-180, 180), and `east` up to a whole turn further on."""

    north: float
    west: float
    south: float
    east: float

    @classmethod
    def parse(cls, given: AreaText) -> Self:
        """Read north, west, south and east, as at the CDS. An east that is below the west lies past the date line."""
        items = re.split(r"[,/\s]+", given.replace("\u2212", "-").strip("[]() ")) if isinstance(given, str) else given
        try:
            north, west, south, east = map(float, items)
        except ValueError:
            north = west = south = east = np.nan
        if not (-90 <= south < north <= 90 and max(abs(west), abs(east)) <= 540 and west != east):
            raise DcoError(
                f"'{given}' is not an area. Give north, west, south and east in degrees, such as 60,-20,30,15."
            )
        width = (east - west) % 360 or 360
        west = (west + 180) % 360 - 180
        return cls(north, west, south, west + width)

    def cut(self, grid: Grid) -> Grid:
        """The grid's rows and columns that lie in the box."""
        lat, lon = grid.lat[self._has_lat(grid.lat)], grid.lon[self._has_lon(grid.lon)]
        if min(len(lat), len(lon)) < 2:
            raise DcoError(
                f"The area {self} holds fewer than 2 rows or columns of the grid ({grid}). Give a larger one, within "
                "the data, or a finer --scale."
            )
        return Grid.ordered(lat, lon)[0]

    def contains(self, lat_deg: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
        """Whether each of these points lies in the box, or on its edge."""
        return self._has_lat(lat_deg) & self._has_lon(lon_deg)

    def _has_lat(self, lat_deg: np.ndarray) -> np.ndarray:
        return (self.south - TOLERANCE_DEG <= lat_deg) & (lat_deg <= self.north + TOLERANCE_DEG)

    def _has_lon(self, lon_deg: np.ndarray) -> np.ndarray:
        return (lon_deg - self.west + TOLERANCE_DEG) % 360 <= self.east - self.west + 2 * TOLERANCE_DEG

    def regular(self, spacing_deg: float) -> Grid:
        """`Grid.regular` within the box."""
        if self.east - self.west == 360:
            return self.cut(Grid.regular(spacing_deg))
        return Grid.regular(spacing_deg, within=Grid.of([self.south, self.north], [self.west, self.east]))

    def __str__(self) -> str:
        return ",".join(f"{degrees:g}" for degrees in self)
