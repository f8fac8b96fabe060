"""What a file, a data set, a run or the work folder holds, as plain values."""

from collections.abc import Callable
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from dco_cli.data.files import Files, is_work_folder
from dco_cli.data.forecast_files import open_forecasts
from dco_cli.data.naming import Renames, parse_renames
from dco_cli.data.series import open_series
from dco_cli.data.stations.report_tables import as_list, split_reports
from dco_cli.data.stations.reports import Reports
from dco_cli.data.survey import survey
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.stations import Stations
from dco_cli.precipitation import kind_of as kind_of_precipitation
from dco_cli.seasons import format_season
from dco_cli.storage.manifests import DataManifest, RunManifest, kind_of
from dco_cli.storage.workspace import MANIFEST, Location, NamedFolders, Workspace, as_path
from dco_cli.times import commonest_gap, format_duration, format_lead_range, format_span, format_time
from dco_cli.variables import quantity_of


def inspect(
    thing: Files | None = None,
    *,
    member: str | int | None = None,
    rename: Renames | None = None,
    workdir: Location | None = None,
) -> dict[str, Any]:
    """Describe a run, a data set, weather files or the work folder.

    Args:
        thing: The name or the folder of a run or a data set; or files, xarray Datasets or DataArrays, which are shown
            as the other functions would read them. Default: the work folder.
        member: Which member to read from an ensemble.
        rename: The channels' names for variables that have others, such as `{"H500": "z500"}`.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        What `dco inspect --json` prints. Its "kind" is "run", "unfinished run", "data set", "files", "forecast",
        "station reports" or "work folder".
    """
    space = Workspace(workdir)
    if thing is None:
        return _workspace(space)
    if isinstance(thing, str | PathLike) and (facts := _stored(thing, space)):
        return facts
    sources: list[Any] = as_list(thing)
    return _forecast(sources, member, rename) or _reports(sources, rename) or _files(sources, member, rename)


def _stored(thing: Location, space: Workspace) -> dict[str, Any] | None:
    """The work folder, run or data set at this path or, where nothing lies there, of this name. Or None."""
    given, name = as_path(thing), fspath(thing)
    if is_work_folder(given):
        return _workspace(Workspace(given))
    named = [path for folders in (space.runs, space.data) if (path := folders.named(name))]
    for path in [given] if given.exists() else named:
        if (path / MANIFEST).is_file():
            return _run(path) if kind_of(path) == "run" else _data_set(path)
    if not given.exists() and name in space.runs.unfinished():
        return _run(space.runs.partial(name)) | {"kind": "unfinished run", "name": name}
    return None


def _forecast(files: list[Any], member: str | int | None, rename: Renames | None) -> dict[str, Any] | None:
    """Of files that are a forecast and no series: at points, or with several leads of several initial times."""
    with suppress(DcoError), open_forecasts(files, "the forecast", member, rename) as forecast:
        by_name = {name: forecast.initial_times([name]) for name in forecast.channels}
        is_at_points = any(isinstance(grid, Stations) for grid in forecast.grids(list(by_name)))
        has_table = any(len(held) > 1 and min(map(len, held.values())) > 1 for held in by_name.values())
        # Beside other files, dco's own forecasts are passed over, as `forecast` would pass them over.
        if forecast.is_partly_own:
            return None
        if not has_table and not (is_at_points and any(any(held) for held in by_name.values())):
            return None
        rows = [
            {
                "name": name,
                "units": forecast.channels[name].units,
                "members": len(forecast.members([name])),
                "leads": format_lead_range(list(held)),
                "initial_times": len(times := np.unique(np.concatenate(list(held.values())))),
                "period": format_span(times),
                "grid": "; ".join(map(str, forecast.grids([name]))),
            }
            for name, held in by_name.items()
            if held
        ]
        seen = [f"{format_time(start)} until {format_time(end)}" for start, end in forecast.seen_periods]
        return {"kind": "forecast", "origin": forecast.origin, "trained_or_validated_on": seen, "channels": rows}
    return None


def _reports(files: list[Any], rename: Renames | None) -> dict[str, Any] | None:
    """Of station reports, if all the files hold such."""
    tables, others = split_reports(files, parse_renames(rename))
    if others:
        return None
    rows, faults = [], []
    for name, channel in {name: one for table in tables for name, one in table.channels.items()}.items():
        try:
            reports = Reports.of(tables, [channel])
        except DcoError as fault:
            faults += [str(fault)] if quantity_of(channel) else []  # any other column may hold text
            continue
        if len(values := reports.values(0)):
            extremes = {"minimum": float(values.min()), "maximum": float(values.max())}
            counts = {"reports": len(values), "stations": reports.stations.size, "period": format_span(reports.times)}
            rows.append({"name": name, "units": channel.units, **extremes, **counts})
    return {"kind": "station reports", "not_read": faults, "channels": rows}


