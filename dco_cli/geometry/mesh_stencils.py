"""Which points of a mesh a place is interpolated from: its cell's corners, its two rings' neighbours, or a triangle."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.sphere import tangent_planes, unit_vectors

_PLACES_AT_ONCE = 65536
_MOST_STARTS = 50_000  # points of a structured mesh from which the search for a cell may start
_NEWTON_STEPS = 12
_SLACK_CELLS = 1e-3  # a place so little outside a cell is on its edge, but for rounding
_NEIGHBOUR_COUNTS = (4, 8, 20)  # among which a triangle is looked for, in turn
_TRIANGLES_AT_ONCE = 1_000_000
_LEAST_RING_POINTS = 4


class Located(NamedTuple):
    """Each is (place, neighbour). A place outside the mesh has no weights."""

    points: np.ndarray
    weights: np.ndarray

    @property
    def is_inside(self) -> np.ndarray:
        """(place,)"""
        return self.weights.sum(1) > 0


def in_cells(mesh_lat: np.ndarray, mesh_lon: np.ndarray, lat_deg: np.ndarray, lon_deg: np.ndarray) -> Located:
    """Bilinear in the rows and columns of a structured mesh, whose coordinates are (row, column)."""
    from scipy.spatial import KDTree  # slow to import

    height, width = mesh_lat.shape
    stride = max(1, math.isqrt(mesh_lat.size // _MOST_STARTS))
    starts = unit_vectors(mesh_lat[::stride, ::stride], mesh_lon[::stride, ::stride])
    tree, wraps = KDTree(starts.reshape(-1, 3), balanced_tree=False), columns_wrap(mesh_lat, mesh_lon)
    last_cell = np.array([height - 2, width - 1 if wraps else width - 2])

    parts = []
    for block in blocks(len(lat_deg), _PLACES_AT_ONCE):
        places, planes = unit_vectors(lat_deg[block], lon_deg[block]), tangent_planes(lat_deg[block], lon_deg[block])
        position = stride * np.stack(np.divmod(tree.query(places)[1], starts.shape[1]), 1).astype(float)
        points, weights = np.zeros((len(places), 4), int), np.zeros((len(places), 4))
        pending = np.arange(len(places))
        # Newton's method, in the plane that touches the globe at the place. It walks from cell to cell as it goes.
        for _ in range(_NEWTON_STEPS):
            cell = np.floor(position).astype(int).clip(0, last_cell)
            corners = (cell[:, :1] + [0, 0, 1, 1]) * width + (cell[:, 1:] + [0, 1, 0, 1]) % width
            xyz = unit_vectors(mesh_lat.ravel()[corners], mesh_lon.ravel()[corners])
            step = _newton_step(xyz @ planes[pending], position - cell)
            within = position + step - cell
            is_near_side = (xyz[:, 0] * places[pending]).sum(1) > 0
            is_found = is_near_side & (np.abs(step) < 1e-4).all(1) & (np.abs(within - 0.5) <= 0.5 + _SLACK_CELLS).all(1)
            points[pending[is_found]] = corners[is_found]
            weights[pending[is_found]] = _bilinear(within[is_found].clip(0, 1))

            moved = position + np.nan_to_num(step, posinf=0, neginf=0).clip(-2 * stride, 2 * stride)
            if wraps:
                moved[:, 1] %= width
            moved = moved.clip(-1, last_cell + 2)
            goes_on = ~is_found & (np.abs(moved - position) > 1e-6).any(1)
            pending, position = pending[goes_on], moved[goes_on]
        parts.append(Located(points, weights))
    return Located(*map(np.concatenate, zip(*parts, strict=True)))


def columns_wrap(lat_deg: np.ndarray, lon_deg: np.ndarray) -> bool:
    """Whether the last column neighbours the first."""
    first, second, last = unit_vectors(lat_deg[:, [0, 1, -1]], lon_deg[:, [0, 1, -1]]).swapaxes(0, 1)
    seam, usual = (float(np.median(np.linalg.norm(first - other, axis=1))) for other in (last, second))
    return lat_deg.shape[1] > 3 and 0.5 * usual < seam < 1.5 * usual


def _bilinear(within: np.ndarray) -> np.ndarray:
    """The weights of a cell's four corners, row by row, for (place, row and column)."""
    row, column = within.T
    return np.stack([(1 - row) * (1 - column), (1 - row) * column, row * (1 - column), row * column], 1)


