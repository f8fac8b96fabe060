"""From the user's files to a forecast."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import TypedDict, Unpack, overload

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.files import Files
from dco_cli.data.series import Overlap, Series, open_series
from dco_cli.data.store import BLOCK_BYTES, block_length, blocks
from dco_cli.disk import require_room
from dco_cli.errors import DcoError
from dco_cli.forecasting.destination import Destination, destination
from dco_cli.forecasting.initial_times import initial_times
from dco_cli.forecasting.output import check_output, forecast_dataset, write_forecast
from dco_cli.progress import log, track
from dco_cli.runs import Places, Run
from dco_cli.times import format_duration, format_span, format_time, parse_duration
from dco_cli.workspace import Location


class ForecastOptions(TypedDict, total=False):
    """The options of `dco forecast`."""

    run: Location | None
    time: str | datetime
    lead: str | timedelta | None
    grid: str | float | None
    like: Files | None
    points: Location | pd.DataFrame | None
    member: str | int | None
    overlap: Overlap | None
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
    if (lead := options.get("lead")) is not None and parse_duration(lead) != run.manifest.lead:
        raise DcoError(
            f"The run {run.name} forecasts {format_duration(run.manifest.lead)} ahead, not "
            f"{format_duration(parse_duration(lead))}. Train one for that lead, or choose another with --run."
        )
    where = destination(data.grid, options.get("grid"), options.get("like"), options.get("points"))
    with open_series(files, options.get("member"), options.get("overlap")) as series:
        series.require_readable(data.changing_inputs)
        times = initial_times(series, data, options.get("time", "latest"))
        states = np.union1d(times - np.timedelta64(data.step, "s"), times)
        series.require_cover(data.changing_inputs, data.grid, "the model's grid", states)
        path = None if output is None else Path(output).expanduser()
        if path:
            check_output(path, "point" in where.sizes, series.paths)
            require_room(path.parent, 4 * len(times) * len(data.targets) * len(where.lat_deg), "This forecast")
        span = format_span(times) if len(times) > 1 else format_time(times[0])
        log.info(f"Forecasting {format_duration(run.manifest.lead)} ahead from {span}. Trained on: {data.origin}.")
        parts = _parts(run, series, times, where)
        return write_forecast(parts, path) if path else xr.concat(list(parts), "time")


def _parts(run: Run, series: Series, times: np.ndarray, where: Destination) -> Iterator[xr.Dataset]:
    data = run.manifest.data
    channels, places = data.channels(data.changing_inputs), Places(run.model, where.lat_deg, where.lon_deg)
    fitting = max(1, int(BLOCK_BYTES // (4 * len(data.targets) * places.count)))
    with track("Forecasting", len(times)) as advance:
        for block in blocks(len(times), min(block_length(len(channels), data.grid), fitting)):
            dates, pairs = np.unique(times[block, None] - np.array([data.step, 0], "m8[s]"), return_inverse=True)
            try:
                fields = series.read(channels, dates, data.grid)
            except MissingValuesError as error:
                raise DcoError(f"{error} Fill them in, or choose another --time.") from None
            values = run.predict(dates, fields, pairs.reshape(-1, 2), places)
            yield forecast_dataset(values, times[block], where, run, series.origin)
            advance(len(values))
