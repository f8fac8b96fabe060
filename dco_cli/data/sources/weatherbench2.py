"""WeatherBench 2: ERA5 as Zarr stores, conservatively regridded, read chunk by chunk."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from dco_cli.data.sources.humidity import relative_humidity
from dco_cli.data.sources.remote import file_system, storage_options
from dco_cli.data.sources.retries import CorruptError, retrying
from dco_cli.data.sources.source import ERA5_NAMES, Download, Request, Source, SourceError
from dco_cli.data.zarr_stores import open_zarr
from dco_cli.errors import DcoError, listing
from dco_cli.progress import Advance, log
from dco_cli.times import commonest_gap, format_duration, format_span
from dco_cli.variables import QUANTITIES, conversion


class Store(NamedTuple):
    """One of the archive's Zarr stores."""

    spacing_deg: float  # of the finest scale that it serves
    step: timedelta
    name: str
    last_year: int  # the last whole one

    def has_scale_and_step(self, request: Request) -> bool:
        """Whether its grid is fine enough, and its step divides the request's."""
        return self.spacing_deg <= request.spacing_deg and not request.step % self.step


_HOURLY, _SIX_HOURLY = timedelta(hours=1), timedelta(hours=6)
# Cheapest first.
STORES = [
    Store(5.625, _SIX_HOURLY, "1959-2023_01_10-6h-64x32_equiangular_conservative.zarr", 2022),
    Store(2.8125, _SIX_HOURLY, "1959-2022-6h-128x64_equiangular_conservative.zarr", 2021),
    Store(1.40625, _SIX_HOURLY, "1959-2023_01_10-6h-240x121_equiangular_with_poles_conservative.zarr", 2022),
    Store(1.40625, _HOURLY, "1959-2023_01_10-1h-240x121_equiangular_with_poles_conservative.zarr", 2022),
]
_STATIC_NAMES = {"lsm": "land_sea_mask", "orography": "geopotential_at_surface", "slt": "soil_type"}
# The stores' own relative humidity is never read. Unlike ERA5's it is a fraction with no units, it is over water
# even in freezing air, and it is NaN in some years.
_HUMIDITY_INGREDIENTS = ("q", "t")
_DOWNLOAD_BYTES = 64e6  # each is in memory until it is cut down
_COMPRESSION = 0.8  # Blosc on float32 weather: a guess, for the estimate alone
_PA_PER_HPA = 100


@dataclass(frozen=True)
class _Group:
    """Channels that are fetched together, so that no chunk is transferred twice."""

    quantities: tuple[str, ...]  # those that are read from the store
    levels_hpa: dict[str, int | None]  # of each channel
    derives_humidity: bool = False


class WeatherBench2(Source):
    """The archive in Google's public bucket, a mirror of it, or one store in its layout."""

    title = "WeatherBench 2"
    default_url = "https://storage.googleapis.com/weatherbench2/datasets/era5"
    years = range(1959, max(store.last_year for store in STORES) + 1)

    def downloads(self, request: Request) -> list[Download]:
        """One download for each group of channels and run of chunks, and one for the static fields."""
        url = self._store_url(request)
        log.info(f"Reading the metadata of {url}")
        store = retrying(url, partial(_open, url))
        _require_axes(store, url)
        if (store_deg := 360 / store.sizes["longitude"]) > request.spacing_deg:
            log.warning(f"The grid is finer than its source ({store_deg:g} degrees). Interpolation adds no detail.")
        positions = _time_positions(store, url, request)
        downloads = [_static_download(store, url, request.fetched_static)] if request.fetched_static else []
        for group in _groups(request):
            downloads += _changing_downloads(store, url, group, positions)
        return downloads

    @classmethod
    def caveats(cls, request: Request) -> list[str]:
        """Point out that a step of six hours is a far smaller transfer."""
        if request.step % _SIX_HOURLY:
            return ["With --step 6h that is far smaller, but allows no lead of 3 or 9 hours."]
        return []

    def _store_url(self, request: Request) -> str:
        """The store that the address names or, under that address, the cheapest that can serve."""
        if self.url.endswith(".zarr"):
            return self.url
        fitting = [store for store in STORES if store.has_scale_and_step(request)]
        cheapest = next((store for store in fitting if request.years[-1] <= store.last_year), fitting[0])
        if cheapest.step == _HOURLY:
            log.warning("This step needs WeatherBench 2's hourly store. With --step 6h the transfer is far smaller.")
        return f"{self.url}/{cheapest.name}"


def _open(url: str) -> xr.Dataset:
    fs, path = file_system(url)
    try:
        # Zarr takes a failed request for a missing key, and would not say which failure it was.
        json.loads(fs.cat_file(f"{path}/.zmetadata"))
        return open_zarr(url, {"consolidated": True, "zarr_format": 2, "storage_options": storage_options(url) or None})
    except FileNotFoundError:
        raise SourceError(
            f"There is no Zarr store with consolidated metadata (.zmetadata) at {url}. Check the address. "
            "A mirror needs the store for this --scale and --step, or --url may name one store."
        ) from None
    except (ValueError, RuntimeError) as error:
        raise CorruptError(f"its metadata is corrupt ({error})") from None


def _require_axes(store: xr.Dataset, url: str) -> None:
    short = [axis for axis in ("time", "latitude", "longitude") if store.sizes.get(axis, 0) < 2]
    if short or store["time"].dtype.kind != "M":
        raise DcoError(
            f"{url} is not laid out as WeatherBench 2's ERA5, with axes time (of dates), latitude and longitude. "
            "To read another kind of store, give its folder as a file, with no --source or --url."
        )


