"""Writing a series to Zarr in blocks of time, several at once, so that memory does not grow with the years.

`write_fields` is the writer. `write_data_set` adds what a data set needs: masks, dropped times, moments and a hash.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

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
from dco_cli.geometry.masks import Mask, encoded
from dco_cli.precipitation import require_own_periods
from dco_cli.progress import Advance
from dco_cli.storage.manifests import Moments
from dco_cli.times import format_span
from dco_cli.variables import Channel
from dco_cli.workers import CORES, Workers

# Files are read, and values hashed, by one thread at a time. More than these would only take memory.
THREADS = min(CORES, 4)
_LEAST_VALID_WEIGHT = 0.499  # a regridded point is masked where its masked neighbours weigh more than the others

# What becomes of missing values that come and go: they are refused, their times are dropped, or they are kept.
Holes = Literal["refuse", "drop", "keep"]
Missing = Literal["none", "masks", "any"]


@dataclass(frozen=True)
class WrittenBlock:
    """Some channels, as they were just written."""

    values: np.ndarray  # (times, channels, rows, columns), or (rows, columns) of one static channel
    time_count: int  # 0 for a static channel
    sums: dict[str, Sums]  # by channel
    with_nan: list[str]


@dataclass(frozen=True)
class WrittenStore:
    """What a data set's manifest needs to know of its fields."""

    times: np.ndarray
    moments: dict[str, Moments]
    digest: str  # of the values and the times
    masks: dict[str, Mask]
    with_holes: list[str]  # the channels that lack more than their masks


def write_data_set(
    path: Path,
    series: Series,
    names: Sequence[str],
    times: np.ndarray,
    grid: Grid,
    workers: Workers,
    *,
    source: str,
    holes: Holes,
    advance: Advance,
    moments_until: np.datetime64,
) -> WrittenStore:
    """Write a data set's fields, as `write_fields` does, and take their moments and their hash.

    Points that a channel always lacks are its mask, and `holes` says what becomes of any others. The moments are of
    the times before `moments_until`. `advance` is told of the times as they are done.
    """
    series.find_masks(names, times, grid, _LEAST_VALID_WEIGHT)
    if holes == "drop":
        # A block can be written on its own only once it is known which times come before it.
        complete = _complete_times(series, names, times, grid, workers)
        advance(len(times) - len(complete))
        times = complete

    sums = dict.fromkeys(names, Sums())
    digest = hashlib.sha256()
    missing_counts: dict[str, np.ndarray] = {}  # for each channel that lacks any, the times that each point does

    def record(block: WrittenBlock) -> None:
        for name, added in block.sums.items():
            sums[name] += added
        values = block.values
        for column, name in enumerate(block.sums):
            if name in block.with_nan:
                is_nan = np.isnan(values[:, column] if block.time_count else values[None])
                missing_counts[name] = missing_counts.get(name, 0) + is_nan.sum(0)
        # A NaN has many bit patterns, and which one comes of arithmetic depends on the processor.
        digest.update(
            np.ascontiguousarray(np.where(np.isnan(values), np.nan, values) if block.with_nan else values).data
        )
        if block.time_count:
            advance(block.time_count)

    missing: Missing = "any" if holes == "keep" else "masks"
    write_fields(
        path,
        series,
        names,
        times,
        grid,
        workers,
        source=source,
        missing=missing,
        sums_until=moments_until,
        on_block=record,
    )
    digest.update(times.astype(np.int64).data)

    masks: dict[str, Mask] = {}
    with_holes = []
    for name, counts in missing_counts.items():
        is_masked = counts == (1 if series.is_static(name) else len(times))
        if is_masked.all():
            raise MissingValuesError(f"{name} has only missing values. Leave it out with --inputs and --targets.")
        masks |= {name: encoded(is_masked)} if is_masked.any() else {}
        with_holes += [name] if (counts[~is_masked] > 0).any() else []
    moments = {name: total.moments() for name, total in sums.items()}
    return WrittenStore(times, moments, digest.hexdigest(), masks, with_holes)


