"""Named places that lie on no grid."""

import numpy as np

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.sphere import unit_vectors

EARTH_RADIUS_KM = 6371.0
_SAME_PLACE_KM = 1.0  # lists round a station's position differently


class Stations(Mesh):
    """One row of points, to which fields are interpolated, and between which they never are."""

    def __init__(
        self, names: np.ndarray, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None = None
    ) -> None:
        """An elevation that is not known is NaN."""
        super().__init__(np.asarray(lat_deg, float)[None], np.asarray(lon_deg, float)[None], "stations")
        self.names = np.asarray(names, object)
        self.elevation_m = np.full(self.size, np.nan) if elevation_m is None else np.asarray(elevation_m, float)

    def take(self, which: np.ndarray) -> "Stations":
        """Some of them, by their indexes or by a mask."""
        lat_deg, lon_deg = self.points()
        return Stations(self.names[which], lat_deg[which], lon_deg[which], self.elevation_m[which])

    def find(self, others: "Stations") -> np.ndarray:
        """For each of the `others`, the index of the one here that stands in the same place, or -1."""
        found = same_place(unit_vectors(*self.points()), unit_vectors(*others.points()))
        # Several may share a place, as the levels of a mast do. Their names then tell them apart.
        by_name = {name: index for index, name in enumerate(self.names)}
        namesakes = np.array([by_name.get(name, -1) for name in others.names])
        apart = unit_vectors(*self.points())[namesakes] - unit_vectors(*others.points())
        is_namesake = (namesakes >= 0) & (EARTH_RADIUS_KM * np.linalg.norm(apart, axis=1) <= _SAME_PLACE_KM)
        return np.where(is_namesake, namesakes, found)

    def __str__(self) -> str:
        return f"{self.size:,} station{'s' * (self.size != 1)}"


Places = Grid | Stations


def same_place(known_xyz: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """For each of some unit vectors, the index of the nearest known one if that is the same place, or else -1."""
    from scipy.spatial import KDTree  # slow to import

    distances, nearest = KDTree(known_xyz).query(xyz)
    return np.where(EARTH_RADIUS_KM * distances <= _SAME_PLACE_KM, nearest, -1)


def reaches(source: Grid | Mesh, places: Places) -> np.ndarray:
    """(point,): whether a field on `source` has a value at each of the places."""
    if isinstance(source, Stations):
        return source.find(places) >= 0 if isinstance(places, Stations) else np.zeros(places.size, bool)
    if isinstance(source, Mesh):
        return source.locate(places).is_inside
    return source.contains(*places.points())
