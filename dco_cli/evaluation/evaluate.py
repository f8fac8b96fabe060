"""Scores of runs and of forecast files, beside those of the simple baselines."""

import math
from collections import Counter
from datetime import timedelta
from pathlib import Path

import xarray as xr

from dco_cli.data.lazy_fields import Overlap
from dco_cli.data.naming import Renames
from dco_cli.data.splits import PERIOD_NAMES, Split
from dco_cli.data.stations.report_tables import Sources
from dco_cli.errors import DcoError
from dco_cli.evaluation import score_files
from dco_cli.evaluation.baselines import parse_baselines
from dco_cli.evaluation.breakdowns import Breakdown, Regions, parse_kinds, parse_regions
from dco_cli.evaluation.comparison import Comparison, Selection
from dco_cli.evaluation.entrants import Entrants
from dco_cli.evaluation.opening import open_comparison
from dco_cli.evaluation.scoring import Scorer
from dco_cli.evaluation.tables import Tables
from dco_cli.evaluation.thresholds import Thresholds, chosen_thresholds, in_own_units
from dco_cli.evaluation.truths import Reading
from dco_cli.geometry.grid import Grid
from dco_cli.sizes import MAX_SCORES, MAX_TIME_BYTES
from dco_cli.storage.disk import format_bytes
from dco_cli.storage.workspace import Location, Workspace, as_path
from dco_cli.text import Words
from dco_cli.time_values import Times, parse_times
from dco_cli.times import Leads, parse_leads
from dco_cli.variables import parse_channels
from dco_cli.workers import CORES, open_workers

_MAP_BYTES = 48  # for each value of a map: its three sums, in the tally and in the blocks under way
_MOST_THREADS = 8  # each holds a block, and they take turns to read


def evaluate(
    runs: Entrants | None = None,
    *,
    truth: Sources | None = None,
    lead: Leads | None = None,
    time: Times | None = None,
    split: Split | None = None,
    channels: Words | None = None,
    by: Words | None = None,
    region: Regions | None = None,
    maps: bool = False,
    spectra: bool = False,
    baselines: Words | None = None,
    ensemble: int | None = None,
    seed: int | None = None,
    thresholds: Thresholds | None = None,
    output: Location | None = None,
    data: Location | None = None,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    rename: Renames | None = None,
    cluster: str | None = None,
    device: str = "auto",
    workdir: Location | None = None,
) -> xr.Dataset:
    """Score runs and forecast files on the cases that they all have, beside simple baselines.

    The baselines are persistence, climatology and a local linear regression. An ensemble also gets its fair CRPS,
    spread and rank histogram, beside a climatological ensemble and the regression dressed with its own errors.

    Args:
        runs: A run's name or folder, or a forecast: a NetCDF, Zarr or GRIB file, a folder or a pattern of such, or an
            xarray Dataset. Several, in a list or by their labels, also get their differences from the first, with
            intervals. Default: the newest run.
        truth: What to score against: a data set; files or Datasets of fields; or station reports, as CSV or NetCDF
            files or a DataFrame. Default: the data set that the runs or the forecasts were trained on.
        lead: The lead times to score. A run reaches longer ones than its own by a rollout. Default: those that all
            files and runs share or, with no files, each run's own. Of a rollout those are its first step, and then
            round leads up to its longest.
        time: The initial times to score, such as "2021-04-01/2021-04-30" or "all", even if a model has seen them.
        split: A period of the data set to score: "train", "val" or "test". With neither this nor `time`, it is every
            date that no model trained or validated on, which on a run's own data is the test period.
        channels: Those to score. Default: the targets that the forecasts and the truth all have.
        by: Score each "season", "month" or "hour" of the valid time apart, or each "region" or "station", or several
            of these at once.
        region: Those of `by="region"`, which it implies: names such as "europe", or boxes such as "60,-20,30,15" and
            "alps=48,5,44,16". Default: WeatherBench 2's.
        maps: Also give the bias and the RMSE at each place.
        spectra: Also give the zonal power spectra.
        baselines: Some of "persistence", "climatology" and "regression", or "all" or "none". Default: all, but for a
            slow regression beside files alone.
        ensemble: How many members of each ensemble run to score. Default: 16.
        seed: Which ensemble to draw them from. Default: 0.
        thresholds: The amounts at which precipitation is scored too, in mm or for a rate in mm an hour. Default:
            "0.1,1,10".
        output: A file to write too: .csv, .nc, or a report in .html.
        data: The runs' data set, if it is not in the work folder. Beside files alone, one to fit the baselines on.
        member: Which member to read from a truth that is an ensemble.
        overlap: Which copy to take of a time or a report that comes twice with different values: "first" or "last".
        rename: The channels' names for variables that have others, such as `{"H500": "z500"}`.
        cluster: A Dask scheduler's address, or a cluster. Its workers must share this machine's files.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        Each score on `(lead, model, channel)`, with its definition, and on a further dimension for each breakdown. It
        is NaN where a run has another lead. Beside an ensemble, `rank_histogram` has a last dimension, `rank`. With
        precipitation, `brier` and the frequencies have one called `threshold`.
    """
    space, path = Workspace(workdir), None if output is None else as_path(output)
    kinds, regions = parse_kinds(by, region), parse_regions(region)
    wanted_baselines = None if baselines is None else parse_baselines(baselines)
    if path:
        score_files.check_output(path, maps or spectra)
    is_report = path is not None and path.suffix.lower() == ".html"
    selection = Selection(
        channels=None if channels is None else parse_channels(channels),
        leads=None if lead is None else parse_leads(lead, allow_zero=True),
        split=split,
        times=None if time is None else parse_times(time),
    )

    with open_comparison(runs, truth, data, selection, Reading(member, overlap, rename), space, device) as comparison:
        if path:
            score_files.require_no_input(path, comparison.paths)
        verification = comparison.verification
        places, cases = verification.truth.places, verification.cases
        if spectra and not isinstance(places, Grid):
            raise DcoError("--spectra need a truth on a grid, and this is at stations.")
        thresholds_mm = chosen_thresholds(thresholds, verification.truth.channels)
        breakdown = Breakdown.of(kinds, regions, places, cases.valid_times())
        shown_leads = [cases.leads[0], cases.leads[-1]] if is_report else []
        map_leads = cases.leads if maps else shown_leads
        _require_room(comparison, breakdown, set(map_leads))

        models = comparison.models(ensemble, seed, wanted_baselines)
        scorer = Scorer(
            models,
            verification.truth,
            verification.climate,
            in_own_units(thresholds_mm, verification.truth.channels),
            breakdown,
            map_leads,
            cases.leads if spectra else shown_leads,
        )
        # PyTorch takes all the cores itself.
        threads = 1 if any(model.uses_torch for model in models) else min(CORES, _MOST_THREADS)
        with open_workers(cluster, threads) as workers:
            workers.require_shared(comparison.paths)
            tally = scorer.score(cases, workers if cluster or threads > 1 else None)

    tables = Tables(tally, verification, comparison.labels, breakdown, thresholds_mm)
    scores = _described(tables.scores(is_broken_down=True, compares=len(comparison.labels) > 1), comparison, tables)
    if maps:
        scores = scores.merge(tables.maps().reindex(model=tables.models), compat="override", combine_attrs="override")
    if spectra:
        scores = scores.merge(tables.spectra(), compat="override", combine_attrs="override")
    if path:
        _write(path, scores, comparison, tables)
    return scores


