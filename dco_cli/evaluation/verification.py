"""The forecasts of runs and of the simple baselines, held against the same truth on the same windows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import numpy as np

from dco_cli.bounds import is_precipitation
from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import Split
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows, spread
from dco_cli.evaluation.climatology import Climatology
from dco_cli.evaluation.past_weather import PastWeather
from dco_cli.evaluation.regression import LocalRegression
from dco_cli.evaluation.sums import Sums, area_weights
from dco_cli.evaluation.thresholds import event_sums, in_own_units
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.masks import encoded, filled, masked_at
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stencil import CUBIC, LINEAR, Kernel
from dco_cli.models.noise import Members
from dco_cli.models.prediction import ONE_MEMBER
from dco_cli.progress import log, track
from dco_cli.runs import Run
from dco_cli.seasons import format_season
from dco_cli.spec import Task
from dco_cli.times import format_duration, format_span

BASELINES = ("persistence", "climatology", "linear regression")
ALL_BASELINES = (*BASELINES, "climatological ensemble", "dressed regression")  # beside an ensemble
# What is added to a run's name, for its forecast on its own grid taken to a finer one.
INTERPOLATIONS = {", interpolated": LINEAR, ", interpolated by cubics": CUBIC}
_WORKING_COPIES = 4  # of a block of forecasts, that scoring it takes
_WINDOWS_PER_ERROR = 4  # errors from windows that lie closer together would be much alike
_ROUND_INTERVALS = [timedelta(hours=hours) for hours in (1, 3, 6, 12, 24, 48, 120, 240, 720)]
_MOST_ROUND_LEADS = 7

LabelledSums = dict[str, Sums]


class _Forecasts(NamedTuple):
    """What one or several forecasters say of some times, at one lead."""

    lead: timedelta
    valid_times: np.ndarray
    by_label: dict[str, np.ndarray]  # each is (time, member, target, ...), on the truth's points


class Verification:
    """One period's windows, on the grid of `truth`, which may be `data` itself."""

    def __init__(
        self,
        data: DataSet,
        truth: DataSet,
        split: Split,
        leads: Iterable[timedelta],
        steps: Iterable[timedelta] = (),
        most_times: int | None = None,
        thresholds_mm: Sequence[float] = (),
    ) -> None:
        """`steps` lie between the two input states of the runs to be scored. `most_times` thins the initial times.

        Precipitation is scored at `thresholds_mm` too.
        """
        self.data, self.truth, self._split = data, truth, split
        self.windows = {lead: scored_windows(data, split, lead, steps) for lead in leads}
        if most_times:
            first = [windows.current[0] for windows in self.windows.values()]  # so that no lead is left with none
            kept = [*first, *spread(np.unique(Windows.concatenate(self.windows.values()).current), most_times)]
            self.windows = {lead: windows[np.isin(windows.current, kept)] for lead, windows in self.windows.items()}
        TruthSource.of(truth).require_fit(data, Windows.concatenate(self.windows.values()))
        self.forecasts_per_day = timedelta(days=1) / data.manifest.step
        self.std = np.array([data.manifest.moments[name].scale for name in data.manifest.targets])
        self._climatology = Climatology(truth, data.manifest.targets, np.datetime64(data.manifest.val_from))
        self._weights = area_weights(truth.grid)
        channels = data.manifest.channels(data.manifest.targets)
        self.thresholds_mm, self._thresholds = thresholds_mm, in_own_units(thresholds_mm, channels)
        self._is_precipitation = np.array([is_precipitation(channel) for channel in channels])
        # Every model is scored at the same points, so those of a finer truth that the data's mask hides are left out.
        masks = data.manifest.masks_of(data.manifest.targets) if truth is not data else []
        self._hidden = {
            column: masked_at(mask, data.grid, *truth.grid.points()).reshape(truth.grid.shape)
            for column, mask in enumerate(masks)
            if mask
        }
        self._past_weather = PastWeather(truth, data.manifest, self._climatology)

    def valid_times(self, lead: timedelta) -> str:
        """The span of the times that are scored at this lead, in words."""
        return format_span(self.data.times[self.windows[lead].targets])

    @property
    def season_caveat(self) -> str:
        """Why there is no ACC, if some forecasts hold in a season that the training period lacks. Or nothing."""
        valid_times = self.data.times[Windows.concatenate(self.windows.values()).targets]
        if self._climatology.knows_season(valid_times).all():
            return ""
        return (
            f"The training period saw only {format_season(self._climatology.seen_days)}, and these forecasts reach "
            "into another season. The climatology is a poor baseline there, and no ACC can be taken from it."
        )

    def run_sums(
        self, run: Run, leads: Sequence[timedelta], members: Members = ONE_MEMBER
    ) -> dict[timedelta, LabelledSums]:
        """A run's sums at each lead. They are labelled "" and, on a finer truth, by the `INTERPOLATIONS` too."""
        return self._score(self._run_forecasts(run, leads, members))

    def baseline_sums(self, lead: timedelta, members: int = 1) -> LabelledSums:
        """The sums of the `BASELINES`, which reach a finer truth bilinearly, and for several members the others'."""
        return self._score(self._baseline_forecasts(lead, members))[lead]

    def _score(self, all_forecasts: Iterable[_Forecasts]) -> dict[timedelta, LabelledSums]:
        parts: dict[timedelta, dict[str, list[Sums]]] = defaultdict(lambda: defaultdict(list))
        for lead, valid_times, by_label in all_forecasts:
            observed = self.truth.read_at(self.data.manifest.targets, valid_times)
            for column, is_hidden in self._hidden.items():
                observed[:, column, is_hidden] = np.nan
            climate = self._climatology(valid_times)
            # Anomalies from another season's climate are mostly the change of season, which any forecast gets right.
            climate[~self._climatology.knows_season(valid_times)] = np.nan
            for label, forecast in by_label.items():
                sums = Sums.of_members(forecast, observed, self._weights, climate)
                events = event_sums(forecast, observed, self._weights, self._thresholds)
                parts[lead][label].append(replace(sums, events=events))
        return {
            lead: {label: Sums.concatenate(sums) for label, sums in by_label.items()}
            for lead, by_label in parts.items()
        }

    def _run_forecasts(self, run: Run, leads: Sequence[timedelta], members: Members) -> Iterator[_Forecasts]:
        """One rollout from each initial time serves all leads."""
        data, inputs, targets = self.data, self.data.manifest.changing_inputs, self.data.manifest.targets
        initial_times_at = {lead: data.times[self.windows[lead].current] for lead in leads}
        all_initial_times = np.unique(np.concatenate(list(initial_times_at.values())))
        points = run.points_on(self.truth.grid)
        own_points = None if self.truth.grid.matches(data.grid) else run.points_on(data.grid)
        length = min(self._most_times(len(leads), len(members.numbers)), block_length(len(inputs), data.grid))

        # Towards the end of a period, or of a stretch between gaps, there is no truth for the longer leads.
        reached = np.array([np.isin(all_initial_times, initial_times_at[lead]) for lead in leads]).T
        with track(f"Scoring {run.name}", len(all_initial_times)) as advance:
            for pattern, rows in itertools.groupby(range(len(reached)), lambda row: tuple(reached[row])):
                alike, scored = all_initial_times[list(rows)], list(itertools.compress(leads, pattern))
                for block in blocks(len(alike), length):
                    initial_times = alike[block]
                    fields = data.read_at(inputs, run.input_times(initial_times))
                    predict = partial(
                        run.predict, fields, initial_times, leads=scored, members=members, targets=targets
                    )
                    queried, coarse = predict(points), None if own_points is None else predict(own_points)
                    for index, lead in enumerate(scored):
                        by_label = {"": queried[:, :, index]}
                        if coarse is not None:
                            maps = coarse[:, :, index].reshape(*coarse.shape[:2], -1, *data.grid.shape)
                            maps = filled(maps, [encoded(one) if one.any() else None for one in np.isnan(maps[0, 0])])
                            by_label |= {
                                label: self._on_truth(maps, kernel) for label, kernel in INTERPOLATIONS.items()
                            }
                        yield _Forecasts(lead, initial_times + np.timedelta64(lead, "s"), by_label)
                    advance(len(initial_times))

    def _baseline_forecasts(self, lead: timedelta, members: int) -> Iterator[_Forecasts]:
        data, regression, errors = self.data, None, None
        if data.has_windows("train", lead) and data.has_windows("val", lead):
            regression = LocalRegression(data, lead, self._climatology if self.truth is data else None)
            errors = self._regression_errors(regression, lead, members) if members > 1 else None
        else:
            log.info(f"The linear regression is left out at {format_duration(lead)}: it has no windows to fit.")
        target_columns, most_times = data.manifest.columns(data.manifest.targets), self._most_times(1, members)
        with track(f"Scoring baselines at {format_duration(lead)}", len(self.windows[lead])) as advance:
            for block in data.window_blocks(data.manifest.changing_names, self.windows[lead], most_times):
                valid_times = block.times[block.windows.targets]
                current = block.fields[:, target_columns][block.windows.current]
                single = {"persistence": self._on_truth(current), "climatology": self._climatology(valid_times)}
                if regression:
                    single["linear regression"] = self._on_truth(regression(block))
                by_label = {label: forecast[:, None] for label, forecast in single.items()}
                if members > 1:
                    by_label["climatological ensemble"] = self._past_weather.members(valid_times, members)
                if errors is not None:
                    by_label["dressed regression"] = by_label["linear regression"] - errors
                for forecast in by_label.values() if self._is_precipitation.any() else ():
                    forecast[:, :, self._is_precipitation] = forecast[:, :, self._is_precipitation].clip(min=0)
                yield _Forecasts(lead, valid_times, by_label)
                advance(len(valid_times))

    def _regression_errors(self, regression: LocalRegression, lead: timedelta, count: int) -> np.ndarray:
        """(member, target, row, column): its errors on the validation period, if that is long and is not being scored.

        Otherwise they are those on the training period. A period with too few gives each of them several times.
        """
        data, validation = self.data, self.data.windows("val", lead)
        is_ample = self._split != "val" and len(validation) >= _WINDOWS_PER_ERROR * count
        windows = validation if is_ample else data.windows("train", lead)
        windows = spread(windows[np.isin(data.times[windows.targets], self.truth.times)], count)
        errors = [
            self._on_truth(regression(block))
            - self.truth.read_at(data.manifest.targets, block.times[block.windows.targets])
            for block in data.window_blocks(data.manifest.changing_names, windows)
        ]
        return np.nan_to_num(np.concatenate(errors))[np.arange(count) % len(windows)]

    def _most_times(self, leads: int, members: int) -> int:
        """How many initial times to score at once."""
        return block_length(max(_WORKING_COPIES, leads) * members * len(self.data.manifest.targets), self.truth.grid)

    def _on_truth(self, targets: np.ndarray, kernel: Kernel = LINEAR) -> np.ndarray:
        are_vectors = self.data.manifest.vector_targets
        return regrid(targets, self.data.grid, self.truth.grid, kernel, are_vectors=are_vectors)


def round_leads(task: Task, data: DataSet, split: Split) -> list[timedelta]:
    """The leads to score a run at. Of a rollout they are its first step, some round ones, and the longest.

    They end where the period does.
    """
    if not task.rollout:
        return task.leads
    seen = data.seen_as(task.step, data.manifest.targets)
    held = [lead for lead in task.learned_leads if seen.has_windows(split, lead)] or task.leads
    interval = next((one for one in _ROUND_INTERVALS if held[-1] <= _MOST_ROUND_LEADS * one), held[-1])
    steps = math.ceil(interval / task.step)
    return sorted({held[0], held[-1], *(lead for lead in held if lead // task.step % steps == 0)})


def scored_windows(data: DataSet, split: Split, lead: timedelta, steps: Iterable[timedelta]) -> Windows:
    """The period's windows that have a state each of these steps before the initial time too."""
    windows = data.windows(split, lead)
    for step in set(steps) - {data.manifest.step}:
        with_step = data.seen_as(step, data.manifest.targets).windows(split, lead)
        windows = windows[np.isin(windows.current, with_step.current)]
    return windows
