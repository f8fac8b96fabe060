"""Scores of runs, beside those of the simple baselines."""

from collections.abc import Iterable
from datetime import timedelta
from os import PathLike

import numpy as np
import xarray as xr

from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import PERIOD_NAMES, Split
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation import bootstrap
from dco_cli.evaluation import thresholds as at_thresholds
from dco_cli.evaluation.sums import DEFINITIONS, ENSEMBLE_DEFINITIONS, RANK_DEFINITION
from dco_cli.evaluation.thresholds import USUAL_THRESHOLDS_MM, Thresholds, parse_thresholds
from dco_cli.evaluation.verification import ALL_BASELINES, LabelledSums, Verification, round_leads
from dco_cli.geometry.grid import Grid
from dco_cli.models.noise import Members
from dco_cli.precipitation import kind_of
from dco_cli.runs import Run
from dco_cli.sizes import MAX_TIME_BYTES
from dco_cli.storage.disk import format_bytes
from dco_cli.storage.workspace import Location
from dco_cli.times import Leads, parse_leads


def evaluate(
    runs: Location | Iterable[Location] | None = None,
    *,
    lead: Leads | None = None,
    ensemble: int | None = None,
    seed: int | None = None,
    thresholds: Thresholds | None = None,
    split: Split = "test",
    data: Location | None = None,
    truth: Location | None = None,
    device: str = "auto",
    workdir: Location | None = None,
) -> xr.Dataset:
    """Score runs beside persistence, climatology and a local linear regression.

    An ensemble also gets its fair CRPS, spread and rank histogram, beside a climatological ensemble and the regression
    dressed with its own errors.

    Args:
        runs: One run's name or folder, or several. Default: the newest. Several also get their differences from the
            first, with intervals.
        lead: The lead times to score, in place of each run's own. Longer ones are reached by a rollout. A run that
            learned from rollouts is by default scored at its first step and then at round leads, up to its longest.
        ensemble: How many members of each ensemble to score. Default: 16.
        seed: Which ensemble to draw them from. Default: 0.
        thresholds: The amounts at which precipitation is scored too, in mm or for a rate in mm an hour. Default:
            "0.1,1,10".
        split: The period to score: "train", "val" or "test".
        data: The runs' data set, if it is not in the work folder.
        truth: A finer data set of the same times, to score against.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        Each score on `(lead, model, channel)`, with its definition. It is NaN where a run has another lead. Beside an
        ensemble, `rank_histogram` has a further dimension, `rank`. With precipitation, `brier` and the frequencies
        have one called `threshold`.
    """
    labelled = _load(runs, workdir, device)
    first = next(iter(labelled.values())).manifest
    dataset = DataSet.matching(first.data, data, workdir, first.data_name)
    observed = dataset if truth is None else DataSet.find(truth, workdir)

    asked = None if lead is None else parse_leads(lead)
    leads = {label: asked or round_leads(run.task, dataset, split) for label, run in labelled.items()}
    members = _members(labelled, ensemble, seed)
    for label, run in labelled.items():  # what cannot be scored is refused before any work
        run.require_leads(leads[label], dataset.manifest.targets)
        _require_memory(members[label], len(leads[label]) * len(dataset.manifest.targets), observed.grid)
    most_members = max(len(one.numbers) for one in members.values())
    steps = [run.task.step for run in labelled.values()]
    all_leads = sorted(set().union(*leads.values()))
    verification = Verification(
        dataset, observed, split, all_leads, steps, thresholds_mm=_thresholds(thresholds, dataset)
    )

    sums: dict[timedelta, LabelledSums] = {one_lead: {} for one_lead in verification.windows}
    for label, run in labelled.items():
        for one_lead, by_suffix in verification.run_sums(run, leads[label], members[label]).items():
            sums[one_lead] |= {label + suffix: run_sums for suffix, run_sums in by_suffix.items()}
    for one_lead in sums:
        sums[one_lead] |= verification.baseline_sums(one_lead, most_members)

    models = dict.fromkeys(label for by_label in sums.values() for label in by_label)
    runs_first = sorted(models, key=lambda label: label in ALL_BASELINES)
    parts = [_scores_at(one_lead, sums[one_lead], verification, most_members, len(labelled) > 1) for one_lead in sums]
    scores = xr.concat([part.reindex(model=runs_first) for part in parts], "lead")
    if caveat := _caveat(labelled, verification, split):
        scores.attrs["caveat"] = caveat
    units = [channel.units for channel in first.data.channels(dataset.manifest.targets)]
    return scores.assign_coords(units=("channel", units)).assign_attrs(
        data=dataset.name,
        origin=observed.manifest.origin,
        fingerprint=first.data.fingerprint,
        truth=observed.name,
        grid=str(observed.grid),
        split=PERIOD_NAMES[split],
    )


