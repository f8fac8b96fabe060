"""Gridded weather to read at any times and places, from a data set or from files alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.series import Series
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stations import Places
from dco_cli.precipitation import conversion_to
from dco_cli.variables import Channel


@dataclass(frozen=True, eq=False)
class StoredFields:
    """Those of a data set. Two are equal if their fingerprints are."""

    data: DataSet

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredFields) and other.data.manifest.fingerprint == self.data.manifest.fingerprint

    @property
    def name(self) -> str:
        """For messages and titles."""
        return self.data.name

    @property
    def origin(self) -> str:
        """Where the weather comes from."""
        return self.data.manifest.origin

    @property
    def paths(self) -> list[Path]:
        """All that a reader must be able to see."""
        return [self.data.path]

    @cached_property
    def channels(self) -> dict[str, Channel]:
        """Those that change in time, by name."""
        return {channel.name: channel for channel in self.data.manifest.changing}

    def grids(self, names: Sequence[str]) -> list[Grid | Mesh]:
        """Those that these channels lie on."""
        return [self.data.grid]

    def times(self, names: Sequence[str]) -> np.ndarray:
        """The ascending times that all these channels have."""
        return self.data.times

    def read(self, channels: Sequence[Channel], times: np.ndarray, places: Places) -> np.ndarray:
        """(time, channel, row, column), in the channels' units and with NaN for what is missing. `times` ascend."""
        values = self.data.read_at([channel.name for channel in channels], times)
        for column, channel in enumerate(channels):
            own = self.channels[channel.name]
            found = conversion_to(channel, own.units)
            if found is None or (own.period and channel.period and own.period != channel.period):
                raise DcoError(
                    f"{own.name} in '{self.name}' ({own.units}) is not what is forecast ({channel.units}): their "
                    "units do not convert, or they are totals over different periods."
                )
            if found != (1, 0):
                values[:, column] = values[:, column].astype(float) * found[0] + found[1]
        are_vectors = [channel.component is not None for channel in channels]
        return regrid(values, self.data.grid, places, are_vectors=are_vectors)


@dataclass(frozen=True)
class FileFields:
    """Those of files that are open. It has the members of `StoredFields`."""

    series: Series

    @property
    def name(self) -> str:
        return listing(dict.fromkeys(path.name for path in self.series.paths), 3) if self.series.paths else "a Dataset"

    @property
    def origin(self) -> str:
        return self.series.origin

    @property
    def paths(self) -> list[Path]:
        return self.series.opened_paths

    @cached_property
    def channels(self) -> dict[str, Channel]:
        return {name: channel for name, channel in self.series.channels.items() if not self.series.is_static(name)}

    def grids(self, names: Sequence[str]) -> list[Grid | Mesh]:
        return list(dict.fromkeys(grid for name in names for grid in self.series.grids(name)))

    def times(self, names: Sequence[str]) -> np.ndarray:
        return self.series.shared_times(names)

    def read(self, channels: Sequence[Channel], times: np.ndarray, places: Places) -> np.ndarray:
        return self.series.read(channels, times, places, allow_nan=True)


Fields = StoredFields | FileFields
