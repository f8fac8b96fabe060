"""Where the sun stands."""

import numpy as np

from dco_cli.data.grid import Grid

SUN_MAPS = 7
_DAY_S = 86400
_YEAR_DAYS = 365.2422


def hour_angle(seconds: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
    """Radians since local mean noon, (times, longitudes), from seconds since 1970 in UTC."""
    return 2 * np.pi * (seconds[:, None] % _DAY_S / _DAY_S - 0.5) + np.deg2rad(lon_deg)


def year_angle(seconds: np.ndarray) -> np.ndarray:
    """Radians since the new year."""
    return 2 * np.pi * (seconds / _DAY_S % _YEAR_DAYS) / _YEAR_DAYS


def sun_height(seconds: np.ndarray, grid: Grid) -> np.ndarray:
    """The cosine of the solar zenith angle, zero at night: (times, rows, columns)."""
    solstice = 2 * np.pi * 10 / _YEAR_DAYS
    declination = (-np.deg2rad(23.44) * np.cos(year_angle(seconds) + solstice))[:, None, None]
    lat, hour = np.deg2rad(grid.lat)[:, None], hour_angle(seconds, grid.lon)[:, None]
    return (np.sin(lat) * np.sin(declination) + np.cos(lat) * np.cos(declination) * np.cos(hour)).clip(0)


def sun_maps(seconds: np.ndarray, grid: Grid, step_s: float, lead_s: float) -> np.ndarray:
    """Local solar time with its half-daily tide, and the sun's height at a window's three times."""
    hour, cos_lat = hour_angle(seconds, grid.lon)[:, None], np.cos(np.deg2rad(grid.lat))[:, None]
    clock = [1.5 * cos_lat * wave(n * hour) for n in (1, 2) for wave in (np.sin, np.cos)]
    heights = [2 * sun_height(seconds + shift, grid) for shift in (-step_s, 0, lead_s)]
    return np.stack(clock + heights, 1, dtype=np.float32)
