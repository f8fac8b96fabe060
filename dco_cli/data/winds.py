"""Winds along a mesh's own axes, which are turned to east and north as they are read."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import xarray as xr

from dco_cli.geometry.mesh import Mesh

ALONG_GRID = "GRIB_uvRelativeToGrid"  # 1 or 0, under the name that cfgrib gives it
_TURNED_NAMES = {
    "x_wind": "eastward_wind",
    "y_wind": "northward_wind",
    "grid_eastward_wind": "eastward_wind",
    "grid_northward_wind": "northward_wind",
    "sea_water_x_velocity": "eastward_sea_water_velocity",
    "sea_water_y_velocity": "northward_sea_water_velocity",
}
_NEGLIGIBLE_ANGLE = 0.002  # radians


class Turning(NamedTuple):
    """How one component of a wind is turned."""

    partner: xr.Variable  # the other component, laid out alike
    is_eastward: bool
    x_descends: bool

    def __call__(self, own: np.ndarray, partner: np.ndarray, mesh: Mesh) -> np.ndarray:
        """Both are (..., row, column) on `mesh`."""
        cos, sin = _axis_direction(mesh)
        turned = cos * own - sin * partner if self.is_eastward else cos * own + sin * partner
        return -turned if self.x_descends else turned


@lru_cache(2)
def _axis_direction(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    angle = mesh.x_axis_angle().astype(np.float32)
    return np.cos(angle), np.sin(angle)


def with_turned_name(array: xr.DataArray) -> xr.DataArray:
    """A component whose standard name says that it is along the grid, under that which it has once it is turned."""
    turned = _TURNED_NAMES.get(str(array.attrs.get("standard_name")))
    return array.assign_attrs({"standard_name": turned, ALONG_GRID: 1}) if turned else array


def is_along_grid(variable: xr.Variable, file: xr.Dataset, mesh: Mesh, x_descends: bool) -> bool | None:
    """Whether a wind's component must be turned. None if that matters, and the file does not say."""
    if ALONG_GRID in variable.attrs:
        return bool(variable.attrs[ALONG_GRID])
    meaning = f"{variable.attrs.get('standard_name')} {variable.attrs.get('long_name')}".lower()
    if "eastward" in meaning or "northward" in meaning:
        return False
    if "MAP_PROJ" in file.attrs:  # WRF's own
        return True
    if not mesh.is_structured:
        return False
    cos, sin = _axis_direction(mesh)
    return False if np.abs(sin).max() < _NEGLIGIBLE_ANGLE and (cos.min() > 0) != x_descends else None
