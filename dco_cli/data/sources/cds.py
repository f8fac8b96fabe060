"""The Copernicus Climate Data Store: ERA5 from its makers, by the month, for users with an account."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dco_cli.data.sources.cds_orders import Order, Retrieval, TooLargeError, WaitingList
from dco_cli.data.sources.source import ERA5_NAMES, Download, Request, ServerQueue, Source
from dco_cli.errors import DcoError
from dco_cli.extras import has_extra, install_command, require_extra
from dco_cli.geometry.grid import Grid
from dco_cli.progress import Advance
from dco_cli.storage.disk import writing

if TYPE_CHECKING:
    from dco_cli.data.sources.cds_api import Api

_SINGLE_LEVELS, _PRESSURE_LEVELS = "reanalysis-era5-single-levels", "reanalysis-era5-pressure-levels"
_STATIC_NAMES = {"lsm": "land_sea_mask", "orography": "geopotential", "slt": "soil_type"}
_DATE_FORMATS = {"year": "%Y", "month": "%m", "day": "%d", "time": "%H:%M"}
_BYTES_PER_VALUE = 2  # a guess, for the estimate alone
# The CDS rejects what one user queues for one data set beyond a limit, which is reported to be 2 or 3.
_MOST_QUEUED = 2


class ClimateDataStore(Source):
    """ERA5 from the CDS, which regrids it on the server."""

    title = "Copernicus CDS"
    default_url = None  # cdsapi takes it from ~/.cdsapirc, with the key
    years = range(1940, (pd.Timestamp.now() - pd.Timedelta(days=7)).year)
    levels_hpa = (50, 70, *range(100, 250, 25), *range(250, 750, 50), *range(750, 1001, 25))

    # From `connect` on.
    _api: "Api"
    _waiting: WaitingList

    @classmethod
    def can_serve(cls, request: Request) -> bool:
        """Whether it has the request's channels and years, and the step divides a day."""
        return super().can_serve(request) and _divides_a_day(request.step)

    @classmethod
    def caveats(cls, request: Request) -> list[str]:
        """Point out the need for an account, and for the client if that is not installed."""
        account = "That needs a CDS account, with its key in ~/.cdsapirc."
        return [account] if has_extra("cds") else [account, f"Install its client first: {install_command('cds')}"]

    def downloads(self, request: Request) -> list[Download]:
        """One download for each month and group of variables, and one for the static fields."""
        require_extra("cds", "The CDS")
        if not _divides_a_day(request.step):
            raise DcoError("For the CDS, --step must divide a day: 1h, 3h, 6h, 12h or 24h, for example.")
        if not self.can_serve(request):
            raise DcoError(f"ERA5's whole years are {self.years[0]} to {self.years[-1]}. Change --years.")
        times = pd.DatetimeIndex(request.times)
        downloads = []
        if static := request.fetched_static:
            variables = {"variable": [_STATIC_NAMES[name] for name in static]}
            downloads.append(self._download(request.spacing_deg, static, times[:1], variables))
        groups = list(_groups(request))
        for month in times.groupby(times.to_period("M")).values():
            downloads += [self._download(request.spacing_deg, channels, month, fields) for channels, fields in groups]
        return downloads

    def connect(self) -> None:
        """Read the user's account, and start ECMWF's client with it."""
        from dco_cli.data.sources.cds_api import Api  # it needs the extra

        self._api, self._waiting = Api(self.url or None), WaitingList()

    def _download(
        self, spacing_deg: float, channels: list[str], times: pd.DatetimeIndex, fields: dict[str, list[str]]
    ) -> Download:
        """The download of one query. `times` lie in one month, and `fields` choose its variables and levels."""
        grid = Grid.regular(spacing_deg)
        query: dict[str, Any] = {
            "product_type": ["reanalysis"],
            "data_format": "netcdf",
            "download_format": "unarchived",
            "grid": f"{spacing_deg:g}/{spacing_deg:g}",
            "area": [grid.lat_deg[-1], grid.lon_deg[0], grid.lat_deg[0], grid.lon_deg[-1]],
            **fields,
            **{key: list(times.strftime(form).unique()) for key, form in _DATE_FORMATS.items()},
        }
        data_set = _PRESSURE_LEVELS if "pressure_level" in fields else _SINGLE_LEVELS
        label = f"{', '.join(fields['variable'])} for {times[0]:%Y-%m} in {data_set}"
        size = _BYTES_PER_VALUE * grid.size * len(channels) * len(times)
        fetch = partial(self._fetch, Order(data_set, query, label), size)
        return Download(label, tuple(channels), size, 2 * size, fetch, ServerQueue(data_set, _MOST_QUEUED))

    def _fetch(self, order: Order, size: int, folder: Path, advance: Advance) -> list[Path]:
        paths = list(self._replies(order, folder, advance))
        advance(size, self._waiting.status())
        return paths

    def _replies(self, order: Order, folder: Path, advance: Advance) -> Iterator[Path]:
        """The files that answer an order. One that is refused as too large is asked for in halves, one at a time."""
        days = order.query["day"]
        path = folder / f"{days[0]}-{days[-1]}.nc"
        refused = path.with_suffix(".refused")
        if not path.exists() and not refused.exists():
            try:
                Retrieval(self._api, self._waiting, order, path, advance).run()
            except TooLargeError:
                if len(days) == 1:
                    raise
                with writing(refused):
                    refused.touch()
        if path.exists():
            yield path
        else:
            for half in (days[: len(days) // 2], days[len(days) // 2 :]):
                yield from self._replies(replace(order, query=order.query | {"day": half}), folder, advance)


def _divides_a_day(step: timedelta) -> bool:
    """A query names the same hours for each of its days."""
    return not timedelta(days=1) % step


def _groups(request: Request) -> Iterator[tuple[list[str], dict[str, list[str]]]]:
    """The channels of each query, with its keys that choose variables and levels.

    A query is for every variable at every level, so only variables with equal levels share one.
    """
    by_levels: dict[tuple[int | None, ...], dict[str, list[str]]] = {}
    for quantity, levels in request.by_quantity().items():
        levels_hpa = tuple(sorted(levels.values(), key=str))
        by_levels.setdefault(levels_hpa, {})[ERA5_NAMES[quantity]] = list(levels)
    for levels_hpa, variables in by_levels.items():
        fields = {"variable": list(variables)}
        if levels_hpa != (None,):
            fields["pressure_level"] = [str(level) for level in levels_hpa]
        yield [channel for channels in variables.values() for channel in channels], fields
