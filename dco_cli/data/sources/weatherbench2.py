"""WeatherBench 2: ERA5 as Zarr stores, conservatively regridded, read chunk by chunk."""

import json
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from dco_cli.data.humidity import relative_humidity
from dco_cli.data.sources.remote import BadReplyError, file_system, retrying, storage_options
from dco_cli.data.sources.source import ERA5_NAMES, Job, Request, Source
from dco_cli.data.zarr_stores import open_zarr
from dco_cli.errors import DcoError, listing
from dco_cli.progress import Advance, log
from dco_cli.times import commonest_gap, format_duration, format_span

# Cheapest first: the spacing in degrees that each can serve, its step in hours, and its name.
STORES = [
    (5.625, 6, "1959-2023_01_10-6h-64x32_equiangular_conservative.zarr"),
    (2.8125, 6, "1959-2022-6h-128x64_equiangular_conservative.zarr"),
    (1.40625, 6, "1959-2023_01_10-6h-240x121_equiangular_with_poles_conservative.zarr"),
    (1.40625, 1, "1959-2023_01_10-1h-240x121_equiangular_with_poles_conservative.zarr"),
]
_STATIC_NAMES = {"lsm": "land_sea_mask", "orography": "geopotential_at_surface", "slt": "soil_type"}
_JOB_BYTES = 64e6
_COMPRESSION = 0.8  # Blosc on float32 weather: a guess, for the estimate alone


class WeatherBench2(Source):
    title = "WeatherBench 2"
    default_url = "https://storage.googleapis.com/weatherbench2/datasets/era5"
    years = range(1959, 2023)

    def jobs(self, request: Request) -> list[Job]:
        cheapest = next(
            name
            for spacing_deg, hours, name in STORES
            if spacing_deg <= request.spacing_deg and not request.step % timedelta(hours=hours)
        )
        url = self.url if self.url.endswith(".zarr") else f"{self.url}/{cheapest}"
        if "-1h-" in url and request.step % timedelta(hours=6):
            log.warning("This step needs WeatherBench 2's hourly store. With --step 6h the transfer is far smaller.")
        store = retrying(url, partial(_open, url))
        if (held_deg := 360 / store.sizes["longitude"]) > request.spacing_deg:
            log.warning(f"The grid is finer than its source ({held_deg:g} degrees). Interpolation adds no detail.")
        times = store["time"].values.astype("datetime64[s]")
        if request.step % (held_step := commonest_gap(times)):
            raise DcoError(f"{url} has a step of {format_duration(held_step)}. Give a multiple of that as --step.")
        wanted = np.flatnonzero(np.isin(times, request.times))
        held = set(store["time"].dt.year.values[wanted].tolist())
        if absent := [year for year in request.years if year not in held]:
            raise DcoError(f"{url} lacks the year(s) {listing(absent)}: it runs {format_span(times)}. Change --years.")

        def fields(names: list[str]) -> xr.Dataset:
            if lacking := [name for name in names if name not in store]:
                raise DcoError(f"{url} lacks {listing(lacking)}. Leave them out with --inputs.")
            return store[names]

        jobs = []
        if static := request.fetched_static:
            part = fields([_STATIC_NAMES[name] for name in static])
            size = int(_COMPRESSION * part.nbytes)
            label = f"{listing(part.data_vars)} in {url}"
            jobs.append(Job(label, tuple(static), size, 0, partial(_fetch, part, label, size, False)))

        groups = request.by_quantity()
        derived = "r" in groups and ERA5_NAMES["r"] not in store
        bundles = [[quantity] for quantity in groups if not (derived and quantity in ("r", "q", "t"))]
        for bundle in bundles + [["q", "t", "r"]] * derived:
            levels = {name: level for quantity in bundle for name, level in groups.get(quantity, {}).items()}
            whole = fields([ERA5_NAMES[quantity] for quantity in bundle[:2]])
            chunk = next(iter(whole.data_vars.values())).encoding["preferred_chunks"]["time"]
            chunk_bytes = chunk * sum(array.nbytes for array in whole.data_vars.values()) // len(times)
            if "level" in whole.dims:
                whole = whole.isel(level=np.flatnonzero(np.isin(whole["level"], np.array([*levels.values()]))))
            # Jobs end where chunks do, so that none is transferred twice.
            spans = wanted // (chunk * max(1, int(_JOB_BYTES // chunk_bytes)))
            for positions in np.split(wanted, np.flatnonzero(np.diff(spans)) + 1):
                size = int(_COMPRESSION * chunk_bytes * len(np.unique(positions // chunk)))
                label = f"{listing(whole.data_vars)} for {format_span(times[positions])} in {url}"
                fetch = partial(_fetch, whole.isel(time=positions), label, size, len(bundle) > 1)
                jobs.append(Job(label, tuple(levels), size, 0, fetch))
        return jobs


def _open(url: str) -> xr.Dataset:
    fs, path = file_system(url)
    try:
        # Zarr takes a failed request for a missing key, and would not say which failure it was.
        json.loads(fs.cat_file(f"{path}/.zmetadata"))
        return open_zarr(url, {"consolidated": True, "zarr_format": 2, "storage_options": storage_options(url) or None})
    except (ValueError, RuntimeError) as error:
        raise BadReplyError(f"its metadata is corrupt ({error})") from None


def _fetch(part: xr.Dataset, label: str, size: int, derive: bool, folder: Path, advance: Advance) -> xr.Dataset:
    def attempt() -> xr.Dataset:
        try:
            return part.compute()
        except (ValueError, RuntimeError) as error:
            raise BadReplyError(f"a chunk is corrupt ({error})") from None

    fields = retrying(label, attempt)
    if derive:
        humidity = relative_humidity(fields["specific_humidity"], fields["temperature"], 100 * fields["level"])
        fields["relative_humidity"] = humidity.drop_attrs().assign_attrs(units="%")
    advance(size)
    return fields
