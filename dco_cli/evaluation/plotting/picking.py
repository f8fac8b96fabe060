"""Taking from any system's forecast files what one figure shows, in the layout of dco's own forecasts."""

from datetime import timedelta

import numpy as np
import xarray as xr

from dco_cli.data.forecast_files import ForecastFiles
from dco_cli.data.store import grid_coords
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.cases import ByLead
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.stations import Stations
from dco_cli.times import format_duration, format_span, format_time

_MOST_POINTS = 100  # that are read; a figure shows fewer


def pick_case(held: ByLead, time: np.datetime64 | None, lead: timedelta | None) -> tuple[np.datetime64, timedelta]:
    """An initial time and a lead. With a `lead`, `time` is the initial time, and else the valid one. None is the last.

    Of the forecasts that hold at one valid time, it is the newest.
    """
    if not held:
        raise DcoError("These channels share no forecast. Choose some that do with --channels.")
    if lead is not None and lead not in held:
        raise DcoError(
            f"There is no lead of {format_duration(lead)}. Choose from {listing(map(format_duration, held))}."
        )
    shifts = {one: np.timedelta64(one, "s") for one in held} if lead is None else {lead: np.timedelta64(0, "s")}
    times = np.unique(np.concatenate([held[one] + shift for one, shift in shifts.items()]))
    wanted = times[-1] if time is None else time
    if wanted not in times:
        kind = "valid" if lead is None else "initial"
        raise DcoError(
            f"{format_time(wanted)} is not among the forecast's {kind} times, which run {format_span(times)}."
        )
    chosen = min(one for one, shift in shifts.items() if wanted - shift in held[one])
    return wanted - shifts[chosen], chosen


def one_case(files: ForecastFiles, names: list[str], time: np.datetime64, lead: timedelta) -> xr.Dataset:
    """On `latitude` and `longitude`, and on `number` if there are several members."""
    own = files.grids(names)[0]
    grid = own.bounding_grid() if isinstance(own, Mesh) else own
    values = files.read([files.channels[name] for name in names], np.array([time], "datetime64[s]"), [lead], grid)[0, 0]
    maps = np.moveaxis(values, 1, 0).reshape(len(names), -1, *grid.shape)
    coords = {"time": time, "prediction_timedelta": np.timedelta64(lead, "s"), **grid_coords(grid)}
    return _dataset(files, names, ("number", "latitude", "longitude"), maps, coords)


def at_points(files: ForecastFiles, names: list[str]) -> xr.Dataset:
    """Of a forecast at stations, the first of them, at all initial times and leads."""
    stations = files.grids(names)[0]
    assert isinstance(stations, Stations)
    stations, held = stations.take(np.arange(min(stations.size, _MOST_POINTS))), files.initial_times(names)
    times = np.unique(np.concatenate(list(held.values())))
    values = files.read([files.channels[name] for name in names], times, list(held), stations)
    coords = {"time": times, "prediction_timedelta": np.array(list(held), "m8[s]"), "name": ("point", stations.names)}
    return _dataset(
        files, names, ("prediction_timedelta", "time", "number", "point"), np.moveaxis(values, 3, 0), coords
    )


def _dataset(
    files: ForecastFiles, names: list[str], dims: tuple[str, ...], values: np.ndarray, coords: dict[str, object]
) -> xr.Dataset:
    variables = {name: (dims, one, files.channels[name].attrs()) for name, one in zip(names, values, strict=True)}
    forecast = xr.Dataset(variables, coords | {"number": files.members(names)}, {"source": files.origin})
    return forecast.squeeze("number", drop=True) if forecast.sizes["number"] == 1 else forecast
