"""From a run, a file, or what another function returned, to the figure that suits it."""

import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, TypeVar, cast, overload

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import DECODER_LOCK, is_zarr
from dco_cli.data.forecast_files import open_forecasts
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap, open_series
from dco_cli.data.stations.report_tables import Sources, as_list
from dco_cli.data.store import ENSEMBLE_DIMS, FORECAST_MARK
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.baselines import ALL_BASELINES
from dco_cli.evaluation.breakdowns import KINDS
from dco_cli.evaluation.cases import round_leads
from dco_cli.evaluation.entrants import is_run
from dco_cli.evaluation.evaluate import evaluate
from dco_cli.evaluation.figures.curves import POINT_DIMS, error_by_lead, meteograms
from dco_cli.evaluation.figures.ensemble_figures import plumes, rank_histograms, spread_maps
from dco_cli.evaluation.figures.error_figures import error_maps, power_spectra
from dco_cli.evaluation.figures.map_figures import field_maps, forecast_maps, position_of
from dco_cli.evaluation.figures.run_figures import learning_curves, run_maps
from dco_cli.evaluation.picking import at_points, one_case, pick_case
from dco_cli.evaluation.tables import SCORE_DIMS
from dco_cli.evaluation.truths import data_set_among
from dco_cli.geometry.stations import Stations
from dco_cli.runs import Run
from dco_cli.storage.disk import reading, unused_path
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Location, Workspace, as_path
from dco_cli.text import Words
from dco_cli.time_values import Times, as_time
from dco_cli.times import Leads, format_duration, parse_leads
from dco_cli.variables import parse_channels

Drawable = Location | xr.Dataset | xr.DataArray
Drawables = Drawable | Iterable[Drawable]
Kind = Literal["maps", "curves", "leads", "ranks", "errors", "spectra"]
_Xarray = TypeVar("_Xarray", xr.Dataset, xr.DataArray)

_MOST_CHANNELS = 8
_FORMATS = (".png", ".pdf", ".svg")
_DOTS_PER_INCH = 110
# The options that each figure takes, beside its channels.
_SCORE_KINDS = ("leads", "ranks", "errors", "spectra")
_SCORE_OPTIONS = ("lead", "time", "data", "truth", "overlap", "rename")
_RUN_OPTIONS = {"maps": ("lead", "time", "data", "truth"), "curves": ()}
_FIELD_OPTIONS = ("lead", "time", "member", "overlap", "rename")
_MOST_LINES = 13  # of a breakdown


