"""From the runs, the files and the truth that are open, to the models and the cases that are scored."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.fields import StoredFields
from dco_cli.data.forecast_files import ForecastFiles
from dco_cli.data.splits import PERIOD_NAMES, Split
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.analyses import Analyses, in_order
from dco_cli.evaluation.baselines import BASELINES
from dco_cli.evaluation.cases import Cases, Offer, Span, Wanted, round_leads, select_cases, touches
from dco_cli.evaluation.forecasts import FileForecasts, Forecasts
from dco_cli.evaluation.observations import GridObservations, Observations
from dco_cli.evaluation.scoring import require_memory
from dco_cli.evaluation.truths import Truth
from dco_cli.evaluation.verification import Verification, scored_windows
from dco_cli.progress import log
from dco_cli.sizes import DEFAULT_MEMBERS
from dco_cli.storage.manifests import DataManifest
from dco_cli.time_values import Period
from dco_cli.times import format_duration

if TYPE_CHECKING:
    from dco_cli.models.noise import Members
    from dco_cli.runs import Run

_MOST_REGRESSED_VALUES = 1e8  # beside files alone, past which the regression would take most of the time
_NO_CLIMATE = (
    "There is no climatology, and so no ACC. It takes some days of the truth before the first forecast, or a data set "
    "as --data."
)


class Selection(NamedTuple):
    """What the user asked to have scored. None is no choice."""

    channels: list[str] | None
    leads: list[timedelta] | None
    split: Split | None
    times: Period | np.ndarray | None


@dataclass(frozen=True)
class Comparison:
    """The arguments of `evaluate`, opened. Its properties resolve them, and refuse what cannot be scored."""

    labels: list[str]  # of the runs and the files, in the order given
    runs: dict[str, "Run"]
    run_data: dict[str, DataSet | None]  # by label, where it is at hand
    files: dict[str, ForecastFiles]
    truth: Truth
    data: DataSet | None  # that the baselines are fitted on
    asked: Selection

    @property
    def paths(self) -> list[Path]:
        """Of all that is read while it is scored."""
        of_data = [data.path for data in (self.data, *self.run_data.values()) if data]
        return [*(path for files in self.files.values() for path in files.paths), *self.truth.paths, *of_data]

    @cached_property
    def _manifest(self) -> DataManifest | None:
        """Of the first run's data."""
        return next((run.manifest.data for run in self.runs.values()), None)

    @cached_property
    def observations(self) -> Observations:
        """The truth's channels and places that every model has."""
        offered = {
            label: run.manifest.data.channels(
                run.task.target_names if self.asked.channels or index else run.task.main_targets
            )
            for index, (label, run) in enumerate(self.runs.items())
        }
        offered |= {label: list(files.channels.values()) for label, files in self.files.items()}
        channels = self.truth.common_channels(offered, self.asked.channels)
        names = [channel.name for channel in channels]
        for label, run in self.runs.items():
            if (own := run.manifest.data.channels(names)) != channels:
                differing = listing(one.name for one in own if one not in channels)
                raise DcoError(f"{label} and {self.labels[0]} differ in the units of {differing}. Score their files.")
        for files in self.files.values():
            files.require_readable(names)
        domains = {label: [run.task.grid] for label, run in self.runs.items()}
        return self.truth.observations(
            channels, domains | {label: files.grids(names) for label, files in self.files.items()}, self._manifest
        )

    @property
    def has_stored_truth(self) -> bool:
        """Whether the truth is a data set."""
        return not self.truth.tables and isinstance(self.truth.fields[0], StoredFields)

    @property
    def is_on_own_data(self) -> bool:
        """Whether the truth is the data set that the baselines are fitted on."""
        truth = self.observations
        return bool(self.data and isinstance(truth, GridObservations) and truth.fields == StoredFields(self.data))

    @cached_property
    def _states(self) -> dict[str, Analyses]:
        states = {}
        for label, run in self.runs.items():
            data, sources = run.manifest.data, in_order(self.run_data[label], self.truth.fields)
            states[label] = Analyses(data, data.changing_inputs, sources, run.manifest)
            if not len(states[label].times):
                raise DcoError(
                    f"{label} has no states to start from: its data set, '{run.manifest.data_name}', is not in the "
                    f"work folder, and the truth does not hold {listing(data.changing_inputs)} over all of "
                    f"{data.grid}. Give the data set as --data, or such files as a further --truth."
                )
        return states

    @cached_property
    def _in_files(self) -> dict[str, dict[timedelta, np.ndarray]]:
        by_label = {label: files.initial_times(self.observations.names) for label, files in self.files.items()}
        for label, by_lead in by_label.items():
            if not by_lead:
                raise DcoError(
                    f"No forecast in {label} has all of {listing(self.observations.names)}, in every member."
                )
            if absent := [format_duration(lead) for lead in self.asked.leads or () if lead not in by_lead]:
                raise DcoError(
                    f"{label} has no lead of {listing(absent)}. It has {listing(map(format_duration, by_lead))}."
                )
            if list(by_lead) == [timedelta(0)]:
                log.info(f"{label} has no lead times, so it is scored as analyses, at a lead of 0h.")
        return by_label

    @cached_property
    def _shared_leads(self) -> list[timedelta] | None:
        """Those asked for, or else those that all files have and that all runs learned or, failing that, can reach."""
        if self.asked.leads or not self.files:
            return self.asked.leads
        every = sorted({lead for by_lead in self._in_files.values() for lead in by_lead})
        shared = [lead for lead in every if all(lead in by_lead for by_lead in self._in_files.values())]
        learned = [lead for lead in shared if all(lead in run.task.learned_leads for run in self.runs.values())]
        leads = learned or [lead for lead in shared if all(self._can_reach(run, lead) for run in self.runs.values())]
        if not leads:
            held = {label: run.task.learned_leads for label, run in self.runs.items()} | self._in_files
            described = [f"{label} has {listing(map(format_duration, own), 6)}" for label, own in held.items()]
            raise DcoError(f"The forecasts have no lead time in common: {'; '.join(described)}.")
        if others := [format_duration(lead) for lead in every if lead not in leads]:
            advice = " To roll a run out to them, give --lead." if self.runs else ""
            log.info(f"Left out the leads that not every model has: {listing(others, 6)}.{advice}")
        return leads

    def _can_reach(self, run: "Run", lead: timedelta) -> bool:
        with suppress(DcoError):
            run.require_leads([lead], self.observations.names)
            return True
        return False

    @cached_property
    def _wanted(self) -> Wanted:
        if self.asked.split is None:
            return Wanted(self.asked.times)
        manifest = self._manifest or (self.data.manifest if self.data else None)
        if manifest is None:
            raise DcoError("--split names a period of a data set, and there is none here. Give --time, or --data.")
        edges = np.array([manifest.start, manifest.val_from, manifest.test_from, datetime.max], "datetime64[s]")
        index = list(PERIOD_NAMES).index(self.asked.split)
        return Wanted(self.asked.times, (edges[index], edges[index + 1]))

    def _run_offer(self, label: str, run: "Run") -> Offer:
        data, step = self.run_data[label], run.task.step
        times = self._states[label].initial_times(step, data.manifest.step if data else step)
        seen = _seen_span(run.manifest.data)

        def is_held(lead: timedelta) -> bool:
            with suppress(DcoError):
                return bool(
                    select_cases([Offer(label, {lead: times}, seen, step)], self.observations, self._wanted, False)
                )
            return False

        leads = self._shared_leads or round_leads(run.task, is_held)
        run.require_leads(leads, self.observations.names)
        if data and self.is_on_own_data and self.asked.times is None and not self.files:
            for lead in leads:  # which says why a lead does not fit the period
                scored_windows(data, self.asked.split or "test", lead, [step])
        return Offer(label, dict.fromkeys(leads, times), seen, step)

    def _file_offer(self, label: str, files: ForecastFiles) -> Offer:
        seen: list[Span] = files.seen_periods
        if not seen and self.data and (manifest := self.data.manifest).fingerprint in files.fingerprints:
            seen = _seen_span(manifest)
        return Offer(label, {lead: self._in_files[label][lead] for lead in self._shared_leads or ()}, seen, None)

    @cached_property
    def _offers(self) -> dict[str, Offer]:
        offers = {label: self._run_offer(label, run) for label, run in self.runs.items()}
        return offers | {label: self._file_offer(label, files) for label, files in self.files.items()}

    @cached_property
    def _selection(self) -> tuple[Cases, dict[timedelta, Counter[str]]]:
        offers = list(self._offers.values())
        cases, left_out = select_cases(offers, self.observations, self._wanted, not self.has_stored_truth)
        if empty := [format_duration(lead) for lead in left_out if lead not in cases.leads]:
            if self.asked.leads:
                raise DcoError(f"No forecast of {listing(empty)} has a truth, at a time that every model has.")
            log.info(f"There is nothing to score at {listing(empty, 6)}.")
        return cases, left_out

    @property
    def left_out(self) -> dict[timedelta, Counter[str]]:
        """At each lead, how many forecasts are not scored for each reason."""
        return self._selection[1]

    @property
    def scored_split(self) -> Split | None:
        """The period of the data set that was asked for, or its test period if that is what the runs have not seen."""
        if self.asked.split or self.asked.times is not None or not (self.runs and self.data and self.has_stored_truth):
            return self.asked.split
        return "test" if self.verification.cases.valid_times()[-1] <= np.datetime64(self.data.manifest.end) else None

    @cached_property
    def verification(self) -> Verification:
        """The cases that all models have."""
        return Verification(self.observations, self._selection[0], self.data, self.truth.fields, self._manifest)

    def models(self, count: int | None, seed: int | None, baselines: Collection[str] | None) -> list[Forecasts]:
        """The runs, with so many members each, and the files. After them come these baselines, or the usual ones."""
        truth, cases, members = self.observations, self.verification.cases, self._members(count, seed)
        models: list[Forecasts] = []
        for label in self.labels:
            leads = [lead for lead in self._offers[label].initial_times if lead in cases.leads]
            if label in self.files:
                models.append(FileForecasts(self.files[label], label, leads, truth))
            else:
                from dco_cli.evaluation.run_forecasts import RunForecasts  # files alone are scored without PyTorch

                models.append(RunForecasts(self.runs[label], label, leads, members[label], self._states[label], truth))
        require_memory(models, truth)

        if baselines is None:
            values = cases.is_scored.sum() * len(truth.channels) * (self.data.grid.size if self.data else 0)
            baselines = BASELINES if self.runs or values <= _MOST_REGRESSED_VALUES else BASELINES[:2]
            if baselines != BASELINES:
                log.info("The linear regression would be slow on so many forecasts. To have it, give --baselines all.")
        most = max(
            model.members if model.label in self.runs else min(model.members, DEFAULT_MEMBERS) for model in models
        )
        return models + self.verification.baselines(most, baselines)

    def _members(self, count: int | None, seed: int | None) -> dict[str, "Members"]:
        """Of each run. Deterministic runs may stand beside an ensemble, but not be asked for members on their own."""
        if count == 1:
            raise DcoError("An ensemble's scores need at least 2 members. Give a larger --ensemble.")
        if not self.runs and (count, seed) != (None, None):
            raise DcoError("--ensemble and --seed draw the members of a run. A file is scored with all that it has.")
        has_ensemble = any(run.manifest.spec.is_ensemble for run in self.runs.values())
        return {
            label: run.members(count, seed) if run.manifest.spec.is_ensemble or not has_ensemble else run.members()
            for label, run in self.runs.items()
        }

    @property
    def caveats(self) -> list[str]:
        """Any reasons, in the dates, to doubt the scores."""
        valid_times, climate = self.verification.cases.valid_times(), self.verification.climate
        caveats = [climate.season_caveat(valid_times) if climate else _NO_CLIMATE]
        if self.asked.split in (None, "test"):
            if seen := [
                one.label for one in self._offers.values() if touches(valid_times, valid_times, one.seen).any()
            ]:
                caveats.append(
                    f"{listing(seen)} trained or validated on some of these dates, which flatters the scores."
                )
            if climate and valid_times[0] <= climate.fit.times[-1]:
                caveats.append("The baselines and the ACC's climatology were fitted on some of these dates.")
        first, last = valid_times[[0, -1]].tolist()
        leaked = [label for label, run in self.runs.items() if run.manifest.init_saw(first, last)]
        leaked += [
            label for label, one in self.files.items() if touches(valid_times, valid_times, one.init_periods).any()
        ]
        if leaked and self.asked.split != "train":
            caveats.append(f"{listing(leaked)} started from weights that were learned from dates in this period.")
        return list(filter(None, caveats))


def _seen_span(data: DataManifest) -> list[Span]:
    """The training and the validation period together."""
    return [(np.datetime64(data.start, "s"), np.datetime64(data.test_from, "s"))]
