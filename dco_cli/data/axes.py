"""Which of a variable's coordinates are place, time and level, and what their values mean."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from dco_cli.data import meshes
from dco_cli.data import regridding_advice as advice
from dco_cli.data.dates import decode_dates, decode_lead, holds_dates, holds_durations
from dco_cli.data.meshes import FileMesh
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import TOLERANCE_DEG, is_other_angle
from dco_cli.variables import OWN_NAME, conversion

# Names for files whose coordinates have no CF attributes, as WeatherBench's and WRF's do not.
_NAMES = {
    "latitude": ("latitude", "lat", "lats", "xlat", "xlat_m"),
    "longitude": ("longitude", "lon", "lons", "xlong", "xlong_m"),
}
_WRF_TIMES = "Times"
_TIMES = ("valid_time", _WRF_TIMES.lower(), "time", "datetime", "date")
_INITIAL_TIMES = re.compile(r"s|(forecast_)?ref(erence)?_?time\d*|init(ial|iali[sz]ation)?(_?(time|date).*)?")
_STEPS = ("step", "prediction_timedelta")
_PERIODS = ("lead_time", "leadtime", "forecast_period")  # these may stand beside a time that is already the valid one
_LIKELY_LEADS = re.compile(r"l|tau|fhr|.*(lead|forecast|fcst|horizon).*")  # if they hold durations
_PRESSURES = ("level", "lev", "plev", "pressure_level", "pressure", "isobaricinhpa")
_MEMBERS = ("number", "member", "member_id", "realization", "ensemble", "ens")
_SAME_DEG = 1e-5  # a two-dimensional coordinate that varies by less along a dimension does not depend on it
_HIGHEST_HPA = 1100  # so pressure levels with no units that go past it are in Pa


class NoGridError(DcoError):
    """There is no latitude, or no longitude."""


class Horizontal(NamedTuple):
    """A dataset whose horizontal dimensions are called `latitude` and `longitude`, and the grid that they span.

    On a mesh they are its rows and columns, and have no coordinates. An unstructured one has `longitude` alone.
    """

    dataset: xr.Dataset
    mesh: FileMesh | None  # None where the two have coordinates, in degrees


def with_horizontal_axes(dataset: xr.Dataset, label: str) -> Horizontal:
    """Find a dataset's horizontal dimensions, and rename them.

    Times that it holds as plain variables become coordinates too, so that each field carries them.
    """
    dataset = _with_time_coordinates(dataset)
    found = [horizontal_coordinate(dataset, axis) for axis in _NAMES]
    if found[0] is None or found[1] is None or _are_rotated_axes(found[0], dataset):
        if mesh := meshes.from_mapping(dataset, label):
            return on_mesh(dataset, mesh, [])
        _require_no_other_grid(dataset, label)
        lacking = "latitude" if found[0] is None else "longitude"
        raise NoGridError(f"{label} has no {lacking} coordinate, and no grid mapping, outside any group.")

    is_scattered = found[0].ndim == 1 and found[0].dims == found[1].dims
    for coordinate in found[0], found[1]:
        _require_degrees(coordinate, label, may_be_radians=is_scattered)
    lat, lon = _without_repeats(found[0]), _without_repeats(found[1])
    if lat.ndim > 1 or lon.ndim > 1 or lat.dims == lon.dims:
        constant = {dim: 0 for dim in found[0].dims if dim not in (*lat.dims, *lon.dims)}
        lat, lon = (one.isel(constant, missing_dims="ignore") for one in (found[0], found[1]))
        return on_mesh(dataset, meshes.from_coordinates(dataset, lat, lon, label), [lat.name, lon.name])

    for coordinate in lat, lon:
        if coordinate.size < 2:
            raise DcoError(f"{label} has a single '{coordinate.name}'. A grid needs at least 2 rows and columns.")
    if not (np.abs(lat.values) <= 90 + TOLERANCE_DEG).all() or not (np.abs(lon.values) <= 720).all():
        raise DcoError(f"{label} has latitudes or longitudes that are missing or not in degrees.")
    bare = _renamed(dataset, {lat.dims[0]: "latitude", lon.dims[0]: "longitude"}, [lat.name, lon.name])
    return Horizontal(bare.assign_coords(latitude=lat.values.clip(-90, 90), longitude=lon.values), None)


def on_mesh(dataset: xr.Dataset, mesh: FileMesh, coordinates: list[Hashable]) -> Horizontal:
    """The dataset with the mesh's dimensions renamed, and without these coordinates."""
    names = dict(zip(mesh.dims[::-1], ("longitude", "latitude"), strict=False))
    return Horizontal(_renamed(dataset, names, coordinates), mesh)


