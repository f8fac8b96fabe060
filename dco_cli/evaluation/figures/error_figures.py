"""Figures of a period's errors: maps of the bias and the RMSE, and zonal power spectra."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.evaluation.figures.layout import add_legend, escaped, figure_for_curves, legend_label, titled_figure
from dco_cli.evaluation.figures.maps import colour_range, draw_map
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.stations import Places, Stations
from dco_cli.times import format_duration
from dco_cli.variables import Channel

_MOST_MODELS = 3  # in maps
_MOST_LEADS = 3  # of spectra


def error_maps(scores: xr.Dataset, names: list[str]) -> Figure:
    """Draw `bias_map` and `rmse_map` at one lead, with a row for each channel and model. The models share scales."""
    has_maps = scores["rmse_map"].notnull().any([dim for dim in scores["rmse_map"].dims if dim != "model"])
    labels = scores["model"].values[has_maps.values][:_MOST_MODELS]
    lat_deg, lon_deg = scores["latitude"].values, scores["longitude"].values
    places: Places = (
        Stations(scores["station"].values, lat_deg, lon_deg) if "station" in scores.dims else Grid.of(lat_deg, lon_deg)
    )
    title = f"Errors at {format_duration(scores['lead'].values.astype('m8[s]').item())}, over all forecasts"
    figure = titled_figure(len(names) * len(labels), 2, title, scores.attrs.get("origin", ""))
    panels = iter(figure.axes)
    for name in names:
        chosen = scores.sel(channel=name, model=labels).transpose("model", ...)
        channel = Channel("error", chosen["units"].item(), "error")
        bias, rmse = chosen["bias_map"].values, chosen["rmse_map"].values
        for index, label in enumerate(labels):
            draw_map(next(panels), bias[index], places, f"{label}: {name} bias", channel, colour_range(bias, True))
            draw_map(
                next(panels), rmse[index], places, f"{label}: {name} RMSE", channel, (0, colour_range(rmse, True)[1])
            )
    return figure


def power_spectra(scores: xr.Dataset, names: list[str]) -> Figure:
    """Draw each model's `power_spectrum` beside the truth's, with a panel for each channel and a few leads."""
    leads = scores["lead"].values
    leads = leads[np.unique(np.linspace(0, len(leads) - 1, _MOST_LEADS).round().astype(int))]
    title = "Zonal power spectra: a forecast that falls below the truth is blurred at those scales"
    figure = figure_for_curves(len(names) * len(leads), title, scores.attrs.get("origin", ""), across=len(leads))
    waves, panels = scores.isel(wavenumber=slice(1, None)), iter(figure.axes)
    for name in names:
        for lead in leads:
            axes, chosen = next(panels), waves.sel(channel=name, lead=lead)
            axes.plot(chosen["wavenumber"], chosen["truth_power_spectrum"], "black", linewidth=2, label=" truth")
            for power in chosen["power_spectrum"].dropna("model", how="all").transpose("model", ...):
                axes.plot(chosen["wavenumber"], power, label=legend_label(power["model"].item()))
            if (chosen["truth_power_spectrum"] > 0).any():
                axes.set(xscale="log", yscale="log")
            axes.set_title(f"{name} at {format_duration(lead.astype('m8[s]').item())}")
            axes.set(xlabel="waves round the globe", ylabel=escaped(f"power, ({chosen['units'].item()})\u00b2"))
    add_legend(figure)
    return figure
