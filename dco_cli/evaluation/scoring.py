"""Holding all models against the truth, a block of initial times at once, and adding up what comes of it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dco_cli.errors import DcoError
from dco_cli.evaluation.baselines import Climate
from dco_cli.evaluation.breakdowns import Breakdown
from dco_cli.evaluation.cases import Cases
from dco_cli.evaluation.diagnostics import error_sums, power_sums
from dco_cli.evaluation.forecasts import Block, ByLabel, Forecasts
from dco_cli.evaluation.observations import Observations
from dco_cli.evaluation.sums import Sums, by_forecast
from dco_cli.geometry.blocks import BLOCK_BYTES
from dco_cli.geometry.grid import Grid
from dco_cli.progress import track
from dco_cli.sizes import MAX_TIME_BYTES
from dco_cli.storage.disk import format_bytes
from dco_cli.workers import Workers

TRUTH = ""  # the label of its spectrum
_WORKING_COPIES = 4  # of one lead's members, that scoring them takes
_COPIES_BY_STATION = 40  # the sums of one value, in float32 values
_MOST_TIMES = 256
_TASKS_PER_WORKER = 4  # on a cluster, where each task carries the models with it

Key = tuple[timedelta, str]  # a lead, and a model's label


class Series(NamedTuple):
    """What the intervals need of each forecast: (forecast, column)."""

    weight: np.ndarray
    squared_error: np.ndarray
    crps: np.ndarray

    @property
    def mse(self) -> np.ndarray:
        """Each forecast's mean squared error."""
        return by_forecast(self.squared_error, self.weight)


@dataclass
class Tally:
    """All that scoring gives. The tallies of consecutive blocks add up.

    A sum's columns are the channels, and then those of each region or station.
    """

    sums: dict[Key, Sums] = field(default_factory=dict)  # for each of the breakdown's groups of times
    series: dict[Key, list[Series]] = field(default_factory=lambda: defaultdict(list))  # but for any stations' columns
    maps: dict[Key, np.ndarray] = field(default_factory=dict)  # of `error_sums`
    spectra: dict[Key, np.ndarray] = field(default_factory=dict)  # of `power_sums`
    gaps: dict[str, float] = field(default_factory=dict)  # by label, the values that it lacks where there is a truth

    def add(self, later: "Tally") -> None:
        """In place."""
        for key, sums in later.sums.items():
            if key in self.sums:
                for total, part in zip(self.sums[key].arrays, sums.arrays, strict=True):
                    total += part
            self.sums.setdefault(key, sums)
            self.series[key] += later.series[key]
        _add_to(self.maps, later.maps)
        _add_to(self.spectra, later.spectra)
        _add_to(self.gaps, later.gaps)

    def labels(self, lead: timedelta) -> list[str]:
        """Of the models that were scored at a lead, in their order."""
        return [label for at, label in self.sums if at == lead]

    def by_forecast(self, key: Key) -> Series:
        """All of one model's forecasts at one lead, in order."""
        return Series(*map(np.concatenate, zip(*self.series[key], strict=True)))