def _renamed(dataset: xr.Dataset, dims: dict[Hashable, str], coordinates: list[Hashable]) -> xr.Dataset:
    """With these dimensions renamed, and without their own coordinates or the others."""
    bare = dataset.drop_vars({*coordinates, *_NAMES, *dims}, errors="ignore")
    return bare.rename({old: new for old, new in dims.items() if old in bare.dims and old != new})


def horizontal_coordinate(dataset: xr.Dataset, axis: str) -> xr.DataArray | None:
    """The latitudes or the longitudes, as the file has them."""
    candidates = [name for name in dataset.variables if str(name).lower() in _NAMES[axis]]
    if not any(dataset[name].ndim == 1 for name in candidates):
        import cf_xarray  # noqa: F401  (registers the .cf accessor, and is slow to import)

        candidates += dataset.cf.coordinates.get(axis, [])
    return min((dataset[name] for name in candidates), key=np.ndim, default=None)


def _are_rotated_axes(lat: xr.DataArray, dataset: xr.Dataset) -> bool:
    """They too may be called lat and lon."""
    is_rotated = meshes.is_rotated(dataset) or "grid_latitude" in _attribute_values(dataset, "standard_name")
    return is_rotated and lat.ndim == 1 and not _says_true_degrees(lat)


def _says_true_degrees(coordinate: xr.DataArray) -> bool:
    units = str(coordinate.attrs.get("units")).lower()
    return coordinate.attrs.get("standard_name") in _NAMES or bool(re.fullmatch(r"degrees?_?(north|east|n|e)", units))


def _attribute_values(dataset: xr.Dataset, key: str) -> set[str]:
    return {str(variable.attrs[key]) for variable in dataset.variables.values() if key in variable.attrs}


def _require_no_other_grid(dataset: xr.Dataset, label: str) -> None:
    """Refuse, by its name, a grid that the file declares and gives no places for."""
    if "grid_latitude" in _attribute_values(dataset, "standard_name"):
        raise DcoError(f"{label} is on a rotated-pole grid, and does not say where the pole is. Add its grid_mapping.")
    written_by_cdo = _attribute_values(dataset, "CDI_grid_type")
    if "gaussian_reduced" in written_by_cdo:
        raise DcoError(f"{label} is on a reduced Gaussian grid, with no longitudes. {advice.REDUCED_GAUSSIAN}")
    if "spectral" in written_by_cdo:
        raise DcoError(f"{label} is on a spectral grid, of spherical harmonics. {advice.SPECTRAL}")


def _require_degrees(coordinate: xr.DataArray, label: str, may_be_radians: bool) -> None:
    units, meaning = (str(coordinate.attrs.get(key, "")) for key in ("units", "standard_name"))
    if coordinate.dtype.kind not in "fiu" or not coordinate.size:
        raise DcoError(f"{label} has a '{coordinate.name}' that holds no numbers. Give it in degrees.")
    is_other = is_other_angle(units) and not (may_be_radians and units.lower().startswith("rad"))
    if is_other or meaning.startswith(("grid_l", "projection_")):
        told = f"{meaning} {units}".strip()
        raise DcoError(
            f"{label} has a '{coordinate.name}' in '{told}'. dco needs true degrees north and east: convert or "
            "regrid it first."
        )


def _without_repeats(coordinate: xr.DataArray) -> xr.DataArray:
    """Reduce a coordinate that repeats along other dimensions, as WRF's do."""
    coordinate = coordinate.compute() if coordinate.ndim > 1 else coordinate
    for dim in coordinate.dims:
        if coordinate.ndim > 1 and _is_constant_along(coordinate, dim):
            coordinate = coordinate.isel({dim: 0})
    return coordinate


def _is_constant_along(coordinate: xr.DataArray, dim: Hashable) -> bool:
    variation_deg = np.ptp(coordinate.values, coordinate.get_axis_num(dim))
    return float(variation_deg.max()) < _SAME_DEG


