"""Finding or preparing the finer data sets that the study scores against."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import Files
from dco_cli.data.naming import Renames, parse_renames
from dco_cli.data.prepare import prepare
from dco_cli.data.series import open_series
from dco_cli.data.splits import PERIOD_NAMES
from dco_cli.data.store import STORE
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows, spread
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.progress import log
from dco_cli.storage.workspace import MANIFEST, Location, Workspace, as_path
from dco_cli.study.plan import Part, Scale

_SAMPLED_TIMES = 16


class _Recipe(NamedTuple):
    """How to prepare a data set."""

    files: Files
    scale: str
    renames: dict[str, str]


class _Source(NamedTuple):
    truth: TruthSource
    identity: str  # tells it from any other
    made_from: DataSet | _Recipe


class Truths:
    """From data sets' names or folders, and from files. What must be prepared goes in the study's folder."""

    def __init__(
        self, data: DataSet, given: Sequence[Location], space: Workspace, rename: Renames | None = None
    ) -> None:
        """`rename` is for those of `given` that are files."""
        self._data, self._renames = data, parse_renames(rename)
        names = {path.name for path in space.data.finished()}
        stored = [item for item in given if item in names or (as_path(item) / MANIFEST).is_file()]
        sets = (DataSet(space.data.find(item)) for item in stored)
        sources = [_Source(TruthSource.of(held), held.manifest.fingerprint, held) for held in sets]
        if files := [item for item in given if item not in stored]:
            sources.append(self._from_files(files))
        elif self._renames:
            raise DcoError("--rename applies to --truth files, and none is given.")
        self._sources = {source.truth.grid.spacing_deg: source for source in sources}
        if any(spacing > 0.95 * data.grid.spacing_deg for spacing in self._sources):
            raise DcoError(f"--truth must be finer than the data set's {data.grid.spacing_deg:g} degrees.")
        medium = SCALES_DEG["medium"]
        if self._sources and max(self._sources) < medium and data.grid.matches(Grid.regular(SCALES_DEG["small"])):
            truth, _, finer = self._source("medium")
            recipe = _Recipe(finer.path / STORE, "native", {}) if isinstance(finer, DataSet) else finer
            truth = truth._replace(grid=Grid.regular(medium, truth.grid))
            self._sources[medium] = _Source(truth, f"{medium:g}deg", recipe._replace(scale="medium"))

    def _from_files(self, files: list[Location]) -> _Source:
        targets, large = self._data.manifest.targets, SCALES_DEG["large"]
        with open_series(files, rename=self._renames, wanted=targets) as series:
            if missing := [name for name in targets if not len(series.times(name))]:
                raise DcoError(f"The --truth files lack {listing(missing)}.")
            grid, times = next(iter(series.grids(targets[0]))), series.shared_times(targets)
            channels, scale = [series.channels[name] for name in targets], "native"
            if grid.is_global and grid.spacing_deg <= large < self._data.grid.spacing_deg:
                grid, scale = Grid.regular(large), "large"
            # To read them whole at each resumption would be slow.
            sample = spread(np.intersect1d(times, self._data.times), _SAMPLED_TIMES)
            values = series.read(channels, sample, grid, allow_nan=True).tobytes() if len(sample) else b""
        truth = TruthSource(listing(files, 3), channels, grid, times)
        return _Source(truth, hashlib.sha256(values).hexdigest()[:16], _Recipe(files, scale, self._renames))

    def require_fit(self, part: Part) -> None:
        if part.scale != "small":
            splits = list(PERIOD_NAMES)[0 if part.on_truth else -1 :]
            windows = [self._data.windows(split, lead) for split in splits for lead in part.leads]
            self._source(part.scale).truth.require_fit(self._data, Windows.concatenate(windows), part.on_truth)

    def __bool__(self) -> bool:
        return bool(self._sources)

    def identities(self) -> list[str]:
        """Enough to tell whether a resumed study has the same truth."""
        return [self._sources[spacing].identity for spacing in sorted(self._sources)]

    def _source(self, scale: Scale) -> _Source:
        return self._sources[max(self._sources) if scale == "medium" else min(self._sources)]

    def open(self, scale: Scale, study: Path) -> DataSet:
        source = self._data if scale == "small" else self._source(scale).made_from
        if isinstance(source, DataSet):
            return source
        (files, name, renames), manifest = source, self._data.manifest
        if not (path := Workspace(study).data.path(name)).exists():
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