def _load(runs: Location | Iterable[Location] | None, workdir: Location | None, device: str) -> dict[str, Run]:
    """The runs by their labels, which are their names or, where those clash, their folders."""
    if runs is None:
        loaded = [Run.newest_loadable(workdir, device)]
    else:
        names = [runs] if isinstance(runs, str | PathLike) else list(dict.fromkeys(runs))
        loaded = [Run.find(name, workdir, device) for name in names]
    if not loaded:
        raise DcoError("The list of runs to evaluate is empty.")
    for run in loaded:
        if run.manifest.data.fingerprint != loaded[0].manifest.data.fingerprint:
            raise DcoError(
                f"{loaded[0].name} and {run.name} were trained on different data, so their scores do not "
                "compare. Evaluate them one at a time."
            )
    all_names = [*ALL_BASELINES, *(run.name for run in loaded)]
    return {run.name if all_names.count(run.name) == 1 else f"{run.path}/": run for run in loaded}


def _members(runs: dict[str, Run], count: int | None, seed: int | None) -> dict[str, Members]:
    """Of each run. Deterministic runs may stand beside an ensemble, but not be asked for members on their own."""
    if count == 1:
        raise DcoError("An ensemble's scores need at least 2 members. Give a larger --ensemble.")
    has_ensemble = any(run.manifest.spec.is_ensemble for run in runs.values())
    return {
        label: run.members(count, seed) if run.manifest.spec.is_ensemble or not has_ensemble else run.members()
        for label, run in runs.items()
    }


def _thresholds(asked: Thresholds | None, data: DataSet) -> list[float]:
    """In mm. There are none unless some target is precipitation."""
    has_precipitation = any(map(kind_of, data.manifest.channels(data.manifest.targets)))
    if asked is None:
        return list(USUAL_THRESHOLDS_MM) if has_precipitation else []
    if not has_precipitation:
        raise DcoError(f"--thresholds are for precipitation, and the targets are {listing(data.manifest.targets)}.")
    return parse_thresholds(asked)


def _require_memory(members: Members, fields: int, grid: Grid) -> None:
    """The members from one initial time are scored together."""
    count = len(members.numbers)
    if count > 1 and (needed_bytes := 4 * count * fields * grid.size) > MAX_TIME_BYTES:
        raise DcoError(
            f"{count:,} members from one time would take {format_bytes(needed_bytes)} of memory, past the limit of "
            f"{format_bytes(MAX_TIME_BYTES)}. Score fewer with --ensemble, or fewer leads at once."
        )


def _caveat(runs: dict[str, Run], verification: Verification, split: Split) -> str:
    """Any reasons to doubt the scores."""
    caveats = [verification.season_caveat]
    data = verification.data
    first_time, last_time = data.times[data.period(split)][[0, -1]].tolist()
    leaked = [label for label, run in runs.items() if run.manifest.init_saw(first_time, last_time)]
    if leaked and split != "train":
        caveats.append(f"{listing(leaked)} started from weights that were learned from dates in this period.")
    return " ".join(filter(None, caveats))


def _scores_at(
    lead: timedelta, sums: LabelledSums, verification: Verification, members: int, compare: bool
) -> xr.Dataset:
    """With `compare`, each model also gets its difference from the first."""
    reference = next(iter(sums.values())).mse_by_forecast
    by_model = []
    for model_sums in sums.values():
        scores = model_sums.scores(verification.std)
        if members > 1:
            scores |= model_sums.ensemble_scores()
        if compare:
            difference = bootstrap.rmse_difference(
                model_sums.mse_by_forecast, reference, verification.forecasts_per_day
            )
            scores.update(zip(bootstrap.DEFINITIONS, difference, strict=True))
        by_model.append(scores)
    definitions = DEFINITIONS | ENSEMBLE_DEFINITIONS | bootstrap.DEFINITIONS
    variables = {
        key: (("lead", "model", "channel"), [[scores[key] for scores in by_model]], {"definition": definitions[key]})
        for key in by_model[0]
    }
    coords = {
        "lead": [np.timedelta64(lead, "s")],
        "model": list(sums),
        "channel": verification.data.manifest.targets,
        "windows": ("lead", [len(verification.windows[lead])]),
        "valid_times": ("lead", [verification.valid_times(lead)]),
    }
    table = xr.Dataset(variables, coords)
    if members > 1:
        no_histogram = np.full((len(verification.std), members + 1), np.nan)
        histograms = [one.rank_histogram if one.ranks.size else no_histogram for one in sums.values()]
        table["rank_histogram"] = ("lead", "model", "channel", "rank"), [histograms], {"definition": RANK_DEFINITION}
        table = table.assign_coords(rank=np.arange(members + 1)).assign_attrs(members=members)
    if verification.thresholds_mm:
        events = [at_thresholds.event_scores(one) for one in sums.values()]
        for key, definition in at_thresholds.DEFINITIONS.items():
            values = [[scores[key] for scores in events]]
            table[key] = ("lead", "model", "channel", "threshold"), values, {"definition": definition}
        table = table.assign_coords(threshold=("threshold", list(verification.thresholds_mm), {"units": "mm"}))
    return table
