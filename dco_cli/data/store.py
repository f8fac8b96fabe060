"""How a stored series is laid out: in blocks of time, on CF coordinates."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dco_cli.data.grid import Grid

if TYPE_CHECKING:
    import xarray as xr

STORE = "fields.zarr"
BLOCK_BYTES = 48e6
DIMS = ("time", "latitude", "longitude")


def block_length(channels: int, grid: Grid) -> int:
    """How many times to hold in memory at once."""
    return int(np.clip(BLOCK_BYTES // (4 * max(channels, 1) * grid.size), 1, 512))


def blocks(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def grid_coords(grid: Grid) -> dict[str, "xr.Variable"]:
    import xarray as xr  # slow to import, and `dco features` does without it

    axes = (("latitude", grid.lat, "degrees_north", "Y"), ("longitude", grid.lon, "degrees_east", "X"))
    return {
        name: xr.Variable(
            name, values, {"standard_name": name, "long_name": name, "units": units, "axis": axis}, {"_FillValue": None}
        )
        for name, values, units, axis in axes
    }
