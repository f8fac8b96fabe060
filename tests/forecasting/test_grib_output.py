"""Forecasts as GRIB 2, read back by cfgrib, by cdo and by dco; and the levels of a NetCDF forecast."""

import shutil
import subprocess

import cfgrib
import eccodes
import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.series import open_series
from tests.training.helpers import train
from tests.weather import REGION, noisy_weather, weather


def headers(path, *keys):
    with path.open("rb") as file:
        handles = list(iter(lambda: eccodes.codes_grib_new_from_file(file), None))
    return [tuple(eccodes.codes_get(handle, key) for key in keys) for handle in handles]


def read_back(path):
    return xr.merge(
        [one.reset_coords(drop=True) for one in cfgrib.open_datasets(path, indexpath="", decode_timedelta=True)],
        join="exact",
    ).sortby("latitude")


@pytest.mark.filterwarnings("ignore:In a future version of xarray")
def test_members_come_back_with_their_times_leads_and_heights(ensemble):
    options = {"run": ensemble, "time": "all", "lead": "0h,90min,6h", "ensemble": 3, "variables": "u10,v10,ws10"}
    fields = noisy_weather(periods=3)
    expected, path = dco_cli.forecast(fields, **options), dco_cli.forecast(fields, output="out.grib2", **options)
    back = read_back(path).transpose("time", "step", "number", ...)
    for own, theirs in (("u10", "u10"), ("v10", "v10"), ("ws10", "si10")):
        np.testing.assert_allclose(back[theirs], expected[own], atol=1e-5)
    for own, theirs in (("time", "time"), ("prediction_timedelta", "step"), ("number", "number"), ("longitude",) * 2):
        np.testing.assert_array_equal(back[theirs], expected[own])


def test_quantiles_and_a_mean_say_what_they_are(ensemble):
    options = {"run": ensemble, "lead": "6h", "variables": "u10", "output": "out.grib2"}
    assert headers(dco_cli.forecast(noisy_weather(), quantiles="0.1,0.9", **options), "percentileValue") == [
        (10,),
        (90,),
    ]
    assert headers(dco_cli.forecast(noisy_weather(), **options), "numberOfForecastsInEnsemble", "derivedForecast") == [
        (16, 0)
    ]
    with pytest.raises(DcoError, match="whole percents"):
        dco_cli.forecast(noisy_weather(), quantiles="0.025", **options)


@pytest.fixture
def coastal_rain():
    fields = weather(REGION)
    wet = (fields.z500 - 55600).clip(min=0) * 1e-5
    fields["tp"] = wet.assign_attrs(units="m", accumulation_period="6h")
    fields["sst"] = (fields.t850 + 10).where(fields.longitude < 2).assign_attrs(units="K")
    fields["msl"] = (fields.z500 + 46000).assign_attrs(units="Pa")
    dco_cli.prepare(fields)
    train(steps=2)
    return fields


def test_a_region_over_greenwich_a_mask_and_a_total_come_back(coastal_rain):
    expected, path = dco_cli.forecast(coastal_rain), dco_cli.forecast(coastal_rain, output="out.grib2")
    assert headers(path, "shortName", "stepRange") == [
        ("z", "6"),
        ("t", "6"),
        ("tp", "0-6"),
        ("sst", "6"),
        ("msl", "6"),
    ]
    with open_series(path) as series:
        channels = [series.channels[name] for name in ("z500", "t850", "tp", "sst", "msl")]
        back = series.read(channels, expected.valid_time.values[0].astype("M8[s]"), REGION, allow_nan=True)[0]
    expected["tp"] *= 1000
    np.testing.assert_allclose(back, expected.to_dataarray()[:, 0, 0], rtol=1e-5, atol=1e-5)
    xr.testing.assert_equal(dco_cli.forecast([coastal_rain, path]).z500, expected.z500)  # it does not pass for weather


@pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not installed")
def test_cdo_reads_it(run):
    fields = weather(periods=2)
    dco_cli.forecast(fields, run=run, lead="6h,12h", output="out.grib2")
    subprocess.run(["cdo", "-s", "-f", "nc", "splitname", "out.grib2", "by-"], check=True, capture_output=True)
    back, expected = xr.load_dataset("by-t.nc").sortby("lat"), dco_cli.forecast(fields, run=run, lead="6h,12h")
    np.testing.assert_allclose(back.t.squeeze(), expected.t850[0], rtol=1e-6)
    assert back.plev.item() == 85000 and np.array_equal(back.time, expected.valid_time[0])


def test_what_grib_cannot_hold_is_refused(run):
    uneven = xr.Dataset(coords={"latitude": [0, 10, 30], "longitude": [0, 10, 20]})
    with pytest.raises(DcoError, match="even rows"):
        dco_cli.forecast(weather(), run=run, like=uneven, output="out.grib2")
    dco_cli.prepare(fields := weather().rename(t850="ozone"), scale="native")
    with pytest.raises(DcoError, match="no GRIB code for ozone"):
        dco_cli.forecast(fields, run=train(steps=1), output="out.grib2")


def test_each_netcdf_variable_names_its_own_level_and_the_others_are_read_back_without_one(coastal_rain):
    forecast = xr.load_dataset(dco_cli.forecast(coastal_rain, output="out.nc"))
    for name, level in (("z500", 500), ("t850", 850)):
        pressure = forecast[forecast[name].encoding["coordinates"].split()[0]]
        assert pressure.attrs["standard_name"] == "air_pressure"
        assert (pressure.item(), pressure.attrs["units"]) == (level, "hPa")
    assert forecast.sst.encoding["coordinates"] == "valid_time"
    assert [row["name"] for row in dco_cli.inspect("out.nc")["channels"]] == list(forecast.data_vars)
