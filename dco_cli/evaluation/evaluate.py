"""Runs and the simple baselines, through one scorer, on the same windows."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from os import PathLike

import numpy as np
import xarray as xr

from dco_cli.data.dataset import DataSet
from dco_cli.data.regrid import regrid
from dco_cli.data.splits import PERIOD_NAMES, Split
from dco_cli.data.store import block_length, blocks
from dco_cli.data.truth import truth_positions
from dco_cli.errors import DcoError
from dco_cli.evaluation.baselines import Climatology, LocalRegression
from dco_cli.evaluation.scores import DEFINITIONS, forecast_terms, summarise
from dco_cli.progress import track
from dco_cli.runs import Places, Run
from dco_cli.times import format_duration, format_span
from dco_cli.workspace import Location

BASELINES = ("persistence", "climatology", "linear regression")
INTERPOLATED = ", interpolated"  # a run's forecast on its own grid, taken bilinearly to the finer one


def evaluate(
    runs: Location | Iterable[Location] | None = None,
    *,
    split: Split = "test",
    data: Location | None = None,
    truth: Location | None = None,
    device: str = "auto",
    workdir: Location | None = None,
) -> xr.Dataset:
    """Scores on (lead, model, channel), NaN where a run has another lead. Each carries its definition.

    `data` is the runs' data set, where it is not in the work folder. `truth` is a finer one to score against.
    """
    names = [runs] if runs is None or isinstance(runs, str | PathLike) else list(dict.fromkeys(runs))
    loaded = [Run.find(name, workdir, device) for name in names or [None]]
    first = loaded[0].manifest
    for run in loaded:
        if run.manifest.data.fingerprint != first.data.fingerprint:
            raise DcoError(
                f"{loaded[0].name} and {run.name} were trained on different data, so their scores do not "
                "compare. Evaluate them one at a time."
            )
    dataset = DataSet.matching(first.data, data, workdir, first.data_name)
    return score_runs(loaded, dataset, split, None if truth is None else DataSet.find(truth, workdir))


def score_runs(runs: list[Run], data: DataSet, split: Split, truth: DataSet | None) -> xr.Dataset:
    own = [run.name for run in runs]
    labelled = {
        run.name if own.count(run.name) == 1 and run.name not in BASELINES else f"{run.path}/": run for run in runs
    }
    scored, targets = truth or data, data.manifest.targets
    leads = sorted({run.manifest.lead for run in runs})
    windows = {lead: data.windows(split, lead) for lead in leads}
    truth_positions(data, scored, np.concatenate(list(windows.values())))
    std = np.array([data.manifest.moments[name].scale for name in targets])
    climatology = Climatology(scored, targets, np.datetime64(data.manifest.val_from))

    parts = []
    for lead in leads:
        at_lead = {label: run for label, run in labelled.items() if run.manifest.lead == lead}
        terms = _terms(at_lead, data, scored, windows[lead], lead, climatology)
        summaries = [summarise(held, std) for held in terms.values()]
        part = xr.Dataset(
            {key: (("model", "channel"), [summary[key] for summary in summaries]) for key in DEFINITIONS},
            {"model": list(terms), "channel": targets},
        )
        period = format_span(data.times[windows[lead][:, 2]])
        parts.append(
            part.expand_dims(lead=[np.timedelta64(lead, "s")]).assign_coords(
                windows=("lead", [len(windows[lead])]), valid_times=("lead", [period])
            )
        )
    models = dict.fromkeys(str(name) for part in parts for name in part["model"].values)
    order = sorted(models, key=lambda name: name in BASELINES)
    scores = xr.concat([part.reindex(model=order) for part in parts], "lead")
    for key, definition in DEFINITIONS.items():
        scores[key].attrs["definition"] = definition
    units = [channel.units for channel in data.manifest.channels(targets)]
    return scores.assign_coords(units=("channel", units)).assign_attrs(
        data=data.name,
        origin=scored.manifest.origin,
        fingerprint=data.manifest.fingerprint,
        truth=scored.name,
        grid=str(scored.grid),
        split=PERIOD_NAMES[split],
    )


def _terms(
    runs: dict[str, Run], data: DataSet, scored: DataSet, windows: np.ndarray, lead: timedelta, climatology: Climatology
) -> dict[str, np.ndarray]:
    """Each model's `forecast_terms`, on the grid of `scored`. Baselines reach it by interpolation."""
    regression = LocalRegression(data, lead)
    names, targets = [channel.name for channel in data.manifest.changing], data.manifest.targets
    columns, inputs = [names.index(name) for name in targets], len(data.manifest.changing_inputs)
    grids = {"": scored.grid} | ({} if scored.grid.matches(data.grid) else {INTERPOLATED: data.grid})
    places = {
        (label, suffix): (grid, Places(run.model, *grid.points()))
        for label, run in runs.items()
        for suffix, grid in grids.items()
    }

    def forecasts(times: np.ndarray, fields: np.ndarray, local: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        for (label, suffix), (grid, where) in places.items():
            values = runs[label].predict(times, fields[:, :inputs], local[:, :2], where)
            yield label + suffix, regrid(values.reshape(len(local), -1, *grid.shape), grid, scored.grid)
        yield "persistence", regrid(fields[:, columns][local[:, 1]], data.grid, scored.grid)
        yield "climatology", climatology(times[local[:, 2]])
        yield "linear regression", regrid(regression(times, fields, local), data.grid, scored.grid)

    terms: dict[str, list[np.ndarray]] = {}
    with track(f"Scoring at {format_duration(lead)}", len(windows)) as advance:
        for block in blocks(len(windows), block_length(4 * len(targets), scored.grid)):
            for times, fields, local in data.window_blocks(names, windows[block]):
                valid = times[local[:, 2]]
                observed, climate = (scored.read(targets, np.searchsorted(scored.times, valid)), climatology(valid))
                for label, values in forecasts(times, fields, local):
                    terms.setdefault(label, []).append(forecast_terms(values, observed, climate, scored.grid))
                advance(len(local))
    return {label: np.concatenate(parts) for label, parts in terms.items()}