def _files(files: Files, member: str | int | None, rename: Renames | None) -> dict[str, Any]:
    with open_series(files, member, rename=rename) as series:
        rows, surveys = [], survey(series)
        for name, channel in series.channels.items():
            times = series.times(name)
            rows.append(
                {
                    "name": name,
                    "units": channel.units,
                    "minimum": surveys[name].minimum,
                    "maximum": surveys[name].maximum,
                    "missing_share": surveys[name].missing_share,
                    "times_read": surveys[name].times_read,
                    "times": len(times),
                    "step": format_duration(commonest_gap(times)) if len(times) > 1 else None,
                    "period": format_span(times) if len(times) else "static",
                    "grid": "; ".join(map(str, series.grids(name))),
                }
            )
        faults = [*series.faults, *(found.fault for found in surveys.values() if found.fault)]
        return {"kind": "files", "origin": series.origin, "not_read": faults, "channels": rows}


def _data_set(path: Path) -> dict[str, Any]:
    data = DataManifest.load(path)
    return {
        "kind": "data set",
        "name": path.resolve().name,
        "path": str(path),
        "origin": data.origin,
        "fingerprint": data.fingerprint,
        "grid": str(data.grid),
        "step": format_duration(data.step),
        "times": data.time_count,
        **{key: format_time(getattr(data, key)) for key in ("start", "val_from", "test_from", "end")},
        "inputs": data.inputs,
        "targets": data.targets,
        "static": data.static_inputs,
        **_masks_and_periods(data),
    }


def _masks_and_periods(data: DataManifest) -> dict[str, list[str]]:
    """Only what it has."""
    totals = [channel for channel in data.changing if kind_of_precipitation(channel) == "total"]
    facts = {
        "masked": list(data.masks),
        "with_holes": data.with_holes,
        "totals": [
            f"{one.name} over {format_duration(one.period) if one.period else 'no stated period'}" for one in totals
        ],
    }
    return {key: names for key, names in facts.items() if names}


def _run(path: Path) -> dict[str, Any]:
    run = RunManifest.load(path)
    data, model, best = run.data, run.config.model, run.best
    rollout, stations = run.spec.task.rollout, run.spec.task.stations
    inputs = [
        {"name": channel.name, "units": channel.units, "long_name": channel.long_name}
        for channel in data.channels(data.changing_inputs)
    ]
    scores = [
        {
            "name": channel.name,
            "units": channel.units,
            "validation_rmse": best.rmse[channel.name],
            "persistence_rmse": best.persistence_rmse[channel.name],
        }
        for channel in data.channels(run.spec.task.main_targets)
        if best
    ]
    return {
        "kind": "run",
        "name": path.resolve().name,
        "path": str(path),
        "model": model.name,
        "preset": model.preset,
        "parameters": run.parameters,
        "lead": format_lead_range(run.leads),
        "rollout": rollout and format_duration(rollout),
        "ensemble": run.spec.is_ensemble,
        "skill_horizon": run.skill and format_duration(run.skill.horizon),
        "skill": run.skill and str(run.skill),
        "init": run.init,
        "data": run.data_name,
        "truth": run.truth_name,
        "stations": stations and f"{listing(stations.channels)} at {stations.count:,}",
        "origin": data.origin,
        "fingerprint": data.fingerprint,
        "steps": run.steps_done,
        "best_step": best and best.step,
        "validation_windows": best and best.windows,
        "grid": str(data.grid),
        "step": format_duration(data.step),
        "seasons": format_season(run.training_weather.days_of_year),
        "needs": f"the inputs at two times, {format_duration(data.step)} apart, on any grid that covers this one",
        "stored_static": data.static_inputs,
        "also_predicts": data.targets[len(run.spec.task.main_targets) :],
        **_masks_and_periods(data),
        "inputs": inputs,
        "targets": scores,
    }


def _workspace(space: Workspace) -> dict[str, Any]:
    faults = []

    def rows(folders: NamedFolders, describe: Callable[[Path], dict[str, Any]], *keys: str) -> list[dict[str, Any]]:
        described = []
        for path in folders.finished():
            try:
                described.append(describe(path))
            except DcoError as fault:
                faults.append(str(fault))
        return [{key: item[key] for key in keys} for item in described]

    return {
        "kind": "work folder",
        "path": str(space.root),
        "unfinished_data_sets": space.data.unfinished(),
        "unfinished_runs": space.runs.unfinished(),
        "studies": [path.name for path in space.studies.finished()],
        "data_sets": rows(space.data, _data_set, "name", "grid", "step", "times", "origin"),
        "runs": rows(space.runs, _run, "name", "model", "preset", "lead", "data", "steps"),
        "not_read": faults,
    }