def _require_room(comparison: Comparison, breakdown: Breakdown, map_leads: set[timedelta]) -> None:
    truth, cases = comparison.verification.truth, comparison.verification.cases
    fields = len(comparison.labels) * len(truth.channels)
    if (count := len(cases.leads) * fields * math.prod(breakdown.sizes.values())) > MAX_SCORES:
        raise DcoError(f"That is {count:,} scores, past the limit of {MAX_SCORES:,}. Give less to --by, or to --lead.")
    if (needed_bytes := _MAP_BYTES * len(map_leads) * fields * truth.places.size) > MAX_TIME_BYTES:
        raise DcoError(
            f"The maps would take {format_bytes(needed_bytes)} of memory, past the limit of "
            f"{format_bytes(MAX_TIME_BYTES)}. Give fewer leads with --lead, or fewer --channels."
        )


def _described(scores: xr.Dataset, comparison: Comparison, tables: Tables) -> xr.Dataset:
    """With what they were scored on, what was left out, and any reasons to doubt them."""
    truth, data, left_out = comparison.observations, comparison.data, comparison.left_out
    attrs = {"origin": truth.origin, "truth": truth.name, "grid": str(truth.places)}
    if data:
        attrs = {"data": data.name, "fingerprint": data.manifest.fingerprint} | attrs
    if split := comparison.scored_split:
        attrs["split"] = PERIOD_NAMES[split]
    if reasons := sum(left_out.values(), Counter()):
        counts = ", and ".join(f"{count:,} because {reason}" for reason, count in reasons.items())
        attrs["left_out"] = f"Of the forecasts at all leads, these were left out: {counts}."
    if caveats := comparison.caveats + tables.caveats:
        attrs["caveat"] = " ".join(caveats)
    counted = [left_out[lead].total() for lead in comparison.verification.cases.leads]
    return scores.assign_coords(left_out=("lead", counted)).assign_attrs(attrs)


def _write(path: Path, scores: xr.Dataset, comparison: Comparison, tables: Tables) -> None:
    if path.suffix.lower() == ".csv":
        score_files.write_csv(scores, path)
    elif path.suffix.lower() == ".nc":
        score_files.write_netcdf(scores, path)
    else:
        from dco_cli.evaluation.report import write_report  # matplotlib is slow to import

        whole = _described(tables.scores(is_broken_down=False, compares=True), comparison, tables)
        spectra = tables.spectra() if tables.tally.spectra else None
        write_report(path, whole, scores if tables.breakdown.sizes else None, tables.maps(), spectra)
