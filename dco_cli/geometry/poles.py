"""The polar caps: what lies between a grid's last ring of points and the pole.

A scalar has one value at the pole, the mean of the nearest row. A wind is one vector there, whose eastward and
northward components go round with the longitude as a cosine and a sine. Their mean over the row is always zero.
"""

import numpy as np

from dco_cli.geometry.grid import TOLERANCE_DEG, Grid


def ring_rows(grid: Grid) -> tuple[int, int]:
    """The southernmost and the northernmost row that does not lie on a pole."""
    rows = np.flatnonzero(np.abs(grid.lat) < 90 - TOLERANCE_DEG)
    return (int(rows[0]), int(rows[-1])) if len(rows) else (0, -1)


def pole_weights(grid: Grid, lat_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the south and of the north pole, which rise from 0 on the last ring to 1 at the pole."""
    south_ring, north_ring = grid.lat[list(ring_rows(grid))]
    south = grid.poles[0] * np.interp(lat_deg, [-90, south_ring], [1, 0])
    north = grid.poles[1] * np.interp(lat_deg, [north_ring, 90], [0, 1])
    return south, north


def first_harmonic(lon_deg: np.ndarray) -> np.ndarray:
    """The cosine and the sine of each longitude, as (points, 2)."""
    lon = np.deg2rad(lon_deg)
    return np.stack([np.cos(lon), np.sin(lon)], -1)


def first_harmonic_fit(grid: Grid) -> np.ndarray:
    """The (columns, 2) matrix that takes a row of the grid to its least-squares coefficients of `first_harmonic`."""
    with_mean = np.column_stack([first_harmonic(grid.lon), np.ones(grid.shape[1])])
    return np.linalg.pinv(with_mean)[:2].T


def vector_correction(outer_rows: np.ndarray, grid: Grid, lat_deg: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
    """What to add to a wind component that was interpolated to these points as a scalar.

    `outer_rows` is (..., 2, columns): the grid's first row and its last. The result is (..., points).
    """
    south, north = pole_weights(grid, lat_deg)
    pole = (north > 0).astype(int)
    coefficients = outer_rows @ first_harmonic_fit(grid)
    as_vector = (coefficients[..., pole, :] * first_harmonic(lon_deg)).sum(-1)
    as_scalar = outer_rows.mean(-1)[..., pole]
    return np.where(south + north > 0, (south + north) * (as_vector - as_scalar), 0)
