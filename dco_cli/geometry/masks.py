"""Masks: the points at which a channel never has a value, such as the land in a sea temperature."""

import base64
import zlib
from functools import lru_cache

import numpy as np

from dco_cli.geometry.grid import Grid

Mask = str  # as it is stored: a bit for each point, row by row, which is 1 where it is masked; deflated; in base 64


def encoded(is_masked: np.ndarray) -> Mask:
    """From (row, column)."""
    return base64.b64encode(zlib.compress(np.packbits(is_masked).tobytes())).decode()


@lru_cache(64)
def decoded(mask: Mask, shape: tuple[int, int]) -> np.ndarray:
    """(row, column): whether each point is masked. A text that is no mask of this shape is a ValueError."""
    size = shape[0] * shape[1]
    length = -(-size // 8)
    try:
        packed = zlib.decompressobj().decompress(base64.b64decode(mask), length + 1)
    except zlib.error as error:
        raise ValueError(f"a mask cannot be read: {error}") from None
    is_masked = np.unpackbits(np.frombuffer(packed, np.uint8), count=size).astype(bool)
    if len(packed) != length or is_masked.all():
        raise ValueError("a mask must be of its grid's size, and leave some point")
    is_masked.flags.writeable = False
    return is_masked.reshape(shape)


@lru_cache(64)
def nearest_valid(mask: Mask, shape: tuple[int, int]) -> np.ndarray:
    """(point,): the index of each point itself or, if it is masked, of the nearest that is not."""
    from scipy import ndimage  # slow to import

    rows, columns = ndimage.distance_transform_edt(decoded(mask, shape), return_distances=False, return_indices=True)
    return (rows.astype(np.int64) * shape[1] + columns).ravel()


def filled(fields: np.ndarray, masks: list[Mask | None]) -> np.ndarray:
    """(..., channel, row, column), with each masked point given the value of the nearest valid one."""
    if not any(masks):
        return fields
    shape, points = fields.shape[-2:], fields.reshape(*fields.shape[:-2], -1).copy()
    for channel, mask in enumerate(masks):
        if mask:
            points[..., channel, :] = points[..., channel, :].take(nearest_valid(mask, shape), -1)
    return points.reshape(fields.shape)


def stacked(masks: list[Mask | None], shape: tuple[int, int]) -> np.ndarray:
    """(channel, row, column): whether each point is masked."""
    return np.array([decoded(mask, shape) if mask else np.zeros(shape, bool) for mask in masks]).reshape(-1, *shape)


def masked_at(mask: Mask, grid: Grid, lat_deg: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
    """Whether each of these places lies in a masked cell of the grid."""
    rows = np.interp(lat_deg, grid.lat, np.arange(grid.shape[0])).round().astype(int)
    meridians = np.append(grid.lon, grid.lon[0] + 360) if grid.wraps else grid.lon
    columns = np.interp(grid.east_of_start(lon_deg), meridians, np.arange(len(meridians))).round().astype(int)
    return decoded(mask, grid.shape)[rows, columns % grid.shape[1]]