def _time_positions(store: xr.Dataset, url: str, request: Request) -> np.ndarray:
    """Where on the store's time axis the times asked for lie."""
    times = store["time"].values.astype("datetime64[s]")
    if request.step % (store_step := commonest_gap(times)):
        raise DcoError(f"{url} has a step of {format_duration(store_step)}. Give a multiple of that as --step.")
    positions = np.flatnonzero(np.isin(times, request.times))
    store_years = set(store["time"].dt.year.values[positions].tolist())
    if absent := [year for year in request.years if year not in store_years]:
        raise DcoError(f"{url} lacks the year(s) {listing(absent)}: it runs {format_span(times)}. Change --years.")
    return positions


def _groups(request: Request) -> list[_Group]:
    """A group for each quantity, except that relative humidity shares one with what it is derived from."""
    by_quantity = request.by_quantity()
    shared = []
    if "r" in by_quantity:
        levels_hpa: dict[str, int | None] = {}
        for quantity in (*_HUMIDITY_INGREDIENTS, "r"):
            levels_hpa |= by_quantity.pop(quantity, {})
        shared.append(_Group(_HUMIDITY_INGREDIENTS, levels_hpa, derives_humidity=True))
    return [_Group((quantity,), levels_hpa) for quantity, levels_hpa in by_quantity.items()] + shared


def _lacking(url: str, what: str, channels: list[str]) -> DcoError:
    return DcoError(
        f"{url} lacks {what}, needed for {listing(channels, len(channels))}. "
        "Give --inputs, and any --targets, without those channels."
    )


def _static_download(store: xr.Dataset, url: str, channels: list[str]) -> Download:
    if unserved := [name for name in channels if _STATIC_NAMES[name] not in store]:
        raise _lacking(url, listing(_STATIC_NAMES[name] for name in unserved), unserved)
    part = store[[_STATIC_NAMES[name] for name in channels]]
    size = int(_COMPRESSION * part.nbytes)
    label = f"{listing(part.data_vars)} in {url}"
    return Download(label, tuple(channels), size, 0, partial(_fetch, part, label, size, False))


def _require_group(store: xr.Dataset, url: str, group: _Group) -> None:
    """Refuse, before any transfer, a group whose variables or levels the store lacks."""
    for quantity in group.quantities:
        if ERA5_NAMES[quantity] not in store:
            dependants = (quantity, "r") if group.derives_humidity else (quantity,)
            unserved = [name for name in group.levels_hpa if name.startswith(dependants)]
            raise _lacking(url, ERA5_NAMES[quantity], unserved)
    store_hpa = store["level"].values.tolist() if "level" in store.coords else []
    absent = {name: level for name, level in group.levels_hpa.items() if level not in (None, *store_hpa)}
    if absent:
        raise _lacking(url, f"the level(s) {listing(dict.fromkeys(absent.values()))} hPa", list(absent))


def _changing_downloads(store: xr.Dataset, url: str, group: _Group, positions: np.ndarray) -> Iterator[Download]:
    """Downloads of about `_DOWNLOAD_BYTES`. They end where chunks do, so that none is transferred twice."""
    _require_group(store, url, group)
    fields = store[[ERA5_NAMES[quantity] for quantity in group.quantities]]
    arrays = list(fields.data_vars.values())
    times_per_chunk = arrays[0].encoding["preferred_chunks"]["time"]
    # A chunk holds every level, so all are transferred whichever are kept.
    chunk_bytes = times_per_chunk * sum(array.nbytes for array in arrays) // store.sizes["time"]
    if "level" in fields.dims:
        is_wanted = np.isin(fields["level"], np.array(list(group.levels_hpa.values())))
        fields = fields.isel(level=np.flatnonzero(is_wanted))
    chunks_per_download = max(1, int(_DOWNLOAD_BYTES // chunk_bytes))
    download_numbers = positions // (times_per_chunk * chunks_per_download)
    for span in np.split(positions, np.flatnonzero(np.diff(download_numbers)) + 1):
        part = fields.isel(time=span)
        size = int(_COMPRESSION * chunk_bytes * len(np.unique(span // times_per_chunk)))
        label = f"{listing(part.data_vars)} for {format_span(part['time'].values)} in {url}"
        yield Download(
            label, tuple(group.levels_hpa), size, 0, partial(_fetch, part, label, size, group.derives_humidity)
        )


def _fetch(
    part: xr.Dataset, label: str, size: int, derives_humidity: bool, folder: Path, advance: Advance
) -> xr.Dataset:
    def attempt() -> xr.Dataset:
        try:
            return part.compute()
        except (ValueError, RuntimeError) as error:
            raise CorruptError(f"a chunk is corrupt ({error})") from None

    fields = retrying(label, attempt)
    if derives_humidity:
        specific, temperature_k = (_in_si_units(fields, quantity, label) for quantity in _HUMIDITY_INGREDIENTS)
        humidity = relative_humidity(specific, temperature_k, _PA_PER_HPA * fields["level"])
        fields[ERA5_NAMES["r"]] = humidity.drop_attrs().assign_attrs(units="%")
    advance(size)
    return fields


def _in_si_units(fields: xr.Dataset, quantity: str, label: str) -> xr.DataArray:
    """The real stores are in them already. A mirror may not be."""
    array, wanted = fields[ERA5_NAMES[quantity]], QUANTITIES[quantity].units
    units = str(array.attrs.get("units") or wanted)
    if (found := conversion(units, wanted)) is None:
        raise DcoError(f"{array.name} has units '{units}', which do not convert to '{wanted}': {label}.")
    factor, offset = found
    return array if found == (1, 0) else factor * array + offset
