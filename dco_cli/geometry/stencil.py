"""The grid points near any place, with weights that vary continuously over the sphere.

Regridding and the operator's coupling both rest on this. Slots number a grid's points row by row. Two
more, the south pole and then the north pole, each stand for the mean of the nearest row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.poles import pole_weights


class Kernel(NamedTuple):
    """A weight by distance in cells, which falls to zero at `width / 2` and sums to 1 over any grid."""

    width: int
    weight: Callable[[np.ndarray], np.ndarray]


LINEAR = Kernel(2, lambda d: 1 - d)
# The quadratic B-spline: close to a Gaussian of half a cell's deviation, tapered to a finite reach.
BELL = Kernel(3, lambda d: np.where(d < 0.5, 0.75 - d * d, (1.5 - d) ** 2 / 2))
# Keys's cubic, which passes through the grid's values with a continuous slope.
CUBIC = Kernel(4, lambda d: np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - d / 2) * d - 4) * d + 2))


def stencil(
    grid: Grid, lat_deg: np.ndarray, lon_deg: np.ndarray, kernel: Kernel, snap_cells: float = 0.0, subdivision: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Find the slots that each point is interpolated from, and their weights.

    Both are (points, kernel.width ** 2 + 1), and the last slot is the nearer pole. A point within `snap_cells` of a row
    or column counts as on it. With `subdivision`, each cell stands for that many rows and columns of a finer map, which
    the slots then number.
    """
    height, width = (subdivision * size for size in grid.shape)
    meridians = np.append(grid.lon, grid.lon[0] + 360) if grid.wraps else grid.lon
    rows, row_weights = _along_axis(lat_deg, grid.lat, kernel, snap_cells, subdivision)
    columns, column_weights = _along_axis(grid.east_of_start(lon_deg), meridians, kernel, snap_cells, subdivision)
    rows = rows.clip(0, height - 1)
    columns = columns % width if grid.wraps else columns.clip(0, width - 1)

    # Past the last ring of points the pole takes over, so that all meridians meet in one value.
    south, north = pole_weights(grid, lat_deg)
    row_weights *= (1 - south - north)[:, None]

    slots = (rows[:, :, None] * width + columns[:, None, :]).reshape(len(rows), -1)
    weights = (row_weights[:, :, None] * column_weights[:, None, :]).reshape(len(rows), -1)
    pole_slots = height * width + (north > 0)
    return np.column_stack([slots, pole_slots]), np.column_stack([weights, south + north])


def _along_axis(
    points_deg: np.ndarray, axis_deg: np.ndarray, kernel: Kernel, snap_cells: float, subdivision: int
) -> tuple[np.ndarray, np.ndarray]:
    """The indices near each point on one axis, and their weights, as (points, kernel.width). Some may lie off it."""
    centres = (np.arange(len(axis_deg)) + 0.5) * subdivision - 0.5
    position = np.interp(points_deg, axis_deg, centres)
    position = np.where(np.abs(position - position.round()) < snap_cells, position.round(), position)
    first = np.floor(position + 1 - kernel.width / 2).astype(np.int64)
    indices = first[:, None] + np.arange(kernel.width)
    return indices, kernel.weight(np.abs(position[:, None] - indices))