def _with_time_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of WRF's dates, and of an initial or a lead time that no field lists as its own."""
    wrf_times = dataset.variables.get(_WRF_TIMES)
    if wrf_times is not None and wrf_times.ndim == 1 and wrf_times.size and wrf_times.dtype.kind in "SUO":
        is_static = np.strings.startswith(wrf_times.values.astype(str), "0000-00-00").all()  # as in geo_em files
        if is_static:
            return dataset.drop_vars(_WRF_TIMES).isel({wrf_times.dims[0]: 0})
        return dataset.set_coords(_WRF_TIMES)
    small = {name: array.variable for name, array in dataset.data_vars.items() if array.ndim <= 1}
    dataset = dataset.set_coords([name for name, one in small.items() if _is_initial_time(str(name).lower(), one)])
    if any(_is_initial_time(str(name).lower(), dataset.variables[name]) for name in dataset.coords):
        return dataset.set_coords([name for name, variable in small.items() if _is_lead(str(name).lower(), variable)])
    return dataset


def valid_times(array: xr.DataArray, label: str) -> xr.Variable | None:
    """The times at which the values are valid, on the array's own dimensions. None if it has no time.

    For a forecast, they are its initial times plus its lead times.
    """
    coords = {str(name).lower(): coordinate.variable for name, coordinate in array.coords.items()}
    if (time_name := _time_name(coords)) is None:
        if dims := [dim for dim in array.dims if str(dim).lower() in _TIMES]:
            raise DcoError(f"{label} has a dimension '{dims[0]}' with no dates on it. Give it a coordinate.")
        return None
    times = decode_dates(coords[time_name], label)
    found = _leads(coords, time_name) or _lead_in_attributes(array, time_name)
    leads = [decode_lead(lead, name, label) for name, lead in found.items()]
    if not all(lead.broadcast_equals(leads[0]) for lead in leads):
        raise DcoError(f"{label} has several lead times that differ: {listing(found)}. Keep the one that holds.")
    return times + leads[0] if leads else times


def forecast_times(array: xr.DataArray, label: str) -> tuple[xr.Variable, xr.Variable] | None:
    """The valid times and the lead times, on the same dimensions. None if it has no time.

    Values with no lead time, and no initial time, are analyses: their lead is zero.
    """
    if (valid := valid_times(array, label)) is None:
        return None
    coords = {str(name).lower(): coordinate.variable for name, coordinate in array.coords.items()}
    time_name = str(_time_name(coords))
    initial = [name for name, coordinate in coords.items() if _is_initial_time(name, coordinate)]
    leads = _leads(coords, time_name) or _lead_in_attributes(array, time_name)
    is_added = bool(leads)
    leads = leads or {name: coordinate for name, coordinate in coords.items() if _is_lead(name, coordinate)}
    leads = leads or {name: coords[name] for name in _TIMES if name in coords and holds_durations(coords[name])}
    # Bare numbers along the times count a model's steps.
    leads = {name: one for name, one in leads.items() if holds_durations(one) or not set(one.dims) & set(valid.dims)}
    if leads:
        name, coordinate = next(iter(leads.items()))
        lead = decode_lead(coordinate, name, label)
        # Beside a dimension of leads, a plain `time` is the initial time, whatever standard name it has kept.
        if not (is_added or initial or time_name == "valid_time") and not set(lead.dims) <= set(valid.dims):
            valid = valid + lead
    elif initial or (time_name == "valid_time" and "time" in coords and holds_dates(coords["time"])):
        lead = valid - decode_dates(coords[initial[0] if initial else "time"], label)
    else:
        lead = xr.Variable((), np.timedelta64(0, "s"))
    sizes = dict(valid.sizes) | dict(lead.sizes)
    return valid.set_dims(sizes), lead.set_dims(sizes)


