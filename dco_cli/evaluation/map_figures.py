"""Figures of maps: a run's forecast beside the truth, and the fields of a file or a Dataset."""

from datetime import timedelta

import numpy as np
from matplotlib.figure import Figure

from dco_cli.data.dataset import DataSet
from dco_cli.data.naming import units_of
from dco_cli.data.series import Series
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.layout import titled_figure
from dco_cli.evaluation.maps import colour_range, draw_map, is_signed
from dco_cli.evaluation.verification import scored_windows
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.runs import Run
from dco_cli.times import format_duration, format_span, format_time
from dco_cli.variables import Channel

_WIDE_MAP_INCHES = (10, 4.6)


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
    position = _position(data.times[windows.current], initial_time, "the test period's initial times")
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


def field_maps(
    series: Series, names: list[str], title: str, valid_time: np.datetime64 | None, as_given: bool
) -> Figure:
    """Draw each of these channels, at one valid time or else at the last that they share.

    Each is on its own grid or, from a mesh, on a regular one.
    With `as_given`, values keep their own units and may lie outside their variable's range, as a difference does.
    """
    changing = [name for name in names if not series.is_static(name)]
    when = None
    if changing:
        times = series.shared_times(changing)
        if not len(times):
            raise DcoError(f"{listing(changing)} share no time. Choose some that do with --channels.")
        when = times[[_position(times, valid_time, "the fields' valid times")]]
        title = f"{title}, valid at {format_time(when[0])}"

    figure = titled_figure(len(names), 1, title, series.origin, _WIDE_MAP_INCHES)
    for axes, name in zip(figure.axes, names, strict=True):
        channel, own_grid = series.channels[name], next(iter(series.grids(name)))
        grid = own_grid.bounding_grid() if isinstance(own_grid, Mesh) else own_grid
        is_centred = is_signed(channel)
        if as_given:  # with no standard name, it is no longer a known variable
            channel = Channel(name, units_of(series.holders(name)[0].array), channel.long_name)
        values = series.read([channel], when if name in changing else None, grid, allow_nan=True)
        field = np.ma.masked_invalid(values[0, 0])
        limits = colour_range(field, is_centred)
        draw_map(axes, field, grid, f"{name}: {channel.long_name}", channel, limits)
    return figure


def _position(times: np.ndarray, wanted: np.datetime64 | None, description: str) -> int:
    """Where `wanted` lies among the ascending `times`. None is the last."""
    if wanted is None:
        return len(times) - 1
    if wanted not in times:
        raise DcoError(f"{format_time(wanted)} is not among {description}, which run {format_span(times)}.")
    return int(np.searchsorted(times, wanted))
