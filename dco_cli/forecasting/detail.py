"""Detail that the input has and the model cannot see, carried into the forecast for as long as it lasts.

It has two parts. Relief is fixed to the surface: a cold summit, a warm coast. It stays. The rest is weather, and fades.
"""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dco_cli.data.series import Series
from dco_cli.forecasting.destination import Destination
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.regrid import interpolate, regrid
from dco_cli.geometry.stencil import CUBIC, LINEAR
from dco_cli.storage.manifests import RunManifest
from dco_cli.variables import Channel

# The two parts are told apart on a grid with up to this many rows for each of the model's, and about this many points.
_PROBES_PER_CELL = 4
_MOST_PROBES = 500_000
_WINDOW_PROBES = 3  # the standard deviation of the Gaussian window in which the two states are compared
# Where they correlate this well, all detail is relief. The diurnal cycle keeps even that from reaching 1.
_RELIEF_CORRELATION = 0.9
_LEAST_RAMP = 0.1  # of the correlation, between where no detail is relief and where all is
_SLOWEST_FADING = timedelta(days=1)  # the longest e-folding time of weather that is smaller than a cell


class _Lasting(NamedTuple):
    relief_share: np.ndarray  # at each probe, from 0 to 1
    weather_per_step: float  # the share of the remaining detail that lasts one step


class Detail:
    """The small scales of a fine input, to add to a forecast.

    What is relief, and how fast the rest fades, are both measured between the input's two states.

    Attributes:
        grids: The input's grid, for each target that it has on a finer one than any that the run knows.
    """

    def __init__(self, run: RunManifest, series: Series, destination: Destination, targets: list[str]) -> None:
        self._run, self._series, self._destination, self._targets = run, series, destination, targets
        self._resolved = run.data.grid  # the finest grid that the run knows
        if run.truth and run.truth.grid.is_finer_than(run.data.grid):
            self._resolved = run.truth.grid
        self.grids: dict[str, Grid] = {}
        stations = None if destination.is_grid else run.spec.task.stations  # they have taught their own relief
        for name in (one for one in targets if not (stations and one in stations.channels)):
            grids = list(series.grids(name)) if name in run.data.changing_inputs else []
            regular = [grid for grid in grids if isinstance(grid, Grid) and grid.is_finer_than(self._resolved)]
            # A shower says nothing of where the next will fall.
            is_skewed = run.spec.task.channel(name).transform == "skewed"
            if regular and regular == grids and all(grid.matches(regular[0]) for grid in regular) and not is_skewed:
                self.grids[name] = regular[0]

    def add_to(self, values: np.ndarray, times: np.ndarray, leads: Sequence[timedelta]) -> None:
        """Add the detail in place to (initial time, member, lead, target, point), within each one's bounds."""
        data, elevation_m = self._run.data, self._destination.elevation_m
        steps = np.array([lead / data.step for lead in leads])[:, None]
        # Most detail is relief, which a station's own elevation has accounted for already.
        is_wanted = True if elevation_m is None else np.isnan(elevation_m)
        for channel in data.channels(list(self.grids)):
            forecasts = values[..., self._targets.index(channel.name), :]
            for time, forecast in zip(times, forecasts, strict=True):
                relief, weather, weather_per_step = self._split(channel, time)
                forecast += is_wanted * (relief + weather_per_step**steps * weather)
                forecast.clip(*self._run.spec.task.channel(channel.name).bounds, out=forecast)

    def _split(self, channel: Channel, time: np.datetime64) -> tuple[np.ndarray, np.ndarray, float]:
        """The relief and the weather's detail at each point, and the share of the weather's that lasts one step.

        Both are zero where a value is missing between the points that the model reads.
        """
        step, coarse_grid, fine_grid = self._run.data.step, self._resolved, self.grids[channel.name]
        both_times = time - np.array([step, 0], "m8[s]")
        fine = self._series.read([channel], both_times, fine_grid, allow_nan=True)
        coarse = self._series.read([channel], both_times, coarse_grid, allow_nan=True)
        is_vector = channel.component is not None

        probes = _probes(coarse_grid, fine_grid)
        fine_on_probes = regrid(fine, fine_grid, probes, LINEAR, are_vectors=[is_vector])
        coarse_on_probes = regrid(coarse, coarse_grid, probes, CUBIC, are_vectors=[is_vector])
        detail_on_probes = np.nan_to_num(fine_on_probes - coarse_on_probes)
        lasting = _lasting(detail_on_probes[:, 0].astype(float), probes)

        points = self._destination.lat_deg, self._destination.lon_deg
        fine_at_points = interpolate(fine[:, 0], fine_grid, *points, LINEAR, is_vector)
        coarse_at_points = interpolate(coarse[:, 0], coarse_grid, *points, CUBIC, is_vector)
        previous, current = np.nan_to_num(fine_at_points - coarse_at_points)
        relief = interpolate(lasting.relief_share, probes, *points, LINEAR) * (previous + current) / 2
        weather_per_step = min(lasting.weather_per_step, math.exp(-step / _SLOWEST_FADING))
        return relief, current - relief, weather_per_step


def _probes(coarse: Grid, fine: Grid) -> Grid:
    """`coarse`, with its cells divided about as far as `fine` divides them."""
    affordable = math.sqrt(_MOST_PROBES / coarse.size)
    parts = max(2, round(min(coarse.spacing_deg / fine.spacing_deg, _PROBES_PER_CELL, affordable)))
    lat = np.linspace(coarse.lat[0], coarse.lat[-1], parts * (coarse.shape[0] - 1) + 1)
    if coarse.wraps:
        return Grid.of(lat, coarse.lon[0] + np.linspace(0, 360, parts * coarse.shape[1], endpoint=False))
    return Grid.of(lat, np.linspace(coarse.lon[0], coarse.lon[-1], parts * (coarse.shape[1] - 1) + 1))


def _lasting(detail: np.ndarray, probes: Grid) -> _Lasting:
    """Measure what lasts, from the detail of the previous and the current state: (2, row, column).

    Weather moves, so within one step its sharpest features have left their places. Those of relief have not.
    """
    edges = ("nearest", "wrap" if probes.wraps else "nearest")
    sharp = [ndimage.laplace(state, mode=edges) for state in detail]
    agreement, power = 2 * sharp[0] * sharp[1], sharp[0] ** 2 + sharp[1] ** 2
    nearby = [ndimage.gaussian_filter(term, _WINDOW_PROBES, mode=edges) for term in (agreement, power)]
    local_correlation = _ratio(*nearby)
    # Some weather stays in place by chance. The less relief the whole field shows, the more a place must to count.
    overall_correlation = _ratio(probes.mean(agreement), probes.mean(power))
    by_chance = min(1 - float(overall_correlation), _RELIEF_CORRELATION - _LEAST_RAMP)
    relief_share = np.interp(local_correlation, [by_chance, _RELIEF_CORRELATION], [0, 1])

    previous, current = np.sqrt(1 - relief_share) * detail
    weather_per_step = _ratio(probes.mean(2 * previous * current), probes.mean(previous**2 + current**2))
    return _Lasting(relief_share, max(0.0, float(weather_per_step)))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Zero where there is no detail at all."""
    return numerator / np.where(denominator > 0, denominator, 1)
