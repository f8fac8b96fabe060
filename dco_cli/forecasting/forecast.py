"""From the user's files to a forecast."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack, overload

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.files import Files
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap, Series, open_series
from dco_cli.errors import DcoError, listing
from dco_cli.forecasting.destination import Destination, destination
from dco_cli.forecasting.detail import Detail
from dco_cli.forecasting.initial_times import initial_times
from dco_cli.forecasting.output import check_output, forecast_dataset, write_forecast
from dco_cli.geometry.blocks import BLOCK_BYTES, block_length, blocks
from dco_cli.plausibility import require_like_training, season_caveat
from dco_cli.progress import log, track
from dco_cli.runs import Run
from dco_cli.sizes import MAX_TIME_BYTES
from dco_cli.storage.disk import format_bytes, require_room
from dco_cli.storage.manifests import DataManifest
from dco_cli.storage.workspace import Location, as_path
from dco_cli.times import Leads, format_duration, format_span, format_time, parse_leads


class ForecastOptions(TypedDict, total=False):
    """The options of `dco forecast`."""

    run: Location | None
    time: str | datetime
    lead: Leads | None
    grid: str | float | None
    like: Files | None
    points: Location | pd.DataFrame | None
    detail: bool
    member: str | int | None
    overlap: Overlap | None
    rename: Renames | None
    device: str
    workdir: Location | None


@overload
def forecast(files: Files, *, output: None = None, **options: Unpack[ForecastOptions]) -> xr.Dataset: ...
@overload
def forecast(files: Files, *, output: Location, **options: Unpack[ForecastOptions]) -> Path: ...
def forecast(files: Files, *, output: Location | None = None, **options: Unpack[ForecastOptions]) -> xr.Dataset | Path:
    """The forecast in physical units. With `output` it is streamed to that file, whose path is returned."""
    if unknown := options.keys() - ForecastOptions.__optional_keys__:
        raise TypeError(f"forecast() got unexpected arguments: {', '.join(unknown)}")
    run = Run.find(options.get("run"), options.get("workdir"), options.get("device", "auto"))
    data = run.manifest.data
    leads = run.manifest.leads if (lead := options.get("lead")) is None else parse_leads(lead)
    run.plan(leads)
    where = destination(run.manifest, options.get("grid"), options.get("like"), options.get("points"))
    time_bytes = 4 * len(leads) * len(data.targets) * len(where.lat_deg)
    if len(leads) > 1 and time_bytes > MAX_TIME_BYTES:
        raise DcoError(
            f"The {len(leads)} leads from one time would take {format_bytes(time_bytes)} of memory, past the limit of "
            f"{format_bytes(MAX_TIME_BYTES)}. Ask for fewer at once, or for a coarser grid."
        )
    member, overlap, rename = options.get("member"), options.get("overlap"), options.get("rename")
    with open_series(files, member, overlap, rename=rename, wanted=data.changing_inputs) as series:
        series.require_readable(data.changing_inputs)
        times = initial_times(series, data, options.get("time", "latest"))
        series.require_cover(data.changing_inputs, data.grid, "the model's grid", run.input_times(times))
        path = None if output is None else as_path(output)
        if path:
            others = (held for key in ("like", "points") if isinstance(held := options.get(key), str | PathLike))
            check_output(path, "point" in where.sizes, [*series.paths, *map(as_path, others)])
            require_room(path.parent, len(times) * time_bytes, "This forecast")
        _warn_of_coarse_input(series, data)
        span = format_span(times) if len(times) > 1 else format_time(times[0])
        log.info(f"Forecasting {listing(map(format_duration, leads), 6)} ahead from {span}. Trained on: {data.origin}.")
        detail = Detail(run.manifest, series, where) if options.get("detail", True) else None
        if detail and detail.grids:
            log.info(f"Keeping the input's finer detail in {listing(detail.grids)}.")
        parts = _parts(run, series, times, leads, where, detail, max(1, int(BLOCK_BYTES // time_bytes)))
        return write_forecast(parts, path) if path else xr.concat(list(parts), "time")


def _warn_of_coarse_input(series: Series, data: DataManifest) -> None:
    if coarse := [name for name in data.changing_inputs if any(map(data.grid.is_finer_than, series.grids(name)))]:
        log.warning(
            f"The input's {listing(coarse, 6)} is coarser than the run's grid ({data.grid}). Expect less skill."
        )


def _parts(
    run: Run,
    series: Series,
    times: np.ndarray,
    leads: list[timedelta],
    where: Destination,
    detail: Detail | None,
    most_times: int,
) -> Iterator[xr.Dataset]:
    data = run.manifest.data
    channels = data.channels(data.changing_inputs)
    points = run.model.points(where.lat_deg, where.lon_deg, where.elevation_m)
    if caveat := season_caveat(run.manifest, times):
        log.warning(caveat)
    with track("Forecasting", len(times)) as advance:
        for block in blocks(len(times), min(block_length(len(channels), data.grid), most_times)):
            dates = run.input_times(times[block])
            try:
                fields = series.read(channels, dates, data.grid)
            except MissingValuesError as error:
                raise DcoError(f"{error} Fill them in, or choose another --time.") from None
            require_like_training(run.manifest, dates, fields)
            values = run.predict(fields, times[block], points, leads)
            if detail and detail.grids:
                detail.add_to(values, times[block], leads)
            yield forecast_dataset(values, times[block], leads, where, run, series.origin, caveat)
            advance(len(values))
