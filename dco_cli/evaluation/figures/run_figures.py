"""Figures of a run: its forecast beside the truth, and its learning curves."""

from datetime import timedelta

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dco_cli.data.dataset import DataSet
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows
from dco_cli.evaluation.figures.layout import escaped, figure_for_curves, titled_figure
from dco_cli.evaluation.figures.map_figures import position_of
from dco_cli.evaluation.figures.maps import colour_range, draw_map, is_signed
from dco_cli.evaluation.verification import scored_windows
from dco_cli.geometry.grid import Grid
from dco_cli.runs import LOG, Run
from dco_cli.times import format_duration, format_lead_range, format_time

_LEGEND_POINTS = 8


def forecast_and_truth(
    run: Run, data: DataSet, truth: DataSet, window: Windows, names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The run's members for one window, (member, name, row, column), and what came true, on the grid of `truth`."""
    TruthSource.of(truth).require_fit(data, window)
    initial_time, valid_time = data.times[window.current], data.times[window.targets]
    observed = truth.read_at(names, valid_time)[0]
    fields = data.read_at(data.manifest.changing_inputs, run.input_times(initial_time))
    leads = (valid_time - initial_time).tolist()
    run.require_leads(leads, names)
    members = run.predict(fields, initial_time, run.points_on(truth.grid), leads, run.members(), names)[0, :, 0]
    return members.reshape(-1, *observed.shape), observed


def run_maps(
    run: Run, data: DataSet, truth: DataSet, names: list[str], lead: timedelta, initial_time: np.datetime64 | None
) -> Figure:
    """Draw the truth, the forecast and its error for each target, from a time of the test period or else its last.

    An ensemble's forecast is its mean, and its spread is drawn too.
    """
    windows = scored_windows(data, "test", lead, [run.task.step])
    position = position_of(data.times[windows.current], initial_time, "the test period's initial times")
    window = windows[[position]]
    members, observations = forecast_and_truth(run, data, truth, window, names)

    start = format_time(data.times[window.current[0]])
    title = f"{run.name}: {format_duration(lead)} ahead from {start} (test period)"
    figure = titled_figure(len(names), 3 + (len(members) > 1), title, truth.manifest.origin)
    panels, grid = iter(figure.axes), truth.grid
    for index, channel in enumerate(data.manifest.channels(names)):
        forecast, observed = members[:, index].mean(0), observations[index]
        limits = colour_range(observed, is_signed(channel))
        draw_map(next(panels), observed, grid, f"{channel.name} truth", channel, limits)
        draw_map(next(panels), forecast, grid, f"{channel.name} forecast", channel, limits)
        error = forecast - observed
        label = f"{channel.name} forecast minus truth, RMSE {_root_mean_square(error, grid):.3g}"
        draw_map(next(panels), error, grid, label, channel, colour_range(error, centred=True))
        if len(members) > 1:
            spread = members[:, index].std(0, ddof=1)
            label = f"{channel.name} spread of {len(members)} members, {_root_mean_square(spread, grid):.3g}"
            draw_map(next(panels), spread, grid, label, channel, (0, colour_range(spread, False)[1] or 1))
    return figure


def _root_mean_square(field: np.ndarray, grid: Grid) -> float:
    """Area-weighted, over the points that have a value."""
    return float(np.sqrt(grid.mean_square(np.nan_to_num(field)) / grid.mean(~np.isnan(field))))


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