def _time_name(coords: dict[str, xr.Variable]) -> str | None:
    """The coordinate with the valid times or, failing that, with the initial times."""
    named = [name for name in _TIMES if name in coords]
    dated = [name for name in (*named, *coords) if holds_dates(coords[name])]
    initial = [name for name in dated if _is_initial_time(name, coords[name])]
    says_valid = [name for name in dated if coords[name].attrs.get("standard_name") == "time"]
    choices = [
        *(name for name in named if name in dated and name not in initial),
        *(says_valid if initial else []),
        *(name for name in named if name in dated),
        # GraphCast's `time` is a duration, and its dates are in `datetime`.
        *(name for name in named if not holds_durations(coords[name])),
        *(name for name in dated if name not in initial),
        *initial,
        *named,
    ]
    return choices[0] if choices else None


def _is_initial_time(name: str, coordinate: xr.Variable) -> bool:
    says_so = coordinate.attrs.get("standard_name") == "forecast_reference_time" or _INITIAL_TIMES.fullmatch(name)
    return bool(says_so) and name != "valid_time" and holds_dates(coordinate)


def _is_lead(name: str, coordinate: xr.Variable) -> bool:
    if name in _STEPS + _PERIODS or coordinate.attrs.get("standard_name") == "forecast_period":
        return not holds_dates(coordinate)
    return bool(_LIKELY_LEADS.fullmatch(name)) and holds_durations(coordinate)


def _leads(coords: dict[str, xr.Variable], time_name: str) -> dict[str, xr.Variable]:
    """The lead times that must be added to the time coordinate. There are none if it holds the valid times."""
    time = coords[time_name]
    initial = [name for name, coordinate in coords.items() if _is_initial_time(name, coordinate)]
    leads = {name: coordinate for name, coordinate in coords.items() if _is_lead(name, coordinate)}
    if time_name in initial:
        return leads or {name: coordinate for name, coordinate in coords.items() if holds_durations(coordinate)}
    if time_name == "valid_time" or initial:
        return {}

    says_valid = time.attrs.get("standard_name") == "time"

    def counts(name: str, lead: xr.Variable) -> bool:
        if name in _STEPS:  # bare numbers along the times count a model's steps
            return not set(lead.dims) & set(time.dims) or (holds_durations(lead) and not says_valid)
        return not says_valid

    return {name: lead for name, lead in leads.items() if counts(name, lead)}


def _lead_in_attributes(array: xr.DataArray, time_name: str) -> dict[str, xr.Variable]:
    """NCL, in converting GRIB, makes a single lead time an attribute of each field."""
    if not time_name.startswith("initial_time") or np.size(array.attrs.get("forecast_time", [])) != 1:
        return {}
    units = array.attrs.get("forecast_time_units", "")
    return {"forecast_time": xr.Variable((), np.squeeze(array.attrs["forecast_time"]), {"units": units})}


def member_coordinate(array: xr.DataArray) -> xr.DataArray | None:
    """The coordinate that numbers an ensemble's members, or None if the array has none."""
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
    # Those of dco's own forecasts are left out, as the channels' names say all.
    names = [name for name, one in array.coords.items() if one.ndim == 0 and OWN_NAME not in one.attrs]
    scalars = (_vertical(array, str(name)) for name in names)
    found = {level.kind: level for level in scalars if level}
    layer = array.attrs.get("GRIB_typeOfLevel")
    if layer is None:
        return found.get("hPa") or found.get("m")
    if layer.startswith("isobaric"):
        return found.get("hPa")
    return None if layer == "surface" else found.get("m")


def _vertical(array: xr.DataArray, name: str) -> Levels | None:
    """The levels of a coordinate that holds pressures or heights. None for any other."""
    coordinate = array[name]
    values, units = np.atleast_1d(coordinate.values), str(coordinate.attrs.get("units", ""))
    if values.dtype.kind not in "fiu" or not values.size or name not in array.coords:
        return None
    if re.search("sigma|hybrid", str(coordinate.attrs.get("standard_name"))):
        return None  # a model level, though CESM gives it in hPa
    if not units and name.lower() in _PRESSURES and "model" not in str(coordinate.attrs).lower():
        if values.max() > _HIGHEST_HPA:
            units = "Pa"
        elif values.max() > 1:  # up to 1, they are likely sigma levels
            units = "hPa"
    kinds: tuple[Literal["hPa", "m"], ...] = ("hPa", "m")
    for kind in kinds:
        if units and (factor := conversion(units, kind)):
            return Levels(name, kind, np.round(values.astype(float) * factor[0], 3))
    return None
