"""How a stored series is laid out: as Zarr, on CF coordinates."""

import numpy as np
import xarray as xr

from dco_cli.geometry.grid import Grid

STORE = "fields.zarr"  # its name in a data set's folder
DIMS = ("time", "latitude", "longitude")
FORECAST_MARK = "training_data_fingerprint"  # an attribute of every forecast file
# The same in GRIB: the centre, which is none, and the generating process.
FORECAST_GRIB_MARK = {"centre": 255, "generatingProcessIdentifier": 220}
# The attributes that say which dates its run has seen, each as START/END with the end left out.
SEEN_PERIODS = ("training_period", "validation_period")
INIT_PERIODS = "pretraining_periods"  # the same, with commas between, of the runs that it started from
ENSEMBLE_DIMS = ("number", "quantile")  # a forecast may have one of these


def grid_coords(grid: Grid) -> dict[str, xr.Variable]:
    """The grid's `latitude` and `longitude` coordinates, with their CF attributes."""
    return {
        "latitude": _coordinate("latitude", grid.lat, "degrees_north", "Y"),
        "longitude": _coordinate("longitude", grid.lon, "degrees_east", "X"),
    }


def _coordinate(name: str, degrees: np.ndarray, units: str, axis: str) -> xr.Variable:
    attrs = {"standard_name": name, "long_name": name, "units": units, "axis": axis}
    return xr.Variable(name, degrees, attrs, encoding={"_FillValue": None})  # CF forbids one on a coordinate
