"""Writing a series to Zarr in blocks of time, several at once, so that memory does not grow with the years.

`write_fields` is the writer. `write_data_set` adds what a data set needs: dropped times, moments and a hash.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.chunks import create_array, write_chunk
from dco_cli.data.lazy_fields import LazyFields
from dco_cli.data.moments import Sums
from dco_cli.data.series import Series
from dco_cli.data.store import grid_coords
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.grid import Grid
from dco_cli.progress import Advance
from dco_cli.storage.manifests import Moments
from dco_cli.variables import Channel
from dco_cli.workers import CORES, Workers

# Files are read, and values hashed, by one thread at a time. More than these would only take memory.
THREADS = min(CORES, 4)


@dataclass(frozen=True)
class WrittenBlock:
    """Some channels, as they were just written."""

    values: np.ndarray  # (times, channels, rows, columns), or (rows, columns) of one static channel
    time_count: int  # 0 for a static channel
    sums: dict[str, Sums]  # by channel


@dataclass(frozen=True)
class WrittenStore:
    """What a data set's manifest needs to know of its fields."""

    times: np.ndarray
    moments: dict[str, Moments]
    digest: str  # of the values and the times


def write_data_set(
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
) -> WrittenStore:
    """Write a data set's fields, as `write_fields` does, and take their moments and their hash.

    `drop_nan` leaves out the times with missing values. The moments are of the times before `moments_until`.
    `advance` is told of the times as they are done.
    """
    if drop_nan:
        # A block can be written on its own only once it is known which times come before it.
        complete = _complete_times(series, names, times, grid, workers)
        advance(len(times) - len(complete))
        times = complete

    sums = dict.fromkeys(names, Sums())
    digest = hashlib.sha256()

    def record(block: WrittenBlock) -> None:
        for name, added in block.sums.items():
            sums[name] += added
        digest.update(np.ascontiguousarray(block.values).data)
        if block.time_count:
            advance(block.time_count)

    write_fields(path, series, names, times, grid, workers, source=source, sums_until=moments_until, on_block=record)
    digest.update(times.astype(np.int64).data)
    return WrittenStore(times, {name: total.moments() for name, total in sums.items()}, digest.hexdigest())


def write_fields(
    path: Path,
    series: Series,
    names: Sequence[str],
    times: np.ndarray,
    grid: Grid,
    workers: Workers,
    *,
    source: str,
    allow_nan: bool = False,
    sums_until: np.datetime64 | None = None,
    on_block: Callable[[WrittenBlock], None] = lambda block: None,
) -> None:
    """Write the channels `names`, at `times` and on `grid`, as a Zarr store with one array for each.

    `source` says where the weather comes from. `on_block` gets each static channel, and then the changing ones block by
    block in order of time, with their sums over the times before `sums_until`.
    """
    changing, static = series.by_kind(names)
    group = zarr.open_group(path, mode="w", zarr_format=2)
    workers.require_shared([path, *series.opened_paths])
    coords = grid_coords(grid)

    with _advising_on_missing_values():
        for channel, field in zip(static, series.read(static, None, grid)[0], strict=True):
            create_array(group, channel, grid.shape, grid.shape)[:] = field
            on_block(WrittenBlock(field, 0, {channel.name: Sums.of(field)}))

        if changing:
            coords["time"] = xr.Variable("time", times)
            length = min(block_length(len(changing), grid), max(len(times), 1))
            for channel in changing:
                create_array(group, channel, (len(times), *grid.shape), (length, *grid.shape))
            writer = _BlockWriter(path.absolute(), length, grid, allow_nan, sums_until)
            lazy_blocks = _lazy_blocks(series, changing, times, length, workers)
            with closing(workers.map(writer.write, enumerate(lazy_blocks))) as written:
                for block in written:
                    on_block(block)

    xr.Dataset(coords=coords, attrs={"source": source}).to_zarr(path, mode="a", zarr_format=2, consolidated=True)


@dataclass(frozen=True)
class _BlockWriter:
    """All that a worker needs, on this machine or another, to read a block and write it."""

    store: Path
    chunk_length: int
    grid: Grid
    allow_nan: bool
    sums_until: np.datetime64 | None

    def write(self, numbered_block: tuple[int, LazyFields]) -> WrittenBlock:
        """Write one chunk of each channel."""
        index, lazy_block = numbered_block
        values = lazy_block.read(self.grid, self.allow_nan)
        summed_times = 0 if self.sums_until is None else np.searchsorted(lazy_block.dates, self.sums_until)
        sums = {}
        for column, channel in enumerate(lazy_block.channels):
            fields = np.ascontiguousarray(values[:, column])
            write_chunk(self.store / channel.name, index, self.chunk_length, fields)
            sums[channel.name] = Sums.of(fields[:summed_times])
        return WrittenBlock(values, len(values), sums)


def _lazy_blocks(
    series: Series, channels: Sequence[Channel], times: np.ndarray, length: int, workers: Workers
) -> Iterator[LazyFields]:
    for block in blocks(len(times), length):
        yield series.lazy_fields(channels, times[block], keep_open=workers.are_local)


def _complete_times(
    series: Series, names: Sequence[str], times: np.ndarray, grid: Grid, workers: Workers
) -> np.ndarray:
    """The times at which no changing channel has a missing value."""
    changing, _ = series.by_kind(names)
    workers.require_shared(series.opened_paths)
    lazy_blocks = _lazy_blocks(series, changing, times, block_length(len(changing), grid), workers)
    return np.concatenate([times[:0], *workers.map(partial(_complete_times_of_block, grid), lazy_blocks)])


def _complete_times_of_block(grid: Grid, lazy_block: LazyFields) -> np.ndarray:
    values = lazy_block.read(grid, allow_nan=True)
    return lazy_block.dates[~np.isnan(values).any(axis=(1, 2, 3))]


@contextmanager
def _advising_on_missing_values() -> Iterator[None]:
    try:
        yield
    except MissingValuesError as error:
        raise MissingValuesError(
            f"{error} Leave such channels out with --inputs and --targets, or such times with --drop-nan."
        ) from None
