"""Detail that the input has and the model cannot see, carried into the forecast for as long as it lasts."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.grid import Grid
from dco_cli.data.regrid import regrid
from dco_cli.data.series import Series
from dco_cli.data.stencil import CUBIC, LINEAR, stencil
from dco_cli.data.store import blocks
from dco_cli.evaluation.scores import area_mean
from dco_cli.forecasting.destination import Destination
from dco_cli.manifests import RunManifest

_FINER = 0.75  # of the spacing that the run knows
_POINTS_AT_ONCE = 65536


class Detail:
    """How much of it lasts a step is measured between the two states, and it fades by that share at each step."""

    def __init__(self, run: RunManifest, series: Series, where: Destination) -> None:
        self._data, self._series, self._where = run.data, series, where
        self._known = (run.truth or run.data).grid
        self._grids: dict[str, Grid] = {}
        for name in run.data.targets:
            grids = list(series.grids(name)) if name in run.data.changing_inputs else []
            is_alike = all(grid.matches(grids[0]) for grid in grids)
            if grids and is_alike and grids[0].spacing_deg < _FINER * self._known.spacing_deg:
                self._grids[name] = grids[0]

    @property
    def names(self) -> list[str]:
        return list(self._grids)

    def add_to(self, values: np.ndarray, times: np.ndarray, leads: Sequence[timedelta]) -> None:
        """`values` is (times, leads, targets, points)."""
        steps = np.array([lead / self._data.step for lead in leads])[:, None]
        for name in self._grids:
            for time, forecast in zip(times, values[:, :, self._data.targets.index(name)], strict=True):
                if found := self._at(name, time):
                    forecast += found[1] ** steps * found[0]

    def _at(self, name: str, time: np.datetime64) -> tuple[np.ndarray, float] | None:
        """The detail at each point, and the share of it that lasts a step."""
        known, whole = self._known, self._grids[name]
        rows, columns = known.contains(whole.lat, known.lon[:1]), known.contains(known.lat[:1], whole.lon)
        grid, dates = Grid.of(whole.lat[rows], whole.lon[columns]), time - np.array([self._data.step, 0], "m8[s]")
        try:
            fine = self._series.read(self._data.channels([name]), dates, grid)[:, 0]
        except MissingValuesError:  # between the points that the model reads
            return None
        detail = fine - regrid(regrid(fine, grid, known), known, grid, CUBIC)
        power = area_mean(np.square(detail), grid).mean()
        lasting = float(area_mean(detail[0] * detail[1], grid) / power) if power else 0.0
        slots = np.r_[detail[1].ravel(), detail[1, [0, -1]].mean(1)]
        lat, lon = self._where.lat_deg, self._where.lon_deg
        stencils = (stencil(grid, lat[part], lon[part], LINEAR) for part in blocks(len(lat), _POINTS_AT_ONCE))
        return np.concatenate([(slots[near] * weights).sum(1) for near, weights in stencils]), max(0.0, lasting)
