"""From a run, a file, or what another function returned, to the figure that suits it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar, overload

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import is_zarr
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap, open_series
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.curves import POINT_DIMS, SCORE_DIMS, error_by_lead, learning_curves, meteograms
from dco_cli.evaluation.evaluate import evaluate
from dco_cli.evaluation.map_figures import field_maps, run_maps
from dco_cli.runs import Run
from dco_cli.storage.disk import unused_path
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Location, Workspace, as_path
from dco_cli.text import Words
from dco_cli.time_values import Time, as_time
from dco_cli.times import Leads, parse_leads
from dco_cli.variables import parse_channels

Drawable = Location | xr.Dataset | xr.DataArray
Kind = Literal["maps", "curves", "leads"]
_Xarray = TypeVar("_Xarray", xr.Dataset, xr.DataArray)

_MOST_CHANNELS = 8
_FORMATS = (".png", ".pdf", ".svg")
_DOTS_PER_INCH = 110
# The options that each figure takes, beside its channels.
_RUN_OPTIONS = {"maps": ("lead", "time", "data", "truth"), "curves": (), "leads": ("lead", "data", "truth")}
_FIELD_OPTIONS = ("time", "member", "overlap", "rename")


@dataclass(frozen=True)
class _Options:
    """The arguments of `plot` that say what to show. None leaves the choice to the figure."""

    kind: Kind | None
    channels: list[str] | None
    lead: Leads | None
    time: np.datetime64 | None
    data: Location | None
    truth: Location | None
    member: str | int | None
    overlap: Overlap | None
    rename: Renames | None

    def require_only(self, applying: Iterable[str], drawn: str, kind: Kind | None) -> None:
        """Refuse what would be ignored in drawing `drawn`, which is a figure of this `kind`."""
        if self.kind not in (None, kind):
            raise DcoError(f"--kind {self.kind} draws a run, and this is {drawn}.")
        taken = ("channels", *applying)
        given = [name for name, value in vars(self).items() if value is not None and name != "kind"]
        if idle := [f"--{name}" for name in given if name not in taken]:
            options = listing(f"--{name}" for name in taken)
            raise DcoError(f"{listing(idle)} does not apply to {drawn}. What does: {options}.")

    def channels_among(self, available: list[str], usual: list[str] | None = None) -> list[str]:
        """Those asked for, or else the first few of the `usual` ones, which are by default all that are available."""
        names = self.channels or (usual or available)[:_MOST_CHANNELS]
        if missing := [name for name in names if name not in available]:
            raise DcoError(f"There is no {listing(missing)} to plot. Choose from {listing(available, 60)}.")
        return names


@overload
def plot(
    thing: Drawable | None = ...,
    *,
    kind: Kind | None = ...,
    lead: Leads | None = ...,
    channels: Words | None = ...,
    time: Time | None = ...,
    data: Location | None = ...,
    truth: Location | None = ...,
    member: str | int | None = ...,
    overlap: Overlap | None = ...,
    rename: Renames | None = ...,
    output: Location | None = ...,
    figure: Literal[False] = ...,
    workdir: Location | None = ...,
) -> Path: ...
@overload
def plot(
    thing: Drawable | None = ...,
    *,
    kind: Kind | None = ...,
    lead: Leads | None = ...,
    channels: Words | None = ...,
    time: Time | None = ...,
    data: Location | None = ...,
    truth: Location | None = ...,
    member: str | int | None = ...,
    overlap: Overlap | None = ...,
    rename: Renames | None = ...,
    output: Location | None = ...,
    figure: Literal[True],
    workdir: Location | None = ...,
) -> Figure: ...
def plot(
    thing: Drawable | None = None,
    *,
    kind: Kind | None = None,
    lead: Leads | None = None,
    channels: Words | None = None,
    time: Time | None = None,
    data: Location | None = None,
    truth: Location | None = None,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    rename: Renames | None = None,
    output: Location | None = None,
    figure: bool = False,
    workdir: Location | None = None,
) -> Path | Figure:
    """Draw a run, weather fields, a forecast or scores.

    Args:
        thing: A run's name or folder, a file of fields, or an xarray Dataset or DataArray. Fields and forecasts on a
            grid are drawn as maps, forecasts at points against time, and the scores of `evaluate` against lead: the
            RMSE of a Dataset, or any one score as a DataArray. Default: the newest run whose model is installed.
        kind: What to draw of a run: "maps" of the truth, the forecast and its error, learning "curves", or the error
            at its "leads". Default: "maps".
        lead: The lead time of a run's maps, or those of its errors. Default: its longest for maps, and else all.
        channels: Those to draw, such as "z500,t850". Default: the first eight.
        time: A run's initial time in the test period, or the valid time of fields: a string, or a date of Python,
            NumPy, pandas or xarray. Default: the last.
        data: The run's data set, if it is not in the work folder.
        truth: A finer data set of the same times, to compare a run with.
        member: Which member to read from an ensemble.
        overlap: Which copy to take of a time that comes twice with different values: "first" or "last".
        rename: The channels' names for variables that have others, such as `{"H500": "z500"}`.
        output: A .png, .pdf or .svg file. Default: a new PNG in the work folder or, with `figure`, no file.
        figure: Return the matplotlib Figure, to show or to change.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        The picture's path or, with `figure`, the Figure.
    """
    if output is not None and Path(output).suffix.lower() not in _FORMATS:
        raise DcoError(f"Cannot write {output}: a picture's file ends in {listing(_FORMATS)}.")
    options = _Options(
        kind=kind,
        channels=None if channels is None else parse_channels(channels),
        lead=lead,
        time=None if time is None else as_time(time),
        data=data,
        truth=truth,
        member=member,
        overlap=overlap,
        rename=rename,
    )
    stem, drawing = _draw(thing, options, workdir)
    if figure and output is None:
        return drawing
    path = unused_path(Workspace(workdir).root / f"{stem}.png") if output is None else as_path(output)
    with staged(path) as aside:
        drawing.savefig(aside, dpi=_DOTS_PER_INCH)
    return drawing if figure else path


def _draw(thing: Drawable | None, options: _Options, workdir: Location | None) -> tuple[str, Figure]:
    """The figure, with a name for its file."""
    if isinstance(thing, xr.Dataset | xr.DataArray):
        if 0 in thing.sizes.values():
            raise DcoError(f"There is nothing to plot in an empty selection, of sizes {dict(thing.sizes)}.")
        if set(SCORE_DIMS) <= set(thing.coords):
            options.require_only((), "a table of scores", "leads")
            return "scores-leads", _draw_scores(thing, options)
        if {"name", "time", "prediction_timedelta"} <= set(thing.coords) and "latitude" not in thing.dims:
            options.require_only((), "a forecast at points", None)
            return "points", _draw_points(thing, options)
        options.require_only(_FIELD_OPTIONS, f"a {type(thing).__name__} of fields", "maps")
        return "fields-maps", _draw_fields(thing, thing.attrs.get("title", "Fields"), options)

    if thing is not None and _is_file(file := as_path(thing)):
        options.require_only(_FIELD_OPTIONS, "a file", "maps")
        return f"{file.stem}-maps", _draw_fields(file, file.name, options)

    kind = options.kind or "maps"
    options.require_only(_RUN_OPTIONS[kind], f"a run's {kind}", kind)
    run = Run.newest_loadable(workdir) if thing is None else Run.find(thing, workdir)
    return f"{run.name}-{kind}", _draw_run(run, options, workdir)


def _is_file(path: Path) -> bool:
    """As against a run. A NetCDF file that is missing is still a file."""
    return path.is_file() or is_zarr(path) or (path.suffix == ".nc" and not path.is_dir())


def _draw_run(run: Run, options: _Options, workdir: Location | None) -> Figure:
    manifest = run.manifest
    names = options.channels_among(manifest.data.targets)
    if options.kind == "curves":
        return learning_curves(run, names)
    if options.kind == "leads":
        scores = evaluate(run.path, lead=options.lead, data=options.data, truth=options.truth, workdir=workdir)
        return _draw_scores(scores, options)
    leads = manifest.leads[-1:] if options.lead is None else parse_leads(options.lead)
    if len(leads) > 1:
        raise DcoError("Maps are of one --lead. For several, use --kind leads.")
    data = DataSet.matching(manifest.data, options.data, workdir, manifest.data_name)
    truth = data if options.truth is None else DataSet.find(options.truth, workdir)
    return run_maps(run, data, truth, names, leads[0], options.time)


def _draw_fields(fields: Path | xr.Dataset | xr.DataArray, title: str, options: _Options) -> Figure:
    wanted = options.channels or ()
    with open_series(fields, options.member, options.overlap, rename=options.rename, wanted=wanted) as series:
        changing = [name for name in series.channels if not series.is_static(name)]
        names = options.channels_among(list(series.channels), usual=changing)
        return field_maps(series, names, title, options.time, as_given=not isinstance(fields, Path))


def _draw_scores(scores: xr.Dataset | xr.DataArray, options: _Options) -> Figure:
    if isinstance(scores, xr.Dataset):
        if "rmse" not in scores:
            raise DcoError(f"These scores have no rmse. Give one of them as a DataArray: {listing(scores)}.")
        scores = scores["rmse"].assign_attrs(scores.attrs)
    score = _with_dims(scores, SCORE_DIMS)
    return error_by_lead(score, options.channels_among(score["channel"].values.tolist()))


def _draw_points(forecast: xr.Dataset | xr.DataArray, options: _Options) -> Figure:
    if isinstance(forecast, xr.DataArray):
        forecast = forecast.to_dataset(name=forecast.name or "field")
    names = options.channels_among([str(name) for name in forecast.data_vars])
    return meteograms(_with_dims(forecast, POINT_DIMS), names)


def _with_dims(values: _Xarray, dims: tuple[str, ...]) -> _Xarray:
    """On exactly these dimensions. Those that a selection, such as `sel(channel="z500")`, took away are put back."""
    if others := [dim for dim in values.dims if dim not in dims]:
        raise DcoError(f"Cannot plot along {listing(others)}. Select one value of each, to leave {listing(dims)}.")
    return values.expand_dims([dim for dim in dims if dim not in values.dims])
