"""Detail that the input has and the model cannot see, carried into the forecast for as long as it lasts."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property

import numpy as np

from dco_cli.data.series import Series
from dco_cli.forecasting.destination import Destination
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.regrid import interpolate
from dco_cli.geometry.stencil import CUBIC, LINEAR
from dco_cli.manifests import RunManifest
from dco_cli.models.location import even_points

_PROBES = 20_000


class Detail:
    """How much of it lasts a step is measured between the two states, and it fades by that share at each step."""

    def __init__(self, run: RunManifest, series: Series, where: Destination) -> None:
        self._data, self._series, self._where = run.data, series, where
        self._known = run.truth.grid if run.truth and run.truth.grid.is_finer_than(run.data.grid) else run.data.grid
        self.grids: dict[str, Grid] = {}  # of the targets that have detail
        for name in run.data.targets:
            grids = list(series.grids(name)) if name in run.data.changing_inputs else []
            if grids and grids[0].is_finer_than(self._known) and all(grid.matches(grids[0]) for grid in grids):
                self.grids[name] = grids[0]

    @cached_property
    def _probes(self) -> tuple[np.ndarray, np.ndarray]:
        return even_points(self._known, _PROBES)

    def add_to(self, values: np.ndarray, times: np.ndarray, leads: Sequence[timedelta]) -> None:
        """`values` is (times, leads, targets, points)."""
        where, steps = self._where, np.array([lead / self._data.step for lead in leads])[:, None]
        # Most detail is relief, which a station's own elevation has accounted for already.
        wanted = True if where.elevation_m is None else np.isnan(where.elevation_m)
        for name in self.grids:
            for time, forecast in zip(times, values[:, :, self._data.targets.index(name)], strict=True):
                dates, channels = time - np.array([self._data.step, 0], "m8[s]"), self._data.channels([name])
                grids = self.grids[name], self._known
                fine, coarse = (self._series.read(channels, dates, grid, allow_nan=True)[:, 0] for grid in grids)
                previous, current = self._at(name, fine, coarse, *self._probes)
                lasting = max(0.0, 2 * (previous @ current) / (previous @ previous + current @ current or 1))
                forecast += lasting**steps * (wanted * self._at(name, fine[1], coarse[1], where.lat_deg, where.lon_deg))

    def _at(self, name: str, fine: np.ndarray, coarse: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """Zero where a value is missing between the points that the model reads."""
        seen = interpolate(coarse, self._known, lat, lon, CUBIC)
        return np.nan_to_num(interpolate(fine, self.grids[name], lat, lon, LINEAR) - seen)
