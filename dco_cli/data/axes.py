"""Which of a variable's coordinates are place, time and level, and what their values mean."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.errors import DcoError
from dco_cli.geometry.grid import is_other_angle
from dco_cli.variables import conversion

# Names for files whose coordinates have no CF attributes, as WeatherBench's do not.
_NAMES = {"latitude": ("latitude", "lat", "lats", "xlat"), "longitude": ("longitude", "lon", "lons", "xlong")}
_TIMES = ("valid_time", "time", "datetime", "date")
_STEPS = ("step", "prediction_timedelta")
_PERIODS = ("lead_time", "leadtime", "forecast_period")  # these may stand beside a time that is already the valid one
_PRESSURES = ("level", "lev", "plev", "pressure_level", "pressure", "isobaricinhpa")
_MEMBERS = ("number", "member", "member_id", "realization", "ensemble", "ens")


class NoGridError(DcoError):
    """There is no latitude, or no longitude."""


def with_horizontal_axes(dataset: xr.Dataset, label: str) -> xr.Dataset:
    """The dataset, with dimensions `latitude` and `longitude` that carry their coordinates."""
    found = {}
    for axis, names in _NAMES.items():
        candidates = [name for name in dataset.variables if str(name).lower() in names]
        if not any(dataset[name].ndim == 1 for name in candidates):
            import cf_xarray  # noqa: F401  (registers the .cf accessor, and is slow to import)

            candidates += dataset.cf.coordinates.get(axis, [])
        if not candidates:
            raise NoGridError(
                f"{label} has no {axis} coordinate. dco reads latitude-longitude grids, outside any group."
            )
        found[axis] = _one_dimensional(_in_degrees(min((dataset[n] for n in candidates), key=np.ndim), label), label)
    lat, lon = found["latitude"], found["longitude"]
    if lat.dims == lon.dims:
        raise DcoError(
            f"{label} holds scattered points or a reduced grid, not rows and columns. "
            "Regrid it to latitude and longitude first, for example with `cdo remapbil`."
        )
    if not (np.abs(lat.values) <= 90.001).all() or not (np.abs(lon.values) <= 720).all():
        raise DcoError(f"{label} has latitudes or longitudes that are missing or not in degrees.")
    bare = dataset.drop_vars({lat.name, lon.name, *_NAMES, *lat.dims, *lon.dims}, errors="ignore")
    renames = {axis.dims[0]: name for name, axis in found.items() if axis.dims[0] in bare.dims}
    bare = bare.rename({old: new for old, new in renames.items() if old != new})
    return bare.assign_coords(latitude=lat.values.clip(-90, 90), longitude=lon.values)


def _in_degrees(coordinate: xr.DataArray, label: str) -> xr.DataArray:
    units, meaning = (str(coordinate.attrs.get(key, "")) for key in ("units", "standard_name"))
    if coordinate.dtype.kind not in "fiu" or not coordinate.size:
        raise DcoError(f"{label} has a '{coordinate.name}' that holds no numbers. Give it in degrees.")
    if is_other_angle(units) or meaning.startswith(("grid_l", "projection_")):
        told = f"{meaning} {units}".strip()
        raise DcoError(
            f"{label} has a '{coordinate.name}' in '{told}'. dco needs true degrees north and east: convert or "
            "regrid it first."
        )
    return coordinate


def _one_dimensional(coordinate: xr.DataArray, label: str) -> xr.DataArray:
    for dim in coordinate.dims:
        if coordinate.ndim > 1 and float(np.ptp(coordinate.values, coordinate.get_axis_num(dim)).max()) < 1e-5:
            coordinate = coordinate.isel({dim: 0})
    if coordinate.ndim > 1:
        raise DcoError(
            f"{label} is on a curvilinear grid: '{coordinate.name}' has two dimensions. "
            "Regrid it to latitude and longitude first, for example with `cdo remapbil`."
        )
    if coordinate.size < 2:
        raise DcoError(f"{label} has a single '{coordinate.name}'. A grid needs at least 2 rows and columns.")
    return coordinate


def valid_times(array: xr.DataArray, label: str) -> xr.Variable | None:
    """When the values hold, on the array's own dimensions. None if it has no time."""
    coords = {str(name).lower(): coordinate.variable for name, coordinate in array.coords.items()}
    # GraphCast's `time` is a duration, and its dates are in `datetime`.
    named = sorted((coords[name] for name in _TIMES if name in coords), key=lambda held: not _is_dated(held))
    dated = list(filter(_is_dated, coords.values()))
    if not named and not dated:
        if dims := [dim for dim in array.dims if str(dim).lower() in _TIMES]:
            raise DcoError(f"{label} has a dimension '{dims[0]}' with no dates on it. Give it a coordinate.")
        return None
    time = (named or sorted(dated, key=lambda c: c.attrs.get("standard_name") == "forecast_reference_time"))[0]
    times = xr.Variable(time.dims, _decode_dates(time, label).reshape(time.shape))
    if "valid_time" not in coords:
        offsets = _STEPS if time.attrs.get("standard_name") == "time" else _STEPS + _PERIODS
        for step in (coords[name] for name in offsets if name in coords):
            step = xr.decode_cf(xr.Dataset({"lead": step}), decode_timedelta=True)["lead"].variable
            times = times + step if step.dtype.kind == "m" else times
    return times