@dataclass(frozen=True)
class _Options:
    """The arguments of `plot` that say what to show. None leaves the choice to the figure."""

    kind: Kind | None
    channels: list[str] | None
    lead: Leads | None
    time: Times | None
    data: Location | None
    truth: Sources | None
    member: str | int | None
    overlap: Overlap | None
    rename: Renames | None

    @property
    def one_time(self) -> np.datetime64 | None:
        """`time`, for a figure of one."""
        return None if self.time is None else as_time(cast(str, self.time))

    @property
    def one_lead(self) -> timedelta | None:
        """`lead`, likewise."""
        leads = [None] if self.lead is None else parse_leads(self.lead, allow_zero=True)
        if len(leads) > 1:
            raise DcoError("Maps are of one --lead. For several, use --kind leads.")
        return leads[0]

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
    thing: Drawables | None = ...,
    *,
    kind: Kind | None = ...,
    lead: Leads | None = ...,
    channels: Words | None = ...,
    time: Times | None = ...,
    data: Location | None = ...,
    truth: Sources | None = ...,
    member: str | int | None = ...,
    overlap: Overlap | None = ...,
    rename: Renames | None = ...,
    output: Location | None = ...,
    figure: Literal[False] = ...,
    workdir: Location | None = ...,
) -> Path: ...
@overload
def plot(
    thing: Drawables | None = ...,
    *,
    kind: Kind | None = ...,
    lead: Leads | None = ...,
    channels: Words | None = ...,
    time: Times | None = ...,
    data: Location | None = ...,
    truth: Sources | None = ...,
    member: str | int | None = ...,
    overlap: Overlap | None = ...,
    rename: Renames | None = ...,
    output: Location | None = ...,
    figure: Literal[True],
    workdir: Location | None = ...,
) -> Figure: ...
def plot(
    thing: Drawables | None = None,
    *,
    kind: Kind | None = None,
    lead: Leads | None = None,
    channels: Words | None = None,
    time: Times | None = None,
    data: Location | None = None,
    truth: Sources | None = None,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    rename: Renames | None = None,
    output: Location | None = None,
    figure: bool = False,
    workdir: Location | None = None,
) -> Path | Figure:
    """Draw a run, weather fields, a forecast or scores.

    Args:
        thing: A run's name or folder, a file, or an xarray Dataset or DataArray; or a list of runs and forecasts, to
            draw their scores together. Fields and forecasts on a grid are drawn as maps, forecasts at points against
            time, and the scores of `evaluate` against lead: the RMSE of a Dataset, or any one score as a DataArray. An
            ensemble's forecast is drawn as maps of its spread, or as plumes. Default: the newest run whose model is
            installed.
        kind: Of a run, "maps" of the truth, the forecast and its error, or learning "curves". Of runs, forecasts or
            their scores: the error at their "leads", an ensemble's histograms of "ranks", maps of the bias and the
            RMSE as "errors", or power "spectra". Default: "maps", or "leads" for several.
        lead: The lead time of a map, or those to score. Default: the longest for a map, and else all.
        channels: Those to draw, such as "z500,t850". Default: the first eight.
        time: The initial time of a run, or of a forecast with `lead`; or else the valid time of fields. It is a string,
            or a date of Python, NumPy, pandas or xarray. Default: the last. For scores, it is as in `evaluate`.
        data: The run's data set, if it is not in the work folder.
        truth: A finer data set to compare a run's maps with. For scores, it is as in `evaluate`.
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
        time=time,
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


def _draw(things: Drawables | None, options: _Options, workdir: Location | None) -> tuple[str, Figure]:
    """The figure, with a name for its file."""
    listed = [things] if things is None or isinstance(things, str | PathLike | xr.Dataset | xr.DataArray) else [*things]
    if len(listed) != 1:
        return _draw_evaluation(cast(list[Drawable], listed), options, workdir)
    (thing,) = listed
    if isinstance(thing, xr.Dataset | xr.DataArray):
        if 0 in thing.sizes.values():
            raise DcoError(f"There is nothing to plot in an empty selection, of sizes {dict(thing.sizes)}.")
        if drawn := _draw_laid_out(thing, "", options):
            return drawn
        if options.kind in _SCORE_KINDS:
            return _draw_evaluation([thing], options, workdir)
        options.require_only(_FIELD_OPTIONS, f"a {type(thing).__name__} of fields", "maps")
        return _draw_fields(thing, "fields", thing.attrs.get("title", "Fields"), options)

    if thing is not None and _is_file(file := as_path(thing)):
        return _draw_file(file, options, workdir)
    if options.kind in _SCORE_KINDS:
        return _draw_evaluation(None if thing is None else [thing], options, workdir)
    kind = options.kind or "maps"
    options.require_only(_RUN_OPTIONS[kind], f"a run's {kind}", kind)
    run = Run.newest_loadable(workdir) if thing is None else Run.find(thing, workdir)
    return f"{run.name}-{kind}", _draw_run(run, options, workdir)


def _draw_laid_out(thing: xr.Dataset | xr.DataArray, stem: str, options: _Options) -> tuple[str, Figure] | None:
    """The figure of a table of scores, or of a forecast at points or of an ensemble in dco's own layout. Or None."""
    if set(SCORE_DIMS) <= set(thing.coords):
        kind = options.kind if options.kind in _SCORE_KINDS else "ranks" if _is_histogram(thing) else "leads"
        options.require_only(["lead"] if kind == "errors" else [], "a table of scores", kind)
        return f"{stem or 'scores'}-{kind}", _draw_scores(thing, options, kind)
    if options.kind in _SCORE_KINDS:
        return None
    if _is_at_points(thing):
        return f"{stem}-points".lstrip("-"), _draw_points(thing, options)
    if _is_ensemble_on_grid(thing, options):
        return f"{stem or 'fields'}-maps", _draw_spread(thing, options)
    return None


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


