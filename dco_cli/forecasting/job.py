"""Making a forecast, a block of initial times at once, so that a long series fits in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import xarray as xr

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.series import Series
from dco_cli.errors import DcoError, listing
from dco_cli.forecasting.destination import Destination
from dco_cli.forecasting.detail import Detail
from dco_cli.forecasting.output import forecast_dataset, write_forecast
from dco_cli.geometry.blocks import BLOCK_BYTES, block_length, blocks
from dco_cli.models.query_points import QueryPoints
from dco_cli.plausibility import require_like_training, season_caveat
from dco_cli.progress import log, track
from dco_cli.runs import Run
from dco_cli.sizes import MAX_TIME_BYTES
from dco_cli.storage.disk import format_bytes, require_room
from dco_cli.times import format_duration, format_span, format_time


def require_memory(run: Run, leads: list[timedelta], destination: Destination) -> None:
    """Refuse more leads than can be in memory together, as those from one initial time must."""
    needed_bytes = _bytes_per_time(run, leads, destination)
    if len(leads) > 1 and needed_bytes > MAX_TIME_BYTES:
        raise DcoError(
            f"The {len(leads)} leads from one time would take {format_bytes(needed_bytes)} of memory, past the limit "
            f"of {format_bytes(MAX_TIME_BYTES)}. Ask for fewer at once, or for a coarser grid."
        )


def _bytes_per_time(run: Run, leads: list[timedelta], destination: Destination) -> int:
    values = len(leads) * len(run.manifest.data.targets) * len(destination.lat_deg)
    return values * np.dtype(np.float32).itemsize


@dataclass(frozen=True)
class ForecastJob:
    """A forecast that is yet to be made, from a series that is open and has the states that it needs."""

    run: Run
    series: Series
    initial_times: np.ndarray
    leads: list[timedelta]
    destination: Destination
    query_points: QueryPoints  # the destination's
    keep_detail: bool

    def to_dataset(self) -> xr.Dataset:
        """Make the whole forecast in memory."""
        first, *others = self._blocks()
        return xr.concat([first, *others], "time") if others else first

    def to_file(self, path: Path) -> Path:
        """Write each block as it is made, and return `path`."""
        needed_bytes = len(self.initial_times) * _bytes_per_time(self.run, self.leads, self.destination)
        require_room(path.parent, needed_bytes, "This forecast")
        return write_forecast(self._blocks(), path)

    def _blocks(self) -> Iterator[xr.Dataset]:
        run, leads = self.run, self.leads
        self._announce()
        detail = Detail(run.manifest, self.series, self.destination) if self.keep_detail else None
        if detail and detail.grids:
            log.info(f"Keeping the input's finer detail in {listing(detail.grids)}.")
        if caveat := season_caveat(run.manifest, self.initial_times):
            log.warning(caveat)

        with track("Forecasting", len(self.initial_times)) as advance:
            for block in blocks(len(self.initial_times), self._block_length()):
                times = self.initial_times[block]
                values = run.predict(self._read_inputs(times), times, self.query_points, leads)
                if detail:
                    detail.add_to(values, times, leads)
                yield forecast_dataset(values, times, leads, self.destination, run, self.series.origin, caveat)
                advance(len(times))

    def _announce(self) -> None:
        data, times = self.run.manifest.data, self.initial_times
        coarser = [name for name in data.changing_inputs if any(map(data.grid.is_finer_than, self.series.grids(name)))]
        if coarser:
            log.warning(
                f"The input's {listing(coarser, 6)} is coarser than the run's grid ({data.grid}). Expect less skill."
            )
        leads = listing(map(format_duration, self.leads), 6)
        span = format_span(times) if len(times) > 1 else format_time(times[0])
        log.info(f"Forecasting {leads} ahead from {span}. Trained on: {data.origin}.")

    def _block_length(self) -> int:
        """As many initial times as keep both the input and the output within a block's memory."""
        data = self.run.manifest.data
        by_input = block_length(len(data.changing_inputs), data.grid)
        by_output = int(BLOCK_BYTES // _bytes_per_time(self.run, self.leads, self.destination))
        return max(1, min(by_input, by_output))

    def _read_inputs(self, initial_times: np.ndarray) -> np.ndarray:
        """The states that these forecasts start from, checked: (time, channel, row, column) on the run's grid."""
        data, times = self.run.manifest.data, self.run.input_times(initial_times)
        try:
            fields = self.series.read(data.channels(data.changing_inputs), times, data.grid)
        except MissingValuesError as error:
            raise DcoError(f"{error} Fill them in, or choose another --time.") from None
        require_like_training(self.run.manifest, times, fields)
        return fields
