"""A model's forecasts of some samples, as a rule those of the validation period, beside what came true."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from dco_cli.data.windows import Windows, find_windows, spread
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.models.batch import State
from dco_cli.models.noise import Members
from dco_cli.models.prediction import Predictor
from dco_cli.training.samples import Samples

_MOST_TIMES = 8  # that are rolled out together, as far as the furthest of them can be verified


class Verified(NamedTuple):
    """Some forecasts of one lead."""

    lead: timedelta
    forecasts: np.ndarray  # (time, member, target, point)
    truth: np.ndarray  # (time, target, point), with NaN where it is missing
    initial: State  # (time, ...)


class HeldOut:
    """The forecasts from some initial times, each as far as the period reaches.

    Attributes:
        grid: The one that they are verified on.
        leads: Those of the leads that the period holds.
    """

    def __init__(
        self, predictor: Predictor, samples: Samples, leads: Sequence[timedelta], most_passes: int, on_truth: bool
    ) -> None:
        """Each member takes about `most_passes`. Without `on_truth`, the data itself verifies, whatever the truth."""
        data, step = samples.data, predictor.model.task.step
        self._predictor, self._samples = predictor, samples
        self._on_truth = on_truth and samples.truth is not data
        self.grid = samples.truth.grid if self._on_truth else data.grid
        self._points = predictor.model.points(*self.grid.points()) if self._on_truth else predictor.state_points

        by_lead = {lead: find_windows(data.times, step, lead, data.period(samples.split)) for lead in leads}
        if self._on_truth:
            by_lead = {lead: w[np.isin(data.times[w.targets], samples.truth.times)] for lead, w in by_lead.items()}
        self._windows = {lead: windows for lead, windows in by_lead.items() if len(windows)}
        self.leads = list(self._windows)

        passes = np.zeros(len(data.times), int)  # from each initial time
        for count, windows in enumerate(self._windows.values(), 1):
            passes[windows.current] = len(predictor.plan(self.leads[:count]).passes)
        starts = np.flatnonzero(passes)
        self._starts = spread(starts, max(1, round(most_passes / passes[starts].mean())))
        if passes[self._starts].max() < passes.max():
            self._starts = np.union1d(self._starts, [passes.argmax()])

    def __call__(self, members: Members) -> Iterator[Verified]:
        """Forecast with the model's weights as they are now."""
        samples, model = self._samples, self._predictor.model
        values = len(self.leads) * len(members.numbers) * len(model.task.targets)
        for block in blocks(len(self._starts), min(_MOST_TIMES, block_length(values, self.grid))):
            reached = {lead: w[np.isin(w.current, self._starts[block])] for lead, w in self._windows.items()}
            reached = {lead: windows for lead, windows in reached.items() if len(windows)}
            all_windows = Windows.concatenate(reached.values())
            first = all_windows[np.unique(all_windows.current, return_index=True)[1]]
            batch = samples.batch(first, model.device)
            forecasts = self._predictor(batch.previous, batch.current, list(reached), self._points, members).numpy()

            read = samples.true_targets if self._on_truth else samples.state_targets
            for index, (lead, windows) in enumerate(reached.items()):
                rows = np.searchsorted(first.current, windows.current).tolist()
                truth = read(windows.targets).reshape(len(rows), -1, self.grid.size)
                initial = batch.current.map(itemgetter((rows, 0)))
                yield Verified(lead, forecasts[rows, :, index, : truth.shape[1]], truth, initial)
