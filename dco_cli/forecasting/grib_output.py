"""A forecast as GRIB 2: a message for each initial time, lead, member and variable. Importing it imports ecCodes."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import eccodes
import numpy as np

from dco_cli.data.files import DECODER_LOCK
from dco_cli.data.grib.local_section import with_attributes
from dco_cli.data.store import FORECAST_GRIB_MARK, FORECAST_MARK, INIT_PERIODS, SEEN_PERIODS
from dco_cli.errors import DcoError, listing
from dco_cli.forecasting.layout import Layout, Slab
from dco_cli.forecasting.variables import Variable
from dco_cli.geometry.grid import TOLERANCE_DEG
from dco_cli.precipitation import is_all_precipitation, kind_of, millimetres_per_unit
from dco_cli.variables import conversion, identify, quantity_of

# The WMO's discipline, category and number (code table 4.2), and the units that they imply.
_BY_QUANTITY = {
    "z": ((0, 3, 4), "m2 s-2"),
    "q": ((0, 1, 0), "kg kg-1"),
    "r": ((0, 1, 1), "%"),
    "msl": ((0, 3, 0), "Pa"),
    "sp": ((0, 3, 0), "Pa"),
    **dict.fromkeys(["t", "t2m"], ((0, 0, 0), "K")),
    **dict.fromkeys(["u", "u10", "u100"], ((0, 2, 2), "m s-1")),
    **dict.fromkeys(["v", "v10", "v100"], ((0, 2, 3), "m s-1")),
}
_BY_STANDARD_NAME = {
    "wind_speed": ((0, 2, 1), "m s-1"),
    "wind_from_direction": ((0, 2, 0), "degree"),
    "sea_surface_temperature": ((10, 3, 0), "K"),
    "sea_ice_area_fraction": ((10, 2, 0), "1"),
    "surface_temperature": ((0, 0, 17), "K"),
    "cloud_area_fraction": ((0, 6, 1), "%"),
}
_STANDARD_NAMES = {"sst": "sea_surface_temperature", "siconc": "sea_ice_area_fraction", "skt": "surface_temperature"}
_STANDARD_NAMES |= {"tcc": "cloud_area_fraction"}
_PRECIPITATION_RATE = (0, 1, 52)  # accumulated, it is the total
_SURFACE, _PRESSURE, _SEA_LEVEL, _HEIGHT = 1, 100, 101, 103  # code table 4.5
_ACCUMULATION = 1
# Code table 4.0: the template of a field at one time, and of one over a period.
_TEMPLATES = {None: (0, 8), "number": (1, 11), "mean": (2, 12), "quantile": (6, 10)}
_MOST_MEMBERS = 254
_BITS = 24
_MISSING = 1e30
_HOUR, _MINUTE = timedelta(hours=1), timedelta(minutes=1)


class _Parameter(NamedTuple):
    keys: dict[str, int]
    factor: float  # to its units
    offset: float
    period: timedelta | None  # of a total


class GribWriter:
    """It refuses, as it is made, what GRIB cannot hold."""

    def __init__(self, layout: Layout, step: timedelta, members: int) -> None:
        """A total whose period is not known is taken to be over the run's `step`."""
        self._layout, self._members = layout, members
        self._kind = layout.ensemble_dim or ("mean" if members > 1 else None)
        self._grid_keys = _grid_keys(layout)
        parameters = {variable.channel.name: _parameter(variable, step) for variable in layout.variables}
        if unknown := [name for name, parameter in parameters.items() if parameter is None]:
            raise DcoError(
                f"dco knows no GRIB code for {listing(unknown)}. Leave it out with --variables, or write a .nc file."
            )
        self._parameters = [parameter for parameter in parameters.values() if parameter]
        if self._kind in ("number", "mean") and members > _MOST_MEMBERS:
            raise DcoError(f"GRIB counts up to {_MOST_MEMBERS} members. Ask for fewer, or write a .nc file.")
        if self._kind == "quantile" and (np.round(100 * layout.frame["quantile"].values, 6) % 1).any():
            raise DcoError("GRIB holds quantiles of whole percents only. Round them, or write a .nc file.")

    def write(self, slabs: Iterable[Slab], path: Path) -> None:
        """Rows run from north to south, as most readers expect."""
        frame = self._layout.frame
        times = frame["time"].values.astype("datetime64[s]").tolist()
        leads = frame["prediction_timedelta"].values.astype("timedelta64[s]").tolist()
        of_run = {
            name: frame.attrs[name] for name in (FORECAST_MARK, *SEEN_PERIODS, INIT_PERIODS) if name in frame.attrs
        }
        with path.open("wb") as file:
            for slab in slabs:
                maps = slab.values.reshape(*slab.values.shape[:-1], *self._layout.shape[-2:])[..., ::-1, :]
                for time, member, lead, variable in np.ndindex(maps.shape[:4]):
                    parameter, number = self._parameters[variable], (slab.members.start or 0) + member
                    keys = self._product_keys(parameter, times[slab.times][time], leads[lead], number)
                    values = maps[time, member, lead, variable].astype(float) * parameter.factor + parameter.offset
                    file.write(with_attributes(_message(self._grid_keys | keys, values.ravel()), of_run))

    def _product_keys(self, parameter: _Parameter, time: datetime, lead: timedelta, number: int) -> dict[str, Any]:
        keys: dict[str, Any] = {"productDefinitionTemplateNumber": _TEMPLATES[self._kind][parameter.period is not None]}
        keys |= FORECAST_GRIB_MARK | {"typeOfProcessedData": 1, "typeOfGeneratingProcess": 4 if self._kind else 2}
        keys |= parameter.keys | _date_keys(time, "{}")
        if self._kind == "number":
            keys |= {"typeOfProcessedData": 4, "typeOfEnsembleForecast": 3, "perturbationNumber": number}
        if self._kind == "mean":
            keys["derivedForecast"] = 0
        if self._kind in ("number", "mean"):
            keys["numberOfForecastsInEnsemble"] = self._members
        if self._kind == "quantile":
            keys["percentileValue"] = round(100 * self._layout.frame["quantile"].values[number])

        period = parameter.period or timedelta(0)
        unit, unit_code = (_MINUTE, 0) if lead % _HOUR or period % _HOUR else (_HOUR, 1)
        keys |= {"indicatorOfUnitOfTimeRange": unit_code, "forecastTime": (lead - period) // unit}
        if period:
            keys |= {"typeOfStatisticalProcessing": _ACCUMULATION, "indicatorOfUnitForTimeRange": unit_code}
            keys |= {"lengthOfTimeRange": period // unit} | _date_keys(time + lead, "{}OfEndOfOverallTimeInterval")
        return keys


def _date_keys(time: datetime, pattern: str) -> dict[str, int]:
    return {pattern.format(part): getattr(time, part) for part in ("year", "month", "day", "hour", "minute", "second")}


def _grid_keys(layout: Layout) -> dict[str, Any]:
    is_even = layout.dims[-2:] == ("latitude", "longitude")
    lat, lon = layout.frame["latitude"].values, layout.frame["longitude"].values
    if not is_even or max(np.ptp(np.diff(lat)), np.ptp(np.diff(lon))) > 2 * TOLERANCE_DEG:
        raise DcoError("dco writes GRIB on even rows of latitude and columns of longitude. Give --grid, or a .nc file.")
    return {
        "Ni": len(lon),
        "Nj": len(lat),
        "scanningMode": 0,
        "latitudeOfFirstGridPointInDegrees": float(lat[-1]),
        "latitudeOfLastGridPointInDegrees": float(lat[0]),
        "longitudeOfFirstGridPointInDegrees": float(lon[0] % 360),
        "longitudeOfLastGridPointInDegrees": float(lon[-1] % 360),
        "iDirectionIncrementInDegrees": float(np.diff(lon).mean()),
        "jDirectionIncrementInDegrees": float(np.diff(lat).mean()),
    }


def _parameter(variable: Variable, step: timedelta) -> _Parameter | None:
    channel, period = variable.channel, None
    quantity, kind = quantity_of(channel), kind_of(channel)
    standard_name = channel.standard_name or _STANDARD_NAMES.get(channel.name, "")
    found: tuple[float, float] | None
    if kind and is_all_precipitation(channel.name, channel.standard_name):
        codes, millimetres = _PRECIPITATION_RATE, millimetres_per_unit(channel) or 1
        period, found = (
            (channel.period or step, (millimetres, 0)) if kind == "total" else (None, (millimetres / 3600, 0))
        )
    elif known := (_BY_QUANTITY.get(quantity.name) if quantity else _BY_STANDARD_NAME.get(standard_name)):
        codes, units = known
        found = conversion(channel.units, units)
    else:
        return None
    lacks_level = identify(channel.name)[0] is not None and quantity is not None and quantity.kind == "levels"
    if found is None or ((lacks_level or standard_name.startswith("wind_")) and not variable.level):
        return None

    keys = dict(zip(("discipline", "parameterCategory", "parameterNumber"), codes, strict=True))
    if variable.level:
        is_pressure = variable.level.units == "hPa"
        keys["typeOfFirstFixedSurface"] = _PRESSURE if is_pressure else _HEIGHT
        keys["scaleFactorOfFirstFixedSurface"] = 0
        keys["scaledValueOfFirstFixedSurface"] = round(variable.level.value * (100 if is_pressure else 1))
    else:
        keys["typeOfFirstFixedSurface"] = _SEA_LEVEL if channel.name == "msl" else _SURFACE
    return _Parameter(keys, found[0], found[1], period)


def _message(keys: dict[str, Any], values: np.ndarray) -> bytes:
    with DECODER_LOCK:
        handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
        try:
            eccodes.codes_set(handle, "tablesVersion", eccodes.codes_get(handle, "tablesVersionLatestOfficial"))
            for key, value in {**keys, "bitsPerValue": _BITS}.items():
                eccodes.codes_set(handle, key, value)
            if np.isnan(values).any():
                eccodes.codes_set(handle, "bitmapPresent", 1)
                eccodes.codes_set(handle, "missingValue", _MISSING)
            eccodes.codes_set_values(handle, np.nan_to_num(values, nan=_MISSING))
            return eccodes.codes_get_message(handle)
        finally:
            eccodes.codes_release(handle)
