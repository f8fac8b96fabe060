"""Regridding, the same for `prepare` and `forecast`: bilinear or, for precipitation, conservative."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.poles import pole_weights, vector_correction
from dco_cli.geometry.stencil import LINEAR, Kernel, stencil

if TYPE_CHECKING:
    from scipy import sparse

_POINTS_AT_ONCE = 8192  # bounds the memory that their stencils take
_SNAP_CELLS = 1e-3  # a point so near a row or a column is on it, but for rounding
_LEAST_POINTS_TO_AVERAGE = 4  # of a mesh, in a cell
_WEIGHTS_LOCK = threading.Lock()  # so that threads that start together work out the weights once

# Checks a source's values, (..., points), and returns them with NaN for those that are missing.
Screen = Callable[[np.ndarray], np.ndarray]
Method = Kernel | Literal["conservative"]


class SourceMask(NamedTuple):
    """The points of a source that never have a value. A target is made from its other neighbours alone."""

    is_masked: np.ndarray  # (point,)
    least_weight: float  # that those must have together, or the target is masked too


def regrid(
    values: np.ndarray,
    source: Grid | Mesh,
    target: Grid | Mesh,
    method: Method = LINEAR,
    screen: Screen = np.asarray,
    are_vectors: Sequence[bool] = (),
    masks: Sequence[SourceMask | None] = (),
) -> np.ndarray:
    """Take (..., rows, columns) on `source`, which must cover `target`, to float32 on `target`.

    The source's points that count, (..., points), pass through `screen` before they are blended. `are_vectors` and
    `masks` say which channels, along the axis before the rows, are components of a wind, and which are masked. A mesh
    gives NaN at the points that it does not cover.
    """
    points = values.reshape(*values.shape[:-2], source.size)
    if source == target or (isinstance(source, Grid) and isinstance(target, Grid) and source.matches(target)):
        return screen(points).reshape(values.shape).astype(np.float32, copy=False)
    if isinstance(target, Mesh) and method == "conservative":  # a point has no area
        method = LINEAR
    with _WEIGHTS_LOCK:
        needed, matrix = _weights(source, target, method)
    screened = screen(points.take(needed, -1))
    mapped = (screened.reshape(-1, len(needed)) @ matrix).reshape(*values.shape[:-2], target.size)
    for channel, mask in enumerate(masks):
        if mask:
            is_masked = mask.is_masked[needed]
            weight = (~is_masked).astype(float) @ matrix
            sums = np.where(is_masked, 0, screened[..., channel, :]).reshape(-1, len(needed)) @ matrix
            means = sums / np.where(weight >= mask.least_weight, weight, np.nan)
            mapped[..., channel, :] = means.reshape(*values.shape[:-3], target.size)
    mapped = mapped.astype(np.float32, order="C")
    if isinstance(source, Mesh):
        mapped[..., ~source.locate(target).is_inside] = np.nan
    elif any(are_vectors):
        lat_deg, lon_deg = target.points()
        caps = np.flatnonzero(sum(pole_weights(source, lat_deg)))
        for channel in np.flatnonzero(are_vectors).tolist() if len(caps) else ():
            correction = vector_correction(values[..., channel, [0, -1], :], source, lat_deg[caps], lon_deg[caps])
            if masks and masks[channel]:  # no vector can be fitted to a row with gaps
                correction = np.nan_to_num(correction)
            mapped[..., channel, caps] += correction
    return mapped.reshape(*values.shape[:-2], *target.shape)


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
def _weights(source: Grid | Mesh, target: Grid | Mesh, method: Method) -> tuple[np.ndarray, "sparse.csr_array"]:
    """The source points that count, and the matrix from them to the target's points."""
    if isinstance(source, Mesh):
        matrix = _from_mesh(source, target, is_conservative=method == "conservative")
    elif method == "conservative":
        assert isinstance(target, Grid)
        matrix = _conservative(source, target)
    else:
        matrix = _interpolating(source, target, method)
    needed = np.unique(matrix.indices)
    return needed, matrix[:, needed].T.tocsr()


def _matrix(points: np.ndarray, weights: np.ndarray, width: int) -> "sparse.csr_array":
    """From each row's points and their weights."""
    from scipy import sparse  # slow to import, and not needed for files on the wanted grid

    starts = np.arange(0, points.size + 1, points.shape[1])
    matrix = sparse.csr_array((weights.ravel(), points.ravel(), starts), (len(points), width), copy=True)
    # A zero weight must not carry a NaN in from a point that is not needed.
    matrix.eliminate_zeros()
    return matrix


def _interpolating(source: Grid, target: Grid | Mesh, kernel: Kernel) -> "sparse.csr_array":
    from scipy import sparse

    from_slots = _matrix(*stencil(source, *target.points(), kernel, snap_cells=_SNAP_CELLS), source.size + 2)
    # The last two slots are the poles, each the mean of an outer row.
    width = source.shape[1]
    outer_rows = np.r_[:width, source.size - width : source.size]
    poles = sparse.csr_array((np.full(2 * width, 1 / width), outer_rows, [0, width, 2 * width]))
    return from_slots @ sparse.vstack([sparse.eye_array(source.size), poles], format="csr")


def _conservative(source: Grid, target: Grid) -> "sparse.csr_array":
    """Each target cell is the mean of the source's cells, by the area that it shares with each."""
    from scipy import sparse

    rows = _overlaps(*(np.sin(np.deg2rad(_edges(grid.lat).clip(-90, 90))) for grid in (target, source)))
    columns = np.sum([_overlaps(_edges(target.lon), _edges(source.lon) + 360 * turns) for turns in range(-2, 3)], 0)
    along_each = [sparse.csr_array(shared / shared.sum(1, keepdims=True)) for shared in (rows, columns)]
    return sparse.kron(*along_each, format="csr")


def _edges(centres: np.ndarray) -> np.ndarray:
    beyond = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (beyond[1:] + beyond[:-1]) / 2


def _overlaps(target_edges: np.ndarray, source_edges: np.ndarray) -> np.ndarray:
    """(target cell, source cell): the length that they share. A sliver that comes of rounding is none."""
    shared = np.minimum.outer(target_edges[1:], source_edges[1:]) - np.maximum.outer(
        target_edges[:-1], source_edges[:-1]
    )
    narrower = np.minimum.outer(np.diff(target_edges), np.diff(source_edges))
    return np.where(shared > _SNAP_CELLS * narrower, shared, 0)


def _from_mesh(source: Mesh, target: Grid | Mesh, is_conservative: bool) -> "sparse.csr_array":
    """A mesh's cells are not known. So to conserve, a target cell that holds several of its points takes their mean."""
    from scipy import sparse

    matrix = _matrix(*source.locate(target), source.size)
    if not is_conservative or isinstance(target, Mesh):
        return matrix
    lat, lon = source.points()
    lon_edges = _edges(target.lon)
    rows = np.searchsorted(_edges(target.lat), lat) - 1
    columns = np.searchsorted(lon_edges, lon_edges[0] + (lon - lon_edges[0]) % 360, "right") - 1
    inside = np.flatnonzero((rows >= 0) & (rows < target.shape[0]) & (columns < target.shape[1]))
    cells = rows[inside] * target.shape[1] + columns[inside]
    counts = np.bincount(cells, minlength=target.size)
    is_averaged = counts >= _LEAST_POINTS_TO_AVERAGE
    means = sparse.csr_array((is_averaged[cells] / counts[cells], (cells, inside)), matrix.shape)
    blended = (means + sparse.diags_array(1.0 - is_averaged) @ matrix).tocsr()
    blended.eliminate_zeros()
    return blended
