"""How a stored series is laid out: as Zarr, on CF coordinates."""

from typing import TYPE_CHECKING

from dco_cli.geometry.grid import Grid

if TYPE_CHECKING:
    import xarray as xr

STORE = "fields.zarr"
DIMS = ("time", "latitude", "longitude")


def grid_coords(grid: Grid) -> dict[str, "xr.Variable"]:
    import xarray as xr  # slow to import, and `dco features` does without it

    axes = (("latitude", grid.lat, "degrees_north", "Y"), ("longitude", grid.lon, "degrees_east", "X"))
    return {
        name: xr.Variable(
            name, values, {"standard_name": name, "long_name": name, "units": units, "axis": axis}, {"_FillValue": None}
        )
        for name, values, units, axis in axes
    }
