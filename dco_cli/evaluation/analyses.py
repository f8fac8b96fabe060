"""The states that a run and its baselines start from, when they are scored."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.fields import Fields, FileFields, StoredFields
from dco_cli.geometry.masks import filled
from dco_cli.initial_states import find_input_masks, read_states
from dco_cli.storage.manifests import DataManifest, RunManifest


class Analyses:
    """Some channels on the grid of a data set, from whichever of some sources first has each time.

    Attributes:
        times: Those that any of them has, ascending.
    """

    def __init__(
        self, data: DataManifest, names: list[str], sources: Sequence[Fields], run: RunManifest | None = None
    ) -> None:
        """A source that lacks a channel, or a part of the grid, is passed over. Files are checked as `run`'s input."""
        self.data, self.names, self._run = data, names, run
        self._sources = [
            source
            for source in sources
            if set(names) <= set(source.channels) and all(grid.covers(data.grid) for grid in source.grids(names))
        ]
        self._times = [source.times(names) for source in self._sources]
        self.times = np.unique(np.concatenate([np.array([], "datetime64[s]"), *self._times]))
        for source in self._sources:
            if run and isinstance(source, FileFields):
                find_input_masks(source.series, run, self.times)

    def initial_times(self, *steps: timedelta) -> np.ndarray:
        """Those that have a state each of these steps before them too."""
        has_earlier = [np.isin(self.times - np.timedelta64(step, "s"), self.times) for step in steps]
        return self.times[np.all(has_earlier, 0)]

    def read(self, times: np.ndarray, names: list[str] | None = None) -> np.ndarray:
        """(time, channel, row, column) at ascending times, with masked points filled. NaN where none has the time."""
        data, names = self.data, names or self.names
        fields = np.full((len(times), len(names), *data.grid.shape), np.nan, np.float32)
        is_pending = np.ones(len(times), bool)
        for source, held in zip(self._sources, self._times, strict=True):
            if not (is_read := is_pending & np.isin(times, held)).any():
                continue
            if self._run and isinstance(source, FileFields):
                fields[is_read] = read_states(source.series, self._run, times[is_read])[:, data.columns(names)]
            else:
                fields[is_read] = source.read(data.channels(names), times[is_read], data.grid)
            is_pending &= ~is_read
        return filled(fields, data.masks_of(names))


def in_order(data: DataSet | None, given: Sequence[Fields]) -> list[Fields]:
    """The sources of a run's states. Users' files come before its data set, which may be other weather."""
    files = [one for one in given if isinstance(one, FileFields)]
    return [*files, *([StoredFields(data)] if data else []), *(one for one in given if one not in files)]
