"""Bilinear regridding, the same for `prepare` and `forecast`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.poles import pole_weights, vector_correction
from dco_cli.geometry.stencil import LINEAR, Kernel, stencil

if TYPE_CHECKING:
    from scipy import sparse

_POINTS_AT_ONCE = 8192  # bounds the memory that their stencils take
_SNAP_CELLS = 1e-3  # a point so near a row or a column is on it, but for rounding

# Checks a source's values, (..., points), and returns them with NaN for those that are missing.
Screen = Callable[[np.ndarray], np.ndarray]


def regrid(
    values: np.ndarray,
    source: Grid,
    target: Grid,
    kernel: Kernel = LINEAR,
    screen: Screen = np.asarray,
    are_vectors: Sequence[bool] = (),
) -> np.ndarray:
    """Take (..., rows, columns) on `source`, which must cover `target`, to float32 on `target`.

    The source's points that count, (..., points), pass through `screen` before they are blended. `are_vectors` says
    which channels, along the axis before the rows, are components of a wind.
    """
    points = values.reshape(*values.shape[:-2], source.size)
    if source.matches(target):
        return screen(points).reshape(values.shape).astype(np.float32, copy=False)
    needed, matrix = _weights(source, target, kernel)
    screened = screen(points.take(needed, -1))
    mapped = screened.reshape(-1, len(needed)) @ matrix
    mapped = mapped.astype(np.float32, order="C").reshape(*values.shape[:-2], *target.shape)

    cap_rows = np.flatnonzero(sum(pole_weights(source, target.lat)))
    if len(cap_rows):
        caps = Grid.of(target.lat[cap_rows], target.lon)
        for channel in np.flatnonzero(are_vectors):
            correction = vector_correction(values[..., channel, [0, -1], :], source, *caps.points())
            mapped[..., channel, cap_rows, :] += correction.reshape(*values.shape[:-3], *caps.shape)
    return mapped


def interpolate(
    values: np.ndarray, grid: Grid, lat_deg: np.ndarray, lon_deg: np.ndarray, kernel: Kernel, is_vector: bool = False
) -> np.ndarray:
    """Interpolate fields to scattered points: (..., rows, columns) to (..., points).

    `is_vector` says that the values are a component of a wind. Unlike `regrid`, it keeps no matrix for the next call.
    """
    outer_rows = values[..., [0, -1], :]
    points = values.reshape(*values.shape[:-2], -1)
    by_slot = np.concatenate([points, outer_rows.mean(-1)], -1)  # the two poles come last
    parts = []
    for block in blocks(len(lat_deg), _POINTS_AT_ONCE):
        slots, weights = stencil(grid, lat_deg[block], lon_deg[block], kernel)
        part = (by_slot[..., slots] * weights).sum(-1, where=weights != 0)
        if is_vector:
            part += vector_correction(outer_rows, grid, lat_deg[block], lon_deg[block])
        parts.append(part)
    return np.concatenate(parts, -1)


@lru_cache(maxsize=8)
def _weights(source: Grid, target: Grid, kernel: Kernel) -> tuple[np.ndarray, "sparse.csr_array"]:
    """The source points that count, and the matrix from them to the target's points."""
    from scipy import sparse  # slow to import, and not needed for files on the wanted grid

    slots, weights = stencil(source, *target.points(), kernel, snap_cells=_SNAP_CELLS)
    starts = np.arange(0, slots.size + 1, slots.shape[1])
    from_slots = sparse.csr_array((weights.ravel(), slots.ravel(), starts), (target.size, source.size + 2))
    # A zero weight must not carry a NaN in from a point that is not needed.
    from_slots.eliminate_zeros()
    # The last two slots are the poles, each the mean of an outer row.
    width = source.shape[1]
    outer_rows = np.r_[:width, source.size - width : source.size]
    poles = sparse.csr_array((np.full(2 * width, 1 / width), outer_rows, [0, width, 2 * width]))
    matrix = from_slots @ sparse.vstack([sparse.eye_array(source.size), poles], format="csr")
    needed = np.unique(matrix.indices)
    return needed, matrix[:, needed].T.tocsr()
