"""From a run, a file, or what another function returned, to the figure that suits it."""

from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, cast, overload

import xarray as xr
from matplotlib.figure import Figure

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import DECODER_LOCK, is_zarr
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap
from dco_cli.data.stations.report_tables import Sources, as_list
from dco_cli.data.store import FORECAST_MARK
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.cases import round_leads
from dco_cli.evaluation.figures.run_figures import learning_curves, run_maps
from dco_cli.evaluation.plotting.fields import draw_fields, draw_points, draw_spread, is_at_points, is_ensemble_on_grid
from dco_cli.evaluation.plotting.options import SCORE_KINDS, Drawable, Drawables, Kind, PlotOptions
from dco_cli.evaluation.plotting.scores import draw_evaluation, draw_scores, is_histogram
from dco_cli.evaluation.tables import SCORE_DIMS
from dco_cli.evaluation.truths import data_set_among
from dco_cli.runs import Run
from dco_cli.storage.disk import reading, unused_path
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Location, Workspace, as_path
from dco_cli.text import Words
from dco_cli.time_values import Times
from dco_cli.times import Leads
from dco_cli.variables import parse_channels

_FORMATS = (".png", ".pdf", ".svg")
_DOTS_PER_INCH = 110
# The options that each figure takes, beside its channels.
_RUN_OPTIONS = {"maps": ("lead", "time", "data", "truth"), "curves": ()}
_FIELD_OPTIONS = ("lead", "time", "member", "overlap", "rename")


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
    options = PlotOptions(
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


def _draw(things: Drawables | None, options: PlotOptions, workdir: Location | None) -> tuple[str, Figure]:
    """The figure, with a name for its file."""
    listed = [things] if things is None or isinstance(things, str | PathLike | xr.Dataset | xr.DataArray) else [*things]
    if len(listed) != 1:
        return draw_evaluation(cast(list[Drawable], listed), options, workdir)
    (thing,) = listed
    if isinstance(thing, xr.Dataset | xr.DataArray):
        if 0 in thing.sizes.values():
            raise DcoError(f"There is nothing to plot in an empty selection, of sizes {dict(thing.sizes)}.")
        if drawn := _draw_laid_out(thing, "", options):
            return drawn
        if options.kind in SCORE_KINDS:
            return draw_evaluation([thing], options, workdir)
        options.require_only(_FIELD_OPTIONS, f"a {type(thing).__name__} of fields", "maps")
        return draw_fields(thing, "fields", thing.attrs.get("title", "Fields"), options)

    if thing is not None and _is_file(file := as_path(thing)):
        return _draw_file(file, options, workdir)
    if options.kind in SCORE_KINDS:
        return draw_evaluation(None if thing is None else [thing], options, workdir)
    kind = options.kind or "maps"
    options.require_only(_RUN_OPTIONS[kind], f"a run's {kind}", kind)
    run = Run.newest_loadable(workdir) if thing is None else Run.find(thing, workdir)
    return f"{run.name}-{kind}", _draw_run(run, options, workdir)


def _draw_laid_out(thing: xr.Dataset | xr.DataArray, stem: str, options: PlotOptions) -> tuple[str, Figure] | None:
    """The figure of a table of scores, or of a forecast at points or of an ensemble in dco's own layout. Or None."""
    if set(SCORE_DIMS) <= set(thing.coords):
        kind = options.kind if options.kind in SCORE_KINDS else "ranks" if is_histogram(thing) else "leads"
        options.require_only(["lead"] if kind == "errors" else [], "a table of scores", kind)
        return f"{stem or 'scores'}-{kind}", draw_scores(thing, options, kind)
    if options.kind in SCORE_KINDS:
        return None
    if is_at_points(thing):
        return f"{stem}-points".lstrip("-"), draw_points(thing, options)
    if is_ensemble_on_grid(thing, options):
        return f"{stem or 'fields'}-maps", draw_spread(thing, options)
    return None


def _is_file(path: Path) -> bool:
    """As against a run. A NetCDF file that is missing is still a file."""
    return path.is_file() or is_zarr(path) or (path.suffix == ".nc" and not path.is_dir())


def _draw_file(file: Path, options: PlotOptions, workdir: Location | None) -> tuple[str, Figure]:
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
    if options.kind in SCORE_KINDS:
        return draw_evaluation([file], options, workdir)
    options.require_only(_FIELD_OPTIONS, "a file", "maps")
    return draw_fields(file, file.stem, file.name, options)


def _draw_run(run: Run, options: PlotOptions, workdir: Location | None) -> Figure:
    manifest = run.manifest
    names = options.channels_among(run.task.main_targets)
    if options.kind == "curves":
        return learning_curves(run, names)
    data = DataSet.matching(manifest.data, options.data, workdir, manifest.data_name)
    seen = data.seen_as(run.task.step, data.manifest.targets)
    lead = options.one_lead or round_leads(run.task, partial(seen.has_windows, "test"))[-1]
    truth = data if options.truth is None else data_set_among(as_list(options.truth), Workspace(workdir))[0]
    if truth is None:
        raise DcoError("A run's maps take a data set as the --truth. Against files or stations, give --kind errors.")
    return run_maps(run, data, truth, names, lead, options.one_time)
