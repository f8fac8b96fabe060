"""Plots of scores: of a table, or of runs and forecasts that are scored first."""

import re
from typing import cast

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.baselines import ALL_BASELINES
from dco_cli.evaluation.breakdowns import KINDS
from dco_cli.evaluation.entrants import is_run
from dco_cli.evaluation.evaluate import evaluate
from dco_cli.evaluation.figures.curves import error_by_lead
from dco_cli.evaluation.figures.ensemble_figures import rank_histograms
from dco_cli.evaluation.figures.error_figures import error_maps, power_spectra
from dco_cli.evaluation.plotting.options import SCORE_KINDS, Drawable, Kind, PlotOptions, with_dims
from dco_cli.evaluation.tables import SCORE_DIMS
from dco_cli.runs import Run
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.times import format_duration

_SCORE_OPTIONS = ("lead", "time", "data", "truth", "overlap", "rename")
_MOST_LINES = 13  # of a breakdown


def draw_evaluation(
    things: list[Drawable] | None, options: PlotOptions, workdir: Location | None
) -> tuple[str, Figure]:
    """Score runs and forecasts, and draw that."""
    kind = options.kind if options.kind in SCORE_KINDS else "leads"
    options.require_only(_SCORE_OPTIONS, f"the {kind} of runs and forecasts", kind)
    if kind == "ranks" and (things is None or (len(things) == 1 and is_run(things[0], Workspace(workdir)))):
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
    return f"{stem}-{kind}", draw_scores(scores, options, kind)


def draw_scores(scores: xr.Dataset | xr.DataArray, options: PlotOptions, kind: Kind) -> Figure:
    """Against lead, a whole table is drawn by its RMSE or, if there is one, its CRPS."""
    names = options.channels_among(np.atleast_1d(scores["channel"].values).tolist())
    if kind in ("errors", "spectra"):
        return _draw_diagnostics(scores, names, options, kind)

    if isinstance(scores, xr.Dataset):
        name = "rank_histogram" if kind == "ranks" else "crps" if "crps" in scores else "rmse"
        if name == "rank_histogram" and "rmse" in scores and name not in scores:
            raise DcoError(f"--kind ranks draws an ensemble, and {scores['model'].values.flat[0]} is deterministic.")
        if name not in scores:
            raise DcoError(f"These scores have no {name}. Give one of them as a DataArray: {listing(scores)}.")
        scores = scores[name].assign_attrs(scores.attrs)
    if kind == "ranks" and not is_histogram(scores):
        raise DcoError(f"--kind ranks draws a rank_histogram, and this is {scores.name}.")
    score = with_dims(_groups_as_models(scores), (*SCORE_DIMS, "rank") if kind == "ranks" else SCORE_DIMS)
    return rank_histograms(score, names) if kind == "ranks" else error_by_lead(score, names)


def _groups_as_models(score: xr.DataArray) -> xr.DataArray:
    """A breakdown gets a line for each of its groups, of the models but not of the baselines."""
    if not (groups := [dim for dim in score.dims if dim in KINDS]):
        return score
    if "model" in score.dims and not score["model"].isin(ALL_BASELINES).all():
        score = score.isel(model=~score["model"].isin(ALL_BASELINES))
    stacked = (
        with_dims(score, (*map(str, score.dims), "model")).stack(line=["model", *groups]).isel(line=slice(_MOST_LINES))
    )
    labels = [", ".join(map(str, line)) for line in stacked["line"].values]
    return stacked.drop_vars(["line", "model", *groups]).rename(line="model").assign_coords(model=labels)


def is_histogram(scores: xr.Dataset | xr.DataArray) -> bool:
    """Whether they are a rank histogram alone."""
    return isinstance(scores, xr.DataArray) and "rank" in scores.dims


def _draw_diagnostics(scores: xr.Dataset | xr.DataArray, names: list[str], options: PlotOptions, kind: Kind) -> Figure:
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
