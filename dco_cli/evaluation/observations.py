"""What forecasts are held against: fields on a grid, or the reports of stations."""

from abc import ABC, abstractmethod
from datetime import timedelta
from functools import cached_property

import numpy as np

from dco_cli.data.fields import Fields
from dco_cli.data.stations.reports import Reports
from dco_cli.evaluation.sums import area_weights
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.masks import masked_at
from dco_cli.geometry.stations import Places
from dco_cli.storage.manifests import DataManifest
from dco_cli.variables import Channel

_OLDEST_REPORT = timedelta(days=1)  # that persistence goes by


class Observations(ABC):
    """Some channels at the places that are scored.

    Attributes:
        times: The ascending times at which it has values.
    """

    def __init__(self, name: str, origin: str, channels: list[Channel], places: Places, times: np.ndarray) -> None:
        self.name, self.origin, self.channels, self.places, self.times = name, origin, channels, places, times

    @property
    def names(self) -> list[str]:
        """Of its channels."""
        return [channel.name for channel in self.channels]

    @cached_property
    def weights(self) -> np.ndarray:
        """(point,), with a mean of 1: a cell counts by its area, and all stations alike."""
        return area_weights(self.places) if isinstance(self.places, Grid) else np.ones(self.places.size)

    @abstractmethod
    def holds(self, times: np.ndarray) -> np.ndarray:
        """Whether it has a truth for each of these times."""

    @abstractmethod
    def read(self, times: np.ndarray) -> np.ndarray:
        """(time, channel, point) at ascending times, with NaN for what is missing."""


class GridObservations(Observations):
    """Fields, on their own grid or a part of it, or interpolated to the points of a forecast."""

    def __init__(self, fields: Fields, channels: list[Channel], places: Places, data: DataManifest | None) -> None:
        """Points that the masks of the runs' `data` hide are left out, so that all models are scored on the same."""
        names = [channel.name for channel in channels]
        super().__init__(fields.name, fields.origin, channels, places, fields.times(names))
        self.fields = fields
        self._hidden = {
            column: masked_at(mask, data.grid, *places.points())
            for column, mask in enumerate(data.masks_of(names) if data else [])
            if mask and data
        }

    def holds(self, times: np.ndarray) -> np.ndarray:
        return np.isin(times, self.times)

    def read(self, times: np.ndarray) -> np.ndarray:
        is_held, shape = self.holds(times), (len(times), len(self.channels), self.places.size)
        if is_held.all():
            values = self.fields.read(self.channels, times, self.places).reshape(shape)
        else:
            values = np.full(shape, np.nan, np.float32)
            if is_held.any():
                values[is_held] = self.read(times[is_held])
        for column, is_hidden in self._hidden.items():
            values[:, column, is_hidden] = np.nan
        return values


class StationObservations(Observations):
    """Each time takes a station's nearest report."""

    def __init__(self, reports: Reports) -> None:
        hours = np.unique((reports.times + np.timedelta64(30, "m")).astype("datetime64[h]")).astype("datetime64[s]")
        super().__init__(reports.label, f"Station reports: {reports.label}", reports.channels, reports.stations, hours)
        self._reports = reports

    def holds(self, times: np.ndarray) -> np.ndarray:
        return self._reports.holds(times)

    def read(self, times: np.ndarray) -> np.ndarray:
        return self._reports.read(times)

    def latest(self, times: np.ndarray) -> np.ndarray:
        """As `read`, with each station's last report up to these times."""
        return self._reports.read(times, before=_OLDEST_REPORT, after=timedelta(0))
