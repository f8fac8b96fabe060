"""The Copernicus Climate Data Store: ERA5 from its makers, by the month, for users with an account."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from dco_cli.data.sources import retries
from dco_cli.data.sources.source import ERA5_NAMES, Job, Request, Source, SourceError
from dco_cli.disk import WriteError
from dco_cli.errors import DcoError
from dco_cli.extras import require_extra
from dco_cli.geometry.grid import Grid
from dco_cli.progress import Advance

_SINGLE_LEVELS, _PRESSURE_LEVELS = "reanalysis-era5-single-levels", "reanalysis-era5-pressure-levels"
_STATIC_NAMES = {"lsm": "land_sea_mask", "orography": "geopotential", "slt": "soil_type"}
_BYTES_PER_VALUE = 2


class ClimateDataStore(Source):
    title = "Copernicus CDS"
    default_url = None  # cdsapi takes it from ~/.cdsapirc, with the key
    years = range(1940, (pd.Timestamp.now() - pd.Timedelta(days=7)).year)
    levels_hpa = (50, 70, *range(100, 250, 25), *range(250, 750, 50), *range(750, 1001, 25))

    def jobs(self, request: Request) -> list[Job]:
        require_extra("cds", "The CDS")
        if timedelta(days=1) % request.step:
            raise DcoError("For the CDS, --step must divide a day: 1h, 3h, 6h, 12h or 24h, for example.")
        if not self.can_serve(request):
            raise DcoError(f"ERA5's whole years are {self.years[0]} to {self.years[-1]}. Change --years.")
        grid = Grid.regular(request.spacing_deg)
        common = {
            "product_type": ["reanalysis"],
            "data_format": "netcdf",
            "download_format": "unarchived",
            "grid": f"{request.spacing_deg:g}/{request.spacing_deg:g}",
            "area": [grid.lat_deg[-1], grid.lon_deg[0], grid.lat_deg[0], grid.lon_deg[-1]],
        }

        def job(name: str, channels: list[str], times: pd.DatetimeIndex, keys: dict[str, list[str]]) -> Job:
            parts = {"year": "%Y", "month": "%m", "day": "%d", "time": "%H:%M"}
            dates = {key: list(times.strftime(form).unique()) for key, form in parts.items()}
            size = _BYTES_PER_VALUE * grid.size * len(channels) * len(times)
            label = f"{', '.join(keys['variable'])} for {times[0]:%Y-%m} in {name}"
            fetch = partial(self._fetch, name, common | keys | dates, label, size)
            return Job(label, tuple(channels), size, 2 * size, fetch)

        # A request is for every variable at every level, so only variables with equal levels share one.
        by_levels: dict[tuple[int | None, ...], dict[str, list[str]]] = {}
        for quantity, levels in request.by_quantity().items():
            by_levels.setdefault(tuple(sorted(levels.values(), key=str)), {})[ERA5_NAMES[quantity]] = list(levels)
        times = pd.DatetimeIndex(request.times)
        jobs = []
        if static := request.fetched_static:
            jobs.append(job(_SINGLE_LEVELS, static, times[:1], {"variable": [_STATIC_NAMES[n] for n in static]}))
        for month in times.groupby(times.to_period("M")).values():
            for levels_hpa, variables in by_levels.items():
                keys = {"variable": list(variables)}
                if levels_hpa != (None,):
                    keys["pressure_level"] = [str(level) for level in levels_hpa]
                name = _PRESSURE_LEVELS if "pressure_level" in keys else _SINGLE_LEVELS
                jobs.append(job(name, [channel for held in variables.values() for channel in held], month, keys))
        return jobs

    def _fetch(
        self, name: str, query: dict[str, Any], label: str, size: int, folder: Path, advance: Advance
    ) -> list[Path]:
        import cdsapi

        try:
            client = cdsapi.Client(
                url=self.url or None,
                quiet=True,
                progress=False,
                verify=True,
                debug_callback=lambda *_: None,  # it would log the key
                timeout=retries.STALL_S,
                retry_max=retries.ATTEMPTS,
                sleep_max=20 * retries.FIRST_WAIT_S,
            )
        except Exception:  # cdsapi raises nothing narrower
            raise DcoError(
                "The CDS needs an account's url and key, in ~/.cdsapirc or in CDSAPI_URL and CDSAPI_KEY. "
                "See https://cds.climate.copernicus.eu/how-to-api"
            ) from None
        paths = list(_retrieve(client, name, query, label, folder))
        advance(size)
        return paths


def _retrieve(client: Any, name: str, query: dict[str, Any], label: str, folder: Path) -> Iterator[Path]:
    """The reply's files. A request that is refused as too large is asked for in halves."""
    days = query["day"]
    path = folder / f"{days[0]}-{days[-1]}.nc"
    refused = path.with_suffix(".refused")
    if not path.exists() and not refused.exists():
        try:
            client.retrieve(name, query, str(path.with_suffix(".part")))
            path.with_suffix(".part").rename(path)
        except Exception as error:  # cdsapi's failures share no base class
            cause = " ".join(str(error).replace(client.key, "<key>").split()).rstrip(".")
            status = getattr(getattr(error, "response", None), "status_code", 500)
            if "cost limits exceeded" in cause.lower() and len(days) > 1:
                refused.touch()
            elif isinstance(error, OSError) and error.errno:
                raise WriteError(f"Cannot write {label} to {folder}: {error.strerror}.") from None
            elif status in (401, 403):
                raise DcoError(
                    f"The CDS refused {label}: {cause}. Check your key, and accept the terms on the data set's page."
                ) from None
            else:
                raise SourceError(f"Cannot fetch {label}: {cause}.") from None
    if path.exists():
        yield path
    else:
        for half in (days[: len(days) // 2], days[len(days) // 2 :]):
            yield from _retrieve(client, name, query | {"day": half}, label, folder)
