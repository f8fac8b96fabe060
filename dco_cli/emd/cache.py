"""The feature cache: each time's state and IMFs, laid out for random access."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, get_args

import numpy as np
from filelock import FileLock
from numpy.lib import format as npy

from dco_cli.data.dataset import DataSet
from dco_cli.data.store import block_length, blocks
from dco_cli.disk import require_room, staged, sweep, writing
from dco_cli.emd import DEFAULT_IMFS, MAX_IMFS, SIFTS, Engine, cache_bytes
from dco_cli.emd.decompose import state_imfs
from dco_cli.errors import DcoError
from dco_cli.manifests import FeatureManifest
from dco_cli.progress import log, track
from dco_cli.workspace import Location, Shelf


def features(
    data: Location | None = None, *, imfs: int = DEFAULT_IMFS, engine: Engine = "fast", workdir: Location | None = None
) -> Path:
    """Compute a data set's EMD features, unless they are there already. Returns their folder."""
    if not 0 <= imfs <= MAX_IMFS:
        raise DcoError(f"--imfs is from 0 to {MAX_IMFS}, not {imfs}.")
    if engine not in get_args(Engine):
        raise DcoError(f"--engine is 'fast' or 'pyemd', not '{engine}'.")
    return _compute(DataSet.find(data, workdir), imfs, engine)


def caches(data: DataSet) -> dict[Path, FeatureManifest]:
    """The caches that belong to this very data, oldest first."""
    found = {path: FeatureManifest.load(path) for path in _shelf(data).finished()}
    return {p: m for p, m in found.items() if (m.fingerprint, m.sifts) == (data.manifest.fingerprint, SIFTS)}


def ensure_cache(data: DataSet, imfs: int) -> Path:
    """A cache with at least `imfs` IMFs: the first ones do not depend on how many follow."""
    enough = [path for path, manifest in caches(data).items() if manifest.imfs >= imfs]
    return enough[-1] if enough else _compute(data, imfs, "fast")


def _shelf(data: DataSet) -> Shelf:
    return Shelf(data.path / "features", "feature cache", "dco features")


def _compute(data: DataSet, imfs: int, engine: Engine) -> Path:
    path = _shelf(data).path(f"{imfs}-imfs-{engine}")
    names, inputs = data.manifest.changing_names, data.manifest.changing_inputs
    moments = [data.manifest.moments[name] for name in inputs]
    count = len(data.times)
    # Runs that start together wait for the first to make the cache.
    with writing(path), FileLock(path.with_name(f".{path.name}.lock")):
        if path in caches(data):
            log.info("These features are already there.")
            return path
        sweep(path.parent, path.name)
        require_room(data.path, cache_bytes(count * len(names) * data.grid.size, imfs), "The feature cache")
        with (
            staged(path) as folder,
            _appending(folder / "states.npy", "<f4", (count, len(names), *data.grid.shape)) as states_file,
            _appending(folder / "imfs.npy", "<f2", (count, len(inputs), imfs, *data.grid.shape)) as imfs_file,
            track("EMD features", count) as advance,
        ):
            for block in blocks(count, block_length(len(names), data.grid)):
                states = data.read(names, block)
                states_file.write(states.data)
                imfs_file.write(state_imfs(states[:, : len(inputs)], moments, imfs, SIFTS, engine).tobytes())
                advance(len(states))
            manifest = FeatureManifest(fingerprint=data.manifest.fingerprint, imfs=imfs, sifts=SIFTS, engine=engine)
            manifest.save(folder)
    return path


@contextmanager
def _appending(path: Path, dtype: str, shape: tuple[int, ...]) -> Iterator[BinaryIO]:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
        yield file


class Records:
    """Rows of a .npy file, read on demand. Unlike a memory map's pages, they do not count as our memory."""

    def __init__(self, path: Path) -> None:
        try:
            # Held open, so that a data set rebuilt meanwhile cannot change what a run reads.
            self._file = path.open("rb")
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
        for position, row in zip(positions.ravel().tolist(), out, strict=True):
            self._file.seek(self._offset + position * row.nbytes)
            self._file.readinto(row.data)
        return out.reshape(*positions.shape, *self._shape)
