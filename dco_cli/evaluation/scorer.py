"""Runs and the simple baselines, through one scorer, on the same windows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import Split
from dco_cli.data.truth import truth_positions
from dco_cli.evaluation.baselines import LocalRegression
from dco_cli.evaluation.climatology import Climatology
from dco_cli.evaluation.scores import forecast_terms
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stencil import CUBIC, LINEAR, Kernel
from dco_cli.progress import log, track
from dco_cli.runs import Run
from dco_cli.seasons import format_season
from dco_cli.times import format_duration, format_span

BASELINES = ("persistence", "climatology", "linear regression")
# A run's forecast on its own grid, taken to a finer one.
INTERPOLATIONS = {", interpolated": LINEAR, ", interpolated by cubics": CUBIC}

Terms = dict[str, np.ndarray]  # each label's `forecast_terms`


class Scorer:
    """Scores on the grid of `truth`, which may be `data` itself. Baselines reach a finer one bilinearly."""

    def __init__(self, data: DataSet, truth: DataSet, split: Split, leads: Iterable[timedelta]) -> None:
        self.data, self.truth = data, truth
        self.windows = {lead: data.windows(split, lead) for lead in leads}
        truth_positions(data, truth, np.concatenate(list(self.windows.values())))
        self.per_day = timedelta(days=1) / data.manifest.step
        self.std = np.array([data.manifest.moments[name].scale for name in data.manifest.targets])
        self._climatology = Climatology(truth, data.manifest.targets, np.datetime64(data.manifest.val_from))

    def valid_times(self, lead: timedelta) -> str:
        return format_span(self.data.times[self.windows[lead][:, 2]])

    @property
    def season_caveat(self) -> str:
        """Why there is no ACC, if some forecasts hold in a season that the training period lacks. Or nothing."""
        valid = self.data.times[np.concatenate([windows[:, 2] for windows in self.windows.values()])]
        if self._climatology.knows_season(valid).all():
            return ""
        return (
            f"The training period saw only {format_season(self._climatology.seen_days)}, and these forecasts reach "
            "into another season. The climatology is a poor baseline there, and no ACC can be taken from it."
        )

    def run_terms(self, run: Run, leads: Sequence[timedelta]) -> dict[timedelta, Terms]:
        """Labelled "" and by the keys of `INTERPOLATIONS`. One pass from each initial time serves all leads."""
        data, truth = self.data, self.truth
        grids = [(truth.grid, {"": LINEAR})] + [(data.grid, INTERPOLATIONS)] * (not truth.grid.matches(data.grid))
        asked = [(grid, kernels, run.places_on(grid)) for grid, kernels in grids]
        pairs = np.unique(np.concatenate([self.windows[lead][:, :2] for lead in leads]), axis=0)
        parts: dict[timedelta, list[Terms]] = defaultdict(list)
        with track(f"Scoring {run.name}", len(pairs)) as advance:
            for times, fields, local in self._blocks(data.manifest.changing_inputs, pairs):
                for grid, kernels, places in asked:
                    for lead, values in zip(leads, run.predict(times, fields, local, places, leads), strict=True):
                        valid = times[local[:, 1]] + np.timedelta64(lead, "s")
                        if (scored := np.isin(valid, data.times[self.windows[lead][:, 2]])).any():
                            maps = values[scored].reshape(scored.sum(), -1, *grid.shape)
                            forecasts = {key: self._on_truth(maps, grid, held) for key, held in kernels.items()}
                            parts[lead].append(self._terms(forecasts, valid[scored]))
                advance(len(local))
        return {lead: _joined(parts[lead]) for lead in leads}

    def baseline_terms(self, lead: timedelta) -> Terms:
        data, truth, parts = self.data, self.truth, []
        columns, regression = data.manifest.columns(data.manifest.targets), None
        if data.has_windows("train", lead) and data.has_windows("val", lead):
            regression = LocalRegression(data, lead, self._climatology if truth is data else None)
        else:
            log.info(f"The linear regression is left out at {format_duration(lead)}: it has no windows to fit.")
        with track(f"Scoring baselines at {format_duration(lead)}", len(self.windows[lead])) as advance:
            for times, fields, local in self._blocks(data.manifest.changing_names, self.windows[lead]):
                valid = times[local[:, 2]]
                forecasts = [self._on_truth(fields[:, columns][local[:, 1]], data.grid), self._climatology(valid)]
                forecasts += [self._on_truth(regression(times, fields, local), data.grid)] if regression else []
                parts.append(self._terms(dict(zip(BASELINES, forecasts, strict=False)), valid))
                advance(len(local))
        return _joined(parts)

    def _on_truth(self, targets: np.ndarray, grid: Grid, kernel: Kernel = LINEAR) -> np.ndarray:
        return regrid(targets, grid, self.truth.grid, kernel, are_vectors=self.data.manifest.vector_targets)

    def _blocks(self, names: list[str], windows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for block in blocks(len(windows), block_length(4 * len(self.data.manifest.targets), self.truth.grid)):
            yield from self.data.window_blocks(names, windows[block])

    def _terms(self, forecasts: dict[str, np.ndarray], valid: np.ndarray) -> Terms:
        observed = self.truth.read(self.data.manifest.targets, np.searchsorted(self.truth.times, valid))
        climate = self._climatology(valid)
        # Anomalies from another season's climate are mostly the change of season, which any forecast gets right.
        climate[~self._climatology.knows_season(valid)] = np.nan
        return {key: forecast_terms(values, observed, climate, self.truth.grid) for key, values in forecasts.items()}


def _joined(parts: list[Terms]) -> Terms:
    """A part holds the labels of one grid alone."""
    labels = dict.fromkeys(label for part in parts for label in part)
    return {label: np.concatenate([part[label] for part in parts if label in part]) for label in labels}
