"""Figures of lines: error against lead and against training step, and forecasts at points against time."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from dco_cli.evaluation.layout import escaped, figure_for_curves
from dco_cli.evaluation.verification import ALL_BASELINES
from dco_cli.runs import LOG, Run
from dco_cli.times import format_lead_range

SCORE_DIMS = ("lead", "model", "channel")
POINT_DIMS = ("point", "prediction_timedelta", "time")

_LEGEND_POINTS = 8
_MOST_POINTS = 10  # matplotlib has as many colours
_RATIOS = ("acc", "normalised_mse", "spread_error_ratio")  # the scores that are not in their channel's units
_NEVER_NEGATIVE = ("rmse", "rmse_per_forecast", "normalised_mse", "crps", "spread")


def error_by_lead(score: xr.DataArray, names: list[str]) -> Figure:
    """Draw one score on `SCORE_DIMS`, with a panel for each of the channels `names` and a line for each model."""
    period = f" in the {score.attrs['split']} period" if "split" in score.attrs else ""
    figure = figure_for_curves(len(names), f"Error by lead{period}", score.attrs.get("origin", ""))
    hours = score["lead"].values / np.timedelta64(1, "h")
    for axes, name in zip(figure.axes, names, strict=True):
        of_channel = score.sel(channel=name)
        for model in of_channel["model"].values:
            style = "--" if model in ALL_BASELINES else "-"
            axes.plot(hours, of_channel.sel(model=model), style, marker=".", label=_legend_label(model))
        label = str(score.name or "score").replace("_", " ")
        label = label.upper() if label in ("rmse", "acc", "crps") else label
        if "units" in of_channel.coords and score.name not in _RATIOS:
            label += f" ({of_channel['units'].item()})"
        axes.set(title=name, xlabel="lead (hours)", ylabel=escaped(label), xlim=(0, None))
        if score.name in _NEVER_NEGATIVE and not (of_channel < 0).any():  # a difference of two keeps the name
            axes.set_ylim(bottom=0)
        axes.legend(fontsize=_LEGEND_POINTS)
    return figure


def learning_curves(run: Run, names: list[str]) -> Figure:
    """Draw a run's losses against the training step, and the validation RMSE of each of the targets `names`."""
    manifest, log = run.manifest, pd.read_csv(run.path / LOG)
    title = f"{run.name}: learning curves at {format_lead_range(manifest.leads)}"
    figure = figure_for_curves(len(names) + 1, title, manifest.data.origin)
    loss, *panels = figure.axes
    loss.plot(log["step"], log["train_loss"], label="training")
    loss.plot(log["step"], log["val_loss"], label="validation")
    loss.set(title="loss", yscale="log")
    for axes, channel in zip(panels, manifest.data.channels(names), strict=True):
        axes.plot(log["step"], log[f"val_rmse_{channel.name}"], color="C1", label="validation")
        axes.axhline(run.best.persistence_rmse[channel.name], color="grey", linestyle="--", label="persistence")
        axes.set(title=channel.name, ylabel=escaped(f"RMSE ({channel.units})"), ylim=(0, None))
    for axes in figure.axes:
        axes.axvline(run.best.step, color="black", linewidth=0.6, linestyle=":", label="weights kept")
        axes.set_xlabel("step")
        axes.legend(fontsize=_LEGEND_POINTS)
    return figure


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
            first_line.set_label(_legend_label(values["name"].item()))
        axes.set(title=name, xlabel="valid time (UTC)", ylabel=escaped(forecast[name].attrs.get("units", "")))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.legend(fontsize=_LEGEND_POINTS)
    return figure


def _legend_label(name: object) -> str:
    """With a space before it, since matplotlib leaves out a label that starts with an underscore."""
    return escaped(f" {name}")