def _newton_step(corners: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Towards the origin, in cells whose corners are (place, corner, east and north). A flat cell has none."""
    row, column = within[:, :1], within[:, 1:]
    first, right, above, opposite = corners.swapaxes(0, 1)
    twist = first - right - above + opposite
    by_row, by_column = above - first + column * twist, right - first + row * twist
    miss = first + row * (above - first) + column * by_column
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.stack([_cross(by_column, miss), _cross(miss, by_row)], 1) / _cross(by_row, by_column)[:, None]


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


class Rings(NamedTuple):
    """The circles of latitude of a reduced grid, from south to north. Each has its points evenly round the globe."""

    lat_deg: np.ndarray
    first_lon_deg: np.ndarray
    starts: np.ndarray  # the index of its first point
    counts: np.ndarray


def rings_of(lat_deg: np.ndarray, lon_deg: np.ndarray) -> Rings | None:
    """Those that the points lie on, one whole ring after another. Or None."""
    starts = np.flatnonzero(np.diff(lat_deg, prepend=np.inf))
    counts = np.diff(starts, append=len(lat_deg))
    if len(starts) < 2 or counts.min() < _LEAST_RING_POINTS or len(np.unique(lat_deg[starts])) < len(starts):
        return None
    gaps_deg = np.repeat(360 / counts, counts)
    expected = np.repeat(lon_deg[starts], counts) + gaps_deg * (np.arange(len(lon_deg)) - np.repeat(starts, counts))
    if (np.abs((lon_deg - expected + 180) % 360 - 180) > gaps_deg / 20).any():
        return None
    order = np.argsort(lat_deg[starts])
    return Rings(lat_deg[starts][order], lon_deg[starts][order], starts[order], counts[order])


def in_rings(rings: Rings, lat_deg: np.ndarray, lon_deg: np.ndarray) -> Located:
    """Linear along the two rings on either side, and then between them. A polar cap takes its ring's values."""
    position = np.interp(lat_deg, rings.lat_deg, np.arange(len(rings.lat_deg)))
    south = np.minimum(position.astype(int), len(rings.lat_deg) - 2)
    points, weights = [], []
    for ring, ring_weight in ((south, 1 - (position - south)), (south + 1, position - south)):
        along = (lon_deg - rings.first_lon_deg[ring]) % 360 / 360 * rings.counts[ring]
        west = along.astype(int)
        for neighbour, weight in ((west, 1 - (along - west)), (west + 1, along - west)):
            points.append(rings.starts[ring] + neighbour % rings.counts[ring])
            weights.append(ring_weight * weight)
    reach_deg = 1.01 * np.median(np.diff(rings.lat_deg))
    low, high = (math.copysign(90, end) if 90 - abs(end) <= reach_deg else end for end in rings.lat_deg[[0, -1]])
    is_inside = (low <= lat_deg) & (lat_deg <= high)
    return Located(np.stack(points, 1), np.stack(weights, 1) * is_inside[:, None])


def in_triangles(mesh_lat: np.ndarray, mesh_lon: np.ndarray, lat_deg: np.ndarray, lon_deg: np.ndarray) -> Located:
    """Linear in the tightest triangle of nearby points that surrounds the place."""
    from scipy.spatial import KDTree  # slow to import

    xyz, places = unit_vectors(mesh_lat, mesh_lon), unit_vectors(lat_deg, lon_deg)
    tree = KDTree(xyz, balanced_tree=False)
    located = Located(np.zeros((len(places), 3), int), np.zeros((len(places), 3)))
    pending = np.arange(len(places))
    for count in sorted({min(count, len(xyz)) for count in _NEIGHBOUR_COUNTS}):
        triangles = np.array(list(itertools.combinations(range(count), 3)))
        may_be_inside = np.zeros(len(places), bool)
        for block in blocks(len(pending), _TRIANGLES_AT_ONCE // len(triangles)):
            which = pending[block]
            distances, near = tree.query(places[which], count)
            flat = xyz[near] @ tangent_planes(lat_deg[which], lon_deg[which])
            first, second, third = (flat[:, triangles[:, corner]] for corner in range(3))
            areas = np.stack([_cross(second, third), _cross(third, first), _cross(first, second)], -1)
            with np.errstate(divide="ignore", invalid="ignore"):
                weights = areas / areas.sum(-1, keepdims=True)
                surrounds = (weights >= -_SLACK_CELLS).all(-1) & (distances[:, triangles[:, 2]] < 1)
                sizes = np.where(surrounds, (weights * distances[:, triangles] ** 2).sum(-1), np.inf)
            rows = np.flatnonzero(surrounds.any(1))
            best = sizes[rows].argmin(1)
            located.points[which[rows]] = np.take_along_axis(near[rows], triangles[best], 1)
            chosen = weights[rows, best].clip(min=0)
            located.weights[which[rows]] = chosen / chosen.sum(1, keepdims=True)
            # Seen from well outside the mesh, its nearest points are all about as far away.
            may_be_inside[which] = distances[:, -1] > 1.02 * distances[:, 0]
        pending = pending[~located.is_inside[pending] & (may_be_inside[pending] | (count == _NEIGHBOUR_COUNTS[0]))]
    return located
