"""A wind that blows across the pole does not drop there."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from tests.training.helpers import train
from tests.weather import weather

OFFSET = Grid.regular(11.25)
WITH_POLES = Grid.of(np.arange(-90, 91, 11.25), np.arange(0, 360, 11.25))
SPEED = 10


def solid_body(lat_deg, lon_deg, axis_lon_deg=30):
    """The winds of a rotation about an axis in the equator's plane: Williamson's first test, at an angle of 90."""
    lat, lon = np.deg2rad(lat_deg), np.deg2rad(lon_deg - axis_lon_deg)
    return SPEED * np.sin(lat) * np.cos(lon), -SPEED * np.sin(lon) + 0 * lat


def winds(grid, periods=30, names=("u10", "v10")):
    made = weather(grid, periods)
    gusts = 1 + 0.01 * xr.DataArray(np.cos(np.arange(periods)), dims="time")
    for name, values in zip(names, solid_body(made.latitude, made.longitude), strict=True):
        made[name] = (gusts * values).transpose(*made.t850.dims).assign_attrs(units="m s-1")
    return made


def assert_is_solid_body(u, v, lat_deg, lon_deg):
    for found, expected in zip((u, v), solid_body(lat_deg, lon_deg), strict=True):
        assert np.abs(found - expected).max() < 0.04 * SPEED


@pytest.mark.parametrize("grid", [OFFSET, WITH_POLES])
def test_regridding_keeps_it(grid):
    data = DataSet(dco_cli.prepare(winds(grid), scale="medium"))
    u, v = data.read(["u10", "v10"])[0]
    assert_is_solid_body(u, v, data.grid.lat[:, None], data.grid.lon)


@pytest.mark.parametrize("grid", [OFFSET, WITH_POLES])
@pytest.mark.parametrize("source", [None, Grid.regular(3.75)], ids=["plain", "with detail"])
def test_forecasts_keep_it_as_one_vector_at_each_pole(grid, source):
    run = train(dco_cli.prepare(winds(grid), scale="native"), steps=1)
    lat, lon = (axis.ravel() for axis in np.meshgrid([-90, -89, -86, 86, 89, 90], np.arange(0, 360, 25.0)))
    points = pd.DataFrame({"lat": lat, "lon": lon})
    forecast = dco_cli.forecast(winds(source or grid, 2), run=run, points=points, lead="6h,18h").isel(time=0)
    assert_is_solid_body(forecast.u10.values, forecast.v10.values, lat, lon)
    if source is None:
        for pole in (-90, 90):
            there = forecast.isel(point=lat == pole)
            vector = (there.u10 + 1j * there.v10) * np.exp(1j * np.sign(pole) * np.deg2rad(there.longitude))
            assert abs(vector - vector.mean("point")).max() < 1e-4
            assert np.ptp(there.t850.values, axis=1).max() < 1e-3


@pytest.mark.parametrize("model", ["dco", "deeponet"])
def test_a_lone_component_keeps_it_too_whatever_other_points_are_asked_for(model):
    fields = winds(OFFSET, names=("u80", "v80"))[["u80"]]
    fields.u80.attrs["long_name"] = "80 metre U wind component"
    run = train(dco_cli.prepare(fields, scale="native"), model=model, steps=1)
    on_grid = dco_cli.forecast(fields, run=run, like=weather(WITH_POLES, 1)).u80.squeeze()
    np.testing.assert_allclose(on_grid[-1], solid_body(90, WITH_POLES.lon)[0], atol=0.04 * SPEED)
    alone = dco_cli.forecast(fields, run=run, points=pd.DataFrame({"lat": [90], "lon": [22.5]})).u80.item()
    assert alone == pytest.approx(on_grid[-1, 2].item(), abs=1e-4)


def test_the_baselines_keep_it_on_a_finer_truth():
    for name, grid in (("fine", Grid.regular(3.75)), ("coarse", OFFSET)):
        dco_cli.prepare(winds(grid, 40), scale="native", name=name, inputs="u10,v10")
    scores = dco_cli.evaluate(train("coarse", steps=1), truth="fine")
    assert scores.rmse.sel(model="persistence").max() < 0.012 * SPEED
