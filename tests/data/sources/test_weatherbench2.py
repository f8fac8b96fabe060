import json

import numpy as np
import pytest
import xarray as xr
import zarr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.data.humidity import relative_humidity
from dco_cli.data.sources.weatherbench2 import STORES
from dco_cli.geometry.grid import Grid
from tests.data.sources.archives import SMALL, constants, failing, field, serving, write_store


@pytest.fixture
def server(tmp_path):
    write_store(tmp_path / "archive" / STORES[0][2], "6h")
    with serving(tmp_path / "archive") as running:
        yield running


def fetch(server, **options):
    defaults = {"source": "weatherbench2", "url": server.url, "inputs": "z500,t2m,orography", "step": "6h"}
    return DataSet(dco_cli.prepare(**defaults | options))


def is_chunk(path, span):
    return "/2m_temperature/" in path


def test_each_needed_chunk_of_the_cheapest_store_is_fetched_once(server):
    data = fetch(server)
    np.testing.assert_array_equal(data.read(["z500"])[:, 0], field("z", data.times).sel(level=500))
    np.testing.assert_allclose(data.read(["orography"])[0], constants().orography, rtol=1e-6)
    chunks = [path.split("/")[-1] for path, _ in server.served if "/geopotential/" in path]
    assert sorted(chunks) == [f"{index}.0.0.0" for index in range(2, 8)]
    assert data.manifest.origin == "ERA5 (WeatherBench 2)"


def test_a_step_of_3h_takes_the_hourly_store_and_regrids_it(server):
    write_store(server.root / STORES[3][2], "1h", Grid.of(np.arange(-90, 91, 3), np.arange(0, 360, 3)))
    data = fetch(server, step=None)
    assert len(data.times) == 9 and data.grid == SMALL
    np.testing.assert_allclose(data.read(["t2m"])[:, 0], field("t2m", data.times), atol=0.1)


def test_relative_humidity_is_derived_where_the_store_lacks_it(server):
    data = fetch(server, inputs="r850,t500")
    q, t = (field(name, data.times).sel(level=850) for name in "qt")
    np.testing.assert_allclose(data.read(["r850"])[:, 0], relative_humidity(q, t, xr.DataArray(85000)), rtol=1e-5)


@pytest.mark.parametrize(("kelvin", "saturation_pa"), [(293.15, 2339.0), (243.15, 38.0)])
def test_saturated_air_has_a_humidity_of_100(kelvin, saturation_pa):
    """The pressures are the tabulated ones over water at 20 C, and over ice at -30 C."""
    specific = 0.622 * saturation_pa / (85000 - 0.378 * saturation_pa)
    assert relative_humidity(*map(xr.DataArray, (specific, kelvin, 85000))) == pytest.approx(100, abs=0.4)


@pytest.mark.parametrize("fault", ["503", "page", "cut", "corrupt"])
def test_a_bad_chunk_is_fetched_again_or_named(server, fault):
    server.fault = failing(fault, 999, is_chunk)
    with pytest.raises(DcoError, match=r"(?s)2m_temperature for 2016.*--source weatherbench1"):
        fetch(server)
    server.fault = failing(fault, 1, is_chunk)
    data = fetch(server)
    np.testing.assert_array_equal(data.read(["t2m"])[:, 0], field("t2m", data.times))


def test_a_missing_chunk_is_a_nan_slice_with_its_times_named(server):
    (server.root / STORES[0][2] / "2m_temperature/4.0.0").unlink()
    with pytest.raises(DcoError, match=r"NaN.* t2m in 2m_temperature .* at 2017-01-01T00:00"):
        fetch(server)


def test_a_store_without_the_step_is_refused_before_any_transfer(server):
    with pytest.raises(DcoError, match="has a step of 6h"):
        fetch(server, url=f"{server.url}/{STORES[0][2]}", step="3h")
    assert not any(is_chunk(*request) for request in server.served)


def test_a_missing_year_is_named(server):
    with pytest.raises(DcoError, match=r"lacks the year\(s\) 2019"):
        fetch(server, years="2017-2019")


def test_the_real_stores_metadata_has_every_input(real_data, tmp_path):
    """The metadata comes without chunks, so the coordinates are filled in here."""
    metadata = json.loads((real_data / "formats/wb2_era5_zmetadata_only.json").read_text())
    store = tmp_path / "real.zarr"
    for key, value in [*metadata["metadata"].items(), (".zmetadata", metadata)]:
        (store / key).parent.mkdir(parents=True, exist_ok=True)
        (store / key).write_text(json.dumps(value))
    group = zarr.open_group(store, mode="r+", use_consolidated=False)
    group["time"][:], group["latitude"][:], group["longitude"][:] = 6 * np.arange(28), SMALL.lat, SMALL.lon
    group["level"][:] = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
    year, plans = int(xr.open_zarr(store, chunks=None).time.dt.year[0]), []
    dco_cli.prepare(
        source="weatherbench2", url=str(store), step="6h", years=str(year), dry_run=True, review=plans.append
    )
    assert len(plans[0].selection.inputs) == 54
    assert 0.5 < plans[0].transfer_bytes / ((6 * 13 + 3) * 100 * 2048 * 4) < 1.2
