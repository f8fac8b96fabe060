"""Figures of an ensemble: plumes at points, maps of its spread, and rank histograms."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from scipy.stats import circmean, circstd

from dco_cli.evaluation.figures.layout import add_legend, escaped, figure_for_curves, legend_label, titled_figure
from dco_cli.evaluation.figures.maps import colour_range, draw_map, is_signed
from dco_cli.geometry.grid import Grid
from dco_cli.times import format_duration, format_time
from dco_cli.variables import DIRECTION, Channel

_PLUME_INCHES = (5.2, 2.6)
_MOST_POINTS = 4
_MOST_LINES = 50
_MOST_MAPS = 3
_MOST_LEADS = 6
_BAND = (0.1, 0.5, 0.9)
_LEGEND_POINTS = 8


def plumes(forecast: xr.Dataset, names: list[str]) -> Figure:
    """Draw the members or the quantiles from the last initial time, with a row for each point and channel.

    `forecast` is on `time`, `prediction_timedelta`, `point`, and `number` or `quantile`.
    """
    latest, count = forecast.isel(time=-1), forecast.sizes["point"]
    title = f"{forecast.attrs.get('title', 'Forecast')}, from {format_time(forecast['time'].values[-1])}"
    if count > _MOST_POINTS:
        title += f", at the first {_MOST_POINTS} of {count:,} points"
    points = range(min(count, _MOST_POINTS))
    figure = titled_figure(len(names), len(points), title, forecast.attrs.get("source", ""), _PLUME_INCHES)
    valid_times, panels = (latest["time"] + latest["prediction_timedelta"]).values, iter(figure.axes)
    for name in names:
        for point in points:
            axes, values = next(panels), latest[name].isel(point=point).transpose("prediction_timedelta", ...).load()
            _draw_plume(axes, valid_times, values)
            axes.set(title=escaped(f"{name} at {values['name'].item()}"), ylabel=escaped(values.attrs.get("units", "")))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    figure.axes[0].legend(fontsize=_LEGEND_POINTS)
    figure.supxlabel("valid time (UTC)", fontsize=10)
    return figure


def _draw_plume(axes: Axes, valid_times: np.ndarray, values: xr.DataArray) -> None:
    """`values` is (lead, member or quantile)."""
    if values.attrs.get("standard_name") == DIRECTION or len(valid_times) == 1:  # lines would cross the compass
        axes.plot(valid_times, values.values, ".", color="C0", markersize=3)[0].set_label(str(values.dims[1]))
        return
    if "number" in values.dims:
        lines = axes.plot(valid_times, values.values[:, :_MOST_LINES], color="grey", linewidth=0.5, alpha=0.7)
        lines[0].set_label(f"{len(lines)} of {values.sizes['number']} members")
        values = values.quantile(_BAND, "number").transpose("prediction_timedelta", ...)
    levels, columns = values["quantile"].values, values.values.T
    for outer in range(len(levels) // 2):
        label = f"{100 * levels[outer]:g}% to {100 * levels[-1 - outer]:g}%"
        axes.fill_between(valid_times, columns[outer], columns[-1 - outer], color="C0", alpha=0.25, lw=0, label=label)
    if len(levels) % 2:
        middle = len(levels) // 2
        axes.plot(valid_times, columns[middle], color="C0", linewidth=2, label=f"{100 * levels[middle]:g}%")


def spread_maps(forecast: xr.Dataset, names: list[str]) -> Figure:
    """Draw the mean, the spread and the first member, or some quantiles and their range.

    `forecast` has one `time` and one `prediction_timedelta`, and is on `latitude`, `longitude`, and `number` or
    `quantile`.
    """
    chosen = forecast.sortby(["latitude", "longitude"])
    wanted = (forecast["time"] + forecast["prediction_timedelta"]).values.flat[0]
    ahead = format_duration(chosen["prediction_timedelta"].values.astype("m8[s]").item())
    title = f"{forecast.attrs.get('title', 'Forecast')}: {ahead} ahead, valid at {format_time(wanted)}"

    figure = titled_figure(len(names), _MOST_MAPS, title, forecast.attrs.get("source", ""))
    grid, panels = Grid.of(chosen["latitude"].values, chosen["longitude"].values), iter(figure.axes)
    for name in names:
        values = chosen[name].transpose(..., "latitude", "longitude").load()
        channel = Channel(name, values.attrs.get("units", ""), name, values.attrs.get("standard_name"))
        fields, spread_label, spread = _summary_maps(values)
        limits = colour_range(values.values, is_signed(channel))
        for label, field in fields.items():
            draw_map(next(panels), field, grid, f"{name} {label}", channel, limits)
        draw_map(
            next(panels), spread, grid, f"{name} {spread_label}", channel, (0, colour_range(spread, False)[1] or 1)
        )
    return figure


def _summary_maps(values: xr.DataArray) -> tuple[dict[str, np.ndarray], str, np.ndarray]:
    """Two labelled maps of the field, and then the label and the map of its spread."""
    maps, is_direction = values.values, values.attrs.get("standard_name") == DIRECTION
    if "quantile" in values.dims:
        low, high = (f"{100 * level:g}%" for level in values["quantile"].values[[0, -1]])
        width = (maps[-1] - maps[0]) % 360 if is_direction else maps[-1] - maps[0]
        return {f"lower quantile, {low}": maps[0], f"upper quantile, {high}": maps[-1]}, f"{high} minus {low}", width
    if is_direction:
        mean, spread = circmean(maps, 360, axis=0), circstd(maps, 360, axis=0)
    else:
        mean, spread = maps.mean(0), maps.std(0, ddof=min(1, len(maps) - 1))
    fields = {f"member {values['number'].values[0]}": maps[0], f"mean of {len(maps)} members": mean}
    return fields, "spread (standard deviation)", spread


def rank_histograms(histograms: xr.DataArray, names: list[str]) -> Figure:
    """Draw shares on `lead`, `model`, `channel` and `rank`: a panel for each channel and lead."""
    histograms = histograms.dropna("model", how="all")
    leads = histograms["lead"].values
    leads = leads[np.unique(np.linspace(0, len(leads) - 1, _MOST_LEADS).round().astype(int))]
    period = f" in the {histograms.attrs['split']} period" if "split" in histograms.attrs else ""
    title = f"Rank histograms{period}: a flat one is calibrated, and a U has too little spread"
    figure = figure_for_curves(len(names) * len(leads), title, histograms.attrs.get("origin", ""), min(3, len(leads)))
    panels = iter(figure.axes)
    for name in names:
        for lead in leads:
            axes = next(panels)
            for index, shares in enumerate(histograms.sel(channel=name, lead=lead).transpose("model", "rank")):
                style = {"fill": True, "alpha": 0.6} if index == 0 else {"baseline": None}
                # Ensembles of any size share the axes: each bar is over its even share.
                if len(own := shares.dropna("rank").values):
                    edges = np.linspace(0, 1, len(own) + 1)
                    axes.stairs(len(own) * own, edges, label=legend_label(shares["model"].item()), **style)
            axes.axhline(1, color="black", linestyle=":", linewidth=0.8)
            label = f"{name} at {format_duration(lead.astype('m8[s]').item())}"
            axes.set(
                title=label,
                xlabel="share of members below the truth",
                ylabel="cases over an even share",
                ylim=(0, None),
            )
    add_legend(figure)
    return figure
