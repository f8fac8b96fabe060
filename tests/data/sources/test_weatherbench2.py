import json
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.data.sources.humidity import relative_humidity
from dco_cli.data.sources.source import WEATHERBENCH_LEVELS_HPA
from dco_cli.data.sources.weatherbench2 import STORES
from dco_cli.geometry.grid import Grid
from dco_cli.variables import PAPER_INPUTS, PAPER_LEVELS_HPA
from tests.data.sources.archives import (
    LEVELS,
    SMALL,
    VARIABLES,
    constants,
    failing,
    field,
    serving,
    store_fields,
    write_store,
)

SMALL_STORE = STORES[0][2]


@pytest.fixture
def server(tmp_path):
    write_store(tmp_path / "archive" / SMALL_STORE, "6h")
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


def humidity_over_water(times, level_hpa):
    """In percent, from Bolton's (1980) vapour pressure: another formula than ERA5's, good above freezing."""
    specific, kelvin = (field(name, times).sel(level=level_hpa).values for name in "qt")
    saturation_hpa = 6.112 * np.exp(17.67 * (kelvin - 273.15) / (kelvin - 29.65))
    return 100 * specific * level_hpa / (0.622 + 0.378 * specific) / saturation_hpa


def assert_holds_the_default_inputs(data):
    assert data.manifest.inputs == list(PAPER_INPUTS)
    for name in ("t2m", "u10", "v10"):
        np.testing.assert_array_equal(data.read([name])[:, 0], field(name, data.times))
    for level in PAPER_LEVELS_HPA:
        expected = {name: field(name, data.times).sel(level=level) for name in "zuvtq"}
        expected["r"] = relative_humidity(expected["q"], expected["t"], xr.DataArray(100 * level))
        for name, values in expected.items():
            np.testing.assert_allclose(data.read([f"{name}{level}"])[:, 0], values, rtol=1e-6)
    np.testing.assert_allclose(data.read(["r1000"])[:, 0], humidity_over_water(data.times, 1000), rtol=3e-3)
    np.testing.assert_array_equal(data.read(["lsm"])[0], constants().lsm)
    np.testing.assert_allclose(data.read(["orography"])[0], constants().orography, rtol=1e-6)


def test_the_default_inputs_come_without_the_stores_own_relative_humidity(server, dco):
    write_store(server.root / SMALL_STORE, "6h", names=VARIABLES, levels=LEVELS)
    dco("prepare", "--source", "weatherbench2", "--step", "6h", "--url", server.url)
    assert_holds_the_default_inputs(DataSet.find())
    chunks = [path for path, _ in server.served if re.search(r"/\d[\d.]*\.0$", path)]
    assert len(chunks) == len(set(chunks)) == 8 * 6 + 2
    assert not any("relative_humidity" in path for path in chunks)


def test_relative_humidity_is_derived_in_whatever_units_a_mirror_holds_its_ingredients(server):
    write_store(server.root / SMALL_STORE, "6h", levels=[1000])
    store = xr.load_dataset(server.root / SMALL_STORE)
    store["specific_humidity"] = (1000 * store.specific_humidity).assign_attrs(units="g kg-1")
    store["temperature"] = (store.temperature - 273.15).assign_attrs(units="degC")
    store.to_zarr(server.root / SMALL_STORE, mode="w", zarr_format=2)
    data = fetch(server, inputs="r1000")
    np.testing.assert_allclose(data.read(["r1000"])[:, 0], humidity_over_water(data.times, 1000), rtol=3e-3)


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
    (server.root / SMALL_STORE / "2m_temperature/4.0.0").unlink()
    with pytest.raises(DcoError, match=r"NaN.* t2m in 2m_temperature .* at 2017-01-01T00:00"):
        fetch(server)


def test_a_store_without_the_step_is_refused_before_any_transfer(server):
    with pytest.raises(DcoError, match="has a step of 6h"):
        fetch(server, url=f"{server.url}/{SMALL_STORE}", step="3h")
    assert not any(is_chunk(*request) for request in server.served)


def test_a_missing_year_is_named(server):
    with pytest.raises(DcoError, match=r"lacks the year\(s\) 2019"):
        fetch(server, years="2017-2019")


