"""Figures of lines: error against lead, and forecasts at points against time."""

import numpy as np
import xarray as xr
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from dco_cli.evaluation.baselines import ALL_BASELINES
from dco_cli.evaluation.figures.layout import add_legend, escaped, figure_for_curves, legend_label

POINT_DIMS = ("point", "prediction_timedelta", "time")

_LEGEND_POINTS = 8
_MOST_POINTS = 10  # matplotlib has as many colours
_RATIOS = ("acc", "normalised_mse", "spread_error_ratio")  # the scores that are not in their channel's units
_IDEALS = {"bias": 0, "spread_error_ratio": 1}
_NEVER_NEGATIVE = ("rmse", "rmse_per_forecast", "normalised_mse", "crps", "spread")


def error_by_lead(score: xr.DataArray, names: list[str]) -> Figure:
    """Draw one score against lead, with a panel for each of the channels `names` and a line for each model."""
    period = f" in the {score.attrs['split']} period" if "split" in score.attrs else ""
    figure = figure_for_curves(len(names), f"{_score_name(score)} by lead{period}", score.attrs.get("origin", ""))
    hours = score["lead"].values / np.timedelta64(1, "h")
    for axes, name in zip(figure.axes, names, strict=True):
        of_channel = score.sel(channel=name)
        for index, model in enumerate(of_channel["model"].values):
            values, style = of_channel.sel(model=model).values, "--" if model in ALL_BASELINES else "-"
            if (has := ~np.isnan(values)).any():  # models may have different leads
                axes.plot(hours[has], values[has], style, color=f"C{index}", marker=".", label=legend_label(model))
        if score.name in _IDEALS:
            axes.axhline(_IDEALS[str(score.name)], color="black", linestyle=":", linewidth=0.8)
        label = _score_name(score)
        if "units" in of_channel.coords and score.name not in _RATIOS:
            label += f" ({of_channel['units'].item()})"
        axes.set(title=name, xlabel="lead (hours)", ylabel=escaped(label), xlim=(0, None))
        if score.name in _NEVER_NEGATIVE and not (of_channel < 0).any():  # a difference of two keeps the name
            axes.set_ylim(bottom=0)
    add_legend(figure)
    return figure


def _score_name(score: xr.DataArray) -> str:
    name = str(score.name or "score").replace("_", " ")
    return name.upper() if name in ("rmse", "acc", "crps") else name


def meteograms(forecast: xr.Dataset, names: list[str]) -> Figure:
    """Draw a forecast on `POINT_DIMS` against valid time, with a panel for each channel and a colour for each point.

    Each initial time has a line through its leads. With a single lead, one line joins all initial times.
    """
    count, title = forecast.sizes["point"], forecast.attrs.get("title", "Forecast")
    if count > _MOST_POINTS:
        title += f", at the first {_MOST_POINTS} of {count:,} points"
    figure = figure_for_curves(len(names), title, forecast.attrs.get("source", ""))
    has_one_lead = forecast.sizes["prediction_timedelta"] == 1
    along, across = ("time", "prediction_timedelta") if has_one_lead else ("prediction_timedelta", "time")
    valid_times = (forecast["time"] + forecast["prediction_timedelta"]).transpose(along, across).values
    for axes, name in zip(figure.axes, names, strict=True):
        for index in range(min(count, _MOST_POINTS)):
            values = forecast[name].isel(point=index).transpose(along, across)
            first_line, *_ = axes.plot(valid_times, values.values, color=f"C{index}", marker=".")
            first_line.set_label(legend_label(values["name"].item()))
        axes.set(title=name, xlabel="valid time (UTC)", ylabel=escaped(forecast[name].attrs.get("units", "")))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.legend(fontsize=_LEGEND_POINTS)
    return figure
