"""The forecasts of runs and of the simple baselines, held against the same truth on the same windows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import Split
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows
from dco_cli.evaluation.climatology import Climatology
from dco_cli.evaluation.regression import LocalRegression
from dco_cli.evaluation.sums import Sums, area_weights
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stencil import CUBIC, LINEAR, Kernel
from dco_cli.progress import log, track
from dco_cli.runs import Run
from dco_cli.seasons import format_season
from dco_cli.times import format_duration, format_span

BASELINES = ("persistence", "climatology", "linear regression")
# What is added to a run's name, for its forecast on its own grid taken to a finer one.
INTERPOLATIONS = {", interpolated": LINEAR, ", interpolated by cubics": CUBIC}
_WORKING_COPIES = 4  # of a block of forecasts, that scoring it takes

LabelledSums = dict[str, Sums]


class _Forecasts(NamedTuple):
    """What one or several forecasters say of some times, at one lead."""

    lead: timedelta
    valid_times: np.ndarray
    by_label: dict[str, np.ndarray]  # each is (time, target, ...), on the truth's points


class Verification:
    """One period's windows, on the grid of `truth`, which may be `data` itself."""

    def __init__(self, data: DataSet, truth: DataSet, split: Split, leads: Iterable[timedelta]) -> None:
        self.data, self.truth = data, truth
        self.windows = {lead: data.windows(split, lead) for lead in leads}
        TruthSource.of(truth).require_fit(data, Windows.concatenate(self.windows.values()))
        self.forecasts_per_day = timedelta(days=1) / data.manifest.step
        self.std = np.array([data.manifest.moments[name].scale for name in data.manifest.targets])
        self._climatology = Climatology(truth, data.manifest.targets, np.datetime64(data.manifest.val_from))
        self._weights = area_weights(truth.grid)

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

    def run_sums(self, run: Run, leads: Sequence[timedelta]) -> dict[timedelta, LabelledSums]:
        """A run's sums at each lead. They are labelled "" and, on a finer truth, by the `INTERPOLATIONS` too."""
        return self._score(self._run_forecasts(run, leads))

    def baseline_sums(self, lead: timedelta) -> LabelledSums:
        """The sums of the `BASELINES`, which reach a finer truth bilinearly."""
        return self._score(self._baseline_forecasts(lead))[lead]

    def _score(self, all_forecasts: Iterable[_Forecasts]) -> dict[timedelta, LabelledSums]:
        parts: dict[timedelta, dict[str, list[Sums]]] = defaultdict(lambda: defaultdict(list))
        for lead, valid_times, by_label in all_forecasts:
            observed = self.truth.read_at(self.data.manifest.targets, valid_times)
            climate = self._climatology(valid_times)
            # Anomalies from another season's climate are mostly the change of season, which any forecast gets right.
            climate[~self._climatology.knows_season(valid_times)] = np.nan
            for label, forecast in by_label.items():
                parts[lead][label].append(Sums.of(forecast, observed, self._weights, climate))
        return {
            lead: {label: Sums.concatenate(sums) for label, sums in by_label.items()}
            for lead, by_label in parts.items()
        }

    def _run_forecasts(self, run: Run, leads: Sequence[timedelta]) -> Iterator[_Forecasts]:
        """One rollout from each initial time serves all leads."""
        data, inputs = self.data, self.data.manifest.changing_inputs
        initial_times_at = {lead: data.times[self.windows[lead].current] for lead in leads}
        all_initial_times = np.unique(np.concatenate(list(initial_times_at.values())))
        points = run.points_on(self.truth.grid)
        own_points = None if self.truth.grid.matches(data.grid) else run.points_on(data.grid)
        length = min(self._most_times(len(leads)), block_length(len(inputs), data.grid))

        with track(f"Scoring {run.name}", len(all_initial_times)) as advance:
            for block in blocks(len(all_initial_times), length):
                initial_times = all_initial_times[block]
                fields = data.read_at(inputs, run.input_times(initial_times))
                queried = run.predict(fields, initial_times, points, leads)
                coarse = None if own_points is None else run.predict(fields, initial_times, own_points, leads)
                for index, lead in enumerate(leads):
                    is_scored = np.isin(initial_times, initial_times_at[lead])
                    if not is_scored.any():
                        continue
                    by_label = {"": queried[is_scored, index]}
                    if coarse is not None:
                        maps = coarse[is_scored, index].reshape(is_scored.sum(), -1, *data.grid.shape)
                        by_label |= {label: self._on_truth(maps, kernel) for label, kernel in INTERPOLATIONS.items()}
                    yield _Forecasts(lead, initial_times[is_scored] + np.timedelta64(lead, "s"), by_label)
                advance(len(initial_times))

    def _baseline_forecasts(self, lead: timedelta) -> Iterator[_Forecasts]:
        data, regression = self.data, None
        if data.has_windows("train", lead) and data.has_windows("val", lead):
            regression = LocalRegression(data, lead, self._climatology if self.truth is data else None)
        else:
            log.info(f"The linear regression is left out at {format_duration(lead)}: it has no windows to fit.")
        target_columns = data.manifest.columns(data.manifest.targets)
        with track(f"Scoring baselines at {format_duration(lead)}", len(self.windows[lead])) as advance:
            for block in data.window_blocks(data.manifest.changing_names, self.windows[lead], self._most_times(1)):
                valid_times = block.times[block.windows.targets]
                current = block.fields[:, target_columns][block.windows.current]
                by_label = {"persistence": self._on_truth(current), "climatology": self._climatology(valid_times)}
                if regression:
                    by_label["linear regression"] = self._on_truth(regression(block))
                yield _Forecasts(lead, valid_times, by_label)
                advance(len(valid_times))

    def _most_times(self, leads: int) -> int:
        """How many initial times to score at once."""
        return block_length(max(_WORKING_COPIES, leads) * len(self.data.manifest.targets), self.truth.grid)

    def _on_truth(self, targets: np.ndarray, kernel: Kernel = LINEAR) -> np.ndarray:
        are_vectors = self.data.manifest.vector_targets
        return regrid(targets, self.data.grid, self.truth.grid, kernel, are_vectors=are_vectors)