@pytest.mark.parametrize(
    ("names", "inputs", "told"),
    [
        (["t", "t2m"], "t2m,t500,r500,q850", "specific_humidity, needed for q850, r500"),
        (["z", "t2m"], "t2m,z500,z50,z925", r"the level\(s\) 50, 925 hPa, needed for z50, z925"),
        (["t2m"], "t2m,lsm,slt", "soil_type, needed for slt"),
    ],
)
def test_channels_that_a_store_cannot_give_are_named_before_any_transfer_and_can_be_left_out(
    server, names, inputs, told
):
    write_store(server.root / SMALL_STORE, "6h", names=names)
    with pytest.raises(DcoError, match=rf"lacks {told}\. Give --inputs") as error:
        fetch(server, inputs=inputs)
    assert not any(is_chunk(*request) for request in server.served)
    named = re.search(r"needed for (.*)\. Give", str(error.value))[1].split(", ")
    rest = [name for name in inputs.split(",") if name not in named]
    assert fetch(server, inputs=rest).manifest.inputs == rest


def test_a_store_of_another_layout_is_refused_and_can_be_read_as_a_file(server):
    other = xr.load_dataset(server.root / SMALL_STORE).rename(latitude="lat", longitude="lon")
    other.to_zarr("other.zarr", zarr_format=2)
    with pytest.raises(DcoError, match=r"not laid out as WeatherBench 2.*give its folder as a file"):
        fetch(server, url="other.zarr")
    assert "z500" in DataSet(dco_cli.prepare("other.zarr")).manifest.inputs


def test_a_year_past_the_end_of_the_medium_store_comes_from_the_next_store(server):
    times = pd.date_range("2022", periods=12, freq="6h")
    store_fields(times, Grid.regular(2.8125), ["t2m"]).to_zarr(server.root / STORES[2][2], zarr_format=2)
    assert len(fetch(server, inputs="t2m", scale="medium", years="2022").times) == 12


@pytest.fixture
def real_metadata(real_data):
    return json.loads((real_data / "formats/wb2_era5_zmetadata_only.json").read_text())


@pytest.fixture
def real_store(real_metadata, tmp_path):
    """The real store's metadata, which comes with 28 times and no chunks, filled with made-up weather."""
    path = tmp_path / "real" / SMALL_STORE
    for key, value in [*real_metadata["metadata"].items(), (".zmetadata", real_metadata)]:
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_text(json.dumps(value))
    counts = {"2016": 10, "2017": 9, "2018": 9}
    times = np.concatenate([pd.date_range(year, periods=count, freq="6h") for year, count in counts.items()])
    fields = store_fields(times, levels=WEATHERBENCH_LEVELS_HPA)
    fields["mean_sea_level_pressure"] = fields["surface_pressure"] = 350 * fields["2m_temperature"]
    fields["soil_type"] = 3 * fields["land_sea_mask"]
    fields["time"] = (times - np.datetime64("1959-01-01")) // np.timedelta64(1, "h")
    group = zarr.open_group(path, mode="r+", use_consolidated=False)
    for name, array in fields.variables.items():
        group[name][:] = array.transpose(*group[name].attrs["_ARRAY_DIMENSIONS"]).values
    return path


def test_the_default_inputs_are_prepared_from_the_real_stores_metadata(real_store, dco):
    with serving(real_store.parent) as server:
        out = dco("prepare", "--source", "weatherbench2", "--step", "6h", "--url", server.url).out
    assert "54 inputs, 5 targets" in out
    assert_holds_the_default_inputs(DataSet.find())
    # One chunk of 100 times, for five variables on 13 levels and three at the surface.
    uncompressed_mb = (5 * 13 + 3) * 100 * SMALL.size * 4 / 1e6
    assert 0.5 < float(re.search(r"Transfer +about ([\d.]+) MB", out)[1]) / uncompressed_mb < 1


def test_the_other_channels_are_read_in_the_real_stores_units(real_store):
    data = DataSet(dco_cli.prepare(source="weatherbench2", url=str(real_store), step="6h", inputs="msl,sp,slt"))
    for name in ("msl", "sp"):
        np.testing.assert_array_equal(data.read([name])[:, 0], 350 * field("t2m", data.times))
    np.testing.assert_array_equal(data.read(["slt"])[0], 3 * constants().lsm)


def test_the_made_up_store_has_the_real_ones_names_units_dimensions_and_types(real_metadata, tmp_path):
    def described(metadata, name):
        attrs = metadata[f"{name}/.zattrs"]
        return attrs["_ARRAY_DIMENSIONS"], attrs.get("units"), metadata[f"{name}/.zarray"]["dtype"]

    write_store(tmp_path / "made-up.zarr", "6h", names=VARIABLES)
    made_up = json.loads((tmp_path / "made-up.zarr/.zmetadata").read_text())["metadata"]
    names = [key.removesuffix("/.zarray") for key in made_up if key.endswith("/.zarray")]
    assert len(names) == 15
    for name in names:
        assert described(made_up, name) == described(real_metadata["metadata"], name), name
