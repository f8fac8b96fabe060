"""Detail that the input has and the model cannot see, carried into the forecast for as long as it lasts.

It has two parts. Relief belongs to the ground: a cold summit, a warm coast. It stays. The rest is weather, and fades.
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
    """What is relief and how fast the rest fades are both measured between the input's two states."""

    def __init__(self, run: RunManifest, series: Series, where: Destination) -> None:
        self._run, self._series, self._where = run, series, where
        self._known = run.truth.grid if run.truth and run.truth.grid.is_finer_than(run.data.grid) else run.data.grid
        self.grids: dict[str, Grid] = {}  # of the targets that have detail
        for name in run.data.targets:
            grids = list(series.grids(name)) if name in run.data.changing_inputs else []
            if grids and grids[0].is_finer_than(self._known) and all(grid.matches(grids[0]) for grid in grids):
                self.grids[name] = grids[0]

    def add_to(self, values: np.ndarray, times: np.ndarray, leads: Sequence[timedelta]) -> None:
        """`values` is (times, leads, targets, points). Each target stays within its bounds."""
        data, elevation_m = self._run.data, self._where.elevation_m
        steps = np.array([lead / data.step for lead in leads])[:, None]
        # Most detail is relief, which a station's own elevation has accounted for already.
        is_wanted = True if elevation_m is None else np.isnan(elevation_m)
        for channel in data.channels(list(self.grids)):
            for time, forecast in zip(times, values[:, :, data.targets.index(channel.name)], strict=True):
                relief, weather, weather_per_step = self._split(channel, time)
                forecast += is_wanted * (relief + weather_per_step**steps * weather)
                forecast.clip(*self._run.spec.task.channel(channel.name).bounds, out=forecast)

    def _split(self, channel: Channel, time: np.datetime64) -> tuple[np.ndarray, np.ndarray, float]:
        """The relief and the weather's detail at each point, and the share of the weather's that lasts one step.

        Both are zero where a value is missing between the points that the model reads.
        """
        step, known, own = self._run.data.step, self._known, self.grids[channel.name]
        both_times = time - np.array([step, 0], "m8[s]")
        fine = self._series.read([channel], both_times, own, allow_nan=True)
        coarse = self._series.read([channel], both_times, known, allow_nan=True)
        is_vector = channel.component is not None

        probes = _probes(known, own)
        on_probes = regrid(fine, own, probes, LINEAR, are_vectors=[is_vector])
        on_probes = on_probes - regrid(coarse, known, probes, CUBIC, are_vectors=[is_vector])
        lasting = _lasting(np.nan_to_num(on_probes[:, 0]).astype(float), probes)

        points = self._where.lat_deg, self._where.lon_deg
        seen = interpolate(coarse[:, 0], known, *points, CUBIC, is_vector)
        previous, current = np.nan_to_num(interpolate(fine[:, 0], own, *points, LINEAR, is_vector) - seen)
        relief = interpolate(lasting.relief_share, probes, *points, LINEAR) * (previous + current) / 2
        return relief, current - relief, min(lasting.weather_per_step, math.exp(-step / _SLOWEST_FADING))


def _probes(known: Grid, fine: Grid) -> Grid:
    """`known`, with its cells divided about as far as `fine` divides them."""
    affordable = math.sqrt(_MOST_PROBES / known.size)
    parts = max(2, round(min(known.spacing_deg / fine.spacing_deg, _PROBES_PER_CELL, affordable)))
    lat = np.linspace(known.lat[0], known.lat[-1], parts * (known.shape[0] - 1) + 1)
    if known.wraps:
        return Grid.of(lat, known.lon[0] + np.linspace(0, 360, parts * known.shape[1], endpoint=False))
    return Grid.of(lat, np.linspace(known.lon[0], known.lon[-1], parts * (known.shape[1] - 1) + 1))


def _lasting(detail: np.ndarray, probes: Grid) -> _Lasting:
    """From the detail of the previous and the current state, (2, rows, columns).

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
