"""Places as vectors."""

import numpy as np


def unit_vectors(lat_deg: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
    """(point, 3): x points to 0 E on the equator, and z to the north pole."""
    lat, lon = np.deg2rad(lat_deg, dtype=np.float64), np.deg2rad(lon_deg, dtype=np.float64)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def tangent_planes(lat_deg: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
    """(point, 3, 2): the unit vectors that point east and north."""
    lat, lon = np.deg2rad(lat_deg), np.deg2rad(lon_deg)
    east = np.stack([-np.sin(lon), np.cos(lon), np.zeros_like(lon)], -1)
    north = np.stack([-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)], -1)
    return np.stack([east, north], -1)