def _draw_file(file: Path, options: _Options, workdir: Location | None) -> tuple[str, Figure]:
    """What dco laid out itself is opened as it is."""
    if file.suffix.lower() == ".csv":
        raise DcoError(f"Cannot plot {file}. Write the forecast to a .nc file, and plot that.")
    with DECODER_LOCK:
        opened = None
        with suppress(OSError, ValueError):  # the reader of fields says what is wrong with it
            opened = xr.open_dataset(file, engine="zarr" if file.is_dir() else "netcdf4", decode_timedelta=True)
        if opened is not None:
            with opened, reading(str(file)):
                is_own = FORECAST_MARK in opened.attrs or set(SCORE_DIMS) <= set(opened.coords)
                if is_own and (drawn := _draw_laid_out(opened, file.stem, options)):
                    return drawn
    if options.kind in _SCORE_KINDS:
        return _draw_evaluation([file], options, workdir)
    options.require_only(_FIELD_OPTIONS, "a file", "maps")
    return _draw_fields(file, file.stem, file.name, options)


def _draw_run(run: Run, options: _Options, workdir: Location | None) -> Figure:
    manifest = run.manifest
    names = options.channels_among(run.task.main_targets)
    if options.kind == "curves":
        return learning_curves(run, names)
    data = DataSet.matching(manifest.data, options.data, workdir, manifest.data_name)
    seen = data.seen_as(run.task.step, data.manifest.targets)
    lead = options.one_lead or round_leads(run.task, partial(seen.has_windows, "test"))[-1]
    truth = data if options.truth is None else data_set_among(as_list(options.truth), Workspace(workdir))
    if truth is None:
        raise DcoError("A run's maps take a data set as the --truth. Against files or stations, give --kind errors.")
    return run_maps(run, data, truth, names, lead, options.one_time)


def _draw_evaluation(things: list[Drawable] | None, options: _Options, workdir: Location | None) -> tuple[str, Figure]:
    """Score runs and forecasts, and draw that."""
    kind = options.kind if options.kind in _SCORE_KINDS else "leads"
    options.require_only(_SCORE_OPTIONS, f"the {kind} of runs and forecasts", kind)
    if kind == "ranks" and len(things or [None]) == 1 and (not things or is_run(things[0], Workspace(workdir))):
        run = Run.find(cast(Location, things[0]), workdir) if things else Run.newest_loadable(workdir)
        run.members(seed=0)  # a deterministic run is refused before any work
    scores = evaluate(
        things,
        truth=options.truth,
        lead=options.one_lead if kind == "errors" else options.lead,
        time=options.time,
        channels=options.channels,
        maps=kind == "errors",
        spectra=kind == "spectra",
        baselines="none" if kind in ("errors", "spectra") else None,
        data=options.data,
        overlap=options.overlap,
        rename=options.rename,
        workdir=workdir,
    )
    stem = re.sub(r"[^\w.+-]+", "_", scores["model"].values[0]).strip("._")
    return f"{stem}-{kind}", _draw_scores(scores, options, kind)


def _draw_fields(
    fields: Path | xr.Dataset | xr.DataArray, stem: str, title: str, options: _Options
) -> tuple[str, Figure]:
    """Of one initial time and lead, where those do not follow from the valid time."""
    wanted = options.channels or ()
    with ExitStack() as stack:
        forecasts = None
        with suppress(DcoError):  # the reader of one series says what is wrong with them
            forecasts = stack.enter_context(open_forecasts(fields, title, options.member, options.rename, wanted))
        if forecasts and not options.overlap and (options.lead is not None or forecasts.is_more_than_a_series):
            names = options.channels_among(list(forecasts.channels))
            if isinstance(forecasts.grids(names)[0], Stations):
                return f"{stem}-points", _draw_points(
                    at_points(forecasts, names), replace(options, member=None, rename=None)
                )
            case = pick_case(forecasts.initial_times(names), options.one_time, options.one_lead)
            chosen = one_case(forecasts, names, *case).assign_attrs(title=title)
            return f"{stem}-maps", spread_maps(chosen, names) if "number" in chosen.dims else forecast_maps(
                chosen, names
            )

    with open_series(fields, options.member, options.overlap, rename=options.rename, wanted=wanted) as series:
        if options.lead is not None:
            raise DcoError(f"--lead does not apply to {title}, which is read as one series of valid times.")
        changing = [name for name in series.channels if not series.is_static(name)]
        names = options.channels_among(list(series.channels), usual=changing)
        return f"{stem}-maps", field_maps(series, names, title, options.one_time, as_given=not isinstance(fields, Path))


