"""A prepared data set, opened for reading."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr
import zarr

from dco_cli.data.chunks import read_times, require_whole_chunks
from dco_cli.data.splits import PERIOD_NAMES, Split
from dco_cli.data.store import STORE
from dco_cli.data.windows import Windows, find_windows
from dco_cli.data.zarr_stores import open_zarr
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.masks import filled, stacked
from dco_cli.storage.disk import reading
from dco_cli.storage.manifests import DataManifest
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.times import format_duration, format_span


class DataSet:
    """A data set's folder: its manifest, its times and its fields."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._folder = path.absolute()  # a cluster's workers have working folders of their own
        self.name = path.resolve().name
        self.manifest = DataManifest.load(path)
        self.grid = self.manifest.grid
        with self.manifest.staying_at(path), reading(str(path / STORE)):
            self.times = self.to_xarray()["time"].values.astype("datetime64[s]")
            self._arrays = dict(zarr.open_consolidated(self._folder / STORE, mode="r", zarr_format=2).arrays())

    @classmethod
    def find(cls, name: Location | None = None, workdir: Location | None = None) -> Self:
        """Open one by its name or its folder, or else the newest."""
        return cls(Workspace(workdir).data.find(name))

    @classmethod
    def matching(cls, wanted: DataManifest, name: Location | None, workdir: Location | None, old_name: str) -> Self:
        """The very data that a run was trained on: `name` if given, or else any with its fingerprint."""
        folders = Workspace(workdir).data
        paths = [*folders.finished(), *folders.of_studies().values()] if name is None else [folders.find(name)]
        for path in sorted(paths, key=lambda path: path.name != old_name):
            # Another data set that cannot be read is no concern of this run's.
            with nullcontext() if name or path.name == old_name else suppress(DcoError):
                if DataManifest.load(path).fingerprint == wanted.fingerprint:
                    return cls(path)
        raise DcoError(
            f"The run was trained on the data set '{old_name}' (fingerprint {wanted.fingerprint}), which "
            f"{f'is not {name}' if name else f'is not in {folders.folder}, or has been rebuilt since'}. "
            "Prepare it again, or give its folder as --data."
        )

    def seen_as(self, step: timedelta, targets: list[str]) -> Self:
        """The same data, for a run that takes longer steps or predicts more of its channels."""
        seen = copy.copy(self)
        seen.manifest = self.manifest.model_copy(update={"step": step, "targets": targets})
        return seen

    def to_xarray(self) -> xr.Dataset:
        """All its channels, not yet read."""
        in_seconds = xr.coders.CFDatetimeCoder(time_unit="s")  # model years may lie outside 1678 to 2262
        return open_zarr(self.path / STORE, {"consolidated": True, "zarr_format": 2}, decode_times=in_seconds)

    @property
    def chunk_length(self) -> int:
        """How many times are stored together, and so are read together."""
        return self._arrays[self.manifest.changing_names[0]].chunks[0]

    @property
    def is_compressed(self) -> bool:
        """Whether it is, as in format 1, so that to read one time is to read all of its chunk."""
        return bool(self._arrays[self.manifest.changing_names[0]].compressors)

    def read(self, names: Sequence[str], positions: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Float32 (times, channels, rows, columns), NaN where missing. Static channels have no times or positions."""
        is_static = not names or self._arrays[names[0]].ndim == 2
        indexes = np.arange(len(self.times))[positions]
        times = () if is_static else (len(indexes),)
        values = np.empty((*times, len(names), *self.grid.shape), np.float32)
        with self.manifest.staying_at(self._folder), reading(str(self.path / STORE)):
            for index, name in enumerate(names):
                folder, array = self._folder / STORE / name, self._arrays[name]
                if is_static:
                    require_whole_chunks(folder, array, indexes)
                    values[index] = array[:]
                else:
                    read_times(folder, array, indexes, values[:, index])
        return values

    def read_filled(self, names: Sequence[str], positions: slice | np.ndarray = slice(None)) -> np.ndarray:
        """As `read`, with each masked point given the value of the nearest valid one."""
        return filled(self.read(names, positions), self.manifest.masks_of(names))

    def is_valid(self, names: Sequence[str]) -> np.ndarray:
        """(channel, row, column): whether each point lies outside the channel's mask."""
        return ~stacked(self.manifest.masks_of(names), self.grid.shape)

    def read_at(self, names: Sequence[str], times: np.ndarray) -> np.ndarray:
        """As `read`, at ascending `times` that the data set holds."""
        return self.read(names, np.searchsorted(self.times, times))

    def period(self, split: Split) -> slice:
        """The positions of a period's times."""
        dates = np.array([self.manifest.val_from, self.manifest.test_from], "datetime64[s]")
        edges = [0, *np.searchsorted(self.times, dates).tolist(), len(self.times)]
        index = list(PERIOD_NAMES).index(split)
        return slice(edges[index], edges[index + 1])

    def has_windows(self, split: Split, lead: timedelta) -> bool:
        """Whether the period holds a sample at this lead."""
        return len(find_windows(self.times, self.manifest.step, lead, self.period(split))) > 0

    def windows(self, split: Split, lead: timedelta) -> Windows:
        """The period's samples at this lead. If it has none, the error says which leads it has."""
        step, period = self.manifest.step, self.period(split)
        times = self.times[period]
        found = find_windows(self.times, step, lead, period)
        if len(found):
            return found
        valid = [format_duration(n * step) for n in range(1, 9) if self.has_windows(split, n * step)]
        if lead % step and not len(find_windows(self.times, step, lead)):
            raise DcoError(
                f"A lead of {format_duration(lead)} is not a multiple of the data set's step, "
                f"{format_duration(step)}. Valid leads are {listing(valid)} and so on."
            )
        raise DcoError(
            f"The {PERIOD_NAMES[split]} period ({format_span(times)}, {len(times)} times) holds no two states "
            f"{format_duration(step)} apart with a third {format_duration(lead)} later. "
            + (f"Leads that fit: {listing(valid)}. Choose one, or prepare" if valid else "Prepare")
            + " a longer period with --val-from and --test-from."
        )
