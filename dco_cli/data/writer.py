"""Writing a series to Zarr in blocks of time, several at once, so that memory does not grow with the years."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr
import zarr

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.chunks import create_array, write_chunk
from dco_cli.data.lazy_fields import LazyFields
from dco_cli.data.series import Series
from dco_cli.data.store import grid_coords
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.grid import Grid
from dco_cli.progress import Advance
from dco_cli.storage.manifests import Moments
from dco_cli.workers import CORES, Workers

# Files are read, and values hashed, by one thread at a time. More than these would only take memory.
THREADS = min(CORES, 4)


@dataclass(frozen=True)
class Sums:
    """A mean and squared deviations. They add by Chan's rule, which stays exact at geopotential's size."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        if not values.size:
            return cls()
        deviations = values.astype(np.float64).ravel()
        mean = float(deviations.mean())
        deviations -= mean
        return cls(values.size, mean, float(np.einsum("i,i", deviations, deviations)))

    def __add__(self, other: Self) -> "Sums":
        if not other.count:
            return self
        count, shift = self.count + other.count, other.mean - self.mean
        squares = self.squares + (other.squares + shift**2 * self.count * other.count / count)
        return Sums(count, self.mean + shift * other.count / count, squares)

    def moments(self) -> Moments:
        return Moments(mean=self.mean, std=(self.squares / max(self.count, 1)) ** 0.5)


@dataclass(frozen=True)
class Written:
    times: np.ndarray
    moments: dict[str, Moments]
    digest: str  # of the times and the values


@contextmanager
def advising_on_missing_values() -> Iterator[None]:
    try:
        yield
    except MissingValuesError as error:
        raise MissingValuesError(
            f"{error} Leave such channels out with --inputs and --targets, or such times with --drop-nan."
        ) from None


def write_store(
    path: Path,
    series: Series,
    names: Sequence[str],
    times: np.ndarray,
    grid: Grid,
    workers: Workers,
    *,
    source: str,
    drop_nan: bool,
    advance: Advance,
    moments_until: np.datetime64,
) -> Written:
    """One array for each channel. Moments are taken over the times before `moments_until`."""
    changing, static = series.by_kind(names)
    length = block_length(len(changing), grid)
    group = zarr.open_group(path, mode="w", zarr_format=2)
    workers.require_shared([path, *series.opened_paths])
    sums = dict.fromkeys(names, Sums())
    digest = hashlib.sha256()

    def lazy_blocks(times: np.ndarray) -> Iterator[LazyFields]:
        return (series.lazy_fields(changing, times[block], workers.are_local) for block in blocks(len(times), length))

    with advising_on_missing_values():
        for channel, field in zip(static, series.read(static, None, grid)[0], strict=True):
            create_array(group, channel, grid.shape, grid.shape)[:] = field
            sums[channel.name] = Sums.of(field)
            digest.update(field.tobytes())
        if drop_nan:
            # A block can be written on its own only once it is known which times come before it.
            whole = np.concatenate([times[:0], *workers.map(partial(_whole_times, grid), lazy_blocks(times))])
            advance(len(times) - len(whole))
            times = whole
        length = min(length, max(len(times), 1))
        write = partial(_write_block, path.absolute(), length, grid, moments_until)
        for channel in changing:
            create_array(group, channel, (len(times), *grid.shape), (length, *grid.shape))
        with closing(workers.map(write, enumerate(lazy_blocks(times)))) as written:
            for values, block_sums in written:
                sums |= {name: sums[name] + added for name, added in block_sums.items()}
                digest.update(values.data)
                advance(len(values))

    digest.update(times.astype(np.int64).data)
    coords = grid_coords(grid) | {"time": xr.Variable("time", times)}
    xr.Dataset(coords=coords, attrs={"source": source}).to_zarr(path, mode="a", zarr_format=2, consolidated=True)
    return Written(times, {name: total.moments() for name, total in sums.items()}, digest.hexdigest())


def _whole_times(grid: Grid, lazy_block: LazyFields) -> np.ndarray:
    return lazy_block.dates[~np.isnan(lazy_block.read(grid, allow_nan=True)).any((1, 2, 3))]


def _write_block(
    path: Path, length: int, grid: Grid, moments_until: np.datetime64, block: tuple[int, LazyFields]
) -> tuple[np.ndarray, dict[str, Sums]]:
    """Write one chunk of each channel. Returns the values, and the sums of those before `moments_until`."""
    index, lazy_block = block
    values = lazy_block.read(grid)
    training = np.searchsorted(lazy_block.dates, moments_until)
    sums = {}
    for column, channel in enumerate(lazy_block.channels):
        fields = np.ascontiguousarray(values[:, column])
        write_chunk(path / channel.name, index, length, fields)
        sums[channel.name] = Sums.of(fields[:training])
    return values, sums
