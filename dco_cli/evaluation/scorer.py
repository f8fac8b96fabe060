"""Runs and the simple baselines, through one scorer, on the same windows."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.regrid import regrid
from dco_cli.data.splits import Split
from dco_cli.data.stencil import CUBIC, LINEAR
from dco_cli.data.store import block_length, blocks
from dco_cli.data.truth import truth_positions
from dco_cli.evaluation.baselines import Climatology, LocalRegression
from dco_cli.evaluation.scores import forecast_terms
from dco_cli.progress import track
from dco_cli.runs import Places, Run
from dco_cli.times import format_duration, format_span

BASELINES = ("persistence", "climatology", "linear regression")
# A run's forecast on its own grid, taken to a finer one.
INTERPOLATIONS = {", interpolated": LINEAR, ", interpolated by cubics": CUBIC}


class Scorer:
    """Scores on the grid of `truth`, which may be `data` itself. Baselines reach a finer one bilinearly."""

    def __init__(self, data: DataSet, truth: DataSet, split: Split, lead: timedelta) -> None:
        self.data, self.truth, self.lead = data, truth, lead
        self.windows = data.windows(split, lead)
        truth_positions(data, truth, self.windows)
        self.valid_times = format_span(data.times[self.windows[:, 2]])
        self.per_day = timedelta(days=1) / data.manifest.step
        self.std = np.array([data.manifest.moments[name].scale for name in data.manifest.targets])
        self._climatology = Climatology(truth, data.manifest.targets, np.datetime64(data.manifest.val_from))

    def terms(self, runs: dict[str, Run], baselines: bool = True) -> dict[str, np.ndarray]:
        """Each model's `forecast_terms`."""
        data, truth, targets = self.data, self.truth, self.data.manifest.targets
        own_climatology = self._climatology if truth is data else None
        regression = LocalRegression(data, self.lead, own_climatology) if baselines else None
        names = data.manifest.changing_names
        columns, inputs = data.manifest.columns(targets), len(data.manifest.changing_inputs)
        grids = [(truth.grid, {"": LINEAR})] + [(data.grid, INTERPOLATIONS)] * (not truth.grid.matches(data.grid))
        asked = [
            (label, run, grid, kernels, Places(run.model, *grid.points()))
            for label, run in runs.items()
            for grid, kernels in grids
        ]

        def forecasts(times: np.ndarray, fields: np.ndarray, local: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
            for label, run, grid, kernels, places in asked:
                values = run.predict(times, fields[:, :inputs], local[:, :2], places)
                for suffix, kernel in kernels.items():
                    yield label + suffix, regrid(values.reshape(len(local), -1, *grid.shape), grid, truth.grid, kernel)
            if regression:
                yield BASELINES[0], regrid(fields[:, columns][local[:, 1]], data.grid, truth.grid)
                yield BASELINES[1], self._climatology(times[local[:, 2]])
                yield BASELINES[2], regrid(regression(times, fields, local), data.grid, truth.grid)

        terms: dict[str, list[np.ndarray]] = {}
        with track(f"Scoring at {format_duration(self.lead)}", len(self.windows)) as advance:
            for block in blocks(len(self.windows), block_length(4 * len(targets), truth.grid)):
                for times, fields, local in data.window_blocks(names, self.windows[block]):
                    valid = times[local[:, 2]]
                    observed = truth.read(targets, np.searchsorted(truth.times, valid))
                    climate = self._climatology(valid)
                    for label, values in forecasts(times, fields, local):
                        terms.setdefault(label, []).append(forecast_terms(values, observed, climate, truth.grid))
                    advance(len(local))
        return {label: np.concatenate(parts) for label, parts in terms.items()}