def _draw_scores(scores: xr.Dataset | xr.DataArray, options: _Options, kind: Kind) -> Figure:
    """Against lead, a whole table is drawn by its RMSE or, if there is one, its CRPS."""
    names = options.channels_among(np.atleast_1d(scores["channel"].values).tolist())
    if kind in ("errors", "spectra"):
        needed, option = ("rmse_map", "--maps") if kind == "errors" else ("power_spectrum", "--spectra")
        if not isinstance(scores, xr.Dataset) or needed not in scores:
            raise DcoError(f"These scores have no {needed}. Evaluate with {option}, and plot the whole table.")
        table = scores.expand_dims([dim for dim in SCORE_DIMS if dim not in scores.dims])
        if kind == "spectra":
            return power_spectra(table, names)
        leads = table["lead"].values.astype("timedelta64[s]").tolist()
        if options.one_lead not in (None, *leads):
            raise DcoError(f"These scores have the leads {listing(map(format_duration, leads))} alone.")
        return error_maps(table.isel(lead=-1 if options.one_lead is None else leads.index(options.one_lead)), names)

    if isinstance(scores, xr.Dataset):
        name = "rank_histogram" if kind == "ranks" else "crps" if "crps" in scores else "rmse"
        if name == "rank_histogram" and "rmse" in scores and name not in scores:
            raise DcoError(f"--kind ranks draws an ensemble, and {scores['model'].values.flat[0]} is deterministic.")
        if name not in scores:
            raise DcoError(f"These scores have no {name}. Give one of them as a DataArray: {listing(scores)}.")
        scores = scores[name].assign_attrs(scores.attrs)
    if kind == "ranks" and not _is_histogram(scores):
        raise DcoError(f"--kind ranks draws a rank_histogram, and this is {scores.name}.")
    score = _with_dims(_groups_as_models(scores), (*SCORE_DIMS, "rank") if kind == "ranks" else SCORE_DIMS)
    return rank_histograms(score, names) if kind == "ranks" else error_by_lead(score, names)


def _groups_as_models(score: xr.DataArray) -> xr.DataArray:
    """A breakdown gets a line for each of its groups, of the models but not of the baselines."""
    if not (groups := [dim for dim in score.dims if dim in KINDS]):
        return score
    if "model" in score.dims and not score["model"].isin(ALL_BASELINES).all():
        score = score.isel(model=~score["model"].isin(ALL_BASELINES))
    stacked = (
        _with_dims(score, (*map(str, score.dims), "model")).stack(line=["model", *groups]).isel(line=slice(_MOST_LINES))
    )
    labels = [", ".join(map(str, line)) for line in stacked["line"].values]
    return stacked.drop_vars(["line", "model", *groups]).rename(line="model").assign_coords(model=labels)


def _draw_points(forecast: xr.Dataset | xr.DataArray, options: _Options) -> Figure:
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
    forecast = _with_dims(forecast, (*POINT_DIMS, *ensemble_dims))
    return plumes(forecast, names) if ensemble_dims else meteograms(forecast, names)


def _draw_spread(forecast: xr.Dataset | xr.DataArray, options: _Options) -> Figure:
    options.require_only(("lead", "time", "member"), "an ensemble's forecast", "maps")
    forecast, names = _with_names(forecast, options)
    ensemble_dim = next(dim for dim in ENSEMBLE_DIMS if dim in forecast.dims)
    dims = ("time", "prediction_timedelta", ensemble_dim, "latitude", "longitude")
    forecast = _with_dims(forecast, dims)
    times, leads = forecast["time"].values, forecast["prediction_timedelta"].values.astype("timedelta64[s]").tolist()
    time, lead = pick_case(dict.fromkeys(leads, times), options.one_time, options.one_lead)
    return spread_maps(forecast.sel(time=time).isel(prediction_timedelta=leads.index(lead)), names)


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
