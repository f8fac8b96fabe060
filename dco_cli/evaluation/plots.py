"""From a run, a file, or what another function returned, to the figure that suits it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar, overload

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import DECODER_LOCK, is_zarr
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap, open_series
from dco_cli.data.store import ENSEMBLE_DIMS, FORECAST_MARK
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.curves import POINT_DIMS, SCORE_DIMS, error_by_lead, learning_curves, meteograms
from dco_cli.evaluation.ensemble_figures import plumes, rank_histograms, spread_maps
from dco_cli.evaluation.evaluate import evaluate
from dco_cli.evaluation.map_figures import field_maps, run_maps
from dco_cli.evaluation.verification import round_leads
from dco_cli.runs import Run
from dco_cli.storage.disk import reading, unused_path
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Location, Workspace, as_path
from dco_cli.text import Words
from dco_cli.time_values import Time, as_time
from dco_cli.times import Leads, parse_leads
from dco_cli.variables import parse_channels

Drawable = Location | xr.Dataset | xr.DataArray
Kind = Literal["maps", "curves", "leads", "ranks"]
_Xarray = TypeVar("_Xarray", xr.Dataset, xr.DataArray)

_MOST_CHANNELS = 8
_FORMATS = (".png", ".pdf", ".svg")
_DOTS_PER_INCH = 110
# The options that each figure takes, beside its channels.
_SCORE_OPTIONS = ("lead", "data", "truth")
_RUN_OPTIONS = {
    "maps": ("lead", "time", "data", "truth"),
    "curves": (),
    "leads": _SCORE_OPTIONS,
    "ranks": _SCORE_OPTIONS,
}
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
            RMSE of a Dataset, or any one score as a DataArray. An ensemble's forecast is drawn as maps of its spread,
            or as plumes. Default: the newest run whose model is installed.
        kind: What to draw of a run: "maps" of the truth, the forecast and its error, learning "curves", the error at
            its "leads", or an ensemble's histograms of "ranks". Default: "maps".
        lead: The lead time of a run's maps, or those of its errors. Default: its longest for maps, and else all.
        channels: Those to draw, such as "z500,t850". Default: the first eight.
        time: A run's initial time in the test period, or the valid time of fields: a string, or a date of Python,
            NumPy, pandas or xarray. Default: the last.
        data: The run's data set, if it is not in the work folder.
        truth: A finer data set of the same times, to compare a run with.
        member: Which member of an ensemble to draw alone.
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
            kind: Kind = "ranks" if options.kind == "ranks" or _is_histogram(thing) else "leads"
            options.require_only((), "a table of scores", kind)
            return f"scores-{kind}", _draw_scores(thing, options, kind)
        if _is_at_points(thing):
            return "points", _draw_points(thing, options)
        if _is_ensemble_on_grid(thing, options):
            return "fields-maps", _draw_spread(thing, options)
        options.require_only(_FIELD_OPTIONS, f"a {type(thing).__name__} of fields", "maps")
        return "fields-maps", _draw_fields(thing, thing.attrs.get("title", "Fields"), options)

    if thing is not None and _is_file(file := as_path(thing)):
        return _draw_file(file, options)

    kind = options.kind or "maps"
    options.require_only(_RUN_OPTIONS[kind], f"a run's {kind}", kind)
    run = Run.newest_loadable(workdir) if thing is None else Run.find(thing, workdir)
    return f"{run.name}-{kind}", _draw_run(run, options, workdir)


def _is_file(path: Path) -> bool:
    """As against a run. A NetCDF file that is missing is still a file."""
    return path.is_file() or is_zarr(path) or (path.suffix == ".nc" and not path.is_dir())


def _is_histogram(scores: xr.Dataset | xr.DataArray) -> bool:
    return isinstance(scores, xr.DataArray) and "rank" in scores.dims


def _is_at_points(thing: xr.Dataset | xr.DataArray) -> bool:
    return {"name", "time", "prediction_timedelta"} <= set(thing.coords) and "latitude" not in thing.dims


def _is_ensemble_on_grid(thing: xr.Dataset | xr.DataArray, options: _Options) -> bool:
    """Whether it is one of dco's own, with no member picked out."""
    is_laid_out = {"time", "prediction_timedelta"} <= set(thing.coords) and {"latitude", "longitude"} <= set(thing.dims)
    return is_laid_out and options.member is None and any(dim in thing.dims for dim in ENSEMBLE_DIMS)


def _draw_file(file: Path, options: _Options) -> tuple[str, Figure]:
    """The reader of fields takes one member on a grid, so dco's other forecasts are opened as they are."""
    if file.suffix.lower() == ".csv":
        raise DcoError(f"Cannot plot {file}. Write the forecast to a .nc file, and plot that.")
    with DECODER_LOCK:
        forecast = None
        with suppress(OSError, ValueError):  # the reader of fields says what is wrong with it
            forecast = xr.open_dataset(file, engine="zarr" if file.is_dir() else "netcdf4", decode_timedelta=True)
        if forecast is not None:
            with forecast, reading(str(file)):
                if FORECAST_MARK in forecast.attrs and _is_at_points(forecast):
                    return f"{file.stem}-points", _draw_points(forecast, options)
                if FORECAST_MARK in forecast.attrs and _is_ensemble_on_grid(forecast, options):
                    return f"{file.stem}-maps", _draw_spread(forecast, options)
    options.require_only(_FIELD_OPTIONS, "a file", "maps")
    return f"{file.stem}-maps", _draw_fields(file, file.name, options)


