"""NetCDF and Zarr files whose values are at stations, in any of CF's layouts for time series."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.data import axes
from dco_cli.data.dates import decode_dates, holds_dates
from dco_cli.data.naming import units_of
from dco_cli.data.stations.point_tables import HEADERS, plain_header
from dco_cli.errors import DcoError
from dco_cli.geometry.stations import Stations
from dco_cli.sizes import MAX_STATION_VALUES
from dco_cli.variables import conversion, identify

_STATION_DIMS = ("station", "stations", "site", "sites", "stationid")
_FEATURE_TYPES = ("timeseries", "point")
_ELEVATIONS = ("surface_altitude", "height_above_mean_sea_level", "altitude")


class StationLayout(NamedTuple):
    """The variables that say which station a value is of. They lie along one dimension, or none for a lone station."""

    lat: xr.DataArray
    lon: xr.DataArray
    name: xr.DataArray | None
    elevation: xr.DataArray | None

    @property
    def variable_names(self) -> list[Hashable]:
        """Their names in the file."""
        return [one.name for one in self if one is not None]

    def stations(self, label: str) -> Stations:
        """Those with no name are numbered from 1."""
        lat_deg, lon_deg = (np.atleast_1d(one.values).astype(float) for one in (self.lat, self.lon))
        if not ((np.abs(lat_deg) <= 90) & (np.abs(lon_deg) <= 720)).all():
            raise DcoError(f"{label} has latitudes or longitudes that are missing or not in degrees.")
        names = np.arange(1, len(lat_deg) + 1).astype(str) if self.name is None else _texts(self.name.values)
        elevation_m = None
        if self.elevation is not None:
            if not (found := conversion(units_of(self.elevation.variable) or "m", "m")):
                raise DcoError(f"{label} has an '{self.elevation.name}' that is no length. Give it in metres.")
            elevation_m = np.atleast_1d(self.elevation.values) * found[0]
        return Stations(names, lat_deg, lon_deg, elevation_m)


def station_layout(dataset: xr.Dataset) -> StationLayout | None:
    """None for a grid, and for a model's unstructured mesh, whose points have no names."""
    lat, lon = (axes.horizontal_coordinate(dataset, axis) for axis in ("latitude", "longitude"))
    if lat is None or lon is None or lat.dims != lon.dims or lat.ndim > 1:
        return None
    beside = [dataset[name] for name, variable in dataset.variables.items() if variable.dims == lat.dims]
    named = [one for one in beside if one.attrs.get("cf_role") == "timeseries_id"]
    named += [one for header in HEADERS["name"] for one in beside if plain_header(one.name) == header]
    is_declared = str(dataset.attrs.get("featureType")).lower() in _FEATURE_TYPES
    has_names = any(one.dtype.kind in "SUOT" for one in named)
    if not (is_declared or has_names or not lat.dims or plain_header(lat.dims[0]) in _STATION_DIMS):
        return None
    heights = [one for one in beside if one.attrs.get("standard_name") in _ELEVATIONS]
    heights += [one for one in beside if plain_header(one.name) in HEADERS["elevation"] and one.name != "height"]
    return StationLayout(lat, lon, next(iter(named), None), next(iter(heights), None))


def _texts(values: np.ndarray) -> np.ndarray:
    items = np.atleast_1d(values).tolist()
    return np.array([(one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip() for one in items])


def report_table(dataset: xr.Dataset, layout: StationLayout, label: str) -> pd.DataFrame:
    """One row for each report, as in a CSV file: each column's header has its units in brackets."""
    stations, time = layout.stations(label), _time_variable(dataset, label)
    station = _station_of_reports(dataset, layout)
    sizes = dict(station.sizes) | dict(time.sizes)
    if np.prod(list(sizes.values()), dtype=float) > MAX_STATION_VALUES:
        raise DcoError(f"{label} has more than the limit of {MAX_STATION_VALUES:,} reports. Give a shorter period.")

    is_dated = ~pd.isnull(time.values)  # a ragged series may be padded
    dates = np.full(time.shape, np.datetime64("NaT"), "datetime64[s]")
    dates[is_dated] = decode_dates(xr.Variable("report", time.values[is_dated], time.attrs), label).values

    def column(variable: xr.Variable) -> np.ndarray:
        return variable.set_dims(sizes).values.ravel()

    which, (lat_deg, lon_deg) = column(station), stations.points()
    columns = {"lat": lat_deg[which], "lon": lon_deg[which], "elevation": stations.elevation_m[which]}
    columns |= {} if layout.name is None else {"name": stations.names[which]}
    columns["time"] = column(xr.Variable(time.dims, dates))
    for name, array in dataset.data_vars.items():
        is_reported = set(time.dims) <= set(array.dims) <= set(sizes) and array.dtype.kind in "fiu"
        if is_reported and name not in layout.variable_names and not holds_dates(array.variable):
            quantity = identify(str(name), array.attrs)[0] if not identify(str(name))[0] else None
            columns[f"{quantity.name if quantity else name} [{units_of(array.variable)}]"] = column(array.variable)
    table = pd.DataFrame(columns, copy=False)
    return table[table["time"].notna()]


def _time_variable(dataset: xr.Dataset, label: str) -> xr.Variable:
    if "prediction_timedelta" in dataset.variables:
        raise DcoError(f"{label} is a forecast, and no truth. To score it, give it before --truth.")
    dated = {str(name).lower(): one for name, one in dataset.variables.items() if holds_dates(one)}
    if not dated:
        raise DcoError(f"{label} has no times. Give it a variable `time`, with units such as 'hours since 2000-01-01'.")
    return dated.get("valid_time", dated.get("time", next(iter(dated.values()))))


def _station_of_reports(dataset: xr.Dataset, layout: StationLayout) -> xr.Variable:
    """Each value's index among the stations. A ragged file says so by a count for each station, or by an index."""
    for variable in dataset.variables.values():
        if "sample_dimension" in variable.attrs:
            counts = variable.values.astype(int)
            return xr.Variable(variable.attrs["sample_dimension"], np.repeat(np.arange(len(counts)), counts))
        if "instance_dimension" in variable.attrs:
            return xr.Variable(variable.dims, variable.values.astype(int))
    return xr.Variable(layout.lat.dims, np.arange(layout.lat.size).reshape(layout.lat.shape))
