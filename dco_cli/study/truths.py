"""The finer data sets that the study scores against or, where there is none, a coarser copy of its data."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import Files
from dco_cli.data.naming import Renames, parse_renames
from dco_cli.data.prepare import prepare, prepare_on_grid
from dco_cli.data.series import open_series
from dco_cli.data.splits import PERIOD_NAMES, Split
from dco_cli.data.store import STORE
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows, spread
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.progress import log
from dco_cli.storage.workspace import MANIFEST, Location, Workspace, as_path
from dco_cli.study.plan import Part, Scale

_SAMPLED_TIMES = 16  # by whose values a resumed study knows its truth files: to read them whole would be slow
_FINER_SHARE = 0.95  # of the data's spacing; a truth within rounding of it is no finer
_COARSE_COPY, _LEAST_COARSE_SIDE = "coarse-inputs", 4


class _Recipe(NamedTuple):
    """How to prepare a data set."""

    files: Files
    scale: str
    renames: dict[str, str]


class _Source(NamedTuple):
    """One truth, which may be yet to be prepared."""

    truth: TruthSource
    identity: str  # tells it from any other
    made_from: DataSet | _Recipe


def _at_medium_scale(finer: _Source) -> _Source:
    """The paper trains at the medium scale, so a truth that is finer still is regridded to it."""
    spacing_deg, origin = SCALES_DEG["medium"], finer.made_from
    recipe = _Recipe(origin.path / STORE, "native", {}) if isinstance(origin, DataSet) else origin
    truth = finer.truth._replace(grid=Grid.regular(spacing_deg, finer.truth.grid))
    return _Source(truth, f"{spacing_deg:g}deg", recipe._replace(scale="medium"))


class Truths:
    """A study's finer truths, from data sets and from files. It is false if there are none.

    The coarsest is the "medium" scale, which runs learn from, and the finest is the "large" one. With none, the data
    itself is both, for runs that read its coarse copy.
    """

    def __init__(
        self, data: DataSet, given: Sequence[Location], space: Workspace, rename: Renames | None = None
    ) -> None:
        """`given` holds data sets' names or folders, and files. `rename` is for the files."""
        self._data, self._renames = data, parse_renames(rename)
        names = {path.name for path in space.data.finished()}
        stored = [item for item in given if item in names or (as_path(item) / MANIFEST).is_file()]
        data_sets = [DataSet(space.data.find(item)) for item in stored]
        sources = [_Source(TruthSource.of(finer), finer.manifest.fingerprint, finer) for finer in data_sets]
        if files := [item for item in given if item not in stored]:
            sources.append(self._from_files(files))
        elif self._renames:
            raise DcoError("--rename applies to --truth files, and none is given.")

        self._sources = {source.truth.grid.spacing_deg: source for source in sources}
        if any(spacing > _FINER_SHARE * data.grid.spacing_deg for spacing in self._sources):
            raise DcoError(f"--truth must be finer than the data set's {data.grid.spacing_deg:g} degrees.")
        is_small_scale = data.grid.matches(Grid.regular(SCALES_DEG["small"]))
        if is_small_scale and self._sources and max(self._sources) < SCALES_DEG["medium"]:
            self._sources[SCALES_DEG["medium"]] = _at_medium_scale(self._source("medium"))

    def _from_files(self, files: list[Location]) -> _Source:
        targets, large = self._data.manifest.targets, SCALES_DEG["large"]
        with open_series(files, rename=self._renames, wanted=targets) as series:
            if missing := [name for name in targets if not len(series.times(name))]:
                raise DcoError(f"The --truth files lack {listing(missing)}.")
            grid, times = next(iter(series.grids(targets[0]))), series.shared_times(targets)
            grid = grid.inner_grid() if isinstance(grid, Mesh) else grid
            channels, scale = [series.channels[name] for name in targets], "native"
            if grid.is_global and grid.spacing_deg <= large < self._data.grid.spacing_deg:
                grid, scale = Grid.regular(large), "large"
            sample = spread(np.intersect1d(times, self._data.times), _SAMPLED_TIMES)
            values = series.read(channels, sample, grid, allow_nan=True).tobytes() if len(sample) else b""
        truth = TruthSource(listing(files, 3), channels, grid, times)
        return _Source(truth, hashlib.sha256(values).hexdigest()[:16], _Recipe(files, scale, self._renames))

    def require_fit(self, part: Part) -> None:
        """Refuse a truth that lacks a target, a place or a time that this part needs."""
        if part.scale == "small" or not self:
            return
        splits: list[Split] = list(PERIOD_NAMES) if part.on_truth else ["test"]
        windows = [self._data.windows(split, lead) for split in splits for lead in part.leads]
        self._source(part.scale).truth.require_fit(self._data, Windows.concatenate(windows), part.on_truth)

    def __bool__(self) -> bool:
        return bool(self._sources)

    def identities(self) -> list[str]:
        """Enough to tell whether a resumed study has the same truth."""
        return [self._sources[spacing].identity for spacing in sorted(self._sources)]

    def _source(self, scale: Scale) -> _Source:
        return self._sources[max(self._sources) if scale == "medium" else min(self._sources)]

    @property
    def coarse_grid(self) -> Grid | None:
        """One of the same extent as the data's, with half the rows and columns. None if that leaves too few."""
        grid = self._data.grid
        rows, columns = (-(-size // 2) for size in grid.shape)
        if min(rows, columns) < _LEAST_COARSE_SIDE:
            return None
        east_deg = grid.lon[0] + 360 if grid.wraps else grid.lon[-1]
        lon_deg = np.linspace(grid.lon[0], east_deg, columns, endpoint=not grid.wraps)
        return Grid.of(np.linspace(grid.lat[0], grid.lat[-1], rows), lon_deg)

    def coarse_copy(self, study: Path) -> DataSet:
        """The data on the `coarse_grid`, which is prepared once, in the folder `study`."""
        path, grid = Workspace(study).data.path(_COARSE_COPY), self.coarse_grid
        assert grid
        if not path.exists():
            log.info(f"Preparing coarse inputs, on {grid}.")
            prepare_on_grid(self._data, grid, path)
        return DataSet(path)

    def open(self, scale: Scale, study: Path) -> DataSet:
        """The data set to score against at this scale. One that must be prepared goes in the folder `study`."""
        source = self._data if scale == "small" or not self else self._source(scale).made_from
        if isinstance(source, DataSet):
            return source
        files, name, renames = source
        manifest, path = self._data.manifest, Workspace(study).data.path(name)
        if not path.exists():
            log.info(f"Preparing the truth at the {name} scale.")
            with open_series(files, rename=renames) as series:
                static = [channel for channel in ("orography", "lsm") if channel in series.channels]
            prepare(
                files,
                scale=name,
                name=name,
                inputs=manifest.targets + static,
                step=manifest.step,
                rename=renames,
                workdir=study,
                val_from=manifest.val_from,
                test_from=manifest.test_from,
            )
        return DataSet(path)