def write_fields(
    path: Path,
    series: Series,
    names: Sequence[str],
    times: np.ndarray,
    grid: Grid,
    workers: Workers,
    *,
    source: str,
    missing: Missing,
    sums_until: np.datetime64 | None = None,
    on_block: Callable[[WrittenBlock], None] = lambda block: None,
) -> None:
    """Write the channels `names`, at `times` and on `grid`, as a Zarr store with one array for each.

    `source` says where the weather comes from, and `missing` which missing values are allowed.
    `on_block` gets each static channel, and then the changing ones block by
    block in order of time, with their sums over the times before `sums_until`.
    """
    changing, static = series.by_kind(names)
    group = zarr.open_group(path, mode="w", zarr_format=2)
    workers.require_shared([path, *series.opened_paths])
    coords = grid_coords(grid)

    with _advising_on_missing_values():
        for channel, field in zip(static, series.read(static, None, grid, missing != "none")[0], strict=True):
            create_array(group, channel, grid.shape, grid.shape)[:] = field
            on_block(
                WrittenBlock(field, 0, {channel.name: Sums.of(field)}, [channel.name] * bool(np.isnan(field).any()))
            )

        if changing:
            coords["time"] = xr.Variable("time", times)
            length = min(block_length(len(changing), grid), max(len(times), 1))
            for channel in changing:
                create_array(group, channel, (len(times), *grid.shape), (length, *grid.shape))
            allow_nan = _masks(series, changing, times, grid) if missing == "masks" else missing == "any"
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
    allow_nan: bool | np.ndarray  # or the masks, (channel, row, column), which every time must have
    sums_until: np.datetime64 | None

    def write(self, numbered_block: tuple[int, LazyFields]) -> WrittenBlock:
        """Write one chunk of each channel."""
        index, lazy_block = numbered_block
        values = lazy_block.read(self.grid, self.allow_nan)
        summed_times = 0 if self.sums_until is None else np.searchsorted(lazy_block.dates, self.sums_until)
        sums, with_nan = {}, []
        for column, channel in enumerate(lazy_block.channels):
            fields = np.ascontiguousarray(values[:, column])
            if np.any(self.allow_nan) and np.isnan(fields.max()):
                with_nan.append(channel.name)
            if isinstance(self.allow_nan, np.ndarray) and not np.isnan(fields[:, self.allow_nan[column]]).all():
                raise MissingValuesError(
                    f"There are missing values in {channel.name} at the series' first time, at points that have values "
                    f"at some time from {format_span(lazy_block.dates)}."
                )
            require_own_periods(fields, channel)
            write_chunk(self.store / channel.name, index, self.chunk_length, fields)
            sums[channel.name] = Sums.of(fields[:summed_times])
        return WrittenBlock(values, len(values), sums, with_nan)


def _lazy_blocks(
    series: Series, channels: Sequence[Channel], times: np.ndarray, length: int, workers: Workers
) -> Iterator[LazyFields]:
    for block in blocks(len(times), length):
        yield series.lazy_fields(channels, times[block], keep_open=workers.are_local)


def _masks(series: Series, channels: Sequence[Channel], times: np.ndarray, grid: Grid) -> np.ndarray | bool:
    """(channel, row, column): what each lacks at both the first and the last time, unless that is all. Or False."""
    if not len(times):
        return False
    is_missing = np.isnan(series.read(channels, times[:1], grid, allow_nan=True)[0])
    if not is_missing.any():
        return False
    is_missing &= np.isnan(series.read(channels, times[-1:], grid, allow_nan=True)[0])
    return is_missing & ~is_missing.all((1, 2), keepdims=True)


def _complete_times(
    series: Series, names: Sequence[str], times: np.ndarray, grid: Grid, workers: Workers
) -> np.ndarray:
    """The times at which no changing channel lacks a point that it ever has."""
    changing, _ = series.by_kind(names)
    workers.require_shared(series.opened_paths)
    lazy_blocks = _lazy_blocks(series, changing, times, block_length(len(changing), grid), workers)
    always_missing, counts = np.ones((len(changing), *grid.shape), bool), []
    for missing_throughout, missing_counts in workers.map(partial(_missing_in_block, grid), lazy_blocks):
        always_missing &= missing_throughout
        counts.append(missing_counts)
    return times[np.concatenate(counts) == always_missing.sum()]


def _missing_in_block(grid: Grid, lazy_block: LazyFields) -> tuple[np.ndarray, np.ndarray]:
    """Which (channel, row, column) it lacks at all of its times, and how many at each."""
    is_missing = np.isnan(lazy_block.read(grid, allow_nan=True))
    return is_missing.all(0), is_missing.sum((1, 2, 3))


@contextmanager
def _advising_on_missing_values() -> Iterator[None]:
    try:
        yield
    except MissingValuesError as error:
        raise MissingValuesError(
            f"{error} Leave such channels out with --inputs and --targets, or such times with --drop-nan. "
            "For a data set that is only to be a --truth, --keep-nan keeps them."
        ) from None
