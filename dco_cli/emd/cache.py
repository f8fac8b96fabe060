"""The feature cache: each time's state and IMFs, laid out for random access."""

import math
import operator
import threading
import weakref
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, Self, get_args

import numpy as np
from filelock import FileLock
from numpy.lib import format as npy

from dco_cli.data.chunks import chunk_length, read_chunk
from dco_cli.data.store import STORE
from dco_cli.emd import SIFTS, Engine
from dco_cli.emd.decompose import state_imfs
from dco_cli.errors import DcoError
from dco_cli.geometry.blocks import blocks
from dco_cli.progress import log, track
from dco_cli.sizes import DEFAULT_IMFS, MAX_IMFS, cache_bytes
from dco_cli.storage.disk import require_room, writing
from dco_cli.storage.manifests import DataManifest, FeatureManifest, Moments
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Location, NamedFolders, Workspace
from dco_cli.workers import Workers, open_workers

_PART_BYTES = 1e6  # decomposed at once, to stay in the processor's cache


class Data(Protocol):
    """What is needed of a `DataSet`. Opening one imports xarray and Zarr, which `features` does without."""

    @property
    def path(self) -> Path: ...
    @property
    def manifest(self) -> DataManifest: ...


class _Unopened(NamedTuple):
    path: Path
    manifest: DataManifest


def features(
    data: Location | None = None,
    *,
    imfs: int = DEFAULT_IMFS,
    engine: Engine = "fast",
    cluster: str | None = None,
    workdir: Location | None = None,
) -> Path:
    """Compute a data set's EMD features, unless they are there already. Returns their folder.

    Later runs take as many IMFs, unless there are none.
    """
    if not 0 <= (imfs := operator.index(imfs)) <= MAX_IMFS:
        raise DcoError(f"--imfs is from 0 to {MAX_IMFS}, not {imfs}.")
    if engine not in get_args(Engine):
        raise DcoError(f"--engine is 'fast' or 'pyemd', not '{engine}'.")
    path = Workspace(workdir).data.find(data)
    unopened = _Unopened(path, DataManifest.load(path))
    folder = _compute(unopened, imfs, engine, cluster)
    if imfs and chosen_imfs(unopened) != imfs:
        FeatureManifest.load(folder).model_copy(update={"chosen": True}).save(folder)  # which makes it the newest
    return folder


def chosen_imfs(data: Data) -> int:
    """The count last asked of `features`. One run's own count does not carry over to the next."""
    return [DEFAULT_IMFS, *(held.imfs for held in _caches(data).values() if held.chosen and held.imfs)][-1]


def _caches(data: Data) -> dict[Path, FeatureManifest]:
    """The caches that belong to this very data, oldest first."""
    found = {path: FeatureManifest.load(path) for path in _cache_folders(data).finished()}
    return {p: m for p, m in found.items() if (m.fingerprint, m.sifts) == (data.manifest.fingerprint, SIFTS)}


def open_cache(data: Data, imfs: int) -> tuple["Records", "Records"]:
    """The states, and at least `imfs` IMFs: the first ones do not depend on how many follow."""
    with data.manifest.staying_at(data.path):
        enough = [path for path, manifest in _caches(data).items() if manifest.imfs >= imfs]
        folder = enough[-1] if enough else _compute(data, imfs, "fast")
        return Records(folder / "states.npy"), Records(folder / "imfs.npy")


def _cache_folders(data: Data) -> NamedFolders:
    return NamedFolders(data.path / "features", "feature cache", "dco features")


def _compute(data: Data, imfs: int, engine: Engine, cluster: str | None = None) -> Path:
    path, manifest = _cache_folders(data).path(f"{imfs}-imfs-{engine}"), data.manifest
    # Runs that start together wait for the first to make the cache. One that is there needs no right to write.
    lock = nullcontext() if path in _caches(data) else FileLock(path.with_name(f".{path.name}.lock"))
    with writing(path), lock:
        if path in _caches(data):
            log.info("These features are already there.")
            return path
        with staged(path.absolute()) as folder, open_workers(cluster) as workers, manifest.staying_at(data.path):
            values = manifest.time_count * len(manifest.changing) * manifest.grid.size
            require_room(data.path, cache_bytes(values, imfs), "The feature cache")
            _write(data, folder, imfs, engine, workers)
    return path


