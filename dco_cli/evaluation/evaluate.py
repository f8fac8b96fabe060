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
from dco_cli.evaluation.scorer import BASELINES, Scorer, Terms
from dco_cli.evaluation.scores import DEFINITIONS, summarise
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
    """Scores on (lead, model, channel), NaN where a run has another lead. Each carries its definition.

    `lead` replaces the runs' own leads. Several runs also get their differences from the first. `data` is the
    runs' data set, where it is not in the work folder. `truth` is a finer one to score against.
    """
    names = [runs] if runs is None or isinstance(runs, str | PathLike) else list(dict.fromkeys(runs))
    loaded = [Run.find(name, workdir, device) for name in names]
    if not loaded:
        raise DcoError("The list of runs to evaluate is empty.")
    first = loaded[0].manifest
    for run in loaded:
        if run.manifest.data.fingerprint != first.data.fingerprint:
            raise DcoError(
                f"{loaded[0].name} and {run.name} were trained on different data, so their scores do not "
                "compare. Evaluate them one at a time."
            )
    dataset = DataSet.matching(first.data, data, workdir, first.data_name)
    scored = dataset if truth is None else DataSet.find(truth, workdir)

    taken = [*BASELINES, *(run.name for run in loaded)]
    labelled = {run.name if taken.count(run.name) == 1 else f"{run.path}/": run for run in loaded}
    asked = None if lead is None else parse_leads(lead)
    leads = {label: asked or run.manifest.leads for label, run in labelled.items()}
    for label, run in labelled.items():
        run.route(leads[label])
    scorer = Scorer(dataset, scored, split, sorted(set().union(*leads.values())))
    terms: dict[timedelta, Terms] = {held: {} for held in scorer.windows}
    for label, run in labelled.items():
        for held, found in scorer.run_terms(run, leads[label]).items():
            terms[held] |= {label + suffix: values for suffix, values in found.items()}
    parts = [_scores(scorer, held, terms[held] | scorer.baseline_terms(held), len(loaded) > 1) for held in terms]
    models = dict.fromkeys(str(name) for part in parts for name in part["model"].values)
    order = sorted(models, key=lambda name: name in BASELINES)
    scores = xr.concat([part.reindex(model=order) for part in parts], "lead")
    first_time, last_time = dataset.times[dataset.period(split)][[0, -1]].tolist()
    caveats = [scorer.season_caveat]
    if seen := [
        label for label, run in labelled.items() if split != "train" and run.manifest.init_saw(first_time, last_time)
    ]:
        caveats.append(f"{listing(seen)} started from weights that were learned from dates in this period.")
    if any(caveats):
        scores.attrs["caveat"] = " ".join(filter(None, caveats))
    units = [channel.units for channel in first.data.channels(first.data.targets)]
    return scores.assign_coords(units=("channel", units)).assign_attrs(
        data=dataset.name,
        origin=scored.manifest.origin,
        fingerprint=first.data.fingerprint,
        truth=scored.name,
        grid=str(scored.grid),
        split=PERIOD_NAMES[split],
    )


def _scores(scorer: Scorer, lead: timedelta, terms: Terms, compare: bool) -> xr.Dataset:
    summaries = [summarise(held, scorer.std) for held in terms.values()]
    if compare:
        reference = next(iter(terms.values()))[..., 0]
        for summary, held in zip(summaries, terms.values(), strict=True):
            difference = bootstrap.rmse_difference(held[..., 0], reference, scorer.per_day)
            summary.update(zip(bootstrap.DEFINITIONS, difference, strict=True))
    definitions = DEFINITIONS | bootstrap.DEFINITIONS
    variables = {
        key: (("lead", "model", "channel"), [[summary[key] for summary in summaries]], {"definition": definitions[key]})
        for key in summaries[0]
    }
    coords = {
        "lead": [np.timedelta64(lead, "s")],
        "model": list(terms),
        "channel": scorer.data.manifest.targets,
        "windows": ("lead", [len(scorer.windows[lead])]),
        "valid_times": ("lead", [scorer.valid_times(lead)]),
    }
    return xr.Dataset(variables, coords)
