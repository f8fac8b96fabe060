"""A run's forecasts, made as they are scored."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from dco_cli.evaluation.analyses import Analyses
from dco_cli.evaluation.climatology import Climatology
from dco_cli.evaluation.forecasts import Block, ByLabel, Forecasts, rows_of
from dco_cli.evaluation.observations import Observations
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.grid import TOLERANCE_DEG, Grid
from dco_cli.geometry.masks import encoded, filled
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stations import Stations
from dco_cli.geometry.stencil import CUBIC, LINEAR, Kernel
from dco_cli.models.noise import Members
from dco_cli.models.query_points import QueryPoints
from dco_cli.runs import Run

# What is added to a run's name, for its forecast on its own grid taken to other places.
INTERPOLATIONS = {", interpolated": LINEAR, ", interpolated by cubics": CUBIC}
BIAS_CORRECTED = ", interpolated and bias-corrected"
_LEAST_PAST_TIMES = 8


class RunForecasts(Forecasts):
    """It is queried at the truth's places. Where those are not its own, its `INTERPOLATIONS` stand beside it.

    At stations with reports in its training period, so does the bilinear one plus each station's usual bias.
    """

    uses_torch = True

    def __init__(
        self, run: Run, label: str, leads: Sequence[timedelta], members: Members, states: Analyses, truth: Observations
    ) -> None:
        self.label, self._run, self._leads, self._members, self._states = label, run, leads, members, states
        self._places, self._channels, self._names = truth.places, truth.channels, truth.names
        self._is_on_own_grid = isinstance(truth.places, Grid) and _is_part_of(truth.places, run.task.grid)
        self.members = len(members.numbers)
        self._bias = self._usual_bias(truth) if isinstance(truth.places, Stations) else None
        own_share = 0 if self._is_on_own_grid else -(-run.task.grid.size // truth.places.size)
        self.values_held = self.members * len(leads) * (1 + own_share)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_points"}

    @cached_property
    def _points(self) -> QueryPoints:
        """The truth's places and then, for the interpolations, the run's own grid. One rollout serves both."""
        run, places = self._run, self._places
        if isinstance(places, Grid):
            asked = run.points_on(places)
        else:
            asked = run.forecaster.listed_points(
                *places.points(), places.elevation_m if run.manifest.uses_elevations else None
            )
        return asked if self._is_on_own_grid else asked.followed_by(run.points_on(run.task.grid))

    def __call__(self, block: Block) -> Iterator[ByLabel]:
        cases, size = block.cases, self._places.size
        own = [lead for lead in cases.leads if lead in self._leads]
        is_scored = cases.is_scored[[lead in own for lead in cases.leads]]
        values = self._predict(cases.initial_times, own, is_scored)
        for lead in cases.leads:
            if lead not in own:
                yield {}
                continue
            at_lead = rows_of(values[own.index(lead)], block.rows(lead))
            by_suffix = {"": at_lead[..., :size]}
            if not self._is_on_own_grid:
                by_suffix |= self._interpolations(at_lead[..., size:], cases.valid_times(lead))
            yield {f"{self.label}{suffix}": forecast for suffix, forecast in by_suffix.items()}

    def _predict(self, initial_times: np.ndarray, leads: list[timedelta], is_scored: np.ndarray) -> np.ndarray:
        """(lead, time, member, channel, point). Each rollout goes only as far as it has a truth."""
        run, points = self._run, self._points
        values = np.empty((len(leads), len(initial_times), self.members, len(self._names), points.size), np.float32)
        length = block_length(len(self._states.names), run.task.grid)
        for pattern, group in itertools.groupby(range(len(initial_times)), lambda row: tuple(is_scored[:, row])):
            rows, reached = np.array(list(group)), np.flatnonzero(pattern)
            for part in blocks(len(rows), length) if len(reached) else ():
                times, scored = initial_times[rows[part]], [leads[index] for index in reached]
                fields = self._states.read(run.input_times(times))
                predicted = run.predict(fields, times, points, scored, self._members, self._names)
                values[np.ix_(reached, rows[part])] = np.moveaxis(predicted, 2, 0)
        return values

    def _interpolations(self, on_own_grid: np.ndarray, valid_times: np.ndarray) -> ByLabel:
        maps = on_own_grid.reshape(*on_own_grid.shape[:3], *self._run.task.grid.shape)
        maps = filled(maps, [encoded(one) if one.any() else None for one in np.isnan(maps[0, 0])])
        by_suffix = {suffix: self._at_places(maps, kernel) for suffix, kernel in INTERPOLATIONS.items()}
        if self._bias:
            by_suffix[BIAS_CORRECTED] = by_suffix[", interpolated"] - np.nan_to_num(self._bias(valid_times))[:, None]
        return by_suffix

    def _at_places(self, maps: np.ndarray, kernel: Kernel) -> np.ndarray:
        are_vectors = [channel.component is not None for channel in self._channels]
        values = regrid(maps, self._run.task.grid, self._places, kernel, are_vectors=are_vectors)
        return values.reshape(*maps.shape[:-2], -1)

    def _usual_bias(self, truth: Observations) -> Climatology | None:
        """Of the interpolated analyses against the reports, by station, hour and season, in the training period."""
        states = self._states
        times = states.times[(states.times < np.datetime64(states.data.val_from)) & truth.holds(states.times)]
        if len(times) < _LEAST_PAST_TIMES or not set(self._names) <= set(states.names):
            return None

        def departures(some: np.ndarray) -> np.ndarray:
            parts = (some[part] for part in blocks(len(some), block_length(len(self._names), states.data.grid)))
            analysed = [self._at_places(states.read(part, self._names), LINEAR) for part in parts]
            return np.concatenate(analysed) - truth.read(some)

        return Climatology(departures, times, np.ones((len(self._names), truth.places.size)))


def _is_part_of(grid: Grid, whole: Grid) -> bool:
    """Whether all of its points are the other's, so that there is nothing to interpolate."""
    pairs = (grid.lat, whole.lat), (whole.east_of_start(grid.lon), whole.lon)
    return all((np.abs(own[:, None] - others).min(1) <= TOLERANCE_DEG).all() for own, others in pairs)