@dataclass(frozen=True)
class Scorer:
    """It holds all that a worker needs. The maps and the spectra are those of the runs and the files."""

    models: Sequence[Forecasts]
    truth: Observations
    climate: Climate | None = None
    thresholds: np.ndarray | None = None  # as in `Sums.of_members`
    breakdown: Breakdown = field(default_factory=Breakdown)
    map_leads: Sequence[timedelta] = ()
    spectrum_leads: Sequence[timedelta] = ()

    def score(self, cases: Cases, workers: Workers | None = None) -> Tally:
        """In this thread, unless there are `workers`."""
        length = self._block_length(cases)
        if workers and not workers.are_local:
            length *= math.ceil(len(cases.initial_times) / (length * _TASKS_PER_WORKER * workers.count))
        names = ", ".join(model.label for model in self.models if model.label)
        tally, tasks = Tally(), list(cases.blocks(length))
        parts = workers.map(self, tasks) if workers else (self(task) for task in tasks)
        with closing(parts), track(f"Scoring {names}".strip(), len(cases.initial_times)) as advance:
            advance(0)
            for task, part in zip(tasks, parts, strict=True):
                tally.add(part)
                advance(len(task.initial_times))
        return tally

    def __call__(self, cases: Cases) -> Tally:
        """One task."""
        tally, reads_initial_truth = Tally(), any(model.reads_initial_truth for model in self.models)
        for some in cases.blocks(self._block_length(cases)):
            block = Block(some, self.truth, self.climate and self.climate.fit, reads_initial_truth)
            for lead, *by_model in zip(some.leads, *(model(block) for model in self.models), strict=True):
                tally.add(self._at_lead(block, lead, {label: one for part in by_model for label, one in part.items()}))
        return tally

    def _block_length(self, cases: Cases) -> int:
        members = max(model.members for model in self.models)
        scoring = (_WORKING_COPIES + (_COPIES_BY_STATION if self.breakdown.stations else 0)) * members
        held = sum(model.values_held for model in self.models) + scoring
        return int(np.clip(2 * BLOCK_BYTES // (4 * held * self._values), 1, _MOST_TIMES))

    @property
    def _values(self) -> int:
        return len(self.truth.channels) * self.truth.places.size

    def _at_lead(self, block: Block, lead: timedelta, forecasts: ByLabel) -> Tally:
        tally, valid_times = Tally(), block.cases.valid_times(lead)
        compared = [model.label for model in self.models if model.label in forecasts]
        truth = observed = block.observed(valid_times)
        # A value that one of the models lacks is left out for all.
        for label in compared:
            if np.isnan(forecasts[label].max()):
                is_missing = np.isnan(forecasts[label].max(1))
                tally.gaps[label] = float((is_missing & ~np.isnan(observed)).sum())
                truth = np.where(is_missing, np.float32(np.nan), truth)

        climate = None
        if self.climate:
            climate, is_known = block.climate(valid_times), self.climate.fit.knows_season(valid_times)
            # Anomalies from another season's climate are mostly the change of season, which any forecast gets right.
            climate = climate if is_known.all() else np.where(is_known[:, None, None], climate, np.float32(np.nan))

        groups = self.breakdown.groups(valid_times)
        for label, members in forecasts.items():
            sums = Sums.of_members(members, truth, self._weights, climate, self.thresholds)
            tally.series[lead, label].append(Series(sums.weight.copy(), sums.squared_error.copy(), sums.crps.copy()))
            if self.breakdown.stations:
                sums = Sums.concatenate([sums, self._by_station(members, truth, climate)], 1)
            tally.sums[lead, label] = Sums(*(_by_group(one, groups, self.breakdown.group_count) for one in sums.arrays))

        if lead in self.map_leads:
            tally.maps = {(lead, label): error_sums(forecasts[label], truth) for label in compared}
        if lead in self.spectrum_leads and isinstance(grid := self.truth.places, Grid):
            drawn = {TRUTH: truth[:, None]} | {label: forecasts[label] for label in compared}
            tally.spectra = {(lead, label): power_sums(members, truth, grid) for label, members in drawn.items()}
        return tally

    @cached_property
    def _weights(self) -> np.ndarray:
        """(area, point): the whole, and then each region."""
        weights = self.truth.weights
        return np.stack([weights, *(weights * is_inside for is_inside in self.breakdown.regions.values())])

    def _by_station(self, members: np.ndarray, truth: np.ndarray, climate: np.ndarray | None) -> Sums:
        """Each channel at each station is scored as a field of one point."""

        def as_fields(values: np.ndarray) -> np.ndarray:
            return values.swapaxes(-1, -2).reshape(*values.shape[:-2], -1, 1)

        thresholds = None if self.thresholds is None else np.tile(self.thresholds, (self.truth.places.size, 1))
        usual = None if climate is None else as_fields(climate)
        return Sums.of_members(as_fields(members), as_fields(truth), np.ones(1), usual, thresholds)


def _add_to(totals: dict[Any, Any], parts: dict[Any, Any]) -> None:
    for key, part in parts.items():
        totals[key] = np.add(totals.get(key, 0), part, dtype=float)


def _by_group(sums: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    if count == 1:
        return np.add.reduce(sums, keepdims=True)
    totals = np.zeros((count, *sums.shape[1:]))
    for group in np.unique(groups):
        totals[group] = sums[groups == group].sum(0)
    return totals


def require_memory(models: Sequence[Forecasts], truth: Observations) -> None:
    """Refuse an ensemble whose members from one initial time cannot be in memory together."""
    for model in models:
        needed_bytes = 4 * model.values_held * len(truth.channels) * truth.places.size
        if model.members > 1 and needed_bytes > MAX_TIME_BYTES:
            raise DcoError(
                f"{model.members:,} members from one time would take {format_bytes(needed_bytes)} of memory, past the "
                f"limit of {format_bytes(MAX_TIME_BYTES)}. Score fewer with --ensemble, or fewer leads or --channels."
            )
