"""Figures: a run's maps and curves, and the fields of a forecast file."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.figure import Figure

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import is_zarr
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap, Series, open_series
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.curves import error_by_lead, learning_curves
from dco_cli.evaluation.evaluate import evaluate
from dco_cli.evaluation.maps import colour_range, draw_map, is_signed, titled_figure
from dco_cli.runs import Run
from dco_cli.storage.disk import unused_path
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Location, Workspace, as_path
from dco_cli.times import Leads, format_duration, format_span, format_time, parse_leads, parse_time
from dco_cli.variables import parse_channels

_MOST_CHANNELS = 8
_FORMATS = (".png", ".pdf", ".svg")
_RUN_OPTIONS = {"maps": ("lead", "time", "data", "truth"), "curves": (), "leads": ("lead", "data", "truth")}
_FILE_OPTIONS = ("time", "member", "overlap", "rename")


def plot(
    thing: Location | None = None,
    *,
    kind: Literal["maps", "curves", "leads"] = "maps",
    lead: Leads | None = None,
    channels: str | Iterable[str] | None = None,
    time: str | datetime | None = None,
    data: Location | None = None,
    truth: Location | None = None,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    rename: Renames | None = None,
    output: Location | None = None,
    workdir: Location | None = None,
) -> Path:
    """Draw a run, or a file of fields, and return the picture's path. See `dco plot --help`."""
    if kind not in _RUN_OPTIONS:
        raise DcoError(f"--kind is 'maps', 'curves' or 'leads', not '{kind}'.")
    if output is not None and Path(output).suffix.lower() not in _FORMATS:
        raise DcoError(f"Cannot write {output}: a picture's file ends in {listing(_FORMATS)}.")
    channels = None if channels is None else parse_channels(channels)
    at = None if time is None else parse_time(time)
    file = None if thing is None else _as_file(thing)
    given: dict[str, object] = {"lead": lead, "time": time, "data": data, "truth": truth}
    given |= {"member": member, "overlap": overlap, "rename": rename}
    drawn, applying = ("a file", _FILE_OPTIONS) if file else (f"a run's {kind}", _RUN_OPTIONS[kind])
    if idle := [f"--{key}" for key, value in given.items() if value is not None and key not in applying]:
        takes = listing(f"--{key}" for key in ("channels", *applying))
        raise DcoError(f"{listing(idle)} does not apply to {drawn}. What does: {takes}.")
    if file:
        if kind != "maps":
            raise DcoError(f"--kind {kind} draws a run, and {thing} is a file.")
        with open_series(file, member, overlap, rename=rename, wanted=channels or ()) as series:
            stem, figure = file.stem, _file_maps(series, file.name, channels, at)
    else:
        run = Run.find(thing, workdir)
        stem, names = run.name, _chosen(channels, run.manifest.data.targets)
        if kind == "curves":
            figure = learning_curves(run, names)
        elif kind == "leads":
            figure = error_by_lead(evaluate(run.path, lead=lead, data=data, truth=truth, workdir=workdir), names)
        else:
            leads = run.manifest.leads[-1:] if lead is None else parse_leads(lead)
            if len(leads) > 1:
                raise DcoError("Maps are of one --lead. For several, use --kind leads.")
            dataset = DataSet.matching(run.manifest.data, data, workdir, run.manifest.data_name)
            figure = _run_maps(
                run, dataset, dataset if truth is None else DataSet.find(truth, workdir), names, leads[0], at
            )
    path = as_path(output) if output else unused_path(Workspace(workdir).root / f"{stem}-{kind}.png")
    with staged(path) as aside:
        figure.savefig(aside, dpi=110)
    return path


def _as_file(thing: Location) -> Path | None:
    """None where it is a run. A NetCDF file that is missing is still a file."""
    path = as_path(thing)
    return path if path.is_file() or is_zarr(path) or (path.suffix == ".nc" and not path.is_dir()) else None


def _chosen(channels: list[str] | None, held: list[str], usual: list[str] | None = None) -> list[str]:
    names = channels or (usual or held)[:_MOST_CHANNELS]
    if missing := [name for name in names if name not in held]:
        raise DcoError(f"There is no {listing(missing)} to plot. Choose from {listing(held, 60)}.")
    return names


def _position(times: np.ndarray, at: np.datetime64 | None, what: str) -> int:
    if at is not None and at not in times:
        raise DcoError(f"{format_time(at)} is not among {what}, which run {format_span(times)}.")
    return len(times) - 1 if at is None else int(np.searchsorted(times, at))


def forecast_and_truth(
    run: Run, data: DataSet, truth: DataSet, window: Windows, names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The run's forecast of one window, and what came true: each (name, row, column) on the grid of `truth`."""
    TruthSource.of(truth).require_fit(data, window)
    initial_time, valid_time = data.times[window.current], data.times[window.targets]
    observed = truth.read_at(names, valid_time)[0]
    fields = data.read_at(data.manifest.changing_inputs, run.input_times(initial_time))
    forecast = run.predict(fields, initial_time, run.points_on(truth.grid), (valid_time - initial_time).tolist())[0, 0]
    columns = [data.manifest.targets.index(name) for name in names]
    return forecast[columns].reshape(observed.shape), observed


def _run_maps(
    run: Run, data: DataSet, truth: DataSet, names: list[str], lead: timedelta, at: np.datetime64 | None
) -> Figure:
    windows = data.windows("test", lead)
    window = windows[[_position(data.times[windows.current], at, "the test period's initial times")]]
    predicted, observed = forecast_and_truth(run, data, truth, window, names)
    start = format_time(data.times[window.current[0]])
    title = f"{run.name}: {format_duration(lead)} ahead from {start} (test period)"
    figure = titled_figure(len(names), 3, title, truth.manifest.origin)
    panels = iter(figure.axes)
    for channel, ours, true in zip(data.manifest.channels(names), predicted, observed, strict=True):
        limits = colour_range(true, is_signed(channel))
        draw_map(next(panels), true, truth.grid, f"{channel.name} truth", channel, limits)
        draw_map(next(panels), ours, truth.grid, f"{channel.name} forecast", channel, limits)
        label = f"{channel.name} forecast minus truth, RMSE {np.sqrt(truth.grid.mean_square(ours - true)):.3g}"
        draw_map(next(panels), ours - true, truth.grid, label, channel, colour_range(ours - true, True))
    return figure


def _file_maps(series: Series, name: str, channels: list[str] | None, at: np.datetime64 | None) -> Figure:
    all_changing = [held for held in series.channels if not series.is_static(held)]
    names = _chosen(channels, list(series.channels), all_changing)
    changing, when, title = [held for held in names if held in all_changing], None, name
    if changing:
        if not len(times := series.shared_times(changing)):
            raise DcoError(f"{listing(changing)} share no time. Choose some that do with --channels.")
        when = times[[_position(times, at, "the file's valid times")]]
        title = f"{name}, valid at {format_time(when[0])}"
    figure = titled_figure(len(names), 1, title, series.origin, (10, 4.6))
    for axes, channel in zip(figure.axes, (series.channels[held] for held in names), strict=True):
        grid, dates = next(iter(series.grids(channel.name))), when if channel.name in changing else None
        field = np.ma.masked_invalid(series.read([channel], dates, grid, allow_nan=True)[0, 0])
        limits = colour_range(field.compressed(), is_signed(channel)) if field.count() else (0, 1)
        draw_map(axes, field, grid, f"{channel.name}: {channel.long_name}", channel, limits)
    return figure
