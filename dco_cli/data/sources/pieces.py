"""A download, cut down to what the data set needs. It is read once and deleted, so it is not compressed."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from dco_cli.data.files import DECODER_LOCK
from dco_cli.data.lazy_fields import LazyFields
from dco_cli.data.series import Series
from dco_cli.data.store import DIMS, grid_coords
from dco_cli.data.writer import advising_on_missing_values
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.grid import Grid
from dco_cli.storage.disk import netcdf_writing
from dco_cli.variables import Channel
from dco_cli.workers import Workers


def write_piece(
    folder: Path,
    series: Series,
    names: Sequence[str],
    times: np.ndarray,
    grid: Grid,
    workers: Workers,
    *,
    source: str,
    allow_nan: bool,
) -> None:
    """One NetCDF file in `folder`, with a variable for each channel."""
    changing, static = series.by_kind(names)
    folder.mkdir()
    workers.require_shared(series.opened_paths)
    with advising_on_missing_values():
        fields = zip(static, series.read(static, None, grid)[0], strict=True)
        variables = {channel.name: (DIMS[1:], field, channel.attrs()) for channel, field in fields}
        spans = list(blocks(len(times) if changing else 0, block_length(len(changing), grid)))
        lazy_blocks = (series.lazy_fields(changing, times[span]) for span in spans)
        coords = grid_coords(grid) | ({"time": xr.Variable("time", times)} if changing else {})
        static_part = xr.Dataset(variables, coords, {"source": source})
        read_block = partial(LazyFields.read, grid=grid, allow_nan=allow_nan)
        with (
            netcdf_writing(),
            _created(folder / "fields.nc", static_part, changing) as file,
            closing(workers.map(read_block, lazy_blocks)) as read,
        ):
            for span, values in zip(spans, read, strict=True):
                with DECODER_LOCK:
                    for column, channel in enumerate(changing):
                        file[channel.name][span] = values[:, column]


@contextmanager
def _created(path: Path, static_part: xr.Dataset, changing: Sequence[Channel]) -> Iterator[netCDF4.Dataset]:
    """An open file that holds `static_part`, and an empty variable for each changing channel.

    The decoder lock is held to create and to close it. In between it is free, since the workers need it to read.
    """
    with DECODER_LOCK:
        static_part.to_netcdf(path, engine="netcdf4")
        file = netCDF4.Dataset(path, "a")
    try:
        with DECODER_LOCK:
            for channel in changing:
                file.createVariable(channel.name, "f4", DIMS, fill_value=False).setncatts(channel.attrs())
        yield file
    finally:
        with DECODER_LOCK:
            file.close()