def _draw_run(run: Run, options: _Options, workdir: Location | None) -> Figure:
    manifest = run.manifest
    names = options.channels_among(run.task.main_targets)
    if options.kind == "curves":
        return learning_curves(run, names)
    if options.kind in ("leads", "ranks"):
        if options.kind == "ranks":
            run.members(seed=0)  # a deterministic run is refused before any work
        scores = evaluate(run.path, lead=options.lead, data=options.data, truth=options.truth, workdir=workdir)
        return _draw_scores(scores, options, options.kind)
    data = DataSet.matching(manifest.data, options.data, workdir, manifest.data_name)
    leads = round_leads(run.task, data, "test")[-1:] if options.lead is None else parse_leads(options.lead)
    if len(leads) > 1:
        raise DcoError("Maps are of one --lead. For several, use --kind leads.")
    truth = data if options.truth is None else DataSet.find(options.truth, workdir)
    return run_maps(run, data, truth, names, leads[0], options.time)


def _draw_fields(fields: Path | xr.Dataset | xr.DataArray, title: str, options: _Options) -> Figure:
    wanted = options.channels or ()
    with open_series(fields, options.member, options.overlap, rename=options.rename, wanted=wanted) as series:
        changing = [name for name in series.channels if not series.is_static(name)]
        names = options.channels_among(list(series.channels), usual=changing)
        return field_maps(series, names, title, options.time, as_given=not isinstance(fields, Path))


def _draw_scores(scores: xr.Dataset | xr.DataArray, options: _Options, kind: Kind) -> Figure:
    """Of a whole table it draws the RMSE or, if there is one, the CRPS."""
    if isinstance(scores, xr.Dataset):
        name = "rank_histogram" if kind == "ranks" else "crps" if "crps" in scores else "rmse"
        if name not in scores:
            raise DcoError(f"These scores have no {name}. Give one of them as a DataArray: {listing(scores)}.")
        scores = scores[name].assign_attrs(scores.attrs)
    if kind == "ranks" and not _is_histogram(scores):
        raise DcoError(f"--kind ranks draws a rank_histogram, and this is {scores.name}.")
    score = _with_dims(scores, (*SCORE_DIMS, "rank") if kind == "ranks" else SCORE_DIMS)
    names = options.channels_among(score["channel"].values.tolist())
    return rank_histograms(score, names) if kind == "ranks" else error_by_lead(score, names)


def _draw_points(forecast: xr.Dataset | xr.DataArray, options: _Options) -> Figure:
    options.require_only(["member"] if "number" in forecast.dims else [], "a forecast at points", None)
    forecast, names = _with_names(forecast, options)
    if options.member is not None:
        numbers = {str(number): number for number in forecast["number"].values}
        if str(options.member) not in numbers:
            raise DcoError(f"There is no member {options.member}. Choose one of {listing(numbers, 6)}.")
        forecast = forecast.sel(number=numbers[str(options.member)])
    ensemble_dims = [dim for dim in ENSEMBLE_DIMS if dim in forecast.dims][:1]
    forecast = _with_dims(forecast, (*POINT_DIMS, *ensemble_dims))
    return plumes(forecast, names) if ensemble_dims else meteograms(forecast, names)


def _draw_spread(forecast: xr.Dataset | xr.DataArray, options: _Options) -> Figure:
    options.require_only(("time", "member"), "an ensemble's forecast", "maps")
    forecast, names = _with_names(forecast, options)
    ensemble_dim = next(dim for dim in ENSEMBLE_DIMS if dim in forecast.dims)
    dims = ("time", "prediction_timedelta", ensemble_dim, "latitude", "longitude")
    return spread_maps(_with_dims(forecast, dims), names, options.time)


def _with_names(forecast: xr.Dataset | xr.DataArray, options: _Options) -> tuple[xr.Dataset, list[str]]:
    """It as a Dataset, and the variables to draw."""
    if isinstance(forecast, xr.DataArray):
        forecast = forecast.to_dataset(name=forecast.name or "field")
    return forecast, options.channels_among([str(name) for name in forecast.data_vars])


def _with_dims(values: _Xarray, dims: tuple[str, ...]) -> _Xarray:
    """On exactly these dimensions. Those that a selection, such as `sel(channel="z500")`, took away are put back."""
    if others := [dim for dim in values.dims if dim not in dims]:
        raise DcoError(f"Cannot plot along {listing(others)}. Select one value of each, to leave {listing(dims)}.")
    return values.expand_dims([dim for dim in dims if dim not in values.dims])
