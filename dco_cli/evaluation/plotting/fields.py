"""Plots of fields and of forecasts, on a grid or at points."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.data.forecast_files import ForecastFiles, open_forecasts
from dco_cli.data.series import open_series
from dco_cli.data.store import ENSEMBLE_DIMS
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.figures.curves import POINT_DIMS, meteograms
from dco_cli.evaluation.figures.ensemble_figures import plumes, spread_maps
from dco_cli.evaluation.figures.map_figures import field_maps, forecast_maps, position_of
from dco_cli.evaluation.plotting.options import PlotOptions, with_dims
from dco_cli.evaluation.plotting.picking import at_points, one_case, pick_case
from dco_cli.geometry.stations import Stations


def draw_fields(
    fields: Path | xr.Dataset | xr.DataArray, stem: str, title: str, options: PlotOptions
) -> tuple[str, Figure]:
    """Of one initial time and lead, where those do not follow from the valid time."""
    wanted = options.channels or ()
    with ExitStack() as stack:
        forecasts = None
        with suppress(DcoError):  # the reader of one series says what is wrong with them
            forecasts = stack.enter_context(open_forecasts(fields, title, options.member, options.rename, wanted))
        if forecasts and not options.overlap and (options.lead is not None or forecasts.is_more_than_a_series):
            return _draw_forecast(forecasts, stem, options)

    with open_series(fields, options.member, options.overlap, rename=options.rename, wanted=wanted) as series:
        if options.lead is not None:
            raise DcoError(f"--lead does not apply to {title}, which is read as one series of valid times.")
        changing = [name for name in series.channels if not series.is_static(name)]
        names = options.channels_among(list(series.channels), usual=changing)
        return f"{stem}-maps", field_maps(series, names, title, options.one_time, as_given=not isinstance(fields, Path))


def _draw_forecast(files: ForecastFiles, stem: str, options: PlotOptions) -> tuple[str, Figure]:
    names = options.channels_among(list(files.channels))
    if isinstance(files.grids(names)[0], Stations):
        applied = replace(options, member=None, rename=None)  # as the files were opened
        return f"{stem}-points", draw_points(at_points(files, names), applied)
    time, lead = pick_case(files.initial_times(names), options.one_time, options.one_lead)
    chosen = one_case(files, names, time, lead).assign_attrs(title=files.label)
    draw = spread_maps if "number" in chosen.dims else forecast_maps
    return f"{stem}-maps", draw(chosen, names)


def is_at_points(thing: xr.Dataset | xr.DataArray) -> bool:
    """Whether it is laid out as one of dco's forecasts at points."""
    return {"name", "time", "prediction_timedelta"} <= set(thing.coords) and "latitude" not in thing.dims


def is_ensemble_on_grid(thing: xr.Dataset | xr.DataArray, options: PlotOptions) -> bool:
    """Whether it is one of dco's own, with no member picked out."""
    is_laid_out = {"time", "prediction_timedelta"} <= set(thing.coords) and {"latitude", "longitude"} <= set(thing.dims)
    return is_laid_out and options.member is None and any(dim in thing.dims for dim in ENSEMBLE_DIMS)


def draw_points(forecast: xr.Dataset | xr.DataArray, options: PlotOptions) -> Figure:
    """Each point against time or, of an ensemble, as a plume."""
    options.require_only(["time", *["member"] * ("number" in forecast.dims)], "a forecast at points", None)
    forecast, names = _with_names(forecast, options)
    if options.time is not None:
        times = np.atleast_1d(forecast["time"].values)
        position = position_of(times, options.one_time, "the forecast's initial times")
        forecast = forecast.isel(time=[position], missing_dims="ignore")
    if options.member is not None:
        numbers = {str(number): number for number in forecast["number"].values}
        if str(options.member) not in numbers:
            raise DcoError(f"There is no member {options.member}. Choose one of {listing(numbers, 6)}.")
        forecast = forecast.sel(number=numbers[str(options.member)])
    ensemble_dims = [dim for dim in ENSEMBLE_DIMS if dim in forecast.dims][:1]
    forecast = with_dims(forecast, (*POINT_DIMS, *ensemble_dims))
    return plumes(forecast, names) if ensemble_dims else meteograms(forecast, names)


def draw_spread(forecast: xr.Dataset | xr.DataArray, options: PlotOptions) -> Figure:
    """An ensemble on a grid, at one initial time and lead."""
    options.require_only(("lead", "time", "member"), "an ensemble's forecast", "maps")
    forecast, names = _with_names(forecast, options)
    ensemble_dim = next(dim for dim in ENSEMBLE_DIMS if dim in forecast.dims)
    dims = ("time", "prediction_timedelta", ensemble_dim, "latitude", "longitude")
    forecast = with_dims(forecast, dims)
    times, leads = forecast["time"].values, forecast["prediction_timedelta"].values.astype("timedelta64[s]").tolist()
    time, lead = pick_case(dict.fromkeys(leads, times), options.one_time, options.one_lead)
    return spread_maps(forecast.sel(time=time).isel(prediction_timedelta=leads.index(lead)), names)


def _with_names(forecast: xr.Dataset | xr.DataArray, options: PlotOptions) -> tuple[xr.Dataset, list[str]]:
    """It as a Dataset, and the variables to draw."""
    if isinstance(forecast, xr.DataArray):
        forecast = forecast.to_dataset(name=forecast.name or "field")
    return forecast, options.channels_among([str(name) for name in forecast.data_vars])
