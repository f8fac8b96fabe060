"""Writing a series to Zarr in blocks of time, so that memory does not grow with the years."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr
import zarr
from numcodecs import Blosc

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.grid import Grid
from dco_cli.data.series import Series
from dco_cli.data.variables import Channel
from dco_cli.manifests import Moments
from dco_cli.progress import Advance, ignore

BLOCK_BYTES = 48e6
_DIMS = ["time", "latitude", "longitude"]


def block_length(channels: int, grid: Grid) -> int:
    """How many times to hold in memory at once."""
    return int(np.clip(BLOCK_BYTES // (4 * max(channels, 1) * grid.size), 1, 512))


def blocks(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def grid_coords(grid: Grid) -> dict[str, xr.Variable]:
    axes = (("latitude", grid.lat, "degrees_north", "Y"), ("longitude", grid.lon, "degrees_east", "X"))
    return {
        name: xr.Variable(
            name, values, {"standard_name": name, "long_name": name, "units": units, "axis": axis}, {"_FillValue": None}
        )
        for name, values, units, axis in axes
    }


class RunningMoments:
    """Chan's merge of means and squared deviations, which stays exact at geopotential's size."""

    def __init__(self) -> None:
        self.count, self.mean, self.squares = 0, 0.0, 0.0

    def add(self, values: np.ndarray) -> None:
        if not values.size:
            return
        mean = float(values.mean(dtype=np.float64))
        deviations = np.subtract(values, mean, dtype=np.float64).ravel()
        total, shift = self.count + values.size, mean - self.mean
        self.squares += float(np.einsum("i,i", deviations, deviations)) + shift**2 * self.count * values.size / total
        self.count, self.mean = total, self.mean + shift * values.size / total

    def result(self) -> Moments:
        return Moments(mean=self.mean, std=(self.squares / max(self.count, 1)) ** 0.5)


@dataclass(frozen=True)
class Written:
    times: np.ndarray
    moments: dict[str, Moments]
    digest: str  # of the times and the values


def write_store(
    path: Path,
    series: Series,
    names: Sequence[str],
    times: np.ndarray,
    grid: Grid,
    *,
    source: str,
    nan: Literal["refuse", "drop", "keep"],
    advance: Advance = ignore,
    moments_until: np.datetime64 | None = None,
) -> Written:
    """One array for each channel. Moments are taken over the times before `moments_until`."""
    changing = [series.channels[name] for name in names if not series.is_static(name)]
    static = [series.channels[name] for name in names if series.is_static(name)]
    length = block_length(len(changing), grid)
    group = zarr.open_group(path, mode="w", zarr_format=2)
    moments = {name: RunningMoments() for name in names}
    digest = hashlib.sha256()

    def create(channel: Channel, shape: tuple[int, ...], chunks: tuple[int, ...]) -> zarr.Array:
        return group.create_array(
            channel.name,
            shape=shape,
            chunks=chunks,
            dtype="f4",
            fill_value=np.nan,
            compressors=Blosc("lz4", 5, Blosc.SHUFFLE),
            attributes={**channel.attrs(), "_ARRAY_DIMENSIONS": _DIMS[-len(shape) :]},
            config={"write_empty_chunks": True},
        )

    try:
        for channel, field in zip(static, series.read(static, None, grid)[0], strict=True):
            create(channel, grid.shape, grid.shape)[:] = field
            moments[channel.name].add(field)
            digest.update(field.tobytes())
        arrays = [create(c, (len(times), *grid.shape), (min(length, len(times)), *grid.shape)) for c in changing]
        kept, count = [times[:0]], 0
        for block in blocks(len(times) if changing else 0, length):
            dates = times[block]
            values = series.read(changing, dates, grid, allow_nan=nan != "refuse")
            if nan == "drop":
                whole = ~np.isnan(values).any((1, 2, 3))
                dates, values = dates[whole], values[whole]
            training = 0 if moments_until is None else np.searchsorted(dates, moments_until)
            for index, array in enumerate(arrays):
                array[count : count + len(dates)] = values[:, index]
                moments[changing[index].name].add(values[:training, index])
            digest.update(values.data)
            kept.append(dates)
            count += len(dates)
            advance(block.stop - block.start)
    except MissingValuesError as error:
        raise MissingValuesError(
            f"{error} Leave such channels out with --inputs and --targets, or such times with --drop-nan."
        ) from None

    times = np.concatenate(kept)
    digest.update(times.astype(np.int64).data)
    for array in arrays:
        array.resize((count, *grid.shape))
    coords = grid_coords(grid) | ({"time": xr.Variable("time", times)} if changing else {})
    xr.Dataset(coords=coords, attrs={"source": source}).to_zarr(path, mode="a", zarr_format=2, consolidated=True)
    return Written(times, {name: running.result() for name, running in moments.items()}, digest.hexdigest())
