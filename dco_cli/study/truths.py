"""Finding or preparing the finer data sets that the study scores against."""

from collections.abc import Sequence
from pathlib import Path

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import Files
from dco_cli.data.prepare import prepare
from dco_cli.data.series import open_series
from dco_cli.data.store import STORE
from dco_cli.errors import DcoError
from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.progress import log
from dco_cli.study.plan import Scale
from dco_cli.workspace import MANIFEST, Location, Workspace


class Truths:
    """From data sets' names or folders, and from files. What must be prepared goes in the study's folder."""

    def __init__(self, data: DataSet, given: Sequence[Location], space: Workspace) -> None:
        self._data = data
        names = {path.name for path in space.data.finished()}
        stored = [item for item in given if item in names or Path(item, MANIFEST).is_file()]
        # For each spacing: a data set, or the files to make one from and their scale.
        self._sources: dict[float, DataSet | tuple[Files, str]] = {}
        for held in (DataSet(space.data.find(item)) for item in stored):
            self._sources[held.grid.spacing_deg] = held
        if files := [item for item in given if item not in stored]:
            self._add_files(files)
        if any(spacing > 0.95 * data.grid.spacing_deg for spacing in self._sources):
            raise DcoError(f"--truth must be finer than the data set's {data.grid.spacing_deg:g} degrees.")
        medium = SCALES_DEG["medium"]
        if self._sources and max(self._sources) < medium and data.grid.matches(Grid.regular(SCALES_DEG["small"])):
            finer = self._sources[max(self._sources)]
            self._sources[medium] = finer.path / STORE if isinstance(finer, DataSet) else finer[0], "medium"

    def _add_files(self, files: Files) -> None:
        target, large = self._data.manifest.targets[0], SCALES_DEG["large"]
        with open_series(files) as series:
            if target not in series.channels:
                raise DcoError(f"The --truth files lack {target}.")
            grid = next(iter(series.grids(target)))
        if grid.is_global and grid.spacing_deg <= large < self._data.grid.spacing_deg:
            self._sources[large] = files, "large"
        else:
            self._sources[grid.spacing_deg] = files, "native"

    def __bool__(self) -> bool:
        return bool(self._sources)

    def identities(self) -> list[str]:
        """Enough to tell whether a resumed study has the same truth."""
        sources = sorted(self._sources.items())
        return [
            held.manifest.fingerprint if isinstance(held, DataSet) else f"{spacing:g}deg" for spacing, held in sources
        ]

    def _spacing_deg(self, scale: Scale) -> float:
        return max(self._sources) if scale == "medium" else min(self._sources)

    def open(self, scale: Scale, study: Path) -> DataSet:
        source = self._data if scale == "small" else self._sources[self._spacing_deg(scale)]
        if isinstance(source, DataSet):
            return source
        (files, name), manifest = source, self._data.manifest
        if not (path := Workspace(study).data.path(name)).exists():
            log.info(f"Preparing the truth at the {name} scale.")
            with open_series(files) as series:
                static = [channel for channel in ("orography", "lsm") if channel in series.channels]
            prepare(
                files,
                scale=name,
                name=name,
                inputs=manifest.targets + static,
                step=manifest.step,
                workdir=study,
                val_from=manifest.val_from,
                test_from=manifest.test_from,
            )
        return DataSet(path)