def _is_dated(coordinate: xr.Variable) -> bool:
    return coordinate.dtype.kind == "M" or " since " in str(coordinate.attrs.get("units")).lower()


def _decode_dates(time: xr.Variable, label: str) -> np.ndarray:
    units = re.sub(r"(?i)^\w+ since ", lambda words: words[0].lower(), str(time.attrs.get("units", "")))
    values = time.values.ravel()
    try:
        if units == "day as %Y%m%d.%f":  # from `cdo -a`
            days = pd.to_datetime([str(int(value)) for value in values], format="%Y%m%d")
            values = (days + pd.to_timedelta(values % 1, "D")).values
        elif units.startswith("months since ") and (values % 1 == 0).all():
            origin = pd.Timestamp(units.removeprefix("months since "))
            values = np.array([origin + pd.DateOffset(months=int(n)) for n in values], "datetime64[s]")
        elif " since " in units:
            coder = xr.coders.CFDatetimeCoder(time_unit="s")
            values = coder.decode(xr.Variable("time", values, time.attrs | {"units": units})).values
        if values.dtype.kind not in "MO":
            raise ValueError("they are not dates")
        if values.dtype.kind == "O":  # a model calendar, whose dates are taken as they are written
            values = np.array([date.isoformat() for date in values], "datetime64[us]")
    except (ValueError, OverflowError, AttributeError, TypeError) as error:
        calendar = time.attrs.get("calendar", time.encoding.get("calendar", "standard"))
        raise DcoError(
            f"Cannot read the times in {label} (units '{units}', calendar '{calendar}'): {error}. "
            "Store real dates, with units such as 'hours since 2000-01-01'; "
            "xarray's convert_calendar converts a 360-day calendar."
        ) from None
    if np.isnat(values).any():
        raise DcoError(f"{label} has missing values among its times.")
    dates = pd.DatetimeIndex(values).round(f"{_precision_min(time, units)}min").values.astype("datetime64[s]")
    if ((dates < np.datetime64("0001")) | (dates >= np.datetime64("10000"))).any():
        raise DcoError(f"{label} has times outside the years 1 to 9999 (units '{units}'). Shift them into those.")
    return dates


def _precision_min(time: xr.Variable, units: str) -> int:
    """Float32 seconds since 1970, for example, are right to two minutes only."""
    to_minutes = conversion(units.partition(" ")[0], "min") if time.dtype == np.float32 else None
    gap = float(np.spacing(np.abs(time.values).max(initial=0))) * to_minutes[0] if to_minutes else 0
    if gap % 1 == 0:  # then the times that it can hold are whole minutes, and are likely meant
        return 1
    return next((minutes for minutes in (1, 5, 15, 30, 60) if minutes >= gap), 180)


def member_coordinate(array: xr.DataArray) -> xr.DataArray | None:
    for name in map(str, (*array.dims, *array.coords)):
        if name.lower() in _MEMBERS or array[name].attrs.get("standard_name") == "realization":
            return array[name]
    return None


@dataclass(frozen=True)
class Levels:
    """A vertical coordinate, or any other dimension that tells fields apart."""

    name: str
    kind: Literal["hPa", "m", "other"]
    values: np.ndarray


def levels(array: xr.DataArray, dim: str | None) -> Levels | None:
    """The levels along `dim`, or without one the single level that a scalar coordinate gives."""
    if dim:
        return _vertical(array, dim) or Levels(dim, "other", array[dim].values)
    # A scalar coordinate attaches itself to every variable of a file, so it may be another variable's.
    scalars = (_vertical(array, str(name)) for name, coordinate in array.coords.items() if coordinate.ndim == 0)
    found = {held.kind: held for held in scalars if held}
    layer = array.attrs.get("GRIB_typeOfLevel")
    if layer is None:
        return found.get("hPa") or found.get("m")
    return found.get("hPa") if layer.startswith("isobaric") else found.get("m") if layer != "surface" else None


def _vertical(array: xr.DataArray, name: str) -> Levels | None:
    coordinate = array[name]
    values, units = np.atleast_1d(coordinate.values), str(coordinate.attrs.get("units", ""))
    if values.dtype.kind not in "fiu" or not values.size or name not in array.coords:
        return None
    if re.search("sigma|hybrid", str(coordinate.attrs.get("standard_name"))):
        return None  # a model level, though CESM gives it in hPa
    if not units and name.lower() in _PRESSURES and "model" not in str(coordinate.attrs).lower():
        units = "Pa" if values.max() > 1100 else "hPa" if values.max() > 1 else ""
    kinds: tuple[Literal["hPa", "m"], ...] = ("hPa", "m")
    for kind in kinds:
        if units and (factor := conversion(units, kind)):
            return Levels(name, kind, np.round(values.astype(float) * factor[0], 3))
    return None
