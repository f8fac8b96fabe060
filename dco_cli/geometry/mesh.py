"""Grids that are not rows of latitude and columns of longitude: rotated, projected, curvilinear, reduced, unstructured.

A mesh is known by the coordinates of its points alone. Fields on one are read, and regridded to a `Grid`.
"""

import hashlib
import math
from functools import cached_property, lru_cache

import numpy as np

from dco_cli.errors import DcoError
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh_stencils import Located, columns_wrap, in_cells, in_rings, in_triangles, rings_of
from dco_cli.geometry.sphere import unit_vectors

_SAMPLED_POINTS = 2000
_PROBE_ROWS = 120  # of the coarse grid on which its domain is traced
_MOST_PROBES = 1_000_000
_GLOBE = Grid.regular(6)


class Mesh:
    """Points in rows and columns of their own or, in a single row, in no order. Two are equal if their points are."""

    def __init__(self, lat_deg: np.ndarray, lon_deg: np.ndarray, kind: str) -> None:
        """The coordinates are (row, column). `kind` names the grid for the user, as "rotated-pole" does."""
        self.lat, self.lon, self.kind = np.ascontiguousarray(lat_deg), np.ascontiguousarray(lon_deg), kind
        self.shape, self.size = self.lat.shape, self.lat.size
        digest = hashlib.sha1(self.lat.data, usedforsecurity=False)
        digest.update(self.lon.data)
        self._identity = self.shape, digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def is_structured(self) -> bool:
        """Whether it has rows and columns, and so cells."""
        return self.shape[0] > 1

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude of every point, row by row."""
        return self.lat.ravel(), self.lon.ravel()

    def locate(self, grid: "Grid | Mesh") -> Located:
        """Which of its points each of the grid's is interpolated from. That is worked out once."""
        return _located(self, grid)

    def covers(self, grid: Grid) -> bool:
        """Whether it surrounds every point of `grid`."""
        return bool(self.locate(grid).is_inside.all())

    def hole_under(self, grid: Grid) -> str:
        """As a `Grid`'s. Whatever a mesh leaves out, it does not cover."""
        return ""

    def matches(self, other: "Grid | Mesh") -> bool:
        """Whether `other` has the same points."""
        return self == other

    @cached_property
    def is_global(self) -> bool:
        """Whether it covers the globe."""
        return bool(self.lat.min() < -60 and self.lat.max() > 60) and self.covers(_GLOBE)

    @cached_property
    def spacing_deg(self) -> float:
        """The typical distance between neighbours, in degrees of latitude."""
        if self.is_structured:
            stride = max(1, math.isqrt(self.size // _SAMPLED_POINTS))
            south, north = (unit_vectors(self.lat[rows, ::stride], self.lon[rows, ::stride]) for rows in _pairs(stride))
            return math.degrees(np.median(np.linalg.norm(north - south, axis=-1)))
        if rings := rings_of(*self.points()):
            return float(np.median(np.diff(rings.lat_deg)))
        from scipy.spatial import KDTree  # slow to import

        xyz = unit_vectors(*self.points())
        distances, _ = KDTree(xyz, balanced_tree=False).query(xyz[:: max(1, self.size // _SAMPLED_POINTS)], [3])
        return math.degrees(np.median(distances))

    def bounding_grid(self, most_points: int = _MOST_PROBES) -> Grid:
        """A regular grid round it, at about its own spacing if that takes no more than so many points."""
        lon = np.unique(np.round(self.lon.ravel()[:: max(1, self.size // _MOST_PROBES)] % 360, 2))
        gaps = np.diff(lon, append=lon[0] + 360)
        west, width = lon[(gaps.argmax() + 1) % len(lon)], 360 - gaps.max()
        south, north = float(self.lat.min()), float(self.lat.max())
        spacing = max(self.round_spacing_deg, math.sqrt((north - south) * width / most_points))
        if self.is_global or gaps.max() < 2 * spacing:
            globe = Grid.regular(180 / math.ceil(180 / spacing))
            return Grid.of(globe.lat[(south - spacing < globe.lat) & (globe.lat < north + spacing)], globe.lon)
        west = (west + 180) % 360 - 180
        return Grid.regular(spacing, within=Grid.of([south, north], [west, west + width]))

    def inner_grid(self, spacing_deg: float | None = None) -> Grid:
        """The regular grid that fills the largest box within it. By default it has about the same spacing."""
        if self.is_global:
            return Grid.regular(spacing_deg or 180 / round(180 / self.spacing_deg))
        probes = self.bounding_grid(_PROBE_ROWS**2)
        is_inside = self.locate(probes).is_inside.reshape(probes.shape)
        rows, columns = _largest_box(is_inside, probes.row_weights())
        lat, lon = probes.lat[rows], probes.lon[columns]
        while min(len(lat), len(lon)) >= 2:
            grid = Grid.regular(spacing_deg or self.round_spacing_deg, within=Grid.of(lat, lon))
            if self.covers(grid):
                return grid
            lat, lon = lat[1:-1], lon[1:-1]  # its edge bends inwards between two probes
        raise DcoError(f"No box of 2 rows and columns fits within the grid ({self}). Give a file for a larger area.")

    @property
    def round_spacing_deg(self) -> float:
        """Its spacing to two digits, for a regular grid that stands in for it."""
        return max(float(f"{self.spacing_deg:.2g}"), 1e-4)

    def x_axis_angle(self) -> np.ndarray:
        """(row, column): radians anticlockwise from the east to the direction in which the columns count up."""
        xyz = unit_vectors(self.lat, self.lon)
        if columns_wrap(self.lat, self.lon):
            along = np.roll(xyz, -1, 1) - np.roll(xyz, 1, 1)
        else:
            along = np.gradient(xyz, axis=1, edge_order=min(2, self.shape[1] - 1))
        lat, lon = np.deg2rad(self.lat), np.deg2rad(self.lon)
        outward = along[..., 0] * np.cos(lon) + along[..., 1] * np.sin(lon)
        eastward = along[..., 1] * np.cos(lon) - along[..., 0] * np.sin(lon)
        return np.arctan2(along[..., 2] * np.cos(lat) - outward * np.sin(lat), eastward)

    def __str__(self) -> str:
        points = f"{self.shape[0]}x{self.shape[1]}" if self.is_structured else f"{self.size:,} points"
        extent = "global" if self.is_global else f"lat {self.lat.min():.4g} to {self.lat.max():.4g}"
        return f"{points}, {self.kind}, at about {self.spacing_deg:.2g} degrees, {extent}"


def _pairs(stride: int) -> tuple[slice, slice]:
    """Every so many rows, and the row after each."""
    return slice(0, -1, stride), slice(1, None, stride)


@lru_cache(maxsize=8)
def _located(mesh: Mesh, grid: Grid | Mesh) -> Located:
    if mesh.is_structured:
        return in_cells(mesh.lat, mesh.lon, *grid.points())
    if rings := rings_of(*mesh.points()):
        return in_rings(rings, *grid.points())
    return in_triangles(*mesh.points(), *grid.points())


def _largest_box(is_inside: np.ndarray, row_areas: np.ndarray) -> tuple[slice, slice]:
    """The rows and the columns of the box of greatest area that is all inside."""
    best_area, best = 0.0, (slice(0), slice(0))
    columns = np.arange(is_inside.shape[1])
    for first in range(len(is_inside)):
        all_inside = np.logical_and.accumulate(is_inside[first:])
        widths = columns - np.maximum.accumulate(np.where(all_inside, -1, columns), 1)  # of the run that ends here
        areas = (widths - 1) * (np.cumsum(row_areas[first:]) - row_areas[first])[:, None]
        row, column = map(int, np.unravel_index(areas.argmax(), areas.shape))
        if areas[row, column] > best_area:
            best_area = areas[row, column]
            best = slice(first, first + row + 1), slice(column + 1 - widths[row, column], column + 1)
    return best
