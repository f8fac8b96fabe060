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
from dco_cli.evaluation.sums import DEFINITIONS
from dco_cli.evaluation.verification import BASELINES, LabelledSums, Verification
from dco_cli.runs import Run
from dco_cli.storage.workspace import Location
from dco_cli.times import Leads, parse_leads


def evaluate(
    runs: Location | Iterable[Location] | None = None,
    *,
    lead: Leads | None = None,
    split: Split = "test",
    data: Location | None = None,
    truth: Location | None = None,
    device: str = "auto",
    workdir: Location | None = None,
) -> xr.Dataset:
    """Score runs beside persistence, climatology and a local linear regression.

    Args:
        runs: One run's name or folder, or several. Default: the newest. Several also get their differences from the
            first, with intervals.
        lead: The lead times to score, in place of each run's own. Longer ones are reached by a rollout.
        split: The period to score: "train", "val" or "test".
        data: The runs' data set, if it is not in the work folder.
        truth: A finer data set of the same times, to score against.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        Each score on `(lead, model, channel)`, with its definition. It is NaN where a run has another lead.
    """
    labelled = _load(runs, workdir, device)
    first = next(iter(labelled.values())).manifest
    dataset = DataSet.matching(first.data, data, workdir, first.data_name)
    observed = dataset if truth is None else DataSet.find(truth, workdir)

    asked = None if lead is None else parse_leads(lead)
    leads = {label: asked or run.manifest.leads for label, run in labelled.items()}
    for label, run in labelled.items():
        run.plan(leads[label])  # a lead that it cannot reach is refused before any work
    verification = Verification(dataset, observed, split, sorted(set().union(*leads.values())))

    sums: dict[timedelta, LabelledSums] = {one_lead: {} for one_lead in verification.windows}
    for label, run in labelled.items():
        for one_lead, by_suffix in verification.run_sums(run, leads[label]).items():
            sums[one_lead] |= {label + suffix: run_sums for suffix, run_sums in by_suffix.items()}
    for one_lead in sums:
        sums[one_lead] |= verification.baseline_sums(one_lead)

    models = dict.fromkeys(label for by_label in sums.values() for label in by_label)
    runs_first = sorted(models, key=lambda label: label in BASELINES)
    parts = [_scores_at(one_lead, sums[one_lead], verification, compare=len(labelled) > 1) for one_lead in sums]
    scores = xr.concat([part.reindex(model=runs_first) for part in parts], "lead")
    if caveat := _caveat(labelled, verification, split):
        scores.attrs["caveat"] = caveat
    units = [channel.units for channel in first.data.channels(first.data.targets)]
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
    all_names = [*BASELINES, *(run.name for run in loaded)]
    return {run.name if all_names.count(run.name) == 1 else f"{run.path}/": run for run in loaded}


def _caveat(runs: dict[str, Run], verification: Verification, split: Split) -> str:
    """Any reasons to doubt the scores."""
    caveats = [verification.season_caveat]
    data = verification.data
    first_time, last_time = data.times[data.period(split)][[0, -1]].tolist()
    leaked = [label for label, run in runs.items() if run.manifest.init_saw(first_time, last_time)]
    if leaked and split != "train":
        caveats.append(f"{listing(leaked)} started from weights that were learned from dates in this period.")
    return " ".join(filter(None, caveats))


def _scores_at(lead: timedelta, sums: LabelledSums, verification: Verification, compare: bool) -> xr.Dataset:
    """With `compare`, each model also gets its difference from the first."""
    reference = next(iter(sums.values())).mse_by_forecast
    by_model = []
    for model_sums in sums.values():
        scores = model_sums.scores(verification.std)
        if compare:
            difference = bootstrap.rmse_difference(
                model_sums.mse_by_forecast, reference, verification.forecasts_per_day
            )
            scores.update(zip(bootstrap.DEFINITIONS, difference, strict=True))
        by_model.append(scores)
    definitions = DEFINITIONS | bootstrap.DEFINITIONS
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
    return xr.Dataset(variables, coords)
