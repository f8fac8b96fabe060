"""The feature cache: each time's IMFs, laid out for random access.

It is a folder in the data set's own. `imfs.npy` is float16 (times, channels, IMFs, rows, columns), of the standardised
fields.
"""

import math
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from dco_cli.config import ImfsAlong, ImfsOf
from dco_cli.data.dataset import DataSet
from dco_cli.emd import SIFTS, Engine
from dco_cli.emd.decompose import state_imfs
from dco_cli.emd.rows import RowReader, RowWriter
from dco_cli.errors import DcoError
from dco_cli.geometry.blocks import blocks
from dco_cli.progress import log, track
from dco_cli.sizes import DEFAULT_IMFS, MAX_IMFS, cache_bytes
from dco_cli.storage.disk import require_room, writing
from dco_cli.storage.manifests import FeatureManifest
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Location, NamedFolders
from dco_cli.workers import Workers, open_workers

_IMFS = "imfs.npy"
_PART_BYTES = 1e6  # decomposed at once, to stay in the processor's cache


def features(
    data: Location | None = None,
    *,
    imfs: int = DEFAULT_IMFS,
    of: ImfsOf = "targets",
    along: ImfsAlong = "flattened",
    engine: Engine = "fast",
    cluster: str | None = None,
    workdir: Location | None = None,
) -> Path:
    """Compute a data set's EMD features, unless they are there already, and return their folder.

    Args:
        data: A data set's name or folder. Default: the newest.
        imfs: How many IMFs of each field. Later runs take as many, unless this is 0.
        of: Which fields: those of the inputs that are "targets" too, as the default preset takes them, or all "inputs".
        along: "flattened" reads a field as one signal. "axes" reads each row and each column as its own.
        engine: "fast" for the compiled kernel, or "pyemd" for PyEMD itself: the same IMFs, slowly.
        cluster: The address of a Dask scheduler, whose workers share this machine's files.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.
    """
    if not 0 <= imfs <= MAX_IMFS:
        raise DcoError(f"--imfs is from 0 to {MAX_IMFS}, not {imfs}.")
    data_set = DataSet.find(data, workdir)
    if imfs and data_set.manifest.with_holes:
        raise DcoError(f"'{data_set.name}' has missing values that come and go. As a --truth, it needs no features.")
    folder = _compute(data_set, imfs, data_set.manifest.imf_channels(of), along, engine, cluster)
    if imfs and chosen_imfs(data_set) != imfs:
        chosen = FeatureManifest.load(folder).model_copy(update={"chosen": True})
        chosen.save(folder)  # which also makes it the newest
    return folder


def chosen_imfs(data: DataSet) -> int:
    """The number of IMFs last asked of `features`, or the default. A run's own number does not carry over."""
    counts = [cache.imfs for cache in _caches(data).values() if cache.chosen and cache.imfs]
    return counts[-1] if counts else DEFAULT_IMFS


class CachedImfs:
    """Some channels' first IMFs, which are computed if no cache holds them. Those do not depend on how many follow."""

    def __init__(self, data: DataSet, imfs: int, names: list[str], along: ImfsAlong = "flattened") -> None:
        with data.manifest.staying_at(data.path):
            held = {
                path: cache.channels or data.manifest.changing_inputs
                for path, cache in _caches(data).items()
                if cache.imfs >= imfs and cache.along == along
            }
            enough = [path for path, channels in held.items() if set(names) <= set(channels)]
            folder = enough[-1] if enough else _compute(data, imfs, names, along, "fast")
            self._rows = RowReader(folder / _IMFS)
        self._imfs, self._columns = imfs, [held.get(folder, names).index(name) for name in names]

    def read(self, positions: np.ndarray) -> np.ndarray:
        """(*positions.shape, channel, IMF, row, column)"""
        return self._rows.read(positions)[..., : self._imfs, :, :].take(self._columns, positions.ndim)


def _cache_folders(data: DataSet) -> NamedFolders:
    return NamedFolders(data.path / "features", "feature cache", "dco features")


def _caches(data: DataSet) -> dict[Path, FeatureManifest]:
    """The caches that belong to this very data, oldest first."""
    found = {path: FeatureManifest.load(path) for path in _cache_folders(data).finished()}
    return {
        path: cache
        for path, cache in found.items()
        if cache.fingerprint == data.manifest.fingerprint and cache.sifts == SIFTS
    }


def _compute(
    data: DataSet, imfs: int, names: list[str], along: ImfsAlong, engine: Engine, cluster: str | None = None
) -> Path:
    """Make the cache, unless it is there, and return its folder."""
    manifest = data.manifest
    name = f"{imfs}-imfs-{engine}"
    name += "" if names == manifest.changing_inputs else "-targets"
    name += "" if along == "flattened" else f"-{along}"
    path = _cache_folders(data).path(name)
    # Runs that start together wait for the first to make the cache. One that is there needs no right to write.
    lock = nullcontext() if path in _caches(data) else FileLock(path.with_name(f".{path.name}.lock"))
    with writing(path), lock:
        if path in _caches(data):
            log.info("These features are already there.")
            return path
        with staged(path.absolute()) as folder, open_workers(cluster) as workers, manifest.staying_at(data.path):
            values = manifest.time_count * len(names) * manifest.grid.size
            require_room(data.path, cache_bytes(values, imfs), "The feature cache")
            _write(data, folder, imfs, names, along, engine, workers)
    return path


def _write(
    data: DataSet, folder: Path, imfs: int, names: list[str], along: ImfsAlong, engine: Engine, workers: Workers
) -> None:
    manifest, shape = data.manifest, data.grid.shape
    time_count = manifest.time_count
    folder.mkdir()
    workers.require_shared([folder])
    writer = _CacheWriter(
        data=data,
        imfs=imfs,
        along=along,
        engine=engine,
        names=names,
        imfs_file=RowWriter.create(folder / _IMFS, "<f2", (time_count, len(names), imfs, *shape)),
    )
    # A block is one chunk of the data set. But Ctrl-C waits for those begun, and PyEMD takes minutes over a few chunks.
    length = 1 if engine == "pyemd" else data.chunk_length
    with (
        track("EMD features", time_count) as advance,
        closing(workers.map(writer.write_block, blocks(time_count, length))) as written,
    ):
        for count in written:
            advance(count)
    FeatureManifest(
        fingerprint=manifest.fingerprint,
        imfs=imfs,
        channels=names,
        along=along,
        sifts=SIFTS,
        engine=engine,
        chosen=False,
    ).save(folder)


@dataclass(frozen=True)
class _CacheWriter:
    """All that a worker needs, on this machine or another, to fill in a part of the cache."""

    data: DataSet
    imfs: int
    along: ImfsAlong
    engine: Engine
    names: list[str]
    imfs_file: RowWriter

    def write_block(self, block: slice) -> int:
        """Cache the times at these positions, and return their number."""
        manifest = self.data.manifest
        moments = [manifest.moments[name] for name in self.names]
        states = self.data.read_filled(self.names, block)
        with self.imfs_file.open_at(block.start) as file:
            for part in blocks(len(states), math.ceil(_PART_BYTES / states[0].nbytes)):
                imfs = state_imfs(states[part], moments, self.imfs, SIFTS, self.engine, threads=1, along=self.along)
                file.write(imfs.data)
        return len(states)