def _write(data: Data, folder: Path, imfs: int, engine: Engine, workers: Workers) -> None:
    names, inputs = data.manifest.changing_names, data.manifest.changing_inputs
    count, grid, store = data.manifest.time_count, data.manifest.grid, data.path.absolute() / STORE
    folder.mkdir()
    job = _CacheWriter(
        arrays=[store / name for name in names],
        chunk_shape=(chunk_length(store / names[0]), *grid.shape),
        moments=[data.manifest.moments[name] for name in inputs],
        imfs=imfs,
        engine=engine,
        states_file=_RowFile.create(folder / "states.npy", "<f4", (count, len(names), *grid.shape)),
        imfs_file=_RowFile.create(folder / "imfs.npy", "<f2", (count, len(inputs), imfs, *grid.shape)),
    )
    workers.require_shared([folder])
    # Ctrl-C waits for the blocks that are begun, and PyEMD takes minutes over a few chunks.
    parts = blocks(count, 1 if engine == "pyemd" else job.chunk_shape[0])
    with track("EMD features", count) as advance, closing(workers.map(job.write_block, parts)) as written:
        for times in written:
            advance(times)
    fingerprint = data.manifest.fingerprint
    FeatureManifest(fingerprint=fingerprint, imfs=imfs, sifts=SIFTS, engine=engine, chosen=False).save(folder)


@dataclass(frozen=True)
class _RowFile:
    """A .npy file whose rows several workers write, each in its own place."""

    path: Path
    offset: int
    row_bytes: int

    @classmethod
    def create(cls, path: Path, dtype: str, shape: tuple[int, ...]) -> Self:
        with path.open("wb") as file:
            npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
            return cls(path, file.tell(), math.prod(shape[1:]) * np.dtype(dtype).itemsize)

    def open_at(self, row: int) -> BinaryIO:
        file = self.path.open("r+b")
        file.seek(self.offset + row * self.row_bytes)
        return file


@dataclass(frozen=True)
class _CacheWriter:
    arrays: list[Path]  # the inputs come first
    chunk_shape: tuple[int, int, int]
    moments: list[Moments]  # of the inputs
    imfs: int
    engine: Engine
    states_file: _RowFile
    imfs_file: _RowFile

    def write_block(self, block: slice) -> int:
        """Cache times that lie in one chunk of the data set, and return their number."""
        index, first = divmod(block.start, self.chunk_shape[0])
        chunks = np.empty((len(self.arrays), *self.chunk_shape), np.float32)
        for array, chunk in zip(self.arrays, chunks, strict=True):
            read_chunk(array, index, chunk)
        count = block.stop - block.start
        chunks = chunks[:, first : first + count]
        with self.states_file.open_at(block.start) as states_file, self.imfs_file.open_at(block.start) as imfs_file:
            for part in blocks(count, math.ceil(_PART_BYTES / chunks[:, 0].nbytes)):
                states = np.ascontiguousarray(chunks[:, part].swapaxes(0, 1))
                states_file.write(states.data)
                inputs = states[:, : len(self.moments)]
                imfs_file.write(state_imfs(inputs, self.moments, self.imfs, SIFTS, self.engine, threads=1).data)
        return count


class Records:
    """Rows of a .npy file, read on demand. Unlike a memory map's pages, they do not count as our memory."""

    def __init__(self, path: Path) -> None:
        try:
            # Held open, so that a data set rebuilt meanwhile cannot change what a run reads.
            self._file = path.open("rb")
            self._lock = threading.Lock()
            weakref.finalize(self, self._file.close)
            npy.read_magic(self._file)
            shape, _, self._dtype = npy.read_array_header_1_0(self._file)
            self._shape, self._offset = shape[1:], self._file.tell()
            if path.stat().st_size != self._offset + math.prod(shape) * self._dtype.itemsize:
                raise ValueError("cut short")
        except (OSError, ValueError):
            raise DcoError(f"{path} is damaged. Delete {path.parent}, and it will be made again.") from None

    def read(self, positions: np.ndarray) -> np.ndarray:
        """(*positions.shape, ...)"""
        out = np.empty((positions.size, *self._shape), self._dtype)
        with self._lock:
            for position, row in zip(positions.ravel().tolist(), out, strict=True):
                self._file.seek(self._offset + position * row.nbytes)
                self._file.readinto(row.data)
        return out.reshape(*positions.shape, *self._shape)
